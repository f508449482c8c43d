"""How values cross between Python and PostgreSQL.

psycopg's own loaders raise on `infinity` and BC dates, turn 13 months into 395 days and round numbers in JSON. So
only numbers, booleans, bytea and arrays are loaded as such, and the rest keeps the server's text.
"""

import json
import math
import re
from decimal import Decimal
from functools import cache
from typing import Any

import psycopg
from psycopg.abc import AdaptContext, Buffer
from psycopg.adapt import AdaptersMap, Loader, RecursiveLoader
from psycopg.pq import Format
from psycopg.types import TypeInfo
from psycopg.types.array import register_array

from dbmcp.plugin import JsonText, as_written

_LOADED = ("bool", "int2", "int4", "int8", "oid", "float4", "float8", "bytea")
_ISO = re.compile(r"(?:(\d{4}-\d\d-\d\d) )?(\d\d:[\d:.]+)(?:([+-]\d\d)(:[\d:]+)?)?")
_INT4, _INT8, _NUMERIC, _BOOL, _TEXT = 23, 20, 1700, 16, 25


class _TimeLoader(Loader):
    def load(self, data: Buffer) -> str:
        text = str(data, "utf-8")
        if not (found := _ISO.fullmatch(text)):
            return text
        day, time, hours, minutes = found.groups()
        return (f"{day}T{time}" if day else time) + (hours + (minutes or ":00") if hours else "")


class _TimestampLoader(Loader):
    """The same as `_TimeLoader` in a third of the time, as there is no zone."""

    def load(self, data: Buffer) -> str:
        text = str(data, "utf-8")
        is_ordinary = text[4:5] == "-" and text[-1] != "C"  # It is not BC, and its year has four digits.
        return text.replace(" ", "T") if is_ordinary else text


class _JsonLoader(Loader):
    def load(self, data: Buffer) -> JsonText:
        return JsonText(data, "utf-8")


@cache
def _keeping_bounds(as_list: Any) -> type[Loader]:
    """An array that does not begin at 1, such as `[0:1]={7,8}`, keeps its text, as a list would lose that."""

    class ArrayLoader(RecursiveLoader):
        def __init__(self, oid: int, context: AdaptContext | None = None) -> None:
            super().__init__(oid, context)
            self._as_list, self._as_text = as_list(oid, self._tx).load, self._tx.get_loader(_TEXT, Format.TEXT).load

        def load(self, data: Buffer) -> Any:
            return self._as_text(data) if data[:1] == b"[" else self._as_list(data)

    return ArrayLoader


def _keep_bounds(adapters: AdaptersMap, array: int) -> None:
    adapters.register_loader(array, _keeping_bounds(adapters.get_loader(array, Format.TEXT)))


def exact_adapters() -> AdaptersMap:
    """psycopg's adapters, with each loader that would change a value replaced."""
    adapters = AdaptersMap(psycopg.adapters)
    text: Any = adapters.get_loader(_TEXT, Format.TEXT)
    for info in psycopg.adapters.types:
        if info.name not in _LOADED:
            adapters.register_loader(info.oid, text)
        if info.array_oid:
            _keep_bounds(adapters, info.array_oid)
    adapters.register_loader("timestamp", _TimestampLoader)
    for name in ("timestamptz", "timetz"):
        adapters.register_loader(name, _TimeLoader)
    for name in ("json", "jsonb"):
        adapters.register_loader(name, _JsonLoader)
    return adapters


def learn_array(adapters: AdaptersMap, oid: int, element: int) -> None:
    """Has an array type loaded as a list, with the loader of its `element` type."""
    # With no name, psycopg takes the new loader for its own ArrayLoader, which reads every element as text.
    register_array(TypeInfo("learned", element, oid), adapters)
    _keep_bounds(adapters, oid)


def parameter(value: Any) -> tuple[bytes | None, int]:
    """A value's text and type. Text goes untyped, like a quoted literal, so that it can be a date or a uuid."""
    if value is None:
        return None, 0
    if isinstance(value, bytes):
        return b"\\x" + value.hex().encode(), 0
    if isinstance(value, bool):
        return b"t" if value else b"f", _BOOL
    if isinstance(value, int | float):
        whole = isinstance(value, int) and abs(value) < 2**63
        return repr(value).encode(), (_INT4 if abs(value) < 2**31 else _INT8) if whole else _NUMERIC
    if isinstance(number := as_written(value), Decimal):
        return str(number).encode(), _NUMERIC
    return parameter_text(value).encode(), 0


def parameter_text(value: Any) -> str:
    """A parameter's text: a list as an array literal, and an object or a list of objects as JSON."""
    if isinstance(value, list) and not any(isinstance(item, dict) for item in value):
        return "{" + ",".join(_element(item) for item in value) + "}"
    return value if isinstance(value, str) else json_text(value)


def json_text(value: Any) -> str:
    """As json.dumps writes it, but a number keeps all its digits."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json_text(str(key))}: {json_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(json_text, value)) + "]"
    if isinstance(value, float) and math.isfinite(value):
        return repr(value)  # Of a number in a call's arguments, this is the text that was written.
    return str(value) if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=False)


def _element(item: Any) -> str:
    if item is None:
        return "NULL"
    text = parameter_text(item)
    return text if isinstance(item, list) else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
