"""count: how many documents match a filter."""

from dbmcp.database.driver import DocumentDriver
from dbmcp.execution.documents import COLLECTION, FILTER, open_collection, with_hint
from dbmcp.execution.request import Answer, Request
from dbmcp.execution.tool import Tool


def count(request: Request) -> Answer:
    where = request.arguments["filter"] or {}
    with open_collection(request, request.arguments["collection"], [where]) as (connection, name):
        found = connection.count(name, where, timeout_ms=request.call.remaining_ms())
    return with_hint(request, {"count": found}, where)


TOOL = Tool("count", "Count the documents that match a filter.", [COLLECTION, FILTER], count, serves=DocumentDriver)
