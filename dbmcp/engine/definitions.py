"""What a driver tells of its stored SQL, so that the policy can follow the data.

It is imported only where there is a policy to follow.
"""

from collections.abc import Collection, Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from dbmcp.catalog.model import Table, TableKey

CallForm = Literal["quoted", "qualified", "any"]


class Signature(NamedTuple):
    """What tells a routine from others of its name, on an engine where a name before a call can only be a schema's."""

    schema: str
    argument_counts: Container[int] | None  # How many arguments a call may give. None for any number.


class Routine(NamedTuple):
    """A function or a procedure of the users', or something else through which a statement runs one."""

    name: str  # An operator's is its symbol, and a cast's that of the type which it gives.
    body: str | None
    schemas: Sequence[str] = ()  # Where a bare name in it may be looked for, beside the search path.
    parameters: Sequence[str] = ()  # The names of those that a call gives values for, in order.
    kind: Literal["routine", "operator", "cast"] = "routine"
    signature: Signature | None = None  # Without one, any call of its name may be a call of it.


class TriggerBody(NamedTuple):
    """The statements that a write to a table sets off."""

    table: TableKey
    body: str | None
    row_names: Sequence[str] = ()  # What it calls the written rows, beside NEW and OLD.


@dataclass(frozen=True)
class Definitions:
    """A text is None or empty where the login may not read it, and so is that of a view which is left out."""

    views: Mapping[TableKey, str | None]  # The query, with or without `CREATE VIEW ... AS` before it.
    generated: Mapping[TableKey, Mapping[str, str | None]] = field(default_factory=dict)  # Expressions, by column.
    routines: Sequence[Routine] = ()
    query_functions: str = ""  # A pattern for the functions that take a query, or a table's name, as a string.
    own_schema_first: bool = True  # In a view, a bare name is looked for there before the search path.
    triggers: Sequence[TriggerBody] = ()
    jobs: Sequence[Routine] = ()  # What the server runs on a schedule. No statement can call one.
    # In a view, a call that is written so is a routine's, though the login may be shown no routine of that name.
    unlisted_calls: CallForm | None = None
    built_in: str = ""  # A pattern for the engine's own functions and keywords that are written in that way too.
    bare_calls: bool = False  # A function without arguments needs no brackets.
    parents_show_heirs: bool = False  # Reading a table gives the rows of those that inherit from it.
    locked: Collection[TableKey] = ()  # Views that could not be read without waiting, and are to be asked for again.
    # Tables and views that are not in the catalog, and that its views read. The views' stamps cover them.
    outside: Sequence[Table] = ()
    # A pattern for the system tables that hold no value of any row, unlike statistics and logs of statements.
    schema_tables: str = ""


class DefinitionsReader(Protocol):
    """Lasts for one read-only transaction."""

    def definitions(self) -> Definitions: ...

    def stamps(self, names: Sequence[str] | None) -> Iterable[Sequence[Hashable]]:
        """Rows that begin with the name of a table or a view, and differ once it is defined otherwise.

        Its foreign keys and its triggers count too. They cover at least these names in every schema, or with None all
        names. Each statement under a policy asks for them.
        """
        ...

    def routine_stamps(self, names: Sequence[str] | None) -> Iterable[Sequence[Hashable]]:
        """The same for routines. They are asked for only where one may be called."""
        ...


class Witness(NamedTuple):
    """A filter that finds one document with a masked field, for as long as no migration has renamed the field."""

    collection: str
    filter: Any
