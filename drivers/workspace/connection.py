"""A DuckDB database in memory that has a view of each result, and can reach no file."""

from collections.abc import Mapping
from typing import Any

import duckdb

from dbmcp.plugin import Column, DbmcpError, Details, Mode, Refused, ScratchFolder, ServerInfo, Table

from ..duckdb import catalog
from ..duckdb.opening import Reach, open_database
from ..duckdb.rules import RULES
from ..duckdb.statements import DuckDBStatements

SCHEMA = "main"
# A larger sort or join goes on in the scratch folder.
LIMITS = {"memory_limit": "2GB", "max_temp_directory_size": "20GB"}
_NO_OTHER_FILES = "Name a result, or a data file of --data-dirs as a table of the schema files."


class ResultsConnection(DuckDBStatements):
    rules = RULES

    def __init__(self, tables: Mapping[str, Any]) -> None:
        self._mode, self._reading = Mode.READONLY, True
        self._results = tables
        self._spill = ScratchFolder()
        self.raw = open_database(None, Mode.READONLY, {**LIMITS, "temp_directory": self._spill.name}, Reach(), 0)
        register(self.raw, tables)

    def begin(self, *, read_only: bool, timeout_ms: int) -> None:
        """No statement but a query is run, and the results never change."""

    def commit(self) -> None:
        raise Refused("Results are read-only.")

    def rollback(self) -> None:
        self._relation = None

    def reset(self, wrote: bool) -> bool:
        return False

    def info(self) -> ServerInfo:
        return ServerInfo(duckdb.__version__, "memory", (SCHEMA,))

    def tables(self) -> list[Table]:
        return result_tables(self.raw, self._results)

    def details(self, table: Table) -> Details:
        return Details(row_estimate=len(self._results[table.name]))

    def translate(self, error: Exception) -> DbmcpError | None:
        return refusal_of_other_files(error) or super().translate(error)

    def close(self) -> None:
        self.raw.close()
        self._spill.cleanup()


def refusal_of_other_files(error: Exception) -> Refused | None:
    if isinstance(error, duckdb.PermissionException):
        return Refused("query_results reaches no other file, and no other host.", _NO_OTHER_FILES)
    return None


def register(database: duckdb.DuckDBPyConnection, tables: Mapping[str, Any]) -> None:
    for name, table in tables.items():
        database.register(name, table)


def result_tables(database: duckdb.DuckDBPyConnection, names: Mapping[str, Any]) -> list[Table]:
    tables = []
    for name in names:
        view = database.table(name)
        kinds = [catalog.type_name(str(kind)) for kind in view.types]
        tables.append(Table(SCHEMA, name, columns=list(map(Column, view.columns, kinds))))
    return tables
