"""Runs a write so that its rows are on disk before its commit, or refuses it."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import partial

from dbmcp.access.view import CallerView
from dbmcp.catalog.model import TableKey
from dbmcp.engine.changes.contract import NotCaptured, Relations, Wanted
from dbmcp.engine.changes.model import MAX_ROWS, Job, Rewrite, TooManyRows, WriteScope
from dbmcp.engine.changes.recorder import RowStore
from dbmcp.errors import DbmcpError, Refused
from dbmcp.features.write.reversibility import obstacle_in_text
from dbmcp.features.write.running import Send
from dbmcp.features.write.series import Series, run_whole
from dbmcp.features.write.side_effects import Tracer
from dbmcp.features.write.undo.entries import Entry, NotSaved, journal_of, new_entry, saving, settle
from dbmcp.features.write.undo.journal import Unrecorded, new_id
from dbmcp.features.write.undo.retries import Contended, Retries
from dbmcp.features.write.undo.reversal import Reversal
from dbmcp.features.write.undo.scope import UndoScope
from dbmcp.gate.gate import Admitted, Gate
from dbmcp.gate.request import Answer
from dbmcp.settings.modes import Mode
from dbmcp.sources.catalog_cache import Fresh
from dbmcp.sql.write_parts import WriteParts

NO_UNDO = (
    "This engine or kind of connection has no undo: PostgreSQL, MySQL, MariaDB and SQLite do, but not through ODBC."
)


class Unrecordable(Refused):
    """A write has been refused, or rolled back, as it could not be undone."""


def new_undo_scope(gate: Gate, store: RowStore, view: CallerView, tracer: Tracer | None = None) -> UndoScope:
    """`tracer` is one that this transaction already has."""
    assert isinstance(gate.changes, Relations)
    if not tracer or tracer.source is not gate.changes:
        tracer = Tracer(gate.changes, sees_every_schema=True, wanted=Wanted.LAYOUT)
    return UndoScope(store, tracer, gate.connection.rules, view)


class Recording:
    """One call of a write under --undo-dir."""

    def __init__(self, gate: Gate, sql: str, series: Series | None, *, is_optional: bool) -> None:
        self._gate, self._sql, self._series = gate, sql, series
        self.is_optional = is_optional  # The call has said without_undo.
        self._foreseen = ""
        self._database: str | None = None
        self._masked_tables: list[TableKey] | None = None  # Those whose masked columns it may set, if they are known.
        self._store = gate.changes.row_store()
        self._retries = Retries(self._store, gate.request.call) if self._store else None
        self._scopes: dict[int, WriteScope] = {}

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
        latest_end = time.time_ns() + 2 * request.call.longest_ms() * 1_000_000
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
        if self._series and self._series.least_rows > MAX_ROWS:
            return str(TooManyRows())
        for admitted in self._gate.statements:
            self._gate.current, verdict = admitted, admitted.statement.verdict
            if verdict.needs is Mode.FULL:
                return f"{verdict.reason} is not an INSERT, an UPDATE or a DELETE of rows."
            if reason := obstacle_in_text(admitted.statement, counted=False):
                return f"{reason}."
        return ""

    def prepare(self) -> None:
        self._view = self._gate.request.view(self._gate.connection, Fresh.NOTHING)

    def transaction(self) -> AbstractContextManager[None]:
        assert self._store
        return self._store.transaction(self._gate.request.call.longest_ms())

    def should_retry(self, error: Exception) -> bool:
        try:
            return self._retries is not None and self._retries.allow(error)
        except Contended:
            reason = "Other transactions keep changing its tables while its rows are read. Later it may succeed."
            raise self.refusal(reason) from None

    def foreseen_obstacle(self, tracer: Tracer | None) -> str:
        """For a dry run: why the write would be refused, as far as that shows before it runs."""
        self._foreseen = self._obstacle_in_texts()
        if not self._foreseen:
            try:
                self._foresee(tracer)
            except NotCaptured as error:
                self._foreseen = str(error)
        return self._foreseen

    def _foresee(self, tracer: Tracer | None) -> None:
        """Only a rehearsal of the undo shows what a trigger does to a key, so the write is then tried here too."""
        assert self._store
        store = self._store
        undo_scope = new_undo_scope(self._gate, store, self._view, tracer)
        self._read_scopes(undo_scope)
        if not self._needs_rehearsal(undo_scope):
            return
        store.run("SAVEPOINT dbmcp_foresight")
        obstacle = None
        try:
            self._try_with_undo(undo_scope)
        except NotCaptured as reason:
            obstacle = reason
        store.run("ROLLBACK TO SAVEPOINT dbmcp_foresight")
        store.stop_restoring()
        if obstacle:
            raise obstacle

    def _try_with_undo(self, undo_scope: UndoScope) -> None:
        assert self._store
        with new_entry(self._gate, self._store.origin(), self._sql) as entry:

            def run(each: Admitted) -> Answer:
                return self.run(each, entry, partial(self._send_unseen, each))

            for admitted in self._gate.statements:
                run_whole(self._series, admitted, run, is_recorded=True)
            self._gate.current = None
            entry.writer.finish(0, [], [])
            Reversal(self._gate, self._store, undo_scope, entry.read()).rehearse()

    def _send_unseen(self, admitted: Admitted, rewrite: Rewrite | None) -> Answer:
        with self._gate.write(replace(admitted, query=rewrite.query) if rewrite else admitted) as result:
            if rewrite and rewrite.take_rows:
                rewrite.take_rows(result)
            deque(result.rows, maxlen=0)
        return {"rowsAffected": max(result.affected or 0, 0)}

    def _needs_rehearsal(self, undo_scope: UndoScope) -> bool:
        return any(map(undo_scope.needs_rehearsal, self._scopes.values()))

    def _read_scopes(self, undo_scope: UndoScope) -> None:
        if self._gate.request.source.visibility.mask:
            found = [undo_scope.masked_tables_set_by(each.statement) for each in self._gate.statements]
            self._masked_tables = None if None in found else [key for keys in found for key in keys or ()]
        for admitted in self._gate.statements:
            self._gate.current = admitted
            self._scopes[admitted.identity] = undo_scope.scope(admitted.statement)
        self._gate.current = None

    @contextmanager
    def entry(self) -> Iterator[Entry]:
        """Inside the transaction. Every statement is checked before the first one runs."""
        assert self._store
        request = self._gate.request
        self._undo_scope = new_undo_scope(self._gate, self._store, self._view)
        look_ahead = partial(self._undo_scope.look_ahead, self._gate.statements[0].statement)
        origin, _ = self._gate.connection.together(self._store.origin, look_ahead)
        self._database = origin.database
        try:
            self._read_scopes(self._undo_scope)
            settle(journal_of(request), self._store, self._undo_scope, origin)
            with new_entry(self._gate, origin, self._sql) as entry:
                yield entry
        except NotCaptured as reason:
            raise self.refusal(str(reason)) from None

    def run(self, admitted: Admitted, entry: Entry, send: Send) -> Answer:
        """Runs one statement, and hands its rows to the record."""
        assert self._store
        self._gate.current = admitted
        entry.writer.begin_step()
        scope, answer = self._scopes[admitted.identity], Answer()

        def send_and_count(rewrite: Rewrite | None = None) -> int:
            nonlocal answer
            answer = send(rewrite)
            return int(answer.get("rowsAffected", 0))

        if scope.named:
            job = Job(WriteParts(admitted.statement), scope, admitted.span, send_and_count, entry.writer)
            with self._store.shelving(scope, self._gate.request.options.undo_dir):
                self._store.record(job)
        elif send_and_count():  # Else it is a read, or a write of no table, which the engine has turned down.
            raise NotCaptured("The catalog does not show its table.")
        return answer

    def commit(self, entry: Entry, affected: int) -> Answer:
        assert self._store
        named = list(dict.fromkeys(layout.table for scope in self._scopes.values() for layout in scope.named))
        if not named:
            self._gate.connection.commit()
            return {}
        entry.writer.finish(affected, named, self._compared_masked_tables())
        if self._needs_rehearsal(self._undo_scope):
            Reversal(self._gate, self._store, self._undo_scope, entry.read()).rehearse()
        entry.commit()
        return {"undoId": entry.id}

    def _compared_masked_tables(self) -> list[TableKey]:
        """A comparison records only the rows that changed, which would tell whether a guess at a value was right."""
        compared = [layout for scope in self._scopes.values() if scope.is_compared for layout in scope.named]
        masked = [layout.table for layout in compared if self._undo_scope.masked(layout)]
        return [table for table in masked if self._masked_tables is None or table in self._masked_tables]
