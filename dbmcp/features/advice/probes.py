"""Makes up for a planner that overlooks a supposed partial or expression index on any table but a query's first.

The part of the query that reads that table is then planned alone, and what the index saves there is taken off.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache
from itertools import count

from dbmcp.catalog.catalog import Catalog
from dbmcp.engine.indexing import Key, Proposal
from dbmcp.features.advice.accesses import Access, Filter
from dbmcp.features.advice.proposals import could_serve
from dbmcp.features.advice.search import Costed, Indexes
from dbmcp.features.advice.workload import Member
from dbmcp.gate.gate import Gate
from dbmcp.sql.parameters import Query

_UNKNOWN_VALUES = {"equal": "= {}", "among": "IN ({}, {})", "range": "BETWEEN {} AND {}"}
_LEAST_SHARE = 0.5  # A query that costs less than this share of its part reaches the table in a better way.


class Probes:
    def __init__(self, gate: Gate, catalog: Catalog, plan: Callable[[Query, Indexes], Costed]) -> None:
        self._gate, self._catalog = gate, catalog
        query = cache(self._admitted)
        self._plan = cache(lambda sql, indexes: plan(query(sql), indexes))
        self.credited: set[tuple[Member, Proposal]] = set()

    def corrected(self, member: Member, indexes: Indexes, planned: Costed) -> Costed:
        cost, used = planned
        for access in member.accesses:
            if access.is_first:
                continue
            offered = _serving(indexes, access)
            special = frozenset(filter(_is_special, offered - planned.used))
            if not special or not (sql := self._part(access)):
                continue
            without = self._plan(sql + _order(access), offered - special)
            part = self._plan(sql + _order(access), offered)
            found = part.used & special
            if not found or cost < without.cost * _LEAST_SHARE:
                continue
            # In a subquery it is no longer the first. If the planner still sees the index, it had declined it.
            if not self._plan(f"SELECT * FROM ({sql}) t{_order(access)}", offered).used & found:
                cost, used = max(cost - without.cost, 0) + part.cost, used | found
                self.credited |= {(member, index) for index in found}
        return Costed(cost, used)

    def _part(self, access: Access) -> str:
        names = (f":p{number}" for number in count(1))
        filters = [each for each in access.filters if not each.branch]
        conditions = " AND ".join(filter(None, (_condition(each, names) for each in filters)))
        return conditions and f"SELECT * FROM {self._catalog.quoted(access.table)} WHERE {conditions}"

    def _admitted(self, sql: str) -> Query:
        return self._gate.admit_own(sql, dict.fromkeys(re.findall(r":(p\d+)", sql))).query


def _serving(indexes: Indexes, access: Access) -> Indexes:
    return frozenset(index for index in indexes if could_serve(index, access))


def _is_special(index: Proposal) -> bool:
    return bool(index.where) or any(key.is_expression for key in index.keys)


def _condition(condition: Filter, names: Iterator[str]) -> str:
    if condition.sql or condition.kind not in _UNKNOWN_VALUES:
        return condition.sql
    return f"({condition.key.sql}) " + _UNKNOWN_VALUES[condition.kind].format(next(names), next(names))


def _order(access: Access) -> str:
    if access.limit is None:
        return ""
    return f" ORDER BY {', '.join(map(_sorted, access.orders[0]))} LIMIT {access.limit}"


def _sorted(key: Key) -> str:
    return f"{key.sql}{' DESC' * key.descending} NULLS {'FIRST' if key.nulls_low != key.descending else 'LAST'}"
