"""What the checks of a statement find, beyond the breaches that they refuse on the spot, for `review` to judge."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from sqlglot import exp

from dbmcp.access.policy.tree import Tree
from dbmcp.catalog.catalog import Catalog
from dbmcp.sql.resolver import Output, Query
from dbmcp.sql.rules import Rules


@dataclass(frozen=True)
class Accounted:
    """Names whose part in the statement is understood. Any other name is suspect."""

    names: Sequence[exp.Expr | None]


@dataclass(frozen=True)
class InScope:
    """An item of FROM, whose name and columns the statement can use."""

    name: str
    columns: Sequence[Output]


@dataclass(frozen=True)
class Derived:
    """Columns as an alias, a subquery or a WITH item hands them on, perhaps under other names than their table's."""

    columns: Sequence[Output]


@dataclass(frozen=True)
class Unresolved:
    """A column that no table in scope is known to have."""

    name: str


@dataclass(frozen=True)
class KeyAlias:
    """`table.name`, where the table has masked columns and the name may stand for its primary key."""

    table: str
    name: str


@dataclass(frozen=True)
class UsedInUpsert:
    """The names of the columns that an upsert reads. On some engines they can be those of the INSERT's SELECT."""

    names: Sequence[str]


@dataclass(frozen=True)
class NamedEarly:
    """A WITH item that is used, or may be, before its columns are known."""

    name: str


@dataclass(frozen=True)
class MaskedWithItem:
    """A WITH item that has turned out to show a masked column."""

    name: str
    masked: str


class Flag(Enum):
    """Findings that carry no names."""

    MASKED_KEY = auto()  # A table's primary key has a masked column.
    COMPARES_MASKED = auto()  # The engine compares or converts masked values, so its error may quote one.
    PICKS_UNNAMED_COLUMNS = auto()  # By a pattern, or by their position.
    NEEDS_FRESH_CATALOG = auto()  # The verdict rests on the catalog in a way that the result will not confirm.


Finding = Accounted | InScope | Derived | Unresolved | KeyAlias | UsedInUpsert | NamedEarly | MaskedWithItem | Flag


@dataclass
class Inspection:
    """One statement while it is checked."""

    tree: Tree
    catalog: Catalog
    rules: Rules
    # `queries.check_query`, for the modules that it calls: they meet nested queries, and cannot import it.
    check_query: Callable[[Query, "Inspection"], None]
    findings: list[Finding] = field(default_factory=list)  # In the order in which they were met.
    assigned: set[int] = field(default_factory=set)  # The columns that a write sets and does not read, by nodes' ids.

    def note(self, *findings: Finding) -> None:
        self.findings += findings
