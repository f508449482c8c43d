"""Statements on PostgreSQL: a read, with its read-only transaction, takes one round trip."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg.pq import TransactionStatus

from dbmcp.plugin import (
    ConnectionLost,
    DbmcpError,
    InvalidArgument,
    Pending,
    Query,
    Refused,
    Rows,
    SqlError,
    Statement,
    Token,
)
from dbmcp.plugin.indexes import Planner
from dbmcp.plugin.roles import cannot_act_for

from ..batching import raise_first_error
from ..dbapi import shut_down
from . import insert_ids, leftovers, session_state
from .error_places import add_place
from .session import PostgreSQLSession
from .statements import needs_literals

if TYPE_CHECKING:
    from dbmcp.plugin.costs import Estimate, Fetch

_UNDO = b"ROLLBACK TO SAVEPOINT dbmcp"
_MOST_UNBINDABLE = 50
_REJECTED = ("22", "42", "55P02")  # A role or a setting: unknown, not allowed, or not for a session to change.
_IS_QUERY = re.compile(r"(?i)[\s(]*(select|with|values|table)\b")
_GIVES_NO_ROWS = re.compile(r"(?is)(insert|update|delete|merge|create|alter|drop|set)\b(?!.*returning)")


class PostgreSQLConnection(PostgreSQLSession):
    """A connection through psycopg, to a backend that is ours alone."""

    _last_bound: object = None  # The text and the types of a statement whose parameters the server has just taken.
    _unbindable: Sequence[object] = ()  # Those of the last reads that it took only with literals.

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
                if is_stopped and (foreseen := self._foreseen_behind()):
                    self._settle(foreseen, self._statements.pipeline.last_results[-len(foreseen) - 1 :])
            else:
                self._begin_later(True, timeout_ms)
                with self.execute(query, limit) as rows:
                    yield rows
        except BaseException:
            self._is_clean = False
            raise
        finally:
            self.rollback()

    @contextmanager
    def read_for_text(self, query: Query, timeout_ms: int) -> Iterator[Rows]:
        statements = self._statements
        has_plain_text = statements.codec == "utf-8" and not statements.holds_any_bytes
        if has_plain_text and not query.values and _IS_QUERY.match(query.parts[0]):
            self._look_for_hypothetical_indexes(query)
            try:
                if rows := self._start_copy(query, timeout_ms):
                    yield rows
                    return
            finally:
                self._is_clean = False
                statements.stop_copy()
                self.rollback()
        with self.read(query, None, timeout_ms) as rows:
            yield rows

    def _start_copy(self, query: Query, timeout_ms: int) -> Rows | None:
        """None if the server takes the query, but not inside a COPY. Nothing has run then."""
        self._begin_later(True, timeout_ms)
        leading, take_results = self._leading()
        self._statements.described(query, leading, self.fetch, take_results)
        try:
            return self._statements.start_copy(query)
        except (psycopg.errors.SyntaxError, psycopg.errors.FeatureNotSupported):
            return None

    def _foreseen_behind(self) -> list[Pending]:
        return self._foreseen_anew() if self._foreseen and not self.is_pooled else []

    def _read_at_once(self, query: Query, limit: int | None, timeout_ms: int) -> Rows | None:
        """None if types must be asked for first: those that a list is bound as, or a table's row type."""
        if any(isinstance(value, list) for value in query.values):
            return None
        if query.values and _shape(query) in self._unbindable:
            query = self._statements.with_literals(query)
        # A cursor stops a scan at once, where a cancel takes milliseconds; but it denies a plan parallel workers.
        needs_cursor = query.plain_scan or (self._statements.cancels.get_lost and _IS_QUERY.match(query.parts[0]))
        fetch = limit if limit and needs_cursor else 0
        opening = self._opening(True, timeout_ms)
        after = self._end_of_read
        if foreseen := self._foreseen_behind():  # In a transaction of their own, which sees what has changed since.
            after = [*after, *opening, *self._commands(foreseen, may_prepare=False)[0], b"ROLLBACK"]
        try:
            rows = self._statements.start(query, opening, after, fetch=fetch, on_begun=self._on_begun)
        except psycopg.Error as error:
            if not needs_literals(query, error):
                raise
            self.rollback()
            rows_with_literals = self._read_at_once(self._statements.with_literals(query), limit, timeout_ms)
            self._unbindable = (_shape(query), *self._unbindable[:_MOST_UNBINDABLE])
            return rows_with_literals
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
        has_known_types = query.has_plain_columns or _GIVES_NO_ROWS.match(" ".join(query.parts))
        describe = has_lists or not has_known_types
        return self._execute(query, limit, describe=describe, takes_behind=limit is None)

    @contextmanager
    def watched(self, statement: Statement, query: Query, running: AbstractContextManager[Rows]) -> Iterator[Rows]:
        last_id = self._ask_for_last_id(statement) if statement.verdict.verb == "insert" else None
        with super().watched(statement, query, running) as result:
            yield result
        if last_id and (rows := last_id.rows()):
            result.insert_id = rows[0][0]

    def _ask_for_last_id(self, statement: Statement) -> Pending | None:
        asking = insert_ids.last_id_query(statement)
        if not asking:
            return None
        # Other engines that speak the protocol lack some of what it asks, or mean something else by it.
        if not self.catalog_reader.has("attidentity") or self.catalog_reader.has("attishidden"):
            return None
        return self.queue(asking, behind=True)

    def copy_in(self, statement: str, blocks: Iterator[str]) -> Rows:
        self._run()  # What waits to go ahead, as a COPY goes by itself.
        return self._statements.copy_in(statement, blocks)

    def fetch(self, query: Query | str) -> list[Sequence[Any]]:
        if self._gathered is not None or self._catalog_timeout_ms:
            return super().fetch(query)
        query = Query.of(query) if isinstance(query, str) else query
        with self._execute(query, None, describe=any(isinstance(each, list) for each in query.values)) as result:
            return self._statements.readable(list(result.rows))

    @contextmanager
    def _execute(
        self, query: Query, limit: int | None, *, describe: bool, takes_behind: bool = False
    ) -> Iterator[Rows]:
        """In a transaction, a savepoint keeps a statement that is stopped or tried again from ending it."""
        behind = self._take_behind() if takes_behind else []  # Only now, as `watched` may have added to it.
        shape = _shape(query)
        may_be_unbindable = bool(query.values) and shape != self._last_bound
        guarded = bool(limit or may_be_unbindable) and self._in_transaction
        after = [self._statements.as_command(each.query) for each in behind]
        if guarded and not limit:  # Each one that stays open holds a lock, of which the server has some thousands.
            after.insert(0, b"RELEASE SAVEPOINT dbmcp")
        try:
            rows = self._start(query, [b"SAVEPOINT dbmcp"] if guarded else [], after, describe=describe)
            self._last_bound = shape
        except psycopg.Error as error:
            self._last_bound = None
            if not needs_literals(query, error) or (self._in_transaction and not guarded):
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

    def estimate(self, tokens: Sequence[Token], query: Query, fetch: "Fetch") -> "Estimate":
        from .costs import estimate

        return estimate(query, fetch)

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


def _shape(query: Query) -> object:
    return query.parts, list(map(type, query.values))
