"""The files that a path serves at this moment."""

import os
import re
import stat
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from .choices import Choices
from .entry import Entry
from .formats import PARQUET, RECORDS, format_of, suffix_of

if TYPE_CHECKING:
    from .datafile import DataFile

_HIDDEN = (".", "~$")  # The second begins the lock file of an open workbook.
_UNFINISHED = "_"  # Begins Spark's and Hive's own files, such as _temporary and _SUCCESS.
_NOT_TEXT = re.compile("[\ud800-\udfff]")
_KINDS_NAMED = 8


class Folder:
    """A folder, or a single file."""

    def __init__(self, path: Path, choices: Choices, *, lists_every_column: bool) -> None:
        self._lists_every_column = lists_every_column
        self.path = path
        self._choices = choices
        self._files: dict[Entry, DataFile] = {}

    def entries(self) -> list[Entry]:
        """Raises OSError if the path cannot be read."""
        if not self.path.is_dir():
            return [_entry(str(self.path), self.path.stat())]
        items = _visible(str(self.path))
        entries = []
        if whole := _parted_table(str(self.path), items):
            entries.append(whole)
        if not _is_parquet_folder(str(self.path)):
            entries += filter(None, map(self._served, items))
        return sorted(entries)

    def _served(self, item: os.DirEntry[str]) -> Entry | None:
        with suppress(OSError):  # It has just been removed, or is a folder that may not be listed.
            if item.is_dir(follow_symlinks=False):
                return None if _is_partition(item) else _parted_table(item.path, _visible(item.path))
            if suffix_of(item.name) and (not item.is_symlink() or self._leads_to_neighbour(item.path)):
                status = item.stat()
                return _entry(item.path, status) if stat.S_ISREG(status.st_mode) else None
        return None

    def _leads_to_neighbour(self, link: str) -> bool:
        folder, name = os.path.split(os.path.realpath(link))
        return folder == os.path.realpath(self.path) and bool(suffix_of(name)) and _is_visible(name)

    def left_out(self) -> dict[str, int]:
        """How many of the folder's items give no table, by kind. Hidden ones are not counted."""
        try:
            items = _visible(str(self.path))
            files = [file for entry in self.entries() for file in entry.files]
        except OSError:
            return {}
        served = {Path(file).relative_to(self.path).parts[0] for file in files}
        kinds = Counter(_kind(item) for item in items if item.name not in served)
        named = dict(kinds.most_common(_KINDS_NAMED))
        if others := kinds.total() - sum(named.values()):
            named["other"] = named.get("other", 0) + others
        return named

    def stamp(self) -> Hashable:
        """Differs when a file is added, changed or removed, and when reading one has changed its columns."""
        try:
            return tuple(self.entries()), sum(file.revisions for file in list(self._files.values()))
        except OSError:
            return None

    def file(self, entry: Entry) -> "DataFile":
        from .datafile import DataFile

        if known := self._files.get(entry):
            return known
        file = DataFile(entry, self._choices_for(entry), lists_every_column=self._lists_every_column)
        return self._files.setdefault(entry, file)

    def _choices_for(self, entry: Entry) -> Choices:
        name = os.path.basename(entry.path)
        choices = self._choices
        if entry.path != str(self.path):
            choices = choices._replace(subject=name)
            if format_of(name) in RECORDS:  # JSON is UTF-8, whatever the files beside it are.
                choices = choices._replace(encoding="utf-8")
        return choices.for_name(entry.stem).for_name(name)

    def forget_all_but(self, entries: list[Entry]) -> None:
        for entry in self._files.copy().keys() - entries:
            self._files.pop(entry, None)


def base_names(entries: list[Entry]) -> dict[Entry, str]:
    """Each file's stem, or where files share one, such as sales.csv and sales.xlsx, its stem and ending."""
    stems = Counter(entry.stem.lower() for entry in entries)
    taken = {stem for stem, count in stems.items() if count == 1}
    names = {}
    for entry in entries:
        if stems[entry.stem.lower()] == 1:
            names[entry] = entry.stem
        else:
            names[entry] = unused(entry.stem + entry.suffix.replace(".", "_"), taken)
    return names


def unused(name: str, taken: set[str]) -> str:
    """The name, with a number if it is `taken` in any letter case. It is taken from then on."""
    free, number = name, 0
    while free.lower() in taken:
        number += 1
        free = f"{name}_{number}"
    taken.add(free.lower())
    return free


def _visible(folder: str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as listing:
        return [item for item in listing if _is_visible(item.name)]


def _is_visible(name: str) -> bool:
    # A name whose bytes are not text in the file system's encoding cannot be written in SQL.
    return not name.startswith(_HIDDEN) and not _NOT_TEXT.search(name)


def _kind(item: os.DirEntry[str]) -> str:
    if item.is_symlink():
        return "links"
    if item.is_dir():
        return "folders"
    suffix = os.path.splitext(item.name)[1].lower()
    return suffix if re.fullmatch(r"\.\w{1,8}", suffix) else "other"


def _parted_table(folder: str, items: list[os.DirEntry[str]]) -> Entry | None:
    """Its partitions are folders such as year=2020. Spark also puts parts straight into sales.parquet/."""
    if not _is_parquet_folder(folder):
        items = list(filter(_is_partition, items))
    parts = sorted(_parts_among(items))
    if not parts:
        return None
    size = sum(part.size for part in parts)
    return Entry(folder, size, (hash(tuple(parts)),), tuple(part.path for part in parts))


def _parts_among(items: list[os.DirEntry[str]]) -> Iterator[Entry]:
    """A folder that cannot be listed is an error, as the table would lack its rows."""
    for item in items:
        with suppress(FileNotFoundError):  # It has just been removed.
            if _is_partition(item):
                yield from _parts_among(_visible(item.path))
            elif _is_part(item):
                yield _entry(item.path, item.stat())


def _is_parquet_folder(folder: str) -> bool:
    return suffix_of(folder) == PARQUET


def _is_partition(item: os.DirEntry[str]) -> bool:
    return "=" in item.name and item.is_dir(follow_symlinks=False)


def _is_part(item: os.DirEntry[str]) -> bool:
    is_finished = suffix_of(item.name) == PARQUET and not item.name.startswith(_UNFINISHED)
    return is_finished and item.is_file(follow_symlinks=False)


def _entry(path: str, status: os.stat_result) -> Entry:
    return Entry(path, status.st_size, (status.st_mtime_ns, status.st_ctime_ns, status.st_ino))
