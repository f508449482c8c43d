"""A header of several rows, such as Q1 and Q2 above Units and Value, gives the names Q1 Units, Q1 Value and so on."""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

from .layout import Area


def joined(upper: Sequence[str], lower: Sequence[str]) -> list[str]:
    names = []
    for group, name in zip_longest(upper, lower, fillvalue=""):
        parts = dict.fromkeys(filter(None, (group.strip(), name.strip())))
        names.append(" ".join(parts))
    return names


def has_repeats(names: Sequence[str]) -> bool:
    return bool(_repeated(names))


def _repeated(names: Sequence[str]) -> set[str]:
    counts = Counter(filter(None, map(str.strip, names)))
    return {name for name, count in counts.items() if count > 1}


def spread_by_merges(cells: Sequence[str], number: int, merges: Sequence[Area]) -> list[str]:
    """The cells of the row `number`, with a merged value in each of its columns."""
    spread = list(cells)
    for area in merges:
        if area.top == number and area.left < len(cells):
            for place in range(area.left, min(area.right + 1, len(cells))):
                spread[place] = cells[area.left]
    return spread


def spread_over_repeats(cells: Sequence[str], lower: Sequence[str]) -> list[str]:
    """A CSV file keeps no merges, but a repeated name with nothing above it belongs to the group on its left."""
    repeated = _repeated(lower)
    spread: list[str] = []
    for group, name in zip_longest(cells, lower, fillvalue=""):
        is_in_group = spread and not group.strip() and name.strip() in repeated
        spread.append(spread[-1] if is_in_group else group)
    return spread
