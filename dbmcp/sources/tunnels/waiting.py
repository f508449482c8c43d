"""Waits for a program within a call's deadline."""

from dbmcp.errors import Timeout
from dbmcp.sources.call import Call

POLL_SECONDS = 0.01


def check_deadline(call: Call, awaited: str, hint: str) -> None:
    """As the call's own check, but a time-out says what was waited for."""
    if call.is_over and not call.interrupted:
        raise Timeout(f"The call was stopped after {call.timeout_ms} ms, while it waited for {awaited}.", hint)
    if call.interrupted:
        raise call.timeout_error()
