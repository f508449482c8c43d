"""Rows that stand above their group and hold its sums, with no word such as Total, as in a pivot table."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pyarrow

IsSum = Callable[[float, float, int], bool]  # Of a value, a sum, and the number of rows in it.


class Group(NamedTuple):
    head: int  # The row with its label.
    last: int
    labels: range  # The columns that hold labels.


class GroupFinder:
    """Reads rows as a tree of a known height, in which each head is the sum of the rows one level below it."""

    def __init__(self, columns: Sequence[Sequence[float]], labels: range, is_sum: IsSum) -> None:
        self._rows = list(zip(*columns, strict=True))
        self._labels = labels
        self._is_sum = is_sum
        self._groups: list[Group] = []

    def groups(self, levels: int) -> list[Group]:
        """Empty unless every row has its place. `levels` counts that of the data too."""
        start: int | None = 0
        outermost = 0
        while start is not None and start < len(self._rows):
            start = self._end_of(start, levels)
            outermost += 1
        # In 30, 10, 20 or in 5, 5, 7, 7 the sums may be chance.
        is_telling = outermost > 1 and len(self._rows) > outermost * levels
        return sorted(self._groups, key=lambda group: group.head) if start is not None and is_telling else []

    def _end_of(self, head: int, levels: int) -> int | None:
        """The place after that row and all that it sums."""
        if levels == 1:
            return head + 1
        sums = [0.0] * len(self._rows[head])
        end: int | None = head + 1
        while end is not None and end < len(self._rows):
            sums = [total + value for total, value in zip(sums, self._rows[end], strict=True)]
            end = self._end_of(end, levels - 1)
            if end is not None and self._are_sums(head, sums, end) and not self._has_zeros_of_its_own(end, levels):
                self._groups.append(Group(head, end - 1, self._labels))
                return end
        return None

    def _are_sums(self, head: int, sums: Sequence[float], end: int) -> bool:
        pairs = zip(self._rows[head], sums, strict=True)
        return all(self._is_sum(value, total, end - head - 1) for value, total in pairs)

    def _has_zeros_of_its_own(self, end: int, levels: int) -> bool:
        """Whether rows of zeros follow that are too few to be a group like this one."""
        following = self._rows[end : end + levels]
        if not following or any(following[0]):
            return False
        return len(following) < levels or any(map(any, following))


def with_group_labels(table: Any, groups: Sequence[Group]) -> Any:
    """Each row gets the labels of its groups, whose own rows will go. The groups are in the order of their heads."""
    for place in sorted({place for group in groups for place in group.labels}):
        column = table.column(place)
        cells = column.to_pylist()
        for group in reversed(groups):
            if place in group.labels and (label := (cells[group.head] or "").strip()):
                for row in range(group.head + 1, group.last + 1):
                    own = (cells[row] or "").strip()
                    cells[row] = label if own in ("", label) else f"{label} / {own}"
        table = table.set_column(place, table.column_names[place], pyarrow.array(cells, column.type))
    return table
