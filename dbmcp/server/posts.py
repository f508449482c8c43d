"""Checks and decodes each POST, and takes a batch apart."""

import asyncio
import json
from typing import Any

from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dbmcp.server.messages import BATCH_VERSION, MESSAGE, Batch, Invalid, decode, is_call
from dbmcp.server.peers import PEER

MAX_BODY_BYTES = 4 * 1024 * 1024
_JSON = "application/json"
_CHECKED_HEADERS = frozenset({b"host", b"origin", b"content-type"})
_ANY_TYPE = (b"accept", b"*/*")  # What HTTP means by no such header.


class Posts:
    """ASGI middleware, which hands on one message at a time."""

    def __init__(self, app: ASGIApp, security: TransportSecuritySettings) -> None:
        self._app = app
        self._security = TransportSecurityMiddleware(security)
        self._last_passed: list[tuple[bytes, bytes]] | None = None  # Most requests have the same checked headers.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not dict(scope["headers"]).get(b"accept"):
            scope["headers"] = [_ANY_TYPE, *scope["headers"]]
        if scope["method"] != "POST":
            await self._app(scope, receive, send)
            return
        try:
            answer = await self._refusal(scope) or await self._answer_for(scope, receive)
        except Invalid as invalid:
            answer = Response(invalid.answer, 400, media_type=_JSON)
        await answer(scope, receive, send)

    async def _refusal(self, scope: Scope) -> Response | None:
        checked = [header for header in scope["headers"] if header[0] in _CHECKED_HEADERS]
        if checked == self._last_passed:
            return None
        refusal = await self._security.validate_request(Request(scope), is_post=True)
        if not refusal:
            self._last_passed = checked
        return refusal

    async def _answer_for(self, scope: Scope, receive: Receive) -> ASGIApp:
        body = await _read_body(scope, receive)
        if isinstance(body, Response):
            return body
        message = scope[MESSAGE] = decode(body)
        if isinstance(message, list):
            return _BatchExchange(self._app, Batch(message, _version_of(scope)))
        is_call(message, body.decode())  # It raises for an invalid one, and for any faulty envelope.
        return lambda scope, receive, send: self._app(scope, _replaying(body, receive), send)


def _version_of(scope: Scope) -> object:
    """With nothing else to go by, the specification has a server assume the version with batches."""
    if named := Headers(scope=scope).get("mcp-protocol-version"):
        return named
    return scope[PEER].version if PEER in scope else BATCH_VERSION


async def _read_body(scope: Scope, receive: Receive) -> bytes | Response:
    declared = int(dict(scope["headers"]).get(b"content-length", 0))
    body = bytearray()
    while max(declared, len(body)) <= MAX_BODY_BYTES:
        event = await receive()
        if event["type"] == "http.disconnect":
            return Response(status_code=400)
        body += event.get("body", b"")
        if not event.get("more_body") and len(body) <= MAX_BODY_BYTES:
            return bytes(body)
    return Response("Request body too large", 413)


def _replaying(body: bytes, afterwards: Receive) -> Receive:
    unread = [{"type": "http.request", "body": body}]

    async def receive() -> Message:
        return unread.pop() if unread else await afterwards()

    return receive


class _BatchExchange:
    """Posts each message of a batch to the SDK, and joins the responses: into one event stream, or one JSON array."""

    def __init__(self, app: ASGIApp, batch: Batch) -> None:
        self._app = app
        self._batch = batch
        self._is_streaming = False
        self._sending = asyncio.Lock()
        self._refusal: Response | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        disconnect = asyncio.ensure_future(receive())  # All that can follow the body.
        try:
            async with asyncio.TaskGroup() as group:
                for message, _ in self._batch.members:
                    group.create_task(self._post(message, scope, lambda: asyncio.shield(disconnect), send))
        finally:
            disconnect.cancel()
        if self._is_streaming:
            events = "".join(f"event: message\r\ndata: {answer}\r\n\r\n" for answer in self._batch.answers)
            await send({"type": "http.response.body", "body": events.encode()})
        else:
            await self._whole_response()(scope, receive, send)

    def _whole_response(self) -> Response:
        if self._refusal:  # What the SDK has against one message, such as an unknown session, it has against all.
            return self._refusal
        return Response(self._batch.answer, media_type=_JSON) if self._batch.answers else Response(status_code=202)

    async def _post(self, message: dict[str, Any], scope: Scope, disconnect: Receive, send: Send) -> None:
        start: Message = {}

        async def take(event: Message) -> None:
            nonlocal start
            start = start or event
            media_type = Headers(raw=start["headers"]).get("content-type", "")
            body = event.get("body", b"")
            if media_type.startswith("text/event-stream"):
                await self._stream(start, body, send)
            elif start["status"] >= 400:
                self._refusal = Response(body, start["status"], media_type=media_type or None)
            elif body:
                self._batch.answers.append(body.decode())

        await self._app({**scope, MESSAGE: message}, _replaying(json.dumps(message).encode(), disconnect), take)

    async def _stream(self, start: Message, event: bytes, send: Send) -> None:
        """Events go out as they come, since one may be a question that a call waits on."""
        async with self._sending:
            if not self._is_streaming:
                self._is_streaming = True
                await send(start)
            if event:
                await send({"type": "http.response.body", "body": event, "more_body": True})
