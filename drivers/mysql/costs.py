"""A statement's cost, from the rows of its plan and the optimizer's default prices.

The servers' own totals cannot serve. They ignore LIMIT and count a correlated subquery once. MySQL has none for a
plain UPDATE or DELETE, and MariaDB 10 none for any statement with a subquery or a UNION.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

from dbmcp.plugin import Query, Token
from dbmcp.plugin.costs import CostStep, Estimate, Fetch

from .early_end import EarlyEnd


class _Prices(NamedTuple):
    row: float
    lookup: float  # For each row that is found through an index.


_MYSQL = _Prices(row=0.1, lookup=0.25)
_MARIADB = _Prices(row=0.2, lookup=1)
_SCANS = {"ALL": "Table scan", "index": "Index scan"}
_IS_REPEATED = re.compile("DEPENDENT|UNCACHEABLE|LATERAL")
_GIVES_THE_RESULT = ("SIMPLE", "PRIMARY", "UNION")


class _Access(NamedTuple):
    """One row of the plan."""

    table: str
    kind: str
    rows: float  # Those that it reads for each row of the tables before it.
    passing: float  # The share of them that meets its conditions.
    extra: str

    @property
    def is_hashed(self) -> bool:
        return "hash join" in self.extra or "BNLH" in self.extra


@dataclass
class _Block:
    """The tables of one SELECT, in the order in which they are joined."""

    number: int
    kind: str
    accesses: list[_Access] = field(default_factory=list)

    @property
    def rows(self) -> float:
        return prod(max(access.rows * access.passing, 1) for access in self.accesses)


def estimate(tokens: Sequence[Token], query: Query, fetch: Fetch, *, is_mariadb: bool) -> Estimate:
    rows = fetch(query.prefixed("EXPLAIN EXTENDED " if is_mariadb else "EXPLAIN FORMAT=TRADITIONAL "))
    plan = _Plan(rows, EarlyEnd(tokens, query), _MARIADB if is_mariadb else _MYSQL)
    return plan.steps


class _Plan:
    def __init__(self, rows: Sequence[Sequence[Any]], end: EarlyEnd, prices: _Prices) -> None:
        self._end = end
        self._prices = prices
        self._blocks: dict[int, _Block] = {}
        self._merges_results = False  # A UNION that removes duplicates, or the like, reads its parts to their ends.
        for number, kind, table, *_, access, _, _, _, _, count, filtered, extra in rows:
            if number is None or kind.endswith("RESULT"):
                self._merges_results = True
            elif count is not None:
                block = self._blocks.setdefault(int(number), _Block(int(number), kind))
                passing = 1 if filtered is None else float(filtered) / 100
                block.accesses.append(_Access(table or "", access or "", float(count), passing, extra or ""))

    def steps(self, taken: int | None) -> list[CostStep]:
        steps: list[CostStep] = []
        outer_rows = 1.0  # The plan does not say whose subquery a block is, so it is taken for the largest one's.
        for _, block in sorted(self._blocks.items()):
            if _IS_REPEATED.search(block.kind):
                steps += self._steps_of(block, runs=outer_rows, share=1)
            else:
                share = self._share(block, taken)
                steps += self._steps_of(block, runs=1, share=share)
                outer_rows = max(outer_rows, block.rows * share)
        return steps

    def _share(self, block: _Block, taken: int | None) -> float:
        """The part of its work that is done before it is stopped."""
        needed: float | None
        if block.kind in _GIVES_THE_RESULT and not self._merges_results:
            needed = self._end.rows_needed(taken)
        elif block.kind == "DERIVED" and self._end.has_plain_inner_limit:
            needed = self._rows_kept_of(block)
        else:
            needed = None
        if needed is None or not self._streams(block):
            return 1
        return min(needed / block.rows, 1)

    def _rows_kept_of(self, derived: _Block) -> float | None:
        accesses = (access for block in self._blocks.values() for access in block.accesses)
        name = f"<derived{derived.number}>"
        return next((access.rows for access in accesses if access.table == name and access.kind == "ALL"), None)

    def _streams(self, block: _Block) -> bool:
        """What passes a filter that no index serves is only a guess, and may be so little that all is read."""
        for place, access in enumerate(block.accesses):
            if "filesort" in access.extra or "Using temporary" in access.extra:
                return False
            only_skips_null_keys = place == 0 and len(block.accesses) > 1 and not self._end.has_where
            if access.kind in _SCANS and "Using where" in access.extra and not only_skips_null_keys:
                return False
        return True

    def _steps_of(self, block: _Block, *, runs: float, share: float) -> Iterator[CostStep]:
        loops = runs
        for place, access in enumerate(block.accesses):
            rows = loops * access.rows
            if access.is_hashed:
                rows = runs * access.rows + rows * access.passing  # It is read once, and only matches are joined.
            price = self._prices.row + (self._prices.lookup if access.kind.endswith("ref") else 0)
            is_read_first = place == 0 and any(later.is_hashed for later in block.accesses[1:])
            cost = rows * price * (1 if is_read_first else share)
            name, tables = _SCANS.get(access.kind, "Index lookup"), [access.table]
            if runs > 1:
                name = f"{name} in a repeated subquery"
            elif place and access.kind in _SCANS:
                name, tables = "Join without an index", [each.table for each in block.accesses[: place + 1]]
            yield CostStep(name, tables, cost)
            loops *= max(access.rows * access.passing, 1)
