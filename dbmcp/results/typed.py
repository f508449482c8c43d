"""Values with their own types, for files that keep types. Drivers give many of them as the engine's exact text."""

import base64
import re
import unicodedata
from collections.abc import Callable, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from functools import lru_cache
from itertools import filterfalse
from types import NoneType
from typing import Any, NamedTuple

import orjson

from dbmcp.results.values import JsonText, to_json

_STORABLE = frozenset({NoneType, bool, int, float, str, bytes, Decimal, date, datetime, time, JsonText, list, dict})
_SORTED_CHARACTERS = 256  # Some engines sort by the start of a long text alone.
_DECIMAL = re.compile(r"-?\d*\.?\d+")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_TIME = re.compile(r"\d\d:\d\d:\d\d(\.\d{1,6}0*)?")
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d{1,6}(\d{0,3}))?(?:[+-]\d\d:[\d:]+)?")
# By the name of a column's type. The first that fits holds.
_DECLARED: dict[type, re.Pattern[str]] = {
    list: re.compile(r".*\]\Z"),
    Decimal: re.compile(r"(numeric|decimal|number|decfloat)\b"),
    datetime: re.compile(r"timestamp|(small)?datetime"),
    date: re.compile(r"date\Z"),
    time: re.compile(r"time(tz|_ns)?\b"),
    int: re.compile(r"u?(tiny|small|medium|big|huge)?int(eger)?\b"),
    float: re.compile(r"(real|float|double)\b"),
    bool: re.compile(r"bool"),
    bytes: re.compile(r"(bytea|(tiny|medium|long)?blob|(var)?binary)\Z"),
}


class FineMoment(NamedTuple):
    """A timestamp with more digits than a datetime has."""

    moment: datetime
    nanoseconds: int


@lru_cache(maxsize=256)
def declared_kind(type_name: str) -> type:
    """The class of a column's values, as far as its type's name tells."""
    return next((kind for kind, pattern in _DECLARED.items() if pattern.match(type_name)), str)


def storable(values: Sequence[Any]) -> Sequence[Any]:
    """Without a client library's own classes."""
    if _STORABLE.issuperset(map(type, values)):
        return values
    return [value if type(value) in _STORABLE else _plain(value) for value in values]


def _plain(value: Any) -> Any:
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    return list(value) if isinstance(value, tuple) else to_json(value, None)


def typed(values: Sequence[Any], kind: type) -> Sequence[Any]:
    """A text that is no ordinary value of the kind, such as `infinity` or a date BC, stays as it is."""
    if not (read := _READERS.get(kind)):
        return values
    return [read(value) if type(value) is str else value for value in values]


def comparable(value: Any, kind: type) -> Any:
    """Equal for all values that an engine may sort as equal, whatever its collation."""
    (value,) = typed(storable([value]), kind)
    if isinstance(value, str):
        letters = unicodedata.normalize("NFKD", value[:_SORTED_CHARACTERS]).casefold().rstrip()
        return letters if letters.isascii() else "".join(filterfalse(unicodedata.combining, letters))
    return value if value == value else "NaN"


def as_text(value: Any) -> str:
    """As an answer shows it, but binary is bare base64, and nothing is cut."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    shown = to_json(value, None)
    return shown if isinstance(shown, str) else orjson.dumps(shown).decode()


def _reader(form: re.Pattern[str], parse: Callable[[str], Any]) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        try:
            if not (found := form.fullmatch(text)):
                return text
            if form is _MOMENT and found[1] and int(found[1]):
                return FineMoment(parse(text), int(found[1].ljust(3, "0")))
            return parse(text)
        except ValueError:  # Such as 0000-00-00 or 24:00:00.
            return text

    return read


_READERS: dict[type, Callable[[str], Any]] = {
    Decimal: _reader(_DECIMAL, Decimal),
    date: _reader(_DATE, date.fromisoformat),
    time: _reader(_TIME, time.fromisoformat),
    datetime: _reader(_MOMENT, datetime.fromisoformat),
}
