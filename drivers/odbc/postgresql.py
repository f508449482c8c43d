"""PostgreSQL, through psqlODBC."""

import datetime
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from zoneinfo import ZoneInfo

import pyodbc

from dbmcp.plugin import ConnectionLost, DbmcpError, Mode, Query, ResultColumn, Rows, ServerInfo

from ..odbc_connection import Diagnosis
from ..odbc_handles import Fetcher
from ..postgresql import dialect, leftovers
from . import values
from .rules import without_escapes
from .source import SourceConnection, projected

_USE_CURSORS, _CURSOR_ROWS = 65539, 65541  # psqlODBC's own attributes of a connection.
# libpq is told these by the server, and psqlODBC does not pass them on.
_SETTINGS = "SELECT current_setting('standard_conforming_strings'), current_setting('TimeZone')"
_FETCHED_ROWS = 8  # The driver holds a whole fetch, so few rows keep large ones in bounds.
_LOOK_MS = 10_000
_SESSION_ENDED = "57P"  # The SQLSTATEs of a shutdown, a crash and a terminated backend.
_WRAPPING = re.compile(r"\A(ERROR|FATAL): |;? (Error while \w+ (the query|parameters)|No query has been executed.*)\Z")
# The parts that can follow an error's first line, which may quote a row.
_FURTHER_PARTS = re.compile(" (?:DETAIL|CONTEXT|HINT|QUERY): ")
_QUERY = re.compile(r"[\s(]*(select|with|values|table)\b", re.IGNORECASE)
_MAY_WRITE = re.compile(r"\b(insert|update|delete|merge|into)\b", re.IGNORECASE)
# The driver reads these into fields that have no room for infinity, an era, a fifth digit of the year or an offset.
_MOMENTS = ("date", "timestamp", "timestamptz", "timestamp with time zone", "timestamp without time zone")
_STAND_IN = re.compile(r".{5}00-00|9999-01-01.* BC|9999-12-31.23:59:59")
_HOURS_ONLY = re.compile(r"(:[\d.]+[+-]\d\d)\Z")


class PostgreSQLSource(dialect.PostgreSQLDialect, SourceConnection):
    """An ODBC source that reports itself as PostgreSQL."""

    _is_reading = False

    def prepare_session(self) -> None:
        """ODBC does not tell whether a pooler shares the session, so nothing is set on it."""
        self.prepare_transactions()
        self._read_settings()

    @property
    def read_only_enforced_by(self) -> Sequence[str]:
        """Looks in a read of its own, as this is also asked when the connection opens."""
        self.rollback()
        with self.reading(_LOOK_MS):
            return super().read_only_enforced_by

    def _read_settings(self) -> None:
        standard_strings, self._zone_name = self.fetch(_SETTINGS)[0]
        self.rules = without_escapes(dialect.session_rules(standard_strings == "on"))

    def begin(self, *, read_only: bool, timeout_ms: int) -> None:
        self._is_reading = read_only
        # Without a cursor the driver reads a whole result at once; with one it cannot run a WITH that writes.
        with suppress(pyodbc.Error):
            self.raw.set_attr(_USE_CURSORS, int(read_only))
            self.raw.set_attr(_CURSOR_ROWS, _FETCHED_ROWS)
        # Sent as one text: the driver puts each later one in a savepoint, whose end would lift READ ONLY.
        self.command("; ".join(self.opening_statements(read_only=read_only, timeout_ms=timeout_ms, begun=True)))

    def commit(self) -> None:
        super().commit()
        if self.mode is Mode.FULL:
            self._read_settings()

    def fetch(self, query: Query | str) -> list[Sequence[Any]]:
        """A driver's own query needs no look at its columns."""
        with super().execute(Query.of(query) if isinstance(query, str) else query) as result:
            return list(result.rows)

    @contextmanager
    def execute(self, query: Query, limit: int | None = None) -> Iterator[Rows]:
        """A query's dates and timestamps are fetched as the server's text."""
        columns = self.columns_of(query) if self._can_be_subquery(query) else []
        has_moments = any(column.type in _MOMENTS for column in columns)
        if has_moments:
            query = projected(query, ["{}::text" if column.type in _MOMENTS else "{}" for column in columns])
        with super().execute(query, limit) as result:
            if has_moments:
                result.columns, result.rows = columns, _with_iso_moments(result.rows, columns)
            elif any(column.type in _MOMENTS for column in result.columns):
                result.rows = _with_doubts_noted(result, result.rows)
            yield result

    def _can_be_subquery(self, query: Query) -> bool:
        sql = " ".join(query.parts)
        return bool(_QUERY.match(sql)) and (self._is_reading or not _MAY_WRITE.search(sql))

    def limit_time(self, timeout_ms: int) -> None:
        """Does nothing: the driver's own limit would stay on the session, in place of the login's."""

    def limit_rows(self, cursor: pyodbc.Cursor, limit: int | None) -> None:
        """Does nothing: a read goes through a cursor on the server, which sends only the rows that are fetched."""

    def reader(self, fetcher: Fetcher, code: int, name: str) -> values.Reader:
        if name == "money":
            return fetcher.text
        if name in ("timestamptz", "timestamp with time zone"):
            return values.from_text(fetcher, self._with_offset)
        if convert := {"bool": values.boolean, "float8": float}.get(name):
            return values.from_text(fetcher, convert)
        return super().reader(fetcher, code, name)

    def _with_offset(self, text: str) -> str:
        """The driver drops the offset in a write's rows. It is put back unless the zone leaves it in doubt."""
        with suppress(ValueError, KeyError, OSError):
            moment = datetime.datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(self._zone_name))
            if moment.utcoffset() == moment.replace(fold=1).utcoffset():
                return moment.isoformat()
        return values.timestamp(text)

    def info(self) -> ServerInfo:
        """The version is ODBC's, which names the engine too."""
        return super().info()._replace(version=self.reported_version())

    def engine_error(self, error: Diagnosis) -> DbmcpError:
        message = _WRAPPING.sub("", error.message)
        if error.state.startswith(_SESSION_ENDED):
            return ConnectionLost(message)
        primary, *further = _FURTHER_PARTS.split(message, maxsplit=1)
        return self.error_meaning(error.state, primary, *further)

    def reset(self, wrote: bool) -> bool:
        """An advisory lock may be ours, or behind a pooler another client's. Closing releases it only if it is ours."""
        if wrote:
            return False
        held = self.fetch(leftovers.HELD_LOCKS)[0][0]
        self._read_settings()  # A reload of the server's settings may have changed how it reads strings.
        self.rollback()
        return not held


def _with_doubts_noted(result: Rows, rows: Iterator[Sequence[Any]]) -> Iterator[Sequence[Any]]:
    """A write cannot be a subquery, so its rows have what the driver gives for infinity or a year past 9999."""
    for row in rows:
        for column, value in zip(result.columns, row, strict=True):
            if column.type in _MOMENTS and _STAND_IN.match(str(value)):
                result.warnings[:] = [f"The ODBC driver may have misread {column.name}. Read it with run_query."]
        yield row


def _with_iso_moments(rows: Iterator[Sequence[Any]], columns: Sequence[ResultColumn]) -> Iterator[Sequence[Any]]:
    places = [place for place, column in enumerate(columns) if column.type in _MOMENTS]
    for row in map(list, rows):
        for place in places:
            if row[place] is not None:
                row[place] = values.timestamp(_HOURS_ONLY.sub(r"\1:00", row[place]))
        yield row
