"""Learns a write's rows on MySQL and MariaDB from plain reads of its whole tables, which lock nothing.

Such a read shows the transaction's snapshot with its own changes, so two of them tell which rows the write touched.
The snapshot may be older than what the write replaced. So that run is rolled back, which keeps its locks, those rows
are read as they are now, and the write runs again.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

from dbmcp.plugin.changes import (
    MAX_ROWS,
    Job,
    Layout,
    NotCaptured,
    Pair,
    Row,
    Tables,
    Values,
    Watch,
    compared,
    whole_tables,
)

from .rows import MySQLRows
from .splicing import Splicer, Unproved, is_by_chance

Changes = Mapping[Layout, Sequence[Pair]]

_NEEDS_LOCKS = "Its rows could be learned only by locking whole tables, as it does not reach the same ones each time."


def compare_snapshots(store: MySQLRows, job: Job, roll_back: Callable[[], None]) -> Changes:
    scope = job.scope
    store.need_snapshot()
    snapshot = whole_tables(store, scope)
    if all(events == {"INSERT"} for events in scope.named.values()):
        return _inserted(store, job, snapshot)
    job.send()
    tried = _touched(store, job, snapshot)
    roll_back()
    watch = Watch(store, scope)
    for layout, rows in tried.items():
        watch.add_named(layout, store.find(layout, list(rows)))
    has_offered_rows = _watch_offered_rows(store, job, watch)
    affected = job.send()
    counts = store.connection.last_counts
    touched = _touched(store, job, snapshot)
    for layout, rows in touched.items():
        unforeseen = rows.keys() - tried[layout].keys() - watch.rows[layout].keys()
        if not unforeseen.isdisjoint(snapshot[layout]):
            raise NotCaptured(_NEEDS_LOCKS)
    written = {layout: _without_deleted(rows) for layout, rows in touched.items()}
    now = {layout: _by_key(layout, store.find(layout, list(watch.rows[layout]))) for layout in scope.named}
    changes = compared(scope, watch, written, now)
    if not has_offered_rows and not _adds_up(job, watch, changes, affected, counts):
        raise NotCaptured(_NEEDS_LOCKS)
    return changes


def _by_key(layout: Layout, rows: Collection[Row]) -> dict[Values, Row]:
    return {layout.key_of(row): row for row in rows}


def _without_deleted(rows: Mapping[Values, Row | None]) -> dict[Values, Row]:
    return {key: row for key, row in rows.items() if row}


def _touched(store: MySQLRows, job: Job, snapshot: Tables) -> dict[Layout, dict[Values, Row | None]]:
    """The rows that differ from the snapshot, as they are now."""
    touched: dict[Layout, dict[Values, Row | None]] = {}
    for layout, now in whole_tables(store, job.scope, 2 * MAX_ROWS).items():
        before = snapshot[layout]
        touched[layout] = {key: row for key, row in now.items() if not layout.is_same(before.get(key), row)}
        touched[layout].update((key, None) for key in before if key not in now)
    return touched


def _inserted(store: MySQLRows, job: Job, snapshot: Tables) -> Changes:
    """A plain INSERT replaces nothing, so one run is enough."""
    affected = job.send()
    touched = _touched(store, job, snapshot)
    if sum(map(len, touched.values())) != affected:
        raise NotCaptured(_NEEDS_LOCKS)
    return {layout: [(None, row) for row in rows.values()] for layout, rows in touched.items()}


def _watch_offered_rows(store: MySQLRows, job: Job, watch: Watch) -> bool:
    """Adds the rows that an upsert conflicts with. Its count proves nothing if it meets one row twice."""
    if job.parts.verb in ("update", "delete") or not job.scope.is_direct or is_by_chance(job.parts.body):
        return False
    (layout,) = job.scope.named
    splicer = Splicer(store, job)
    with suppress(Unproved), splicer.trying():
        for key, condition in splicer.by_unique_keys(layout):
            watch.add_named(layout, store.lock(layout, key, condition))
        return True
    return False


def _adds_up(job: Job, watch: Watch, changes: Changes, affected: int, counts: Sequence[int]) -> bool:
    """Whether the engine has counted no row that went unseen, such as one that is newer than the snapshot."""
    scope = job.scope
    pairs = [pair for layout in scope.named for pair in changes[layout]]
    inserted = sum(not before for before, _ in pairs)
    hit = len(pairs) - inserted
    if job.parts.verb not in ("update", "delete"):
        met = sum(len(watch.rows[layout]) for layout in scope.named)
        return is_upsert_proved(job, affected, counts, inserted=inserted, hit=hit, met=met)
    counted = counts[1] if job.parts.verb == "update" and len(counts) > 1 else affected
    if any(link.child in scope.named for link in scope.links):  # The engine does not count a cascade's rows.
        return hit >= counted
    return hit == counted


def is_upsert_proved(job: Job, affected: int, counts: Sequence[int], *, inserted: int, hit: int, met: int) -> bool:
    """Each offered row counts once, and once more for each row that it changes or replaces.

    `met` are the rows that were there before, and `hit` those of them that changed.
    """
    if job.parts.returning:
        return False
    offered = counts[0] if counts else 1
    extra = (hit, met) if job.parts.verb == "replace" else (hit,)
    return affected - offered in extra and inserted + met >= offered
