"""Writes queries over the rows that one of a statement's queries reads, out of that statement's own parts."""

from collections.abc import Collection, Iterator, Sequence
from itertools import count
from textwrap import shorten

from sqlglot import ErrorLevel, exp

from dbmcp.checks.context import Context
from dbmcp.checks.effort import check_effort
from dbmcp.checks.grain import Path
from dbmcp.sql.resolver import Output, Query, Relation
from dbmcp.sql.resolver.nodes import own_nodes

Wanted = tuple[Path, Output | None]  # A leaf's column, or with None a number for each of its rows.

_LONGEST_QUOTE = 80


def outer_columns(node: exp.Expr, query: Query) -> list[exp.Expr]:
    """The names in one of a query's expressions that belong to a query around it."""
    columns = [(each, query.scope.column(each)) for each in own_nodes([node]) if isinstance(each, exp.Column)]
    return [each for each, column in columns if column and column.relation not in (None, *query.relations)]


class Probe:
    """One probe. The statement's tree is never changed: `swap` notes what to write in a node's place."""

    def __init__(self, context: Context, query: Query) -> None:
        self._rules = context.rules
        self._query = query
        self._swaps: dict[int, str] = {}
        self._sources: dict[int, str] = {}  # For an item of FROM, which keeps the joins that hang on it.
        self._items_before: dict[int, list[str]] = {}  # New WITH items, by the one that they were made from.
        self._inner_joins: set[int] = set()
        self._names = (f"dbmcp_{number}" for number in count())
        self._aliases = {  # Some engines let a clause name what the select list has, and a probe has another list.
            id(node): column.node
            for node, column in query.references()
            if column and column.node and not column.relation and column.node is not node
        }

    def swap(self, node: exp.Expr, text: str) -> None:
        self._swaps[id(node)] = text

    def unswap(self, node: exp.Expr) -> None:
        del self._swaps[id(node)]

    def make_inner(self, join: exp.Join) -> None:
        self._inner_joins.add(id(join))

    def swap_source(self, relation: Relation, text: str) -> None:
        self._sources[id(relation.node)] = f"{text} {self.alias(relation)}"

    def sql(self, node: exp.Expr) -> str:
        return self._written(self.copy(node))

    def quote(self, node: exp.Expr) -> str:
        """For a message."""
        return shorten(self._written(self.copy(node, with_aliases=True)), _LONGEST_QUOTE, placeholder=" ...")

    def _written(self, copy: exp.Expr) -> str:
        dialect = self._rules.dialect
        return copy.sql(dialect, copy=False, normalize_functions="lower", unsupported_level=ErrorLevel.RAISE)

    def copy(self, node: exp.Expr, *, with_aliases: bool = False) -> exp.Expr:
        check_effort()
        copy = node.copy()
        pairs = list(zip(node.walk(), copy.walk(), strict=True))
        for original, twin in reversed(pairs):
            if id(original) in self._aliases and not with_aliases:
                stand_in: exp.Expr | None = exp.Var(this=f"({self.sql(self._aliases[id(original)])})")
            else:
                stand_in = self._stand_in(original, twin)
            if stand_in and twin is copy:
                return stand_in
            if stand_in:
                twin.replace(stand_in)
        return copy

    def _stand_in(self, original: exp.Expr, twin: exp.Expr) -> exp.Expr | None:
        key = id(original)
        if key in self._swaps:
            return exp.Var(this=self._swaps[key])
        if key in self._sources:
            return exp.Table(this=exp.Var(this=self._sources[key]), joins=twin.args.get("joins"))
        if key in self._items_before:
            # Some engines refuse an item that nothing reads any more.
            uses = [each for each in original.root().find_all(exp.Table) if each.name.lower() == original.alias.lower()]
            kept = [self._written(twin)] if len(uses) > 1 else []
            return exp.Var(this=", ".join([*self._items_before[key], *kept]))
        if isinstance(original, exp.Placeholder):
            return exp.Var(this=f":{original.name}")
        if key in self._inner_joins:
            twin.set("side", None)
            twin.set("kind", None)
        if isinstance(twin, exp.Column) and twin.db and self._sources:  # Its table may be a subquery now.
            twin.set("db", None)
            twin.set("catalog", None)
        return None

    def alias(self, relation: Relation) -> str:
        """What its columns are qualified with."""
        node = relation.node
        alias = node.args.get("alias")
        name = alias.this if alias else None
        if not name and isinstance(node.this, exp.Identifier):
            name = node.this
        return self.sql(name) if name else f"dbmcp_{id(node):x}"

    def column(self, column: Output) -> str:
        """One of a relation, as its own query would name it."""
        assert column.relation
        name = column.column.name if column.column else column.name
        return f"{self.alias(column.relation)}.{self._rules.quote(name or '')}"

    def source(self, relation: Relation) -> str:
        """The item of FROM alone, with its alias."""
        copy = self.copy(relation.node)
        copy.set("joins", None)
        has_name = relation.node.alias or isinstance(relation.node.this, exp.Identifier)
        return self._written(copy) if has_name else f"{self._written(copy)} {self.alias(relation)}"

    def reach(self, wanted: Sequence[Wanted]) -> list[str]:
        """Makes the subqueries on the way hand these on, and gives their names in the query. Call it once."""
        names: dict[int, str] = {}
        for relation in dict.fromkeys(path[0] for path, _ in wanted):
            places = [place for place, (path, _) in enumerate(wanted) if path[0] is relation]
            within = [(wanted[place][0][1:], wanted[place][1]) for place in places]
            found = self._through(relation, within) if within[0][0] else self._of_leaf(relation, within)
            names |= zip(places, found, strict=True)
        return [names[place] for place in range(len(wanted))]

    def _of_leaf(self, relation: Relation, wanted: Sequence[Wanted]) -> list[str]:
        alias, number = self.alias(relation), next(self._names)
        if any(column is None for _, column in wanted):
            numbered = f"SELECT {alias}.*, {self._rules.row_number} AS {number} FROM {self.source(relation)}"
            self.swap_source(relation, f"({numbered})")
        return [self.column(column) if column else f"{alias}.{number}" for _, column in wanted]

    def _through(self, relation: Relation, wanted: Sequence[Wanted]) -> list[str]:
        query = relation.query
        assert query
        swapped = set(self._sources)
        added = {next(self._names): text for text in self.reach(wanted)}
        body = self._written(self.with_columns(query, [f"{text} AS {name}" for name, text in added.items()]))
        for key in self._sources.keys() - swapped:  # The same WITH item may be used elsewhere.
            del self._sources[key]
        listed = ""
        own_names = [column.name or "" for column in relation.star]
        if own_names != [column.name or "" for column in query.columns]:
            listed = f" ({', '.join([*map(self._rules.quote, own_names), *added])})"
        if relation.kind == "derived":
            self._sources[id(relation.node)] = f"({body}) {self.alias(relation)}{listed}"
        else:
            # Beside the item that it is made from, it sees the same names. A view sees none of the statement's.
            name, beside = next(self._names), id(relation.with_item.node) if relation.with_item else 0
            self._items_before.setdefault(beside, []).append(f"{name}{listed} AS ({body})")
            self.swap_source(relation, name)
        return [f"{self.alias(relation)}.{name}" for name in added]

    def with_columns(self, query: Query, columns: Sequence[str]) -> exp.Expr:
        """A copy of a SELECT that gives these too."""
        copy = self.copy(query.node)
        if len(query.relations) == 1 and copy.expressions == [exp.Star()]:  # Not every engine takes `*, a`.
            copy.set("expressions", [exp.Var(this=f"{self.alias(query.relations[0])}.*")])
        for column in columns:
            copy.append("expressions", exp.Var(this=column))
        return copy

    def select(self, columns: str, *also: str, without: Collection[exp.Expr] = ()) -> str:
        """Over the query's joined rows that meet its WHERE, but for the parts `without`, and `also` these conditions.

        A part that names an outer query's column is left out too, so the probe covers every run of the query.
        """
        query = self._query
        left_out = set(map(id, without))
        kept = [each for each in query.conditions if id(each) not in left_out and not outer_columns(each, query)]
        conditions = [f"({text})" for text in (*map(self.sql, kept), *also) if text]
        where = f" WHERE {' AND '.join(conditions)}" if conditions else ""
        sources = self._from()
        return f"SELECT {columns} FROM {sources}{where}" if sources else f"SELECT {columns}{where}"

    def count(self, *also: str, without: Collection[exp.Expr] = ()) -> str:
        """The whole probe that counts those rows."""
        return self.whole(self.select("count(*) AS dbmcp_rows", *also, without=without))

    def _from(self) -> str:
        node = self._query.node
        items = []
        for step in self._query.steps:
            holder = step.node.parent.parent if isinstance(step.node.parent, exp.From) else step.node.parent
            if isinstance(step, Relation) and holder is node and step.node.arg_key not in ("laterals", "tables"):
                items.append(self.sql(step.node))
        after = [*(node.args.get("joins") or ()), *(node.args.get("laterals") or ())]
        return " ".join([", ".join(items), *map(self.sql, after)]).strip()

    def whole(self, sql: str) -> str:
        """With the WITH items that the query can see."""
        visible = list(_visible_items(self._query.node))
        items = [*self._items_before.get(0, ()), *map(self.sql, visible)]
        if not items:
            return sql
        is_recursive = any(item.parent and item.parent.args.get("recursive") for item in visible)
        return f"WITH {'RECURSIVE ' if is_recursive else ''}{', '.join(items)} {sql}"

    def whole_query(self, copy: exp.Expr) -> str:
        """The same for a changed copy of the query."""
        copy.set("with_", None)
        return self.whole(self._written(copy))


def _visible_items(node: exp.Expr, within: exp.Expr | None = None) -> Iterator[exp.Expr]:
    """The outermost first. `within` is the item of the node's own list in which the query stands."""
    if isinstance(node, exp.CTE) and node.parent and node.parent.parent:
        yield from _visible_items(node.parent.parent, node)
        return
    if node.parent:
        yield from _visible_items(node.parent)
    clause = node.args.get("with_")
    for item in clause.expressions if clause else ():
        if item is within and not (clause and clause.args.get("recursive")):
            break
        yield item
