"""Records a write's rows on SQLite, from the logs of temporary triggers."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice

from dbmcp.plugin.changes import (
    MAX_ROWS,
    SHOWN_ROWS,
    Job,
    Layout,
    NotCaptured,
    Pair,
    Row,
    TooManyRows,
    Values,
    WriteScope,
)

from .log import Log, PreviewLog, unique_keys
from .rows import SQLiteRows


class SQLiteRecorder(SQLiteRows):
    def record(self, job: Job) -> None:
        if job.scope.is_for_undo:
            self._record_whole(job)
        else:
            self._preview(job)

    def _record_whole(self, job: Job) -> None:
        scope = job.scope
        if any(layout.obstacle for layout in scope.events):
            raise NotCaptured("It writes a virtual table, or one outside the main database.")
        logs = [Log(self, scope, layout, number) for number, layout in enumerate(scope.events)]
        with self._logging_replaced_rows(job):
            self._send_logged(job, logs)
        for log in logs:
            log.check_keys()
            if log.is_overfull:
                raise TooManyRows
            self._hand_over(job, log.layout, log.batches())
        self._remove(logs)

    def shows_rows(self, job: Job) -> bool:
        layout = next(iter(job.scope.named))
        rival_keys = unique_keys(self, layout) if _may_replace(job) else []
        return bool(layout.key) and all(column for key in rival_keys for column, _ in key)

    def _preview(self, job: Job) -> None:
        scope, is_delete = job.scope, job.parts.verb == "delete"
        logs = [PreviewLog(self, scope, each, n, is_delete=is_delete) for n, each in enumerate(scope.events)]
        if _may_replace(job) and self.shows_rows(job):
            logs[0].rival_keys = unique_keys(self, logs[0].layout)
        affected = self._send_logged(job, logs)
        is_too_large = affected > MAX_ROWS or any(log.is_overfull for log in logs)
        for log in logs:
            self._hand_over(job, log.layout, islice(log.batches(), SHOWN_ROWS) if is_too_large else log.batches())
        self._remove(logs)
        if is_too_large:
            raise TooManyRows

    def _send_logged(self, job: Job, logs: Sequence[Log]) -> int:
        """What `_remove` does not remove goes with the rollback."""
        self.changes.run_own(*chain.from_iterable(log.creation() for log in logs))
        return job.send()

    def _remove(self, logs: Sequence[Log]) -> None:
        self.changes.run_own(*chain.from_iterable(log.removal() for log in logs))

    def _hand_over(self, job: Job, layout: Layout, batches: Iterable[list[Pair]]) -> None:
        if layout.key and job.scope.may_change_twice(layout):
            entries = [pair for pairs in batches for pair in self.held_pairs(layout, pairs)]
            pairs = _netted(layout, entries)
            if job.scope.is_for_undo:
                job.sink.add(layout, pairs)
            elif job.parts.verb == "delete":
                job.sink.add(layout, _in_order_of_deletion(layout, pairs, entries))
            else:
                job.sink.add(layout, _with_rivals_behind(pairs))
        else:
            for pairs in batches:
                job.sink.add(layout, pairs)

    def _would_fire_again(self, scope: WriteScope, layout: Layout) -> bool:
        """Whether recursive triggers would fire one of the table's own that matters."""
        relation = self.changes.relation(layout.table)
        if not relation:
            return False
        fired = [trigger for trigger in relation.triggers if scope.events[layout] & {*trigger.events}]
        return any("INSERT" not in trigger.events and _may_matter(trigger.events, trigger.body) for trigger in fired)

    @contextmanager
    def _logging_replaced_rows(self, job: Job) -> Iterator[None]:
        """REPLACE fires no DELETE trigger unless triggers are recursive, which changes what the table's own do."""
        scope = job.scope
        if not _may_replace(job) or self.read("PRAGMA recursive_triggers")[0][0]:
            yield
            return
        for layout in scope.triggered:
            if self._would_fire_again(scope, layout):
                raise NotCaptured("The rows that it replaces cannot be logged without firing a trigger once more.")
        self.changes.run_own("PRAGMA recursive_triggers = ON")
        try:
            yield
        finally:
            self.changes.run_own("PRAGMA recursive_triggers = OFF")


def _may_replace(job: Job) -> bool:
    return job.parts.verb != "delete" and any("DELETE" in events for events in job.scope.named.values())


def _may_matter(events: Sequence[str], body: str | None) -> bool:
    return "DELETE" in events or "update" in (body or "update").lower()


def _in_order_of_deletion(layout: Layout, pairs: Sequence[Pair], entries: Sequence[Pair]) -> list[Pair]:
    """A foreign key can change a row, and so log it, before the write gets to it."""
    deleted = [layout.key_of(before) for before, after in entries if before and not after]
    places = {key: place for place, key in enumerate(deleted)}
    existing = [(before, after) for before, after in pairs if before]
    existing.sort(key=lambda pair: places.get(layout.key_of(pair[0]), len(places)))
    return list(existing)


def _with_rivals_behind(pairs: Sequence[Pair]) -> list[Pair]:
    """A row that is replaced is logged before the row that takes its place, and shown after it."""
    ordered: list[Pair] = []
    rivals: list[Pair] = []
    for before, after in pairs:
        if after:
            ordered += [(before, after), *rivals]
            rivals = []
        else:
            rivals.append((before, after))
    return [*ordered, *rivals]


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
