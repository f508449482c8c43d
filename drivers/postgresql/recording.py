"""Records a write's rows on PostgreSQL. It runs in a WITH, whose outer query still sees the rows as they were."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from dbmcp.plugin.changes import (
    MAX_ROWS,
    Job,
    Layout,
    NotCaptured,
    Pair,
    Row,
    Tally,
    Values,
    Watch,
    WriteScope,
    changed,
    compare_whole_tables,
    values_of,
)

from .previewed import Previewed
from .returned import Returned, row_lock, sets_key
from .rows import Overtaken, PostgreSQLRows

# With one of these, a condition may hold for other rows when it is tested a second time.
_VARYING = frozenset({"random", "nextval", "clock_timestamp", "gen_random_uuid", "tablesample", "limit", "fetch"})

_Changes = Mapping[Layout, Sequence[Pair]]
_Tallies = Mapping[tuple[str, str], Tally]


class _Unproved(Exception):
    """The write itself did not tell its rows, but a comparison of whole tables may."""


class PostgreSQLRecorder(PostgreSQLRows):
    follows_own_row_updates = True
    _previewed: Previewed | None = None

    def record(self, job: Job) -> None:
        scope = job.scope
        target = next(iter(scope.named))
        if not scope.is_for_undo:
            self._preview(job, target)
            return
        _check_sets_no_counter(job, target)
        if self._may_run_unseen_code(job):
            scope.runs_compiled_code = True
        is_returnable = _is_returnable(job, target)
        if not is_returnable or not self._can_lock(job, target):
            self.need_snapshot()
        with self.recording(f"{row_lock(job, target)} OF t"):
            if is_returnable and _is_simple(scope) and not self._is_locked_upsert(job, target):
                Returned(self, job, target, partial(job.sink.add, target)).run()
                return
            for layout, pairs in self._changes(job, target, is_returnable=is_returnable).items():
                job.sink.add(layout, self._read_again(layout, pairs) if scope.has_late_triggers else pairs)

    def shows_rows(self, job: Job) -> bool:
        target = next(iter(job.scope.named))
        has_identity = bool(target.key) or job.parts.verb == "delete"
        return has_identity and target not in self.unreadable and _is_returnable(job, target)

    def shown_rows(self, layout: Layout, rows: Sequence[Row]) -> list[Pair]:
        if not self._previewed or not self._previewed.are_first_proved:
            raise NotCaptured("A row's key is not unique or was changed, or another transaction used it meanwhile.")
        return super().shown_rows(layout, rows) if rows else []

    def _preview(self, job: Job, target: Layout) -> None:
        if not self.unreadable.isdisjoint(job.scope.named):
            raise NotCaptured("Its table has no key by which a row is found again, or cannot be read.")
        if not _is_returnable(job, target):
            self._preview_by_comparing(job, target)
            return
        is_read_again = job.scope.has_late_triggers and job.parts.verb == "update"
        held: list[Pair] = []

        def hold(pairs: list[Pair]) -> None:
            held.extend(self.held_pairs(target, pairs))

        self._previewed = Previewed(self, job, target, hold if is_read_again else partial(job.sink.add, target))
        self._previewed.run()
        if held:
            job.sink.add(target, self._read_again(target, held))
        self._previewed.check_all_given()

    def _preview_by_comparing(self, job: Job, target: Layout) -> None:
        if self.most_rows < MAX_ROWS or any(each.is_system for each in target.fields):
            raise NotCaptured("This engine gives too few of its rows to count the changes.")
        compare = partial(compare_whole_tables, self, job)
        for layout, pairs in self._tallied(job.scope, compare, may_miss_rows=target.is_filtered).items():
            job.sink.add(layout, pairs)

    def _may_run_unseen_code(self, job: Job) -> bool:
        scope = job.scope
        takes_defaults = job.parts.verb != "delete" and not self.with_own_defaults.isdisjoint(scope.events)
        if takes_defaults and self.may_run_writers("pg_attrdef"):
            return True
        return scope.may_read_views and self.may_run_writers("pg_rewrite")

    def _can_lock(self, job: Job, target: Layout) -> bool:
        scope, parts = job.scope, job.parts
        if parts.verb == "update" and parts.has_from and any(token.key in _VARYING for token in parts.body):
            return False
        if scope.links or scope.has_late_triggers:
            return not _is_upsert(job, target) and self.lockable.issuperset(scope.events)
        return not _is_upsert(job, target) or target in self.lockable

    def _is_locked_upsert(self, job: Job, target: Layout) -> bool:
        return self.takes_locks and _is_upsert(job, target)

    def _changes(self, job: Job, target: Layout, *, is_returnable: bool) -> _Changes:
        with self.savepoint("dbmcp_record") as roll_back:
            if self._is_locked_upsert(job, target):
                return self._locked_upsert(job, target, roll_back)
            if is_returnable:
                try:
                    return self._from_the_write(job, target, roll_back)
                except _Unproved:
                    if self.takes_locks:
                        raise Overtaken from None
                    roll_back()
            compare = partial(compare_whole_tables, self, job)
            return self._tallied(job.scope, compare, may_miss_rows=target.is_filtered)

    def _own_rows(self, job: Job, target: Layout) -> list[Pair]:
        own: list[Pair] = []
        Returned(self, job, target, lambda pairs: own.extend(self.held_pairs(target, pairs))).run()
        return own

    def _locked_upsert(self, job: Job, target: Layout, roll_back: Callable[[], None]) -> _Changes:
        """A first run shows which rows to lock. In the second, no other may be updated, nor pass for a new one."""
        keys = [target.key_of(after) for _, after in self._own_rows(job, target) if after]
        roll_back()
        locked = set(map(target.key_of, self.find(target, keys)))
        start = self._net_inserts(target)
        changes = self._tallied(job.scope, lambda: {target: self._own_rows(job, target)})
        updated = [target.key_of(before) for before, _ in changes[target] if before]
        inserted = len(changes[target]) - len(updated)
        if not locked.issuperset(updated) or self._net_inserts(target) - start != inserted:
            raise Overtaken
        return changes

    def _net_inserts(self, layout: Layout) -> int:
        """An insert that meets another transaction's is tallied, and then deleted."""
        tallies = self.changes.tallies()
        if tallies is None:
            self.need_snapshot()
        tally = (tallies or {}).get(self._root(layout), Tally())
        return tally.inserted - tally.deleted

    def _read_again(self, layout: Layout, pairs: Sequence[Pair]) -> list[Pair]:
        keys = [layout.key_of(after) for _, after in pairs if after]
        now = {layout.key_of(row): row for row in self.find(layout, keys)}
        if len(now) < len(keys):
            raise NotCaptured("A trigger changed a row's key, by which it is found again.")
        return [(before, after and now[layout.key_of(after)]) for before, after in pairs]

    def _from_the_write(self, job: Job, target: Layout, roll_back: Callable[[], None]) -> _Changes:
        """Which rows a cascade takes is known only from the write's own. So it is rolled back, and runs once more."""
        if not job.scope.links:
            return self._tallied(job.scope, lambda: {target: self._own_rows(job, target)})
        own = self._own_rows(job, target)
        if not _needs_tallies(job.scope) and not any(_cascades(job.scope, target, *pair) for pair in own):
            return {target: own}
        roll_back()
        watch = Watch(self, job.scope)
        rows = [before for before, _ in own if before]
        with self.savepoint("dbmcp_watch"):  # Its release ends the one that each query has made.
            watch.add_named(target, self.find(target, list(map(target.key_of, rows))) if self.takes_locks else rows)
        del own, rows
        return self._tallied(job.scope, partial(self._with_cascades, job, target, watch))

    def _with_cascades(self, job: Job, target: Layout, watch: Watch) -> _Changes:
        known, inserted = watch.rows[target], list[Pair]()
        met: set[Values] = set()
        moves: dict[Values, Values] = {}

        def take(pairs: list[Pair]) -> None:
            """The watch has the old rows, and reads the new ones once the cascades have run."""
            inserted.extend(self.held_pairs(target, [pair for pair in pairs if not pair[0]]))
            for before, after in pairs:
                if not before:
                    continue
                key = target.key_of(before)
                met.add(key)
                if after and target.key_of(after) != key:
                    moves[key] = target.key_of(after)

        Returned(self, job, target, take).run()
        if not met <= known.keys():
            raise _Unproved
        found = watch.pairs({target: moves})
        changes = {each: changed(each, found[each], met if each is target else ()) for each in found}
        return changes | {target: [*changes.get(target, ()), *inserted]}

    def _tallied(self, scope: WriteScope, run: Callable[[], _Changes], *, may_miss_rows: bool = False) -> _Changes:
        """Holds the rows that were seen against the engine's own totals, where some could have gone unseen."""
        if not may_miss_rows and not _needs_tallies(scope):
            return run()
        start, changes, end = self.changes.tallies(), run(), self.changes.tallies()
        if start is None or end is None:
            raise NotCaptured("With track_counts off, nothing proves that all its rows were seen.")
        self._check_all_seen(scope, changes, start, end)
        return changes

    def _check_all_seen(self, scope: WriteScope, changes: _Changes, start: _Tallies, end: _Tallies) -> None:
        roots = {layout: self._root(layout) for layout in scope.events}
        seen = Counter[tuple[str, str]]()
        for layout, pairs in changes.items():
            seen[roots[layout]] += len(pairs)
        for table, now in end.items():
            count = _rows_changed(start.get(table, Tally()), now)
            is_all_seen = any(root == table and not layout.is_filtered for layout, root in roots.items())
            if count > seen[table] and not is_all_seen:
                raise NotCaptured("It changes rows that cannot be followed, through a cascade, code or row security.")

    def _root(self, layout: Layout) -> tuple[str, str]:
        relation = self.changes.relation(layout.table)
        return (relation and relation.table.parent) or layout.table


def _narrows(target: Layout, job: Job) -> bool:
    """Row security hides more rows from a write that reads a column, as RETURNING does."""
    parts, names = job.parts, {each.name.lower() for each in target.fields}
    if not target.is_filtered or parts.returning or parts.verb == "insert":
        return False
    return not parts.names_a_column(names)


def _needs_tallies(scope: WriteScope) -> bool:
    return scope.runs_compiled_code or any(link.child.is_filtered for link in scope.links)


def _is_simple(scope: WriteScope) -> bool:
    """Whether what the write returns is certainly all."""
    return not (scope.links or scope.runs_compiled_code or scope.has_late_triggers)


def _is_upsert(job: Job, target: Layout) -> bool:
    return job.parts.verb == "insert" and "UPDATE" in job.scope.named[target]


def _upsert_sets_key(job: Job, target: Layout) -> bool:
    """Unless the conflict is on the key, and it is set to what it is, as programs that list every column do."""
    if job.parts.verb != "insert" or not sets_key(job, target):
        return False
    names = {target.fields[place].name.lower() for place in target.key}
    given = {each.names[0]: [token.name.lower() for token in each.value] for each in job.parts.assignments}
    is_same = all(given.get(name, ["excluded", "", name]) == ["excluded", "", name] for name in names)
    return not (is_same and names == job.parts.conflict_columns)


def _is_returnable(job: Job, target: Layout) -> bool:
    """Whether the write itself can give the rows that it changes."""
    if not job.scope.is_direct or job.scope.has_rules or job.parts.verb == "merge":
        return False
    return not _narrows(target, job) and not _upsert_sets_key(job, target)


def _check_sets_no_counter(job: Job, target: Layout) -> None:
    assigned = frozenset(each.names[0] for each in job.parts.assignments if each.names)
    if any(target.fields[place].is_counter for place in target.among(assigned)):
        raise NotCaptured("It sets a column that is GENERATED ALWAYS, which no UPDATE can set back.")


def _rows_changed(start: Tally, end: Tally) -> int:
    inserted, updated, deleted = (end[n] - start[n] for n in range(3))
    moved = min(inserted, deleted) if end.is_partitioned else 0  # Between partitions, which counts as both.
    return inserted + updated + deleted - moved


def _cascades(scope: WriteScope, target: Layout, before: Sequence[Any] | None, after: Sequence[Any] | None) -> bool:
    links = [link for link in scope.links if link.parent is target]
    if not before or not after:
        return bool(before) and any(link.on_delete for link in links)
    return any(
        link.on_update and values_of(before, link.references) != values_of(after, link.references) for link in links
    )
