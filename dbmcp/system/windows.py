"""The calls into Windows behind `files` and `children`. Only they import it, and only there."""

import msvcrt
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, cast

import ntsecuritycon
import pywintypes
import win32api
import win32con
import win32file
import win32job
import win32security
import winerror

assert sys.platform == "win32"

_SHARE_ALL = win32file.FILE_SHARE_READ | win32file.FILE_SHARE_WRITE | win32file.FILE_SHARE_DELETE
# Without the right to write elsewhere, each write lands whole at the end. The C library would seek first, and race.
_APPEND_ONLY = ntsecuritycon.FILE_GENERIC_WRITE & ~ntsecuritycon.FILE_WRITE_DATA
_ACCESS = {
    os.O_RDONLY: ntsecuritycon.FILE_GENERIC_READ,
    os.O_WRONLY: ntsecuritycon.FILE_GENERIC_WRITE,
    os.O_RDWR: ntsecuritycon.FILE_GENERIC_READ | ntsecuritycon.FILE_GENERIC_WRITE,
    os.O_WRONLY | os.O_APPEND: _APPEND_ONLY | ntsecuritycon.FILE_GENERIC_READ,  # A lock needs the right to read.
}
_CREATION = {
    0: win32file.OPEN_EXISTING,
    os.O_CREAT: win32file.OPEN_ALWAYS,
    os.O_CREAT | os.O_EXCL: win32file.CREATE_NEW,
    os.O_CREAT | os.O_TRUNC: win32file.CREATE_ALWAYS,
}
_PAST_ANY_CONTENT = 1 << 30  # The high half of an offset.


@contextmanager
def _as_os_error(path: str | None = None) -> Iterator[None]:
    try:
        yield
    except pywintypes.error as error:
        raise OSError(0, error.strerror.rstrip("."), path, error.winerror) from None


def open_file(path: str, flags: int) -> int:
    access = _ACCESS[flags & (os.O_WRONLY | os.O_RDWR | os.O_APPEND)]
    creation = _CREATION[flags & (os.O_CREAT | os.O_EXCL | os.O_TRUNC)]
    with _as_os_error(path):
        handle = win32file.CreateFile(path, access, _SHARE_ALL, _private(), creation, 0, None)
    return msvcrt.open_osfhandle(int(handle.Detach()), os.O_NOINHERIT)


@cache
def _private() -> Any:
    """For this user, the system and administrators, whatever the folder allows."""
    token = win32security.OpenProcessToken(win32api.GetCurrentProcess(), win32security.TOKEN_QUERY)
    user, _ = win32security.GetTokenInformation(token, win32security.TokenUser)
    rights = f"D:P(A;;FA;;;{win32security.ConvertSidToStringSid(user)})(A;;FA;;;SY)(A;;FA;;;BA)"
    attributes = win32security.SECURITY_ATTRIBUTES()
    attributes.bInheritHandle = False
    attributes.SECURITY_DESCRIPTOR = win32security.ConvertStringSecurityDescriptorToSecurityDescriptor(
        rights, win32security.SDDL_REVISION_1
    )
    return attributes


def try_lock(descriptor: int) -> bool:
    """A lock keeps others from reading the bytes that it covers, so it covers one that the file does not have."""
    place = pywintypes.OVERLAPPED()
    place.OffsetHigh = _PAST_ANY_CONTENT
    flags = win32con.LOCKFILE_EXCLUSIVE_LOCK | win32con.LOCKFILE_FAIL_IMMEDIATELY
    try:
        with _as_os_error():
            win32file.LockFileEx(msvcrt.get_osfhandle(descriptor), flags, 1, 0, place)
    except OSError as error:
        if error.winerror == winerror.ERROR_LOCK_VIOLATION:
            return False
        raise
    return True


def short_path(path: str) -> str:
    with _as_os_error(path):
        return str(win32api.GetShortPathName(path))


class Job:
    """A program and all that it starts. Windows ends them when the last handle to the job closes, as with dbmcp."""

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        import psutil

        with _as_os_error():
            self._handle = cast(Any, win32job).CreateJobObject(None, "")  # Its stub says that it returns nothing.
            self._limit(win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE)
        # Suspended, it starts nothing before it is in the job.
        flags = win32con.CREATE_SUSPENDED | subprocess.CREATE_NO_WINDOW
        self.process: subprocess.Popen[bytes] = subprocess.Popen(command, creationflags=flags, **options)
        try:
            with _as_os_error():
                rights = win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE
                win32job.AssignProcessToJobObject(self._handle, win32api.OpenProcess(rights, False, self.process.pid))
            psutil.Process(self.process.pid).resume()
        except BaseException:
            self.process.kill()
            raise

    def _limit(self, flags: int) -> None:
        limits = win32job.QueryInformationJobObject(self._handle, win32job.JobObjectExtendedLimitInformation)
        limits["BasicLimitInformation"]["LimitFlags"] = flags
        win32job.SetInformationJobObject(self._handle, win32job.JobObjectExtendedLimitInformation, limits)

    def end(self) -> None:
        """A program that has ended by itself keeps the daemon that it may have started."""
        with suppress(pywintypes.error):
            if self.process.poll() is None:
                win32job.TerminateJobObject(self._handle, 1)
            else:
                self._limit(0)
