"""Streams rows into a new CSV, JSON Lines, Excel or Parquet file, which appears whole or not at all."""

import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, Protocol

from dbmcp.errors import InvalidArgument, Unavailable
from dbmcp.results.csv_file import CsvFile
from dbmcp.results.rows import Rows
from dbmcp.results.values import encode_rows, unique_names
from dbmcp.system.files import private, rename

_NAME = re.compile(r'(?!(?:con|prn|aux|nul|com\d|lpt\d)\.)[^.\\/:*?"<>|\x00-\x1f][^\\/:*?"<>|\x00-\x1f]*', re.I)
_MAX_NAME_BYTES = 200
_PRIVATE = 0o600

_TYPED = (".xlsx", ".parquet")

_partial_files: set[Path] = set()


class _TypedFile(Protocol):
    """A format that takes in the whole result before it writes any of it."""

    def take(self, result: Rows) -> None: ...

    def write(self, file: BinaryIO) -> str:
        """Gives a warning, or an empty text."""
        ...


class Export:
    """A file that is yet to be written in the export folder. Its name is checked at once."""

    def __init__(self, folder: Path, name: str, suffixes: tuple[str, ...] = (".csv", ".jsonl", *_TYPED)) -> None:
        name = name.strip()
        if not _NAME.fullmatch(name) or not name.lower().endswith(suffixes) or len(name.encode()) > _MAX_NAME_BYTES:
            raise InvalidArgument(
                f"file must be a plain name that ends in {', '.join(suffixes[:-1])} or {suffixes[-1]}.",
                f"Leave out any folder: sales{suffixes[0]}, for instance.",
            )
        self.path = folder / name
        self.keeps_types = self.path.suffix.lower() in _TYPED
        self.is_csv = self.path.suffix.lower() == ".csv"
        self.warning = ""
        if os.path.lexists(self.path):
            raise self._taken()

    def _taken(self) -> InvalidArgument:
        return InvalidArgument(f"The file {self.path.name} exists, and is never overwritten.", "Choose another name.")

    @contextmanager
    def writing(self, on_rows: Callable[[int], None] = lambda count: None) -> Iterator[Callable[[Rows], None]]:
        """Gives a function that takes rows, for the format that the name ends in.

        A format that `keeps_types` is written at the end of the block, and tells `on_rows` of each batch then.
        For a workbook the function can be called again, and each result gets a sheet.
        """
        suffix = self.path.suffix.lower()
        if suffix == ".jsonl":
            with self.opened() as file:
                yield _on_disk()(partial(_write_json_lines, file))
            return
        if suffix == ".csv":
            with self.opened() as file:
                csv_file = CsvFile(file)
                yield _on_disk()(csv_file.write)
                self.warning = csv_file.warning()
            return
        with self.opened() as file, self._hidden() as scratch:
            scratch.mkdir(0o700)  # Not the system's temporary folder, which may be in memory.
            typed_file = _typed_file(suffix, scratch, on_rows)
            yield _on_disk()(typed_file.take)
            self.warning = typed_file.write(file)
            on_rows(0)  # Closing the file takes long enough for a deadline to pass.

    @contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        """Gives a hidden file that only this user can read, which gets its name if the block succeeds."""
        with _on_disk(), self._hidden() as unfinished:
            with open(unfinished, "xb", opener=private) as file:
                yield file
            try:
                # Claims the name, as a rename would replace a file that came meanwhile.
                self.path.touch(_PRIVATE, exist_ok=False)
            except FileExistsError:
                raise self._taken() from None
            rename(unfinished, self.path)

    @contextmanager
    def _hidden(self) -> Iterator[Path]:
        """A name for a file or a folder that does not outlast the block."""
        path = self.path.with_name(f".{uuid.uuid4().hex}.part")
        _partial_files.add(path)
        try:
            yield path
        finally:
            _remove(path)
            _partial_files.discard(path)


@contextmanager
def _on_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(
            f"The export cannot be written: {error.strerror}.", "No file was left. Check the export folder's disk."
        ) from None


def _typed_file(suffix: str, scratch: Path, on_rows: Callable[[int], None]) -> _TypedFile:
    try:
        if suffix == ".xlsx":
            from dbmcp.results.workbook import WorkbookFile

            return WorkbookFile(scratch, on_rows)
        use_system_allocator()
        from dbmcp.results.parquet import ParquetFile

        return ParquetFile(scratch, on_rows)
    except ImportError:
        raise Unavailable(
            f"An export to {suffix} needs the extra files.", "Run: pip install 'dbmcp[files]'. Or export to .csv."
        ) from None


def use_system_allocator() -> None:
    """Comes before pyarrow is imported. Its own allocator would hold on to 40 MB more."""
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def remove_partial_files() -> None:
    """Cleans up, when the process ends, after each export whose thread is stuck in a client library."""
    for path in _partial_files.copy():
        _remove(path)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def _write_json_lines(file: BinaryIO, result: Rows) -> None:
    names = unique_names([column.name for column in result.columns])
    file.writelines(encode_rows([row], names, max_binary=None) + b"\n" for row in result.rows)
