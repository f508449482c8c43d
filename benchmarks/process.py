"""What the process itself costs: its start, and its memory over many calls."""

import subprocess
import sys
from contextlib import ExitStack

import psutil

from benchmarks.calls import chinook_on
from benchmarks.cases import HUNDRED_ROWS, ONE_ROW, REPORT
from benchmarks.harness import answered, dbmcp, medians, report
from tests.engines.postgresql import PostgreSQL


def start(engine: PostgreSQL) -> None:
    """From the start of the process to the answer of tools/list"""
    with ExitStack() as stack:
        times = medians(
            {
                "dbmcp": lambda _: stack.enter_context(dbmcp(engine.url("postgres"))).request("tools/list", {}),
                "import": lambda _: subprocess.run([sys.executable, "-c", "import mcp.server"], check=True),
            },
            rounds=11,
        )
    ratio = times["dbmcp"] / times["import"]
    report(
        "Start, against import mcp.server",
        f"{times['dbmcp']:.0f} ms / {times['import']:.0f} ms = {ratio:.2f}",
        "1.3",
        ratio <= 1.3,
    )


def memory(engine: PostgreSQL) -> None:
    """Resident memory over the three queries in turn"""
    queries = [case.arguments["sql"] for case in (ONE_ROW, REPORT, HUNDRED_ROWS)]
    with dbmcp(chinook_on(engine.name).conn) as client:
        answered(client, "search_schema", query="sales by genre")
        answered(client, "describe_table", table="track")
        for number in range(1, 20_001):
            answered(client, "run_query", sql=queries[number % 3].format(n=number))
            if number in (1000, 10_000, 20_000):
                megabytes = psutil.Process(client.process.pid).memory_info().rss / 1e6
                report(f"After {number:,} calls", f"{megabytes:.1f} MB", "130", megabytes <= 130)
