"""MCP on standard input and output.

The SDK's own streams hop to a thread and back for each read, write and flush, which costs more than a point query.
"""

import asyncio
import os
import threading
from collections.abc import Iterator
from contextlib import suppress

from dbmcp.server.app import App
from dbmcp.server.outlet import Outlet
from dbmcp.server.setups import Setups
from dbmcp.server.wire import Wire
from dbmcp.sources.call import stop_all

_CHUNK_BYTES = 65_536
_MAX_UNREAD_BYTES = 64 * 1024 * 1024  # With more answers than this unread, no further request is read.
_LAST_ANSWER_SECONDS = 2
_TICK_SECONDS = 0.01  # A slow call holds up the next message for at most two of these.
_IDLE_TICKS = 50


async def serve_stdio(setups: Setups, stop: asyncio.Event) -> None:
    """Serves until standard input ends, or `stop` is set."""
    source, sink = _claim_streams()
    outlet = Outlet(sink)
    wire = Wire(outlet, setups)
    reader = _Reader(source, outlet, wire)
    app = App(setups)

    async def end_at_stop() -> None:
        await stop.wait()
        await stop_all()
        wire.end()

    ending = asyncio.create_task(end_at_stop())
    reader.start()
    await app.server.run(wire.for_sdk, wire, app.server.create_initialization_options())
    ending.cancel()
    await stop_all()
    outlet.drain(_LAST_ANSWER_SECONDS)


def _claim_streams() -> tuple[int, int]:
    """Whatever else this process prints goes to standard error, and cannot break the protocol."""
    source, sink = os.dup(0), os.dup(1)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return source, sink


class _Reader:
    """Reads lines on a thread. That thread also runs a call that came alone, and is replaced if it takes long."""

    def __init__(self, source: int, outlet: Outlet, wire: Wire) -> None:
        self._source = source
        self._outlet = outlet
        self._wire = wire
        self._loop = asyncio.get_running_loop()
        # For the last line that came alone. Its holder reads the next one: that line's thread, or a new one.
        self._turn: threading.Lock | None = None
        self._is_ticking = False

    def start(self) -> None:
        threading.Thread(target=self._read, name="stdin", daemon=True).start()

    def _read(self) -> None:
        with suppress(RuntimeError):  # The loop has ended.
            for line, is_alone in self._lines():
                if call := self._wire.receive(line, is_alone=is_alone):
                    turn = self._begin_turn()
                    self._wire.run_here(call)
                    if not turn.acquire(blocking=False):
                        return
                if self._outlet.waiting_bytes > _MAX_UNREAD_BYTES:
                    self._outlet.wait_for_room(_MAX_UNREAD_BYTES)
            self._loop.call_soon_threadsafe(self._wire.end)

    def _begin_turn(self) -> threading.Lock:
        turn = self._turn = threading.Lock()
        if not self._is_ticking:
            self._is_ticking = True
            self._loop.call_soon_threadsafe(self._tick, None, 0)
        return turn

    def _tick(self, seen: "threading.Lock | None", idle: int) -> None:
        """Replaces a thread whose call has run since the last tick. Polling spares each call from waking the loop."""
        if idle >= _IDLE_TICKS:
            self._is_ticking = False  # Before the look, so that a call which begins now starts the ticks anew.
        turn = self._turn
        if turn and turn is seen and turn.acquire(blocking=False):
            self.start()
        if turn is not seen:
            idle = 0
        if idle < _IDLE_TICKS:
            self._is_ticking = True
            self._loop.call_later(_TICK_SECONDS, self._tick, turn, idle + 1)

    def _lines(self) -> Iterator[tuple[bytes, bool]]:
        """Each line, and whether nothing else had arrived with it."""
        begun: list[bytes] = []
        with suppress(OSError):
            while chunk := os.read(self._source, _CHUNK_BYTES):
                *lines, rest = chunk.split(b"\n")
                if lines and begun:
                    lines[0], begun = b"".join([*begun, lines[0]]), []
                if rest:
                    begun.append(rest)
                for line in lines:
                    yield line, len(lines) == 1 and not begun
        yield b"".join(begun), False
