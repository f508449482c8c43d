"""The statements to advise on, the caller's or the recorded ones. Each passes the guard and the policy."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Table, TableKey
from dbmcp.engine.abilities import gives
from dbmcp.engine.driver import SqlConnection
from dbmcp.engine.indexing import Recorded
from dbmcp.errors import DbmcpError, InvalidArgument, NotAvailable, Refused
from dbmcp.features.advice.accesses import Access
from dbmcp.features.advice.texts import reading_part, without_limit
from dbmcp.features.advice.time_budget import tolerating
from dbmcp.features.advice.walking import Reader
from dbmcp.gate.gate import Admitted, Gate
from dbmcp.settings.modes import Mode
from dbmcp.sql.lexer import tokenize
from dbmcp.sql.logged import with_placeholders
from dbmcp.sql.refusals import ModeTooLow
from dbmcp.sql.statements import Statement, admit, check_text
from dbmcp.sql.writes import writes_of

_LOOKED_AT = 500  # Many recorded statements read only the system's catalogs.
_OWN_ALIAS = re.compile(r"\bdbmcp_(table|found|census)\b")  # A value search, say, is no work of the application.
_BULK_ROWS = 100  # A write of more rows at once, or one that ran only once, is a load and no steady burden.


@dataclass(eq=False)
class Member:
    """One statement of the workload."""

    position: int
    weight: int  # How often it runs.
    statement: Statement
    read: Admitted | None = None  # What is planned for it.
    accesses: Sequence[Access] = ()


@dataclass
class Workload:
    is_recorded: bool
    members: list[Member] = field(default_factory=list)
    skipped: dict[int, DbmcpError] = field(default_factory=dict)  # By position.
    statements: dict[int, Statement] = field(default_factory=dict)  # Those that were sent to the engine.
    # The rows written to each table: by the columns that an UPDATE sets, in lower case, or None for whole rows.
    writes: Counter[tuple[TableKey, frozenset[str] | None]] = field(default_factory=Counter)

    @contextmanager
    def skipping(self, position: int, gate: Gate) -> Iterator[None]:
        """Notes why one statement failed, and goes on without it."""
        with tolerating(gate) as errors:
            yield
        if errors:
            self.skipped[position] = errors[0]
            self.members = [member for member in self.members if member.position != position]


def recorded_queries(gate: Gate, catalog: Catalog) -> list[Recorded]:
    """The costliest that may use a table which the caller can see."""
    connection = gate.connection
    if not gives(gate.connection, SqlConnection.costliest_queries):
        raise InvalidArgument(
            "dbmcp knows of no recorded queries on this engine.", "Pass queries, a list of SQL texts."
        )
    with connection.reading(gate.request.call.remaining_ms()):
        recorded = connection.costliest_queries(_LOOKED_AT)
    names = {table.name.lower() for table in catalog.tables}
    others = (each for each in recorded if not _OWN_ALIAS.search(each.sql))
    return [each for each in others if any(name in each.sql.lower() for name in names)]


def add(workload: Workload, position: int, text: Recorded, gate: Gate, reader: Reader) -> None:
    """Raises if the statement may not be planned, or cannot be read."""
    check_text(text.sql)
    given = text.sql.removeprefix("\ufeff")
    given = with_placeholders(given, tokenize(given, gate.connection.rules.lexicon))
    statement = _admitted(given, gate, Mode.READWRITE)
    gate.admit(statement, dict.fromkeys(statement.placeholders))
    member = Member(position, text.calls, statement)
    if sql := reading_part(statement):
        read = _admitted(sql, gate, Mode.READONLY)
        if not read.verdict.is_query:
            raise _other_kind()
        member.accesses = reader.accesses(read)
        if _seeks_expression(member.accesses) and (whole := without_limit(read)):
            read = _admitted(whole, gate, Mode.READONLY)
            member.accesses = reader.accesses(read)
        params = dict.fromkeys(read.placeholders)
        member.read = Admitted(read, read.bind(params), None, params)
    written = _note_writes(workload, statement, text, reader)
    if member.accesses or written or not workload.is_recorded:
        workload.members.append(member)
        workload.statements[position] = statement


def _seeks_expression(accesses: Sequence[Access]) -> bool:
    """A planner guesses that `lower(email) = $1` is true of many rows, and so that a LIMIT soon ends its scan."""
    return any(each.kind == "equal" and each.key.is_expression for access in accesses for each in access.filters)


def _admitted(sql: str, gate: Gate, mode: Mode) -> Statement:
    """The server's own mode does not matter, as no statement runs."""
    try:
        statement, *others = admit(sql, gate.connection.rules, mode, allow_multi=True, reads_only=False)
    except ModeTooLow:
        raise _other_kind() from None
    if others:
        raise Refused(f"The text holds {len(others) + 1} statements.", "Pass each as an item of its own.")
    return statement


def _other_kind() -> Refused:
    return Refused(
        "It does more than a plain SELECT, INSERT, UPDATE or DELETE.", "Pass the query that finds its rows instead."
    )


def _note_writes(workload: Workload, statement: Statement, text: Recorded, reader: Reader) -> bool:
    writes = [write for write in writes_of(statement) if not (write.doubtful or write.is_joined)]
    for write in writes:
        if not (table := reader.catalog.lookup(write.table[-2] if len(write.table) > 1 else None, write.table[-1])):
            raise reader.catalog.missing(write.table)
        columns = write.columns if list(write.events) == ["UPDATE"] else None
        workload.writes[table.key, columns] += min(text.rows, max((text.calls - 1) * _BULK_ROWS, 1))
    return bool(writes)


def unreadable(catalog: Catalog, table: Table) -> NotAvailable:
    return NotAvailable(f"The indexes of {catalog.sql_name(table)} could not be read.", "Try again if it is locked.")
