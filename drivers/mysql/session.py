"""A session on MySQL or MariaDB: its login, its transactions, and what it is left as between them.

The server runs each command that it is sent, even after one has failed. So no statement follows its lock in the same
round trip. The session is locked at the end of the one before, and a write lifts that lock for its own transaction.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import pymysql

from dbmcp.plugin import ConnectionLost, DbmcpError, Mode, Pending, Query, Target, TooManyConnections

from ..batching import BatchingConnection, raise_first_error
from . import catalog, dialect, values, wire
from .columns import Origin
from .floats import FloatMemory
from .login import log_in
from .recordable import RecordableConnection
from .restoring import restored_settings
from .results import whole_rows
from .wire import Reply, Wire

if TYPE_CHECKING:
    from dbmcp.plugin.changes import Changes

_IN_READ_ONLY_TRANSACTION = 0x2000  # A flag of the status that comes with each reply.
_LOGIN_RETRY_SECONDS = (0.02, 0.1, 0.3, 0.6)
_FIRST_BATCH_SECONDS = 3
_STEPWISE_SECONDS = 600
_BATCH_BYTES = 60_000  # No more than sockets hold, or both ends could wait for the other to read.
_SOONER_MS, _LATER_SHARE = 5, 0.01  # By so much the session's time limit may differ, as each call's does.
_IS_AURORA = "SHOW GLOBAL VARIABLES LIKE 'aurora_version'"  # It is known to skip commands that come together.
_RESET = "RESET CONNECTION"  # Stands for the command that drops variables, named locks and temporary tables.
_RESET_COMMAND = wire.command(0x1F)


@dataclass
class _Server:
    """What all connections to one database have learnt."""

    stepwise_until: float = 0  # Statements that were sent together have failed at a login.
    floats: FloatMemory = field(default_factory=FloatMemory)


@cache
def _server_at(*address: object) -> _Server:
    return _Server()


class _NotTogether(Exception):
    """The first statements were not all taken. A proxy may also have answered one of them out of turn."""


class MySQLSession(RecordableConnection, BatchingConnection):
    def __init__(self, arguments: dict[str, Any], target: Target, mode: Mode, timeout_ms: int) -> None:
        BatchingConnection.__init__(self)
        self._arguments = arguments
        self._target = target
        self._mode = mode
        self._server = _server_at(target.host, target.port, target.database, target.user)
        self.keeps_session = mode is Mode.FULL
        self._is_kept = self.keeps_session  # For the present call at least.
        self._is_writing = False
        self.layouts = {}
        self._log_in(timeout_ms, target.password)

    def changes(self) -> "Changes":
        from .changes import RecordedChanges

        return RecordedChanges(self)

    def _log_in(self, timeout_ms: int, password: str) -> None:
        if time.monotonic() > self._server.stepwise_until:
            with suppress(_NotTogether):
                return self._start_session(timeout_ms, password, together=True)
            self._server.stepwise_until = time.monotonic() + _STEPWISE_SECONDS
        return self._start_session(timeout_ms, password, together=False)

    def _start_session(self, timeout_ms: int, password: str, *, together: bool) -> None:
        began = time.monotonic()
        self.raw = log_in(self._arguments, self._target, timeout_ms / 1000, password)
        self._wire = Wire(self.raw)
        self._sends_together = self._is_on_trial = together
        self._was_dropped = self._is_in_transaction = self._is_clean = False
        self._last_prepared = 0
        self._warnings: list[Sequence[Any]] | None = None  # The last statement's, if they were sent for.
        self._forget_limits()
        try:
            if together:
                self._wire.socket.settimeout(min(timeout_ms / 2000, _FIRST_BATCH_SECONDS))
            is_aurora = self._read_new_session()
            self._wire.socket.settimeout(None)  # A statement may rightly be silent for long.
        except BaseException:
            self._wire.drop()
            raise
        if self.session and self.session.number != self.raw.thread_id():
            self.session = None  # A proxy answered the login, and may lend this session to others between calls.
        self._login_seconds = time.monotonic() - began
        self._is_on_trial = False
        self._sends_together = together and self.is_locked and self.session is not None and not is_aurora
        self._is_idle_and_locked = self._is_clean = True

    def _read_new_session(self) -> bool:
        """Whether it is on Aurora."""
        version = self.raw.get_server_info()
        self.queue("SET autocommit = 1" if self._arguments["init_command"] else "SET NAMES utf8mb4, autocommit = 1")
        self._database_row: list[Sequence[Any]] = []  # Empty if the session may enter another.
        database, _, restored, is_aurora, _ = self.together(
            partial(self.fetch, catalog.DATABASE),
            partial(self.read_session, version),
            partial(restored_settings, self),
            lambda: self._is_on_trial and "mariadb" not in version.lower() and self.fetch(_IS_AURORA),
            self.read_own_limits if self._mode is Mode.READWRITE else list,
        )
        if database[0][0] and self._mode is not Mode.FULL:
            self._database_row = database
        settings = ["NAMES utf8mb4", "autocommit = 1", *self.raised_settings]
        self._restoring = restored and f"SET {', '.join(settings)}, {self.with_literals(restored)}"
        return bool(is_aurora)

    def _make_ready(self, timeout_ms: int) -> None:
        """Before any transaction. The server may count a dropped connection for a moment longer."""
        if not self._was_dropped or self._mode is Mode.FULL:
            return None
        attempt = partial(self._log_in, timeout_ms)
        for seconds in _LOGIN_RETRY_SECONDS:
            with suppress(TooManyConnections):
                return self._target.log_in(attempt)
            time.sleep(seconds)
        return self._target.log_in(attempt)

    def _drop(self) -> None:
        self._wire.drop()
        self._was_dropped = True

    def with_literals(self, query: Query) -> str:
        """The statement with its values quoted by PyMySQL, which has no other way to bind them."""
        if not query.values:
            return query.parts[0]
        cursor = self.raw.cursor()
        return query.text(lambda slot: cursor.mogrify(" %s ", [values.parameter(query.values[slot])]))

    def reading_catalog(self, timeout_ms: int) -> AbstractContextManager[None]:
        """Each query is a transaction of its own, under the session's lock."""
        self._make_ready(timeout_ms)
        if not self._sends_together:
            return self.reading(timeout_ms)
        self._lock_session()
        return super().reading_catalog(timeout_ms)

    def _lock_session(self) -> None:
        if not self._is_idle_and_locked:
            self._run(dialect.SESSION_LOCK)
            self._is_idle_and_locked = True

    def begin(self, *, read_only: bool, timeout_ms: int) -> None:
        self._make_ready(timeout_ms)
        can_wait = self._sends_together and self._is_idle_and_locked and not (read_only or self.keeps_session)
        if can_wait:
            self._wire.check_open()
        opening = self.opening_statements(read_only=read_only, timeout_ms=timeout_ms, stays_locked=can_wait)
        self._is_idle_and_locked = self._is_clean = False
        self._is_in_transaction, self._is_writing = True, not read_only
        self._time_limit_ms = 0
        if can_wait:
            for statement in opening:
                self.queue(statement)
            return
        try:
            self._send_queued()
            self._run(*opening)
        except pymysql.MySQLError:
            self.rollback()
            raise
        if read_only:
            self.is_locked = bool(self.raw.server_status & _IN_READ_ONLY_TRANSACTION)

    def commit(self) -> None:
        self._send_queued()  # A COMMIT would run even after their failure.
        self._end_transaction("COMMIT")
        if self._mode is Mode.FULL:
            self.read_rules()

    def rollback(self) -> None:
        self._ahead, self._behind = [], []
        if self._is_in_transaction and self.raw.open:
            self._end_transaction("ROLLBACK")
        self._is_in_transaction = False

    def roll_back_with_warnings(self) -> list[Sequence[Any]]:
        self._ahead, self._behind = [], []
        earlier = self._warnings or []  # Queries that went behind the last statement have cleared its own.
        before, after = self._pending(dialect.SHOW_WARNINGS), self._pending(dialect.SHOW_WARNINGS)
        self._end_transaction("ROLLBACK", [before], [after])
        return [*earlier, *before.rows(), *after.rows()]

    def _end_transaction(self, verb: str, before: Sequence[Pending] = (), after: Sequence[Pending] = ()) -> None:
        end = self._pending(verb)
        self._forget_limits()
        ending = self._ending() if self._sends_together else []
        try:
            self._send_all([*before, end, *after, *ending])
        except pymysql.MySQLError:
            if end.outcome is None:  # Or else the connection was lost after the outcome had come.
                raise
        self._is_writing = False
        if ending:
            self._check_ending(ending)
        end.rows()
        self._is_in_transaction = False

    def keep_session(self) -> None:
        self._is_kept = True

    def _ending(self) -> list[Pending]:
        """What leaves the session locked, and as it was after its login unless it is kept."""
        statements = ["ROLLBACK"] if self._is_kept or not self._restoring else self._resetting()
        if statements[0] != _RESET:
            self._forget_limits()
        return list(map(self._pending, [*statements, dialect.SESSION_LOCK]))

    def _resetting(self) -> list[str]:
        """Even a read can leave variables and named locks behind. The next call most likely wants the same limits."""
        if init_command := self._arguments["init_command"]:
            self._forget_limits()
            return [_RESET, f"{self._restoring}", init_command]
        time_limit = self.time_limit(self._time_limit_ms) if self._time_limit_ms else ""
        return [_RESET, ", ".join(filter(None, (self._restoring, self._row_limit, time_limit)))]

    def _check_ending(self, ending: Sequence[Pending]) -> None:
        """After a failure nobody knows what the session is like, nor which reply was whose."""
        has_failed = any(not isinstance(each.outcome, list) for each in ending)
        if has_failed or ending[0].names or ending[-1].names:
            self._drop()
        else:
            self._is_idle_and_locked, self._is_clean = True, ending[0].query == _RESET

    def reset(self, wrote: bool) -> bool:
        self._is_kept = self.keeps_session
        if not self.raw.open or not self._restoring:
            return False
        if not self._is_clean:
            self._forget_limits()
            self._run(*self._resetting(), *([dialect.SESSION_LOCK] if self._sends_together else []))
            self._is_idle_and_locked = self._is_clean = True
        return True

    def _forget_limits(self) -> None:
        self._row_limit = ""  # The assignment that set the session's present one.
        self._time_limit_ms = 0

    def _limiting(self, rows: int | None, timeout_ms: int = 0) -> list[Pending]:
        """What sets these limits, unless the session has them."""
        assignments = []
        if (row_limit := dialect.row_limit(rows)) != self._row_limit:
            self._row_limit = row_limit
            assignments.append(row_limit)
        is_near = -_SOONER_MS <= self._time_limit_ms - timeout_ms <= timeout_ms * _LATER_SHARE
        if timeout_ms and not (is_near and self._time_limit_ms):
            self._time_limit_ms = timeout_ms
            assignments.append(self.time_limit(self._time_limit_ms))
        return [self._pending(f"SET {', '.join(assignments)}")] if assignments else []

    def fetch(self, query: Query | str) -> list[Sequence[Any]]:
        """A driver's own query goes as text, and needs neither a look at its columns nor its warnings."""
        if query == catalog.DATABASE and self._database_row:
            return self._database_row
        if query != dialect.SHOW_WARNINGS:
            return super().fetch(query)
        if self._warnings is None:  # On MySQL, any statement before it clears them.
            return self._run(dialect.SHOW_WARNINGS)[0].rows()
        return self._warnings

    def records(self, sql: str) -> list[dict[str, Any]]:
        answered = self._answered(sql)
        names = [name.lower() for name in answered.names]
        return [dict(zip(names, row, strict=True)) for row in answered.rows()]

    def _exchange(self, batch: Sequence[Pending]) -> None:
        limiting = self._limiting(None, self._catalog_timeout_ms)
        stands_alone = self._catalog_timeout_ms and not self._is_in_transaction
        # In a kept session, the user may have switched autocommit off.
        closing = [self._pending("ROLLBACK")] if stands_alone and self.keeps_session else []
        self._is_clean &= bool(stands_alone)
        try:
            self._send_all([*limiting, *batch, *closing])
            if self._is_on_trial:
                raise_first_error([*limiting, *batch])
        except pymysql.MySQLError:
            if self._is_on_trial:
                raise _NotTogether from None
            raise
        self._check_limits(limiting)

    def _check_limits(self, limiting: Sequence[Pending]) -> None:
        if limiting and not isinstance(limiting[0].outcome, list):
            self._forget_limits()
            raise_first_error(limiting)

    def _pending(self, sql: str) -> Pending:
        return Pending(sql, self._send)

    def _run(self, *statements: str) -> list[Pending]:
        batch = list(map(self._pending, statements))
        self._send_all(batch)
        raise_first_error(batch)
        return batch

    def _send_all(self, batch: Sequence[Pending]) -> None:
        """One at a time where they must be, and then none after one that has failed."""
        self._warnings = None
        for group in self._groups(batch):
            self._wire.send([command for _, command in group])
            for pending, _ in group:
                self._read_outcome(pending)
            if not self._sends_together and isinstance(group[0][0].outcome, Exception):
                return

    def _groups(self, batch: Sequence[Pending]) -> Iterator[list[tuple[Pending, bytes]]]:
        group: list[tuple[Pending, bytes]] = []
        size = 0
        for pending in batch:
            command = self._command(pending)
            size += len(command)
            if group and (size > _BATCH_BYTES or not self._sends_together):
                yield group
                group, size = [], len(command)
            group.append((pending, command))
        yield group

    def _text(self, pending: Pending) -> str:
        return pending.query if isinstance(pending.query, str) else self.with_literals(pending.query)

    def _command(self, pending: Pending) -> bytes:
        return _RESET_COMMAND if pending.query is _RESET else wire.query(self._text(pending))

    def _read_outcome(self, pending: Pending) -> None:
        try:
            if self._wire.take_plain_ok():
                pending.outcome = []
                return
            reply = Reply(self._wire, self._wire.first_packet())
            if not reply.fields and not reply.has_next:
                pending.outcome = []
                return
            rows = whole_rows(self._wire, reply, lambda: self._origin(self._text(pending)))
        except pymysql.MySQLError as error:
            if isinstance(self.translate(error), ConnectionLost):
                self._wire.drop()
                raise
            pending.outcome = error
        else:
            pending.names, pending.outcome = [each.name for each in reply.fields], rows

    def _origin(self, sql: str) -> Origin:
        return Origin(sql, self._is_mariadb, self.latitude_first or ())

    def translate(self, error: Exception) -> DbmcpError | None:
        if not isinstance(error, pymysql.MySQLError):
            return None
        number, message = (error.args[0], str(error.args[-1])) if error.args else (0, "")
        if isinstance(error, pymysql.InterfaceError) or not (self.raw.open or self._was_dropped):
            return ConnectionLost(message or "The connection is closed.")
        return dialect.error_meaning(number, message)

    def close(self) -> None:
        self.raw.close()
