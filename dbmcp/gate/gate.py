"""The one gate between SQL and an engine: the guard judges it, the policy checks it, and masks apply to its rows.

No other module of the core sends a statement. A driver's own catalog and session queries are its own affair.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from dbmcp.catalog.model import TableKey
from dbmcp.engine.abilities import (
    Unfinished,
    gives,
)
from dbmcp.engine.driver import SqlConnection, SqlDriver
from dbmcp.engine.roles import has_own_rights
from dbmcp.errors import DbmcpError, NotAvailable, OtherColumns, Refused, SqlError, Unavailable
from dbmcp.gate.answers import with_messages
from dbmcp.gate.hints import explained, mode_hint
from dbmcp.gate.long_statements import within_deadline
from dbmcp.gate.redaction.plan_text import PlanRedactor
from dbmcp.gate.request import Request, sql_connection
from dbmcp.gate.session_values import check_session_values, may_read_session
from dbmcp.results.rows import Rows, result_ended_by
from dbmcp.settings.modes import Mode
from dbmcp.sources.catalog_cache import Fresh
from dbmcp.sources.pool import Lease
from dbmcp.sql.classify import refuse_local_files
from dbmcp.sql.logged import renumbered
from dbmcp.sql.parameters import Query, bind
from dbmcp.sql.plans import has_own_markers
from dbmcp.sql.refusals import ModeTooLow
from dbmcp.sql.rules import Rules, Token
from dbmcp.sql.statements import Planning, Statement, admit, check_text
from dbmcp.sql.vouched import Vouched

if TYPE_CHECKING:
    from dbmcp.access.policy.masking import Masks
    from dbmcp.engine.changes.contract import Changes
    from dbmcp.engine.costs import Fetch

_NOTHING_TO_CONFIRM = nullcontext()
_ERROR_MESSAGES_BYTES = 4000


@dataclass(slots=True)
class Admitted:
    """A statement that may run."""

    statement: Statement
    query: Query
    masks: "Masks | None"
    params: Mapping[str, Any]
    redactor: PlanRedactor | None = None  # For an EXPLAIN in the text.
    of: "Admitted | None" = None  # The statement of which it is one run among many.
    execute: Callable[[Query], AbstractContextManager[Rows]] | None = None  # A loader's way to run it.
    is_costly_whole: bool = False  # Only its first rows are within --max-cost.

    @property
    def identity(self) -> int:
        """The same for all the runs of one statement."""
        return id(self.of or self)

    def span(self, tokens: Sequence[Token]) -> Query:
        """The statement's text from the first of these tokens to the last, with its parameters."""
        return bind(self.statement.sql, tokens, self.params, self.statement.rules)

    def masked(self, result: Rows) -> Rows:
        if self.redactor:
            result = self.redactor.rows(result)
            result.batches = None
        if self.masks:
            self.masks.apply(result)
        return result


class Gate:
    """One connection, and the statements that may run on it."""

    def __init__(self, request: Request, lease: Lease) -> None:
        self.request = request
        self.connection = sql_connection(lease)
        self.statements: list[Admitted] = []
        self.current: Admitted | None = None  # The statement that an error belongs to.
        self.max_cost = request.options.max_cost
        self.rows_wanted = request.rows_wanted
        self._lease = lease

    @property
    def needs(self) -> Mode:
        return max(each.statement.verdict.needs for each in self.statements)

    @cached_property
    def changes(self) -> "Changes":
        """What the engine can tell of this call's writes."""
        return self.connection.changes()

    def admit(self, statement: Statement, params: Mapping[str, Any]) -> Admitted:
        """Binds a statement that the guard has passed, and holds it to the policy."""
        if self.request.source.is_confined and statement.verdict.needs is Mode.FULL:
            refuse_local_files(statement.tokens, self.connection.rules)
        query = statement.bind(params)
        if statement.verdict.needs is Mode.FULL:
            query = self.connection.adapt(statement.tokens, query)
        masks = self._masks(statement) if self.request.source.visibility.active else None
        admitted = Admitted(statement, query, masks, params)
        if statement.verdict.explained_at:
            admitted.redactor = self.redactor(admitted)
        return admitted

    def admit_own(self, sql: str, params: Mapping[str, Any]) -> Admitted:
        """A query of the rows that an admitted write selects. Whoever shows them must mask them.

        The policy has judged the caller's part of it in the write. It is not asked again, as that may read the catalog,
        which takes a transaction of its own.
        """
        (statement,) = admit(sql, self.connection.rules, self.request.mode, allow_multi=False, reads_only=False)
        return Admitted(statement, statement.bind(params), None, params)

    def _masks(self, statement: Statement) -> "Masks":
        try:
            masks = self._checked(statement, Fresh.NOTHING)
            if not masks.needs_fresh_catalog:
                return masks
            fresh = Fresh.ALL
        except NotAvailable:  # The name may be newer than the catalog.
            fresh = Fresh.NAMES
        except SqlError:
            fresh = Fresh.ALL
        return self._checked(statement, fresh)

    def _checked(self, statement: Statement, fresh: Fresh) -> "Masks":
        from dbmcp.access.lineage.text import Text
        from dbmcp.access.policy.check import check_policy

        request, text = self.request, Text.of(statement)
        words = within_deadline(request.call, statement.sql, partial(_words, statement))
        catalog = request.catalog_for(words, self.connection, fresh, text)
        lineage = request.source.catalogs_for(request.caller).lineage(catalog)

        def check() -> "Masks":
            masks = check_policy(statement, catalog)
            if lineage:
                lineage.check_calls(text)
            return replace(masks, masker=request.source.masker)

        return within_deadline(request.call, statement.sql, check)

    @contextmanager
    def _masks_unchanged(self, admitted: Admitted, masks: "Masks") -> Iterator[None]:
        """A read can wait for the lock of a migration, and then meet another view than the one that was judged."""
        from dbmcp.access.lineage.text import Text

        request, words, text = self.request, _words(admitted.statement), Text.of(admitted.statement)
        catalogs = request.source.catalogs_for(request.caller)

        def confirm() -> None:
            if not catalogs.policy_holds(request.call, self.connection, masks.catalog, words, text, after_read=True):
                raise OtherColumns("A view or a routine was changed while it was being read.", "Call again.")

        with catalogs.expecting_check(self.connection, masks.catalog, words, text):
            try:
                yield
            except Exception as error:
                if isinstance(self.connection.translate(error) or error, SqlError):  # It may quote a row.
                    confirm()
                raise
            confirm()

    @contextmanager
    def read(self, admitted: Admitted, limit: int | None, *, for_text: bool = False) -> Iterator[Rows]:
        """One read, in a transaction of its own under the engine's read-only lock."""
        call, self.current = self.request.call, admitted
        if may_read_session(admitted.statement):
            with self.reading():
                check_session_values(self, admitted.statement)
        if self.max_cost:
            self.check_cost(admitted, limit or self.rows_wanted, self.read_plan)
        masks = admitted.masks if admitted.masks and admitted.masks.catalog.derived_masks else None
        if for_text and not (admitted.masks and admitted.masks.has_forms):
            reading = self.connection.read_for_text(admitted.query, call.longest_ms())
        else:
            reading = self.connection.read(admitted.query, limit, call.longest_ms())
        with self._masks_unchanged(admitted, masks) if masks else _NOTHING_TO_CONFIRM, reading as result:
            yield admitted.masked(result)
        call.check_deadline()  # An engine may answer a function that it interrupted with a made-up value.

    def check_cost(self, admitted: Admitted, rows: int | None, fetch: "Fetch") -> None:
        """Raises if it costs more than --max-cost allows to take so many `rows` of the statement, or all of them."""
        from dbmcp.gate.costs import TooCostly, estimate_of, total

        assert self.max_cost
        self.current = admitted
        estimate = estimate_of(self.connection, admitted.statement, admitted.query, admitted.span, fetch)
        if not estimate:
            return
        steps = estimate(rows if admitted.statement.verdict.is_query else None)
        if total(steps) > self.max_cost:
            raise TooCostly(admitted.statement, steps, self.max_cost)
        admitted.is_costly_whole = total(estimate(None)) > self.max_cost

    def check_write_cost(self, admitted: Admitted) -> None:
        """Inside the transaction, as the statement may rest on an earlier one."""
        self.check_cost(admitted, None, self.connection.fetch)

    def read_plan(self, explain: Query) -> list[Sequence[Any]]:
        """A `Fetch` for use outside a transaction."""
        from dbmcp.gate.costs import planning_time

        with (
            planning_time(self.connection, self.request.call) as timeout_ms,
            self.connection.read(explain, None, timeout_ms) as result,
        ):
            return list(result.rows)

    def reading(self, timeout_ms: int | None = None) -> AbstractContextManager[None]:
        """A read-only transaction, whose statements may be given less than the call's time."""
        return self.connection.reading(timeout_ms or self.request.call.remaining_ms())

    def plan(self, admitted: Admitted, *, analyze: bool = False, timeout_ms: int | None = None) -> str:
        """Under the engine's read-only lock. With `analyze` the statement runs, where the engine measures plans."""
        if not analyze and (rows := self.plan_rows(admitted)):
            return "\n".join(line for (line,) in rows.rows)
        call, self.current = self.request.call, admitted
        if analyze and self.max_cost:
            self.check_cost(admitted, None, self.read_plan)
        with self.reading(timeout_ms):
            if analyze:
                plan = self.connection.explain(admitted.query, analyze=True)
            else:  # A driver that measures no plans need not take the argument.
                plan = self.connection.explain(admitted.query)
        call.check_deadline()  # An engine may answer with the plan of a run that it cut short.
        redactor = self.redactor(admitted)
        return redactor.text(plan) if redactor else plan

    def plan_rows(self, admitted: Admitted) -> Rows | None:
        """The estimated plan of a statement that has markers such as $1 and no values. None for any other."""
        statement, connection = admitted.statement, self.connection
        if not gives(connection, SqlConnection.plan_with_markers):
            return None
        if statement.placeholders or not has_own_markers(statement):
            return None
        self.current = admitted
        tokens, at = statement.tokens, statement.verdict.explained_at
        explain = statement.sql[tokens[0].start : tokens[at].start]
        with connection.reading(self.request.call.remaining_ms()):
            rows = self.connection.plan_with_markers(explain, *renumbered(statement.sql, tokens[at:]))
        redactor = self.redactor(admitted)
        return redactor.rows(rows) if redactor else rows

    def redactor(self, admitted: Admitted) -> PlanRedactor | None:
        """None if the plan can be shown whole. Comes outside a transaction, as it may take some of its own."""
        request = self.request
        if not (request.hides_tables or has_own_rights(request.caller) or self._filtered_tables):
            return None
        catalog = admitted.masks.catalog if admitted.masks else request.catalog(self.connection, Fresh.NAMES)
        view = request.view_of(catalog)
        return PlanRedactor(admitted.statement, admitted.query.values, view, self._filtered_tables)

    @cached_property
    def _filtered_tables(self) -> Collection[TableKey]:
        connection = self.connection
        if not gives(connection, SqlConnection.filtered_tables):
            return ()
        with connection.reading_catalog(self.request.call.remaining_ms()):
            return connection.filtered_tables()

    def look(self, admitted: Admitted, limit: int) -> AbstractContextManager[Rows]:
        """Runs a query of `admit_own` inside the open transaction."""
        return self.connection.execute(admitted.query, limit)

    def run_own(self, sql: str, timeout_ms: int) -> None:
        """A statement of a driver's, that clears away what a failed write has left on the session."""
        with self.connection.transaction(read_only=False, timeout_ms=timeout_ms):
            self.connection.fetch(sql)

    def session_value(self, expression: str) -> object:
        """What a function or a variable that `check_session_values` has found stands for at this moment."""
        return self.connection.fetch(f"SELECT {expression}")[0][0]

    def note_write(self) -> None:
        """From here on the call is never repeated, and its connection is reset after it."""
        self._lease.wrote = self.request.call.wrote = True

    @contextmanager
    def write(self, admitted: Admitted) -> Iterator[Rows]:
        """Runs a statement inside the open transaction, or alone if it can run in none. Show its rows `masked`."""
        call, verdict = self.request.call, admitted.statement.verdict
        timeout_ms = call.remaining_ms()
        if may_read_session(admitted.statement):
            check_session_values(self, admitted.statement)
        self.note_write()
        call.may_have_committed |= not verdict.undoable
        if admitted.execute:
            running = admitted.execute(admitted.query)
        else:
            if verdict.standalone:
                running = self.connection.execute_alone(admitted.query, timeout_ms)
            else:
                running = self.connection.execute(admitted.query)
            running = self.connection.watched(admitted.statement, admitted.query, running)
        try:
            with running as result:
                yield result
        except Unfinished:
            call.may_have_committed = False  # Its outcome is known.
            raise


@contextmanager
def open_gate(
    request: Request,
    sql: str,
    params: Mapping[str, Any] | None,
    *,
    reads_only: bool,
    single: bool = False,
    planning: Planning | None = None,
) -> Iterator[Gate]:
    """Takes a connection and admits the statements of `sql`, or raises unless all of them may run."""
    check_text(sql)
    judge = partial(_judge, request, sql, reads_only=reads_only, single=single, planning=planning)
    judged: Sequence[Statement] = ()
    gate: Gate | None = None
    failed: Rows | None = None

    try:
        with request.lease() as lease:
            gate = Gate(request, lease)
            judged = within_deadline(request.call, sql, partial(judge, gate.connection.rules, gate.connection))
            if len(judged) > 1:
                gate.connection.keep_session()
            for statement in judged:
                gate.statements.append(gate.admit(statement, params or {}))
            try:
                yield gate
            except Exception as raised:
                failed = result_ended_by(raised)
                if gate.max_cost:
                    _explain_cost(gate, raised)
                raise
    except DbmcpError as raised:
        if isinstance(raised, Unavailable) and not judged and isinstance(request.source.driver, SqlDriver):
            judge(request.source.driver.rules, None)  # A refusal is worth more than the advice to call again.
        error = _in_context(request, raised, gate, judged, reads_only=reads_only)
        if failed:
            error.fields |= with_messages(request, {}, failed, _ERROR_MESSAGES_BYTES)
        raise error from None


def _explain_cost(gate: Gate, raised: Exception) -> None:
    """Comes once the transaction has ended, as the redactor must."""
    from dbmcp.gate.costs import TooCostly

    if isinstance(raised, TooCostly) and gate.current:
        raised.explain(gate.redactor(gate.current))


def _judge(
    request: Request,
    sql: str,
    rules: Rules,
    connection: SqlConnection | None,
    *,
    reads_only: bool,
    single: bool,
    planning: Planning | None,
) -> list[Statement]:
    """The statements of `sql`, if its text alone gives no reason to refuse them."""
    allow_multi = request.options.allow_multi or single  # With `single` the flag would not help, so it goes unnamed.
    vouched = _vouched(request, connection, reads_only=reads_only) if request.options.allow_routines else None
    try:
        statements = admit(
            sql, rules, request.mode, allow_multi=allow_multi, reads_only=reads_only, planning=planning, vouched=vouched
        )
    except ModeTooLow as error:
        raise Refused(error.message, mode_hint(request, error)) from None
    if single and len(statements) > 1:
        raise Refused(f"The SQL holds {len(statements)} statements, and this tool takes one.", "Send one alone.")
    return statements


def _vouched(request: Request, connection: SqlConnection | None, *, reads_only: bool) -> Vouched | None:
    """Full mode runs a procedure as it runs any, so that it may commit or change the schema."""
    if request.mode is Mode.FULL and not reads_only:
        return None

    def search_path() -> Sequence[str]:
        return request.catalog(connection).info.search_path if connection else ()

    return Vouched(request.options.allow_routines, Mode.READONLY if reads_only else Mode.READWRITE, search_path)


def _in_context(
    request: Request, error: DbmcpError, gate: Gate | None, judged: Sequence[Statement], *, reads_only: bool
) -> DbmcpError:
    """With a hint that fits the statement, and its place in a batch."""
    if isinstance(error, SqlError):
        admitted = gate.statements if gate and len(gate.statements) == len(judged) else ()
        without_values = _may_quote_masked(request, admitted, reads_only=reads_only)
        error = explained(request, error, judged, without_values=without_values)
    if gate and len(judged) > 1:
        error.fields |= _place_in_batch(gate, len(judged)) | {"committed": 0}
    return error


def _words(statement: Statement) -> set[str]:
    """All that may name a table. Some engines take a string for a name."""
    sql = statement.sql
    named = [token for token in statement.tokens if token.name or token.kind == "string"]
    return {(token.name or sql[token.start + 1 : token.end - 1]).lower() for token in named}


def _place_in_batch(gate: Gate, count: int) -> dict[str, int]:
    if len(gate.statements) < count:  # The next one was not admitted.
        return {"statement": len(gate.statements) + 1}
    numbers = [number for number, each in enumerate(gate.statements, 1) if each is gate.current]
    return {"statement": numbers[0]} if numbers else {}


def _may_quote_masked(request: Request, admitted: Sequence[Admitted], *, reads_only: bool) -> bool:
    policy = request.source.visibility
    if not (policy.mask or policy.deny) or not admitted:
        return False
    # A write's error can quote any row, even of another table through a trigger.
    catalogs = request.source.catalogs_for(request.caller)
    if not reads_only and (policy.mask or catalogs.triggers_may_quote_denied()):
        return True
    # A view can fail on a masked value that it does not show, as in a cast in its filter.
    behind_view = catalogs.has_masks_behind_view
    return any(
        each.masks and (each.masks.touches_masked or behind_view(each.masks.catalog, _words(each.statement)))
        for each in admitted
    )
