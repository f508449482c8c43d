"""show_result: a whole result for the person, as a chart and as a page."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from dbmcp.checks.checking import with_checks
from dbmcp.errors import DbmcpError, InvalidArgument, Refused, Unavailable
from dbmcp.gate.answers import with_messages
from dbmcp.gate.arguments import PARAMS, SQL, Argument
from dbmcp.gate.export_folder import folder_of
from dbmcp.gate.request import Answer, Request
from dbmcp.gate.selection import within_selection
from dbmcp.gate.tool import Illustrated, Image, Tool
from dbmcp.kept.whole import RESULT, WholeResult, whole_result
from dbmcp.results.export import Export
from dbmcp.settings.model import Settings

if TYPE_CHECKING:
    from dbmcp.features.charts.shaping import Chart

PAGE_URI = "ui://dbmcp/result"

_ANSWER_PIXELS = 1280
_SAVED_PIXELS = 1920
_ROWS_PER_CHECK = 1000
_WINDOW_ROWS = 150
_WINDOW_MS = 5000  # After this, or half of the call's time, the page is told to ask again.
_FILE = Argument("file", "string", "Also save it: a new name that ends in .png or .svg")
# What the page may ask for in the argument `window`. A model has no use for it, so it is not listed.
_WINDOW = (
    Argument("filter", "string", default=""),
    Argument("sort", "integer", minimum=0),
    Argument("descending", "boolean", default=False),
    Argument("after", "integer", minimum=0),
    Argument("download", "boolean", default=False),
    Argument("start", "integer", minimum=0),
    Argument("best", "array", default=(), items="integer"),
    Argument("matched", "integer", default=0, minimum=0),
    Argument("skipped", "integer", default=0, minimum=0),
)
_NO_PICTURE = "Only a client with MCP Apps shows a table. run_query gives the rows."
_LACKS_GLYPHS = "No installed font has some of the characters, which show as boxes. Install one, such as Noto Sans CJK."


def show_result(request: Request) -> Answer | Illustrated:
    arguments = request.arguments
    if arguments["window"] is not None:
        return _window(request, arguments["window"])
    export = _export(request, arguments["file"]) if arguments["file"] else None
    result = whole_result(request)
    try:
        answer, images, _ = _presented(request, result, export)
    except DbmcpError as error:
        error.fields["result"] = result.name  # The page still shows its rows, and a second try needs no query.
        raise
    answer = with_checks(request, answer, result.checks)
    return Illustrated(with_messages(request, answer, result.remarks, request.answer_bytes), images)


def _rows(request: Request, result: WholeResult, offset: int = 0) -> Iterator[Sequence[Any]]:
    """No engine holds this work to the call's deadline."""
    for count, row in enumerate(result.rows(offset)):
        if not count % _ROWS_PER_CHECK:
            request.call.check_deadline()
        yield row


def _window(request: Request, given: Mapping[str, Any]) -> Answer:
    from dbmcp.features.charts.browsing import Position, View

    asked = {each.name: each.default for each in _WINDOW}
    asked |= {each.name: each.read(given[each.name]) for each in _WINDOW if given.get(each.name) is not None}
    result = whole_result(request)
    pause_at = time.monotonic() + min(_WINDOW_MS, request.call.remaining_ms() / 2) / 1000
    view = View(
        result.columns,
        partial(_rows, request, result),
        result.row_count,
        result.masked,
        filter=asked["filter"],
        sort=asked["sort"],
        descending=asked["descending"],
        should_pause=lambda: time.monotonic() >= pause_at,
    )
    position = Position(*(asked[name] for name in Position._fields))
    if asked["download"]:
        return view.download(position, request.answer_bytes)
    return view.window(position, min(_WINDOW_ROWS, request.options.max_rows), request.answer_bytes)


def _presented(request: Request, result: WholeResult, export: Export | None) -> Illustrated:
    from dbmcp.features.charts.choosing import choose
    from dbmcp.features.charts.shaping import shape
    from dbmcp.features.charts.table import Table

    arguments = request.arguments
    table = Table(result.columns, partial(_rows, request, result), result.row_count, result.masked)
    choice = choose(table, arguments["chart"], arguments["x"], arguments["y"], arguments["series"])
    answer: Answer = {
        "chart": choice.chart,
        "x": choice.x and choice.x.name,
        "y": ", ".join(measure.name for measure in choice.y) or None,
    }
    if choice.series:
        answer["series"] = choice.series.name
    answer |= {"rowCount": result.row_count, "truncated": False, "result": result.name}
    if choice.chart != "table":
        return _illustrated(answer, shape(table, choice, arguments["title"]), export)
    if export:
        reason = "chart is table" if result.row_count else "the query gave no rows"
        raise InvalidArgument(f"There is no picture to save, as {reason}.", "Name a chart, or use export_query.")
    hint = _NO_PICTURE if result.row_count else "The query gave no rows to draw."
    return Illustrated(answer | {"hint": within_selection(hint, request.options)}, ())


def _export(request: Request, name: str) -> Export:
    if not request.options.export_dir:
        raise InvalidArgument("file needs an export folder.", "Leave it out, or start dbmcp with --export-dir.")
    if not request.caller.files:
        raise Refused("This token may not save files.", "Leave out file.")
    return Export(folder_of(request.caller, request.options.export_dir), name, (".png", ".svg"))


def _illustrated(answer: Answer, chart: "Chart", export: Export | None) -> Illustrated:
    try:
        from dbmcp.features.charts.drawing import draw
    except ImportError:
        raise Unavailable("A chart needs the extra charts.", "Run: pip install matplotlib") from None
    picture = draw(chart, "png", _ANSWER_PIXELS)
    if chart.notes:
        answer["note"] = " ".join(chart.notes)
    if picture.lacks_glyphs:
        answer["warning"] = _LACKS_GLYPHS
    if export:
        with export.opened() as file:
            file.write(draw(chart, export.path.suffix.lower()[1:], _SAVED_PIXELS).data)
        answer["path"] = str(export.path)
    return Illustrated(answer, [Image(picture.data, "image/png")])


def _with_file(tool: Tool, settings: Settings) -> Tool:
    if not settings.options.export_dir:
        return tool
    return replace(tool, arguments=[*tool.arguments[:-1], _FILE], changes="files")


TOOL = Tool(
    "show_result",
    "Show a query's result to the user as a chart or table. Omitted choices follow from the columns.",
    [
        replace(SQL, required=False),
        replace(PARAMS, description=""),  # run_query explains it.
        RESULT,
        Argument("chart", "string", choices=("table", "bar", "stacked", "line", "scatter", "pie", "histogram")),
        Argument("x", "string"),
        Argument("y", "string"),
        Argument("series", "string"),
        Argument("title", "string"),
        Argument("window", "object", listed=False),
        replace(_FILE, listed=False),
    ],
    show_result,
    page_uri=PAGE_URI,
    adapt=_with_file,
    takes_result=True,
)
