"""aggregate: the first documents that a read-only pipeline gives."""

from dbmcp.database.driver import DocumentDriver
from dbmcp.execution.arguments import Argument
from dbmcp.execution.documents import (
    COLLECTION,
    EXPLAIN,
    MAX_DOCUMENTS,
    NOT_SHELL_SYNTAX,
    plan_of,
    with_hint,
)
from dbmcp.execution.request import Answer, Request
from dbmcp.execution.tool import Tool
from dbmcp.kept.documents import page_of_documents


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
