"""Bounds the memory that a write's rows take while they are recorded, however long their values are."""

import hashlib
import marshal
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from operator import length_hint
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any, TypeVar

from dbmcp.engine.changes.contract import NotCaptured

MAX_BYTES = 256_000_000
_BATCH_BYTES = 1_000_000
_BATCH_ROWS = 1000
_IN_MEMORY_BYTES = 8_000_000
_KEPT_BYTES = 32_000_000  # Without a folder. A dry run shows only its first rows.
_SHORT = 200  # A value up to this length takes no more room than what would stand for it.

_T = TypeVar("_T")


class TooManyBytes(NotCaptured):
    def __init__(self) -> None:
        super().__init__(f"Its rows take more than {MAX_BYTES // 1_000_000} MB.")


def size_of(row: Iterable[Any]) -> int:
    """The length of its texts and blobs."""
    return sum(map(length_hint, row))


def unshelved(row: Sequence[Any]) -> list[Any]:
    return [value.value() if isinstance(value, Shelved) else value for value in row]


def batches(
    items: Iterable[_T], size: Callable[[_T], int], most_bytes: int = _BATCH_BYTES, most_items: int = _BATCH_ROWS
) -> Iterator[list[_T]]:
    """An item that is larger than `most_bytes` is alone in its batch."""
    batch: list[_T] = []
    total = 0
    for item in items:
        length = size(item)
        if len(batch) == most_items or (batch and total + length > most_bytes):
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += length
    if batch:
        yield batch


class Shelved:
    """Stands in a row for a long value. Equal values of one shelf are the same object."""

    __slots__ = ("_file", "_length", "_offset", "kind")

    def __init__(self, value: str | bytes, file: IO[bytes] | None) -> None:
        self.kind = type(value)
        self._length = len(value)
        self._file = file
        self._offset = file.seek(0, os.SEEK_END) if file else 0

    def __len__(self) -> int:
        return self._length

    def value(self) -> Any:
        if not self._file:
            raise NotCaptured("Its rows are too large to show.")
        self._file.seek(self._offset)
        return marshal.load(self._file)


class Shelf:
    """Holds one statement's long values in a file that has no name. With no `folder`, later ones keep only a digest."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._files = ExitStack()
        self._values = self._new_file()
        self._known: dict[tuple[type, bytes], Shelved] = {}

    def close(self) -> None:
        self._files.close()

    def _new_file(self) -> IO[bytes]:
        folder = str(self._folder) if self._folder else None
        return self._files.enter_context(SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=folder))

    def shortened(self, row: Sequence[Any], spared: Collection[int]) -> Sequence[Any]:
        """The columns in `spared` keep their values, as rows are looked up by them."""
        if max(map(length_hint, row)) <= _SHORT:
            return row
        shortened = list(row)
        for place, value in enumerate(row):
            if length_hint(value) > _SHORT and place not in spared:
                shortened[place] = self._shelved(value)
        return shortened

    def _shelved(self, value: str | bytes) -> Shelved:
        data = value.encode(errors="surrogatepass") if isinstance(value, str) else value
        key = type(value), hashlib.sha256(data).digest()
        if key not in self._known:
            is_kept = self._folder is not None or self._values.tell() < _KEPT_BYTES
            self._known[key] = Shelved(value, self._values if is_kept else None)
            if is_kept:
                marshal.dump(str(value) if isinstance(value, str) else value, self._values)
                self._check(self._values)
        return self._known[key]

    def spooled(self, items: Iterable[list[bytes]]) -> Iterator[list[bytes]]:
        """Takes all the batches at once, and gives them back one at a time."""
        file, lengths = self._new_file(), []
        for item in items:
            lengths.append(file.write(marshal.dumps(item)))
            self._check(file)
        file.seek(0)
        return (marshal.loads(file.read(length)) for length in lengths)  # `load` would read each value by itself.

    def _check(self, file: IO[bytes]) -> None:
        if file.tell() > MAX_BYTES:
            raise TooManyBytes
