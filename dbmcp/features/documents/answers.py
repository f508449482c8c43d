"""What the tools of a document store share: their arguments, plans and hints."""

from collections.abc import Mapping
from typing import Any

from dbmcp.engine.abilities import gives
from dbmcp.engine.driver import DocumentDriver
from dbmcp.gate.arguments import Argument
from dbmcp.gate.documents import open_collection
from dbmcp.gate.request import Answer, Request
from dbmcp.results.page import fitting
from dbmcp.results.values import size

MAX_DOCUMENTS = 100
PAGE_KEYS_BYTES = 80

COLLECTION = Argument("collection", "string", required=True)
NOT_SHELL_SYNTAX = (
    'Write Extended JSON, with keys in double quotes: {"$date":"2024-05-01T00:00:00Z"} for ISODate(...), '
    '{"$oid":"..."} for ObjectId(...), {"$numberDecimal":"1.10"} for NumberDecimal(...), {"$regex":"^a"} for /^a/.'
)
FILTER = Argument("filter", "object", 'Extended JSON, e.g. {"status":"paid"}', hint=NOT_SHELL_SYNTAX)
EXPLAIN = Argument("explain", "boolean", "Return the plan")


def plan_of(request: Request, asked: Mapping[str, Any] | list[Any]) -> Answer:
    """The plan of a find or a pipeline, which is not run."""
    with open_collection(request, request.arguments["collection"], [asked]) as (connection, name):
        lines = connection.plan(name, asked, timeout_ms=request.call.remaining_ms()).splitlines()
    shown = fitting(lines, request.answer_bytes - PAGE_KEYS_BYTES)
    return {"plan": "\n".join(shown)} | ({"truncated": True} if len(shown) < len(lines) else {})


def with_hint(request: Request, answer: Answer, asked: Any) -> Answer:
    """The answer, with the driver's hint if it is empty."""
    driver = request.source.driver
    if answer.get("documents") or answer.get("count") or not isinstance(driver, DocumentDriver):
        return answer
    hint = driver.hint_for_no_match(asked)
    if not hint and gives(driver, DocumentDriver.text_filter) and not request.arguments.get("offset"):
        from dbmcp.features.documents.spelling import spelling_hint

        hint = spelling_hint(request, driver, asked)
    return answer | {"hint": hint} if hint and size(answer | {"hint": hint}) <= request.answer_bytes else answer
