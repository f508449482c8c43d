"""Carries news of changed schemas, files and tool lists to whoever tells the clients."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from dbmcp.settings.model import Caller


class Change(NamedTuple):
    topics: frozenset[Hashable]  # What changed: a source's name, a path or a URI.
    list_changed: bool  # The list of resources is different.
    source: str | None = None  # Whose callers hear of it; None for those who may see files.
    tools_changed: bool = False
    words: frozenset[str] = frozenset()  # Those of the statements that changed a source, in lower case.

    def reaches(self, caller: Caller) -> bool:
        return caller.files if self.source is None else caller.may_use(self.source)


class ChangeFeed:
    """A listener is called on the thread that publishes, which may be any."""

    def __init__(self) -> None:
        self._listeners: list[Callable[[Change], None]] = []

    def subscribe(self, listener: Callable[[Change], None]) -> None:
        self._listeners.append(listener)

    def publish(self, change: Change) -> None:
        for listener in self._listeners:
            listener(change)
