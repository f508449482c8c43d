"""Keeps DDL and dry runs from waiting long for a lock, as other statements queue behind one that waits."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from dbmcp.engine.abilities import LockHolder, LockTimeout, gives
from dbmcp.engine.driver import SqlConnection
from dbmcp.errors import Timeout
from dbmcp.gate.gate import Gate
from dbmcp.results.rows import result_ended_by
from dbmcp.settings.modes import Mode
from dbmcp.sql.statements import Statement

_SESSION_VERBS = ("set", "reset", "use", "pragma")
_NAMED_HOLDERS = 3


@contextmanager
def limited_lock_waits(gate: Gate, *, dry_run: bool) -> Iterator[None]:
    """Surrounds a write with its transaction. A plain row change waits for as long as the application's own would."""
    limit_ms = gate.request.options.lock_timeout
    has_ddl = any(_may_be_ddl(each.statement) for each in gate.statements)
    connection = gate.connection
    if not limit_ms or not (dry_run or has_ddl) or connection.lock_wait_ms is None:
        yield
        return
    connection.lock_wait_ms = limit_ms
    try:
        yield
    except Exception as raised:
        error = _as_lock_timeout(gate, raised)
        if error is None or gate.request.call.is_over:
            raise
        explained = Timeout(
            f"{error.message} {_blame(gate, limit_ms, readers_too=has_ddl)}",
            f"Try again when the lock is free. DDL and dry runs wait at most {limit_ms} ms for one, so that others "
            "do not queue behind them; --lock-timeout sets that limit.",
        )
        if failed := result_ended_by(raised):
            failed.ended_by(explained)
        raise explained from None
    finally:
        connection.lock_wait_ms = 0


def _as_lock_timeout(gate: Gate, raised: Exception) -> LockTimeout | None:
    if isinstance(raised, LockTimeout):
        return raised
    error = gate.connection.translate(raised)
    return error if isinstance(error, LockTimeout) else None


def _may_be_ddl(statement: Statement) -> bool:
    verdict = statement.verdict
    return verdict.needs is Mode.FULL and not verdict.is_query and verdict.verb not in _SESSION_VERBS


def _blame(gate: Gate, waited_ms: int, *, readers_too: bool) -> str:
    if not gives(connection := gate.connection, SqlConnection.lock_holders):
        return "Another connection holds the lock."
    statements = [gate.current] if gate.current else gate.statements
    words = {word for each in statements for word in each.statement.words}
    try:
        with gate.reading():
            return _naming(connection.lock_holders(words, waited_ms, readers_too=readers_too))
    except Exception as raised:
        if gate.connection.translate(raised) is None:
            raise
        return _naming(())


def _naming(holders: Sequence[LockHolder]) -> str:
    if not holders:
        return "The session that held the lock has ended its transaction, or cannot be seen by this login."
    named = [_described(holder) for holder in holders[:_NAMED_HOLDERS]]
    if len(holders) > _NAMED_HOLDERS:
        named.append(f"one of {len(holders) - _NAMED_HOLDERS} more")
    likely = "" if holders[0].is_on_table else "most likely "
    return f"It is {likely}blocked by {' or '.join(named)}."


def _described(holder: LockHolder) -> str:
    if holder.seconds is None:
        return f"{holder.name} (of unknown age)"
    return f"{holder.name} (in a transaction for {holder.seconds:.0f} s)"
