"""True pages: a caller who follows `nextOffset` gets each row of the result once, in the query's order.

The first page reads no more than it shows. The second runs the query once more into the store, and the others come from
there. Where no earlier page is known, a later one is read anew, but only if its order is unique.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice
from typing import NamedTuple

from dbmcp.errors import InvalidArgument
from dbmcp.gate.request import Answer, Request
from dbmcp.kept.continuing import Changed, Digest, own_rows
from dbmcp.kept.filling import CannotKeep, fill, half_of_the_time, read_again
from dbmcp.kept.origin import Origin, Run, UnknownOrder
from dbmcp.kept.result import KeptResult, Mark
from dbmcp.kept.ties import Ties
from dbmcp.results.masking import MaskedPlaces
from dbmcp.results.rows import Row, Rows
from dbmcp.results.spool import Spool

NAME_BYTES = len(',"result":"r_123456"')
AS_OF_BYTES = len(',"asOf":"2000-01-01T00:00:00Z"')

_READ_ON_SECONDS = 2
_MAX_LIMIT = 2**62
_MOST_EARLIER = 16


class Page(NamedTuple):
    """An answer that holds some rows, and how many."""

    answer: Answer
    row_count: int


class Pager(NamedTuple):
    """What a tool asks of a page."""

    offset: int
    max_rows: int
    render: Callable[[Rows, Spool | None], Page]  # Adds to the spool each row that it fetches.

    @property
    def rows_needed(self) -> int:
        """One more than the page's last tells whether there are more."""
        return min(self.offset + self.max_rows + 1, _MAX_LIMIT)


class FirstPage:
    """A query's first page, and the result that it begins."""

    def __init__(self, request: Request, origin: Origin, pager: Pager, *, differs_each_run: bool) -> None:
        self._request = request
        self._origin = origin
        self._pager = pager
        earlier = request.results.latest(request.caller, origin.key)
        self._has_changed = bool(earlier and earlier.has_changed)
        # A second run would not continue this one, so this one is read to its end.
        self._reads_on = differs_each_run or self._has_changed
        self.limit = None if self._reads_on else pager.rows_needed

    def take(self, result: Rows, masked: MaskedPlaces, *, is_costly_whole: bool = False) -> Answer:
        """While the query is open."""
        kept = self._kept = KeptResult(self._origin, Spool(result.columns), masked)
        answer, kept.given = self._pager.render(result, kept.spool)
        kept.is_whole = not answer["truncated"]
        if is_costly_whole and not kept.is_whole:
            kept.too_large = "Reading all of the result would cost more than --max-cost allows."
        elif self._reads_on and not kept.is_whole:
            self._read_on(kept, result.rows)
        answer["result"] = kept.name
        return answer

    def _read_on(self, kept: KeptResult, rows: Iterator[Row]) -> None:
        until = half_of_the_time(self._request)
        if not self._has_changed:
            until = min(until, time.monotonic() + _READ_ON_SECONDS)
        spool, timed = Spool(kept.columns), _Timed(rows, until)
        try:
            fill(self._request, spool, timed.after(kept.spool.rows()), lambda: False)
        except CannotKeep as error:
            kept.too_large = error.message
            return
        kept.spool, kept.is_whole = spool, timed.has_ended

    def keep(self, result: Rows) -> None:
        """Once the query has ended well."""
        self._kept.note_remarks(result)
        _add(self._request, self._kept)


def _add(request: Request, kept: KeptResult) -> None:
    kept.session = request.client.session
    if latest := request.results.latest(request.caller, kept.key):
        kept.earlier = (latest.name, *latest.earlier[:_MOST_EARLIER])
    request.results.add(request.caller, kept)


class _Timed:
    """Rows until a time, however slowly they come."""

    def __init__(self, rows: Iterator[Row], until: float) -> None:
        self._rows = rows
        self._until = until
        self.has_ended = False

    def after(self, first: Iterator[Row]) -> Iterator[Row]:
        yield from first
        for row in self._rows:
            yield row
            if time.monotonic() > self._until:
                return
        self.has_ended = True


def later_page(request: Request, origin: Origin, pager: Pager) -> tuple[Answer, Rows]:
    """The page at an offset, and the engine's remarks on the run that it is from."""
    kept = _result_to_continue(request, origin, pager.offset)
    if not kept or not _is_continued(request, kept, pager.offset):
        return _page_read_anew(request, origin, pager, None)
    with kept.held(request):
        was_kept = _holds_page(kept, pager)
        if was_kept:
            kept.confirm_rights(request)
        elif not _read_far_enough(request, kept, pager):
            return _page_read_anew(request, origin, pager, kept)
        answer, row_count = pager.render(Rows(kept.columns, kept.spool.rows(pager.offset)), None)
        kept.given = max(kept.given, min(pager.offset + row_count, kept.spool.row_count))
    answer["result"] = kept.name
    if was_kept:
        answer["asOf"] = datetime.fromtimestamp(kept.read_at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return answer, kept.remarks


def _result_to_continue(request: Request, origin: Origin, offset: int) -> KeptResult | None:
    """The query's latest, unless its pages have not come so far, and those of an earlier one stopped just there.

    Several sessions may share a token, and a client may open one for each call, so its own merely come first.
    """
    latest: KeptResult | None = request.results.latest(request.caller, origin.key)
    if not latest:
        return None
    session = request.client.session
    if latest.session == session and offset <= latest.next_offset:
        return latest
    earlier: Iterator[KeptResult | None] = (request.results.named(request.caller, name) for name in latest.earlier)
    recent = [latest, *filter(None, earlier)]
    newest, *older = [kept for kept in recent if kept.session == session] or recent
    if offset <= newest.next_offset:
        return newest
    return next((kept for kept in older if kept.next_offset == offset and not kept.has_changed), newest)


def _is_continued(request: Request, kept: KeptResult, offset: int) -> bool:
    """Whether the pages before this one were from that result. Another stateless replica may have given them."""
    if kept.mark:
        return offset == kept.mark.offset or bool(kept.too_large)
    return offset == kept.given or not request.options.stateless


def _holds_page(kept: KeptResult, pager: Pager) -> bool:
    return kept.is_whole or kept.spool.row_count >= pager.rows_needed


def _read_far_enough(request: Request, kept: KeptResult, pager: Pager) -> bool:
    """False if not even the rows up to this page can be kept."""
    if not kept.too_large:
        try:
            read_again(request, kept, least_rows=pager.rows_needed, until=half_of_the_time(request))
            return True
        except CannotKeep as error:
            kept.too_large = error.message
    if not kept.mark:
        with suppress(CannotKeep):
            read_again(replace(request, rows_wanted=pager.rows_needed), kept, least_rows=pager.rows_needed)
            return True
    return False


def _page_read_anew(request: Request, origin: Origin, pager: Pager, kept: KeptResult | None) -> tuple[Answer, Rows]:
    reader = _UniqueOrderReader(origin, pager, kept)
    with origin.run(request, pager.rows_needed) as run:
        answer = reader.page(run) if run.sort_key else None
    if not answer:
        try:
            with origin.run_with_keys(request, pager.rows_needed, run.columns) as run:
                answer = reader.page(run)
        except UnknownOrder:
            raise reader.not_unique("dbmcp cannot tell whether its order is unique", "Select its sort keys") from None
    if not kept:
        kept = KeptResult(origin, Spool(run.columns), run.masked)
        _add(request, kept)
    kept.mark = reader.mark
    answer["result"] = kept.name
    return answer, run.result


class _UniqueOrderReader:
    """Reads a page of a result that is not kept."""

    mark: Mark

    def __init__(self, origin: Origin, pager: Pager, kept: KeptResult | None) -> None:
        self._origin = origin
        self._pager = pager
        self._kept = kept

    def page(self, run: Run) -> Answer:
        offset = self._pager.offset
        ties = Ties(run)
        rows = own_rows(run, run.result.rows if run.is_listing else ties.watching(run.result.rows))
        digest, fetched = Digest(islice(rows, offset)), Spool(run.columns)
        digest_before = digest.value
        answer, row_count = self._pager.render(Rows(run.columns, rows), fetched)
        if run.picks_at_random:
            raise self.not_unique("it gives other rows each time", "Leave out what is random")
        if row_count and ties.were_found:
            advice = self._origin.how_to_order(ties.breaking_columns())
            raise self.not_unique("its order is not unique", advice)
        if self._kept and self._known_digest(self._kept) not in (None, digest_before):
            self._kept.has_changed = True
            if self._kept.too_large:
                raise Changed(f"Start again with no offset, and with fewer rows or columns. {self._kept.too_large}")
            raise Changed
        digest.add(islice(fetched.rows(), row_count))
        self.mark = Mark(offset + row_count, digest.value)
        return answer

    def _known_digest(self, kept: KeptResult) -> bytes | None:
        """That of the rows which were given before this page."""
        offset = self._pager.offset
        if kept.mark and kept.mark.offset == offset:
            return kept.mark.digest
        return Digest(islice(kept.spool.rows(), offset)).value if offset <= kept.given else None

    def not_unique(self, trouble: str, advice: str) -> InvalidArgument:
        cause = self._kept.too_large if self._kept else "No earlier page of this query is known here."
        return InvalidArgument(
            f"{cause} A page that is read anew could repeat or miss rows, as {trouble}.",
            f"{advice}, and start again with no offset.",
        )
