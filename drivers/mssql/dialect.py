"""What is true of SQL Server, whichever client library reaches it.

It has no read-only transactions, and so no lock: a read is always rolled back. Its time limit is the client's.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from dbmcp.plugin import (
    ConnectionLost,
    DbmcpError,
    Details,
    LockTimeout,
    Mode,
    Query,
    Rows,
    Rules,
    ServerInfo,
    SqlConnection,
    SqlError,
    Table,
)
from dbmcp.plugin.objects import ObjectReader

from ..dbapi import conflict, server_is_read_only
from . import catalog, privileges
from .parameters import LONG_LISTS
from .reports import PROCEDURES
from .rules import EXACT_RULES, RULES

if TYPE_CHECKING:
    from dbmcp.plugin.lineage import DefinitionsReader

__all__ = [
    "COUNT_ROWS",
    "EXACT_RULES",
    "PLANS_OFF",
    "PLANS_ON",
    "RULES",
    "SQLServerDialect",
    "calls_procedure",
    "error_meaning",
    "plan_text",
    "scoped",
    "terminated",
]

COUNT_ROWS = "SET NOCOUNT OFF"  # A server's default may hide the row counts.
# Between these two, the server answers each statement with its plan and runs none.
PLANS_ON, PLANS_OFF = "SET SHOWPLAN_ALL ON", "SET SHOWPLAN_ALL OFF"

_INFO = "SELECT CAST(SERVERPROPERTY('ProductVersion') AS nvarchar(128)), DB_NAME(), SCHEMA_NAME()"
_IGNORES_CASE = "SELECT COUNT(*) FROM sys.schemas WHERE name = 'DBO'"

_LOST = (596, 6005, 40197, 40613)
_LOCK_WAIT = 1222
_READ_ONLY = 3906
# A deadlock, a scan that lost its place, and the conflicts of snapshots and of memory-optimized tables.
_CONFLICTS = (1205, 601, 3960, 3961, 41301, 41302, 41305, 41325)
_MISSING_TABLE = 208
_MISSING_COLUMN = (207, 4104)
_DUPLICATE_KEY = (2601, 2627)
# Errors whose message names objects and never a row's values.
_WITHOUT_VALUES = (102, 156, 207, 208, 209, 213, 229, 230, 262, 515, 544, 547, 4104, 8120, 8134, 8152)
_HINTS = {
    102: "T-SQL has TOP (n), or OFFSET and FETCH, for LIMIT. The statement may also have a mistake.",
    262: "The login lacks a permission. A plan needs GRANT SHOWPLAN.",
    8003: LONG_LISTS,
}


class SQLServerDialect(SqlConnection):
    """The part of a connection that is plain SQL. A subclass adds the client library."""

    lock_wait_ms: int = 0

    @contextmanager
    def transaction(self, *, read_only: bool, timeout_ms: int) -> Iterator[None]:
        with super().transaction(read_only=read_only, timeout_ms=timeout_ms):
            if read_only or not self.lock_wait_ms:
                yield
                return
            before = max((int(row[0]) for row in self.fetch("SELECT @@LOCK_TIMEOUT")), default=-1)  # -1 is no limit.
            self.fetch(f"SET LOCK_TIMEOUT {self.lock_wait_ms if before < 0 else min(before, self.lock_wait_ms)}")
            try:
                yield
            finally:
                with suppress(Exception):  # The connection is lost, and the write's own outcome says more.
                    self.fetch(f"SET LOCK_TIMEOUT {before}")

    def session_rules(self) -> Rules:
        """The guard's rules for this database, whose collation says whether letter case counts in a name."""
        return RULES if self.fetch(_IGNORES_CASE)[0][0] else EXACT_RULES

    def info(self) -> ServerInfo:
        version, database, schema = self.fetch(_INFO)[0]
        return ServerInfo(version, database, list(dict.fromkeys([schema or "dbo", "dbo"])))

    def definitions_reader(self) -> "DefinitionsReader":
        from .lineage import SQLServerDefinitions

        return SQLServerDefinitions(self)

    def tables(self) -> list[Table]:
        return catalog.tables(self)

    def details(self, table: Table) -> Details:
        return catalog.details(self, table)

    def object_reader(self) -> ObjectReader:
        from .objects import SQLServerObjects

        return SQLServerObjects(self)

    def excess_privileges(self, mode: Mode) -> list[str]:
        return privileges.excess(self, mode)

    def tighter_login(self, mode: Mode) -> list[str]:
        return privileges.grants(mode)


def terminated(query: Query) -> Query:
    """A MERGE must end in the semicolon that the guard takes off."""
    merges = any(re.search(r"(?i)\bmerge\b", part) for part in query.parts)
    return query.then(Query.of(";")) if merges and not query.parts[-1].endswith(";") else query


def scoped(query: Query) -> Query:
    """A script whose SETs end with it. They outlast a plain batch, but not one that has a parameter."""
    if query.slots or not re.match(r"(?is)(?=set|declare).*?\bset\b(?!\s*@)", query.parts[0]):
        return query
    return Query(["DECLARE @dbmcp_scope int =", ";"], [0], [0]).then(query)


def calls_procedure(query: Query) -> bool:
    """Whether a read may be a call of one of the server's own reports, which give several result sets."""
    return bool(re.search(rf"(?i)\b{PROCEDURES}\b", query.parts[0]))


def plan_text(plan: Rows) -> str:
    """The answer to a statement after PLANS_ON, as a line for each step with its estimated rows."""
    names = [column.name for column in plan.columns]
    steps = [dict(zip(names, row, strict=True)) for row in plan.rows]
    lines = []
    for step in steps[1:] or steps:  # The first is the statement itself.
        line, rows = step["StmtText"].rstrip(), step["EstimateRows"]
        lines.append(line if rows is None else f"{line} rows={rows:g}")
    return "\n".join(lines)


def error_meaning(number: int, message: str) -> DbmcpError:
    """What an error of the server means, from its number."""
    if number in _LOST:
        return ConnectionLost(message)
    if number == _LOCK_WAIT:
        return LockTimeout(f"The statement was stopped: {message}")
    if number == _READ_ONLY:
        return server_is_read_only(message)
    error = conflict(message) if number in _CONFLICTS else SqlError(message, _HINTS.get(number, ""))
    if number in _DUPLICATE_KEY:
        before, value_follows, _ = message.partition(" The duplicate key value is")
        error.without_values = before if value_follows else "A key would be duplicated."
    elif number in _WITHOUT_VALUES or number in _CONFLICTS:
        error.without_values = message
    if number in (_MISSING_TABLE, *_MISSING_COLUMN) and (name := re.search(r"""(['"])(.+)\1""", message)):
        error.missing = ("table" if number == _MISSING_TABLE else "column", name[2])
    return error
