"""Measures on the data how often a query's joins repeat the rows under an aggregate."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sqlglot import exp

from dbmcp.checks.context import Context
from dbmcp.checks.grain import Path, columns_named
from dbmcp.checks.probes import Probe, Wanted, outer_columns
from dbmcp.sql.resolver import Query

_ADDING = (exp.Sum, exp.Avg, exp.Count)
_GROUPINGS = (exp.Rollup, exp.Cube, exp.GroupingSets, exp.Tuple)


class Aggregate(NamedTuple):
    """A SUM, an AVG or a COUNT that takes each joined row."""

    call: exp.Expr
    groups: Sequence[exp.Expr]  # It is computed once for each value of these.


class Totals(NamedTuple):
    """Of the joined rows, and of the same with each row of its own once in each group."""

    groups: Any
    joined_rows: Any
    own_rows: Any
    joined_sum: Any = None
    own_sum: Any = None

    @property
    def repeats(self) -> bool:
        return bool(self.joined_rows) and self.joined_rows > self.own_rows


def aggregates_of(query: Query) -> list[Aggregate]:
    """Each once. One over a window counts where the query merges no rows before it."""
    correlated = list(_correlated_columns(query))
    found = [Aggregate(call, [*_flattened(query.groups), *correlated]) for call in query.aggregates]
    if not found and not query.groups:
        windows = [node for node, _ in query.nodes() if isinstance(node, exp.Window) and not node.alias]
        found = [Aggregate(each.this, [*each.args.get("partition_by", ()), *correlated]) for each in windows]
    kept: list[Aggregate] = []
    for each in found:
        is_known = any(each.groups == other.groups and _whole(each.call) == _whole(other.call) for other in kept)
        if isinstance(each.call, _ADDING) and not isinstance(each.call.this, exp.Distinct) and not is_known:
            kept.append(each)
    return kept


def _whole(call: exp.Expr) -> exp.Expr:
    return call.parent if isinstance(call.parent, exp.Filter) else call


def _flattened(groups: Sequence[exp.Expr]) -> Iterator[exp.Expr]:
    for group in groups:
        yield from _flattened(group.expressions) if isinstance(group, _GROUPINGS) else [group]


def _correlated_columns(query: Query) -> Iterator[exp.Expr]:
    """A subquery runs once for each value of those that it holds equal to an outer one."""
    for condition in query.conditions:
        if isinstance(condition, exp.EQ) and outer_columns(condition, query):
            yield from (side for side in condition.iter_expressions() if not outer_columns(side, query))


def identity_of(leaf: Path) -> list[Wanted]:
    """What tells its rows apart: its key, or else a number for each."""
    table = leaf[-1].table
    key = columns_named(leaf[-1], table.primary_key) if table else []
    if not key or any(column.masked for column in key):
        return [(leaf, None)]
    return [(leaf, column) for column in key]


def totals_sql(context: Context, query: Query, aggregate: Aggregate, identity: Sequence[Wanted], most: int = 0) -> str:
    """The probe for `Totals`, over all joined rows or the first `most`. Those that agree in `identity` are one."""
    call, probe = aggregate.call, Probe(context, query)
    keys = probe.reach(identity)
    value = "1" if call.this is None or call.this.is_star else probe.sql(call.this)
    counts = [f"({each}) IS NOT NULL" for each in (*keys, value)]
    if isinstance(call, exp.Sum) and call.find(exp.Case, exp.If, exp.Predicate):
        counts.append(f"({value}) <> 0")
    if isinstance(call.parent, exp.Filter):
        counts.append(probe.sql(call.parent.expression.this))
    groups = {f"dbmcp_g{at}": probe.sql(group) for at, group in enumerate(aggregate.groups)}
    columns = groups | {f"dbmcp_k{at}": key for at, key in enumerate(keys)}
    totals = {"dbmcp_joined": "count(*)", "dbmcp_own": "1"}
    values = {}
    if not isinstance(call, exp.Count):
        values = {"dbmcp_value": value}
        totals |= {"dbmcp_joined_sum": "sum(dbmcp_value)", "dbmcp_own_sum": "max(dbmcp_value)"}
    sums = {name: f"sum({name})" for name in totals}
    joined = probe.select(_listed(columns | values), *counts)
    if most:
        joined = context.rules.sample.format(columns="*", table=f"({joined}) dbmcp_first", rows=most)
    own = _grouped(joined, list(columns), totals)
    by_group = _grouped(own, list(groups), sums)
    return probe.whole(_grouped(by_group, [], {"dbmcp_groups": "count(*)"} | sums))


def _listed(columns: dict[str, str]) -> str:
    return ", ".join(f"{text} AS {name}" for name, text in columns.items())


def _grouped(source: str, groups: Sequence[str], totals: dict[str, str]) -> str:
    sql = f"SELECT {', '.join([*groups, _listed(totals)])} FROM ({source}) dbmcp_rows"
    return f"{sql} GROUP BY {', '.join(groups)}" if groups else sql
