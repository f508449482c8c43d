"""Statements on MySQL and MariaDB."""

import re
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import pymysql
from pymysql.constants import CLIENT, FIELD_TYPE

from dbmcp.plugin import ConnectionLost, DbmcpError, Mode, Query, Rows, SqlError, Target, TooManyConnections

from ..dbapi import query_with
from . import cuts, dialect, internals, killing, values
from .columns import Origin, loses_digits_as_text
from .prepared import Prepared
from .recordable import RecordableConnection
from .restoring import restoring_statement
from .results import Results

if TYPE_CHECKING:
    from dbmcp.plugin.changes import RowStore

_IN_READ_ONLY_TRANSACTION = 0x2000  # A flag of the status that comes with each reply.
_LOGIN_RETRY_SECONDS = (0.02, 0.1, 0.3, 0.6)
_QUERY = re.compile(r"[\W\d]*(select|with|table|values)\b", re.IGNORECASE)
_INSERT = re.compile(r"[\W\d]*(insert|replace)\b", re.IGNORECASE)
# These may give rows too, but their columns are known only once they run.
_UNFORESEEN_ROWS = re.compile(r"(?is)[\W\d]*(call|execute|handler|(insert|replace|update|delete)\b.*\breturning)\b")


class MySQLConnection(RecordableConnection):
    """A connection through PyMySQL, whose results are streamed."""

    def __init__(self, arguments: dict[str, Any], target: Target, mode: Mode, timeout_ms: int) -> None:
        self._arguments = arguments
        self._target = target
        self._mode = mode
        self.keeps_session = mode is Mode.FULL
        self._is_writing = False
        self.layouts = {}
        self._log_in(timeout_ms, target.password)

    def _log_in(self, timeout_ms: int, password: str) -> None:
        self.raw = _open(self._arguments, self._target, timeout_ms / 1000, password)
        self._socket = internals.socket_of(self.raw)
        self._row_limit = ""  # The assignment that set the session's present one.
        self._was_dropped = False
        try:
            self.read_session(self.raw.get_server_info())
            restoring = restoring_statement(self, self.raised_settings)
        except BaseException:
            internals.abandon(self.raw)
            raise
        if self.session and self.session.number != self.raw.thread_id():
            self.session = None  # A proxy answered the login, and may lend this session to others between calls.
        self._restoring = restoring and self.with_literals(restoring)
        internals.clear_read_timeout(self.raw)

    def _log_in_again(self, timeout_ms: int) -> None:
        """For the next statement of a call. The server may count the dropped connection for a moment longer."""
        attempt = partial(self._log_in, timeout_ms)
        for seconds in _LOGIN_RETRY_SECONDS:
            with suppress(TooManyConnections):
                return self._target.log_in(attempt)
            time.sleep(seconds)
        return self._target.log_in(attempt)

    def with_literals(self, query: Query) -> str:
        """The statement with its values quoted by PyMySQL, which has no other way to bind them."""
        cursor = self.raw.cursor()
        return query.text(lambda slot: cursor.mogrify(" %s ", [values.parameter(query.values[slot])]))

    def begin(self, *, read_only: bool, timeout_ms: int) -> None:
        if self._was_dropped and self._mode is not Mode.FULL:
            self._log_in_again(timeout_ms)
        for statement in self.opening_statements(read_only=read_only, timeout_ms=timeout_ms):
            self.raw.query(statement)
        self._is_writing = not read_only
        if read_only:
            self.is_locked = self.sees_lock()

    def row_store(self) -> "RowStore":
        from .recording import MySQLRecorder

        return MySQLRecorder(self, self._target.host)

    def sees_lock(self) -> bool:
        return bool(self.raw.server_status & _IN_READ_ONLY_TRANSACTION)

    def commit(self) -> None:
        self.raw.commit()
        if self._mode is Mode.FULL:
            self.read_rules()

    def rollback(self) -> None:
        if self.raw.open:
            self.raw.rollback()

    def fetch(self, query: Query | str) -> list[Sequence[Any]]:
        """A driver's plain text needs neither a look at its columns nor its warnings."""
        if isinstance(query, Query):
            return super().fetch(query)
        if query != dialect.SHOW_WARNINGS:  # On MySQL, any statement before it clears them.
            self._limit_rows(None)
        return list(self._results(query, None).first.rows)

    def look_up(self, sql: str, *names: Any) -> list[Sequence[Any]]:
        return self.fetch(self.with_literals(query_with(sql, *names)))

    @contextmanager
    def packets(self, sql: str) -> Iterator[tuple[Iterator[bytes], Rows]]:
        self._limit_rows(None)
        results = self._results(sql, None)
        try:
            yield results.packets(), results.first
        finally:
            self._end(results)

    @contextmanager
    def execute(self, query: Query, limit: int | None = None) -> Iterator[Rows]:
        sql = self.with_literals(query)
        with ExitStack() as stack:
            prepared = self._prepared_if_needed(sql, stack)
            self._limit_rows(limit)
            results = self._results(sql, prepared)
            self.last_counts = results.counts
            if _INSERT.match(sql):
                results.first.insert_id = results.insert_id
            if limit is None:
                results.first.more = results.more()
            try:
                yield results.first
            finally:
                warnings = self._end(results)
            cuts.refuse_cut_result(sql, warnings)

    def is_told_insert_id(self, query: Query) -> bool:
        return not _UNFORESEEN_ROWS.match(" ".join(query.parts))

    def _prepared_if_needed(self, sql: str, stack: ExitStack) -> Prepared | None:
        """Looks at the columns that a statement will give. One that may give a FLOAT must run prepared."""
        is_query = _QUERY.match(sql)
        if not is_query and not _UNFORESEEN_ROWS.match(sql):
            return None
        prepared = self._prepare(sql)
        if not prepared:
            self.read_axis_orders()
            return None
        stack.callback(prepared.close)
        fields = prepared.fields if is_query else None
        if fields is None or _has_geometry(fields):
            self.read_axis_orders()
        is_needed = fields is None or any(map(loses_digits_as_text, fields))
        if not is_needed or prepared.parameter_count:
            return None
        return prepared

    def _prepare(self, sql: str) -> Prepared | None:
        """None if the server will not. Sent as text, the statement then runs, or fails with its own error."""
        try:
            return Prepared(self.raw, sql)
        except pymysql.MySQLError as error:
            # A conflict has ended the transaction, and the statement must not run outside it.
            if not isinstance(self.translate(error), SqlError) or error.args[0] in dialect.CONFLICTS:
                raise
            return None

    def _results(self, sql: str, prepared: Prepared | None) -> Results:
        if prepared:
            prepared.execute()
        else:
            self.raw.query(sql, unbuffered=True)
        return Results(self.raw, Origin(sql, self._is_mariadb, self.latitude_first or ()), is_binary=bool(prepared))

    def _limit_rows(self, limit: int | None) -> None:
        if (assignment := dialect.row_limit(limit)) != self._row_limit:
            self.raw.query(f"SET {assignment}")
            self._row_limit = assignment

    def _end(self, results: Results) -> list[Sequence[Any]]:
        """Gives the statement's warnings. Its own LIMIT overrides sql_select_limit, so many rows may be left."""
        warnings: list[Sequence[Any]] = []
        try:
            if self.raw.open and results.skip_if_short():
                results.skip_all()  # Raises if a procedure fails after its first result.
                if results.warning_count:
                    warnings = self.fetch(dialect.SHOW_WARNINGS)
                    dialect.add_warnings(results.first, warnings, results.warning_count)
            elif self.raw.open:
                self._stop_early(results)
            return warnings
        finally:
            results.close()
            if not self.raw.open:
                internals.abandon(self.raw)

    def _stop_early(self, results: Results) -> None:
        """Only a write's transaction and full mode's session are worth reading on for."""
        is_stopped = self._kill()
        if self._is_writing or (is_stopped and self._mode is Mode.FULL):
            try:
                results.skip_all()
            except pymysql.MySQLError as error:
                if error.args[0] != dialect.KILLED:
                    raise
        else:
            internals.abandon(self.raw)
            self._was_dropped = True

    def translate(self, error: Exception) -> DbmcpError | None:
        if not isinstance(error, pymysql.MySQLError):
            return None
        number, message = (error.args[0], str(error.args[-1])) if error.args else (0, "")
        if isinstance(error, pymysql.InterfaceError) or not self.raw.open:
            return ConnectionLost(message or "The connection is closed.")
        return dialect.error_meaning(number, message)

    def cancel(self) -> None:
        if not self._kill():
            self.abort()

    def _kill(self) -> bool:
        with suppress(pymysql.MySQLError, TooManyConnections):
            return self.session is not None and killing.stop_statement(self.session, self._second_connection)
        return False

    @contextmanager
    def _second_connection(self) -> Iterator[killing.Fetch]:
        attempt = partial(_open, self._arguments | {"init_command": None}, self._target, 1)
        with self._target.log_in(attempt) as other, other.cursor() as cursor:

            def fetch(sql: str) -> Any:
                cursor.execute(sql)
                return cursor.fetchall()

            yield fetch

    def abort(self) -> None:
        with suppress(OSError):
            # Not the socket's own method, which under TLS would take the session from the thread that reads.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def reset(self, wrote: bool) -> bool:
        """Even a read can leave variables and named locks behind."""
        if not self.raw.open or not self._restoring:
            return False
        internals.reset_session(self.raw)
        self._row_limit = self._row_limit or dialect.row_limit(None)  # The next call most likely wants the same.
        self.raw.query(f"{self._restoring}, {self._row_limit}")
        if self._arguments["init_command"]:
            self.raw.query(self._arguments["init_command"])
            self._row_limit = ""
        return True

    def close(self) -> None:
        self.raw.close()


def _dial(target: Target, seconds: float) -> socket.socket | None:
    """A socket into the tunnel, if there is one. PyMySQL then keeps its host for TLS alone."""
    if not target.entrance:
        return None
    dialled = socket.create_connection((target.entrance.host, target.entrance.port), seconds)
    dialled.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return dialled


def _has_geometry(fields: Sequence[Any]) -> bool:
    return any(field.type_code == FIELD_TYPE.GEOMETRY for field in fields)


def _open(arguments: dict[str, Any], target: Target, seconds: float, password: str) -> Any:
    prefers_tls = arguments.get("ssl_disabled") is False
    if prefers_tls:
        arguments = arguments | {"ssl_disabled": True}
    connection = pymysql.connect(
        **arguments,
        password=password.encode(),  # As text, PyMySQL would send it in Latin-1.
        charset="utf8mb4",
        autocommit=True,
        client_flag=CLIENT.FOUND_ROWS | CLIENT.PS_MULTI_RESULTS,
        program_name="dbmcp",
        connect_timeout=seconds,
        read_timeout=seconds,
        defer_connect=True,
    )
    if prefers_tls:
        internals.prefer_tls(connection)
    if target.passwords or (prefers_tls and not target.entrance):
        internals.keep_password_from_the_wire(connection, "" if target.passwords else "ssl-mode=disabled")
    try:
        connection.connect(_dial(target, seconds))
    except pymysql.MySQLError as error:
        if error.args and dialect.is_at_connection_limit(error.args[0], str(error.args[-1])):
            raise TooManyConnections(f"Cannot connect: {error.args[-1]}") from None
        raise
    return connection
