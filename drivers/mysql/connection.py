"""Statements on MySQL and MariaDB: a read, with its warnings and its clean-up, takes one round trip."""

import re
import socket
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import pymysql
from pymysql.constants import FIELD_TYPE

from dbmcp.plugin import Mode, Pending, Query, Rows, SqlError, Token, TooManyConnections

from ..batching import raise_first_error
from . import cuts, dialect, killing, prepared, wire
from .floats import must_run_prepared
from .login import log_in
from .prepared import Prepared
from .results import Results
from .session import MySQLSession
from .wire import Field, Reply

if TYPE_CHECKING:
    from dbmcp.plugin.costs import Estimate, Fetch

_LOGINS_FOR_A_STOP = 3  # About what it costs to stop a statement from a second connection, and to log in again.
_NEGATIVE_IDS = 2**63  # The protocol has no sign, so from here on it is a negative key that the caller gave.
_QUERY = re.compile(r"[\W\d]*(select|with|table|values)\b", re.IGNORECASE)
_INSERT = re.compile(r"[\W\d]*(insert|replace)\b", re.IGNORECASE)
# These may give rows too, but their columns are known only once they run.
_UNFORESEEN_ROWS = re.compile(r"(?is)[\W\d]*(call|execute|handler|(insert|replace|update|delete)\b.*\breturning)\b")


class MySQLConnection(MySQLSession):
    """A connection whose results are streamed."""

    _following: Sequence[Pending] = ()  # What was sent behind the running statement: SHOW WARNINGS, and then others.
    _ending_of_read: Sequence[Pending] = ()  # Those of them that reset and lock the session.

    @property
    def host(self) -> str:
        return self._target.host

    @contextmanager
    def packets(self, sql: str) -> Iterator[tuple[Iterator[list[bytes]], Rows]]:
        results = self._start(sql, None, self._leading(None))
        try:
            yield results.packets(), results.first
        finally:
            self._end(results)

    @contextmanager
    def read(self, query: Query, limit: int | None, timeout_ms: int) -> Iterator[Rows]:
        """The statement is its own transaction, under the lock that the server has confirmed for the session."""
        self._make_ready(timeout_ms)
        with ExitStack() as stack:
            if not self._sends_together:
                stack.enter_context(self.reading(timeout_ms))
                yield stack.enter_context(self.execute(query, limit))
                return
            sql = self.with_literals(query)
            results = self._read_as_foreseen(sql, limit, timeout_ms, stack)
            if not results:
                statement = self._prepared_if_needed(sql, stack, timeout_ms)
                results = self._start_read(sql, statement, limit, timeout_ms)
            yield stack.enter_context(self._rows_of(sql, results, limit))

    def _read_as_foreseen(self, sql: str, limit: int | None, timeout_ms: int, stack: ExitStack) -> Results | None:
        """A query's results with no look at its columns before. None if that look turns out to be needed."""
        if not _QUERY.match(sql) or (self._is_kept and "@" in sql):  # A second run would change a variable again.
            return None
        gives_float = self._server.floats.foresees(sql)
        # A number is guessed only where no other statement can be prepared, and no marker can want a value.
        if gives_float is None or (gives_float and (self._is_kept or "?" in sql)):
            return None
        statement = Prepared(self._wire, self._last_prepared + 1, unsent=sql) if gives_float else None
        if statement:
            stack.callback(statement.close)
        try:
            results = self._start_read(sql, statement, limit, timeout_ms)
        except pymysql.MySQLError as error:
            if not statement or statement.is_confirmed or not isinstance(self.translate(error), SqlError):
                raise
        else:
            if self._needs_preparing(sql, results.fields) == gives_float and not self._lacks_axes(results.fields):
                return results
            self._end(results)
        self._make_ready(timeout_ms)
        return None

    def _start_read(self, sql: str, statement: Prepared | None, limit: int | None, timeout_ms: int) -> Results:
        self._lock_session()
        limiting = self._limiting(limit, timeout_ms)
        self._is_idle_and_locked = False
        ending, foreseen = self._ending(), self._foreseen_anew()
        if foreseen and not self.keeps_session:
            self._forget_limits()
            ending += [self._pending(f"SET {dialect.row_limit(None)}, {self.time_limit(timeout_ms)}")]
            return self._start(sql, statement, limiting, foreseen, ending)
        return self._start(sql, statement, limiting, (), ending)

    def execute(self, query: Query, limit: int | None = None) -> AbstractContextManager[Rows]:
        if self._catalog_timeout_ms and not self._is_in_transaction:
            return self.read(query, limit, self._catalog_timeout_ms)
        return self._execute(query, limit)

    @contextmanager
    def _execute(self, query: Query, limit: int | None) -> Iterator[Rows]:
        sql = self.with_literals(query)
        self._is_idle_and_locked = False
        with ExitStack() as stack:
            results = self._look_as_text(sql, limit) if self._is_writing and limit is not None else None
            if not results:
                behind = self._take_behind() if self._sends_together and limit is None else []
                statement = None if query.has_plain_columns else self._prepared_if_needed(sql, stack)
                results = self._start(sql, statement, self._leading(limit), behind)
            yield stack.enter_context(self._rows_of(sql, results, limit))

    def _look_as_text(self, sql: str, limit: int) -> Results | None:
        """Like `_read_as_foreseen`, for a query of dbmcp's own inside a write."""
        if not _QUERY.match(sql) or self._server.floats.foresees(sql) is not False:
            return None
        results = self._start(sql, None, self._leading(limit))
        if not self._needs_preparing(sql, results.fields) and not self._lacks_axes(results.fields):
            return results
        self._end(results)
        return None

    @contextmanager
    def _rows_of(self, sql: str, results: Results, limit: int | None) -> Iterator[Rows]:
        self.last_counts = results.counts
        if results.insert_id and results.insert_id < _NEGATIVE_IDS and _INSERT.match(sql):
            results.first.insert_id = results.insert_id
        if limit is None:
            results.first.more = results.more()
        try:
            yield results.first
        finally:
            warnings = self._end(results)
        if warnings:
            cuts.refuse_cut_result(sql, warnings)

    def estimate(self, tokens: Sequence[Token], query: Query, fetch: "Fetch") -> "Estimate":
        from .costs import estimate

        return estimate(tokens, query, fetch, is_mariadb=self._is_mariadb)

    def is_told_insert_id(self, query: Query) -> bool:
        return not _UNFORESEEN_ROWS.match(" ".join(query.parts))

    def _leading(self, limit: int | None) -> list[Pending]:
        """What goes ahead of a statement. In full mode no lock would stop a write once its transaction had ended."""
        if self.keeps_session or not self._sends_together:
            self._send_queued()
        leading = [*self._limiting(None), *self._take_ahead()] if self._ahead else []
        limiting = self._limiting(limit)
        if self._sends_together or not limiting:
            return [*leading, *limiting]
        self._send_all(limiting)
        self._check_limits(limiting)
        return []

    def _prepared_if_needed(self, sql: str, stack: ExitStack, timeout_ms: int = 0) -> Prepared | None:
        """Looks at the columns that a statement will give. One that may give a FLOAT must run prepared."""
        is_query = _QUERY.match(sql)
        if not is_query and not _UNFORESEEN_ROWS.match(sql):
            return None
        statement = self._prepare(sql, timeout_ms)
        if not statement:
            self.read_axis_orders()
            return None
        stack.callback(statement.close)
        if not is_query or self._lacks_axes(statement.fields):
            self.read_axis_orders()
        is_needed = not is_query or self._needs_preparing(sql, statement.fields)
        if is_query:
            self._server.floats.note(sql, gives_float=is_needed)
        return statement if is_needed and not statement.parameter_count else None

    def _needs_preparing(self, sql: str, fields: Sequence[Field]) -> bool:
        return must_run_prepared(sql, fields, is_mariadb=self._is_mariadb)

    def _lacks_axes(self, fields: Sequence[Field]) -> bool:
        if self._is_mariadb or self.latitude_first is not None:
            return False
        return any(field.type_code == FIELD_TYPE.GEOMETRY for field in fields)

    def _prepare(self, sql: str, timeout_ms: int) -> Prepared | None:
        """None if the server will not. Sent as text, the statement then runs, or fails with its own error."""
        if not self._sends_together:
            self._send_queued()
        leading = self._limiting(None, timeout_ms) if timeout_ms else []
        if self._ahead:
            leading += [*self._limiting(None), *self._take_ahead()]
        self._wire.send([*map(self._command, leading), prepared.preparing(sql)])
        self._read_outcomes(leading)
        statement = Prepared(self._wire)
        try:
            self._confirm(statement)
        except pymysql.MySQLError as error:
            # A conflict has ended the transaction, and the statement must not run outside it.
            if not isinstance(self.translate(error), SqlError) or error.args[0] in dialect.CONFLICTS:
                raise
        raise_first_error(leading)
        return statement if statement.is_confirmed else None

    def _confirm(self, statement: Prepared) -> None:
        self._last_prepared += 1  # A statement that fails takes a number too.
        self._last_prepared = statement.read_reply()

    def _start(
        self,
        sql: str,
        statement: Prepared | None,
        leading: Sequence[Pending],
        behind: Sequence[Pending] = (),
        ending: Sequence[Pending] = (),
    ) -> Results:
        """Sends all at once, and reads as far as the statement's first row."""
        self._following = [self._pending(dialect.SHOW_WARNINGS), *ending, *behind] if ending or behind else ()
        self._ending_of_read, self._is_clean, self._warnings = ending, False, None
        own = statement.commands() if statement else [wire.query(sql)]
        self._wire.send([*map(self._command, leading), *own, *map(self._command, self._following)])
        self._read_outcomes(leading)
        try:
            if statement and not statement.is_confirmed:
                with suppress(pymysql.DatabaseError):  # Running it then fails too.
                    self._confirm(statement)
            reply = Reply(self._wire, self._wire.first_packet())
        except pymysql.MySQLError:
            self._read_following()
            raise_first_error(leading)
            raise
        results = Results(self._wire, reply, self._origin(sql), is_binary=bool(statement))
        try:
            raise_first_error(leading)
        except pymysql.MySQLError:
            self._end(results)
            raise
        return results

    def _read_outcomes(self, leading: Sequence[Pending]) -> None:
        for pending in leading:
            self._read_outcome(pending)
            if isinstance(pending.outcome, Exception):
                self._forget_limits()

    def _read_following(self) -> None:
        following, self._following = self._following, ()
        if not following or not self.raw.open:
            return
        try:
            for pending in following:
                self._read_outcome(pending)
        except pymysql.MySQLError:
            if following[0].outcome is None or not self._ending_of_read:  # Or else the read itself is whole.
                raise
        if self._ending_of_read:
            self._check_ending(self._ending_of_read)
        if isinstance(following[0].outcome, list):
            self._warnings = following[0].outcome

    def _end(self, results: Results) -> list[Sequence[Any]]:
        """Gives the statement's warnings. Its own LIMIT overrides sql_select_limit, so many rows may be left."""
        try:
            if not self.raw.open:
                return []
            if not results.skip_if_short(_LOGINS_FOR_A_STOP * self._login_seconds):
                self._stop_early(results)
                return []
            results.skip_all()  # Raises if a procedure fails after its first result.
        finally:
            results.close()
            self._read_following()
        if not results.warning_count:
            return []
        warnings = self.fetch(dialect.SHOW_WARNINGS)
        dialect.add_warnings(results.first, warnings, results.warning_count)
        return warnings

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
            self._drop()

    def cancel(self) -> None:
        if not self._kill():
            self.abort()

    def _kill(self) -> bool:
        with suppress(pymysql.MySQLError, TooManyConnections):
            return self.session is not None and killing.stop_statement(self.session, self._second_connection)
        return False

    @contextmanager
    def _second_connection(self) -> Iterator[killing.Fetch]:
        attempt = partial(log_in, self._arguments | {"init_command": None}, self._target, 1)
        with closing(self._target.log_in(attempt)) as other, other.cursor() as cursor:

            def fetch(sql: str) -> Any:
                cursor.execute(sql)
                return cursor.fetchall()

            yield fetch

    def abort(self) -> None:
        with suppress(OSError):
            # Not the socket's own method, which under TLS would take the session from the thread that reads.
            socket.socket.shutdown(self._wire.socket, socket.SHUT_RDWR)
