"""What the benchmarks share: throw-away servers, a clock, and the tables that they print."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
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


def chosen(*names: str) -> Iterator[Engine]:
    """Those of these engines that --engines leaves, or without names all that it does."""
    return (shared(name) for name in CHOICE.engines if name in names or not names)


def scaled(rows: int) -> int:
    return max(int(rows * CHOICE.scale), 1)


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


class Page:
    """Prints Markdown tables, a row at a time."""

    def __init__(self) -> None:
        self._widths: Mapping[str, int] = {}

    def paragraph(self, text: str) -> None:
        self._widths = {}
        print(f"\n{text}", flush=True)

    def row(self, widths: Mapping[str, int], *cells: str) -> None:
        """`widths` has each column's title. Other titles than the last row's begin a new table."""
        if widths != self._widths:
            self._widths = widths
            print()
            self._print(widths)
            self._print("-" * width for width in widths.values())
        self._print(cells)

    def _print(self, cells: Iterable[str]) -> None:
        padded = [cell.ljust(width) for cell, width in zip(cells, self._widths.values(), strict=True)]
        print(f"| {' | '.join(padded)} |", flush=True)


PAGE = Page()


def judged(figure: str, met: bool) -> str:
    """In bold if it misses its target."""
    return figure if met else f"**{figure}**"


def report(what: str, figure: str, target: str = "", met: bool = True) -> None:
    PAGE.row({"Measure": 60, "Figure": 44, "Target": 8}, what.strip(), judged(figure, met or not target), target)


def remark(text: str) -> None:
    """For the reader, and no part of the tables."""
    print(text, file=sys.stderr)
