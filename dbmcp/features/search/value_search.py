"""Looks for a value in the text columns of a source's tables, for as long as a search may take."""

import re
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace

from dbmcp.catalog.model import Table, TableKey
from dbmcp.engine.abilities import gives
from dbmcp.engine.driver import Connection
from dbmcp.errors import DbmcpError, InvalidArgument, Timeout
from dbmcp.features.search.answer import Finding
from dbmcp.features.search.value_scans import DocumentScan, Scan, SqlScan
from dbmcp.gate.request import Answer, Request
from dbmcp.gate.timed_reads import Glances
from dbmcp.knowledge.index.spelling import folded
from dbmcp.results.page import fitting

_BUDGET_MS = 1900  # The rest of two seconds is for the answer.
_SHARES = 5  # At its first turn a table gets one of these, of the time that is left.
_ROWS = 20
_MOST_VALUES, _PER_COLUMN, _ENOUGH_TABLES = 20, 3, 30
_LONGEST, _LONGEST_VALUE = 100, 500
_NAMED = 5
# In rows: what any query costs, and the guesses for a table of unknown size and for a view.
_QUERY_ROWS, _TABLE_ROWS, _VIEW_ROWS = 2000, 10_000, 500_000
_LIKELIEST = 1000  # The best match by words is taken to hold the value this many times as often as any table.


@dataclass
class _Outcome:
    """Where a value was found, and how far the search came."""

    finding: Finding
    value: str
    scans: Sequence[Scan]
    unreadable: list[Scan] = field(default_factory=list)

    @property
    def boosts(self) -> dict[TableKey, float]:
        """For the ranking of tables: one that holds the whole value counts for more."""
        return {
            scan.table.key: 1.0 if any(scan.has_whole(column) for column in scan.found) else 0.5
            for scan in self.scans
            if scan.found
        }

    def answer(self, max_bytes: int) -> Answer:
        """Whole values come first, and each column's best before any column's second."""
        ranked = [
            ((place, not scan.is_whole(text)), {"column": f"{self._name(scan)}.{column}", "value": self._excerpt(text)})
            for scan in self.scans
            for column, texts in scan.found.items()
            for place, text in enumerate(sorted(texts, key=lambda text: (len(text), text))[:_PER_COLUMN])
        ]
        entries = [entry for _, entry in sorted(ranked, key=lambda pair: pair[0])]
        values = fitting(entries[:_MOST_VALUES], max_bytes)
        searched = {"tables": sum(scan.is_done for scan in self.scans), "of": len(self.scans)}
        left_out = {"moreValues": len(entries) - len(values)} if len(values) < len(entries) else {}
        return {"values": values, "searched": searched} | left_out

    @property
    def warnings(self) -> list[str]:
        unfinished = [scan for scan in self.scans if not scan.is_done and scan not in self.unreadable]
        reasons = {"were not searched to their end": unfinished, "could not be read": self.unreadable}
        return [
            f"The value may also be in those that {why}: {self._names(some)}." for why, some in reasons.items() if some
        ]

    def _names(self, scans: Sequence[Scan]) -> str:
        more = f" and {len(scans) - _NAMED} more" if len(scans) > _NAMED else ""
        return ", ".join(map(self._name, scans[:_NAMED])) + more

    def _name(self, scan: Scan) -> str:
        return self.finding.name(scan.table)

    def _excerpt(self, text: str) -> str:
        if len(text) <= max(_LONGEST, len(self.value)):
            return text
        found = re.search(re.escape(self.value), text, re.IGNORECASE)
        at = found.start() if found else folded(text).find(folded(self.value))
        start = max(at - _LONGEST // 4, 0)
        end = start + max(_LONGEST, len(self.value) + _LONGEST // 2)
        return ("..." if start else "") + text[start:end] + ("..." if end < len(text) else "")


def with_value(request: Request, finding: Finding, value: str) -> tuple[Finding, Answer]:
    """The finding, in which the tables that hold the value rank higher; and what the answer says of the value."""
    if len(value) > _LONGEST_VALUE or "\0" in value:
        raise InvalidArgument(
            f"The argument value is over {_LONGEST_VALUE} characters, or holds a NUL.", "Pass a part of it."
        )
    result = _search(request, finding, value)
    found, warnings = finding.rank_again(result.boosts), [*finding.warnings, *result.warnings]
    return replace(finding, found=found, warnings=warnings), result.answer(request.answer_bytes // 3)


def _search(request: Request, finding: Finding, value: str) -> _Outcome:
    with closing(Glances(request, _BUDGET_MS)) as glances:
        sizes = {} if finding.holds_documents else _row_estimates(glances)
        tables = _in_order(finding, sizes)
        kind = DocumentScan if finding.holds_documents else SqlScan
        result = _Outcome(finding, value, [kind(finding, table, value) for table in tables])
        slow = _take_turns(glances, result, [scan for scan in result.scans if not scan.is_done], _ROWS)
        # An engine holds rows back until it has all that were asked for, so a slow table is asked for one.
        _take_turns(glances, result, slow, 1)
    return result


def _row_estimates(glances: Glances) -> Mapping[TableKey, int]:
    with suppress(DbmcpError), glances.turn(1 / _SHARES) as own:
        if gives(connection := glances.lease.connection, Connection.row_estimates):
            with glances.lease.connection.reading(own.call.remaining_ms()):
                return connection.row_estimates()
    return {}


def _in_order(finding: Finding, sizes: Mapping[TableKey, int]) -> list[Table]:
    """By cost for each chance of a find."""
    ranks = {table.key: rank for rank, table in enumerate(finding.found.tables + finding.found.also, 1)}

    def cost(table: Table) -> float:
        guess = _VIEW_ROWS if table.type in ("view", "foreign table") else _TABLE_ROWS
        chance = _LIKELIEST / ranks[table.key] if table.key in ranks else 1
        return (_QUERY_ROWS + sizes.get(table.key, guess)) / chance

    return sorted(finding.catalog.tables, key=cost)


def _take_turns(glances: Glances, result: _Outcome, scans: Sequence[Scan], rows: int) -> list[Scan]:
    """Gives those that ran out of time."""
    waiting, holders = deque(scans), len(result.boosts)
    slow: list[Scan] = []
    while waiting and glances.seconds_left and holders < _ENOUGH_TABLES:
        share = 1 / min(len(waiting) + len(slow), _SHARES)
        scan = waiting.popleft()
        try:
            scan.run(glances, share, rows)
        except Timeout:
            slow.append(scan)
        except DbmcpError:
            result.unreadable.append(scan)
        holders += bool(scan.found)
    return slow
