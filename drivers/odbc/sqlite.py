"""SQLite, through its ODBC driver."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import pyodbc

from dbmcp.plugin import DbmcpError, Query, ResultColumn, Rows

from ..odbc_connection import Diagnosis
from ..odbc_handles import Fetcher, hold_whole_result
from ..sqlite import dialect
from . import values
from .rules import without_escapes
from .source import SourceConnection, projected
from .values import Reader

_MAY_RETURN_ROWS = re.compile(r"(?is)values\b|(insert|replace|update|delete)\b.*\breturning\b")
_QUERY = re.compile(r"(?i)(select|with|values)\b")
_QUOTED_OR_COMMENT = re.compile(r"""'[^']*'|"[^"]*"|`(?:[^`]|``)*`|\[[^\]]*\]|--[^\n]*|/\*.*?\*/""", re.DOTALL)
_BLOB = re.compile(r"X'((?:[0-9A-F]{2})*)'")
_INTEGER = re.compile(r"0|-?[1-9][0-9]*")
_REAL = re.compile(r"-?(?:[0-9]+\.[0-9]+(?:e[+-][0-9]+)?|Inf)")


class SQLiteSource(dialect.SQLiteDialect, SourceConnection):
    """An ODBC source that reports itself as SQLite."""

    _may_write = _is_reading = _has_literals = False

    def prepare_session(self) -> None:
        self.rules = without_escapes(dialect.RULES)

    def begin(self, *, read_only: bool, timeout_ms: int) -> None:
        """The wait for a lock is left to the driver, whose own handler obeys its Timeout key and a cancel."""
        self._may_write = not read_only
        if read_only:  # The driver streams rows only outside the transactions that it begins itself.
            self.raw.autocommit = self._is_reading = True
            self.command("BEGIN")
        self.command(dialect.read_only_lock(read_only))

    def rollback(self) -> None:
        if self._is_reading:
            with suppress(pyodbc.Error):  # A cancel or an error may have ended it.
                self.command("ROLLBACK")
            self.raw.autocommit = self._is_reading = False
        super().rollback()

    @contextmanager
    def execute_alone(self, query: Query, timeout_ms: int) -> Iterator[Rows]:
        with self.transaction(read_only=False, timeout_ms=timeout_ms):
            pass  # Lifts query_only.
        with super().execute_alone(query, timeout_ms) as result:
            yield result

    def fetch(self, query: Query | str) -> list[Sequence[Any]]:
        with self._run(_for_driver(Query.of(query) if isinstance(query, str) else query), None) as result:
            return list(result.rows)

    @contextmanager
    def execute(self, query: Query, limit: int | None = None) -> Iterator[Rows]:
        query = _for_driver(query)
        run = self._read_exactly if self._is_reading and _QUERY.match(query.parts[0]) else self._run
        with run(query, limit) as result:
            yield result

    def limit_rows(self, cursor: pyodbc.Cursor, limit: int | None) -> None:
        super().limit_rows(cursor, limit)
        if not self._has_literals:  # When it streams, the driver calls every computed column text.
            hold_whole_result(cursor)

    @contextmanager
    def _read_exactly(self, query: Query, limit: int | None) -> Iterator[Rows]:
        """The driver's text does not tell a value's kind, and has 15 digits of a float. A SQL literal has both."""
        columns = _with_own_names(self.columns_of(query))
        self._has_literals = True
        try:
            with super().execute(projected(query, ["quote({})"] * len(columns)), limit) as result:
                yield Rows(columns, result.rows, 0)
        finally:
            self._has_literals = False

    def values(self, cursor: pyodbc.Cursor, columns: Sequence[ResultColumn]) -> Iterator[Sequence[Any]]:
        if self._has_literals:
            return _literal_rows(Fetcher(cursor, wide=False), len(columns))
        return super().values(cursor, columns)

    @contextmanager
    def _run(self, query: Query, limit: int | None) -> Iterator[Rows]:
        """The driver goes by a statement's first word: it drops the rows of some, and the count of one with WITH."""
        if _MAY_RETURN_ROWS.match(query.text(lambda _: "?")):
            query = query.prefixed("WITH dbmcp_unused AS (SELECT 1) ")
        before = self._total_changes() if self._may_write else None
        with super().execute(query, limit) as result:
            # The driver has run the statement to its end by now.
            changed = (
                self._number(dialect.LAST_CHANGES) if before is not None and self._total_changes() != before else 0
            )
            yield Rows(result.columns, result.rows, changed)

    def _total_changes(self) -> int:
        return self._number(dialect.TOTAL_CHANGES)

    def _number(self, sql: str) -> int:
        with self.cursor() as cursor:
            return int(cursor.execute(sql).fetchval())

    def parameter(self, value: Any) -> Any:
        return dialect.parameter(value)

    def reader(self, fetcher: Fetcher, code: int, name: str) -> Reader:
        """The driver has every value as text, and any column may hold a value of any kind."""
        if re.search("char|clob|text", name) and name != "varchar":
            return fetcher.text
        return values.from_text(fetcher, _blob_or_text if name in ("varchar", "blob") else _any_value)

    def engine_error(self, error: Diagnosis) -> DbmcpError:
        """The driver ends its message with SQLite's result code."""
        if found := re.fullmatch(r"(.*) \((\d+)\)", error.message):
            return dialect.error_meaning(int(found[2]), found[1])
        return dialect.error_meaning(0, error.message)

    def reset(self, wrote: bool) -> bool:
        """An idle connection would hold a lock in WAL mode."""
        return False


def _for_driver(query: Query) -> Query:
    return replace(query, parts=[_QUOTED_OR_COMMENT.sub(_safe_from_driver, part) for part in query.parts])


def _with_own_names(columns: Sequence[ResultColumn]) -> list[ResultColumn]:
    """In a subquery, SQLite numbers a name that is repeated: `id:1`."""
    names = {column.name.lower() for column in columns}
    own = []
    for name, kind in columns:
        stem, _, number = name.rpartition(":")
        is_repeat = number.isdecimal() and stem.lower() in names
        own.append(ResultColumn(stem if is_repeat else name, kind))
    return own


def _literal_rows(fetcher: Fetcher, width: int) -> Iterator[Sequence[Any]]:
    while fetcher.next_row():
        yield [_from_literal(fetcher.text(place)) for place in range(width)]


def _from_literal(text: str | bytes | None) -> Any:
    if isinstance(text, bytes):  # Text that is not UTF-8.
        return text[1:-1].replace(b"''", b"'")
    if text is None or text == "NULL":
        return None
    if text.startswith("'"):
        return text[1:-1].replace("''", "'")
    if text.startswith("X"):
        return bytes.fromhex(text[2:-1])
    return int(text) if _INTEGER.fullmatch(text) else float(text)


def _safe_from_driver(found: re.Match[str]) -> str:
    """The driver knows only ' and ". It would take what stands in other quotes, or in a comment, for its own syntax."""
    text = found[0]
    if text[0] in "'\"" or not re.search(r"""['"{};?]""", text):
        return text
    if text[0] in "-/":
        return " "
    name = text[1:-1].replace("``", "`") if text[0] == "`" else text[1:-1]
    return f" {dialect.RULES.quote(name)} "


def _blob_or_text(text: str) -> bytes | str:
    return bytes.fromhex(found[1]) if (found := _BLOB.fullmatch(text)) else text


def _any_value(text: str) -> Any:
    return int(text) if _INTEGER.fullmatch(text) else float(text) if _REAL.fullmatch(text) else _blob_or_text(text)
