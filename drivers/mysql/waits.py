"""How long a write may wait for other sessions, and keep them waiting. The server counts in whole seconds."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from dbmcp.plugin import LockHolder, SqlConnection

from ..dbapi import GRACE_MS
from .optional import fetch_if_able

# Each ends a session whose client has stalled: between statements, and while rows are sent to it.
_STALL_LIMITS = ("wait_timeout", "net_write_timeout")
_LOCK_LIMITS = ("lock_wait_timeout", "innodb_lock_wait_timeout")  # For a table's lock, and for a row's.

# InnoDB gives a transaction's start in the system's time zone, whatever the session's is.
_TRANSACTIONS = """
    SELECT trx_mysql_thread_id, timestampdiff(SECOND, trx_started, convert_tz(now(), @@time_zone, 'SYSTEM')),
        trx_rows_locked + trx_rows_modified > 0, p.db <=> database()
    FROM information_schema.innodb_trx LEFT JOIN information_schema.processlist p ON p.id = trx_mysql_thread_id
    WHERE trx_mysql_thread_id <> connection_id() ORDER BY trx_started
"""
# MySQL has the first by default. MariaDB has either only if it is turned on.
_TABLE_LOCKS = (
    """SELECT processlist_id, object_schema = database(), lower(object_schema), lower(object_name)
    FROM performance_schema.metadata_locks JOIN performance_schema.threads ON thread_id = owner_thread_id
    WHERE object_type = 'TABLE' AND lock_status = 'GRANTED' AND processlist_id <> connection_id()""",
    """SELECT thread_id, table_schema = database(), lower(table_schema), lower(table_name)
    FROM information_schema.metadata_lock_info WHERE thread_id <> connection_id()""",
)

_Suspects = dict[int, tuple[int, bool]]  # By session: its transaction's age in seconds, and if it is in this database.


def own_limits(connection: SqlConnection) -> dict[str, int]:
    """The session's present ones. Empty on a server that lacks any of them."""
    names = (*_STALL_LIMITS, *_LOCK_LIMITS)
    rows = fetch_if_able(connection, f"SELECT {', '.join(f'@@{name}' for name in names)}")
    return dict(zip(names, map(int, rows[0]), strict=True)) if rows else {}


def write_limits(own: Mapping[str, int], timeout_ms: int, lock_wait_ms: int) -> dict[str, int]:
    """Those that must be lowered for a write's transaction."""
    wanted = dict.fromkeys(_STALL_LIMITS, math.ceil((timeout_ms + GRACE_MS) / 1000))
    if lock_wait_ms:
        wanted |= dict.fromkeys(_LOCK_LIMITS, math.ceil(lock_wait_ms / 1000))
    return {name: seconds for name, seconds in wanted.items() if seconds < own.get(name, 0)}


def restoring_statement(own: Mapping[str, int], lowered: Mapping[str, int]) -> str:
    """A setting that the caller has changed meanwhile stays."""
    assignments = [
        f"{name} = CAST(if(@@{name} = {ours}, {own[name]}, @@{name}) AS UNSIGNED)" for name, ours in lowered.items()
    ]
    return f"SET {', '.join(assignments)}"


def lock_holders(
    connection: SqlConnection, words: Collection[str], waited_ms: int, *, readers_too: bool
) -> list[LockHolder]:
    """Where the server does not list its table locks, any transaction that is older than the wait may hold one."""
    transactions = fetch_if_able(connection, _TRANSACTIONS) or []
    suspects = _suspects(transactions, waited_ms, readers_too=readers_too)
    on_table = _sessions_on_tables(connection, words)
    if certain := [number for number in suspects if number in on_table]:
        return [LockHolder(_name(number), suspects[number][0], True) for number in certain]
    if outside_innodb := on_table - {row[0] for row in transactions}:  # As after LOCK TABLES.
        return [LockHolder(_name(number), None, True) for number in sorted(outside_innodb)]
    return _possible_holders(suspects)


def _suspects(transactions: Sequence[Sequence[Any]], waited_ms: int, *, readers_too: bool) -> _Suspects:
    return {
        number: (seconds, is_here)
        for number, seconds, has_written, is_here in transactions
        if seconds >= waited_ms // 1000 and (has_written or readers_too)
    }


def _possible_holders(suspects: _Suspects) -> list[LockHolder]:
    in_database = [number for number, (_, is_here) in suspects.items() if is_here]
    return [LockHolder(_name(number), suspects[number][0], False) for number in in_database or suspects]


def _sessions_on_tables(connection: SqlConnection, words: Collection[str]) -> set[int]:
    for query in _TABLE_LOCKS:
        if locks := fetch_if_able(connection, query):
            return {
                number for number, is_here, schema, table in locks if table in words and (is_here or schema in words)
            }
    return set()


def _name(number: int) -> str:
    return f"session {number}" if number else "a prepared XA transaction"
