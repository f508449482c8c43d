"""Statements on ClickHouse. It has no transactions, so `begin` only says how the next ones are sent."""

import re
import time
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from dbmcp.plugin import (
    DbmcpError,
    Details,
    InvalidArgument,
    Query,
    ResultColumn,
    Rows,
    ServerInfo,
    SqlConnection,
    Table,
    TableKey,
    Token,
    tokenize,
)

from . import catalog, counts, types
from .client import Client
from .errors import meaning
from .parameters import with_literals
from .rules import RULES
from .values import field_reader, unescape

if TYPE_CHECKING:
    from dbmcp.plugin.lineage import DefinitionsReader
    from dbmcp.plugin.objects import ObjectReader

_READING_VERBS = frozenset({"select", "with", "from", "(", "explain", "check", "kill", *RULES.report_verbs})
_FORMAT = re.compile(r"(json|csv|tsv|tabseparated|pretty)\w*|vertical|markdown")


class ClickHouseConnection(SqlConnection):
    rules = RULES

    def __init__(self, client: Client) -> None:
        self._client = client
        self._read_only = True
        self._deadline = 0.0

    @property
    def read_only_enforced_by(self) -> Sequence[str]:
        return ("guard", "engine") if self._client.can_lock else ("guard",)

    def begin(self, *, read_only: bool, timeout_ms: int) -> None:
        self._read_only = read_only
        self._deadline = time.monotonic() + timeout_ms / 1000
        if not read_only:
            self.fetch("SELECT 1")  # A server that is down shows here, before a write is in doubt.

    def commit(self) -> None:
        pass

    def rollback(self) -> None:
        self._read_only = True

    def _limits(self) -> dict[str, Any]:
        return {"read_only": self._read_only, "seconds": max(self._deadline - time.monotonic(), 0.001)}

    @contextmanager
    def execute(self, query: Query, limit: int | None = None) -> Iterator[Rows]:
        is_write = query.parts[0][:6].lower() in RULES.write_verbs
        sql = with_literals(query, is_write=is_write)
        tokens = tokenize(sql, RULES.lexicon)
        outer = [token.key for token in counts.outermost(tokens)]
        self._client.check(sql)
        if outer[0] not in _READING_VERBS or (outer[0] == "with" and "into" in outer):
            yield Rows([], iter(()), affected=self._change(sql, tokens))
            return
        if any(token.key == "extremes" for token in tokens) and "settings" in outer:
            raise InvalidArgument("The setting extremes adds rows that are no part of the result.", "Use min and max.")
        with self._client.lines(_without_format(sql, tokens), **self._limits()) as lines:
            yield self._result(lines, has_totals=any(token.key == "totals" for token in tokens))

    def fetch(self, query: Query | str) -> list[Sequence[Any]]:
        sql = query if isinstance(query, str) else with_literals(query, is_write=False)
        with self._client.lines(sql, is_small=True, **self._limits()) as lines:
            return list(self._result(lines, has_totals=False).rows)

    def _result(self, lines: Iterator[bytes], *, has_totals: bool) -> Rows:
        header = [line.split(b"\t") for line in (next(lines, b""), next(lines, b"")) if line]
        if not header:
            return Rows([], iter(()))
        names, kinds = ([unescape(field).decode(errors="replace") for field in line] for line in header)
        readers = [field_reader(kind, self._client.zone) for kind in kinds]

        def row_of(line: bytes) -> list[Any]:
            return [read(field) for read, field in zip(readers, line.split(b"\t"), strict=True)]

        result = Rows([ResultColumn(*each) for each in zip(names, map(types.shown, kinds), strict=True)], iter(()))
        result.rows = map(row_of, _before_totals(lines, result) if has_totals else lines)
        return result

    def _change(self, sql: str, tokens: Sequence[Token]) -> int | None:
        verb, count = tokens[0].key, None
        if verb in ("update", "delete") and (matching := counts.matching_rows(sql, tokens)):
            count = self.fetch(matching)[0][0]
        written = self._client.command(sql, **self._limits())
        if verb != "insert":
            return count
        if (listed := counts.rows_in_values(tokens)) is not None:
            return listed
        return written if self.fetch(counts.inserts_only_there(tokens))[0][0] else None

    def explain(self, query: Query, *, analyze: bool = False) -> str:
        with self.execute(query.prefixed("EXPLAIN indexes = 1 ")) as plan:
            return "\n".join(line for (line,) in plan.rows)

    def cancel(self) -> None:
        self._client.cancel()

    def reset(self, wrote: bool) -> bool:
        self._client.rest()
        return not wrote

    def close(self) -> None:
        self._client.close()

    def translate(self, error: Exception) -> DbmcpError | None:
        return meaning(error)

    def info(self) -> ServerInfo:
        version, database = self.fetch("SELECT version(), currentDatabase()")[0]
        return ServerInfo(version, database, [database])

    def tables(self) -> list[Table]:
        return catalog.tables(self)

    def details(self, table: Table) -> Details:
        return catalog.details(self, table)

    def catalog_version(self, *, names_only: bool) -> Hashable:
        return catalog.version(self)

    def row_estimates(self) -> dict[TableKey, int]:
        return catalog.row_estimates(self)

    def object_reader(self) -> "ObjectReader":
        from .stored import StoredSql

        return StoredSql(self)

    def definitions_reader(self) -> "DefinitionsReader":
        from .stored import StoredSql

        return StoredSql(self)


def _without_format(sql: str, tokens: Sequence[Token]) -> str:
    """An answer has its own format, so one that the statement asks for is left out."""
    keys = [*(token.key for token in tokens), "settings"]
    for at in range(2, len(tokens) - 1):
        is_clause = keys[at] == "format" and keys[at - 1] not in (",", ".") and keys[at + 2] == "settings"
        if is_clause and _FORMAT.fullmatch(keys[at + 1]):
            return sql[: tokens[at].start] + sql[tokens[at + 1].end :]
    return sql


def _before_totals(lines: Iterator[bytes], result: Rows) -> Iterator[bytes]:
    """WITH TOTALS ends a result with an empty line and one more, which is no row and so becomes a message."""
    last: deque[bytes] = deque()
    for line in lines:
        last.append(line)
        if len(last) > 2:
            yield last.popleft()
    if len(last) == 2 and not last[0]:
        fields = (unescape(field).decode(errors="replace") for field in last[1].split(b"\t"))
        result.note(f"Totals: {', '.join(fields)}")
    else:
        yield from last
