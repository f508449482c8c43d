"""Oracle's values, exactly."""

import json
import re
from array import array
from collections.abc import Callable, Sequence
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from typing import Any

import oracledb

from dbmcp.plugin import JsonText, Query, SqlError, text_or_bytes

from ..dbapi import BATCH, exact
from ..floats import shortest_single
from .rules import RULES

Decoder = Callable[[Any], Any]

_TYPE_NAMES = {
    "varchar": "varchar2",
    "nvarchar": "nvarchar2",
    "timestamp_tz": "timestamp with time zone",
    "timestamp_ltz": "timestamp with local time zone",
    "interval_ds": "interval day to second",
    "interval_ym": "interval year to month",
    "long_raw": "long raw",
    "long_nvarchar": "long",
}
_TIMESTAMP = 'SYYYY-MM-DD"T"HH24:MI:SS.FF9'
_ZONED = (oracledb.DB_TYPE_TIMESTAMP_TZ, oracledb.DB_TYPE_TIMESTAMP_LTZ)
_INTERVALS = (oracledb.DB_TYPE_INTERVAL_DS, oracledb.DB_TYPE_INTERVAL_YM)
_COMPOSITE = (oracledb.DB_TYPE_OBJECT, oracledb.DB_TYPE_CURSOR, oracledb.DB_TYPE_VECTOR, oracledb.DB_TYPE_BFILE)
_INLINE_LOBS = {
    oracledb.DB_TYPE_CLOB: oracledb.DB_TYPE_LONG,
    oracledb.DB_TYPE_NCLOB: oracledb.DB_TYPE_LONG_NVARCHAR,
    oracledb.DB_TYPE_BLOB: oracledb.DB_TYPE_LONG_RAW,
}
_MICROSECONDS = 6
_UNBOUNDED = (*_INLINE_LOBS, *_INLINE_LOBS.values(), *_COMPOSITE, oracledb.DB_TYPE_JSON, oracledb.DB_TYPE_XMLTYPE)
_FETCH_BYTES = 4_000_000
_NUMBER_EXPONENTS = range(-130, 126)


def parameter(cursor: oracledb.Cursor, value: Any) -> Any:
    """A value as a NUMBER holds it exactly, or as a BINARY_DOUBLE if it is beyond a NUMBER's range."""
    value = exact(value)
    if not isinstance(value, Decimal) or not value or value.adjusted() in _NUMBER_EXPONENTS:
        return value
    variable = cursor.var(oracledb.DB_TYPE_BINARY_DOUBLE)
    variable.setvalue(0, float(value))
    return variable


def rows_per_fetch(columns: Sequence[oracledb.FetchInfo]) -> int | None:
    """As many rows as fit a few megabytes at their widest; None if a column's values may be of any size."""
    if any(column.type_code in _UNBOUNDED for column in columns):
        return None
    return max(min(_FETCH_BYTES // sum(column.internal_size or 32 for column in columns), BATCH), 1)


def type_name(column: oracledb.FetchInfo) -> str:
    """The SQL name of a result column's type."""
    if isinstance(column.type, oracledb.DbObjectType):
        return column.type.name.lower()
    name = column.type_code.name.removeprefix("DB_TYPE_").lower()
    return _TYPE_NAMES.get(name, name)


def as_text(query: Query, columns: Sequence[oracledb.FetchInfo]) -> Query | None:
    """The query inside one that has the server write out what the client would lose; None if nothing would be.

    python-oracledb drops a timestamp's offset and its nanoseconds, and cannot read a named zone at all.
    """
    if not any(map(_conversion, columns)):
        return None
    names = [column.name for column in columns]
    if len(set(names)) == len(names) and all(re.fullmatch(r"[\w$# ]+", name) for name in names):
        names, opening, closing = [RULES.quote(name) for name in names], "SELECT {values} FROM (", ")"
    else:
        names = [f"c{place}" for place in range(len(names))]
        opening, closing = f"WITH dbmcp_rows ({', '.join(names)}) AS (", ") SELECT {values} FROM dbmcp_rows"
    values = ", ".join((_conversion(column) or "{}").format(name) for column, name in zip(columns, names, strict=True))
    return query.prefixed(opening.format(values=values)).then(Query.of(closing.format(values=values)))


def _conversion(column: oracledb.FetchInfo) -> str:
    if column.type_code in _ZONED:
        return f"TO_CHAR(CAST({{}} AS TIMESTAMP(9) WITH TIME ZONE), '{_TIMESTAMP}TZH:TZM')"
    if column.type_code is oracledb.DB_TYPE_TIMESTAMP and (column.scale or 0) > _MICROSECONDS:
        return f"TO_CHAR({{}}, '{_TIMESTAMP}')"
    return "TO_CHAR({})" if column.type_code in _INTERVALS else ""


def fetch_json_as_stored(cursor: oracledb.Cursor, column: oracledb.FetchInfo) -> oracledb.Var | None:
    """The library would parse a text column that IS JSON, and round its numbers."""
    if not column.is_json or column.is_oson or column.type_code is oracledb.DB_TYPE_JSON:
        return None
    kind = _INLINE_LOBS.get(column.type_code, column.type_code)
    return cursor.var(kind, column.internal_size or 0, arraysize=cursor.arraysize)


def fetch_whole(cursor: oracledb.Cursor, column: oracledb.FetchInfo) -> oracledb.Var | None:
    """Numbers as decimals and LOBs with their rows, for a cursor that the server opened."""
    if column.type_code is oracledb.DB_TYPE_NUMBER:
        return cursor.var(Decimal, arraysize=cursor.arraysize)
    if column.type_code in _INLINE_LOBS:
        return cursor.var(_INLINE_LOBS[column.type_code], arraysize=cursor.arraysize)
    return fetch_json_as_stored(cursor, column)


def decoder(column: oracledb.FetchInfo) -> Decoder | None:
    """The function that makes a column's values exact, other than NULL; None if they are so as fetched."""
    if column.type_code is oracledb.DB_TYPE_NUMBER:
        return partial(number, scale=column.scale or 0)
    if column.type_code is oracledb.DB_TYPE_JSON or column.is_oson:
        return lambda value: JsonText(json_text(value))
    if column.type_code is oracledb.DB_TYPE_BINARY_FLOAT:
        return shortest_single
    if column.is_json:
        return stored_json
    if _conversion(column) and column.type_code not in _INTERVALS:
        return timestamp
    return nested if column.type_code in _COMPOSITE else None


def number(value: Decimal, scale: int) -> int | Decimal:
    """Oracle stores 10.50 as 10.5, and has no integer type."""
    if scale > 0:
        return Decimal(f"{value:.{scale}f}")
    return int(value) if value == value.to_integral_value() else value


def timestamp(text: str | datetime) -> str:
    """Nine digits of a second are kept only where six do not say the same."""
    if isinstance(text, datetime):  # From a block's result set, which cannot be run again inside TO_CHAR.
        raise _inexact_time()
    return re.sub(r"\.0{9}|(?<=\.\d{6})000", "", text.strip())


def _inexact_time() -> SqlError:
    return SqlError(
        "A time zone or nanoseconds would be lost inside an object, a cursor or a block's result set.",
        "Select that value through TO_CHAR.",
    )


def stored_json(value: str | bytes) -> str | bytes:
    """IS JSON lets lax syntax through, which stays text."""
    text = text_or_bytes(value) if isinstance(value, bytes) else value
    try:
        json.loads(text, parse_int=str, parse_constant=int)  # int() refuses NaN and Infinity.
    except (ValueError, RecursionError):
        return text
    return JsonText(text) if isinstance(text, str) else text


def json_text(value: Any) -> str:
    """The library reads a JSON number as a Decimal, which stays a number here."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{json_text(key)}:{json_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | array):
        return "[" + ",".join(map(json_text, value)) + "]"
    if isinstance(value, Decimal | float):
        digits = Decimal(str(value))
        return format(digits, "f") if digits.is_finite() else f'"{digits}"'
    if isinstance(value, date | bytes):
        value = value.isoformat() if isinstance(value, date) else value.hex().upper()
    return json.dumps(value, ensure_ascii=False, default=str)


def nested(value: Any) -> Any:
    """An object, collection, cursor, vector or LOB as plain lists, dictionaries and values."""
    if isinstance(value, oracledb.DbObject):
        if value.type.iscollection:
            if value.type.element_type in _ZONED and value.size():
                raise _inexact_time()
            return [nested(item) for item in value.aslist()]
        if any(each.type in _ZONED and getattr(value, each.name) for each in value.type.attributes):
            raise _inexact_time()
        return {each.name: nested(getattr(value, each.name)) for each in value.type.attributes}
    if isinstance(value, oracledb.LOB):
        # A BFILE is a file on the server, which a query may name and not read.
        return "/".join(value.getfilename()) if value.type is oracledb.DB_TYPE_BFILE else value.read()
    if isinstance(value, oracledb.Cursor) and any(column.type_code in _ZONED for column in value.description or ()):
        raise _inexact_time()
    if isinstance(value, oracledb.Cursor | array | tuple):
        return [nested(item) for item in value]
    return value
