"""One statement that runs many times in a write's transaction, and has one answer."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import orjson

from dbmcp.engine.changes.model import SHOWN_ROWS
from dbmcp.errors import DbmcpError, InvalidArgument, Refused
from dbmcp.features.write.approval import readable
from dbmcp.gate.gate import Admitted, Gate
from dbmcp.gate.request import Answer, Request
from dbmcp.results.page import fitting

Run = Callable[[Admitted], Answer]

_SUMMED = ("rowsAffected", "rowsRouted")
_COUNTED_BY = {"alsoAffects": "rows", "summary": "changed"}  # The lists whose entries have a count.


class Series(ABC):
    statement: Admitted  # Among the gate's. It stands for every run where the write is judged, and is never sent.
    least_rows = 0  # That it is known to write.

    @property
    @abstractmethod
    def description(self) -> str:
        """For the person who approves it."""

    @abstractmethod
    @contextmanager
    def on(self, gate: Gate) -> Iterator[None]:
        """Surrounds the whole write, with all its attempts."""

    @abstractmethod
    def run(self, run: Run, *, is_recorded: bool) -> Answer: ...


def run_whole(series: Series | None, admitted: Admitted, run: Run, *, is_recorded: bool = False) -> Answer:
    if series and series.statement is admitted:
        return series.run(run, is_recorded=is_recorded)
    return run(admitted)


class ParamsList(Series):
    """run_statement with a list of objects as its params."""

    def __init__(self, request: Request, params: Sequence[Mapping[str, Any]]) -> None:
        self._request = request
        self._params = params
        self.failed: int | None = None  # The number of the object that an error belongs to.

    @property
    def description(self) -> str:
        return f"It runs {len(self._params)} times. Parameters: {readable(self._params)}"

    @contextmanager
    def on(self, gate: Gate) -> Iterator[None]:
        if len(gate.statements) > 1:
            raise InvalidArgument("A list in params goes with one statement.", "Send each statement with its own.")
        self.statement = gate.statements[0]
        statement = self.statement.statement
        if not statement.verdict.undoable and not statement.arguments:
            raise Refused(
                f"{statement.verdict.reason} cannot be rolled back here, so its runs cannot be committed together.",
                "Send it once for each object.",
            )
        self._runs = []
        for self.failed, params in enumerate(self._params, 1):  # noqa: B020
            self._runs.append(replace(self.statement, query=statement.bind(params), params=params, of=self.statement))
        self.failed = None
        yield

    def run(self, run: Run, *, is_recorded: bool) -> Answer:
        total = Total(self._request)
        for self.failed, each in enumerate(self._runs, 1):  # noqa: B020
            total.add(run(each))
        self.failed = None
        return total.answer()

    def place(self, error: DbmcpError) -> None:
        if self.failed:
            error.message = f"Object {self.failed} of params: {error.message}"
            error.fields["row"] = self.failed


class Total:
    """The answers of all runs as one."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._answer: Answer = {}
        self._uncounted: set[str] = set()
        self._entries: dict[str, dict[tuple[Any, ...], Answer]] = {key: {} for key in _COUNTED_BY}
        self._sums = Counter[str]()
        self._rows: list[bytes] = []
        self._rows_bytes = 0

    def add(self, answer: Answer) -> None:
        if "rowsAffected" not in answer:
            self._uncounted.add("rowsAffected")
        for key, value in answer.items():
            if key in _SUMMED:
                self._sums[key] += value
            elif key in _COUNTED_BY:
                self._add_entries(key, value)
            elif key == "rows":
                self._add_rows(answer)
            elif key == "truncated":
                self._answer[key] = self._answer.get(key, False) or value
            elif key in ("changes", "messages"):
                self._answer[key] = [*self._answer.get(key, ()), *value][:SHOWN_ROWS]
            if key == "lastInsertId" or key not in self._answer:
                self._answer[key] = value

    def _add_entries(self, key: str, entries: Sequence[Answer]) -> None:
        """A count that one run lacks, or has masked, stays so."""
        counted, known = _COUNTED_BY[key], self._entries[key]
        for entry in entries:
            identity = tuple(value for name, value in entry.items() if name != counted)
            earlier = known.get(identity)
            if earlier is None or not isinstance(entry.get(counted), int):
                known[identity] = dict(entry)
            elif isinstance(earlier.get(counted), int):
                earlier[counted] += entry[counted]

    def _add_rows(self, answer: Answer) -> None:
        """They are JSON already, so those of one run are kept or left out together."""
        encoded, request = orjson.dumps(answer["rows"])[1:-1], self._request
        self._rows_bytes += len(encoded) + 1
        count = self._sums["rowCount"] + answer["rowCount"]
        fits = count <= request.options.max_rows and self._rows_bytes <= request.answer_bytes // 2
        if fits and not self._answer.get("truncated"):
            self._rows.append(encoded)
            self._sums["rowCount"] = count
        else:
            self._answer["truncated"] = True

    def answer(self) -> Answer:
        answer: Answer = self._answer | self._sums
        for key in answer.keys() & _COUNTED_BY.keys():
            answer[key] = list(self._entries[key].values())
        if "rows" in answer:
            answer["rows"] = orjson.Fragment(b"[" + b",".join(filter(None, self._rows)) + b"]")
            answer["rowCount"] = self._sums["rowCount"]
        for key in answer.keys() & {"changes", "messages"}:
            answer[key] = fitting(answer[key], self._request.answer_bytes // 4)
        doubted = {key.removesuffix("Unknown") for key in answer.keys() & {"changesUnknown", "summaryUnknown"}}
        return {key: value for key, value in answer.items() if key not in self._uncounted | doubted}
