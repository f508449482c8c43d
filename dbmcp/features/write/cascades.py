"""Counts the rows that foreign keys delete or parts, on an engine that does not count them itself.

Where the statement's own rows can be read beforehand, their keys are followed from table to table.
Otherwise each table that a cascade can reach is compared before and after. Neither way locks a row
that the statement would not.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from dbmcp.catalog.model import ForeignKey, Table, TableKey
from dbmcp.engine.changes.contract import NotCaptured
from dbmcp.engine.changes.model import MAX_ROWS, Row
from dbmcp.features.write.own_reads import OwnReads, is_repeatable
from dbmcp.features.write.side_effects import Reach, Route, Step, Tracer
from dbmcp.sql.statements import Statement
from dbmcp.sql.write_parts import WriteParts, one_table_write


class Cascaded(NamedTuple):
    rows: int
    by_route: dict[Route, int]  # Where a route's rows can be told from the others.


def begin_count(
    reads: OwnReads, statement: Statement, reach: Reach, tracer: Tracer, *, at_any_cost: bool
) -> "FollowedKeys | ComparedTables":
    """Comes just before the statement. Without `at_any_cost`, no large table is scanned. Raises NotCaptured."""
    if any(step.via.endswith(" UNKNOWN") for step in reach.cascades):
        raise NotCaptured("The login may not read what a foreign key to its table does.")
    parts = one_table_write(statement)
    if parts and _is_only_cause(reach):
        is_steady = is_repeatable(statement, parts, tracer)
        if is_steady or _can_be_proved(parts, at_any_cost=at_any_cost):
            try:
                return FollowedKeys(reads, parts, reach, tracer, is_steady=is_steady)
            except NotCaptured:
                pass
    return ComparedTables(reads, statement, reach, tracer, at_any_cost=at_any_cost)


def _can_be_proved(parts: WriteParts, *, at_any_cost: bool) -> bool:
    """Whether it can be shown afterwards that the write took the rows which were read."""
    is_ordered = any(token.key == "order" for token in parts.selection)
    return parts.verb == "delete" and (is_ordered or not at_any_cost)


def _is_only_cause(reach: Reach) -> bool:
    """Whether each cascade starts from the rows that the statement selects."""
    if reach.steps[0].via or reach.steps[0].relation.table.type == "view":
        return False
    if reach.replacing or reach.calls_writer:
        return False
    parents = {_key_of(step).target for step in reach.cascades}
    return not any(step.is_by_code and step.event != "INSERT" and step.key in parents for step in reach.steps)


def _key_of(step: Step) -> ForeignKey:
    assert step.foreign_key
    return step.foreign_key


class _Reached(NamedTuple):
    """Rows that meet the same step."""

    step: Step
    rows: Sequence[Row]
    first: Step | None  # The cascade by which they hang from the statement's own rows.


class FollowedKeys:
    def __init__(self, reads: OwnReads, parts: WriteParts, reach: Reach, tracer: Tracer, *, is_steady: bool) -> None:
        self._reads = reads
        self._is_steady = is_steady
        self._own = reach.steps[0]
        self._cascades = reach.cascades
        self._tables = {step.key: tracer.columns(step.relation) for step in (self._own, *self._cascades)}
        self._columns = {key: self._wanted_columns(table) for key, table in self._tables.items()}
        self._fates: dict[tuple[TableKey, Hashable], _Reached] = {}
        self._followed: dict[int, set[str]] = defaultdict(set)

        self._selected = reads.selected(parts, self._select_list(self._own.key), MAX_ROWS + 1)
        pending = [_Reached(self._own, self._selected, None)]
        self._note(pending[0])
        while pending:
            parents = pending.pop()
            for step in self._cascades:
                if step.follows(parents.step) and (rows := self._children(parents, step)):
                    pending.append(_Reached(step, rows, parents.first or step))
                    self._note(pending[-1])

    def _wanted_columns(self, table: Table) -> list[str]:
        """Its primary key, and the columns that foreign keys refer to or by."""
        names = list(table.primary_key)
        for step in self._cascades:
            if _key_of(step).target == table.key:
                names += _key_of(step).references
            if step.key == table.key and not table.primary_key:
                names += _key_of(step).columns
        return list(dict.fromkeys(names))

    def _select_list(self, key: TableKey) -> str:
        values = self._reads.exactly(self._tables[key], self._columns[key])
        return ", ".join(f"{value} AS dbmcp_{place}" for place, value in enumerate(values))

    def _matching(self, key: TableKey, columns: Sequence[str], wanted: Sequence[Row]) -> list[Row]:
        query = f"SELECT {self._select_list(key)} FROM {self._reads.name(self._tables[key])}"
        return self._reads.matching(query, columns, wanted, MAX_ROWS + 1)

    def _values(self, key: TableKey, rows: Sequence[Row], columns: Sequence[str]) -> dict[str, Row]:
        """The distinct values without a null, each under its text, as some are not hashable."""
        places = [self._columns[key].index(name) for name in columns]
        every = ([row[place] for place in places] for row in rows)
        return {repr(values): values for values in every if None not in values}

    def _children(self, parents: _Reached, step: Step) -> list[Row]:
        key = _key_of(step)
        followed = self._followed[id(step)]
        referred = self._values(key.target, parents.rows, key.references)
        fresh = [values for text, values in referred.items() if text not in followed]
        followed.update(referred)
        is_plain = all(isinstance(value, int) for values in fresh for value in values)
        if not is_plain and len(self._matching(key.target, key.references, fresh)) < len(fresh):
            raise NotCaptured("Its rows are not found again by their keys.")
        return self._matching(step.key, key.columns, fresh)

    def _note(self, reached: _Reached) -> None:
        """A row counts once. If one cascade changes it and another deletes it, it counts as deleted."""
        step = reached.step
        width = len(self._tables[step.key].primary_key)
        for row in reached.rows:
            identity = step.key, repr(row[:width]) if width else len(self._fates)
            known = self._fates.get(identity)
            if not known or (step.event == "DELETE" and known.step.event != "DELETE"):
                self._fates[identity] = reached
        if len(self._fates) > MAX_ROWS:
            raise NotCaptured(f"It reaches more than {MAX_ROWS:,} rows.")

    def finish(self, affected: int) -> Cascaded:
        """Comes after the statement. Raises NotCaptured."""
        if affected > len(self._selected) or not (self._is_steady or self._are_gone()):
            raise NotCaptured("It chooses other rows each time.")
        idle = self._idle_cascades()
        counts = {step.route: 0 for step in self._cascades}
        for reached in self._fates.values():
            if reached.first and not any(reached.first is step for step in idle):
                counts[reached.step.route] += 1
        # The engine leaves a selected row out of its count if a cascade gets to it first.
        own_route = self._own.key, "ON DELETE CASCADE"
        if own_route in counts:
            counts[own_route] += len(self._selected) - affected
        return Cascaded(sum(counts.values()), counts)

    def _are_gone(self) -> bool:
        key = self._own.key
        primary_key = self._tables[key].primary_key
        if not primary_key:
            return False
        return not self._matching(key, primary_key, list(self._values(key, self._selected, primary_key).values()))

    def _idle_cascades(self) -> list[Step]:
        """Programs that save a whole row set its key to what it is, and then nothing cascades."""
        if self._own.event != "UPDATE" or len(self._selected) != 1:
            return []
        idle = []
        for step in self._cascades:
            key = _key_of(step)
            if step.follows(self._own):
                before = self._values(key.target, self._selected, key.references)
                now = self._matching(key.target, key.references, list(before.values()))
                if before.keys() == self._values(key.target, now, key.references).keys():
                    idle.append(step)
        return idle


class ComparedTables:
    """A table's rows are counted if a cascade can only take them or their references away, and else read."""

    def __init__(
        self, reads: OwnReads, statement: Statement, reach: Reach, tracer: Tracer, *, at_any_cost: bool
    ) -> None:
        self._reads = reads
        self._tracer = tracer
        self._reach = reach
        self._steps: dict[TableKey, list[Step]] = defaultdict(list)
        for step in reach.cascades:
            self._steps[step.key].append(step)
        if not at_any_cost:
            for steps in self._steps.values():
                self._check_is_small(statement, steps[0].relation.table)
        self._before = {key: self._state(steps) for key, steps in self._steps.items()}

    def _check_is_small(self, statement: Statement, table: Table) -> None:
        sample = statement.rules.sample.format(columns="1 AS one", table=self._reads.name(table), rows=MAX_ROWS + 1)
        if int(self._reads.rows(f"SELECT count(*) FROM ({sample}) dbmcp_sample", 1)[0][0]) > MAX_ROWS:
            raise NotCaptured(f"It cascades to a table of more than {MAX_ROWS:,} rows.")

    def _state(self, steps: Sequence[Step]) -> Counter[str]:
        """Something falls by one for each row that goes or changes."""
        reads, relation = self._reads, steps[0].relation
        name = reads.name(relation.table)
        if all(step.event == "DELETE" for step in steps):
            return Counter(rows=int(reads.rows(f"SELECT count(*) FROM {name}", 1)[0][0]))
        columns = [column for step in steps for column in _key_of(step).columns]
        if len(set(columns)) == 1 and all(step.via.endswith(" SET NULL") for step in steps):
            return Counter(rows=int(reads.rows(f"SELECT count({reads.quote(columns[0])}) FROM {name}", 1)[0][0]))
        table = self._tracer.columns(relation)
        values = reads.exactly(table, list(dict.fromkeys([*table.primary_key, *columns])))
        rows = reads.rows(f"SELECT {', '.join(values)} FROM {name}", MAX_ROWS + 1)
        if len(rows) > MAX_ROWS:
            raise NotCaptured(
                f"It cascades to a table of more than {MAX_ROWS:,} rows, from rows that cannot be read beforehand."
            )
        return Counter(map(repr, rows))

    def finish(self, affected: int) -> Cascaded:
        """Comes after the statement. Raises NotCaptured."""
        total, by_route = 0, {}
        for key, steps in self._steps.items():
            count = (self._before[key] - self._state(steps)).total()
            total += count
            routes = {step.route for step in self._reach.steps if step.key == key and step.is_write}
            if len(routes) == 1:
                by_route[steps[0].route] = count
        return Cascaded(total, by_route)
