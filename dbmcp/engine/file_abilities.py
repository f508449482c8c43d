"""What the core knows of data files, and of a driver that serves them as tables."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from pathlib import Path

# In a source's folder these are tables, under its policy, and so are never served as plain files too.
_TEXT_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson")
DATA_SUFFIXES = (
    *_TEXT_SUFFIXES,
    *(f"{suffix}.gz" for suffix in _TEXT_SUFFIXES),
    *(".parquet", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
)


def folders_serving(path: Path) -> list[Path]:
    """The folders that would have this file as a table, or as a part of one, if they were sources."""
    name = path.name.lower()
    if not name.endswith(DATA_SUFFIXES):
        return []
    folders = [path.parent]
    if name.endswith(".parquet"):
        while "=" in folders[-1].name:  # A partition, such as year=2020.
            folders.append(folders[-1].parent)
        if len(folders) > 1 or folders[0].name.lower().endswith(".parquet"):
            folders.append(folders[-1].parent)
    return folders


class ServesFiles(ABC):
    """A driver whose tables are files, which it never writes and which others may change at any time."""

    why_read_only: str  # The hint of a refusal that no mode would lift.
    lists_every_column: bool  # Set before any use. A mask needs even the columns that only a file's last rows have.

    @abstractmethod
    def catalog_stamp(self) -> Hashable:
        """Differs whenever the catalog would. It takes no connection, and is asked before each use of the catalog."""

    @abstractmethod
    def files_left_out(self) -> dict[str, int]:
        """How many of its folder's items give no table, by kind, such as .pdf or folders."""
