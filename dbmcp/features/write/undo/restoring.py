"""Takes back one statement's changes, in an order that the constraints accept.

The engine's cascades fire as ever, and put back a part of the rows. So the rest is read, and set where it differs.
Whoever calls this checks the outcome.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from dbmcp.engine.changes.model import Layout, Link, Pair, Row, Values, picker, values_of
from dbmcp.engine.changes.order import parents_first, referred_rows_first
from dbmcp.engine.changes.recorder import RowStore
from dbmcp.features.write.undo.net import State
from dbmcp.features.write.undo.record import Step

_MAX_FAILURES_IN_A_ROW = 300


class _Batch(NamedTuple):
    layout: Layout
    event: str
    apply: Callable[[Sequence[Any]], None]
    items: Sequence[Any]


def _updated(pairs: Sequence[Pair]) -> list[tuple[Row, Row]]:
    """The last comes first."""
    return [(old, new) for old, new in reversed(pairs) if old and new]


def _inserted(pairs: Sequence[Pair]) -> list[Row]:
    return [new for old, new in pairs if new and not old]


def _deleted(pairs: Sequence[Pair]) -> list[Row]:
    return [old for old, new in pairs if old and not new]


def _as_before(pairs: Sequence[Pair]) -> list[Row]:
    """The last comes first."""
    return [old for old, _ in reversed(pairs) if old]


def _anchors(layout: Layout, links: Sequence[Link]) -> list[int]:
    """The places of the key, and of the columns that these links refer to."""
    referred = [place for link in links if link.parent is layout for place in link.references]
    return sorted({*layout.key, *referred})


def _has_key_from(layout: Layout, parents: Sequence[Layout], links: Sequence[Link]) -> bool:
    """Whether a part of its key refers to one of these tables, other than itself."""
    inherited = [link for link in links if link.child is layout and link.parent is not layout]
    return any(set(link.columns) & set(layout.key) for link in inherited if link.parent in parents)


def _self_referring(layout: Layout, links: Sequence[Link]) -> set[int]:
    """The places of the columns that refer to their own table."""
    return {place for link in links if link.child is layout and link.parent is layout for place in link.columns}


def _clear_forward_references(rows: list[Row], link: Link) -> None:
    """Puts nulls where a row refers to one that goes in after it."""
    is_own_table = link.parent is link.child
    nullable = [place for place in link.columns if link.child.fields[place].nullable]
    numbers = {}
    if is_own_table:
        numbers = {values_of(row, link.references): number for number, row in enumerate(rows)}
    for number, row in enumerate(rows):
        if not is_own_table or numbers.get(values_of(row, link.columns), -1) > number:
            rows[number] = [None if place in nullable else value for place, value in enumerate(row)]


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
        updated = {layout: _updated(step[layout]) for layout in tables}
        inserted = {layout: _inserted(step[layout]) for layout in tables}
        deleted = {layout: _deleted(step[layout]) for layout in tables}
        with_updates = [layout for layout in tables if updated[layout]]
        for layout in tables:
            self._move(layout, updated[layout], with_updates)
        if any(inserted.values()):
            self._set_back(updated)  # First, as an updated row may refer to an inserted one.
            self._delete_inserted(inserted)
        self._insert_deleted(deleted)
        self._complete({layout: _as_before(step[layout]) for layout in tables})

    def _set_back(self, updated: Mapping[Layout, Sequence[tuple[Row, Row]]]) -> None:
        for layout, pairs in updated.items():
            self._set(layout, [old for old, _ in pairs])

    def _delete_inserted(self, inserted: dict[Layout, list[Row]]) -> None:
        """`inserted` has parents first."""
        for layout, rows in reversed(inserted.items()):
            keys = list(map(layout.key_of, referred_rows_first(layout, rows, self._links)))
            self._try(_Batch(layout, "DELETE", partial(self._store.delete, layout), keys[::-1]))

    def _insert_deleted(self, deleted: dict[Layout, list[Row]]) -> None:
        """`deleted` has parents first."""
        tables = list(deleted)
        for place, layout in enumerate(tables):
            later = [each for each in tables[place + 1 :] if deleted[each]]
            rows = self._insertable(layout, deleted[layout], later)
            self._try(_Batch(layout, "INSERT", partial(self._store.insert, layout), rows))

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
        anchors = _anchors(layout, links)
        anchors_of = picker(anchors)
        pairs = [(old, new) for old, new in pairs if anchors_of(old) != anchors_of(new)]
        if pairs and _has_key_from(layout, updated, links):
            pairs = self._not_yet_back(layout, pairs)
        left_to_cascades = _self_referring(layout, links) - set(anchors)
        columns = {place for old, new in pairs for place in layout.differences(old, new)}
        self._update(layout, columns - left_to_cascades, [(layout.key_of(new), old) for old, new in pairs])

    def _not_yet_back(self, layout: Layout, pairs: Sequence[tuple[Row, Row]]) -> list[tuple[Row, Row]]:
        """Without those that a cascade has already given their old key."""
        found = self._store.find(layout, [layout.key_of(old) for old, _ in pairs])
        arrived = set(map(layout.key_of, found))
        return [(old, new) for old, new in pairs if layout.key_of(old) not in arrived]

    def _set(self, layout: Layout, rows: Sequence[Row]) -> None:
        now = self._present(layout, rows)
        found = [(key, row) for row in rows if (key := layout.key_of(row)) in now]
        differing = [(key, row) for key, row in found if not layout.is_same(row, now[key])]
        columns = {place for key, row in differing for place in layout.differences(row, now[key])}
        self._update(layout, columns, differing)

    def _present(self, layout: Layout, rows: Sequence[Row]) -> dict[Values, Row]:
        """These rows as they are now, by key. Until something has been written, they need not be read."""
        if not rows:
            return {}
        if not self._successes:
            return {key: row for key, row in self._known[layout].items() if row}
        found = self._store.find(layout, list(map(layout.key_of, rows)))
        return {layout.key_of(row): row for row in found}

    def _update(self, layout: Layout, columns: set[int], rows: Sequence[tuple[Values, Row]]) -> None:
        fields = layout.fields
        written = [n for n, each in enumerate(fields) if (n in columns or each.is_stamped) and not each.is_generated]
        if written:
            self._try(_Batch(layout, "UPDATE", partial(self._store.update, layout, written), rows))

    def _insertable(self, layout: Layout, rows: Sequence[Row], later: Sequence[Layout]) -> list[Row]:
        """Where rows refer to each other in a circle, the first goes in with nulls, and is completed afterwards."""
        rows = referred_rows_first(layout, rows, self._links)
        for link in self._links:
            if link.child is layout and (link.parent is layout or link.parent in later):
                _clear_forward_references(rows, link)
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
