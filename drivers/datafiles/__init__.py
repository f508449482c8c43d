"""CSV, JSON, Parquet and Excel files as tables, which DuckDB queries."""

import os
from collections.abc import Hashable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from dbmcp.plugin import InvalidArgument, Mode, Refused, ServesFiles, SqlConnection, Target, Unavailable

from ..duckdb import sharing
from ..duckdb.rules import RULES
from ..files import FileDriver
from ..files import header as first_bytes  # Here, `header` is a module.
from .choices import OPTION_NAMES, choices_in
from .formats import OTHER_SUFFIXES, SUFFIXES, refuse_other_format, suffix_of

if TYPE_CHECKING:
    from .folder import Folder


class Files(FileDriver, ServesFiles):
    """The driver for the path of a data file, or of a folder of them."""

    id = "Files"
    title = "DuckDB, over data files"
    schemes = ("files",)
    rules = RULES
    safe_options = OPTION_NAMES
    install = "pip install 'dbmcp[files]'"
    lists_every_column = False
    why_read_only = "A source of files is read-only in every mode, and its SQL reaches only the listed tables."

    def __init__(self, target: Target, *, trusted: bool) -> None:
        super().__init__(target, trusted=trusted)
        self._choices = choices_in(target)
        if not self.file.is_dir():
            refuse_other_format(self.file.name)
        if not trusted and any(part.startswith(".") for part in Path(os.path.realpath(self.file)).parts):
            raise Refused(
                "The connect tool may not open a hidden file or folder, where programs keep their credentials as JSON.",
                "Start the server with --conn for it.",
            )

    @classmethod
    def claims(cls, target: Target) -> bool:
        if target.form != "path":
            return super().claims(target)
        path = target.database
        if path.lower().endswith((*SUFFIXES, "/")) or os.path.isdir(os.path.expanduser(path)):
            return True
        return path.lower().endswith(OTHER_SUFFIXES) and not _is_database(path)

    @property
    def file(self) -> Path:
        return Path(os.path.expanduser(self.target.database)).absolute()

    @cached_property
    def _folder(self) -> "Folder":
        from .folder import Folder

        return Folder(self.file, self._choices, lists_every_column=self.lists_every_column)

    def catalog_stamp(self) -> Hashable:
        return self._folder.stamp()

    def files_left_out(self) -> dict[str, int]:
        return self._folder.left_out()

    def connect(self, mode: Mode, timeout_ms: int) -> SqlConnection:
        from .connection import FilesConnection

        if not os.path.exists(self.file):
            place = "that path" if self.target.doubtful_path else self.file
            raise Unavailable(f"There is no file or folder at {place}.", "Check the path.")
        if not self.file.is_dir() and not (self.file.is_file() and suffix_of(self.file.name)):
            raise InvalidArgument(f"The path must be a folder, or a file that ends in one of {', '.join(SUFFIXES)}.")
        return FilesConnection(self._folder)


def _is_database(path: str) -> bool:
    """A SQLite or DuckDB file may have any name."""
    # Reading the header of a file that this process has open would release its lock.
    if sharing.is_open(path):
        return True
    start = first_bytes(path)
    return start.startswith(b"SQLite format") or start[8:12] == b"DUCK"
