"""A comparison as the origin of a result, and its pages."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from dbmcp.features.compare.differences import differences
from dbmcp.gate.request import Answer, Request
from dbmcp.kept.origin import Origin, Run
from dbmcp.kept.paging import AS_OF_BYTES, NAME_BYTES, FirstPage, Page, Pager, later_page
from dbmcp.results.masking import MaskedPlaces
from dbmcp.results.rows import ResultColumn, Rows
from dbmcp.results.spool import Spool
from dbmcp.results.values import size
from dbmcp.schema.wording import Entry, as_answer
from dbmcp.sources.source import Source
from dbmcp.sources.sources import Sources

_COLUMNS = [ResultColumn(name, "text") for name in Entry._fields]
_KEYS_BYTES = NAME_BYTES + AS_OF_BYTES + 500  # With the warnings.


class _Comparison(Origin):
    def __init__(self, request: Request) -> None:
        assert request.other
        self.source = request.source
        self._other = request.other
        self._schema = (request.arguments["schema"] or "").strip().strip('"`[]')
        self.key = ("compare_schemas", self.source.name, self._other.name, self._schema)

    @property
    def sources(self) -> Sequence[Source]:
        return self.source, self._other

    @contextmanager
    def run(self, request: Request, limit: int | None) -> Iterator[Run]:
        entries, warning = differences(request, self.sources, self._schema)
        result = Rows(_COLUMNS, map(tuple, entries))
        if warning:
            result.warnings.append(warning)
        yield Run(result, _COLUMNS, tuple, is_listing=True)

    def run_with_keys(
        self, request: Request, limit: int | None, columns: Sequence[ResultColumn]
    ) -> AbstractContextManager[Run]:
        return self.run(request, limit)

    def masked_now(self, request: Request, columns: Sequence[ResultColumn]) -> MaskedPlaces:
        return {}

    def move_to(self, sources: Sources, *, has_masked: bool) -> bool:
        other = sources.successor_of(self._other)
        if not other or not other.shares_with(self._other):
            return False
        self._other = other
        return super().move_to(sources, has_masked=has_masked)

    def how_to_order(self, names: Sequence[str]) -> str:
        return "Compare one schema"


def page_of_differences(request: Request) -> Answer:
    origin, offset = _Comparison(request), request.arguments["offset"] or 0
    max_rows = min(filter(None, [request.arguments["max_rows"], *(each.options.max_rows for each in origin.sources)]))
    max_bytes = min(request.answer_bytes, *(each.options.max_bytes for each in origin.sources)) - _KEYS_BYTES
    pager = Pager(offset, max_rows, partial(_render, offset=offset, max_rows=max_rows, max_bytes=max_bytes))
    if offset:
        answer, remarks = later_page(request, origin, pager)
    else:
        first = FirstPage(request, origin, pager, differs_each_run=True)  # It has all its rows at once anyway.
        with origin.run(request, None) as run:
            answer, remarks = first.take(run.result, run.masked), run.result
        first.keep(remarks)
    if remarks.warnings:
        answer["warning"] = " ".join(remarks.warnings)
    answer["differences"] = answer.pop("differences")
    return answer


def _render(result: Rows, fetched: Spool | None, *, offset: int, max_rows: int, max_bytes: int) -> Page:
    shown: list[Answer] = []
    for row in result.rows:
        entry = as_answer(row)
        if fetched:
            fetched.hold([row], size(entry))
        max_bytes -= size(entry) + 1
        if len(shown) == max_rows or (shown and max_bytes < 0):
            return Page({"differences": shown, "truncated": True, "nextOffset": offset + len(shown)}, len(shown))
        shown.append(entry if max_bytes >= 0 else as_answer([*row[:3], None, None]))
    return Page({"differences": shown, "truncated": False}, len(shown))
