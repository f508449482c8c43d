"""Learns the change set of a dry run's UPDATE or DELETE from its one run.

The engine's recorder gives the first rows and the counts. Where it cannot show rows, they are read around that run.
"""

from collections.abc import Collection, Sequence

from dbmcp.engine.changes.contract import LiveRelation, NotCaptured
from dbmcp.engine.changes.model import MAX_ROWS, SHOWN_ROWS, Job, Layout, Pair, Rewrite, TooManyRows
from dbmcp.engine.changes.recorder import Recorder
from dbmcp.engine.changes.shelf import unshelved
from dbmcp.features.write.own_reads import OwnReads, is_repeatable
from dbmcp.features.write.preview.change_set import ChangeSet, Sample, ShownRows, columns_changed
from dbmcp.features.write.preview.reading import ReturnedRows, SelectedRows, shown_columns
from dbmcp.features.write.running import Runner, Send
from dbmcp.features.write.scope import ScopeReader
from dbmcp.features.write.side_effects import ROWID_NAMES
from dbmcp.gate.gate import Admitted
from dbmcp.gate.request import Answer
from dbmcp.sql.write_parts import WriteParts

_NO_TABLE = "The catalog does not show its table."


class Observation:
    def __init__(self, runner: Runner, admitted: Admitted) -> None:
        assert runner.tracer
        self.change_set = ChangeSet()
        self._runner = runner
        self._admitted = admitted
        self._tracer = runner.tracer
        self._reach = runner.reach(admitted)
        self._parts = WriteParts(admitted.statement)
        self._sample = Sample(is_delete=self._parts.verb == "delete")
        self._answer: Answer = {}
        self._job: Job | None = None

    def run(self, send: Send) -> Answer:
        self._send = send
        recorder = self._recorder()
        with self._runner.aids.using("recording"):
            if recorder and self._is_shown_by(recorder):
                self._record(recorder, shows_rows=True)
                return self._answer

        reader = self._reader()
        if recorder and self._parts.verb == "update" and not (reader and reader.has_all_rows):
            with self._runner.aids.using("recording"):
                self._record(recorder, shows_rows=False)
        else:
            self._send_and_count(reader.rewrite if reader else None)
        if reader:
            self._take_read_rows(reader)
        return self._answer

    def _send_and_count(self, rewrite: Rewrite | None = None) -> int:
        self._answer = self._send(rewrite)
        self._sample.affected = affected = int(self._answer.get("rowsAffected", 0))
        return affected

    def _own_relation(self) -> LiveRelation:
        """The table whose rows can be shown. Raises NotCaptured."""
        steps = self._reach.steps
        if not self._admitted.statement.verdict.counted or not self._parts.is_of_one_table:
            raise NotCaptured("Only an UPDATE or a DELETE of one table shows its rows.")
        if not steps or steps[0].via:
            raise NotCaptured(_NO_TABLE)
        return steps[0].relation

    def _check_keeps_key(self, key: Sequence[str], columns: Collection[str]) -> None:
        names = {name.lower() for name in key} | (ROWID_NAMES - {name.lower() for name in columns})
        if not names.isdisjoint(self._parts.writes()[0].columns or ()):
            raise NotCaptured("It sets the primary key, by which a row is found again.")

    def _recorder(self) -> Recorder | None:
        runner = self._runner
        if not self._admitted.statement.verdict.counted or not runner.aids.failed.isdisjoint(("tracing", "recording")):
            return None
        return runner.gate.changes.recorder()

    def _job_for(self, recorder: Recorder) -> Job:
        if not self._job:
            statement = self._admitted.statement
            reader = ScopeReader(recorder, self._tracer, statement.rules, self._runner.view)
            scope = reader.preview_scope(statement, self._parts, self._reach)
            self._job = Job(self._parts, scope, self._admitted.span, self._send_and_count, self._sample)
        return self._job

    def _is_shown_by(self, recorder: Recorder) -> bool:
        try:
            if recorder.reads_beforehand or self._own_relation().table.type == "view":
                return False
            job = self._job_for(recorder)
            self._check_keeps_key(*_key_and_columns(next(iter(job.scope.named))))
        except NotCaptured:
            return False
        return recorder.shows_rows(job)

    def _record(self, recorder: Recorder, *, shows_rows: bool) -> None:
        job = self._job_for(recorder)
        with recorder.shelving(job.scope, None):
            try:
                self._count_columns(recorder, job)
            except NotCaptured as reason:
                self.change_set.columns_doubt = str(reason)
                if self._sample.affected is None:
                    self._send_and_count()
            if shows_rows:
                self._take_recorded_rows(recorder, next(iter(job.scope.named)))

    def _count_columns(self, recorder: Recorder, job: Job) -> None:
        """Raises NotCaptured, before the statement has run or after it."""
        named = job.scope.named
        if recorder.reads_beforehand and self._runs_unsafe_code():
            raise NotCaptured("It runs code that is not safe to run twice.")
        if self._parts.verb == "update" and not all(layout.key for layout in named):
            raise NotCaptured("Its table has no key by which a row is found again, or cannot be read.")
        if named:
            recorder.record(job)
        elif job.send():
            raise NotCaptured(_NO_TABLE)
        if (self._sample.affected or 0) > MAX_ROWS:
            raise TooManyRows
        relations = {step.key: step.relation for step in self._reach.steps}
        self.change_set.columns = [(relations[each.table], self._sample.columns_changed(each)) for each in named]

    def _runs_unsafe_code(self) -> bool:
        reach = self._reach
        if reach.unread or reach.calls_writer:
            return True
        may_hide = any(step.relation.may_hide_triggers for step in reach.steps)
        return may_hide and self._tracer.has_irreversible_tables()

    def _take_recorded_rows(self, recorder: Recorder, layout: Layout) -> None:
        sample = self._sample
        try:
            if len(sample.first) < min(sample.affected or 0, SHOWN_ROWS):
                raise NotCaptured("A trigger moved its rows, or put others in their place.")
            pairs = recorder.shown_rows(layout, [unshelved(before) for before, _ in sample.first if before])
            pairs = self._as_meant(pairs)
        except NotCaptured as reason:
            self.change_set.rows_doubt = str(reason)
            return
        key, columns = _key_and_columns(layout)
        self.change_set.shown = ShownRows(self._own_relation(), columns, key, pairs)

    def _as_meant(self, pairs: Sequence[Pair]) -> list[Pair]:
        """An UPDATE's rows are there and a DELETE's are gone, unless a conflict removes rows. Raises NotCaptured."""
        if self._may_replace():  # A row that could have been in the way may have been spared.
            recorded = zip(pairs, self._sample.first, strict=True)
            return [(before, after) for (before, after), (_, expected) in recorded if expected or not after]
        if any((after is None) != self._sample.is_delete for _, after in pairs):
            raise NotCaptured("A trigger moved its rows, or put others in their place.")
        return list(pairs)

    def _may_replace(self) -> bool:
        return self._parts.verb == "update" and self._reach.steps[0].key in self._reach.replacing

    def _reader(self) -> SelectedRows | ReturnedRows | None:
        aids = self._runner.aids
        with aids.using("reading"):
            try:
                if "reading" in aids.failed:
                    raise NotCaptured("The engine did not let its rows be read.")
                return self._begin_reading()
            except NotCaptured as reason:
                self.change_set.rows_doubt = str(reason)
                return None

    def _begin_reading(self) -> SelectedRows | ReturnedRows:
        runner, admitted, parts = self._runner, self._admitted, self._parts
        table = self._tracer.columns(self._own_relation())
        self._check_keeps_key(table.primary_key, [column.name for column in table.columns])
        if not shown_columns(table):
            raise NotCaptured("The login may not read its table.")
        is_steady = is_repeatable(admitted.statement, parts, self._tracer)
        can_return = "recording" not in runner.aids.failed and runner.gate.changes.returns_deleted_rows(table)
        if parts.verb == "delete" and not is_steady and can_return:
            return ReturnedRows(admitted, parts, table)
        if self._reach.calls_writer:
            raise NotCaptured("It calls a function that writes, so its rows cannot be read beforehand.")
        if self._may_replace():
            raise NotCaptured("The rows that it replaces cannot be read beforehand.")
        return SelectedRows(OwnReads(runner.gate, admitted), parts, table, is_repeatable=is_steady)

    def _take_read_rows(self, reader: SelectedRows | ReturnedRows) -> None:
        change_set, affected = self.change_set, self._sample.affected or 0
        with self._runner.aids.using("reading"):
            try:
                pairs = reader.pairs(affected)
            except NotCaptured as reason:
                change_set.rows_doubt = str(reason)
                return
        relation = self._own_relation()
        table = self._tracer.columns(relation)
        change_set.shown = ShownRows(relation, shown_columns(table), table.primary_key, pairs)
        if len(pairs) == affected:
            change_set.columns = [(relation, columns_changed(change_set.shown))]


def _key_and_columns(layout: Layout) -> tuple[list[str], list[str]]:
    key = [layout.fields[place] for place in layout.key]
    return [each.name for each in key if not each.is_system], [each.name for each in layout.shown_fields]
