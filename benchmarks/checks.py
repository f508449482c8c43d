"""What the checks on a query's meaning flag in sound workloads, and what they cost."""

import json
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.advice import PEER, statements
from benchmarks.cases import HUNDRED_ROWS, ONE_ROW, REPORT
from benchmarks.harness import answered, dbmcp, install, medians, remark, report
from tests.engines.postgresql import PostgreSQL
from tests.support.bare import BareClient
from tests.support.datasets import chinook, shared_file
from tests.support.engine import Database

ROUNDS = 500
_TPCH_KEYS = {
    "nation": ["(n_regionkey) REFERENCES region"],
    "supplier": ["(s_nationkey) REFERENCES nation"],
    "customer": ["(c_nationkey) REFERENCES nation"],
    "partsupp": ["(ps_partkey) REFERENCES part", "(ps_suppkey) REFERENCES supplier"],
    "orders": ["(o_custkey) REFERENCES customer"],
    "lineitem": ["(l_orderkey) REFERENCES orders", "(l_partkey, l_suppkey) REFERENCES partsupp"],
}


def _flagged(database: Database, queries: Sequence[str]) -> int:
    """Prints each query that gets a check, to be read, and counts those that get one besides tied_limit."""
    count = 0
    with dbmcp(database.conn) as client:
        for sql in queries:
            checks = answered(client, "run_query", sql=sql).get("checks", [])
            for check in checks:
                remark(f"  {' '.join(sql.split())}\n    {check['kind']}: {check['message']}")
            count += any(check["kind"] != "tied_limit" for check in checks)
    return count


def _tpch(engine: PostgreSQL) -> Database:
    """So small that no look runs out of time."""
    database = engine.empty_database()
    database.run(*statements("tpch-schema.sql"), "CREATE INDEX ON lineitem (l_partkey)")
    with tempfile.TemporaryDirectory() as folder, engine.connect(database.name) as connection:
        subprocess.run([PEER / "tpchgen-cli", "csv", "-s", "0.01", "-o", folder], check=True, capture_output=True)
        for file in Path(folder).glob("*.csv"):
            with connection.cursor().copy(f"COPY {file.stem} FROM STDIN (FORMAT csv, HEADER)") as copy:
                copy.write(file.read_bytes())
    database.run("VACUUM ANALYZE")
    return database


def false_alarms(engine: PostgreSQL) -> None:
    """Sound queries that get a check. Whether one has good cause is for its reader to judge"""
    install("index-peer")
    gold = [json.loads(line) for line in shared_file("data/analyst/queries.jsonl").read_text().splitlines()]
    count = 0
    for name in dict.fromkeys(each["database"] for each in gold):
        database = engine.empty_database()
        database.run(shared_file(f"data/analyst/{name}.sql").read_text())
        count += _flagged(database, [each["sql"] for each in gold if each["database"] == name])
    report("Defog's gold queries, tied_limit aside", f"{count} of {len(gold)}")
    database, queries = _tpch(engine), statements("tpch-queries.sql")
    report("TPC-H with primary keys alone", f"{_flagged(database, queries)} of {len(queries)}")
    database.run(*(f"ALTER TABLE {table} ADD FOREIGN KEY {key}" for table, keys in _TPCH_KEYS.items() for key in keys))
    report("TPC-H with foreign keys", f"{_flagged(database, queries)} of {len(queries)}")


def _call(client: BareClient, sql: str, number: int) -> None:
    answered(client, "run_query", sql=sql.format(n=number))


def costs(engine: PostgreSQL) -> None:
    """Milliseconds per call with the checks, and as a ratio of those without"""
    database = chinook(engine)
    database.run("ANALYZE")
    new_text = REPORT.arguments["sql"].replace("g.name,", "g.name AS n{n},", 1)
    queries = {case.name: case.arguments["sql"] for case in (ONE_ROW, REPORT, HUNDRED_ROWS)} | {
        "The report, never seen before, with no LIMIT": new_text.removesuffix(" LIMIT 10"),
        "The report, never seen before": new_text,
    }
    with ExitStack() as stack:
        clients = {"on": dbmcp(database.conn), "off": dbmcp(database.conn, "--checks", "none")}
        for client in clients.values():
            stack.enter_context(client)
        for title, sql in queries.items():
            times = medians({name: partial(_call, client, sql) for name, client in clients.items()}, ROUNDS, 50)
            ratio = times["on"] / times["off"]
            report(title, f"{times['on']:.2f} ms, ratio {ratio:.2f}", "1.05", ratio <= 1.05)
