"""Data files as a source, beside DuckDB itself."""

import tempfile
import time
from functools import partial
from pathlib import Path

import duckdb

from benchmarks.harness import answered, dbmcp, medians, milliseconds, report, scaled
from tests.support.bare import BareClient
from tests.support.engine import Engine

ROWS = """SELECT i AS id, 'region ' || i % 12 AS region, (hash(i) % 1000000 / 100)::DECIMAL(10, 2) AS amount,
    DATE '2020-01-01' + (i % 1500)::INT AS day, hash(i, 1) % 50 AS quantity, md5(i::VARCHAR) AS reference
    FROM range({}) AS numbers(i)"""
AGGREGATE = "SELECT region, count(*), sum(amount), avg(quantity) FROM {} GROUP BY region"
LARGE = {"parquet": 23_600_000, "csv": 2_830_000}  # The rows that fill 1 GB and 200 MB.
_PAUSE_SECONDS = 2


def files(_: Engine) -> None:
    """Files: an aggregate beside DuckDB's own, and the first listing of a folder."""
    with tempfile.TemporaryDirectory() as folder:
        for ending, rows in LARGE.items():
            file = Path(folder, f"sales.{ending}")
            duckdb.execute(f"COPY ({ROWS.format(scaled(rows))}) TO '{file}'")
            _aggregate(file)
            file.unlink()
        _listing(Path(folder))


def _aggregate(file: Path) -> None:
    """After its first query, a CSV file is surveyed in the background. A model's next call comes seconds later."""
    what = f"Aggregate over {file.stat().st_size / 1e6:.0f} MB of {file.suffix[1:]}"

    def compare(turn: str, taken_ms: float, own_ms: float) -> None:
        figure = f"{taken_ms:.0f} ms, DuckDB {own_ms:.0f} ms: {taken_ms / own_ms:.2f} times"
        report(f"{what}, {turn}", figure, "1.2 times", taken_ms / own_ms <= 1.2)

    with duckdb.connect() as own:
        direct = {"DuckDB": lambda _: own.execute(AGGREGATE.format(f"'{file}'")).fetchall()}
        own_ms = medians(direct, rounds=3)["DuckDB"]
        with dbmcp(str(file)) as server:
            answered(server, "run_query", sql="SELECT 1")
            compare("first", milliseconds(partial(_query, server)), own_ms)
            compare("second, at once", milliseconds(partial(_query, server)), own_ms)
        with dbmcp(str(file)) as server:
            _query(server)
            time.sleep(_PAUSE_SECONDS)
            compare(f"second, {_PAUSE_SECONDS} s later", milliseconds(partial(_query, server)), own_ms)
            taken = medians(direct | {"dbmcp": lambda _: _query(server)}, rounds=7, warm_up=0)
            compare("median of 7 more", taken["dbmcp"], taken["DuckDB"])


def _query(server: BareClient) -> None:
    answered(server, "run_query", sql=AGGREGATE.format("sales"))


def _listing(folder: Path) -> None:
    for number in range(1000):
        ending = ("csv", "csv", "parquet", "jsonl")[number % 4]
        duckdb.execute(f"COPY ({ROWS.format(100)}) TO '{folder}/file{number}.{ending}'")
    with dbmcp(str(folder), "--max-bytes", 100_000) as server:
        listed = []
        taken_ms = milliseconds(lambda: listed.extend(answered(server, "list_tables")["tables"]))
        assert [table["type"] for table in listed] == ["table"] * 1000
        report("First list_tables of 1,000 CSV, Parquet and JSON files", f"{taken_ms:.0f} ms", "2 s", taken_ms < 2000)
