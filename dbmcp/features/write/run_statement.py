"""run_statement: a write, as one transaction."""

from dataclasses import replace

from dbmcp.features.write.bounds import Bounds
from dbmcp.features.write.writing import write
from dbmcp.gate.arguments import PARAMS, SQL, WITHOUT_UNDO, Argument
from dbmcp.gate.request import Answer, Request
from dbmcp.gate.tool import Tool
from dbmcp.settings.model import Settings
from dbmcp.settings.modes import Mode


def run_statement(request: Request) -> Answer:
    arguments = request.arguments
    bounds = Bounds(bool(arguments["dry_run"]), arguments["expect_rows"], request.options.max_affected)
    return write(request, arguments["sql"], arguments["params"], bounds, without_undo=arguments["without_undo"])


def _adapted(tool: Tool, settings: Settings) -> Tool:
    """Without --undo-dir the argument costs no tokens, and is still taken."""
    return replace(tool, arguments=[*tool.arguments, replace(WITHOUT_UNDO, listed=bool(settings.options.undo_dir))])


TOOL = Tool(
    "run_statement",
    "Run a SQL statement that writes, as one transaction.",
    [
        SQL,
        PARAMS,
        Argument("dry_run", "boolean", "Show what would change, then roll back", is_safeguard=True),
        Argument(
            "expect_rows",
            "integer",
            "Roll back unless exactly this many rows are affected",
            minimum=0,
            is_safeguard=True,
        ),
        Argument("format", "string", choices=("json", "compact")),
    ],
    run_statement,
    changes="data",
    needs=Mode.READWRITE,
    adapt=_adapted,
)
