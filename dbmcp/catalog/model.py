"""What a driver reports about its database. Names are spelled as the engine stores them, without quotes."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple

TableKey = tuple[str, str]

_MODIFIERS = re.compile(r"\s*\(\s*(\d+)\s*(?:,\s*(-?\d+)\s*)?\)")


class Column(NamedTuple):
    """A column of a table or a view."""

    name: str
    type: str  # Lower case, with its modifiers: "numeric(10,2)".
    nullable: bool = True
    read_only: bool = False
    comment: str | None = None
    values: Sequence[str] = ()
    in_star: bool = True  # False for a column that `SELECT *` leaves out.

    def type_parts(self) -> tuple[str, int | None, int | None]:
        """The type's bare name, its length or precision, and its scale."""
        found = _MODIFIERS.search(self.type)
        if not found or self.type.count("(") > 1:
            return self.type, None, None
        return self.type.replace(found[0], ""), int(found[1]), int(found[2]) if found[2] else None


class ForeignKey(NamedTuple):
    """The `columns` of one table refer to the `references` of the `target`."""

    columns: Sequence[str]
    target: TableKey
    references: Sequence[str]
    on_delete: str = "NO ACTION"
    on_update: str = "NO ACTION"
    valid: bool = True  # False if the rows that were there before it have not been checked.
    enforced: bool = True
    period_operator: str | None = None  # Where the last columns are periods, what joins them in place of `=`.
    condition: str | None = None  # What else a documented join needs, in SQL. No driver sets it.


@dataclass(eq=False, slots=True)
class Table:
    """A table, a view or a collection, with what is read for all of them at once."""

    schema: str  # Empty on an engine that has no schemas.
    name: str
    type: str = "table"  # Or "view", "materialized view", "foreign table", "collection".
    comment: str | None = None
    columns: list[Column] = field(default_factory=list)
    primary_key: Sequence[str] = ()
    foreign_keys: list[ForeignKey] = field(default_factory=list)
    parents: Sequence[TableKey] = ()  # The tables whose rows this one stores, and whose policy it follows.
    listed: bool = True  # False for a partition, or a shadow table.
    transactional: bool = True
    joined: Sequence[TableKey] = ()  # Other tables whose rows a view shows. It is hidden with any of them.
    masked_fields: Collection[str] = ()  # Of a collection whose `columns` were sampled.
    relationships: Sequence[ForeignKey] = ()  # Joins that are documented outside the database. No driver sets them.

    @property
    def known_joins(self) -> Sequence[ForeignKey]:
        return [*self.foreign_keys, *self.relationships] if self.relationships else self.foreign_keys

    @property
    def key(self) -> TableKey:
        return self.schema, self.name

    @property
    def parent(self) -> TableKey | None:
        """The first of `parents`. Only a table that inherits has more."""
        return self.parents[0] if self.parents else None

    @property
    def is_view(self) -> bool:
        return self.type in ("view", "materialized view")


class Index(NamedTuple):
    """An index other than the primary key's."""

    name: str
    columns: Sequence[str]  # A column's name, or an expression's text.
    unique: bool
    where: str | None = None
    valid: bool = True  # False if the engine does not use it.
    method: str | None = None  # In lower case, and only if it is not the engine's usual one.


class Trigger(NamedTuple):
    """A trigger on a table or a view."""

    name: str
    timing: str  # "BEFORE", "AFTER" or "INSTEAD OF".
    events: Sequence[str]  # Of "INSERT", "UPDATE" and "DELETE".
    body: str  # The statements that it runs, or the source of the function that it calls.
    enabled: bool = True
    calls: str | None = None  # The function that it calls, on an engine where it has no statements of its own.


class Grant(NamedTuple):
    """One right on a table, of someone other than its owner."""

    grantee: str  # As SQL names them.
    privilege: str
    column: str | None = None
    grantable: bool = False
    is_own: bool = False  # The present login or role has it.


class Policy(NamedTuple):
    """A rule of row-level security."""

    name: str
    command: str  # "ALL", "SELECT", "INSERT", "UPDATE" or "DELETE".
    roles: Sequence[str] = ()
    using: str | None = None  # Which rows can be seen.
    check: str | None = None  # Which rows can be written.
    restrictive: bool = False  # It must hold as well as the others, and not instead of them.
    is_own: bool = True  # The present login or role is among its roles.


class RowSecurity(NamedTuple):
    """The row-level security of a table that has it switched on."""

    applies: bool  # To the present login or role.
    policies: Sequence[Policy] = ()


@dataclass
class Details:
    """What is read for one table at a time, when it is described."""

    defaults: Mapping[str, str] = field(default_factory=dict)  # By column.
    indexes: Sequence[Index] = ()
    checks: Sequence[str] = ()
    triggers: Sequence[Trigger] = ()
    definition: str | None = None
    partition_key: str | None = None
    sort_key: str | None = None  # The order in which the rows are stored, where that is no unique key.
    row_estimate: int | None = None
    size_bytes: int | None = None
    unvalidated_checks: Collection[str] = ()  # Those of `checks` that older rows may break.
    unenforced_checks: Collection[str] = ()  # Those of `checks` that new rows may break.
    generated: Mapping[str, str] = field(default_factory=dict)  # By column: "stored" or "virtual".
    exclusions: Sequence[str] = ()  # Constraints that keep rows from overlapping, as the engine words them.
    read_as: Mapping[str, object] = field(default_factory=dict)  # What was assumed in reading a file as a table.
    warnings: Sequence[str] = ()  # Where that reading may not be what the file's author meant.
    row_security: RowSecurity | None = None
    grants: Sequence[Grant] = ()


class ServerInfo(NamedTuple):
    """What a connection is connected to."""

    version: str
    database: str
    search_path: Sequence[str] = ("",)  # The schemas in which an unqualified name is looked for, in order.
    schema_comments: Mapping[str, str] = MappingProxyType({})
