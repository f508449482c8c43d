"""What a query asks of one table."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from dbmcp.catalog.model import Table
from dbmcp.engine.indexing import Key


class Branch(NamedTuple):
    """One side of an OR."""

    whole: int  # The same for all its sides.
    side: int
    sides: int


class Filter(NamedTuple):
    """A condition that compares a key with something that is constant for the query."""

    key: Key
    kind: Literal["equal", "among", "range", "other"]
    sql: str = ""  # The whole condition, if its constants are known and may be shown.
    may_be_partial: bool = False  # It could be a partial index's own condition.
    branch: Branch | None = None


class Link(NamedTuple):
    """A key that equals something of another table, in a join or a subquery."""

    key: Key
    partner: "Access | None"  # None if that is no plain table.


@dataclass(eq=False)
class Access:
    """One table in one place of a query."""

    table: Table
    alias: str
    filters: list[Filter] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    orders: list[tuple[Key, ...]] = field(default_factory=list)  # The orders in which its rows are wanted.
    limit: int | None = None  # How many are wanted, in the first of those orders.
    is_first: bool = False  # It begins the FROM of the outermost query.
    is_correlated: bool = False  # It is in a subquery that is linked to an outer table.
    needed: set[str] = field(default_factory=set)  # The columns that are read.

    @property
    def keys(self) -> list[Key]:
        ordered = [key for order in self.orders for key in order]
        return [*(each.key for each in self.filters), *(link.key for link in self.links), *ordered]
