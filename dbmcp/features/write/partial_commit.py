"""What stays applied when a write ends without its commit."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from dbmcp.engine.changes.contract import Changes
from dbmcp.errors import DbmcpError, SqlError
from dbmcp.gate.gate import Admitted, Gate

_RUNS_CODE = ("call", "execute", "begin")  # Code can end a transaction either way, where DDL always commits it.


class PartialCommit:
    """Follows the statements of one call, so that its error can say which of them stay."""

    def __init__(self) -> None:
        self._finished = 0
        self._committed = 0
        self._is_in_doubt = False
        self._commits_each = False  # The transaction has ended, and the engine has begun no other.
        self._has_outside_effects = False
        self.warning = ""  # The engine's, if a rollback left changes behind.

    def start_over(self) -> None:
        """The transaction has been rolled back whole, and will run again."""
        self._finished = 0

    @contextmanager
    def following(self, gate: Gate, admitted: Admitted) -> Iterator[None]:
        """Surrounds one statement of a transaction that is to be committed."""
        verdict, rules = admitted.statement.verdict, admitted.statement.rules
        may_commit = not verdict.undoable and len(gate.statements) > 1
        self._has_outside_effects |= may_commit
        self._commits_each |= not rules.transactional_writes
        if may_commit and gate.changes.marks_transactions:
            with self._asking(gate.changes, runs_code=verdict.verb in _RUNS_CODE):
                yield
        else:
            cannot_tell = may_commit and not rules.transactional_ddl and not self._commits_each
            self._is_in_doubt |= cannot_tell and self._finished > 0
            yield
            self._is_in_doubt |= cannot_tell
        self._finished += 1
        if self._commits_each:
            self._committed = self._finished

    @contextmanager
    def _asking(self, changes: Changes, *, runs_code: bool) -> Iterator[None]:
        """DDL commits what came before it even if it then fails, but not if its syntax is wrong."""
        was_in_doubt, may_undo = self._is_in_doubt, runs_code and self._committed < self._finished
        changes.mark_transaction()
        try:
            yield
        except Exception as error:
            self._is_in_doubt = True  # Unless the engine can still be asked.
            with suppress(Exception):
                is_kept = changes.is_mark_kept()
                if not is_kept:
                    self._committed = self._finished
                self._is_in_doubt = was_in_doubt or (not is_kept and (may_undo or changes.is_rolled_back_by(error)))
            raise
        if not changes.is_mark_kept():
            self._committed, self._is_in_doubt = self._finished + 1, was_in_doubt or may_undo
            changes.mark_transaction()
            self._commits_each = not changes.is_mark_kept()

    def roll_back(self, gate: Gate) -> None:
        """Hears the engine's warning, which a driver's plain rollback would drop."""
        if gate.request.call.wrote:
            self.warning = gate.changes.roll_back_and_tell() or self.warning

    def amend(self, error: DbmcpError, *, is_commit_in_doubt: bool) -> None:
        if self.warning:
            cause = error.message.removesuffix(", so it was undone.").rstrip(".")
            error.message = f"{cause[:1500]}. The rollback was incomplete: {self.warning}"
            error.hint = "What it wrote to tables without transactions stays. Check the data before you repeat it."
            error.fields["incompleteRollback"] = True
        if "committed" not in error.fields:
            return
        stays_in_part = self.warning and error.fields.get("statement") != self._committed + 1
        if self._is_in_doubt or is_commit_in_doubt or stays_in_part:
            del error.fields["committed"]
            error.hint = f"Some of the statements may stay applied. {error.hint}"
            return
        error.fields["committed"] = self._committed
        if isinstance(error, SqlError) and error.hint == error.default_hint and self._committed:
            error.hint = ""
        error.hint = f"{self._batch_hint()} {error.hint}".strip()

    def _batch_hint(self) -> str:
        if count := self._committed:
            first = "Statement 1 is" if count == 1 else f"Statements 1 to {count} are"
            return f"{first} committed, and cannot be undone. Send only those from statement {count + 1} on again."
        if self.warning or not self._finished:
            return ""
        if self._has_outside_effects:
            return "The batch was rolled back, but for what its statements did outside the transaction."
        return "The whole batch was rolled back."
