"""The database of query_results: DuckDB over some kept results, and over the data files in some folders."""

from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

from dbmcp.plugin import Mode, SqlConnection, SqlDriver, Target

from ..duckdb.rules import RULES


class Workspace(SqlDriver):
    """No connection string leads to it. Each connection is a new database in memory, for one call."""

    id = "Results"
    dialect = "DuckDB"  # For the tool's description and its hints.
    title = "DuckDB, over kept results"
    libraries = ("duckdb", "pyarrow")
    extra = "duckdb"  # Which installs them.
    rules = RULES
    install = "pip install 'dbmcp[files]'"
    lists_every_column = False
    why_read_only = "Results and data files can only be read."

    def __init__(self, tables: Mapping[str, Any], folders: Sequence[Path]) -> None:
        """`tables` are pyarrow's."""
        super().__init__(Target("url", "results"), trusted=True)
        self._tables = tables
        self._folders = tuple(folders)

    @staticmethod
    def native(texts: Any, type_name: str) -> Any:
        """A column of Arrow's texts, in DuckDB's own type where that holds each value exactly."""
        from .intervals import as_intervals
        from .money import as_amounts

        convert = {"interval": as_intervals, "money": as_amounts}.get(type_name)
        return convert(texts) if convert else texts

    def catalog_stamp(self) -> Hashable:
        return None

    def connect(self, mode: Mode, timeout_ms: int) -> SqlConnection:
        if self._folders:
            from .with_files import ResultsAndFiles, folders_at

            return ResultsAndFiles(self._tables, folders_at(self._folders, self.lists_every_column))
        from .connection import ResultsConnection

        return ResultsConnection(self._tables)
