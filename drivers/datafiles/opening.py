"""Opens a text file, which may be packed, and holds a file to the size that fits in memory."""

import codecs
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import webencodings

from .choices import Choices
from .formats import PACKED
from .sheet import Unreadable

_CHUNK_BYTES = 1 << 20
_MARK_BYTES = 3


@contextmanager
def opened(path: Path, choices: Choices) -> Iterator[io.TextIOWrapper]:
    """The text with its line ends as they are. A byte order mark outranks the chosen encoding."""
    chosen = webencodings.Encoding(choices.encoding, codecs.lookup(choices.encoding))
    with _unpacked(path) as raw:
        _, encoding = webencodings.decode(raw.read(_MARK_BYTES), chosen)
        raw.seek(0)
        try:
            text: io.TextIOWrapper = io.TextIOWrapper(raw, encoding.name, newline="")
            if text.read(1) != "\ufeff":
                text.seek(0)
            yield text
        except UnicodeError:
            raise Unreadable(
                f"{path.name} is not {encoding.name.upper()} text.",
                f"Name its encoding after the path, as in {choices.option('encoding', 'cp1252')} "
                "for Excel's CSV in the West.",
            ) from None


@contextmanager
def _unpacked(path: Path) -> Iterator[gzip.GzipFile | io.BufferedReader]:
    try:
        with gzip.open(path) if _is_packed(path) else path.open("rb") as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise Unreadable(f"{path.name} is not a whole gzip file.", "Copy or download it again.") from None


def _is_packed(path: Path) -> bool:
    return path.name.lower().endswith(PACKED)


def least_size(path: Path) -> int:
    """The unpacked size, or less: gzip notes only that of its last member, and modulo 4 GB."""
    size = path.stat().st_size
    if not _is_packed(path) or size < 4:
        return size
    with path.open("rb") as file:
        file.seek(-4, os.SEEK_END)
        return max(size, int.from_bytes(file.read(), "little"))


def last_bytes(path: Path, count: int) -> bytes:
    with _unpacked(path) as file:
        if not _is_packed(path):
            file.seek(max(path.stat().st_size - count, 0))
        tail = b""
        while chunk := file.read(_CHUNK_BYTES):
            tail = (tail + chunk[-count:])[-count:]
    return tail


def has_empty_quotes(path: Path, separator: str) -> bool:
    """Whether some value of a CSV file may be a pair of quotes with nothing in them."""
    edge = f"[{re.escape(separator)}\r\n]"
    pattern = re.compile(f'""(?<={edge}""){edge}'.encode())
    text = b"\n"
    with _unpacked(path) as file:
        while chunk := file.read(_CHUNK_BYTES):
            text = text[-3:] + chunk
            if b'"' in text and pattern.search(text):  # The first is ten times as fast.
                return True
    return bool(pattern.search(text[-3:] + b"\n"))


def refuse_large_text(path: Path, what: str, megabytes: int = 1000) -> None:
    """A packed file is measured by unpacking it, as far as the limit."""
    if not _is_packed(path):
        refuse_past_limit(path, path.stat().st_size, what, megabytes)
        return
    size = 0
    with _unpacked(path) as file:
        while chunk := file.read(_CHUNK_BYTES):
            size += len(chunk)
            refuse_past_limit(path, size, what, megabytes)


def refuse_past_limit(path: Path, size: int, what: str, megabytes: int = 1000) -> None:
    """For a file whose rows would be held in memory."""
    if size > megabytes * 10**6:
        raise Unreadable(
            f"{path.name} is too large: {what} may have {megabytes} MB.",
            "Split it, or save it as Parquet or as a plain CSV file in UTF-8, which have no limit.",
        )
