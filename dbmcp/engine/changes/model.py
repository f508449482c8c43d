"""A write's rows as a recorder gives them.

A row's values are in whichever form its engine reads back exactly. Nothing outside the driver interprets them.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

from dbmcp.catalog.model import TableKey
from dbmcp.engine.changes.contract import NotCaptured
from dbmcp.results.rows import Rows
from dbmcp.sql.parameters import Query
from dbmcp.sql.rules import Token
from dbmcp.sql.write_parts import TableReference as TableReference
from dbmcp.sql.write_parts import WriteParts

MAX_ROWS = 100_000
SHOWN_ROWS = 10  # By a dry run.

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
    is_system: bool = False  # It only tells rows apart, as a rowid does, and is never shown.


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

    @property
    def shown_fields(self) -> list[Field]:
        """They come before any other."""
        return [each for each in self.fields if not each.is_system]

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


class Rewrite(NamedTuple):
    """What runs in a write's place."""

    query: Query
    # Takes from the result what `query` added, and leaves it as the write itself would have given it.
    take_rows: Callable[[Rows], None] | None = None


class Sender(Protocol):
    def __call__(self, rewrite: Rewrite | None = None) -> int:
        """Runs the statement, or what stands in its place, and gives its count."""
        ...


@dataclass
class WriteScope:
    """The tables that one statement can change, and how."""

    named: dict[Layout, set[str]] = field(default_factory=dict)  # Those that it writes itself, with the events.
    events: dict[Layout, set[str]] = field(default_factory=dict)  # The same for all of them.
    # How an UPDATE or a DELETE refers to those that it writes, on an engine where they can be several.
    targets: list[tuple[Layout, TableReference]] = field(default_factory=list)
    assigned: frozenset[str] | None = None  # The columns that its UPDATE can change, in lower case; None for any.
    links: list[Link] = field(default_factory=list)  # Those that cascade from any of the tables.
    # If not, it is for a dry run, and has only the tables that are `named`. After the first SHOWN_ROWS, a row then
    # needs only its key and the columns that are `settable`.
    is_for_undo: bool = True
    is_direct: bool = True  # It is one write, of tables and not of a view.
    triggered: set[Layout] = field(default_factory=set)  # Those on which it fires a trigger.
    has_late_triggers: bool = False  # One updates its own row with a statement, after RETURNING has read it.
    has_rules: bool = False  # The engine rewrites it into other statements.
    runs_compiled_code: bool = False  # One of the triggers has no body to read, and is taken to write nothing.
    may_hide_triggers: bool = False
    is_compared: bool = False  # Set once its tables are compared whole, which misses the rows that it left alone.
    may_read_views: bool = False  # Their functions are not followed, and could write.

    def may_change_twice(self, layout: Layout) -> bool:
        """Whether one row of the table can be changed in several ways."""
        routes = sum(link.child is layout for link in self.links) + (layout in self.named)
        return routes > 1 or len(self.events[layout]) > 1 or bool(self.triggered) or self.has_late_triggers

    def settable(self, layout: Layout) -> frozenset[int]:
        """The columns that an UPDATE can change."""
        is_foretold = layout in self.named and not self.may_change_twice(layout)
        return layout.among(self.assigned if is_foretold else None)


class Job(NamedTuple):
    """One statement that is to be run and recorded."""

    parts: WriteParts
    scope: WriteScope
    query: Callable[[Sequence[Token]], Query]  # The statement's text between two tokens, with its parameters.
    send: Sender
    sink: Sink
