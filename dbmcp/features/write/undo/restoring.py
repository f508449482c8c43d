"""Takes back one statement's changes, in an order that the constraints accept.

The engine's cascades fire as ever, and put back a part of the rows. So the rest is read, and set where it differs.
Whoever calls this checks the outcome.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from dbmcp.engine.changes.model import Layout, Link, Row, RowStore, Values, picker, values_of
from dbmcp.engine.changes.order import parents_first, referred_rows_first
from dbmcp.features.write.undo.net import State
from dbmcp.features.write.undo.record import Step

_MAX_FAILURES_IN_A_ROW = 300


class _Batch(NamedTuple):
    layout: Layout
    event: str
    apply: Callable[[Sequence[Any]], None]
    items: Sequence[Any]


class Restorer:
    def __init__(self, store: RowStore, links: Sequence[Link], check: Callable[[Layout, str], None]) -> None:
        """`check` is told of each table and event beforehand, and may raise."""
        self._store, self._links, self._check = store, links, check
        self._waiting: list[_Batch] = []  # A constraint has turned them down, and may not once the others have run.
        self._error: Exception | None = None
        self._failures = self._successes = 0

    def take_back(self, step: Step, known: State) -> None:
        """`known` has the rows as they were before any was taken back. Raises the engine's error if no order works."""
        self._known = known
        tables = parents_first(list(step), self._links)
        updated = {each: [(old, new) for old, new in reversed(step[each]) if old and new] for each in tables}
        inserted = {each: [new for old, new in step[each] if new and not old] for each in tables}
        deleted = {each: [old for old, new in step[each] if old and not new] for each in tables}
        for layout in tables:
            self._move(layout, updated[layout], [each for each in tables if updated[each]])
        if any(inserted.values()):
            for layout in tables:  # First, as an updated row may refer to an inserted one.
                self._set(layout, [old for old, _ in updated[layout]])
            for layout in reversed(tables):
                keys = list(map(layout.key_of, referred_rows_first(layout, inserted[layout], self._links)))
                self._try(_Batch(layout, "DELETE", partial(self._store.delete, layout), keys[::-1]))
        for place, layout in enumerate(tables):
            rows = self._insertable(layout, deleted[layout], [each for each in tables[place + 1 :] if deleted[each]])
            self._try(_Batch(layout, "INSERT", partial(self._store.insert, layout), rows))
        self._complete({each: [old for old, _ in reversed(step[each]) if old] for each in tables})

    def correct(self, layout: Layout, columns: set[int], rows: Sequence[Row]) -> None:
        """Sets columns once more to which triggers gave other values, as they may do only when others change."""
        self._update(layout, columns, [(layout.key_of(row), row) for row in rows])

    def _complete(self, meant: Mapping[Layout, Sequence[Row]]) -> None:
        self._retry_waiting()
        for _ in range(2):
            for layout, rows in meant.items():
                self._set(layout, rows)
            if not self._retry_waiting():
                break
        if self._waiting and self._error:
            raise self._error

    def _retry_waiting(self) -> bool:
        """Goes on while any of them succeeds, and says whether one did."""
        start = self._successes
        while self._waiting:
            successes, batches, self._waiting = self._successes, self._waiting[::-1], []
            for batch in batches:
                self._try(batch)
            if self._successes == successes:
                break
        return self._successes > start

    def _move(self, layout: Layout, pairs: Sequence[tuple[Row, Row]], updated: Sequence[Layout]) -> None:
        """Sets back keys and the columns that others refer to, so that the cascades take those others along."""
        links = [link for link in self._links if link.on_update]
        anchors = sorted({*layout.key, *(n for link in links if link.parent is layout for n in link.references)})
        anchors_of = picker(anchors)
        pairs = [(old, new) for old, new in pairs if anchors_of(old) != anchors_of(new)]
        fed = [link for link in links if link.child is layout and link.parent is not layout and link.parent in updated]
        if pairs and any(set(link.columns) & set(layout.key) for link in fed):
            arrived = set(map(layout.key_of, self._store.find(layout, [layout.key_of(old) for old, _ in pairs])))
            pairs = [(old, new) for old, new in pairs if layout.key_of(old) not in arrived]
        following = {n for link in links if link.child is layout and link.parent is layout for n in link.columns}
        columns = {place for old, new in pairs for place in layout.differences(old, new)} - (following - set(anchors))
        self._update(layout, columns, [(layout.key_of(new), old) for old, new in pairs])

    def _set(self, layout: Layout, rows: Sequence[Row]) -> None:
        if self._successes or not rows:
            found = self._store.find(layout, list(map(layout.key_of, rows))) if rows else []
            now = {layout.key_of(row): row for row in found}
        else:
            now = {key: row for key, row in self._known[layout].items() if row}
        differing = [(key, row) for row in rows if (key := layout.key_of(row)) in now]
        differing = [(key, row) for key, row in differing if not layout.is_same(row, now[key])]
        self._update(
            layout, {place for key, row in differing for place in layout.differences(row, now[key])}, differing
        )

    def _update(self, layout: Layout, columns: set[int], rows: Sequence[tuple[Values, Row]]) -> None:
        fields = layout.fields
        written = [n for n, each in enumerate(fields) if (n in columns or each.is_stamped) and not each.is_generated]
        if written:
            self._try(_Batch(layout, "UPDATE", partial(self._store.update, layout, written), rows))

    def _insertable(self, layout: Layout, rows: Sequence[Row], later: Sequence[Layout]) -> list[Row]:
        """Where rows refer to each other in a circle, the first goes in with nulls, and is completed afterwards."""
        rows = referred_rows_first(layout, rows, self._links)
        for link in self._links:
            if link.child is not layout or not (link.parent is layout or link.parent in later):
                continue
            nullable = [place for place in link.columns if layout.fields[place].nullable]
            places = {values_of(row, link.references): n for n, row in enumerate(rows) if link.parent is layout}
            for number, row in enumerate(rows):
                if link.parent is not layout or places.get(values_of(row, link.columns), -1) > number:
                    rows[number] = [None if place in nullable else value for place, value in enumerate(row)]
        return rows

    def _try(self, batch: _Batch) -> None:
        """A batch that fails is halved, as `SET place = place + 1` can be taken back only row by row."""
        if not batch.items:
            return
        self._check(batch.layout, batch.event)
        with self._store.savepoint("dbmcp_batch") as roll_back:
            try:
                batch.apply(batch.items)
                self._failures, self._successes = 0, self._successes + 1
                return
            except Exception as error:
                self._error, self._failures = error, self._failures + 1
                if not self._store.is_constraint_error(error):
                    raise
                roll_back()
        middle = len(batch.items) // 2
        if middle and self._failures < _MAX_FAILURES_IN_A_ROW:
            self._try(batch._replace(items=batch.items[:middle]))
            self._try(batch._replace(items=batch.items[middle:]))
        else:
            self._waiting.append(batch)
