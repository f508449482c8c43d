"""Where in a statement, or in the code that it ran, the server met an error."""

from collections.abc import Sequence

from psycopg.errors import Diagnostic

from dbmcp.plugin import Place, SqlError

FOR_ITS_COST = "EXPLAIN (FORMAT JSON, COSTS) "  # It stands before a statement, and is no part of its text.

_MAX_CONTEXT = 600
_SYNTAX_ERROR = "42601"


def place_of(position: int, parts: Sequence[str], fillers: Sequence[str]) -> Place | None:
    """`position` counts from 1 in the text that was sent: the caller's `parts`, with a filler between each two."""
    offset = position - 1
    for part, filler in zip(parts, [*fillers, " "], strict=True):
        if 0 <= offset < len(part) + len(filler):
            return Place(part[:offset].removeprefix(FOR_ITS_COST), part[offset:])
        offset -= len(part) + len(filler)
    return None


def add_place(error: SqlError, diagnosis: Diagnostic, place: Place | None) -> None:
    """Adds what psql prints under the message."""
    context = diagnosis.context or ""
    is_in_code = "function" in context
    has_own_hint = error.hint != error.default_hint
    if is_in_code:
        if diagnosis.internal_query:
            error.message += f"\nQUERY: {_shortened(diagnosis.internal_query)}"
        error.message += f"\nCONTEXT: {_shortened(context)}"
    if not has_own_hint:
        if is_in_code:
            error.hint = "It arose in the code that CONTEXT names. Check what that code does with these values."
        elif diagnosis.sqlstate == _SYNTAX_ERROR:
            error.hint = "Correct the statement's syntax."
    # In a single line, the name that any other error quotes is enough.
    if place and (diagnosis.sqlstate == _SYNTAX_ERROR or "\n" in place.before + place.after):
        error.place = place


def _shortened(text: str) -> str:
    """The innermost call comes first, and the outermost last."""
    half = _MAX_CONTEXT // 2
    return text if len(text) <= _MAX_CONTEXT else f"{text[:half]} ... {text[-half:]}"
