"""Kept results: their pages, their owners, their limits, and SQL over them."""

import json
import os
import sqlite3
import time
from contextlib import closing
from datetime import datetime

import openpyxl
import psutil
import pyarrow
import pytest
import yaml

from dbmcp.drivers.workspace.money import as_amounts
from dbmcp.results.rows import ResultColumn
from dbmcp.results.spool import Spool
from dbmcp.results.store import ResultStore
from tests.engines.mongodb import MongoDB
from tests.support.client import DBMCP, Session, eventually, run
from tests.support.engine import PLANTED, digits
from tests.support.http import Site

NUMBERS = "WITH RECURSIVE t(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM t WHERE n < {}) SELECT n, {} FROM t"
PADDED = "printf('%0100d', n) AS pad"


def pages(server, tool, **arguments):
    answers = [server.ok(tool, **arguments)]
    while "nextOffset" in answers[-1]:
        answers.append(server.ok(tool, offset=answers[-1]["nextOffset"], **arguments))
    return answers


def all_rows(server, sql, tool="run_query", **arguments):
    return [row for page in pages(server, tool, sql=sql, format="compact", **arguments) for row in page["rows"]]


def result_of(server, sql, **arguments):
    return server.ok("run_query", sql=sql, **arguments)["result"]


def over_results(server, sql, **params):
    return server.ok("query_results", sql=sql, params=params, format="compact")["rows"]


@pytest.mark.engines("postgresql", "mariadb")
def test_ties_on_a_key_that_is_not_selected_lose_no_row(engine, session):
    database = engine.shop()
    database.run(
        "CREATE TABLE payment (id INT PRIMARY KEY, amount INT)",
        f"INSERT INTO payment SELECT d0.n + 10 * d1.n + 100 * d2.n + 1000 * d3.n, (d0.n + d2.n) % 3 FROM {digits(4)}",
    )
    amounts = dict(database.run("SELECT id, amount FROM payment"))
    ids = [n for (n,) in all_rows(session("--conn", database.conn), "SELECT id FROM payment ORDER BY amount DESC")]
    assert sorted(ids) == sorted(amounts)
    assert [amounts[n] for n in ids] == sorted(amounts.values(), reverse=True)


@pytest.mark.engines("sqlite", "postgresql")
def test_changed_data_gives_one_moment_or_says_to_start_again(shop, serve):
    server, asked = serve(), {"sql": "SELECT id FROM note ORDER BY body", "max_rows": 2, "format": "compact"}
    assert server.ok("run_query", **asked)["rows"] == [[1], [2]]
    shop.run("INSERT INTO note VALUES (6, 'a first note')")
    assert "Start again" in server.fails("not_available", "run_query", offset=2, **asked)["hint"]
    assert server.ok("run_query", **asked)["rows"] == [[6], [1]]
    shop.run("DELETE FROM note")  # This time the first page has kept all.
    later = server.ok("run_query", offset=2, **asked)
    assert later["rows"] == [[2], [3]]
    assert later["asOf"].endswith("Z")


@pytest.mark.engines("postgresql")
def test_from_the_third_page_on_the_query_does_not_run_and_nothing_is_held(shop, serve):
    asked = {"sql": "SELECT n FROM digit", "max_rows": 2}
    first, second = serve().ok("run_query", **asked), serve().ok("run_query", offset=2, **asked)
    shop.run("DELETE FROM digit")
    rest = serve().ok("run_query", sql=asked["sql"], offset=4)
    assert sorted(row["n"] for page in (first, second, rest) for row in page["rows"]) == list(range(10))
    assert first["result"] == second["result"] == rest["result"]
    assert shop.run(
        "SELECT count(*) FROM pg_stat_activity WHERE state LIKE 'idle in%' AND datname = current_database()"
    ) == [(0,)]


@pytest.mark.engines("sqlite", "postgresql", "mariadb")
def test_a_page_with_no_known_start_needs_a_unique_order(shop, serve):
    def later(sql):
        return serve().call("run_query", sql=sql, offset=1, max_rows=1, format="compact")

    assert later("SELECT status FROM orders o ORDER BY o.total DESC")["rows"] == [["paid"]]
    assert later("SELECT status FROM orders ORDER BY status")["rows"] == [["paid"]]  # Its ties are alike.
    assert "Add id to ORDER BY" in later("SELECT status, id FROM orders ORDER BY customer_id")["hint"]
    assert (
        "random"
        in later(f"SELECT id, {'rand' if shop.engine.name == 'mariadb' else 'random'}() FROM note ORDER BY id")["hint"]
    )


@pytest.mark.engines("sqlite", "mariadb")
def test_a_sort_key_may_use_an_alias(serve):
    def later(order):
        sql = f"SELECT n, n - 4 gap FROM digit ORDER BY {order}"
        return serve().call("run_query", sql=sql, offset=1, max_rows=2, format="compact")

    assert later("abs(gap), n")["rows"] == [[3, -1], [5, 1]]
    assert "Add n to ORDER BY" in later("abs(gap)")["hint"]


@pytest.mark.engines("postgresql")
def test_running_a_query_again_does_not_disturb_its_pages(serve):
    asked = {"sql": f"SELECT d0.n + 10 * d1.n FROM {digits(2)} ORDER BY random()", "format": "compact"}
    first = serve().ok("run_query", max_rows=30, **asked)
    second = serve().ok("run_query", max_rows=30, offset=30, **asked)
    serve().ok("run_query", max_rows=5, **asked)
    third = serve().ok("run_query", offset=60, **asked)
    assert sorted(first["rows"] + second["rows"] + third["rows"]) == [[n] for n in range(100)]


@pytest.mark.engines("postgresql")
def test_the_last_digits_of_a_sum_are_no_change_of_the_data(engine, session):
    database = engine.shop()
    # The view makes certain what a parallel plan does now and then.
    database.run("CREATE VIEW sale AS SELECT n, n % 3 + 1.1 + random() * 1e-14 AS amount FROM digit")
    server = session("--conn", database.conn)
    for order in ("", "ORDER BY n", "ORDER BY 2 DESC"):
        rows = all_rows(server, f"SELECT n, sum(amount) FROM sale GROUP BY n {order}", max_rows=5)
        assert sorted(n for n, _ in rows) == list(range(10))
    name = result_of(server, "SELECT n, sum(amount) FROM sale GROUP BY n ORDER BY n", max_rows=2)
    database.run("CREATE OR REPLACE VIEW sale AS SELECT n, n % 3 + 1.1001::float8 AS amount FROM digit")
    assert (
        f"rows of {name} have changed" in server.fails("not_available", "query_results", sql=f"FROM {name}")["message"]
    )


@pytest.mark.engines("postgresql")
def test_a_column_that_became_text_is_told_of_where_it_is_used(serve):
    name = result_of(serve(), "SELECT n, n::money AS price, nullif(n, 0) + 'NaN'::numeric AS t FROM digit")

    def warning(selected):
        return serve().ok("query_results", sql=f"SELECT {selected} FROM {name}").get("warning", "")

    assert not warning("count(*), sum(n * 2)")
    assert f"{name}.t is text" in warning("*")
    assert not warning("max(price)")


@pytest.mark.engines("postgresql")
def test_money_and_months_are_amounts(serve):
    spans = "n * INTERVAL '5 months' - (n % 2) * INTERVAL '1 day' + INTERVAL '2 hours'"
    name = result_of(serve(), f"SELECT n, (nullif(n, 0) * 300.25 - 1000)::money AS price, {spans} AS span FROM digit")
    answer = over_results(serve(), f"SELECT sum(price), min(price), max(price), max(span), min(span) FROM {name}")
    assert answer == [["4511.25", "-699.75", "1702.25", "3 years 9 months -1 day 02:00:00", "02:00:00"]]


@pytest.mark.parametrize(
    ("texts", "amounts"),
    [
        (["1.234,50 €", "-0,05 €", None], ["1234.50", "-0.05", None]),
        (["($1,234.50)", "Fr. 1'000.00", "3,00-"], ["-1234.50", "1000.00", "-3.00"]),
        (["￥1,234", "￥-5"], ["1234", "-5"]),
        (["KD 1.500", "KD 2,000.250"], ["1.500", "2000.250"]),
        (["1,234,567", "1,500"], ["1234567", "1500"]),
        (["1,234", "5,678"], ["1,234", "5,678"]),
        (["***"], ["***"]),
    ],
)
def test_money_is_read_in_any_locale_or_stays_text(texts, amounts):
    found = as_amounts(pyarrow.chunked_array([texts])).to_pylist()
    assert [each if each is None else str(each) for each in found] == amounts


@pytest.mark.engines("sqlite")
def test_data_files_change_no_limit_and_the_log_names_the_sources(shop, session, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "a.csv").write_text("n\n1\n")
    log = tmp_path / "audit.jsonl"
    server = session("--conn", shop.conn, "--data-dirs", tmp_path / "data", "--audit-log", log)
    name = result_of(server, "SELECT 1 AS n")
    limits = f"SELECT current_setting('memory_limit'), current_setting('max_temp_directory_size') FROM {name}"
    assert over_results(server, f"{limits}, files.a") == over_results(server, limits) == [["1.8 GiB", "18.6 GiB"]]
    first, *later = map(json.loads, log.read_text().splitlines())
    assert "sources" not in first
    assert [line["sources"] for line in later] == [[first["source"]]] * 2


@pytest.mark.engines("sqlite")
def test_data_files_raise_no_false_alarm_and_are_named_as_sql_needs(shop, tmp_path):
    (tmp_path / "new tags.csv").write_text("n\n1\n")
    options = ("--conn", shop.conn, "--data-dirs", tmp_path, "--mask", "customer.email")
    result = run("call", "query_results", *options, "sql=FROM files.tags")
    assert 'files."new tags"' in json.loads(result.stdout)["hint"]
    assert "matches nothing" not in result.stderr


@pytest.mark.engines("postgresql", "sqlite")
def test_an_error_among_the_rows_with_their_keys_is_told(engine, session):
    """The rows come by the index, so many are there before one fails."""
    database = engine.shop()
    database.run(
        "CREATE TABLE big (id INTEGER PRIMARY KEY)",
        f"INSERT INTO big SELECT d0.n + 10 * d1.n + 100 * d2.n + 1000 * d3.n FROM {digits(4)}",
    )
    fails = "1 / (id - 9000)" if engine.name == "postgresql" else "abs(-9223372036854775807 - (id = 9000))"
    server = session("--conn", database.conn)
    error = server.fails("sql_error", "run_query", sql=f"SELECT {fails} FROM big ORDER BY id", offset=9500)
    assert error["message"].startswith(("division by zero", "integer overflow"))


@pytest.mark.engines("postgresql", "duckdb")
def test_intervals_compare_by_their_length(serve):
    sql = "SELECT n, nullif(n, 0) * INTERVAL '4 days' - n * INTERVAL '0.25 seconds' AS wait FROM digit"
    name = result_of(serve(), sql)
    assert over_results(serve(), f"SELECT max(wait), count(wait) FROM {name}") == [["36 days -00:00:02.25", 9]]


@pytest.mark.engines("mariadb")
def test_a_workbook_shows_no_message_that_another_source_withholds(engine, session, tmp_path):
    database = engine.shop()
    database.run("CREATE VIEW lucky AS SELECT id FROM customer WHERE email + 0 = 0")
    config = [
        {"kind": "server", "exportDir": "out"},
        {"kind": "source", "name": "open", "conn": database.conn},
        {"kind": "source", "name": "guarded", "conn": database.conn, "mask": ["api_key.secret"]},
    ]
    (tmp_path / "dbmcp.yaml").write_text(yaml.safe_dump_all(config))
    server = session("--config", tmp_path / "dbmcp.yaml")
    names = [result_of(server, "SELECT 1", source="open"), result_of(server, "SELECT * FROM lucky", source="guarded")]
    answer = server.ok("export_query", result=names, file="both.xlsx")
    assert names[1] in answer["warning"]
    assert PLANTED not in json.dumps(answer)


@pytest.mark.engines("sqlite")
def test_the_command_line_pages_by_a_unique_order(shop):
    done = run("call", "run_query", "--conn", shop.conn, "sql=SELECT n FROM digit ORDER BY n DESC", "offset=8")
    assert json.loads(done.stdout)["rows"] == [{"n": 1}, {"n": 0}]


@pytest.mark.engines("sqlite")
def test_what_a_cut_answer_must_keep_comes_before_the_rows(serve):
    keys = list(serve().ok("run_query", sql="SELECT n FROM digit", max_rows=1))
    assert keys[-1] == "rows"
    assert {"truncated", "nextOffset", "result"} <= set(keys)


@pytest.mark.engines("sqlite")
def test_a_result_past_the_limit_loses_nothing_but_itself(serve):
    server = serve("--keep-results", "1")
    small = result_of(server, "SELECT n FROM digit")
    large = NUMBERS.format(12_000, PADDED)
    name = result_of(server, large)
    assert (
        "too large to keep" in server.fails("too_large", "query_results", sql=f"SELECT count(*) FROM {name}")["message"]
    )
    assert over_results(server, f"SELECT count(*) FROM {small}") == [[10]]
    assert [row[0] for row in all_rows(server, f"{large} ORDER BY n")] == list(range(1, 12_001))


@pytest.mark.engines("sqlite")
def test_the_oldest_result_makes_room(serve):
    server = serve("--keep-results", "1")
    names = []
    for count in range(3000, 3003):
        names.append(result_of(server, NUMBERS.format(count, PADDED)))
        assert over_results(server, f"SELECT count(*) FROM {names[-1]}") == [[count]]
    assert "is gone" in server.fails("not_available", "query_results", sql=f"SELECT * FROM {names[0]}")["message"]


def test_an_idle_result_goes(monkeypatch):
    class Result:
        name = key = "r_idle00"
        spool = Spool([ResultColumn("n", "integer")])
        size = 1

    store, began = ResultStore(1000), time.monotonic()
    store.add("owner", Result)
    for minutes, kept in ((29, Result), (58, Result), (89, None)):
        monkeypatch.setattr(time, "monotonic", lambda minutes=minutes: began + 60 * minutes)
        assert store.named("owner", Result.name) is kept


@pytest.mark.engines("sqlite")
def test_results_that_leave_memory_are_whole(serve):
    server = serve("--max-bytes", "400000")
    names = [result_of(server, NUMBERS.format(900 + n, "printf('%0300d', n) AS pad")) for n in range(30)]
    for count, name in list(enumerate(names, 900))[::7]:
        assert over_results(server, f"SELECT count(*), max(pad::int) FROM {name}") == [[count, count]]


@pytest.mark.engines("sqlite")
def test_a_full_disk_loses_only_the_result(shop, session):
    limited = ["bash", "-c", 'ulimit -f 500; exec "$@"', "-", *DBMCP]
    server = session("--conn", shop.conn, command=limited)
    small, sql = result_of(server, "SELECT n FROM digit"), NUMBERS.format(30_000, PADDED)
    error = server.fails("too_large", "query_results", sql=f"SELECT count(*) FROM {result_of(server, sql)}")
    assert "temporary folder" in error["message"]
    assert server.ok("run_query", sql=sql, offset=300, max_rows=1)["rows"][0]["n"] == 301
    assert over_results(server, f"SELECT count(*) FROM {small}") == [[10]]


@pytest.mark.engines("sqlite")
def test_a_killed_process_leaves_no_file_after_the_next_start(shop, tmp_path):
    variables = {"TMPDIR": str(tmp_path)}
    with Session("--conn", shop.conn, "--max-rows", "987", env=variables, command=DBMCP) as server:
        name = result_of(server, NUMBERS.format(30_000, PADDED))
        assert over_results(server, f"SELECT count(*) FROM {name}") == [[30_000]]
        # On Windows a file has its name until it is closed.
        assert [path for path in tmp_path.iterdir() if path.is_dir() or os.name != "nt"] == []
        endless = {"sql": f"SELECT sum(a.n * b.n * c.n) FROM {name} a, {name} b, {name} c"}
        server.portal.start_task_soon(server.client.call_tool, "query_results", endless)
        eventually(lambda: list(tmp_path.glob("*/files")))
        assert run("call", "db_info", "--conn", shop.conn, env=variables).returncode == 0
        assert list(tmp_path.glob("*/files")), "a folder that is in use must stay"
        (process,) = [child for child in psutil.Process().children() if "987" in child.cmdline()]
        process.kill()
        eventually(lambda: not process.is_running() or process.status() == psutil.STATUS_ZOMBIE)
    assert run("call", "db_info", "--conn", shop.conn, env=variables).returncode == 0
    assert list(tmp_path.iterdir()) == []


@pytest.mark.engines("postgresql", "mariadb")
def test_a_result_goes_with_the_grant_that_it_was_read_under(engine, session):
    shop = engine.shop()
    user = f"reader_{shop.name}"
    if engine.name == "postgresql":
        shop.run(f"CREATE USER {user} PASSWORD 'pw-reader'", f"GRANT SELECT ON digit, note TO {user}")
    else:
        shop.run(
            f"CREATE USER {user} IDENTIFIED BY 'pw-reader'",
            *(f"GRANT SELECT ON {table} TO {user}" for table in ("digit", "note")),
        )
    scheme, _, rest = shop.conn.partition("://")
    server = session("--conn", f"{scheme}://{user}:pw-reader@{rest.rpartition('@')[2]}")
    asked = {"sql": "SELECT n FROM digit", "max_rows": 2}
    name = server.ok("run_query", **asked)["result"]
    derived = server.ok("query_results", sql=f"SELECT n FROM {name}")["result"]
    shop.run(f"REVOKE SELECT ON digit FROM {user}")
    assert "is gone" in server.fails("not_available", "query_results", sql=f"SELECT * FROM {derived}")["message"]
    server.fails("not_available", "run_query", offset=2, **asked)


@pytest.mark.engines("sqlite")
def test_a_new_connection_ends_the_results(shop, session):
    server = session()
    server.ok("connect", connection_string=shop.conn)
    name = result_of(server, "SELECT n FROM digit")
    server.ok("connect", connection_string=shop.conn)
    server.fails("not_available", "query_results", sql=f"SELECT * FROM {name}")


@pytest.mark.engines("sqlite", "postgresql")
def test_a_masked_column_keeps_its_rules(serve):
    server = serve("--mask", "customer.email")
    name = result_of(server, 'SELECT name, email AS "e.mail", email FROM customer', max_rows=1)
    derived = server.ok("query_results", sql=f"SELECT name, email AS address FROM {name} ORDER BY name")
    assert derived["rows"][0] == {"name": "Ada", "address": "***"}
    assert PLANTED not in json.dumps(server.ok("query_results", sql=f"FROM {name}"))
    for sql in (
        f"SELECT count(DISTINCT email) FROM {name}",
        f"SELECT name FROM {name} WHERE \"e.mail\" LIKE 'a%'",
        f"SELECT count(*) FROM {derived['result']} GROUP BY address",
    ):
        server.fails("refused", "query_results", sql=sql)


@pytest.mark.engines("sqlite")
def test_sql_over_results_only_reads_them(serve, tmp_path):
    server, secret = serve(), tmp_path / "secret.csv"
    secret.write_text(f"a\n{PLANTED}\n")
    name = result_of(server, "SELECT n FROM digit")
    for sql in (
        f"SELECT * FROM '{secret}'",
        f"SELECT * FROM read_text('{secret}')",
        f"COPY {name} TO '{tmp_path}/out.csv'",
        f"ATTACH '{tmp_path}/new.duckdb'",
        f"DELETE FROM {name}",
        "INSTALL httpfs",
    ):
        server.fails("refused", "query_results", sql=sql)
    assert list(tmp_path.iterdir()) == [secret]
    assert "earlier read" in server.fails("sql_error", "query_results", sql="SELECT * FROM digit")["hint"]


@pytest.mark.engines("sqlite")
def test_the_answer_is_a_result_with_true_pages(serve):
    server = serve()
    name = result_of(server, NUMBERS.format(500, "n % 3 AS third"), max_rows=5)
    rows = all_rows(
        server,
        f"SELECT n FROM {name} WHERE n > :least ORDER BY third, random()",
        "query_results",
        max_rows=70,
        params={"least": 100},
    )
    assert sorted(rows) == [[n] for n in range(101, 501)]
    assert [n % 3 for (n,) in rows] == sorted(n % 3 for (n,) in rows)


@pytest.mark.engines("postgresql")
def test_sources_and_files_are_joined_and_exported(shop, session, tmp_path):
    with closing(sqlite3.connect(tmp_path / "crm.db")) as crm:
        crm.executescript("CREATE TABLE tier (customer_id, tier); INSERT INTO tier VALUES (1, 'gold'), (2, 'tin')")
    for folder in ("a", "b"):
        (tmp_path / folder).mkdir()
    (tmp_path / "a/rates.csv").write_text('tier;rate\ngold;"0,25"\ntin;"0,50"\n')
    (tmp_path / "b/staff.csv").write_text(f"name,salary\nEve,{PLANTED}\n")
    (tmp_path / "b/hush.csv").write_text(f"name\n{PLANTED}\n")
    config = [
        {
            "kind": "server",
            "dataDirs": ["a", "b"],
            "exportDir": "out",
            "mask": ["staff.salary"],
            "denyTables": ["hush"],
        },
        {"kind": "source", "name": "shop", "conn": shop.conn},
        {"kind": "source", "name": "crm", "conn": "crm.db", "tools": ["run_query", "query_results"]},
    ]
    (tmp_path / "dbmcp.yaml").write_text(yaml.safe_dump_all(config))
    server = session("--config", tmp_path / "dbmcp.yaml")
    orders = result_of(server, "SELECT customer_id, total FROM orders", source="shop", max_rows=1)
    tiers = result_of(server, "SELECT * FROM tier", source="crm")
    joined = server.ok(
        "query_results",
        sql=f"SELECT tier, sum(total * rate) AS due FROM {orders}"
        f" JOIN {tiers} USING (customer_id) JOIN files.rates USING (tier) GROUP BY 1 ORDER BY 1",
    )
    assert [(row["tier"], float(row["due"])) for row in joined["rows"]] == [("gold", 7.6875), ("tin", 15.375)]
    assert over_results(server, "SELECT * FROM files.staff") == [["Eve", "***"]]
    missing = server.fails("not_available", "query_results", sql="SELECT * FROM files.hush")
    assert missing["hint"].endswith("files.rates, files.staff.")
    server.fails("refused", "export_query", result=joined["result"], file="due.csv")  # crm does not offer it.
    rates = server.ok("query_results", sql="SELECT count(*) AS n FROM " + orders)["result"]
    book = openpyxl.load_workbook(server.ok("export_query", result=[orders, rates], file="both.xlsx")["path"])
    assert [sheet.max_row for sheet in book] == [4, 2]
    server.fails("invalid_argument", "export_query", result=[orders, rates], file="both.csv")
    server.fails("invalid_argument", "export_query", result=orders, sql="SELECT 1", file="one.csv")


@pytest.mark.engines("sqlite")
def test_a_result_belongs_to_its_caller(shop, session, tmp_path):
    tokens = [{"kind": "token", "name": name, "token": f"{name}-token"} for name in ("ann", "bob")]
    (tmp_path / "c.yaml").write_text(yaml.safe_dump_all(tokens))
    (tmp_path / "data").mkdir()
    (tmp_path / "data/rates.csv").write_text("rate\n1\n")
    arguments = ("--conn", shop.conn, "--config", tmp_path / "c.yaml", "--data-dirs", tmp_path / "data")
    with closing(Site(tmp_path, *arguments)) as site:
        ann, bob = (session(transport=site.transport(f"{name}-token")) for name in ("ann", "bob"))
        name = result_of(ann, "SELECT n FROM digit", max_rows=2)
        theirs = bob.fails("not_available", "query_results", sql=f"FROM {name}")
        unknown = bob.fails("not_available", "query_results", sql="FROM r_000000")
        assert theirs["message"].replace(name, "r_000000") == unknown["message"]
        bob.fails("invalid_argument", "run_query", sql="SELECT n FROM digit", offset=2)
        assert over_results(ann, f"SELECT count(*) FROM {name}") == [[10]]
        ann.fails("sql_error", "query_results", sql="FROM files.rates")  # Her token gives no files.
        for caller in (ann, bob):
            caller.close()


@pytest.mark.engines("sqlite")
def test_sessions_of_one_caller_follow_their_own_pages(shop, session, tmp_path):
    asked = {"sql": f"SELECT d0.n + 10 * d1.n FROM {digits(2)} ORDER BY random()", "max_rows": 40, "format": "compact"}
    with closing(Site(tmp_path, "--conn", shop.conn)) as site:
        rows_of = {session(transport=site.transport()): [] for _ in range(2)}
        for offset in (0, 40, 80):
            for client, rows in rows_of.items():
                rows += client.ok("run_query", offset=offset, **asked)["rows"]
        for client, rows in rows_of.items():
            assert sorted(rows) == [[n] for n in range(100)]
            client.close()


def test_documents_are_paged_and_queried(start_engine, session):
    mongo = start_engine(MongoDB)
    from bson import Decimal128, Int64

    documents = [{"_id": n, "kind": n % 3, "price": Decimal128(f"{n}.10"), "tags": {"n": n}} for n in range(250)]
    mongo.connect("shop").items.insert_many(documents)
    mongo.connect("shop").items.update_one(
        {"_id": 0}, {"$set": {"big": Int64(2**53 + 1), "born": datetime(1950, 6, 1)}}
    )
    server = session("--conn", mongo.create("shop"))
    for asked in ({}, {"sort": {"kind": -1}}, {"sort": {"kind": -1}, "projection": {"_id": 1}}):
        ids = [
            each["_id"]
            for page in pages(server, "find", collection="items", limit=30, **asked)
            for each in page["documents"]
        ]
        assert sorted(ids) == list(range(250))
        assert not asked or [n % 3 for n in ids] == sorted((n % 3 for n in ids), reverse=True)
    unknown = server.fails("invalid_argument", "find", collection="items", sort={"kind": 1}, offset=5)
    assert '"_id":1' in unknown["hint"]
    name = server.ok("aggregate", collection="items", pipeline=[{"$match": {}}])["result"]
    totals = over_results(server, f"SELECT sum(price), max(big), max(tags.n::int) FROM {name}")
    assert totals == [["31150.00", str(2**53 + 1), 249]]
    masking = session("--conn", mongo.create("shop"), "--mask", "items.tags.n")
    masked = masking.ok("find", collection="items")["result"]
    assert over_results(masking, f"SELECT count(kind) FROM {masked}") == [[250]]
    masking.fails("refused", "query_results", sql=f"SELECT count(*) FROM {masked} WHERE tags.n = '1'")
    assert over_results(server, f"SELECT min(year(born)) FROM {name}") == [[1950]]
