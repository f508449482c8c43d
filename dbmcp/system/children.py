"""Starts programs that cannot prompt and cannot outlive dbmcp, on POSIX and on Windows."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_END_SECONDS = 1


@dataclass(frozen=True)
class Child:
    process: subprocess.Popen[bytes]
    _stop: Callable[[], None]

    def end(self) -> None:
        """Ends it, and what it has started, unless it has ended by itself."""
        self._stop()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_END_SECONDS)


def start(command: Sequence[str], *, removing: Path | None = None, **options: Any) -> Child:
    """It has no input, and no terminal to ask on. On POSIX, the folder is removed when it ends."""
    if sys.platform == "win32":
        return _in_job(command, stdin=subprocess.DEVNULL, **options)
    keeper = [sys.executable, "-I", "-S", str(Path(__file__).with_name("keeper.py")), str(removing or "")]
    process = subprocess.Popen([*keeper, *command], stdin=subprocess.PIPE, start_new_session=True, **options)
    assert process.stdin
    return Child(process, process.stdin.close)


def start_filter(command: Sequence[str], **options: Any) -> Child:
    """A program between two unbuffered pipes, which ends by itself when they close."""
    options |= {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    if sys.platform == "win32":
        return _in_job(command, **options)
    process = subprocess.Popen(command, start_new_session=True, **options)
    return Child(process, process.terminate)


if sys.platform == "win32":

    def _in_job(command: Sequence[str], **options: Any) -> Child:
        from dbmcp.system.windows import Job

        job = Job(command, **options)
        return Child(job.process, job.end)


def find_program(name: str) -> str | None:
    """By its path, or else on PATH."""
    if sys.platform != "win32":
        return shutil.which(name)
    # `which` would look in the working folder first, and add no ending to a path. An MCP client passes no PATHEXT.
    folders = [""] if os.path.dirname(name) else filter(None, os.get_exec_path())
    endings = [".com", ".exe", ".bat", ".cmd"]
    names = [name] if name.lower().endswith(tuple(endings)) else [name + ending for ending in endings]
    paths = (os.path.join(folder.strip('"'), each) for folder in folders for each in names)
    return next(filter(os.path.isfile, paths), None)


def split_command(command: str) -> list[str]:
    """Raises ValueError for an open quote. A Windows path's backslashes escape nothing."""
    words = shlex.shlex(command if sys.platform == "win32" else command.replace("\\\n", ""), posix=True)
    words.whitespace_split, words.commenters = True, ""
    if sys.platform == "win32":
        words.escape = ""
    return list(words)


def as_typed(command: Sequence[str]) -> str:
    """For this system's shell."""
    return subprocess.list2cmdline(command) if sys.platform == "win32" else shlex.join(command)


def without_spaces(path: Path) -> Path:
    """Where the system has another name for it, since a Windows user's own folders often have a space."""
    if sys.platform == "win32":
        from dbmcp.system.windows import short_path

        return Path(short_path(str(path)))
    return path
