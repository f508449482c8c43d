"""Firebird's types: parameters that keep their own, and results that are exact."""

import re
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

from firebird.driver.types import SQLDataType

from dbmcp.plugin import Query

from ..dbapi import exact

_NO_CHARSET, _OCTETS = 0, 1
_TEXT_BLOB = 1
_MAX_VARCHAR = 8191
_MAX_DIGITS = 18
_BARE_MARKER_AFTER = re.compile(r"\b(first|skip|next|offset)\s*\Z", re.IGNORECASE)
_ISO_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d)T(\d\d:\d\d(?::\d\d(?:\.\d{1,4})?)?)(?:(?<=\.\d{4})0+)?([+-]\d\d:\d\d)?")
_TYPE_NAMES = {
    "TEXT": "char",
    "VARYING": "varchar",
    "SHORT": "smallint",
    "LONG": "integer",
    "INT64": "bigint",
    "DOUBLE": "double precision",
    "D_FLOAT": "double precision",
    "DEC16": "decfloat",
    "DEC34": "decfloat",
    "TIME_TZ": "time with time zone",
    "TIMESTAMP_TZ": "timestamp with time zone",
}
_STRINGS = (SQLDataType.TEXT, SQLDataType.VARYING)
_INTEGERS = (SQLDataType.SHORT, SQLDataType.LONG, SQLDataType.INT64, SQLDataType.INT128)


def with_markers(query: Query, charset: str, *, is_dialect_1: bool, may_write: bool) -> tuple[str, list[Any]]:
    """The SQL and its values. Most markers are cast, as a bare `?` takes its neighbour's type and could round 1.5."""
    sql, values = [query.parts[0]], []
    for value, part in zip(map(exact, query.positional_values()), query.parts[1:], strict=True):
        if value is None:
            sql += [" NULL ", part]
            continue
        if may_write and _fits_no_number(value):
            value = format(value, "f")  # The engine converts text without loss, or rejects it.
        kind = None if _BARE_MARKER_AFTER.search(sql[-1][-200:]) else _type_of(value, charset)
        if is_dialect_1 and kind and kind.startswith(("BIGINT", "NUMERIC")):
            # Such a database takes no cast to a 64-bit type, but gives a literal that type.
            sql += [f" ({Decimal(value):f}) ", part]
            continue
        sql += [f" CAST(? AS {kind}) " if kind else " ? ", part]
        values.append(value)
    return "".join(sql), values


def _fits_no_number(value: Any) -> bool:
    """Whether it has more digits than a NUMERIC, and a double would change them."""
    if not isinstance(value, Decimal) or _type_of(value, "") != "DOUBLE PRECISION":
        return False
    return Decimal(repr(float(value))) != value


def _type_of(value: Any, charset: str) -> str | None:
    if isinstance(value, bool):
        return "BOOLEAN"
    if isinstance(value, int):
        if -(2**31) <= value < 2**31:
            return "INTEGER"
        return "BIGINT" if -(2**63) <= value < 2**63 else None
    if isinstance(value, Decimal):
        return _decimal_type(value)
    if isinstance(value, str) and len(value) <= _MAX_VARCHAR and not _ISO_TIMESTAMP.fullmatch(value):
        return f"VARCHAR({len(value) or 1}) CHARACTER SET {charset}"
    return None


def _decimal_type(value: Decimal) -> str:
    whole, _, fraction = format(abs(value), "f").lstrip("0").partition(".")
    if value.is_finite() and len(whole + fraction) <= _MAX_DIGITS:
        return f"NUMERIC({_MAX_DIGITS}, {len(fraction)})"
    return "DOUBLE PRECISION"


def parameter(value: Any, wanted: SQLDataType, encoding: str) -> Any:
    """A value as it is bound. Numbers go as text, which the engine converts without loss or rejects."""
    if isinstance(value, int | Decimal) and not isinstance(value, bool):
        value = str(value) if wanted is SQLDataType.DOUBLE else format(Decimal(value), "f")
    if isinstance(value, str) and wanted is SQLDataType.BLOB:
        return value.encode(encoding)
    if isinstance(value, str) and wanted not in _STRINGS and (moment := _ISO_TIMESTAMP.fullmatch(value)):
        return " ".join(filter(None, moment.groups()))  # The engine does not read the T that answers have.
    return value


def type_name(field: Any) -> str:
    """The SQL name of a result column's type."""
    if field.datatype in _INTEGERS and (field.subtype or field.scale):
        return "decimal" if field.subtype == 2 else "numeric"
    if field.datatype is SQLDataType.BLOB and field.subtype == _TEXT_BLOB:
        return "blob sub_type text"
    return _TYPE_NAMES.get(field.datatype.name) or str(field.datatype.name.lower())


def row_reader(fields: list[Any], decoded: Callable[[bytes], Any]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """The function that makes a fetched row exact.

    It edits `fields` so that the library hands over text with no character set as bytes, since that may hold anything.
    """
    readers: dict[int, Callable[[Any], Any]] = {}
    for place, field in enumerate(fields):
        if field.datatype in _STRINGS and field.charset == _NO_CHARSET:
            fields[place], readers[place] = replace(field, charset=_OCTETS), decoded
        elif field.datatype is SQLDataType.BLOB and field.subtype == _TEXT_BLOB:
            fields[place], readers[place] = replace(field, subtype=0), decoded
        elif field.datatype is SQLDataType.FLOAT:
            readers[place] = _shortest_float

    def read(row: Sequence[Any]) -> Sequence[Any]:
        return [
            readers[place](value) if place in readers and value is not None else value
            for place, value in enumerate(row)
        ]

    return read if readers else lambda row: row


def _shortest_float(value: float) -> float:
    """1.1 and not 1.100000023841858: the fewest digits that give the same 32 bits."""
    stored = struct.pack("f", value)
    shortened = (float(f"{value:.{digits}g}") for digits in range(6, 10))
    return next((each for each in shortened if abs(each) < 3.4028235e38 and struct.pack("f", each) == stored), value)
