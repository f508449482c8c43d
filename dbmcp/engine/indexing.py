"""What index advice asks of a driver and of its connections."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from dbmcp.catalog.model import Table, TableKey
from dbmcp.sql.parameters import Query


@dataclass(frozen=True)
class IndexRules:
    """The indexes that an engine has. The defaults are those that nearly all have: B-trees on plain columns."""

    most_keys: int = 4
    ordered: bool = True  # False if an index finds only equal values, and serves no range, join or sort.
    reads_backward: bool = True
    orders_nulls: bool = False  # Nulls sort high, unless a key says NULLS FIRST or NULLS LAST.
    expressions: bool = False
    partial: bool = False
    includes: bool = False  # INCLUDE adds columns that are no part of the key.
    holds_primary_key: bool = False  # Each entry has its row's primary key.
    pattern_key: str = "{}"  # The key that serves LIKE 'abc%'.
    unindexable_types: str = r".*(lob|json|xml|geo|image).*"
    long_types: str = ""  # Only their beginning can be a key, which `long_key` spells.
    long_key: str = "{}"
    qualifies_index: bool = False  # The schema stands before the index's name, and not before the table's.
    online_word: str = ""  # Follows CREATE INDEX, so that writes go on. A partitioned table does not take it.
    longest_name: int = 30
    entry_bytes: int = 10  # What an entry takes beside its values.
    alignment: int = 1
    repeat_bytes: int | None = None  # What an entry takes whose key is that of the one before, where those are merged.
    unmerged_types: str = ""
    full_scan: str = ""  # Matches the part of a plan in which a whole table is read, with the table's name or alias.


class Key(NamedTuple):
    """One part of an index's key."""

    sql: str  # A column or an expression, with no table before its names.
    columns: tuple[str, ...]  # Those that it reads, as they are stored.
    is_expression: bool = False
    descending: bool = False
    nulls_low: bool = False  # Nulls sort as if they were less than any value.
    for_patterns: bool = False
    is_sorted: bool = False  # Its direction matters.


@dataclass(frozen=True, eq=False)
class Proposal:
    """An index that does not exist. There is one object for each."""

    table: Table
    keys: Sequence[Key]
    included: Sequence[str]  # The columns that only save the visit to the table. Without INCLUDE, they end `keys`.
    where: str
    body: str  # What follows the table's name in CREATE INDEX.
    entries: float
    rows_per_key: Sequence[float]  # For its first key, its first two, and so on.
    size_bytes: int


class Plan(NamedTuple):
    cost: float | None  # None if the engine does not tell.
    used: frozenset[Proposal]


class Planner(Protocol):
    """Has the engine plan reads as if more indexes existed. It runs none."""

    row_cost: float | None  # What it charges for reading one row of a table. None if its plans have no cost.
    caveat: str  # What the caller should know of its verdicts, if anything.

    def plan(self, query: Query, indexes: Collection[Proposal], timeout_ms: int) -> Plan:
        """The query's values are not known. An index that the engine would not build goes unused.

        It can be asked again after it has raised.
        """
        ...


class NoPlanner(Exception):
    """The engine's planner cannot judge an index here. Its text says what is needed."""


class Spread(NamedTuple):
    """The values of a column or an expression."""

    distinct: float
    width: float  # In bytes, on average.


@dataclass
class Statistics:
    spreads: Mapping[str, Spread] = field(default_factory=dict)  # By column.
    shares: Mapping[str, float] = field(default_factory=dict)  # By condition: the share of the rows that meet it.
    writes: float = 0  # The rows inserted or moved since the counters were reset, each of which enters every index.
    rows: float = 0  # With those that row-level security hides.
    partitions: Sequence[TableKey] = ()  # Those that store its rows.


class Recorded(NamedTuple):
    """Statements of one form, as the engine has counted them."""

    sql: str
    calls: int
    rows: int  # Returned or changed, by all calls together.
