"""The values that do not travel as their text."""

import re
import struct
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from dbmcp.plugin import Rows

from ..dbapi import exact

Decoder = Callable[[bytes], Any]

_FLOAT = struct.Struct("<f")
_FLOAT_OVERFLOW = 2.0**128 - 2.0**103  # The least number that rounds to no 32-bit float.
_MAX_DIGITS, _MAX_SCALE = 65, 30
_DIGITS = re.compile(rb"0|[1-9][0-9]*")
# What MySQL computes as a number even from a BIT, and what MariaDB fills a temporary table for.
_COMPUTED_AS_NUMBER = re.compile(r"\b(coalesce|ifnull|greatest|least|any_value)\s*\(", re.IGNORECASE)
_STORED_ON_THE_WAY = re.compile(r"\b(union|intersect|except|over)\b", re.IGNORECASE)


def parameter(value: Any) -> Any:
    """A number goes as the decimal that was typed, unless it is past the range to which the server clips decimals."""
    number = Decimal(value) if type(value) is int and abs(value) >= 10**_MAX_DIGITS else exact(value)
    if not isinstance(number, Decimal) or not number.is_finite():
        return number
    scale = max(-int(number.as_tuple().exponent), 0)
    is_decimal = scale <= _MAX_SCALE and number.adjusted() + scale < _MAX_DIGITS
    if is_decimal and (not number or 1e-20 < number.copy_abs() < 1e20):
        return number
    if Decimal(repr(float(number))) == number:
        return float(number)
    return number if is_decimal else str(number)


def shortest_float(value: float) -> float:
    """1.1 and not 1.100000023841858: the fewest digits that give the same 32 bits."""
    stored = _FLOAT.pack(value)
    for digits in range(6, 10):
        shortened = float(f"{value:.{digits}g}")
        if abs(shortened) < _FLOAT_OVERFLOW and _FLOAT.pack(shortened) == stored:
            return shortened
    return value


def vector(raw: bytes) -> list[float] | bytes:
    """MySQL's VECTOR, which is a row of 32-bit floats."""
    return raw if len(raw) % _FLOAT.size else [shortest_float(number) for (number,) in _FLOAT.iter_unpack(raw)]


def sends_bit_digits(sql: str, *, is_mariadb: bool) -> bool:
    """Whether a BIT that the statement computes is more likely to come as digits than as bytes."""
    return not _STORED_ON_THE_WAY.search(sql) and (is_mariadb or bool(_COMPUTED_AS_NUMBER.search(sql)))


def _as_latin1(raw: bytes) -> bytes:
    """Where another branch of an IF or a CASE is NULL, MySQL takes a BIT's bytes for its latin1 and sends UTF-8."""
    return b"".join(
        bytes([ord(each)]) if each <= "\xff" else each.encode("cp1252", "replace")
        for each in raw.decode(errors="replace")
    )


class BitDecoder:
    """A computed BIT comes as bytes or as decimal digits, as the plan has it, and nothing says which.

    Most values fit the column's width in one reading only, and so settle the matter for the rows that follow.
    """

    def __init__(self, column: str, result: Rows, width: int, *, likely_digits: bool) -> None:
        self._column, self._result, self._width = column, result, width
        self._is_digits = likely_digits
        self.is_in_doubt = True

    def __call__(self, raw: bytes) -> int:
        as_bytes = int.from_bytes(raw)
        if len(raw) > (self._width + 7) // 8 and not raw.isascii():
            return int.from_bytes(_as_latin1(raw))
        if not _DIGITS.fullmatch(raw) or int(raw) >> self._width:
            self._is_digits = False
        elif len(raw) != (self._width + 7) // 8 or as_bytes >> self._width:
            self._is_digits = True
        elif self.is_in_doubt:
            self._result.warnings.append(
                f"The server's form of a computed BIT is ambiguous: in {self._column}, {int(raw)} and {as_bytes} "
                "look alike. Add +0 to the expression to be sure."
            )
        self.is_in_doubt = False
        return int(raw) if self._is_digits else as_bytes
