"""Turns one value into the form that its column takes, or says why the column would change it."""

import json
import math
import re
from collections.abc import Callable
from ctypes import c_float
from datetime import date, time
from decimal import Decimal
from typing import Any

from dbmcp.engine.loading import Capacity, Kind, Unfit
from dbmcp.results.typed import as_text, declared_kind
from dbmcp.results.values import JsonText

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,4})?|NaN|-?Infinity", re.ASCII)
_LEADING_ZERO = re.compile(r"[+-]?0\d")
_DAY = r"(?P<day>\d{4}-\d\d-\d\d)"
_CLOCK = r"(?P<clock>\d\d:\d\d)(?:(?P<seconds>:\d\d)(?:\.(?P<fraction>\d+))?)?(?P<zone>Z|[+-]\d\d(?::\d\d){0,2})?"
_TIME = re.compile(_CLOCK, re.ASCII)
_MOMENT = re.compile(rf"{_DAY}(?:[T ]{_CLOCK})?", re.ASCII)
_SECONDS_FRACTION = re.compile(r":\d\d\.(\d+)")
_SPECIAL_ZONE = re.compile(r":\d\d(\.\d+)?[+-]\d\d")
_PADDED_TYPES = re.compile(r"(n?char|character|bpchar)(\(\d+\))?")
_TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(("false", "f", "no", "n", "0"), False)


def fitted(value: Any, capacity: Capacity, source_type: str) -> Any:
    """Raises Unfit. `source_type` is the name of the type that the result has the value in."""
    if value is None:
        if not capacity.takes_null:
            raise Unfit("is not allowed, as the column is NOT NULL")
        return None
    if capacity.takes_only not in ("", source_type):
        raise Unfit("is of another type, and its parts cannot be checked")
    result = _FITTERS[capacity.kind](value, capacity, source_type)
    return capacity.adjust(result) if capacity.adjust else result


def as_number(value: Any, source_type: str) -> Decimal:
    """A float stands for the shortest decimal that gives it, which is how every answer shows it."""
    if isinstance(value, int | Decimal):
        return Decimal(value)
    if isinstance(value, float):
        return Decimal(repr(value))
    if not isinstance(value, str) or not _NUMBER.fullmatch(value):
        raise Unfit("is not a number")
    if _LEADING_ZERO.match(value) and declared_kind(source_type) is str:
        raise Unfit("would lose its leading zeros")
    return Decimal(value)


def places_of(number: Decimal) -> int:
    """How many digits it needs after the point. Below 0 for a number that ends in zeros."""
    _, digits, exponent = number.as_tuple()
    zeros = len(digits) - len(bytes(digits).rstrip(b"\0"))
    return -int(exponent) - zeros if number else 0


def _special_number(number: Decimal, capacity: Capacity) -> str:
    if not re.fullmatch(capacity.specials, str(number)):
        raise Unfit("is not a finite number")
    return str(number)


def _integer(value: Any, capacity: Capacity, source_type: str) -> int:
    number = as_number(value, source_type)
    if not number.is_finite():
        raise Unfit("is not a finite number")
    if places_of(number) > 0:
        raise Unfit("would be rounded")
    if capacity.range and not capacity.range[0] <= number <= capacity.range[1]:
        raise Unfit("is out of range")
    return int(number)


def _decimal(value: Any, capacity: Capacity, source_type: str) -> str:
    number = as_number(value, source_type)
    if not number.is_finite():
        return _special_number(number, capacity)
    _check_places(number, capacity)
    if number and capacity.precision and number.adjusted() >= capacity.precision - (capacity.scale or 0):
        raise Unfit("is out of range")
    return format(number, "f" if capacity.scale is None else f".{max(capacity.scale, 0)}f")


def _check_places(number: Decimal, capacity: Capacity) -> None:
    if number and capacity.scale is not None and places_of(number) > capacity.scale:
        raise Unfit("would be rounded")


def _float(value: Any, capacity: Capacity, source_type: str) -> float:
    number = as_number(value, source_type)
    if not number.is_finite():
        return float(_special_number(number, capacity))
    _check_places(number, capacity)
    nearest = float(number)
    stored = _as_short_float(nearest) if capacity.precision == 32 else nearest
    if math.isinf(stored):
        raise Unfit("is out of range")
    if Decimal(repr(stored)) != number:
        raise Unfit("would be rounded")
    return nearest


def _as_short_float(value: float) -> float:
    """As it is read back from 32 bits: with the fewest digits that give them."""
    stored = c_float(value).value
    shortened = (float(f"{stored:.{digits}g}") for digits in range(1, 10))
    return next((each for each in shortened if c_float(each).value == stored), stored)


def _boolean(value: Any, capacity: Capacity, source_type: str) -> bool:
    truth = _TRUTHS.get(str(value).lower().removesuffix(".0"))
    if truth is None:
        raise Unfit("is neither true nor false")
    return truth


def _as_text(value: Any) -> str:
    if isinstance(value, bytes):
        raise Unfit("is binary, and not text")
    return as_text(value)


def _text(value: Any, capacity: Capacity, source_type: str) -> str:
    text = _as_text(value)
    if capacity.is_padded and text.endswith(" "):
        if not _PADDED_TYPES.fullmatch(source_type):
            raise Unfit("would lose the spaces at its end")
        text = text.rstrip(" ")
    if capacity.length is not None and len(text) > capacity.length:
        raise Unfit(f"has {len(text):,} characters, and would be cut")
    _check_bytes(text.encode(errors="replace"), capacity)
    if "\0" in text and not capacity.holds_nul:
        raise Unfit("has a NUL character, which the engine's text cannot hold")
    return text


def _check_bytes(data: bytes, capacity: Capacity) -> None:
    if capacity.max_bytes is not None and len(data) > capacity.max_bytes:
        raise Unfit(f"has {len(data):,} bytes, and would be cut")


def _binary(value: Any, capacity: Capacity, source_type: str) -> bytes:
    data = value if isinstance(value, bytes) else as_text(value).encode()
    _check_bytes(data, capacity)
    if capacity.is_padded and len(data) != capacity.max_bytes:
        raise Unfit("would be padded with zeros")
    return data


def _check_fraction(fraction: str, capacity: Capacity) -> None:
    if capacity.scale is not None and len(fraction.rstrip("0")) > capacity.scale:
        raise Unfit("would be rounded")


def _check_zone(has_zone: bool, capacity: Capacity) -> None:
    if has_zone and not capacity.is_zoned:
        raise Unfit("would lose its time zone")


def _special_moment(text: str, capacity: Capacity, form: str) -> str:
    if not capacity.specials or not re.fullmatch(capacity.specials, text):
        raise Unfit(f"is no valid {capacity.kind} of the form {form}")
    _check_zone(bool(_SPECIAL_ZONE.search(text)), capacity)
    return _other(text, capacity, "")


def _valid_match(form: re.Pattern[str], text: str) -> dict[str, str] | None:
    """Its parts, of which those that it lacks are empty."""
    found = form.fullmatch(text)
    if not found:
        return None
    parts = found.groupdict("")
    try:
        if "day" in parts:
            date.fromisoformat(parts["day"])
        if parts["clock"]:
            time.fromisoformat(parts["clock"] + parts["seconds"] + parts["zone"])
    except ValueError:
        return None
    return parts


def _clock(parts: dict[str, str], capacity: Capacity) -> str:
    _check_fraction(parts["fraction"], capacity)
    _check_zone(bool(parts["zone"]), capacity)
    fraction = f".{parts['fraction']}".rstrip("0").rstrip(".")
    return f"{parts['clock'] or '00:00'}{parts['seconds'] or ':00'}{fraction}{parts['zone'].replace('Z', '+00:00')}"


def _date(value: Any, capacity: Capacity, source_type: str) -> str:
    text = _as_text(value)
    parts = _valid_match(_MOMENT, text)
    if not parts:
        return _special_moment(text, capacity, "2024-12-31")
    if _clock(parts, capacity) != "00:00:00":
        raise Unfit("would lose its time of day")
    return parts["day"]


def _time(value: Any, capacity: Capacity, source_type: str) -> str:
    text = _as_text(value)
    parts = _valid_match(_TIME, text)
    return _clock(parts, capacity) if parts else _special_moment(text, capacity, "23:59:59")


def _timestamp(value: Any, capacity: Capacity, source_type: str) -> str:
    text = _as_text(value)
    parts = _valid_match(_MOMENT, text)
    if not parts:
        return _special_moment(text, capacity, "2024-12-31 23:59:59")
    return f"{parts['day']}T{_clock(parts, capacity)}"


def _json(value: Any, capacity: Capacity, source_type: str) -> str:
    text = _as_text(value)
    if isinstance(value, JsonText | list | dict):
        return text
    try:
        json.loads(text, parse_int=str, parse_constant=int)  # NaN is no JSON, and no int.
    except (ValueError, RecursionError):
        raise Unfit("is not JSON") from None
    return text


def _array(value: Any, capacity: Capacity, source_type: str) -> Any:
    assert capacity.item
    if isinstance(value, str) and source_type.endswith("]"):  # The engine's text of one that no list can stand for.
        return _whole_array_text(value, capacity.item)
    if isinstance(value, str):
        value = _parsed_list(value)
    if not isinstance(value, list | tuple):
        raise Unfit("is not a list")
    item_type = source_type.removesuffix("[]")
    return [_item(item, capacity, item_type) for item in value]


def _item(item: Any, capacity: Capacity, item_type: str) -> Any:
    assert capacity.item
    if isinstance(item, list | tuple) and capacity.item.kind not in ("array", "json"):  # A further dimension.
        return _array(item, capacity, item_type)
    return fitted(item, capacity.item, item_type)


def _whole_array_text(text: str, item: Capacity) -> str:
    if (item.precision, item.length) != (None, None) or item.kind not in ("integer", "decimal", "text", "other"):
        raise Unfit("is not a plain list, so its items cannot be checked")
    return text


def _parsed_list(text: str) -> Any:
    try:
        return json.loads(text, parse_float=Decimal)
    except (ValueError, RecursionError):
        return None


def _other(value: Any, capacity: Capacity, source_type: str) -> str:
    """The engine reads the text, and rejects what is none of its type. But it would round a time inside it."""
    text = _text(value, capacity, source_type)
    for fraction in _SECONDS_FRACTION.findall(text):
        _check_fraction(fraction, capacity)
    return text


def _any(value: Any, capacity: Capacity, source_type: str) -> Any:
    if isinstance(value, int | float | bytes | Decimal):
        return value
    if declared_kind(source_type) is Decimal and isinstance(value, str) and _NUMBER.fullmatch(value):
        return Decimal(value)
    return as_text(value)


_FITTERS: dict[Kind, Callable[[Any, Capacity, str], Any]] = {
    "integer": _integer,
    "decimal": _decimal,
    "float": _float,
    "boolean": _boolean,
    "text": _text,
    "binary": _binary,
    "date": _date,
    "time": _time,
    "timestamp": _timestamp,
    "json": _json,
    "array": _array,
    "other": _other,
    "any": _any,
}
