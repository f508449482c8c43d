import re
from contextlib import closing
from decimal import Decimal

import pytest

from dbmcp.plugin import InvalidArgument, Mode, Query
from dbmcp.sources.registry import driver_for, target_for
from tests.support.engine import PLANTED, digits

pytestmark = pytest.mark.engines("mariadb", "mysql")
ALSO_THROUGH_ODBC = pytest.mark.engines("mariadb", "mysql", "odbc_mariadb")

VALUES = {
    "CAST(9007199254740993 AS SIGNED)": "9007199254740993",
    "CAST(0.00000001 AS DECIMAL(12,9))": "0.000000010",
    "CAST('2024-03-10 02:30:00.25' AS DATETIME(2))": "2024-03-10T02:30:00.25",
    "CAST('838:59:59' AS TIME)": "838:59:59",
    "1.5e0": 1.5,
    "CAST('a' AS BINARY)": {"base64": "YQ==", "bytes": 1},
    "'🎵'": "🎵",
}


def test_values(serve):
    assert dict(zip(VALUES, serve().rows(f"SELECT {', '.join(VALUES)}")[0], strict=True)) == VALUES


def test_a_function_that_writes_changes_nothing(engine, session):
    shop = engine.shop()
    shop.run("CREATE FUNCTION wipe() RETURNS int DETERMINISTIC BEGIN DELETE FROM note; RETURN 1; END")
    for mode in ("readonly", "full"):
        session("--conn", shop.conn, "--mode", mode).fails("refused", "run_query", sql="SELECT wipe()")
    assert shop.run("SELECT count(*) FROM note") == [(5,)]


def test_a_variable_does_not_outlive_its_call(serve):
    assert serve().rows("SELECT @kept := 5") == [[5]]
    serve().fails("refused", "run_query", sql="SELECT @kept")
    assert serve().rows("SELECT @kept := @kept") == [[None]]


def test_a_statement_s_own_limit_is_not_read_to_its_end(serve):
    sql = f"SELECT d0.n FROM {', '.join(f'digit d{n}' for n in range(10))} LIMIT 9000000000"
    assert serve().ok("run_query", sql=sql, max_rows=3)["truncated"]
    assert serve().rows("SELECT 1") == [[1]]


def test_what_cannot_be_undone_is_refused_before_it_runs(engine, session):
    shop = engine.shop()
    shop.run(
        "CREATE TABLE log (n INTEGER, kind ENUM('a', 'it''s') COMMENT 'What happened') ENGINE=MyISAM",
        "INSERT INTO log VALUES (1, 'a')",
        "CREATE TABLE plan (n INTEGER) ENGINE=MyISAM",
        f"CREATE DATABASE {shop.name}_other",
        f"CREATE TABLE {shop.name}_other.far (n INTEGER) ENGINE=MyISAM",
        "CREATE VIEW recent AS SELECT * FROM log",
        "CREATE TRIGGER logged AFTER DELETE ON note FOR EACH ROW INSERT INTO log VALUES (old.id, 'a')",
    )
    server = session("--conn", shop.conn, "--mode", "full")
    for sql in (
        "DELETE FROM log",
        "DELETE FROM recent",
        "DELETE FROM note",
        "UPDATE digit d JOIN log l ON l.n = d.n SET l.n = 2",
        "UPDATE digit JOIN plan ON plan.n = digit.n SET plan.n = 2",
        f"UPDATE digit d JOIN {shop.name}_other.far f ON f.n = d.n SET f.n = 2",
        f"UPDATE ({shop.name}_other.far f, digit d) SET f.n = 2",
        "UPDATE .log SET n = 2",
        "UPDATE {OJ log LEFT JOIN note ON 1 = 1} SET n = 2",
        "UPDATE /*!99999 digit */ log SET n = 2",
    ):
        for bound in ({"dry_run": True}, {"expect_rows": 99}):
            server.fails("refused", "run_statement", sql=sql, **bound)
    server.fails("refused", "run_statement", sql="DROP TABLE log", expect_rows=99)
    assert server.ok("run_statement", sql="DROP TABLE log", dry_run=True)["tried"] is False
    assert shop.run("SELECT n FROM log") == [(1,)]
    server.ok("run_statement", sql="INSERT INTO digit SELECT n + 10 FROM log", dry_run=True)
    server.ok(
        "run_statement",
        sql="DELETE l.* FROM line l JOIN orders o ON (o.id = l.order_id) AND trim('x' FROM o.status) > ''",
        dry_run=True,
    )
    kind = server.ok("describe_table", table="log")["columns"][1]
    assert (kind["values"], kind["comment"]) == (["a", "it's"], "What happened")


def test_checks_and_a_view_s_definition_without_its_definer(engine, session):
    database = engine.empty_database()
    database.run(
        "CREATE TABLE stay (n int, CONSTRAINT `not one` CHECK (n <> 1), CONSTRAINT positive CHECK (n > 0))",
        "CREATE VIEW `one row` AS SELECT 1 AS n",
    )
    server = session("--conn", database.conn)
    checks = server.ok("describe_table", table="stay")["checks"]
    assert checks == (["`n` <> 1", "`n` > 0"] if engine.name == "mariadb" else ["(`n` <> 1)", "(`n` > 0)"])
    assert server.ok("describe_table", table="one row")["definition"] == "select 1 AS `n`"


def test_the_guard_follows_the_session_s_sql_mode(engine, session):
    server = session("--conn", engine.shop().conn, "--mode", "full")
    sql = "SELECT '\\'; DELETE FROM note -- '"
    assert server.rows(sql) == [["'; DELETE FROM note -- "]]
    server.ok("run_statement", sql="SET sql_mode = 'NO_BACKSLASH_ESCAPES'")
    server.fails("refused", "run_query", sql=sql)
    assert server.rows("SELECT :a", a="\\'") == [["\\'"]]


def test_the_policy_follows_mysql(serve):
    server = serve("--mode", "readwrite", "--mask", "customer.email", "--deny-tables", "api_key")
    for sql, params in (
        ("SELECT /*! upper(email), */ id FROM customer", {}),
        ("SELECT BINARY email FROM customer", {}),
        ("SELECT DISTINCTROW email FROM customer", {}),
        ("SELECT email AS e FROM customer HAVING e LIKE 'p%'", {}),
        ("SELECT id, email FROM customer ORDER BY :n", {"n": 2}),
        ("SELECT @a := email FROM customer", {}),
        ("UPDATE note n JOIN customer c ON c.id = n.id SET n.body = c.email", {}),
        ("REPLACE INTO note SELECT id, email FROM customer", {}),
        ("DELETE k FROM api_key k", {}),
        ("SHOW TABLES", {}),
        ("WITH api_key AS (SELECT 1) SELECT * FROM (WITH a AS (SELECT * FROM api_key) SELECT * FROM a) t", {}),
        ("INSERT INTO note SELECT id, name FROM customer note ON DUPLICATE KEY UPDATE body = note.email", {}),
        ("SELECT upper(e) FROM (SELECT email AS ` e` FROM customer) t", {}),
        ("UPDATE note a, note b, (mysql.db) SET a.body = 'x'", {}),
        ("WITH Note AS (SELECT id, email AS body FROM customer) SELECT * FROM note", {}),
        ("DESCRIBE api_key", {}),
    ):
        assert server.call("run_statement", sql=sql, params=params).get("error") in ("refused", "not_available"), sql
    joined = "SELECT * FROM note RIGHT JOIN customer USING (id) WHERE id = 1"
    assert server.rows(f"SELECT 1, 2, 3, 4, 5 FROM dual WHERE false UNION ALL {joined}")[0][2:] == [
        "***",
        "NO",
        "note 1",
    ]
    assert PLANTED not in str(
        server.fails(
            "sql_error",
            "run_statement",
            sql="UPDATE customer SET email = :e WHERE id = 2",
            params={"e": f"{PLANTED}-1@example.com"},
        )
    )
    for sql in (
        "SELECT 1 FROM dual",
        "UPDATE LOW_PRIORITY IGNORE note SET body = 'x'",
        "INSERT INTO customer (id, name, email) VALUES (1, 'a', 'b') ON DUPLICATE KEY UPDATE email = VALUES(email)",
        "WITH c AS (SELECT * FROM customer) SELECT country AS k, count(*) AS n FROM c GROUP BY k HAVING n > 1",
        'REPLACE INTO note VALUES (1, "it\'s")',
        "DELETE n FROM note n JOIN customer c ON c.id = n.id",
    ):
        server.ok("run_statement", sql=sql)


def test_tls_is_used_or_the_connection_fails(shop, session):
    answer = session("--conn", f"{shop.conn}?ssl-mode=REQUIRED").call("run_query", sql="SHOW STATUS LIKE 'Ssl_cipher'")
    assert answer.get("error") == "unavailable" or answer["rows"][0]["Value"]
    session("--conn", f"{shop.conn}?ssl-mode=VERIFY_IDENTITY").fails("unavailable", "db_info")


def test_tls_is_preferred(engine, serve):
    """Of the two servers, only MySQL has a certificate."""
    assert bool(serve().rows("SHOW STATUS LIKE 'Ssl_cipher'")[0][1]) == (engine.name == "mysql")


def test_an_interrupted_function_is_a_time_out(serve):
    serve("--timeout", "1500").fails("timeout", "run_query", sql="SELECT sleep(60)")


def test_the_server_s_own_settings_and_a_login_with_few_rights(engine, start_engine, session):
    own = start_engine(type(engine), "--init-connect=SET time_zone = '+05:00'")
    shop = own.shop()
    shop.run(
        "CREATE TABLE sized (a INTEGER CHECK (a > 0))",
        "CREATE USER few IDENTIFIED BY 'few-rights'",
        *(f"GRANT SELECT, DELETE ON {table} TO few" for table in ("customer", "orders", "big_order", "digit")),
        "GRANT SELECT (id) ON note TO few",
        "DROP USER IF EXISTS ''@localhost",
        "SET GLOBAL sql_select_limit = 3",
    )
    assert session("--conn", shop.conn).ok("describe_table", table="sized")["checks"]
    server = session("--conn", f"mysql://few:few-rights@127.0.0.1:{own.port}/{shop.name}", "--mode", "readwrite")
    assert [server.rows("SELECT @@time_zone") for _ in range(2)] == [[["+05:00"]]] * 2
    assert [len(server.ok("describe_table", table=name)["columns"]) for name in ("orders", "big_order", "note")] == [
        4,
        2,
        1,
    ]
    reached = server.ok("run_statement", sql="DELETE FROM customer", dry_run=True)["alsoAffects"]
    assert [(each["table"], each["via"]) for each in reached] == [("orders", "ON DELETE CASCADE")]


@ALSO_THROUGH_ODBC
def test_a_procedure_s_results_and_warnings(engine, session):
    database = engine.empty_database()
    database.run(
        "CREATE TABLE reading (level FLOAT)",
        "INSERT INTO reading VALUES (1234567.9), (2), (3)",
        "CREATE PROCEDURE report() BEGIN SELECT level FROM reading; SELECT 'x' AS a, NULL AS b; "
        "SELECT 1 AS none FROM reading WHERE false; SIGNAL SQLSTATE '01000' SET MESSAGE_TEXT = 'Look out'; END",
        "CREATE PROCEDURE broken() BEGIN SELECT 1; SELECT 2; SELECT * FROM absent; END",
    )
    server = session("--conn", database.conn, "--mode", "full", "--max-rows", "2", "--format", "compact")
    answer = server.ok("run_statement", sql="CALL report()")
    assert (answer["rows"], answer["truncated"], answer["messages"]) == ([[1234567.9], [2]], True, ["Look out"])
    assert [more["rows"] for more in answer["moreResults"]] == [[["x", None]], []]
    assert "absent" in server.call("run_statement", sql="CALL broken()")["message"]
    assert "messages" not in server.ok("run_query", sql="SELECT 1")


@ALSO_THROUGH_ODBC
def test_warnings_and_notes_are_messages(serve):
    server = serve("--mode", "full")
    answer = server.ok("run_query", sql="SELECT 'a' + 0, 'b' + 0, 'c' + 0, 'd' + 0", max_rows=1)
    assert [message[-2] for message in answer["messages"]] == list("abcd")
    assert "Truncated incorrect" in answer["warning"]
    assert "messages" not in server.ok("run_query", sql="SELECT 1")
    answer = server.ok("run_statement", sql="DROP TABLE IF EXISTS absent")
    assert ("Unknown table" in answer["messages"][0], "warning" in answer) == (True, False)
    assert "Duplicate" in server.ok("run_statement", sql="INSERT IGNORE INTO note VALUES (1, 'x')")["messages"][0]


@ALSO_THROUGH_ODBC
def test_bits_floats_and_points(engine, session):
    database = engine.empty_database()
    database.run(
        "CREATE TABLE t (id int PRIMARY KEY, b BIT(1), byte BIT(8), f FLOAT, p POINT)",
        "INSERT INTO t VALUES (1, 0, 5, 1234567.9, point(1, 2.5)), (2, 1, 49, 0.1, NULL)",
    )
    server = session("--conn", database.conn)
    assert server.rows("SELECT min(b), max(b), min(byte), max(byte), max(f) FROM t") == [[0, 1, 5, 49, 1234567.9]]
    stored = server.ok("run_query", sql="SELECT byte, f, p FROM t ORDER BY id DESC", format="compact")
    assert (stored["rows"], "warning" in stored) == ([[49, 0.1, None], [5, 1234567.9, "POINT(1 2.5)"]], False)
    unsure = server.ok("run_query", sql="SELECT coalesce(byte) AS c FROM t WHERE id = 1", format="compact")
    assert (unsure["rows"], "5 and 53" in unsure["warning"]) == ([[5]], True)


def test_a_float_says_when_it_has_only_six_digits(shop, serve):
    shop.run("SET GLOBAL max_prepared_stmt_count = 0")
    try:
        answer = serve().ok("run_query", sql="SELECT CAST(1234567.9 AS FLOAT) AS f")
    finally:
        shop.run("SET GLOBAL max_prepared_stmt_count = DEFAULT")
    assert (answer["rows"], "six digits" in answer["messages"][0]) == ([{"f": 1234570}], True)


def test_no_prepared_statement_is_left_on_a_kept_session(serve):
    server = serve("--mode", "full")
    server.rows("SELECT CAST(n AS FLOAT) FROM digit")
    server.fails("sql_error", "run_query", sql="SELECT CAST(1 AS FLOAT), (SELECT n FROM digit)")
    counts = dict(server.rows("SHOW SESSION STATUS LIKE 'Com_stmt_%'"))
    assert int(counts["Com_stmt_prepare"]) == int(counts["Com_stmt_close"]) > 1


@pytest.mark.engines("mysql")
def test_vectors_and_reference_systems(engine, session):
    database = engine.empty_database()
    database.run(
        "CREATE TABLE t (id int PRIMARY KEY, v VECTOR(2), p POINT SRID 4326)",
        "INSERT INTO t VALUES (1, string_to_vector('[2,3.1]'), ST_GeomFromText('POINT(59.9 10.7)', 4326))",
    )
    server = session("--conn", database.conn, "--mode", "readwrite")
    row = {"id": 1, "v": [2, 3.1], "p": "POINT(59.9 10.7)"}
    answer = server.ok("run_query", sql="SELECT * FROM t")
    assert (answer["rows"], answer["messages"]) == ([row], ["p has values in SRID 4326, latitude first."])
    assert [column["type"] for column in answer["columns"]] == ["int", "vector", "geometry"]
    described = server.ok("describe_table", table="t", profile=True)["columns"][1]
    assert (described["type"], described["size"], described["profile"]["distinct"]) == ("vector", 2, 1)
    assert server.ok("run_statement", sql="DELETE FROM t", dry_run=True)["changes"] == [{"before": row, "after": None}]


@ALSO_THROUGH_ODBC
def test_what_is_not_in_force_is_marked(engine, session):
    database = engine.empty_database()
    hidden, off = ("INVISIBLE", "NOT ENFORCED") if engine.name == "mysql" else ("IGNORED", "")
    database.run(
        f"CREATE TABLE t (a int, b int, odd varbinary(2) DEFAULT 0xff, KEY unused (a) {hidden}, KEY used (b), "
        f"CONSTRAINT c1 CHECK (a > 0) {off}, CONSTRAINT c2 CHECK (b > 0))"
    )
    described = session("--conn", database.conn).ok("describe_table", table="t")
    assert {index["name"]: index.get("valid") for index in described["indexes"]} == {"unused": False, "used": None}
    if off:
        assert described["checks"] == [{"definition": "(`a` > 0)", "enforced": False}, "(`b` > 0)"]


@pytest.mark.engines("mariadb")
def test_a_schema_s_comment(engine, session):
    database = engine.empty_database()
    database.run(f"ALTER DATABASE {database.name} COMMENT 'What was sold'", "CREATE TABLE t (n int)")
    assert session("--conn", database.conn).ok("db_info")["schemaComments"] == {database.name: "What was sold"}


def test_a_profile_is_spread_over_a_large_table(engine, session):
    shop = engine.shop()
    number = " + ".join(f"d{place}.n * {10**place}" for place in range(5))
    shop.run(
        f"CREATE TABLE keyed (id int PRIMARY KEY, n int) SELECT {number} AS id, {number} AS n FROM {digits(5)} "
        "WHERE d4.n < 4",
        "CREATE TABLE heap SELECT * FROM keyed ORDER BY id",
        "CREATE TABLE clumped (id bigint PRIMARY KEY) SELECT if(id, id, 1e15) AS id, n FROM keyed",
    )
    for table, options in (("keyed", ()), ("heap", ()), ("clumped", ()), ("keyed", ("--mask", "keyed.id"))):
        answer = session("--conn", shop.conn, *options).ok("describe_table", table=table, profile=True)
        found = answer["columns"][1]["profile"]
        assert (answer["sample"], answer["sampledRows"] > 9000) == ("spread over the table", True)
        assert (found["min"] < 100, found["max"] > 39_900, found["common"]) == (True, True, [])


def test_a_misspelt_name_reloads_the_catalog_only_if_a_name_has_changed(engine, session):
    shop = engine.shop()
    server = session("--conn", shop.conn)
    server.ok("list_tables")
    shop.run("ALTER TABLE note ADD later int")
    server.fails("not_available", "describe_table", table="nothing")
    assert "later" not in server.text("search_schema", query="note")
    shop.run("RENAME TABLE note TO nothing")
    assert "later" in server.text("describe_table", table="nothing")


@pytest.mark.engines("mariadb")
def test_a_framework_s_connection_string(shop, session):
    keys = "serverTimezone=UTC&useUnicode=true&parseTime=True&loc=Local&reconnect=true&encoding=utf8mb4&pool=5"
    keys += "&connection_limit=1&characterEncoding=UTF-8&allowPublicKeyRetrieval=true"
    server = session("--conn", f"{shop.conn.replace('mysql:', 'mysql2:')}?{keys}")
    assert server.rows("SELECT 1") == [[1]]
    assert re.findall(r"Ignoring (\w+)", server.log).count("loc") == 1
    assert set(re.findall(r"Ignoring (\w+)", server.log)) == set(re.findall(r"(\w+)=", keys))


@pytest.mark.engines("mysql")
def test_the_tls_settings_of_other_clients(shop, session):
    """The server's certificate is its own, and does not bear its address."""
    authority = shop.engine.folder / "data" / "ca.pem"
    for keys, failure in {
        "sslaccept=strict": "self.signed",
        f"sslaccept=strict&sslcert={authority}": "mismatch",
        'ssl={"rejectUnauthorized":true}': "self.signed",
        "tls=true&useSSL=false": "self.signed",
        "sslaccept=accept_invalid_certs": None,
        'ssl={"rejectUnauthorized":false,"minVersion":"TLSv1.3"}': None,
        f"ssl={{rejectUnauthorized:true,verifyIdentity:false}}&sslca={authority}": None,
    }.items():
        answer = session("--conn", f"{shop.conn}?{keys}").call("run_query", sql="SHOW STATUS LIKE 'Ssl_cipher'")
        assert re.search(failure, answer["message"]) if failure else answer["rows"][0]["Value"], keys


@pytest.mark.parametrize(
    "keys",
    ['ssl={"ca":"x"}', 'ssl={"rejectUnauthorized":"no"}', "ssl={", "sslaccept=lax", "tls=custom", "sslidentity=a.p12"],
)
def test_a_tls_setting_is_never_ignored(keys):
    with pytest.raises(InvalidArgument, match=r"ssl|tls"):
        driver_for(target_for(f"mysql://app@db/sales?{keys}"), trusted=True)


@ALSO_THROUGH_ODBC
@pytest.mark.parametrize(
    ("number", "text"),
    [
        ("12345678901234567890.123456789012345678901234567890", "12345678901234567890.123456789012345678901234567890"),
        ("0.10", "0.10"),
        ("1E+300", "1e300"),
        ("1E-50", "1e-50"),
    ],
)
def test_a_decimal_is_bound_exactly(shop, number, text):
    driver = driver_for(target_for(shop.conn), trusted=True)
    with closing(driver.connect(Mode.READONLY, 30_000)) as connection:
        assert connection.fetch(Query(["SELECT concat(", ")"], [0], [Decimal(number)]))[0][0] == text
