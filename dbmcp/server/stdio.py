"""MCP on standard input and output.

The SDK's own streams hop to a thread and back for each read, write and flush, which costs more than a point query.
"""

import asyncio
import os
import threading
from collections.abc import Iterator
from contextlib import suppress

from dbmcp.server.app import App
from dbmcp.server.dispatcher import Dispatcher
from dbmcp.server.fast_lane import FastLane, Taken
from dbmcp.server.outlet import Outlet
from dbmcp.server.resources.registry import ResourceRegistry
from dbmcp.server.wire import Wire
from dbmcp.sources.call import stop_all

_CHUNK_BYTES = 65_536
_MAX_UNREAD_BYTES = 64 * 1024 * 1024  # With more answers than this unread, no further request is read.
_LAST_ANSWER_SECONDS = 2


async def serve_stdio(dispatcher: Dispatcher, resources: ResourceRegistry, stop: asyncio.Event) -> None:
    """Serves until standard input ends, or `stop` is set."""
    source, sink = _claim_streams()
    outlet = Outlet(sink)
    reader = _Reader(source, outlet, dispatcher)
    wire = reader.wire
    app = App(dispatcher, resources, fast_lane=reader.fast_lane)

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
    """Reads lines on a thread, and gives each to the fast lane or to the event loop."""

    def __init__(self, source: int, outlet: Outlet, dispatcher: Dispatcher) -> None:
        self._source = source
        self._outlet = outlet
        self._loop = asyncio.get_running_loop()
        self.fast_lane = FastLane(dispatcher, outlet, self.start)
        self.wire = Wire(outlet, self.fast_lane.cancel)

    def start(self) -> None:
        threading.Thread(target=self._read, name="stdin", daemon=True).start()

    def _read(self) -> None:
        with suppress(RuntimeError):  # The loop has ended.
            for line, is_alone in self._lines():
                # Calls that come together must not wait for each other, so only a lone one takes the fast lane.
                taken = self.fast_lane.take(line) if is_alone else Taken.NO
                if taken is Taken.REPLACED:
                    return
                if taken is Taken.NO:
                    self._loop.call_soon_threadsafe(self.wire.receive, line)
                if self._outlet.waiting_bytes > _MAX_UNREAD_BYTES:
                    self._outlet.wait_for_room(_MAX_UNREAD_BYTES)
            self._loop.call_soon_threadsafe(self.wire.end)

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
