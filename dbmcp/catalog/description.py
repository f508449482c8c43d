"""One object of a database, in a form that can be compared with another's."""

from collections.abc import Sequence
from typing import NamedTuple

from dbmcp.catalog.model import ForeignKey, TableKey

VIEWS = frozenset({"view", "materialized view"})
RELATIONS = VIEWS | {"table", "foreign table"}
ROUTINES = frozenset({"function", "procedure", "aggregate", "package", "event"})
CONSTRAINTS = frozenset({"primary key", "unique constraint", "foreign key", "check", "exclusion constraint"})


class Description(NamedTuple):
    """A table, a part of one, or any other object. It holds nothing that differs between copies of a database."""

    type: str
    schema: str
    name: str  # Empty for a constraint that has none.
    definition: str | None = ""  # Its SQL, or the clauses after its name. None if the login may not read it.
    table: str = ""  # The table or the view of its schema that it belongs to.
    comment: str | None = None
    privileges: str | None = None  # How they differ from those of a new object, without the owner's.
    data_type: str = ""  # Of a column, whose definition begins with it and ends with any DEFAULT.
    nullable: bool = True
    columns: Sequence[str] = ()  # Of a key, a view, or a unique index that is as good as a key.
    refers_to: ForeignKey | None = None
    arguments: str | None = None  # What tells a routine from its overloads.
    calls: TableKey | None = None  # A trigger's function.
    has_made_up_name: bool = False  # The engine chose it, and may choose another in a copy.
    is_implied: bool = False  # A column of a view or a partition, described only for its comment or privileges.
    is_granted: bool = True  # False if the present login or role has no right on it.

    @property
    def table_key(self) -> TableKey | None:
        """The table that it is, or belongs to."""
        name = self.name if self.type in RELATIONS else self.table
        return (self.schema, name) if name else None
