"""What is true of Oracle, whichever client library reaches it. Its time limit is the client's."""

import re
from typing import TYPE_CHECKING

from dbmcp.plugin import ConnectionLost, DbmcpError, Details, Mode, Query, SqlConnection, SqlError, Table, Timeout
from dbmcp.plugin.objects import ObjectReader

from ..dbapi import conflict, server_is_read_only, stopped_by_lock
from . import catalog, privileges
from .rules import RULES

if TYPE_CHECKING:
    from dbmcp.plugin.changes import Changes
    from dbmcp.plugin.lineage import DefinitionsReader

__all__ = [
    "DEFINITION_CHANGED",
    "RULES",
    "RUN_TEXT",
    "SHOW_PLAN",
    "OracleDialect",
    "database_and_schema",
    "error_meaning",
    "explained_query",
    "is_query",
    "name_at",
    "opening_statement",
    "require_query",
]

# EXPLAIN PLAN goes through this block, as there its placeholders need no values.
RUN_TEXT = "BEGIN EXECUTE IMMEDIATE :text; END;"
SHOW_PLAN = "SELECT plan_table_output FROM TABLE(sys.dbms_xplan.display())"
_DATABASE_AND_SCHEMA = """
    SELECT sys_context('USERENV', 'DB_NAME'), sys_context('USERENV', 'CURRENT_SCHEMA') FROM sys.dual
"""
_QUERY = re.compile(r"(?i)\s*(\(|(select|with|values|table|show|desc|describe)\b)")
_EXPLAIN = re.compile(r"(?i)\s*explain\s+plan\s+for\b")

# A code that begins with DPY is python-oracledb's own.
DEFINITION_CHANGED = "ORA-01466"  # For a few seconds after DDL on a table, a read-only transaction cannot read it.
_LOST = ("DPY-1001", "DPY-4011", "DPY-4033")
_STOPPED = ("DPY-4024", "ORA-01013", "ORA-00054", "ORA-30006", "ORA-00040")
_READ_ONLY = ("ORA-01456", "ORA-14551", "ORA-14552")
_READ_ONLY_SERVER = ("ORA-16000", "ORA-16397")
# A deadlock on rows or on objects, a serializable transaction that lost, and a standby that lags.
_CONFLICTS = ("ORA-00060", "ORA-04020", "ORA-08177", "ORA-03172")
# Their first line names objects and quotes no row. Oracle 23 adds lines that do.
_WITHOUT_VALUES = frozenset(
    f"ORA-{number:05}"
    for number in (1, 904, 918, 933, 936, 942, 947, 979, 1031, 1400, 1407, 1476, 2290, 2291, 2292, 12899)
)
_DATES = "Write a date as DATE '2024-01-31', or as TO_DATE(:day, 'YYYY-MM-DD')."
_LIMIT = "Oracle has FETCH FIRST n ROWS ONLY for LIMIT, and no AS before a table's alias."
_HINTS = {
    "ORA-00900": "SHOW and DESCRIBE belong to SQL*Plus: use describe_table. A procedure runs as BEGIN name; END;",
    "ORA-00923": "Before Oracle 23, a query needs a table: add FROM dual.",
    # Oracle 23 split the first into the others, each of which names the word that it did not expect.
    **dict.fromkeys(("ORA-00933", "ORA-03047", "ORA-03048", "ORA-03049"), _LIMIT),
    "ORA-01795": "Pass a long list as one parameter: IN (SELECT v FROM JSON_TABLE(:ids, '$[*]' COLUMNS v PATH '$')).",
    "ORA-01843": _DATES,
    "ORA-01858": _DATES,
    "ORA-01861": _DATES,
}


class OracleDialect(SqlConnection):
    """The part of a connection that is plain SQL. A subclass adds the client library."""

    rules = RULES

    def definitions_reader(self) -> "DefinitionsReader":
        from .lineage import OracleDefinitions

        return OracleDefinitions(self)

    def tables(self) -> list[Table]:
        return catalog.tables(self)

    def details(self, table: Table) -> Details:
        return catalog.details(self, table)

    def object_reader(self) -> ObjectReader:
        from .objects import OracleObjects

        return OracleObjects(self)

    def changes(self) -> "Changes":
        from .writes import OracleChanges

        return OracleChanges(self)

    def excess_privileges(self, mode: Mode) -> list[str]:
        return privileges.excess(self, mode)


def opening_statement(read_only: bool) -> str:
    """Begins a transaction, with or without the read-only lock. `require_query` is the other half of that lock."""
    return f"SET TRANSACTION {'READ ONLY' if read_only else 'READ WRITE'}"


def require_query(query: Query) -> None:
    """Refuses any other statement in a read-only transaction, as DDL would get past that by committing it first."""
    if not is_query(query.parts[0]):
        raise stopped_by_lock("only a query runs in a read-only transaction.")


def is_query(sql: str) -> bool:
    """Whether a statement begins as a query does."""
    return bool(_QUERY.match(sql))


def explained_query(query: Query) -> Query | None:
    """What follows EXPLAIN PLAN FOR; None for any other statement."""
    if found := _EXPLAIN.match(query.parts[0]):
        return Query((query.parts[0][found.end() :], *query.parts[1:]), query.slots, query.values)
    return None


def database_and_schema(connection: SqlConnection) -> tuple[str, str]:
    """The database's name, and the schema in which an unqualified name is looked for."""
    database, schema = connection.fetch(_DATABASE_AND_SCHEMA)[0]
    return database, schema


def error_meaning(code: str, text: str, name_at_fault: str = "") -> DbmcpError:
    """What an error means. `name_at_fault` is what the statement holds at the error's position."""
    lines = [line for line in text.splitlines() if line and not line.startswith("Help: ")]
    message = " ".join(lines)
    if code in _LOST:
        return ConnectionLost(message)
    if code in _STOPPED:
        return Timeout(f"The statement was stopped: {message}")
    if code in _READ_ONLY:
        return stopped_by_lock(message)
    if code in _READ_ONLY_SERVER:
        return server_is_read_only(message)
    error = conflict(message) if code in _CONFLICTS else SqlError(message, _HINTS.get(code, ""))
    if code in _WITHOUT_VALUES or code in _CONFLICTS:
        error.without_values = lines[0]
    quoted = re.search(r'"[^"]+"(?:\."[^"]+")*', message)
    if code in ("ORA-00942", "ORA-00904") and (name := quoted[0] if quoted else name_at_fault):
        error.missing = ("table" if code == "ORA-00942" else "column", name)
    return error


def name_at(sql: str, offset: int) -> str:
    """Before Oracle 23, ORA-00942 does not name the table, but gives its place in bytes."""
    found = re.match(r'"[^"]+"|[\w$#]+', sql.encode()[offset:].decode(errors="ignore"))
    return found[0] if found and offset else ""
