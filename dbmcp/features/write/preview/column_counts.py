"""A dry run's `summary`: in how many rows an UPDATE changed each column.

Where its preview does not have all the rows, the statement is rolled back and runs once more, recorded.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from dbmcp.engine.changes.model import MAX_ROWS, Layout, Pair, RowStore, Scope, TooManyRows
from dbmcp.engine.writes import Change, NotCaptured
from dbmcp.errors import SqlError
from dbmcp.features.write.disclosure import Disclosure
from dbmcp.features.write.side_effects import Reach, Step, Tracer
from dbmcp.features.write.undo.recording import Run, record, store_of
from dbmcp.features.write.undo.scope import Survey
from dbmcp.gate.gate import Admitted, Gate
from dbmcp.gate.request import Answer
from dbmcp.results.page import fitting
from dbmcp.sql.write_parts import WriteParts
from dbmcp.system.secrets import HIDDEN

_SECOND_RUN_FACTOR = 8  # How many times as long as the first a recorded run may take.
_SAVEPOINT = "SAVEPOINT dbmcp_summary"


class _Counts:
    """A Sink that keeps no row."""

    def __init__(self) -> None:
        self.start_over()

    def start_over(self) -> None:
        self.columns: dict[Layout, Counter[int]] = defaultdict(Counter)

    def add(self, layout: Layout, pairs: Sequence[Pair]) -> None:
        for before, after in pairs:
            if before and after:
                self.columns[layout].update(layout.differences(before, after))


class ColumnCounts:
    """Is made just before the dry run of an UPDATE."""

    def __init__(
        self, gate: Gate, admitted: Admitted, tracer: Tracer, reach: Reach, disclosure: Disclosure, *, may_repeat: bool
    ) -> None:
        self._gate = gate
        self._admitted = admitted
        self._tracer = tracer
        self._reach = reach
        self._disclosure = disclosure
        self._began = time.monotonic()
        self._store = store_of(gate) if may_repeat and admitted.statement.verdict.counted else None
        if self._store:
            self._store.run(_SAVEPOINT)

    def of_preview(self, columns: Sequence[str], changes: Sequence[Change], max_bytes: int) -> Answer:
        counts = dict.fromkeys(columns, 0)
        for before, after in changes:
            for name, old, new in zip(columns, before, after or before, strict=True):
                counts[name] += repr(old) != repr(new)
        return _answer(self._entries(self._reach.steps[0], counts), max_bytes)

    def of_second_run(self, affected: int, params: Mapping[str, Any], run: Run, max_bytes: int) -> Answer:
        """The statement's changes are in place again when this returns."""
        if not self._store:
            return {"summaryUnknown": "This engine gives too few of its rows to count the changes."}
        survey = Survey(self._store, self._tracer, self._admitted.statement.rules, self._disclosure)
        try:
            self._check_can_run_again(affected)
            scope = self._scope(self._store, survey)
            counts = self._run_again(self._store, scope, affected, params, run)
        except NotCaptured as reason:
            return {"summaryUnknown": str(reason)}

        entries = []
        for layout in scope.named:
            step = next(step for step in self._reach.steps if step.key == layout.table)
            by_name = {each.name: counts.columns[layout][place] for place, each in enumerate(layout.fields)}
            table = {"table": survey.name(layout)} if len(scope.named) > 1 else {}
            entries += [entry | table for entry in self._entries(step, by_name)]
        return _answer(entries, max_bytes)

    def _check_can_run_again(self, affected: int) -> None:
        reach, now = self._reach, time.monotonic()
        if affected > MAX_ROWS:
            raise TooManyRows
        may_hide = any(step.relation.may_hide_triggers for step in reach.steps)
        if reach.unread or reach.calls_writer or (may_hide and self._tracer.has_irreversible_tables()):
            raise NotCaptured("It runs code that is not safe to run twice.")
        if (now - self._began) * _SECOND_RUN_FACTOR > self._gate.request.call.deadline - now:
            raise NotCaptured("There was no time left to count them.")

    def _scope(self, store: RowStore, survey: Survey) -> Scope:
        """Only the tables that the statement itself writes are recorded."""
        statement = self._admitted.statement
        scope = survey.scope(statement, WriteParts(statement), for_undo=False)
        for layout in scope.named:
            if layout.obstacle or not (layout.key or store.sees_triggers):
                raise NotCaptured("Its table has no key by which a row is found again, or cannot be read.")
        scope.events = {layout: scope.events[layout] for layout in scope.named}
        # A store that logs each change needs the keys by which a row can be changed twice.
        own_links = [link for link in scope.links if link.child in scope.named and link.parent in scope.named]
        scope.links = own_links if store.sees_triggers else []
        scope.runs_compiled_code = False
        return scope

    def _run_again(self, store: RowStore, scope: Scope, affected: int, params: Mapping[str, Any], run: Run) -> _Counts:
        counts = _Counts()
        store.run(f"ROLLBACK TO {_SAVEPOINT}")
        try:
            answer = record(store, self._admitted, params, scope, counts, run)
        except NotCaptured as error:
            reason = error
        except Exception as error:
            if not isinstance(self._gate.connection.translate(error), SqlError) or store.should_retry(error):
                raise
            reason = NotCaptured("Its rows could not be read.")
        else:
            if answer.get("rowsAffected") != affected:
                raise NotCaptured("It chooses other rows each time.")
            return counts
        store.run(f"ROLLBACK TO {_SAVEPOINT}")
        run(None)
        raise reason

    def _entries(self, step: Step, counts: Mapping[str, int]) -> list[Answer]:
        """A count for a masked column would tell whether a guess at its value was right."""
        if not self._disclosure.name(step.relation):
            return []
        masked = self._disclosure.masked(step.relation, list(counts))
        entries: list[Answer] = []
        for name, count in counts.items():
            if name not in masked and count:
                entries.append({"column": name, "changed": count})
            elif name in masked and name.lower() in (step.columns or ()):
                entries.append({"column": name, "changed": HIDDEN})
        return entries


def _answer(entries: list[Answer], max_bytes: int) -> Answer:
    answer: Answer = {"summary": fitting(entries, max_bytes, at_least_one=True)}
    if left_out := len(entries) - len(answer["summary"]):
        answer["summaryLeftOut"] = left_out
    return answer
