"""What kept results cost: later pages, many rows, and a join of two results."""

import statistics
import tempfile
from functools import partial

from benchmarks.harness import answered, dbmcp, milliseconds, report, scaled
from benchmarks.sizes import peak_megabytes
from tests.support.engine import Engine

_PATIENT = ("--timeout", 900_000)
_ROWS = """
    SELECT n AS id, (n * 1.25)::numeric(12,2) AS amount, timestamp '2020-01-01' + n * interval '1 minute' AS placed,
        md5(n::text) AS label
    FROM generate_series(1, {}) n
"""
_SLOW = "SELECT n, md5(repeat(n::text, 200)) AS label FROM generate_series(1, 300000) n ORDER BY label"


def results(engine: Engine) -> None:
    """Kept results, from PostgreSQL"""
    conn = engine.empty_database().conn
    _later_pages(conn)
    _many_rows(conn)
    _join(conn)


def _later_pages(conn: str) -> None:
    with dbmcp(conn, *_PATIENT) as client:
        page = partial(answered, client, "run_query", sql=_SLOW, max_rows=100)
        first, second = milliseconds(page), milliseconds(partial(page, offset=100))
        later = statistics.median(milliseconds(partial(page, offset=offset)) for offset in range(200, 300_000, 30_000))
    figure = f"{first:.0f} ms, {second:.0f} ms, then {later:.1f} ms"
    report("Pages of a slow query: the first, the second, a later one", figure, "a tenth", later < first / 10)


def _many_rows(conn: str) -> None:
    rows = scaled(5_000_000)
    sql = _ROWS.format(rows)
    with dbmcp(conn, *_PATIENT) as client:
        answered(client, "run_query", sql=sql, max_rows=10)
        before = peak_megabytes(client)
        taken = milliseconds(partial(answered, client, "run_query", sql=sql, max_rows=10, offset=10))
        assert "asOf" in answered(client, "run_query", sql=sql, offset=rows - 10)
        more = peak_megabytes(client) - before
    report(f"Keeping {rows:,} rows", f"{taken / 1000:.1f} s, {more:.0f} MB more peak memory", "100 MB", more < 100)


def _join(conn: str) -> None:
    """Reading is an export to JSON Lines, the cheapest way to take every row. The join's time includes both reads."""
    rows = scaled(1_000_000)
    queries = [_ROWS.format(rows), _ROWS.format(rows + 1)]
    with tempfile.TemporaryDirectory() as folder, dbmcp(conn, "--export-dir", folder, *_PATIENT) as client:
        exports = [
            partial(answered, client, "export_query", sql=sql, file=f"{n}.jsonl") for n, sql in enumerate(queries)
        ]
        reading = sum(map(milliseconds, exports))
        one, other = (answered(client, "run_query", sql=sql, max_rows=1)["result"] for sql in queries)
        sql = f"SELECT count(*), sum(a.amount - b.amount) FROM {one} a JOIN {other} b USING (id)"
        first, again = (milliseconds(partial(answered, client, "query_results", sql=sql)) for _ in range(2))
    figure = f"{first / 1000:.1f} s / {reading / 1000:.1f} s = {first / reading:.2f}; again {again:.0f} ms"
    report(f"A join of two results of {rows:,} rows, against reading them", figure, "2", first < 2 * reading)
