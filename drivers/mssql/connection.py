"""Statements on SQL Server. It has no read-only transactions, so a read is always rolled back."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import pyodbc

from dbmcp.plugin import DbmcpError, Query, ResultColumn, Rows

from .. import odbc_handles
from ..odbc_connection import OdbcConnection
from . import dialect, parameters, values

# pyodbc writes the first record as `[state] [layers]message (number) (SQLFunction)`, and the others after it.
_FIRST_RECORD = re.compile(r"(?s)(?:\[[^\]]*\] ?)*\[SQL Server\](?P<message>.*) \((?P<number>\d+)\) \(SQL\w+\)")
_FREETDS_OWN_ERRORS = range(20000, 20300)  # It passes them on under the server's name.
_LONGEST_NVARCHAR = 4000
_NO_LIMIT = 2**30


class SQLServerConnection(dialect.SQLServerDialect, OdbcConnection):
    """A connection through pyodbc. The ODBC driver uses it too, for a source that reports itself as SQL Server."""

    def __init__(self, raw: pyodbc.Connection, timeout_ms: int) -> None:
        super().__init__(raw, dialect.RULES)
        self._reads_only = False
        library = raw.getinfo(pyodbc.SQL_DRIVER_NAME).lower()
        self._is_microsofts = bool(re.search("msodbcsql|sqlncli", library))
        self._is_known = self._is_microsofts or "tdsodbc" in library
        if self._is_known:
            raw.maxwrite = _NO_LIMIT  # Text that is sent in parts can be an ntext, which cannot even be compared.
        if self._is_microsofts:
            for kind, convert in values.CONVERTERS.items():
                raw.add_output_converter(kind, convert)
        with self.reading(timeout_ms):
            self.rules = self.session_rules()

    def begin(self, *, read_only: bool, timeout_ms: int) -> None:
        self.limit_time(timeout_ms)
        self._reads_only = read_only
        if not read_only:
            self.command(dialect.COUNT_ROWS)

    @contextmanager
    def execute(self, query: Query, limit: int | None = None) -> Iterator[Rows]:
        query = parameters.sent_once(query) if self._is_known else query
        parameters.check_count(query)
        with super().execute(dialect.terminated(query), limit) as result:
            try:
                yield result
            finally:
                # Closing a cursor may read all of its rows. In a write, a cancel could end the transaction.
                if self._reads_only and result.columns and result.affected is None:
                    with suppress(pyodbc.Error):
                        self.cancel()

    @contextmanager
    def read(self, query: Query, limit: int | None, timeout_ms: int) -> Iterator[Rows]:
        with super().read(dialect.scoped(query), limit, timeout_ms) as result:
            yield result

    def parameter(self, value: Any) -> Any:
        return parameters.bindable(value)

    def send(self, cursor: pyodbc.Cursor, sql: str, parameters: list[Any]) -> None:
        if self._is_known and any(map(_is_long, parameters)):
            # Each driver has its own way to be asked for an nvarchar(max). Unasked, FreeTDS cuts the text short.
            longest = (pyodbc.SQL_WVARCHAR, 0, 0) if self._is_microsofts else (pyodbc.SQL_WLONGVARCHAR, _NO_LIMIT, 0)
            cursor.setinputsizes([longest if _is_long(each) else None for each in parameters])
        super().send(cursor, sql, parameters)

    def has_several_results(self, query: Query) -> bool:
        return dialect.calls_procedure(query)

    def values(self, cursor: pyodbc.Cursor, columns: Sequence[ResultColumn]) -> Iterator[Sequence[Any]]:
        is_plain = self._is_microsofts and all(column.type != "sql_variant" for column in columns)
        return values.joined(columns, super().values(cursor, columns) if is_plain else self._by_text(cursor, columns))

    def _by_text(self, cursor: pyodbc.Cursor, columns: Sequence[ResultColumn]) -> Iterator[Sequence[Any]]:
        """Several times slower than pyodbc's own fetch."""
        fetcher = odbc_handles.Fetcher(cursor, wide=True)
        codes = [odbc_handles.type_code(cursor, place) for place in range(len(columns))]
        if not self._is_microsofts:  # No other driver tells what a sql_variant holds.
            codes = [pyodbc.SQL_WVARCHAR if code == values.VARIANT else code for code in codes]
        while fetcher.next_row():
            yield [values.read(fetcher, place, code, columns[place].type) for place, code in enumerate(codes)]

    def rollback(self) -> None:
        self._reads_only = False
        super().rollback()

    def columns(self, cursor: pyodbc.Cursor) -> list[ResultColumn]:
        return [each._replace(type=re.sub(r"(\(\))? identity$", "", each.type)) for each in super().columns(cursor)]

    def explain(self, query: Query, *, analyze: bool = False) -> str:
        """The values are written into the text, as a prepared statement gives no plan."""
        text = query.text(lambda slot: f" {parameters.literal(query.values[slot])} ")
        self.command(dialect.PLANS_ON)
        try:
            with self.execute(Query.of(text)) as plan:
                return dialect.plan_text(plan)
        finally:
            self._end_showplan()

    def _end_showplan(self) -> None:
        try:
            self.command(dialect.PLANS_OFF)
        except pyodbc.Error:
            self.close()  # It would answer every later statement with a plan.
            raise

    def translate(self, error: Exception) -> DbmcpError | None:
        from_server = isinstance(error, pyodbc.Error) and error.args and not self.raw.closed
        return (server_error(str(error.args[-1])) if from_server else None) or super().translate(error)

    def reset(self, wrote: bool) -> bool:
        """A trigger can leave settings and session values behind, and ODBC has no call that clears them."""
        return not wrote and not self.raw.closed


def _is_long(parameter: Any) -> bool:
    """Whether it must be an nvarchar(max). A character may take two of an nvarchar's places."""
    return isinstance(parameter, str) and len(parameter.encode("utf-16-le")) > 2 * _LONGEST_NVARCHAR


def server_error(text: str) -> DbmcpError | None:
    """What the text of a pyodbc error means; None if it is the ODBC driver's error, and not the server's."""
    if not (record := _FIRST_RECORD.match(text)) or not (number := int(record["number"])):
        return None
    if "[FreeTDS]" in text and number in _FREETDS_OWN_ERRORS:
        return None
    return dialect.error_meaning(number, record["message"].strip())
