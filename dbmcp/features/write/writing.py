"""A write from its text to its answer: the gate, a person's approval, and the transaction."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dbmcp.checks.checking import Checking
from dbmcp.errors import DbmcpError, Unavailable
from dbmcp.features.write import approval as questions
from dbmcp.features.write.bounds import Bounds
from dbmcp.features.write.partial_commit import PartialCommit
from dbmcp.features.write.reversibility import Irreversible, obstacle_in_text
from dbmcp.features.write.series import Series
from dbmcp.features.write.transaction import Transaction
from dbmcp.gate.client import NeedsApproval, Question
from dbmcp.gate.gate import Gate, open_gate
from dbmcp.gate.request import Answer, Request
from dbmcp.settings.modes import Mode

if TYPE_CHECKING:
    from dbmcp.features.write.undo.recording import Recording


def write(
    request: Request,
    sql: str,
    params: Mapping[str, Any] | None,
    bounds: Bounds,
    *,
    without_undo: bool = False,
    series: Series | None = None,
) -> Answer:
    params = params or {}
    partial_commit = PartialCommit()
    try:
        with open_gate(request, sql, params, reads_only=False) as gate, series.on(gate) if series else nullcontext():
            recording = _recording(gate, sql, without_undo, series) if request.options.undo_dir else None
            if bounds.dry_run and gate.needs is Mode.FULL and not series:
                from dbmcp.features.write.schema_trial import dry_run

                return dry_run(gate, bounds, Transaction(gate, bounds, partial_commit, recording).run)
            if bounds.dry_run:
                checking = Checking(gate, params)
                answer = Transaction(
                    gate, bounds, partial_commit, recording, series, spared_bytes=checking.room_bytes
                ).run()
            elif request.approved or not request.options.confirm:
                return _run(gate, bounds, partial_commit, recording, series)
            else:
                if series:
                    sql, params = f"{sql.strip()}\n\n{series.description}", {}
                question = _approval_question(gate, bounds, sql, params, partial_commit, recording, series)
    except DbmcpError as error:
        partial_commit.amend(error, is_commit_in_doubt=_is_commit_in_doubt(request, bounds, error))
        raise
    if bounds.dry_run:
        return checking.add_to(answer)
    raise NeedsApproval(question)


def _is_commit_in_doubt(request: Request, bounds: Bounds, error: DbmcpError) -> bool:
    call = request.call
    is_lost = isinstance(error, Unavailable) and call.wrote and not bounds.dry_run
    return call.may_have_committed and (is_lost or call.is_over)


def _recording(gate: Gate, sql: str, without_undo: bool, series: Series | None) -> "Recording":
    from dbmcp.features.write.undo.recording import Recording

    return Recording(gate, sql, series, is_optional=without_undo)


def _run(
    gate: Gate, bounds: Bounds, partial_commit: PartialCommit, recording: "Recording | None", series: Series | None
) -> Answer:
    """`without_undo` lets a write through only once it has proved impossible to record."""
    try:
        return Transaction(gate, bounds, partial_commit, recording, series).run()
    except DbmcpError as error:
        if not recording or not recording.is_waived_by(error) or partial_commit.warning:
            raise
    partial_commit.start_over()
    with recording.waived():
        return Transaction(gate, bounds, partial_commit, None, series).run()


def _approval_question(
    gate: Gate,
    bounds: Bounds,
    sql: str,
    params: Mapping[str, Any],
    partial_commit: PartialCommit,
    recording: "Recording | None",
    series: Series | None,
) -> Question:
    """The question about the write, which also says if it may run without an undo."""
    if recording and not recording.is_optional:
        recording.check_texts()
    question = _question(gate, bounds, sql, params, partial_commit, recording, series)
    if recording and recording.is_optional:
        return questions.without_undo(question, is_certain=recording.is_known_to_fail())
    return question


def _question(
    gate: Gate,
    bounds: Bounds,
    sql: str,
    params: Mapping[str, Any],
    partial_commit: PartialCommit,
    recording: "Recording | None",
    series: Series | None,
) -> Question:
    trial = Transaction(gate, replace(bounds, dry_run=True), partial_commit, recording, series, bound_name=bounds.name)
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
