"""The texts that undo keeps for MySQL's and MariaDB's values: how a query reads them, and the SQL that writes them.

A row's short values come as one JSON array, which the client reads several times as fast. A long value comes as a
column of its own, because every function that builds a string gives NULL once that outgrows max_allowed_packet.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from typing import Any

import orjson

from dbmcp.plugin.changes import Field, NotCaptured, Row

from .wire import LENGTH_SIZES

IN_BYTES = " in bytes of "  # In a field's type, before the character set of a text that is kept as its bytes.
INTEGER = re.compile(r"(tiny|small|medium|big)?int\b")
BINARY = re.compile(r"(var)?binary|\w*blob|vector|geom|(multi)?(point|linestring|polygon)")

_UNBOUNDED = re.compile(r"\w*(blob|text)|json|vector|geom|multi|linestring|polygon")
_BOUNDED = re.compile(r"var(?:char|binary)\((\d+)\)")
_SHORT_LENGTH = 255
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[+-]?\d+)?")
_NULL = 0xFB
_UNREADABLE = "A row is over max_allowed_packet, or has text that its character set lacks."


class Unwritable(str):
    """A text from which no statement could make the value again."""

    __slots__ = ()
    reason = ""


class _Oversized(Unwritable):
    __slots__ = ()
    reason = "It overwrites or deletes a value that is larger than the server's max_allowed_packet."


class _TypedJson(Unwritable):
    __slots__ = ()
    reason = "It overwrites or deletes JSON that holds a decimal, a date or bytes, which its text would not bring back."


def is_hexadecimal(column: Field) -> bool:
    return IN_BYTES in column.type or bool(BINARY.match(column.type))


def is_long(column: Field) -> bool:
    if bounded := _BOUNDED.match(column.type):
        return int(bounded[1]) > _SHORT_LENGTH
    return bool(_UNBOUNDED.match(column.type))


def text_of(column: Field, expression: str) -> str:
    """For a short value. A FLOAT's own text has too few digits, and a TIMESTAMP's depends on the time zone."""
    if is_hexadecimal(column):
        return f"HEX({expression})"
    if column.type.startswith("timestamp"):
        return f"CAST(IF({expression} + 0 = 0, 0, UNIX_TIMESTAMP({expression})) AS CHAR)"
    if column.type.startswith(("float", "double")):
        return f"CAST({expression} + 0e0 AS CHAR)"
    if column.type.startswith("bit"):
        return f"CAST({expression} + 0 AS CHAR)"
    return f"CAST({expression} AS CHAR)"


def as_array(texts: Sequence[str]) -> str:
    return f"CAST(JSON_ARRAY({', '.join(texts)}) AS CHAR)"


def parsed(array: bytes | str | None) -> list[Any]:
    try:
        values: list[Any] = orjson.loads(array or b"")
    except orjson.JSONDecodeError:
        raise NotCaptured(_UNREADABLE) from None
    return values


def arrays_in(packets: Sequence[bytes]) -> list[Any]:
    """For a query whose one column is `as_array`."""
    texts = [packet[1 + LENGTH_SIZES.get(packet[0], 0) :] for packet in packets]
    if not all(texts):
        raise NotCaptured(_UNREADABLE)
    return parsed(b"[%b]" % b",".join(texts))


class RowReader:
    """A select list for whole rows, and what makes a row of each packet of its result."""

    def __init__(self, fields: Sequence[Field], names: Sequence[str], packet_bytes: int, digested: Set[int]) -> None:
        """A long value of the `digested` columns is read as its digest."""
        self._fields, self._packet_bytes = fields, packet_bytes
        self._long: list[int] = []
        texts, long_values = [], []
        for place, (column, name) in enumerate(zip(fields, names, strict=True)):
            if not is_long(column):
                texts.append(text_of(column, name))
            elif place in digested:
                texts.append(f"SHA2({name}, 256)")
            else:
                self._long.append(place)
                texts.append(_loses_types(name) if column.type == "json" else "NULL")
                long_values.append(f"CONVERT({name} USING binary)" if IN_BYTES in column.type else name)
        self.select_list = ", ".join([as_array(texts), *long_values])

    def rows(self, packets: Sequence[bytes]) -> Iterable[Row]:
        return map(self._with_long_values, packets) if self._long else arrays_in(packets)

    def _with_long_values(self, packet: bytes) -> Row:
        array, *values = _columns(packet)
        row = parsed(array)
        for place, data in zip(self._long, values, strict=True):
            row[place] = None if data is None else self._text(self._fields[place], data, loses_types=bool(row[place]))
        return row

    def _text(self, column: Field, data: bytes, *, loses_types: bool) -> str:
        try:
            text = data.hex().upper() if is_hexadecimal(column) else data.decode()
        except UnicodeDecodeError:
            raise NotCaptured(_UNREADABLE) from None
        if len(data) > self._packet_bytes:
            return _Oversized(text)
        return _TypedJson(text) if loses_types else text


def _loses_types(name: str) -> str:
    """MySQL's JSON can hold any SQL value, and its text only JSON's own."""
    text = f"CAST({name} AS CHAR)"
    again = f"CAST({text} AS JSON)"
    return f"NOT ({name} <=> {again} AND CAST({text} AS BINARY) <=> CAST(CAST({again} AS CHAR) AS BINARY))"


def _columns(packet: bytes) -> Iterator[bytes | None]:
    start = 0
    while start < len(packet):
        length = packet[start]
        start += 1
        if length == _NULL:
            yield None
            continue
        if size := LENGTH_SIZES.get(length):
            length = int.from_bytes(packet[start : start + size], "little")
            start += size
        yield packet[start : start + length]
        start += length


def literal(column: Field, value: str | None, quoted: Callable[[str], str]) -> str:
    if value is None:
        return "NULL"
    kind, _, charset = column.type.partition(IN_BYTES)
    if charset or BINARY.match(kind):
        return f"{charset and '_' + charset} x'{bytes.fromhex(value).hex()}'"
    if _NUMBER.fullmatch(value):
        if kind.startswith("timestamp"):
            return f"FROM_UNIXTIME({value})" if float(value) else "'0000-00-00 00:00:00'"
        if kind.startswith(("float", "double")):
            return value if "e" in value else f"{value}e0"
        if INTEGER.match(kind) or kind.startswith(("decimal", "bit")):
            return value
    return quoted(value)


def assignments(variable: str, column: Field, value: str, piece_bytes: int) -> Iterator[str]:
    """Statements that build a long value in a variable, piece by piece."""
    data = bytes.fromhex(value) if is_hexadecimal(column) else value.encode()
    for start in range(0, len(data), piece_bytes):
        piece = f"_binary x'{data[start : start + piece_bytes].hex()}'"
        yield f"SET {variable} = CONCAT({variable}, {piece})" if start else f"SET {variable} = {piece}"


def from_variable(variable: str, column: Field) -> str:
    kind, _, charset = column.type.partition(IN_BYTES)
    if BINARY.match(kind):
        return variable
    return f"CONVERT({variable} USING {charset or 'utf8mb4'})"
