"""Random queries, paged with random sizes, give each row once and in order, or say to start again."""

import random
import threading
from collections import Counter

import pytest

from tests.support.engine import digits

RANDOM = {
    "mysql": "rand()",
    "mariadb": "rand()",
    "firebird": "rand()",
    "clickhouse": "rand()",
    "mssql": "newid()",
    "oracle": "dbms_random.value",
}
ROW_COUNT = 100


@pytest.fixture
def table(engine):
    database = engine.shop()
    database.run(
        "CREATE TABLE item (id INTEGER NOT NULL PRIMARY KEY, kind INTEGER, grade INTEGER, version INTEGER)",
        f"INSERT INTO item SELECT d0.n + 10 * d1.n, d0.n, CASE WHEN d1.n < 4 THEN 1 ELSE 2 END, 0 FROM {digits(2)}",
    )
    return database


def queries(engine):
    """Each has its SQL, and what its rows must be sorted by."""
    chance = RANDOM.get(engine.name.removeprefix("odbc_").removeprefix("generic_"), "random()")
    return [
        ("SELECT id FROM item", None),
        ("SELECT kind FROM item", None),
        ("SELECT id, kind FROM item ORDER BY kind DESC", lambda row: -row[1]),
        ("SELECT id FROM item i ORDER BY i.kind", lambda row: row[0] % 10),
        ("SELECT grade, kind FROM item ORDER BY 1", lambda row: row[0]),
        ("SELECT kind, count(*) AS n FROM item GROUP BY kind", None),
        ("SELECT kind, grade, count(*) AS n FROM item GROUP BY kind, grade ORDER BY n", lambda row: row[2]),
        ("SELECT DISTINCT kind, grade FROM item ORDER BY grade", lambda row: row[1]),
        ("SELECT kind FROM item UNION ALL SELECT n FROM digit", None),
        (f"SELECT id FROM item ORDER BY {chance}", None),
        (f"SELECT id FROM item ORDER BY kind, {chance}", lambda row: row[0] % 10),
    ]


def paged(server, sql, chance):
    """The rows, or None after the error that says to start again."""
    rows, offset = [], 0
    while offset is not None:
        page = server.call("run_query", sql=sql, offset=offset, max_rows=chance.randint(3, 60), format="compact")
        if "error" in page:
            assert offset, page
            assert page["hint"].startswith("Start again"), page
            return None
        rows += map(tuple, page["rows"])
        offset = page.get("nextOffset")
    return rows


def test_pages_give_each_row_once_and_in_order(engine, table, session):
    expected = {sql: Counter(table.run(sql)) for sql, _ in queries(engine)}
    server, chance = session("--conn", table.conn, env=engine.env), random.Random(engine.name)
    for sql, order in queries(engine) * 2:
        rows = paged(server, sql, chance)
        assert Counter(rows) == expected[sql], sql
        assert not order or rows == sorted(rows, key=order), sql


@pytest.mark.engines("sqlite", "postgresql", "mariadb", "mysql")
def test_rows_that_chance_picks_are_those_of_one_run(engine, table, session):
    server, chance = session("--conn", table.conn), RANDOM.get(engine.name, "random()")
    for sql, count in (
        (f"SELECT id, {chance} FROM item", 100),
        (f"SELECT id FROM item ORDER BY {chance} LIMIT 70", 70),
    ):
        rows = paged(server, sql, random.Random(1))
        assert len(rows) == len({row[0] for row in rows}) == count


@pytest.mark.engines("sqlite", "postgresql", "mariadb", "mysql", "firebird")
def test_pages_beside_a_writer_are_of_one_moment(engine, table, session):
    """Each write gives every row the next version, and turns the order by `kind` round."""
    server, chance, stop = session("--conn", table.conn, env=engine.env), random.Random(2), threading.Event()

    def write():
        while not stop.wait(0.01):
            table.run("UPDATE item SET version = version + 1, kind = 9 - kind")

    writer = threading.Thread(target=write)
    writer.start()
    try:
        for select_list in ("id, version", "id") * 5:
            sql = f"SELECT {select_list} FROM item ORDER BY kind"
            rows = paged(server, sql, chance) or paged(server, sql, chance)  # Starting again always succeeds.
            assert sorted(row[0] for row in rows) == list(range(ROW_COUNT))
            assert len({row[1:] for row in rows}) == 1
            kinds = [row[0] % 10 for row in rows]
            assert kinds in (sorted(kinds), sorted(kinds, reverse=True))
    finally:
        stop.set()
        writer.join()
