"""Records a write's rows on MySQL and MariaDB, where a write does not tell them.

The rows that it should reach are read before it and after it. If the engine has changed as many as were seen to
change, they were all. Otherwise it is rolled back, and its rows are learned from reads of its whole tables.
"""

import re
from collections.abc import Callable, Container, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain
from operator import ne
from typing import Any

from dbmcp.plugin import Query, Rows
from dbmcp.plugin.changes import (
    MAX_ROWS,
    Job,
    Layout,
    NotCaptured,
    Pair,
    Rewrite,
    Row,
    RowLost,
    Shelved,
    TableReference,
    TooManyRows,
    Values,
    Watch,
    batches,
    changed,
    compare_whole_tables,
)

from .blind_spots import check_referrers, may_cascade, watching_code
from .comparing import Changes, compare_snapshots, is_upsert_proved
from .row_texts import Unwritable, arrays_in, as_array, is_long, parsed
from .rows import TERMS_PER_STATEMENT, MySQLRows
from .splicing import Splicer, Unproved, is_by_chance, may_vary, new_keys

_SAVEPOINT = "SAVEPOINT dbmcp_record"
_FIRST_WITH_RETURNING = (10, 5)
_ASSIGNED_VARIABLE = re.compile(r"(?<!@)@([\w.$]+|`[^`]+`)\s*:=")

_Batches = Iterable[tuple[Layout, Sequence[Pair]]]


class MySQLRecorder(MySQLRows):
    reads_beforehand = watches_unread_triggers = True

    def record(self, job: Job) -> None:
        scope = job.scope
        self.only_counts = not scope.is_for_undo
        if scope.is_for_undo and (scope.may_hide_triggers or scope.may_read_views):
            job = job._replace(send=watching_code(self.changes, job))
        with self._repeatable(job) as roll_back:
            for way in self._ways(job):
                try:
                    self._hand_over(job, way(job))
                    return
                except Unproved:
                    roll_back()
                    job.sink.start_over()
            self._hand_over(job, self._compared(job, roll_back).items())

    @contextmanager
    def _repeatable(self, job: Job) -> Iterator[Callable[[], None]]:
        """Gives what takes the write back, with what it has assigned to the session's variables."""
        keys = {token.key for token in job.parts.body}
        sql = " ".join(job.query(job.parts.body).parts) if ":=" in keys else ""
        variables = sorted(set(_ASSIGNED_VARIABLE.findall(sql)))
        saving = [f"@dbmcp_kept{n} = @{name}" for n, name in enumerate(variables)]
        restoring = [f"@{name} = @dbmcp_kept{n}" for n, name in enumerate(variables)]
        if "last_insert_id" in keys:
            saving.append("@dbmcp_kept = LAST_INSERT_ID()")
            restoring.append("@dbmcp_kept = LAST_INSERT_ID(@dbmcp_kept)")

        def roll_back() -> None:
            self.run(f"ROLLBACK TO {_SAVEPOINT}")
            if restoring:
                self.run(f"SET {', '.join(restoring)}")

        if saving:
            self.run(f"SET {', '.join(saving)}")
        self.connection.queue(_SAVEPOINT)  # The next one of its name replaces it, so it need not be released.
        yield roll_back

    def _ways(self, job: Job) -> list[Callable[[Job], _Batches]]:
        """Those that read no whole table, in the order in which they are tried."""
        scope = job.scope
        if not scope.is_direct:
            return []
        if job.parts.verb in ("update", "delete"):
            return [self._in_place if self._is_in_place(job) else self._selected]
        has_returning = self.is_mariadb and self.version >= _FIRST_WITH_RETURNING
        if not has_returning or list(scope.named.values()) != [{"INSERT"}]:
            return [self._proposed]
        (layout,) = scope.named
        is_numbered = any(column.is_counter for column in layout.fields)  # With RETURNING, no number is reported.
        if is_numbered:
            return [self._proposed, self._returned]
        return [self._returned]

    def _compared(self, job: Job, roll_back: Callable[[], None]) -> Changes:
        if job.scope.is_for_undo:
            return compare_snapshots(self, job, roll_back)
        self.takes_locks = False  # A count may be as old as the snapshot.
        try:
            return compare_whole_tables(self, job)
        finally:
            self.takes_locks = True

    def _hand_over(self, job: Job, batches: _Batches) -> None:
        cascading: dict[str, Layout] = {}  # One table for each schema.
        for layout, pairs in batches:
            if job.scope.is_for_undo:
                _check_writable(layout, pairs)
                if layout.table[0] not in cascading and may_cascade(layout, pairs):
                    cascading[layout.table[0]] = layout
            job.sink.add(layout, pairs)
        for layout in cascading.values():
            check_referrers(self.changes, layout)

    def _pairs(self, watch: Watch, moves: Mapping[Layout, Mapping[Values, Values]]) -> dict[Layout, list[Pair]]:
        try:
            return watch.pairs(moves)
        except RowLost:
            raise Unproved from None

    def _limited(self, sql: str) -> Generator[list[bytes], None, None]:
        count = 0
        with closing(self.packets(sql)) as packets:
            for some in packets:
                count += len(some)
                if count > MAX_ROWS:
                    raise TooManyRows
                yield some

    def _is_in_place(self, job: Job) -> bool:
        """Whether one query can read its rows whole, and their keys stay. The engine cannot sort long rows."""
        scope, parts = job.scope, job.parts
        if len(scope.targets) != 1 or scope.links or parts.is_joined or is_by_chance(parts.selection):
            return False
        layout, target = scope.targets[0]
        sorts_long_rows = parts.has_words("order") and any(map(is_long, layout.fields))
        return not sorts_long_rows and not new_keys(job, layout, target)

    def _in_place(self, job: Job) -> _Batches:
        """An UPDATE or a DELETE of one table, with no cascade. Its rows wait as the server sent them."""
        assert self.shelf
        layout, target = job.scope.targets[0]
        splicer, is_update = Splicer(self, job), job.parts.verb == "update"
        reader = self.reader(layout, f"{splicer.text(target.handle)}.")
        with splicer.trying(), closing(self._limited(splicer.selection(reader.select_list, target))) as packets:
            selected = self.shelf.spooled(batches(chain.from_iterable(packets), len, most_items=TERMS_PER_STATEMENT))
        affected = job.send()
        counts, seen = self.connection.last_counts, 0
        for some in selected:
            rows = self.held(layout, reader.rows(some))
            keys = list(map(layout.key_of, rows))
            found = self.find(layout, keys)
            now = list(map(dict(zip(map(layout.key_of, found), found, strict=True)).get, keys))
            if is_update and None in now:
                raise Unproved
            seen += sum(map(ne, rows, now))
            yield layout, list(zip(rows, now, strict=True))
        if [seen] != (list(counts[1:2]) if is_update else [affected]):
            raise Unproved

    def _selected(self, job: Job) -> _Batches:
        """An UPDATE or a DELETE, of one table or of several."""
        scope, parts = job.scope, job.parts
        if scope.links:
            self.need_snapshot()
        watch = Watch(self, scope)
        selected: dict[Layout, dict[Values, Values]] = {layout: {} for layout in scope.named}
        for layout, target in scope.targets:
            keys = self._selected_keys(job, layout, target)
            selected[layout] |= keys
            watch.add_named(layout, self.find(layout, list(keys)))
        is_pinned = is_by_chance(parts.selection) and not parts.is_joined
        affected = job.send(Rewrite(self._pinned(job, selected))) if is_pinned else job.send()
        counts = self.connection.last_counts
        moves = {layout: _moved_keys(keys) for layout, keys in selected.items()}
        found = self._pairs(watch, moves)
        seen = _count_changed(selected, found)
        if not _is_selection_proved(job, seen, affected, counts, is_pinned=is_pinned):
            raise Unproved
        return [(layout, changed(layout, pairs, selected.get(layout, ()))) for layout, pairs in found.items()]

    def _selected_keys(self, job: Job, layout: Layout, target: TableReference) -> dict[Values, Values]:
        """Each with the key that the write gives its row, which is empty if it sets none."""
        splicer, width = Splicer(self, job), len(layout.key)
        sql = splicer.selection(as_array(splicer.old_and_new_keys(layout, target)), target)
        with splicer.trying():
            rows = list(chain.from_iterable(map(arrays_in, self._limited(sql))))
        return {tuple(row[:width]): tuple(row[width:]) for row in rows}

    def _pinned(self, job: Job, selected: Mapping[Layout, Iterable[Values]]) -> Query:
        """A write that picks its rows by chance, with those in their place that its selection has just picked."""
        parts = job.parts
        ((layout, keys),) = selected.items()
        condition = " OR ".join(self.by_keys(layout, keys)) or "0"
        if len(condition) > self.packet_bytes // 8:
            raise Unproved
        query = job.query([*parts.with_list, *parts.before_selection]).then(Query.of(f"WHERE {condition}"))
        if parts.ordering:
            query = query.then(job.query(parts.ordering))
        if parts.returning:
            query = query.then(Query.of("RETURNING")).then(job.query(parts.returning))
        return query

    def _returned(self, job: Job) -> _Batches:
        """A plain INSERT on MariaDB, which can give the keys of its rows."""
        (layout,) = job.scope.named
        parts, keys = job.parts, list[Values]()

        def own_rows(rows: Iterator[Sequence[Any]]) -> Iterator[Sequence[Any]]:
            for *own, key in rows:
                keys.append(tuple(parsed(str(key))))
                if len(keys) > MAX_ROWS:
                    raise TooManyRows
                yield own

        def take_rows(result: Rows) -> None:
            result.columns, result.rows = result.columns[:-1], own_rows(result.rows)

        query = job.query(parts.body).then(Query.of("RETURNING"))
        if parts.returning:
            query = query.then(job.query(parts.returning)).then(Query.of(","))
        query = query.then(Query.of(as_array(self.key_texts(layout))))
        job.send(Rewrite(replace(query, has_plain_columns=not parts.returning), take_rows))
        for start in range(0, len(keys), TERMS_PER_STATEMENT):
            some = keys[start : start + TERMS_PER_STATEMENT]
            rows = self.peek(layout, some)
            if len(rows) != len(some):
                raise Unproved
            yield layout, [(None, row) for row in rows]

    def _proposed(self, job: Job) -> _Batches:
        """An INSERT or a REPLACE. A plain read shows the new rows of this transaction, and of no other."""
        self.need_snapshot()
        ((layout, events),) = job.scope.named.items()
        watch, splicer = Watch(self, job.scope), Splicer(self, job)
        with splicer.trying():
            conditions = splicer.conditions(layout)
            known = self._keys_where(layout, conditions)
        if len(known) > MAX_ROWS:
            raise Unproved
        if events != {"INSERT"}:
            watch.add_named(layout, self.find(layout, list(known)))
        affected = job.send()
        counts = self.connection.last_counts
        fresh = [key for key in self._keys_where(layout, conditions) if key not in known]
        if len(fresh) > MAX_ROWS:
            raise TooManyRows
        new = self.peek(layout, fresh)
        met = watch.rows[layout]
        found = self._pairs(watch, {})
        if events == {"INSERT"}:
            is_proved = len(new) == affected
        else:
            hit = len(changed(layout, found.get(layout, ())))
            is_proved = is_upsert_proved(job, affected, counts, inserted=len(new), hit=hit, met=len(met))
        if not is_proved:
            raise Unproved
        return _with_inserted(found, layout, met, new).items()

    def _keys_where(self, layout: Layout, conditions: Iterable[str]) -> dict[Values, None]:
        keys: dict[Values, None] = {}
        source = f"SELECT {as_array(self.key_texts(layout))} FROM {self.name(layout)}"
        for condition in conditions:
            packets = list(chain.from_iterable(self.packets(f"{source} WHERE {condition} LIMIT {2 * MAX_ROWS + 1}")))
            keys |= dict.fromkeys(map(tuple, arrays_in(packets)))
        return keys


def _moved_keys(keys: Mapping[Values, Values]) -> dict[Values, Values]:
    return {old: new for old, new in keys.items() if new}


def _count_changed(selected: Mapping[Layout, Container[Values]], found: Mapping[Layout, Iterable[Pair]]) -> int:
    """How many of the selected rows are no longer as they were."""
    return sum(
        before is not None and layout.key_of(before) in keys and not layout.is_same(before, after)
        for layout, keys in selected.items()
        for before, after in found.get(layout, ())
    )


def _is_selection_proved(job: Job, seen: int, affected: int, counts: Sequence[int], *, is_pinned: bool) -> bool:
    """Whether the server's own counts agree with the changes that were seen."""
    scope, parts = job.scope, job.parts
    if parts.verb == "update":
        return list(counts[1:2]) == [seen]
    if any(link.child in scope.named for link in scope.links):  # A cascade may get to a selected row first.
        return seen >= affected and (is_pinned or not may_vary(parts.body))
    return seen == affected


def _with_inserted(
    found: Mapping[Layout, list[Pair]], target: Layout, met: Mapping[Values, Row], inserted: Iterable[Row]
) -> dict[Layout, list[Pair]]:
    """The changes of the watched rows, and then the target's new rows."""
    changes = {layout: changed(layout, pairs, met if layout is target else ()) for layout, pairs in found.items()}
    changes[target] = [*changes.get(target, ()), *((None, row) for row in inserted)]
    return changes


def _check_writable(layout: Layout, pairs: Sequence[Pair]) -> None:
    """Refuses a write whose undo would have to write a value that no statement can."""
    for place, column in enumerate(layout.fields):
        if not is_long(column) or column.is_generated:
            continue
        for before, after in pairs:
            value = before[place] if before else None
            kind = value.kind if isinstance(value, Shelved) else type(value)
            if issubclass(kind, Unwritable) and not (after and after[place] == value):
                raise NotCaptured(kind.reason)
