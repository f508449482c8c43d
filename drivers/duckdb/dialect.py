"""What is true of DuckDB, whichever client library reaches it."""

import re
from typing import TYPE_CHECKING

from dbmcp.plugin import Details, Query, ServerInfo, SqlConnection, SqlError, Table
from dbmcp.plugin.objects import ObjectReader

from . import catalog
from .plans import plan_text
from .rules import RULES

if TYPE_CHECKING:
    from dbmcp.plugin.changes import Changes
    from dbmcp.plugin.lineage import DefinitionsReader

__all__ = [
    "CURRENT_SCHEMA",
    "EXTERNAL_ACCESS",
    "FIXED_TIME_ZONE",
    "LOCK_SETTINGS",
    "OUTSIDE_ACCESS",
    "RULES",
    "DuckDBDialect",
    "error_before_rows",
    "error_in_rows",
    "is_conflict",
    "is_file_locked",
    "is_pivot_with_parameters",
    "is_shut_out",
    "is_stopped_by_lock",
    "opening_statement",
    "without_suggestions",
]

# This setting is off in readonly and readwrite, as the guard cannot tell FROM 'a.csv' from a table.
EXTERNAL_ACCESS = "enable_external_access"
# All the settings that reach beyond the database's file, for a client that can give them before it opens the file.
OUTSIDE_ACCESS = (
    EXTERNAL_ACCESS,
    "autoinstall_known_extensions",
    "autoload_known_extensions",
    "allow_persistent_secrets",
)
LOCK_SETTINGS = "SET lock_configuration = true"
# Both would otherwise come from the process's environment.
FIXED_TIME_ZONE = "SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'"
CURRENT_SCHEMA = "SELECT current_schema()"

_FILE_LOCKED = re.compile(r"Could not set lock on file|already open in|used by another process")
_READ_ONLY = re.compile(r"(TransactionContext|Invalid Input) Error: Cannot (write to|execute) .* read-only mode")
_CONFLICT = re.compile(
    r"TransactionContext Error: (Failed to commit: )?((Catalog )?write-write c|Transaction c|C)onflict"
)
_MISSING_TABLE = re.compile(r'Table with name "?(.+?)"? does not exist')
_MISSING_COLUMN = re.compile(
    r'Referenced (?:update )?column "?(.+?)"? (?:was )?not found|does not have a column (?:named|with name) "(.+?)"'
)
_SUGGESTIONS = re.compile(r"\n+(Did you mean|Candidate bindings|Candidate tables).*")


class DuckDBDialect(SqlConnection):
    """The part of a connection that is plain SQL. A subclass adds the client library."""

    measures_plans = True
    rules = RULES

    def changes(self) -> "Changes":
        from .writes import DuckDBChanges

        return DuckDBChanges()

    def explain(self, query: Query, *, analyze: bool = False) -> str:
        return plan_text(self, query, analyze=analyze)

    def info(self) -> ServerInfo:
        version, database, schemas = self.fetch("SELECT version(), current_database(), current_schemas(false)")[0]
        search_path = list(dict.fromkeys(["temp", *schemas, "main"]))
        return ServerInfo(version.removeprefix("v"), database, search_path, catalog.schema_comments(self))

    def definitions_reader(self) -> "DefinitionsReader":
        from .lineage import DuckDBDefinitions

        return DuckDBDefinitions(self)

    def tables(self) -> list[Table]:
        return catalog.tables(self)

    def details(self, table: Table) -> Details:
        return catalog.details(self, table)

    def row_estimates(self) -> dict[tuple[str, str], int]:
        return catalog.row_estimates(self)

    def object_reader(self) -> ObjectReader:
        from .objects import DuckDBObjects

        return DuckDBObjects(self)

    def spread_sample(self, table: Table, select_list: str, rows: int) -> str | None:
        """Given a number of rows, the system method takes single rows from every part of the table."""
        if table.type != "table" or (catalog.row_estimate(self, table) or 0) <= rows:
            return None
        name = ".".join(map(RULES.quote, table.key))
        return f"SELECT {select_list} FROM {name} TABLESAMPLE system({rows} ROWS) REPEATABLE (1) LIMIT {rows}"


def opening_statement(read_only: bool) -> str:
    """Begins a transaction, with or without the read-only lock. DuckDB has no time limit: a client interrupts it."""
    return "BEGIN TRANSACTION READ ONLY" if read_only else "BEGIN"


def is_file_locked(message: str) -> bool:
    """Whether the file could not be opened because another program holds it."""
    return bool(_FILE_LOCKED.search(message))


def is_conflict(message: str) -> bool:
    """Whether a write lost to another transaction that changed the same rows or the same table."""
    return bool(_CONFLICT.match(message))


def is_pivot_with_parameters(message: str) -> bool:
    """Whether a PIVOT without IN was given parameters. The engine runs it as two statements."""
    return "statement that expands into several" in message or "cannot have parameters in their source" in message


def is_shut_out(message: str) -> bool:
    """Whether the settings of OUTSIDE_ACCESS, or their lock, stopped a statement."""
    return message.startswith("Permission Error") or "the configuration has been locked" in message


def is_stopped_by_lock(message: str) -> bool:
    """Whether a read-only transaction or a read-only file stopped a write."""
    return bool(_READ_ONLY.match(message))


def without_suggestions(message: str) -> str:
    """An error's message without the names that the engine suggests, as it knows nothing of hidden tables."""
    return _SUGGESTIONS.sub("", message).strip()


def error_before_rows(message: str) -> SqlError:
    """What an error of the parser, the binder or the catalog means. No row has been read, so it quotes none."""
    error = SqlError(message, without_values=message)
    if found := _MISSING_TABLE.search(message):
        error.missing = ("table", found[1])
    elif found := _MISSING_COLUMN.search(message):
        error.missing = ("column", found[1] or found[2])
    return error


def error_in_rows(message: str) -> SqlError:
    """What an error of a running statement means. It may quote a row, so only a failed constraint can be named."""
    error = SqlError(message)
    if re.match(r"Constraint Error: (NOT NULL|CHECK) constraint failed", message):
        error.without_values = message
    elif found := re.search(r"(?i)violates (primary key|unique|foreign key) constraint", message):
        error.without_values = f"The write violates a {found[1].lower()} constraint."
    return error
