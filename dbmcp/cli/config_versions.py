"""Notices each new version of the config file, however it was put there."""

import os
import time
from collections.abc import Hashable
from pathlib import Path
from typing import NamedTuple

from dbmcp.errors import InvalidArgument
from dbmcp.settings.yaml_documents import read_bytes

_QUIET_SECONDS = 0.05  # A writer that has paused for so long is taken to be done.
_MOST_PAUSES = 20
_COARSEST_CLOCK_SECONDS = 2  # FAT's. Two writes within one tick of a file system's clock get the same time.


class Version(NamedTuple):
    data: bytes
    problem: InvalidArgument | None = None  # Why it could not be read.
    was_rewritten: bool = False  # In place, so that it may be unfinished.


class _Stamp(NamedTuple):
    file: Hashable
    state: Hashable


class ConfigVersions:
    """`has_changed` costs one `stat`, so each request can ask, and none depends on the delay of a watcher."""

    def __init__(self, path: Path, data: bytes) -> None:
        self._path = path
        self._name = os.fspath(path)
        self._data: bytes | None = data
        self._stamp = self._stamp_now()
        self._stamped_at = time.monotonic()
        self._proven: _Stamp | None = None  # No later write can have this stamp.

    def has_changed(self) -> bool:
        """Since the last `take`."""
        stamp = self._stamp_now()
        if stamp != self._stamp:
            return True
        if stamp == self._proven:
            return False
        has_clock_moved = time.monotonic() - self._stamped_at > _COARSEST_CLOCK_SECONDS
        if _content(self._read()) != self._data:
            return True
        self._proven = stamp if has_clock_moved else None
        return False

    def take(self) -> Version:
        """The file, once its writer has paused."""
        before = self._stamp
        for _ in range(_MOST_PAUSES):
            stamp, version = self._stamp_now(), self._read()
            time.sleep(_QUIET_SECONDS)
            if self._stamp_now() == stamp:
                break
        self._stamped_at = time.monotonic()
        self._data, self._stamp = _content(version), stamp
        return version._replace(was_rewritten=stamp.file == before.file)

    def _stamp_now(self) -> _Stamp:
        """It follows links, so a link that was swapped gives another file."""
        try:
            status = os.stat(self._name)
        except OSError:
            return _Stamp(None, None)
        return _Stamp((status.st_dev, status.st_ino), (status.st_size, status.st_mtime_ns, status.st_ctime_ns))

    def _read(self) -> Version:
        try:
            return Version(read_bytes(self._path))
        except InvalidArgument as problem:
            return Version(b"", problem)


def _content(version: Version) -> bytes | None:
    return None if version.problem else version.data
