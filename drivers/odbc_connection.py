"""Statements through pyodbc, on any engine. The ODBC driver and the SQL Server driver both build on this."""

import datetime
import math
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

import pyodbc

from dbmcp.plugin import (
    ConnectionLost,
    DbmcpError,
    Query,
    ResultColumn,
    Rows,
    Rules,
    ServerInfo,
    SqlConnection,
    SqlError,
    Timeout,
)

from . import odbc_handles
from .dbapi import batches, conflict, exact, server_is_read_only
from .odbc_results import Results

pyodbc.pooling = False  # The driver manager's pool would hand a closed connection's state to the next one.

_STANDARD_TYPES = {
    str: "varchar",
    int: "integer",
    float: "double",
    bool: "boolean",
    bytearray: "varbinary",
    Decimal: "decimal",
    UUID: "uuid",
    datetime.date: "date",
    datetime.time: "time",
    datetime.datetime: "timestamp",
}
# SQLSTATEs. Those that begin with S are ODBC 2's.
_CONNECTION_FAILURE = "08"
_STOPPED_BY_DRIVER = ("HY008", "HYT00", "HYT01", "S1008", "S1T00")
_STOPPED_BY_ENGINE = "57014"
_READ_ONLY_TRANSACTION = "25006"
_SERIALIZATION_FAILURE = "40001"
_MISSING_TABLE = ("42S02", "S0002")
_MISSING_COLUMN = ("42S22", "S0022")
# pyodbc writes `[state] [layers]message (number) (SQLFunction)`.
_NUMBER = re.compile(r"\((-?\d+)\) \(SQL[A-Z]")
_WRAPPING = re.compile(r"\A(?:\[[^\]]*\] ?)+|(?: \(-?\d+\))? \(SQL[A-Z]\w+(?:\(\w+\))?\)")


class Diagnosis(NamedTuple):
    """What pyodbc tells of an error."""

    state: str  # The SQLSTATE; empty if there is none.
    message: str  # On one line, without the names of the layers that passed it on.
    number: int  # The engine's own; 0 if there is none.


def open_connection(text: str, timeout_ms: int, **options: Any) -> pyodbc.Connection:
    """Connects with an ODBC connection string. `options` are those of `pyodbc.connect`."""
    return pyodbc.connect(text, timeout=math.ceil(timeout_ms / 1000), **options)


def use_narrow_text(raw: pyodbc.Connection) -> None:
    """For a driver without wide calls, which takes and gives UTF-8."""
    raw.setencoding("utf-8", pyodbc.SQL_CHAR)
    for kind in (pyodbc.SQL_CHAR, pyodbc.SQL_WCHAR):
        raw.setdecoding(kind, "utf-8", pyodbc.SQL_CHAR)


def diagnosis(error: Exception) -> Diagnosis:
    """Takes apart an exception of pyodbc."""
    texts = [str(each) for each in error.args] or [""]
    state = next((text for text in texts if re.fullmatch(r"[0-9A-Z]{5}", text)), "")
    message = next((text for text in texts if text != state), state)
    numbers = _NUMBER.findall(message)  # The last counts, as a value that the message quotes could look like one.
    return Diagnosis(state, " ".join(_WRAPPING.sub("", message).split()), int(numbers[-1]) if numbers else 0)


class OdbcConnection(SqlConnection):
    """A connection with no read-only lock: a read is rolled back. `raw` is pyodbc's, with autocommit off.

    A subclass overrides `parameter`, `columns` and `values` for its engine's types, and `engine_error` for its errors.
    """

    def __init__(self, raw: pyodbc.Connection, rules: Rules) -> None:
        self.raw = raw
        self.rules = rules
        self._running: pyodbc.Cursor | None = None
        self._cancelling = threading.Lock()

    def begin(self, *, read_only: bool, timeout_ms: int) -> None:
        """ODBC begins a transaction with its first statement. A subclass sends one, so that a dead link shows here."""
        self.limit_time(timeout_ms)

    def limit_time(self, timeout_ms: int) -> None:
        """Sets ODBC's own limit on each later statement, which counts in whole seconds."""
        with suppress(pyodbc.Error):  # Not every driver has a time limit.
            self.raw.timeout = math.ceil(timeout_ms / 1000)

    def commit(self) -> None:
        self.raw.commit()

    def rollback(self) -> None:
        if not self.raw.closed:
            self.raw.rollback()

    @contextmanager
    def cursor(self) -> Iterator[pyodbc.Cursor]:
        """A cursor that `cancel` reaches. pyodbc's own `with` would commit."""
        cursor = self.raw.cursor()
        outer, self._running = self._running, cursor
        try:
            with suppress(pyodbc.Error):
                cursor.noscan = True  # The driver must not rewrite `{call ...}` after the guard has read the text.
            yield cursor
        finally:
            with self._cancelling:  # A cancel must not reach a handle that is being freed.
                self._running = outer
            with suppress(pyodbc.Error):
                cursor.close()

    def command(self, sql: str) -> None:
        """Runs a statement of the driver's own that has no result."""
        with self.cursor() as cursor:
            cursor.execute(sql)

    @contextmanager
    def execute(self, query: Query, limit: int | None = None) -> Iterator[Rows]:
        with self.cursor() as cursor:
            self.limit_rows(cursor, limit)
            self.send(cursor, query.text(lambda _: " ? "), list(map(self.parameter, query.positional_values())))
            skips_rows = limit is None or self.has_several_results(query)
            yield Results(cursor, self.columns, self.values, skips_rows=skips_rows).first

    def send(self, cursor: pyodbc.Cursor, sql: str, parameters: list[Any]) -> None:
        """Executes a statement whose parameters are ready to be bound."""
        cursor.execute(sql, parameters)

    def has_several_results(self, query: Query) -> bool:
        """Whether a read can give further result sets, for whose sake the rest of a long one is worth skipping."""
        return False

    @contextmanager
    def execute_alone(self, query: Query, timeout_ms: int) -> Iterator[Rows]:
        self.limit_time(timeout_ms)
        before, self.raw.autocommit = self.raw.autocommit, True
        try:
            with self.execute(query) as result:
                yield result
        finally:
            self.raw.autocommit = before

    def limit_rows(self, cursor: pyodbc.Cursor, limit: int | None) -> None:
        """Runs before each statement, for a driver that would read more rows than are fetched."""

    def parameter(self, value: Any) -> Any:
        """A value in the form in which pyodbc binds it without loss."""
        if isinstance(value, int) and not -(2**63) <= value < 2**63:
            return Decimal(value)
        return exact(value)

    def columns(self, cursor: pyodbc.Cursor) -> list[ResultColumn]:
        """The result's columns, with the engine's names for their types where the driver gives them."""
        return [
            ResultColumn(name, odbc_handles.type_name(cursor, place).lower() or _STANDARD_TYPES.get(kind, "unknown"))
            for place, (name, kind, *_) in enumerate(cursor.description)
        ]

    def values(self, cursor: pyodbc.Cursor, columns: Sequence[ResultColumn]) -> Iterator[Sequence[Any]]:
        """The result's rows."""
        return batches(cursor.fetchmany)

    def info(self) -> ServerInfo:
        database = ""
        with suppress(pyodbc.Error):  # Not every driver tells.
            database = self.raw.getinfo(pyodbc.SQL_DATABASE_NAME) or ""
        return ServerInfo(self.reported_version(), database, self.search_path())

    def reported_version(self) -> str:
        """The engine's name and version, as its ODBC driver gives them."""
        return f"{self.raw.getinfo(pyodbc.SQL_DBMS_NAME)} {self.raw.getinfo(pyodbc.SQL_DBMS_VER)}"

    def search_path(self) -> Sequence[str]:
        """The schemas in which an unqualified name is looked for. ODBC has no call that tells."""
        return ("",)

    def translate(self, error: Exception) -> DbmcpError | None:
        if isinstance(error, UnicodeError):
            return SqlError("A name or a value is not valid text.", "Cast it to a binary type.")
        if not isinstance(error, pyodbc.Error):
            return None
        found = diagnosis(error)
        if found.state.startswith(_CONNECTION_FAILURE) or self.raw.closed:
            return ConnectionLost(found.message)
        if found.state in _STOPPED_BY_DRIVER:
            return Timeout(f"The statement was stopped: {found.message}")
        return self.engine_error(found)

    def engine_error(self, error: Diagnosis) -> DbmcpError:
        """What an error means that is the engine's and not the ODBC driver's. Here, only its SQLSTATE tells."""
        state, message, _ = error
        if state == _STOPPED_BY_ENGINE:
            return Timeout(f"The statement was stopped: {message}")
        if state == _READ_ONLY_TRANSACTION:
            return server_is_read_only(message)
        if state == _SERIALIZATION_FAILURE:
            return conflict(message)
        if state in _MISSING_TABLE + _MISSING_COLUMN and (name := re.search(r"""(['"])(.+?)\1""", message)):
            return SqlError(
                message, missing=("table" if state in _MISSING_TABLE else "column", name[2]), without_values=message
            )
        return SqlError(message)

    def cancel(self) -> None:
        with self._cancelling:
            if self._running:
                self._running.cancel()

    def close(self) -> None:
        self.raw.close()
