"""count: how many documents match a filter."""

from dbmcp.engine.driver import DocumentDriver
from dbmcp.features.documents.answers import COLLECTION, FILTER, with_hint
from dbmcp.gate.documents import open_collection
from dbmcp.gate.request import Answer, Request
from dbmcp.gate.tool import Tool


def count(request: Request) -> Answer:
    where = request.arguments["filter"] or {}
    with open_collection(request, request.arguments["collection"], [where]) as (connection, name):
        found = connection.count(name, where, timeout_ms=request.call.remaining_ms())
    return with_hint(request, {"count": found}, where)


TOOL = Tool("count", "Count the documents that match a filter.", [COLLECTION, FILTER], count, serves=DocumentDriver)
