"""tied_limit: a LIMIT keeps some of the rows that tie, and chance picks which."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import orjson
from sqlglot import exp

from dbmcp.checks.context import Context, Suspicion
from dbmcp.checks.grain import Grain
from dbmcp.checks.looking import Look
from dbmcp.checks.probes import Probe, outer_columns
from dbmcp.gate.timed_reads import BUDGET_MS
from dbmcp.sql.resolver import Query

_MOST_ROWS = 5000
_BEYOND = 50  # The rows that are read after the cut.
_QUICK_MS = 20
_ENOUGH_ROWS = 5
_FRACTION = re.compile(r"-?\d+\.\d*[1-9]\d*")


def suspicions(context: Context, query: Query) -> Iterator[Suspicion]:
    node = query.node
    order, limit = node.args.get("order"), node.args.get("limit")
    if not order or not limit or not isinstance(node, exp.Select | exp.SetOperation):
        return
    kept, skipped = _counts(context, node, limit)
    if not kept or kept + skipped > _MOST_ROWS or order.find(exp.Rand):
        return
    keys = [_key(query, term.this) for term in order.expressions]
    if any(outer_columns(part, query) for part in query.conditions) or _is_unique(query, keys):
        return
    probe = Probe(context, query)
    if isinstance(node, exp.Select):
        longer = probe.with_columns(query, [f"{probe.sql(key)} AS dbmcp_key{at}" for at, key in enumerate(keys)])
        places = list(range(-len(keys), 0))
    else:
        longer = probe.copy(node)
        places = [query.columns.index(column) for column in map(query.term, order.expressions) if column]
    if len(places) < len(keys):
        return
    longer.set("offset", None)
    longer.set("limit", type(limit)(**limit.copy().args | {_count_key(limit): _number(skipped + kept + _BEYOND)}))
    names = ", ".join(probe.quote(_named(query, term.this)) for term in order.expressions)
    first = query.term(order.expressions[0])
    shown_at = next((at for at, each in enumerate(query.columns) if each is first or each.node == keys[0]), None)
    cut = _Cut(probe.whole_query(longer), places, shown_at, names, kept, skipped, is_outermost=query is context.root)
    yield Suspicion(cut.confirm)


def _number(value: int) -> exp.Expr:
    return exp.Literal.number(value)


def _count_key(limit: exp.Expr) -> str:
    return "count" if isinstance(limit, exp.Fetch) else "expression"


def _counts(context: Context, node: exp.Expr, limit: exp.Expr) -> tuple[int, int]:
    """The rows that it keeps, or 0 if it cuts no tie or is not understood; and those that it skips."""
    options, offset = limit.args.get("limit_options"), node.args.get("offset")
    if options and (options.args.get("with_ties") or options.args.get("percent")):
        return 0, 0
    count = limit.args.get(_count_key(limit))
    kept = context.constant(count) if count else 1
    skipped = context.constant(offset.expression) if offset else 0
    if type(kept) is not int or type(skipped) is not int or min(kept, skipped) < 0:
        return 0, 0
    return kept, skipped


def _key(query: Query, term: exp.Expr) -> exp.Expr:
    """The expression that a position or an alias stands for."""
    column = query.term(term)
    if column and column.starred and term.is_int and (shown := column.shows[0]).relation:
        return exp.column(shown.name or "", shown.relation.name, quoted=True)
    return column.node if column and column.node and not column.relation else term


def _named(query: Query, term: exp.Expr) -> exp.Expr:
    column = query.term(term)
    if not term.is_int or not column:
        return term
    key = exp.Var(this=column.name) if column.name else _key(query, term)
    return exp.Var(this=f"column {term.name}") if key is term else key


def _is_unique(query: Query, keys: Sequence[exp.Expr]) -> bool:
    """Whether rows that agree in the sort keys are one row, or look alike."""
    if not isinstance(query.node, exp.Select):
        return False
    if query.aggregates and not query.groups:
        return True
    grain = Grain(query)
    known = grain.places(keys)
    single = grain.single((), known)

    def follows(node: exp.Expr) -> bool:
        return node in keys or any(place in known or place.path in single for place in grain.places([node]))

    return all(map(follows, query.groups or [item.node.unalias() for item in query.selected])) or (
        not query.groups and single.issuperset(grain.leaves)
    )


@dataclass(frozen=True)
class _Cut:
    sql: str  # The query with a longer limit.
    places: Sequence[int]  # Of its sort keys.
    shown_at: int | None  # Of the first, in the query's own columns.
    names: str
    kept: int
    skipped: int
    is_outermost: bool

    def confirm(self, look: Look) -> str:
        if self.is_outermost and not self._is_worth_a_run(look):
            return ""
        end = self.skipped + self.kept
        rows = look.rows(self.sql, end + _BEYOND)
        if len(rows) <= end or self._keys(rows[end]) != self._keys(rows[end - 1]):
            return ""
        tied = [place for place, row in enumerate(rows) if self._keys(row) == self._keys(rows[end])]
        if all(rows[place] == rows[end] for place in tied):  # Any of them gives the same answer.
            return ""
        count = f"{len(tied):,} or more" if tied[-1] == end + _BEYOND - 1 else f"{len(tied):,}"
        shown = sum(self.skipped <= place < end for place in tied)
        return (
            f"The limit cuts through {count} rows that tie on {self.names}, and keeps {shown:,} of them by chance."
            " Add a unique column to ORDER BY, or filter on rank() to keep them all."
        )

    def _is_worth_a_run(self, look: Look) -> bool:
        if look.row_count is not None and look.row_count < self.kept:
            return False
        if look.took_ms > BUDGET_MS:  # It would be stopped just before its end.
            return False
        return look.took_ms < _QUICK_MS or not self._shows_spread_amounts(look)

    def _shows_spread_amounts(self, look: Look) -> bool:
        """Whether the first sort key is a fraction, and differs in each of several rows. Such values rarely tie."""
        rows = orjson.loads(look.shown) or ()
        if self.shown_at is None or len(rows) < _ENOUGH_ROWS:
            return False
        values = {str(list(row.values() if isinstance(row, dict) else row)[self.shown_at]) for row in rows}
        return len(values) == len(rows) and any(map(_FRACTION.fullmatch, values))

    def _keys(self, row: Sequence[Any]) -> list[Any]:
        return [row[place] for place in self.places]
