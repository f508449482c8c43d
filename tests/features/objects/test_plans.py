"""Estimated and actual plans, of reads, of writes and of texts with $1."""

import json
import re

import pytest

from dbmcp.access.view import CallerView
from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import ServerInfo, Table
from dbmcp.catalog.visibility import Visibility
from dbmcp.drivers.duckdb.rules import RULES as DUCKDB
from dbmcp.drivers.mysql.rules import RULES as MYSQL
from dbmcp.drivers.postgresql.rules import RULES as POSTGRESQL
from dbmcp.errors import Refused
from dbmcp.gate.redaction.plan_text import PlanRedactor
from dbmcp.settings.model import LOCAL_CALLER
from dbmcp.settings.modes import Mode
from dbmcp.sql.plans import for_estimate, if_explained
from dbmcp.sql.statements import admit
from tests.support.client import Session
from tests.support.engine import ENDLESS, PLANTED

CONFIG = """
{{kind: source, name: whole, conn: {conn}}}
---
{{kind: source, name: brief, conn: {conn}, timeout: 300}}
---
{{kind: source, name: guarded, conn: {conn}, denyTables: [api_key], mask: [customer.email, orders.total],
 allowTables: ['*', keyed]}}
"""
# Their plans hold values of masked columns, which the planner reads from a row or from its statistics.
VIEWS = [
    "CREATE VIEW keyed AS SELECT p.title FROM product p JOIN api_key ON api_key.product_id = p.id",
    "CREATE VIEW matched AS SELECT n.id FROM customer c JOIN note n ON n.body = c.email WHERE c.id = 1",
    "CREATE VIEW priced AS SELECT l.order_id FROM orders o JOIN line l ON l.quantity < o.total WHERE o.id = 2",
    f"CREATE VIEW picked AS SELECT id FROM customer WHERE email = '{PLANTED}-2@example.com'",
]
ENGINES = ["postgresql", "odbc_postgresql", "generic", "mysql", "mariadb", "sqlite", "duckdb", "firebird"]
MEASURED = {"mariadb": "r_filtered=60", "generic": "Actual: rows=3", "sqlite": "Actual: rows=3"}


@pytest.fixture(scope="module")
def serve_shop(any_engine, tmp_path_factory):
    served = {}

    def get(name):
        if name not in served:
            shop = any_engine(name).shop()
            shop.run(*VIEWS)
            config = tmp_path_factory.mktemp("plans") / "dbmcp.yaml"
            config.write_text(CONFIG.format(conn=json.dumps(shop.conn)))
            served[name] = shop, Session("--config", config, env=shop.engine.env)
        return served[name]

    yield get
    for _, server in served.values():
        server.close()


@pytest.mark.parametrize("name", ENGINES)
def test_analyze_runs_a_read_and_nothing_else(name, serve_shop):
    shop, server = serve_shop(name)
    sql = "SELECT * FROM note WHERE body > :least"
    answer = server.ok("run_query", source="whole", sql=sql, params={"least": "note 2"}, explain=True, analyze=True)
    assert re.search(MEASURED.get(name, "(?i)actual.* rows=3"), answer["plan"])
    assert ("hint" in answer) == (name in ("generic", "sqlite", "firebird"))
    before = shop.snapshot()
    assert (
        "only a read"
        in server.fails("refused", "run_query", source="whole", sql="DELETE FROM note", analyze=True)["message"]
    )
    for sql in ("EXPLAIN ANALYZE DELETE FROM note", "ANALYZE DELETE FROM note", "DELETE FROM note"):
        server.fails("refused", "run_query", source="whole", sql=sql)
        server.call("run_query", source="whole", sql=sql, explain=True)
    server.fails("timeout", "run_query", source="brief", sql=ENDLESS, analyze=True)
    assert shop.snapshot() == before


@pytest.mark.parametrize("name", ENGINES)
def test_a_write_is_planned_in_readonly(name, serve_shop):
    shop, server = serve_shop(name)
    before = shop.snapshot()
    for sql in (
        "UPDATE note SET body = 'x' WHERE body > :least",
        "DELETE FROM note WHERE body > :least",
        "INSERT INTO digit SELECT id + 10 FROM note WHERE body > :least",
    ):
        for source in ("whole", "guarded"):
            answer = server.ok("run_query", source=source, sql=sql, params={"least": "note 2"}, explain=True)
            assert "note" in answer["plan"].lower()
            assert ("hint" in answer) == (name in ("generic", "mysql", "mariadb", "duckdb"))
        if name != "firebird":
            assert server.ok("run_query", source="whole", sql=f"EXPLAIN {sql}", params={"least": "note 2"})["rows"]
    server.fails("not_available", "run_query", source="guarded", sql="DELETE FROM api_key", explain=True)
    server.fails("refused", "run_query", source="guarded", sql="DELETE FROM customer WHERE email > 'a'", explain=True)
    server.fails("refused", "run_query", source="whole", sql="DROP TABLE note", explain=True)
    assert shop.snapshot() == before


@pytest.mark.parametrize("name", ENGINES)
def test_no_plan_shows_a_hidden_table_or_a_masked_value(name, serve_shop):
    _, server = serve_shop(name)
    formats = {"postgresql": ["(FORMAT JSON) "], "mysql": ["FORMAT=JSON "], "mariadb": ["FORMAT=JSON "]}
    plans = []
    for sql in (*(f"SELECT * FROM {view.split()[2]}" for view in VIEWS), "SELECT email, total FROM customer, orders"):
        plans += [server.ok("run_query", source="guarded", sql=sql, **{how: True}) for how in ("explain", "analyze")]
        for options in [] if name == "firebird" else ["", *formats.get(name, [])]:
            plans.append(server.ok("run_query", source="guarded", sql=f"EXPLAIN {options}{sql}"))
    assert not re.search(rf"(?i)api_key|{PLANTED}|[<>] ?=? ?2[01]\b|20\.25\D* [<>]", json.dumps(plans))
    own = server.ok("run_query", source="guarded", sql="SELECT email FROM customer WHERE name > 'Bo'", analyze=True)
    assert "***" not in own["plan"]


def test_the_planner_does_write_masked_values_into_plans(serve_shop):
    assert PLANTED in serve_shop("mysql")[1].text(
        "run_query", source="whole", sql="SELECT * FROM matched", explain=True
    )


@pytest.mark.parametrize("name", ["postgresql_12", "postgresql", "postgresql_18", "pgbouncer", "odbc_postgresql"])
def test_text_with_markers_is_planned_and_nothing_stays_prepared(name, serve_shop):
    shop, server = serve_shop(name)
    shop.run(
        "CREATE TABLE event (day date) PARTITION BY RANGE (day)",
        "CREATE TABLE event_1 PARTITION OF event FOR VALUES FROM ('2024-01-01') TO ('2025-01-01')",
        "CREATE TABLE event_2 PARTITION OF event FOR VALUES FROM ('2025-01-01') TO ('2026-01-01')",
    )
    for sql, piece in {
        "SELECT * FROM orders WHERE status = $1 AND id <> $2 LIMIT $3": "$1",
        "UPDATE note SET body = $2 WHERE id = $1": "Update on note",
        "SELECT $4, '$9' FROM note WHERE $7 IS NULL OR id IN ($1,$2)": "IS NULL",
        "SELECT extract($1 FROM day) FROM event WHERE day > date $2 - interval $3": "event_2",
        "SELECT left(body, $1) FROM note WHERE now() > timestamp with time zone $2 GROUP BY left(body, $3)": "note",
    }.items():
        for source in ("whole", "guarded"):
            assert piece in server.ok("run_query", source=source, sql=sql, explain=True)["plan"]
    for explain in ("EXPLAIN", "explain (generic_plan, format json)"):
        assert "id = $1" in server.text("run_query", source="whole", sql=f"{explain} SELECT * FROM note WHERE id = $1")
    server.fails("sql_error", "run_query", source="whole", sql="SELECT nothing FROM note WHERE id = $1", explain=True)
    server.fails("sql_error", "run_query", source="whole", sql="SELECT 1 / 0 FROM note WHERE id = $1", explain=True)
    assert (
        ":name"
        in server.call("run_query", source="whole", sql="SELECT * FROM note WHERE id = $1", analyze=True)["hint"]
    )
    unclear = server.fails("invalid_argument", "run_query", source="whole", sql="SELECT $1 - $2", explain=True)
    assert "$1::" in unclear["hint"]
    left = "SELECT count(*), current_setting('plan_cache_mode') FROM pg_prepared_statements WHERE name ~ '^dbmcp'"
    assert server.ok("run_query", source="whole", sql=left, format="compact")["rows"] == [[0, "auto"]]
    shop.engine.check_others()


@pytest.mark.parametrize(
    ("plan", "shown"),
    [
        ("Seq Scan on t2  (cost=0.00..1.50 rows=3 width=4)", None),
        ("Rows Removed by Join Filter: 12", None),
        ("Filter: ((a = 'own') AND (b > 7.00) AND (c > '7'::numeric))", None),
        ("Filter: (a = 'O'Brien' AND b > -20.25)", "Filter: (a = '***'"),
        ("Filter: (a = 'two\nlines') (rows=1)\nSort", "Filter: (a = '***'\n***\nSort"),
        ("Filter: 5000 < compress(#1, 0x1F)", "Filter: *** < compress(#1, ***)"),
        (
            '"rows": 5, "query_cost": "1.5", "condition": "20.25 > q"',
            '"rows": 5, "query_cost": "1.5", "condition": "*** > q"',
        ),
        ("Filters: cost=5000 AND id=3", "Filters: cost=*** AND id=***"),
    ],
)
def test_values_are_taken_out_of_a_plan_and_its_figures_stay(plan, shown):
    catalog = Catalog(ServerInfo("", ""), [Table("", "v", "view")], Visibility(mask=["t.a"]), str, str)
    statement = planned("SELECT 1 FROM v WHERE a = 'own' AND b > 7", POSTGRESQL)
    view = CallerView(catalog.policy, LOCAL_CALLER, None, None, catalog)
    assert PlanRedactor(statement, [], view).text(plan) == (shown or plan)


def planned(sql, rules, planning=if_explained):
    (statement,) = admit(sql, rules, Mode.READONLY, allow_multi=False, reads_only=True, planning=planning)
    return statement


@pytest.mark.parametrize(
    "explain",
    ["EXPLAIN", "explain verbose", "EXPLAIN (FORMAT JSON, COSTS off)", "EXPLAIN (ANALYZE false)"],
)
def test_an_explain_that_runs_nothing_is_a_read(explain):
    assert planned(f"{explain} WITH a AS (DELETE FROM t RETURNING 1) SELECT * FROM a", POSTGRESQL).verdict.only_planned


@pytest.mark.parametrize(
    "sql",
    [
        *(
            f"EXPLAIN {options} DELETE FROM t"
            for options in ("ANALYSE", "(ANALYZE)", '("analyze")', "(ANALYZE 1)", "(ANALYZE false, ANALYZE)", "(NEW)")
        ),
        "EXPLAIN CREATE TABLE u AS SELECT 1",
        "EXPLAIN UPDATE t SET a = pg_read_file('a')",
        "EXPLAIN EXECUTE plan",
    ],
)
def test_any_other_is_refused(sql):
    with pytest.raises(Refused):
        planned(sql, POSTGRESQL)


@pytest.mark.parametrize(
    ("rules", "write", "query"),
    [
        (MYSQL, "UPDATE IGNORE t SET a = (SELECT 1 FROM u) ORDER BY b LIMIT 1", "SELECT * FROM t ORDER BY b LIMIT 1"),
        (MYSQL, "UPDATE t JOIN u USING (id) SET t.a = 1 WHERE u.b", "SELECT * FROM t JOIN u USING (id) WHERE u.b"),
        (MYSQL, "DELETE t FROM t JOIN u USING (id) WHERE u.b", "SELECT * FROM t JOIN u USING (id) WHERE u.b"),
        (MYSQL, "DELETE FROM t USING t JOIN u ON t.a = u.a", "SELECT * FROM t JOIN u ON t.a = u.a"),
        (MYSQL, "INSERT INTO t (a) SELECT a FROM u ON DUPLICATE KEY UPDATE a = 1", "SELECT a FROM u"),
        (DUCKDB, "DELETE FROM t USING u WHERE t.a = u.a RETURNING a", "SELECT * FROM t, u WHERE t.a = u.a"),
        (
            DUCKDB,
            "WITH u AS (FROM v) UPDATE t SET a = b IS DISTINCT FROM 1 FROM u",
            "WITH u AS (FROM v) SELECT * FROM t, u",
        ),
    ],
)
def test_the_query_that_is_planned_in_the_place_of_a_write(rules, write, query):
    assert planned(write, rules, for_estimate).sql.strip() == query


@pytest.mark.parametrize(
    "sql",
    [
        "EXPLAIN INSERT INTO t VALUES (1)",
        "EXPLAIN /*!ANALYZE*/ DELETE FROM t",
        "EXPLAIN DELETE FROM t WHERE nextval(s)",
    ],
)
def test_a_write_for_which_no_read_stands_is_refused(sql):
    with pytest.raises(Refused):
        planned(sql, MYSQL)
