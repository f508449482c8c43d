"""Reads ClickHouse's TabSeparated format, which keeps every digit and byte, and needs no setting of the session."""

import re
from collections.abc import Callable, Iterator
from datetime import date, datetime, tzinfo
from decimal import Decimal
from functools import partial
from itertools import repeat
from typing import Any
from zoneinfo import ZoneInfo

from dbmcp.plugin import JsonText, text_or_bytes

from .types import Type, element, parsed

Reader = Callable[[bytes], Any]

_ESCAPE = re.compile(rb"\\(.)", re.DOTALL)
_ESCAPED = {b"0": b"\0", b"a": b"\a", b"b": b"\b", b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t", b"v": b"\v"}
_LITERAL_PIECE = re.compile(rb"'(?:[^'\\]|\\.)*+'|[\[\](){}]|[^'\[\](){},:]++", re.DOTALL)
_FRACTION = re.compile(r"\.\d+")
_GEOMETRIES = {
    "Point": "Tuple(Float64, Float64)",
    "Ring": "Array(Point)",
    "LineString": "Array(Point)",
    "MultiPoint": "Array(Point)",
    "MultiLineString": "Array(Ring)",
    "Polygon": "Array(Ring)",
    "MultiPolygon": "Array(Polygon)",
}
_CONTAINERS = ("Array", "Tuple", "Map", "Nested", *_GEOMETRIES)


def field_reader(type_name: str, server_zone: tzinfo) -> Reader:
    """For one field of a line."""
    kind = parsed(type_name)
    if kind.name in _CONTAINERS:
        read_nested = _nested_reader(type_name, server_zone)
        return lambda field: None if field == rb"\N" else read_nested(_literal(field))
    read = _scalar_reader(kind, server_zone)
    return lambda field: None if field == rb"\N" else read(unescape(field))


def unescape(field: bytes) -> bytes:
    if b"\\" not in field:
        return field
    return _ESCAPE.sub(lambda found: _ESCAPED.get(found[1], found[1]), field)


def _scalar_reader(kind: Type, server_zone: tzinfo) -> Reader:
    if re.fullmatch(r"U?Int\d+|Interval\w+", kind.name):
        return int
    if kind.name in ("Float32", "Float64", "BFloat16"):
        return float
    if kind.name == "Decimal":
        return partial(_decimal, int(kind.arguments[1]))
    if kind.name in ("DateTime", "DateTime64"):
        zones = [ZoneInfo(each.strip("'")) for each in kind.arguments if each.startswith("'")]
        return partial(_moment, zones[0] if zones else server_zone)
    readers: dict[str, Reader] = {
        "Bool": lambda raw: raw == b"true",
        "Date": _day,
        "Date32": _day,
        "JSON": lambda raw: JsonText(raw.decode()),
        "AggregateFunction": bytes,
    }
    return readers.get(kind.name, text_or_bytes)


def _decimal(scale: int, raw: bytes) -> Decimal:
    """The engine leaves out the zeros at the end."""
    whole, _, fraction = raw.decode().partition(".")
    return Decimal(f"{whole}.{fraction.ljust(scale, '0')}")


def _day(raw: bytes) -> date | str:
    text = raw.decode()
    return text if text.startswith("0000") else date.fromisoformat(text)


def _moment(zone: tzinfo, raw: bytes) -> datetime | str:
    """It comes in UTC, or in its own zone where the login may change no setting. Nanoseconds stay in a text."""
    text = raw.decode()
    try:
        moment = datetime.fromisoformat(text)
        moment = moment.astimezone(zone) if moment.tzinfo else moment.replace(tzinfo=zone)
    except (ValueError, OverflowError):  # Beyond Python's years.
        return text
    fraction = _FRACTION.search(text)
    if fraction and fraction[0][7:].strip("0"):
        return _FRACTION.sub(fraction[0], moment.isoformat(timespec="microseconds"))
    return moment


def _literal(field: bytes) -> Any:
    """An array, a tuple or a map, as lists of its pieces. A map's keys and values take turns."""
    open_lists: list[list[Any]] = [[]]
    for piece in _LITERAL_PIECE.findall(field):
        if piece in (b"[", b"(", b"{"):
            open_lists.append([])
        elif piece in (b"]", b")", b"}"):
            finished = open_lists.pop()
            open_lists[-1].append(finished)
        else:
            open_lists[-1].append(piece)
    return open_lists[0][0]


def _nested_reader(type_name: str, server_zone: tzinfo) -> Callable[[Any], Any]:
    kind = parsed(_GEOMETRIES.get(type_name, type_name))
    if kind.name == "Nested":
        kind = parsed(f"Array(Tuple({', '.join(kind.arguments)}))")
    if kind.name not in _CONTAINERS:
        return partial(_piece, _scalar_reader(kind, server_zone))
    elements = [element(each) for each in kind.arguments]
    names = [name for name, _ in elements if name]
    readers = [_nested_reader(inner, server_zone) for _, inner in elements]

    def read(pieces: Any) -> Any:
        if pieces == b"NULL":
            return None
        if kind.name == "Map":
            return _map(list(map(readers[0], pieces[::2])), list(map(readers[1], pieces[1::2])))
        each: Iterator[Callable[[Any], Any]] = repeat(readers[0]) if kind.name == "Array" else iter(readers)
        values = [reader(piece) for piece, reader in zip(pieces, each, strict=False)]
        return dict(zip(names, values, strict=True)) if names else values

    return read


def _piece(read: Reader, piece: Any) -> Any:
    if isinstance(piece, list):  # In a Dynamic or a Variant, whose type says nothing of it.
        return [_piece(read, each) for each in piece]
    if piece == b"NULL":
        return None
    return read(unescape(piece[1:-1]) if piece.startswith(b"'") else piece)


def _map(keys: list[Any], values: list[Any]) -> Any:
    """A map may repeat a key, or have keys that JSON cannot hold. It is then a list of pairs."""
    pairs = list(zip(keys, values, strict=True))
    has_plain_keys = not any(isinstance(key, list | dict | bytes) for key in keys)
    if has_plain_keys and len(set(keys)) == len(keys):
        return dict(pairs)
    return [list(pair) for pair in pairs]
