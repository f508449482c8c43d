"""The time and memory that a large load costs, beside psql's \\copy of the same file."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.contenders import cpu_seconds
from benchmarks.harness import answered, dbmcp, milliseconds, report, scaled
from benchmarks.sizes import peak_megabytes
from tests.support.engine import Database, Engine
from tests.support.programs import program

_TARGET_RATIO, _TARGET_MB = 2, 100
_ROUNDS = 3
_COLUMNS = "id bigint PRIMARY KEY, amount numeric(12,2), placed timestamp, label varchar(40), note text"
_ROWS = """
    SELECT n, n * 1.25, timestamp '2020-01-01' + n * interval '1 minute', md5(n::text),
        CASE WHEN n % 3 = 0 THEN 'note ' || n END
    FROM generate_series(1, {rows}) n
"""


def _psql(database: Database, command: str) -> None:
    subprocess.run([program("psql"), "-Xq", database.conn, "-c", command], check=True)


def _measure(database: Database, file: Path, what: str, tool: str, sql: str) -> None:
    """The first load of a result also reads the rest of its rows. The second finds them kept."""
    seconds: dict[str, list[float]] = {"psql": [], "read and loaded": [], "kept": []}
    with dbmcp(database.conn, "--mode", "readwrite", "--data-dirs", file.parent) as client:
        answered(client, tool, sql=sql)
        before, busy = peak_megabytes(client), dict.fromkeys(seconds, 0.0)
        for _ in range(_ROUNDS):
            load = partial(
                answered, client, "load_rows", table="loaded", result=answered(client, tool, sql=sql)["result"]
            )
            copy = partial(_psql, database, f"\\copy loaded FROM '{file}' (FORMAT csv, HEADER)")
            for name, work in zip(seconds, (copy, load, load), strict=True):
                database.run("TRUNCATE loaded", "CHECKPOINT")
                began = cpu_seconds(client.process.pid)
                seconds[name].append(milliseconds(work) / 1000)
                busy[name] += (cpu_seconds(client.process.pid) - began) / _ROUNDS
        more = peak_megabytes(client) - before
    own = median(seconds.pop("psql"))
    for name, taken in seconds.items():
        ratio = median(taken) / own
        figure = f"{median(taken):.1f} s ({busy[name]:.1f} s busy), {ratio:.2f} times psql's {own:.1f} s"
        report(f"{what}, {name}", figure, f"{_TARGET_RATIO} times", ratio <= _TARGET_RATIO)
    report(f"{what}, peak memory", f"{more:.0f} MB more", f"under {_TARGET_MB} MB", more < _TARGET_MB)


def loading(engine: Engine) -> None:
    """A load of a million rows by five columns into PostgreSQL, against psql's \\copy"""
    database, rows = engine.empty_database(), scaled(1_000_000)
    database.run(*(f"CREATE TABLE {name} ({_COLUMNS})" for name in ("origin", "loaded")))
    database.run(f"INSERT INTO origin {_ROWS.format(rows=rows)}")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "rows.csv"
        _psql(database, f"\\copy origin TO '{file}' (FORMAT csv, HEADER)")
        _measure(database, file, f"{rows:,} rows of a CSV file", "query_results", "FROM files.rows")
        _measure(database, file, f"{rows:,} rows of a table", "run_query", "SELECT * FROM origin")
