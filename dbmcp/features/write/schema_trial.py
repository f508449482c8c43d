"""A dry run of DDL: tried for no longer than --lock-timeout, or else foreseen from its text."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from dbmcp.engine.abilities import LockTimeout, gives
from dbmcp.engine.driver import SqlConnection
from dbmcp.engine.schemas import Trial
from dbmcp.errors import DbmcpError, Timeout
from dbmcp.features.write.bounds import Bounds
from dbmcp.features.write.reversibility import obstacle_in_text
from dbmcp.features.write.schema_report import SchemaReport, add_report
from dbmcp.gate.gate import Admitted, Gate
from dbmcp.gate.request import Answer
from dbmcp.settings.modes import Mode
from dbmcp.sources.call import Call
from dbmcp.sql.ddl import Action, read_ddl

# Surrounds the statements of a dry run inside its transaction, and gives them one by one.
Around = Callable[[], AbstractContextManager[Iterable[Admitted]]]

_STOPPING_MS = 75  # For the cancel to be sent and obeyed, and for the rollback.


class _HeldTooLong(DbmcpError):
    code = "timeout"


def dry_run(gate: Gate, bounds: Bounds, run: Callable[[Around | None], Answer]) -> Answer:
    """`run` makes the dry run that any write gets, and refuses what cannot be rolled back."""
    actions = [_actions(each) for each in gate.statements]
    if not any(actions):
        return run(None)
    lasting = [(each, own) for each, own in zip(gate.statements, actions, strict=True) if not _is_undoable(each)]
    if lasting and (bounds.counts or not all(own and own[0].verb != "unread" for _, own in lasting)):
        return run(None)
    report = SchemaReport(gate, [action for own in actions for action in own])
    if lasting:
        return _untried(report, obstacle_in_text(lasting[0][0].statement, counted=False))
    return _SchemaTrial(gate, report, may_block=not all(actions) or report.may_block()).answer(run)


def _actions(admitted: Admitted) -> list[Action]:
    statement = admitted.statement
    if statement.verdict.needs is not Mode.FULL or any(token.gate for token in statement.tokens):
        return []
    tokens = [token for token in statement.tokens if token.key != "/*!"]
    return read_ddl(statement.sql, tokens, statement.rules)


def _is_undoable(admitted: Admitted) -> bool:
    return admitted.statement.verdict.undoable


def _untried(report: SchemaReport, reason: str) -> Answer:
    answer: Answer = {"success": True, "category": "ddl", "dryRun": True}
    return answer | report.foreseen(f"{reason}, so this is only what the text and the catalog tell.")


class _SchemaTrial:
    def __init__(self, gate: Gate, report: SchemaReport, *, may_block: bool) -> None:
        self._gate = gate
        self._report = report
        self._limit_ms = gate.request.options.lock_timeout if may_block else 0
        self._finish: Callable[[], Trial] | None = None

    def answer(self, run: Callable[[Around | None], Answer]) -> Answer:
        try:
            answer = run(self._around)
        except _HeldTooLong:
            reason = f"It was stopped and rolled back, as --lock-timeout lets it block others for {self._limit_ms} ms"
            return _untried(self._report, reason)
        except Timeout as error:
            if not self._gate.request.call.is_over:  # It never got its lock.
                with suppress(DbmcpError):
                    error.fields |= self._report.foreseen("")
            raise
        return add_report(answer, self._report, self._finish)

    @contextmanager
    def _around(self) -> Iterator[Iterable[Admitted]]:
        """Others queue behind a statement that waits for a lock too, so its wait counts."""
        call = self._gate.request.call
        if not self._limit_ms:
            yield self._gate.statements
            self._finish = self._report.after_trial()
            return
        limit_ms = max(self._limit_ms - _STOPPING_MS, self._limit_ms // 2)
        with call.part(time.monotonic() + limit_ms / 1000) as part:
            part.hold(self._gate.connection)
            try:
                yield self._in_time(part)
                self._finish = self._report.after_trial()
            except Exception as raised:
                part.let_go()
                if call.is_over or not part.is_over or self._is_lock_timeout(raised):
                    raise
                raise self._stopped(limit_ms) from None
            finally:
                part.let_go()

    def _in_time(self, part: Call) -> Iterator[Admitted]:
        for admitted in self._gate.statements:
            part.check_deadline()
            yield admitted

    def _is_lock_timeout(self, raised: Exception) -> bool:
        return isinstance(self._gate.connection.translate(raised) or raised, LockTimeout)

    def _stopped(self, waited_ms: int) -> DbmcpError:
        """A session whose lock on the table is older than the statement has kept it from ever starting."""
        gate, connection = self._gate, self._gate.connection
        connection.rollback()
        if not gives(connection, SqlConnection.lock_holders):
            return _HeldTooLong("The dry run was stopped.")
        words = {word for each in gate.statements for word in each.statement.words}
        readers_too = self._report.may_block(reads=True)
        with gate.reading():
            holders = connection.lock_holders(words, waited_ms, readers_too=readers_too)
        if any(holder.is_on_table for holder in holders):
            return LockTimeout("The statement was stopped while it waited for a lock.")
        return _HeldTooLong("The dry run was stopped.")
