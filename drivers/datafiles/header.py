"""Finds the header among a table's first rows, below any title."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from .cells import is_value
from .choices import Choices
from .header_levels import has_repeats, joined, spread_by_merges, spread_over_repeats
from .layout import Area

_YEAR_OR_MONTH = re.compile(r"(19|20)[0-9]{2}(-[0-9]{2}-[0-9]{2})?")
_NO_VALUE = re.compile(r"(?i)n/?a|nan|null|none|\\N|\W+")


class Row(NamedTuple):
    """A row that is not empty."""

    number: int  # From 1, as a spreadsheet shows it.
    cells: Sequence[str]

    @property
    def filled(self) -> list[str]:
        return list(filter(None, map(str.strip, self.cells)))

    @property
    def extent(self) -> int:
        """The number of cells up to the last one that is filled."""
        return next(end for end in range(len(self.cells), 0, -1) if self.cells[end - 1].strip())


class Header(NamedTuple):
    number: int  # Of its last row, or 0 if there is none.
    names: Sequence[str]
    cells: Sequence[str]  # Of its last row.
    warning: str = ""


def find_header(rows: Sequence[Row], choices: Choices, merges: Sequence[Area] = ()) -> Header:
    """Where the rows leave room for doubt, the header comes with a warning."""
    merges = [area for area in merges if area.top <= rows[-1].number]
    if choices.header_row is not None:
        return _chosen_header(rows, choices.header_row, merges)

    advice = f"If that is wrong, add {choices.option('header_row', 'N')} to the path, with 0 for none."
    place = _below_title(rows)
    while _has_lower_level(rows[place:], merges):
        place += 1
    top, names = _with_groups(rows, place, merges)
    if top < place:
        has_wide_title = any(len(title.filled) > 1 for title in rows[:top])
        warning = f"What is above row {rows[top].number} is taken as a title. {advice}" if has_wide_title else ""
        return Header(rows[place].number, names, rows[place].cells, warning)
    return _one_row_header(rows, place, advice)


def _chosen_header(rows: Sequence[Row], number: int, merges: Sequence[Area]) -> Header:
    for place, row in enumerate(rows):
        if row.number == number:
            _, names = _with_groups(rows, place, merges)
            return Header(number, names, row.cells)
    return Header(number, (), ())


def _one_row_header(rows: Sequence[Row], place: int, advice: str) -> Header:
    """The row at that place, unless it holds values."""
    balance = _balance(rows[place:])
    is_data = balance < 0 or (place + 1 == len(rows) and any(map(is_value, rows[place].filled)))
    if is_data and not _are_periods(rows[place]):
        if not place or len(rows[place - 1].cells) < rows[place].extent:
            return Header(0, (), (), f"Row {rows[place].number} holds values, so no row is taken as header. {advice}")
        place -= 1  # A header of which most names are empty.
    row = rows[place]
    doubt = _doubt(rows, place, is_sure=balance > 0)
    warning = f"Row {row.number} is taken as the header, {doubt}. {advice}" if doubt else ""
    return Header(row.number, row.cells, row.cells, warning)


def _doubt(rows: Sequence[Row], place: int, *, is_sure: bool) -> str:
    if (place and not is_sure) or any(len(title.filled) > 1 for title in rows[:place]):
        return "and what is above it as a title"
    if not is_sure and any(map(is_value, rows[place].filled)):
        return "though it holds numbers or dates"
    if _has_rival(rows[place:], is_sure):
        return f"though row {rows[place + 1].number} may be"
    return ""


def _with_groups(rows: Sequence[Row], place: int, merges: Sequence[Area]) -> tuple[int, Sequence[str]]:
    """The place of the header's first row, and its names. `place` is that of its last."""
    names = rows[place].cells
    if not _are_names(rows[place]):
        return place, names
    while place and (groups := _groups(rows[place - 1], rows[place].number, names, merges)):
        names = joined(groups, names)
        place -= 1
    return place, names


def _groups(upper: Row, lower_number: int, names: Sequence[str], merges: Sequence[Area]) -> Sequence[str]:
    """What the row above adds to each name. Empty if it is a title."""
    is_title = len(upper.filled) < 2 or any(":" in text for text in upper.filled)
    if is_title or upper.number + 1 != lower_number or not _are_names(upper):
        return ()
    groups = spread_by_merges(upper.cells, upper.number, merges)
    if groups != list(upper.cells) or _has_merge_down(upper, merges):
        return groups
    groups = spread_over_repeats(upper.cells, names)
    tells_apart = has_repeats(names) and not has_repeats(joined(groups, names))
    return groups if tells_apart and has_repeats(groups) else ()


def _has_lower_level(rows: Sequence[Row], merges: Sequence[Area]) -> bool:
    """Whether the second row has the names within the first row's groups, and so is no data."""
    if len(rows) < 2 or not _are_names(rows[1]) or not _groups(rows[0], rows[1].number, rows[1].cells, merges):
        return False
    if _has_merge_down(rows[0], merges) or _balance(rows[1:]) > 0:
        return True
    is_merged = any(area.top == rows[0].number for area in merges)
    return has_repeats(rows[1].cells) and (is_merged or any(map(is_value, rows[1].filled)))


def _has_merge_down(row: Row, merges: Sequence[Area]) -> bool:
    return any(area.top == row.number < area.bottom for area in merges)


def _are_names(row: Row) -> bool:
    return all(_YEAR_OR_MONTH.fullmatch(text) or not is_value(text) for text in row.filled)


def _has_rival(rows: Sequence[Row], is_sure: bool) -> bool:
    """Whether the first row may be a title as wide as the table, or the upper half of a header."""
    if len(rows) < 3 or any(is_value(text) or _NO_VALUE.fullmatch(text) for text in rows[1].filled):
        return False
    is_set_apart = rows[1].number - rows[0].number > rows[2].number - rows[1].number
    return _balance(rows[1:]) > 0 or (is_set_apart and not is_sure)


def _below_title(rows: Sequence[Row]) -> int:
    """The place of the first row that belongs to the table."""
    counts = Counter(count for row in rows[len(rows) // 2 :] if (count := len(row.filled)) > 1)
    usual = max(counts, key=lambda count: (counts[count], count), default=1)
    wide = next((place for place, row in enumerate(rows) if row.extent >= usual), 0)
    if wide and not any(map(is_value, rows[wide].filled)) and _balance(rows[wide:]) > 0:
        return wide  # As below the account's details in a bank statement.
    return next(place for place in range(len(rows)) if not _is_title(rows[place:], usual))


def _is_title(rows: Sequence[Row], usual: int) -> bool:
    row, count = rows[0], len(rows[0].filled)
    if count >= usual or len(rows) == 1:
        return False
    if count * 2 <= usual:
        return row.extent < rows[1].extent or count < 2 or _balance(rows) <= 0
    is_set_apart = rows[1].number > row.number + 1
    return row.extent < usual and is_set_apart and any(map(is_value, row.filled))


def _balance(rows: Sequence[Row]) -> int:
    """How many more words than values the first row has above the columns of numbers or dates."""
    balance = 0
    for place, name in enumerate(rows[0].cells):
        below = [text for row in rows[1:6] if place < len(row.cells) and (text := row.cells[place].strip())]
        if name.strip() and 2 * sum(map(is_value, below)) > len(below):
            balance += -1 if is_value(name.strip()) else 1
    return balance


def _are_periods(row: Row) -> bool:
    """As in a table with a column for each year or month."""
    periods = [text for text in row.filled if is_value(text)]
    return len(periods) > 1 and all(map(_YEAR_OR_MONTH.fullmatch, periods)) and len(set(periods)) == len(periods)
