"""run_statement: a write, as one transaction."""

from dataclasses import replace
from typing import Any

from dbmcp.errors import InvalidArgument, SqlError, TooLarge
from dbmcp.features.write.bounds import Bounds
from dbmcp.features.write.series import ParamsList
from dbmcp.features.write.writing import write
from dbmcp.gate.arguments import PARAMS, SQL, WITHOUT_UNDO, Argument
from dbmcp.gate.request import Answer, Request
from dbmcp.gate.tool import Tool
from dbmcp.settings.model import Settings
from dbmcp.settings.modes import Mode


def run_statement(request: Request) -> Answer:
    arguments = request.arguments
    bounds = Bounds(bool(arguments["dry_run"]), arguments["expect_rows"], request.options.max_affected)
    sql, params, without_undo = arguments["sql"], arguments["params"], arguments["without_undo"]
    if not isinstance(params, list):
        return write(request, sql, params, bounds, without_undo=without_undo)
    series = ParamsList(request, params)
    try:
        return write(request, sql, params[0], bounds, without_undo=without_undo, series=series)
    except (InvalidArgument, SqlError, TooLarge) as error:
        series.place(error)
        raise


class _Params(Argument):
    """An object, or a list of them."""

    def read(self, given: Any) -> Any:
        is_list = given.lstrip().startswith("[") if isinstance(given, str) else isinstance(given, list)
        if not is_list:
            return super().read(given)
        objects = Argument(self.name, "array", self.description).read(given)
        if not objects or not all(isinstance(each, dict) for each in objects):
            raise InvalidArgument("A list in params must hold one or more JSON objects.", self.description)
        return objects


def _adapted(tool: Tool, settings: Settings) -> Tool:
    """Without --undo-dir the argument costs no tokens, and is still taken."""
    return replace(tool, arguments=[*tool.arguments, replace(WITHOUT_UNDO, listed=bool(settings.options.undo_dir))])


TOOL = Tool(
    "run_statement",
    "Run a SQL statement that writes, as one transaction.",
    [
        SQL,
        _Params("params", "object", f"{PARAMS.description}; a list of objects runs it once for each"),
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
