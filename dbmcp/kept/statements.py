"""A SQL statement as the origin of a result."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

from dbmcp.errors import NotAvailable, Refused, SqlError
from dbmcp.gate.gate import Admitted, Gate, open_gate
from dbmcp.gate.plans import read_explain
from dbmcp.gate.request import Request
from dbmcp.kept.origin import Origin, Run, SortKey, UnknownOrder
from dbmcp.results.masking import NO_MASKS, MaskedPlaces
from dbmcp.results.rows import ResultColumn, Rows
from dbmcp.results.typed import comparable, declared_kind
from dbmcp.settings.mask_forms import Form
from dbmcp.sources.sources import Sources
from dbmcp.sql.ordering import Ordering, adds_up
from dbmcp.sql.plans import if_explained


class StatementOrigin(Origin):
    """One of the statements of a text that the gate has admitted."""

    __slots__ = ("_index", "_params", "_sql")

    def __init__(self, request: Request, sql: str, params: Mapping[str, Any] | None, index: int) -> None:
        self.source = request.source
        self.key = (request.source.name, sql.strip(), index, repr(sorted(params.items())) if params else "")
        self._sql = sql
        self._params = params
        self._index = index

    @property
    def size(self) -> int:
        return len(self._sql) + len(repr(self._params))

    def open(self, request: Request, sql: str) -> AbstractContextManager[Gate]:
        return open_gate(self.request_for(request), sql, self._params, reads_only=True, planning=if_explained)

    def rows_of(self, gate: Gate, admitted: Admitted, limit: int | None) -> AbstractContextManager[Rows]:
        if admitted.statement.verdict.explained_at:
            return read_explain(gate, admitted, limit)
        return gate.read(admitted, limit)

    @contextmanager
    def run(self, request: Request, limit: int | None) -> Iterator[Run]:
        with self.open(request, self._sql) as gate:
            admitted = gate.statements[self._index]
            with self.rows_of(gate, admitted, limit) as result:
                places = Ordering(admitted.statement).places([column.name for column in result.columns])
                yield _run(admitted, result, result.columns, places)

    @contextmanager
    def run_with_keys(self, request: Request, limit: int | None, columns: Sequence[ResultColumn]) -> Iterator[Run]:
        names = [column.name for column in columns]
        with self.open(request, self._sql) as gate:
            ordering = Ordering(gate.statements[self._index].statement)
        added = iter(range(len(names), len(names) + len(ordering.keys)))
        places = [next(added) if place is None else place for place in ordering.places(names)]
        for sql in ordering.with_keys(names):
            with ExitStack() as stack:
                if begun := self._begun(stack, request, sql, limit):
                    admitted, result = begun
                    yield _run(admitted, result, result.columns[: len(names)], places)
                    return
        raise UnknownOrder

    def _begun(self, stack: ExitStack, request: Request, sql: str, limit: int | None) -> tuple[Admitted, Rows] | None:
        """None if this form of the query is not valid. One that the engine can plan has failed on its data."""
        try:
            with ExitStack() as attempt:
                gate = attempt.enter_context(self.open(request, sql))
                admitted = gate.statements[self._index]
                result = attempt.enter_context(self.rows_of(gate, admitted, limit))
                stack.push(attempt.pop_all())
                return admitted, result
        except Refused:
            return None
        except SqlError:
            if self._can_be_planned(request, sql):
                raise
            return None

    def _can_be_planned(self, request: Request, sql: str) -> bool:
        with suppress(NotAvailable, Refused, SqlError), self.open(request, sql) as gate:
            gate.plan(gate.statements[self._index])
            return True
        return False

    def masked_now(self, request: Request, columns: Sequence[ResultColumn]) -> MaskedPlaces:
        """An engine checks a query's privileges as it plans it. Where it gives no plan, the query is begun."""
        with suppress(NotAvailable, Refused, SqlError), self.open(request, self._sql) as gate:
            admitted = gate.statements[self._index]
            if not self.source.driver.file:  # A file has no grants.
                gate.plan(admitted)
            return masked_places(admitted, columns)
        with self.run(request, 1) as run:
            next(run.result.rows, None)
        if [column.name for column in run.columns] == [column.name for column in columns]:
            return run.masked
        masked_names = {run.columns[place].name for place in run.masked}
        return {place: Form.PLAIN for place, column in enumerate(columns) if column.name in masked_names}

    def move_to(self, sources: Sources, *, has_masked: bool) -> bool:
        """`masked_now` holds it to a new policy at its next use. Stand-ins do not outlast their masks."""
        successor = sources.successor_of(self.source)
        if not successor or (has_masked and successor.options.mask != self.source.options.mask):
            return False
        self.source = successor
        return True

    def how_to_order(self, names: Sequence[str]) -> str:
        return f"Add {', '.join(names)} to ORDER BY" if names else "Give it an ORDER BY that ends in a unique key"


def masked_places(admitted: Admitted, columns: Sequence[ResultColumn]) -> MaskedPlaces:
    return admitted.masks.places(columns) if admitted.masks else NO_MASKS


def _run(admitted: Admitted, result: Rows, columns: Sequence[ResultColumn], places: Sequence[int | None]) -> Run:
    known = [place for place in places if place is not None]
    sort_key = _sort_key(result.columns, known) if len(known) == len(places) else None
    statement = admitted.statement
    is_listing = not statement.verdict.is_query or bool(statement.verdict.explained_at)
    return Run(
        result,
        columns,
        (lambda row: ()) if is_listing else sort_key,
        masked_places(admitted, columns),
        is_listing=is_listing,
        picks_at_random=not is_listing and Ordering(statement).picks_at_random,
        adds_up=adds_up(statement),
    )


def _sort_key(columns: Sequence[ResultColumn], places: Sequence[int]) -> SortKey:
    kinds = [(place, declared_kind(columns[place].type)) for place in places]
    return lambda row: [comparable(row[place], kind) for place, kind in kinds]
