"""The optional part "changes": what a driver can tell of a write, inside the write's own transaction."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from enum import Flag, auto
from typing import TYPE_CHECKING, NamedTuple

from dbmcp.catalog.model import ForeignKey, Table, TableKey

if TYPE_CHECKING:
    from dbmcp.engine.changes.recorder import Recorder, RowStore

SOME_TABLE: TableKey = ("", "")  # Stands for the table of rows that the engine counts without naming one.


class NotCaptured(Exception):
    """The changed rows cannot be known for certain. Its text says why, and names no table or value."""


class Code(NamedTuple):
    """A trigger, a rule or a routine."""

    label: str  # Such as "trigger audit".
    body: str | None  # None if the login may not read it, or if it is not SQL.
    schemas: Sequence[str] = ()  # Where the body's unqualified names are looked for first.
    events: Sequence[str] = ()  # What fires a trigger or a rule: INSERT, UPDATE, DELETE or TRUNCATE.
    diverts: bool = False  # It can act in a row's place, and the engine then leaves that row out of its count.
    replaces: bool = False  # It runs instead of the write to the view's own tables.
    escapes: bool = False  # It works outside the transaction.


class LiveRelation(NamedTuple):
    """A table or a view, as the engine has it at this moment."""

    table: Table  # It may lack its columns and keys. Its `parent` is the table under which its rows are tallied.
    is_on_path: bool  # Its bare name reaches it.
    triggers: Sequence[Code] = ()
    definition: str | None = None  # A view's query; None if the login may not read it.
    members: Sequence[TableKey] = ()  # Its partitions and heirs, whose triggers and storage count as its own.
    obstacle: str = ""  # Why a rollback may not undo a write to it, such as "has no transactions".
    may_hide_triggers: bool = False  # The engine does not show them to this login.
    replaces: bool = False  # A conflict can delete its rows, though the statement does not say so.


class Tally(NamedTuple):
    """Rows of one table. One that moves to another partition shows as deleted and inserted."""

    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    is_partitioned: bool = False
    replaced: int = 0  # Removed to make room for a row that has another key.


class Written(NamedTuple):
    """A table that a statement can change."""

    relation: LiveRelation
    may_replace: bool  # A conflict can delete its rows.


class SessionTotals(NamedTuple):
    """Running totals, which include the statements that triggers and routines run, and may leave out cascades."""

    writes: int  # Statements that change rows.
    inserts: int  # Those of them that are an INSERT.
    deletes: int  # Those of them that can remove rows.
    unlisted_inserts: int  # Those of them that can add rows which no INSERT lists as VALUES.
    rows: Tally
    scratch_tables: int  # The engine's own temporary tables, where `rows` counts theirs as inserted.


class Wanted(Flag):
    """What will be asked of a write's tables, beyond `Relations.relation`."""

    NOTHING = 0
    REFERRERS = auto()
    COLUMNS = auto()  # `Relations.with_columns`, unless a recorder shows the rows.
    LAYOUT = auto()  # `Recorder.layout`.
    DEFERRED = auto()  # `Changes.check_deferred`.


class Changes:
    """One call's knowledge of its writes. Each default stands for an engine that cannot tell."""

    row_lock = ""  # What ends a query that reads the newest rows, and holds them until the transaction ends.
    by_key_hint = ""  # What follows the table in such a query, lest it scan and lock more than the keys that it lists.
    watches_tables = False  # Whether it has `watch`.
    counts_replaced_rows = False  # A write's own count includes the rows that a conflict removed.
    defers_triggers = False  # `check_deferred` runs the triggers that wait for the commit, which may then follow.
    marks_transactions = False  # Whether it has `mark_transaction`, as a statement can commit by itself.

    def recorder(self) -> "Recorder | None":
        """For a dry run. With None, the core reads a few rows before the write and after it."""
        return self.row_store()

    def row_store(self) -> "RowStore | None":
        """A recorder that can also put rows back, for undo. Either needs this object to be `Relations` too."""
        return None

    def returns_deleted_rows(self, table: Table) -> bool:
        """Whether a DELETE can be given a RETURNING, where no recorder and no read can foretell its rows."""
        return False

    def tallies(self) -> Mapping[TableKey, Tally] | None:
        """Running totals of the rows changed by any route, for each table or else under SOME_TABLE."""
        return None

    def watch(self, tables: Sequence[Written]) -> Callable[[], Mapping[TableKey, Tally]]:
        """Comes just before a statement. What it gives is called just after it, and has each table that it counted."""
        raise NotImplementedError

    def watch_discards(self) -> Callable[[], Sequence[TableKey]] | None:
        """The same, for the tables that a trigger or a function truncates or drops, which no tally shows."""
        return None

    def session_totals(self) -> SessionTotals | None:
        """For an engine that has no `tallies`."""
        return None

    def may_hide_referrers(self, relation: LiveRelation, columns: frozenset[str] | None) -> bool:
        """Whether a key that the login cannot see could refer to one of these columns, in lower case, or to any."""
        return False

    def check_deferred(self) -> None:
        """Raises what a commit would, for a constraint that waits for it. It may end the transaction."""

    def roll_back_and_tell(self) -> str:
        """Where a rollback can leave changes behind: rolls back, and gives the engine's warning if it does."""
        return ""

    def mark_transaction(self) -> None:
        raise NotImplementedError

    def is_mark_kept(self) -> bool:
        """Whether the transaction that was last marked is still open. It takes the mark away."""
        raise NotImplementedError

    def is_rolled_back_by(self, error: Exception) -> bool:
        """Whether the engine ended the whole transaction by itself, when it raised this error."""
        return False


class Relations(ABC):
    """Looks up what a write reaches, as it is in this transaction. Without it, the core goes by the catalog."""

    cascades_fire_triggers: bool
    drop_deletes_rows: bool  # DROP TABLE first deletes the rows, with their cascades.
    writes_joined_tables: bool  # An UPDATE or a DELETE can change any table that it joins.

    def look_ahead(self, tables: Sequence[Sequence[str]], routines: Sequence[str], wanted: Wanted) -> None:
        """These will be asked about next. A driver may ask for all in one round trip, and keep it until `forget`."""
        return

    def forget(self) -> None:
        """Comes before each transaction's first question, and after DDL."""
        return

    @abstractmethod
    def relation(self, name: Sequence[str]) -> LiveRelation | None:
        """`name` holds the parts of a name, in the stored letter case. None if there is no such table."""

    @abstractmethod
    def referrers(self, relation: LiveRelation) -> Sequence[tuple[TableKey, ForeignKey]]:
        """The foreign keys that refer to it, each with its own table."""

    @abstractmethod
    def routines(self, names: Sequence[str]) -> Mapping[str, Sequence[Code]]:
        """The users' functions and procedures that have these names in any schema, by their name in lower case."""

    @abstractmethod
    def with_columns(self, relation: LiveRelation) -> Table:
        """The table with its columns and its primary key."""

    @abstractmethod
    def has_irreversible_tables(self) -> bool:
        """Whether code that cannot be read could write a table that has an `obstacle`."""
