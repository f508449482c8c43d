"""Runs the statements of a write, one at a time and inside its transaction, and says what each one did."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from dbmcp.abilities import CapturesChanges, Change, NotCaptured, Rewrite, TalliesTables, TracesWrites, has
from dbmcp.database.catalog_cache import Fresh
from dbmcp.errors import RolledBack
from dbmcp.execution import dependants
from dbmcp.execution.bounds import Bounds
from dbmcp.execution.capturing import Captured, begin_capture
from dbmcp.execution.counting import Meter
from dbmcp.execution.disclosure import Disclosure
from dbmcp.execution.gate import Admitted, Gate
from dbmcp.execution.preview import MAX_ROWS, shown_changes
from dbmcp.execution.request import Answer
from dbmcp.execution.results import default_shape, page_of, with_messages, with_more_results
from dbmcp.execution.reversibility import Irreversible, obstacle_in_reach, obstacle_in_text
from dbmcp.execution.session_values import shows_insert_id
from dbmcp.execution.side_effects import Reach, Tracer
from dbmcp.execution.tracing import CatalogTracer
from dbmcp.modes import Mode
from dbmcp.results.page import fitting
from dbmcp.results.rows import Rows
from dbmcp.results.values import size, to_json

FRAME_BYTES = 120  # An answer's own keys.

_Changes = list[Change] | NotCaptured | None
_Aid = Literal["tracing", "capturing", "reading"]  # What dbmcp sends SQL of its own for.


def category(needs: Mode) -> str:
    return "ddl" if needs is Mode.FULL else "dml"


class Runner:
    def __init__(self, gate: Gate, bounds: Bounds, params: Mapping[str, Any], bound_name: str = "") -> None:
        """`bound_name` is what a refusal blames, if not the first of the bounds."""
        request = gate.request
        self._gate, self._request, self._bounds, self._params = gate, request, bounds, params
        has_approved_count = request.approved is not None and request.approved.rows is not None
        self._bound_name = bound_name or bounds.name or ("the approval of its dry run" if has_approved_count else "")
        self._needs_count = bounds.counts or has_approved_count
        self._result_bytes = (request.answer_bytes - FRAME_BYTES) // len(gate.statements) - FRAME_BYTES
        self._disclosure = Disclosure(gate.connection.rules, None)
        self._tracer: Tracer | None = None
        self._reaches: dict[int, Reach] = {}
        self._busy_with: _Aid | None = None
        self._failed: set[_Aid] = set()

    def check_texts(self) -> None:
        for admitted in self._gate.statements if self._bound_name else ():
            self._gate.current = admitted
            self._refuse_for(obstacle_in_text(admitted.statement, counted=self._bounds.counts))

    def _refuse_for(self, reason: str) -> None:
        if reason:
            refusal = Irreversible(f"{reason}, so it cannot run under {self._bound_name}.", self._bounds.way_around)
            refusal.reason = reason
            raise refusal

    def prepare(self) -> None:
        """Comes before the transaction, as reading the catalog takes one of its own."""
        request = self._request
        self._gate.current, self._tracer, self._reaches = None, None, {}
        if not self._bound_name and not any(map(self._is_counted_by_totals, self._gate.statements)):
            return
        connection, is_dry = self._gate.connection, self._bounds.dry_run
        if has(self._gate.connection, TracesWrites) and "tracing" not in self._failed:
            self._tracer = Tracer(self._gate.connection, sees_every_schema=True)
        elif is_dry or self._failed or connection.rules.mixed_storage:
            source = CatalogTracer(request.catalog(connection, Fresh.ALL), connection)
            self._tracer = Tracer(source, sees_every_schema=False)
        if request.hides_tables:
            catalog = request.catalog(connection, Fresh.ALL if is_dry else Fresh.NOTHING)
            self._disclosure = Disclosure(connection.rules, catalog)

    def fall_back(self) -> bool:
        """Whether it was an aid that failed, and the write can be tried again without it."""
        aid, self._busy_with = self._busy_with, None
        if aid is None or aid in self._failed or (self._request.call.wrote and not self._bounds.dry_run):
            return False
        self._failed.add(aid)
        return True

    @contextmanager
    def _using(self, aid: _Aid | None) -> Iterator[None]:
        self._busy_with = aid
        yield
        self._busy_with = None

    def check_reaches(self) -> None:
        """Refuses before any statement has run."""
        for admitted in self._gate.statements if self._bound_name else ():
            self._reach(admitted)

    def _reach(self, admitted: Admitted) -> Reach:
        self._gate.current = admitted
        if self._tracer and id(admitted) not in self._reaches:
            statement = admitted.statement
            with self._using("tracing"):
                reach = self._tracer.reach(statement, with_every_cascade=self._bounds.dry_run)
                if self._bound_name:
                    self._refuse_for(obstacle_in_reach(statement, reach, self._tracer, self._disclosure))
            self._reaches[id(admitted)] = reach
        return self._reaches.get(id(admitted)) or Reach()

    def _is_counted_by_totals(self, admitted: Admitted) -> bool:
        """Whether the statement's own count leaves out some of its writes, and someone wants them counted."""
        verdict = admitted.statement.verdict
        is_wanted = bool(self._bounds.name or self._request.approved) or verdict.needs is Mode.READWRITE
        return is_wanted and verdict.undoable and not verdict.counted and verdict.verb != "truncate"

    def run_alone(self, admitted: Admitted) -> Answer:
        return self._send(admitted, None)

    def run(self, admitted: Admitted, rewrite: Rewrite | None = None) -> Answer:
        reach = self._reach(admitted)
        answer = self._counted(admitted, reach, rewrite)[0]
        self._note_ddl(admitted)
        return answer

    def _note_ddl(self, admitted: Admitted) -> None:
        if self._tracer and admitted.statement.verdict.needs is Mode.FULL:
            self._tracer.forget()
            self._reaches.clear()

    def _counted(self, admitted: Admitted, reach: Reach, capture: Rewrite | None) -> tuple[Answer, Meter | None]:
        connection, verdict = self._gate.connection, admitted.statement.verdict
        by_totals = self._is_counted_by_totals(admitted)
        runs_code = reach.calls_writer or bool(reach.unread) or any(step.relation.triggers for step in reach.steps)
        can_watch = has(connection, TalliesTables) and "tracing" not in self._failed
        is_watched = self._bounds.dry_run and (runs_code or any(step.via for step in reach.steps)) and can_watch
        meter = Meter(self._gate.connection) if by_totals or reach.diverts or is_watched else None
        has_uncounted_rows = reach.diverts or (by_totals and bool(verdict.writes_at or reach.calls_writer))
        if meter and not meter.is_working and has_uncounted_rows and self._needs_count:
            self._refuse_for("This engine cannot count the rows that are written inside it")
        answer = self._send(admitted, capture)
        if meter:
            meter.stop()
        if meter and by_totals and (meter.is_working or (has_uncounted_rows and self._bound_name)):
            self._set_count(answer, "rowsAffected", meter.total(reach))
        elif meter and reach.diverts and (routed := meter.routed(reach, answer.get("rowsAffected", 0))) != 0:
            self._set_count(answer, "rowsRouted", routed)
        return answer, meter

    def _set_count(self, answer: Answer, key: str, count: int | None) -> None:
        if count is not None:
            answer[key] = count
        elif self._needs_count:
            raise RolledBack("The engine gave no exact row count, so it was undone.", self._bounds.way_around)
        else:
            answer.pop(key, None)

    def _send(self, admitted: Admitted, capture: Rewrite | None) -> Answer:
        is_rewritten = capture is not None and capture.query is not admitted.query
        sent = replace(admitted, query=capture.query) if capture else admitted
        with self._using("capturing" if is_rewritten else None), self._gate.write(sent) as result:
            if capture:
                capture.take_rows(result)
            answer = self._result(admitted, result)
        verdict = admitted.statement.verdict
        if result.affected is None and verdict.writes_at and verdict.counted and self._bound_name:
            self._set_count(answer, "rowsAffected", None)
        if result.insert_id is not None and not self._bounds.dry_run and shows_insert_id(admitted):
            answer["lastInsertId"] = to_json(result.insert_id)
        return with_messages(self._request, answer, result, self._page_bytes)

    @property
    def _page_bytes(self) -> int:
        return self._result_bytes // 2 if self._bounds.dry_run else self._result_bytes

    def _result(self, admitted: Admitted, result: Rows) -> Answer:
        verdict = admitted.statement.verdict
        shape = default_shape(self._request)
        page = page_of(admitted.masked(result), shape, self._page_bytes) if result.columns else {}
        deque(result.rows, maxlen=0)  # A write runs to its end.
        page = with_more_results(self._request, page, result, shape, self._page_bytes)
        changes_rows = verdict.counted or (verdict.writes_at and not verdict.is_query)
        counts_rows_read = bool(result.columns) and not verdict.writes_at
        return {
            "success": True,
            "category": category(verdict.needs),
            "rowsAffected": max(result.affected or 0, 0) if changes_rows and not counts_rows_read else 0,
            **page,
        }

    def run_dry(self, admitted: Admitted) -> Answer:
        from dbmcp.execution.census import Census

        statement, connection, reach = admitted.statement, self._gate.connection, self._reach(admitted)
        assert self._tracer
        tables = connection.tables() if dependants.takes_dependants(statement) else None
        census = Census(self._gate, admitted, self._tracer, reach, self._disclosure, may_repeat=not self._failed)
        captured = self._begin_capture(admitted, self._tracer, reach)
        answer, meter = self._counted(admitted, reach, captured.capture if isinstance(captured, Captured) else None)
        if dependants.discards_rows(statement):
            answer.pop("rowsAffected", None)
        affected = dependants.foreseen(reach) + (dependants.observed(reach, meter, self._tracer) if meter else [])
        if tables is not None:
            affected += dependants.dropped(reach, tables, connection.tables(), connection.info().search_path)
        changes = self._captured_changes(captured, answer)
        preview = (captured.columns, changes) if isinstance(captured, Captured) and isinstance(changes, list) else None
        census.take(answer.get("rowsAffected", 0), preview, self._params, partial(self._send, admitted))
        others = census.summary(self._result_bytes // 4) | self._also_affects(
            dependants.also_affects(affected, census.rows(meter), self._disclosure),
            "" if meter and meter.is_by_table else dependants.doubt(reach, self._disclosure),
        )
        shown = self._shown(captured, changes, self._result_bytes - size(answer) - size(others))
        self._note_ddl(admitted)
        return answer | shown | others

    def _also_affects(self, every: list[Answer], doubt: str) -> Answer:
        answer: Answer = {"alsoAffects": fitting(every, self._result_bytes // 2, at_least_one=True)}
        if left_out := len(every) - len(answer["alsoAffects"]):
            answer["alsoAffectsLeftOut"] = left_out
        return answer | {"alsoAffectsUnknown": doubt} if doubt else answer

    def _begin_capture(self, admitted: Admitted, tracer: Tracer, reach: Reach) -> Captured | NotCaptured | None:
        if admitted.statement.verdict.verb not in ("update", "delete"):
            return None
        if "reading" in self._failed:
            return NotCaptured("The engine did not let its rows be read.")
        connection = self._gate.connection
        capturer = connection if has(connection, CapturesChanges) and self._capture_aid == "capturing" else None
        with self._using(self._capture_aid):
            try:
                return begin_capture(self._gate, capturer, admitted, self._params, tracer, reach, MAX_ROWS)
            except NotCaptured as reason:
                return reason

    @property
    def _capture_aid(self) -> _Aid:
        """The driver's own way is tried first."""
        is_able = has(self._gate.connection, CapturesChanges) and "capturing" not in self._failed
        return "capturing" if is_able else "reading"

    def _captured_changes(self, captured: Captured | NotCaptured | None, answer: Answer) -> _Changes:
        if not isinstance(captured, Captured):
            return captured
        with self._using(self._capture_aid):
            try:
                return captured.capture.changes(answer.get("rowsAffected", 0))
            except NotCaptured as reason:
                return reason

    def _shown(self, captured: Captured | NotCaptured | None, changes: _Changes, max_bytes: int) -> Answer:
        if not isinstance(captured, Captured) or not isinstance(changes, list):
            return {"changesUnknown": str(changes)} if changes else {}
        if not self._disclosure.name(captured.relation):
            return {"changesUnknown": "The catalog does not show its table."}
        return {"changes": fitting(shown_changes(captured, changes, self._disclosure), max_bytes)}
