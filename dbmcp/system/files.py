"""Files that several processes use at once, with the same behaviour on POSIX and on Windows."""

import os
import re
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

_CMD_VARIABLE = re.compile(r"(?:^|[/\\])(%[A-Za-z_][\w()]{2,}%)(?=[/\\]|$)")
_BUSY_SECONDS = 0.5
_PAUSE_SECONDS = 0.02


def private(path: str, flags: int) -> int:
    """An opener for `open`.

    A file that it creates is closed to other users. The file can be renamed or deleted while it is open, and what
    several processes append to it is not mixed.
    """
    if sys.platform == "win32":
        from dbmcp.system import windows

        return windows.open_file(path, flags)
    return os.open(path, flags, 0o600)


def open_to_read(path: Path) -> BinaryIO:
    """Another process can still rename or delete the file."""
    return open(path, "rb", opener=private)


def unfilled_variable(path: str) -> str | None:
    """The hint for a path with a part such as %APPDATA%, unless that is the name of a folder."""
    found = _CMD_VARIABLE.search(path)
    if not found or os.path.exists(path[: found.end()]):
        return None
    name = found[1].strip("%")
    return f"Only cmd fills in {found[1]}. Write the path out, begin it with ~, or use ${{{name}}} in a config file."


def try_lock(file: BinaryIO) -> bool:
    """Others can still read the file. The lock is lifted when it is closed, however the process ends."""
    if sys.platform == "win32":
        from dbmcp.system import windows

        return windows.try_lock(file.fileno())
    from filelock import lock_descriptor

    return lock_descriptor(file.fileno(), blocking=False)


def await_turn_to_append(file: BinaryIO) -> None:
    """An append is one step on POSIX and on a local disk of Windows, but not under Wine. The turn ends with `close`."""
    patience = time.monotonic() + _BUSY_SECONDS
    while sys.platform == "win32" and not try_lock(file) and time.monotonic() < patience:
        time.sleep(0.001)


def rename(old: Path, new: Path) -> None:
    """Replaces `new`. Windows refuses while another program, such as a virus scanner, has one of the two open."""
    patience = time.monotonic() + _BUSY_SECONDS
    while sys.platform == "win32" and time.monotonic() < patience:
        with suppress(PermissionError):
            return os.replace(old, new)
        time.sleep(_PAUSE_SECONDS)
    return os.replace(old, new)


def flush_folder(folder: Path) -> None:
    """Puts the names of its files on disk. Windows has no such call, and keeps a journal of names."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def replace_content(path: Path, data: bytes) -> None:
    """A reader, or a start after a crash, finds the old file or the new one, whole. Writers must take turns."""
    draft = path.with_name(f".{path.name}.saving")
    draft.unlink(missing_ok=True)  # Left by a crash.
    try:
        with draft.open("xb") as opened:
            if path.exists():
                path.open("ab").close()  # A rename alone would get past a file that was made read-only.
                _copy_rights(path, draft)
            _write_through(opened, data)
        try:
            rename(draft, path)
        except PermissionError:
            if sys.platform != "win32":
                raise
            # A program keeps the file open. The draft stays until this is done, in case of a crash.
            with path.open("r+b") as opened:
                _write_through(opened, data)
    finally:
        draft.unlink(missing_ok=True)
    with suppress(OSError):
        flush_folder(path.parent)


def _copy_rights(original: Path, copy: Path) -> None:
    shutil.copymode(original, copy)
    if sys.platform != "win32":
        with suppress(OSError):  # Only some may.
            os.chown(copy, -1, original.stat().st_gid)
            os.chown(copy, original.stat().st_uid, -1)


def _write_through(file: BinaryIO, data: bytes) -> None:
    file.write(data)
    file.truncate()
    file.flush()
    os.fsync(file.fileno())


class Transcript:
    """What child processes print into `file`. Unlike a pipe's, it can be read the moment that they have printed it."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115

    def size(self) -> int:
        return os.fstat(self.file.fileno()).st_size

    def read(self, start: int) -> str:
        """Through a mapping, as a seek would also move the place where they write."""
        import mmap

        size = self.size()
        if start >= size:
            return ""
        with mmap.mmap(self.file.fileno(), size, access=mmap.ACCESS_READ) as content:
            return content[start:].decode(errors="replace")
