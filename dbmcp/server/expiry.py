"""Ends a stream of notifications when the token that opened it expires."""

import asyncio
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

EXPIRES = "dbmcp.expires"  # Its key in the ASGI scope.


def seconds_left(scope: Scope) -> float | None:
    """Until the request's token expires. None for one that never does."""
    expires: float | None = scope.get(EXPIRES)
    return None if expires is None else expires - time.time()


async def until_expiry(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """Serves the request, and then acts as if the client had left. The client opens another stream."""
    is_open = False

    async def limited() -> Message:
        try:
            async with asyncio.timeout(seconds_left(scope)):
                return await receive()
        except TimeoutError:
            return {"type": "http.disconnect"}

    async def watched(message: Message) -> None:
        nonlocal is_open
        is_open = message["type"] == "http.response.start" or message.get("more_body", False)
        await send(message)

    await app(scope, limited, watched)
    if is_open:
        await send({"type": "http.response.body"})
