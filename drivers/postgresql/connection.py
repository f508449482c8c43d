"""Transactions on PostgreSQL: a read, with its read-only transaction, takes one round trip."""

import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg.pq import Escaping, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from dbmcp.plugin import (
    ConnectionLost,
    DbmcpError,
    InvalidArgument,
    Mode,
    Query,
    Refused,
    Rows,
    Rules,
    SqlError,
    Token,
)
from dbmcp.plugin.indexes import Planner
from dbmcp.plugin.roles import Caller, Readable, cannot_act_for, has_own_rights

from ..dbapi import shut_down
from . import dialect, encodings, leftovers, roles, session_state
from .error_places import add_place
from .statements import Cancels, Statements, needs_literals

if TYPE_CHECKING:
    from dbmcp.plugin.changes import RowStore

_IN_TRANSACTION = frozenset(map(int, (TransactionStatus.INTRANS, TransactionStatus.INERROR)))
_UNDO = b"ROLLBACK TO SAVEPOINT dbmcp"
_REJECTED = ("22", "42", "55P02")  # A role or a setting: unknown, not allowed, or not for a session to change.
_IS_QUERY = re.compile(r"(?i)[\s(]*(select|with|values|table)\b")
_GIVES_NO_ROWS = re.compile(r"(?is)(insert|update|delete|merge|create|alter|drop|set)\b(?!.*returning)")


class PostgreSQLConnection(dialect.PostgreSQLDialect):
    """A connection through psycopg, to a backend that is ours alone."""

    owns_session = True

    def __init__(self, raw: psycopg.Connection[Any], mode: Mode, cancels: Cancels) -> None:
        self.raw = raw
        self._socket = raw.pgconn.socket
        self._mode = mode
        self._statements = Statements(raw, cancels)
        self._cleanup: list[bytes] = []  # Removes what a rollback does not.
        self._end_of_read: list[bytes] = []
        self._is_clean = True
        self._has_hypothetical_indexes = False
        self._caller: Caller | None = None
        self._acting: list[bytes] = []  # What each transaction of the caller's begins with.
        self._is_opening = False  # That has been sent, and has not succeeded yet.
        self._application = (raw.pgconn.parameter_status(b"application_name") or b"").decode(errors="replace")
        self._statements.types.learn_ahead(self.fetch)
        self._prepare()

    def _prepare(self) -> None:
        self.prepare_session()
        unlock = leftovers.RELEASE_ALL_LOCKS.encode()
        unlocked, resets = self._statements.pipeline.run([unlock, leftovers.HYPOTHETICAL_INDEX_RESETS.encode()])
        self._cleanup = [unlock] if unlocked.status == ExecStatus.TUPLES_OK else []
        self._cleanup += [resets.get_value(row, 0) or b"" for row in range(resets.ntuples)]
        # In full mode a lock may be one that an earlier call took on purpose.
        self._end_of_read = [b"ROLLBACK"] if self._mode is Mode.FULL else [b"ROLLBACK", *self._cleanup]

    @property
    def rules(self) -> Rules:  # type: ignore[override]
        """Those for the session as it is, since the server reports each change of the setting that they depend on."""
        rules = dialect.session_rules(self.raw.pgconn.parameter_status(b"standard_conforming_strings") == b"on")
        return roles.among_tenants(rules) if self._caller and self._caller.settings else rules

    @property
    def _in_transaction(self) -> bool:
        return self.raw.pgconn.transaction_status in _IN_TRANSACTION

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
        return roles.readable(self._catalog_reader)

    def catalog_version(self, *, names_only: bool) -> Hashable | None:
        version = super().catalog_version(names_only=names_only)
        if version is None or not self._caller or self._caller.role is None:
            return version
        return version, roles.rights_version(self._catalog_reader)

    def _opening(self, read_only: bool, timeout_ms: int) -> list[bytes]:
        self._is_opening = True
        return [*map(str.encode, self.opening_statements(read_only=read_only, timeout_ms=timeout_ms)), *self._acting]

    def _on_begun(self, results: list[PGresult]) -> None:
        """Is given the results of `_opening`."""
        self._is_clean = self._is_opening = False

    def begin(self, *, read_only: bool, timeout_ms: int) -> None:
        try:
            self._on_begun(self._run(*self._opening(read_only, timeout_ms)))
        except psycopg.Error:
            self.rollback()
            raise

    def commit(self) -> None:
        self._run(b"COMMIT")

    def rollback(self) -> None:
        if self._in_transaction:
            self._run(b"ROLLBACK")

    def _run(self, *commands: bytes) -> list[PGresult]:
        pipeline = self._statements.pipeline
        return [pipeline.checked(result) for result in pipeline.run(commands)]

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
                self.begin(read_only=True, timeout_ms=timeout_ms)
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

    @contextmanager
    def execute(self, query: Query, limit: int | None = None) -> Iterator[Rows]:
        self._look_for_hypothetical_indexes(query)
        has_lists = any(isinstance(value, list) for value in query.values)
        with self._execute(query, limit, describe=has_lists or not _GIVES_NO_ROWS.match(" ".join(query.parts))) as rows:
            yield rows

    def fetch(self, query: Query | str) -> list[Sequence[Any]]:
        query = Query.of(query) if isinstance(query, str) else query
        with self._execute(query, None, describe=any(isinstance(value, list) for value in query.values)) as result:
            rows = list(result.rows)
        if self._statements.holds_any_bytes:
            return [tuple(encodings.readable(value, self._statements.codec) for value in row) for row in rows]
        return rows

    @contextmanager
    def _execute(self, query: Query, limit: int | None, *, describe: bool) -> Iterator[Rows]:
        """In a transaction, a savepoint keeps a statement that is stopped or tried again from ending it."""
        guarded = bool(limit or query.values) and self._in_transaction
        try:
            rows = self._start(query, [b"SAVEPOINT dbmcp"] if guarded else [], describe=describe)
        except psycopg.Error as error:
            if not needs_literals(query, error):
                raise
            if guarded:
                self._run(_UNDO)
            rows = self._start(self._statements.with_literals(query), [], describe=describe)
        try:
            yield rows
        finally:
            self._statements.stop(may_close=self.is_locked)
        if guarded and self.raw.pgconn.transaction_status == TransactionStatus.INERROR:
            self._run(_UNDO)

    def _start(self, query: Query, before: Sequence[bytes], *, describe: bool) -> Rows:
        if describe:
            return self._statements.start(self._statements.described(query, before, self.fetch))
        return self._statements.start(query, before)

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
        self.is_locked = False
        return self.execute(query)

    def cancel(self) -> None:
        self._statements.cancel()

    def abort(self) -> None:
        shut_down(self._socket)

    def reset(self, wrote: bool) -> bool:
        if self._has_hypothetical_indexes or self.raw.closed:
            return False
        if wrote:
            self._run(b"DISCARD ALL")
            self.prepare_session()
        if not self._is_clean and self._cleanup:
            self._run(*self._cleanup)
        self._is_clean = True
        return True

    def close(self) -> None:
        self.raw.close()
