"""Prepared statements, which PyMySQL lacks. Only their binary rows hold a FLOAT whole."""

import struct
from collections.abc import Callable, Sequence
from typing import Any

from pymysql.constants import COMMAND, FIELD_TYPE, FLAG

from .columns import has_fixed_scale
from .values import Decoder, shortest_float
from .wire import Field, Wire, command, length_at

# Takes a row's packet and a value's place in it, and gives the value and the place after it.
_Reader = Callable[[bytes, int], tuple[Any, int]]

_PREPARED = struct.Struct("<xIHH")
_INTEGER_SIZES = {
    FIELD_TYPE.TINY: 1,
    FIELD_TYPE.SHORT: 2,
    FIELD_TYPE.YEAR: 2,
    FIELD_TYPE.INT24: 4,
    FIELD_TYPE.LONG: 4,
    FIELD_TYPE.LONGLONG: 8,
}
_DATE_AND_TIME = struct.Struct("<HBBBBBI")
_TIME = struct.Struct("<?IBBBI")
_MAX_TIME_SCALE = 6
_UNUSED_NULL_BITS = 2


def preparing(sql: str) -> bytes:
    return command(COMMAND.COM_STMT_PREPARE, sql.encode())


class Prepared:
    """A statement that the server parses before it runs. It must be closed.

    One that is `unsent` is prepared and run in one round trip, under the `number` that the server is expected to give.
    """

    def __init__(self, wire: Wire, number: int = 0, *, unsent: str = "") -> None:
        self._wire, self._number, self._unsent = wire, number, unsent
        self._is_open = self.is_confirmed = False
        self.fields: Sequence[Field] = ()
        self.parameter_count = 0

    def read_reply(self) -> int:
        """Reads the server's answer to the preparing, and gives the statement's number."""
        number, columns, self.parameter_count = _PREPARED.unpack_from(self._wire.first_packet())
        if self.parameter_count:
            self._wire.fields(self.parameter_count)
        if columns:
            self.fields = self._wire.fields(columns)
        self.is_confirmed = not self._unsent or number == self._number
        self._number, self._is_open = number, True
        return int(number)

    def commands(self) -> list[bytes]:
        """What runs it once, with no cursor."""
        running = command(COMMAND.COM_STMT_EXECUTE, struct.pack("<IBI", self._number, 0, 1))
        return [preparing(self._unsent), running] if self._unsent else [running]

    def close(self) -> None:
        """The server does not answer this."""
        if self._is_open and self._wire.raw.open:
            self._wire.send([command(COMMAND.COM_STMT_CLOSE, struct.pack("<I", self._number))])


def row_reader(fields: Sequence[Field], decoders: Sequence[Decoder]) -> Callable[[bytes], Sequence[Any]]:
    """What reads a binary row, to the same values that `decoders` give for a row of text."""
    readers = [_reader(field, decoder) for field, decoder in zip(fields, decoders, strict=True)]
    start = 1 + (len(fields) + _UNUSED_NULL_BITS + 7) // 8

    def read(packet: bytes) -> list[Any]:
        nulls, place = int.from_bytes(packet[1:start], "little") >> _UNUSED_NULL_BITS, start
        row: list[Any] = [None] * len(readers)
        for index, reader in enumerate(readers):
            if not nulls >> index & 1:
                row[index], place = reader(packet, place)
        return row

    return read


def _reader(field: Field, decode: Decoder) -> _Reader:
    kind = field.type_code
    if size := _INTEGER_SIZES.get(kind):
        signed = not field.flags & FLAG.UNSIGNED
        return lambda packet, at: (int.from_bytes(packet[at : at + size], "little", signed=signed), at + size)
    if kind in (FIELD_TYPE.FLOAT, FIELD_TYPE.DOUBLE):
        return _float_reader(field)
    if kind in (FIELD_TYPE.DATE, FIELD_TYPE.DATETIME, FIELD_TYPE.TIMESTAMP, FIELD_TYPE.TIME):
        as_text = _time if kind == FIELD_TYPE.TIME else _date_and_time
        return _sized_reader(lambda raw: decode(as_text(raw, field).encode()))
    return _sized_reader(decode)


def _float_reader(field: Field) -> _Reader:
    layout = struct.Struct("<f" if field.type_code == FIELD_TYPE.FLOAT else "<d")
    shown: Callable[[float], float] = shortest_float if field.type_code == FIELD_TYPE.FLOAT else float
    if has_fixed_scale(field):
        return lambda packet, at: (round(layout.unpack_from(packet, at)[0], field.scale), at + layout.size)
    return lambda packet, at: (shown(layout.unpack_from(packet, at)[0]), at + layout.size)


def _sized_reader(decode: Decoder) -> _Reader:
    def read(packet: bytes, place: int) -> tuple[Any, int]:
        length, place = length_at(packet, place)
        return decode(packet[place : place + length]), place + length

    return read


def _date_and_time(raw: bytes, field: Field) -> str:
    """The server leaves out the last parts if they are zero."""
    year, month, day, hour, minute, second, micro = _DATE_AND_TIME.unpack(raw.ljust(_DATE_AND_TIME.size, b"\0"))
    date = f"{year:04}-{month:02}-{day:02}"
    if field.type_code == FIELD_TYPE.DATE:
        return date
    return f"{date} {hour:02}:{minute:02}:{second:02}{_fraction(micro, field.scale)}"


def _time(raw: bytes, field: Field) -> str:
    is_negative, days, hour, minute, second, micro = _TIME.unpack(raw.ljust(_TIME.size, b"\0"))
    return f"{'-' * is_negative}{days * 24 + hour:02}:{minute:02}:{second:02}{_fraction(micro, field.scale)}"


def _fraction(micro: int, scale: int) -> str:
    if not scale or (scale > _MAX_TIME_SCALE and not micro):
        return ""
    return f".{micro:06}"[: scale + 1]
