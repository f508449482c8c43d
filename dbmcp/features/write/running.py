"""Runs the statements of a write, one at a time and inside its transaction, and says what each one did."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from dbmcp.engine.changes.contract import Relations, Wanted
from dbmcp.errors import RolledBack
from dbmcp.features.write.aids import Aids
from dbmcp.features.write.bounds import Bounds, counted_rows
from dbmcp.features.write.catalog_relations import CatalogRelations
from dbmcp.features.write.change_count import ChangeCount
from dbmcp.features.write.counting import Meter
from dbmcp.features.write.hidden_reach import HiddenTables, unseen_code
from dbmcp.features.write.reversibility import Irreversible, obstacle_in_reach, obstacle_in_text, only_widens_types
from dbmcp.features.write.side_effects import Reach, Tracer
from dbmcp.gate.answers import default_shape, page_of, with_messages, with_more_results
from dbmcp.gate.gate import Admitted, Gate
from dbmcp.gate.request import Answer, Request
from dbmcp.gate.session_values import shows_insert_id
from dbmcp.results.rows import Rows
from dbmcp.results.values import to_json
from dbmcp.settings.modes import Mode
from dbmcp.sources.catalog_cache import Fresh
from dbmcp.sql.bodies import statement_actions
from dbmcp.sql.discards import uncounted_loss
from dbmcp.sql.statements import Statement
from dbmcp.sql.vouched import Vouched

if TYPE_CHECKING:
    from dbmcp.engine.changes.model import Rewrite

FRAME_BYTES = 120  # An answer's own keys.

Send = Callable[["Rewrite | None"], Answer]  # Runs one statement, or what stands in its place.
Observer = Callable[[Send], Answer]  # Has a statement sent, perhaps more than once, and learns of its rows.


def category(needs: Mode) -> str:
    return "ddl" if needs is Mode.FULL else "dml"


def _approval_holds_others(request: Request, bounds: Bounds) -> bool:
    """Whether a person will approve, or has approved, a count of the rows beside the statements' own."""
    if request.approved:
        return request.approved.other_rows is not None
    return request.options.confirm and bounds.dry_run


@dataclass
class Outcome:
    answer: Answer
    count: ChangeCount | None  # None if nobody wants more than the statement's own count.


class Runner:
    def __init__(self, gate: Gate, bounds: Bounds, bound_name: str = "", spared_bytes: int = 0) -> None:
        """`bound_name` is what a refusal blames, if not the first of the bounds. The answer leaves `spared_bytes`."""
        request = gate.request
        self.gate = gate
        self.is_compact = (request.arguments.get("format") or request.options.format) == "compact"
        self.aids = Aids()
        self.result_bytes = (request.answer_bytes - spared_bytes - FRAME_BYTES) // len(gate.statements) - FRAME_BYTES
        self.view = request.view_of(None)
        self.tracer: Tracer | None = None
        self.other_rows = 0  # Those that went or changed beside the statements' own, where they are counted.
        self.has_whole_count = True

        has_approved_count = request.approved is not None and request.approved.rows is not None
        self._request = request
        self._bounds = bounds
        self._has_limit = bounds.most is not None
        self._counts_others = self._has_limit or _approval_holds_others(request, bounds)
        self._needs_count = bounds.counts or has_approved_count
        self._bound_name = bound_name or bounds.name
        if has_approved_count and not self._bound_name:
            self._bound_name = "the approval of its dry run"
        self._hidden: HiddenTables | None = None
        self._reaches: dict[int, Reach] = {}
        self._has_run_code = False

    def check_texts(self) -> None:
        if not self._bound_name:
            return
        for admitted in self.gate.statements:
            self.gate.current = admitted
            self._refuse_for(obstacle_in_text(admitted.statement, counted=False))
            reason = obstacle_in_text(admitted.statement, counted=True) if self._bounds.counts else ""
            if reason and not only_widens_types(self.gate):
                self._refuse_for(reason, self._bounds.counter_name)

    def _refuse_for(self, reason: str, bound_name: str = "") -> None:
        if reason:
            message = f"{reason}, so it cannot run under {bound_name or self._bound_name}."
            refusal = Irreversible(message, self._bounds.way_around)
            refusal.reason = reason
            raise refusal

    def prepare(self) -> None:
        """Comes before the transaction, as `Request.view` must."""
        request, connection = self._request, self.gate.connection
        self.gate.current = None
        self.tracer = None
        self.other_rows = 0
        self.has_whole_count = True
        self._reaches = {}
        visibility = request.source.visibility
        has_hidden_tables = bool(visibility.allow or visibility.deny)
        needs_totals = any(map(self._is_counted_by_totals, self.gate.statements))
        if not (self._bound_name or has_hidden_tables or needs_totals):
            return

        self._choose_tracer(has_hidden_tables=has_hidden_tables)
        self.view = request.view(connection, Fresh.ALL if self._bounds.dry_run else Fresh.NOTHING)
        if self.view.is_limited:
            self._search_path = self.view.catalog.info.search_path
            self._hidden = HiddenTables(self.view) if has_hidden_tables else None

    def _choose_tracer(self, *, has_hidden_tables: bool) -> None:
        connection = self.gate.connection
        needs_reach = self._bounds.dry_run or self._counts_others or has_hidden_tables
        if isinstance(self.gate.changes, Relations) and "tracing" not in self.aids.failed:
            self.tracer = Tracer(self.gate.changes, sees_every_schema=True, wanted=self._wanted())
        elif needs_reach or self.aids.failed or connection.rules.mixed_storage:
            source = CatalogRelations(self._request.catalog(connection, Fresh.ALL), connection)
            self.tracer = Tracer(source, sees_every_schema=False)

    def _wanted(self) -> Wanted | None:
        if "looking ahead" in self.aids.failed:
            return None
        return Wanted.COLUMNS | Wanted.LAYOUT | Wanted.DEFERRED if self._bounds.dry_run else Wanted.NOTHING

    def fall_back(self) -> bool:
        """Whether it was an aid that failed, and the write can be tried again without it."""
        if self._request.call.wrote and not self._bounds.dry_run:
            return False
        return self.aids.give_up()

    def check_reaches(self) -> None:
        """Refuses before any statement has run."""
        if self._bound_name or self._hidden:
            for admitted in self.gate.statements:
                self.reach(admitted)

    def reach(self, admitted: Admitted) -> Reach:
        self.gate.current = admitted
        if not self.tracer:
            return Reach()
        if admitted.identity not in self._reaches:
            statement = (admitted.of or admitted).statement
            with_every_cascade = self._bounds.dry_run or self._counts_others or self._hidden is not None
            with self.aids.using("tracing" if "looking ahead" in self.aids.failed else "looking ahead"):
                reach = self.tracer.reach(statement, with_every_cascade=with_every_cascade)
                reach.is_vouched = self._hidden is not None and self._only_calls_vouched(statement, self.tracer)
                if self._hidden and not reach.is_vouched:
                    self._hidden.check_reach(reach)
                if self._bound_name:
                    self._refuse_for(obstacle_in_reach(statement, reach, self.tracer, self.view))
            self._reaches[admitted.identity] = reach
        return self._reaches[admitted.identity]

    def _only_calls_vouched(self, statement: Statement, tracer: Tracer) -> bool:
        """Whether all that it can write is written by routines into which the policy does not look."""
        globs, rules = self._request.options.allow_routines, statement.rules
        if statement.arguments:
            statement = statement.arguments
        elif not globs or not statement.verdict.is_query or statement.verdict.writes_at:
            return False
        if any(token.key in ("from", "table") for token in statement.tokens):  # A view may call any other.
            return False
        vouched = Vouched(globs, statement.verdict.needs, lambda: self._search_path)
        names = tuple(statement_actions(statement).functions)
        return all(vouched.covers([name], rules) for name in (tracer.routines(names) if names else ()))

    def _is_counted_by_totals(self, admitted: Admitted) -> bool:
        """Whether the statement's own count leaves out some of its writes, and someone wants them counted."""
        verdict = admitted.statement.verdict
        is_wanted = bool(self._bounds.name or self._request.approved) or verdict.needs is Mode.READWRITE
        return is_wanted and verdict.undoable and not verdict.counted and verdict.verb != "truncate"

    def run(self, admitted: Admitted, observer: Observer | None = None) -> Outcome:
        statement = admitted.statement
        if self.gate.max_cost:
            self.gate.check_write_cost(admitted)
        reach = self.reach(admitted)
        self._has_run_code |= reach.may_run_code

        count = None
        if self._wants_count(admitted, reach):
            count = ChangeCount(self.gate, admitted, reach)
        send = partial(self._send_counted, admitted, reach, count)
        answer = observer(send) if observer else send(None)
        if count:
            self._finish_count(count, answer)

        if self.tracer and statement.verdict.needs is Mode.FULL:
            self.tracer.forget()
            self._reaches.clear()
        return Outcome(answer, count)

    def _wants_count(self, admitted: Admitted, reach: Reach) -> bool:
        verdict = admitted.statement.verdict
        if self._is_counted_by_totals(admitted) or (reach.diverts and self._bound_name):
            return True
        if (self._counts_others or self._hidden) and verdict.undoable:
            return bool(verdict.writes_at) or reach.goes_further  # A function in a column's default can write too.
        return self._bounds.dry_run and reach.goes_further

    def _send_counted(
        self, admitted: Admitted, reach: Reach, count: ChangeCount | None, rewrite: "Rewrite | None"
    ) -> Answer:
        if not count:
            return self.send(admitted, rewrite)
        self._start_count(count, reach)
        meter = count.meter if count.is_metered else None
        by_totals = self._is_counted_by_totals(admitted)
        writes_inside = by_totals and bool(admitted.statement.verdict.writes_at or reach.calls_writer)
        has_inner_writes = writes_inside or reach.diverts
        if not meter and has_inner_writes and self._needs_count:
            self._refuse_for("This engine cannot count the rows that are written inside it")

        answer = self.send(admitted, rewrite)
        with self.aids.using("tallying"):
            count.stop(answer.get("rowsAffected", 0))
        if self._hidden and not reach.is_vouched:
            self._hidden.check_count(count, reach)

        self._correct_count(answer, meter, reach, by_totals=by_totals, has_inner_writes=has_inner_writes)
        return answer

    def _correct_count(
        self, answer: Answer, meter: Meter | None, reach: Reach, *, by_totals: bool, has_inner_writes: bool
    ) -> None:
        """The statement's own count leaves out the rows that were written inside it, or sent elsewhere."""
        if meter and by_totals:
            self._set_count(answer, "rowsAffected", meter.total())
        elif by_totals and has_inner_writes and self._bound_name:
            self._set_count(answer, "rowsAffected", None)
        elif meter and reach.diverts and self._bound_name:
            routed = meter.routed(answer.get("rowsAffected", 0))
            if routed != 0:
                self._set_count(answer, "rowsRouted", routed)

    def _start_count(self, count: ChangeCount, reach: Reach) -> None:
        """Refuses a statement whose rows must all be counted or placed, and cannot be."""
        aids = self.aids
        if "tallying" not in aids.failed:
            with aids.using("tallying"):
                count.start()
        if self.tracer and (self._counts_others or self._bounds.dry_run) and "cascades" not in aids.failed:
            with aids.using("cascades"):
                count.read_beforehand(self.tracer, at_any_cost=self._has_limit)
        if self._has_limit:
            self._refuse_for(count.blind_spot(), "--max-affected")
        if self._hidden and not reach.is_vouched and reach.has_unseen_code and not count.sees_code:
            raise unseen_code()

    def _finish_count(self, count: ChangeCount, answer: Answer) -> None:
        with self.aids.using("cascades"):
            count.finish(answer.get("rowsAffected", 0))
        if not self._counts_others:
            return
        if count.doubt or not self.aids.failed.isdisjoint(("tallying", "cascades")):
            self.has_whole_count = False
        if count.doubt and self._has_limit:
            raise RolledBack(
                f"The write's rows could not all be counted for --max-affected, so it was undone. {count.doubt}",
                "Nothing changed. Choose the rows by their keys, or write each table with a statement of its own.",
            )
        self.other_rows += count.others(counted_rows(answer))

    def run_deferred_triggers(self) -> None:
        """After the last statement. At the commit, what they write could no longer be checked."""
        if not self._has_run_code or not (self._counts_others or self._hidden) or "tallying" in self.aids.failed:
            return
        if not self.gate.changes.defers_triggers:
            return
        reach = Reach([step for each in self._reaches.values() for step in each.steps])
        meter = Meter(self.gate.changes, reach)
        self.gate.changes.check_deferred()
        meter.stop()
        if self._hidden:
            self._hidden.check_meter(meter, reach)
        self.other_rows += meter.at_most()

    def _set_count(self, answer: Answer, key: str, count: int | None) -> None:
        if count is not None:
            answer[key] = count
        elif self._needs_count:
            raise RolledBack("The engine gave no exact row count, so it was undone.", self._bounds.way_around)
        else:
            answer.pop(key, None)

    def send(self, admitted: Admitted, rewrite: "Rewrite | None" = None) -> Answer:
        sent = replace(admitted, query=rewrite.query) if rewrite else admitted
        with self.aids.using("recording" if rewrite else None), self.gate.write(sent) as result:
            if rewrite and rewrite.take_rows:
                rewrite.take_rows(result)
            answer = self._result(admitted, result)
        self._add_figures(answer, admitted, result)
        return with_messages(self._request, answer, result, self._page_bytes)

    def _add_figures(self, answer: Answer, admitted: Admitted, result: Rows) -> None:
        """Takes out a count that is not known, and adds the key that an insert was given."""
        verdict = admitted.statement.verdict
        if uncounted_loss(admitted.statement):
            del answer["rowsAffected"]
        elif result.affected is None and verdict.writes_at and verdict.counted:
            self._set_count(answer, "rowsAffected", None)
        if result.insert_id is not None and not self._bounds.dry_run and shows_insert_id(admitted):
            answer["lastInsertId"] = to_json(result.insert_id)

    @property
    def _page_bytes(self) -> int:
        return self.result_bytes // 2 if self._bounds.dry_run else self.result_bytes

    def _result(self, admitted: Admitted, result: Rows) -> Answer:
        verdict = admitted.statement.verdict
        shape = default_shape(self._request)._replace(compact=self.is_compact)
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
