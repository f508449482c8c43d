import json
from contextlib import closing

import pytest

from dbmcp.plugin import InvalidArgument, Refused
from dbmcp.sources.registry import driver_for, target_for
from tests.engines.firebird import PASSWORD
from tests.support.client import eventually
from tests.support.engine import PLANTED

ON_SERVER = pytest.mark.engines("firebird")
READWRITE = ("--mode", "readwrite", "--max-bytes", "900000")
POLICY = ("--mode", "readwrite", "--deny-tables", "api_key", "--mask", "customer.email")
DIALECT = {
    "SELECT FIRST 1 SKIP 1 id FROM note ORDER BY id": [[2]],
    "SELECT FIRST (1) id FROM note ORDER BY id": [[1]],
    "SELECT FIRST :one SKIP :one id FROM note ORDER BY id": [[2]],
    "SELECT SKIP 4 id FROM note ORDER BY id": [[5]],
    "SELECT id FROM note ORDER BY id ROWS 2 TO 3": [[2], [3]],
    "SELECT id FROM note ORDER BY id ROWS :one": [[1]],
    "SELECT id FROM note ORDER BY id OFFSET :one ROWS FETCH FIRST :one ROWS ONLY": [[2]],
    "SELECT id FROM customer WHERE name CONTAINING 'DA' AND name NOT STARTING WITH 'B'": [[1]],
    "SELECT q'{it's; ok}' FROM rdb$database": [["it's; ok"]],
    "SELECT 1 -- a\r + 1\n FROM rdb$database": [[2]],
}


def driver(text, trusted=True):
    return driver_for(target_for(text), trusted=trusted)


@pytest.mark.parametrize(
    ("text", "host", "port", "database"),
    [
        ("firebird://app:pw@db:3051//data/x.fdb", "db", 3051, "/data/x.fdb"),
        ("firebird://app:pw@db/data/x.fdb", "db", None, "/data/x.fdb"),
        ("firebird+fdb://app:pw@db/employee?charset=win1252", "db", None, "employee"),
        ("firebird+firebird://app:pw@db/C:/data/x.fdb", "db", None, "C:/data/x.fdb"),
        ("firebird://app:pw@//data/x.fdb", "", None, "/data/x.fdb"),
        ("jdbc:firebirdsql://db:3051/employee?user=app&password=pw&encoding=UTF8&soTimeout=1", "db", 3051, "employee"),
        ("jdbc:firebirdsql:db/3051:/data/x.fdb?user=app&password=pw", "db", 3051, "/data/x.fdb"),
        ("jdbc:firebird:embedded:/data/x.fdb?user=app&password=pw", "", None, "/data/x.fdb"),
        ("DriverID=FB;Protocol=TCPIP;Server=db;Database=C:\\x.fdb;User_Name=app;Password=pw", "db", None, "C:\\x.fdb"),
        ("DriverID=IB;Database=db/3051:C:\\x.gdb;User_Name=app;Password=pw;RoleName=r", "db", 3051, "C:\\x.gdb"),
        ("DriverID=FB;Database=inet://[::1]:3051/employee;User_Name=app;Password=pw", "::1", 3051, "employee"),
    ],
)
def test_connection_strings(text, host, port, database):
    found = driver(text)
    target = found.target
    assert (found.id, target.host, target.port, target.database) == ("FB", host, port, database)
    assert (target.user, target.password) == ("app", "pw")
    assert "pw" not in found.redacted()


def test_options_are_passed_on_or_refused():
    for options in ("ssl=true", "wirecrypt=perhaps", "dialect=1", "nonsense=1"):
        with pytest.raises(InvalidArgument):
            driver(f"firebird://db/employee?{options}")
    with pytest.raises(Refused):
        driver("firebird://db/employee?fb_client_library=code.so", trusted=False)


@ON_SERVER
def test_values(serve):
    for expression, expected in {
        "9223372036854775807": "9223372036854775807",
        "CAST(-1.1 AS NUMERIC(18, 4))": "-1.1000",
        "CAST(1.1 AS FLOAT)": 1.1,
        "0.1e0 + 0.2e0": 0.30000000000000004,
        "TRUE": True,
        "DATE '0001-01-01'": "0001-01-01",
        "TIME '01:02:03.4567'": "01:02:03.456700",
        "TIMESTAMP '2024-01-02 03:04:05'": "2024-01-02T03:04:05",
        "CAST('é😀' AS CHAR(3))": "é😀 ",
        "x'00ff'": {"base64": "AP8=", "bytes": 2},
        "CAST(x'ff' AS VARCHAR(1) CHARACTER SET NONE)": {"base64": "/w==", "bytes": 1},
        "CAST('é' AS BLOB SUB_TYPE TEXT CHARACTER SET WIN1252)": "é",
        "CAST(x'00ff' AS BLOB)": {"base64": "AP8=", "bytes": 2},
    }.items():
        assert serve().rows(f"SELECT {expression} FROM rdb$database") == [[expected]], expression


@ON_SERVER
def test_a_parameter_keeps_its_own_type(serve):
    server = serve()
    assert server.rows("SELECT id FROM note WHERE id = :id", id=1.5) == []
    assert server.rows("SELECT id FROM orders WHERE total < :most", most=10.504) == [[1]]
    assert server.rows("SELECT count(*) FROM customer WHERE country LIKE :like", like="%NO%") == [[2]]
    values = {"a": "", "b": None, "c": True, "d": 2**40, "e": 1e300, "f": "😀"}
    assert server.rows("SELECT :a, :b, :c, :d, :e, :f FROM rdb$database", **values) == [list(values.values())]
    same = "SELECT 1 FROM rdb$database WHERE TIMESTAMP '2024-01-02 03:04:05.1234' = :at"
    assert server.rows(same, at="2024-01-02T03:04:05.123400") == [[1]]


@ON_SERVER
@pytest.mark.parametrize("arguments", [(), POLICY])
def test_the_dialects_reads_run(serve, arguments):
    for sql, expected in DIALECT.items():
        assert serve(*arguments).rows(sql, one=1) == expected, sql


@ON_SERVER
def test_the_dialect_opens_no_way_past_a_policy(serve):
    for sql in (
        "SELECT FIRST 1 * FROM api_key",
        'SELECT * FROM "API_KEY "',
        "SELECT FIRST ((SELECT count(*) FROM api_key)) id FROM note",
        "SELECT id FROM customer WHERE email CONTAINING 'p'",
        "SELECT id FROM customer WHERE 'p' STARTING WITH email",
        'SELECT "EMAIL " FROM customer',
        'SELECT upper(c."EMAIL ") FROM customer c',
        'SELECT upper(e) FROM (SELECT email AS "E " FROM customer) t',
        "SELECT mon$sql_text FROM mon$statements",
    ):
        answer = serve(*POLICY).call("run_query", sql=sql)
        assert answer.get("error") in ("refused", "not_available") or answer["rows"][0] == {"EMAIL": "***"}, sql
    error = serve(*POLICY).fails("sql_error", "run_statement", sql="UPDATE customer SET id = 1")
    assert "PRIMARY" in error["message"]
    assert PLANTED not in json.dumps(error)


@ON_SERVER
def test_what_needs_a_higher_mode(serve):
    for sql in (
        "SELECT gen_id(g, 1) FROM rdb$database",
        "SELECT NEXT VALUE FOR g FROM rdb$database",
        "SELECT * FROM note WITH LOCK",
        "UPDATE OR INSERT INTO note VALUES (1, 'x')",
    ):
        assert "readwrite" in serve().fails("refused", "run_query", sql=sql)["message"]
    for sql in (
        "EXECUTE BLOCK AS BEGIN DELETE FROM note; END",
        "EXECUTE PROCEDURE p",
        "SET GENERATOR g TO 1",
        "SELECT rdb$set_context('USER_SESSION', 'a', 1) FROM rdb$database",
        "DELETE FROM mon$attachments WHERE 1 = 0",
        'DELETE FROM "MON$ATTACHMENTS" WHERE 1 = 0',
    ):
        assert "full" in serve(*READWRITE).fails("refused", "run_statement", sql=sql)["message"]


@ON_SERVER
def test_a_long_decimal_is_written_with_all_its_digits(serve, shop):
    long = "123456789012345678.91"
    serve(*READWRITE).ok("run_statement", sql="UPDATE note SET body = :n WHERE id = 1", params=f'{{"n": {long}}}')
    assert shop.run("SELECT body FROM note WHERE id = 1") == [(long,)]


@ON_SERVER
def test_every_kind_of_write_is_counted(serve):
    for sql, count, rows in (
        ("MERGE INTO note USING digit ON id = n WHEN MATCHED THEN UPDATE SET body = 'x'", 5, None),
        ("UPDATE OR INSERT INTO note VALUES (1, 'y') MATCHING (id)", 1, None),
        ("INSERT INTO note VALUES (9, 'z') RETURNING id", 1, [{"ID": 9}]),
        ("DELETE FROM note WHERE id = 99 RETURNING id", 0, []),
    ):
        answer = serve(*READWRITE).ok("run_statement", sql=sql)
        assert (answer["rowsAffected"], answer.get("rows")) == (count, rows), sql
    upsert = serve(*READWRITE).ok("run_statement", sql="UPDATE OR INSERT INTO note VALUES (2, 'y')", dry_run=True)
    assert upsert["rowsAffected"] == 1


@ON_SERVER
def test_full_mode_and_the_catalog(engine, session):
    server = session("--conn", engine.shop().conn, "--mode", "full", "--max-bytes", "900000")
    for sql in (
        "CREATE DOMAIN positive AS INTEGER DEFAULT 1 NOT NULL CHECK (VALUE > 0)",
        'CREATE TABLE "Doc" (id INTEGER GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY, n positive,'
        " twice COMPUTED BY (n * 2), body BLOB SUB_TYPE TEXT, price NUMERIC(9, 3))",
        "COMMENT ON TABLE \"Doc\" IS 'Papers'",
        'CREATE INDEX by_half ON "Doc" COMPUTED BY (n / 2)',
        'CREATE TRIGGER noted FOR "Doc" AFTER UPDATE OR DELETE AS DECLARE n INTEGER;'
        " BEGIN n = 1; DELETE FROM note WHERE id = :n; END;",
    ):
        server.ok("run_statement", sql=sql)
    server.ok("run_statement", sql='INSERT INTO "Doc" (body) VALUES (:body)', params={"body": "é" * 100_000})
    assert server.rows('SELECT body FROM "Doc"') == [["é" * 100_000]]
    block = server.ok("run_statement", sql="EXECUTE BLOCK RETURNS (n INTEGER) AS BEGIN n = 7; SUSPEND; END")
    assert block["rows"] == [{"N": 7}]
    table = server.ok("describe_table", table="doc")
    assert [(column["type"], column["nullable"], column["readOnly"]) for column in table["columns"]] == [
        ("integer", False, True),
        ("integer", False, False),
        ("bigint", True, True),
        ("blob sub_type text", True, False),
        ("numeric", True, False),
    ]
    assert (table["comment"], table["checks"], table["columns"][1]["default"]) == ("Papers", ["N > 0"], "1")
    assert table["indexes"] == [{"name": "BY_HALF", "columns": ["(n / 2)"], "unique": False}]
    trial = server.ok("run_statement", sql='DELETE FROM "Doc"', dry_run=True)
    assert trial["alsoAffects"] == [{"table": "NOTE", "via": "trigger NOTED", "rows": 1}]


@ON_SERVER
def test_the_lock_stops_a_procedure_that_writes(engine, session):
    shop = engine.shop()
    shop.run(
        "CREATE PROCEDURE wipe RETURNS (n INTEGER) AS BEGIN IN AUTONOMOUS TRANSACTION DO DELETE FROM note; SUSPEND; END"
    )
    session("--conn", shop.conn).fails("refused", "run_query", sql="SELECT * FROM wipe")
    assert shop.run("SELECT count(*) FROM note") == [(5,)]


@ON_SERVER
def test_a_lock_wait_ends_in_a_time_out(serve, shop):
    server = serve("--mode", "readwrite", "--timeout", "1500")
    eventually(lambda: "rows" in server.call("run_query", sql="SELECT 1 FROM note"))
    with closing(shop.engine.connect(shop.name)) as other:
        other.execute_immediate("UPDATE note SET body = 'held'")
        server.fails("timeout", "run_statement", sql="DELETE FROM note")
    assert shop.run("SELECT count(*) FROM note") == [(5,)]


@ON_SERVER
def test_a_read_goes_on_after_its_connection_is_ended(serve, shop):
    assert serve().rows("SELECT count(*) FROM note") == [[5]]
    shop.run("DELETE FROM mon$attachments WHERE mon$attachment_id <> current_connection AND mon$system_flag = 0")
    assert serve().rows("SELECT count(*) FROM note") == [[5]]


@ON_SERVER
def test_connect_takes_no_password_from_the_environment(shop, session):
    server = session(env={"ISC_USER": "sysdba", "ISC_PASSWORD": PASSWORD})
    for login in ("sysdba@", ""):
        server.fails("unavailable", "connect", connection_string=shop.conn.replace(f"sysdba:{PASSWORD}@", login))
    server.ok("connect", connection_string=f"{shop.conn}?wirecrypt=required&charset=win1252")
    assert server.rows("SELECT name FROM customer WHERE name = :name", name="Björn") == [["Björn"]]
    # The server requires encryption, so this fails only if the option reaches the client library.
    server.fails("unavailable", "connect", connection_string=f"{shop.conn}?wirecrypt=disabled")


@ON_SERVER
def test_a_file_is_opened_without_a_server_and_left_free(engine, session):
    database = engine.empty_database()
    path = engine.path(database.name)
    server = session("--conn", path, env=engine.own_env)
    assert server.ok("list_tables")["tables"] == []
    assert database.run("SELECT 1 FROM rdb$database") == [(1,)]


@ON_SERVER
def test_text_with_no_character_set_is_not_written_until_one_is_named(engine, session):
    engine.embedded(f"""
        CREATE DATABASE '{engine.path("legacy")}';
        CREATE TABLE person (id INTEGER, name VARCHAR(20), memo BLOB SUB_TYPE TEXT, city VARCHAR(9) CHARACTER SET UTF8);
        CREATE VIEW known (called) AS SELECT name FROM person;
        SET TERM ^;
        CREATE PROCEDURE rename_all (n VARCHAR(20)) AS BEGIN UPDATE person SET name = :n; END^
        SET TERM ;^
        COMMIT;
        INSERT INTO person (id, name) VALUES (1, x'4DFC6C6C6572');
        COMMIT;
    """)
    server = session("--conn", engine.url("legacy"), "--mode", "full")
    for sql in ("SELECT name FROM person", "SELECT id FROM person WHERE name = 'Müller'"):
        assert "CharacterSet" in server.ok("run_query", sql=sql)["warning"], sql
    for sql in (
        "UPDATE person SET name = 'Möller'",
        "UPDATE person SET memo = :name",
        "UPDATE known SET called = q'{it's \"ö\"}'",
        "INSERT INTO person VALUES (2, :name, NULL, NULL)",
        "DELETE FROM \"PERSON\" WHERE name <> 'Müller'",
        "EXECUTE PROCEDURE rename_all(:name)",
        "CREATE TABLE other (name VARCHAR(9) DEFAULT 'ö')",
    ):
        assert "CharacterSet" in server.fails("refused", "run_statement", sql=sql, params={"name": "Möller"})["hint"]
    for sql in (
        "UPDATE person SET city = 'Köln'",
        "INSERT INTO person (id, name) VALUES (2, 'Miller') /* für Müller */",
        "COMMENT ON TABLE person IS 'Bürger'",
    ):
        server.ok("run_statement", sql=sql)
    assert "warning" not in server.ok("run_query", sql="SELECT id FROM person WHERE city = 'Köln'")

    named = session("--conn", f"{engine.url('legacy')}?CharacterSet=WIN1252", "--mode", "readwrite")
    named.ok("run_statement", sql="UPDATE person SET name = :name WHERE name = 'Müller'", params={"name": "Möller"})
    stored = "SELECT name, octet_length(name), city FROM person WHERE id = 1"
    assert named.rows(stored) == [["Möller", 6, "Köln"]]


@ON_SERVER
def test_numbers_are_bound_in_a_dialect_1_database(engine, session):
    engine.embedded(f"""
        SET SQL DIALECT 1;
        CREATE DATABASE '{engine.path("dialect1")}';
        CREATE TABLE item (id INTEGER, price NUMERIC(15, 2), rate NUMERIC(9, 2));
        COMMIT;
    """)
    server = session("--conn", engine.url("dialect1"), "--mode", "readwrite")
    server.ok("run_statement", sql="INSERT INTO item VALUES (2, :price, :rate)", params={"price": 1.5, "rate": 0.1})
    assert server.rows("SELECT id FROM item WHERE price = :price AND rate = :rate", price=1.5, rate=0.1) == [[2]]
    assert server.rows("SELECT id FROM item WHERE id = :id", id=1.5) == []
    assert server.rows("SELECT 1-:a, :b FROM item", a=-0.25, b=2**60 + 1) == [["1.25", str(2**60 + 1)]]
