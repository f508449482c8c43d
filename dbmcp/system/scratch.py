"""Private temporary folders. One that a killed process has left goes at the next start."""

import os
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

_PREFIX = "dbmcp-scratch-"
_LOCK = "in-use"
_MOMENT_SECONDS = 60  # A folder is made a moment before its lock is taken.


class ScratchFolder:
    """Its process holds a lock in it, which the system lets go however that process ends."""

    def __init__(self) -> None:
        from filelock import FileLock

        self._root = Path(tempfile.mkdtemp(prefix=_PREFIX))
        self._lock = FileLock(self._root / _LOCK, thread_local=False)
        self._lock.acquire()
        self.name = str(self._root / "files")
        os.mkdir(self.name)

    def cleanup(self) -> None:
        shutil.rmtree(self.name, ignore_errors=True)
        self._lock.release()
        shutil.rmtree(self._root, ignore_errors=True)


def remove_abandoned_folders() -> None:
    with suppress(OSError):  # There may be no temporary folder at all.
        for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
            if _is_abandoned(folder):
                shutil.rmtree(folder, ignore_errors=True)


def _is_abandoned(folder: Path) -> bool:
    from filelock import FileLock

    try:
        status = folder.lstat()
        if folder.is_symlink() or (hasattr(os, "getuid") and status.st_uid != os.getuid()):
            return False
        if not (folder / "files").exists():
            return time.time() - status.st_mtime > _MOMENT_SECONDS
        with FileLock(folder / _LOCK, blocking=False):
            return True
    except OSError:  # A lock that is held raises a TimeoutError.
        return False
