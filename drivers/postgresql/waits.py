"""How long a write may wait for other sessions, and keep them waiting."""

import re
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress

from dbmcp.plugin import LockHolder, LockTimeout, SqlConnection, Statement

from ..dbapi import GRACE_MS, query_with

# Each ends a session whose client has stalled: between statements, while rows are sent to it, and at any time.
_STALL_LIMITS = ("idle_in_transaction_session_timeout", "tcp_user_timeout", "transaction_timeout")
SETTINGS = ("statement_timeout", "lock_timeout", "deadlock_timeout", *_STALL_LIMITS)

_LARGEST_SETTING = 2**31 - 1
_AUTOVACUUM_MS = 100  # For a worker to give way, once it has been told to.
_POLL_SECONDS = 0.05
_PROBE_MS = 10_000
_BUILDS_CONCURRENTLY = re.compile(r"(create (unique )?index|drop index|reindex .*) concurrently ")
_LOCKS_OUT_READERS = re.compile(r"vacuum .*full |cluster |reindex |alter table ")
_LOCKED_BY_CODE = re.compile(
    r"""(?i)\b(?:(?:alter|drop)\s+table|(?:truncate|lock)(?:\s+table)?)\s+
        (?:if\s+exists\s+)?(?:only\s+)?(?:"?\w+"?\.)?"?(\w+)""",
    re.VERBOSE,
)
_LOCKS = """
    SELECT l.virtualtransaction, l.pid, extract(epoch FROM clock_timestamp() - a.xact_start)::float8,
        lower(c.relname), l.mode
    FROM pg_catalog.pg_locks l JOIN pg_catalog.pg_class c ON c.oid = l.relation
    LEFT JOIN pg_catalog.pg_stat_activity a ON a.pid = l.pid
    WHERE l.granted AND l.pid IS DISTINCT FROM pg_backend_pid()
        AND l.database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())
    ORDER BY a.xact_start
"""


def tightened(own: Mapping[str, int], name: str, limit_ms: int) -> int:
    """`own` has the login's settings, which are never loosened. There, 0 stands for no limit."""
    return min(limit_ms, own.get(name) or limit_ms, _LARGEST_SETTING)


def write_limits(own: Mapping[str, int], timeout_ms: int, lock_wait_ms: int) -> list[str]:
    """The statements that bound a write's transaction, as far as the server has the settings."""
    limits = {name: tightened(own, name, timeout_ms + GRACE_MS) for name in _STALL_LIMITS}
    if lock_wait_ms:
        limits["lock_timeout"] = _lock_timeout(own, lock_wait_ms)
    return [f"SET LOCAL {name} = {limit}" for name, limit in limits.items() if name in own]


def _lock_timeout(own: Mapping[str, int], limit_ms: int) -> int:
    """Autovacuum gives way only after deadlock_timeout. A limit of just that length would always lose to it."""
    gives_way_at = own.get("deadlock_timeout", 0)
    if gives_way_at <= limit_ms:
        limit_ms = max(limit_ms, gives_way_at + _AUTOVACUUM_MS)
    return tightened(own, "lock_timeout", limit_ms)


def builds_concurrently(statement: Statement) -> bool:
    """Such a statement waits for older transactions by design, and no read or write queues behind it."""
    return _BUILDS_CONCURRENTLY.match(statement.head) is not None


@contextmanager
def limited_for_session(connection: SqlConnection, own: Mapping[str, int], limit_ms: int) -> Iterator[None]:
    """For a statement that runs in no transaction, on a session that is ours alone."""
    before = connection.fetch("SHOW lock_timeout")[0][0]
    ours = connection.fetch(f"SELECT set_config('lock_timeout', '{_lock_timeout(own, limit_ms)}', false)")[0][0]
    try:
        yield
    finally:
        restore = "SELECT set_config('lock_timeout', ?, false) WHERE current_setting('lock_timeout') = ?"
        with suppress(Exception):  # The statement's own error says more.
            connection.fetch(query_with(restore, before, ours))


def await_free_tables(connection: SqlConnection, statement: Statement, limit_ms: int) -> None:
    """For such a statement where nothing can be set: waits outside the lock's queue for those who hold it now."""
    if _LOCKS_OUT_READERS.match(statement.head):
        tables = statement.words
    else:
        tables = {name.lower() for name in _LOCKED_BY_CODE.findall(statement.sql)}

    def transactions() -> set[str]:
        with connection.reading(_PROBE_MS):
            return {transaction for transaction, _, _, table, _ in connection.fetch(_LOCKS) if table in tables}

    give_up_at = time.monotonic() + limit_ms / 1000
    holding = transactions() if tables else set()
    while holding:
        if time.monotonic() >= give_up_at:
            raise LockTimeout("The statement was not sent, as another session holds a lock on its table.")
        time.sleep(_POLL_SECONDS)
        holding &= transactions()


def lock_holders(
    connection: SqlConnection, words: Collection[str], waited_ms: int, *, readers_too: bool
) -> list[LockHolder]:
    """Those with a lock on a named table, or failing that on any, since a statement also locks related tables."""
    on_table: dict[int | None, LockHolder] = {}
    elsewhere: dict[int | None, LockHolder] = {}
    for _, pid, seconds, table, mode in connection.fetch(_LOCKS):
        is_newer_than_wait = seconds is not None and seconds * 1000 < waited_ms
        if is_newer_than_wait or (mode == "AccessShareLock" and not readers_too):
            continue
        name = f"session {pid}" if pid else "a prepared transaction"
        found = on_table if table in words else elsewhere
        found[pid] = LockHolder(name, seconds, table in words)
    return list((on_table or elsewhere).values())
