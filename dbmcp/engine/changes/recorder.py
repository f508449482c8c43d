"""An engine's one way to learn the rows that a write changes. A dry run and the undo journal both take them from it."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from dbmcp.engine.changes.contract import LiveRelation
from dbmcp.engine.changes.model import Field, Job, Layout, Link, Pair, Row, Values, WriteScope
from dbmcp.engine.changes.shelf import Shelf


class Recorder(ABC):
    """It is used inside the write's transaction, and keeps nothing beyond it."""

    reads_beforehand = False  # It learns the rows by running the write's own condition first.
    sees_triggers = False  # Whether `record` also gives the rows that triggers write.
    follows_own_row_updates = False  # Whether it does so at least for a trigger's own row.
    watches_unread_triggers = False  # Whether `record` notices if a trigger that cannot be read writes.

    shelf: Shelf | None = None  # While a statement is recorded.
    _links: Sequence[Link] = ()

    @contextmanager
    def shelving(self, scope: WriteScope, folder: Path | None) -> Iterator[None]:
        """Around `record`, whose long values then wait in that folder. Without one, only the first are kept."""
        self._links = scope.links
        try:
            with closing(Shelf(folder)) as self.shelf:
                yield
        finally:
            self.shelf = None

    def held(self, layout: Layout, rows: Iterable[Row]) -> list[Row]:
        """Takes rows as they arrive, for keeping. Only rows that have both come this way can be compared."""
        if not (shelf := self.shelf):
            return list(rows)
        spared = layout.indexed.union(layout.key, *(link.columns for link in self._links if link.child is layout))
        return [shelf.shortened(row, spared) for row in rows]

    def held_pairs(self, layout: Layout, pairs: Sequence[Pair]) -> list[Pair]:
        rows = iter(self.held(layout, (row for pair in pairs for row in pair if row)))
        return [(before and next(rows), after and next(rows)) for before, after in pairs]

    @abstractmethod
    def layout(self, relation: LiveRelation) -> Layout: ...

    @abstractmethod
    def record(self, job: Job) -> None:
        """Runs the statement, and hands the sink every row that changed. Raises NotCaptured unless that is proved."""

    def shows_rows(self, job: Job) -> bool:
        """Whether a dry run can have `shown_rows` for this UPDATE or DELETE of one table."""
        return False

    def shown_rows(self, layout: Layout, rows: Sequence[Row]) -> list[Pair]:
        """Each of these old rows beside what it is now, both with the values that a query gives. Raises NotCaptured."""
        raise NotImplementedError


class RowFinder(Recorder):
    """A recorder that can look rows up, and so can use the ways of `watch.py`."""

    gives_all_descendants = False  # Whether `descendants` goes to every depth.

    @abstractmethod
    def run(self, sql: str) -> None: ...

    @abstractmethod
    def all_rows(self, layout: Layout, limit: int) -> list[Row]:
        """As this transaction sees them. It takes no lock."""

    @abstractmethod
    def find(self, layout: Layout, keys: Sequence[Values]) -> list[Row]:
        """Like `children`, it gives rows that no other transaction can change unnoticed."""

    def peek(self, layout: Layout, keys: Sequence[Values]) -> list[Row]:
        """`find`, for keys that no row should have."""
        return self.find(layout, keys)

    @abstractmethod
    def children(self, link: Link, references: Sequence[Values], limit: int) -> list[Row]:
        """The rows that refer to parents with these values."""

    def descendants(self, link: Link, references: Sequence[Values], limit: int) -> list[Row]:
        """For a table that refers to itself: the `children`, and theirs too if one query can give them."""
        return self.children(link, references, limit)

    @contextmanager
    def savepoint(self, name: str) -> Iterator[Callable[[], None]]:
        """Gives the function that rolls back to it. An error leaves it to the end of the transaction."""
        self.run(f"SAVEPOINT {name}")
        yield lambda: self.run(f"ROLLBACK TO SAVEPOINT {name}")
        self.run(f"RELEASE SAVEPOINT {name}")


class Origin(NamedTuple):
    """Where a record comes from."""

    database: str  # Tells this database from every other.
    session: Mapping[str, str]  # What the driver needs later, such as the settings under which values were read.


class InProgress(Exception):
    """The engine has not yet ended a transaction."""


class RowStore(RowFinder):
    """A recorder that can also put rows back."""

    @abstractmethod
    def transaction(self, timeout_ms: int) -> AbstractContextManager[None]:
        """One that may write, at the isolation level that `record` needs."""

    def should_retry(self, error: Exception) -> bool:
        """Whether the transaction failed only because of that isolation level."""
        return False

    def is_conflict(self, error: Exception) -> bool:
        """Of an error that is worth a retry: whether another transaction caused it."""
        return True

    @abstractmethod
    def origin(self) -> Origin: ...

    def clock(self) -> float:
        """The engine's time, in seconds since 1970."""
        return time.time()

    def is_committed(self, origin: Origin) -> bool | None:
        """Of the transaction that gave `origin`. None if the engine cannot tell. Raises InProgress."""
        return None

    @abstractmethod
    def prepare_restoring(self, origin: Origin) -> None:
        """Makes the transaction read and write values as they were recorded."""

    def stop_restoring(self) -> None:
        """After the rollback to a savepoint from before `prepare_restoring`, it ends what is left of that."""

    def check_restored(self) -> None:
        """Raises if the commit would fail on a constraint that `prepare_restoring` put off."""

    @abstractmethod
    def insert(self, layout: Layout, rows: Sequence[Row]) -> None: ...

    @abstractmethod
    def update(self, layout: Layout, columns: Sequence[int], rows: Sequence[tuple[Values, Row]]) -> None:
        """Gives the row that has each key those columns of the row beside it."""

    @abstractmethod
    def delete(self, layout: Layout, keys: Sequence[Values]) -> None: ...

    @abstractmethod
    def is_constraint_error(self, error: Exception) -> bool: ...

    def shown(self, column: Field, value: Any) -> Any:
        """A key's value, for an answer."""
        return value
