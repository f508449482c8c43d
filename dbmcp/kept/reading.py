"""Reads: a page of rows or a plan for each statement, within the answer's limits."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from dbmcp.checks.checking import Checking
from dbmcp.gate.answers import PageShape, page_bytes, with_messages, with_more_results
from dbmcp.gate.gate import Gate, open_gate
from dbmcp.gate.plans import plan_of, stand_in_hint
from dbmcp.gate.request import Answer, Request
from dbmcp.kept.paging import AS_OF_BYTES, NAME_BYTES, FirstPage, Page, Pager, later_page
from dbmcp.kept.statements import StatementOrigin, masked_places
from dbmcp.results.page import read_page
from dbmcp.results.rows import Rows
from dbmcp.results.spool import Spool
from dbmcp.results.values import size
from dbmcp.sql.ordering import differs_each_run
from dbmcp.sql.plans import for_analysis, for_estimate


class Reader:
    """Answers one text of reads."""

    def __init__(self, request: Request, sql: str, params: Mapping[str, Any] | None, shape: Mapping[str, Any]) -> None:
        """`shape` may hold run_query's `max_rows`, `offset`, `format`, `explain` and `analyze`."""
        options = request.options
        self.request = request
        self.sql = sql
        self.params = params
        self._max_rows = min(shape.get("max_rows") or options.max_rows, options.max_rows)
        self._offset = shape.get("offset") or 0
        self._is_compact = (shape.get("format") or options.format) == "compact"
        self._analyzes = bool(shape.get("analyze"))
        self._plans = self._analyzes or bool(shape.get("explain"))
        self._first_origin = self._new_origin(0)

    def _new_origin(self, index: int) -> StatementOrigin:
        return StatementOrigin(self.request, self.sql, self.params, index)

    def _origin(self, index: int) -> StatementOrigin:
        return self._new_origin(index) if index else self._first_origin

    def answer(self) -> Answer:
        if self._plans:
            return self._plan_answer()
        if self._offset:
            hints = self._hints()
            return _together(self._for_each(len(hints), partial(self._later_page, hints)))
        with self._first_origin.open(self.request, self.sql) as gate:
            checking = Checking(gate, self.params)
            pages = self._for_each(len(gate.statements), partial(self._first_page, gate), checking.room_bytes)
        answer = checking.add_to(_together(pages))
        for page in pages:
            if "checks" in page and (kept := self.request.results.named(self.request.caller, page["result"])):
                kept.checks = page["checks"]  # For a chart or an export of it.
        return answer

    def _hints(self) -> list[Answer]:
        """One for each statement, if all may run."""
        with self._first_origin.open(self.request, self.sql) as gate:
            return [stand_in_hint(admitted.statement) for admitted in gate.statements]

    def _for_each(self, count: int, answer_for: Callable[[int, int], Answer], spared: int = 0) -> list[Answer]:
        """Gives each statement's number, and its share of the bytes that are left."""
        if count == 1:
            return [answer_for(0, self.request.answer_bytes - spared)]
        answers: list[Answer] = []
        remaining_bytes = self.request.answer_bytes - spared - size({"results": []})
        for index in range(count):
            answers.append(answer_for(index, remaining_bytes // (count - index) - 1))
            remaining_bytes -= size(answers[-1]) + 1
        return answers

    def _plan_answer(self) -> Answer:
        planning = for_analysis if self._analyzes else for_estimate
        with open_gate(self.request, self.sql, self.params, reads_only=True, planning=planning) as gate:

            def plan(index: int, max_bytes: int) -> Answer:
                return plan_of(gate, gate.statements[index], max_bytes, analyze=self._analyzes)

            return _together(self._for_each(len(gate.statements), plan))

    def _first_page(self, gate: Gate, index: int, max_bytes: int) -> Answer:
        admitted = gate.statements[index]
        statement, origin = admitted.statement, self._origin(index)
        pager = self._pager(stand_in_hint(statement), max_bytes - NAME_BYTES)
        first = FirstPage(self.request, origin, pager, differs_each_run=differs_each_run(statement))
        gate.rows_wanted = pager.rows_needed
        with origin.rows_of(gate, admitted, first.limit) as result:
            masked = masked_places(admitted, result.columns)
            page = first.take(result, masked, is_costly_whole=admitted.is_costly_whole)
            shape = PageShape(self._max_rows, self._is_compact)
            page = with_more_results(self.request, page, result, shape, max_bytes)
        first.keep(result)
        return with_messages(self.request, page, result, max_bytes)

    def _later_page(self, hints: Sequence[Answer], index: int, max_bytes: int) -> Answer:
        pager = self._pager(hints[index], max_bytes - NAME_BYTES - AS_OF_BYTES)
        page, remarks = later_page(self.request, self._origin(index), pager)
        return with_messages(self.request, page, remarks, max_bytes)

    def _pager(self, hint: Answer, max_bytes: int) -> Pager:
        rows_bytes = page_bytes(max_bytes) - (size(hint) if hint else 0)

        def render(result: Rows, fetched: Spool | None) -> Page:
            page = read_page(
                result,
                max_rows=self._max_rows,
                max_bytes=rows_bytes,
                compact=self._is_compact,
                offset=self._offset,
                fetched=fetched,
            )
            page |= hint
            return Page(page, page["rowCount"])

        return Pager(self._offset, self._max_rows, render)


def read(request: Request, sql: str, params: Mapping[str, Any] | None, shape: Mapping[str, Any]) -> Answer:
    return Reader(request, sql, params, shape).answer()


def _together(answers: list[Answer]) -> Answer:
    return answers[0] if len(answers) == 1 else {"results": answers}
