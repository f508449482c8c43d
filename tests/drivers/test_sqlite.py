import sqlite3
from contextlib import closing

import pytest

from tests.support.engine import PLANTED

pytestmark = pytest.mark.engines("sqlite")


def test_values(serve):
    assert serve().rows("SELECT 9223372036854775807, -9e999, 0.1, x'', ''") == [
        ["9223372036854775807", "-Infinity", 0.1, {"base64": "", "bytes": 0}, ""]
    ]


def test_virtual_tables_can_be_read(engine, session):
    database = engine.empty_database()
    database.run("CREATE VIRTUAL TABLE docs USING fts5(body)", "INSERT INTO docs VALUES ('a red fox')")
    server = session("--conn", database.conn)
    assert server.rows("SELECT body, value FROM docs, json_each('[7]') WHERE docs MATCH 'fox'") == [["a red fox", 7]]
    assert [table["name"] for table in server.ok("list_tables")["tables"]] == ["docs"]


def test_full_keeps_what_was_attached(engine, session):
    server = session("--conn", engine.empty_database().conn, "--mode", "full")
    server.ok("run_statement", sql="ATTACH :file AS other", params={"file": engine.shop().conn})
    server.ok("run_statement", sql="VACUUM")
    assert server.rows("SELECT count(*) FROM other.note") == [[5]]
    assert server.ok("db_info")["schemas"] == {"other": 8}


def test_joins_are_inferred_where_no_key_is_declared(engine, session):
    database = engine.empty_database()
    database.run(
        "CREATE TABLE companies (id INTEGER PRIMARY KEY, name TEXT)",
        "CREATE TABLE dim_region (region_code TEXT, label TEXT)",
        "CREATE TABLE Invoice (id INTEGER PRIMARY KEY, billingCompanyId INTEGER, region_code TEXT, company_no TEXT)",
    )
    database.run("CREATE TABLE SKUs (code TEXT)")
    server = session("--conn", database.conn)
    assert [table["name"] for table in server.ok("search_schema", query="sku")["tables"]] == ["main.SKUs"]
    found = server.ok("search_schema", query="invoices per company and region")
    assert found["joins"] == []
    assert found["inferredJoins"] == [
        "Invoice.billingCompanyId = companies.id",
        "Invoice.region_code = dim_region.region_code",
    ]


def test_the_policy_follows_sqlite(serve):
    server = serve("--mask", "customer.email,product.id", "--deny-tables", "api_key")
    for sql in (
        "SELECT * FROM 'api_key'",
        "SELECT * FROM [API_KEY]",
        "SELECT 1 WHERE (1, 1, 'x') IN api_key",
        "SELECT 1 WHERE (1, 'Ada', 'x', 'NO') IN customer",
        "SELECT upper(c.'email') FROM customer c",
        "SELECT upper('c'.'email') FROM customer c",
        "SELECT email AS e FROM customer WHERE e LIKE 'p%'",
        'SELECT upper("email:1") FROM (SELECT * FROM customer a, customer b)',
        "SELECT rowid FROM product",
        "WITH a AS (SELECT upper(email) AS v) SELECT (SELECT v FROM a) FROM customer",
        "WITH a AS (SELECT upper(body) FROM note), note AS (SELECT email AS body FROM customer) SELECT * FROM a",
        "SELECT id, email FROM customer ORDER BY +2",
        "SELECT (SELECT upper(email) FROM (SELECT (SELECT body AS email FROM note))) FROM customer",
        "WITH a(v, w, x, y, z) AS (SELECT * FROM note, customer), note AS (SELECT 1) SELECT y FROM a",
        "SELECT (WITH a AS (SELECT email AS u) SELECT (SELECT u FROM a) FROM customer) FROM (SELECT 1 AS email)",
        "WITH a AS (SELECT * FROM big_order), big_order AS (SELECT 1) SELECT (SELECT id || '' FROM a) FROM product",
        "SELECT id, 0 AS email FROM customer ORDER BY +email",
        "SELECT id, email FROM customer ORDER BY likely(2)",
        "SELECT id FROM customer NATURAL JOIN (SELECT (z.email) FROM (SELECT 'x' AS email) z)",
        'SELECT upper(column1) FROM (SELECT email AS "true" FROM customer)',
        "SELECT p.rowid FROM product p",
        "SELECT 1 AS rowid FROM product WHERE rowid = 1",
        "SELECT * FROM pragma_table_info('api_key')",
        "PRAGMA table_info(api_key)",
    ):
        assert server.call("run_query", sql=sql).get("error") in ("refused", "not_available"), sql
    text = server.text("run_query", sql="SELECT * FROM orders JOIN customer USING (id) ORDER BY random()")
    assert ('"email":"***"' in text, PLANTED in text) == (True, False)


BOTH_CLIENTS = pytest.mark.parametrize("client", ["{}", "Driver=SQLite3;Database={}"], ids=["native", "odbc"])


@BOTH_CLIENTS
def test_a_latin_1_byte_in_the_catalog_is_replaced(engine, session, client):
    database = engine.empty_database()
    database.run(
        "CREATE TABLE plain (id INTEGER PRIMARY KEY, city TEXT DEFAULT 'Orl~ans' /* ~ */ CHECK (city <> '~'))",
        "CREATE TABLE [caf~] (id INTEGER DEFAULT 1 REFERENCES plain)",
        "CREATE TABLE person (id INTEGER, [pr~nom] TEXT)",
        "CREATE INDEX [by_pr~nom] ON person ([pr~nom])",
        "CREATE VIEW [v~] AS SELECT id FROM [caf~]",
        "INSERT INTO person VALUES (1, 'Ada'), (2, 'Bo')",
    )
    latin_1 = [f"{column} = replace({column}, '~', CAST(x'e9' AS TEXT))" for column in ("name", "tbl_name", "sql")]
    database.run("PRAGMA writable_schema = ON", f"UPDATE sqlite_master SET {', '.join(latin_1)}")
    server = session("--conn", client.format(database.conn))
    names = [table["name"] for table in server.ok("list_tables")["tables"]]
    assert names == ["caf\ufffd", "person", "plain", "v\ufffd"]
    described = [server.text("describe_table", table=name) for name in names]
    for text, part in zip(described, ('"default":"1"', "by_pr\ufffdnom", "Orl\ufffdans", '"name":"id"'), strict=True):
        assert part in text
    assert server.ok("search_schema", query="city")["tables"]
    found = server.ok("run_query", sql="SELECT * FROM person WHERE id > :n ORDER BY id DESC", params={"n": 0})
    assert [list(row.values()) for row in found["rows"]] == [[2, "Bo"], [1, "Ada"]]
    assert client != "{}" or found["columns"][1]["name"] == "pr\ufffdnom"
    assert server.ok("describe_table", table="person", profile=True)["sampledRows"] == 2


def test_an_applications_own_collation_stops_only_what_compares_by_it(engine, session):
    database = engine.empty_database()
    with closing(sqlite3.connect(database.conn)) as application:
        application.create_collation("backwards", lambda a, b: (a < b) - (a > b))
        application.executescript(
            "CREATE TABLE t (id INTEGER PRIMARY KEY, name TEXT COLLATE backwards, more TEXT);"
            "CREATE INDEX i ON t (name); INSERT INTO t (name) VALUES ('a'), ('b'), ('c')"
        )
    server = session("--conn", database.conn, "--mode", "full")
    assert server.rows("SELECT count(*) FROM t") == [[3]]
    assert server.rows("SELECT id FROM t WHERE name = 'b' COLLATE BINARY") == [[2]]
    for tool, sql in (
        ("run_query", "SELECT id FROM t WHERE name = 'b'"),
        ("run_query", "SELECT 'a' < 'b' COLLATE backwards"),
        ("run_statement", "INSERT INTO t (name) VALUES ('d')"),
    ):
        assert "no such collation sequence: backwards" in server.fails("sql_error", tool, sql=sql)["message"]
    assert server.ok("describe_table", table="t", profile=True)["sampledRows"] == 3


@BOTH_CLIENTS
def test_a_profile_is_spread_over_a_large_table(engine, session, client):
    database = engine.empty_database()
    numbers = "WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s LIMIT 60000) SELECT n, n, n % 6 FROM s"
    tables = {"dense": "", "outlier": "", "clustered": "WITHOUT ROWID"}
    for name, kind in tables.items():
        database.run(f"CREATE TABLE {name} (id INTEGER PRIMARY KEY, n INT, cycle INT) {kind}")
        database.run(f"INSERT INTO {name} {numbers}")
    database.run("INSERT INTO outlier VALUES (9e15, 1, 1)")
    server = session("--conn", client.format(database.conn), "--deny-tables", "none")
    for name in tables:
        answer = server.ok("describe_table", table=name, profile=True)
        _, n, cycle = (column["profile"] for column in answer["columns"])
        assert (answer["sample"], n["common"], cycle["distinct"]) == ("spread over the table", [], 6), name
        assert n["min"] < 1000 < 59_000 < n["max"]
    masking = session("--conn", client.format(database.conn), "--mask", "dense.id")
    assert masking.ok("describe_table", table="dense", profile=True)["sampledRows"] > 9000


def test_the_catalogs_version_follows_the_schema_alone(engine):
    from dbmcp.settings.modes import Mode
    from dbmcp.sources.registry import driver_for, target_for

    database = engine.empty_database()
    driver = driver_for(target_for(database.conn), trusted=True)

    def version_after(statement):
        database.run(statement)
        with closing(driver.connect(Mode.READONLY, 1000)) as connection, connection.reading(1000):
            return connection.catalog_version(names_only=False)

    first = version_after("CREATE TABLE t (a)")
    assert version_after("INSERT INTO t VALUES (1)") == first
    assert version_after("ALTER TABLE t RENAME a TO b") != first
