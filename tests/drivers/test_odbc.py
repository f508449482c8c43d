"""ODBC sources on real engines: values, rules, and the calls that serve an engine that is not known."""

from contextlib import closing

import pytest

from dbmcp.plugin import Index, Mode, Query
from dbmcp.sources.registry import driver_for, target_for
from tests.support.engine import PLANTED

ALL = pytest.mark.engines("odbc_sqlite", "odbc_postgresql", "odbc_mariadb")
SQLITE = pytest.mark.engines("odbc_sqlite")
POSTGRESQL = pytest.mark.engines("odbc_postgresql")
MARIADB = pytest.mark.engines("odbc_mariadb")
READWRITE = ("--mode", "readwrite")
BYTES = {"base64": "AP8=", "bytes": 2}


def check_values(server, cases):
    for expression, expected in cases.items():
        assert server.rows(f"SELECT {expression} AS v") == [[expected]], expression


@ALL
def test_text_of_any_script_and_length_comes_back_whole(serve):
    server = serve("--max-bytes", "900000")
    # With only its low byte, U+0127 is a quote.
    check_values(server, {"'😀\u0127 || 1 || \u0127'": "😀\u0127 || 1 || \u0127", "''": "", "NULL": None})
    for text in ("😀é", "a😀" * 20_000):
        assert server.rows("SELECT :text AS v", text=text) == [[text]]


@ALL
def test_a_known_engine_lends_its_own_lock(serve):
    assert serve().ok("db_info")["readOnlyEnforcedBy"] == ["guard", "engine"]


@ALL
def test_odbc_escapes_are_no_way_around_the_guard(serve):
    for sql in ("{call anything()}", "{?= call anything()}"):
        serve().fails("refused", "run_query", sql=sql)


@ALL
def test_returning_gives_rows_and_a_count(serve):
    answer = serve(*READWRITE).ok("run_statement", sql="DELETE FROM note WHERE id > 3 RETURNING id")
    assert (answer["rowsAffected"], answer["rows"]) == (2, [{"id": 4}, {"id": 5}])


@ALL
def test_foreign_keys_hold(serve):
    serve(*READWRITE).fails("sql_error", "run_statement", sql="INSERT INTO orders VALUES (9, 99, 1, 'open')")


@ALL
def test_an_engine_that_is_not_known_is_served_by_odbc_alone(shop):
    from dbmcp.drivers.odbc.source import SourceConnection
    from dbmcp.drivers.odbc_connection import open_connection

    with closing(SourceConnection(open_connection(shop.conn, 10_000), Mode.READONLY)) as connection:
        with connection.reading(10_000):
            tables = {table.name: table for table in connection.tables()}
            details = connection.details(tables["orders"])
        with connection.read(Query.of("DELETE FROM note"), None, 10_000) as result:
            assert list(result.rows) == []
        assert (result.affected, shop.run("SELECT count(*) FROM note")) == (5, [(5,)])
    assert sorted(tables) == ["api_key", "big_order", "customer", "digit", "line", "note", "orders", "product"]
    assert tables["big_order"].type == "view"
    assert [column[:3] for column in tables["customer"].columns[1:3]] == [
        ("name", "varchar(50)", False),
        ("email", "varchar(80)", True),
    ]
    assert tables["line"].primary_key == ["order_id", "product_id"]
    assert sorted((key.columns, key.target, key.on_delete == "CASCADE") for key in tables["line"].foreign_keys) == [
        (["order_id"], tables["orders"].key, True),
        (["product_id"], tables["product"].key, False),
    ]
    assert Index("orders_by_status", ["status"], unique=False) in details.indexes
    assert "open" in details.defaults["status"]


@SQLITE
def test_sqlite_values(serve):
    check_values(serve(), {"9007199254740993": "9007199254740993", "1.5": 1.5, "x'00ff'": BYTES, "'12'": "12"})
    check_values(
        serve(), {"0.1 + 0.2": 0.30000000000000004, "'X''00'''": "X'00'", "'NULL'": "NULL", "1e999": "Infinity"}
    )
    assert serve().rows("VALUES (1), ('007'), ('7'), (2.5), (NULL)") == [[1], ["007"], ["7"], [2.5], [None]]
    twice = serve().ok("run_query", sql="SELECT id, id, count(*) FROM note GROUP BY id ORDER BY id DESC")
    assert twice["rows"][0] == {"id": 5, "id_2": 5, "count(*)": 1}


@SQLITE
def test_sqlite_rules(serve):
    assert serve().rows("SELECT [id] FROM `note` WHERE id = 1") == [[1]]
    assert serve().rows("VALUES (1), (2)") == [[1], [2]]
    delete = "WITH k AS (SELECT 2) DELETE FROM note WHERE id <= (SELECT * FROM k)"
    assert serve(*READWRITE).ok("run_statement", sql=delete, dry_run=True)["rowsAffected"] == 2
    assert serve().rows("PRAGMA table_info(digit)")[0][:2] == [0, "n"]
    serve().fails("refused", "run_query", sql="SELECT load_extension('x')")


@SQLITE
def test_the_sqlite_driver_rewrites_nothing_that_the_guard_has_read(serve):
    answer = serve().ok("run_query", sql="SELECT 1 AS [a;'b], /* it's; ? */ :n AS `{c}`", params={"n": 2})
    assert answer["rows"] == [{"a;'b": 1, "{c}": 2}]
    for sql in ("SELECT `{email}` FROM customer", "SELECT /* ' */ \"'{email}\" FROM customer"):
        assert PLANTED not in serve("--mask", "customer.email").text("run_query", sql=sql)


@pytest.mark.engines("odbc_sqlite", "odbc_postgresql")
def test_an_escape_that_the_driver_would_rewrite_needs_full(serve):
    serve().fails("refused", "run_query", sql="SELECT {fn ucase('a')}")
    assert serve().rows("SELECT '{fn a}'") == [["{fn a}"]]


@SQLITE
def test_a_dry_run_is_rolled_back_though_the_source_turns_transactions_off(shop, session):
    server = session("--conn", f"{shop.conn};NoTXN=1", *READWRITE)
    assert server.ok("run_statement", sql="DELETE FROM note", dry_run=True)["rowsAffected"] == 5
    assert shop.run("SELECT count(*) FROM note") == [(5,)]


@SQLITE
def test_only_full_mode_creates_a_sqlite_file(engine, session, tmp_path):
    conn = f"Driver=SQLite3;Database={tmp_path / 'new.db'}"
    session("--conn", conn).fails("unavailable", "list_tables")
    assert not list(tmp_path.iterdir())
    server = session("--conn", conn, "--mode", "full")
    server.ok("run_statement", sql="CREATE TABLE t (n INTEGER)")
    assert server.rows("SELECT count(*) FROM t") == [[0]]
    server.ok("run_statement", sql="VACUUM")


@POSTGRESQL
def test_postgresql_values(serve):
    check_values(
        serve(),
        {
            "9007199254740993": "9007199254740993",
            "1e40::numeric": "1" + "0" * 40,
            "'NaN'::numeric": "NaN",
            "0.1::float8 + 0.2": 0.30000000000000004,
            "'-infinity'::float8": "-Infinity",
            "1.1::real": 1.1,
            "false": False,
            "'\\x00ff'::bytea": BYTES,
            "'2024-01-02 03:04:05.123456+02'::timestamptz": "2024-01-02T01:04:05.123456+00:00",
            "'2024-01-02 03:04:05'::timestamp": "2024-01-02T03:04:05",
            **{f"'{text}'::{kind}": text for text in ("infinity", "-infinity") for kind in ("date", "timestamptz")},
            "'0044-03-15 BC'::date": "0044-03-15 BC",
            "'12345-01-02 03:04:05'::timestamp": "12345-01-02 03:04:05",
            "'9999-12-31 23:59:59'::timestamp": "9999-12-31T23:59:59",
            "'01:02:03.5'::time": "01:02:03.5",
            "'13 months'::interval": "1 year 1 mon",
        },
    )


@POSTGRESQL
def test_a_date_that_a_write_returns_is_not_misread_in_silence(serve):
    write = "UPDATE note SET body = 'x' WHERE id = 1 RETURNING {} AS due"
    for value in ("'infinity'::date", "'-infinity'::timestamp", "'infinity'::timestamptz"):
        assert "misread due" in serve(*READWRITE).ok("run_statement", sql=write.format(value))["warning"]
    assert "warning" not in serve(*READWRITE).ok("run_statement", sql=write.format("now()"))


@POSTGRESQL
def test_the_hour_that_a_clock_change_repeats_keeps_its_offset(engine, session):
    database = engine.empty_database()
    database.run(f"ALTER DATABASE {database.name} SET TimeZone = 'Europe/Oslo'")
    hours = "generate_series('2024-10-27 00:30Z'::timestamptz, CAST(:last AS timestamptz), '1 hour')"
    answer = session("--conn", database.conn).ok(
        "run_query", sql=f"SELECT at FROM {hours} at ORDER BY 1 DESC", params={"last": "2024-10-27 01:30Z"}
    )
    assert answer["rows"] == [{"at": "2024-10-27T02:30:00+01:00"}, {"at": "2024-10-27T02:30:00+02:00"}]


@POSTGRESQL
def test_postgresql_rules_and_lock(engine, session):
    shop = engine.shop()
    shop.run("CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM note; SELECT 1'")
    server = session("--conn", shop.conn, *READWRITE, "--allow-multi")
    assert server.rows("SELECT $$a;b$$") == [["a;b"]]
    assert server.rows("SHOW statement_timeout") != [["0"]]
    server.fails("refused", "run_query", sql="SELECT pg_read_file('x')")
    for sql in ("SELECT wipe()", "SELECT 1; SELECT wipe()"):
        assert "read-only" in server.fails("refused", "run_query", sql=sql)["message"]
    moved = server.ok(
        "run_statement", sql="WITH gone AS (DELETE FROM note RETURNING id) SELECT count(*) AS n FROM gone"
    )
    assert (moved["rows"], moved["rowsAffected"]) == ([{"n": 5}], 5)


@POSTGRESQL
def test_a_partition_follows_its_parents_policy(engine, session):
    database = engine.empty_database()
    database.run(
        "CREATE TABLE vault (secret text) PARTITION BY LIST (secret)",
        "CREATE TABLE rest PARTITION OF vault DEFAULT",
        f"INSERT INTO vault VALUES ('{PLANTED}')",
    )
    assert session("--conn", database.conn, "--mask", "vault.secret").rows("SELECT * FROM rest") == [["***"]]


@POSTGRESQL
def test_a_read_goes_on_after_its_connection_is_ended(serve, shop):
    assert serve().rows("SELECT 1") == [[1]]
    others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    shop.run(f"SELECT pg_terminate_backend(pid, 5000) {others}")
    assert serve().rows("SELECT 2") == [[2]]


@POSTGRESQL
def test_a_driver_without_wide_calls(shop, session):
    server = session("--conn", shop.conn.replace("Unicode", "ANSI"))
    assert server.rows("SELECT '😀', name FROM customer WHERE id = 2") == [["😀", "Björn"]]
    assert server.ok("describe_table", table="orders")["primaryKey"] == ["id"]


@MARIADB
def test_mariadb_values(serve):
    check_values(
        serve(),
        {
            "18446744073709551615": "18446744073709551615",
            "1.10": "1.10",
            "0.1e0 + 0.2e0": 0.30000000000000004,
            "x'00ff'": BYTES,
            "CAST('0000-00-00' AS DATETIME)": "0000-00-00 00:00:00",
            "CAST('2024-01-02 03:04:05.123456' AS DATETIME(6))": "2024-01-02T03:04:05.123456",
            "CAST('-838:00:00.5' AS TIME(1))": "-838:00:00.5",
        },
    )


@MARIADB
def test_the_sessions_sql_mode_decides_where_a_string_ends(serve, shop):
    assert serve().rows("SELECT 'a\\'b'") == [["a'b"]]
    target = target_for(f"{shop.conn};INITSTMT=SET sql_mode = NO_BACKSLASH_ESCAPES")
    with closing(driver_for(target, trusted=True).connect(Mode.READONLY, 10_000)) as connection:
        assert not connection.rules.lexicon.backslash_escapes


@MARIADB
def test_a_dry_run_is_refused_on_a_table_without_transactions(engine, session):
    database = engine.empty_database()
    database.run("CREATE TABLE log (n INT) ENGINE = MyISAM")
    server = session("--conn", database.conn, *READWRITE)
    server.fails("refused", "run_statement", sql="INSERT INTO log VALUES (1)", dry_run=True)
    assert database.run("SELECT count(*) FROM log") == [(0,)]


@SQLITE
def test_connect_takes_registered_names(shop, session, tmp_path):
    (tmp_path / "odbc.ini").write_text(f"[shop]\nDriver = SQLite3\n{shop.engine.keys(shop.name)}\n")
    server = session(env={"ODBCINI": str(tmp_path / "odbc.ini")})
    for arguments in (
        {"connection_string": "DSN=shop"},
        {"connection_string": "DriverID=ODBC;DataSource=shop"},
        {"connection_string": f"DriverID=ODBC;ODBCDriver=SQLite3;ODBCAdvanced={shop.engine.keys(shop.name)}"},
        {"driver_id": "ODBC", "options": "DataSource=shop"},
    ):
        assert server.ok("connect", **arguments)["driverId"] == "ODBC"
        assert server.rows("SELECT count(*) FROM note") == [[5]]
    for text in ("Driver=libsqlite3odbc.so", "DSN=other"):
        assert "SQLite3" in server.fails("refused", "connect", connection_string=text)["hint"]


@POSTGRESQL
def test_connect_takes_no_password_from_the_environment(shop, session, tmp_path):
    without, _, password = shop.conn.partition(";PWD=")
    keys = shop.engine.keys(shop.name).replace("Server=", "Servername=").replace("UID", "Username").replace(";", "\n")
    (tmp_path / "odbc.ini").write_text(f"[shop]\nDriver = PostgreSQL Unicode\n{keys.replace('PWD', 'Password')}\n")
    server = session(env={"PGPASSWORD": password, "ODBCINI": str(tmp_path / "odbc.ini")})
    assert "password" in server.fails("unavailable", "connect", connection_string=without)["message"]
    server.ok("connect", connection_string="DSN=shop")


@POSTGRESQL
def test_a_password_may_hold_braces_and_semicolons(shop, session):
    shop.run("DROP ROLE IF EXISTS odd", "CREATE ROLE odd LOGIN PASSWORD 'a;b}c{é'")
    conn = shop.conn.partition(";UID=")[0] + ';UID=odd;PWD="a;b}c{é"'
    assert session("--conn", conn).rows("SELECT current_user") == [["odd"]]


@MARIADB
def test_a_tls_key_that_the_driver_would_ignore_is_an_error(shop, session):
    error = session("--conn", f"{shop.conn};sslmode=require").fails("invalid_argument", "db_info")
    assert "sslverify" in error["hint"]


@SQLITE
def test_a_missing_driver_or_manager_says_what_to_do(engine, session, tmp_path):
    assert "SQLite3" in session("--conn", "Driver={No Such Driver}").fails("unavailable", "db_info")["hint"]
    (tmp_path / "pyodbc.py").write_text("raise ImportError('libodbc.so.2: cannot open shared object file')")
    server = session("--conn", "DSN=any", env={"PYTHONPATH": str(tmp_path)})
    assert "apt install unixodbc" in server.fails("unavailable", "db_info")["hint"]
