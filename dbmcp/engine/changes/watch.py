"""Learns what a statement changes by reading rows before it and after it, where the engine will not tell."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from dbmcp.engine.changes.contract import NotCaptured
from dbmcp.engine.changes.model import (
    MAX_ROWS,
    Job,
    Layout,
    Link,
    Pair,
    Row,
    TooManyRows,
    Values,
    WriteScope,
    values_of,
)
from dbmcp.engine.changes.order import parents_first
from dbmcp.engine.changes.recorder import RowFinder

_KEYS_PER_READ = 10_000

Moves = Mapping[Values, Values]  # From a row's key before the statement to its key after it.
Tables = Mapping[Layout, Mapping[Values, Row]]  # Each table's rows, by key.


class RowLost(NotCaptured):
    def __init__(self) -> None:
        super().__init__("A row was not found again after its key had changed.")


class _TooLargeToCompare(NotCaptured):
    def __init__(self) -> None:
        super().__init__(
            f"Its rows can be learned only by comparing whole tables, and these hold more than {MAX_ROWS:,} rows."
        )


class Watch:
    """Holds rows that the statement may change. Those that it leaves alone do no harm."""

    def __init__(self, store: RowFinder, scope: WriteScope) -> None:
        self._store, self._scope = store, scope
        self.rows: dict[Layout, dict[Values, Row]] = defaultdict(dict)
        self._followed: dict[tuple[Link, bool], set[Values]] = defaultdict(set)

    def add_named(self, layout: Layout, rows: Sequence[Row]) -> None:
        """Rows of a table that the statement writes itself, and all that their cascades can reach."""
        events, pending = self._scope.named[layout], []
        if "DELETE" in events:
            pending.append((layout, rows, True, frozenset[int]()))
        if "UPDATE" in events:
            pending.append((layout, rows, False, layout.among(self._scope.assigned)))
        self._add(layout, rows)
        for parent, parents, is_deleted, columns in pending:  # The list grows meanwhile.
            for link in self._scope.links:
                action = _action(link, parent, columns, is_deleted=is_deleted)
                if not action:
                    continue
                are_deleted = is_deleted and action == "CASCADE"
                if children := self._children(link, parents, is_deleted, go_too=are_deleted):
                    self._add(link.child, children)
                    pending.append((link.child, children, are_deleted, frozenset(link.columns)))

    def _children(self, link: Link, parents: Iterable[Row], is_deleted: bool, *, go_too: bool) -> list[Row]:
        followed = self._followed[link, is_deleted]
        referred = dict.fromkeys(values_of(row, link.references) for row in parents)
        fresh = [values for values in referred if None not in values and values not in followed]
        if not fresh:
            return []
        followed.update(fresh)
        if not go_too or link.child is not link.parent:
            return self._store.children(link, fresh, MAX_ROWS + 1)
        rows = self._store.descendants(link, fresh, MAX_ROWS + 1)
        if self._store.gives_all_descendants:
            followed.update(values_of(row, link.references) for row in rows)
        return rows

    def _add(self, layout: Layout, rows: Sequence[Row]) -> None:
        if rows and not layout.key:
            raise NotCaptured("It cascades to a table that has no key, by which a row is found again.")
        self.rows[layout].update((layout.key_of(row), row) for row in rows)
        if sum(map(len, self.rows.values())) > MAX_ROWS:
            raise TooManyRows

    def pairs(self, moves: Mapping[Layout, Moves]) -> dict[Layout, list[Pair]]:
        """Each row as it was and as it is now. `moves` has the keys that the statement itself may have changed."""
        found: dict[Layout, list[Pair]] = {}
        for layout in parents_first([layout for layout, rows in self.rows.items() if rows], self._scope.links):
            rows = self.rows[layout]
            expected = {**self._cascaded_moves(layout, found), **moves.get(layout, {})}
            keys = list(dict.fromkeys([*expected.values(), *rows]))
            now = dict(self._found(layout, keys))
            moved = {old: now.pop(new) for old, new in expected.items() if new in now}
            found[layout] = [(row, moved.get(key) or now.get(key)) for key, row in rows.items()]
            self._check_none_lost(layout, found[layout])
        return found

    def _check_none_lost(self, layout: Layout, pairs: Sequence[Pair]) -> None:
        if "DELETE" not in self._scope.events[layout] and any(after is None for _, after in pairs):
            raise RowLost

    def _found(self, layout: Layout, keys: Sequence[Values]) -> Iterator[tuple[Values, Row]]:
        """A value that is as it was is held in memory once."""
        known = self.rows[layout]
        for start in range(0, len(keys), _KEYS_PER_READ):
            for row in self._store.find(layout, keys[start : start + _KEYS_PER_READ]):
                if before := known.get(layout.key_of(row)):
                    row = [old if old == new else new for old, new in zip(before, row, strict=True)]
                yield layout.key_of(row), row

    def _cascaded_moves(self, layout: Layout, found: Mapping[Layout, Sequence[Pair]]) -> Moves:
        """Where a foreign key is a part of the key, the row follows its parent."""
        moved: dict[Values, list[object]] = {}
        for link in self._scope.links:
            if link.child is not layout or link.on_update != "CASCADE" or set(link.columns).isdisjoint(layout.key):
                continue
            renamed = _renamed_references(link, found.get(link.parent, ()))
            for key, row in self.rows[layout].items():
                old = values_of(row, link.columns)
                if (new := renamed.get(old, old)) != old:
                    for place, value in zip(link.columns, new, strict=True):
                        moved.setdefault(key, list(row))[place] = value
        return {key: layout.key_of(row) for key, row in moved.items()}


def changed(layout: Layout, pairs: Iterable[Pair], kept: Collection[Values] = ()) -> list[Pair]:
    """With the rows that have the `kept` keys: a count must not tell whether a masked value equals a guess."""
    return [pair for pair in pairs if not layout.is_same(*pair) or (pair[0] and layout.key_of(pair[0]) in kept)]


def whole_tables(store: RowFinder, scope: WriteScope, most: int = MAX_ROWS) -> Tables:
    """All the rows of the tables that the statement writes itself."""
    scope.is_compared = True
    tables = {}
    for layout in scope.named:
        rows = store.all_rows(layout, most + 1)
        if len(rows) > most:
            raise _TooLargeToCompare
        tables[layout] = {layout.key_of(row): row for row in rows}
    return tables


def compare_whole_tables(store: RowFinder, job: Job) -> dict[Layout, list[Pair]]:
    """Runs a statement whose rows can be learned in no cheaper way. No other transaction's changes may show."""
    scope, watch = job.scope, Watch(store, job.scope)
    try:
        for layout, rows in whole_tables(store, scope).items():
            watch.add_named(layout, list(rows.values()))
    except TooManyRows:
        raise _TooLargeToCompare from None
    job.send()
    now = whole_tables(store, scope, 2 * MAX_ROWS)
    return compared(scope, watch, now, now)


def compared(scope: WriteScope, watch: Watch, written: Tables, now: Tables) -> dict[Layout, list[Pair]]:
    """The changes of a statement that has run. `written` has all its new rows, and `now` those that kept their keys."""
    moves, inserted = {}, {}
    for layout, events in scope.named.items():
        before = watch.rows[layout]
        new = {key: row for key, row in written[layout].items() if key not in before}
        if "UPDATE" in events and "DELETE" not in events:
            gone = {key: row for key, row in before.items() if key not in now[layout]}
            moves[layout] = _paired_by_likeness(layout, gone, new, scope)
        inserted[layout] = [(None, row) for row in new.values()]
    found = watch.pairs(moves)
    return {layout: [*changed(layout, found.get(layout, ())), *inserted.get(layout, ())] for layout in scope.events}


def _action(link: Link, parent: Layout, columns: frozenset[int], *, is_deleted: bool) -> str:
    """What the link does when rows of `parent` are deleted, or have these columns set. Empty if nothing."""
    if link.parent is not parent:
        return ""
    if is_deleted:
        return link.on_delete
    return link.on_update if columns.intersection(link.references) else ""


def _renamed_references(link: Link, parents: Sequence[Pair]) -> dict[Values, Values]:
    """The referred values of each parent that stays, from old to new."""
    return {
        values_of(before, link.references): values_of(after, link.references)
        for before, after in parents
        if before and after
    }


def _steady_places(layout: Layout, scope: WriteScope) -> list[int]:
    """The columns that neither the statement, a cascade nor the engine sets."""
    assigned = layout.among(scope.assigned) | {place for link in scope.links for place in link.columns}
    return [place for place, each in enumerate(layout.fields) if place not in assigned and not each.is_stamped]


def _paired_by_likeness(layout: Layout, gone: Mapping[Values, Row], new: dict[Values, Row], scope: WriteScope) -> Moves:
    """A row whose key changed still has the values that were not set. Its partner is taken out of `new`."""
    steady = _steady_places(layout, scope)
    alike = defaultdict(list)
    if gone:
        for key, row in reversed(new.items()):
            alike[values_of(row, steady)].append(key)
    moves = {key: partners.pop() for key, row in gone.items() if (partners := alike[values_of(row, steady)])}
    for key in moves.values():
        del new[key]
    return moves
