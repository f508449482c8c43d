"""Captures the rows of a DELETE from its RETURNING clause, on the engines that have one."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from dbmcp.plugin import Query, Rows, Rules
from dbmcp.plugin.writes import Change, RowWrite


class DeletedRows:
    """Every deleted row comes over the connection, so this is for a write that no read beforehand can foretell."""

    def __init__(self, write: RowWrite, rules: Rules, limit: int) -> None:
        # The write's own values come first, as MariaDB takes a `*` nowhere else.
        own = [write.returning, Query.of(",")] if write.returning else []
        values = ", ".join(f"{rules.quote(name)} AS dbmcp_{place}" for place, name in enumerate(write.columns))
        parts = [write.with_list, write.body, Query.of("RETURNING"), *own, Query.of(values)]
        self.query = reduce(Query.then, filter(None, parts))
        self._width, self._limit = len(write.columns), limit
        self._changes: list[Change] = []

    @staticmethod
    def is_needed_for(write: RowWrite) -> bool:
        return write.event == "DELETE" and write.table.type == "table" and not write.is_repeatable

    def take_rows(self, result: Rows) -> None:
        result.columns, result.rows = result.columns[: -self._width], self._own_rows(result.rows)

    def _own_rows(self, rows: Iterator[Sequence[Any]]) -> Iterator[Sequence[Any]]:
        for row in rows:
            if len(self._changes) < self._limit:
                self._changes.append(Change(row[-self._width :], None))
            yield row[: -self._width]

    def changes(self, affected: int) -> list[Change]:
        return self._changes
