"""A find or a pipeline as the origin of a result, and its pages. Each row has one value, which is the document."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from dbmcp.engine.abilities import gives
from dbmcp.engine.driver import DocumentConnection
from dbmcp.errors import TooLarge
from dbmcp.features.documents.answers import PAGE_KEYS_BYTES
from dbmcp.gate.documents import open_collection
from dbmcp.gate.request import Answer, Request
from dbmcp.kept.origin import Origin, Run, UnknownOrder
from dbmcp.kept.paging import AS_OF_BYTES, NAME_BYTES, FirstPage, Page, Pager, later_page
from dbmcp.results.masking import MaskedPlaces
from dbmcp.results.rows import ResultColumn, Row, Rows
from dbmcp.results.spool import Spool
from dbmcp.results.typed import comparable
from dbmcp.results.values import size

_COLUMNS = (ResultColumn("document", "json"),)
_ALL = 2**31 - 1
_RANDOM = ("'$sample'", "'$rand'", "'$sampleRate'", "$$NOW")

Asked = Mapping[str, Any] | list[Any]  # The filter, projection and sort of a find, or a pipeline.


class DocumentOrigin(Origin):
    holds_documents = True

    def __init__(self, request: Request, asked: Asked) -> None:
        self.source = request.source
        self._collection = request.arguments["collection"]
        self._asked = asked
        self.key = (request.source.name, self._collection, repr(asked))
        self.picks_at_random = any(word in repr(asked) for word in _RANDOM)

    @contextmanager
    def _opened(self, request: Request) -> Iterator[tuple[Any, str]]:
        parts = [self._asked] if isinstance(self._asked, list) else list(self._asked.values())
        with open_collection(self.request_for(request), self._collection, parts) as opened:
            yield opened

    @contextmanager
    def run(self, request: Request, limit: int | None) -> Iterator[Run]:
        asked, limits = self._asked, {"limit": min(limit or _ALL, _ALL), "timeout_ms": request.call.remaining_ms()}
        with self._opened(request) as (connection, name):
            if isinstance(asked, list):
                finding = connection.aggregate(name, asked, **limits)
            else:
                finding = connection.find(name, asked, offset=0, **limits)
            with finding as found:
                sort_key = self._sort_key if self._shows_its_keys else None
                yield Run(Rows(_COLUMNS, zip(found)), _COLUMNS, sort_key, picks_at_random=self.picks_at_random)

    @property
    def _sort(self) -> Mapping[str, Any]:
        if not isinstance(self._asked, list):
            return self._asked.get("sort") or {}
        return next((stage["$sort"] for stage in reversed(self._asked) if "$sort" in stage), {})

    @property
    def _shows_its_keys(self) -> bool:
        """Those of a pipeline that a later stage has taken away count as ties."""
        return isinstance(self._asked, list) or not self._sort or "projection" not in self._asked

    def _sort_key(self, row: Row) -> list[Any]:
        return [_sort_value(row[-1], path) for path in self._sort]

    @contextmanager
    def run_with_keys(self, request: Request, limit: int | None, columns: Sequence[ResultColumn]) -> Iterator[Run]:
        """The keys come from a second find. `_id` at the end of the sort gives the two the same order."""
        if isinstance(self._asked, list) or "$natural" in self._sort:
            raise UnknownOrder
        asked = {**self._asked, "sort": {**self._sort, "_id": self._sort.get("_id", 1)}}
        keys_alone = asked | {"projection": {path.partition(".")[0]: 1 for path in self._sort}}
        with self._opened(request) as (connection, name):
            find = partial(connection.find, name, offset=0, limit=min(limit or _ALL, _ALL))
            timeout_ms = request.call.remaining_ms()
            with find(asked, timeout_ms=timeout_ms) as found, find(keys_alone, timeout_ms=timeout_ms) as keys:
                result = Rows([*_COLUMNS, ResultColumn("keys", "json")], _paired(found, keys))
                yield Run(result, _COLUMNS, self._sort_key, picks_at_random=self.picks_at_random)

    def masked_now(self, request: Request, columns: Sequence[ResultColumn]) -> MaskedPlaces:
        with self._opened(request) as (connection, name):
            if gives(connection, DocumentConnection.plan):
                connection.plan(name, self._asked, timeout_ms=request.call.remaining_ms())
        return {}

    def how_to_order(self, names: Sequence[str]) -> str:
        return 'Add "_id":1 at the end of sort'


def _paired(documents: Iterator[Any], keys: Iterator[Any]) -> Iterator[Row]:
    for document in documents:
        key = next(keys, None)
        if key is None or document.get("_id", key["_id"]) != key["_id"]:  # The data changed between the two.
            raise UnknownOrder
        yield document, key


def _sort_value(document: Any, path: str) -> Any:
    """An array sorts by one of its items, so it counts as a tie, as does a field that is missing."""
    value = document
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    if isinstance(value, dict | list):
        return repr(value) if isinstance(value, dict) else None
    return comparable(value, str)


def page_of_documents(request: Request, asked: Asked, *, limit: int, offset: int = 0) -> Answer:
    origin = DocumentOrigin(request, asked)
    max_bytes = request.answer_bytes - PAGE_KEYS_BYTES - NAME_BYTES - (AS_OF_BYTES if offset else 0)
    pager = Pager(offset, limit, partial(_render, limit=limit, max_bytes=max_bytes))
    if offset:
        return later_page(request, origin, pager)[0]
    first = FirstPage(request, origin, pager, differs_each_run=origin.picks_at_random)
    with origin.run(request, first.limit) as run:
        answer = first.take(run.result, run.masked)
    first.keep(run.result)
    return answer


def _render(result: Rows, fetched: Spool | None, *, limit: int, max_bytes: int) -> Page:
    shown: list[Any] = []
    is_truncated = False
    for row in result.rows:
        document_bytes = size(row[0])
        if fetched:
            fetched.hold([row], document_bytes)
        max_bytes -= document_bytes + 1
        is_truncated = max_bytes < 0 or len(shown) == limit
        if is_truncated:
            break
        shown.append(row[0])
    if is_truncated and not shown:
        raise TooLarge("One document is over the answer's size limit.", "Ask for fewer fields, with a projection.")
    return Page({"documents": shown, "truncated": is_truncated}, len(shown))
