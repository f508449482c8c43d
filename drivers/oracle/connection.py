"""Statements on Oracle."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import oracledb

from dbmcp.plugin import (
    ConnectionLost,
    DbmcpError,
    Query,
    ResultColumn,
    Rows,
    ServerInfo,
    SqlError,
)

from ..dbapi import BATCH, batches
from . import dialect, output, values

_RETRY_SECONDS = 0.5


class OracleConnection(dialect.OracleDialect):
    """A connection through python-oracledb."""

    def __init__(self, raw: oracledb.Connection, *, is_sys: bool = False) -> None:
        self.raw = raw
        self._is_sys = is_sys
        self._read_only = False
        self._deadline = 0.0
        self._sql = ""

    @property
    def read_only_enforced_by(self) -> Sequence[str]:
        return ("guard", "rollback" if self._is_sys else "engine")  # SYS has no read-only transactions.

    def begin(self, *, read_only: bool, timeout_ms: int) -> None:
        self.raw.call_timeout = timeout_ms  # Also ends a wait on a silent server.
        self._deadline = time.monotonic() + timeout_ms / 1000
        self._read_only = read_only
        if read_only:
            self._lock()
        else:
            self.raw.ping()

    def _lock(self) -> None:
        with self.raw.cursor() as cursor:
            cursor.execute(dialect.opening_statement(read_only=True))

    def commit(self) -> None:
        self.raw.commit()

    def rollback(self) -> None:
        self._read_only = False
        if self.raw.is_healthy():
            self.raw.rollback()

    @contextmanager
    def execute(self, query: Query, limit: int | None = None) -> Iterator[Rows]:
        if self._read_only and (explained := dialect.explained_query(query)):
            plan = self.explain(explained)
            yield Rows([ResultColumn("PLAN_TABLE_OUTPUT", "varchar2")], ([line] for line in plan.splitlines()))
            return
        if self._read_only:
            dialect.require_query(query)
        cursor = self.raw.cursor()
        try:
            cursor.arraysize = min(limit or BATCH, BATCH)
            cursor.prefetchrows = 0  # No row is read before the columns' types are known.
            run = self._code_result if output.may_print(query.parts[0]) else self._result_with_retries
            yield run(cursor, query)
        finally:
            with suppress(oracledb.Error):
                cursor.close()

    def _code_result(self, cursor: oracledb.Cursor, query: Query) -> Rows:
        """A block's printed lines, and the result sets that it hands back with DBMS_SQL.RETURN_RESULT."""
        result = Rows([], iter(()))
        returned: list[oracledb.Cursor] = []
        with output.captured(self.raw, result.note):
            result.affected = self._result(cursor, query).affected
        with suppress(oracledb.InterfaceError):  # The library's way to say that there are none.
            returned = cursor.getimplicitresults()
        if returned:
            first = _returned_rows(returned[0])
            result.columns, result.rows, result.more = first.columns, first.rows, map(_returned_rows, returned[1:])
        return result

    def _result_with_retries(self, cursor: oracledb.Cursor, query: Query) -> Rows:
        """Tries again in a new read-only transaction while the table's definition is too fresh for the old one."""
        while True:
            try:
                return self._result(cursor, query)
            except oracledb.Error as error:
                is_early = self._read_only and _code(error) == dialect.DEFINITION_CHANGED
                if not is_early or time.monotonic() + 2 * _RETRY_SECONDS > self._deadline:
                    raise
            self.raw.rollback()
            time.sleep(_RETRY_SECONDS)
            self._lock()

    def _result(self, cursor: oracledb.Cursor, query: Query) -> Rows:
        declared: list[ResultColumn] = []

        def note(own: oracledb.Cursor, column: oracledb.FetchInfo) -> oracledb.Var | None:
            """Notes the column's type at once, as afterwards a LOB that comes with its row is described as a LONG."""
            declared.append(ResultColumn(column.name, values.type_name(column)))
            return values.fetch_json_as_stored(own, column)

        cursor.outputtypehandler = note
        self._send(cursor, query)
        if cursor.warning and cursor.warning.full_code == "DPY-7000":
            raise SqlError("It was created, but does not compile.", "SELECT line, text FROM user_errors shows why.")
        if not cursor.description:
            return Rows([], iter(()), cursor.rowcount)
        described = list(cursor.description)
        columns = [ResultColumn(column.name, values.type_name(column)) for column in described]
        columns = declared.copy() if len(declared) == len(columns) else columns
        if converting := values.as_text(query, described):
            self._send_converting(cursor, converting)
        return Rows(columns, _rows(cursor, described))

    def _send(self, cursor: oracledb.Cursor, query: Query) -> None:
        self._sql = statement_text(query)
        parameters = {f"p{slot}": values.parameter(cursor, value) for slot, value in enumerate(query.values)}
        cursor.execute(self._sql, parameters, fetch_lobs=False, fetch_decimals=True)

    def _send_converting(self, cursor: oracledb.Cursor, query: Query) -> None:
        try:
            self._send(cursor, query)
        except oracledb.Error as error:
            if _code(error) == dialect.DEFINITION_CHANGED or not isinstance(self.translate(error), SqlError):
                raise
            raise SqlError(
                f"The time zones, nanoseconds or intervals of this query cannot be read exactly ({_code(error)}).",
                "Give each column an alias of its own, or select those columns through TO_CHAR.",
            ) from None

    def explain(self, query: Query, *, analyze: bool = False) -> str:
        """EXPLAIN PLAN runs nothing, but writes to the session's plan table, which the read-only lock forbids."""
        self.raw.rollback()
        try:
            with self.raw.cursor() as cursor:
                self._sql = ""
                cursor.execute(dialect.RUN_TEXT, text=f"EXPLAIN PLAN FOR {statement_text(query)}")
                cursor.execute(dialect.SHOW_PLAN)
                return "\n".join(line or "" for (line,) in cursor)
        finally:
            self.raw.rollback()
            self._lock()

    def info(self) -> ServerInfo:
        database, schema = dialect.database_and_schema(self)
        return ServerInfo(self.raw.version, database, [schema])

    def translate(self, error: Exception) -> DbmcpError | None:
        if not isinstance(error, oracledb.Error):
            return None
        offset = getattr(error.args[0], "offset", 0) if error.args else 0
        meaning = dialect.error_meaning(_code(error), str(error), dialect.name_at(self._sql, offset))
        return meaning if self.raw.is_healthy() else ConnectionLost(meaning.message)

    def cancel(self) -> None:
        self.raw.cancel()

    def reset(self, wrote: bool) -> bool:
        """A write can leave rows in a temporary table, and a sequence's current value."""
        return not wrote and self.raw.is_healthy()

    def close(self) -> None:
        self.raw.close()


def statement_text(query: Query) -> str:
    """The server takes a block's last `;`, but neither the `/` after it nor a `;` after a query."""
    text = query.text(lambda slot: f" :p{slot} ").removesuffix("/").rstrip()
    return text.removesuffix(";") if dialect.is_query(text) else text


def _code(error: oracledb.Error) -> str:
    return getattr(error.args[0], "full_code", "") if error.args else ""


def _returned_rows(cursor: oracledb.Cursor) -> Rows:
    """Such a result set cannot be run again inside TO_CHAR, so its times are the library's."""
    cursor.outputtypehandler = values.fetch_whole
    described = list(cursor.description or ())
    return Rows([ResultColumn(column.name, values.type_name(column)) for column in described], _rows(cursor, described))


def _rows(cursor: oracledb.Cursor, described: Sequence[oracledb.FetchInfo]) -> Iterator[Sequence[Any]]:
    """The first are fetched at once, so that an error of the query shows here."""
    decoders = [(place, decode) for place, column in enumerate(described) if (decode := values.decoder(column))]
    fixed, most = values.rows_per_fetch(described), cursor.arraysize

    def fetch(count: int) -> Sequence[Any]:
        cursor.arraysize = min(fixed or count, most)
        return _fetch(cursor)

    return (_decoded(row, decoders) for row in batches(fetch, fetch(1)))


def _fetch(cursor: oracledb.Cursor) -> Sequence[Any]:
    try:
        return list(cursor.fetchmany())
    except (ValueError, OverflowError):
        raise SqlError(
            "A value cannot be read: a date before the year 1, or text that is not valid.",
            "Select it through TO_CHAR, or through DUMP.",
        ) from None


def _decoded(row: Sequence[Any], decoders: Sequence[tuple[int, values.Decoder]]) -> Sequence[Any]:
    decoded = list(row)
    for place, decode in decoders:
        if decoded[place] is not None:
            decoded[place] = decode(decoded[place])
    return decoded
