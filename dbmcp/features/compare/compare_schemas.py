"""compare_schemas: how the schemas of two sources differ."""

from dbmcp.gate.arguments import OFFSET, Argument
from dbmcp.gate.request import Answer, Request
from dbmcp.gate.tool import Tool


def compare_schemas(request: Request) -> Answer:
    from dbmcp.features.compare.paging import page_of_differences

    return page_of_differences(request)


TOOL = Tool(
    "compare_schemas",
    "List how the schema of other differs from that of source. `added` is only in other.",
    [
        Argument("other", "string", "A second source", required=True),
        Argument("schema", "string"),
        OFFSET,
        Argument("max_rows", "integer", minimum=1, listed=False),
    ],
    compare_schemas,
    takes_other=True,
)
