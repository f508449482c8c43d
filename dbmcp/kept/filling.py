"""Runs a query once more, into the store."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from itertools import islice

from dbmcp.errors import TooLarge
from dbmcp.gate.request import Request
from dbmcp.kept.continuing import Changed, Continuation, Digest
from dbmcp.kept.origin import Run, UnknownOrder
from dbmcp.kept.result import KeptResult
from dbmcp.results.rows import Row
from dbmcp.results.spool import Spool, SpoolError
from dbmcp.results.store import MEGABYTE


class CannotKeep(TooLarge):
    """A result is past the caller's limit, or the disk is full."""

    default_hint = "Select fewer rows or columns, or group them in SQL. export_query with sql keeps nothing."


def fill(request: Request, spool: Spool, rows: Iterator[Row], is_enough: Callable[[], bool]) -> bool:
    """Says whether it reached the end of the rows. `is_enough` is asked after each batch."""
    max_bytes = request.results.max_bytes
    try:
        for _ in spool.filling(rows):
            request.call.note_progress()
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
        _Rereading(request, kept, least_rows, until).read()
    except (Changed, UnknownOrder):
        kept.has_changed = True
        raise Changed from None
    request.results.resized(request.caller, kept)


class _Rereading:
    """One run is enough, unless it has the given rows in another order, or with other last digits."""

    def __init__(self, request: Request, kept: KeptResult, least_rows: float, until: float) -> None:
        self._request = request
        self._kept = kept
        self._least_rows = least_rows
        self._until = until
        self._needs_keys = False
        self._adds_up = False

    def read(self) -> None:
        try:
            self._read_in_order(is_exact=True)
        except Changed:
            # A parallel plan adds floats in another order each time, which changes the last digits of their sum.
            if not self._adds_up or not any(isinstance(value, float) for row in self._given() for value in row):
                raise
            self._read_in_order(is_exact=False)

    def _given(self) -> Iterator[Row]:
        return islice(self._kept.spool.rows(), self._kept.given)

    def _read_in_order(self, *, is_exact: bool) -> None:
        origin = self._kept.origin
        if not self._needs_keys:
            try:
                self._continue(origin.run(self._request, None), is_exact=is_exact)
            except UnknownOrder:
                self._needs_keys = True
        if self._needs_keys:
            self._continue(origin.run_with_keys(self._request, None, self._kept.columns), is_exact=is_exact)

    def _continue(self, running: AbstractContextManager[Run], *, is_exact: bool) -> None:
        kept = self._kept
        spool, read_at = Spool(kept.columns), time.time()
        with running as run:
            if [column.name for column in run.columns] != [column.name for column in kept.columns]:
                raise Changed
            self._adds_up = run.adds_up
            continuation = Continuation(self._given(), run, is_exact=is_exact)

            def is_enough() -> bool:
                has_the_least = continuation.is_settled and spool.row_count >= self._least_rows
                return has_the_least and time.monotonic() > self._until

            is_whole = fill(self._request, spool, continuation.rows(), is_enough)
        if kept.mark and Digest(islice(spool.rows(), kept.mark.offset)).value != kept.mark.digest:
            raise Changed
        if kept.mark:
            kept.given, kept.mark = max(kept.given, kept.mark.offset), None
        kept.spool, kept.is_whole, kept.read_at = spool, is_whole, read_at
        kept.masked = {**kept.masked, **run.masked}
        kept.note_remarks(run.result)
