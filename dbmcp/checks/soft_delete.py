"""soft_delete: rows that are marked as deleted are counted, and the query does not mention the mark."""

import re
from collections.abc import Iterator
from functools import partial

from sqlglot import exp

from dbmcp.catalog.model import Column, Table
from dbmcp.checks.context import Context, Suspicion, rows
from dbmcp.checks.grain import Grain, Path, columns_named, inputs, name_of
from dbmcp.checks.keys import deletion_mark
from dbmcp.checks.looking import Look
from dbmcp.checks.probes import Probe
from dbmcp.sql.resolver import Output, Query

_MOMENT_NAME = re.compile(r"(?i)(at|on|date|time)$|^date")
_MOMENT_TYPE = re.compile(r"date|time")
_NUMBER_TYPE = re.compile(r"int|bit|num|dec")
_YES = "('1', 'y', 'Y', 't', 'T', 'true', 'yes')"


def suspicions(context: Context, query: Query) -> Iterator[Suspicion]:
    calls = [call for call in query.aggregates if isinstance(call, exp.Sum | exp.Avg | exp.Count)]
    if not calls:
        return
    grain = Grain(query, context.catalog)
    minded = _minded_tables(context.root)
    # Whoever minds one table's mark may well want a deleted row that is only looked up.
    leaves = _counted_leaves(grain, calls) if minded else grain.leaves
    for leaf, table in grain.tables:
        if leaf in leaves and table not in minded:
            yield from _suspicions(context, query, leaf, table)


def _minded_tables(root: Query) -> set[Table]:
    """Those whose marks the statement mentions."""
    named = [column for query in root.walk() for column in _named_in(query)]
    stored = [each for column in named for each in (column, *column.origins)]
    return {each.table for each in stored if each.table and each.column is deletion_mark(each.table)}


def _named_in(query: Query) -> Iterator[Output]:
    """A view that merely hands the mark on does not mind it."""
    for node, column in query.references():
        is_handed_on = any(node is each.node.unalias() for each in query.selected)
        if column and not (is_handed_on and query.scope.view):
            yield column


def _counted_leaves(grain: Grain, calls: list[exp.Sum | exp.Avg | exp.Count]) -> set[Path]:
    leaves = set()
    for call in calls:
        read = {place.path for place in inputs([call], grain.query.scope) or ()}
        leaves |= read or {leaf for leaf in grain.leaves if grain.is_unique([leaf])}
    return leaves


def _tests(mark: Column) -> tuple[str, str] | None:
    """For a deleted row, and for one that is not."""
    is_moment = _MOMENT_TYPE.search(mark.type) or _MOMENT_NAME.search(mark.name)
    if mark.type.startswith("bool"):
        return "{} = TRUE", "{} IS NOT TRUE"
    if _NUMBER_TYPE.search(mark.type) or not (mark.type or is_moment):
        return "{} <> 0", "coalesce({}, 0) = 0" if mark.nullable else "{} = 0"
    if is_moment:
        return ("{} IS NOT NULL", "{} IS NULL") if mark.nullable else None
    return f"{{}} IN {_YES}", "a condition on {}"


def _suspicions(context: Context, query: Query, leaf: Path, table: Table) -> Iterator[Suspicion]:
    mark = deletion_mark(table)
    tests = _tests(mark) if mark else None
    if not mark or not tests or mark.name in context.catalog.masked(table):
        return
    deleted, alive = tests
    probe = Probe(context, query)
    (reached,) = probe.reach([(leaf, columns_named(leaf[-1], [mark.name])[0])])
    name = context.catalog.spell(mark.name)
    if len(query.relations) > 1 and len(leaf) == 1:
        name = f"{probe.alias(leaf[0])}.{name}"
    # A number that is just called `deleted` may count something, such as a commit's lines.
    may_count = mark.name.lower() == "deleted" and "int" in mark.type
    largest = f"max({reached})" if may_count else "1"
    sql = probe.whole(probe.select(f"count(*) AS dbmcp_rows, {largest} AS dbmcp_largest", deleted.format(reached)))
    which = f"in which {name_of(leaf)} is marked" if len(query.relations) > 1 else f"that {name_of(leaf)} marks"
    yield Suspicion(partial(_confirm, sql, which, alive.format(name)))


def _confirm(sql: str, which: str, better: str, look: Look) -> str:
    count, largest = look.figures(sql)
    if not count or largest != 1:
        return ""
    return f"This counts {rows(count)} {which} as deleted. To leave them out, add {better}."
