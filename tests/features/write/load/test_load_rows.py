import csv
import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.support.client import eventually
from tests.support.engine import digits

pytestmark = pytest.mark.engines("postgresql", "mariadb", "mysql", "sqlite", "duckdb")
WITH_UNDO = pytest.mark.engines("postgresql", "mariadb", "mysql", "sqlite", "pgbouncer")
NUMBER = "100 + d0.n + 10 * d1.n + 100 * d2.n + 1000 * d3.n"
MANY = f"SELECT {NUMBER} AS id, 'x' AS body FROM {digits(4)} ORDER BY 1"


def result_of(server, sql):
    return server.ok("run_query", sql=sql, max_rows=1)["result"]


def notes(shop):
    return dict(shop.run("SELECT id, body FROM note"))


@pytest.fixture
def server(serve):
    return serve("--mode", "readwrite")


def test_rows_go_in_by_their_columns_names(shop, server):
    result = result_of(server, MANY.replace("AS id, 'x' AS body", 'AS "ID"'))
    dry_run = server.ok("load_rows", table="note", result=result, dry_run=True)
    assert (dry_run["rowsAffected"], dry_run["dryRun"], dry_run["alsoAffects"]) == (10_000, True, [])
    assert len(notes(shop)) == 5
    assert server.ok("load_rows", table="note", result=result)["rowsAffected"] == 10_000
    assert notes(shop).keys() == {*range(1, 6), *range(100, 10_100)}


def test_an_empty_result(shop, server):
    result = result_of(server, "SELECT id, body FROM note WHERE id < 0")
    assert server.ok("load_rows", table="note", result=result)["rowsAffected"] == 0


def test_conflicts(shop, server):
    result = result_of(server, "SELECT id + 3 AS id, 'new' AS body FROM note ORDER BY id DESC")
    before = notes(shop)
    error = server.fails("sql_error", "load_rows", table="note", result=result)
    assert error["row"] == 4
    assert notes(shop) == before
    answer = server.ok("load_rows", table="note", result=result, on_conflict="skip")
    assert (answer["rowsAffected"], answer["rowsSkipped"]) == (3, 2)
    assert notes(shop) == before | dict.fromkeys((6, 7, 8), "new")
    assert server.ok("load_rows", table="note", result=result, on_conflict="update")["rowsAffected"] == 5
    assert notes(shop) == before | dict.fromkeys(range(4, 9), "new")


def test_update_with_some_of_the_columns(engine, session):
    """The name cannot be NULL, so no row could be inserted."""
    shop = engine.shop()
    shop.run(
        "CREATE TABLE member (id INTEGER PRIMARY KEY, name VARCHAR(40) NOT NULL, email VARCHAR(40))",
        "INSERT INTO member SELECT id, name, 'old' FROM customer",
    )
    server = session("--conn", shop.conn, "--mode", "readwrite")
    names = shop.run("SELECT id, name FROM member ORDER BY id")
    for _ in range(2):  # The second time changes no value.
        result = result_of(server, "SELECT 1 AS id, 'a@new.example' AS email UNION ALL SELECT 2, NULL")
        assert server.ok("load_rows", table="member", result=result, on_conflict="update")["rowsAffected"] == 2
    assert shop.run("SELECT email FROM member WHERE id < 3 ORDER BY id") == [("a@new.example",), (None,)]
    assert shop.run("SELECT id, name FROM member ORDER BY id") == names
    every = "SELECT * FROM member ORDER BY id"
    before = shop.run(every)
    result = result_of(server, "SELECT 1 AS id, 'b@new.example' AS email UNION ALL SELECT 99, 'c' ORDER BY 1")
    error = server.fails("sql_error", "load_rows", table="member", result=result, on_conflict="update")
    assert (error["row"], "would need name" in error["message"], shop.run(every)) == (2, True, before)


def test_update_never_lets_one_row_overwrite_another(shop, server):
    before = shop.snapshot()
    twice = result_of(server, "SELECT 1 AS id, body FROM note")
    assert server.fails("invalid_argument", "load_rows", table="note", result=twice, on_conflict="update")["row"] == 2
    clashing = result_of(server, "SELECT 9 AS id, 'Eve' AS name, email FROM customer WHERE id = 1")
    assert server.fails("sql_error", "load_rows", table="customer", result=clashing, on_conflict="update")["row"] == 1
    keyless = result_of(server, "SELECT body FROM note")
    server.fails("invalid_argument", "load_rows", table="note", result=keyless, on_conflict="update")
    assert shop.snapshot() == before


@pytest.mark.parametrize("on_conflict", ["fail", "skip", "update"])
@pytest.mark.parametrize(
    ("customer", "total", "code"),
    [("1", "'a lot'", "invalid_argument"), ("1", "'-1'", "sql_error"), ("77", "'1'", "sql_error")],
)
def test_a_bad_last_row_leaves_the_table_as_it_was(shop, server, on_conflict, customer, total, code):
    before = shop.snapshot()
    last = f"CASE WHEN {NUMBER} = 10099 THEN"
    columns = f"{last} {customer} ELSE 1 END AS customer_id, {last} {total} ELSE '1.5' END AS total"
    result = result_of(server, MANY.replace("'x' AS body", columns))
    error = server.fails(code, "load_rows", table="orders", result=result, on_conflict=on_conflict)
    if (shop.engine.name, customer, on_conflict) == ("postgresql", "77", "fail"):
        assert "(77)" in error["message"]  # COPY checks foreign keys after its last row.
    else:
        assert error["row"] == 10_000
    if code == "invalid_argument":
        assert error["column"] == "total"
    assert shop.snapshot() == before


def test_columns_that_do_not_match(shop, server):
    error = server.fails("invalid_argument", "load_rows", table="note", result=result_of(server, "SELECT 1 AS bodi"))
    assert "body" in error["hint"]
    server.fails("invalid_argument", "load_rows", table="big_order", result=result_of(server, "SELECT 1 AS id"))
    server.fails("not_available", "load_rows", table="note", result="r_nosuch")
    assert "full" in str(server.fails("refused", "load_rows", table="t", result=result_of(server, MANY), create=True))


def test_a_policy_and_a_bound(shop, serve):
    policy = ("--mask", "customer.email", "--deny-tables", "api_key", "--max-affected", "3")
    server, before = serve("--mode", "readwrite", *policy), shop.snapshot()
    masked = result_of(server, "SELECT id + 10 AS id, email AS body FROM customer")
    assert "masked" in server.fails("refused", "load_rows", table="note", result=masked)["message"]
    chosen = result_of(server, "SELECT 9 AS id, 'Eve' AS name, 'eve@example.com' AS email")
    assert "masked" in server.fails("refused", "load_rows", table="customer", result=chosen)["message"]
    server.fails("not_available", "load_rows", table="api_key", result=result_of(server, "SELECT 9 AS id"))
    five = result_of(server, "SELECT id + 4 AS id FROM note")
    for on_conflict in ("fail", "skip"):
        server.fails("rolled_back", "load_rows", table="note", result=five, on_conflict=on_conflict)
    assert shop.snapshot() == before
    three = result_of(server, "SELECT id + 10 AS id, name FROM customer")
    assert server.ok("load_rows", table="customer", result=three)["rowsAffected"] == 3


@WITH_UNDO
@pytest.mark.parametrize("on_conflict", ["fail", "skip", "update"])
def test_undo(shop, serve, tmp_path_factory, on_conflict):
    server = serve("--mode", "readwrite", "--undo-dir", tmp_path_factory.getbasetemp() / "load-undo")
    before = shop.snapshot()
    start = 100 if on_conflict == "fail" else 3
    sql = f"SELECT {start} + d0.n + 10 * d1.n + 100 * d2.n + 1000 * d3.n AS id, 'x' AS body FROM {digits(4)}"
    result = result_of(server, f"{sql} WHERE d3.n < 3")
    answer = server.ok("load_rows", table="note", result=result, on_conflict=on_conflict)
    assert answer["rowsAffected"] == (2997 if on_conflict == "skip" else 3000)
    server.ok("undo", id=answer["undoId"])
    assert shop.snapshot() == before


def test_a_files_headers_and_cells_stay_text(engine, session, tmp_path):
    database = engine.shop()
    header = ["id", 'a") ; DROP TABLE note; --', "b`:v0 %s ?"]
    cells = ["'); DROP TABLE note; --", "\\.", "\\N", "tab\tline\nend\\", ":v1 %s $1", "=1+1"]
    with open(tmp_path / "odd.csv", "w", newline="") as file:
        csv.writer(file).writerows([header, *([n, cell, cell] for n, cell in enumerate(cells))])
    log = tmp_path / "audit.log"
    server = session("--conn", database.conn, "--mode", "full", "--data-dirs", tmp_path, "--audit-log", log)
    names = ", ".join('"' + name.replace('"', '""') + '"' for name in header)
    result = server.ok("query_results", sql=f"FROM files.odd AS t({names})")["result"]
    assert server.ok("load_rows", table="odd", result=result, create=True, dry_run=True)["rowsAffected"] == len(cells)
    answer = server.ok("load_rows", table="odd", result=result, create=True)
    assert [column["name"] for column in answer["columns"]] == header
    assert server.ok("load_rows", table="odd", result=result, on_conflict="skip")["rowsAffected"] == len(cells)
    rows = server.ok("run_query", sql="SELECT * FROM odd ORDER BY id", format="compact")["rows"]
    assert rows == [[n, cell, cell] for n, cell in enumerate(cells) for _ in range(2)]
    assert len(server.rows("SELECT * FROM note")) == 5
    assert "exists" in server.fails("invalid_argument", "load_rows", table="odd", result=result, create=True)["message"]
    entry = [line for line in map(json.loads, log.read_text().splitlines()) if line["outcome"] == "ok"][2]
    assert (entry["tool"], entry["table"], entry["results"], entry["rows"]) == ("load_rows", "odd", [result], 6)


@pytest.mark.engines("mariadb")
def test_a_table_without_transactions_is_refused(engine, session):
    database = engine.empty_database()
    database.run("CREATE TABLE t (id int) ENGINE = MyISAM")
    server = session("--conn", database.conn, "--mode", "readwrite")
    server.fails("refused", "load_rows", table="t", result=result_of(server, "SELECT 1 AS id"))
    assert database.run("SELECT * FROM t") == []


@pytest.mark.engines("postgresql")
def test_rules_row_security_and_identities_hold(engine, session):
    database = engine.empty_database()
    database.run(
        "CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,"
        " twice int GENERATED ALWAYS AS (2 * id) STORED)",
        "CREATE TABLE ruled (id int)",
        "CREATE RULE elsewhere AS ON INSERT TO ruled"
        " DO INSTEAD INSERT INTO t OVERRIDING SYSTEM VALUE VALUES (NEW.id + 50)",
    )
    server = session("--conn", database.conn, "--mode", "readwrite")
    result = result_of(server, "SELECT 7 AS id")
    assert "setval" in server.ok("load_rows", table="t", result=result)["warning"]
    assert server.ok("load_rows", table="t", result=result, on_conflict="skip")["rowsSkipped"] == 1
    server.ok("load_rows", table="ruled", result=result)
    assert database.run("SELECT * FROM t ORDER BY id") == [(7, 14), (57, 114)]
    server.fails("invalid_argument", "load_rows", table="t", result=result_of(server, "SELECT * FROM t"))


@pytest.mark.engines("postgresql", "mariadb")
@pytest.mark.parametrize("ending", ["timeout", "kill"])
def test_a_load_that_is_stopped_leaves_the_table_as_it_was(shop, session, tmp_path, ending):
    """Another transaction holds the last row's key, so the load waits with all its other rows sent."""
    before, pid_file = shop.snapshot(), tmp_path / "pid"
    script = f"import os, runpy; open({str(pid_file)!r}, 'w').write(str(os.getpid())); runpy.run_module('dbmcp')"
    limit = "4000" if ending == "timeout" else "60000"
    server = session(
        "--conn", shop.conn, "--mode", "readwrite", "--timeout", limit, command=[sys.executable, "-c", script]
    )
    result = result_of(server, MANY)
    with closing(shop.engine.connect(shop.name)) as other:
        other.cursor().execute("BEGIN")
        other.cursor().execute("INSERT INTO note VALUES (10099, 'held')")
        if ending == "timeout":
            server.fails("timeout", "load_rows", table="note", result=result)
        else:
            with ThreadPoolExecutor(1) as pool:
                loading = pool.submit(server.call, "load_rows", table="note", result=result)
                eventually(lambda: shop.running("COPY") or shop.running("10099"))
                os.kill(int(pid_file.read_text()), signal.SIGKILL)
                assert loading.exception(30)
        other.cursor().execute("ROLLBACK")
    eventually(lambda: not (shop.running("COPY") or shop.running("10099")))
    assert shop.snapshot() == before
