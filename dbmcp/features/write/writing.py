"""Writes: one transaction that is committed only if every bound on it holds."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from dbmcp.engine.abilities import has
from dbmcp.engine.writes import DefersConstraints
from dbmcp.errors import DbmcpError, RolledBack, SqlError, Unavailable
from dbmcp.features.write import approval as questions
from dbmcp.features.write.bounds import Bounds, check_approval, counted_rows
from dbmcp.features.write.lock_waits import limited_lock_waits
from dbmcp.features.write.partial_commit import Aftermath
from dbmcp.features.write.reversibility import Irreversible, obstacle_in_text
from dbmcp.features.write.running import FRAME_BYTES, Runner, category
from dbmcp.gate.client import NeedsApproval, Question
from dbmcp.gate.gate import Gate, open_gate
from dbmcp.gate.request import Answer, Request
from dbmcp.results.values import size
from dbmcp.settings.modes import Mode

if TYPE_CHECKING:
    from dbmcp.features.write.schema_trial import Around
    from dbmcp.features.write.undo.recording import Recording

_COUNT_BYTES = 30  # A result that holds only its count.


def write(
    request: Request, sql: str, params: Mapping[str, Any] | None, bounds: Bounds, *, without_undo: bool = False
) -> Answer:
    params = params or {}
    aftermath = Aftermath()
    try:
        with open_gate(request, sql, params, reads_only=False) as gate:
            recording = _recording(gate, sql, params, without_undo) if request.options.undo_dir else None
            if bounds.dry_run and gate.needs is Mode.FULL:
                from dbmcp.features.write.schema_trial import dry_run

                return dry_run(gate, bounds, _Write(gate, bounds, params, aftermath, recording).run)
            if bounds.dry_run or request.approved or not request.options.confirm:
                return _run(gate, bounds, params, aftermath, recording)
            question = _approval_question(gate, bounds, sql, params, aftermath, recording)
    except DbmcpError as error:
        aftermath.amend(error, is_commit_in_doubt=_is_commit_in_doubt(request, bounds, error))
        raise
    raise NeedsApproval(question)


def _is_commit_in_doubt(request: Request, bounds: Bounds, error: DbmcpError) -> bool:
    call = request.call
    is_lost = isinstance(error, Unavailable) and call.wrote and not bounds.dry_run
    return call.may_have_committed and (is_lost or call.is_over)


def _recording(gate: Gate, sql: str, params: Mapping[str, Any], without_undo: bool) -> "Recording":
    from dbmcp.features.write.undo.recording import Recording

    return Recording(gate, sql, params, is_optional=without_undo)


def _run(
    gate: Gate, bounds: Bounds, params: Mapping[str, Any], aftermath: Aftermath, recording: "Recording | None"
) -> Answer:
    """`without_undo` lets a write through only once it has proved impossible to record."""
    try:
        return _Write(gate, bounds, params, aftermath, recording).run()
    except DbmcpError as error:
        if not recording or not recording.is_waived_by(error) or aftermath.warning:
            raise
    aftermath.start_over()
    with recording.waived():
        return _Write(gate, bounds, params, aftermath, None).run()


def _approval_question(
    gate: Gate,
    bounds: Bounds,
    sql: str,
    params: Mapping[str, Any],
    aftermath: Aftermath,
    recording: "Recording | None",
) -> Question:
    """The question about the write, which also says if it may run without an undo."""
    if recording and not recording.is_optional:
        recording.check_texts()
    question = _question(gate, bounds, sql, params, aftermath, recording)
    if recording and recording.is_optional:
        return questions.without_undo(question, is_certain=recording.is_known_to_fail())
    return question


def _question(
    gate: Gate,
    bounds: Bounds,
    sql: str,
    params: Mapping[str, Any],
    aftermath: Aftermath,
    recording: "Recording | None",
) -> Question:
    trial = _Write(gate, replace(bounds, dry_run=True), params, aftermath, recording, bound_name=bounds.name)
    if gate.needs is Mode.FULL:
        if bounds.name:
            trial.check_texts()
        return questions.untried(gate.request, sql, params, _first_obstacle(gate))
    required_undo = recording if recording and not recording.is_optional else None
    try:
        answer = trial.run()
    except Irreversible as refusal:
        if bounds.name:
            raise
        if required_undo:
            raise required_undo.refusal(f"{refusal.reason}.") from None
        return questions.untried(gate.request, sql, params, refusal.reason)
    if required_undo and "undoUnavailable" in answer:
        raise required_undo.refusal(answer["undoUnavailable"])  # Nobody is asked to approve what would be refused.
    return questions.after_dry_run(gate.request, sql, params, answer, trial.other_rows)


def _first_obstacle(gate: Gate) -> str | None:
    reasons = (obstacle_in_text(each.statement, counted=True) for each in gate.statements)
    return next(filter(None, reasons), None)


class _Write:
    def __init__(
        self,
        gate: Gate,
        bounds: Bounds,
        params: Mapping[str, Any],
        aftermath: Aftermath,
        recording: "Recording | None",
        *,
        bound_name: str = "",
    ) -> None:
        self._gate = gate
        self._request = gate.request
        self._bounds = bounds
        self._aftermath = aftermath
        self._recording = recording
        self._runner = Runner(gate, bounds, params, bound_name)

    @property
    def other_rows(self) -> int | None:
        """Those that went or changed beside the statements' own; None if they were not all counted."""
        return self._runner.other_rows if self._runner.has_whole_count else None

    def check_texts(self) -> None:
        self._runner.check_texts()

    def run(self, around: "Around | None" = None) -> Answer:
        self._around = around or partial(nullcontext, self._gate.statements)
        self.check_texts()
        if self._recording and not self._bounds.dry_run:
            self._recording.check_texts()
        first = self._gate.statements[0]
        try:
            with limited_lock_waits(self._gate, dry_run=self._bounds.dry_run):
                return self._runner.run_alone(first) if first.statement.verdict.standalone else self._attempts()
        finally:
            if self._gate.needs is Mode.FULL and self._request.call.wrote and not self._bounds.dry_run:
                tokens = (token for each in self._gate.statements for token in each.statement.tokens)
                self._request.source.schema_changed(token.name.lower() for token in tokens)

    def _attempts(self) -> Answer:
        """If one of dbmcp's own queries fails and nothing stays, the write is tried in a plainer way."""
        while True:
            try:
                if self._bounds.dry_run:
                    return self._dry_run()
                if self._recording:
                    return self._recorded(self._recording)
                return self._committed()
            except Exception as raised:
                if self._recording and self._recording.should_retry(raised):
                    self._aftermath.start_over()
                    continue
                if not self._fall_back(raised):
                    raise

    def _fall_back(self, raised: Exception) -> bool:
        """Gives up the aid that failed, if there is one and the write has left nothing behind."""
        error = raised if isinstance(raised, DbmcpError) else self._gate.connection.translate(raised)
        if self._aftermath.warning or not isinstance(error, SqlError):
            return False
        return self._runner.fall_back()

    @contextmanager
    def _transaction(self, recording: "Recording | None" = None) -> Iterator[None]:
        self._runner.prepare()
        if self._recording:
            self._recording.prepare()
        connection, timeout_ms = self._gate.connection, self._request.call.remaining_ms()
        with recording.transaction() if recording else connection.transaction(read_only=False, timeout_ms=timeout_ms):
            try:
                self._runner.check_reaches()
                yield
            except Exception:
                with suppress(Exception):  # The first error says more.
                    self._aftermath.roll_back(self._gate)
                raise

    def _committed(self) -> Answer:
        call, results = self._request.call, []
        with self._transaction():
            for admitted in self._gate.statements:
                with self._aftermath.following(self._gate, admitted):
                    results.append(self._runner.run(admitted))
            answer = self._checked(results)
            call.check_deadline()
            call.may_have_committed = True
            self._gate.connection.commit()
        return answer

    def _recorded(self, recording: "Recording") -> Answer:
        results = []
        with self._transaction(recording), recording.entry() as entry:
            for admitted in self._gate.statements:
                with self._aftermath.following(self._gate, admitted):
                    results.append(self._runner.run(admitted, partial(recording.run, admitted, entry)))
            answer = self._checked(results)
            return answer | recording.commit(entry, sum(map(counted_rows, results)))

    def _dry_run(self) -> Answer:
        from dbmcp.features.write.preview.dry_run import DryRun

        with self._transaction():
            obstacle = self._recording.foreseen_obstacle() if self._recording else ""
            with self._around() as statements:
                answer = self._checked([DryRun(self._runner, admitted).run() for admitted in statements])
                if has(connection := self._gate.connection, DefersConstraints):
                    connection.check_deferred()
            if obstacle:
                answer["undoUnavailable"] = obstacle
            self._aftermath.roll_back(self._gate)
        if self._aftermath.warning:
            raise RolledBack("The dry run has changed data.")
        return answer

    def _checked(self, results: list[Answer]) -> Answer:
        self._gate.current = None  # What fails from here on is no single statement.
        self._runner.run_deferred_triggers()
        count = sum(map(counted_rows, results))
        routed = sum(result.get("rowsRouted", 0) for result in results)
        self._bounds.check(count, routed=routed, others=self._runner.other_rows)
        if self._request.approved:
            check_approval(self._request.approved, count, self.other_rows)
        dry_run = {"dryRun": True} if self._bounds.dry_run else {}
        return results[0] | dry_run if len(results) == 1 else self._batch_answer(results, dry_run)

    def _batch_answer(self, results: list[Answer], dry_run: Mapping[str, bool]) -> Answer:
        answer: Answer = {"success": True, "category": category(self._gate.needs)}
        if all("rowsAffected" in result for result in results):
            answer["rowsAffected"] = sum(result["rowsAffected"] for result in results)
        if routed := sum(result.get("rowsRouted", 0) for result in results):
            answer["rowsRouted"] = routed
        answer |= dry_run
        if size(answer) + size(results) + FRAME_BYTES <= self._request.answer_bytes:
            return answer | {"results": results}
        fitting = max(self._request.answer_bytes - 2 * FRAME_BYTES, 0) // _COUNT_BYTES
        counts = [{key: result[key] for key in result.keys() & {"rowsAffected"}} for result in results[:fitting]]
        return answer | {"results": counts, "truncated": True}
