"""A query whose rows come later, so that it can share a round trip with others."""

from collections.abc import Callable, Sequence
from typing import Any

from dbmcp.sql.parameters import Query


class Pending:
    """A driver's own query. `send` gives it an outcome, if no other statement has taken it along by then."""

    __slots__ = ("_send", "names", "outcome", "query")

    def __init__(self, query: Query | str, send: Callable[["Pending"], None]) -> None:
        self.query = query
        self.outcome: list[Sequence[Any]] | Exception | None = None
        self.names: Sequence[str] = ()  # Of its columns, where the driver tells them.
        self._send = send

    def rows(self) -> list[Sequence[Any]]:
        """Raises the query's error, if it failed."""
        while self.outcome is None:
            self._send(self)
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return list(self.outcome)
