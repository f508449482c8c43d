"""The contract for resources from another package. docs/extending.md walks through it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple


@dataclass(frozen=True)
class Resource:
    """An entry of resources/list. Its fields are those of the protocol."""

    uri: str
    name: str
    title: str | None = None
    description: str | None = None
    mime_type: str | None = None
    size: int | None = None
    annotations: Mapping[str, Any] | None = None
    icons: Sequence[Mapping[str, Any]] | None = None
    meta: Mapping[str, Any] = field(default_factory=dict)


class Content(NamedTuple):
    """What reading a resource gives."""

    data: str | bytes  # Text, or a blob.
    mime_type: str


class ResourceProvider(ABC):
    """Made once, without arguments, when resources are first asked for. Its methods run in worker threads."""

    schemes: ClassVar[Sequence[str]]  # Each is `http`, `https`, or begins with `mcp-`.

    @abstractmethod
    def resources(self) -> Sequence[Resource]:
        """All that the provider lists. dbmcp cuts them into pages."""

    @abstractmethod
    def read(self, uri: str) -> Content:
        """Raises NotAvailable for a URI that is not this provider's."""

    def watch(self, changed: Callable[[str | None], None]) -> None:  # noqa: B027
        """Keep `changed`, and call it from any thread: with a URI whose content changed, or None if the list did."""
