"""What a connection needs, to show the objects that are no tables, and a table's DDL.

None of it is part of the catalog. It is read when a call asks for it, inside a read-only transaction.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from dbmcp.catalog.model import Table, TableKey

if TYPE_CHECKING:
    from dbmcp.engine.schemas import SchemaReader

KINDS = ("function", "procedure", "sequence", "type", "trigger")


class StoredObject(NamedTuple):
    """A routine, a sequence, a type or a trigger. Each overload of a routine is one."""

    schema: str
    name: str
    type: str  # One of KINDS.
    handle: Any = None  # Whatever its reader needs to find its definition.
    table: TableKey | None = None  # The table that it belongs to, and with which it is hidden.
    arguments: str | None = None  # What tells a routine from its overloads.
    comment: str | None = None
    listed: bool = True  # False for one that came with an extension.
    is_granted: bool = True  # False if the present login or role has no right on it.


class Ddl(NamedTuple):
    """Statements in the order in which they run, without a last semicolon."""

    table: Sequence[str]  # The table, and before it what it cannot be made without.
    additions: Sequence[str] = ()  # Such as indexes, comments and triggers. Any one can be left out.
    access: Sequence[str] = ()  # Grants and policies, which name other users.


class Unreadable(Exception):
    """A definition cannot be had. Its text is a sentence that says why, and names no object."""

    def __init__(self, reason: str = "This login may not read the definition.") -> None:
        super().__init__(reason)


class ObjectReader(ABC):
    """What a connection's `object_reader` gives."""

    @abstractmethod
    def objects(self, kinds: Sequence[str]) -> list[StoredObject]:
        """The users' objects of these kinds, without their definitions."""

    @abstractmethod
    def definition(self, stored: StoredObject) -> str:
        """The statement that creates it. Raises Unreadable."""

    @abstractmethod
    def ddl(self, table: Table) -> Ddl:
        """Raises Unreadable."""

    def schema_reader(self) -> "SchemaReader | None":
        """With None, the core describes a whole schema a table at a time."""
        return None
