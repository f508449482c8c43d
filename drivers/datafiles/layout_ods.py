"""The layouts of an OpenDocument workbook."""

import re
from collections import defaultdict
from xml.etree import ElementTree
from zipfile import ZipFile

from .layout import Area, Layout, aggregate_in, zeros_format

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_CALC = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}"
_ONLY_IN_ODS = re.compile(r"\Aof:|\[\.|\]|(?<=:)\.")  # of:=SUM([.B2:.B9]) is =SUM(B2:B9).


class OdsLayouts:
    def __init__(self, archive: ZipFile) -> None:
        self._layouts: dict[str, Layout] = defaultdict(Layout)
        layout, row = Layout(), 1
        with archive.open("content.xml") as content:
            for _, element in ElementTree.iterparse(content):
                if element.tag == f"{_TABLE}table-row":
                    repeats = int(element.get(f"{_TABLE}number-rows-repeated", 1))
                    _read_row(element, range(row, row + repeats), layout)
                    row += repeats
                    element.clear()
                elif element.tag == f"{_TABLE}table":
                    self._layouts[element.get(f"{_TABLE}name", "")] = layout
                    layout, row = Layout(), 1
                    element.clear()

    def of(self, sheet_name: str) -> Layout:
        return self._layouts[sheet_name]


def _read_row(element: ElementTree.Element, rows: range, layout: Layout) -> None:
    column = 0
    for cell in element:
        repeats = int(cell.get(f"{_TABLE}number-columns-repeated", 1))
        if len(cell) or f"{_TABLE}formula" in cell.attrib:
            for row in rows:
                for place in range(column, column + repeats):
                    _read_cell(cell, row, place, layout)
        column += repeats


def _read_cell(cell: ElementTree.Element, row: int, column: int, layout: Layout) -> None:
    height = int(cell.get(f"{_TABLE}number-rows-spanned", 1))
    width = int(cell.get(f"{_TABLE}number-columns-spanned", 1))
    if height * width > 1:
        layout.merges.append(Area(row, column, row + height - 1, column + width - 1))
    if formula := cell.get(f"{_TABLE}formula"):
        formula = _ONLY_IN_ODS.sub("", formula).replace(";", ",")
        layout.add_formula(row, column, aggregate_in(formula, row, column))
    if cell.get(f"{_CALC}value-type") == "error":
        layout.error_cells += 1
    elif cell.get(f"{_OFFICE}value-type") == "time":
        layout.durations.add(column)
    elif cell.get(f"{_OFFICE}value-type") == "float":
        shown = "".join(cell.itertext())
        zeros = zeros_format(re.sub("[0-9]", "0", shown))
        if zeros and (shown.startswith("0") or "-" in shown):
            layout.zero_formats[row][column] = zeros
