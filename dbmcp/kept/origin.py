"""Where a result came from, so that it can be read again and the right to it confirmed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, NamedTuple

from dbmcp.errors import NotAvailable
from dbmcp.gate.request import Request
from dbmcp.results.masking import NO_MASKS, MaskedPlaces
from dbmcp.results.rows import ResultColumn, Row, Rows
from dbmcp.sources.source import Source
from dbmcp.sources.sources import Sources

SortKey = Callable[[Row], Sequence[Any]]


class Run(NamedTuple):
    """One run of a query."""

    result: Rows  # Its rows may have sort keys after the query's own values.
    columns: Sequence[ResultColumn]  # The query's own.
    sort_key: SortKey | None  # None if the rows do not hold all their keys.
    masked: MaskedPlaces = NO_MASKS
    is_listing: bool = False  # Such as a SHOW, which takes no ORDER BY and has the engine's own order.
    picks_at_random: bool = False
    adds_up: bool = False  # It has a sum, an average or the like.


class UnknownOrder(NotAvailable):
    """The sort keys of a query's rows cannot be had."""

    def __init__(self) -> None:
        super().__init__("The order of the query's rows cannot be told.")


class Origin(ABC):
    """A query on a source."""

    __slots__ = ("key", "source")

    source: Source
    key: Hashable  # The same for the same query.
    holds_documents = False  # Each row has one value, which is a document.

    @property
    def sources(self) -> Sequence[Source]:
        """Those whose data it reads."""
        return (self.source,)

    @property
    def size(self) -> int:
        """The bytes that it takes to remember."""
        return len(repr(self.key))

    @abstractmethod
    def run(self, request: Request, limit: int | None) -> AbstractContextManager[Run]:
        """Runs the query as it was given. At most `limit` rows will be taken."""

    @abstractmethod
    def run_with_keys(
        self, request: Request, limit: int | None, columns: Sequence[ResultColumn]
    ) -> AbstractContextManager[Run]:
        """Runs it so that its rows hold their sort keys, or raises UnknownOrder."""

    @abstractmethod
    def masked_now(self, request: Request, columns: Sequence[ResultColumn]) -> MaskedPlaces:
        """The columns that a run would mask now. Raises if the caller could no longer run it."""

    @abstractmethod
    def how_to_order(self, names: Sequence[str]) -> str:
        """The advice to sort by these columns too."""

    def move_to(self, sources: Sources, *, has_masked: bool) -> bool:
        """After a reload, it runs on these sources. False if the rows that are kept of it must go."""
        successor = sources.successor_of(self.source)
        if not successor or not successor.shares_with(self.source):
            return False
        self.source = successor
        return True

    def request_for(self, request: Request) -> Request:
        return request if request.source is self.source else replace(request, source=self.source)
