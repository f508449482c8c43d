"""The answer to explain: a statement's estimated plan, or a read's actual one."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from dbmcp.errors import InvalidArgument
from dbmcp.gate.gate import Admitted, Gate
from dbmcp.gate.request import Answer
from dbmcp.results.rows import Rows
from dbmcp.results.values import size
from dbmcp.sql.plans import is_plain_explain
from dbmcp.sql.statements import Statement

_NOT_MEASURED = "This engine does not measure a plan's steps. They are its estimate, and the last line is the run."
_NO_FIGURES = "The steps have no figures, as those would count rows that are not available to you."


def plan_of(gate: Gate, admitted: Admitted, max_bytes: int, *, analyze: bool) -> Answer:
    verdict = admitted.statement.verdict
    if verdict.explained_at or not (verdict.is_query or verdict.only_planned):
        raise InvalidArgument("explain takes a query or a write.", "Pass the statement alone, or leave explain out.")
    notes = stand_in_hint(admitted.statement)
    redactor = gate.redactor(admitted)
    hides_rows = bool(redactor and redactor.hides_rows)
    if not analyze or (gate.connection.measures_plans and not hides_rows):
        plan = gate.plan(admitted, analyze=analyze)
    else:
        plan = f"{gate.plan(admitted)}\n{_timed_run(gate, admitted)}"
        notes = {"hint": _NOT_MEASURED}
    if hides_rows and not admitted.statement.stands_in_for:
        notes = {"hint": _NO_FIGURES}
    return _cut_to_fit(plan, notes, max_bytes)


def _cut_to_fit(plan: str, notes: Answer, max_bytes: int) -> Answer:
    answer: Answer = {"plan": plan} | notes
    while plan and size(answer) > max_bytes:
        plan = plan[: min(max_bytes, len(plan) * 9 // 10)]
        answer = {"plan": plan, "truncated": True} | notes
    return answer


@contextmanager
def read_explain(gate: Gate, admitted: Admitted, limit: int | None) -> Iterator[Rows]:
    """The rows of an EXPLAIN that stands in the text."""
    if is_plain_explain(admitted.statement) and (rows := gate.plan_rows(admitted)):
        yield rows
        return
    with gate.read(admitted, limit) as result:
        yield result


def stand_in_hint(statement: Statement) -> Answer:
    if not (verb := statement.stands_in_for):
        return {}
    return {"hint": f"This engine plans no {verb} under its read-only lock. This is the plan of a query of its rows."}


def _timed_run(gate: Gate, admitted: Admitted) -> str:
    started = time.perf_counter()
    with gate.read(admitted, None) as result:
        count = sum(1 for _ in result.rows)
    return f"Actual: rows={count} time={(time.perf_counter() - started) * 1000:.1f} ms"
