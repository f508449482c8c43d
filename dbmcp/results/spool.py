"""A result's typed rows, which can be read again and again. A few stay in memory, and more go to a file."""

import os
import pickle
import tempfile
import threading
import weakref
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from dbmcp.results.rows import Batch, ResultColumn, Row, take_rows
from dbmcp.results.typed import storable
from dbmcp.results.values import unique_names

_BATCH_CELLS = 20_000
_BATCH_BYTES = 500_000  # An item of a list counts as one, and takes far more.
_CELL_BYTES = 16  # Beside the length of its value.
_MAX_MEMORY_BYTES = 1_000_000


class SpoolError(OSError):
    """Rows cannot be written to disk. A connection's errors can be OSErrors too."""


class SpoolFile:
    """A private file with no name, which the system removes however the process ends."""

    def __init__(self, folder: Path | None = None) -> None:
        self.size = 0
        self._file = tempfile.TemporaryFile(buffering=0, prefix="dbmcp-", dir=folder)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def append(self, batch: Batch) -> "_Extent":
        data = memoryview(pickle.dumps(batch, pickle.HIGHEST_PROTOCOL))
        with self._lock:
            start = self._file.seek(0, os.SEEK_END)
            written = 0
            while written < len(data):  # A disk that fills up takes a part, and fails the next write.
                written += self._file.write(data[written:])
            self.size = start + written
        return _Extent(self, start, written)

    def load(self, start: int, length: int) -> Batch:
        with self._lock:
            self._file.seek(start)
            data = self._file.read(length)
        batch: Batch = pickle.loads(data)  # The file has no name, so only this process can have written it.
        return batch


class _Extent(NamedTuple):
    file: SpoolFile
    start: int
    length: int


class Spool:
    """Rows are added once, and read any number of times."""

    def __init__(self, columns: Sequence[ResultColumn], folder: Path | None = None) -> None:
        self.columns = columns
        self.row_count = 0
        self.memory_bytes = 0
        self.disk_bytes = 0
        self.file: SpoolFile | None = None  # Its own, once it has outgrown the memory.
        self._folder = folder
        self._starts: list[int] = []  # The number of each part's first row.
        self._parts: list[list[Row] | _Extent] = []

    @property
    def names(self) -> list[str]:
        return unique_names([column.name for column in self.columns])

    def hold(self, rows: list[Row], value_bytes: int) -> None:
        """Adds rows in memory, at no cost but that of the list."""
        self._parts.append(rows)
        self._starts.append(self.row_count)
        self.row_count += len(rows)
        self.memory_bytes += value_bytes + len(rows) * len(self.columns) * _CELL_BYTES

    def filling(self, rows: Iterator[Row]) -> Iterator[list[Row]]:
        """Gives each batch of rows once it is stored."""
        max_rows = max(_BATCH_CELLS // max(len(self.columns), 1), 1)
        while True:
            some, value_bytes = take_rows(rows, max_rows, _BATCH_BYTES)
            if not some:
                return
            self.hold(some, value_bytes)
            if self.memory_bytes > _MAX_MEMORY_BYTES or self.file:
                self._spill_to_own_file()
            yield some

    def _spill_to_own_file(self) -> None:
        try:
            self.file = self.file or SpoolFile(self._folder)
            self.spill(self.file)
        except OSError as error:
            raise SpoolError(error.errno, error.strerror) from None

    def spill(self, file: SpoolFile) -> None:
        """Moves to the file what is in memory. Another thread may read meanwhile."""
        for place in reversed(range(len(self._parts))):
            part = self._parts[place]
            if isinstance(part, _Extent):
                break
            extent = self._parts[place] = file.append(as_batch(part))
            self.disk_bytes += extent.length
        self.memory_bytes = 0

    def batches(self, first: int = 0) -> Iterator[Batch]:
        for part in self._parts[first:]:
            yield part.file.load(part.start, part.length) if isinstance(part, _Extent) else as_batch(part)

    def rows(self, offset: int = 0) -> Iterator[Row]:
        if offset >= self.row_count:
            return iter(())
        first = bisect_right(self._starts, offset) - 1
        rows = chain.from_iterable(zip(*batch, strict=True) for batch in self.batches(first))
        return islice(rows, offset - self._starts[first], None)


def as_batch(rows: Sequence[Row]) -> Batch:
    return [storable(values) for values in zip(*rows, strict=True)]
