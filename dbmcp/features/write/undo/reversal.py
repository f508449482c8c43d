"""An undo checks that nothing has changed since, takes the statements back, and checks the rows that result."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from dbmcp.catalog.model import TableKey
from dbmcp.engine.changes.contract import NotCaptured, Tally
from dbmcp.engine.changes.model import MAX_ROWS, Layout, Link, Row, Values, values_of
from dbmcp.engine.changes.recorder import RowStore
from dbmcp.errors import RolledBack, SqlError
from dbmcp.features.write.counting import rise
from dbmcp.features.write.undo import answers as undo_answers
from dbmcp.features.write.undo import net
from dbmcp.features.write.undo.entries import journal_of, live_steps
from dbmcp.features.write.undo.later_writes import later_writes
from dbmcp.features.write.undo.record import Record, RecordWriter, fingerprint
from dbmcp.features.write.undo.restoring import Restorer
from dbmcp.features.write.undo.scope import UndoScope
from dbmcp.features.write.undo.stamps import Period, Stamps
from dbmcp.gate.gate import Gate

_Drift = dict[Layout, dict[Values, list[int]]]  # For each row that is not as it was, the columns that differ.


class Outcome(NamedTuple):
    found: net.State
    left: net.State
    changed_again: dict[Layout, Counter[str]]  # By column, the rows to which triggers gave other values.


def _partly_unseen_children(links: Iterable[Link]) -> set[Layout]:
    return {link.child for link in links if link.child.is_filtered or link.child.obstacle}


def _as_seen(layout: Layout, row: Row | None, end: net.State, seen: net.State) -> Row | None:
    """The row itself, unless it stands at this `end` of the write and was `seen` to differ."""
    if not row or end[layout][key := layout.key_of(row)] is not row:
        return row
    return row if layout.is_same(row, seen[layout][key]) else seen[layout][key]


class Reversal:
    def __init__(self, gate: Gate, store: RowStore, undo_scope: UndoScope, record: Record) -> None:
        """Raises Reshaped."""
        self._gate, self._store, self._undo_scope, self._record = gate, store, undo_scope, record
        self._steps = live_steps(record, undo_scope)
        self._first, self._last = net.ends(self._steps)

    def run(self, aliases: Iterable[tuple[str, str]]) -> Outcome:
        """Raises RolledBack, or NotCaptured if a trigger that writes has been added since."""
        store, undo_scope = self._store, self._undo_scope
        store.prepare_restoring(self._record.header.origin)
        links = undo_scope.links(self._last, to_others_too=True)
        found = net.present(store, self._last)
        self._check_no_conflict(found, aliases, links)
        unseen = _partly_unseen_children(links)
        tallies = self._tallies() if unseen else {}
        restorer = self._take_back(links, found)
        if unseen:
            self._check_unseen(tallies, unseen)
        left = net.present(store, self._first)
        drift = self._drift(left)
        if drift:
            left, drift = self._with_stamps_alone(restorer, left, drift)
        changed_again = {
            layout: Counter(layout.fields[place].name for places in rows.values() for place in places)
            for layout, rows in drift.items()
        }
        return Outcome(found, left, changed_again)

    def _check_no_conflict(self, found: net.State, aliases: Iterable[tuple[str, str]], links: Iterable[Link]) -> None:
        conflicts = self._conflicts(found, aliases)
        dependants = [each for link in links for each in self._new_dependants(link)]
        if conflicts or dependants:
            raise undo_answers.conflict(self._store, self._undo_scope, conflicts, list(dict.fromkeys(dependants)))

    def rehearse(self) -> None:
        """Just after the write, in its transaction. Raises NotCaptured if a row would not get back to its key."""
        store = self._store
        with store.savepoint("dbmcp_rehearsal") as roll_back:
            store.prepare_restoring(self._record.header.origin)
            try:
                self._take_back(self._undo_scope.links(self._last), self._last)
                left = net.present(store, self._first)
                rows = ((self._first[each][key], left[each][key]) for each, key in net.mismatches(self._first, left))
                is_lost = not all(meant and row for meant, row in rows)
            except Exception as error:
                if not isinstance(self._gate.connection.translate(error), SqlError) or store.should_retry(error):
                    raise
                is_lost = store.is_constraint_error(error)  # A right that is missing can be granted.
            roll_back()
        if is_lost:
            raise NotCaptured("A trigger would keep a row from being put back under its own key.")

    def _take_back(self, links: list[Link], found: net.State) -> Restorer:
        restorer = Restorer(self._store, links, self._before_writing)
        for step in reversed(self._steps):
            restorer.take_back(step, found)
        return restorer

    def _before_writing(self, layout: Layout, event: str) -> None:
        self._gate.request.call.check_deadline()
        self._undo_scope.check_triggers(self._undo_scope.relations[layout], [event], "That would fire")

    def _conflicts(self, found: net.State, aliases: Iterable[tuple[str, str]]) -> list[tuple[Layout, Values]]:
        conflicts = set(self._changed_since(found, aliases))
        conflicts.update(self._masked_rows_written_since())
        if not conflicts:
            return []
        return [(layout, key) for layout, rows in self._last.items() for key in rows if (layout, key) in conflicts]

    def _masked_rows_written_since(self) -> list[tuple[Layout, Values]]:
        """By the journal. Raises if a later write may have reached any row."""
        masked = {layout.table: layout for layout in self._last if self._undo_scope.masked(layout)}
        compared = self._record.summary.compared
        if not masked and not (compared and self._gate.request.source.visibility.mask):
            return []
        later = later_writes(journal_of(self._gate.request), self._record, {*masked, *compared})
        if later.may_reach_any_row:
            raise undo_answers.overwritten()
        return [(masked[table], key) for table, key in later.rows if table in masked]

    def _changed_since(self, found: net.State, aliases: Iterable[tuple[str, str]]) -> list[tuple[Layout, Values]]:
        """A row that a later undo put back, and to which a trigger then gave a new time, counts as put back."""
        differing = list(net.mismatches(self._last, found))
        meanings = defaultdict(set)
        for actual, meant in aliases if differing else ():
            meanings[actual].add(meant)

        def is_alias(layout: Layout, key: Values) -> bool:
            row, expected = found[layout][key], self._last[layout][key]
            if not (meanings and row and expected):
                return False
            reached = [fingerprint(layout, row)]
            for each in reached:  # The list grows meanwhile.
                reached += meanings.get(each, set()).difference(reached)
            return fingerprint(layout, expected) in reached

        return [each for each in differing if not is_alias(*each)]

    def _new_dependants(self, link: Link) -> Iterator[tuple[Layout, Values]]:
        """Rows that the write did not touch, and that a cascade of the undo would."""
        going = self._values_going(link)
        if going and not (link.child.obstacle and link.child.is_filtered):
            touched = self._last.get(link.child, {})
            for row in self._store.children(link, going, 2 * MAX_ROWS):
                if (key := link.child.key_of(row)) not in touched:
                    yield link.child, key

    def _values_going(self, link: Link) -> list[Values]:
        """The referred values that the undo takes away, where the link acts on that."""
        going = []
        for step in self._steps:
            for before, after in step.get(link.parent, ()):
                if not after or None in (values := values_of(after, link.references)):
                    continue
                if before:
                    if link.on_update and values != values_of(before, link.references):
                        going.append(values)
                elif link.on_delete:
                    going.append(values)
        return list(dict.fromkeys(going))

    def _tallies(self) -> Mapping[TableKey, Tally]:
        return self._gate.changes.tallies() or {}

    def _check_unseen(self, start: Mapping[TableKey, Tally], unseen: set[Layout]) -> None:
        """Where some rows cannot be read, the engine's totals show whether a cascade has reached one."""
        end = self._tallies()
        for layout in unseen:
            table = self._undo_scope.relations[layout].table
            root = table.parent or table.key
            tally = rise(start.get(root, Tally()), end.get(root, Tally()))
            if self._exceeds_own_rows(layout, tally):
                raise RolledBack("The undo would cascade to rows that you cannot see.", "Nothing changed.")

    def _exceeds_own_rows(self, layout: Layout, tally: Tally) -> bool:
        """Whether the undo has deleted or updated more of the table's rows than the write accounts for."""
        pairs = [pair for step in self._steps for pair in step.get(layout, ())]
        inserted = sum(not old for old, _ in pairs)
        may_move = sum(bool(old and new) for old, new in pairs) if tally.is_partitioned else 0
        return tally.deleted > inserted + may_move or tally.updated > len(pairs) - inserted

    def _drift(self, left: net.State) -> _Drift:
        drift: _Drift = defaultdict(dict)
        for layout, key in net.mismatches(self._first, left):
            meant, row = self._first[layout][key], left[layout][key]
            relation = self._undo_scope.relations[layout]
            if not meant or not row or not (relation.triggers or relation.may_hide_triggers):
                raise undo_answers.not_restored(self._undo_scope, layout)
            drift[layout][key] = layout.differences(meant, row)
        return drift

    def _with_stamps_alone(self, restorer: Restorer, left: net.State, drift: _Drift) -> tuple[net.State, _Drift]:
        """Sets back what triggers have changed, and raises unless all that then differs is harmless."""
        for layout, rows in drift.items():
            columns = set().union(*rows.values()) - self._stamped(layout)
            meant = [self._first[layout][key] for key, places in rows.items() if not columns.isdisjoint(places)]
            if meant:
                restorer.correct(layout, columns, list(filter(None, meant)))
                left = left | net.present(self._store, {layout: self._first[layout]})
        drift = self._drift(left)
        end = self._store.clock()
        period = Period(end - (time.monotonic() - self._gate.request.call.started), end)
        for layout, rows in drift.items():
            self._check_harmless(layout, rows, left[layout], period)
        return left, drift

    def _stamps(self, layout: Layout) -> Stamps:
        relation = self._undo_scope.relations[layout]
        return Stamps([trigger.body for trigger in relation.triggers] or [None])

    def _stamped(self, layout: Layout) -> set[int]:
        """With the generated columns, which follow the others."""
        stamps = self._stamps(layout)
        return {place for place, each in enumerate(layout.fields) if each.is_generated or stamps.is_stamp(each)}

    def _check_harmless(
        self, layout: Layout, drift: Mapping[Values, list[int]], left: Mapping[Values, Row | None], period: Period
    ) -> None:
        stamps, stamped = self._stamps(layout), self._stamped(layout)
        for key, places in drift.items():
            row, was_inserted = left[key], self._last[layout][key] is None
            assert row
            for place in set(places) - stamped:
                column = layout.fields[place]
                if not stamps.is_modification_time(column, row[place], period, was_inserted=was_inserted):
                    raise undo_answers.changed_by_trigger(self._undo_scope, layout, column)

    def write(self, writer: RecordWriter, outcome: Outcome) -> None:
        """The undo's own record: the steps in reverse, which begin and end with the rows that it really saw."""
        for step in reversed(self._steps):
            writer.begin_step()
            for each, pairs in step.items():
                inverse = [
                    (_as_seen(each, new, self._last, outcome.found), _as_seen(each, old, self._first, outcome.left))
                    for old, new in reversed(pairs)
                ]
                writer.add(each, inverse)
        rows = [(each, outcome.left[each][key], self._first[each][key]) for each, key in self._drifted(outcome)]
        writer.add_aliases([(fingerprint(t, row), fingerprint(t, meant)) for t, row, meant in rows if row and meant])

    def _drifted(self, outcome: Outcome) -> Iterator[tuple[Layout, Values]]:
        return net.mismatches({layout: self._first[layout] for layout in outcome.changed_again}, outcome.left)
