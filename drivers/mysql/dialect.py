"""What is true of MySQL and MariaDB, whichever client library reaches them."""

import re
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from dbmcp.plugin import (
    ConnectionLost,
    DbmcpError,
    Details,
    LockHolder,
    LockTimeout,
    Mode,
    Query,
    Rows,
    ServerInfo,
    SqlConnection,
    SqlError,
    Statement,
    Table,
    Timeout,
)
from dbmcp.plugin.indexes import Recorded
from dbmcp.plugin.objects import ObjectReader

from ..dbapi import conflict, server_is_read_only, stopped_by_lock
from . import catalog, cuts, killing, privileges, sampling, waits
from .geometry import latitude_first_systems
from .optional import fetch_if_able
from .rules import RULES, session_rules

if TYPE_CHECKING:
    from dbmcp.plugin.changes import Changes
    from dbmcp.plugin.lineage import DefinitionsReader

__all__ = ["RULES", "MySQLDialect", "error_meaning", "row_limit", "session_rules"]

_NO_ROW_LIMIT = 2**64 - 1

SHOW_WARNINGS = "SHOW WARNINGS LIMIT 1000"  # Its own LIMIT overrides the session's.
SESSION_LOCK = "SET SESSION TRANSACTION READ ONLY"
_MAINTENANCE = ("optimize", "analyze", "repair")
_LAST_ID = "SELECT last_insert_id()"

KILLED = 1317
# A deadlock, a row or a table that changed meanwhile, NOWAIT, and the conflicts of Group Replication and TiDB.
CONFLICTS = (1213, 1020, 1412, 3572, 3101, 9007)
_READ_ONLY_TRANSACTION = 1792
_READ_ONLY_SERVER = (1836, 1874)
_PREVENTED_BY_OPTION = 1290  # The option may be read_only, or another such as secure_file_priv.
_TOO_MANY_CONNECTIONS = (1040, 1203)
_OVER_QUOTA = 1226
_STOPPED = (KILLED, 1969, 3024)  # A kill, and MariaDB's and MySQL's time limits.
_LOCK_WAIT = 1205
# The server ended the session, or (the numbers from 2000 to 2999) the client library found it gone.
_LOST = (1053, 1927, 4031, 2006, 2013, 2014, 2055)
_MISSING_TABLE = (1146, 1051)
_MISSING_COLUMN = 1054
_DUPLICATE_KEY = 1062
# Errors whose message names objects and never a row's values.
_WITHOUT_VALUES = (1044, 1048, 1051, 1052, 1054, 1064, 1136, 1142, 1146, 1213, 1264, 1364, 1406, 1451, 1452, 3819, 4025)


class MySQLDialect(SqlConnection):
    """The part of a connection that is plain SQL. A subclass adds the client library."""

    measures_plans = True
    _is_mariadb = False
    session: killing.Session | None = None
    is_locked = False  # Whether the engine has confirmed that a read's transaction is read-only.
    isolation = ""  # The level at which a write begins, if not the session's.
    latitude_first: frozenset[int] | None = None  # Read when a geometry is first expected.
    lock_wait_ms: int = 0
    keeps_session = False  # Whether a later call may get the session as this one leaves it.
    raised_settings: Sequence[str] = ()  # The assignments that keep results from being cut.
    _own_limits: Mapping[str, int] | None = None  # The session's limits on waiting. Read for the first write.
    _lowered_limits: Mapping[str, int] = {}

    def read_session(self, version: str) -> None:
        """Notes which engine and session this is, the login's own time limit, its locks, and how it reads SQL."""
        self._is_mariadb = "mariadb" in version.lower()
        self._ignores_lock = bool(re.search("tidb|vitess", version.lower()))
        self.longest_planning_ms = None if self._is_mariadb else 1000  # MariaDB's planner runs only cheap subqueries.
        self._time_setting = "max_statement_time" if self._is_mariadb else "max_execution_time"
        self._lock_settings = ["transaction_read_only", "tx_read_only"]
        if self._is_mariadb and re.search(r"\b(10\.\d+|11\.0)\.\d", version):  # It knows the first since 11.1.
            self._lock_settings.reverse()
        found, self.session, self.raised_settings, *_ = self.together(
            partial(fetch_if_able, self, f"SELECT @@{self._time_setting}"),
            partial(killing.own_session, self, is_mariadb=self._is_mariadb),
            partial(cuts.raise_limits, self, is_mariadb=self._is_mariadb),
            self.read_rules,
            self._try_locks,
        )
        self._login_time_limit = float(found[0][0] or 0) if found else None  # None if the server has no such setting.

    @property
    def is_mariadb(self) -> bool:
        return self._is_mariadb

    def _try_locks(self) -> None:
        """A server that only speaks the protocol may reject either form of the lock, or take it and do nothing."""
        of_session, of_transaction, self.is_locked, _ = self.together(
            partial(fetch_if_able, self, SESSION_LOCK),
            partial(fetch_if_able, self, "START TRANSACTION READ ONLY"),
            self._sees_lock,
            partial(self.fetch, "ROLLBACK"),
        )
        self._takes_session_lock, self._takes_transaction_lock = of_session is not None, of_transaction is not None

    def _sees_lock(self) -> bool:
        """Whether the session is read-only. TiDB and Vitess may store this setting and not act on it."""
        answers = (fetch_if_able(self, f"SELECT @@{name}") for name in self._lock_settings)
        return not self._ignores_lock and next((rows[0][0] == 1 for rows in answers if rows), False)

    def records(self, sql: str) -> list[dict[str, Any]]:
        """Rows by their columns' names in lower case, as those differ between versions."""
        with self.execute(Query.of(sql)) as result:
            names = [column.name.lower() for column in result.columns]
            return [dict(zip(names, row, strict=True)) for row in result.rows]

    @property
    def read_only_enforced_by(self) -> Sequence[str]:
        """What was seen to keep a read read-only."""
        return ("guard", "engine" if self.is_locked else "rollback")

    def read_axis_orders(self) -> None:
        """To be called before a statement that may give a geometry."""
        if self.latitude_first is None:
            self.latitude_first = frozenset() if self._is_mariadb else latitude_first_systems(self)

    def read_rules(self) -> None:
        """Gives the guard the rules for the session's sql_mode, which a statement in full mode may change."""
        sql_mode, folds_names = self.fetch("SELECT @@sql_mode, @@lower_case_table_names")[0]
        self.rules = session_rules(sql_mode, not folds_names)

    def opening_statements(self, *, read_only: bool, timeout_ms: int, stays_locked: bool = False) -> list[str]:
        """What begins a transaction, under the read-only lock and the time limit as far as the server takes them.

        A session that `stays_locked` is read-only already, and a write lifts that for its own transaction alone.
        """
        statements = []
        # DDL would get past the transaction's own lock, by committing it first.
        if self._takes_session_lock and not stays_locked:
            statements.append(SESSION_LOCK if read_only else "SET SESSION TRANSACTION READ WRITE")
        limits: dict[str, float] = {} if read_only else {**self._write_limits(timeout_ms)}
        if self._login_time_limit is not None:
            limits[self._time_setting] = self._time_limit(timeout_ms)
        if limits:
            statements.append(f"SET {', '.join(f'{name} = {limit}' for name, limit in limits.items())}")
        if self.isolation:
            statements.append(f"SET TRANSACTION ISOLATION LEVEL {self.isolation}")
        if stays_locked and not read_only:
            return [*statements, "START TRANSACTION READ WRITE"]
        is_locking = read_only and self._takes_transaction_lock
        return [*statements, "START TRANSACTION READ ONLY" if is_locking else "START TRANSACTION"]

    def _write_limits(self, timeout_ms: int) -> Mapping[str, int]:
        if self._own_limits is None or self.keeps_session:
            self.read_own_limits()
        self._lowered_limits = waits.write_limits(self._own_limits or {}, timeout_ms, self.lock_wait_ms)
        return self._lowered_limits

    def read_own_limits(self) -> None:
        self._own_limits = waits.own_limits(self)

    @contextmanager
    def transaction(self, *, read_only: bool, timeout_ms: int) -> Iterator[None]:
        """A write's limits belong to the session. One that is kept must not end because it is idle between calls."""
        self._lowered_limits = {}
        try:
            with super().transaction(read_only=read_only, timeout_ms=timeout_ms):
                yield
        finally:
            if self.keeps_session and self._own_limits and self._lowered_limits:
                with suppress(Exception):  # The connection is lost, and the write's own outcome says more.
                    self.fetch(waits.restoring_statement(self._own_limits, self._lowered_limits))

    def changes(self) -> "Changes":
        from .writes import MySQLChanges

        return MySQLChanges(self, is_mariadb=self._is_mariadb)

    def lock_holders(self, words: Collection[str], waited_ms: int, *, readers_too: bool) -> Sequence[LockHolder]:
        return waits.lock_holders(self, words, waited_ms, readers_too=readers_too)

    @contextmanager
    def watched(self, statement: Statement, query: Query, running: AbstractContextManager[Rows]) -> Iterator[Rows]:
        """Fails a write whose values were cut, and asks for an insert's id if that does not come with the reply."""
        must_ask = statement.verdict.verb in ("insert", "replace") and not self.is_told_insert_id(query)
        ids = [self.queue(_LAST_ID), self.queue(_LAST_ID, behind=True)] if must_ask else []
        with running as result:
            if statement.verdict.verb in _MAINTENANCE:
                result.rows = iter(_without_failure(list(result.rows)))
            yield result
        if result.warnings and statement.verdict.writes_at and "ignore" not in {each.key for each in statement.tokens}:
            cuts.refuse_cut_to_fit(self.fetch(SHOW_WARNINGS))
        if ids:
            earlier, made = (each.rows()[0][0] for each in ids)
            if made != earlier:
                result.insert_id = int(made)

    def is_told_insert_id(self, query: Query) -> bool:
        """Whether `execute` fills in `Rows.insert_id` for this insert."""
        return False

    def time_limit(self, timeout_ms: int) -> str:
        """What SET takes to bound later statements."""
        return f"{self._time_setting} = {self._time_limit(timeout_ms)}"

    def _time_limit(self, timeout_ms: int) -> float:
        """In seconds for MariaDB and in whole milliseconds for MySQL, and never looser than the login's."""
        limit = timeout_ms / 1000 if self._is_mariadb else timeout_ms
        limit = min(limit, self._login_time_limit or limit)
        return limit if self._is_mariadb else int(limit)

    def explain(self, query: Query, *, analyze: bool = False) -> str:
        if not analyze:
            return self._plan(query.prefixed("EXPLAIN "))
        return self._plan(query.prefixed("ANALYZE " if self._is_mariadb else "EXPLAIN ANALYZE "))

    def _plan(self, query: Query) -> str:
        """MySQL 9 gives a tree in one column. Others give a table, of which each row becomes a line."""
        with self.execute(query) as plan:
            if len(plan.columns) == 1:
                return "\n".join(row[0] for row in plan.rows)
            return "\n".join(
                " ".join(f"{column.name}={value}" for column, value in zip(plan.columns, row, strict=True) if value)
                for row in plan.rows
            )

    def info(self) -> ServerInfo:
        ((version, database),), comments = self.together(
            partial(self.fetch, "SELECT version(), coalesce(database(), '')"),
            partial(catalog.schema_comments, self) if self._is_mariadb else dict,
        )
        return ServerInfo(version, database, [database], comments)

    def catalog_version(self, *, names_only: bool) -> Hashable | None:
        """Only the names have one: no counter or time stamp of the server's follows every ALTER."""
        return catalog.digest_of_names(self) if names_only else None

    def row_estimates(self) -> dict[tuple[str, str], int]:
        return catalog.row_estimates(self)

    def spread_sample(self, table: Table, select_list: str, rows: int) -> str | None:
        """A query for about `rows` rows from all over a large table."""
        return sampling.spread_sample(self, table, select_list, rows)

    def definitions_reader(self) -> "DefinitionsReader":
        from .lineage import MySQLDefinitions

        return MySQLDefinitions(self)

    def view_queries(self, views: Sequence[Table]) -> Mapping[tuple[str, str], str | None]:
        from .usage import view_queries

        return view_queries(self, views)

    def frequent_queries(self, namesakes: Callable[[str], Sequence[Table]], limit: int) -> list[tuple[str, int]]:
        from .usage import frequent_queries

        return frequent_queries(self, limit)

    def tables(self) -> list[Table]:
        return catalog.tables(self)

    def details(self, table: Table) -> Details:
        return catalog.details(self, table, self.records, is_mariadb=self._is_mariadb)

    def object_reader(self) -> ObjectReader:
        from .objects import MySQLObjects

        return MySQLObjects(self)

    def costliest_queries(self, limit: int) -> Sequence[Recorded]:
        from .indexing import costliest_queries

        return costliest_queries(self, limit)

    def excess_privileges(self, mode: Mode) -> list[str]:
        return privileges.excess(self, mode)

    def tighter_login(self, mode: Mode) -> list[str]:
        return privileges.grants(self, mode)


def row_limit(limit: int | None) -> str:
    """What SET takes to bound later results. Having no bound must be said too, as the server's default may be one."""
    return f"sql_select_limit = {limit or _NO_ROW_LIMIT}"


def add_warnings(result: Rows, shown: Sequence[Sequence[Any]], count: int = 0) -> None:
    """Adds the rows of SHOW WARNINGS."""
    for level, _, message in shown:
        text = catalog.text(message)
        if level == "Note":
            result.note(text)
        else:
            result.warnings.append(text)
    result.messages_left_out += max(count - len(shown), 0)  # The server keeps only max_error_count of them.


def is_at_connection_limit(number: int, message: str) -> bool:
    """Whether a login failed only because too many others are open."""
    return number in _TOO_MANY_CONNECTIONS or (number == _OVER_QUOTA and "max_user_connections" in message)


def error_meaning(number: int, message: str) -> DbmcpError:
    """What an error means, from the engine's number for it."""
    if number in _LOST:
        return ConnectionLost(message)
    if number == _READ_ONLY_TRANSACTION:
        return stopped_by_lock(message)
    if number in _READ_ONLY_SERVER or (number == _PREVENTED_BY_OPTION and re.search("read.only", message)):
        return server_is_read_only(message)
    if number == _LOCK_WAIT:
        return LockTimeout(f"The statement was stopped: {message}.")
    if number in _STOPPED:
        return Timeout(f"The statement was stopped: {message}.")
    return _sql_error(number, message)


def _sql_error(number: int, message: str) -> SqlError:
    error = conflict(message) if number in CONFLICTS else SqlError(message)
    if number == _DUPLICATE_KEY:
        error.without_values = re.sub(r"(?s)entry '.*' for key", "entry for key", message)
    elif number in _WITHOUT_VALUES:
        error.without_values = message
    if number in (*_MISSING_TABLE, _MISSING_COLUMN) and (name := re.search(r"'(.+?)'", message)):
        error.missing = ("table" if number in _MISSING_TABLE else "column", name[1])
    return error


def _without_failure(rows: list[Sequence[Any]]) -> list[Sequence[Any]]:
    """OPTIMIZE TABLE and its like succeed even when they fail, and say so only in a row: table, step, kind and text."""
    failures = [f"{row[0]}: {row[3]}" for row in rows if len(row) == 4 and str(row[2]).lower() == "error"]
    if failures:
        hint = "Any other table that it names is done. If it waited for a lock, try again or raise --lock-timeout."
        raise SqlError(" ".join(failures), hint)
    return rows
