"""ClickHouse on chDB. No server was run: the tests of HTTP have a stand-in in front of the same engine."""

import json

import pytest

from dbmcp.drivers.clickhouse.rules import RULES
from dbmcp.plugin import Mode, Refused
from dbmcp.sql.statements import read_statements
from tests.support.client import Session, run
from tests.support.engine import PLANTED

SCHEMA = [
    "CREATE TABLE visit (id UInt32, day Date, name String, email String, tags Array(String),"
    " domain String MATERIALIZED upper(email), INDEX by_name name TYPE bloom_filter)"
    " ENGINE = MergeTree PARTITION BY toYYYYMM(day) ORDER BY (day, id)",
    "CREATE TABLE copy (id UInt32, contact String) ENGINE = MergeTree ORDER BY id",
    "CREATE MATERIALIZED VIEW copying TO copy AS SELECT id, email AS contact FROM visit",
    "CREATE TABLE every AS visit ENGINE = Merge('default', '^visit$')",
    "CREATE VIEW shout AS SELECT upper(name) AS loud, email AS name FROM visit",
    "CREATE TABLE secret (token String) ENGINE = MergeTree ORDER BY token",
    "CREATE TABLE price (id UInt8, amount Decimal(10, 2)) ENGINE = MergeTree ORDER BY id",
    f"INSERT INTO visit VALUES (1, '2024-01-01', 'Ada', '{PLANTED}', ['a']), (1, '2024-01-01', 'Bo', '{PLANTED}', [])",
    f"INSERT INTO secret VALUES ('{PLANTED}')",
]
VALUES = {
    "toDateTime64('2024-01-01 01:02:03.123456789', 9, 'Asia/Tokyo')": "2024-01-01T01:02:03.123456789+09:00",
    "toDateTime(1729992600, 'Europe/Oslo')": "2024-10-27T02:30:00+01:00",  # The second half past two of that night.
    "toDate32('1900-01-01')": "1900-01-01",
    "toDecimal256('123456789012345678901234567890.10', 4)": "123456789012345678901234567890.1000",
    "toUInt256('115792089237316195423570985008687907853269984665640564039457584007913129639935')": str(2**256 - 1),
    "toFloat32(0.1)": 0.1,
    "[nan, -inf]": ["NaN", "-Infinity"],
    "'a\\tb\\n\\\\N\\'é'": "a\tb\n\\N'é",
    "unhex('ff00')": {"base64": "/wA=", "bytes": 2},
    "['NULL', NULL, '],\\'']": ["NULL", None, "],'"],
    "map('a', [toDecimal32(1.5, 2)])": {"a": ["1.50"]},
    "map('a', 1, 'a', 2)": [["a", 1], ["a", 2]],
    "CAST((1, [true]), 'Tuple(a Int8, `b c` Array(Bool))')": {"a": 1, "b c": [True]},
    """CAST('{"a": {"b": "x\\\\n"}}', 'JSON')""": {"a": {"b": "x\n"}},
    "toLowCardinality(CAST(NULL, 'Nullable(String)'))": None,
    "CAST('b', 'Enum8(\\'a,\\' = 1, \\'b\\' = 2)')": "b",
    "toIPv6('::1')": "::1",
    "toUUID('00000000-0000-0000-0000-000000000001')": "00000000-0000-0000-0000-000000000001",
    "CAST([(1.5, 2)], 'Ring')": [[1.5, 2]],
}


@pytest.fixture(scope="module")
def visits(engine_named):
    database = engine_named("clickhouse").empty_database()
    database.run(*SCHEMA)
    return database


@pytest.fixture(scope="module")
def server(visits):
    with Session("--conn", visits.conn, "--mode", "readwrite") as started:
        yield started


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM file('a.csv')",
        "SELECT file('a.txt')",
        "SELECT * FROM `url`('http://example.invalid')",
        "SELECT 1 // '\n, file('a') -- '",
        "SELECT 1 AS `a\\``, file('a') -- `",
        "SELECT * FROM s3Cluster('c', 'a')",
        "SELECT * FROM remote('db', t)",
        "DESCRIBE executable('a', 'TSV', 'a String')",
        "SELECT 1 INTO OUTFILE 'a'",
        "INSERT INTO t FROM INFILE 'a'",
        "INSERT INTO FUNCTION null('a Int8') VALUES (1)",
        "INSERT INTO t FORMAT TSV 1\n\nDROP TABLE t",
        "SELECT 1 PARALLEL WITH DROP TABLE t",
        "SELECT 1 FROM t SETTINGS max_threads = 1, additional_result_filter = 'a'",
        "ALTER TABLE t DELETE WHERE 1",
    ],
)
def test_what_reaches_further_needs_full(sql):
    assert read_statements(sql, RULES)[0].verdict.needs is Mode.FULL


@pytest.mark.parametrize("sql", ["SELECT `\\x66ile`('a')", "SELECT $1$ ' $1$ -- '", "SELECT \u2018 ' \u2019 -- '"])
def test_quotes_that_the_guard_could_misread_are_refused(sql):
    with pytest.raises(Refused, match="two ways"):
        read_statements(sql, RULES)


def test_values_are_exact(server):
    (row,) = server.rows(f"SELECT {', '.join(VALUES)}")
    assert dict(zip(VALUES, row, strict=True)) == VALUES


def test_its_own_ways_to_read_run(server):
    for sql in (
        "SELECT name FROM visit PREWHERE id = 1 LIMIT 1 BY id SETTINGS max_threads = 1, join_algorithm = 'hash'",
        "SELECT tag FROM visit ARRAY JOIN tags AS tag FORMAT JSONEachRow",
        "WITH 2 AS two SELECT number * two, $$it's$$ FROM numbers(3) // a comment",
        "SELECT * EXCEPT (email) FROM visit WHERE name IN ('/etc', 'Ada') # another",
        "SELECT name FROM system.tables",
        "SHOW CREATE TABLE visit",
        "DESCRIBE TABLE visit",
        "EXISTS TABLE visit",
        "EXPLAIN PIPELINE SELECT 1",
        "EXPLAIN indexes = 1 SELECT * FROM visit",
    ):
        assert server.ok("run_query", sql=sql)["rowCount"], sql
    totals = server.ok("run_query", sql="SELECT name, count() FROM visit GROUP BY name WITH TOTALS")
    assert (totals["rowCount"], totals["messages"]) == (2, ["Totals: , 2"])
    assert server.rows("SELECT 1-:a, :b, :c", a=-1, b=[1, 2], c=2**70) == [[2, [1, 2], str(2**70)]]


def test_a_table_shows_its_sort_and_partition_keys_and_a_plan_their_use(server):
    visit = server.ok("describe_table", table="visit")
    assert (visit["sortKey"], visit["partitionKey"], visit["primaryKey"]) == ("day, id", "toYYYYMM(day)", [])
    assert [index["name"] for index in visit["indexes"]] == ["by_name"]
    assert "Granules" in server.ok("run_query", sql="SELECT * FROM visit WHERE id = 1", explain=True)["plan"]
    assert server.ok("db_info")["readOnlyEnforcedBy"] == ["guard", "engine"]


def test_writes_are_counted_and_keep_their_digits(server):
    def count(sql, **params):
        return server.ok("run_statement", sql=sql, params=params).get("rowsAffected")

    assert count("INSERT INTO price (id, amount) VALUES (1, :amount), (2, (1 + 1))", amount=0.29) == 2
    assert count("INSERT INTO price SELECT number + 3, :amount FROM numbers(3)", amount=0.29) == 3
    assert count("DELETE FROM default.price WHERE id IN (:ids)", ids=[2, 3, 9]) == 2
    assert server.rows("SELECT amount FROM price") == [["0.29"]] * 3


def test_chdb_takes_no_file_for_a_table(server, tmp_path):
    file = tmp_path / "outside.csv"
    file.write_text(f"{PLANTED}\n")
    for sql in (
        f"SELECT * FROM '{file}'",
        f"SELECT * FROM price, default.`{tmp_path}/*.csv`",
        f"SELECT 'a' IN (`{file}`)",
        f"DESCRIBE `{file}`",
        f"INSERT INTO `{file}` VALUES ('a')",
    ):
        server.fails("refused", "run_statement", sql=sql)
    assert file.read_text() == f"{PLANTED}\n"


def test_a_policy_holds_against_its_own_syntax(visits, session):
    server = session("--conn", visits.conn, "--mask", "visit.email", "--deny-tables", "secret")
    for sql in (
        "SELECT * FROM visit",
        "SELECT domain FROM visit",
        "SELECT * FROM copy",
        "SELECT * FROM copying",
        "SELECT email FROM every",
        "SELECT * FROM shout",
        "SELECT * EXCEPT (name) FROM visit",
    ):
        assert PLANTED not in json.dumps(server.ok("run_query", sql=sql)).lower(), sql
    assert server.rows("SELECT name AS n, count() AS c FROM visit GROUP BY n HAVING c > 0 ORDER BY n")[0] == ["Ada", 1]
    ran = [
        sql
        for sql in (
            "SELECT email AS name FROM visit WHERE name LIKE 'p%'",
            "SELECT email AS name, upper(name) FROM visit",
            "SELECT *, email AS name FROM visit",
            "SELECT name AS other, email AS name FROM visit",
            "SELECT email AS name FROM visit JOIN price ON name > 'a' AND price.id = visit.id",
            "SELECT name FROM visit WHERE name GLOBAL NOT IN ((default.secret))",
            "SELECT upper(e), email AS e FROM visit",
            "SELECT email AS e, (SELECT upper(e)) FROM visit",
            "SELECT email AS name FROM visit ORDER BY lower(name)",
            "SELECT e AS name, upper(name) FROM (SELECT email AS e, name FROM visit)",
            "SELECT contact AS id, upper(id) FROM copy",
            "WITH email AS name SELECT upper(name) FROM visit",
            "WITH (SELECT any(token) FROM secret) AS name SELECT name FROM visit",
            "WITH (SELECT email FROM visit LIMIT 1) AS name SELECT name FROM visit",
            "SELECT COLUMNS('^em') FROM visit",
            "SELECT concat(COLUMNS('^em'), '') FROM visit",
            "SELECT * APPLY (toString) FROM visit",
            "SELECT * REPLACE (email AS name) FROM visit",
            "SELECT toString(tuple(*)) FROM visit",
            "SELECT email.size FROM visit",
            "SELECT `email.size` FROM visit",
            "SELECT name FROM visit ARRAY JOIN [email] AS name",
            "SELECT name FROM visit PREWHERE email > 'a'",
            "SELECT name FROM visit LIMIT 1 BY email",
            "SELECT email FROM visit ORDER BY ALL",
            "SELECT email FROM visit GROUP BY ALL",
            "SELECT name FROM visit WHERE name IN secret",
            "SELECT name FROM visit WHERE name IN (secret)",
            "WITH secret AS s SELECT name FROM visit WHERE name IN s",
            "SELECT name FROM visit WHERE name IN secret AS s",
            "WITH 1 AS secret SELECT * FROM secret",
            "SELECT * FROM merge('default', 'secret')",
            "SELECT * FROM view(SELECT email FROM visit)",
            "SELECT * FROM visit SETTINGS asterisk_include_materialized_columns = 1",
            "SELECT query FROM system.processes",
        )
        if server.call("run_query", sql=sql).get("error") not in ("refused", "not_available")
    ]
    server.fails("sql_error", "run_query", sql="SELECT _partition_value FROM visit")
    assert server.rows("SELECT sum(tags.size0), max(arrayMap(x -> upper(x), tags)) FROM visit") == [[1, ["A"]]]
    assert not ran, "\n".join(ran)


def test_what_shows_or_stores_a_denied_table_s_rows_is_hidden(visits, session):
    server = session("--conn", visits.conn, "--deny-tables", "visit")
    assert sorted(table["name"] for table in server.ok("list_tables")["tables"]) == ["price", "secret"]
    for call in ("in", "notIn", "`in`", "globalNullIn"):
        server.fails("refused", "run_query", sql=f"SELECT {call}(id, copy) FROM price")


@pytest.mark.slow
def test_full_reads_files_and_keeps_its_settings(engine_named, session, tmp_path):
    (tmp_path / "a.csv").write_text("7\n")
    server = session("--conn", engine_named("clickhouse").empty_database().conn, "--mode", "full")
    assert server.ok("run_statement", sql=f"SELECT c1 FROM file('{tmp_path}/a.csv')")["rows"] == [{"c1": 7}]
    server.ok("run_statement", sql="SET max_threads = 3")
    assert server.rows("SELECT getSetting('max_threads')") == [[3]]
    server.ok("run_statement", sql="CREATE FUNCTION twice AS (x) -> x * 2")
    assert "twice" in json.dumps(server.ok("list_tables", type="function"))


@pytest.mark.slow
def test_cancel_stops_a_query_that_has_lifted_its_own_time_limit(visits, session):
    server = session("--conn", visits.conn, "--timeout", "3000")
    server.fails("timeout", "run_query", sql="SELECT max(number) FROM numbers(1e15) SETTINGS max_execution_time = 0")
    assert visits.run("SELECT count() FROM secret") == [(1,)]  # The folder is free only once the query has ended.


def test_a_missing_folder_is_not_created(tmp_path):
    done = run("check", "--conn", f"clickhouse:///?interface=chdb&path={tmp_path}/absent")
    assert ("no chDB database" in done.stdout + done.stderr, list(tmp_path.iterdir())) == (True, [])


@pytest.mark.slow
@pytest.mark.parametrize("profile", [{}, {"readonly": 1}])
def test_over_http_with_a_stand_in(visits, session, profile):
    from tests.support.clickhouse_http import http_interface

    visits.run("SELECT 1")  # Waits for the folder.
    with http_interface(visits.engine.folder / visits.name, **profile) as front:
        url = f"clickhouse://app:secret-91@127.0.0.1:{front.server_port}/default"
        server = session("--conn", url)
        assert server.rows("SELECT 'Code: 1. DB::Exception: a value' AS a") == [["Code: 1. DB::Exception: a value"]]
        sent = next(given for sql, given in front.requests if "a value" in sql)
        assert (sent.get("readonly"), "max_execution_time" in sent) == ((None, False) if profile else ("2", True))
        assert server.ok("db_info")["readOnlyEnforcedBy"] == ["guard", "engine"]
        assert server.rows("SELECT toDateTime('2024-01-01 01:00:00', 'Asia/Tokyo')") == [["2024-01-01T01:00:00+09:00"]]
        assert server.fails("sql_error", "run_query", sql="SELECT 'a' AS fails_late")["message"].startswith("It failed")
        assert "visit" in server.fails("sql_error", "run_query", sql="SELECT * FROM vist")["hint"]
        assert not [sql for sql, _ in front.requests if sql.startswith("KILL")]
        refused = session("--conn", url.replace("secret-91", "wrong-91")).fails("unavailable", "db_info")
        assert "Authentication failed" in refused["message"]


@pytest.mark.slow
def test_an_older_server_s_late_error_is_no_row(visits, session):
    from tests.support.clickhouse_http import http_interface

    visits.run("SELECT 1")
    with http_interface(visits.engine.folder / visits.name, is_old=True) as front:
        server = session("--conn", f"clickhouse://app:secret-91@127.0.0.1:{front.server_port}/default")
        assert server.rows("SELECT 'a' AS a") == [["a"]]
        assert server.fails("sql_error", "run_query", sql="SELECT 'a' AS fails_late")["message"].startswith("It failed")
