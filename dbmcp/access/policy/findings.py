"""What the walk over a statement finds, beyond the breaches that it refuses on the spot.

Each step of the walk returns a list of findings, in the order in which it met them, for `review` to judge.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from sqlglot import exp

from dbmcp.access.policy.outputs import Output


@dataclass(frozen=True)
class Accounted:
    """Names whose part in the statement the walk has understood. Any other name is suspect."""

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
    PICKS_UNNAMED_COLUMNS = auto()  # By a pattern, or by their position.
    NEEDS_FRESH_CATALOG = auto()  # The verdict rests on the catalog in a way that the result will not confirm.


Finding = Accounted | InScope | Derived | Unresolved | KeyAlias | UsedInUpsert | NamedEarly | MaskedWithItem | Flag


class Walked(NamedTuple):
    """The columns that a part of a statement gives, and what was found in it."""

    columns: list[Output]
    findings: list[Finding]


def relied_on_places(columns: Sequence[Output]) -> list[Finding]:
    """For columns that are used by position. Behind a star, a position is only as true as the catalog."""
    return [Flag.NEEDS_FRESH_CATALOG] if any(column.starred for column in columns) else []
