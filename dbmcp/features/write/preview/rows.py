"""Shows the captured rows of a dry run, with their masks."""

from collections.abc import Sequence
from typing import Any

from dbmcp.engine.writes import Change
from dbmcp.features.write.disclosure import Disclosure
from dbmcp.features.write.preview.capturing import Captured
from dbmcp.gate.request import Answer
from dbmcp.results.values import size, to_json
from dbmcp.system.secrets import HIDDEN

MAX_ROWS = 10
_MAX_VALUE_BYTES = 500


def shown_changes(captured: Captured, changes: Sequence[Change], disclosure: Disclosure) -> list[Answer]:
    masked = disclosure.masked(captured.relation, captured.columns)

    def shown(row: Sequence[Any] | None) -> Answer | None:
        if row is None:
            return None
        values = zip(captured.columns, row, strict=True)
        return {name: HIDDEN if name in masked else short(value) for name, value in values}

    return [{"before": shown(change.before), "after": shown(change.after)} for change in changes]


def short(value: Any) -> Any:
    shown = to_json(value, _MAX_VALUE_BYTES)
    if isinstance(value, bytes) or size(shown) <= 2 * _MAX_VALUE_BYTES:
        return shown
    return f"{str(value)[:_MAX_VALUE_BYTES]}... (cut)"
