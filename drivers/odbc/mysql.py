"""MySQL and MariaDB, through their ODBC drivers."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import Any

import pyodbc

from dbmcp.plugin import DbmcpError, Mode, Query, Refused, ResultColumn, Rows, Rules, SqlError, text_or_bytes

from .. import odbc_handles
from ..listings import listing_of, rest_of
from ..mysql import cuts, dialect, killing, values
from ..mysql.geometry import GeometryDecoder
from ..odbc_connection import Diagnosis
from .large_rows import rows_that_fit
from .source import SourceConnection
from .values import Reader, from_text

_MAX_PACKET = 1 << 30
_TEXT_TYPES = (
    pyodbc.SQL_CHAR,
    pyodbc.SQL_VARCHAR,
    pyodbc.SQL_LONGVARCHAR,
    pyodbc.SQL_WCHAR,
    pyodbc.SQL_WVARCHAR,
    pyodbc.SQL_WLONGVARCHAR,
)
_REPORT = re.compile(r"\W*(show|get)\b", re.IGNORECASE)
_CALL = re.compile(r"\W*call\b", re.IGNORECASE)
_GROUPED = re.compile(r"\bgroup\s+by\b|\bdistinct\b", re.IGNORECASE)  # Such rows mostly pass a temporary table.
_MAY_COMPUTE = re.compile(r"\(|\bcase\b", re.IGNORECASE)
_UNEXPECTED_ROWS = re.compile(r"(?i)\s*(optimize|repair)\b")
# MariaDB keeps a statement's warnings until another has some or uses a table.
_FORGET_WARNINGS = "DO (SELECT 1 FROM (SELECT 1) t)"


class MySQLSource(dialect.MySQLDialect, SourceConnection):
    """An ODBC source that reports itself as MySQL or MariaDB."""

    _limit: int | None = -1  # The session's present one, once it has been set.
    open_another: Callable[[], pyodbc.Connection]  # Set by the driver, which has the connection string.
    _sends_utf8 = False
    _sql = ""  # The statement whose rows are being read.

    def prepare_session(self) -> None:
        self.raw.maxwrite = _MAX_PACKET  # MariaDB's driver fails on long text that is sent in parts.
        self._remarks = Rows([], iter(()))  # What is to be said of the values that are being read.
        version, charset = self.fetch("SELECT version(), @@character_set_results")[0]
        self._sends_utf8 = str(charset).startswith("utf8")
        self.keeps_session = self.mode is Mode.FULL
        self.read_session(version)

    def read_rules(self) -> None:
        super().read_rules()
        self.rules = _without_row_counts(self.rules)

    def begin(self, *, read_only: bool, timeout_ms: int) -> None:
        for statement in self.opening_statements(read_only=read_only, timeout_ms=timeout_ms):
            self.command(statement)

    def commit(self) -> None:
        super().commit()
        if self.mode is Mode.FULL:
            self.read_rules()

    def fetch(self, query: Query | str) -> list[Sequence[Any]]:
        """A driver's own query needs no warnings. A new row limit would clear those that it may ask for."""
        limit = self._limit if query == dialect.SHOW_WARNINGS else None
        with super().execute(Query.of(query) if isinstance(query, str) else query, limit) as result:
            return list(result.rows)

    @contextmanager
    def execute(self, query: Query, limit: int | None = None) -> Iterator[Rows]:
        listing = listing_of(query, limit) if self._is_mariadb else None
        count = rows_that_fit(self, listing) if listing else None
        if not (listing and count):
            with self._run(query, limit) as result:
                yield result
            return
        with self._run(listing.whole, count) as result, closing(rest_of(self._run, query, limit, count)) as rest:
            result.rows = chain(result.rows, rest)
            yield result

    @contextmanager
    def _run(self, query: Query, limit: int | None) -> Iterator[Rows]:
        """The drivers do not pass warnings on, nor say whether there are any."""
        self._sql, self._remarks = " ".join(query.parts), Rows([], iter(()))
        if _UNEXPECTED_ROWS.match(self._sql) and "maodbc" in self.raw.getinfo(pyodbc.SQL_DRIVER_NAME):
            raise Refused(
                "MariaDB's ODBC driver crashes after OPTIMIZE TABLE and REPAIR TABLE.",
                "Use ALTER TABLE name FORCE, or connect with a mysql:// URL.",
            )
        is_report = _REPORT.match(self._sql)
        if _CALL.match(self._sql):
            self.read_axis_orders()  # No query can be sent between its result sets.
        if self._is_mariadb and not is_report:
            self.command(_FORGET_WARNINGS)
        with super().execute(query, limit) as result:
            yield result
        if not is_report:
            self._take_warnings()
        result.warnings += self._remarks.warnings
        for message in self._remarks.messages:
            result.note(message)

    def _take_warnings(self) -> None:
        warnings = self.fetch(dialect.SHOW_WARNINGS)
        cuts.refuse_cut_result(self._sql, warnings)
        dialect.add_warnings(self._remarks, warnings)

    def limit_rows(self, cursor: pyodbc.Cursor, limit: int | None) -> None:
        """Not through ODBC's own limit, for which the drivers add LIMIT to the statement's text."""
        if limit != self._limit:
            cursor.execute(f"SET {dialect.row_limit(limit)}")
            self._limit = limit

    def parameter(self, value: Any) -> Any:
        number = values.parameter(value)
        return number if isinstance(number, float) else super().parameter(number)

    def values(self, cursor: pyodbc.Cursor, columns: Sequence[ResultColumn]) -> Iterator[Sequence[Any]]:
        fetcher = odbc_handles.Fetcher(cursor, wide=self._wide)
        readers = [self._reader(fetcher, cursor, place, column) for place, column in enumerate(columns)]
        while fetcher.next_row():
            yield [read(place) for place, read in enumerate(readers)]

    def _reader(self, fetcher: odbc_handles.Fetcher, cursor: pyodbc.Cursor, place: int, column: ResultColumn) -> Reader:
        code = odbc_handles.type_code(cursor, place)
        if code == pyodbc.SQL_UNKNOWN_TYPE and not odbc_handles.type_name(cursor, place):
            raise SqlError(  # It would give NULL for this column and for all that follow it.
                f"The ODBC driver does not know the type of {column.name}.",
                "Turn it into text, as with VECTOR_TO_STRING, or connect with mysql://.",
            )
        if column.type == "float":  # The driver's text has six digits.
            return lambda place: None if (number := fetcher.double(place)) is None else values.shortest_float(number)
        if column.type == "double":  # The text has the column's own number of decimals, as without ODBC.
            return from_text(fetcher, float)
        if code in _TEXT_TYPES and self._sends_utf8:  # MariaDB's driver cuts UTF-16 text that has an emoji.
            return _from_bytes(fetcher, text_or_bytes)
        if column.type == "bit":
            return _from_bytes(fetcher, self._bit_decoder(cursor, place, column))
        if column.type == "geometry":
            return _from_bytes(fetcher, self._geometry_decoder(column))
        return self.reader(fetcher, code, column.type)

    def _bit_decoder(self, cursor: pyodbc.Cursor, place: int, column: ResultColumn) -> Callable[[bytes], Any]:
        is_computed = not odbc_handles.base_table(cursor, place) and not _GROUPED.search(self._sql)
        likely_digits = is_computed and values.sends_bit_digits(self._sql, is_mariadb=self._is_mariadb)
        width = cursor.description[place][3]
        decoder = values.BitDecoder(column.name, self._remarks, width, likely_digits=likely_digits)
        decoder.is_in_doubt = bool(_MAY_COMPUTE.search(self._sql))
        return decoder

    def _geometry_decoder(self, column: ResultColumn) -> Callable[[bytes], Any]:
        if self.latitude_first is None and not self._is_mariadb:
            self._take_warnings()  # Before the next query clears them.
        self.read_axis_orders()
        return GeometryDecoder(column.name, self._remarks, self.latitude_first or (), is_mariadb=self._is_mariadb)

    def engine_error(self, error: Diagnosis) -> DbmcpError:
        return dialect.error_meaning(error.number, error.message)

    def cancel(self) -> None:
        """Not with SQLCancel, for which the drivers send KILL with no proof. ODBC cannot drop a busy connection."""
        if self.session:
            with suppress(pyodbc.Error):
                killing.stop_statement(self.session, self._second_connection)

    @contextmanager
    def _second_connection(self) -> Iterator[killing.Fetch]:
        with closing(self.open_another()) as other:
            yield lambda sql: cursor.fetchall() if (cursor := other.execute(sql)).description else []

    def reset(self, wrote: bool) -> bool:
        """Even a read can leave variables and named locks behind, and ODBC has no way to clear them."""
        return False


@cache
def _without_row_counts(rules: Rules) -> Rules:
    """The queries that fetch warnings come between any two statements."""
    return replace(rules, fleeting_counts=f"{rules.fleeting_counts}|{rules.row_counts}")


def _from_bytes(fetcher: odbc_handles.Fetcher, decode: Callable[[bytes], Any]) -> Reader:
    return lambda place: None if (raw := fetcher.binary(place)) is None else decode(raw)
