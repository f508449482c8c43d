"""Chooses among the proposals, one step at a time, so that it can stop at any moment with a set that was judged."""

import heapq
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from dbmcp.engine.indexing import Proposal
from dbmcp.features.advice.prices import Prices
from dbmcp.features.advice.time_budget import OutOfTime
from dbmcp.features.advice.workload import Member

Indexes = frozenset[Proposal]

_MOST_ROUNDS = 3


class Costed(NamedTuple):
    cost: float
    used: Indexes


class Choice(NamedTuple):
    indexes: Indexes
    plans: Mapping[Member, Costed]
    penalty: float  # Less is better.


class Search:
    def __init__(
        self,
        before: Mapping[Member, Costed],
        relevant: Mapping[Member, Sequence[Proposal]],
        judge: Callable[[Member, Indexes], Costed],
        prices: Prices,
    ) -> None:
        """`judge` raises OutOfTime when it must not be asked any more."""
        self._relevant = {member: frozenset(relevant[member]) for member in before}
        self._proposals = list(dict.fromkeys(index for member in before for index in relevant[member]))
        self._judge, self._prices = judge, prices
        self._known: dict[tuple[Member, Indexes], Costed] = {(each, frozenset()): before[each] for each in before}
        self._ever_used: set[Proposal] = set()
        self.best = self._choice(frozenset(), before)

    def run(self) -> Choice:
        steps = [frozenset([index]) for index in self._proposals]
        for _ in range(_MOST_ROUNDS):
            began = self.best
            self._take_the_best(list(dict.fromkeys([*steps, *self._teams()])))
            self.best = min(self._without_the_idle(self.best), self._leap(), key=lambda each: each.penalty)
            if self.best.indexes == began.indexes:
                break
            steps = [step for step in steps if step <= self._ever_used]
        return self._confirmed()

    def _teams(self) -> Iterator[Indexes]:
        """Some indexes help only together, as in a join or an OR. Offered all, the planner picks such a team."""
        for member, offered in self._relevant.items():
            if self.best.indexes.isdisjoint(offered) or self._at_best(offered - self.best.indexes, priced=False) > 0:
                plain = frozenset(index for index in offered if len(index.keys) == 1 and not index.included)
                with suppress(OutOfTime):
                    yield from filter(None, (self._plan(member, each).used for each in (plain, offered)))

    def _take_the_best(self, steps: Sequence[Indexes]) -> None:
        """A step seldom gains more than when it was last tried, so only the most promising one is tried anew."""
        queue = [(-self._at_best(step), place, step) for place, step in enumerate(steps)]
        heapq.heapify(queue)
        while queue:
            _, place, step = heapq.heappop(queue)
            if step <= self.best.indexes or self._at_best(step) <= 0:
                continue
            choice = self._after(step)
            if (gain := self.best.penalty - choice.penalty) <= 0:
                continue
            if queue and gain < -queue[0][0]:
                heapq.heappush(queue, (-gain, place, step))
            else:
                self.best = choice

    def _at_best(self, step: Indexes, *, priced: bool = True) -> float:
        """What a step would gain if its queries then cost nothing, and it replaced its rivals."""
        costs = {
            member: plan.cost * self._relevant[member].isdisjoint(step) for member, plan in self.best.plans.items()
        }
        indexes = self.best.indexes - self._rivals(step) | step if priced else self.best.indexes
        return self.best.penalty - self._prices.penalty(costs, indexes)

    def _rivals(self, step: Indexes) -> Indexes:
        """The chosen indexes that begin with a key of the step's, which might do their work too."""
        keys = {(index.table, key.sql) for index in step for key in index.keys}
        return frozenset(index for index in self.best.indexes - step if (index.table, index.keys[0].sql) in keys)

    def _after(self, step: Indexes) -> Choice:
        choice = self._try(self.best.indexes | step)
        if rivals := self._rivals(step) & choice.indexes:
            return min(choice, self._try((self.best.indexes | step) - rivals), key=lambda each: each.penalty)
        return choice

    def _leap(self) -> Choice:
        """While other queries make up most of the total, no one step may pay. So each gets its own best at once."""
        own: dict[Member, Choice] = {}
        for (member, _), plan in self._known.items():
            costs = {member: plan.cost}
            choice = Choice(plan.used, {}, self._prices.penalty(costs, plan.used - self.best.indexes))
            own[member] = min(own.get(member, choice), choice, key=lambda each: each.penalty)
        return self._without_the_idle(self._try(self.best.indexes.union(*(each.indexes for each in own.values()))))

    def _without_the_idle(self, choice: Choice) -> Choice:
        """Later choices may have taken over most of an earlier one's work."""
        for index in sorted(choice.indexes, key=lambda index: (-index.size_bytes, index.body)):
            choice = min(choice, self._try(choice.indexes - {index}), key=lambda each: each.penalty)
        return choice

    def _try(self, indexes: Indexes) -> Choice:
        try:
            plans = {member: self._plan(member, indexes & offered) for member, offered in self._relevant.items()}
        except OutOfTime:
            return self.best._replace(penalty=math.inf)
        return self._choice(frozenset().union(*(plan.used for plan in plans.values())), plans)

    def _choice(self, indexes: Indexes, plans: Mapping[Member, Costed]) -> Choice:
        costs = {member: plan.cost for member, plan in plans.items()}
        return Choice(indexes, plans, self._prices.penalty(costs, indexes))

    def _plan(self, member: Member, indexes: Indexes) -> Costed:
        if (member, indexes) not in self._known:
            plan = self._known[member, indexes] = self._judge(member, indexes)
            self._ever_used |= plan.used
            if plan.cost < math.inf:
                self._known.setdefault((member, plan.used), plan)
        return self._known[member, indexes]

    def _confirmed(self) -> Choice:
        """Plans each query with all the chosen indexes, as one may help where it was not expected to."""
        plans = dict(self.best.plans)
        with suppress(OutOfTime):
            for member in plans:
                tables = [access.table for access in member.accesses]
                plan = self._plan(member, frozenset(index for index in self.best.indexes if index.table in tables))
                plans[member] = plan if plan.cost < math.inf else plans[member]
        return self._choice(frozenset().union(*(plan.used for plan in plans.values())), plans)
