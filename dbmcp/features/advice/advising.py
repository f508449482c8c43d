"""The steps of one call: read the workload, learn of its tables, propose, choose and answer."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial

from dbmcp.catalog.model import Details, Table, TableKey
from dbmcp.engine.abilities import gives
from dbmcp.engine.driver import SqlConnection
from dbmcp.engine.indexing import NoPlanner, Planner, Proposal, Recorded
from dbmcp.errors import TooLarge
from dbmcp.features.advice import workload as workloads
from dbmcp.features.advice.accesses import Access
from dbmcp.features.advice.answer import Advice, answer
from dbmcp.features.advice.facts import Facts, gather
from dbmcp.features.advice.judges import Judge, is_served_otherwise, present_plan
from dbmcp.features.advice.prices import Prices
from dbmcp.features.advice.proposals import Proposer, could_serve
from dbmcp.features.advice.search import Costed, Search
from dbmcp.features.advice.time_budget import Clock
from dbmcp.features.advice.walking import Reader
from dbmcp.features.advice.workload import Member, Workload
from dbmcp.gate.gate import Gate
from dbmcp.gate.request import Answer, Request
from dbmcp.sources.catalog_cache import Fresh

MOST_QUERIES = 200
MOST_RECORDED = 50

_READING_SHARE = 0.4  # Of the time. The rest is for the search.
_NO_PLANNER = "This engine cannot plan with an index that does not exist."


def advise(request: Request, texts: Sequence[str]) -> Answer:
    if len(texts) > MOST_QUERIES:
        raise TooLarge(f"A call takes {MOST_QUERIES} queries, and this has {len(texts)}.", "Pass the costliest.")
    with request.lease() as lease:
        advice = _Advisor(Gate(request, lease)).advise(texts)
    return answer(request, advice)


class _Advisor:
    def __init__(self, gate: Gate) -> None:
        request = gate.request
        self._gate = gate
        self._catalog = request.catalog(gate.connection, Fresh.ALL)
        self._rules = request.source.driver.index_rules(self._catalog.info.version)
        self._clock = Clock(request.call)
        self._facts: dict[TableKey, Facts] = {}

    def advise(self, texts: Sequence[str]) -> Advice:
        workload = Workload(is_recorded=not texts)
        reader = Reader(self._catalog, self._details, shows_constants=not workload.is_recorded)
        self._read(workload, texts, reader)
        self._gather(workload, reader)
        with ExitStack() as stack:
            planner, caveat = self._planner(stack)
            if not planner:
                self._consult_plans(workload)
            judge = Judge(self._gate, self._catalog, self._facts, planner, self._clock)
            before: dict[Member, Costed] = {}
            for member in [member for member in workload.members if member.read]:
                with workload.skipping(member.position, self._gate):
                    before[member] = judge.cost(member, frozenset())
            prices = Prices(workload, self._facts, judge.row_cost)
            search = Search(before, self._proposals(list(before)), judge.cost_if_able, prices)
            choice = search.run()
        return Advice(
            workload,
            self._catalog,
            self._rules,
            self._facts,
            before,
            choice,
            is_verified=planner is not None,
            has_engine_costs=judge.has_engine_costs,
            ran_out=self._clock.ran_out,
            caveat=caveat,
            judged_in_part=[member for member, index in judge.probes.credited if index in choice.plans[member].used],
            hides_rows=any(map(self._hides_rows, before)),
        )

    def _hides_rows(self, member: Member) -> bool:
        redactor = self._gate.redactor(member.read) if member.read else None
        return bool(redactor and redactor.hides_rows)

    def _details(self, table: Table) -> Details:
        with self._gate.reading(self._clock.step_ms()):
            return self._gate.connection.details(table)

    def _read(self, workload: Workload, texts: Sequence[str], reader: Reader) -> None:
        given = [Recorded(text, calls=1, rows=1) for text in texts]
        for position, text in enumerate(given or workloads.recorded_queries(self._gate, self._catalog), 1):
            if workload.is_recorded and len(workload.members) == MOST_RECORDED:
                break
            with workload.skipping(position, self._gate):
                self._clock.check(_READING_SHARE)
                workloads.add(workload, position, text, self._gate, reader)

    def _gather(self, workload: Workload, reader: Reader) -> None:
        by_table: dict[Table, list[Access]] = defaultdict(list)
        for access in [access for member in workload.members for access in member.accesses]:
            by_table[access.table].append(access)
        failed = set()
        for member in workload.members:
            with workload.skipping(member.position, self._gate):
                for table in [access.table for access in member.accesses]:
                    if table in failed:  # It is locked, say, and a second wait would be as long.
                        raise workloads.unreadable(self._catalog, table)
                    if table.key not in self._facts:
                        failed.add(table)
                        find = partial(gather, self._gate, self._catalog, reader.details(table))
                        self._facts[table.key] = find(by_table[table], self._rules, self._clock)
                        failed.remove(table)

    def _planner(self, stack: ExitStack) -> tuple[Planner | None, str]:
        if not gives(self._gate.connection, SqlConnection.planner):
            return None, _NO_PLANNER
        try:
            planner = stack.enter_context(self._gate.connection.planner(self._gate.request.call.remaining_ms()))
        except NoPlanner as reason:
            return None, str(reason)
        return planner, planner.caveat

    def _consult_plans(self, workload: Workload) -> None:
        for member in workload.members:
            with workload.skipping(member.position, self._gate):
                plan = present_plan(self._gate, member, self._clock)
                member.accesses = [
                    access
                    for access in member.accesses
                    if not is_served_otherwise(access, plan, self._facts[access.table.key], self._rules)
                ]

    def _proposals(self, members: Sequence[Member]) -> Mapping[Member, Sequence[Proposal]]:
        """An index that is proposed for one query is tried on each other that it could serve."""
        proposers = {key: Proposer(facts, self._rules, self._catalog) for key, facts in self._facts.items()}
        accesses = [access for member in members for access in member.accesses]
        every = dict.fromkeys(index for access in accesses for index in proposers[access.table.key].proposals(access))
        return {
            member: [index for index in every if any(could_serve(index, access) for access in member.accesses)]
            for member in members
        }
