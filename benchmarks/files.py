"""Data files as a source, beside DuckDB itself."""

import tempfile
from pathlib import Path

import duckdb

from benchmarks.harness import CHOICE, answered, dbmcp, medians, milliseconds, report
from tests.support.engine import Engine

ROWS = """SELECT i AS id, 'region ' || i % 12 AS region, (hash(i) % 1000000 / 100)::DECIMAL(10, 2) AS amount,
    DATE '2020-01-01' + (i % 1500)::INT AS day, hash(i, 1) % 50 AS quantity, md5(i::VARCHAR) AS reference
    FROM range({}) AS numbers(i)"""
AGGREGATE = "SELECT region, count(*), sum(amount), avg(quantity) FROM {} GROUP BY region"
LARGE = {"parquet": 23_600_000, "csv": 2_830_000}  # The rows that fill 1 GB and 200 MB.


def files(_: Engine) -> None:
    """Files: an aggregate beside DuckDB's own, and the first listing of a folder."""
    with tempfile.TemporaryDirectory() as folder:
        for ending, rows in LARGE.items():
            file = Path(folder, f"sales.{ending}")
            duckdb.execute(f"COPY ({ROWS.format(int(rows * CHOICE.scale))}) TO '{file}'")
            _aggregate(file)
            file.unlink()
        _listing(Path(folder))


def _aggregate(file: Path) -> None:
    """The second query on a CSV file also surveys all of it, once."""
    with dbmcp(str(file)) as server, duckdb.connect() as own:
        answered(server, "run_query", sql="SELECT 1")
        contenders = {
            "dbmcp": lambda _: answered(server, "run_query", sql=AGGREGATE.format("sales")),
            "DuckDB": lambda _: own.execute(AGGREGATE.format(f"'{file}'")).fetchall(),
        }
        what = f"Aggregate over {file.stat().st_size / 1e6:.0f} MB of {file.suffix[1:]}"
        for turn, rounds in (("first", 1), ("second", 1), ("median of 7 more", 7)):
            taken = medians(contenders, rounds, warm_up=0)
            ratio = taken["dbmcp"] / taken["DuckDB"]
            figure = f"{taken['dbmcp']:.0f} ms, DuckDB {taken['DuckDB']:.0f} ms: {ratio:.2f} times"
            report(f"{what}, {turn}", figure, "1.2 times", ratio <= 1.2)


def _listing(folder: Path) -> None:
    for number in range(1000):
        ending = ("csv", "csv", "parquet", "jsonl")[number % 4]
        duckdb.execute(f"COPY ({ROWS.format(100)}) TO '{folder}/file{number}.{ending}'")
    with dbmcp(str(folder), "--max-bytes", 100_000) as server:
        listed = []
        taken_ms = milliseconds(lambda: listed.extend(answered(server, "list_tables")["tables"]))
        assert [table["type"] for table in listed] == ["table"] * 1000
        report("First list_tables of 1,000 CSV, Parquet and JSON files", f"{taken_ms:.0f} ms", "2 s", taken_ms < 2000)
