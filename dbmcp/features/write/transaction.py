"""A write's one transaction, which is committed only if every bound on it holds."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING

from dbmcp.errors import DbmcpError, RolledBack, SqlError
from dbmcp.features.write.bounds import Bounds, check_approval, counted_rows
from dbmcp.features.write.lock_waits import limited_lock_waits
from dbmcp.features.write.partial_commit import PartialCommit
from dbmcp.features.write.running import FRAME_BYTES, Runner, category
from dbmcp.features.write.series import Series, run_whole
from dbmcp.gate.gate import Admitted, Gate
from dbmcp.gate.request import Answer
from dbmcp.results.values import size
from dbmcp.settings.modes import Mode

if TYPE_CHECKING:
    from dbmcp.features.write.schema_trial import Around
    from dbmcp.features.write.undo.recording import Recording

_COUNT_BYTES = 30  # A result that holds only its count.


class Transaction:
    """Runs the gate's statements: for good, for good with an undo record, or as a dry run."""

    def __init__(
        self,
        gate: Gate,
        bounds: Bounds,
        partial_commit: PartialCommit,
        recording: "Recording | None",
        series: Series | None = None,
        *,
        bound_name: str = "",
        spared_bytes: int = 0,
    ) -> None:
        self._gate = gate
        self._request = gate.request
        self._bounds = bounds
        self._partial_commit = partial_commit
        self._recording = recording
        self._series = series
        self._runner = Runner(gate, bounds, bound_name, spared_bytes)

    @property
    def other_rows(self) -> int | None:
        """Those that went or changed beside the statements' own; None if they were not all counted."""
        return self._runner.other_rows if self._runner.has_whole_count else None

    def check_texts(self) -> None:
        self._runner.check_texts()

    def run(self, around: "Around | None" = None) -> Answer:
        self._around = around
        self.check_texts()
        if self._recording and not self._bounds.dry_run:
            self._recording.check_texts()
        first = self._gate.statements[0]
        try:
            with limited_lock_waits(self._gate, dry_run=self._bounds.dry_run):
                return self._runner.send(first) if first.statement.verdict.standalone else self._attempts()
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
                    self._partial_commit.start_over()
                    continue
                if not self._fall_back(raised):
                    raise

    def _fall_back(self, raised: Exception) -> bool:
        """Gives up the aid that failed, if there is one and the write has left nothing behind."""
        error = raised if isinstance(raised, DbmcpError) else self._gate.connection.translate(raised)
        if self._partial_commit.warning or not isinstance(error, SqlError):
            return False
        return self._runner.fall_back()

    @contextmanager
    def _transaction(self, recording: "Recording | None" = None) -> Iterator[None]:
        self._runner.prepare()
        if self._recording:
            self._recording.prepare()
        connection, timeout_ms = self._gate.connection, self._request.call.longest_ms()
        with recording.transaction() if recording else connection.transaction(read_only=False, timeout_ms=timeout_ms):
            try:
                self._runner.check_reaches()
                yield
            except Exception:
                with suppress(Exception):  # The first error says more.
                    self._partial_commit.roll_back(self._gate)
                raise

    def _committed(self) -> Answer:
        call, results = self._request.call, []
        with self._transaction():
            for admitted in self._gate.statements:
                with self._partial_commit.following(self._gate, admitted):
                    results.append(run_whole(self._series, admitted, lambda each: self._runner.run(each).answer))
            answer = self._checked(results)
            call.check_deadline()
            call.may_have_committed = True
            self._gate.connection.commit()
        return answer

    def _recorded(self, recording: "Recording") -> Answer:
        def run(each: Admitted) -> Answer:
            return self._runner.run(each, partial(recording.run, each, entry)).answer

        results = []
        with self._transaction(recording), recording.entry() as entry:
            for admitted in self._gate.statements:
                with self._partial_commit.following(self._gate, admitted):
                    results.append(run_whole(self._series, admitted, run, is_recorded=True))
            answer = self._checked(results)
            return answer | recording.commit(entry, sum(map(counted_rows, results)))

    def _dry_run(self) -> Answer:
        from dbmcp.features.write.preview.dry_run import DryRun

        def run(each: Admitted) -> Answer:
            return DryRun(self._runner, each).run()

        with self._transaction():
            obstacle = self._recording.foreseen_obstacle(self._runner.tracer) if self._recording else ""
            with self._around() if self._around else nullcontext(self._gate.statements) as statements:
                answer = self._checked([run_whole(self._series, admitted, run) for admitted in statements])
                self._gate.changes.check_deferred()
            if obstacle:
                answer["undoUnavailable"] = obstacle
            self._partial_commit.roll_back(self._gate)
        if self._partial_commit.warning:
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
