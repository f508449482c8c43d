"""What undo needs of a connection beyond the dialect, and only PyMySQL's has."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from dbmcp.plugin import Query, Rows

from .dialect import MySQLDialect

if TYPE_CHECKING:
    from dbmcp.plugin.changes import Layout


class RecordableConnection(MySQLDialect):
    raw: Any
    last_counts: Sequence[int] = ()  # The numbers in the last statement's "Rows matched: 2  Changed: 1" or its like.
    layouts: dict[tuple[str, str], tuple[str, "Layout"]]  # Each with the definition of its table.

    @property
    @abstractmethod
    def host(self) -> str: ...

    @abstractmethod
    def roll_back_with_warnings(self) -> list[Sequence[Any]]:
        """Ends the transaction, and gives the warnings that stood before its rollback and after it."""

    @abstractmethod
    def with_literals(self, query: Query) -> str:
        """The statement with its values quoted."""

    @abstractmethod
    def packets(self, sql: str) -> AbstractContextManager[tuple[Iterator[list[bytes]], Rows]]:
        """The rows of a driver's own query, undecoded and so much sooner, and the result that takes its warnings."""
