"""What drivers on a DB-API client library share."""

import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import islice
from operator import length_hint
from typing import Any

from dbmcp.plugin import Query, Refused, SqlError, exact_json

BATCH = 256
GRACE_MS = 2000  # How long after a call's deadline the server ends the transaction of a client that has stalled.
_BATCH_BYTES = 1_000_000
# Small rows say nothing of the next ones, so even they come a few at a time. Larger batches are no faster.
_BATCH_ROWS = 8


def batches(fetch_many: Callable[[int], Sequence[Any]], first: Sequence[Any] = ()) -> Iterator[Sequence[Any]]:
    """The rows in `first`, and then those that `fetch_many` gives, in batches that shrink as the rows grow."""
    yield from first
    count = 1
    while batch := fetch_many(count):
        count = _BATCH_ROWS if _row_bytes(batch[-1]) * _BATCH_ROWS < _BATCH_BYTES else 1
        yield from batch
        del batch  # Or two would be held while the next is fetched.


def first_rows(rows: Iterator[Sequence[Any]], limit: int | None) -> list[Sequence[Any]]:
    """The rows to look at before any is handed on, for a client library that does not give the columns' types."""
    first, remaining_bytes = [], _BATCH_BYTES
    for row in islice(rows, min(limit or BATCH, BATCH)):
        first.append(row)
        remaining_bytes -= _row_bytes(row)
        if remaining_bytes < 0:
            break
    return first


def _row_bytes(row: Sequence[Any]) -> int:
    return sum(map(length_hint, row))


def scalar(value: Any) -> Any:
    """A parameter for an engine without arrays: a list or an object goes as its JSON text."""
    return exact_json.dumps(value) if isinstance(value, list | dict) else value


def exact(value: Any) -> Any:
    """A parameter, with a float turned into the decimal that was typed, so that it equals a decimal column's value."""
    return Decimal(repr(value)) if isinstance(value, float) else scalar(exact_json.as_written(value))


def query_with(sql: str, *values: Any) -> Query:
    """A driver's own SQL, with a value for each `?`."""
    return Query(sql.split("?"), range(len(values)), values)


def stopped_by_lock(message: str) -> Refused:
    """The refusal for a write that got past the guard and that the engine stopped."""
    return Refused(
        f"The database's read-only lock stopped a write: {message}",
        "What writes, even inside a view or a function, goes through run_statement in readwrite or full mode.",
    )


def server_is_read_only(message: str) -> Refused:
    """The refusal for a write that the mode allows and that the server takes from nobody."""
    return Refused(
        f"This server is read-only: {message}", "It is a standby or is set to take no writes. Connect to its primary."
    )


def conflict(message: str) -> SqlError:
    """The error for a statement that is right, and that lost a deadlock or a conflict with other work."""
    return SqlError(message, "The statement is not at fault: it met other work in the database. Try again.")


def shut_down(descriptor: int) -> None:
    """Ends a socket without closing its descriptor, which its owner may still be waiting on."""
    with suppress(OSError), socket.socket(fileno=socket.dup(descriptor)) as duplicate:
        duplicate.shutdown(socket.SHUT_RDWR)
