"""What a server serves under one version of its settings, and the step from one version to the next."""

import asyncio
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from dbmcp.server.asking import Approvals
from dbmcp.server.dispatcher import Dispatcher
from dbmcp.server.resources.registry import ResourceRegistry

_POLL_SECONDS = 0.5


@dataclass(frozen=True, eq=False)
class Setup:
    """A request is served by one setup from its beginning to its end."""

    dispatcher: Dispatcher
    resources: ResourceRegistry
    approvals: Approvals = field(default_factory=Approvals)  # A person approved a write under these settings.


class Follower(Protocol):
    """Knows where the settings come from."""

    def has_changed(self) -> bool:
        """Each request asks, so it must be quick."""
        ...

    def follow(self, earlier: Setup) -> Setup | None:
        """The setup that has taken the place of the earlier one, if any."""
        ...


class Setups:
    """Gives each request the setup of the settings as they are when it begins."""

    def __init__(self, first: Setup, follower: Follower | None) -> None:
        self.latest = first
        self._follower = follower
        self._following = threading.Lock()
        self._listeners: list[Callable[[Setup, Setup], None]] = []

    def subscribe(self, listener: Callable[[Setup, Setup], None]) -> None:
        """It is given the old setup and the new one, on any thread."""
        self._listeners.append(listener)

    def current(self) -> Setup:
        """It waits while a change is being taken up."""
        if self._is_behind():
            self._catch_up()
        return self.latest

    async def awaited(self) -> Setup:
        """The same for the event loop."""
        if self._is_behind():
            await asyncio.to_thread(self._catch_up)
        return self.latest

    async def keep_current(self) -> None:
        """Until it is cancelled. So the log and the clients hear of a change while no request comes."""
        while self._follower:
            await asyncio.sleep(_POLL_SECONDS)
            await self.awaited()

    def _is_behind(self) -> bool:
        # In this order: a change that another thread has taken shows no more, but that thread still has the lock.
        return self._follower is not None and (self._follower.has_changed() or self._following.locked())

    def _catch_up(self) -> None:
        assert self._follower
        with self._following:
            old = self.latest
            if self._follower.has_changed() and (new := self._follower.follow(old)):
                self.latest = new
                for listener in self._listeners:
                    listener(old, new)
