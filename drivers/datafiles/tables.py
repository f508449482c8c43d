"""Names the tables of a folder's files."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from dbmcp.plugin import Table

from .datafile import DataFile
from .entry import Entry
from .folder import Folder, base_names, unused
from .formats import WORKBOOKS
from .sheet import Sheet, Unreadable

SCHEMA = "main"


class FileTable(NamedTuple):
    name: str
    entry: Entry
    file: DataFile
    outline: Sheet

    def loaded(self, database: DuckDBPyConnection, *, proved: bool) -> Sheet:
        """Raises Unreadable."""
        sheets = self.file.loaded(database, proved=proved)
        sheet = next((each for each in sheets if each.name == self.outline.name), sheets[0])
        if sheet.problem:  # A copy, as the core writes into the errors that it is given.
            raise Unreadable(sheet.problem.message, sheet.problem.hint)
        return sheet

    def other_names(self) -> list[str]:
        """What it would be called if a sheet or a file of the same stem came or went."""
        stem = self.entry.stem
        names = [f"{stem}_{self.outline.name}", stem] if self.outline.name else [stem]
        return [name for name in names if name != self.name]


class FileTables:
    def __init__(
        self, folder: Folder, entries: list[Entry], database: DuckDBPyConnection, check_in: Callable[[], None]
    ) -> None:
        """`check_in` is called before each file is read, and raises to stop the work."""
        self._folder, self._database, self._check_in = folder, database, check_in
        self._bases = base_names(entries)

    def listed(self) -> Iterator[FileTable]:
        return self._of(self._bases, lambda file: file.outline(self._database))

    def find(self, name: str) -> FileTable | None:
        """Opens only the files that could give a table that name."""
        wanted = name.lower()
        entries = [entry for entry, base in self._bases.items() if base.lower() == wanted] or [
            entry
            for entry, base in self._bases.items()
            if entry.suffix in WORKBOOKS and wanted.startswith(f"{base.lower()}_")
        ]
        tables = self._of(entries, lambda file: file.loaded(self._database))
        return next((table for table in tables if table.name.lower() == wanted), None)

    def _of(self, entries: Iterable[Entry], read: Callable[[DataFile], list[Sheet]]) -> Iterator[FileTable]:
        taken = {base.lower() for base in self._bases.values()}
        for entry in entries:
            self._check_in()
            file, base = self._folder.file(entry), self._bases[entry]
            sheets = read(file)
            for sheet in sheets:
                name = unused(f"{base}_{sheet.name.strip()}", taken) if len(sheets) > 1 else base
                yield FileTable(name, entry, file, sheet)

    def catalog(self) -> list[Table]:
        """A table has its other names as unlisted parents, so that a new file or sheet cannot free it from a policy."""
        found = list(self.listed())
        tables = {each.name.lower(): _table(each) for each in found}
        for each in found:
            table = tables[each.name.lower()]
            named = (tables.setdefault(name.lower(), Table(SCHEMA, name, listed=False)) for name in each.other_names())
            if parents := [parent for parent in named if not parent.listed]:
                table.parents = [parent.key for parent in parents]
            for parent in parents:
                parent.columns = list(dict.fromkeys([*parent.columns, *table.columns]))
        return list(tables.values())


def _table(table: FileTable) -> Table:
    if problem := table.outline.problem:
        return Table(SCHEMA, table.name, "unreadable", str(problem))
    return Table(SCHEMA, table.name, columns=table.outline.columns())
