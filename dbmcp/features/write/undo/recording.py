"""Runs a write so that its rows are on disk before its commit, or refuses it."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from dbmcp.catalog.model import TableKey
from dbmcp.engine.abilities import has
from dbmcp.engine.changes.model import Job, KeepsUndo, RowStore, Scope, Sink
from dbmcp.engine.writes import NotCaptured, Rewrite, TracesWrites
from dbmcp.errors import DbmcpError, Refused
from dbmcp.features.write.disclosure import Disclosure
from dbmcp.features.write.reversibility import obstacle_in_text
from dbmcp.features.write.side_effects import Tracer
from dbmcp.features.write.undo.entries import Entry, NotSaved, journal_of, new_entry, saving, settle
from dbmcp.features.write.undo.journal import Unrecorded, new_id
from dbmcp.features.write.undo.retries import Contended, Retries
from dbmcp.features.write.undo.reversal import Reversal
from dbmcp.features.write.undo.scope import Survey
from dbmcp.gate.gate import Admitted, Gate
from dbmcp.gate.request import Answer
from dbmcp.results.rows import Rows
from dbmcp.settings.modes import Mode
from dbmcp.sources.catalog_cache import Fresh
from dbmcp.sql.parameters import Query, bind
from dbmcp.sql.write_parts import WriteParts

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
        self._database: str | None = None
        self._masked_tables: list[TableKey] | None = None  # Those whose masked columns it may set, if they are known.
        self._store = store_of(gate)
        self._retries = Retries(self._store, gate.request.call) if self._store else None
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
        """Around the write, when it runs with no record. If it may set a masked column, later undos must know."""
        request = self._gate.request
        if not self._store or not request.source.visibility.mask or self._masked_tables == []:
            yield
            return
        journal, note_id = journal_of(request), new_id()
        latest_end = time.time_ns() + 2 * request.call.remaining_ms() * 1_000_000
        note = Unrecorded(self._database, self._masked_tables, latest_end)
        with saving():
            journal.note_unrecorded(note_id, note)
        try:
            yield
        finally:
            with suppress(OSError):
                if request.call.may_have_committed:
                    journal.note_unrecorded(note_id, note._replace(until=time.time_ns()))
                else:
                    journal.drop_note(note_id)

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
        try:
            return self._retries is not None and self._retries.allow(error)
        except Contended:
            reason = "Other transactions keep changing its tables while its rows are read. Later it may succeed."
            raise self.refusal(reason) from None

    def foreseen_obstacle(self) -> str:
        """For a dry run: why the write would be refused, as far as that shows before it runs."""
        self._foreseen = self._obstacle_in_texts()
        if not self._foreseen:
            try:
                self._foresee()
            except NotCaptured as error:
                self._foreseen = str(error)
        return self._foreseen

    def _foresee(self) -> None:
        """Only a rehearsal of the undo shows what a trigger does to a key, so the write is then tried here too."""
        assert self._store
        store, survey = self._store, self._survey()
        if not self._needs_rehearsal(survey):
            return
        store.run("SAVEPOINT dbmcp_foresight")
        obstacle = None
        try:
            self._try_with_undo(survey)
        except NotCaptured as reason:
            obstacle = reason
        store.run("ROLLBACK TO SAVEPOINT dbmcp_foresight")
        store.stop_restoring()
        if obstacle:
            raise obstacle

    def _try_with_undo(self, survey: Survey) -> None:
        assert self._store
        with new_entry(self._gate, self._store.origin(), self._sql) as entry:
            for admitted in self._gate.statements:
                self.run(admitted, entry, partial(self._send_unseen, admitted))
            self._gate.current = None
            entry.writer.finish(0, [], [])
            Reversal(self._gate, self._store, survey, entry.read()).rehearse()

    def _send_unseen(self, admitted: Admitted, rewrite: Rewrite | None) -> Answer:
        with self._gate.write(replace(admitted, query=rewrite.query) if rewrite else admitted) as result:
            if rewrite:
                rewrite.take_rows(result)
            deque(result.rows, maxlen=0)
        return {"rowsAffected": max(result.affected or 0, 0)}

    def _needs_rehearsal(self, survey: Survey) -> bool:
        return any(map(survey.needs_rehearsal, self._scopes.values()))

    def _survey(self) -> Survey:
        assert self._store
        survey = new_survey(self._gate, self._store, self._disclosure)
        if self._gate.request.source.visibility.mask:
            found = [survey.masked_tables_set_by(each.statement) for each in self._gate.statements]
            self._masked_tables = None if None in found else [key for keys in found for key in keys or ()]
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
        self._database = origin.database
        try:
            self._surveyed = self._survey()
            settle(journal_of(request), self._store, self._surveyed, origin)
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
        assert self._store
        named = list(dict.fromkeys(layout.table for scope in self._scopes.values() for layout in scope.named))
        if not named:
            self._gate.connection.commit()
            return {}
        entry.writer.finish(affected, named, self._compared_masked_tables())
        if self._needs_rehearsal(self._surveyed):
            Reversal(self._gate, self._store, self._surveyed, entry.read()).rehearse()
        entry.commit()
        return {"undoId": entry.id}

    def _compared_masked_tables(self) -> list[TableKey]:
        """A comparison records only the rows that changed, which would tell whether a guess at a value was right."""
        compared = [layout for scope in self._scopes.values() if scope.is_compared for layout in scope.named]
        masked = [layout.table for layout in compared if self._surveyed.masked(layout)]
        return [table for table in masked if self._masked_tables is None or table in self._masked_tables]
