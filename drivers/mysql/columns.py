"""A result's columns through PyMySQL: the name of each one's type, and what turns its bytes into a value."""

from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from pymysql.constants import FIELD_TYPE, FLAG

from dbmcp.plugin import JsonText, ResultColumn, Rows, text_or_bytes

from . import values
from .geometry import GeometryDecoder
from .values import Decoder
from .wire import Field

_BINARY_CHARSET = 63
_VECTOR = 242
_ANY_SCALE = 31
_TYPE_NAMES = {code: name.lower() for name, code in vars(FIELD_TYPE).items() if name.isupper()} | {
    FIELD_TYPE.TINY: "tinyint",
    FIELD_TYPE.SHORT: "smallint",
    FIELD_TYPE.INT24: "mediumint",
    FIELD_TYPE.LONG: "int",
    FIELD_TYPE.LONGLONG: "bigint",
    FIELD_TYPE.NEWDECIMAL: "decimal",
    FIELD_TYPE.ENUM: "enum",
    FIELD_TYPE.VAR_STRING: "varchar",
    FIELD_TYPE.STRING: "char",
    FIELD_TYPE.TINY_BLOB: "tinyblob",
    FIELD_TYPE.MEDIUM_BLOB: "mediumblob",
    FIELD_TYPE.LONG_BLOB: "longblob",
    _VECTOR: "vector",
}
# Their character set is the binary one, and yet they come as text.
_WRITTEN_OUT = (FIELD_TYPE.DECIMAL, FIELD_TYPE.NEWDECIMAL, FIELD_TYPE.DATE, FIELD_TYPE.NEWDATE, FIELD_TYPE.TIME)


def _timestamp(raw: bytes) -> str:
    return (raw if b"-00" in raw else raw.replace(b" ", b"T")).decode()


# Other types keep the server's text: PyMySQL's own decoders lose zero dates and the sign of a time.
_DECODERS: dict[int, Decoder] = {
    **dict.fromkeys(
        (FIELD_TYPE.TINY, FIELD_TYPE.SHORT, FIELD_TYPE.INT24, FIELD_TYPE.LONG, FIELD_TYPE.LONGLONG, FIELD_TYPE.YEAR),
        int,
    ),
    **dict.fromkeys((FIELD_TYPE.FLOAT, FIELD_TYPE.DOUBLE), float),
    **dict.fromkeys((FIELD_TYPE.DATETIME, FIELD_TYPE.TIMESTAMP), _timestamp),
    **dict.fromkeys(_WRITTEN_OUT, text_or_bytes),
    FIELD_TYPE.JSON: lambda raw: JsonText(raw.decode(errors="replace")),
    _VECTOR: values.vector,
}


class Origin(NamedTuple):
    """Where a result comes from, as far as that decides how its bytes are read."""

    sql: str
    is_mariadb: bool
    latitude_first: Collection[int]


def loses_digits_as_text(field: Field) -> bool:
    """The server writes six digits of a FLOAT, which can hold nine."""
    return field.type_code == FIELD_TYPE.FLOAT and not has_fixed_scale(field)


def has_fixed_scale(field: Field) -> bool:
    """Whether the server writes a float with a set number of decimals."""
    return field.scale < _ANY_SCALE


def decoder(field: Field, result: Rows, origin: Origin) -> Decoder | None:
    """None leaves the bytes. Text is decoded one value at a time, so that one bad byte does not break a result."""
    if field.type_code in _DECODERS:
        return _DECODERS[field.type_code]
    if field.type_code == FIELD_TYPE.GEOMETRY:
        return GeometryDecoder(field.name, result, origin.latitude_first, is_mariadb=origin.is_mariadb)
    if field.type_code == FIELD_TYPE.BIT:
        return _bit_decoder(field, result, origin)
    return None if field.charset == _BINARY_CHARSET else text_or_bytes


def _bit_decoder(field: Field, result: Rows, origin: Origin) -> Decoder:
    # MariaDB flags an expression as binary, until it has passed through a temporary table.
    is_flagged = bool(field.flags & FLAG.BINARY)
    if not is_flagged and (field.database or origin.is_mariadb) and field.origin:
        return int.from_bytes
    may_be_digits = is_flagged if origin.is_mariadb else not field.origin
    likely_digits = may_be_digits and values.sends_bit_digits(origin.sql, is_mariadb=origin.is_mariadb)
    return values.BitDecoder(field.name, result, field.length, likely_digits=likely_digits)


@lru_cache(maxsize=1024)
def result_column(field: Field) -> ResultColumn:
    return ResultColumn(field.name, _type_name(field))


def _type_name(field: Field) -> str:
    """The name that the type has in SQL."""
    name = _TYPE_NAMES.get(field.type_code, "unknown")
    if field.flags & (FLAG.ENUM | FLAG.SET):
        return "enum" if field.flags & FLAG.ENUM else "set"
    if field.charset == _BINARY_CHARSET:
        return name.replace("char", "binary")
    return name.replace("blob", "text")
