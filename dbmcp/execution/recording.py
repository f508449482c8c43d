"""Runs a write so that its rows are on disk before its commit, or refuses it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from dbmcp.abilities import NotCaptured, Rewrite, TracesWrites, has
from dbmcp.database.catalog_cache import Fresh
from dbmcp.errors import DbmcpError, Refused
from dbmcp.execution.disclosure import Disclosure
from dbmcp.execution.entries import Entry, NotSaved, journal_of, new_entry, settle
from dbmcp.execution.gate import Admitted, Gate
from dbmcp.execution.request import Answer
from dbmcp.execution.reversibility import obstacle_in_text
from dbmcp.execution.side_effects import Tracer
from dbmcp.execution.survey import Survey
from dbmcp.guard.parameters import Query, bind
from dbmcp.guard.write_parts import WriteParts
from dbmcp.modes import Mode
from dbmcp.results.rows import Rows
from dbmcp.undo.model import Job, KeepsUndo, RowStore, Scope, Sink

NO_UNDO = (
    "This engine or kind of connection has no undo: PostgreSQL, MySQL, MariaDB and SQLite do, but not through ODBC."
)

Run = Callable[[Rewrite | None], Answer]  # Runs one statement, or what stands in its place.


class Unrecordable(Refused):
    """A write has been refused, or rolled back, as it could not be undone."""


class _Rewritten(NamedTuple):
    query: Query
    taker: Callable[[Rows], None]

    def take_rows(self, result: Rows) -> None:
        self.taker(result)


def store_of(gate: Gate) -> RowStore | None:
    return connection.row_store() if has(connection := gate.connection, KeepsUndo) else None


def new_survey(gate: Gate, store: RowStore, disclosure: Disclosure) -> Survey:
    connection, rules = gate.connection, gate.connection.rules
    assert has(connection, TracesWrites)
    return Survey(store, Tracer(connection, sees_every_schema=True), rules, disclosure)


def disclosure_of(gate: Gate, fresh: Fresh) -> Disclosure:
    """Comes before the transaction, as reading the catalog takes one of its own."""
    request = gate.request
    return Disclosure(gate.connection.rules, request.catalog(gate.connection, fresh) if request.hides_tables else None)


def record(
    store: RowStore,
    admitted: Admitted,
    params: Mapping[str, Any],
    scope: Scope,
    sink: Sink,
    run: Run,
    folder: Path | None = None,
) -> Answer:
    """Runs one statement, and hands its rows to the sink. Raises NotCaptured.

    Long values wait in `folder`. Without one, the sink can only tell whether they have changed.
    """
    statement, answers = admitted.statement, []

    def send(query: Query | None = None, take_rows: Callable[[Rows], None] | None = None) -> int:
        answers.append(run(_Rewritten(query, take_rows) if query and take_rows else None))
        return int(answers[-1].get("rowsAffected", 0))

    if not scope.named:  # A read, or a write of no table, which the engine will turn down.
        if send():
            raise NotCaptured("The catalog does not show its table.")
    else:
        query = partial(bind, statement.sql, params=params, rules=statement.rules)
        with store.shelving(scope, folder):
            store.record(Job(WriteParts(statement), scope, query, send, sink))
    return answers[-1]


class Recording:
    """One call of a write under --undo-dir."""

    def __init__(self, gate: Gate, sql: str, params: Mapping[str, Any], *, is_optional: bool) -> None:
        self._gate, self._sql, self._params = gate, sql, params
        self.is_optional = is_optional  # The call has said without_undo.
        self._foreseen = ""
        self._store = store_of(gate)
        self._scopes: dict[int, Scope] = {}

    def refusal(self, reason: str) -> Refused:
        return Unrecordable(
            f"The write could not be undone afterwards, so it was refused. {reason}",
            "Nothing changed. If the person accepts that it is final, send it with without_undo: true.",
        )

    def is_waived_by(self, error: DbmcpError) -> bool:
        return self.is_optional and isinstance(error, Unrecordable | NotSaved)

    @contextmanager
    def waived(self) -> Iterator[None]:
        """Around the write, when it runs with no record."""
        yield

    def is_known_to_fail(self) -> bool:
        return bool(self._foreseen or self._obstacle_in_texts())

    def check_texts(self) -> None:
        if reason := self._obstacle_in_texts():
            raise self.refusal(reason)

    def _obstacle_in_texts(self) -> str:
        if not self._store:
            return NO_UNDO
        for admitted in self._gate.statements:
            self._gate.current, verdict = admitted, admitted.statement.verdict
            if verdict.needs is Mode.FULL:
                return f"{verdict.reason} is not an INSERT, an UPDATE or a DELETE of rows."
            if reason := obstacle_in_text(admitted.statement, counted=False):
                return f"{reason}."
        return ""

    def prepare(self) -> None:
        self._disclosure = disclosure_of(self._gate, Fresh.NOTHING)

    def transaction(self) -> AbstractContextManager[None]:
        assert self._store
        return self._store.transaction(self._gate.request.call.remaining_ms())

    def should_retry(self, error: Exception) -> bool:
        return bool(self._store and self._store.should_retry(error) and not self._gate.request.call.is_over)

    def foreseen_obstacle(self) -> str:
        """For a dry run: why the write would be refused, as far as that shows before it runs."""
        self._foreseen = self._obstacle_in_texts()
        if not self._foreseen:
            try:
                self._survey()
            except NotCaptured as error:
                self._foreseen = str(error)
        return self._foreseen

    def _survey(self) -> Survey:
        assert self._store
        survey = new_survey(self._gate, self._store, self._disclosure)
        for admitted in self._gate.statements:
            self._gate.current, statement = admitted, admitted.statement
            parts = WriteParts(statement) if statement.verdict.writes_at else None
            self._scopes[id(admitted)] = survey.scope(statement, parts, for_undo=True)
        self._gate.current = None
        return survey

    @contextmanager
    def entry(self) -> Iterator[Entry]:
        """Inside the transaction. Every statement is checked before the first one runs."""
        assert self._store
        request, origin = self._gate.request, self._store.origin()
        try:
            survey = self._survey()
            settle(journal_of(request), self._store, survey, origin)
            with new_entry(self._gate, origin, self._sql) as entry:
                yield entry
        except NotCaptured as reason:
            raise self.refusal(str(reason)) from None

    def run(self, admitted: Admitted, entry: Entry, run: Run) -> Answer:
        assert self._store
        self._gate.current = admitted
        entry.writer.begin_step()
        folder = self._gate.request.options.undo_dir
        return record(self._store, admitted, self._params, self._scopes[id(admitted)], entry.writer, run, folder)

    def commit(self, entry: Entry, affected: int) -> Answer:
        named = list(dict.fromkeys(layout.table for scope in self._scopes.values() for layout in scope.named))
        if not named:
            self._gate.connection.commit()
            return {}
        entry.commit(affected, named)
        return {"undoId": entry.id}
