"""Dialects that descend from SQLite's, such as libSQL's and Turso's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from dbmcp.plugin import Query, Rows

from .connection import GenericConnection


class SQLiteKinConnection(GenericConnection):
    """A connection through a library that imitates Python's sqlite3."""

    def begin(self, *, read_only: bool, timeout_ms: int) -> None:
        """The library goes by a statement's first word, so a write that begins with WITH would commit by itself."""
        super().begin(read_only=read_only, timeout_ms=timeout_ms)
        if self.rules.transactional_writes and not getattr(self.raw, "in_transaction", True):
            self.connection.exec_driver_sql("BEGIN")

    @contextmanager
    def execute(self, query: Query, limit: int | None = None) -> Iterator[Rows]:
        with super().execute(_with_exact_integers(query), limit) as result:
            if result.columns:
                result.rows = _counted(result, result.rows)
            yield result


def _counted(result: Rows, rows: Iterator[Sequence[Any]]) -> Iterator[Sequence[Any]]:
    """RETURNING gives one row for each change, and the library's own count is that of the statement before."""
    result.affected = 0
    for count, row in enumerate(rows, 1):
        result.affected = count
        yield row


def _with_exact_integers(query: Query) -> Query:
    """libSQL binds an integer past 32 bits as a float. Such a one goes as text, which the sum makes a number."""
    long = {slot for slot, value in enumerate(query.values) if isinstance(value, int) and not -(2**31) <= value < 2**31}
    parts = list(query.parts)
    for gap, slot in enumerate(query.slots):
        if slot in long:
            parts[gap] += "("
            parts[gap + 1] = f" + 0){parts[gap + 1]}"
    values = [str(value) if slot in long else value for slot, value in enumerate(query.values)]
    return Query(parts, query.slots, values)
