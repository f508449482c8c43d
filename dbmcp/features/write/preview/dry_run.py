"""Runs one statement of a dry run, and says which rows and tables it changed."""

from dbmcp.features.write import dependants
from dbmcp.features.write.change_count import ChangeCount
from dbmcp.features.write.preview import answers
from dbmcp.features.write.preview.observing import Observation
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

    def run(self) -> Answer:
        runner = self._runner
        verb = self._admitted.statement.verdict.verb
        observation = Observation(runner, self._admitted) if verb in ("update", "delete") else None
        outcome = runner.run(self._admitted, observation.run if observation else None)
        answer = outcome.answer
        also_affects = self._also_affects(outcome.count, answer.get("rowsAffected", 0))
        if not observation:
            return answer | also_affects

        change_set, view = observation.change_set, runner.view
        findings = also_affects
        if verb == "update":
            findings = answers.summary(change_set, self._reach, view, runner.result_bytes // 4) | also_affects
        room = runner.result_bytes - size(answer) - size(findings)
        is_for_approval = not runner.gate.request.arguments.get("dry_run")
        compact = runner.is_compact and not is_for_approval
        return answer | answers.changes(change_set, self._reach, view, room, compact=compact) | findings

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

        every = dependants.also_affects(tables, rows, runner.view)
        answer: Answer = {"alsoAffects": fitting(every, runner.result_bytes // 2, at_least_one=True)}
        if left_out := len(every) - len(answer["alsoAffects"]):
            answer["alsoAffectsLeftOut"] = left_out
        is_complete = meter is not None and meter.sees_every_table
        if not is_complete and (doubt := dependants.doubt(reach, runner.view)):
            answer["alsoAffectsUnknown"] = doubt
        return answer
