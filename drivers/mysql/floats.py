"""Which queries give a FLOAT, whose digits come whole only from a prepared statement.

To prepare each query first would cost a round trip. To run all of them prepared would give wrong numbers: MariaDB
cuts a computed integer to the width that it foresaw, as in `price DIV 0.001`. So queries go as text, and the first
that turns out to give a FLOAT is run again.
"""

import re
from collections.abc import Hashable, Sequence

from .columns import loses_digits_as_text
from .wire import Field

_TABLE = re.compile(r"(?i)\b(?:from|join)\s+([\w$`.]+)")
_INTEGER_DIVISION = re.compile(r"(?i)\bdiv\b")
_MOST_SHAPES = 2000


class FloatMemory:
    """What all connections to one database have learnt. It only chooses the first attempt, and never the answer."""

    def __init__(self) -> None:
        self._tables: set[str] = set()
        self._shapes: dict[Hashable, bool] = {}

    def foresees(self, sql: str) -> bool | None:
        """Whether the query will give one. None if it is worth a round trip to ask."""
        if not self._shapes:
            return False
        shape, tables = _shape(sql)
        if shape in self._shapes:
            return self._shapes.get(shape)
        return False if self._tables.isdisjoint(tables) else None

    def note(self, sql: str, *, gives_float: bool) -> None:
        shape, tables = _shape(sql)
        if len(self._shapes) > _MOST_SHAPES:
            self._shapes.clear()
            self._tables.clear()
        if gives_float:
            self._tables.update(tables)
        if gives_float or self._shapes:
            self._shapes[shape] = gives_float


def must_run_prepared(sql: str, fields: Sequence[Field], *, is_mariadb: bool) -> bool:
    """Six digits and a message that says so are better than a wrong quotient."""
    return any(map(loses_digits_as_text, fields)) and not (is_mariadb and _INTEGER_DIVISION.search(sql))


def _shape(sql: str) -> tuple[Hashable, list[str]]:
    """What is likely to decide a query's columns: its beginning and its tables."""
    first = _TABLE.search(sql)
    tables = _TABLE.findall(sql)
    return hash((sql[: first.start()] if first else sql, *tables)), tables
