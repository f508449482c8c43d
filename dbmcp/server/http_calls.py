"""Takes the calls of tools out of the POSTs, and carries their messages back: as JSON, or as a stream of events."""

import asyncio
from collections import deque
from contextlib import suppress
from functools import lru_cache

from mcp.server.streamable_http import REQUEST_CANCELLED, check_accept_headers
from mcp.shared.inbound import MCP_PROTOCOL_VERSION_HEADER, find_duplicated_routing_header
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dbmcp.server.access import caller_in, setup_in
from dbmcp.server.calls import Calls
from dbmcp.server.messages import CALL, MESSAGE, Invalid, is_request
from dbmcp.server.peers import PEER, Peer, ToolCall, legacy_call, modern_call

_WATCH_AFTER_SECONDS = 0.05  # Watching for a disconnect takes a task, which a quick call is spared.
_PING_SECONDS = 15  # A proxy closes a connection that is silent for long.
_PING = b": ping\r\n\r\n"
_JSON = (b"content-type", b"application/json")
_STREAM = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]
_LINKS_VERSION = "2025-06-18"  # It brought resource links, and the header that names the version.


class HttpCalls:
    """ASGI middleware. What is no valid call goes on to the SDK, which serves it or says what is wrong."""

    def __init__(self, sdk: ASGIApp, *, stateless: bool) -> None:
        self._sdk = sdk
        self._calls = Calls()
        self._is_stateless = stateless

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        message, session = scope.get(MESSAGE), scope.get(PEER)
        call = self._call_in(scope) if message and message.get("method") == CALL else None
        if not call:
            if message and session:
                session.hear(message)
            await self._sdk(scope, receive, send)
            return
        peer = session if session and not call.is_modern else Peer()
        exchange = _Exchange(call, peer, receive, send, may_stream=not self._is_stateless)
        self._calls.start(setup_in(scope), call, peer, caller_in(scope), exchange.send, exchange.answer)
        await exchange.respond()

    def _call_in(self, scope: Scope) -> ToolCall | None:
        message = scope[MESSAGE]
        pairs = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in scope["headers"]]
        headers = dict(reversed(pairs))  # The first of a name holds.
        accepts_json, accepts_stream = _accepted(headers["accept"])
        if not is_request(message) or not accepts_json or not (accepts_stream or self._is_stateless):
            return None
        version = headers.get(MCP_PROTOCOL_VERSION_HEADER)
        if version is not None and version not in HANDSHAKE_PROTOCOL_VERSIONS:
            return None if find_duplicated_routing_header(pairs) else modern_call(message, headers)
        peer = Peer() if self._is_stateless else scope.get(PEER)
        if not peer:
            return None
        return legacy_call(message, peer, takes_links=version is not None and version >= _LINKS_VERSION)


@lru_cache(16)
def _accepted(accept: str) -> tuple[bool, bool]:
    return check_accept_headers(Request({"type": "http", "headers": [(b"accept", accept.encode("latin-1"))]}))


class _Exchange:
    """The response to one call. It is a stream in a session, or if a message precedes the answer."""

    def __init__(self, call: ToolCall, peer: Peer, receive: Receive, send: Send, *, may_stream: bool) -> None:
        self._call = call
        self._peer = peer
        self._receive = receive
        self._send = send
        self._may_stream = may_stream
        self._loop = asyncio.get_running_loop()
        self._events: deque[bytes] = deque()
        self._answer: bytes | None = None
        self._changed = self._loop.create_future()
        self._watching: asyncio.Task[None] | None = None

    def send(self, message: bytes) -> None:
        if self._may_stream:
            self._loop.call_soon_threadsafe(self._add_event, _event(message))

    def answer(self, message: bytes | None) -> None:
        if message is None:  # A response must end, though a client that has cancelled passes over this one.
            message = Invalid("Request cancelled", {"id": self._call.id}, REQUEST_CANCELLED).answer.encode()
        self._loop.call_soon_threadsafe(self._set_answer, message)

    def _add_event(self, event: bytes) -> None:
        self._events.append(event)
        self._wake()

    def _set_answer(self, message: bytes) -> None:
        self._answer = message
        self._wake()

    def _wake(self) -> None:
        if not self._changed.done():
            self._changed.set_result(None)

    async def respond(self) -> None:
        timer = self._loop.call_later(_WATCH_AFTER_SECONDS, self._begin_watching)
        try:
            if not self._peer.session:
                await self._changed
            if self._answer is None or self._events:
                await self._stream()
            else:
                headers = [_JSON, (b"content-length", b"%d" % len(self._answer))]
                await self._send({"type": "http.response.start", "status": 200, "headers": headers})
                await self._send(_body(self._answer))
        finally:
            timer.cancel()
            if self._watching:
                self._watching.cancel()

    async def _stream(self) -> None:
        session = [(b"mcp-session-id", self._peer.session.encode())] if self._peer.session else []
        await self._send({"type": "http.response.start", "status": 200, "headers": _STREAM + session})
        while self._events or self._answer is None:
            if self._events:
                await self._send(_body(self._events.popleft(), more=True))
            else:
                self._changed = self._loop.create_future()
                await self._changed
        await self._send(_body(_event(self._answer)))

    def _begin_watching(self) -> None:
        self._watching = self._loop.create_task(self._watch())

    async def _watch(self) -> None:
        """In 2026-07-28 a client cancels by leaving. Before that, leaving is no cancellation."""
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._disconnect(), _PING_SECONDS)
                break
            if self._may_stream:
                self._add_event(_PING)
        if self._call.is_modern:
            self._peer.cancel()

    async def _disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            continue


def _event(message: bytes) -> bytes:
    return b"event: message\r\ndata: %b\r\n\r\n" % message


def _body(data: bytes, *, more: bool = False) -> Message:
    return {"type": "http.response.body", "body": data, "more_body": more}
