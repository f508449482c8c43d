"""A driver's values become JSON that says exactly what the database holds."""

import base64
import datetime
import math
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import partial
from itertools import chain, repeat
from operator import is_
from typing import Any

import orjson

MAX_SAFE_INTEGER = 2**53 - 1
MAX_BINARY_BYTES = 4096

_STRING_OR_SPACE = re.compile(r'("(?:[^"\\]++|\\.)*+")|\s++')
_LEAVE_TO_CONVERT = (
    orjson.OPT_STRICT_INTEGER
    | orjson.OPT_PASSTHROUGH_SUBCLASS
    | orjson.OPT_PASSTHROUGH_DATETIME
    | orjson.OPT_PASSTHROUGH_DATACLASS
)
_MAY_HOLD_NAN = frozenset({float, list, tuple, dict})


class JsonText(str):
    """A JSON document as the engine wrote it. It is nested without being parsed, so its numbers keep their digits."""

    __slots__ = ()


def to_json(value: Any, max_binary: int | None = MAX_BINARY_BYTES) -> Any:
    kind = type(value)
    if kind is int:
        return value if -MAX_SAFE_INTEGER <= value <= MAX_SAFE_INTEGER else str(value)
    if kind is str or kind is bool or value is None:
        return value
    if kind is float:
        return value if math.isfinite(value) else str(Decimal(value))
    if kind is JsonText:
        return orjson.Fragment(_STRING_OR_SPACE.sub(r"\1", value))
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, bytes | bytearray | memoryview):
        return binary(value, max_binary)
    if isinstance(value, list | tuple):
        return [to_json(item, max_binary) for item in value]
    if isinstance(value, dict):
        return {str(to_json(key)): to_json(item, max_binary) for key, item in value.items()}
    return str(value)


def encode_rows(
    rows: Sequence[Sequence[Any]], names: Sequence[str] | None, max_binary: int | None = MAX_BINARY_BYTES
) -> bytes:
    """JSON objects with these names, or arrays, with commas between them. orjson takes the plain values by itself."""

    def shaped(rows: Iterable[Sequence[Any]]) -> list[Any]:
        return list(map(tuple, rows) if names is None else map(dict, map(zip, repeat(names), rows)))

    convert = partial(to_json, max_binary=max_binary)
    try:
        encoded = orjson.dumps(shaped(rows), convert, _LEAVE_TO_CONVERT)
        if not _may_have_lost_a_float(rows, encoded):
            return encoded[1:-1]
    except TypeError:  # A large integer, or a key that is not text.
        pass
    return orjson.dumps(shaped(list(map(convert, row)) for row in rows))[1:-1]


def _may_have_lost_a_float(rows: Sequence[Sequence[Any]], encoded: bytes) -> bool:
    """orjson writes NaN and the infinities as null."""
    nulls = encoded.count(b"null")
    if not nulls or nulls == sum(map(is_, chain.from_iterable(rows), repeat(None))):
        return False
    return not _MAY_HOLD_NAN.isdisjoint(map(type, chain.from_iterable(rows)))


def binary(value: bytes | bytearray | memoryview, limit: int | None) -> dict[str, Any]:
    shown = {"base64": base64.b64encode(value[:limit]).decode(), "bytes": len(value)}
    return shown | {"truncated": True} if limit is not None and len(value) > limit else shown


def text_or_bytes(raw: bytes) -> str | bytes:
    """For text columns that the engine does not validate: what is not UTF-8 is shown as the bytes that it is."""
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw


def size(answer: Any) -> int:
    return len(orjson.dumps(answer))


def unique_names(names: list[str]) -> list[str]:
    """`name`, `name_2`, and so on, never taking a name that another column really has."""
    taken = set(names)
    if len(taken) == len(names):
        return names
    last_suffix: dict[str, int] = {}
    unique = []
    for name in names:
        candidate = name
        if name in last_suffix:
            while candidate in taken:
                last_suffix[name] += 1
                candidate = f"{name}_{last_suffix[name]}"
            taken.add(candidate)
        last_suffix.setdefault(name, 1)
        unique.append(candidate)
    return unique
