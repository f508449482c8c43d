"""run_query: a page of a read's rows, or its plan."""

from dbmcp.gate.arguments import OFFSET, PARAMS, SQL, Argument
from dbmcp.gate.request import Answer, Request
from dbmcp.gate.tool import Tool
from dbmcp.kept.reading import read

PAGE_ARGUMENTS = (
    Argument("max_rows", "integer", minimum=1),
    OFFSET,
    Argument("format", "string", choices=("json", "compact")),
)


def run_query(request: Request) -> Answer:
    arguments = request.arguments
    return read(request, arguments["sql"], arguments["params"], arguments)


TOOL = Tool(
    "run_query",
    "Run a read-only SQL query.",
    [
        SQL,
        PARAMS,
        *PAGE_ARGUMENTS,
        Argument("explain", "boolean", "Only show the plan"),
        Argument("analyze", "boolean", "Run it for the actual plan"),
    ],
    run_query,
)
