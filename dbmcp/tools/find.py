"""find: a page of the documents that match a filter."""

from dbmcp.database.driver import DocumentDriver
from dbmcp.execution.arguments import OFFSET, Argument
from dbmcp.execution.documents import (
    COLLECTION,
    EXPLAIN,
    FILTER,
    MAX_DOCUMENTS,
    plan_of,
    with_hint,
)
from dbmcp.execution.request import Answer, Request
from dbmcp.execution.tool import Tool
from dbmcp.kept.documents import page_of_documents


def find(request: Request) -> Answer:
    arguments = request.arguments
    query = {key: arguments[key] for key in ("filter", "projection", "sort") if arguments[key]}
    limit, offset = min(arguments["limit"], MAX_DOCUMENTS, request.options.max_rows), arguments["offset"] or 0
    if arguments["explain"]:
        return plan_of(request, query | {"skip": offset, "limit": limit})
    answer = page_of_documents(request, query, limit=limit, offset=offset)
    if answer["truncated"]:
        answer["nextOffset"] = offset + len(answer["documents"])
    return with_hint(request, answer, query.get("filter"))


TOOL = Tool(
    "find",
    "Find documents in a collection.",
    [
        COLLECTION,
        FILTER,
        Argument("projection", "object", 'JSON, e.g. {"name":1}'),
        Argument("sort", "object", 'JSON, e.g. {"date":-1}'),
        Argument("limit", "integer", default=20, minimum=1),
        OFFSET,
        EXPLAIN,
    ],
    find,
    serves=DocumentDriver,
)
