"""A temporary table on SQLite, in which temporary triggers log one table's changes. The file never holds any of it."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from operator import itemgetter

from dbmcp.plugin.changes import (
    MAX_ROWS,
    SHOWN_ROWS,
    Layout,
    NotCaptured,
    Pair,
    Row,
    WriteScope,
    batches,
    picker,
    size_of,
)

from ..dbapi import query_with
from .rows import SQLiteRows

_MAX_ENTRIES = 4 * MAX_ROWS  # Triggers and cascades can log one row several times.
_ENTRIES_PER_READ = 1000
_UNIQUE_KEYS = """
    SELECT l.name, i.name, i.coll FROM pragma_index_list(?, ?) l, pragma_index_xinfo(l.name, ?) i
    WHERE l."unique" AND i."key" ORDER BY l.name, i.seqno
"""

CollatedKey = list[tuple[str, str]]  # Each column with its collation. An expression has no name.


def unique_keys(store: SQLiteRows, layout: Layout) -> list[CollatedKey]:
    schema, name = layout.table
    rows = store.connection.fetch(query_with(_UNIQUE_KEYS, name, schema, schema))
    return [[(row[1], row[2]) for row in group] for _, group in groupby(rows, itemgetter(0))]


class Log:
    """One table's changes, in their order. A column of the log has no type, and so leaves each value as it is."""

    def __init__(self, store: SQLiteRows, scope: WriteScope, layout: Layout, number: int) -> None:
        self._store, self.layout, self._events = store, layout, sorted(scope.events[layout])
        self._name = f"dbmcp_log{number}"
        self._width = len(layout.fields)
        self._set = sorted(scope.settable(layout))
        self._triggers: list[str] = []
        # An update is logged as the old row, and the columns that it may have set. These are the new row's places.
        following = {place: self._width + n for n, place in enumerate(self._set)}
        self._updated = [following.get(place, place) for place in range(self._width)]

    def _values(self, event: str) -> list[str]:
        if event == "INSERT":
            return self._store.columns(self.layout, "NEW.")
        old = self._store.columns(self.layout, "OLD.")
        if event == "UPDATE":
            return [*old, *self._store.columns(self.layout, "NEW.", self._set)]
        return [*old, f"OLD.{rowid}"] if (rowid := self._store.rowids.get(self.layout)) else old

    def _logged(self, event: str) -> list[str]:
        return self._values(event)

    def _condition(self) -> str:
        return ""

    def creation(self) -> Iterator[str]:
        width = max(len(self._values(event)) for event in self._events)
        yield f"CREATE TEMP TABLE {self._name} (event, {', '.join(f'c{place}' for place in range(width))})"
        for event in self._events:
            yield self._trigger(f"AFTER {event}", [f"VALUES ({self._entry(event, self._logged(event))})"])

    def _entry(self, event: str, values: Sequence[str]) -> str:
        width = max(len(self._values(each)) for each in self._events)
        return ", ".join([str(self._events.index(event)), *values, *["NULL"] * (width - len(values))])

    def _trigger(self, timing: str, entries: Sequence[str]) -> str:
        self._triggers.append(name := f"{self._name}_{len(self._triggers)}")
        body = " ".join(f"INSERT INTO {self._name} {entry};" for entry in entries)
        table = self._store.name(self.layout)
        return f"CREATE TEMP TRIGGER {name} {timing} ON {table} {self._condition()} BEGIN {body} END"

    def removal(self) -> list[str]:
        return [*(f"DROP TRIGGER temp.{name}" for name in self._triggers), f"DROP TABLE temp.{self._name}"]

    @cached_property
    def _count(self) -> int:
        return int(self._store.read(f"SELECT coalesce(max(rowid), 0) FROM temp.{self._name}")[0][0])

    @property
    def is_overfull(self) -> bool:
        return self._count > _MAX_ENTRIES

    def batches(self) -> Iterator[list[Pair]]:
        start = 0
        while start < self._count:
            source = f"FROM temp.{self._name} WHERE rowid > {start} LIMIT {_ENTRIES_PER_READ}"
            pairs = self._of_one_event(source) if len(self._events) == 1 else self._of_any_event(source)
            start += len(pairs)
            yield pairs

    def _of_one_event(self, source: str) -> list[Pair]:
        (event,) = self._events
        names = ", ".join(f"c{place}" for place in range(len(self._values(event))))
        return self._pairs(event, self._store.read(f"SELECT {names} {source}", take=_first_batch))

    def _of_any_event(self, source: str) -> list[Pair]:
        ends = [len(self._values(event)) + 1 for event in self._events]
        return [
            pair
            for number, rows in groupby(self._store.read(f"SELECT * {source}", take=_first_batch), _event_number)
            for pair in self._pairs(self._events[number], [row[1 : ends[number]] for row in rows])
        ]

    def _pairs(self, event: str, rows: Sequence[Row]) -> list[Pair]:
        if event == "UPDATE":
            before, after = itemgetter(slice(self._width)), picker(self._updated)
            return list(zip(map(before, rows), map(after, rows), strict=True))
        return [(None, row) for row in rows] if event == "INSERT" else [(row, None) for row in rows]

    def check_keys(self) -> None:
        """SQLite lets most primary keys be null."""
        key, log = self.layout.key, f"SELECT 1 FROM temp.{self._name}"
        if not key and self._store.read(f"{log} LIMIT 1"):
            raise NotCaptured("It cascades to a table that has no key, by which a row is found again.")
        nulls = [f"c{place} IS NULL" for place in key]
        if "UPDATE" in self._events:
            nulls += [f"event = {self._events.index('UPDATE')} AND c{self._updated[n]} IS NULL" for n in key]
        if key and self.layout in self._store.rowids and self._store.read(f"{log} WHERE {' OR '.join(nulls)} LIMIT 1"):
            raise NotCaptured("A row's primary key is null, so the row cannot be found again.")


class PreviewLog(Log):
    """For a dry run, which may have any number of rows: it logs no more than is shown or counted."""

    def __init__(self, store: SQLiteRows, scope: WriteScope, layout: Layout, number: int, *, is_delete: bool) -> None:
        super().__init__(store, scope, layout, number)
        self._is_delete = is_delete
        self.rival_keys: Sequence[CollatedKey] = ()  # Those by which an UPDATE can replace rows.

    def _logged(self, event: str) -> list[str]:
        values = self._values(event)
        if event != "UPDATE" or self._is_delete:
            return values
        is_past_shown = f"(SELECT max(rowid) FROM {self._name}) >= {SHOWN_ROWS}"
        for place in set(range(self._width)).difference(self._set, self.layout.key):
            values[place] = f"CASE WHEN {is_past_shown} THEN NULL ELSE {values[place]} END"
        return values

    def _entry(self, event: str, values: Sequence[str]) -> str:
        """The ODBC driver takes a column's type from the first row, so no entry leaves the new row's places NULL."""
        if event != "UPDATE" and "UPDATE" in self._events and len(values) == self._width:
            values = [*values, *(values[place] for place in self._set)]
        return super()._entry(event, values)

    def _condition(self) -> str:
        if not self._is_delete:
            return f"WHEN coalesce((SELECT max(rowid) FROM {self._name}), 0) <= {_MAX_ENTRIES}"
        deleted = f"SELECT 1 FROM {self._name} WHERE event = {self._events.index('DELETE')}"
        return f"WHEN NOT EXISTS ({deleted} LIMIT 1 OFFSET {SHOWN_ROWS - 1})"

    def creation(self) -> Iterator[str]:
        yield from super().creation()
        if self._is_delete:
            yield f"CREATE INDEX temp.{self._name}_event ON {self._name} (event)"
        if self.rival_keys:
            yield self._trigger("BEFORE UPDATE", list(map(self._rivals, self.rival_keys)))

    def _rivals(self, key: CollatedKey) -> str:
        """Logs the rows that share a unique key with the new row, as REPLACE removes them without any trigger."""
        store, layout, quote = self._store, self.layout, self._store.quote
        same = [f"t.{quote(column)} = NEW.{quote(column)} COLLATE {quote(order)}" for column, order in key]
        is_itself = " AND ".join(f"t.{name} IS OLD.{name}" for name in store.columns(layout, "", layout.key))
        entry = self._entry("DELETE", store.columns(layout, "t."))
        return f"SELECT {entry} FROM {store.name(layout)} t WHERE {' AND '.join(same)} AND NOT ({is_itself})"


def _event_number(entry: Row) -> int:
    return int(entry[0])


def _first_batch(rows: Iterable[Row]) -> list[Row]:
    return next(batches(rows, size_of))
