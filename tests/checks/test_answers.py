"""Where checks appear, what they cost, and what they never tell."""

import json
from contextlib import closing

import pytest

from tests.checks.store import make_store
from tests.checks.test_kinds import checks_of, confirmed
from tests.support.client import Session, eventually, run
from tests.support.company import Company, Office
from tests.support.relay import Relay

FAN_OUT = "SELECT s.country, sum(s.freight) AS freight FROM sale s JOIN line l ON l.sale_id = s.id GROUP BY 1"


def kinds(checks):
    return [check["kind"] for check in checks]


@pytest.fixture(scope="module")
def store(engine_named):
    return make_store(engine_named("sqlite"))


@pytest.fixture(scope="module")
def server(store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("checks")
    config = folder / "config.yaml"
    config.write_text(json.dumps({"kind": "query", "name": "freight", "sql": FAN_OUT}))
    options = ("--mode", "readwrite", "--allow-multi", "--export-dir", folder, "--config", config)
    with Session("--conn", store.conn, *options) as server:
        yield server


def test_three_at_most_stand_before_the_rows(server):
    sql = (
        "SELECT sum(s.freight) / count(*) FROM sale s JOIN line l ON l.sale_id = s.id JOIN client c ON c.id = client_id"
        " WHERE (region <> 'West' OR s.id = 1) AND s.country IN ('USA', 'Norway', 'Norwya') AND sold_at <= '2024-08-03'"
    )
    answer = eventually(lambda: len((found := server.ok("run_query", sql=sql)).get("checks", ())) == 3 and found)
    assert kinds(answer["checks"]) == ["fan_out", "null_logic", "date_range"]
    assert list(answer).index("checks") < list(answer).index("rows")
    assert [set(check) for check in answer["checks"]] == [{"kind", "message"}] * 3


def test_each_statement_of_a_batch_has_its_own(server):
    def results():
        found = server.ok("run_query", sql=f"SELECT 1; {FAN_OUT}")["results"]
        return "checks" in found[1] and found

    assert [kinds(each.get("checks", ())) for each in eventually(results)] == [[], ["fan_out"]]


def test_a_saved_query_a_chart_and_an_export_have_them(server):
    read = eventually(lambda: "checks" in (found := server.ok("freight")) and found)
    assert kinds(read["checks"]) == ["fan_out"]
    assert server.ok("show_result", result=read["result"], chart="table")["checks"] == read["checks"]
    assert server.ok("export_query", result=read["result"], file="kept.csv")["checks"] == read["checks"]
    assert kinds(confirmed(server, FAN_OUT, "show_result", chart="table")) == ["fan_out"]
    assert kinds(checks_of(server, FAN_OUT, "export_query", file="read.csv")) == ["fan_out"]


def test_a_query_over_results_has_them(server):
    sales, lines = (server.ok("run_query", sql=f"SELECT * FROM {table}")["result"] for table in ("sale", "line"))
    joined = f"FROM {sales} s JOIN {lines} l ON l.sale_id = s.id"
    (check,) = confirmed(server, f"SELECT sum(freight) {joined}", "query_results")
    assert "gives 72, where each row once gives 52" in check["message"]
    assert checks_of(server, f"SELECT sum(quantity) / count(*) {joined}", "query_results") == []


def test_a_dry_run_has_them_and_a_write_does_not(server):
    for sql, kind in (
        ("DELETE FROM payment WHERE sale_id NOT IN (SELECT referrer_id FROM client)", "null_logic"),
        ("UPDATE client SET region = NULL WHERE region <> 'West'", "null_logic"),
        ("UPDATE sale SET freight = 0 FROM client c WHERE c.id = client_id AND sold_at <= '2024-07-31'", "date_range"),
        ("UPDATE client SET country = 'usa' WHERE country = 'Germny'", "spelling"),
        (f"INSERT INTO patch SELECT NULL, freight FROM ({FAN_OUT})", "fan_out"),
    ):
        assert kinds(confirmed(server, sql, "run_statement", dry_run=True)) == [kind]
    assert checks_of(server, "UPDATE client SET region = NULL WHERE id = 1", "run_statement", dry_run=True) == []
    assert checks_of(server, "DELETE FROM client WHERE region = NULL", "run_statement") == []


def test_a_full_page_leaves_room_for_them(store, session):
    server = session("--conn", store.conn, "--max-bytes", "2000")
    sql = "SELECT * FROM client c, sale s, line WHERE c.region <> 'West'"
    assert kinds(confirmed(server, sql)) == ["null_logic"]
    assert server.ok("run_query", sql=sql)["truncated"]


def test_the_option_narrows_them_and_the_hint_stays(store, session):
    sql = "SELECT count(*) FROM account WHERE fee = NULL OR fee = 7"
    server = session("--conn", store.conn, "--checks", "soft_delete,tied_limit")
    assert kinds(confirmed(server, sql)) == ["soft_delete"]
    assert checks_of(server, FAN_OUT) == []
    server = session("--conn", store.conn, env={"DBMCP_CHECKS": "none"})
    assert checks_of(server, sql) == []
    misspelt = "SELECT id FROM client WHERE country = 'usa'"
    assert "checks" not in eventually(lambda: "hint" in (found := server.ok("run_query", sql=misspelt)) and found)
    refused = run("--conn", store.conn, "--checks", "fanout")
    assert refused.returncode == 2
    assert "fan_out" in refused.stderr


def test_a_new_table_and_new_rows_are_seen(engine_named, session):
    store = make_store(engine_named("sqlite"))
    server = session("--conn", store.conn)
    assert confirmed(server, FAN_OUT)
    store.run("CREATE TABLE late (id INTEGER, deleted_at TEXT)", "INSERT INTO late VALUES (1, NULL)")
    assert checks_of(server, "SELECT count(*) FROM late") == []
    store.run("INSERT INTO late VALUES (2, '2024-01-01')")
    assert kinds(confirmed(server, "SELECT count(*) FROM late")) == ["soft_delete"]


def test_a_policy_keeps_its_columns_and_tables_out(store, session):
    policy = ("--mask", "account.deleted_at,sale.freight,client.id,client.region", "--deny-tables", "product")
    server = session("--conn", store.conn, *policy)
    assert checks_of(server, "SELECT count(*) FROM account") == []
    assert checks_of(server, "SELECT sum(fee) FROM any_account") == []
    tied = confirmed(server, "SELECT name, region FROM client ORDER BY credit DESC LIMIT 1")
    assert kinds(tied) == ["tied_limit"]
    assert checks_of(server, "SELECT region FROM client ORDER BY credit DESC LIMIT 1") == []
    (check,) = confirmed(server, "SELECT sum(c.credit) FROM client c JOIN sale s ON s.country = c.country")[-1:]
    assert "gives 610, where each row once gives 270" in check["message"]
    strangers = server.text("run_query", sql="SELECT s.id FROM sale s JOIN line l ON l.product_id = s.id")
    assert "key of product" not in strangers


@pytest.mark.engines("postgresql")
def test_they_count_only_the_rows_of_the_callers_role(engine, tmp_path):
    company = Company(engine)
    with closing(Office(tmp_path, company.conn, {"red": company.token("red")})) as office:
        (own,) = office.call("red", "run_query", sql="SELECT count(*) AS n FROM ticket")["rows"]
        sql = "SELECT tenant FROM ticket WHERE tenant <> NULL"
        (check,) = eventually(lambda: office.call("red", "run_query", sql=sql).get("checks"))
        assert f"misses {own['n']} row" in check["message"]


@pytest.mark.engines("postgresql")
def test_out_of_time_only_what_the_keys_prove_is_told_and_a_failure_costs_nothing(engine, session):
    store = make_store(engine)
    for name, body in (("slow", "PERFORM pg_sleep(60)"), ("broken", "RAISE 'no'")):
        store.run(
            f"CREATE FUNCTION {name}() RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN"
            f" IF current_query() ~ 'dbmcp_' THEN {body}; END IF; RETURN true; END $$"
        )
    server = session("--conn", store.conn)
    joined = "SELECT sum(s.freight) AS total FROM sale s JOIN line l ON l.sale_id = s.id"
    answer = server.ok("run_query", sql=f"{joined} WHERE slow()")
    assert answer["rows"] == [{"total": 72}]
    assert [(check["kind"], check["confirmed"]) for check in answer["checks"]] == [("fan_out", False)]
    assert checks_of(server, "SELECT name FROM client WHERE slow() AND region <> 'West'") == []
    assert checks_of(server, "SELECT sum(credit) FROM client c JOIN line ON quantity = referrer_id WHERE slow()") == []
    assert eventually(lambda: not store.running("dbmcp_rows"))
    assert eventually(lambda: "checks" not in server.ok("run_query", sql=f"{joined} WHERE broken()"))


@pytest.mark.engines("postgresql")
def test_a_query_with_no_suspicion_costs_no_round_trip(engine, session):
    with closing(Relay.before(make_store(engine).conn)) as relay:
        server = session("--conn", relay.url)

        def trips(sql):
            return relay.count(lambda: server.ok("run_query", sql=sql))

        def has_read_catalog():
            return any(b"pg_catalog.pg_description" in turn for turn in relay.turns)

        trips("SELECT 1")
        plain = trips("SELECT 2")
        for sql in ("SELECT name, region FROM client WHERE id = 1", "SELECT id FROM client WHERE name = 'Ada'"):
            assert trips(sql) == plain
        assert not has_read_catalog()
        assert confirmed(server, FAN_OUT)
        assert has_read_catalog()
        for sql in (
            "SELECT count(*) FROM sale",
            "SELECT c.country, sum(l.quantity) FROM line l JOIN sale s ON s.id = l.sale_id"
            " JOIN client c ON c.id = s.client_id WHERE l.quantity > 0 GROUP BY 1 ORDER BY 1 LIMIT 2",
            "SELECT name FROM client ORDER BY credit LIMIT 9",
            "SELECT country FROM client WHERE country IN ('USA', 'Norway')",
        ):
            assert trips(sql) == plain, sql


@pytest.mark.engines("postgresql")
def test_after_a_slow_query_a_sample_shows_repeats_and_spread_amounts_are_not_read_again(engine, session):
    database = engine.empty_database()
    database.run(
        "CREATE TABLE head AS SELECT n, n + 0.5 AS fee FROM generate_series(1, 4000) n",
        "CREATE TABLE item AS SELECT n FROM head, generate_series(1, 3) copy",
        "CREATE FUNCTION slow() RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN"
        " IF current_query() !~ 'dbmcp_' THEN PERFORM pg_sleep(0.06); END IF; RETURN true; END $$",
    )
    with closing(Relay.before(database.conn)) as relay:
        server = session("--conn", relay.url)
        (check,) = confirmed(server, "SELECT sum(fee) FROM head JOIN item USING (n) WHERE (SELECT slow())")
        assert "turns a sample of" in check["message"]
        top = "SELECT n, fee FROM head WHERE (SELECT slow()) ORDER BY fee DESC LIMIT 5"
        assert not any(b"dbmcp_key" in turn for turn in relay.turns_of(lambda: server.ok("run_query", sql=top)))


def test_a_statement_too_intricate_to_check_is_answered(server):
    items = ", ".join(f"w{n + 1} AS MATERIALIZED (SELECT a * a AS a FROM w{n})" for n in range(40))
    sql = f"WITH w0 AS (SELECT id AS a FROM client WHERE id = 1), {items} SELECT sum(a) AS n FROM w40, sale"
    assert server.ok("run_query", sql=sql)["rows"] == [{"n": 4}]
