"""Opens a file that must lie in a folder, so that it cannot be swapped between the check and the read."""

import codecs
import json
import mimetypes
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from dbmcp.errors import NotAvailable, Refused

# Without O_NONBLOCK, opening a named pipe would wait for a writer.
_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)
# Python's own table, so that a type does not depend on the machine.
_TYPES = mimetypes.MimeTypes()
for _type, _suffix in (
    ("text/markdown", ".md"),
    ("application/sql", ".sql"),
    ("application/yaml", ".yaml"),
    ("application/yaml", ".yml"),
    ("application/xml", ".xml"),
    ("application/toml", ".toml"),
):
    _TYPES.add_type(_type, _suffix)


def type_of(path: Path) -> str | None:
    return _TYPES.types_map[True].get(path.suffix.lower())


def as_text(data: bytes, *, is_whole: bool = True) -> str:
    """UTF-8, or what a byte order mark says. Text that was cut ends at a whole character."""
    return codecs.getincrementaldecoder(json.detect_encoding(data))("replace").decode(data, final=is_whole)


def resolved(path: Path, folder: Path | None, shown: str) -> Path:
    """No message from here holds a real path; `shown` stands for it."""
    try:
        real = path.resolve(strict=True)
    except (OSError, RuntimeError, ValueError):
        raise NotAvailable(f"The file {shown} does not exist or is not available.", "Check its path.") from None
    if folder and not real.is_relative_to(folder):
        raise Refused(f"The file {shown} leads out of its folder.", "Only what lies in the folder is served.")
    return real


@contextmanager
def opened(locate: Callable[[], Path], shown: str) -> Iterator[tuple[BinaryIO, os.stat_result]]:
    """`locate` checks the path and resolves it. It is asked again once the file is open."""
    real = locate()
    irregular = Refused(f"The file {shown} is not a regular file.", "Folders, pipes and devices are not read.")
    try:
        if not stat.S_ISREG(real.lstat().st_mode):
            raise irregular
        with open(os.open(real, _FLAGS), "rb") as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise irregular
            if not os.path.samestat(status, locate().lstat()):
                raise NotAvailable(f"The file {shown} was replaced while it was opened.", "Read it again.")
            yield file, status
    except OSError as error:
        raise NotAvailable(f"The file {shown} cannot be read: {error.strerror}.", "Check its permissions.") from None


def modified(status: os.stat_result) -> str:
    return datetime.fromtimestamp(status.st_mtime, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
