"""What a call gives back, whatever transport carries it."""

from collections.abc import Sequence
from typing import NamedTuple

import orjson

from dbmcp.errors import DbmcpError
from dbmcp.gate.request import Answer
from dbmcp.gate.tool import Image

_MAX_MESSAGE = 2000
_LONG_FIELDS = ("rows", "documents", "moreResults", "results")
_LISTINGS = ("tables", "collections", "fields", "differences", "writes", "plan")  # Moved only where they are cut.


class Link(NamedTuple):
    """To a resource."""

    uri: str
    name: str
    mime_type: str
    size: int


class Reply(NamedTuple):
    """Content blocks: one of minified JSON, and then any images or a link."""

    text: str
    images: Sequence[Image] = ()
    is_error: bool = False
    link: Link | None = None


def with_rows_last(answer: Answer) -> Answer:
    """Some clients cut a long answer, and must not lose what it says of the rows."""
    for key in (*_LISTINGS, *_LONG_FIELDS) if answer.get("truncated") else _LONG_FIELDS:
        if key in answer:
            answer[key] = answer.pop(key)
    for result in (*answer.get("results", ()), *answer.get("moreResults", ())):
        with_rows_last(result)
    return answer


def error_reply(error: DbmcpError) -> Reply:
    """The reply for an error, with its texts cut to length and made valid Unicode."""
    shown = {"error": error.code, "message": error.message[:_MAX_MESSAGE], "hint": error.hint[:_MAX_MESSAGE]}
    sendable = {key: text.encode(errors="replace").decode() for key, text in shown.items()}
    return Reply(orjson.dumps(sendable | error.fields).decode(), is_error=True)
