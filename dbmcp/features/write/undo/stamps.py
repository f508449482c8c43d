"""Tells which of the values that triggers give a restored row are harmless: those that only say it was modified."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from dbmcp.engine.changes.model import Field

_MODIFICATION = re.compile(
    r"(?i)((row|record|last|date|time|sys)_?)*(updated?|modified|modification|changed|edited|upd|mod)"
    r"(_?(at|on|by|user|time|date|datetime|timestamp|ts|dt|utc|id))*|mtime"
)
_REVISION = re.compile(r"(?i)((row|record|lock)_?)?(version|revision|rev)(_?(no|nr|number))?")
_ZONE_STEP_SECONDS = 900
_FARTHEST_ZONE_SECONDS = 14 * 3600
_SLACK_SECONDS = 2  # A column may round its time.
_UNITS_PER_SECOND = (1, 1_000, 1_000_000)


class Period(NamedTuple):
    """When the undo ran, in seconds since 1970 on the engine's clock."""

    start: float
    end: float

    def holds(self, moment: float) -> bool:
        """In any time zone."""
        start, end = self.start - _SLACK_SECONDS, self.end + _SLACK_SECONDS
        if abs(moment - start) > _FARTHEST_ZONE_SECONDS + end - start:
            return False
        return (moment - start) % _ZONE_STEP_SECONDS <= end - start


class Stamps:
    """For one table."""

    def __init__(self, bodies: Sequence[str | None]) -> None:
        """`bodies` are those of its triggers, with None for one that cannot be read."""
        self._is_unread = not all(bodies)
        self._text = " ".join(filter(None, bodies))

    def is_stamp(self, column: Field) -> bool:
        """Whether it says when or by whom a row was last modified, or counts its edits."""
        name = re.escape(column.name)
        if not self._is_unread and not re.search(rf"(?i)(?<!\w){name}(?!\w)", self._text):
            return False
        if _MODIFICATION.fullmatch(column.name):
            return True
        counts_edits = rf"(?i)(?<!\w){name}\W?\s*:?=\s*(coalesce\s*\(\s*)?old\.\W?{name}\W?(\s*,\s*0\s*\))?\s*\+\s*1\b"
        is_revision = _REVISION.fullmatch(column.name) and re.search("int|num|dec|serial", column.type)
        return bool(is_revision or re.search(counts_edits, self._text))

    def is_modification_time(self, column: Field, value: Any, period: Period, *, was_inserted: bool) -> bool:
        """Of a value that an UPDATE of nothing else has failed to set back, whatever its column is called.

        In a row that was inserted again, it may be a time of creation, which a trigger keeps from being changed.
        """
        may_be_kept = self._is_unread or re.search(rf"(?i)\bold\.\W?{re.escape(column.name)}(?!\w)", self._text)
        if was_inserted and may_be_kept:
            return False
        return any(period.holds(moment) for moment in _moments(value))


def _moments(value: Any) -> list[float]:
    """What it may stand for, in seconds since 1970."""
    try:
        return [float(value) / unit for unit in _UNITS_PER_SECOND]
    except (TypeError, ValueError):
        pass
    try:
        moment = datetime.fromisoformat(value)
    except (TypeError, ValueError):
        return []
    return [moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()]
