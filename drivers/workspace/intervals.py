"""Intervals, which drivers give as text, in Arrow's type for them."""

import re
from typing import Any

import pyarrow

_INTERVAL = pyarrow.month_day_nano_interval()
# As DuckDB prints one, or PostgreSQL in its default style.
_FORM = re.compile(
    r"(?:(?P<years>-?\d+) years? ?)?(?:(?P<months>[-+]?\d+) mon(?:th)?s? ?)?(?:(?P<days>[-+]?\d+) days? ?)?"
    r"(?:(?P<sign>[-+]?)(?P<hours>\d{2,6}):(?P<minutes>\d\d):(?P<seconds>\d\d)(?:\.(?P<fraction>\d{1,6}))?)?"
)


def as_intervals(texts: Any) -> Any:
    """A column of Arrow's texts, which stays as it is unless each of them is an interval in that form."""
    try:
        chunks = [pyarrow.array(map(_parsed, chunk.to_pylist()), _INTERVAL) for chunk in texts.chunks]
    except ValueError:
        return texts
    return pyarrow.chunked_array(chunks, _INTERVAL)


def _parsed(text: str | None) -> tuple[int, int, int] | None:
    """The months, the days and the nanoseconds."""
    if text is None:
        return None
    found = _FORM.fullmatch(text)
    if not found:
        raise ValueError(text)
    parts = found.groupdict("0")
    seconds = int(parts["hours"]) * 3600 + int(parts["minutes"]) * 60 + int(parts["seconds"])
    nanoseconds = seconds * 10**9 + int(parts["fraction"].ljust(9, "0"))
    if parts["sign"] == "-":
        nanoseconds = -nanoseconds
    return int(parts["years"]) * 12 + int(parts["months"]), int(parts["days"]), nanoseconds
