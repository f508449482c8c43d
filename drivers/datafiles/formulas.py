"""Spells out a formula of an .xls or .xlsb workbook, as far as it takes to tell a total."""

import struct

from .layout import column_letters

_FUNCTIONS = {
    **{0: "COUNT", 4: "SUM", 5: "AVERAGE", 6: "MIN", 7: "MAX", 27: "ROUND", 169: "COUNTA", 227: "MEDIAN"},
    **{228: "SUMPRODUCT", 344: "SUBTOTAL", 345: "SUMIF", 346: "COUNTIF"},
    **{480: "IFERROR", 481: "COUNTIFS", 482: "SUMIFS", 483: "AVERAGEIF", 484: "AVERAGEIFS"},
}
_FIXED_ARGUMENTS = 2  # Of each of those that has no count.
# A formula's tokens, operands first. From 0x20 each has three classes, which are folded into the first.
_OPERATORS = dict(enumerate("+ - * / ^ & < <= = >= > <>".split(), 0x03))
_PLUS, _MINUS, _BRACKETS, _STRING, _ATTRIBUTE, _INTEGER, _NUMBER = 0x12, 0x13, 0x15, 0x17, 0x19, 0x1E, 0x1F
_CALL, _CALL_WITH_COUNT, _CELL, _AREA, _RELATIVE_CELL, _RELATIVE_AREA = 0x21, 0x22, 0x24, 0x25, 0x2C, 0x2D
_ATTRIBUTE_SUM = 0x10
_COLUMN_BITS, _COLUMN_IS_RELATIVE, _ROW_IS_RELATIVE = 0x3FFF, 0x4000, 0x8000


def formula_text(tokens: bytes, row: int, column: int, row_code: str) -> str:
    """Empty if it has a token that no total has. `row_code` is struct's code for a row's number: H in .xls files."""
    try:
        return _Formula(tokens, (row, column), row_code).text()
    except (LookupError, struct.error):
        return ""


class _Formula:
    def __init__(self, tokens: bytes, place: tuple[int, int], row_code: str) -> None:
        self._tokens, self._place, self._row_code = tokens, place, row_code
        self._position = 0
        self._operands: list[str] = []

    def text(self) -> str:
        while self._position < len(self._tokens):
            (token,) = self._read("B")
            self._apply(token if token < 0x20 else token & 0x1F | 0x20)
        return self._operands.pop()

    def _read(self, layout: str) -> tuple[int, ...]:
        values = struct.unpack_from(f"<{layout}", self._tokens, self._position)
        self._position += struct.calcsize(f"<{layout}")
        return values

    def _apply(self, token: int) -> None:
        operands = self._operands
        if token in _OPERATORS:
            right = operands.pop()
            operands[-1] += _OPERATORS[token] + right
        elif token == _MINUS:
            operands[-1] = f"-{operands[-1]}"
        elif token == _BRACKETS:
            operands[-1] = f"({operands[-1]})"
        elif token == _ATTRIBUTE:
            if self._read("BH")[0] & _ATTRIBUTE_SUM:
                self._call("SUM", 1)
        elif token in (_CALL, _CALL_WITH_COUNT):
            count = self._read("B")[0] if token == _CALL_WITH_COUNT else _FIXED_ARGUMENTS
            self._call(_FUNCTIONS[self._read("H")[0]], count)
        elif token != _PLUS:
            operands.append(self._operand(token))

    def _call(self, function: str, count: int) -> None:
        arguments = [self._operands.pop() for _ in range(count)]
        self._operands.append(f"{function}({','.join(reversed(arguments))})")

    def _operand(self, token: int) -> str:
        if token in (_INTEGER, _NUMBER):
            return f"{self._read('H' if token == _INTEGER else 'd')[0]:g}"
        if token == _STRING:
            length, is_wide = self._read("BB") if self._row_code == "H" else (*self._read("H"), 1)
            self._position += length * (2 if is_wide else 1)
            return '""'
        corners = {_CELL: 1, _RELATIVE_CELL: 1, _AREA: 2, _RELATIVE_AREA: 2}[token]
        rows, flags = self._read(f"{corners}{self._row_code}"), self._read(f"{corners}H")
        is_shared = token in (_RELATIVE_CELL, _RELATIVE_AREA)
        return ":".join(self._cell(*corner, is_shared=is_shared) for corner in zip(rows, flags, strict=True))

    def _cell(self, row: int, flags: int, *, is_shared: bool) -> str:
        """A shared formula gives its places as distances from its own, which wrap around."""
        row_count, column_count = (2**16, 2**8) if self._row_code == "H" else (2**20, 2**14)
        column = flags & _COLUMN_BITS
        if is_shared and flags & _ROW_IS_RELATIVE:
            row = (row + self._place[0] - 1) % row_count
        if is_shared and flags & _COLUMN_IS_RELATIVE:
            column = (column + self._place[1]) % column_count
        return f"{column_letters(column)}{row + 1}"
