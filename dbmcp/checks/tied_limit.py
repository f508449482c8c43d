"""tied_limit: a LIMIT keeps some of the rows that tie, and chance picks which."""

import re
from collections.abc import Iterator, Sequence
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
    order, limit = query.node.args.get("order"), query.node.args.get("limit")
    if not order or not limit or order.find(exp.Rand):
        return
    kept, skipped = _counts(context, query.node, limit)
    keys = [_key(query, term.this) for term in order.expressions]
    is_correlated = any(outer_columns(part, query) for part in query.conditions)
    if kept and not is_correlated and not _is_unique(query, keys):
        yield Suspicion(_Cut(context, query, keys, kept, skipped).confirm)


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
    if type(kept) is not int or type(skipped) is not int or min(kept, skipped) < 0 or kept + skipped > _MOST_ROWS:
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

    if query.groups:
        return all(map(follows, query.groups))
    return single.issuperset(grain.leaves) or all(follows(item.node.unalias()) for item in query.selected)


class _Cut:
    """Where a limit ends the sorted rows."""

    def __init__(self, context: Context, query: Query, keys: Sequence[exp.Expr], kept: int, skipped: int) -> None:
        self._context, self._query, self._keys = context, query, keys
        self._terms = query.node.args["order"].expressions
        self._kept, self._end = kept, skipped + kept

    def confirm(self, look: Look) -> str:
        if self._query is self._context.root and not self._is_worth_a_run(look):
            return ""
        rows, end = self._rows(look), self._end
        tied = [place for place, (keys, _) in enumerate(rows) if len(rows) > end and keys == rows[end][0]]
        if end - 1 not in tied or all(rows[place] == rows[end] for place in tied):  # Any of those would do.
            return ""
        return self._message(tied)

    def _rows(self, look: Look) -> list[tuple[list[Any], Sequence[Any]]]:
        """Up to a little after the cut, each with its sort keys."""
        query, probe = self._query, Probe(self._context, self._query)
        if isinstance(query.node, exp.Select):
            added = [f"{probe.sql(key)} AS dbmcp_key{at}" for at, key in enumerate(self._keys)]
            longer, places = probe.with_columns(query, added), list(range(-len(added), 0))
        else:
            columns = list(filter(None, map(query.term, self._terms)))
            if len(columns) < len(self._terms):
                return []
            longer, places = probe.copy(query.node), list(map(query.columns.index, columns))
        limit = longer.args["limit"]
        limit.set(_count_key(limit), exp.Literal.number(self._end + _BEYOND))
        longer.set("offset", None)
        rows = look.rows(probe.whole_query(longer), self._end + _BEYOND)
        return [([row[place] for place in places], row) for row in rows]

    def _message(self, tied: Sequence[int]) -> str:
        probe = Probe(self._context, self._query)
        names = ", ".join(probe.quote(_named(self._query, term.this)) for term in self._terms)
        count = f"{len(tied):,} or more" if tied[-1] == self._end + _BEYOND - 1 else f"{len(tied):,}"
        shown = sum(self._end - self._kept <= place < self._end for place in tied)
        return (
            f"The limit cuts through {count} rows that tie on {names}, and keeps {shown:,} of them by chance."
            " Add a unique column to ORDER BY, or filter on rank() to keep them all."
        )

    def _is_worth_a_run(self, look: Look) -> bool:
        if look.row_count is not None and look.row_count < self._kept:
            return False
        if look.took_ms > BUDGET_MS:  # It would be stopped just before its end.
            return False
        return look.took_ms < _QUICK_MS or not self._shows_spread_amounts(look)

    def _shows_spread_amounts(self, look: Look) -> bool:
        """Whether the first sort key is a fraction, and differs in each of several rows. Such values rarely tie."""
        rows, first = orjson.loads(look.shown) or (), self._query.term(self._terms[0])
        for place, column in enumerate(self._query.columns):
            if column is first or column.node == self._keys[0]:
                values = {str(list(row.values() if isinstance(row, dict) else row)[place]) for row in rows}
                return len(values) == len(rows) >= _ENOUGH_ROWS and any(map(_FRACTION.fullmatch, values))
        return False
