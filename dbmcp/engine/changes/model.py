"""Rows as undo handles them, and what an engine must provide for it.

A row's values are in whichever form its engine reads back exactly. Nothing outside the driver interprets them.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

from dbmcp.catalog.model import TableKey
from dbmcp.engine.changes.shelf import Shelf
from dbmcp.engine.writes import NotCaptured, Relation
from dbmcp.results.rows import Rows
from dbmcp.sql.parameters import Query
from dbmcp.sql.rules import Token
from dbmcp.sql.write_parts import TableReference as TableReference
from dbmcp.sql.write_parts import WriteParts

MAX_ROWS = 100_000

Row = Sequence[Any]
Values = tuple[Any, ...]  # Of some of a row's columns, such as its key.
Pair = tuple[Row | None, Row | None]  # A row before a statement and after it; None where it did not exist.


class TooManyRows(NotCaptured):
    def __init__(self) -> None:
        super().__init__(f"It reaches more than {MAX_ROWS:,} rows.")


class Field(NamedTuple):
    name: str
    type: str
    nullable: bool = True
    is_generated: bool = False  # The engine computes it from the row's other columns.
    is_counter: bool = False  # The engine numbers it: an identity that is generated always, or an auto-increment.
    is_stamped: bool = False  # The engine sets it in each UPDATE that does not.


@dataclass(eq=False)
class Layout:
    """A table's columns and keys. A column is referred to by its place among the `fields`."""

    table: TableKey
    fields: Sequence[Field]
    key: Sequence[int]  # The primary key, or else a unique key without nulls. Empty if there is neither.
    indexed: frozenset[int] = frozenset()  # The columns that a foreign key could refer to.
    unique: Sequence[Sequence[int]] = ()
    obstacle: str = ""  # Why its rows cannot be recorded, such as "is temporary".
    is_filtered: bool = False  # Row security may hide some of its rows.
    replaces: bool = False  # A conflict can delete rows, though the statement does not say so.
    may_be_referred_to: bool = True  # False if it is known that no foreign key cascades from it.
    holds_text: bool = True  # False if its values are of several types, so that 1 must be told from 1.0.

    @cached_property
    def key_of(self) -> Callable[[Row], Values]:
        return picker(self.key)

    def places(self, names: Iterable[str]) -> list[int]:
        """Names match in any letter case, unless one matches exactly."""
        known = {each.name.lower(): place for place, each in enumerate(self.fields)}
        known |= {each.name: place for place, each in enumerate(self.fields)}
        return [place for name in names if (place := known.get(name, known.get(name.lower()))) is not None]

    def among(self, lowered: frozenset[str] | None) -> frozenset[int]:
        """The columns with these names in lower case. None stands for all."""
        return frozenset(n for n, each in enumerate(self.fields) if lowered is None or each.name.lower() in lowered)

    def differences(self, one: Row, other: Row) -> list[int]:
        places = range(len(self.fields))
        if self.holds_text:
            return [place for place in places if one[place] != other[place]]
        return [
            place
            for place, a, b in zip(places, one, other, strict=False)
            if a != b or type(a) is not type(b) or (a == 0 and repr(a) != repr(b))  # -0.0 equals 0.0.
        ]

    def is_same(self, one: Row | None, other: Row | None) -> bool:
        if one is None or other is None:
            return one is other
        width = len(self.fields)
        return tuple(one[:width]) == tuple(other[:width]) and (self.holds_text or not self.differences(one, other))


def picker(places: Sequence[int]) -> Callable[[Row], Values]:
    """`values_of`, for many rows."""
    if len(places) == 1:
        (place,) = places
        return lambda row: (row[place],)
    return itemgetter(*places) if places else lambda row: ()


def values_of(row: Row, places: Sequence[int]) -> Values:
    return tuple([row[place] for place in places])


class Link(NamedTuple):
    """A foreign key: the `columns` of the `child` refer to the `references` of the `parent`."""

    parent: Layout
    references: tuple[int, ...]
    child: Layout
    columns: tuple[int, ...]
    on_delete: str  # CASCADE, SET NULL or SET DEFAULT; empty if the child's rows are left alone.
    on_update: str


class Sink(Protocol):
    """Takes the rows that one statement changed, each of them once."""

    def add(self, layout: Layout, pairs: Sequence[Pair]) -> None: ...

    def start_over(self) -> None:
        """Forgets the statement's rows, as it has been rolled back and will run again."""
        ...


class Sender(Protocol):
    def __call__(self, query: Query | None = None, take_rows: Callable[[Rows], None] | None = None) -> int:
        """Runs the statement, or `query` in its place, and gives its count. `take_rows` is as a Capture's."""
        ...


@dataclass
class Scope:
    """The tables that one statement can change, and how."""

    named: dict[Layout, set[str]] = field(default_factory=dict)  # Those that it writes itself, with the events.
    events: dict[Layout, set[str]] = field(default_factory=dict)  # The same for all of them.
    # How an UPDATE or a DELETE refers to those that it writes, on an engine where they can be several.
    targets: list[tuple[Layout, TableReference]] = field(default_factory=list)
    assigned: frozenset[str] | None = None  # The columns that its UPDATE can change, in lower case; None for any.
    links: list[Link] = field(default_factory=list)  # Those that cascade from any of the tables.
    is_for_undo: bool = True  # If not, its rows are only counted.
    is_direct: bool = True  # It is one write, of tables and not of a view.
    triggered: set[Layout] = field(default_factory=set)  # Those on which it fires a trigger.
    has_late_triggers: bool = False  # One updates its own row with a statement, after RETURNING has read it.
    runs_compiled_code: bool = False  # One of the triggers has no body to read, and is taken to write nothing.
    may_hide_triggers: bool = False
    is_compared: bool = False  # Set once its tables are compared whole, which misses the rows that it left alone.
    may_read_views: bool = False  # Their functions are not followed, and could write.


class Job(NamedTuple):
    """One statement that is to be run and recorded."""

    parts: WriteParts
    scope: Scope
    query: Callable[[Sequence[Token]], Query]  # The statement's text between two tokens, with its parameters.
    send: Sender
    sink: Sink


class Origin(NamedTuple):
    """Where a record comes from."""

    database: str  # Tells this database from every other.
    session: Mapping[str, str]  # What the driver needs later, such as the settings under which values were read.


class RowStore(ABC):
    """One call's access to whole rows. All but `transaction` is used inside one, and keeps nothing beyond it."""

    sees_triggers = False  # Whether `record` also gives the rows that triggers write.
    follows_own_row_updates = False  # Whether it does so at least for a trigger's own row.
    gives_all_descendants = False  # Whether `descendants` goes to every depth.
    watches_unread_triggers = False  # Whether `record` notices if a trigger that cannot be read writes.

    shelf: Shelf | None = None  # While a statement is recorded.
    _links: Sequence[Link] = ()

    @contextmanager
    def shelving(self, scope: Scope, folder: Path | None) -> Iterator[None]:
        """Around `record`, whose long values then wait in that folder. Without one they can only be compared."""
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
    def run(self, sql: str) -> None: ...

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
    def layout(self, relation: Relation) -> Layout: ...

    @abstractmethod
    def record(self, job: Job) -> None:
        """Runs the statement, and hands the sink every row that changed. Raises NotCaptured unless that is proved."""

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

    @abstractmethod
    def prepare_restoring(self, origin: Origin) -> None:
        """Makes the transaction read and write values as they were recorded."""

    def stop_restoring(self) -> None:  # noqa: B027
        """After the rollback to a savepoint from before `prepare_restoring`, it ends what is left of that."""

    def check_restored(self) -> None:  # noqa: B027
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

    @contextmanager
    def savepoint(self, name: str) -> Iterator[Callable[[], None]]:
        """Gives the function that rolls back to it. An error leaves it to the end of the transaction."""
        self.run(f"SAVEPOINT {name}")
        yield lambda: self.run(f"ROLLBACK TO SAVEPOINT {name}")
        self.run(f"RELEASE SAVEPOINT {name}")


class InProgress(Exception):
    """The engine has not yet ended a transaction."""


@runtime_checkable
class KeepsUndo(Protocol):
    """A connection whose writes can be recorded and put back. It also has TracesWrites."""

    def row_store(self) -> RowStore: ...
