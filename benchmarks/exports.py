"""The time and memory that large exports cost, beside the engines' own clients."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.contenders import cpu_seconds
from benchmarks.harness import CHOICE, PAGE, answered, dbmcp, judged, medians, milliseconds, report, scaled, shared
from benchmarks.sizes import big_table, peak_megabytes
from tests.support.bare import BareClient
from tests.support.engine import Database, Engine
from tests.support.programs import program

_TARGET_MB = 100
_CSV_TARGETS = {"postgresql": 1.5, "mariadb": 4, "mysql": 4}
_CSV_COLUMNS = {"Engine": 10, "dbmcp": 7, "Busy": 7, "Added memory": 12, "Its client": 10, "Ratio": 8, "Target": 6}
_ALL = "SELECT * FROM big"
_TYPED = """
    SELECT n AS id, (n * 1.25)::numeric(12,2) AS amount, timestamp '2020-01-01' + n * interval '1 minute' AS placed,
        md5(n::text) AS label
    FROM generate_series(1, {rows}) n
"""


@contextmanager
def _exporting(database: Database) -> Iterator[tuple[BareClient, Path]]:
    with tempfile.TemporaryDirectory() as folder, dbmcp(database.conn, "--export-dir", folder) as client:
        answered(client, "run_query", sql="SELECT 1")
        yield client, Path(folder)


def _export(client: BareClient, sql: str, number: int) -> None:
    Path(answered(client, "export_query", sql=sql, file=f"{number}.csv")["path"]).unlink()


def _own_client(database: Database, sql: str, file: Path, _: int) -> None:
    url = urlsplit(database.conn)
    if url.scheme == "postgresql":
        command = [program("psql"), "-X", database.conn, "-c", f"COPY ({sql}) TO STDOUT (FORMAT csv, HEADER)"]
    else:
        login = [f"-h{url.hostname}", f"-P{url.port}", f"-u{url.username}", f"-p{url.password}"]
        command = [program("mariadb"), "--no-defaults", *login, "--batch", "--quick", database.name, "-e", sql]
    with file.open("wb") as output:
        subprocess.run(command, stdout=output, check=True)
    file.unlink()


def csv(_: Engine) -> None:
    """An export of two million rows to CSV, against psql's COPY or the mariadb client"""
    rows = scaled(2_000_000)
    for name in CHOICE.engines:
        database = big_table(shared(name), rows)
        with _exporting(database) as (client, folder):
            contenders = {"dbmcp": partial(_export, client, _ALL)}
            if name in _CSV_TARGETS:
                contenders["own"] = partial(_own_client, database, _ALL, folder / "own")
            before, busy = peak_megabytes(client), cpu_seconds(client.process.pid)
            times = medians(contenders, rounds=3, warm_up=0)
            more, busy = peak_megabytes(client) - before, (cpu_seconds(client.process.pid) - busy) / 3
        cells = [name, f"{times['dbmcp'] / 1000:.2f} s", f"{busy:.2f} s", f"{more:.0f} MB"]
        if name in _CSV_TARGETS:
            ratio, target = times["dbmcp"] / times["own"], _CSV_TARGETS[name]
            cells += [f"{times['own'] / 1000:.2f} s", judged(f"{ratio:.2f}", ratio <= target), str(target)]
        else:
            cells += ["", "", ""]
        PAGE.row(_CSV_COLUMNS, *cells)


def exports(engine: Engine) -> None:
    """An export of a million rows by four columns from PostgreSQL, in the formats that keep types"""
    database, rows = engine.empty_database(), scaled(1_000_000)
    for file in ("rows.parquet", "rows.xlsx"):
        with _exporting(database) as (client, _):
            before, busy = peak_megabytes(client), cpu_seconds(client.process.pid)  # The library's import counts too.
            taken = milliseconds(partial(answered, client, "export_query", sql=_TYPED.format(rows=rows), file=file))
            more, busy = peak_megabytes(client) - before, cpu_seconds(client.process.pid) - busy
        figure = f"{taken / 1000:.1f} s ({busy:.1f} s busy), {more:.0f} MB more peak memory"
        report(f"{file}, {rows:,} rows", figure, f"under {_TARGET_MB} MB", more < _TARGET_MB)
