"""A simple model of what a query costs, for engines whose planner gives no cost for an index that does not exist.

Its unit is one row read in a scan. It joins by nested loops, or by reading each table once.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from dbmcp.catalog.model import TableKey
from dbmcp.engine.indexing import Key, Plan, Proposal
from dbmcp.features.advice.accesses import Access, Branch, Filter
from dbmcp.features.advice.facts import Facts, comparable

_DESCENT = 10  # From an index's root to a leaf.
_FETCH, _COVERED_FETCH, _SORT = 3, 0.5, 1  # For each row.
_MOST_STARTS = 6


class _Index(NamedTuple):
    keys: Sequence[str]
    descending: Sequence[bool]
    where: str
    columns: Collection[str]
    proposal: Proposal | None


class _Path(NamedTuple):
    cost: float
    used: frozenset[Proposal] = frozenset()
    fraction: float = 1  # Of the rows that meet the filters, those that are read before a LIMIT is reached.


def estimate(accesses: Sequence[Access], facts: Mapping[TableKey, Facts], proposals: Collection[Proposal]) -> Plan:
    """The cheapest of the plans that begin at one table, and each time join the one that is cheapest to add."""
    tables = [_Table(access, facts[access.table.key], proposals) for access in accesses]
    outer = [table for table in tables if not table.access.is_correlated or table.access.limit is None]
    starts = sorted(outer or tables, key=lambda table: table.kept)[:_MOST_STARTS]
    best = min((_joined(start, tables) for start in starts), key=lambda path: path.cost, default=_Path(0))
    return Plan(best.cost, best.used)


def _joined(start: "_Table", tables: Sequence["_Table"]) -> _Path:
    cost, used, fraction = start.first
    rows, done = start.kept * fraction, {start.access}
    while waiting := [table for table in tables if table.access not in done]:
        path, table = _cheapest_next(waiting, done, rows)
        keys = table.keys_from(done)
        rows = max(rows * table.kept / table.facts.distinct(keys), 1) if keys else table.kept * path.fraction
        cost, used = cost + path.cost, used | path.used
        done.add(table.access)
    sorts_later = any(each.limit and not each.is_correlated for each in done if each is not start.access)
    return _Path(cost + rows * _SORT * sorts_later, used)


def _cheapest_next(waiting: Sequence["_Table"], done: set[Access], rows: float) -> tuple[_Path, "_Table"]:
    """The table to join next, and the way into it. One that is linked to those before it is preferred."""
    linked = [table for table in waiting if table.keys_from(done)]
    choices = ((table.after(done, rows), table) for table in linked or waiting)
    return min(choices, key=lambda pair: pair[0].cost)


def _usable_indexes(
    access: Access, facts: Facts, proposals: Collection[Proposal], filters: Sequence[Filter]
) -> list[_Index]:
    """The table's indexes, existing and proposed, but for partial ones whose condition the query lacks."""
    existing = [_Index(each.keys, [False] * len(each.keys), each.where, each.keys, None) for each in facts.existing]
    proposed = [each for each in proposals if each.table is access.table]
    proposed.sort(key=lambda each: each.size_bytes)
    conditions = {"", *(comparable(each.sql) for each in filters)}
    return [index for index in [*existing, *map(_as_index, proposed)] if index.where in conditions]


class _Table:
    """The ways to read one table's rows."""

    def __init__(self, access: Access, facts: Facts, proposals: Collection[Proposal]) -> None:
        self.access, self.facts = access, facts
        self._filters = [each for each in access.filters if not each.branch]
        self._filters += [Filter(link.key, "among") for link in access.links if not link.partner]
        self.kept = max(facts.rows * math.prod(map(facts.share, self._filters)), 1)
        self._needed = set(map(comparable, access.needed))
        self._needed -= set(map(comparable, access.table.primary_key))  # Many engines have it in every index.
        self._indexes = _usable_indexes(access, facts, proposals, self._filters)
        self.alone = min([self._best(self._filters), *self._unions()], key=lambda path: path.cost)
        self.first = self._sorted(self.alone, self._filters, self.kept)

    def keys_from(self, done: Collection[Access]) -> list[Key]:
        return list(dict.fromkeys(link.key for link in self.access.links if link.partner in done))

    def after(self, done: Collection[Access], rows: float) -> _Path:
        """As the next table of a join that has given so many rows."""
        if not (keys := self.keys_from(done)):
            return self.first
        filters = [*(Filter(key, "equal") for key in keys), *self._filters]
        lookup = self._best(filters)
        if self.access.is_correlated and self.access.limit:  # It is run anew for each row.
            lookup = self._sorted(lookup, filters, max(self.kept / self.facts.distinct(keys), 1))
            return lookup._replace(cost=lookup.cost * rows)
        once = self.alone._replace(cost=self.alone.cost + self.kept + rows)
        return min(once, lookup._replace(cost=lookup.cost * rows), key=lambda path: path.cost)

    def _best(self, filters: Sequence[Filter]) -> _Path:
        paths = [self._through(index, self._share(index, filters)) for index in self._indexes]
        return min([_Path(self.facts.rows), *(path for path in paths if path)], key=lambda path: path.cost)

    def _through(self, index: _Index, share: float, fraction: float = 1) -> _Path | None:
        if share * fraction == 1:
            return None
        per_row = _COVERED_FETCH if self._needed.issubset(index.columns) else _FETCH
        cost = _DESCENT + max(self.facts.rows * share * fraction, 1) * per_row
        return _Path(cost, frozenset([index.proposal] if index.proposal else ()), fraction)

    def _share(self, index: _Index, filters: Sequence[Filter]) -> float:
        """Of the table's rows, those that are fetched through the index."""
        share = self._share_held(index, filters)
        for key in index.keys:
            matching = [each for each in filters if each.kind != "other" and _key_text(each.key, index) == key]
            equal = [each for each in matching if each.kind != "range"]
            if not equal:
                return share * math.prod(map(self.facts.share, matching))
            share *= min(map(self.facts.share, equal))
        return share

    def _share_held(self, index: _Index, filters: Sequence[Filter]) -> float:
        """Of the table's rows, those that are in the index: all, unless it is partial."""
        if index.where:
            for each in filters:
                if comparable(each.sql) == index.where:
                    return self.facts.share(each)
        return 1

    def _unions(self) -> list[_Path]:
        """An OR can be served if each of its sides is."""
        paths = []
        for whole, sides in {(each.branch.whole, each.branch.sides) for each in self.access.filters if each.branch}:
            parts = [
                self._best([each for each in self.access.filters if each.branch in (None, Branch(whole, side, sides))])
                for side in range(sides)
            ]
            paths.append(_Path(sum(part.cost for part in parts), frozenset().union(*(part.used for part in parts))))
        return paths

    def _sorted(self, unsorted: _Path, filters: Sequence[Filter], rows: float) -> _Path:
        """For a table whose order the result keeps."""
        if not self.access.orders:
            return unsorted
        fraction = min((self.access.limit or math.inf) / rows, 1)
        paths = [unsorted._replace(cost=unsorted.cost + rows * _SORT)]
        for index in [index for index in self._indexes if self._gives_order(index, filters)]:
            paths.append(self._through(index, self._share(index, filters), fraction) or paths[0])
        return min(paths, key=lambda path: path.cost)

    def _gives_order(self, index: _Index, filters: Sequence[Filter]) -> bool:
        fixed = _fixed_keys(filters)
        wanted = [key for key in self.access.orders[0] if comparable(key.sql) not in fixed]
        given = [pair for pair in zip(index.keys, index.descending, strict=True) if pair[0] not in fixed][: len(wanted)]
        if [key for key, _ in given] != [comparable(key.sql) for key in wanted]:
            return False
        turned = {descends != key.descending for (_, descends), key in zip(given, wanted, strict=True)}
        return len(turned) <= 1 or not index.proposal  # The catalog does not tell an existing index's directions.


def _fixed_keys(filters: Sequence[Filter]) -> set[str]:
    return {comparable(each.key.sql) for each in filters if each.kind == "equal"}


def _key_text(key: Key, index: _Index) -> str:
    """A pattern needs a key that is made for it. An existing index may be one."""
    return comparable(key.sql) + "%" * (key.for_patterns and index.proposal is not None)


def _as_index(proposal: Proposal) -> _Index:
    keys = [comparable(key.sql) + "%" * key.for_patterns for key in proposal.keys]
    columns = {*keys, *map(comparable, proposal.included)}
    return _Index(keys, [key.descending for key in proposal.keys], comparable(proposal.where), columns, proposal)
