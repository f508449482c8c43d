"""How long advice may take, and which failures it goes on after."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from dbmcp.errors import DbmcpError, SqlError, Timeout, Unavailable
from dbmcp.gate.gate import Gate
from dbmcp.sources.call import Call

_SHARE_OF_DEADLINE = 0.75  # The rest is for tidying up and answering.
_SHORTEST_WAIT_MS = 50

log = logging.getLogger(__name__)


class OutOfTime(Timeout):
    def __init__(self) -> None:
        super().__init__("The time ran out before it was looked at.", "Pass fewer queries, or raise --timeout.")


class Clock:
    """Ends the work before the call's deadline would, so that there is still an answer."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._began = time.monotonic()
        self._seconds = (call.deadline - self._began) * _SHARE_OF_DEADLINE
        self.ran_out = False

    def check(self, share: float = 1) -> None:
        """Raises once that share of the time has gone."""
        self._call.check_deadline()
        if time.monotonic() >= self._began + self._seconds * share:
            self.ran_out = True
            raise OutOfTime

    def step_ms(self) -> int:
        """The limit for one statement, so that a wait for a lock leaves time for the others."""
        self.check()
        return max(int((self._began + self._seconds - time.monotonic()) * 1000 / 3), _SHORTEST_WAIT_MS)


@contextmanager
def tolerating(gate: Gate) -> Iterator[list[DbmcpError]]:
    """Gives a list that afterwards holds the error, if there was one. What ends the call is raised on."""
    errors: list[DbmcpError] = []
    try:
        yield errors
    except RecursionError:
        errors.append(SqlError("The statement is nested too deeply."))
    except Exception as raised:
        error = raised if isinstance(raised, DbmcpError) else gate.connection.translate(raised)
        if error is None or isinstance(error, Unavailable) or gate.request.call.is_over:
            raise
        errors.append(error)
