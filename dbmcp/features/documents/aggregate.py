"""aggregate: the first documents that a read-only pipeline gives."""

from dbmcp.engine.driver import DocumentDriver
from dbmcp.features.documents.answers import COLLECTION, EXPLAIN, MAX_DOCUMENTS, NOT_SHELL_SYNTAX, plan_of, with_hint
from dbmcp.features.documents.paging import page_of_documents
from dbmcp.gate.arguments import Argument
from dbmcp.gate.request import Answer, Request
from dbmcp.gate.tool import Tool


def aggregate(request: Request) -> Answer:
    pipeline, limit = request.arguments["pipeline"], min(MAX_DOCUMENTS, request.options.max_rows)
    if request.arguments["explain"]:
        return plan_of(request, pipeline)
    return with_hint(request, page_of_documents(request, pipeline, limit=limit), pipeline)


TOOL = Tool(
    "aggregate",
    "Run a read-only aggregation pipeline on a collection.",
    [
        COLLECTION,
        Argument("pipeline", "array", "A JSON array of stages", required=True, hint=NOT_SHELL_SYNTAX),
        EXPLAIN,
    ],
    aggregate,
    serves=DocumentDriver,
)
