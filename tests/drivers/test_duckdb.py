import json
import lzma
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from dbmcp.settings.modes import Mode
from tests.support.bare import BareClient
from tests.support.client import DBMCP, environment, run
from tests.support.engine import PLANTED

pytestmark = pytest.mark.engines("duckdb")

READWRITE = ("--mode", "readwrite")
POLICY = ("--deny-tables", "api_key,note_*", "--mask", "customer.email")
VALUES = {
    "170141183460469231731687303715884105727::HUGEINT": "170141183460469231731687303715884105727",
    "18446744073709551615::UBIGINT": "18446744073709551615",
    "12::BIGNUM": 12,
    "1234567890123456789012345678.0123456780::DECIMAL(38,10)": "1234567890123456789012345678.0123456780",
    "0.1::FLOAT": 0.1,
    "['nan'::FLOAT, '-inf'::FLOAT, NULL]": ["NaN", "-Infinity", None],
    "'2024-02-29 01:02:03.123456789'::TIMESTAMP_NS": "2024-02-29T01:02:03.123456789",
    "'2024-02-29 01:02:03.5'::TIMESTAMP": "2024-02-29T01:02:03.500000",
    "'2024-02-29 01:02:03+02'::TIMESTAMPTZ": "2024-02-28T23:02:03+00:00",
    "'01:02:03+05:30'::TIMETZ": "01:02:03+05:30",
    "'2024-02-29 01:02:03.123456789+02'::TIMESTAMPTZ_NS": "2024-02-28T23:02:03.123456789+00:00",
    "'24:00'::TIME": "24:00:00",
    "'infinity'::TIMESTAMP": "infinity",
    "'-infinity'::DATE": "-infinity",
    "'0044-03-15 (BC)'::DATE": "0044-03-15 (BC)",
    "INTERVAL 13 MONTH + INTERVAL 90 MINUTE": "1 year 1 month 01:30:00",
    """'{"a": [1, null]}'::JSON""": {"a": [1, None]},
    "'[NaN, 1,]'::JSON": "[NaN, 1,]",
    "{'a': 1}::VARIANT": {"a": 1},
    "{'at': 'infinity'::DATE, 'x y': [1.10], 'j': '[1]'::JSON}": {"at": "infinity", "x y": ["1.10"], "j": [1]},
    "(1, INTERVAL 1 YEAR, NULL)": [1, "1 year", None],
    "MAP {DATE '2024-01-01': [INTERVAL 1 DAY]}": {"2024-01-01": ["1 day"]},
    "MAP {[1]: 'a'}": [{"key": [1], "value": "a"}],
    "array_value(DATE '2024-01-01', NULL)": ["2024-01-01", None],
    "union_value(span := INTERVAL 1 MONTH)": "1 month",
    "{'e': 'b'::ENUM('a', 'b'), 'd': DATE '2024-01-01'}": {"e": "b", "d": "2024-01-01"},
    "'\\x00\\xFF'::BLOB": {"base64": "AP8=", "bytes": 2},
    "'00000000-0000-0000-0000-000000000001'::UUID": "00000000-0000-0000-0000-000000000001",
    "'POINT(1 2)'::GEOMETRY": "POINT (1 2)",
    "[]": [],
    "NULL": None,
}


def test_values_are_exact_in_any_zone_and_locale(shop, session):
    server = session("--conn", shop.conn, *READWRITE, env={"TZ": "Asia/Kathmandu", "LC_ALL": "th_TH.UTF-8"})
    for sql, expected in VALUES.items():
        assert server.rows(f"SELECT {sql}") == [[expected]], sql
        assert server.rows(f"SELECT {sql} WHERE 1 = :one", one=1) == [[expected]], sql
    written = server.ok(
        "run_statement", sql="DELETE FROM note WHERE id < :id RETURNING INTERVAL 13 MONTH AS span", params={"id": 3}
    )
    assert (written["rowsAffected"], written["rows"]) == (2, [{"span": "1 year 1 month"}] * 2)
    digits = "0.12345678901234567890123"
    assert f"[{digits}]" in server.text("run_query", sql=f"SELECT '[{digits}]'::JSON AS j")


def test_columns_keep_their_names_types_and_order_when_they_are_cast(serve):
    sql = "SELECT n, DATE '2024-01-01' + n AS n FROM digit WHERE n > {} ORDER BY 2 DESC -- the end"
    for answer in (
        serve().ok("run_query", sql=sql.format(7)),
        serve().ok("run_query", sql=sql.format(":n"), params={"n": 7}),
    ):
        assert answer["columns"] == [{"name": "n", "type": "integer"}, {"name": "n_2", "type": "date"}]
        assert answer["rows"] == [{"n": 9, "n_2": "2024-01-10"}, {"n": 8, "n_2": "2024-01-09"}]


def test_parameters(serve):
    assert serve().rows("SELECT DATE '2024-01-02' > :day, list_sum(:items)", day="2024-01-01", items=[1, 2]) == [
        [True, 3]
    ]
    assert serve().rows("SELECT {'a':n}, [1, 2, 3][2:n], twice: n * :by FROM digit WHERE n = 3", by=2) == [
        [{"a": 3}, [2, 3], 6]
    ]


def test_a_vast_result_streams_with_casts_and_parameters(serve):
    sql = "SELECT make_timestamp(range) FROM range(1_000_000_000_000) WHERE range >= {}"
    assert serve().ok("run_query", sql=sql.format(1))["truncated"]
    assert serve().ok("run_query", sql=sql.format(":n"), params={"n": 1})["truncated"]


@pytest.mark.parametrize(
    "sql",
    [
        "FROM note",
        "FROM note SELECT id LIMIT 1",
        "WITH n AS (FROM note) FROM n",
        "TABLE note",
        "SUMMARIZE orders",
        "SUMMARIZE SELECT total FROM orders",
        "DESCRIBE orders",
        "DESC FROM orders",
        "SELECT column_name FROM (DESCRIBE orders)",
        "SHOW ALL TABLES",
        "PIVOT orders ON status USING sum(total) GROUP BY customer_id",
        "UNPIVOT customer ON name, country INTO NAME field VALUE text",
        "PRAGMA table_info('orders')",
        "PRAGMA database_size",
        "EXPLAIN ANALYZE FROM note",
        "SELECT * EXCLUDE (id) REPLACE (upper(body) AS body) FROM note",
        "SELECT $$; DROP TABLE note$$, E'\\'; DROP TABLE note' /* a /* b */ ; */",
        "SELECT body FROM note WHERE body GLOB ('n*')",
        "FROM duckdb_tables()",
    ],
)
def test_the_dialects_reads_run(serve, sql):
    assert serve().ok("run_query", sql=sql)["rowCount"] > 0


def test_nothing_beyond_the_database_is_reached_short_of_full(serve, tmp_path):
    (tmp_path / "a.csv").write_text(f"a\n{PLANTED}\n")
    for sql in (
        f"FROM read_csv('{tmp_path}/a.csv')",
        f"FROM '{tmp_path}/a.csv'",
        f'FROM "{tmp_path}/a.csv"',
        f"SUMMARIZE '{tmp_path}/a.csv'",
        f"FROM glob('{tmp_path}/*')",
        f"INSERT INTO note SELECT 9, a FROM '{tmp_path}/a.csv'",
        f"COPY note TO '{tmp_path}/b.csv'",
        f"ATTACH '{tmp_path}/b.duckdb'",
        f"EXPORT DATABASE '{tmp_path}/b'",
        "FROM query('SELECT 1')",
        "FROM query_table('note')",
        f"FROM read_single_csv_file('{tmp_path}/a.csv')",
        "FROM checkpoint()",
        "FROM duckdb_secrets()",
        "SET threads = 1",
        "PRAGMA enable_profiling",
        "LOAD json",
    ):
        serve(*READWRITE).fails("refused", "run_statement", sql=sql)
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]
    settings = "enable_external_access autoload_known_extensions python_enable_replacements lock_configuration"
    assert serve(*READWRITE).rows(f"SELECT {', '.join(f'current_setting({name!r})' for name in settings.split())}") == [
        [False, False, False, True]
    ]


def test_updating_extensions_is_no_row_change():
    from dbmcp.drivers.duckdb.rules import RULES
    from dbmcp.sql.statements import read_statements

    statements = read_statements("UPDATE EXTENSIONS; UPDATE EXTENSIONS (json); UPDATE extensions SET a = 1", RULES)
    assert [str(each.verdict.needs) for each in statements] == ["full", "full", "readwrite"]


def test_a_policy_closes_the_other_ways_to_a_table(engine, session):
    shop = engine.shop()
    shop.run("CREATE TABLE note_old AS FROM api_key")
    server = session("--conn", shop.conn, *POLICY)
    for sql in (
        "FROM 'api_key'",
        "FROM $$api_key$$",
        "FROM 'note'\n'_old'",
        f"FROM {shop.name}.api_key",
        f"FROM {shop.name}.main.api_key",
        "SUMMARIZE customer",
        "FROM (SUMMARIZE 'api_key')",
        'WITH "show" AS (SELECT 1) FROM (SHOW TABLES)',
        "PIVOT api_key ON secret",
        "PIVOT 'api_key' ON secret",
        "UNPIVOT customer ON COLUMNS('e.*')",
        "FROM histogram(api_key, secret)",
        "FROM histogram_values('customer', email)",
        "FROM query_table('api_key')",
        "FROM duckdb_tables()",
        "FROM duckdb_tables",
        "FROM system.main.duckdb_columns",
        "FROM pragma_storage_info('customer')",
        "PRAGMA storage_info('customer')",
        "SELECT c FROM customer c",
        "SELECT #3 FROM customer",
        "SELECT email.upper() FROM customer",
        "SELECT COLUMNS('em.*') FROM customer",
        "SELECT * LIKE 'em%' FROM customer",
    ):
        assert server.call("run_query", sql=sql).get("error") in ("refused", "not_available"), sql
    assert server.rows("FROM customer WHERE id = 1") == [[1, "Ada", "***", "NO"]]


def test_full_reaches_files_and_keeps_its_state(engine, session, tmp_path):
    server = session("--conn", f"duckdb:///{tmp_path}/new.db", "--mode", "full")
    for sql in (
        f"COPY (SELECT 7 AS n) TO '{tmp_path}/a.csv'",
        f"CREATE TEMP TABLE loaded AS FROM read_csv('{tmp_path}/a.csv')",
        f"ATTACH '{tmp_path}/other.duckdb'",
        "CREATE TABLE other.copied AS FROM loaded",
        "CHECKPOINT other",
    ):
        server.ok("run_statement", sql=sql)
    assert server.rows("FROM other.copied") == [[7]]
    assert server.ok("db_info")["schemas"] == {"temp": 1, "other": 1}
    assert server.ok("describe_table", table="copied", profile=True)["sampledRows"] == 1


def test_describe(engine, session):
    database = engine.empty_database()
    database.run(
        "CREATE SCHEMA s",
        """CREATE TABLE s.t (mood ENUM('ok', 'it''s'), "a, b" INT DEFAULT 3, twice INT AS ("a, b" * 2), price REAL)""",
        "COMMENT ON COLUMN s.t.mood IS 'How it feels'",
        'CREATE UNIQUE INDEX i ON s.t ("a, b", round(price, 1))',
    )
    described = session("--conn", database.conn).ok("describe_table", table="s.t")
    assert [column["readOnly"] for column in described["columns"]] == [False, False, True, False]
    mood = described["columns"][0]
    assert (mood["type"], mood["values"], mood["comment"]) == ("enum", ["ok", "it's"], "How it feels")
    assert described["indexes"] == [{"name": "i", "columns": ["a, b", "(round(price, 1))"], "unique": True}]


def test_concurrent_reads_and_writes_all_succeed(serve, shop):
    server = serve(*READWRITE)

    def work(number):
        if number % 2:
            return server.rows("SELECT count(*) FROM note")
        return server.ok("run_statement", sql="UPDATE note SET body = body || '+' WHERE id = 1")

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(40)))
    assert shop.run("SELECT body FROM note WHERE id = 1") == [("note 1" + "+" * 20,)]


def test_a_file_that_another_program_holds(shop, session):
    server = session("--conn", shop.conn, "--timeout", "3000")
    hold = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(flush=True); sys.stdin.read()"
    with subprocess.Popen(
        [sys.executable, "-c", hold, shop.conn], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        assert "Another program" in server.fails("unavailable", "list_tables")["message"]
    assert server.rows("SELECT count(*) FROM note") == [[5]]


def test_connect_opens_one_file_in_one_mode_after_another(shop, session, tmp_path):
    server = session("--mode", "full")
    (tmp_path / "a.csv").write_text("a\n1\n")
    for mode in ("full", "readonly", "full", "readwrite"):
        server.ok("connect", connection_string=shop.conn, mode=mode)
        assert server.call("run_query", sql=f"FROM '{tmp_path}/a.csv'").get("error") == (
            None if mode == "full" else "refused"
        )
    server.fails("refused", "connect", connection_string=f"duckdb:///{shop.conn}?temp_directory={tmp_path}")


def test_connection_strings(shop, tmp_path):
    shutil.copy(shop.conn, tmp_path / "plain.db")
    for conn in (tmp_path / "plain.db", "duckdb:///plain.db?threads=1", "DriverID=DuckDB;Database=plain.db"):
        assert json.loads(run("call", "db_info", "--conn", conn, cwd=tmp_path).stdout)["driverId"] == "DuckDB"
    assert "unavailable" in run("call", "db_info", "--conn", tmp_path / "typo.ddb", *READWRITE).stdout
    assert run("--conn", "duckdb:///plain.db?enable_external_access=true").returncode == 2
    assert [path.name for path in tmp_path.iterdir()] == ["plain.db"]


@pytest.mark.engines("duckdb")
def test_a_masked_column_is_not_reached_by_its_place(serve):
    server = serve("--mode", "readwrite", "--mask", "customer.email")
    for sql in (
        "SELECT c FROM (SELECT unnest({'x': 1, 'y': 2}), email, 1 FROM customer) t(a, b, c)",
        "SELECT e FROM (SELECT * FROM (SELECT COLUMNS(*) FROM note) n, customer) t(a, b, c, d, e)",
        "MERGE INTO note USING (SELECT id, email FROM customer) s ON note.id = s.id WHEN MATCHED THEN UPDATE",
        "MERGE INTO note USING (SELECT id + 9 AS id, email FROM customer) s ON false WHEN NOT MATCHED THEN INSERT",
    ):
        server.fails("refused", "run_statement", sql=sql)


def test_a_file_of_version_1_is_read_and_left_as_it_was(session, tmp_path):
    """DuckDB 1.5.6 wrote it: CREATE TABLE note (id INTEGER PRIMARY KEY, day DATE), with one row."""
    file, written = tmp_path / "old.duckdb", lzma.decompress((Path(__file__).parent / "duckdb-1.5.6.xz").read_bytes())
    file.write_bytes(written)
    assert b"v1.5.6" in written[:100]
    for mode in ("readonly", "readwrite"):
        server = session("--conn", file, "--mode", mode)
        assert server.rows("FROM note") == [[1, "2024-02-29"]]
        assert server.ok("describe_table", table="note", profile=True)["primaryKey"] == ["id"]
        assert (file.read_bytes() == written, list(tmp_path.iterdir())) == (True, [file])
    version = "SELECT tags['storage_version'] FROM duckdb_databases() WHERE database_name = 'old'"
    server.ok("run_statement", sql="INSERT INTO note VALUES (2, NULL)")
    assert server.rows(version) == [["v1.0.0+"]]


@pytest.mark.parametrize("conn", ["duckdb:///md:x", "md:x?motherduck_token=hunter22", "jdbc:duckdb:MotherDuck:x"])
def test_motherduck_is_refused_by_name(conn, tmp_path):
    done = run("call", "db_info", "--conn", conn, "--mode", "full", cwd=tmp_path)
    assert (done.returncode, "MotherDuck" in done.stderr, "hunter22" in done.stderr) == (2, True, False)
    assert not list(tmp_path.iterdir())


def test_what_version_2_added(engine, session):
    database = engine.empty_database()
    database.run(
        "CREATE SCHEMA s; CREATE SCHEMA s.main; CREATE TABLE s.main.t AS SELECT 'x' AS secret; CREATE SEQUENCE q",
        "CREATE TABLE t (a INT); CREATE TABLE log (a INT)",
        "CREATE TRIGGER logging AFTER INSERT ON t FOR EACH STATEMENT DELETE FROM log",
    )
    server = session("--conn", database.conn, *READWRITE)
    described = server.ok("describe_table", table="main.t")
    assert [column["name"] for column in described["columns"]] == ["a"]
    assert [trigger["name"] for trigger in described["triggers"]] == ["logging"]
    assert server.ok("db_info")["schemas"] == {"main": 2, "s.main": 1}
    assert server.rows("FROM s.main.t") == [["x"]]
    writing = "WITH added AS (INSERT INTO log VALUES (:n) RETURNING a) SELECT a, INTERVAL 13 MONTH AS span FROM added"
    for sql in (writing.replace(":n", "7"), "SELECT setval('q', 9)"):
        server.fails("refused", "run_query", sql=sql)
    assert server.ok("run_statement", sql=writing, params={"n": 7})["rows"] == [{"a": 7, "span": "1 year 1 month"}]
    assert database.run("FROM log") == [(7,)]
    hiding = session("--conn", database.conn, "--mask", "t.secret")
    for sql in ("SELECT secret FROM s.main.t", "FROM s.main.t"):
        assert '"x"' not in hiding.text("run_query", sql=sql)


def test_a_write_conflict_says_to_try_again(shop):
    from dbmcp.drivers.duckdb.connection import DuckDBConnection
    from dbmcp.drivers.duckdb.opening import Reach

    with closing(DuckDBConnection(Path(shop.conn), Mode.FULL, {}, Reach(), 5000)) as ours, ours.raw.cursor() as other:
        other.execute("BEGIN; UPDATE note SET body = 'theirs'")
        with ours.transaction(read_only=False, timeout_ms=5000), pytest.raises(Exception, match="onflict") as raised:
            ours.fetch("UPDATE note SET body = 'ours'")
        assert "Try again" in ours.translate(raised.value).hint


def test_a_parameter_keeps_its_digits(shop):
    digits = "1234567890.12345678901234567890"
    given = f'{{"sql": "SELECT :n AS n, :all AS m", "params": {{"n": {digits}, "all": [0.10]}}}}'
    with BareClient([*DBMCP, "--conn", shop.conn], environment()) as client:
        request = f'{{"name": "run_query", "arguments": {given}}}'
        client.write(f'{{"jsonrpc": "2.0", "id": 9, "method": "tools/call", "params": {request}}}'.encode())
        assert client.answer(9)["rows"] == [{"n": digits, "m": ["0.10"]}]


def test_a_profile_is_spread_over_a_large_table(engine, session):
    database = engine.empty_database()
    database.run("CREATE TABLE t AS SELECT range AS n FROM range(600000)")
    for policy in ((), ("--deny-tables", "none")):
        answer = session("--conn", database.conn, *policy).ok("describe_table", table="t", profile=True)
        found = answer["columns"][0]["profile"]
        assert (answer["sample"], found["common"]) == ("spread over the table", [])
        assert found["min"] < 10_000 < 590_000 < found["max"]


@pytest.mark.engines("duckdb")
def test_a_pivot_with_parameters_is_told_to_list_its_values(serve):
    for source, weight in (("orders", ":n"), ("(FROM orders WHERE id > :n)", "1")):
        pivot = f"PIVOT {source} ON status {{}} USING sum({weight}) GROUP BY customer_id ORDER BY 1"
        error = serve().fails("sql_error", "run_query", sql=pivot.format(""), params={"n": 1})
        assert "List the values" in error["hint"]
        assert serve().rows(pivot.format("IN ('open')"), n=1) == [[1, None], [2, 1]]
