"""What a workbook says of a sheet beyond the values of its cells, which is all that calamine gives."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .groups import Group

_REFERENCE = r"[A-Z]{1,3}[0-9]+(?::[A-Z]{1,3}[0-9]+)?"
_CALL = re.compile(rf"(?:_XLFN\.)?(?P<name>[A-Z]+)\((?P<codes>(?:[0-9]+,)*)(?P<areas>{_REFERENCE}(?:,{_REFERENCE})*)\)")
_WRAPPED = re.compile(r'(?:ROUND|IFERROR)\((.+),(?:[0-9]+|"[^"]*")\)')
_CELL = re.compile(r"\$?([A-Z]{1,3})\$?([0-9]+)")
_STATISTICS = ("AVERAGE", "MEDIAN", "MIN", "MAX", "COUNT", "COUNTA")
_CONDITIONAL_SUMS = {"SUMIF", "SUMIFS", "SUMPRODUCT"}
_CONDITIONALS = {*_CONDITIONAL_SUMS, "AVERAGEIF", "AVERAGEIFS", "COUNTIF", "COUNTIFS", "MINIFS", "MAXIFS"}
NAMES_CONDITIONAL = re.compile(f"(?i){'|'.join(sorted(_CONDITIONALS))}")
_STRING = re.compile('"[^"]*"')
_INNERMOST_BRACKETS = re.compile(r"\([^()]*\)")
_RANGE = re.compile(r"([A-Z]{1,3})([0-9]*):([A-Z]{1,3})([0-9]*)")
_LAST_ROW = 2**20
_ZEROS_FORMAT = re.compile(r"0[0\- ]*0")


class Area(NamedTuple):
    """Rows count from 1 and columns from 0. Both ends belong to it."""

    top: int
    left: int
    bottom: int
    right: int


class Aggregate(NamedTuple):
    """A formula that does no more than sum up other rows, as a rule in its own column."""

    is_sum: bool
    top: int  # The first row that it reads.


class Pivot(NamedTuple):
    """A pivot table. Its rows are given by their numbers."""

    area: Area  # Below its header.
    labels: range  # The columns that hold them.
    totals: set[int]  # With the heads of the groups.
    groups: list[Group]


@dataclass
class Layout:
    """What is kept for cells is keyed by row, and then by column."""

    merges: list[Area] = field(default_factory=list)
    totals_rows: set[int] = field(default_factory=set)  # Of the sheet's declared tables.
    pivots: list[Pivot] = field(default_factory=list)
    aggregates: dict[int, dict[int, Aggregate]] = field(default_factory=lambda: defaultdict(dict))
    formulas: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))
    zero_formats: dict[int, dict[int, str]] = field(default_factory=lambda: defaultdict(dict))  # Such as 00000.
    durations: set[int] = field(default_factory=set)  # The columns in which calamine may leave PT36H00M00S as text.
    error_cells: int = 0
    unsaved_results: Counter[int] = field(default_factory=Counter)  # By row.
    has_dummy_results: bool = False  # No program has calculated the formulas, and each has a 0.

    def add_formula(self, row: int, column: int, aggregate: Aggregate | None) -> None:
        self.formulas[row].append(column)
        if aggregate:
            self.aggregates[row][column] = aggregate


def aggregate_in(formula: str, row: int, column: int) -> Aggregate | None:
    """For SUM(B2:B9), SUBTOTAL(9,B2:B9), SUMIF(A2:A9,"x",B2:B9), B5+B9 and the like, in the column B."""
    text = formula.upper().replace("$", "").replace(" ", "").lstrip("=+")
    while wrapped := _WRAPPED.fullmatch(text):
        text = wrapped[1]
    if NAMES_CONDITIONAL.search(text):
        return _conditional_aggregate(_STRING.sub("", text), row, column)
    terms = text.split("+")
    function = "SUM"
    references: list[str] = []
    for term in terms:
        if call := _CALL.fullmatch(term):
            function = call["name"]
            references += call["areas"].split(",")
        elif len(terms) > 1 and _CELL.fullmatch(term):
            references.append(term)
        else:
            return None
    return _plain_aggregate(function, [area_of(each) for each in references], row, column)


def _conditional_aggregate(text: str, row: int, column: int) -> Aggregate | None:
    """Such a formula also fills ordinary cells, from another sheet or from the columns beside it."""
    calls, count = text, 1
    while count:
        calls, count = _INNERMOST_BRACKETS.subn("", calls)
    functions = set(re.split("[-+]", calls.replace("_XLFN.", "")))
    if not functions <= _CONDITIONALS or "!" in text or "[" in text:
        return None
    areas = [
        Area(int(top or 1), column_number(left), int(bottom or _LAST_ROW), column_number(right))
        for left, top, right, bottom in _RANGE.findall(text)
    ]
    if not areas or any(area.top == area.bottom == row for area in areas):
        return None
    top = min(area.top for area in areas)
    if any(area.left <= column <= area.right for area in areas):
        is_whole_column = top == 1  # It takes in the title and the header, which add nothing.
        return Aggregate(functions <= _CONDITIONAL_SUMS, row if is_whole_column else top)
    # As price times quantity, below the column of amounts. A table beside the rows is further off.
    is_below = all(area.bottom < row for area in areas)
    is_near = column <= max(area.right for area in areas) + 1
    return Aggregate(False, top) if is_below and is_near else None


def _plain_aggregate(function: str, areas: Sequence[Area], row: int, column: int) -> Aggregate | None:
    is_sum = function in ("SUM", "SUBTOTAL", "AGGREGATE")
    if not areas or not (is_sum or function in _STATISTICS):
        return None
    for area in areas:
        if (area.left, area.right) != (column, column) or area.top <= row <= area.bottom:
            return None
    return Aggregate(is_sum, min(area.top for area in areas))


def area_of(reference: str) -> Area:
    """Of B2 or B2:C9."""
    corners = [(int(row), column_number(letters)) for letters, row in _CELL.findall(reference)]
    return Area(*corners[0], *corners[-1])


def column_number(letters: str) -> int:
    number = 0
    for letter in letters:
        number = number * 26 + ord(letter) - ord("A") + 1
    return number - 1


def column_letters(number: int) -> str:
    before, last = divmod(number, 26)
    return (column_letters(before - 1) if before else "") + chr(ord("A") + last)


def zeros_format(code: str) -> str:
    """A number format such as 00000 or 000-00-0000, which makes a code of a number. Empty for any other."""
    bare = re.sub(r'[\\"]|\[[^\]]*\]', "", code).removesuffix(";@")
    return bare if _ZEROS_FORMAT.fullmatch(bare) else ""


def with_zeros(number: int, zeros: str) -> str:
    """As the format shows it. Further digits go in front."""
    count = zeros.count("0")
    digits = str(number).zfill(count)
    return digits[:-count] + zeros.replace("0", "{}").format(*digits[-count:])
