"""Which tables' rows a query joins, through its subqueries, WITH items and views, and which the keys prove single."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from sqlglot import exp

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Column, Table
from dbmcp.checks.effort import check_effort
from dbmcp.checks.keys import own_key
from dbmcp.sql.resolver import Output, Query, Relation, Scope
from dbmcp.sql.resolver.nodes import conjuncts, is_star, is_subquery, own_nodes

# The relations that lead from a query to one of those whose rows it joins. That last one is a leaf.
Path = tuple[Relation, ...]


class Place(NamedTuple):
    """A column of a leaf, or one that is computed in the query at the end of `path`."""

    path: Path
    column: Output

    @property
    def is_computed(self) -> bool:
        return self.column.relation is None


def hands_rows_on(relation: Relation) -> bool:
    """Whether each of its rows is one row of the join behind it."""
    query = relation.query
    if not query or not isinstance(query.node, exp.Select) or isinstance(relation.node, exp.Lateral):
        return False
    is_merged = query.node.args.get("group") or query.is_distinct or query.aggregates
    return bool(query.relations) and not is_merged


def place_of(column: Output, path: Path = ()) -> Place:
    """Follows a column that is named in the query at the end of `path` as far as it is handed on."""
    check_effort()
    while True:
        relation = column.relation
        if relation and path[-1:] != (relation,):
            path = (*path, relation)
        ends_here = not hands_rows_on(relation) if relation else isinstance(column.node, exp.Subquery)
        if ends_here or not column.shows:
            return Place(path, column)
        column = column.shows[0]


def stored_column(column: Output | None) -> Column | None:
    """The table's or view's column that it shows, if it can show no other."""
    if column and not column.column:
        column = column.origin
    return column.column if column else None


def inputs(nodes: Iterable[exp.Expr], scope: Scope, path: Path = ()) -> set[Place] | None:
    """The leaves' columns that these expressions are computed from; None if that is not all."""
    found: set[Place] = set()
    for node in own_nodes(nodes):
        if is_subquery(node) or isinstance(node, exp.Window):
            return None
        if not isinstance(node, exp.Column) or is_star(node):
            continue
        column = scope.column(node)
        more = _inputs_of(place_of(column, path)) if column else None
        if more is None:
            return None
        found |= more
    return found


def _inputs_of(place: Place) -> set[Place] | None:
    column = place.column
    if not place.is_computed:
        return {place}
    return inputs([column.node], column.scope, place.path) if column.node and column.scope else None


def name_of(leaf: Path) -> str:
    """For a message."""
    relation = leaf[-1]
    if relation.table:
        return relation.table.name
    return relation.with_item.name if relation.with_item else relation.name or "the subquery"


def columns_named(relation: Relation, names: Sequence[str]) -> list[Output]:
    """Those of a stored table, in the order of the names."""
    by_name = {each.column.name: each for each in (*relation.unaliased, *relation.unstarred) if each.column}
    return [by_name[name] for name in names if name in by_name]


def key_of(relation: Relation, guessing: Catalog | None = None) -> list[Output] | None:
    """Columns in which no two of its rows agree; None if none are known. One row at most needs none.

    With `guessing`, a column's name may tell the key. That shows what a query means, and proves nothing.
    """
    if table := relation.table:
        names = own_key(table, guessing) if guessing else table.primary_key
        if key := columns_named(relation, names):
            return key
    query = relation.query
    if not query or len(query.columns) != len(relation.star):
        return None
    if query.is_distinct:
        return list(relation.star)
    if not query.groups and not query.aggregates:
        return None
    places = [_place_among(group, query) for group in query.groups]
    return None if None in places else [relation.star[place] for place in places if place is not None]


def _place_among(group: exp.Expr, query: Query) -> int | None:
    named = query.scope.column(group)
    for place, column in enumerate(query.columns):
        if column.node == group or named in column.shows:
            return place
    return None


class Grain:
    """The leaves of one query, and the equalities between their columns."""

    def __init__(self, query: Query, guessing: Catalog | None = None) -> None:
        self._guessing = guessing
        self.query = query
        self.leaves: list[Path] = []
        self.queries: list[tuple[Path, Query]] = []  # This one, and those that hand rows on to it.
        self._add(query, ())

    def _add(self, query: Query, path: Path) -> None:
        check_effort()
        self.queries.append((path, query))
        tested = [each for join in query.joins if join.kind in ("semi", "anti") for each in join.right]
        for relation in query.relations:
            if relation.query and hands_rows_on(relation):
                self._add(relation.query, (*path, relation))
            elif relation not in tested:
                self.leaves.append((*path, relation))

    @property
    def tables(self) -> list[tuple[Path, Table]]:
        """The leaves that are stored."""
        return [(leaf, leaf[-1].table) for leaf in self.leaves if leaf[-1].table]

    @cached_property
    def equalities(self) -> list[tuple[Place, Place]]:
        """Those between two columns."""
        pairs = [(path, pair) for path, query in self.queries for pair in query.equalities()]
        return [(place_of(left, path), place_of(right, path)) for path, (left, right) in pairs]

    def equal_to(self, place: Place) -> set[Place]:
        """The column, and all that a chain of equalities leads to."""
        found = {place}
        for _ in self.equalities:
            check_effort()
            found.update([each for pair in self.equalities if not found.isdisjoint(pair) for each in pair])
        return found

    @cached_property
    def _dependencies(self) -> list[tuple[set[Place], Place]]:
        """Columns, and one whose value follows from theirs."""
        found = [({one}, other) for pair in self.equalities for one, other in (pair, pair[::-1])]
        for path, query in self.queries:
            for condition, scope in _equations(query):
                for side, other in (condition.this, condition.expression), (condition.expression, condition.this):
                    column, needed = scope.column(side), inputs([other], scope, path)
                    if column and needed is not None and not other.find(exp.Any):
                        found.append((needed, place_of(column, path)))
        return found

    def are_fixed(self, *places: Place) -> bool:
        """Whether each of the columns equals a constant."""
        fixed = {place for needed, place in self._dependencies if not needed}
        return all(fixed & self.equal_to(place) for place in places)

    def single(self, leaves: Collection[Path], columns: Collection[Place] = ()) -> set[Path]:
        """The leaves that have at most one row for a row of each of these, and a value of each of the columns."""
        single, known = set(leaves), set(columns)

        def is_known(place: Place) -> bool:
            is_outer = not place.is_computed and place.path not in self.leaves
            return place in known or place.path in single or is_outer

        keys = {leaf: key_of(leaf[-1], self._guessing) for leaf in self.leaves}
        while True:
            check_effort()
            count = len(single) + len(known)
            known.update([place for needed, place in self._dependencies if all(map(is_known, needed))])
            for leaf, key in keys.items():
                if key is not None and all(is_known(Place(leaf, column)) for column in key):
                    single.add(leaf)
            if len(single) + len(known) == count:
                return single

    def is_unique(self, leaves: Collection[Path], columns: Collection[Place] = ()) -> bool:
        """Whether those tell the joined rows apart."""
        return self.single(leaves, columns).issuperset(self.leaves)

    def places(self, nodes: Iterable[exp.Expr]) -> set[Place]:
        """Of those of the query's expressions that are plain columns."""
        columns = map(self.query.scope.column, nodes)
        return {place_of(column) for column in columns if column}


def _equations(query: Query) -> Iterator[tuple[exp.EQ, Scope]]:
    conditions = [(each, join.scope) for join in query.joins for each in conjuncts(join.condition)]
    conditions += [(each, query.scope) for each in query.conditions]
    for condition, scope in conditions:
        if isinstance(condition, exp.EQ):
            yield condition, scope
