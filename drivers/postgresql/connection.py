"""Transactions on PostgreSQL: a read, with its read-only transaction, takes one round trip."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg.pq import Escaping, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from dbmcp.plugin import (
    ConnectionLost,
    DbmcpError,
    InvalidArgument,
    Mode,
    Pending,
    Query,
    Refused,
    Rows,
    Rules,
    SqlError,
    Token,
)
from dbmcp.plugin.indexes import Planner
from dbmcp.plugin.roles import Caller, Readable, cannot_act_for, has_own_rights

from ..batching import BatchingConnection, raise_first_error
from ..dbapi import shut_down
from . import dialect, leftovers, roles, session_state
from .error_places import add_place
from .statements import Statements, needs_literals

if TYPE_CHECKING:
    from dbmcp.plugin.changes import RowStore

_IN_TRANSACTION = frozenset(map(int, (TransactionStatus.INTRANS, TransactionStatus.INERROR)))
_BACKEND = "SELECT pg_backend_pid()"
_UNDO = b"ROLLBACK TO SAVEPOINT dbmcp"
_REJECTED = ("22", "42", "55P02")  # A role or a setting: unknown, not allowed, or not for a session to change.
_IS_QUERY = re.compile(r"(?i)[\s(]*(select|with|values|table)\b")
_GIVES_NO_ROWS = re.compile(r"(?is)(insert|update|delete|merge|create|alter|drop|set)\b(?!.*returning)")


class PostgreSQLConnection(dialect.PostgreSQLDialect, BatchingConnection):
    """A connection through psycopg, to a backend that is ours alone."""

    owns_session = True

    def __init__(self, statements: Statements, mode: Mode) -> None:
        BatchingConnection.__init__(self)
        self.raw = raw = statements.connection
        self._socket = raw.pgconn.socket
        self._mode = mode
        self._statements = statements
        self._cleanup: list[bytes] = []  # Removes what a rollback does not.
        self._end_of_read: list[bytes] = []
        self._unsent_opening: list[bytes] = []  # It goes with the transaction's first statement.
        self._discarding = [b"DISCARD ALL"]  # Removes what a write may have left.
        self._has_written = False
        self._is_clean = True
        self._has_hypothetical_indexes = False
        self._caller: Caller | None = None
        self._acting: list[bytes] = []  # What each transaction of the caller's begins with.
        self._is_opening = False  # That has been sent, and has not succeeded yet.
        self._application = (raw.pgconn.parameter_status(b"application_name") or b"").decode(errors="replace")

    def prepare(self) -> bool:
        """In one round trip. False, with nothing set, if a pooler has greeted us with a process id of its own."""
        greeted_as = self.raw.info.backend_pid
        backend, _, settings, can_unlock, resets = self.together(
            partial(self.fetch, _BACKEND),
            partial(self._statements.types.learn_ahead, self.fetch),
            self.session_statements,
            partial(self._fetch_if_able, f"{leftovers.RELEASE_ALL_LOCKS} WHERE pg_backend_pid() = {greeted_as}"),
            partial(self._fetch_if_able, leftovers.HYPOTHETICAL_INDEX_RESETS),
        )
        if backend != [(greeted_as,)]:
            return False
        if settings:
            self._run(*map(str.encode, settings))
        self._discarding += map(str.encode, settings)
        self._cleanup = [leftovers.RELEASE_ALL_LOCKS.encode()] if can_unlock else []
        self._cleanup += [self._statements.as_command(reset) for (reset,) in resets or ()]
        # In full mode a lock may be one that an earlier call took on purpose.
        self._end_of_read = [b"ROLLBACK"] if self._mode is Mode.FULL else [b"ROLLBACK", *self._cleanup]
        return True

    def _fetch_if_able(self, sql: str) -> list[Sequence[Any]] | None:
        try:
            return self.fetch(sql)
        except psycopg.DatabaseError as error:
            if self._is_lost(error):
                raise
            return None

    @property
    def rules(self) -> Rules:  # type: ignore[override]
        """Those for the session as it is, since the server reports each change of the setting that they depend on."""
        rules = dialect.session_rules(self.raw.pgconn.parameter_status(b"standard_conforming_strings") == b"on")
        return roles.among_tenants(rules) if self._caller and self._caller.settings else rules

    @property
    def _in_transaction(self) -> bool:
        return bool(self._unsent_opening) or self.raw.pgconn.transaction_status in _IN_TRANSACTION

    def act_for(self, caller: Caller | None) -> None:
        if caller and caller.role == self.raw.info.user:
            raise cannot_act_for(caller, "that is the shared login")
        self._acting = [roles.acting_statement(caller, self._application, self._literal)] if caller else []
        self._caller = caller if caller and has_own_rights(caller) else None

    def _literal(self, text: str) -> bytes:
        return bytes(Escaping(self.raw.pgconn).escape_literal(text.encode(self._statements.codec)))

    def row_store(self) -> "RowStore":
        from .recording import PostgreSQLRecorder

        return PostgreSQLRecorder(self, self.raw.info)

    def readable(self) -> Readable:
        return roles.readable(self.catalog_reader)

    def catalog_version(self, *, names_only: bool) -> Hashable | None:
        of_tables = partial(super().catalog_version, names_only=names_only)
        if not self._caller or self._caller.role is None:
            return of_tables()
        version, rights = self.together(of_tables, partial(roles.rights_version, self.catalog_reader))
        return None if version is None else (version, rights)

    def _opening(self, read_only: bool, timeout_ms: int) -> list[bytes]:
        self._is_opening = True
        return [*map(str.encode, self.opening_statements(read_only=read_only, timeout_ms=timeout_ms)), *self._acting]

    def _on_begun(self, results: list[PGresult]) -> None:
        """Is given the results of `_opening`."""
        self._is_clean = self._is_opening = False

    def begin(self, *, read_only: bool, timeout_ms: int) -> None:
        if read_only:
            self._begin_now(read_only, timeout_ms)
        else:
            self._statements.pipeline.check_open()
            self._has_written = True
            self._begin_later(read_only, timeout_ms)

    def _begin_later(self, read_only: bool, timeout_ms: int) -> None:
        """If the opening fails, the server skips all that was sent with it."""
        self._unsent_opening = self._opening(read_only, timeout_ms)

    def _begin_now(self, read_only: bool, timeout_ms: int) -> None:
        self._unsent_opening = self._opening(read_only, timeout_ms)
        try:
            self._run()
        except psycopg.Error:
            self.rollback()
            raise

    def commit(self) -> None:
        self._end(b"COMMIT")

    def rollback(self) -> None:
        self._unsent_opening, self._ahead, self._behind = [], [], []
        if self._in_transaction:
            self._end(b"ROLLBACK")

    def _end(self, *commands: bytes) -> None:
        """The clean-up goes in the same round trip. If it fails, `reset` tries again."""
        leading, take_results = self._leading()
        tidying = self._tidying()
        count = len(leading) + len(commands)
        pipeline = self._statements.pipeline
        results = pipeline.run([*leading, *commands, *tidying], needed=count)
        take_results(list(map(pipeline.checked, results[:count])))
        if tidying and results[-1].status in (ExecStatus.COMMAND_OK, ExecStatus.TUPLES_OK):
            self._is_clean, self._has_written = True, False

    def _tidying(self) -> list[bytes]:
        if self._mode is Mode.FULL or self._has_hypothetical_indexes:
            return []
        return [*self._discarding, *self._cleanup] if self._has_written else self._cleanup

    def _leading(self) -> tuple[list[bytes], Callable[[list[PGresult]], None]]:
        """What waits to go ahead of the next statement, and what takes its results."""
        opening, self._unsent_opening = self._unsent_opening, []
        ahead = self._take_ahead()

        def take_results(results: list[PGresult]) -> None:
            if opening:
                self._on_begun(results[: len(opening)])
            self._settle(ahead, results[len(opening) :])

        return [*opening, *(self._statements.as_command(each.query) for each in ahead)], take_results

    def _settle(self, batch: Sequence[Pending], results: Sequence[PGresult]) -> None:
        for pending, result in zip(batch, results, strict=False):
            if result.status == ExecStatus.PIPELINE_ABORTED:
                return
            try:
                pending.outcome = self._statements.rows_of(result)
            except (psycopg.Error, UnicodeError) as error:
                pending.outcome = error

    def _run(self, *commands: bytes) -> None:
        leading, take_results = self._leading()
        pipeline = self._statements.pipeline
        take_results(list(map(pipeline.checked, pipeline.run([*leading, *commands]))))

    @contextmanager
    def reading_catalog(self, timeout_ms: int) -> Iterator[None]:
        try:
            with super().reading_catalog(timeout_ms):
                yield
        finally:
            self.rollback()

    def _exchange(self, batch: Sequence[Pending]) -> None:
        """Behind a pooler the transaction stays open, so that a cancel cannot meet another client's statement."""
        closing, was_clean = [], self._is_clean
        if self._catalog_timeout_ms and not self._in_transaction:
            self._begin_later(True, self._catalog_timeout_ms)
            closing = [] if self.is_pooled else [b"ROLLBACK"]
        opening, take_results = self._leading()
        pipeline, queries = self._statements.pipeline, [self._statements.as_command(each.query) for each in batch]
        results = pipeline.run([*opening, *queries, *closing])
        take_results(list(map(pipeline.checked, results[: len(opening)])))
        self._settle(batch, results[len(opening) :])
        if closing:
            self._is_clean = was_clean
        if self._catalog_timeout_ms and self.raw.pgconn.transaction_status == TransactionStatus.INERROR:
            self.rollback()

    @contextmanager
    def read(self, query: Query, limit: int | None, timeout_ms: int) -> Iterator[Rows]:
        self._look_for_hypothetical_indexes(query)
        try:
            if rows := self._read_at_once(query, limit, timeout_ms):
                try:
                    yield rows
                finally:
                    is_stopped = self._statements.stop(may_close=True)
                    self._is_clean = is_stopped and len(self._end_of_read) > len(self._cleanup)
            else:
                self._begin_later(True, timeout_ms)
                with self.execute(query, limit) as rows:
                    yield rows
        except BaseException:
            self._is_clean = False
            raise
        finally:
            self.rollback()

    def _read_at_once(self, query: Query, limit: int | None, timeout_ms: int) -> Rows | None:
        """None if types must be asked for first: those that a list is bound as, or a table's row type."""
        if any(isinstance(value, list) for value in query.values):
            return None
        # A cursor stops a scan at once, where a cancel takes milliseconds; but it denies a plan parallel workers.
        needs_cursor = query.plain_scan or (self._statements.cancels.get_lost and _IS_QUERY.match(query.parts[0]))
        fetch = limit if limit and needs_cursor else 0
        opening = self._opening(True, timeout_ms)
        try:
            rows = self._statements.start(query, opening, self._end_of_read, fetch=fetch, on_begun=self._on_begun)
        except psycopg.Error as error:
            if not needs_literals(query, error):
                raise
            self.rollback()
            return self._read_at_once(self._statements.with_literals(query), limit, timeout_ms)
        if not self._statements.columns_unknown:
            return rows
        self._statements.stop(may_close=True)
        self.rollback()
        return None

    def execute(self, query: Query, limit: int | None = None) -> AbstractContextManager[Rows]:
        if self._catalog_timeout_ms and not self._in_transaction:
            return self.read(query, limit, self._catalog_timeout_ms)
        self._look_for_hypothetical_indexes(query)
        has_lists = any(isinstance(value, list) for value in query.values)
        describe = has_lists or not _GIVES_NO_ROWS.match(" ".join(query.parts))
        return self._execute(query, limit, self._take_behind() if limit is None else [], describe=describe)

    def fetch(self, query: Query | str) -> list[Sequence[Any]]:
        if self._gathered is not None or self._catalog_timeout_ms:
            return super().fetch(query)
        query = Query.of(query) if isinstance(query, str) else query
        with self._execute(query, None, [], describe=any(isinstance(each, list) for each in query.values)) as result:
            return self._statements.readable(list(result.rows))

    @contextmanager
    def _execute(self, query: Query, limit: int | None, behind: Sequence[Pending], *, describe: bool) -> Iterator[Rows]:
        """In a transaction, a savepoint keeps a statement that is stopped or tried again from ending it."""
        guarded = bool(limit or query.values) and self._in_transaction
        after = [self._statements.as_command(each.query) for each in behind]
        try:
            rows = self._start(query, [b"SAVEPOINT dbmcp"] if guarded else [], after, describe=describe)
        except psycopg.Error as error:
            if not needs_literals(query, error):
                raise
            rows = self._start(
                self._statements.with_literals(query), [_UNDO] if guarded else [], after, describe=describe
            )
        try:
            yield rows
        finally:
            self._statements.stop(may_close=self.is_locked)
        if behind:
            self._settle(behind, self._statements.pipeline.last_results[-len(behind) :])
            raise_first_error(behind)  # It has taken the statement's work with it.
        if guarded and self.raw.pgconn.transaction_status == TransactionStatus.INERROR:
            self._run(_UNDO)

    def _start(self, query: Query, before: Sequence[bytes], after: Sequence[bytes], *, describe: bool) -> Rows:
        leading, take_results = self._leading()
        if not describe:
            return self._statements.start(query, [*leading, *before], after, on_begun=take_results)
        described = self._statements.described(query, [*leading, *before], self.fetch, take_results)
        return self._statements.start(described, (), after)

    def _look_for_hypothetical_indexes(self, query: Query) -> None:
        """One that a statement makes lasts for the call, so that the next statement can be explained with it."""
        if any(map(leftovers.changes_hypothetical_indexes, query.parts)):
            self._allow_hypothetical_indexes()

    def _allow_hypothetical_indexes(self) -> None:
        self._has_hypothetical_indexes = True
        self._end_of_read = [b"ROLLBACK"]

    def planner(self, timeout_ms: int) -> AbstractContextManager[Planner]:
        from .hypothetical import planner

        return planner(self, self._statements, timeout_ms, self._login_timeout_ms)

    def adapt(self, tokens: Sequence[Token], query: Query) -> Query:
        if session_state.changes_encoding(tokens, query.parts[0]):
            raise Refused("client_encoding cannot change, as dbmcp sends and reads all text in one.", "Leave it out.")
        return query

    def translate(self, error: Exception) -> DbmcpError | None:
        if isinstance(error, UnicodeEncodeError):
            return InvalidArgument(f"The text has a character that the encoding {error.encoding} lacks.")
        if isinstance(error, UnicodeError):
            return SqlError("A value is not valid UTF-8.", "Select it as bytes, with convert_to(value, 'SQL_ASCII').")
        if not isinstance(error, psycopg.Error):
            return None
        return self._translate_psycopg(error)

    def _is_lost(self, error: psycopg.Error) -> bool:
        return self.raw.closed or self.raw.broken or error.diag.severity_nonlocalized in ("FATAL", "PANIC")

    def _translate_psycopg(self, error: psycopg.Error) -> DbmcpError:
        state, diag = error.sqlstate or "", error.diag
        primary = diag.message_primary or " ".join(str(error).split())
        if isinstance(error, psycopg.NotSupportedError) and not state:
            return SqlError("COPY cannot use STDIN or STDOUT here.", "Use INSERT, run_query or export_query.")
        if self._is_lost(error):
            return ConnectionLost(primary)
        if self._caller and self._is_opening and state.startswith(_REJECTED):
            return cannot_act_for(self._caller, primary)
        return self._placed_meaning(error, state, primary)

    def _placed_meaning(self, error: psycopg.Error, state: str, primary: str) -> DbmcpError:
        """What the server's error means, with where in the statement it arose."""
        diag = error.diag
        meaning = self.error_meaning(state, primary, diag.message_detail or "", diag.message_hint or "")
        if isinstance(meaning, SqlError):
            add_place(meaning, diag, self._statements.place_of(error))
        return meaning

    def execute_alone(self, query: Query, timeout_ms: int) -> AbstractContextManager[Rows]:
        self.is_locked, self._has_written = False, True
        return self.execute(query)

    def cancel(self) -> None:
        self._statements.cancel()

    def abort(self) -> None:
        shut_down(self._socket)

    def reset(self, wrote: bool) -> bool:
        if self._has_hypothetical_indexes or self.raw.closed:
            return False
        if self._has_written:
            self._run(*self._discarding, *self._cleanup)
        elif not self._is_clean and self._cleanup:
            self._run(*self._cleanup)
        self._is_clean, self._has_written = True, False
        return True

    def close(self) -> None:
        self.raw.close()
