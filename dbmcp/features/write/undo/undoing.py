"""Puts a recorded write's rows back, in one transaction that is committed only if they all are as they were."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta

from dbmcp.engine.changes.contract import NotCaptured
from dbmcp.engine.changes.recorder import RowStore
from dbmcp.errors import InvalidArgument, NotAvailable, Refused, RolledBack, SqlError, Unavailable
from dbmcp.features.write.bounds import Bounds
from dbmcp.features.write.undo import answers as undo_answers
from dbmcp.features.write.undo.entries import Reshaped, journal_of, new_entry, settle
from dbmcp.features.write.undo.journal import ID, Busy, claimed
from dbmcp.features.write.undo.record import Damaged, Header, Record, read_header, read_record, read_summary
from dbmcp.features.write.undo.recording import NO_UNDO, new_undo_scope
from dbmcp.features.write.undo.retries import Contended, Retries
from dbmcp.features.write.undo.reversal import Reversal
from dbmcp.features.write.undo.scope import UndoScope
from dbmcp.gate.client import NeedsApproval
from dbmcp.gate.gate import Gate
from dbmcp.gate.hints import explained
from dbmcp.gate.request import Answer, Request
from dbmcp.sources.catalog_cache import Fresh
from dbmcp.system.files import open_to_read

_LIST = "undo without an id lists the writes that can be undone."
_MAX_LISTED = 50


def undo(request: Request, record_id: str, *, dry_run: bool) -> Answer:
    """With no `record_id`, it lists the writes."""
    if record_id and not ID.fullmatch(record_id):
        raise InvalidArgument("The id is not an undoId, which has 16 hexadecimal digits.", _LIST)
    try:
        with request.lease() as lease:
            gate = Gate(request, lease)
            if not (store := gate.changes.row_store()):
                raise NotAvailable(NO_UNDO, "Writes here need without_undo: true.")
            return _attempts(gate, store, record_id, dry_run)
    except Contended:
        raise RolledBack("Other transactions keep changing these rows.", "Nothing changed. Try again later.") from None
    except SqlError as raised:
        error = explained(request, raised, (), without_values=bool(request.source.visibility.mask))
        if not request.call.wrote:
            raise error from None
        raise RolledBack(
            f"The rows cannot be put back: {error.message}",
            "Nothing changed. Undo the later writes first, or remove what stands in the way.",
        ) from None


def _attempts(gate: Gate, store: RowStore, record_id: str, dry_run: bool) -> Answer:
    call, view = gate.request.call, gate.request.view(gate.connection, Fresh.ALL)
    retries = Retries(store, call)
    while True:
        try:
            with store.transaction(call.remaining_ms()):
                desk = _Desk(gate, store, new_undo_scope(gate, store, view))
                return desk.undo(record_id, dry_run) if record_id else desk.listing()
        except Exception as error:
            if not retries.allow(error):
                raise


class _Desk:
    """The caller's records of this database, during one transaction."""

    def __init__(self, gate: Gate, store: RowStore, undo_scope: UndoScope) -> None:
        self._gate, self._request, self._store, self._undo_scope = gate, gate.request, store, undo_scope
        self._origin = store.origin()
        self._journal = journal_of(gate.request)
        self._journal.sweep(at_once=True)
        settle(self._journal, store, undo_scope, self._origin)

    def listing(self) -> Answer:
        writes, damaged = [], []
        for record_id in self._journal.ids("undo"):
            try:
                with open_to_read(self._journal.path(record_id)) as file:
                    header = read_header(file)
                    is_ours = header.origin.database == self._origin.database and not self._is_expired(header)
                    if is_ours and self._undo_scope.view.shows((summary := read_summary(file)).named):
                        writes.append(undo_answers.listed(self._gate, self._undo_scope.view, header, summary))
            except FileNotFoundError:
                continue
            except (Damaged, OSError):
                damaged.append(record_id)
            if len(writes) > _MAX_LISTED:
                break
        return undo_answers.listing(self._request, writes, damaged, _MAX_LISTED)

    def _is_expired(self, header: Header) -> bool:
        try:
            age = datetime.now(UTC) - datetime.fromisoformat(header.time)
        except (ValueError, TypeError):
            raise Damaged("is damaged") from None
        return age / timedelta(days=1) > self._request.options.undo_days

    def undo(self, record_id: str, dry_run: bool) -> Answer:
        request = self._request
        with self._opened(record_id) as record, self._sparing_hidden_tables(record):
            reversal = self._reversal(record)
            summary = record.summary
            others = undo_answers.shown_rows(self._undo_scope.view, summary) - summary.affected
            Bounds(most=request.options.max_affected).check(summary.affected, others=max(others, 0))
            self._gate.note_write()
            try:
                outcome = reversal.run(self._aliases(record_id))
            except NotCaptured as reason:
                raise Refused(f"The write cannot be undone exactly. {reason}", "Nothing changed.") from None
            answer = undo_answers.outcome(request, self._undo_scope, record, outcome.changed_again)
            if dry_run or (request.options.confirm and not request.approved):
                self._store.check_restored()
                if dry_run:
                    return answer | {"dryRun": True}
                listed = undo_answers.listed(self._gate, self._undo_scope.view, record.header, record.summary)
                raise NeedsApproval(undo_answers.question(request, listed, answer))
            with new_entry(self._gate, self._origin, f"undo {record_id}", undoes=record_id) as entry:
                reversal.write(entry.writer, outcome)
                entry.writer.finish(summary.affected, summary.named, summary.compared)
                entry.commit()
            return answer | {"undoId": entry.id}

    def _reversal(self, record: Record) -> Reversal:
        try:
            return Reversal(self._gate, self._store, self._undo_scope, record)
        except Reshaped as reshaped:
            table = self._undo_scope.name(reshaped.layout) if reshaped.layout else "one of its tables"
            raise Refused(
                f"The write cannot be undone: {table} has been altered or dropped since, or can no longer be read.",
                "Nothing changed. It can be undone once the table has its former columns and key.",
            ) from None

    @contextmanager
    def _sparing_hidden_tables(self, record: Record) -> Iterator[None]:
        """The engine's error may quote a value of a hidden table without naming the table."""
        try:
            yield
        except Exception as error:
            is_rejected = isinstance(self._gate.connection.translate(error), SqlError)
            has_hidden_rows = not self._undo_scope.view.shows(record.summary.tables)
            if is_rejected and has_hidden_rows and not self._store.should_retry(error):
                raise undo_answers.in_hidden_table() from None
            raise

    @contextmanager
    def _opened(self, record_id: str) -> Iterator[Record]:
        with ExitStack() as stack:
            try:
                file = stack.enter_context(claimed(self._journal.path(record_id)))
                record = read_record(file)
                if record.header.id != record_id:
                    raise Damaged("is damaged")
                is_expired = self._is_expired(record.header)
            except FileNotFoundError:
                raise self._absent(record_id) from None
            except Busy:
                raise Refused("Another call is using this record.", "Call again when it has ended.") from None
            except Damaged as damage:
                raise Refused(f"The record {damage}, so none of it was applied.", "Nothing changed.") from None
            except OSError as error:
                raise Unavailable(f"The record cannot be read: {error.strerror}.", "Check --undo-dir.") from None
            if record.header.origin.database != self._origin.database:
                raise Refused("The write was made on another database.", "Undo it on the source that it was made on.")
            if is_expired or not self._undo_scope.view.shows(record.summary.named):
                raise self._unknown(record_id)
            yield record

    def _absent(self, record_id: str) -> Exception:
        state = self._journal.state(record_id)
        if state == "undone":
            return Refused("That write has already been undone.", "To make it again, undo the undo, which is listed.")
        if state == "doubt" or record_id in self._journal.pending_ids():
            return Refused("It is not known whether that write was committed.", "Check the data.")
        return self._unknown(record_id)

    def _unknown(self, record_id: str) -> NotAvailable:
        """The same for another caller's write, and for one of a hidden table."""
        days = self._request.options.undo_days
        return NotAvailable(f"You have no write {record_id} from the last {days} days.", _LIST)

    def _aliases(self, record_id: str) -> Iterator[tuple[str, str]]:
        """Of the undos since that write. They are read only if a row differs."""
        for later in (each for each in self._journal.ids("undo", "undone") if each > record_id):
            try:
                with open_to_read(self._journal.path(later, self._journal.state(later) or "undo")) as file:
                    if read_summary(file).has_aliases and read_header(file).origin.database == self._origin.database:
                        yield from read_record(file).aliases
            except (Damaged, OSError):
                continue
