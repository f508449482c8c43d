"""search_schema: the tables or collections for a question, with their columns and joins."""

from dbmcp.engine.driver import Driver
from dbmcp.errors import InvalidArgument
from dbmcp.features.search.routine_search import matching_routines
from dbmcp.features.search.table_search import find_tables
from dbmcp.gate.arguments import Argument
from dbmcp.gate.request import Answer, Request
from dbmcp.gate.selection import within_selection
from dbmcp.gate.tool import Tool
from dbmcp.results.values import size

MAX_LIMIT = 100
_MAX_QUERY = 2000
_ADVICE = ("message", "routinesUnknown")


def search_schema(request: Request) -> Answer:
    query = request.arguments["query"].strip()[:_MAX_QUERY]
    if not query:
        raise InvalidArgument("The argument query is empty.", "Pass a question or some keywords.")
    limit = min(request.arguments["limit"] or 10, MAX_LIMIT)
    finding = find_tables(request, query, limit)
    values: Answer = {}
    if value := (request.arguments["value"] or "").strip():
        from dbmcp.features.search.value_search import with_value

        finding, values = with_value(request, finding, value)
    values |= matching_routines(request, query, fresh=not finding.found.tables)
    answer = finding.answer(request.answer_bytes - (size(values) if values else 0)) | values
    return answer | {key: within_selection(answer[key], request.options) for key in _ADVICE if key in answer}


TOOL = Tool(
    "search_schema",
    "Find tables, columns and joins for a question. Start here.",
    [
        Argument("query", "string", required=True),
        Argument("limit", "integer", minimum=1),
        Argument("value", "string", "Text to find in the data"),
    ],
    search_schema,
    serves=Driver,
)
