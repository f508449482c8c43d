"""One sheet of a workbook as a table."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import chain, islice
from typing import Any

import pyarrow
from pyarrow import compute
from python_calamine import CalamineSheet

from .body import Body
from .cells import Cells, names_code, names_quantity
from .choices import Choices
from .groups import Group
from .header import Header, Row, find_header
from .layout import Area, Layout, Pivot, with_zeros
from .sheet import FIRST_ROWS, Field, Sheet, some, unique_names
from .totals import is_summary_label, is_total_label
from .units import plain_spellings

_LARGEST_EXACT = 2**53
_MOST_STATISTICS = 6  # A column with more such formulas is calculated, as a moving average is.
_ISO_DURATION = re.compile(r"(-?)PT([0-9]+)H([0-9]+)M([0-9]+(?:\.[0-9]+)?)S")
_NAMES_PERIOD = re.compile(r"(?i)year|month|week|quarter|jahr|monat|order|invoice")

_Numbered = tuple[int, list[Any]]


def read_sheet(source: CalamineSheet, layout: Layout, choices: Choices, *, whole: bool) -> Sheet | None:
    """None if it has no value. Unless `whole`, the types are those of the first rows."""
    if not source.height or not source.start:
        return None
    layout.merges.extend(_merges(source))
    grid = _Grid(layout, first_column=source.start[1])
    rows = grid.filled_rows(source.iter_rows())
    first = list(islice(rows, FIRST_ROWS + (choices.header_row or 0)))
    candidates = _header_candidates(first, layout)
    if not candidates:
        return None
    header = find_header(candidates, choices, grid.merges)
    names = unique_names(header.names or [""] * len(first[0][1]))

    first_below = [each for each in first if each[0] > header.number]
    below = grid.with_merged_values(chain(first_below, rows if whole else ()), names, header)
    if choices.totals != "keep":
        below = grid.with_totals_noted(grid.with_pivots_noted(below), header)
    columns = _Columns(names, choices)
    body = Body(below, len(names), header, columns.as_text)
    body.leave_out_totals(choices, grid.totals_rows, grid.groups)

    sheet = Sheet(columns.fields(body), {"sheet": source.name, "headerRow": header.number}, name=source.name)
    sheet.warnings += filter(None, [header.warning])
    body.report_to(sheet)
    sheet.warnings += columns.warnings() + grid.warnings()
    return sheet if whole else replace(sheet, held=None)


def _merges(source: CalamineSheet) -> Iterator[Area]:
    for (top, left), (bottom, right) in source.merged_cell_ranges or ():
        yield Area(top + 1, left, bottom + 1, right)


def _header_candidates(rows: Sequence[_Numbered], layout: Layout) -> list[Row]:
    """The rows that have a value. Those with an aggregate count only if there are no others."""
    filled = [(number, cells) for number, cells in rows if any(map(_is_filled, cells))]
    plain = [(number, cells) for number, cells in filled if number not in layout.aggregates]
    return [Row(number, list(map(_text, cells))) for number, cells in plain or filled]


class _Grid:
    """Applies a layout to rows, whose cells begin at `first_column`."""

    def __init__(self, layout: Layout, first_column: int) -> None:
        self._layout, self._offset = layout, first_column
        self.merges = [
            area._replace(left=area.left - first_column, right=area.right - first_column)
            for area in layout.merges
            if area.left >= first_column
        ]
        self.totals_rows = set(layout.totals_rows)
        self.groups: list[Group] = []  # By row number.
        self._statistics = Counter(
            column for row in layout.aggregates.values() for column, each in row.items() if not each.is_sum
        )
        self._totals_beside_data = 0
        self._merged_quantities: dict[str, None] = {}

    def filled_rows(self, rows: Iterable[list[Any]]) -> Iterator[_Numbered]:
        """A total counts even if it has no saved result."""
        layout = self._layout
        for number, cells in enumerate(rows, 1):
            if layout.has_dummy_results:
                for place in self._places(layout.formulas.get(number, ()), cells):
                    cells[place] = ""
            if zero_formats := layout.zero_formats.get(number):
                for place in self._places(zero_formats, cells):
                    cells[place] = _as_code(cells[place], zero_formats[place + self._offset])
            for place in self._places(layout.durations, cells):
                cells[place] = _as_duration(cells[place])
            if any(map(_is_filled, cells)) or number in layout.aggregates:
                yield number, cells

    def _places(self, columns: Iterable[int], cells: Sequence[Any]) -> list[int]:
        return [column - self._offset for column in columns if 0 <= column - self._offset < len(cells)]

    def with_merged_values(
        self, rows: Iterable[_Numbered], names: Sequence[str], header: Header
    ) -> Iterator[_Numbered]:
        """A label that is merged across rows holds for each. A quantity counts once."""
        by_top = defaultdict(list)
        for area in self.merges:
            if header.number < area.top < area.bottom and area.left < len(names):
                by_top[area.top].append(area)
        running: dict[int, tuple[Any, int]] = {}  # By column: the value, and the last row that has it.
        for number, cells in rows:
            for place, (value, bottom) in running.items():
                if number <= bottom:
                    cells[place] = value
            for area in by_top.get(number, ()):
                if _is_label(cells[area.left], names[area.left], is_first=area.left == 0):
                    running[area.left] = cells[area.left], area.bottom
                else:
                    self._merged_quantities[names[area.left]] = None
            yield number, cells

    def with_pivots_noted(self, rows: Iterable[_Numbered]) -> Iterable[_Numbered]:
        for pivot in self._layout.pivots:
            rows = self._with_pivot_noted(rows, pivot)
        return rows

    def _with_pivot_noted(self, rows: Iterable[_Numbered], pivot: Pivot) -> Iterator[_Numbered]:
        """A pivot table writes a label only where it changes."""
        area = pivot.area
        groups = {group.head: group for group in pivot.groups}
        labels_above: dict[int, Any] = {}
        for number, cells in rows:
            if area.top <= number <= area.bottom:
                labels = self._places(pivot.labels, cells)
                if number not in pivot.totals or number in groups:
                    for place in labels:
                        if _is_filled(cells[place]):
                            break
                        cells[place] = labels_above.get(place, "")
                    labels_above = {place: cells[place] for place in labels}
                if number in groups and labels:
                    self.groups.append(groups[number]._replace(labels=range(labels[0], labels[-1] + 1)))
                if number in pivot.totals:
                    self._note_pivot_total(number, cells, pivot)
            yield number, cells

    def _note_pivot_total(self, number: int, cells: list[Any], pivot: Pivot) -> None:
        own = self._places(range(pivot.area.left, pivot.area.right + 1), cells)
        if not any(_is_filled(cell) for place, cell in enumerate(cells) if place not in own):
            self.totals_rows.add(number)
            return
        is_head = any(group.head == number for group in pivot.groups)  # Its rows have yet to get its label.
        for place in self._places(range(pivot.labels.stop, pivot.area.right + 1), cells) if is_head else own:
            self._totals_beside_data += _is_number(cells[place])
            cells[place] = ""

    def with_totals_noted(self, rows: Iterable[_Numbered], header: Header) -> Iterator[_Numbered]:
        """A total that shares its row with data, as of a longer table beside its own, loses only its cell."""
        first_row = 0
        estimates: list[int] = []  # An average under an ordinary label fills a gap, if data follows it.
        for number, cells in rows:
            first_row = first_row or number
            if aggregates := self._layout.aggregates.get(number):
                sums = [column for column, each in aggregates.items() if each.is_sum and each.top >= header.number]
                has_statistic = any(
                    header.number <= each.top <= first_row and self._statistics[column] <= _MOST_STATISTICS
                    for column, each in aggregates.items()
                )
                if (sums or has_statistic) and not self._holds_data(number, cells):
                    if not sums and number not in self.totals_rows and self._is_named_as_data(number, cells):
                        estimates.append(number)
                    self.totals_rows.add(number)
                elif number not in self.totals_rows:
                    for place in self._places(sums, cells):
                        cells[place] = ""
                        self._totals_beside_data += 1
                if number not in self.totals_rows and not any(map(_is_filled, cells)):
                    continue
            elif estimates and number not in self.totals_rows and any(map(_is_number, cells)):
                self.totals_rows.difference_update(each for each in estimates if each != first_row)
                estimates.clear()
            yield number, cells

    def _is_named_as_data(self, number: int, cells: Sequence[Any]) -> bool:
        has_typed_label = _is_filled(cells[0]) and 0 not in self._places(self._layout.formulas[number], cells)
        return has_typed_label and not is_summary_label(_text(cells[0]))

    def _holds_data(self, number: int, cells: Sequence[Any]) -> bool:
        calculated = self._places(self._layout.formulas[number], cells)
        typed = {place: cell for place, cell in enumerate(cells) if _is_filled(cell) and place not in calculated}
        numbers = [place for place, cell in typed.items() if place and _is_number(cell)]
        is_labelled = any(isinstance(cell, str) and is_total_label(cell) for cell in typed.values())
        if not numbers:
            return len(typed) > 2 and not is_labelled and self._has_gap(typed, calculated)
        return len(typed) > 2 or not is_labelled

    @staticmethod
    def _has_gap(typed: Iterable[int], calculated: Iterable[int]) -> bool:
        places = {*typed, *calculated}
        return len(places) <= max(places) - min(places)

    def warnings(self) -> list[str]:
        layout = self._layout
        unsaved = sum(count for row, count in layout.unsaved_results.items() if row not in self.totals_rows)
        warnings = []
        if layout.error_cells:
            warnings.append(f"Cells with an error such as #N/A or #DIV/0!: {layout.error_cells}. They are NULL.")
        if unsaved:
            warnings.append(
                f"Formulas with no saved result: {unsaved}. They are NULL until a spreadsheet program "
                "calculates and saves the file."
            )
        if self._totals_beside_data:
            warnings.append(f"Totals in rows that also hold data: {self._totals_beside_data}. They are NULL.")
        if self._merged_quantities:
            names = some(list(self._merged_quantities))
            warnings.append(f"A number in {names} that is merged across rows is only in the first, to count once.")
        return warnings


class _Columns:
    """Turns cells into text, a batch at a time, and notes which kinds of cell each column has."""

    def __init__(self, names: Sequence[str], choices: Choices) -> None:
        self._names, self._choices = names, choices
        self._were_text: list[list[Any]] = [[] for _ in names]  # An Arrow array of booleans for each batch.
        self._durations: set[int] = set()
        self._long_numbers: set[int] = set()

    def as_text(self, place: int, values: Sequence[Any]) -> list[str | None]:
        kinds = set(map(type, values))
        if timedelta in kinds:
            self._durations.add(place)
        if kinds & {int, float} and any(1e15 <= abs(value) < 1e25 for value in values if _is_number(value)):
            self._long_numbers.add(place)  # Larger ones are no ids.
        self._were_text[place].append(pyarrow.array([type(value) is str for value in values], pyarrow.bool_()))
        return [(value if type(value) is str else _text(value)) or None for value in values]

    def fields(self, body: Body) -> list[Field]:
        """It also writes the numbers that were typed as text as the others are written."""
        fields = []
        for place, name in enumerate(self._names):
            were_text = body.kept(pyarrow.chunked_array(self._were_text[place], pyarrow.bool_()))
            column, cells = self._column(name, body.table.column(place), were_text)
            body.table = body.table.set_column(place, f"c{place}", column)
            sample = column.drop_null().slice(0, FIRST_ROWS).to_pylist()
            fields.append(Field(name, replace(cells, has_durations=place in self._durations).with_texts(sample)))
        return fields

    def _column(self, name: str, column: Any, were_text: Any) -> tuple[Any, Cells]:
        texts = column.filter(were_text).drop_null()
        cells = Cells(frozenset(), self._choices, has_types=True)
        if not len(texts):
            return column, cells
        if len(texts) == len(column) - column.null_count:
            if names_code(name):
                return column, replace(cells, is_all_text=True)
            return column, replace(cells, has_types=False, commas_nearby=True)  # As in a CSV file.
        cells = replace(cells, has_typed_numerals=True)
        spellings = plain_spellings(texts.unique().to_pylist(), self._choices.decimal_mark)
        if spellings is None:
            return column, replace(cells, has_doubtful_mark=True)
        places = compute.index_in(column, pyarrow.array(spellings.keys(), column.type))
        plain = pyarrow.array(spellings.values(), column.type).take(places)
        return compute.if_else(were_text, compute.coalesce(plain, column), column), cells

    def warnings(self) -> list[str]:
        long = ", ".join(self._names[place] for place in sorted(self._long_numbers))
        return [f"A workbook keeps 15 digits of a number, so some in {long} may have been rounded."] if long else []


def _is_label(value: object, name: str, *, is_first: bool) -> bool:
    if not _is_number(value):
        return not isinstance(value, timedelta)
    return not names_quantity(name) and (is_first or names_code(name) or bool(_NAMES_PERIOD.search(name)))


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


def _is_filled(value: object) -> bool:
    return not isinstance(value, str) or bool(value.strip())


def _as_code(value: Any, zeros: str) -> Any:
    is_whole = _is_number(value) and value >= 0 and float(value).is_integer()
    return with_zeros(int(value), zeros) if is_whole else value


def _as_duration(value: Any) -> Any:
    if not isinstance(value, str) or not (found := _ISO_DURATION.fullmatch(value)):
        return value
    length = timedelta(hours=int(found[2]), minutes=int(found[3]), seconds=float(found[4]))
    return -length if found[1] else length


def _text(value: object) -> str:
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) <= _LARGEST_EXACT else repr(value)
    if isinstance(value, timedelta):
        hours, rest = divmod(abs(value), timedelta(hours=1))
        return f"{'-' if value.days < 0 else ''}{hours:02}{str(rest)[1:]}"
    return str(value).lower() if isinstance(value, bool) else str(value)
