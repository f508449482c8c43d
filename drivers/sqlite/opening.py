"""Opens a file so that nothing is left beside it.

To read a file in WAL mode, SQLite creates `-wal` and `-shm` files, and a read-only connection cannot remove them. If
they are not the owner's, the owner can then no longer write.
"""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote

from dbmcp.plugin import ConnectionLost, Mode, Unavailable

_ACCESS = {Mode.READONLY: "mode=ro", Mode.READWRITE: "mode=rw", Mode.FULL: "mode=rwc"}
_WITHOUT_LOCKS = "mode=ro&immutable=1"


class OpenFile:
    """A connection to a file, or to a database in memory."""

    def __init__(self, file: Path | None, mode: Mode, *, immutable: bool, seconds: float) -> None:
        self._file = file and Path(os.path.realpath(file))
        self._stamp: tuple[int, ...] | None = None  # Set while the file is read without locks, and may change.
        self._must_tidy = False
        self._path = file
        self._stamp_at_opening = file and _stamp(file)
        if self._file is None:
            self.raw = _connect("file::memory:", seconds)
        elif immutable:
            self.raw = _connect(uri(self._file, _WITHOUT_LOCKS), seconds)
        elif not self._file.exists() or _may_create_wal(self._file, mode):
            self._must_tidy = mode is Mode.READONLY
            self.raw = _connect(uri(self._file, _ACCESS[mode]), seconds)
        else:
            self.raw = self._open_as_guest(self._file, mode, seconds)

    def _open_as_guest(self, file: Path, mode: Mode, seconds: float) -> sqlite3.Connection:
        stamp = _stamp(file)
        wal, shm = _wal_files(file)
        if wal.exists() and shm.exists():
            return _join_wal(file, mode, seconds)
        if _size(wal):
            raise Unavailable(
                f"{wal.name} holds changes, and reading them would create {shm.name}, which dbmcp may not do here.",
                "Open the file once as its owner, or copy it with its -wal file to a folder of your own.",
            )
        if not _is_in_wal_mode(file):
            return _connect(uri(file, _ACCESS[mode]), seconds)
        self._stamp = stamp
        return _connect(uri(file, _WITHOUT_LOCKS), seconds)

    def has_changed(self) -> bool:
        """Whether the file was written to while it was read without locks, so that what was read may be torn."""
        return bool(self._file and self._stamp and self._stamp != _stamp(self._file))

    def is_stale(self) -> bool:
        """Whether there are changes that this connection cannot see."""
        return self.has_changed() or bool(self._file and self._stamp and _size(_wal_files(self._file)[0]))

    def may_stay_open(self) -> bool:
        """Between calls. In WAL mode an open file is locked, and on Windows nobody could replace it."""
        if os.name != "posix" or self._stamp or self._file is None:
            return False
        wal, _ = _wal_files(self._file)
        return not os.access(wal, os.F_OK)  # To ask SQLite for the mode could wait for a lock.

    def is_outdated(self) -> bool:
        """Whether the file has been written to or replaced since it was opened."""
        return self._path is None or self._stamp_at_opening != _stamp(self._path)

    def close(self) -> None:
        """The last connection that may write removes the WAL's files. Of an empty WAL, it writes nothing."""
        self.raw.close()
        if self._file and self._must_tidy and _size(_wal_files(self._file)[0]) == 0:
            with suppress(sqlite3.Error), closing(_connect(uri(self._file, "mode=rw"), 0)) as last:
                last.execute("PRAGMA schema_version")


def uri(file: Path, query: str) -> str:
    """The authority stays empty, as SQLite takes a UNC path's server only as a part of the path."""
    path = file.as_posix()
    return f"file://{'' if path.startswith('/') else '/'}{quote(os.fsencode(path), safe='/:')}?{query}"


def _connect(address: str, seconds: float) -> sqlite3.Connection:
    return sqlite3.connect(
        address,
        uri=True,
        timeout=seconds,
        isolation_level=None,
        check_same_thread=False,
        cached_statements=0,  # A cached statement would skip the authorizer.
    )


def _may_create_wal(file: Path, mode: Mode) -> bool:
    """A writer needs the WAL's files and removes them. Those that root creates, SQLite gives to the file's owner."""
    if not (os.access(file, os.W_OK) and os.access(file.parent, os.W_OK)):
        return False
    return mode is not Mode.READONLY or not hasattr(os, "geteuid") or os.geteuid() in (0, file.stat().st_uid)


def _is_in_wal_mode(file: Path) -> bool:
    """SQLite is asked, as closing a descriptor of our own would release the locks of this process's connections."""
    if not _size(file):
        return False
    with closing(_connect(uri(file, "mode=ro&nolock=1"), 0)) as probe:
        try:
            probe.execute("PRAGMA schema_version")
        except sqlite3.Error as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_CANTOPEN  # It opens no WAL without locks.
    return False


def _join_wal(file: Path, mode: Mode, seconds: float) -> sqlite3.Connection:
    """Reads through the WAL's files that are there. If their owner has just removed them, SQLite makes a new -wal."""
    wal, shm = _wal_files(file)
    access = _ACCESS[mode] if os.access(shm, os.W_OK) else f"{_ACCESS[mode]}&readonly_shm=1"
    raw = _connect(uri(file, access), seconds)
    try:
        raw.execute("PRAGMA schema_version")  # From here on, a lock keeps the files in place.
    except sqlite3.Error as error:
        raw.close()
        if error.sqlite_errorcode != sqlite3.SQLITE_CANTOPEN or shm.exists():
            raise
        if _size(wal) == 0 and not os.access(file, os.W_OK):
            with suppress(OSError):
                wal.unlink()
        raise ConnectionLost("The file's owner closed it while it was being opened.") from None
    return raw


def _wal_files(file: Path) -> tuple[Path, Path]:
    return Path(f"{file}-wal"), Path(f"{file}-shm")


def _size(file: Path) -> int | None:
    try:
        return file.stat().st_size
    except OSError:
        return None


def _stamp(file: Path) -> tuple[int, ...]:
    try:
        status = file.stat()
    except OSError:
        return (0,)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
