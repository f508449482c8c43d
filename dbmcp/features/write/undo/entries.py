"""Keeps a record and its transaction in step: the record is on disk first, and counts only once the commit is known."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from dbmcp.engine.changes.model import Layout
from dbmcp.engine.changes.recorder import InProgress, Origin, RowStore
from dbmcp.errors import SqlError, Unavailable
from dbmcp.features.write.undo import net
from dbmcp.features.write.undo.journal import Busy, Journal, claimed, new_id
from dbmcp.features.write.undo.record import Damaged, Header, Record, RecordWriter, Step, read_header, read_record
from dbmcp.features.write.undo.scope import UndoScope
from dbmcp.gate.gate import Gate
from dbmcp.gate.redaction.recorded_sql import recorded
from dbmcp.gate.request import Request
from dbmcp.system.logs import timestamp

_MAX_SQL = 2000

log = logging.getLogger(__name__)


class Reshaped(Exception):
    """A table of a record is gone, or has other columns or another key."""

    def __init__(self, layout: Layout | None) -> None:
        self.layout = layout


class NotSaved(Unavailable):
    """The disk has not taken a record, and its write has been rolled back."""


def journal_of(request: Request) -> Journal:
    options = request.options
    assert options.undo_dir
    return Journal(options.undo_dir, request.caller.identity, options.undo_days)


class Entry:
    """A record that is being written."""

    def __init__(self, gate: Gate, journal: Journal, file: BinaryIO, header: Header) -> None:
        self._gate, self._journal, self._file, self._undoes = gate, journal, file, header.undoes
        self.id = header.id
        self.writer = RecordWriter(file, header)

    def read(self) -> Record:
        """Once the writer has finished."""
        return read_record(self._file)

    def commit(self) -> None:
        """Once the writer has finished."""
        call, connection = self._gate.request.call, self._gate.connection
        self._journal.flush_pending()
        call.check_deadline()
        self._journal.mark_sent(self.id)
        call.may_have_committed = True
        try:
            connection.commit()
        except Exception as error:
            if isinstance(connection.translate(error), SqlError) and not call.is_over:
                call.may_have_committed = False  # The engine has said no.
            raise
        try:
            self._journal.confirm(self.id, self._undoes)
        except OSError as error:  # The write stands, and so does its record. The next call settles it.
            log.warning("An undo record cannot be renamed: %s", error.strerror)


@contextmanager
def saving() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NotSaved(
            f"The undo record cannot be written ({error.strerror}), so the write did not happen.",
            "Free space on the disk of --undo-dir, or correct its permissions.",
        ) from None


@contextmanager
def new_entry(gate: Gate, origin: Origin, sql: str, undoes: str | None = None) -> Iterator[Entry]:
    request, journal = gate.request, journal_of(gate.request)
    text = recorded(sql.strip(), request.source, request.caller, has_masks=bool(request.source.visibility.mask))
    shortened = text if len(text) <= _MAX_SQL else f"{text[:_MAX_SQL]}..."
    header = Header(new_id(), timestamp(), request.caller.name, origin, shortened, undoes)
    file = None
    try:
        with saving():
            journal.sweep()
            file = journal.create(header.id)
            yield Entry(gate, journal, file, header)
    finally:
        if file:
            with suppress(OSError):
                file.close()
            with suppress(OSError):
                if not request.call.may_have_committed:
                    journal.discard(header.id)


def settle(journal: Journal, store: RowStore, undo_scope: UndoScope, origin: Origin) -> None:
    """Decides about the records whose calls were cut off around their commits, before a new write blurs the signs."""
    for record_id in journal.pending_ids():
        with suppress(Busy, InProgress, OSError, Damaged), claimed(journal.pending_path(record_id)) as file:
            if read_header(file).origin.database != origin.database:
                continue
            try:
                record = read_record(file)
            except Damaged:  # It was never finished, so no commit was sent.
                record = None
            is_draft = journal.is_draft(record_id)
            is_committed = record is not None and _is_committed(record, store, undo_scope, is_draft=is_draft)
            if record and is_committed:
                journal.confirm(record_id, record.header.undoes)
            elif is_committed is None:
                journal.give_up(record_id)
            else:
                journal.discard(record_id)


def _is_committed(record: Record, store: RowStore, undo_scope: UndoScope, *, is_draft: bool) -> bool | None:
    """If the engine remembers no transactions, the rows tell: all are as the write left them, or as it found them.

    If a draft's rows have changed, another program has changed them, or a power cut has lost the record's new name.
    """
    if (known := store.is_committed(record.header.origin)) is not None:
        return known
    try:
        first, last = net.ends(live_steps(record, undo_scope))
    except Reshaped:
        return None
    now = net.present(store, last)
    if not any(net.mismatches(first, now)):
        return False
    return None if is_draft or any(net.mismatches(last, now)) else True


def live_steps(record: Record, undo_scope: UndoScope) -> list[Step]:
    """The record's steps, on the tables as they are now. Raises Reshaped."""
    live = {}
    for stored in {layout for step in record.steps for layout in step}:
        layout = undo_scope.find(stored.table)
        if not layout or layout.obstacle or _shape(layout) != _shape(stored):
            raise Reshaped(layout)
        live[stored] = layout
    return [{live[layout]: pairs for layout, pairs in step.items()} for step in record.steps]


def _shape(layout: Layout) -> object:
    return [(each.name, each.type) for each in layout.fields], list(layout.key)
