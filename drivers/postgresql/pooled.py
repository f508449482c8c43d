"""PostgreSQL behind a pooler, where the backend may serve another client as soon as our transaction ends."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import psycopg
from psycopg.pq.abc import PGresult

from dbmcp.plugin import ConnectionLost, Mode, Query, Refused, Rows, Rules, Table, Token

from . import dialect, leftovers, roles, session_state
from .connection import PostgreSQLConnection
from .remembered import RememberedSettings
from .session_state import SettingChange
from .sharing import Sharing
from .statements import Statements
from .writes import PostgreSQLChanges

_NAMES_AND_ROLE = "SELECT current_schemas(false)::text, current_user::text"
_WHAT_WORKS = "SET, SET LOCAL, ON COMMIT DROP and pg_advisory_xact_lock work here."


class PooledConnection(PostgreSQLConnection):
    """Sets nothing and resets nothing outside its own transactions.

    The exception is a statement that asks for session state, on a backend that has proved to be ours alone. From then
    on the connection has taken the session, and treats it as a direct one would.
    """

    is_pooled = True
    owns_session = False

    def __init__(
        self, statements: Statements, mode: Mode, startup_settings: Mapping[str, str], sharing: Sharing
    ) -> None:
        self._sharing = sharing
        self._has_taken_session = False
        self._startup_settings = startup_settings
        self._standard_strings: bool | None = None  # Where a remembered SET overrules what the server reports.
        self._notes: list[str] = []  # The queries with which the open transaction began.
        self._notes_caller = False  # Whether a note of the role and the caller's settings followed them.
        self._undo: list[bytes] = []  # What follows its end.
        super().__init__(statements, mode)

    def prepare(self) -> bool:
        _, self._settings, locks, _, _ = self.together(
            partial(self._statements.types.learn_ahead, self.fetch),
            partial(RememberedSettings, self._startup_settings, self.fetch),
            partial(self._fetch_if_able, leftovers.HELD_LOCKS),
            partial(self._if_able, lambda: self.catalog_reader),
            self.prepare_transactions,
        )
        self._can_list_locks = locks is not None
        if own_settings := self._settings.local():  # They may change the limits that were just read.
            for statement in ("BEGIN", *own_settings):
                self.queue(statement)
            self.prepare_transactions()
            self.rollback()
        return True

    @property
    def rules(self) -> Rules:  # type: ignore[override]
        return super().rules if self._standard_strings is None else dialect.session_rules(self._standard_strings)

    def tables(self) -> list[Table]:
        """Until we have taken the session, a temporary table on it is another client's."""
        return [
            table for table in super().tables() if self._has_taken_session or not table.schema.startswith("pg_temp_")
        ]

    def _encoded(self, commands: Sequence[str]) -> list[bytes]:
        return [command.encode(self._statements.codec) for command in commands]

    def _opening(self, read_only: bool, timeout_ms: int) -> list[bytes]:
        """Notes what is on the backend, which may be another client's, so that ours can be told from it afterwards."""
        lock, *limits = self.opening_statements(read_only=read_only, timeout_ms=timeout_ms)
        self._notes = []
        if self._can_list_locks and not self._has_taken_session:
            self._notes = [leftovers.HELD_LOCKS] if read_only else [leftovers.HELD_LOCKS, leftovers.SESSION_SETTINGS]
        # A write's notes get a transaction of their own, as SET TRANSACTION must come before any query.
        again = ["ROLLBACK", lock] if self._notes and not read_only else []
        self._notes_caller = bool(self._caller and again)
        self._is_opening = True
        return [
            *self._encoded([lock, *self._notes]),
            *([roles.noting_statement(self._caller, self._literal)] if self._caller and again else []),
            *self._encoded([*again, *self._settings.local(), *limits]),
            *self._acting,
        ]

    def _on_begun(self, results: list[PGresult]) -> None:
        noted = [
            (result.get_value(0, 0) or b"").decode(self._statements.codec) for result in results[1:][: len(self._notes)]
        ]
        self._undo = self._encoded(
            [leftovers.UNDO[note](value) for note, value in zip(self._notes, noted, strict=True)]
        )
        if self._notes_caller:
            self._undo.insert(0, results[1 + len(self._notes)].get_value(0, 0) or b"")
        self._is_opening = False

    def _begin_later(self, read_only: bool, timeout_ms: int) -> None:
        if self._settings.changed:
            self._begin_now(read_only, timeout_ms)
        else:
            super()._begin_later(read_only, timeout_ms)

    def _begin_now(self, read_only: bool, timeout_ms: int) -> None:
        try:
            super()._begin_now(read_only, timeout_ms)
        except psycopg.Error as error:
            # A role may have been dropped, say. No later call could run, not even the RESET that would mend it.
            if self._settings.changed and not (error.sqlstate or "57").startswith("57"):
                raise ConnectionLost(f"An earlier SET no longer holds: {error.diag.message_primary}") from None
            raise

    def _read_at_once(self, query: Query, limit: int | None, timeout_ms: int) -> Rows | None:
        """The transaction ends in a second round trip, so a cancel cannot meet another client's statement."""
        return None if self._settings.changed else super()._read_at_once(query, limit, timeout_ms)

    def commit(self) -> None:
        shown = self.fetch("SHOW standard_conforming_strings")[0][0] if self._settings.uncommitted else None
        # A constraint that failed in the COMMIT itself would hand the backend on before the rest had run.
        self._end(b"SET CONSTRAINTS ALL IMMEDIATE", b"COMMIT")
        self._undo = []
        self._settings.commit()
        if shown:
            self._standard_strings = shown == "on" if "standard_conforming_strings" in self._settings.changed else None

    def rollback(self) -> None:
        self._settings.uncommitted.clear()
        super().rollback()
        self._undo = []

    def _tidying(self) -> list[bytes]:
        """The backend is ours until it has answered a whole round trip, so the undoing goes in the same one."""
        return self._undo

    def adapt(self, tokens: Sequence[Token], query: Query) -> Query:
        query = super().adapt(tokens, query)
        if name := session_state.setting_name(tokens):
            return session_state.setting_change(name, tokens, self._statements.with_literals(query).parts[0])
        if what := session_state.other_state(tokens, " ".join(query.parts)):
            self._take_session(what)
        return query

    @contextmanager
    def execute(self, query: Query, limit: int | None = None) -> Iterator[Rows]:
        if not isinstance(query, SettingChange) or self._has_taken_session:
            with super().execute(query, limit) as rows:
                yield rows
            return
        self._run(*self._encoded(self._settings.change(query)))
        yield Rows((), iter(()))

    @contextmanager
    def execute_alone(self, query: Query, timeout_ms: int) -> Iterator[Rows]:
        """Our settings hold only in a transaction, and only there can what code leaves on the backend be undone.

        So a CALL or a DO gets one, unless it may commit and those settings do not matter.
        """
        if session_state.runs_code(query.parts[0]) and not self._has_taken_session and self._sharing.is_shared():
            if self._settings.changed or not self._may_commit(query, timeout_ms) or self._needs_settings(timeout_ms):
                with self.transaction(read_only=False, timeout_ms=timeout_ms):
                    with self.execute(query) as rows:
                        yield rows
                    self.commit()
                return
        elif not self._has_taken_session and self._needs_settings(timeout_ms):
            self._take_session(
                "A statement that runs in no transaction, and so without our search path and role,",
                "RESET those or take them out of the connection string, and name each table with its schema.",
            )
        with super().execute_alone(query, timeout_ms) as rows:
            yield rows

    def _may_commit(self, query: Query, timeout_ms: int) -> bool:
        if not (name := session_state.called_procedure(query.parts[0])):
            return session_state.may_commit(" ".join(query.parts))
        with self.reading(timeout_ms):
            procedures = PostgreSQLChanges(self).routines([name]).get(name)
        return not procedures or any(session_state.may_commit(procedure.body) for procedure in procedures)

    def _needs_settings(self, timeout_ms: int) -> bool:
        if not self._settings.local():
            return False
        with self.reading(timeout_ms):
            ours = self.fetch(_NAMES_AND_ROLE)
        return ours != self.fetch(_NAMES_AND_ROLE)

    def _take_session(self, what: str, way_around: str = _WHAT_WORKS) -> None:
        self._refuse_if_shared(what, way_around)
        self._run(*self._encoded(self._settings.hand_over()))
        self._has_taken_session = self.owns_session = True
        self._standard_strings = None

    def _refuse_if_shared(self, what: str, way_around: str = _WHAT_WORKS) -> None:
        if self._sharing.is_shared():
            raise Refused(
                f"{what} is refused, as the pooler shares this session with other clients.",
                f"{way_around} For more, connect to PostgreSQL itself or through a pool in session mode.",
            )

    def _allow_hypothetical_indexes(self) -> None:
        self._refuse_if_shared("A hypothetical index")
        self._has_hypothetical_indexes = True

    def reset(self, wrote: bool) -> bool:
        """After a write the connection is closed. A pool in session mode then resets the backend itself."""
        return not (wrote or self._has_taken_session or self._has_hypothetical_indexes or self.raw.closed)

    def close(self) -> None:
        if self._has_hypothetical_indexes:  # The pooler's own reset would keep them.
            with suppress(psycopg.Error):
                self._run(*self._encoded([row[0] for row in self.fetch(leftovers.HYPOTHETICAL_INDEX_RESETS)]))
        super().close()
