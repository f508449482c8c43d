"""fan_out: a join repeats the rows under a SUM, an AVG or a COUNT."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sqlglot import exp

from dbmcp.checks.context import Context, Suspicion, figure, rows
from dbmcp.checks.grain import Grain, Path, Place, columns_named, inputs, name_of, place_of
from dbmcp.checks.looking import Look
from dbmcp.checks.probes import Probe, Wanted, outer_columns
from dbmcp.sql.resolver import Query, Scope

_Call = exp.Sum | exp.Avg | exp.Count
_GROUPINGS = (exp.Rollup, exp.Cube, exp.GroupingSets, exp.Tuple)
_ENOUGH_GROUPS = 5  # If so many groups have one row each, they are that table's rows by another name.
_MOST_LEAVES = 6


class _Totals(NamedTuple):
    groups: Any
    joined_rows: Any
    own_rows: Any
    joined_sum: Any = None
    own_sum: Any = None

    @property
    def repeats(self) -> bool:
        return bool(self.groups) and self.joined_rows > self.own_rows


def suspicions(context: Context, query: Query) -> Iterator[Suspicion]:
    calls = [call for call in query.aggregates if isinstance(call, _Call) and not isinstance(call.this, exp.Distinct)]
    grain = Grain(query)
    if not calls or len(grain.leaves) < 2:
        return
    groups = [*_flattened(query.groups), *_correlated_columns(query)]
    grouped = grain.places(groups)
    seen: list[_Call] = []
    for call in calls:
        leaves = _leaves_of(call.this, query.scope, ())
        if leaves is None or call in seen or _names_both_sides(call, query) or not leaves <= set(grain.leaves):
            continue
        seen.append(call)
        fan = _Fan(context, grain, call, groups)
        if not leaves:
            yield from fan.of_joined_rows(grouped)
            continue
        # Where each group is one row, its count is that of its matches, and its average is true.
        is_meant = not isinstance(call, exp.Sum) and leaves <= Grain(query, context.catalog).single((), grouped)
        if not is_meant and not grain.is_unique(leaves, grouped):
            yield fan.of_leaves([leaf for leaf in grain.leaves if leaf in leaves], grouped)


def _flattened(groups: Sequence[exp.Expr]) -> Iterator[exp.Expr]:
    for group in groups:
        yield from _flattened(group.expressions) if isinstance(group, _GROUPINGS) else [group]


def _correlated_columns(query: Query) -> Iterator[exp.Expr]:
    """A subquery runs once for each value of those that it holds equal to an outer one."""
    for condition in query.conditions:
        if isinstance(condition, exp.EQ) and outer_columns(condition, query):
            yield from (side for side in condition.iter_expressions() if not outer_columns(side, query))


def _names_both_sides(call: _Call, query: Query) -> bool:
    """A column of USING is either table's."""
    shared = {name for join in query.joins for name in join.shared}
    return isinstance(call.this, exp.Column) and not call.this.table and call.this.name.lower() in shared


def _leaves_of(value: exp.Expr | None, scope: Scope, path: Path) -> set[Path] | None:
    """Those that a value comes from; None if that is not known. A condition only picks among values."""
    if value is None or value.is_star:
        return set()
    if isinstance(value, exp.Predicate):
        return set()
    if isinstance(value, exp.Column):
        column = scope.column(value)
        place = place_of(column, path) if column else None
        if place and place.is_computed and place.column.scope:
            return _leaves_of(place.column.node, place.column.scope, place.path)
        return {place.path} if place and not place.is_computed else None
    if inputs([value], scope, path) is None:
        return None
    parts = list(value.iter_expressions())
    if isinstance(value, exp.Case | exp.If):
        parts = [part for part in parts if part.arg_key != "this"]
    found = [_leaves_of(part, scope, path) for part in parts]
    return None if None in found else {leaf for leaves in found for leaf in leaves or ()}


class _Fan:
    """The suspicion of one aggregate."""

    def __init__(self, context: Context, grain: Grain, call: _Call, groups: Sequence[exp.Expr]) -> None:
        self._context, self._grain, self._call = context, grain, call
        self._groups = groups
        self._written = Probe(context, grain.query).quote(call)

    def of_leaves(self, leaves: Sequence[Path], grouped: set[Place]) -> Suspicion:
        """For a value that belongs to the rows of these."""
        grain = self._grain
        single = grain.single(leaves, grouped)
        many = self._declared_many(single)
        culprit = name_of((many or self._neighbours(single))[0])
        names = " and ".join(dict.fromkeys(map(name_of, leaves)))
        sql, advice = self._totals_sql(leaves), self._advice(leaves, culprit)

        def confirm(look: Look) -> str:
            totals = _Totals(*look.figures(sql))
            is_one_for_each = totals.groups == totals.own_rows and totals.groups >= _ENOUGH_GROUPS
            if not totals.repeats or (is_one_for_each and not isinstance(self._call, exp.Sum)):
                return ""
            repeats = f"The join to {culprit} turns {rows(totals.own_rows)} of {names} into {int(totals.joined_rows):,}"
            return f"{repeats}, so {self._written} {self._outcome(totals)}. {advice}"

        proved = f"A row of {names} can join several of {culprit}, and {self._written} then takes it for each. {advice}"
        return Suspicion(confirm, proved if many else "")

    def of_joined_rows(self, grouped: set[Place]) -> Iterator[Suspicion]:
        """`count(*)` counts the rows of whichever table is not repeated. Beside two lists of one row, none is."""
        grain = self._grain
        leaves, tables = grain.leaves, {table for _, table in grain.tables}
        joined = {place.path for pair in grain.equalities for place in pair}
        are_pairs_meant = len(tables) < len(grain.tables) or not joined.issuperset(leaves)
        if are_pairs_meant or not 2 < len(leaves) <= _MOST_LEAVES:
            return
        if any(grain.is_unique([leaf], grouped) for leaf in leaves):
            return
        finest = sorted(leaves, key=lambda leaf: -len(grain.single([leaf])))
        probes = [self._totals_sql([leaf]) for leaf in finest]

        def confirm(look: Look) -> str:
            counts = []
            for leaf, sql in zip(finest, probes, strict=True):
                totals = _Totals(*look.figures(sql))
                if not totals.repeats:
                    return ""
                counts.append((totals.own_rows, name_of(leaf)))
            each = " and ".join(f"{rows(count)} of {name}" for count, name in counts[:2])
            return (
                f"The joins repeat the rows of every table, so {self._written} takes {int(totals.joined_rows):,} "
                f"combinations, of {each}. Count the DISTINCT keys of one table, or each table in its own subquery."
            )

        yield Suspicion(confirm)

    def _neighbours(self, single: set[Path]) -> list[Path]:
        """The other leaves, and first those that are joined to one of these."""
        pairs = [(one.path, other.path) for pair in self._grain.equalities for one, other in (pair, pair[::-1])]
        others = [leaf for leaf in self._grain.leaves if leaf not in single]
        return sorted(others, key=lambda leaf: not any(one == leaf and it in single for one, it in pairs))

    def _declared_many(self, single: set[Path]) -> list[Path]:
        """The other leaves that refer to one of these by a foreign key, or by a part of their own key."""
        found = []
        for leaf, table in self._grain.tables:
            keys = [key.columns for key in table.foreign_keys] + [[name] for name in table.primary_key]
            for names in keys if leaf not in single else ():
                equal = [self._grain.equal_to(Place(leaf, column)) for column in columns_named(leaf[-1], names)]
                if all(any(place.path in single for place in places) for places in equal):
                    found.append(leaf)
        return found

    def _identity(self, leaf: Path) -> list[Wanted]:
        table = leaf[-1].table
        key = columns_named(leaf[-1], table.primary_key) if table else []
        if not key or any(column.masked for column in key):
            return [(leaf, None)]
        return [(leaf, column) for column in key]

    def _totals_sql(self, leaves: Sequence[Path]) -> str:
        """Counts and adds the joined rows, and again with each of the leaves' rows once in each group."""
        call, probe = self._call, Probe(self._context, self._grain.query)
        keys = probe.reach([wanted for leaf in leaves for wanted in self._identity(leaf)])
        value = "1" if call.this is None or call.this.is_star else probe.sql(call.this)
        counts = [f"({each}) IS NOT NULL" for each in (*keys, value)]
        if isinstance(call, exp.Sum) and call.find(exp.Case, exp.If, exp.Predicate):
            counts.append(f"({value}) <> 0")
        if isinstance(call.parent, exp.Filter):
            counts.append(probe.sql(call.parent.expression.this))
        groups = {f"dbmcp_g{at}": probe.sql(group) for at, group in enumerate(self._groups)}
        columns = groups | {f"dbmcp_k{at}": key for at, key in enumerate(keys)}
        totals = {"dbmcp_joined": "count(*)", "dbmcp_own": "1"}
        values = {}
        if not isinstance(call, exp.Count):
            values = {"dbmcp_value": value}
            totals |= {"dbmcp_joined_sum": "sum(dbmcp_value)", "dbmcp_own_sum": "max(dbmcp_value)"}
        sums = {name: f"sum({name})" for name in totals}
        joined = probe.select(_listed(columns | values), *counts)
        own = _grouped(joined, list(columns), totals)
        by_group = _grouped(own, list(groups), sums)
        return probe.whole(_grouped(by_group, [], {"dbmcp_groups": "count(*)"} | sums))

    def _outcome(self, totals: _Totals) -> str:
        if isinstance(self._call, exp.Count):
            return "counts some more than once"
        joined, own = totals.joined_sum, totals.own_sum
        if joined is None or own is None:  # An interval, or money.
            return "takes some more than once"
        if isinstance(self._call, exp.Avg):
            joined, own = joined / totals.joined_rows, own / totals.own_rows
        overall = " over all groups" if self._groups else ""
        return f"gives {figure(joined)}{overall}, where each row once gives {figure(own)}"

    def _advice(self, leaves: Sequence[Path], culprit: str) -> str:
        (leaf, *others), table = leaves, leaves[0][-1].table
        if isinstance(self._call, exp.Count) and table and len(table.primary_key) == len(leaf) == 1 and not others:
            alias = Probe(self._context, self._grain.query).alias(leaf[0])
            key = self._context.catalog.spell(table.primary_key[0])
            if isinstance(self._call.this, exp.Column) and self._call.this.name.lower() == table.primary_key[0].lower():
                return f"Write count(DISTINCT {alias}.{key})."
        return f"Aggregate {culprit} in a subquery before the join, or test it with EXISTS."


def _listed(columns: dict[str, str]) -> str:
    return ", ".join(f"{text} AS {name}" for name, text in columns.items())


def _grouped(source: str, groups: Sequence[str], totals: dict[str, str]) -> str:
    sql = f"SELECT {', '.join([*groups, _listed(totals)])} FROM ({source}) dbmcp_rows"
    return f"{sql} GROUP BY {', '.join(groups)}" if groups else sql
