"""Sends each change to the clients that may hear of it.

Up to the protocol version 2025-11-25 ("legacy"), a client hears through its session. From 2026-07-28 ("modern"), it
opens a stream with subscriptions/listen.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from mcp import MCPError, types
from mcp.server.session import ServerSession
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from mcp.server.subscriptions import (
    InMemorySubscriptionBus,
    ListenHandler,
    PromptsListChanged,
    ResourcesListChanged,
    ResourceUpdated,
    ServerEvent,
    ToolsListChanged,
)

from dbmcp.errors import DbmcpError
from dbmcp.server.context import Context, is_modern
from dbmcp.server.expiry import seconds_left
from dbmcp.server.news import news_for
from dbmcp.server.quotas import Quota
from dbmcp.server.setups import Setup, Setups
from dbmcp.settings.model import Caller
from dbmcp.sources.change_feed import Change

if TYPE_CHECKING:
    from dbmcp.server.access import Access

# How many legacy sessions there may be, and how many listening streams of modern clients.
MAX_PER_CALLER = 1000
MAX_IN_ALL = 10_000
_MAX_URIS = 1000  # For one session or stream.
_SEND_SECONDS = 5


@dataclass(eq=False)
class Subscriber:
    caller: Caller
    send: Callable[[ServerEvent], Awaitable[None]]
    headers: Any  # Of its last HTTP request, which has its token. None on stdio.
    uris: set[str] = field(default_factory=set)
    is_revoked: bool = False
    is_modern: bool = False

    def subscribe(self, uris: Iterable[str]) -> None:
        wanted = self.uris.union(uris)
        if len(wanted) > _MAX_URIS:
            raise MCPError(types.INVALID_PARAMS, f"A client may subscribe to at most {_MAX_URIS} resources.")
        self.uris = wanted


class Notifier:
    """Follows the server's change feed, and knows who is subscribed to what."""

    def __init__(self, setups: Setups, access: "Access | None") -> None:
        self._setups = setups
        self._access = access
        self._loop = asyncio.get_running_loop()
        # The open legacy sessions, by id. Each gets its subscriber at its first request.
        self._sessions: dict[str | None, Subscriber | None] = {}
        if not access:
            self._sessions[None] = None  # The one on stdio.
        self._listeners = Quota[Subscriber, tuple[Subscriber, ListenHandler]](MAX_PER_CALLER, MAX_IN_ALL)
        self._sending: set[asyncio.Task[None]] = set()
        setups.latest.dispatcher.changes.subscribe(self._on_change)
        setups.subscribe(self._on_reload)

    def session_began(self, session_id: str) -> None:
        self._sessions[session_id] = None

    def session_ended(self, session_id: str) -> None:
        self._sessions.pop(session_id, None)

    def session_used(self, session_id: str, caller: Caller, headers: Any) -> None:
        """A refreshed token may give other rights."""
        if subscriber := self._sessions.get(session_id):
            subscriber.caller, subscriber.headers, subscriber.is_revoked = caller, headers, False

    def remember(self, ctx: Context, caller: Caller) -> Subscriber | None:
        """The subscriber of a legacy session; other clients have none."""
        session_id = ctx.request.headers.get(MCP_SESSION_ID_HEADER) if ctx.request else None
        if is_modern(ctx) or session_id not in self._sessions:
            return None
        subscriber = self._sessions[session_id] or Subscriber(caller, partial(_send_legacy, ctx.session), _headers(ctx))
        self._sessions[session_id] = subscriber
        return subscriber

    async def listen(
        self, ctx: Context, params: types.SubscriptionsListenRequestParams, caller: Caller
    ) -> types.SubscriptionsListenResult:
        """Serves one subscriptions/listen stream, until it is cancelled, evicted or closed, or its token expires."""
        bus = InMemorySubscriptionBus()  # One each, as callers see different things.
        subscriber, handler = Subscriber(caller, bus.publish, _headers(ctx), is_modern=True), ListenHandler(bus)
        subscriber.subscribe(params.notifications.resource_subscriptions or ())
        if evicted := self._listeners.add(caller.identity, subscriber, (subscriber, handler)):
            evicted[1].close()
        seconds = seconds_left(ctx.request.scope) if ctx.request else None
        expiry = None if seconds is None else self._loop.call_later(seconds, handler.close)
        try:
            return await handler(ctx, params)
        finally:
            if expiry:
                expiry.cancel()
            self._listeners.pop(caller.identity, subscriber)

    def close(self) -> None:
        """Ends every listening stream."""
        for _, handler in self._listeners.values():
            handler.close()

    def _on_change(self, change: Change) -> None:
        with suppress(RuntimeError):  # The loop has ended.
            self._loop.call_soon_threadsafe(self._publish, change)

    def _on_reload(self, old: Setup, new: Setup) -> None:
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._publish_reload, old, new)

    def _subscribers(self) -> list[Subscriber]:
        listening = [subscriber for subscriber, _ in self._listeners.values()]
        return [each for each in (*self._sessions.values(), *listening) if each and not each.is_revoked]

    def _publish(self, change: Change) -> None:
        for subscriber in self._subscribers():
            if change.reaches(subscriber.caller):
                self._start(self._tell(subscriber, change))

    def _publish_reload(self, old: Setup, new: Setup) -> None:
        self._start(new.resources.watch_in_place_of(old.resources))
        for subscriber in self._subscribers():
            self._start(self._tell_of_reload(subscriber, subscriber.caller, old, new))

    async def _tell_of_reload(self, subscriber: Subscriber, was: Caller, old: Setup, new: Setup) -> None:
        caller = await self._access.caller_now(subscriber.headers) if self._access else was
        if not caller:
            self._revoke(subscriber)
            return
        subscriber.caller = caller
        news = news_for(old, was, new, caller)
        events: list[ServerEvent] = [ToolsListChanged(), PromptsListChanged()] if news.tools_changed else []
        events += [ResourceUpdated(uri=uri) for uri in subscriber.uris if new.resources.is_about(news, uri, caller)]
        events += [ResourcesListChanged()] if news.list_changed else []
        await _send(subscriber, events)

    def _revoke(self, subscriber: Subscriber) -> None:
        """A session hears no more, and is not ended, as that would cancel its running calls."""
        subscriber.is_revoked = True
        if listener := self._listeners.use(subscriber.caller.identity, subscriber):
            listener[1].close()

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._sending.add(task)
        task.add_done_callback(self._sending.discard)

    async def _tell(self, subscriber: Subscriber, change: Change) -> None:
        has_other_tools = change.tools_changed and not subscriber.is_modern  # `connect` leaves a modern list alone.
        events: list[ServerEvent] = [ToolsListChanged(), PromptsListChanged()] if has_other_tools else []
        try:
            uris, list_changed = await self._setups.latest.resources.as_seen(change, subscriber.uris, subscriber.caller)
        except DbmcpError:  # A reload has taken the source away.
            return
        events += [ResourceUpdated(uri=uri) for uri in uris]
        events += [ResourcesListChanged()] if list_changed else []
        await _send(subscriber, events)


def _headers(ctx: Context) -> Any:
    return ctx.request.scope["headers"] if ctx.request else None


async def _send(subscriber: Subscriber, events: Iterable[ServerEvent]) -> None:
    with suppress(Exception):  # The client has gone.
        async with asyncio.timeout(_SEND_SECONDS):
            for event in events:
                await subscriber.send(event)


async def _send_legacy(session: ServerSession, event: ServerEvent) -> None:
    if isinstance(event, ResourceUpdated):
        await session.send_resource_updated(event.uri)
    elif isinstance(event, ToolsListChanged):
        await session.send_tool_list_changed()
    elif isinstance(event, PromptsListChanged):
        await session.send_prompt_list_changed()
    else:
        await session.send_resource_list_changed()
