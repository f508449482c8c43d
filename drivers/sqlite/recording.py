"""Records a write's rows on SQLite, with temporary triggers that log them. The file never holds any of it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, groupby
from operator import itemgetter

from dbmcp.plugin.changes import MAX_ROWS, Job, Layout, Pair, Row, Scope, TooManyRows, Values, batches, picker, size_of
from dbmcp.plugin.writes import NotCaptured

from .rows import SQLiteRows

_MAX_ENTRIES = 4 * MAX_ROWS  # Triggers and cascades can log one row several times.


class SQLiteRecorder(SQLiteRows):
    def record(self, job: Job) -> None:
        scope = job.scope
        if any(layout.obstacle for layout in scope.events):
            raise NotCaptured("It writes a virtual table, or one outside the main database.")
        logs = [_Log(self, scope, layout, number) for number, layout in enumerate(scope.events)]
        with self._logging_replaced_rows(job):
            self.run_own(*chain.from_iterable(log.creation() for log in logs))
            job.send()
        for log in logs:
            if scope.is_for_undo:
                log.check_keys()
            self._hand_over(job, log)
        self.run_own(*chain.from_iterable(log.removal() for log in logs))

    def _hand_over(self, job: Job, log: "_Log") -> None:
        layout = log.layout
        if layout.key and _may_change_twice(job.scope, layout):
            entries = [pair for pairs in log.batches() for pair in self.held_pairs(layout, pairs)]
            job.sink.add(layout, _netted(layout, entries))
        else:
            for pairs in log.batches():
                job.sink.add(layout, pairs)

    def _would_fire_again(self, scope: Scope, layout: Layout) -> bool:
        """Whether recursive triggers would fire one of the table's own that matters."""
        relation = self.connection.relation(layout.table)
        if not relation:
            return False
        fired = [trigger for trigger in relation.triggers if scope.events[layout] & {*trigger.events}]
        return any("INSERT" not in trigger.events and _may_matter(trigger.events, trigger.body) for trigger in fired)

    @contextmanager
    def _logging_replaced_rows(self, job: Job) -> Iterator[None]:
        """REPLACE fires no DELETE trigger unless triggers are recursive, which changes what the table's own do."""
        scope = job.scope
        may_replace = job.parts.verb != "delete" and any("DELETE" in events for events in scope.named.values())
        if not may_replace or self.read("PRAGMA recursive_triggers")[0][0]:
            yield
            return
        for layout in scope.triggered:
            if self._would_fire_again(scope, layout):
                raise NotCaptured("The rows that it replaces cannot be logged without firing a trigger once more.")
        self.run("PRAGMA recursive_triggers = ON")
        try:
            yield
        finally:
            self.run("PRAGMA recursive_triggers = OFF")


def _may_matter(events: Sequence[str], body: str | None) -> bool:
    return "DELETE" in events or "update" in (body or "update").lower()


def _may_change_twice(scope: Scope, layout: Layout) -> bool:
    routes = sum(link.child is layout for link in scope.links) + (layout in scope.named)
    return routes > 1 or len(scope.events[layout]) > 1 or bool(scope.triggered)


def _may_be_set(scope: Scope, layout: Layout) -> list[int]:
    """The columns that an UPDATE can change."""
    is_foretold = layout in scope.named and not _may_change_twice(scope, layout)
    return sorted(layout.among(scope.assigned if is_foretold else None))


class _Log:
    """One table's changes, in their order. A column of the log has no type, and so leaves each value as it is."""

    def __init__(self, store: SQLiteRows, scope: Scope, layout: Layout, number: int) -> None:
        self._store, self.layout, self._events = store, layout, sorted(scope.events[layout])
        self._name = f"dbmcp_undo{number}"
        self._width = len(layout.fields)
        self._set = _may_be_set(scope, layout)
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

    def creation(self) -> Iterator[str]:
        width = max(len(self._values(event)) for event in self._events)
        yield f"CREATE TEMP TABLE {self._name} (event, {', '.join(f'c{place}' for place in range(width))})"
        for number, event in enumerate(self._events):
            values = self._values(event)
            listed = ", ".join([str(number), *values, *["NULL"] * (width - len(values))])
            yield (
                f"CREATE TEMP TRIGGER {self._name}_{event} AFTER {event} ON {self._store.name(self.layout)}"
                f" BEGIN INSERT INTO {self._name} VALUES ({listed}); END"
            )

    def removal(self) -> list[str]:
        return [*(f"DROP TRIGGER temp.{self._name}_{event}" for event in self._events), f"DROP TABLE temp.{self._name}"]

    def batches(self) -> Iterator[list[Pair]]:
        count = self._store.read(f"SELECT max(rowid) FROM temp.{self._name}")[0][0] or 0
        if count > _MAX_ENTRIES:
            raise TooManyRows
        start = 0
        while start < count:
            source = f"FROM temp.{self._name} WHERE rowid > {start}"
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
            for number, rows in groupby(self._store.read(f"SELECT * {source}", take=_first_batch), itemgetter(0))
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


def _first_batch(rows: Iterable[Row]) -> list[Row]:
    return next(batches(rows, size_of))


def _netted(layout: Layout, entries: Sequence[Pair]) -> list[Pair]:
    """Joins the changes of each row into one. A row that replaces another of its key counts as that one's update."""
    chains: list[list[Row | None]] = []
    living: dict[Values, list[Row | None]] = {}
    deleted: dict[Values, list[Row | None]] = {}
    for before, after in entries:
        later = living.get(layout.key_of(after)) if after else None
        known = living.get(layout.key_of(before)) if before else None
        if later and layout.is_same(later[0], after) and not (known and layout.is_same(known[1], before)):
            later[0] = before  # A cascade to the row itself is logged before the change that caused it.
            continue
        if before and known:
            del living[layout.key_of(before)]
        elif not before and after:
            known = deleted.pop(layout.key_of(after), None)
        if not known:
            chains.append(known := [before, None])
        known[1] = after
        if after:
            living[layout.key_of(after)] = known
        elif first := known[0]:
            deleted[layout.key_of(first)] = known
    return [(before, after) for before, after in chains if before or after]
