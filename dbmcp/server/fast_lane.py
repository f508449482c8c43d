"""Answers a read on the thread that took it from standard input.

The way through the SDK, the event loop and a worker thread costs twice what a point query does. So once the SDK has
accepted one call, later reads with the same envelope (what a request says of its protocol and client) skip all three,
and take the dispatcher's steps directly.

A call that turns out to be slow is handed to the event loop, which holds it to its deadline, and a new thread reads on.
"""

import asyncio
import logging
import threading
from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Any

import orjson

from dbmcp.errors import DbmcpError
from dbmcp.gate.client import Client
from dbmcp.server.dispatcher import Dispatcher, PreparedCall, run
from dbmcp.server.encoding import call_result
from dbmcp.server.outlet import Outlet
from dbmcp.server.reply import Reply
from dbmcp.settings.model import LOCAL_CALLER
from dbmcp.system import exact_json

_TICK_SECONDS = 0.02  # A slow call holds up the next message for at most two of these.
_IDLE_TICKS = 50
_PROTOCOL_KEYS = "io.modelcontextprotocol/"
_PARAMS = frozenset({"name", "arguments", "_meta"})
_SILENT_CLIENT = Client()  # A read asks nothing of its client.

log = logging.getLogger(__name__)


class Taken(Enum):
    """What became of a line, and so what the thread that read it does next."""

    NO = auto()  # The line is for the SDK.
    ANSWERED = auto()  # The thread reads on.
    REPLACED = auto()  # The call was slow, and another thread has taken over the reading.


class _Job:
    def __init__(self, request_id: int | str) -> None:
        self.request_id = request_id
        self.running: PreparedCall | None = None
        self.reading = threading.Lock()  # Its holder reads the next line: this job's thread, or a new one.
        self.answering = threading.Lock()  # Its holder gives the one answer, or withholds it after a cancel.


class FastLane:
    """Takes the reads that arrive alone, and leaves every other line to the SDK."""

    def __init__(self, dispatcher: Dispatcher, outlet: Outlet, read_on: Callable[[], None]) -> None:
        """`read_on` starts another thread on standard input."""
        self._dispatcher = dispatcher
        self._outlet = outlet
        self._read_on = read_on
        self._loop = asyncio.get_running_loop()
        self._envelope: dict[str, Any] | None = None
        self._modern = False
        self._current: _Job | None = None
        self._slow: dict[_Job, asyncio.Task[None]] = {}
        self._ticking = False

    def open_for(self, params: Mapping[str, Any], modern: bool) -> None:
        """The SDK has accepted this call, so it would accept others in the same envelope."""
        self._modern, self._envelope = modern, _envelope(params)

    def take(self, line: bytes) -> Taken:
        """Runs and answers the line here, if it is a plain read."""
        try:
            text = line.decode()
            message = exact_json.loads(text)
            if "\\ud" in text or "\\uD" in text:
                orjson.loads(line)  # Raises for half of a surrogate pair, which no answer could repeat.
            params = message["params"]
            if message["method"] != "tools/call" or self._slow or not self._is_plain_read(message, params):
                return Taken.NO
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return Taken.NO
        job = self._current = _Job(message["id"])
        if not self._ticking:
            self._ticking = True
            self._loop.call_soon_threadsafe(self._tick, None, 0)
        prepared = self._dispatcher.prepare(params["name"], params.get("arguments") or {}, LOCAL_CALLER, _SILENT_CLIENT)
        reply = prepared if isinstance(prepared, Reply) else self._run(job, prepared)
        self._answer(job, reply, self._outlet.send_here)
        log.debug("The fast lane took the request %s.", job.request_id)
        return Taken.ANSWERED if job.reading.acquire(blocking=False) else Taken.REPLACED

    def _run(self, job: _Job, prepared: PreparedCall) -> Reply:
        call = prepared.request.call
        call.begin_here()
        job.running = prepared
        try:
            return self._dispatcher.encode(prepared, run(prepared))
        except Exception as raised:
            return self._dispatcher.encode_failure(prepared, raised)
        finally:
            call.end_here()

    def cancel(self, request_id: object) -> None:
        """The SDK does not know the calls that were taken here, and so cannot cancel them."""
        for job in self._slow:
            if job.request_id == request_id and job.running and job.answering.acquire(blocking=False):
                job.running.request.call.interrupt()

    def _is_plain_read(self, message: Mapping[str, Any], params: Mapping[str, Any]) -> bool:
        return (
            message["jsonrpc"] == "2.0"
            and _is_plain_id(message["id"])
            and params.keys() <= _PARAMS
            and _envelope(params) == self._envelope
            and self._dispatcher.tools.offered(LOCAL_CALLER)[params["name"]].changes == "nothing"
            and type(params.get("arguments", {})) is dict
        )

    def _answer(self, job: _Job, reply: Reply, send: Callable[[bytes], None]) -> None:
        if job.answering.acquire(blocking=False):
            message = {"jsonrpc": "2.0", "id": job.request_id, "result": call_result(reply, modern=self._modern)}
            send(orjson.dumps(message, option=orjson.OPT_APPEND_NEWLINE))

    def _tick(self, seen: _Job | None, idle: int) -> None:
        """Hands over a call that has run since the last tick. Polling spares each call from waking the event loop."""
        if idle >= _IDLE_TICKS:
            self._ticking = False  # Before the look, so that a call which begins now starts the ticks anew.
        job = self._current
        if job and job is seen and job.running and job.reading.acquire(blocking=False):
            self._slow[job] = self._loop.create_task(self._supervise(job, job.running))
            self._read_on()
        is_busy = job is not seen or bool(job and not job.reading.locked())
        if is_busy or idle < _IDLE_TICKS:
            self._ticking = True
            self._loop.call_later(_TICK_SECONDS, self._tick, job, 0 if is_busy else idle + 1)

    async def _supervise(self, job: _Job, prepared: PreparedCall) -> None:
        try:
            await prepared.request.call.outcome()
        except DbmcpError as error:  # The thread is stuck, and cannot answer.
            self._answer(job, self._dispatcher.encode_failure(prepared, error), self._outlet.send)
        finally:
            del self._slow[job]


def _envelope(params: Mapping[str, Any]) -> dict[str, Any]:
    """What a request says of its protocol and client; empty before the protocol version 2026-07-28."""
    return {key: value for key, value in (params.get("_meta") or {}).items() if key.startswith(_PROTOCOL_KEYS)}


def _is_plain_id(request_id: object) -> bool:
    """orjson, which writes the answer, takes no integer beyond 64 bits."""
    return type(request_id) is str or (type(request_id) is int and abs(request_id) < 2**63)
