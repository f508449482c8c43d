"""What a handler of one URI scheme, or of a few related ones, must do."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from dbmcp.engine.resources import Content, Resource
from dbmcp.errors import InvalidArgument, NotAvailable
from dbmcp.gate.audit import AuditEntry
from dbmcp.settings.model import Caller

Page = list[tuple[str, Resource]]  # Each with the position from which a list goes on after it.


class Template(NamedTuple):
    uri: str
    name: str
    description: str
    mime_type: str | None = None


class Handler(ABC):
    holds_files = True  # Closed to a token without `files: true`.

    @abstractmethod
    def claims(self, uri: str) -> bool: ...

    @abstractmethod
    async def page(self, caller: Caller, after: str, count: int) -> Page:
        """`after` is empty at the beginning."""

    @abstractmethod
    async def read(self, uri: str, caller: Caller, audit: AuditEntry) -> Content: ...

    @abstractmethod
    def topics(self, uri: str, caller: Caller) -> set[Hashable]:
        """What a change must be about for this URI's subscribers to hear of it."""

    def templates(self, caller: Caller) -> list[Template]:
        return []

    async def complete(
        self, argument: str, value: str, given: Mapping[str, str], template: str, caller: Caller
    ) -> list[str]:
        return []


def numbered(resources: Sequence[Resource], after: str, count: int) -> Page:
    start = position(after)
    return [(str(place), resource) for place, resource in enumerate(resources[start : start + count], start + 1)]


def position(text: str) -> int:
    if text and not (text.isascii() and text.isdigit() and len(text) < 10):
        raise bad_cursor()
    return int(text or 0)


def bad_cursor() -> InvalidArgument:
    return InvalidArgument("The cursor is not one that this server gave.", "List again from the beginning.")


def unknown(uri: str) -> NotAvailable:
    return NotAvailable(
        f"The resource {uri[:200]} does not exist or is not available.", "resources/list shows what there is."
    )
