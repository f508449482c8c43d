"""The stored columns that a value is made of."""

from collections.abc import Iterable

from dbmcp.catalog.model import TableKey
from dbmcp.sql.resolver import Output

Origins = frozenset[tuple[TableKey, str]]
NONE: Origins = frozenset()
UNSEEN: TableKey = ("", "")  # Stands for what cannot be looked into. Its columns are the reasons, and count as masked.
MADE: TableKey = ("", "\0")  # For columns of no table, such as a series. A join can hold one equal to a masked column.


class Unclear(Exception):
    """A view cannot be worked out. Its text says why, as `dbmcp check` prints it."""


class MadeOf:
    """What each column of a resolved query has been found to be made of, be it shown unchanged or computed."""

    def __init__(self) -> None:
        self._origins: dict[Output, Origins] = {}

    def __getitem__(self, column: Output) -> Origins:
        return self._origins.get(column, NONE)

    def merged(self, columns: Iterable[Output]) -> Origins:
        """What a value is made of that takes in all these."""
        return NONE.union(*(self[column] for column in columns))

    def add(self, column: Output, origins: Origins) -> None:
        self._origins[column] = self[column] | origins

    def hand_on(self, columns: Iterable[Output]) -> None:
        """Each is made of the columns that it shows."""
        for column in columns:
            self.add(column, self.merged(column.shows))
