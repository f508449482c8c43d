"""load_rows: a result's rows go into a table, without passing through the model."""

from dataclasses import replace

from dbmcp.engine.driver import Driver
from dbmcp.gate.arguments import WITHOUT_UNDO, Argument
from dbmcp.gate.request import Answer, Request
from dbmcp.gate.tool import Tool
from dbmcp.settings.model import Settings
from dbmcp.settings.modes import Mode


def load_rows(request: Request) -> Answer:
    from dbmcp.features.write.load.loading import load

    return load(request, TOOL)


def _adapted(tool: Tool, settings: Settings) -> Tool:
    return replace(tool, arguments=[*tool.arguments, replace(WITHOUT_UNDO, listed=bool(settings.options.undo_dir))])


TOOL = Tool(
    "load_rows",
    "Insert all rows of an earlier result, from any source or file, into a table. Columns match by name.",
    [
        Argument("table", "string", required=True),
        Argument("result", "string", required=True),
        Argument("create", "boolean", "Make the table first; needs full mode"),
        Argument("on_conflict", "string", default="fail", choices=("fail", "skip", "update")),
        Argument("dry_run", "boolean", "Check and count, then roll back", is_safeguard=True),
    ],
    load_rows,
    uses=Driver.loader,
    changes="data",
    needs=Mode.READWRITE,
    adapt=_adapted,
)
