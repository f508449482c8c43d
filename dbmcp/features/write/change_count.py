"""Counts every row that one statement changes, for --max-affected and for a dry run's `alsoAffects`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

from dbmcp.catalog.model import TableKey
from dbmcp.engine.changes.contract import NotCaptured, SessionTotals, Tally
from dbmcp.features.write.cascades import Cascaded, ComparedTables, FollowedKeys, begin_count
from dbmcp.features.write.counting import Meter, rise, rows_of, tallied_as
from dbmcp.features.write.own_reads import OwnReads
from dbmcp.features.write.side_effects import Reach, Route, Step, Tracer
from dbmcp.gate.gate import Admitted, Gate
from dbmcp.sql.write_parts import WriteParts

_Vias = Mapping[tuple[TableKey, str], set[str]]  # The ways by which each table meets each event.


class ChangeCount:
    """`start` and `stop` surround the statement closely. `finish` follows, and may read tables."""

    def __init__(self, gate: Gate, admitted: Admitted, reach: Reach) -> None:
        self._changes = gate.changes
        self._statement = admitted.statement
        self._reads = OwnReads(gate, admitted)
        self._reach = reach
        self.meter: Meter | None = None
        self.doubt = ""  # Why some of its rows may be missing from the count.
        self.by_code: Tally | None = None  # The rows of all tables together, if its triggers ran a write.
        self.code_only_inserts = True
        self.discarded: Sequence[TableKey] = ()  # Tables that its code truncated or dropped.
        self._discards: Callable[[], Sequence[TableKey]] | None = None
        self._own_inserts = 0
        self._session: SessionTotals | None = None
        self._cascades: FollowedKeys | ComparedTables | None = None
        self._cascaded = Cascaded(0, {})
        self._rows_before: int | None = None  # Of a table in which it can replace rows unseen.

    @property
    def is_metered(self) -> bool:
        return self.meter is not None and self.meter.is_working

    @property
    def sees_code(self) -> bool:
        """Whether it will show if a trigger or a routine writes."""
        return self.is_metered or self._session is not None

    def start(self) -> None:
        if self._reach.may_run_ddl:
            self._discards = self._changes.watch_discards()
        if self._changes.watches_tables and not self._reach.goes_further:
            return
        self.meter = Meter(self._changes, self._reach)
        if not self.is_metered and self._reach.may_run_code:
            self._session = self._changes.session_totals()

    def read_beforehand(self, tracer: Tracer, *, at_any_cost: bool) -> None:
        """For what the engine does not count itself."""
        if self.is_metered:
            return
        reach = self._reach
        try:
            if reach.cascades:
                self._cascades = begin_count(self._reads, self._statement, reach, tracer, at_any_cost=at_any_cost)
            if at_any_cost and reach.replacing and not self._changes.counts_replaced_rows:
                self._rows_before = self._own_table_rows()
        except NotCaptured as reason:
            self.doubt = str(reason)

    def _own_table_rows(self) -> int:
        table = self._reads.name(self._reach.steps[0].relation.table)
        return int(self._reads.rows(f"SELECT count(*) FROM {table}", 1)[0][0])

    def blind_spot(self) -> str:
        """Why the count will not be whole, as far as that shows before the statement runs."""
        reach = self._reach
        if any(step.event == "TRUNCATE" for step in reach.steps):
            return "It runs a TRUNCATE, which does not count its rows"
        if self.is_metered:
            return ""
        if reach.code_may_write and not self.sees_code:
            return "This engine does not count the rows that its triggers and routines write"
        if reach.cascades and not self._cascades:
            return self.doubt.rstrip(".") or "The rows that its foreign keys change cannot be read"
        if self._may_cascade_unseen():
            return "It may cascade to a table that cannot be seen without SELECT on the whole database"
        return ""

    def _may_cascade_unseen(self) -> bool:
        for step in self._reach.steps:
            if step.is_write and step.event != "INSERT" and step.relation.table.type != "view":
                columns = step.columns if step.event == "UPDATE" else None
                if self._changes.may_hide_referrers(step.relation, columns):
                    return True
        return False

    def stop(self, affected: int) -> None:
        if self.meter:
            self.meter.stop()
        if self._discards:
            self.discarded = self._discards()
        if self.discarded:
            self.doubt = "A trigger or a function truncates, rewrites or drops a table."
        if self._session and (now := self._changes.session_totals()):
            self._note_code(self._session, now, affected)

    def _note_code(self, before: SessionTotals, now: SessionTotals, affected: int) -> None:
        verdict = self._statement.verdict
        self._own_inserts = affected if verdict.verb == "insert" else 0
        inner_writes = now.writes - before.writes - bool(verdict.writes_at)
        if inner_writes > 0:
            self.by_code = rise(before.rows, now.rows)
            inner_inserts = now.inserts - before.inserts - (verdict.verb == "insert")
            if self._must_count_inserts_by_statement(before, now):
                most_listed = inner_inserts * self._reach.most_listed_rows
                inserted = min(self.by_code.inserted, self._own_inserts + most_listed)
                self.by_code = self.by_code._replace(inserted=inserted)
            # An INSERT can update a row on a conflict.
            own_changes = affected if any(step.event != "INSERT" for step in self._reach.steps if not step.via) else 0
            has_upserts = self.by_code.updated + self.by_code.deleted > own_changes
            self.code_only_inserts = inner_inserts == inner_writes and not has_upserts
        own_deletes = verdict.verb in ("delete", "replace")
        if self._reach.has_unseen_code and now.deletes - before.deletes > own_deletes:
            self.doubt = "A trigger or a routine that the login may not read deletes rows, which may cascade."

    def _must_count_inserts_by_statement(self, before: SessionTotals, now: SessionTotals) -> bool:
        """The rows of a GROUP BY or a subquery can swell the total. The code's text then gives a closer bound."""
        if now.scratch_tables == before.scratch_tables or self._reach.has_unseen_code:
            return False
        statement = self._statement
        is_own_unlisted = statement.verdict.verb == "insert" and bool(WriteParts(statement).proposed().query)
        return now.unlisted_inserts - before.unlisted_inserts <= is_own_unlisted

    def leave_out_inserts(self) -> None:
        """Those of its code, on an engine that counts all tables together."""
        if self.by_code:
            self.by_code = self.by_code._replace(inserted=min(self.by_code.inserted, self._own_inserts))

    def finish(self, affected: int) -> None:
        try:
            if self._cascades:
                self._cascaded = self._cascades.finish(affected)
        except NotCaptured as reason:
            self.doubt = str(reason)
        if self._rows_before is not None:
            replaced = max(self._rows_before - self._own_table_rows(), 0)
            self._cascaded = self._cascaded._replace(rows=self._cascaded.rows + replaced)

    def others(self, own: int) -> int:
        """The rows beyond the statement's own. An audit trail, of one new row for each of those, is left out."""
        if self.meter and self.is_metered:
            total = self.meter.at_most()
            has_trail = self._has_trail(self.meter, own)
        else:
            by_code = self.by_code or Tally()
            total = max(rows_of(by_code), own) + self._cascaded.rows
            has_trail = by_code.inserted - self._own_inserts == own
        return max(total - own - (own if has_trail else 0), 0)

    def _has_trail(self, meter: Meter, own: int) -> bool:
        named = {tallied_as(step) for step in self._reach.steps if step.is_named}
        beside = [tally for key, tally in meter.changed.items() if key not in named]
        has_own_rows = sum(rows_of(meter.changed.get(key, Tally())) for key in named) >= own
        return has_own_rows and any(tally.inserted == rows_of(tally) == own for tally in beside)

    def by_route(self, affected: int) -> dict[Route, int]:
        """The counts that are known. Two routes that change one table in the same way cannot be told apart."""
        meter = self.meter
        if not meter or not meter.is_by_table:
            return self._cascaded.by_route
        steps = [step for step in self._reach.steps if step.is_write]
        vias = _vias_by_event(steps)
        own_rows = affected if _has_one_own_event(steps) else None

        counts, unknown = Counter[Route](), set()
        for step in _indirect_steps(steps):
            count = _rows_by(step, meter, vias, own_rows)
            if count is None:
                unknown.add(step.route)
            else:
                counts[step.route] += count
        return {route: count for route, count in counts.items() if route not in unknown}


def _vias_by_event(steps: Sequence[Step]) -> _Vias:
    vias = defaultdict(set)
    for step in steps:
        vias[tallied_as(step), step.event].add(step.via)
    return vias


def _has_one_own_event(steps: Sequence[Step]) -> bool:
    """Whether the statement itself writes one table, in one way."""
    return len({(step.key, step.event) for step in steps if not step.via}) == 1


def _indirect_steps(steps: Sequence[Step]) -> list[Step]:
    """One for each route and event."""
    return list({(step.route, step.event): step for step in steps if step.via}.values())


def _rows_by(step: Step, meter: Meter, vias: _Vias, own_rows: int | None) -> int | None:
    """None if not known. `own_rows` is the statement's count, if that is of one table and one event."""
    count = meter.count(tallied_as(step), step.event, vias)
    sharers = vias[tallied_as(step), step.event]
    if count is None or len(sharers) == 1:
        return count
    if sharers == {"", step.via} and step.foreign_key and own_rows is not None:
        return max(count - own_rows, 0)
    return None
