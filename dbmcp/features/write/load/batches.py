"""Sends a result's rows to their table a batch at a time, and says which row an error belongs to."""

import re
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Any

from dbmcp.errors import DbmcpError, InvalidArgument, SqlError
from dbmcp.features.write.approval import readable
from dbmcp.features.write.bounds import rows
from dbmcp.features.write.load.columns import UnfitAt, fitted_column
from dbmcp.features.write.load.planning import Plan
from dbmcp.features.write.preview.answers import short
from dbmcp.features.write.series import Run, Series, Total
from dbmcp.gate.gate import Admitted, Gate
from dbmcp.gate.request import Answer, Request
from dbmcp.results.rows import Batch
from dbmcp.sql.statements import Statement

_PROGRESS_SECONDS = 0.5
_ROWS_WORTH_A_REPORT = 1000
_CLEANUP_MS = 1000
_SHOWN_ROWS = 3
_SHOWN_CHARACTERS = 80
_FIX_IT = "Correct it in the query that gives the result, as with round() or CAST, and load the new result."


class LoadSeries(Series):
    answer: Answer

    def __init__(self, request: Request, plan: Plan) -> None:
        self._request, self._plan = request, plan
        self._whole, self._loader, self._load = plan.whole, plan.loader, plan.loader.load
        self.least_rows = 0 if self._load.on_conflict == "skip" else plan.whole.row_count
        self._statements: dict[int, Statement] = {}  # By their number of rows.
        self._failed: range | None = None  # The rows, from 0, among which an error of the engine's arose.
        self._failed_batch: Batch | None = None
        self._failed_column: str | None = None
        self._reported = 0
        self._report_at = 0.0

    def first_statement(self) -> tuple[str, dict[str, Any]]:
        """The one that the guard and the policy judge."""
        return self._sql(1), self._loader.params([[None] for _ in self._load.columns])

    def _sql(self, rows: int) -> str:
        return self._loader.update() if self._load.lacking else self._loader.insert(rows)

    @property
    def description(self) -> str:
        whole, creation = self._whole, self._plan.creation
        first = [readable(list(map(short, row)))[:300] for row in islice(whole.rows(), _SHOWN_ROWS)]
        lines = [f"It loads {rows(whole.row_count)} from the result {whole.name}. The first are:", *first]
        if creation:
            lines += ["It makes the table with:", *creation.before, *creation.after]
        return "\n".join(lines)

    @contextmanager
    def on(self, gate: Gate) -> Iterator[None]:
        self._gate, self.statement = gate, gate.statements[0]
        self._loader.connection = gate.connection
        if creation := self._plan.creation:
            before, after = ([gate.admit_own(sql, {}) for sql in texts] for texts in (creation.before, creation.after))
            gate.statements = [*before, self.statement, *after]
        try:
            yield
        except Exception as raised:
            with suppress(Exception):  # The first error says more.
                self._after_failure(raised)
            raise

    def _after_failure(self, raised: Exception) -> None:
        creation = self._plan.creation
        if creation and creation.cleanup and self._request.call.wrote:
            self._gate.run_own(creation.cleanup, _CLEANUP_MS)
        elif self._failed_batch and not creation and isinstance(error := self._meaning(raised), SqlError):
            self._find_row(self._failed_batch, error)

    def run(self, run: Run, *, is_recorded: bool) -> Answer:
        self._failed = self._failed_batch = None
        if self._loader.can_stream and not (is_recorded or self._load.lacking):
            self.answer = self._streamed(run)
            return self.answer
        total = Total(self._request)
        total.add({"success": True, "category": "dml", "rowsAffected": 0})
        for start, batch in self._in_statements():
            with self._noting_fault(start, batch):
                answer = run(self._admitted(batch))
                self._check_written(batch, answer)
            total.add(answer | {"rowsAffected": self._loader.written(answer["rowsAffected"], len(batch[0]))})
        self.answer = total.answer()
        return self.answer

    def _check_written(self, batch: Batch, answer: Answer) -> None:
        if not self._load.lacking:
            self._loader.check_written(batch)
        elif not answer["rowsAffected"]:
            message = f"No row has its key, and a new one would need {', '.join(self._load.lacking)}."
            hint = "Nothing was loaded. Add that to the result, or leave the row out."
            raise SqlError(message, hint, without_values=message)

    def _streamed(self, run: Run) -> Answer:
        def execute(query: object) -> Any:
            return self._loader.stream(batch for _, batch in self._fitted())

        with self._noting_fault(0, None):
            return run(replace(self.statement, of=self.statement, execute=execute))

    def _admitted(self, batch: Batch) -> Admitted:
        loader, count = self._loader, len(batch[0])
        params = loader.params(batch)
        if count not in self._statements:
            if len(self._statements) > 2:
                self._statements.popitem()
            self._statements[count] = self._gate.admit_own(self._sql(count), params).statement
        statement = self._statements[count]
        return Admitted(statement, statement.bind(params), None, params, of=self.statement, execute=loader.execute)

    def _in_statements(self) -> Iterator[tuple[int, Batch]]:
        most = 1 if self._load.lacking else self._loader.rows_per_statement
        for start, batch in self._fitted():
            for offset in range(0, len(batch[0]), most):
                self._request.call.note_progress()
                yield start + offset, [values[offset : offset + most] for values in batch]

    def _fitted(self) -> Iterator[tuple[int, Batch]]:
        """Each batch with the number of the rows before it."""
        start, seen_keys = 0, set[int]()
        for batch in filter(None, self._whole.spool.batches()):
            fitted = self._fit(start, batch)
            if self._load.on_conflict == "update":
                self._check_keys_differ(start, fitted, seen_keys)
            yield start, fitted
            start += len(batch[0])
            self._report(start)

    def _fit(self, start: int, batch: Batch) -> Batch:
        fitted, errors = [], []
        for (name, capacity), given, values in zip(self._load.columns.items(), self._whole.columns, batch, strict=True):
            try:
                fitted.append(fitted_column(values, capacity, given.type))
            except UnfitAt as unfit:
                value = _shown(values[unfit.place])
                message = f"The value {value} {unfit.reason}. The column is {capacity.type or 'untyped'}."
                errors.append((start + unfit.place, name, message))
        if errors:
            row, name, message = min(errors, key=lambda error: error[0])
            raise _placed(InvalidArgument(message, f"Nothing was loaded. {_FIX_IT}"), range(row, row + 1), name)
        return fitted

    def _check_keys_differ(self, start: int, batch: Batch, seen: set[int]) -> None:
        """The later row would overwrite the earlier one in silence."""
        columns = dict(zip(self._load.columns, batch, strict=True))
        for row, key in enumerate(zip(*(columns[name] for name in self._load.key), strict=True), start):
            fingerprint = hash(repr(key))
            if fingerprint in seen and None not in key:
                message = f"An earlier row has the same key, {', '.join(map(_shown, key))}."
                error = InvalidArgument(message, "Nothing was loaded. Keep one row for each key in the result.")
                raise _placed(error, range(row, row + 1), ", ".join(self._load.key))
            seen.add(fingerprint)

    def _report(self, done: int) -> None:
        self._request.call.note_progress()
        if done >= _ROWS_WORTH_A_REPORT and done > self._reported and time.monotonic() >= self._report_at:
            self._request.client.progress(done)
            self._reported, self._report_at = done, time.monotonic() + _PROGRESS_SECONDS

    @contextmanager
    def _noting_fault(self, start: int, batch: Batch | None) -> Iterator[None]:
        try:
            yield
        except Exception as raised:
            fault = self._loader.fault(raised)
            count = len(batch[0]) if batch else 0
            self._failed_column = fault.column
            if fault.row is not None:
                self._failed = range(start + fault.row, start + fault.row + 1)
            elif batch:
                self._failed = range(start, start + count)
                self._failed_batch = batch if count > 1 else None
            raise

    def _meaning(self, raised: Exception) -> DbmcpError | None:
        return raised if isinstance(raised, DbmcpError) else self._gate.connection.translate(raised)

    def _find_row(self, batch: Batch, error: SqlError) -> None:
        """After the rollback: finds by halving how many rows of the statement that failed it takes to fail."""
        assert self._failed
        failure_of = cache(lambda count: self._failure([values[:count] for values in batch]))
        counts = range(1, len(self._failed) + 1)
        place = bisect_left(counts, True, key=lambda count: failure_of(count) is not None)
        # With another message, it fails only for want of the rows of earlier statements.
        if place < len(counts) and failure_of(counts[place]) == error.message:
            self._failed = self._failed[place : place + 1]

    def _failure(self, batch: Batch) -> str | None:
        """The message of the error that these rows meet. They are rolled back."""
        gate, call = self._gate, self._request.call
        call.note_progress()
        with gate.connection.transaction(read_only=False, timeout_ms=call.remaining_ms()):
            try:
                with gate.write(self._admitted(batch)) as result:
                    deque(result.rows, maxlen=0)
                self._loader.check_written(batch)
            except Exception as raised:
                meaning = self._meaning(raised)
                return meaning.message if meaning else ""
        return None

    def place(self, error: SqlError) -> None:
        if self._failed:
            _placed(error, self._failed, self._failed_column)
        if error.hint == error.default_hint:
            error.hint = "Nothing was loaded. describe_table shows the table's rules."
            if self._load.on_conflict == "fail" and re.search("(?i)unique|duplicate", error.message):
                error.hint += " If a row is there already, on_conflict can skip or update it."


def _placed(error: DbmcpError, numbers: range, column: str | None) -> DbmcpError:
    place = f"Among rows {numbers.start + 1} to {numbers.stop}"
    if len(numbers) == 1:
        place = f"Row {numbers.stop}"
        error.fields["row"] = numbers.stop
    if column:
        place += f", column {column}"
        error.fields["column"] = column
    error.message = f"{place}: {error.message}"
    return error


def _shown(value: Any) -> str:
    text = "NULL" if value is None else readable(short(value))
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."
