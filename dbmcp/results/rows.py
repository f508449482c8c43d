"""What a statement gives back."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from operator import length_hint
from typing import Any, NamedTuple

_MAX_MESSAGES = 1000
_BATCH_ROWS, _BATCH_BYTES, _BATCH_SECONDS = 2000, 500_000, 0.1
_FAILED_RESULT = "dbmcp_result"

Row = Sequence[Any]
Batch = Sequence[Sequence[Any]]  # The values of each column, in some rows.


class ResultColumn(NamedTuple):
    """One column of a result."""

    name: str
    type: str  # The engine's own name for it, in lower case.


@dataclass
class Rows:
    """The result of one statement. It can be read until the block that gave it ends."""

    columns: Sequence[ResultColumn]  # Empty if the statement returns no rows.
    rows: Iterator[Sequence[Any]]  # Fetched as they are asked for.
    affected: int | None = None  # Known once `rows` is exhausted; None where the engine gives no count.
    warnings: list[str] = field(default_factory=list)  # Signs that the result is not what was asked. Known at the end.
    messages: list[str] = field(default_factory=list)  # Notices and printed text, added by `note`. Known at the end.
    messages_left_out: int = 0
    # The result sets after this one. Asking for the next skips what is left of the one before.
    more: Iterable["Rows"] = ()
    insert_id: int | None = None  # The id that the engine made for an inserted row. Known at the end.
    # The same rows in place of `rows`, where a driver has this quicker way. Whoever changes the rows drops it.
    batches: Iterator[Batch] | None = None

    def note(self, message: str) -> None:
        """Keeps a message of the engine's. A loop can send millions, so the later ones are only counted."""
        if len(self.messages) < _MAX_MESSAGES:
            self.messages.append(message)
        else:
            self.messages_left_out += 1

    def ended_by(self, error: BaseException) -> None:
        """The statement has failed. Its messages go with the exception, as they often say how far it came."""
        vars(error).setdefault(_FAILED_RESULT, self)


def result_ended_by(error: BaseException) -> Rows | None:
    found: Rows | None = vars(error).get(_FAILED_RESULT)
    return found


def take_rows(rows: Iterator[Row], max_rows: int, max_bytes: int) -> tuple[list[Row], int]:
    """Some rows, and the length of their values. They end with the one that passes `max_bytes`, so none pile up."""
    taken, value_bytes = [], 0
    for row in islice(rows, max_rows):
        taken.append(row)
        value_bytes += sum(map(length_hint, row))
        if value_bytes > max_bytes:
            break
    return taken, value_bytes


def in_lists(rows: Iterator[Row]) -> Iterator[list[Row]]:
    """Many rows at a time, or few while they come slowly."""
    count = 1
    while True:
        began = time.monotonic()
        some, _ = take_rows(rows, count, _BATCH_BYTES)
        if not some:
            return
        is_quick = time.monotonic() - began < _BATCH_SECONDS
        count = min(count * 2, _BATCH_ROWS) if is_quick else max(count // 4, 1)
        yield some
