"""What a connection may be able to tell of a write: which tables it reaches, and which rows it changes.

These abilities are used inside a write's own transaction, and keep nothing beyond it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from dbmcp.catalog.model import ForeignKey, Table, TableKey
from dbmcp.results.rows import Rows
from dbmcp.sql.parameters import Query


class Code(NamedTuple):
    """A trigger, a rule or a routine."""

    label: str  # Such as "trigger audit".
    body: str | None  # None if the login may not read it, or if it is not SQL.
    schemas: Sequence[str] = ()  # Where the body's unqualified names are looked for first.
    events: Sequence[str] = ()  # What fires a trigger or a rule: INSERT, UPDATE, DELETE or TRUNCATE.
    diverts: bool = False  # It can act in a row's place, and the engine then leaves that row out of its count.
    replaces: bool = False  # It runs instead of the write to the view's own tables.
    escapes: bool = False  # It works outside the transaction.


class Relation(NamedTuple):
    """A table or a view, as the engine has it at this moment."""

    table: Table  # It may lack its columns and keys. Its `parent` is the table under which its rows are tallied.
    is_on_path: bool  # Its bare name reaches it.
    triggers: Sequence[Code] = ()
    definition: str | None = None  # A view's query; None if the login may not read it.
    members: Sequence[TableKey] = ()  # Its partitions and heirs, whose triggers and storage count as its own.
    obstacle: str = ""  # Why a rollback may not undo a write to it, such as "has no transactions".
    may_hide_triggers: bool = False  # The engine does not show them to this login.
    replaces: bool = False  # A conflict can delete its rows, though the statement does not say so.


@runtime_checkable
class TracesWrites(Protocol):
    """A connection that looks up what a write reaches, one name at a time and with no cache."""

    cascades_fire_triggers: bool
    drop_deletes_rows: bool  # DROP TABLE first deletes the rows, with their cascades.
    writes_joined_tables: bool  # An UPDATE or a DELETE can change any table that it joins.

    def relation(self, name: Sequence[str]) -> Relation | None:
        """`name` holds the parts of a name, in the stored letter case. None if there is no such table."""
        ...

    def referrers(self, relation: Relation) -> Sequence[tuple[TableKey, ForeignKey]]:
        """The foreign keys that refer to it, each with its own table."""
        ...

    def routines(self, names: Sequence[str]) -> Mapping[str, Sequence[Code]]:
        """The users' functions and procedures that have these names in any schema, by their name in lower case."""
        ...

    def with_columns(self, relation: Relation) -> Table: ...

    def has_irreversible_tables(self) -> bool:
        """Whether code that cannot be read could write a table that has an `obstacle`."""
        ...


class Tally(NamedTuple):
    """Rows of one table. One that moves to another partition shows as deleted and inserted."""

    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    is_partitioned: bool = False
    replaced: int = 0  # Removed to make room for a row that has another key.


SOME_TABLE: TableKey = ("", "")  # Stands for the table of rows that the engine counts without naming one.


@runtime_checkable
class TalliesTables(Protocol):
    """A connection that knows which tables it has changed, by any route."""

    def tallies(self) -> Mapping[TableKey, Tally] | None:
        """Running totals, of which only differences mean anything. None if the engine keeps none."""
        ...


class Written(NamedTuple):
    """A table that a statement can change."""

    relation: Relation
    may_replace: bool  # A conflict can delete its rows.


@runtime_checkable
class WatchesTables(Protocol):
    """A connection that can count the changes of the tables that it is told of beforehand."""

    def watch(self, tables: Sequence[Written]) -> Callable[[], Mapping[TableKey, Tally]]:
        """Comes just before a statement. What it gives is called just after it, and has each table that it counted."""
        ...


@runtime_checkable
class NoticesDiscards(Protocol):
    """A connection on which a trigger or a function can truncate or drop a table, which no tally shows."""

    def watch_discards(self) -> Callable[[], Sequence[TableKey]]:
        """Comes before a statement. What it gives is called after it, and has the tables that lost their storage."""
        ...


class SessionTotals(NamedTuple):
    """Running totals, which include the statements that triggers and routines run, and may leave out cascades."""

    writes: int  # Statements that change rows.
    inserts: int  # Those of them that are an INSERT.
    deletes: int  # Those of them that can remove rows.
    unlisted_inserts: int  # Those of them that can add rows which no INSERT lists as VALUES.
    rows: Tally
    scratch_tables: int  # The engine's own temporary tables, where `rows` counts theirs as inserted.


@runtime_checkable
class TotalsSession(Protocol):
    """A connection that counts what its session does, and not for each table."""

    def session_totals(self) -> SessionTotals: ...


@runtime_checkable
class HidesReferrers(Protocol):
    """A connection on which a login does not see the foreign keys of the tables that it has no right on."""

    def may_hide_referrers(self, relation: Relation, columns: frozenset[str] | None) -> bool:
        """Whether an unseen key could refer to one of these columns, in lower case. None stands for all."""
        ...


class RowWrite(NamedTuple):
    """An UPDATE that leaves the primary key alone, or a DELETE, of one table."""

    event: str
    table: Table  # With its columns and its primary key.
    whole: Query
    with_list: Query | None
    body: Query  # From the verb up to RETURNING.
    returning: Query | None  # What follows RETURNING.
    filters_by_column: bool  # Its WHERE certainly reads a column of the table.
    is_repeatable: bool  # A query with its WHERE finds the same rows each time.
    may_replace: bool = False  # A conflict can delete other rows.

    @property
    def columns(self) -> list[str]:
        """The columns of a captured row."""
        return [column.name for column in self.table.columns if column.in_star]


class Change(NamedTuple):
    """One row's values before a write, and after it and its triggers, as the driver reads them."""

    before: Sequence[Any]
    after: Sequence[Any] | None  # None for a row that is gone.


class NotCaptured(Exception):
    """The changed rows cannot be known for certain. Its text says why, and names no table or value."""


class Rewrite(Protocol):
    """What runs in a write's place."""

    @property
    def query(self) -> Query: ...

    def take_rows(self, result: Rows) -> None:
        """Takes from the result what `query` added, and leaves it as the write itself would have given it."""
        ...


class Capture(Rewrite, Protocol):
    """Runs once: `query` in the write's place, `take_rows` on its result, and `changes` when that has been read."""

    def changes(self, affected: int) -> list[Change]:
        """Raises NotCaptured, and gives nothing that it has not proved."""
        ...


@runtime_checkable
class CapturesChanges(Protocol):
    """A connection that can learn from a write itself which rows it changed."""

    def capture(self, write: RowWrite, limit: int) -> Capture | None:
        """For up to `limit` rows. With None, the core reads them beforehand. It may raise NotCaptured."""
        ...


@runtime_checkable
class LocksRows(Protocol):
    """A connection on which a query can read the newest rows, and hold them until the transaction ends."""

    row_lock: str  # The clause that ends such a query.


@runtime_checkable
class DefersConstraints(Protocol):
    """A connection on which a commit can fail on a constraint."""

    def check_deferred(self) -> None:
        """Raises what a commit would. Only a rollback follows it."""
        ...


@runtime_checkable
class RollsBackInPart(Protocol):
    """A connection on which a rollback can leave changes behind, and a statement can commit."""

    def roll_back_and_tell(self) -> str:
        """Rolls back, and gives the engine's warning if changes stay."""
        ...

    def mark_transaction(self) -> None: ...

    def is_mark_kept(self) -> bool:
        """Whether the transaction that was last marked is still open. It takes the mark away."""
        ...

    def is_rolled_back_by(self, error: Exception) -> bool:
        """Whether the engine ended the whole transaction by itself, when it raised this error."""
        ...
