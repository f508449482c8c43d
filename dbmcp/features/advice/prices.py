"""Weighs what indexes save against the space that they take and the writes that they slow."""

import math
from collections.abc import Collection, Mapping
from functools import cache

from dbmcp.catalog.model import TableKey
from dbmcp.engine.indexing import Proposal
from dbmcp.features.advice.facts import Facts, comparable
from dbmcp.features.advice.workload import Member, Workload

_SPACE = 0.6  # 10% more space must bring the cost down by 6%.
_EACH_QUERY = 0.5  # How much the typical query counts beside the total, which one large query may make up.
_EACH_INDEX = 0.01  # However small it is, an index must save this share.
_NEGLIGIBLE_ROWS = 4000  # Reading so many is as good as free.
_WRITE_ROWS = 40  # Writing an entry to an index takes as long as reading so many rows.
_MOST_CHURN = 2
_COVERING = 8  # A planner sees a covering index at its best: recent writes send its reads to the table after all.


class Prices:
    def __init__(self, workload: Workload, facts: Mapping[TableKey, Facts], row_cost: float) -> None:
        self._workload, self._facts, self._row_cost = workload, facts, row_cost
        self._table_bytes = sum(each.bytes for each in facts.values()) or 1
        self.upkeep = cache(self._upkeep)

    def penalty(self, costs: Mapping[Member, float], indexes: Collection[Proposal]) -> float:
        """In logarithms, so that it goes by shares and needs no unit."""
        free = _NEGLIGIBLE_ROWS * self._row_cost
        calls = sum(member.weight for member in costs)
        if not calls:
            return 0
        upkeep = sum(map(self.upkeep, indexes)) / calls
        total = sum(member.weight * (cost + free + upkeep) for member, cost in costs.items())
        typical = sum(member.weight * math.log(cost + free + upkeep) for member, cost in costs.items()) / calls
        space = math.log1p(sum(map(self._burden, indexes)) / self._table_bytes)
        return math.log(total) + _EACH_QUERY * typical + _SPACE * space + _EACH_INDEX * len(indexes)

    def _upkeep(self, index: Proposal) -> float:
        """What the workload's own writes would pay for it. An UPDATE of other columns mostly leaves it alone."""
        held = {name.lower() for name in (*index.included, *(name for key in index.keys for name in key.columns))}
        rows = sum(
            count
            for (table, columns), count in self._workload.writes.items()
            if table == index.table.key
            and (columns is None or any(name in held or name in index.where.lower() for name in columns))
        )
        return rows * _WRITE_ROWS * self._row_cost * index.entries / self._facts[index.table.key].rows

    def _burden(self, index: Proposal) -> float:
        """Its size, and up to three times that on a table whose rows are written over and over."""
        facts = self._facts[index.table.key]
        churn = math.log10(max(facts.writes / facts.rows, 1))
        first = comparable(index.keys[0].sql)
        is_served_in_part = any(each.keys[0] == first and not each.where for each in facts.existing)
        # A longer twin of an existing index mostly gains by covering too, and so do a third and a fourth key.
        is_covering = index.included or (is_served_in_part and len(index.keys) > 1 and not index.where)
        factor = _COVERING if is_covering else max(len(index.keys) - 1, 1)
        return index.size_bytes * (1 + min(churn, _MOST_CHURN)) * factor
