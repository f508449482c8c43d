"""What the names in use say of the tables that one catalog shows. A name that it lacks or hides says nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Table, TableKey
from dbmcp.knowledge.usage.counts import Name, Side, TableCounts, Usage, UsedJoin

_MOST_FOR_A_PAIR = 2  # Of the joins between the same two tables.
_MOST_LOOKED_AT = 200  # Of one table's joins, and of its companions.


class SeenJoin(NamedTuple):
    """The `columns` of one table were held equal to the `references` of the `target`."""

    table: Table
    columns: tuple[str, ...]
    target: Table
    references: tuple[str, ...]


class _Spellings:
    """A name without a schema stands for the first such table on the search path, or else for all."""

    def __init__(self, catalog: Catalog) -> None:
        self.tables: dict[Name, list[Table]] = defaultdict(list)
        self.names: dict[TableKey, list[Name]] = defaultdict(list)
        for table in catalog.tables:  # Those on the path come first.
            for name in {(table.schema.lower(), table.name.lower()), ("", table.name.lower())}:
                known = self.tables[name]
                if not known or known[0].schema not in catalog.info.search_path:
                    known.append(table)
                    self.names[table.key].append(name)


_spellings: WeakKeyDictionary[Catalog, _Spellings] = WeakKeyDictionary()


class TableUsage:
    """Several usages, taken together for one search."""

    def __init__(self, catalog: Catalog, usages: Sequence[Usage]) -> None:
        self._catalog = catalog
        self._usages = [usage for usage in usages if usage.tables]

    def __bool__(self) -> bool:
        return bool(self._usages)

    @cached_property
    def _spellings(self) -> _Spellings:
        if self._catalog not in _spellings:
            _spellings[self._catalog] = _Spellings(self._catalog)
        return _spellings[self._catalog]

    def _counts(self, table: Table) -> list[TableCounts]:
        return [
            usage.tables[name]
            for usage in self._usages
            for name in self._spellings.names.get(table.key, ())
            if name in usage.tables
        ]

    def statements(self, table: Table) -> int:
        return sum(counts.statements for counts in self._counts(table))

    def companions(self, table: Table) -> Counter[TableKey]:
        """How many of its statements name each other table."""
        found: Counter[TableKey] = Counter()
        for counts in self._counts(table):
            for name, count in counts.companions.copy().most_common(_MOST_LOOKED_AT):
                for other in self._meant_by(name, beside=table):
                    found[other.key] += count
        return found

    def _meant_by(self, name: Name, beside: Table) -> Sequence[Table]:
        tables = self._spellings.tables.get(name, [])
        return tables if len(tables) == 1 else [table for table in tables if table.schema == beside.schema]

    def columns(self, table: Table) -> dict[str, int]:
        """How many statements name each of its columns."""
        every = self._counts(table)
        return {column.name: sum(each.columns[column.name.lower()] for each in every) for column in table.columns}

    def joins_among(self, tables: Sequence[Table]) -> list[SeenJoin]:
        """The most used first."""
        ranks = {table.key: rank for rank, table in enumerate(tables)}
        found: Counter[SeenJoin] = Counter()
        for table in tables:
            for counts in self._counts(table):
                for used, count in counts.joins.copy().most_common(_MOST_LOOKED_AT):
                    for join in self._joins_from(table, used):
                        if join.target.key in ranks and not self._is_masked(join):
                            found[_turned(join)] += count
        shown: Counter[frozenset[Table]] = Counter()
        joins = []
        for join, _ in found.most_common():
            pair = frozenset((join.table, join.target))
            shown[pair] += 1
            if shown[pair] <= _MOST_FOR_A_PAIR:
                joins.append(join)
        return joins

    def _joins_from(self, table: Table, used: UsedJoin) -> Iterator[SeenJoin]:
        for (first, second), equal in self._by_tables(table, used).items():
            columns, references = zip(*equal, strict=True)
            is_one_join = len({*columns}) == len({*references}) == len(equal)  # And not two, to the same table.
            if first.key == table.key and is_one_join and (first, columns) != (second, references):
                yield SeenJoin(first, columns, second, references)

    def _by_tables(self, table: Table, used: UsedJoin) -> dict[tuple[Table, Table], set[tuple[str, str]]]:
        """Names without their tables may turn out to make several joins, or none."""
        pairs: dict[tuple[Table, Table], set[tuple[str, str]]] = defaultdict(set)
        for left, right in used:
            own, other = self._column(left, table), self._column(right, table)
            if not own or not other:
                return {}  # A part of a join would be a wrong one.
            is_sure = len(left) == len(right) == 1
            if own[0] is other[0] and not is_sure:
                continue
            if (other[0], own[0]) in pairs and own[0] is not other[0]:
                own, other = other, own
            pairs[own[0], other[0]].add((own[1], other[1]))
        return pairs

    def _column(self, side: Side, beside: Table) -> tuple[Table, str] | None:
        for name, wanted in side:
            for table in self._meant_by(name, beside):
                for column in table.columns:
                    if column.name.lower() == wanted:
                        return table, column.name
        return None

    def _is_masked(self, join: SeenJoin) -> bool:
        """The policy would refuse it, and it would tell what a masked column holds."""
        masked = self._catalog.masked
        return bool(masked(join.table) & {*join.columns} or masked(join.target) & {*join.references})


def _turned(join: SeenJoin) -> SeenJoin:
    """In one form, however it was written: a primary key on the right, and else by the names."""

    def order(table: Table, columns: Sequence[str]) -> tuple[object, ...]:
        return {*columns} == {*table.primary_key}, table.key, sorted(columns)

    if order(join.table, join.columns) > order(join.target, join.references):
        join = SeenJoin(join.target, join.references, join.table, join.columns)
    columns, references = zip(*sorted(zip(join.columns, join.references, strict=True)), strict=True)
    return join._replace(columns=columns, references=references)
