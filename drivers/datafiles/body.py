"""The rows below a header, held in memory as text, less those that are no data."""

from array import array
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import pyarrow

from .choices import Choices
from .header import Header
from .sheet import Sheet, arrow_table
from .totals import find_notes, find_totals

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
        self, choices: Choices, declared: Collection[int] = (), *, has_decimal_commas: bool = False
    ) -> None:
        """With the notes below them. `declared` has the numbers of the rows that the file itself gives as totals."""
        if choices.totals == "keep":
            return
        places = {place for number in declared if (place := self._place_of(number)) is not None}
        totals, doubtful = find_totals(self.table, places, has_decimal_commas=has_decimal_commas)
        notes = find_notes(self.table, self._numbers, totals)
        self._note_left_out(choices, totals, notes)
        if doubtful:
            self._warnings.append(
                f"Kept, as no sum of other rows matches the label of a total: "
                f"{_rows([self._numbers[place] for place in doubtful])}. If it is a total, leave it out of sums."
            )
        if dropped := totals | notes:
            self._kept = pyarrow.array([place not in dropped for place in range(len(self._numbers))])
            self.table = self.kept(self.table)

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
