"""What is true of SQLite, whichever client library reaches it."""

import re
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from dbmcp.plugin import (
    DbmcpError,
    Details,
    InvalidArgument,
    LockTimeout,
    Mode,
    Query,
    Rows,
    SqlConnection,
    SqlError,
    Statement,
    Table,
    Timeout,
    Unavailable,
)
from dbmcp.plugin.objects import ObjectReader

from ..dbapi import scalar, stopped_by_lock
from . import catalog, inserts, sampling
from .rules import RULES

if TYPE_CHECKING:
    from dbmcp.plugin.changes import Changes
    from dbmcp.plugin.lineage import DefinitionsReader

__all__ = [
    "LAST_CHANGES",
    "MISSING_COLLATION",
    "RULES",
    "TOTAL_CHANGES",
    "SQLiteDialect",
    "error_meaning",
    "parameter",
    "read_only_lock",
]

LAST_CHANGES = "SELECT changes()"  # The rows that the last write changed itself.
TOTAL_CHANGES = "SELECT total_changes()"  # The rows changed on this connection, by triggers and cascades too.
MISSING_COLLATION = re.compile(r"no such collation sequence: (.+)")

# Result codes. An extended code holds its primary code in its lowest byte.
_BUSY, _READ_ONLY, _INTERRUPTED, _CORRUPT, _CANNOT_OPEN, _NOT_AUTHORIZED, _NOT_A_DATABASE = 5, 8, 9, 11, 14, 23, 26
_CONSTRAINT, _RAISED_BY_TRIGGER = 19, 1811
_MISSING = re.compile(r"no such (table|column): (.+)|table .+ has no column named (.+)")


class SQLiteDialect(SqlConnection):
    """The part of a connection that is plain SQL. A subclass adds the client library."""

    read_only_enforced_by = ("guard", "engine")

    _allowed = Mode.FULL  # What the connection's authorizer lets through, if it has one.

    def run_own(self, *statements: str) -> None:
        """DDL of the driver's own, which the authorizer must let through."""
        allowed, self._allowed = self._allowed, Mode.FULL
        try:
            for statement in statements:
                self.fetch(statement)
        finally:
            self._allowed = allowed

    def changes(self) -> "Changes":
        from .changes import RecordedChanges

        return RecordedChanges(self, self.run_own)

    def watched(
        self, statement: Statement, query: Query, running: AbstractContextManager[Rows]
    ) -> AbstractContextManager[Rows]:
        return inserts.watched(self, statement, query, running)

    def explain(self, query: Query, *, analyze: bool = False) -> str:
        """Each step is indented under its parent."""
        depths = {0: 0}
        lines = []
        for step, parent, _, detail in self.fetch(query.prefixed("EXPLAIN QUERY PLAN ")):
            depths[int(step)] = depth = depths.get(int(parent), 0) + 1
            lines.append("  " * (depth - 1) + detail)
        return "\n".join(lines)

    def search_path(self) -> Sequence[str]:
        """The temporary database, the main one, and then those that are attached."""
        return ["temp", *(row[1] for row in self.fetch("PRAGMA database_list") if row[1] != "temp")]

    def definitions_reader(self) -> "DefinitionsReader":
        from .lineage import SQLiteDefinitions

        return SQLiteDefinitions(self)

    def tables(self) -> list[Table]:
        return catalog.tables(self)

    def details(self, table: Table) -> Details:
        return catalog.details(self, table)

    def object_reader(self) -> ObjectReader:
        from .objects import SQLiteObjects

        return SQLiteObjects(self)

    def catalog_version(self, *, names_only: bool) -> Hashable:
        return catalog.version(self)

    def row_estimates(self) -> dict[tuple[str, str], int]:
        return catalog.row_estimates(self)

    def spread_sample(self, table: Table, select_list: str, rows: int) -> str | None:
        return sampling.spread_sample(self, table, select_list, rows)


def parameter(value: Any) -> Any:
    """SQLite has no decimals, and reads one in SQL as a float too. As text, it would be greater than every number."""
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise InvalidArgument("An integer parameter is beyond SQLite's 64 bits.", "Pass it as a string.")
    if isinstance(value, Decimal):
        is_integer = value.as_tuple().exponent == 0 and abs(value) < 2**63
        if not is_integer and inserts.loses_digits(value):
            raise inserts.digits_would_be_lost(value, "A parameter")
        return int(value) if is_integer else float(value)
    return scalar(value)


def read_only_lock(read_only: bool) -> str:
    """The statement that sets or lifts the lock. It lasts beyond the transaction."""
    return f"PRAGMA query_only = {read_only}"


def error_meaning(code: int, message: str) -> DbmcpError:
    """What an error means, from its primary or its extended result code."""
    primary = code & 0xFF
    if primary in (_NOT_AUTHORIZED, _READ_ONLY):
        return stopped_by_lock(message)
    if primary == _BUSY:
        return LockTimeout(f"The statement was stopped: {message}.")
    if primary == _INTERRUPTED:
        return Timeout(f"The statement was stopped: {message}.")
    if primary in (_NOT_A_DATABASE, _CANNOT_OPEN, _CORRUPT):
        return Unavailable(f"The file cannot be read as a SQLite database: {message}.", "Check the path.")
    error = SqlError(message)
    if MISSING_COLLATION.fullmatch(message):
        error.hint = "Only the file's own application has it. Compare with COLLATE BINARY, or write NOT INDEXED."
    if not _is_raised_by_trigger(code, message):  # A trigger's RAISE may quote a row; SQLite's own messages do not.
        error.without_values = message
    if missing := _MISSING.match(message):
        error.missing = ("table" if missing[1] == "table" else "column", missing[2] or missing[3])
    return error


def _is_raised_by_trigger(code: int, message: str) -> bool:
    if code == _CONSTRAINT:  # The client gives no extended codes, so only the wording tells.
        return not re.match(r"[A-Z ]+ constraint failed", message)
    return code == _RAISED_BY_TRIGGER
