"""Starts programs that cannot prompt and cannot outlive dbmcp, and waits for them within a call's deadline."""

import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dbmcp.errors import Timeout
from dbmcp.sources.call import Call

POLL_SECONDS = 0.01
_END_SECONDS = 1


def start(command: Sequence[str], *, removing: Path | None = None, **options: Any) -> subprocess.Popen[bytes]:
    """In a session of its own, it has no terminal to ask on. The folder is removed when it ends."""
    keeper = [sys.executable, "-I", "-S", str(Path(__file__).with_name("keeper.py")), str(removing or "")]
    return subprocess.Popen([*keeper, *command], stdin=subprocess.PIPE, start_new_session=True, **options)


def end(child: subprocess.Popen[bytes]) -> None:
    assert child.stdin
    child.stdin.close()
    with suppress(subprocess.TimeoutExpired):
        child.wait(_END_SECONDS)


def check_deadline(call: Call, awaited: str, hint: str) -> None:
    """As the call's own check, but a time-out says what was waited for."""
    if call.is_over and not call.interrupted:
        raise Timeout(f"The call was stopped after {call.timeout_ms} ms, while it waited for {awaited}.", hint)
    if call.interrupted:
        raise call.timeout_error()
