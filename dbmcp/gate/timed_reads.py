"""Short reads that dbmcp adds to a call, each with a time limit of its own inside a small budget."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from dbmcp.errors import Timeout
from dbmcp.gate.gate import Gate
from dbmcp.gate.request import Request, sql_connection
from dbmcp.sources.pool import Lease
from dbmcp.sql.rules import Rules
from dbmcp.sql.statements import admit

BUDGET_MS = 200  # For a look that nobody asked for.

_STOPPING_MS = 40  # What it takes to notice a deadline, and for the engine to obey.
_MOST_CHARACTERS = 2_000_000


class Glances:
    """They share one connection until one of them fails, as a database file is costly to open. Close it at the end."""

    def __init__(self, request: Request, budget_ms: int) -> None:
        self._request = request
        self._stack = ExitStack()
        self._own: Request | None = None
        self._lease: Lease | None = None
        self.restart(budget_ms)

    def restart(self, budget_ms: int) -> None:
        """Gives it this much time from now, and at most half of what the call has left."""
        now = time.monotonic()
        self._end = now + min((budget_ms - _STOPPING_MS) / 1000, (self._request.call.deadline - now) / 2)

    @property
    def seconds_left(self) -> float:
        return 0 if self._request.call.is_over else max(self._end - time.monotonic(), 0)

    @contextmanager
    def turn(self, share: float, *, leasing: bool = True) -> Iterator[Request]:
        """A request that is stopped after `share` of the time that is left. The call itself goes on."""
        if not self.seconds_left:
            raise Timeout("There is no time left to look.")
        try:
            if not self._own or self._own.call.stopped:
                self.close()
                part = self._stack.enter_context(self._request.call.part(self._end))
                self._own = replace(self._request, call=part)
            if leasing and not self._lease:
                self._lease = self._stack.enter_context(self._own.lease())
            self._own.call.deadline = time.monotonic() + self.seconds_left * share
            yield self._own
            self._own.call.deadline = self._end
        except BaseException:
            self._own = self._lease = None
            with self._stack.pop_all():  # The lease says what the client library's error means.
                raise

    @property
    def lease(self) -> Lease:
        """During a turn."""
        assert self._lease
        return self._lease

    @property
    def rules(self) -> Rules:
        """During a turn."""
        return sql_connection(self.lease).rules

    def rows(self, sql: str, params: Mapping[str, Any], limit: int) -> tuple[list[Sequence[Any]], bool]:
        """During a turn: a query's first rows, and whether they are all. Long texts make them fewer."""
        assert self._own
        gate = Gate(self._own, self.lease)
        gate.max_cost = None  # Its time limit is the tighter bound.
        (statement,) = admit(sql, self.rules, self._own.mode, allow_multi=False, reads_only=True)
        rows, characters = [], 0
        with gate.read(gate.admit(statement, params), limit) as result:
            for row in result.rows:
                rows.append(row)
                characters += sum(len(value) for value in row if isinstance(value, str | bytes))
                if characters > _MOST_CHARACTERS:
                    return rows, False
                if len(rows) > limit:  # An engine whose SQL has no limit.
                    break
        return rows, len(rows) < limit

    def close(self) -> None:
        self._own = self._lease = None
        self._stack.close()
