"""A session on PostgreSQL: its transactions, what goes in their round trips, and what it is left as between them."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import psycopg
from psycopg.pq import Escaping, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from dbmcp.plugin import (
    Mode,
    Pending,
    Rules,
)
from dbmcp.plugin.roles import Caller, Readable, cannot_act_for, has_own_rights

from ..batching import BatchingConnection
from . import dialect, leftovers, roles
from .kept_plans import KeptPlans, Recurring
from .statements import Statements

if TYPE_CHECKING:
    from dbmcp.plugin.changes import Changes

_T = TypeVar("_T")

_IN_TRANSACTION = frozenset(map(int, (TransactionStatus.INTRANS, TransactionStatus.INERROR)))
_BACKEND = "SELECT pg_backend_pid()"


class PostgreSQLSession(dialect.PostgreSQLDialect, BatchingConnection):
    """On a backend that is ours alone."""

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
        self._plans = KeptPlans()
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
        backend, _, settings, can_unlock, resets, _ = self.together(
            partial(self.fetch, _BACKEND),
            partial(self._statements.types.learn_ahead, self.fetch),
            self.session_statements,
            partial(self._fetch_if_able, f"{leftovers.RELEASE_ALL_LOCKS} WHERE pg_backend_pid() = {greeted_as}"),
            partial(self._fetch_if_able, leftovers.HYPOTHETICAL_INDEX_RESETS),
            partial(self._if_able, lambda: self.catalog_reader),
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
        return self._if_able(partial(self.fetch, sql))

    def _if_able(self, read: Callable[[], _T]) -> _T | None:
        try:
            return read()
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

    def _is_lost(self, error: psycopg.Error) -> bool:
        return self.raw.closed or self.raw.broken or error.diag.severity_nonlocalized in ("FATAL", "PANIC")

    def changes(self) -> "Changes":
        from .undoable import UndoableChanges

        return UndoableChanges(self, self.raw.info)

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
            self._note_clean()

    def _note_clean(self) -> None:
        if self._has_written:  # DISCARD ALL has run.
            self._plans = KeptPlans()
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

    def _commands(self, batch: Sequence[Pending], *, may_prepare: bool) -> tuple[list[bytes], list[bytes]]:
        """Those that run the queries, and those that keep their plans."""
        texts = [self._statements.as_command(each.query) for each in batch]
        recurring = [text for text, each in zip(texts, batch, strict=True) if isinstance(each.query, Recurring)]
        commands = list(map(self._plans.command, texts))
        return commands, self._plans.preparing(recurring) if may_prepare else []

    def _settle(self, batch: Sequence[Pending], results: Sequence[PGresult]) -> None:
        for pending, result in zip(batch, results, strict=False):
            if result.status == ExecStatus.PIPELINE_ABORTED:
                return
            try:
                pending.outcome = self._statements.rows_of(result)
            except (psycopg.Error, UnicodeError) as error:
                if isinstance(pending.query, Recurring) and isinstance(error, psycopg.errors.InvalidSqlStatementName):
                    self._plans.forget()  # A function has deallocated it, so it goes again as text.
                else:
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
        queries, preparing = self._commands(batch, may_prepare=bool(closing))
        pipeline = self._statements.pipeline
        results = pipeline.run([*opening, *queries, *preparing, *closing])
        if results[-1].status == ExecStatus.PIPELINE_ABORTED:
            self._plans.forget()
        take_results(list(map(pipeline.checked, results[: len(opening)])))
        self._settle(batch, results[len(opening) :])
        if closing:
            self._is_clean = was_clean
        if self._catalog_timeout_ms and self.raw.pgconn.transaction_status == TransactionStatus.INERROR:
            self.rollback()

    def reset(self, wrote: bool) -> bool:
        if self._has_hypothetical_indexes or self.raw.closed:
            return False
        if self._has_written:
            self._run(*self._discarding, *self._cleanup)
        elif not self._is_clean and self._cleanup:
            self._run(*self._cleanup)
        self._note_clean()
        return True

    def close(self) -> None:
        self.raw.close()
