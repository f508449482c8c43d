"""What is known of a table: its size, its indexes, and how its values are spread."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Details, Table, TableKey
from dbmcp.engine.abilities import gives
from dbmcp.engine.driver import SqlConnection
from dbmcp.engine.indexing import IndexRules, Key, Spread
from dbmcp.features.advice.accesses import Access, Filter
from dbmcp.features.advice.sampling import SAMPLE_ROWS, count_rows, sample
from dbmcp.features.advice.time_budget import Clock, tolerating
from dbmcp.gate.gate import Gate

ASSUMED_ROWS = 10_000  # For a table that is empty, or cannot be counted.
MOST_COVERED = 6  # The columns of the widest index that saves the visit to the table.

_UNKNOWN = Spread(distinct=200, width=16)
_UNKNOWN_SHARES = {"range": 0.1, "other": 0.9}
_LISTED_VALUES = 5  # Taken for an IN whose values are not known.
_SPELLING = re.compile(r"""::(character varying|\w+)|[\s()"`\[\]]""")


class Existing(NamedTuple):
    """An index that is there. Its texts are `comparable`."""

    name: str
    keys: Sequence[str]
    where: str
    is_unique: bool


def comparable(sql: str) -> str:
    """An engine prints an expression with its own brackets, quotes and casts."""
    return _SPELLING.sub("", sql.lower())


@dataclass
class Facts:
    table: Table
    existing: Sequence[Existing]
    index_names: Sequence[str]
    rows: float = 0
    is_assumed: bool = False
    is_partitioned: bool = False
    partitions: Sequence[TableKey] = ()
    stored_bytes: int | None = None
    writes: float = 0
    spreads: dict[str, Spread] = field(default_factory=dict)  # By a key's SQL.
    shares: dict[str, float] = field(default_factory=dict)

    @property
    def bytes(self) -> float:
        """An engine's own figure may be as old as its count of rows."""
        is_believable = self.stored_bytes and self.stored_bytes > self.rows * len(self.table.columns)
        return (is_believable and self.stored_bytes) or self.rows * _UNKNOWN.width * len(self.table.columns)

    def spread(self, sql: str) -> Spread:
        return self.spreads.get(sql, _UNKNOWN)

    def distinct(self, keys: Sequence[Key]) -> float:
        """Columns are taken to be independent."""
        product = 1.0
        for key in keys:
            product *= self.spread(key.sql).distinct
        return max(min(product, self.rows), 1)

    def share(self, condition: Filter) -> float:
        """Of the rows, those that meet it."""
        one_value = 1 / self.distinct([condition.key])
        if (known := self.shares.get(condition.sql)) is not None:
            return known or min(one_value, 1 / SAMPLE_ROWS)
        return _UNKNOWN_SHARES.get(condition.kind) or min(
            one_value * (_LISTED_VALUES if condition.kind == "among" else 1), 1
        )

    def type_of(self, name: str) -> str:
        return next(column.type for column in self.table.columns if column.name == name)

    def can_hold(self, key: Key, rules: IndexRules) -> bool:
        if key.is_expression:
            return rules.expressions
        return not re.fullmatch(rules.unindexable_types, self.type_of(key.columns[0]))


def gather(
    gate: Gate, catalog: Catalog, details: Details, accesses: Sequence[Access], rules: IndexRules, clock: Clock
) -> Facts:
    """For the accesses to one table. What the engine does not keep is taken from a sample, and else assumed."""
    table = accesses[0].table
    facts = Facts(table, _existing(table, details), [index.name for index in details.indexes])
    facts.rows, facts.stored_bytes = details.row_estimate or 0, details.size_bytes
    facts.is_partitioned = bool(details.partition_key)
    wanted = _wanted_keys(catalog, table, accesses)
    keys = list({key.sql: key for key in wanted if facts.can_hold(key, rules)}.values())
    conditions = _conditions(accesses)
    with tolerating(gate):
        _add_statistics(facts, gate, keys, conditions, clock)
    if keys and not (facts.spreads and facts.rows):
        with tolerating(gate):
            _add_sample(facts, gate, catalog, [key.sql for key in keys], conditions, clock)
    if not facts.rows:
        facts.rows, facts.is_assumed, facts.spreads, facts.shares = ASSUMED_ROWS, True, {}, {}
    _correct_unique_keys(facts, keys)
    return facts


def _wanted_keys(catalog: Catalog, table: Table, accesses: Sequence[Access]) -> list[Key]:
    """What the queries search by, and then the columns that a covering index might hold."""
    wanted = [key for access in accesses for key in access.keys]
    for access in accesses:
        if len(access.needed) <= MOST_COVERED:
            names = sorted(access.needed - catalog.masked(table))
            wanted += [Key(catalog.spell(name), (name,)) for name in names]
    return wanted


def _conditions(accesses: Sequence[Access]) -> list[str]:
    texts = (each.sql for access in accesses for each in access.filters if each.sql)
    return list(dict.fromkeys(texts))


def _correct_unique_keys(facts: Facts, keys: Sequence[Key]) -> None:
    """A unique key has as many values as the table has rows, whatever a sample says."""
    unique = [index.keys for index in facts.existing if index.is_unique and not index.where]
    for key in keys:
        if [comparable(key.sql)] in unique:
            facts.spreads[key.sql] = facts.spread(key.sql)._replace(distinct=facts.rows)


def _existing(table: Table, details: Details) -> list[Existing]:
    found = [
        Existing(index.name, list(map(comparable, index.columns)), comparable(index.where or ""), index.unique)
        for index in details.indexes
        if index.valid and index.columns
    ]
    primary = Existing("", list(map(comparable, table.primary_key)), "", True)
    return [primary, *found] if table.primary_key else found


def _add_statistics(facts: Facts, gate: Gate, keys: Sequence[Key], conditions: Sequence[str], clock: Clock) -> None:
    if not gives(gate.connection, SqlConnection.statistics):
        return
    with gate.reading(clock.step_ms()):
        statistics = gate.connection.statistics(facts.table, conditions)
    facts.writes, facts.shares = statistics.writes, dict(statistics.shares)
    facts.rows, facts.partitions = facts.rows or statistics.rows, statistics.partitions
    for key in keys:  # An expression is taken to vary as much as its columns do.
        if known := [statistics.spreads[name] for name in key.columns if name in statistics.spreads]:
            width = sum(each.width for each in known)
            width = min(width, 2 * _UNKNOWN.width) if key.is_expression else width
            facts.spreads[key.sql] = Spread(max(each.distinct for each in known), width)


def _add_sample(
    facts: Facts, gate: Gate, catalog: Catalog, keys: Sequence[str], conditions: Sequence[str], clock: Clock
) -> None:
    if facts.rows < SAMPLE_ROWS:  # An estimate is often that of the table before it was filled.
        facts.rows = count_rows(gate, catalog, facts.table, clock)
    if facts.rows:
        facts.spreads, facts.shares = sample(gate, catalog, facts.table, facts.rows, keys, conditions, clock)
