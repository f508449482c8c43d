"""Each case of `cases.py`, on each engine, through each interface and network, beside the peers."""

import json
import os
import selectors
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from itertools import count, cycle, product
from pathlib import Path

from benchmarks.cases import CASES, ONE_ROW, Case
from benchmarks.contenders import (
    PEER_TOOL,
    PEERS,
    Contender,
    Http,
    HttpConnection,
    cpu_seconds,
    dbmcp_program,
    peer_program,
    serving,
)
from benchmarks.harness import CHOICE, PAGE, install, judged, shared
from tests.support.datasets import chinook
from tests.support.engine import Database, Engine
from tests.support.relay import Relay

_CALLERS = 8
_LEAST_ROUNDS = 3
_MOST_ROUNDS = 1000
_WARM_UP = 0.2  # The share of the rounds that is not counted.
_CALL_COLUMNS = {"Engine": 10, "Call": 14, "dbmcp": 15, **dict.fromkeys(PEERS, 15), "Ratio": 8, "Target": 6}
_CALLER_COLUMNS = {"Engine": 10, "Server": 19, "Calls a second": 14, "Busy ms": 7, "Of Toolbox's": 12, "Target": 6}

_numbers = count(1)


@cache
def chinook_on(engine: str) -> Database:
    database = chinook(shared(engine))
    if database.engine.driver_id != "MySQL":  # InnoDB gathers its statistics by itself.
        database.run("ANALYZE")
    return database


def filled(value: object, fields: Mapping[str, object]) -> object:
    if isinstance(value, Mapping):
        return {key: filled(each, fields) for key, each in value.items()}
    if isinstance(value, list):
        return [filled(each, fields) for each in value]
    return value.format_map(fields) if isinstance(value, str) else value


class _Field:
    """The contenders on one database and interface. Each starts when it is first needed."""

    def __init__(self, stack: ExitStack, engine: str, interface: str, network: str) -> None:
        self._stack, self.engine, self._interface = stack, engine, interface
        self._conn = chinook_on(engine).conn
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.relay = None
        if network == "relay":
            self.relay = stack.enter_context(Relay.before(self._conn, CHOICE.delay / 1000))
            self._conn = self.relay.url
        self._started: dict[object, Contender] = {}

    def contenders(self, case: Case) -> dict[str, Contender]:
        programs = {"dbmcp": dbmcp_program(self._conn, self._folder, case.options)}
        if case.target and self._interface != "call":
            programs |= {name: peer_program(name, self.engine, self._conn) for name in CHOICE.peers}
        for program in programs.values():
            if repr(program) not in self._started:
                self._started[repr(program)] = self._stack.enter_context(serving(program, self._interface))
        return {name: self._started[repr(program)] for name, program in programs.items()}


def _next_call(case: Case, name: str, contender: Contender) -> Callable[[], str]:
    fields = json.loads(_next_call(case.before, name, contender)()) if case.before else {}
    arguments = filled(case.arguments, fields | {"n": next(_numbers)})
    return lambda: contender.call(PEER_TOOL if name in PEERS else case.tool, arguments)


def _timed(case: Case, name: str, contender: Contender) -> tuple[float, float]:
    """The milliseconds of one call, by the clock and of the server's processor time."""
    call = _next_call(case, name, contender)
    busy = cpu_seconds(contender.pid) if contender.pid else 0
    began = time.perf_counter()
    call()
    taken = time.perf_counter() - began
    return taken * 1000, (cpu_seconds(contender.pid) - busy) * 1000 if contender.pid else 0


def _take_turns(case: Case, contenders: Mapping[str, Contender]) -> dict[str, list[tuple[float, float]]]:
    """Call by call, and each goes first as often as the others. The first round is not counted in the time allowed."""
    names, end = list(contenders), None
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in names}
    for turn in range(_MOST_ROUNDS):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            times[name].append(_timed(case, name, contenders[name]))
        end = end or time.monotonic() + CHOICE.seconds
        if turn >= _LEAST_ROUNDS and time.monotonic() > end:
            break
    return {name: taken[max(int(len(taken) * _WARM_UP), 1) :] for name, taken in times.items()}


def _measure(case: Case, field: _Field) -> None:
    contenders = field.contenders(case)
    times = _take_turns(case, contenders)
    medians = {name: statistics.median(clock for clock, _ in taken) for name, taken in times.items()}
    figures = {name: f"{median:.2f}" for name, median in medians.items()}
    for name, contender in contenders.items():
        if field.relay:
            figures[name] += f" ({field.relay.count(_next_call(case, name, contender))})"
        elif contender.pid:
            figures[name] += f" ({statistics.fmean(busy for _, busy in times[name]):.2f})"
    own, *peers = medians.values()
    verdict = ["", ""]
    if peers:
        ratio = own / min(peers)
        verdict = [judged(f"{ratio:.2f}", ratio <= case.target), str(case.target)]
    PAGE.row(_CALL_COLUMNS, field.engine, case.name, *(figures.get(name, "") for name in ("dbmcp", *PEERS)), *verdict)


def calls(_: Engine) -> None:
    """The median milliseconds of a call, and dbmcp's as a ratio of the faster peer's"""
    if CHOICE.peers:
        install("peers")
    for interface, network in product(CHOICE.interfaces, CHOICE.networks):
        if network == "relay":
            PAGE.paragraph(f"Through {interface}, {CHOICE.delay:g} ms away. The round trips are in parentheses.")
        else:
            PAGE.paragraph(f"Through {interface}, on loopback. The server's own processor time is in parentheses.")
        for engine in CHOICE.engines:
            if engine != "sqlite" or network != "relay":
                _measure_all(engine, interface, network)


def _measure_all(engine: str, interface: str, network: str) -> None:
    with ExitStack() as stack:
        field = _Field(stack, engine, interface, network)
        for case in CASES:
            # A kept result ends with the process of `dbmcp call`.
            applies = engine in (case.engines or CHOICE.engines) and not (case.before and interface == "call")
            if applies and case.name in CHOICE.cases:
                _measure(case, field)


@contextmanager
def _connected(servers: Sequence[Http]) -> Iterator[selectors.BaseSelector]:
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        for _, server in zip(range(_CALLERS), cycle(servers)):
            connection = stack.enter_context(closing(HttpConnection(server.port)))
            selector.register(connection.socket, selectors.EVENT_READ, connection)
        yield selector


def _throughput(servers: Sequence[Http], tool: str) -> tuple[float, float]:
    """Calls a second, and the servers' busy milliseconds for each. A caller calls again as soon as it has an answer."""
    with _connected(servers) as selector:
        for key in selector.get_map().values():
            key.data.send(tool, filled(ONE_ROW.arguments, {"n": next(_numbers)}))
        answered, waiting = 0, _CALLERS
        began, busy = time.monotonic(), sum(cpu_seconds(server.pid) for server in servers)
        while waiting:
            for key, _ in selector.select():
                if key.data.receive() is None:
                    continue
                answered += 1
                if time.monotonic() < began + CHOICE.seconds:
                    key.data.send(tool, filled(ONE_ROW.arguments, {"n": next(_numbers)}))
                else:
                    waiting -= 1
        busy = sum(cpu_seconds(server.pid) for server in servers) - busy
        return answered / (time.monotonic() - began), busy / answered * 1000


def callers(_: Engine) -> None:
    """Calls a second for one row, from eight callers over stateless HTTP"""
    if CHOICE.peers:
        install("peers")
    for engine in CHOICE.engines:
        with ExitStack() as stack:
            conn, folder = chinook_on(engine).conn, Path(stack.enter_context(tempfile.TemporaryDirectory()))
            program = dbmcp_program(conn, folder)
            pinned = program._replace(command=["taskset", "-c", max(os.sched_getaffinity(0)), *program.command])
            servers = [stack.enter_context(serving(each, "http")) for each in (program, program, pinned)]
            teams = {"dbmcp": servers[:1], "dbmcp, on one core": servers[2:], "dbmcp, two replicas": servers[:2]}
            for name in CHOICE.peers:
                teams[name] = [stack.enter_context(serving(peer_program(name, engine, conn), "http"))]
            _compare(engine, teams)


def _compare(engine: str, teams: Mapping[str, Sequence[Http]]) -> None:
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in teams}
    for _, name in product(range(1 + _LEAST_ROUNDS), teams):
        runs[name].append(_throughput(teams[name], PEER_TOOL if name in PEERS else ONE_ROW.tool))
    medians = {name: statistics.median_low(each[1:]) for name, each in runs.items()}
    for name, (rate, busy) in medians.items():
        share, target = "", "0.5" if name == "dbmcp" else ""
        if "Toolbox" in medians:
            ratio = rate / medians["Toolbox"][0]
            share = judged(f"{ratio:.2f}", not target or ratio >= float(target))
        PAGE.row(_CALLER_COLUMNS, engine, name, f"{rate:,.0f}", f"{busy:.2f}", share, target)
