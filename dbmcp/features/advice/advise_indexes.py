"""advise_indexes: the indexes that would speed up some queries."""

from dbmcp.engine.driver import Driver
from dbmcp.gate.arguments import Texts
from dbmcp.gate.request import Answer, Request
from dbmcp.gate.tool import Tool


def advise_indexes(request: Request) -> Answer:
    from dbmcp.features.advice.advising import advise  # It imports sqlglot.

    return advise(request, request.arguments["queries"] or ())


TOOL = Tool(
    "advise_indexes",
    "Suggest indexes for queries (default: the costliest recorded).",
    [Texts("queries", "string", "JSON list of SQL")],
    advise_indexes,
    uses=Driver.index_rules,
)
