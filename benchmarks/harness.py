"""What the benchmarks share: throw-away servers, and a clock."""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from tests.engines import ENGINES
from tests.support.bare import BareClient
from tests.support.client import DBMCP, ROOT, environment
from tests.support.engine import Engine
from tests.support.programs import TOOLS

NODE = TOOLS / "nodejs" / "bin" / "node"

CHOICE = argparse.Namespace()  # The options of scripts/bench.
SHARED = ExitStack()  # Stops the engines that the parts share.


def install(*tools: str) -> None:
    subprocess.run([ROOT / "scripts" / "install-tools", *tools], check=True)


@contextmanager
def running(name: str) -> Iterator[Engine]:
    folder = Path(tempfile.mkdtemp(prefix="dbmcp-"))
    os.chmod(folder, 0o755)
    engine = ENGINES[name](folder)
    try:
        yield engine
    finally:
        engine.stop()
        shutil.rmtree(folder, ignore_errors=True)


@cache
def shared(name: str) -> Engine:
    return SHARED.enter_context(running(name))


def dbmcp(conn: str, *arguments: object) -> BareClient:
    return BareClient([*DBMCP, "--conn", conn, *arguments], environment())


def answered(client: BareClient, tool: str, /, **arguments: object) -> dict:
    answer = client.call(tool, **arguments)
    if "error" in answer:
        raise RuntimeError(answer)
    return answer


def milliseconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def medians(contenders: Mapping[str, Callable[[int], object]], rounds: int, warm_up: int = 1) -> dict[str, float]:
    """They take turns call by call, and each goes first as often as the others. Each call gets a number of its own."""
    names = list(contenders)
    times: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(warm_up + rounds):
        for place in range(len(names)):
            name, number = names[(turn + place) % len(names)], turn * len(names) + place
            times[name].append(milliseconds(lambda: contenders[name](number)))  # noqa: B023
    return {name: statistics.median(taken[warm_up:]) for name, taken in times.items()}


def report(what: str, figure: str, target: str = "", met: bool = True, width: int = 61) -> None:
    print(
        f"{what:<{width}} {figure:<{104 - width}} {target and f'target {target}: ' + ('met' if met else 'MISSED')}",
        flush=True,
    )
