"""What is true of PostgreSQL, whichever client library reaches it."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING

from dbmcp.plugin import DbmcpError, LockHolder, LockTimeout, Query, Refused, Rows, Rules, SqlError, Statement, Timeout

from ..dbapi import conflict, server_is_read_only, stopped_by_lock
from . import invalid_indexes, waits
from .introspection import PostgreSQLIntrospection
from .rules import BACKSLASH_RULES, RULES

if TYPE_CHECKING:
    from dbmcp.plugin.changes import Changes

__all__ = ["BACKSLASH_RULES", "RULES", "PostgreSQLDialect", "session_rules"]

_SESSION = f"""
    SELECT name, setting FROM pg_catalog.pg_settings WHERE name IN {(*waits.SETTINGS, "in_hot_standby")}
    UNION ALL SELECT 'DateStyle', current_setting('DateStyle')
    UNION ALL SELECT 'extra_float_digits', current_setting('extra_float_digits')
    UNION ALL SELECT 'version', version()
"""

_READ_ONLY_TRANSACTION = "25006"
_CONFLICTS = ("40001", "40P01")  # A serialisation failure or a standby's recovery, and a deadlock.
_NOT_ON_A_STANDBY = ("55000", "0A000")
_CANNOT_COMMIT = "2D000"
_STOPPED = "57014"  # A cancel or statement_timeout.
_LOCK_NOT_AVAILABLE = "55P03"
_NO_SEQUENCE_VALUE = re.compile(r"(currval|lastval)\b.* is not yet defined in this session")
_UNDEFINED_TABLE, _UNDEFINED_COLUMN = "42P01", "42703"
_MISSING_NAME = re.compile(r'(?:relation|column) "?(.+?)"? (?:does not|of rel)')
# Classes of error whose first line names objects and never a row's values.
_WITHOUT_VALUES = ("0A", "21", "23", "25", "40", "42", "44", "22001", "22012")


class PostgreSQLDialect(PostgreSQLIntrospection):
    """The part of a connection that is plain SQL. A subclass adds the client library."""

    measures_plans = True
    is_locked = False  # Whether the last transaction began under our read-only lock.
    identity = ""  # Of its database, once undo has asked.
    isolation = ""  # The level at which a write begins, if not the session's.
    _is_standby = False
    lock_wait_ms: int = 0
    owns_session = False  # Whether a setting for the session can reach no other client.
    _own_limits: Mapping[str, int] = {}  # The login's time limits, of those that the server has.
    _output_settings: Sequence[str] = ()
    further_settings: Sequence[str] = ()  # Statements with which each transaction begins while they are set.

    def changes(self) -> "Changes":
        from .changes import RecordedChanges

        return RecordedChanges(self)

    def prepare_session(self) -> None:
        """Has dates sent in ISO form and floats with all their digits, on a session that is ours alone."""
        for statement in self.session_statements():
            self.fetch(statement)

    def session_statements(self) -> list[str]:
        return [f"SET {setting}" for setting, is_set in self._read_session().items() if not is_set]

    def prepare_transactions(self) -> None:
        """Has each transaction make those settings anew, on a session that a pooler may share."""
        self._output_settings = [f"SET LOCAL {setting}" for setting in self._read_session()]

    def _read_session(self) -> dict[str, bool]:
        """Notes the login's own time limits. Gives the settings that exact values need, and whether each holds."""
        settings = {row[0]: row[1] for row in self.fetch(_SESSION)}
        self._own_limits = {name: int(settings[name]) for name in waits.SETTINGS if settings.get(name, "").isdecimal()}
        self._is_standby = settings.get("in_hot_standby") == "on"
        is_redshift = settings["version"].startswith("PostgreSQL 8.")
        return {
            "DateStyle = ISO": settings["DateStyle"].startswith("ISO"),
            f"extra_float_digits = {2 if is_redshift else 3}": int(settings["extra_float_digits"]) > 0,
        }

    @property
    def _login_timeout_ms(self) -> int:
        return self._own_limits.get("statement_timeout", 0)

    def opening_statements(self, *, read_only: bool, timeout_ms: int, begun: bool = False) -> list[str]:
        """The read-only lock and the time limit of one transaction, which the client may already have `begun`."""
        self.is_locked = read_only
        # The engine's own limit ends the statement even if this process dies. It never loosens the login's.
        time_limit = (
            f"SET LOCAL statement_timeout = {waits.tightened(self._own_limits, 'statement_timeout', timeout_ms)}"
        )
        settings = [*self._output_settings, time_limit, *self.further_settings]
        if read_only:
            return [f"{'SET TRANSACTION' if begun else 'BEGIN'} READ ONLY", *settings]
        settings += waits.write_limits(self._own_limits, timeout_ms, self.lock_wait_ms)
        if begun:
            return settings
        return [f"BEGIN ISOLATION LEVEL {self.isolation}" if self.isolation else "BEGIN", *settings]

    def lock_holders(self, words: Collection[str], waited_ms: int, *, readers_too: bool) -> Sequence[LockHolder]:
        return waits.lock_holders(self, words, waited_ms, readers_too=readers_too)

    @contextmanager
    def watched(self, statement: Statement, query: Query, running: AbstractContextManager[Rows]) -> Iterator[Rows]:
        with ExitStack() as stack:
            if statement.verdict.standalone:
                stack.callback(self.rollback)  # Through ODBC, a look at the catalog begins a transaction.
            if statement.verdict.verb == "create":
                invalid_indexes.refuse_invalid_namesake(self, statement)
            if statement.verdict.standalone:
                stack.enter_context(self._around_standalone(statement))
            yield stack.enter_context(running)

    def _around_standalone(self, statement: Statement) -> AbstractContextManager[None]:
        if waits.builds_concurrently(statement):
            return invalid_indexes.telling_of_leftovers(self, statement)
        if self.lock_wait_ms and self.owns_session and "lock_timeout" in self._own_limits:
            return waits.limited_for_session(self, self._own_limits, self.lock_wait_ms)
        if self.lock_wait_ms:
            waits.await_free_tables(self, statement, self.lock_wait_ms)
        return nullcontext()

    @property
    def read_only_enforced_by(self) -> Sequence[str]:
        """Asked inside a read. An engine that only speaks the protocol may take READ ONLY and ignore it."""
        is_read_only = self.fetch("SHOW transaction_read_only")[0][0] == "on"
        return ("guard", "engine" if is_read_only else "rollback")

    def error_meaning(self, state: str, primary: str, detail: str = "", hint: str = "") -> DbmcpError:
        """What an error of the server means, from its SQLSTATE and the parts of its message."""
        if state == _READ_ONLY_TRANSACTION:
            return stopped_by_lock(primary) if self.is_locked and not self._is_standby else server_is_read_only(primary)
        if self._is_standby and state in _NOT_ON_A_STANDBY and "recovery" in primary:
            return server_is_read_only(primary)
        return _error_meaning(state, primary, detail, hint)

    def explain(self, query: Query, *, analyze: bool = False) -> str:
        verb = "EXPLAIN ANALYZE " if analyze else "EXPLAIN "
        return "\n".join(row[0] for row in self.fetch(query.prefixed(verb)))

    def without_values(self, query: Query) -> Query:
        from .preparing import without_values

        return without_values(self, query)

    def plan_with_markers(self, explain: str, sql: str, markers: int) -> Rows:
        from .generic_plans import generic_plan

        return generic_plan(self, explain, sql, markers)


def session_rules(standard_conforming_strings: bool) -> Rules:
    """The guard's rules for a session. With that setting off, a backslash escapes a quote in every string."""
    return RULES if standard_conforming_strings else BACKSLASH_RULES


def _error_meaning(state: str, primary: str, detail: str, hint: str) -> DbmcpError:
    if state == _STOPPED:
        return Timeout(f"The statement was stopped: {primary}.")
    if state == _LOCK_NOT_AVAILABLE:
        return LockTimeout(f"The statement was stopped: {primary}.")
    if _NO_SEQUENCE_VALUE.fullmatch(primary):
        return Refused(f"{primary}.", "Have the insert give its id with RETURNING, and pass that.")
    if state == _CANNOT_COMMIT:
        hint = "Code that commits runs only in a call of its own, and behind a pooler only with no SET remembered."
    return _sql_error(state, primary, detail, hint)


def _sql_error(state: str, primary: str, detail: str, hint: str) -> SqlError:
    message = f"{primary}. {detail}" if detail else primary
    error = conflict(message) if state in _CONFLICTS else SqlError(message, hint)
    if state.startswith(_WITHOUT_VALUES):
        error.without_values = primary
    if state in (_UNDEFINED_TABLE, _UNDEFINED_COLUMN) and (name := _MISSING_NAME.search(primary)):
        error.missing = ("table" if state == _UNDEFINED_TABLE else "column", name[1])
    return error
