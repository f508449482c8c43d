"""The results beside the data files of some folders, which are the tables of the schema `files`."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import duckdb

from dbmcp.plugin import DbmcpError, ServerInfo, Table

from ..datafiles.choices import Choices
from ..datafiles.connection import FilesConnection
from ..datafiles.entry import Entry
from ..datafiles.folder import Folder
from .connection import LIMITS, SCHEMA, refusal_of_other_files, register, result_tables

_FILES = "files"


class _Folders(Folder):
    """Several folders as one. Files that share a name are told apart as they are within a folder."""

    def __init__(self, paths: tuple[Path, ...], lists_every_column: bool) -> None:
        choices = Choices()
        super().__init__(paths[0], choices, lists_every_column=lists_every_column)
        self._each = [Folder(path, choices, lists_every_column=lists_every_column) for path in paths]

    def entries(self) -> list[Entry]:
        return sorted({entry for folder in self._each for entry in folder.entries()})


folders_at = cache(_Folders)  # What was learnt of a file lasts from call to call.


class ResultsAndFiles(FilesConnection):
    limits = LIMITS

    def __init__(self, tables: Mapping[str, Any], folders: Folder) -> None:
        self._results = tables
        super().__init__(folders)

    def _open(self) -> duckdb.DuckDBPyConnection:
        database = super()._open()
        database.execute(f"CREATE SCHEMA {_FILES}; USE {_FILES}")
        register(database, self._results)
        return database

    def reset(self, wrote: bool) -> bool:
        return False

    def info(self) -> ServerInfo:
        return ServerInfo(duckdb.__version__, "memory", (SCHEMA, _FILES))

    def tables(self) -> list[Table]:
        files = self._tables.catalog()
        for table in files:
            table.schema = _FILES
            table.parents = [(_FILES, name) for _, name in table.parents]
        return [*result_tables(self.raw, self._results), *files]

    def translate(self, error: Exception) -> DbmcpError | None:
        return refusal_of_other_files(error) or super().translate(error)
