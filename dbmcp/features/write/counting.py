"""Counts the rows that a statement's own count leaves out, from the engine's running totals."""

from collections.abc import Callable, Container, Mapping

from dbmcp.catalog.model import TableKey
from dbmcp.engine.changes.contract import SOME_TABLE, Changes, Tally, Written
from dbmcp.features.write.side_effects import Reach, Step

_Tallies = Mapping[TableKey, Tally]


class Meter:
    """Is made just before a statement runs, and stopped just after it."""

    def __init__(self, changes: Changes, reach: Reach) -> None:
        self._changes = changes
        self._reach = reach
        self._watch: Callable[[], _Tallies] | None = None
        self._start: _Tallies | None = None
        self.changed: dict[TableKey, Tally] = {}
        if changes.watches_tables and not any(step.event == "DROP" for step in reach.steps):
            self._watch = changes.watch(_written(reach))
        else:
            self._start = changes.tallies()
        self.is_working = self._watch is not None or self._start is not None
        self.sees_every_table = self._start is not None and SOME_TABLE not in self._start
        self.is_by_table = self.sees_every_table or self._watch is not None

    def stop(self) -> None:
        if self._watch:
            self.changed = dict(self._watch())
        if self._start is None:
            return
        for key, now in (self._changes.tallies() or {}).items():
            risen = rise(self._start.get(key, Tally()), now)
            if rows_of(risen):
                self.changed[key] = risen

    def total(self) -> int | None:
        """The rows that were changed by any route; None if that is not known."""
        return self._sum(self.changed)

    def at_most(self) -> int:
        """The same, with the rows that were replaced. Where it is not known, it errs upwards."""
        total = self.total()
        if total is None:
            total = sum(map(rows_of, self.changed.values()))
        return total + sum(tally.replaced for tally in self.changed.values())

    def routed(self, counted: int) -> int | None:
        """The rows that triggers and rules wrote in place of the statement's own."""
        bystanders = self._bystanders()
        tallies = {key: tally for key, tally in self.changed.items() if key not in bystanders and rows_of(tally)}
        total = self._sum(tallies)
        if total is None:
            return None
        # Exactly one more row for each of the statement's own is an audit trail, and no routing.
        if self.is_by_table:
            is_copy = all(self._sum({key: tally}) == counted for key, tally in tallies.items())
        else:
            is_copy = total == 2 * counted
        return 0 if is_copy else max(total - counted, 0)

    def _bystanders(self) -> set[TableKey]:
        """The tables that it reaches, but not with its own rows."""
        steps = self._reach.steps
        own = {tallied_as(step) for step in steps if step.is_own}
        return {tallied_as(step) for step in steps} - own

    def count(self, table: TableKey, event: str, written: Container[tuple[TableKey, str]]) -> int | None:
        """The rows of one table that met one event. `written` has each table and event that the statement can cause."""
        if table not in self.changed and not self.sees_every_table:
            return None
        tally = self.changed.get(table, Tally())
        moved = _moved(tally) if (table, "UPDATE") in written else 0
        if moved and (table, "INSERT") in written and (table, "DELETE") in written:
            return None
        counts = {"INSERT": tally.inserted - moved, "UPDATE": tally.updated + moved, "DELETE": tally.deleted - moved}
        return counts.get(event)

    def _sum(self, tallies: _Tallies) -> int | None:
        if not self.is_working:
            return None
        total = 0
        for key, tally in tallies.items():
            events = {step.event for step in self._reach.steps if tallied_as(step) == key}
            moved = _moved(tally) if "UPDATE" in events else 0
            if moved and events >= {"INSERT", "DELETE"}:
                return None
            total += rows_of(tally) - moved
        return total


def rise(before: Tally, now: Tally) -> Tally:
    return Tally(
        max(now.inserted - before.inserted, 0),
        max(now.updated - before.updated, 0),
        max(now.deleted - before.deleted, 0),
        now.is_partitioned,
    )


def rows_of(tally: Tally) -> int:
    return tally.inserted + tally.updated + tally.deleted


def tallied_as(step: Step) -> TableKey:
    return step.relation.table.parent or step.key


def _moved(tally: Tally) -> int:
    """An update that moves a row to another partition is tallied as a delete and an insert."""
    return min(tally.inserted, tally.deleted) if tally.is_partitioned else 0


def _written(reach: Reach) -> list[Written]:
    """A statement's OR REPLACE also holds for the statements of its triggers."""
    relations = {step.key: step.relation for step in reach.steps if step.is_write}
    is_inherited = any(step.key in reach.replacing for step in reach.steps if not step.via)
    by_code = {step.key for step in reach.steps if step.is_by_code}
    replacing = reach.replacing | by_code if is_inherited else reach.replacing
    return [Written(relation, key in replacing) for key, relation in relations.items()]
