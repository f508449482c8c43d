"""Dates and times as people write them. The order of day and month is taken only from a value that proves it."""

import re
from collections.abc import Collection, Iterator

from .reading import CELL, Reading

_DAY = "(?:0?[1-9]|[12][0-9]|3[01])"
_MONTH = "(?:0?[1-9]|1[0-2])"
_YEAR = "[0-9]{4}"
_MONTHS = "January February March April May June July August September October November December".split()
_CLOCK = "(?:[01]?[0-9]|2[0-3]):[0-5][0-9]"
_TIME = _CLOCK + "(?::[0-5][0-9](?:[.][0-9]{1,6})?)?"
_TIME_OF_HALF_DAY = _MONTH + ":[0-5][0-9](?::[0-5][0-9])? [AaPp][Mm]"
_TIME_FORMATS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_PARTS = {
    "%d": _DAY,
    "%m": _MONTH,
    "%Y": _YEAR,
    "%b": f"(?i:{'|'.join(month[:3] for month in _MONTHS)})",
    "%B": f"(?i:{'|'.join(_MONTHS)})",
    ".": "[.]",
}
_FORMATS = (
    *(mark.join(order) for mark in "/.-" for order in (("%d", "%m", "%Y"), ("%m", "%d", "%Y"))),
    *("%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y"),
)
_HAS_YEAR_OR_TIME = re.compile("[0-9]{4}|:[0-9]{2}[: ]")

DURATION = Reading("INTERVAL", "-?[0-9]{1,9}:[0-5][0-9]:[0-5][0-9](?:[.][0-9]{1,6})?", f"TRY_CAST({CELL} AS INTERVAL)")


def _iso_readings() -> Iterator[Reading]:
    date = f"{_YEAR}-{_MONTH}-{_DAY}"
    seconds = f"{_CLOCK}:[0-5][0-9]"
    patterns = {
        "DATE": date,
        "TIMESTAMP": f"{date}(?:[ T]{_TIME})?",
        "TIMESTAMP_NS": f"{date}(?:[ T]{seconds}(?:[.][0-9]{{1,9}})?)?",
        "TIMESTAMPTZ": f"{date}[ T]{_TIME}(?:Z|[-+][0-9]{{2}}(?::?[0-9]{{2}})?)",
        "TIME": f"{seconds}(?:[.][0-9]{{1,6}})?",
    }
    for kind, pattern in patterns.items():
        shown = "TIMESTAMP WITH TIME ZONE" if kind == "TIMESTAMPTZ" else kind
        yield Reading(shown, pattern, f"TRY_CAST({CELL} AS {kind})", None if kind == "TIME" else ("dateOrder", "YMD"))
    half_day = f"CAST(try_strptime(trim({CELL}), ['%I:%M %p', '%I:%M:%S %p']) AS TIME)"
    yield Reading("TIME", _TIME_OF_HALF_DAY, half_day)
    yield DURATION


def _readings_in(spelling: str) -> Iterator[Reading]:
    pattern = re.sub(r"%.|\.", lambda part: _PARTS[part[0]], spelling)
    order = ("dateOrder", "".join(re.findall("%(.)", spelling)).upper().replace("B", "M"))
    yield Reading("DATE", pattern, f"CAST(try_strptime(trim({CELL}), '{spelling}') AS DATE)", order)
    formats = ", ".join(f"'{spelling}{time}'" for time in _TIME_FORMATS)
    pattern += f"(?: (?:{_TIME}|{_TIME_OF_HALF_DAY}))?"
    yield Reading("TIMESTAMP", pattern, f"try_strptime(trim({CELL}), [{formats}])", order)


_READINGS = [*_iso_readings(), *(reading for spelling in _FORMATS for reading in _readings_in(spelling))]


def date_readings(texts: Collection[str], order: str) -> list[Reading]:
    """The one reading that fits all the texts, or two if day and month could be either way round."""
    if not all(map(_HAS_YEAR_OR_TIME.search, texts)):
        return []
    fitting = (reading for reading in _READINGS if all(map(re.compile(reading.pattern).fullmatch, texts)))
    first = next(fitting, None)
    if first is None:
        return []
    if not _could_be_turned(first):
        return [first]
    both = [first, *(reading for reading in fitting if reading.type == first.type)]
    return [reading for reading in both if reading.assumes == ("dateOrder", order)] or both


def _could_be_turned(reading: Reading) -> bool:
    """Whether its day and month are numbers that could stand either way round."""
    has_both = "%d" in reading.value and "%m" in reading.value
    return has_both and reading.assumes != ("dateOrder", "YMD")
