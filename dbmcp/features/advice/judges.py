"""Who says what a query would cost with more indexes: the engine's planner where it can, and else the estimate."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import TableKey
from dbmcp.engine.abilities import gives
from dbmcp.engine.driver import SqlConnection
from dbmcp.engine.indexing import IndexRules, Planner
from dbmcp.errors import NotAvailable
from dbmcp.features.advice.accesses import Access
from dbmcp.features.advice.estimate import estimate
from dbmcp.features.advice.facts import Facts, comparable
from dbmcp.features.advice.probes import Probes
from dbmcp.features.advice.search import Costed, Indexes
from dbmcp.features.advice.time_budget import Clock, OutOfTime, tolerating
from dbmcp.features.advice.workload import Member
from dbmcp.gate.gate import Gate
from dbmcp.sql.parameters import Query


class Judge:
    def __init__(
        self, gate: Gate, catalog: Catalog, facts: Mapping[TableKey, Facts], planner: Planner | None, clock: Clock
    ) -> None:
        self._gate, self._facts, self._planner, self._clock = gate, facts, planner, clock
        self.has_engine_costs = bool(planner and planner.row_cost)
        self.row_cost = (planner and planner.row_cost) or 1.0
        self.probes = Probes(gate, catalog, self._planned)

    def _planned(self, query: Query, indexes: Indexes) -> Costed:
        timeout_ms = self._clock.step_ms()
        cost, used = self._planner.plan(query, indexes, timeout_ms) if self._planner else (None, indexes)
        return Costed(cost or 0, used)

    def cost(self, member: Member, indexes: Indexes) -> Costed:
        """Raises if the engine rejects the query."""
        assert member.read
        planned = self._planned(member.read.query, indexes)
        if self.has_engine_costs:
            return self.probes.corrected(member, indexes, planned)
        cost, used = estimate(member.accesses, self._facts, planned.used)
        return Costed(cost or 0, used)

    def cost_if_able(self, member: Member, indexes: Indexes) -> Costed:
        with tolerating(self._gate) as errors:
            return self.cost(member, indexes)
        if isinstance(errors[0], OutOfTime):
            raise errors[0]
        return Costed(math.inf, frozenset())


def present_plan(gate: Gate, member: Member, clock: Clock) -> str:
    """Empty if the engine cannot show it. Raises if the engine rejects the query."""
    if not (read := member.read):
        return ""
    if read.query.values:
        if not gives(gate.connection, SqlConnection.without_values):
            return ""
        with gate.reading(clock.step_ms()):
            read = replace(read, query=gate.connection.without_values(read.query))
    try:
        return gate.plan(read, timeout_ms=clock.step_ms())
    except NotAvailable:
        return ""


def is_served_otherwise(access: Access, plan: str, facts: Facts, rules: IndexRules) -> bool:
    """Whether the plan reads only a part of the table, through an index that the estimate does not understand."""
    names = "|".join(re.escape(name) for name in {access.alias, access.table.name})
    named = re.compile(rf"(?i)(?<!\w)({names})(_\d+)?(?!\w)").search
    if not rules.full_scan or not named(plan) or any(named(scan[0]) for scan in re.finditer(rules.full_scan, plan)):
        return False
    keys = {comparable(key.sql) for key in access.keys}
    return not any(index.keys[0] in keys for index in facts.existing)
