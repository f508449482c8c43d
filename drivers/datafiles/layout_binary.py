"""The layouts of .xls and .xlsb workbooks, whose records are described in [MS-XLS] and [MS-XLSB]."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import olefile

from .formulas import formula_text
from .layout import Aggregate, Area, Layout, aggregate_in, zeros_format
from .package import Package

_SHARED = 0x01  # The token that stands for a shared formula.


def _aggregate(tokens: bytes, row: int, column: int, row_code: str) -> Aggregate | None:
    return aggregate_in(formula_text(tokens, row, column, row_code), row, column)


class _Cells:
    """Notes what one sheet's records say of its cells."""

    def __init__(self, zero_formats: list[str], row_code: str) -> None:
        self.layout = Layout()
        self._zero_formats, self._row_code = zero_formats, row_code
        self._shared: list[tuple[Area, bytes]] = []
        self._sharers: list[tuple[int, int]] = []

    def number(self, row: int, column: int, style: int) -> None:
        if style < len(self._zero_formats) and self._zero_formats[style]:
            self.layout.zero_formats[row][column] = self._zero_formats[style]

    def formula(self, row: int, column: int, tokens: bytes) -> None:
        if tokens[:1] == bytes([_SHARED]):
            self._sharers.append((row, column))
        self.layout.add_formula(row, column, _aggregate(tokens, row, column, self._row_code))

    def shared_formula(self, area: Area, tokens: bytes) -> None:
        """It comes after the first cell that has it."""
        if _aggregate(tokens, area.top, area.left, self._row_code):
            self._shared.append((area, tokens))

    def finished(self) -> Layout:
        sharers = set(self._sharers)
        for area, tokens in self._shared:
            for row in range(area.top, area.bottom + 1):
                for column in range(area.left, area.right + 1):
                    aggregate = _aggregate(tokens, row, column, self._row_code)
                    if aggregate and (row, column) in sharers:
                        self.layout.aggregates[row][column] = aggregate
        return self.layout


class XlsLayouts:
    """Of the format since Excel 97. calamine gives the merged cells."""

    _END, _SHEET, _FORMAT, _STYLE = 0x0A, 0x85, 0x41E, 0xE0
    _FORMULA, _SHARED_FORMULA, _NUMBER, _SHORT_NUMBER, _NUMBERS, _BOOLEAN_OR_ERROR = (
        0x06,
        0x4BC,
        0x203,
        0x27E,
        0xBD,
        0x205,
    )
    _NO_NUMBER = b"\xff\xff"  # Ends a formula's result, whose first byte then has its kind.
    _ERROR_RESULT = 2

    def __init__(self, path: Path) -> None:
        with olefile.OleFileIO(str(path)) as file:
            self._stream = file.openstream("Workbook").read() if file.exists("Workbook") else b""
        self._starts: dict[str, int] = {}
        self._zero_formats: list[str] = []
        codes: dict[int, str] = defaultdict(str)
        for kind, data in self._records(0):
            if kind == self._SHEET:
                self._starts[self._text(data[7:], data[6])] = struct.unpack_from("<I", data)[0]
            elif kind == self._FORMAT:
                number, length = struct.unpack_from("<HH", data)
                codes[number] = self._text(data[4:], length)
            elif kind == self._STYLE:
                self._zero_formats.append(zeros_format(codes[struct.unpack_from("<H", data, 2)[0]]))

    def _records(self, position: int) -> Iterator[tuple[int, bytes]]:
        """Up to the end of the sheet. A chart within it has a beginning and an end of its own, after the cells."""
        while position + 4 <= len(self._stream):
            kind, size = struct.unpack_from("<HH", self._stream, position)
            if kind == self._END:
                return
            position += 4 + size
            yield kind, self._stream[position - size : position]

    @staticmethod
    def _text(data: bytes, length: int) -> str:
        is_wide = data[0] & 1
        return data[1:].decode("utf-16-le" if is_wide else "latin-1", errors="replace")[:length]

    def of(self, sheet_name: str) -> Layout:
        cells = _Cells(self._zero_formats, "H")
        for kind, data in self._records(self._starts.get(sheet_name, len(self._stream))):
            if kind in (self._NUMBER, self._SHORT_NUMBER, self._FORMULA):
                row, column, style = struct.unpack_from("<3H", data)
                cells.number(row + 1, column, style)
                if kind == self._FORMULA:
                    cells.layout.error_cells += data[12:14] == self._NO_NUMBER and data[6] == self._ERROR_RESULT
                    cells.formula(row + 1, column, self._tokens(data, 20))
            elif kind == self._NUMBERS:
                row, first = struct.unpack_from("<2H", data)
                for column, (style, _) in enumerate(struct.iter_unpack("<HI", data[4:-2]), first):
                    cells.number(row + 1, column, style)
            elif kind == self._SHARED_FORMULA:
                top, bottom, left, right = struct.unpack_from("<2H2B", data)
                cells.shared_formula(Area(top + 1, left, bottom + 1, right), self._tokens(data, 8))
            elif kind == self._BOOLEAN_OR_ERROR:
                cells.layout.error_cells += data[7]
        return cells.finished()

    @staticmethod
    def _tokens(data: bytes, position: int) -> bytes:
        (size,) = struct.unpack_from("<H", data, position)
        return data[position + 2 : position + 2 + size]


class XlsbLayouts:
    _ROW, _SHORT_NUMBER, _ERROR, _NUMBER, _FORMULA, _ERROR_FORMULA = 0, 2, 3, 5, 9, 11
    _FORMAT, _STYLE, _SHEET, _MERGE, _SHARED_FORMULA, _CELL_STYLES = 44, 47, 156, 176, 427, 617

    def __init__(self, package: Package) -> None:
        self._package = package
        links = package.links(package.workbook)
        self._parts = {}
        for kind, data in self._records(package.workbook):
            if kind == self._SHEET:
                link = self._text(data, 8)
                if link in links:
                    self._parts[self._text(data, 12 + 2 * len(link))] = links[link].part
        self._zero_formats: list[str] = []
        for part in package.linked(package.workbook, "styles"):
            self._read_styles(part)

    def _read_styles(self, part: str) -> None:
        codes: dict[int, str] = defaultdict(str)
        for kind, data in self._records(part):
            if kind == self._FORMAT:
                codes[struct.unpack_from("<H", data)[0]] = self._text(data, 2)
            elif kind == self._CELL_STYLES:  # The named styles came before.
                self._zero_formats.clear()
            elif kind == self._STYLE:
                self._zero_formats.append(zeros_format(codes[struct.unpack_from("<H", data, 2)[0]]))

    def _records(self, part: str) -> Iterator[tuple[int, bytes]]:
        data, position = self._package.read(part), 0
        while position < len(data):
            kind, position = self._varying(data, position)
            size, position = self._varying(data, position)
            position += size
            yield kind, data[position - size : position]

    @staticmethod
    def _varying(data: bytes, position: int) -> tuple[int, int]:
        """A number with seven bits to the byte, and the position after it."""
        number = shift = 0
        while data[position] & 0x80:
            number |= (data[position] & 0x7F) << shift
            position, shift = position + 1, shift + 7
        return number | data[position] << shift, position + 1

    @staticmethod
    def _text(data: bytes, position: int) -> str:
        (length,) = struct.unpack_from("<I", data, position)
        return data[position + 4 : position + 4 + 2 * length].decode("utf-16-le", errors="replace")

    def of(self, sheet_name: str) -> Layout:
        cells, row = _Cells(self._zero_formats, "I"), 0
        for kind, data in self._records(self._parts[sheet_name]) if sheet_name in self._parts else ():
            if kind == self._ROW:
                row = struct.unpack_from("<I", data)[0] + 1
            elif kind in (self._NUMBER, self._SHORT_NUMBER, self._FORMULA):
                column, style = struct.unpack_from("<IH", data)
                cells.number(row, column, style)
                if kind == self._FORMULA:
                    cells.formula(row, column, self._tokens(data, 18))
            elif kind in (self._ERROR, self._ERROR_FORMULA):
                cells.layout.error_cells += 1
            elif kind == self._MERGE:
                cells.layout.merges.append(self._area(data))
            elif kind == self._SHARED_FORMULA:
                cells.shared_formula(self._area(data), self._tokens(data, 16))
        return cells.finished()

    @staticmethod
    def _area(data: bytes) -> Area:
        top, bottom, left, right = struct.unpack_from("<4I", data)
        return Area(top + 1, left, bottom + 1, right)

    @staticmethod
    def _tokens(data: bytes, position: int) -> bytes:
        (size,) = struct.unpack_from("<I", data, position)
        return data[position + 4 : position + 4 + size]
