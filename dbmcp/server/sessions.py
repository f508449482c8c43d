"""Bounds the HTTP sessions of the protocol versions up to 2025-11-25, which most clients never end."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dbmcp.server.messages import MESSAGE, requested_version
from dbmcp.server.notifying import MAX_IN_ALL, MAX_PER_CALLER, Notifier
from dbmcp.server.posts import SESSION_VERSION
from dbmcp.server.quotas import Quota
from dbmcp.settings.model import Caller

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Session:
    id: str
    user: object  # Only whoever opened a session may end it.
    version: object
    open_requests: Counter[str] = field(default_factory=Counter)  # By HTTP method.

    def priority(self) -> int:
        """Idle sessions are evicted first, then those whose client listens, and last those with a call in flight."""
        if self.open_requests.get("POST"):
            return 2
        return 1 if self.open_requests.get("GET") else 0


class Sessions:
    """ASGI middleware that follows the SDK's sessions, and ends one when a new one is past the quota."""

    def __init__(self, app: ASGIApp, caller_in: Callable[[Scope], Caller], notifier: Notifier) -> None:
        self._app = app
        self._caller_in = caller_in
        self._notifier = notifier
        self._sessions = Quota[str, _Session](MAX_PER_CALLER, MAX_IN_ALL, _Session.priority)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        caller = self._caller_in(scope).identity
        session_id = Headers(scope=scope).get(MCP_SESSION_ID_HEADER)
        if session_id is None:
            await self._open(caller, scope, receive, send)
        elif session := self._sessions.use(caller, session_id):
            await self._serve(caller, session, scope, receive, send)
        else:
            await self._app(scope, receive, send)

    async def _open(self, caller: str, scope: Scope, receive: Receive, send: Send) -> None:
        async def noting(event: Message) -> None:
            is_granted = event["type"] == "http.response.start" and event["status"] == 200
            if is_granted and (session_id := Headers(raw=event["headers"]).get(MCP_SESSION_ID_HEADER)):
                session = _Session(session_id, scope.get("user"), requested_version(scope.get(MESSAGE)))
                self._notifier.session_began(session_id)
                if evicted := self._sessions.add(caller, session_id, session):
                    await self._end(evicted, scope)
            await send(event)

        await self._app(scope, receive, noting)

    async def _serve(self, caller: str, session: _Session, scope: Scope, receive: Receive, send: Send) -> None:
        method = scope["method"]

        async def noting(event: Message) -> None:
            if event.get("status") == 200 and method == "DELETE":
                self._sessions.pop(caller, session.id)
                self._notifier.session_ended(session.id)
            await send(event)

        scope[SESSION_VERSION] = session.version
        session.open_requests[method] += 1
        try:
            await self._app(scope, receive, noting)
        finally:
            session.open_requests[method] -= 1

    async def _end(self, session: _Session, accepted: Scope) -> None:
        """Sends the SDK the DELETE that the client did not. `accepted` is a request whose Host passed the check."""

        async def no_body() -> Message:
            return {"type": "http.request"}

        async def ignore(_: Message) -> None:
            pass

        log.debug("A session was ended to make room for a new one.")
        self._notifier.session_ended(session.id)
        headers = Headers({"host": Headers(scope=accepted)["host"], MCP_SESSION_ID_HEADER: session.id})
        await self._app({**accepted, "method": "DELETE", "headers": headers.raw, "user": session.user}, no_body, ignore)
