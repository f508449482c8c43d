"""Runs a query once more, into the store."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from itertools import islice

from dbmcp.errors import TooLarge
from dbmcp.execution.request import Request
from dbmcp.kept.continuing import Changed, Continuation, Digest
from dbmcp.kept.origin import Run, UnknownOrder
from dbmcp.kept.result import KeptResult
from dbmcp.results.rows import Row
from dbmcp.results.spool import Spool, SpoolError
from dbmcp.results.store import MEGABYTE


class CannotKeep(TooLarge):
    """A result is past the caller's limit, or the disk is full."""

    default_hint = "Select fewer rows or columns, or group them in SQL. export_query takes a query of any size as sql."


def fill(request: Request, spool: Spool, rows: Iterator[Row], is_enough: Callable[[], bool]) -> bool:
    """Says whether it reached the end of the rows. `is_enough` is asked after each batch."""
    max_bytes = request.results.max_bytes
    try:
        for _ in spool.filling(rows):
            request.call.check_deadline()
            if spool.memory_bytes + spool.disk_bytes > max_bytes:
                limit = max_bytes // MEGABYTE
                raise CannotKeep(f"The result is too large to keep: --keep-results allows {limit} MB.")
            if is_enough():
                return False
    except SpoolError as error:
        raise CannotKeep(f"The result cannot be kept in the temporary folder: {error.strerror}.") from None
    return True


def half_of_the_time(request: Request) -> float:
    """When to stop reading ahead, so that the call still answers in time."""
    return time.monotonic() + request.call.remaining_ms() / 2000


def read_again(request: Request, kept: KeptResult, *, least_rows: float = math.inf, until: float = 0) -> None:
    """Replaces the rows that were not given by those of a new run: all, or the least and what comes `until` then.

    On any failure the result stays as it was.
    """
    try:
        try:
            _continue(request, kept, kept.origin.run(request, None), least_rows, until)
        except UnknownOrder:
            _continue(request, kept, kept.origin.run_with_keys(request, None, kept.columns), least_rows, until)
    except (Changed, UnknownOrder):
        kept.has_changed = True
        raise Changed from None
    request.results.resized(request.caller, kept)


def _continue(
    request: Request, kept: KeptResult, running: AbstractContextManager[Run], least_rows: float, until: float
) -> None:
    spool, read_at = Spool(kept.columns), time.time()
    with running as run:
        if [column.name for column in run.columns] != [column.name for column in kept.columns]:
            raise Changed
        continuation = Continuation(islice(kept.spool.rows(), kept.given), run)

        def is_enough() -> bool:
            return continuation.is_settled and spool.row_count >= least_rows and time.monotonic() > until

        is_whole = fill(request, spool, continuation.rows(), is_enough)
    if kept.mark and Digest(islice(spool.rows(), kept.mark.offset)).value != kept.mark.digest:
        raise Changed
    if kept.mark:
        kept.given, kept.mark = max(kept.given, kept.mark.offset), None
    kept.spool, kept.is_whole, kept.read_at = spool, is_whole, read_at
    kept.masked |= run.masked
    kept.note_remarks(run.result)
