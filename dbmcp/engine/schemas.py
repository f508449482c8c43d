"""What a driver may tell of a whole schema, and of what DDL does to it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from dbmcp.catalog.description import Description
from dbmcp.catalog.model import TableKey
from dbmcp.sql.ddl import Action


class Lock(NamedTuple):
    """A lock that keeps others from writing a table."""

    table: TableKey
    mode: str  # As the engine calls it.
    blocks_reads: bool
    note: str = ""


class Impact(NamedTuple):
    """What DDL costs the other users of a database. None stands for what is not known."""

    locks: Sequence[Lock] | None = None
    rewrites: Sequence[TableKey] | None = None
    hint: str = ""  # A form that blocks less.
    algorithm: str = ""


class Trial(NamedTuple):
    """What DDL really did. The descriptions may leave out what it did not touch."""

    before: Sequence[Description]
    after: Sequence[Description]
    impact: Impact = Impact()


class SchemaReader(ABC):
    """Describes all of a database in a few queries. It works inside a transaction that is then rolled back."""

    engine: str  # Definitions are compared only between readers that have the same.
    follow_renames: Collection[str] = ()  # The types of object whose SQL follows a new name.
    shrinks_indexes = False  # An index outlives the loss of one of its columns.

    @abstractmethod
    def home(self) -> str:
        """The schema whose objects go by their bare names. Another database's may be called otherwise."""

    @abstractmethod
    def describe(self, around: Collection[str] | None = None) -> list[Description]:
        """Given lower-case names, it may leave out the tables that neither have one nor use an object that has."""

    def blind_spot(self) -> str:
        """A sentence on the objects that the engine may not even list to this login."""
        return ""

    def normal(self, described: Description) -> str:
        """The definition, without what a dump or another version of the engine would word otherwise."""
        return described.definition or ""

    def after_trial(self, around: Collection[str] | None) -> Callable[[], Trial]:
        """Called while DDL holds its locks. What it gives is called after the rollback, in a read."""
        after = self.describe(around)
        return lambda: Trial(self.describe(around), after)

    def foresee(self, actions: Sequence[Action], before: Sequence[Description], seen: Impact) -> Impact:
        """What the text and the catalog tell. `seen` is what a trial found, if there was one."""
        return Impact()
