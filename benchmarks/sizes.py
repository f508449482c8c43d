"""What large tables, catalogs, folders and inputs cost."""

import re
import statistics
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cache, partial
from pathlib import Path

from benchmarks.harness import answered, chosen, dbmcp, medians, milliseconds, report, scaled
from tests.support.bare import BareClient
from tests.support.engine import Database, Engine, digits

_AGGREGATE = "SELECT kind, count(*), sum(amount), avg(amount) FROM big WHERE id > -{n} GROUP BY kind"
_BULK_CATALOG = """
    SELECT table_schema, table_name, column_name, data_type FROM information_schema.columns
    WHERE table_schema NOT IN ('pg_catalog', 'information_schema')
"""
_SUBJECTS = "account invoice parcel vendor ticket sensor lesson recipe voyage patient".split()
_ASPECTS = "history detail rating budget permit schedule refund audit survey quota".split()
_REGIONS = (
    "north south east west coast valley island desert forest harbour"
    " river mountain plain border capital village suburb lake canyon delta"
).split()


def peak_megabytes(client: BareClient) -> float:
    status = Path(f"/proc/{client.process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1000


def rows(_: Engine) -> None:
    """A table of 2 million rows"""
    for engine in chosen():
        _read_big_table(engine)


@cache
def big_table(engine: Engine, count: int) -> Database:
    database = engine.shop()
    number = " + ".join(f"d{place}.n * {10**place}" for place in range(5))
    tops = " UNION ALL ".join(f"SELECT {top} AS top" for top in range(0, count, 100_000))
    database.run(
        "CREATE TABLE big (id INTEGER, kind INTEGER, amount DECIMAL(10,2), label VARCHAR(40))",
        f"INSERT INTO big SELECT top + {number}, d0.n, d1.n * 1.25, 'a label of ordinary length'"
        f" FROM ({tops}) tops CROSS JOIN {digits(5)}",
        "ANALYZE TABLE big" if engine.driver_id == "MySQL" else "ANALYZE",
    )
    return database


def _read_big_table(engine: Engine) -> None:
    database = big_table(engine, scaled(2_000_000))
    with dbmcp(database.conn, "--timeout", 300_000) as client:
        query = partial(_query, client)
        medians({"limit": partial(query, "SELECT * FROM big LIMIT 1000 -- {n}")}, rounds=5)
        before = peak_megabytes(client)
        times = medians(
            {
                "all": partial(query, "SELECT * FROM big -- {n}"),
                "limit": partial(query, "SELECT * FROM big LIMIT 1000 -- {n}"),
            },
            30,
        )
        _ratio(f"{engine.name}: SELECT *, against LIMIT 1000", times["all"], times["limit"], 3)
        more = peak_megabytes(client) - before
        report("  more peak memory", f"{more:.1f} MB", "20", more < 20)
        with closing(engine.connect(database.name)) as plain:

            def direct(number: int) -> None:
                cursor = plain.cursor()
                cursor.execute(_AGGREGATE.format(n=number))
                cursor.fetchall()

            times = medians({"dbmcp": partial(query, _AGGREGATE), "plain": direct}, rounds=7)
        _ratio("  an aggregate, against the plain driver", times["dbmcp"], times["plain"], 1.2)


def _query(client: BareClient, sql: str, number: int) -> None:
    answered(client, "run_query", sql=sql.format(n=number))


def _ratio(what: str, own: float, other: float, target: float | None = None) -> None:
    report(what, f"{own:.2f} ms / {other:.2f} ms = {own / other:.2f}", str(target or ""), own / other <= (target or 0))


@cache
def _catalog(engine: Engine, count: int) -> Database:
    """Tables of twelve columns, each with a foreign key to the one before."""
    database = engine.empty_database()
    # Names that differed only by a number would count as one series, and make the search easy.
    names = [f"{_SUBJECTS[n % 10]}_{_ASPECTS[n // 10 % 10]}_{_REGIONS[n // 100]}" for n in range(count)]
    columns = [
        ", ".join(f"{_SUBJECTS[(n + step) % 10]}_{_ASPECTS[step * (n % 7) % 10]} text" for step in range(10))
        for n in range(count)
    ]
    database.run(
        *(
            f"CREATE TABLE {name} (id int PRIMARY KEY, parent_id int REFERENCES {names[max(n - 1, 0)]}, {columns[n]})"
            for n, name in enumerate(names)
        ),
        "ANALYZE",
    )
    return database


def _first_search(database: Database) -> float:
    with dbmcp(database.conn) as client:
        answered(client, "run_query", sql="SELECT 1")  # Loads the driver and connects.
        return milliseconds(lambda: answered(client, "search_schema", query="refunds of each vendor"))


def search(engine: Engine) -> None:
    """search_schema on 2,000 tables"""
    database = _catalog(engine, 2000)
    with closing(engine.connect(database.name)) as plain:
        pairs = [
            (_first_search(database), milliseconds(lambda: plain.execute(_BULK_CATALOG).fetchall())) for _ in range(5)
        ]
    _ratio("The first search, against one bulk catalog query", *map(statistics.median, zip(*pairs, strict=True)), 3)
    with dbmcp(database.conn) as client:
        times = medians(
            {
                "search": lambda n: answered(
                    client, "search_schema", query=f"{_ASPECTS[n % 7]} of each {_SUBJECTS[n % 9]}"
                ),
                "point": partial(_query, client, "SELECT * FROM account_history_north WHERE id = {n}"),
            },
            rounds=200,
        )
    _ratio("A later search, against a point query", times["search"], times["point"], 5)


def lists(engine: Engine) -> None:
    """20,000 files and 2,000 tables, against 200 of each"""
    with ExitStack() as stack:
        starts = {}
        for files, tables in ((20_000, 2000), (200, 200)):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            for number in range(files):
                (folder / f"note-{number}.md").write_text("A note.")
            starts[files] = partial(dbmcp, _catalog(engine, tables).conn, "--files", folder)
        times = medians(
            {
                size: lambda _, start=start: stack.enter_context(start()).request("tools/list", {})
                for size, start in starts.items()
            },
            5,
        )
        _ratio("The start", times[20_000], times[200])
        pages = {size: _pages(stack.enter_context(start())) for size, start in starts.items()}
    for kind in ("db:", "file:"):
        _ratio(f"A page of {kind} resources", *(statistics.median(pages[size][kind]) for size in starts))


def _pages(client: BareClient) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {"db:": [], "file:": []}
    pages = [{}]
    while len(pages) == 1 or "nextCursor" in pages[-1]:
        asked = {"cursor": pages[-1]["nextCursor"]} if pages[-1] else {}
        taken = milliseconds(lambda asked=asked: pages.append(client.request("resources/list", asked)["result"]))
        times["db:" if pages[-1]["resources"][-1]["uri"].startswith("db:") else "file:"].append(taken)
    return times


def growth(engine: Engine) -> None:
    """Ten times the size: time and added peak memory. Linear is a ratio of 10"""
    database = engine.shop()
    cases: dict[str, tuple[int, Callable[[int], dict]]] = {
        "SQL length, in terms": (
            2000,
            lambda n: {"sql": "SELECT id FROM note WHERE " + " OR ".join(f"body = 'text {k}'" for k in range(n))},
        ),
        "IN list": (
            5000,
            lambda n: {"sql": "SELECT id FROM note WHERE id IN (:ids)", "params": {"ids": list(range(n))}},
        ),
        "Columns": (
            100,
            lambda n: {"sql": f"SELECT {', '.join(f'n AS c{k}' for k in range(n))} FROM digit", "format": "compact"},
        ),
        "Cell size, in bytes": (5_000_000, lambda n: {"sql": f"SELECT repeat('x', {n})"}),
    }
    for title, (usual, arguments) in cases.items():
        (small, small_memory), (large, large_memory) = (
            _cost(database, arguments(size)) for size in (usual, usual * 10)
        )
        _ratio(f"{title}: {usual * 10:,} against {usual:,}", large, small)
        report("  added peak memory", f"{large_memory:.1f} MB against {small_memory:.1f} MB")
    large, small = (
        statistics.median(_first_search(_catalog(engine, count)) for _ in range(3)) for count in (2000, 200)
    )
    _ratio("Tables, in a first search: 2,000 against 200", large, small)


def _cost(database: Database, arguments: dict) -> tuple[float, float]:
    with dbmcp(database.conn, "--max-bytes", 100_000) as client:
        answered(client, "run_query", sql="SELECT 1")
        before = peak_megabytes(client)
        taken = medians({"call": lambda _: answered(client, "run_query", **arguments)}, rounds=5)["call"]
        return taken, peak_megabytes(client) - before
