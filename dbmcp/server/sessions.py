"""Bounds the HTTP sessions of the protocol versions up to 2025-11-25, which most clients never end."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dbmcp.server.messages import MESSAGE
from dbmcp.server.notifying import MAX_IN_ALL, MAX_PER_CALLER, Notifier
from dbmcp.server.peers import PEER, Peer
from dbmcp.server.quotas import Quota
from dbmcp.settings.model import Caller

IDLE_SECONDS = 30 * 60
_SWEEP_SECONDS = 60

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Session:
    peer: Peer
    caller: str
    user: object  # Only whoever opened a session may end it.
    host: str  # One that has passed the check.
    used_at: float = field(default_factory=time.monotonic)
    open_requests: Counter[str] = field(default_factory=Counter)  # By HTTP method.

    def priority(self) -> int:
        """Idle sessions are evicted first, then those whose client listens, and last those with a call in flight."""
        if self.open_requests.get("POST"):
            return 2
        return 1 if self.open_requests.get("GET") else 0


class Sessions:
    """ASGI middleware that follows the SDK's sessions, and ends those that are idle or past the quota."""

    def __init__(self, app: ASGIApp, caller_in: Callable[[Scope], Caller], notifier: Notifier) -> None:
        self._app = app
        self._caller_in = caller_in
        self._notifier = notifier
        self._sessions = Quota[str, _Session](MAX_PER_CALLER, MAX_IN_ALL, _Session.priority)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        caller = self._caller_in(scope)
        session_id = Headers(scope=scope).get(MCP_SESSION_ID_HEADER)
        if session_id is None:
            await self._open(caller.identity, scope, receive, send)
        elif session := self._sessions.use(caller.identity, session_id):
            self._notifier.session_used(session_id, caller, scope["headers"])
            await self._serve(session, scope, receive, send)
        else:
            await self._app(scope, receive, send)

    async def _open(self, caller: str, scope: Scope, receive: Receive, send: Send) -> None:
        async def noting(event: Message) -> None:
            is_granted = event["type"] == "http.response.start" and event["status"] == 200
            if is_granted and (session_id := Headers(raw=event["headers"]).get(MCP_SESSION_ID_HEADER)):
                peer = Peer(session_id)
                peer.introduce(scope.get(MESSAGE))
                session = _Session(peer, caller, scope.get("user"), Headers(scope=scope)["host"])
                self._notifier.session_began(session_id)
                if evicted := self._sessions.add(caller, session_id, session):
                    log.debug("A session was ended to make room for a new one.")
                    await self._end(evicted)
            await send(event)

        await self._app(scope, receive, noting)

    async def _serve(self, session: _Session, scope: Scope, receive: Receive, send: Send) -> None:
        method = scope["method"]

        async def noting(event: Message) -> None:
            if event.get("status") == 200:
                self._forget(session)
            await send(event)

        scope[PEER] = session.peer
        session.open_requests[method] += 1
        try:
            await self._app(scope, receive, noting if method == "DELETE" else send)
        finally:
            session.open_requests[method] -= 1
            session.used_at = time.monotonic()

    async def end_idle_ones(self) -> None:
        """Runs until it is cancelled. The SDK cannot tell which are idle, as it does not see their calls."""
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            for session in self._sessions.values():
                if not session.priority() and time.monotonic() - session.used_at > IDLE_SECONDS:
                    await self._end(session)

    def _forget(self, session: _Session) -> None:
        self._sessions.pop(session.caller, session.peer.session)
        self._notifier.session_ended(session.peer.session)
        session.peer.cancel()

    async def _end(self, session: _Session) -> None:
        """Sends the SDK the DELETE that the client did not."""

        async def no_body() -> Message:
            return {"type": "http.request"}

        async def ignore(_: Message) -> None:
            pass

        self._forget(session)
        headers = Headers({"host": session.host, MCP_SESSION_ID_HEADER: session.peer.session})
        scope = {"type": "http", "method": "DELETE", "path": "/mcp", "headers": headers.raw, "user": session.user}
        await self._app(scope, no_body, ignore)
