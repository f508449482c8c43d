"""A bounded number of connections to one database."""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue

from dbmcp.engine.abilities import TooManyConnections
from dbmcp.engine.driver import Connection
from dbmcp.settings.modes import Mode
from dbmcp.sources.call import Call
from dbmcp.sources.connector import Connector

_WAKE_SECONDS = 0.1
_LIMIT_RETRY_SECONDS = 1
_IDLE_POLL_SECONDS = 0.01


@dataclass(slots=True)
class Lease:
    """A connection, while one call has it."""

    connection: Connection
    mode: Mode
    wrote: bool = False  # A statement that may write has been sent.


class Pool:
    """With `kept`, calls take turns on one connection, and what they leave on it stays."""

    def __init__(self, connector: Connector, size: int, *, kept: bool) -> None:
        self._connector = connector
        self._kept = kept
        self._slots = SimpleQueue[None]()  # A semaphore, at a fifth of the cost of threading's.
        for _ in range(1 if kept else size):
            self._slots.put(None)
        self._lock = threading.Lock()
        self._idle: list[tuple[Mode, Connection]] = []
        self._leased: set[Connection] = set()
        self._opening: dict[Call, float] = {}  # When each attempt to connect began.
        self._closed = False
        self._discarded_at = 0.0
        self._holds_state = False
        self.state_lost = False

    def acquire(self, call: Call, mode: Mode) -> Lease:
        self._await_slot(call)
        try:
            connection = self._take(mode) or self._connect(call, mode)
        except BaseException:
            self._slots.put(None)
            raise
        self._leased.add(connection)
        call.hold(connection)
        return Lease(connection, mode)

    def release(self, lease: Lease, call: Call, *, healthy: bool) -> None:
        """A connection is not `healthy` after it broke, or after an error that its driver does not know."""
        self._holds_state |= self._kept and lease.wrote
        reusable = healthy and (self._kept or _reset(lease, call))
        call.let_go()
        if reusable and not call.abandoned and not self._closed:
            with self._lock:
                self._idle.append((lease.mode, lease.connection))
        else:
            self._discard(lease.connection, broken=not healthy)
        self._leased.discard(lease.connection)
        self._slots.put(None)

    @property
    def holds_state(self) -> bool:
        """Whether the next call finds on its connection what an earlier call's write left there."""
        return self._holds_state

    def _await_slot(self, call: Call) -> None:
        while True:
            try:
                return self._slots.get(timeout=min(call.remaining_ms() / 1000, _WAKE_SECONDS))
            except Empty:
                continue

    def close(self) -> None:
        self._closed = True
        self._close_idle()

    def _take(self, mode: Mode) -> Connection | None:
        while (connection := self._take_any(mode)) and not self._kept and connection.is_outdated():
            _close(connection)
        return connection

    def _take_any(self, mode: Mode) -> Connection | None:
        with self._lock:
            for index in reversed(range(len(self._idle))):
                if self._idle[index][0] is mode:
                    return self._idle.pop(index)[1]
            # One that was opened for another mode gives way, which keeps the total within the bound.
            other = self._idle.pop(0)[1] if self._idle else None
        if other:
            _close(other)
        return None

    def _connect(self, call: Call, mode: Mode) -> Connection:
        """At the server's limit, a call waits for one of this pool's connections, if it has any or is opening some."""
        give_up_at = time.monotonic() + _LIMIT_RETRY_SECONDS
        while True:
            began = self._opening[call] = time.monotonic()
            try:
                return self._connector.connect(call, mode)
            except TooManyConnections:
                if self._may_hold_a_place(began):
                    give_up_at = time.monotonic() + _LIMIT_RETRY_SECONDS
                elif time.monotonic() > give_up_at:
                    raise
            finally:
                del self._opening[call]
            if connection := self._await_idle(call, mode):
                return connection

    def _may_hold_a_place(self, began: float) -> bool:
        """Also by an earlier attempt that has outlasted a refusal, or by one that took a place just given up."""
        is_opening = any(other < began for other in self._opening.copy().values())
        return bool(self._leased) or is_opening or time.monotonic() - self._discarded_at < _LIMIT_RETRY_SECONDS

    def _await_idle(self, call: Call, mode: Mode) -> Connection | None:
        """None when it is time to ask the server again."""
        began = time.monotonic()
        while not (connection := self._take(mode)):
            time.sleep(_IDLE_POLL_SECONDS)
            call.check_deadline()
            if self._discarded_at > began or time.monotonic() > began + _LIMIT_RETRY_SECONDS:
                break
        return connection

    def _discard(self, connection: Connection, *, broken: bool) -> None:
        _close(connection)
        self._discarded_at = time.monotonic()
        self.state_lost |= self._holds_state
        self._holds_state = False
        if broken:
            # What broke one connection has most likely broken the idle ones.
            self._close_idle()

    def _close_idle(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for _, connection in idle:
            _close(connection)


def _reset(lease: Lease, call: Call) -> bool:
    try:
        return not call.stopped and lease.connection.reset(lease.wrote)
    except Exception:
        return False


def _close(connection: Connection) -> None:
    with suppress(Exception):
        connection.close()
