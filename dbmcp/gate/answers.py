"""All that a statement gave back becomes one answer: its rows, its further result sets and the engine's messages."""

from collections import deque
from typing import NamedTuple

from dbmcp.errors import TooLarge
from dbmcp.gate.request import Answer, Request
from dbmcp.results.page import fitting, read_page
from dbmcp.results.rows import Rows
from dbmcp.results.values import size

_MAX_WARNINGS = 5
_MAX_WARNING_LENGTH = 400
_MAX_MESSAGE_LENGTH = 2000
_KEYS_BYTES = 60  # The keys that hold further results or messages, and that count those which are left out.
_SMALL_ANSWER_BYTES = 400
_CUT = {"rows": [], "rowCount": 0, "truncated": True}


def page_bytes(max_bytes: int) -> int:
    """The bytes for a page's rows. Messages come last, and some bytes are kept so that they can at least be counted."""
    return max_bytes - max(_KEYS_BYTES, max_bytes // 100) if max_bytes >= _SMALL_ANSWER_BYTES else max_bytes


class PageShape(NamedTuple):
    max_rows: int
    compact: bool


def default_shape(request: Request) -> PageShape:
    return PageShape(request.options.max_rows, request.options.format == "compact")


def page_of(result: Rows, shape: PageShape, max_bytes: int) -> Answer:
    """A page of a result that cannot be asked for again, and so has no offset to go on from."""
    try:
        page = read_page(result, max_rows=shape.max_rows, max_bytes=max_bytes, compact=shape.compact)
    except TooLarge:
        return dict(_CUT)
    page.pop("nextOffset", None)
    return page


def with_more_results(request: Request, answer: Answer, result: Rows, shape: PageShape, max_bytes: int) -> Answer:
    """Reads the result sets after the first to their end, and adds as much of them as fits."""
    pages: list[Answer] = []
    left_out = 0
    for more in result.more:
        remaining_bytes = page_bytes(max_bytes) - size(answer) - size(pages) - _KEYS_BYTES
        # The policy has seen the statement's own result alone, and a trigger may select anything.
        if request.source.visibility.active or remaining_bytes < size(_CUT):
            left_out += 1
        else:
            pages.append(page_of(more, shape, remaining_bytes))
        deque(more.rows, maxlen=0)
    if pages:
        answer = answer | {"moreResults": pages}
    return answer | {"moreResultsLeftOut": left_out} if left_out else answer


def with_messages(request: Request, answer: Answer, result: Rows, max_bytes: int) -> Answer:
    """Adds the engine's notices and warnings. Under a policy their text may quote a masked value or a hidden name."""
    if not result.warnings and not result.messages:
        return answer
    texts = [*result.messages, *result.warnings]
    count = len(texts) + result.messages_left_out
    if result.warnings:
        answer = _with_warning(request, answer, result, max_bytes)
    if request.source.visibility.mask:
        return answer | {"messages": [f"Withheld, as columns are masked: {count}"]}
    if request.source.visibility.active:
        catalogs = request.source.catalogs_for(request.caller)
        if request.call.wrote and catalogs.triggers_may_quote_denied():
            texts = []
        catalog = catalogs.cached()
        view = request.view_of(catalog)
        texts = [text for text in texts if catalog and not view.mentions_hidden(text)]
    shown = fitting(map(_shortened, texts), max_bytes - size(answer) - _KEYS_BYTES)
    answer = answer | {"messages": shown}
    return answer | {"messagesLeftOut": count - len(shown)} if len(shown) < count else answer


def _shortened(message: str) -> str:
    return message if len(message) <= _MAX_MESSAGE_LENGTH else f"{message[:_MAX_MESSAGE_LENGTH]}... (cut)"


def _with_warning(request: Request, answer: Answer, result: Rows, max_bytes: int) -> Answer:
    if request.source.visibility.active:
        text = "The engine gave a warning."
    else:
        text = " ".join(dict.fromkeys(result.warnings[:_MAX_WARNINGS]))
    text = f"{text[:_MAX_WARNING_LENGTH]} {answer.get('warning', '')}".strip()
    while text and size(answer | {"warning": text}) > max_bytes:
        text = text[: len(text) * 3 // 4]
    return answer | {"warning": text} if text else answer
