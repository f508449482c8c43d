"""The layouts of an .xlsx or .xlsm workbook. Cells are found by pattern, as a parser takes ten times as long."""

import re
from collections import Counter
from collections.abc import Iterator
from html import unescape
from typing import NamedTuple

from .layout import (
    NAMES_CONDITIONAL,
    Aggregate,
    Area,
    Layout,
    aggregate_in,
    area_of,
    column_letters,
    column_number,
    zeros_format,
)
from .package import Package
from .pivots import read_pivot

_CHUNK_BYTES = 4_000_000
_TAG = r"<(?:\w+:)?"  # Some writers give each element a prefix.
_HAS_FORMULA = re.compile("[<:]f[ >/]")
_FORMULA_CELL = re.compile(
    rf"{_TAG}c\s(?P<cell>[^>]*)>\s*{_TAG}f(?P<about>\s[^>]*?)?(?:/>|>(?P<formula>[^<]*)</[\w:]+>)"
    rf"\s*(?:{_TAG}v(?:\s[^>]*)?>(?P<result>[^<]*)<)?"
)
_PLACE = re.compile(r"""\br=["']([A-Z]+)([0-9]+)""")
_SHARED = re.compile(r"""\bsi=["']([0-9]+)""")
_ERROR_CELL = re.compile(r""" t=["']e["']""")
_TABLE_COLUMN = re.compile(r"([\w.]+)\[\[?([^\[\]]+)\]\]?")


class _Table(NamedTuple):
    rows: Area  # Of its data.
    columns: list[str]


class XlsxLayouts:
    def __init__(self, package: Package) -> None:
        self._package = package
        workbook = package.tree(package.workbook)
        links = package.links(package.workbook)
        self._parts = {}
        for sheet in workbook.iterfind(".//{*}sheet"):
            link = next((value for key, value in sheet.attrib.items() if key.endswith("}id")), "")
            if link in links:
                self._parts[sheet.get("name")] = links[link].part
        calculation = workbook.find("{*}calcPr")
        self._awaits_calculation = calculation is not None and calculation.get("fullCalcOnLoad") in ("1", "true")
        self._zero_formats = self._read_zero_formats()

    def _read_zero_formats(self) -> dict[str, str]:
        """By the number of a cell's style."""
        formats = {}
        for part in self._package.linked(self._package.workbook, "styles"):
            styles = self._package.tree(part)
            codes = {each.get("numFmtId"): each.get("formatCode", "") for each in styles.iterfind("{*}numFmts/*")}
            for number, style in enumerate(styles.iterfind("{*}cellXfs/*")):
                if zeros := zeros_format(codes.get(style.get("numFmtId"), "")):
                    formats[str(number)] = zeros
        return formats

    def of(self, sheet_name: str) -> Layout:
        layout = Layout()
        if (part := self._parts.get(sheet_name)) is None:
            return layout
        definitions = map(self._package.tree, self._package.linked(part, "pivotTable"))
        layout.pivots += filter(None, map(read_pivot, definitions))
        formulas = _Formulas(layout, self._tables(part, layout))
        for rows in self._chunks(part):
            layout.error_cells += len(_ERROR_CELL.findall(rows))
            if _HAS_FORMULA.search(rows):
                formulas.read(rows)
            if self._zero_formats:
                self._read_zeros(rows, layout)
        if self._awaits_calculation and formulas.results == {"0"}:  # As XlsxWriter leaves them.
            layout.has_dummy_results = True
            layout.unsaved_results = Counter({row: len(columns) for row, columns in layout.formulas.items()})
        return layout

    def _chunks(self, part: str) -> Iterator[str]:
        """Whole rows."""
        with self._package.open(part) as file:
            rest = b""
            while chunk := file.read(_CHUNK_BYTES):
                rows, _, rest = (rest + chunk).rpartition(b"row>")
                yield rows.decode(errors="replace")

    def _tables(self, part: str, layout: Layout) -> dict[str, _Table]:
        """By name in lower case. Their totals rows go into the layout."""
        tables = {}
        for table in map(self._package.tree, self._package.linked(part, "table")):
            area = area_of(table.get("ref", "A1"))
            last_of_data = area.bottom - int(table.get("totalsRowCount", 0))
            layout.totals_rows.update(range(last_of_data + 1, area.bottom + 1))
            columns = [each.get("name", "").lower() for each in table.iterfind("{*}tableColumns/*")]
            tables[table.get("displayName", "").lower()] = _Table(area._replace(bottom=last_of_data), columns)
        return tables

    def _read_zeros(self, rows: str, layout: Layout) -> None:
        styled = rf"""{_TAG}c(?=[^>]* s=["']({"|".join(self._zero_formats)})["'])(\s[^>]*)(?<!/)>"""
        for style, attributes in re.findall(styled, rows):
            if place := _PLACE.search(attributes):
                layout.zero_formats[int(place[2])][column_number(place[1])] = self._zero_formats[style]


class _Formulas:
    """Notes a sheet's formulas in its layout."""

    def __init__(self, layout: Layout, tables: dict[str, _Table]) -> None:
        self._layout, self._tables = layout, tables
        self._shared: dict[str, Aggregate | None] = {}  # Only the first of a run of like formulas is written out.
        self.results: set[str] = set()  # The first two that differ.

    def read(self, rows: str) -> None:
        for found in _FORMULA_CELL.finditer(rows):
            if found["result"] and len(self.results) < 2:
                self.results.add(found["result"])
            place = _PLACE.search(found["cell"])
            row = int(place[2]) if place else 0
            if not found["result"] and 't="str"' not in found["cell"]:
                self._layout.unsaved_results[row] += 1
            if place:
                column = column_number(place[1])
                self._layout.add_formula(row, column, self._aggregate(found, place[1], row, column))

    def _aggregate(self, found: re.Match[str], letters: str, row: int, column: int) -> Aggregate | None:
        shared = _SHARED.search(found["about"] or "")
        formula = found["formula"]
        if not formula:
            return self._shared.get(shared[1]) if shared else None
        if "[" in formula:
            formula = _TABLE_COLUMN.sub(self._as_area, formula)
        may_be_one = letters in formula.upper() or NAMES_CONDITIONAL.search(formula)
        aggregate = aggregate_in(unescape(formula), row, column) if may_be_one else None
        if shared:
            self._shared[shared[1]] = aggregate
        return aggregate

    def _as_area(self, named: re.Match[str]) -> str:
        """Sales[Amount] as B2:B9, if that table is on this sheet."""
        table = self._tables.get(named[1].lower())
        if not table or named[2].lower() not in table.columns:
            return named[0]
        letters = column_letters(table.rows.left + table.columns.index(named[2].lower()))
        return f"{letters}{table.rows.top}:{letters}{table.rows.bottom}"
