"""The rows below a header, held in memory as text, less those that are no data."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import pyarrow

from .choices import Choices
from .groups import Group, with_group_labels
from .header import Header
from .sheet import Sheet, Unreadable, arrow_table
from .totals import Totals, find_notes, find_totals

_ROWS_NAMED = 10


class Body:
    def __init__(
        self,
        rows: Iterable[tuple[int, Sequence[Any]]],
        width: int,
        header: Header,
        as_text: Callable[[int, Sequence[Any]], Any],
    ) -> None:
        """`rows` come with their numbers, and `as_text` is as for `arrow_table`."""
        self._numbers = array("L")
        self._names = header.names
        self._repeated_headers: list[int] = []
        self._left_out: dict[str, list[int]] = {}  # Row numbers, by their key in `readAs`.
        self._warnings: list[str] = []
        self._kept: Any = None
        self.table = arrow_table(self._data(rows, list(header.cells[:width])), width, as_text)

    def _data(self, rows: Iterable[tuple[int, Sequence[Any]]], labels: list[str]) -> Iterator[Sequence[Any]]:
        """The header comes again where files were joined, or on each page of a report."""
        for number, cells in rows:
            if cells == labels and len(labels) > 1:
                self._repeated_headers.append(number)
            else:
                self._numbers.append(number)
                yield cells

    def leave_out_totals(
        self,
        choices: Choices,
        declared: Collection[int] = (),
        groups: Iterable[Group] = (),
        *,
        has_decimal_commas: bool = False,
    ) -> None:
        """With the notes below them. `declared` and `groups` have the row numbers that the file itself gives."""
        if choices.totals == "keep":
            return
        places = {place for number in declared if (place := self._place_of(number)) is not None}
        found = find_totals(self.table, places, self._names, has_decimal_commas=has_decimal_commas)
        self._refuse_unknown(found, choices)
        totals, doubtful = found.places, found.only_labelled
        notes = find_notes(self.table, self._numbers, totals)
        self._note_left_out(choices, totals, notes)
        if doubtful:
            self._warnings.append(
                f"Kept, as no sum of other rows matches the label of a total: "
                f"{_rows([self._numbers[place] for place in doubtful])}. If it is a total, leave it out of sums."
            )
        if placed := sorted([*found.groups, *map(self._placed, groups)], key=lambda group: group.head):
            self.table = with_group_labels(self.table, placed)
            self._warnings.append("Each row has the labels of its groups, as in North / Oslo.")
        if dropped := totals | notes:
            self._kept = pyarrow.array([place not in dropped for place in range(len(self._numbers))])
            self.table = self.kept(self.table)

    def _refuse_unknown(self, found: Totals, choices: Choices) -> None:
        keep = f"add {choices.option('totals', 'keep')} to the path"
        if found.may_be_data is not None and choices.totals != "omit":
            raise Unreadable(
                f"Row {self._numbers[found.may_be_data]} equals the sum of the rows above it, "
                "and its label could be that of a total or a name.",
                f"If it is data, {keep}. If it is a total, add {choices.option('totals', 'omit')}.",
            )
        if found.is_exceeded is not None:
            raise Unreadable(
                f"The rows above row {self._numbers[found.is_exceeded]} add up to a multiple of its total, "
                "so some are subtotals, and it cannot be told which.",
                f"Remove the subtotals, or {keep} and leave them out in the query.",
            )

    def _placed(self, group: Group) -> Group:
        """From row numbers to places."""
        head = bisect_left(self._numbers, group.head)
        return group._replace(head=head, last=bisect_right(self._numbers, group.last) - 1)

    def _note_left_out(self, choices: Choices, totals: set[int], notes: set[int]) -> None:
        undoing = f"{choices.option('totals', 'keep')} after the path keeps them."
        for key, what, found in (("totalRowsSkipped", "Totals", totals), ("noteRowsSkipped", "Notes", notes)):
            if numbers := [self._numbers[place] for place in sorted(found)]:
                self._left_out[key] = numbers
                self._warnings.append(f"{what} are left out: {_rows(numbers)}. {undoing}")

    def _place_of(self, number: int) -> int | None:
        place = bisect_left(self._numbers, number)
        return place if place < len(self._numbers) and self._numbers[place] == number else None

    def kept(self, values: Any) -> Any:
        """Of an Arrow array or table with an item for each row that came, the items of the rows that stay."""
        return values if self._kept is None else values.filter(self._kept)

    def still_among(self, numbers: Iterable[int]) -> list[int]:
        gone = {number for each in self._left_out.values() for number in each}
        return [number for number in numbers if number not in gone]

    def report_to(self, sheet: Sheet) -> None:
        sheet.held = self.table
        sheet.warnings += self._warnings
        for key, numbers in (self._left_out | {"repeatedHeadersSkipped": self._repeated_headers}).items():
            if numbers:
                sheet.read_as[key] = numbers if len(numbers) <= _ROWS_NAMED else _rows(numbers)


def _rows(numbers: Sequence[int]) -> str:
    named = ", ".join(map(str, numbers[:_ROWS_NAMED]))
    if len(numbers) > _ROWS_NAMED:
        return f"rows {named} and {len(numbers) - _ROWS_NAMED} more"
    return f"rows {named}" if len(numbers) > 1 else f"row {named}"
