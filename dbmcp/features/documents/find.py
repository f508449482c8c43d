"""find: a page of the documents that match a filter."""

from dbmcp.engine.driver import DocumentDriver
from dbmcp.features.documents.answers import COLLECTION, EXPLAIN, FILTER, MAX_DOCUMENTS, plan_of, with_hint
from dbmcp.features.documents.paging import page_of_documents
from dbmcp.gate.arguments import OFFSET, Argument
from dbmcp.gate.request import Answer, Request
from dbmcp.gate.tool import Tool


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
