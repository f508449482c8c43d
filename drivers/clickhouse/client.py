"""What the connection asks of its two ways to the engine."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from datetime import tzinfo

WITH_HEADER = "TabSeparatedWithNamesAndTypes"
# None of them changes what a statement that runs without it gives.
SETTINGS = {
    "date_time_output_format": "iso",  # A local time is ambiguous for an hour each year.
    "timeout_overflow_mode": "throw",
    "union_default_mode": "DISTINCT",
    "mutations_sync": "1",
}
READ_ONLY = "2"  # With 1, a query could have no SETTINGS of its own. Neither can be lifted by a statement.


class Client(ABC):
    zone: tzinfo  # The server's.
    can_lock = True  # Whether reads run under the engine's `readonly`.

    @abstractmethod
    def lines(
        self, sql: str, *, read_only: bool, seconds: float, is_small: bool = False
    ) -> AbstractContextManager[Iterator[bytes]]:
        """A result in TabSeparated: its names, its types, and then its rows. Leaving early stops the engine."""

    @abstractmethod
    def command(self, sql: str, *, read_only: bool, seconds: float) -> int:
        """Runs a statement that has no result, and gives the number of rows that it inserted, into any table."""

    @abstractmethod
    def cancel(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def check(self, sql: str) -> None:  # noqa: B027
        """Refuses a statement that passes the guard, and that would still do more than the mode allows."""

    def rest(self) -> None:  # noqa: B027
        """A call has ended."""


def split_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    unfinished: list[bytes] = []
    for chunk in chunks:
        *lines, rest = chunk.split(b"\n")
        if lines:
            lines[0] = b"".join([*unfinished, lines[0]])
            unfinished = []
        unfinished.append(rest)
        yield from lines
