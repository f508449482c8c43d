"""undo: lists the caller's recorded writes, or puts the rows of one back."""

from collections.abc import Mapping
from typing import Any

from dbmcp.gate.arguments import Argument
from dbmcp.gate.request import Answer, Request
from dbmcp.gate.tool import Tool
from dbmcp.settings.modes import Mode


def _record_id(arguments: Mapping[str, Any]) -> str:
    """Some clients send the word null for an argument that they leave out."""
    given = (arguments["id"] or "").strip().lower()
    return "" if given == "null" else given


def undo(request: Request) -> Answer:
    from dbmcp.features.write.undo import undoing

    return undoing.undo(request, _record_id(request.arguments), dry_run=bool(request.arguments["dry_run"]))


TOOL = Tool(
    "undo",
    "Put back the rows of a committed write. Without an id, list your writes.",
    [
        Argument("id", "string", "A write's undoId"),
        Argument("dry_run", "boolean", "Try it, then roll back", is_safeguard=True),
    ],
    undo,
    changes="data",
    needs=Mode.READWRITE,
    is_enabled=lambda settings, caller: settings.options.undo_dir is not None,
    only_looks=lambda arguments: not _record_id(arguments),
)
