"""Runs one statement of a dry run, and says which rows and tables it changed."""

from functools import partial

from dbmcp.engine.abilities import has
from dbmcp.engine.writes import CapturesChanges, Change, NotCaptured
from dbmcp.features.write import dependants
from dbmcp.features.write.aids import Aid
from dbmcp.features.write.change_count import ChangeCount
from dbmcp.features.write.preview.capturing import Captured, begin_capture
from dbmcp.features.write.preview.column_counts import ColumnCounts
from dbmcp.features.write.preview.rows import MAX_ROWS, shown_changes
from dbmcp.features.write.running import Runner
from dbmcp.gate.gate import Admitted
from dbmcp.gate.request import Answer
from dbmcp.results.page import fitting
from dbmcp.results.values import size


class DryRun:
    def __init__(self, runner: Runner, admitted: Admitted) -> None:
        assert runner.tracer
        self._runner = runner
        self._admitted = admitted
        self._tracer = runner.tracer
        self._reach = runner.reach(admitted)
        self._captured: Captured | None = None
        self._changes: list[Change] | None = None
        self._doubt = ""  # Why its rows cannot be shown.

    def run(self) -> Answer:
        runner = self._runner
        columns = self._begin_column_counts()
        self._begin_capture()

        outcome = runner.observe(self._admitted, self._captured.capture if self._captured else None)
        answer = outcome.answer
        affected = answer.get("rowsAffected", 0)
        self._end_capture(affected)

        findings = self._summary(columns, affected) if columns else {}
        findings |= self._also_affects(outcome.count, affected)
        shown = self._shown(runner.result_bytes - size(answer) - size(findings))
        return answer | shown | findings

    def _begin_column_counts(self) -> ColumnCounts | None:
        runner = self._runner
        if self._admitted.statement.verdict.verb != "update":
            return None
        may_repeat = runner.aids.failed <= {"cascades"}
        return ColumnCounts(
            runner.gate, self._admitted, self._tracer, self._reach, runner.disclosure, may_repeat=may_repeat
        )

    def _summary(self, columns: ColumnCounts, affected: int) -> Answer:
        runner, changes = self._runner, self._changes
        max_bytes = runner.result_bytes // 4
        if self._captured and changes is not None and sum(change.after is not None for change in changes) == affected:
            return columns.of_preview(self._captured.columns, changes, max_bytes)
        return columns.of_second_run(affected, runner.params, partial(runner.send, self._admitted), max_bytes)

    def _also_affects(self, count: ChangeCount | None, affected: int) -> Answer:
        runner, reach = self._runner, self._reach
        tables = dependants.foreseen(reach)
        rows = count.by_route(affected) if count else {}
        meter = count.meter if count else None
        if count:
            tables += dependants.discarded(reach, count.discarded, self._tracer)
        if meter:
            tables += dependants.observed(reach, meter, self._tracer)
            for relation, replaced in dependants.replaced(reach, meter):
                tables.append((relation, "REPLACE"))
                rows[relation.table.key, "REPLACE"] = replaced

        every = dependants.also_affects(tables, rows, runner.disclosure)
        answer: Answer = {"alsoAffects": fitting(every, runner.result_bytes // 2, at_least_one=True)}
        if left_out := len(every) - len(answer["alsoAffects"]):
            answer["alsoAffectsLeftOut"] = left_out
        is_complete = meter is not None and meter.sees_every_table
        if not is_complete and (doubt := dependants.doubt(reach, runner.disclosure)):
            answer["alsoAffectsUnknown"] = doubt
        return answer

    @property
    def _capture_aid(self) -> Aid:
        """The driver's own way is tried first."""
        runner = self._runner
        if has(runner.gate.connection, CapturesChanges) and "capturing" not in runner.aids.failed:
            return "capturing"
        return "reading"

    def _begin_capture(self) -> None:
        runner = self._runner
        if self._admitted.statement.verdict.verb not in ("update", "delete"):
            return
        if "reading" in runner.aids.failed:
            self._doubt = "The engine did not let its rows be read."
            return
        connection = runner.gate.connection
        capturer = connection if has(connection, CapturesChanges) and self._capture_aid == "capturing" else None
        with runner.aids.using(self._capture_aid):
            try:
                self._captured = begin_capture(
                    runner.gate, capturer, self._admitted, runner.params, self._tracer, self._reach, MAX_ROWS
                )
            except NotCaptured as reason:
                self._doubt = str(reason)

    def _end_capture(self, affected: int) -> None:
        if not self._captured:
            return
        with self._runner.aids.using(self._capture_aid):
            try:
                self._changes = self._captured.capture.changes(affected)
            except NotCaptured as reason:
                self._doubt = str(reason)

    def _shown(self, max_bytes: int) -> Answer:
        disclosure = self._runner.disclosure
        if not self._captured or self._changes is None:
            return {"changesUnknown": self._doubt} if self._doubt else {}
        if not disclosure.name(self._captured.relation):
            return {"changesUnknown": "The catalog does not show its table."}
        return {"changes": fitting(shown_changes(self._captured, self._changes, disclosure), max_bytes)}
