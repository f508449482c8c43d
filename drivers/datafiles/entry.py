"""A served file, as it is at one moment."""

import os
from typing import NamedTuple
from unicodedata import normalize

from .formats import PARQUET, suffix_of


class Entry(NamedTuple):
    """One version of a file, or of a folder whose Parquet files are the parts of one table."""

    path: str
    size: int
    version: tuple[int, ...]
    parts: tuple[str, ...] = ()

    @property
    def stem(self) -> str:
        name = os.path.basename(os.path.normpath(self.path))
        stem = name[: len(name) - len(suffix_of(name))]
        return normalize("NFC", stem)  # macOS stores accents apart.

    @property
    def suffix(self) -> str:
        return PARQUET if self.parts else suffix_of(self.path)

    @property
    def files(self) -> tuple[str, ...]:
        return self.parts or (self.path,)
