"""What a dry run keeps of the rows that an UPDATE or a DELETE changed."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dbmcp.engine.changes.contract import LiveRelation
from dbmcp.engine.changes.model import SHOWN_ROWS, Layout, Pair


class ShownRows(NamedTuple):
    """The first rows, with the values that a query gives."""

    relation: LiveRelation
    columns: Sequence[str]
    key: Sequence[str]
    pairs: Sequence[Pair]


@dataclass
class ChangeSet:
    """Each part is None where it is not known, and its doubt then says why."""

    shown: ShownRows | None = None
    rows_doubt: str = ""
    columns: list[tuple[LiveRelation, dict[str, int]]] | None = None  # In how many rows each column of a table changed.
    columns_doubt: str = "This engine gives too few of its rows to count the changes."


def columns_changed(shown: ShownRows) -> dict[str, int]:
    counts = dict.fromkeys(shown.columns, 0)
    for before, after in shown.pairs:
        if before and after:
            for name, old, new in zip(shown.columns, before, after, strict=True):
                counts[name] += repr(old) != repr(new)
    return counts


@dataclass
class Sample:
    """A recorder's Sink that keeps the first rows, and only counts the changes of the others."""

    is_delete: bool
    first: list[Pair] = field(default_factory=list)
    counts: dict[Layout, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    affected: int | None = None  # The statement's count, while its changes are in place.

    def start_over(self) -> None:
        self.first.clear()
        self.counts.clear()
        self.affected = None

    def add(self, layout: Layout, pairs: Sequence[Pair]) -> None:
        counts = self.counts[layout]
        for before, after in pairs:
            if not before or (after and self.is_delete):  # A trigger's or a cascade's doing.
                continue
            if len(self.first) < SHOWN_ROWS:
                self.first.append((before, after))
            if after:
                counts.update(layout.differences(before, after))

    def columns_changed(self, layout: Layout) -> dict[str, int]:
        counts = self.counts[layout]
        return {each.name: counts[place] for place, each in enumerate(layout.shown_fields)}
