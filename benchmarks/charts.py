"""The time and memory that show_result and its page take for a large result."""

import time

import psutil

from benchmarks.harness import answered, dbmcp, report, scaled
from benchmarks.sizes import peak_megabytes
from tests.support.engine import Engine

_ROWS = 1_000_000
_TARGET_MB = 100
_QUERY = """
    SELECT 'state ' || n % 9 AS state, (random() * 1000)::numeric(12,2) AS amount,
        timestamp '2020-01-01' + n * interval '1 minute' AS placed, 'item ' || n * 7919::bigint % 1000003 AS label
    FROM generate_series(1, {rows}) n
"""
_CALLS = {
    "a histogram": {"chart": "histogram", "x": "amount"},
    "the page, sorted by a decimal": {"window": {"sort": 1}},
    "the page, sorted by a timestamp": {"window": {"sort": 2, "descending": True}},
    "the page, sorted by a text": {"window": {"sort": 3}},
    "the page, filtered": {"window": {"filter": "item 777"}},
}


def charts(engine: Engine) -> None:
    """show_result on four columns from PostgreSQL."""
    with dbmcp(engine.empty_database().conn, "--timeout", 900_000) as client:
        server = psutil.Process(client.process.pid)
        answered(client, "show_result", sql="SELECT 1 AS n", chart="histogram")  # Loads matplotlib.
        before = peak_megabytes(client)
        result = answered(client, "show_result", sql=_QUERY.format(rows=scaled(_ROWS)), chart="table")["result"]
        for what, arguments in _CALLS.items():
            began, was_busy = time.perf_counter(), sum(server.cpu_times()[:2])
            answer = answered(client, "show_result", result=result, **arguments)
            while "rowCount" not in answer:  # A long search takes several calls.
                answer = answered(client, "show_result", result=result, window=arguments["window"] | answer["next"])
            taken, busy = time.perf_counter() - began, sum(server.cpu_times()[:2]) - was_busy
            report(f"{what}, {scaled(_ROWS):,} rows", f"{taken:.1f} s ({busy:.1f} s of the processor)")
        more = peak_megabytes(client) - before
    report("all of these", f"{more:.0f} MB more peak memory", f"under {_TARGET_MB} MB", more < _TARGET_MB)
