"""The names that statements have used, in lower case, and how often. No text and no value is kept."""

from collections import Counter
from dataclasses import dataclass, field

Name = tuple[str, str]  # A schema, which is empty where none was written, and a table.
Side = tuple[tuple[Name, str], ...]  # Each column that a name may stand for, the likeliest first.
UsedJoin = tuple[tuple[Side, Side], ...]  # The columns that were held equal, mostly between just two tables.

_MOST_NAMES = 300_000  # This bounds the memory. Beyond it, only the known ones are counted.


@dataclass(slots=True)
class TableCounts:
    """Of the statements that name one table."""

    statements: int = 0
    companions: Counter[Name] = field(default_factory=Counter)
    columns: Counter[str] = field(default_factory=Counter)  # With those that may be another table's.
    joins: Counter[UsedJoin] = field(default_factory=Counter)  # Those with this table on the left.


@dataclass
class Usage:
    """One thread adds to it while others read, so they copy a counter before they go through it."""

    tables: dict[Name, TableCounts] = field(default_factory=dict)
    read: int = 0
    skipped: int = 0
    _names: int = 0

    def of(self, name: Name) -> TableCounts:
        if name not in self.tables:
            self.tables[name] = TableCounts()
        return self.tables[name]

    def add(self, other: "Usage") -> None:
        self.read += other.read
        self.skipped += other.skipped
        for name, more in other.tables.items():
            if name in self.tables or self._takes_a_name():
                self._add_counts(self.of(name), more)

    def _add_counts(self, own: TableCounts, more: TableCounts) -> None:
        own.statements += more.statements
        for kind in ("companions", "columns", "joins"):
            counter = getattr(own, kind)
            for key, count in getattr(more, kind).items():
                if key in counter or self._takes_a_name():
                    counter[key] += count

    def _takes_a_name(self) -> bool:
        self._names += 1
        return self._names <= _MOST_NAMES
