import pytest

from dbmcp.drivers.mysql.rules import RULES as MYSQL
from dbmcp.drivers.mysql.rules import session_rules
from dbmcp.drivers.postgresql.rules import RULES as POSTGRESQL
from dbmcp.drivers.sqlite.rules import RULES as SQLITE
from dbmcp.errors import InvalidArgument, Refused, SqlError, TooLarge
from dbmcp.sql.statements import read_statements

NEEDS = {
    (POSTGRESQL, "readonly"): [
        "(SELECT 1) UNION (VALUES (2))",
        "TABLE note",
        "SHOW work_mem",
        "EXPLAIN (ANALYZE, FORMAT JSON) WITH a AS (SELECT 1) SELECT * FROM a",
        "WITH RECURSIVE t(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM t) CYCLE n SET seen USING path SELECT * FROM t",
        "SELECT $x$; DELETE$x$, E'\\'; DELETE', 1 /* /* */ ; DELETE */",
        "SELECT n.update, 1 AS \"into\", substring(body FROM 1 FOR 2), currval('s'), set_config FROM note n",
    ],
    (POSTGRESQL, "readwrite"): [
        "WITH gone AS (DELETE FROM note RETURNING *) SELECT * FROM gone",
        "WITH a AS MATERIALIZED (WITH b AS (SELECT 1) INSERT INTO note SELECT 1 RETURNING 1) TABLE a",
        "EXPLAIN ANALYZE VERBOSE UPDATE note SET body = ''",
        "SELECT * FROM note FOR NO KEY UPDATE SKIP LOCKED",
        "SELECT pg_catalog.NextVal ('s')",
        "INSERT INTO http (id) VALUES (1)",
        "DELETE FROM pg_search_documents WHERE id IN (SELECT 1 FROM pg_class)",
        "INSERT INTO note VALUES (1) ON CONFLICT (id) DO UPDATE SET body = ''",
    ],
    (POSTGRESQL, "full"): [
        "WITH a AS (SELECT 1) SELECT * INTO b FROM a",
        "EXPLAIN ANALYZE CREATE TABLE b AS SELECT 1",
        "EXPLAIN ANALYZE EXECUTE plan",
        "SELECT 1 AS as INTO made",
        "UPDATE ONLY (pg_catalog.pg_settings) SET setting = '1MB'",
        "SELECT n.as INTO made FROM n",
        "UPDATE pg_settings SET setting = 'replica' WHERE name = 'session_replication_role'",
        "COPY note TO '/tmp/note'",
        "DO $$ BEGIN DELETE FROM note; END $$",
        "SELECT U&\"\\0070g_read_file\"('x')",
        "SELECT ('x'::text).pg_read_file",
        "SELECT pg_advisory_lock/**/(1)",
        "UPDATE note SET body = dblink_exec('', '')",
        "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; SELECT 2; END",
    ],
    (MYSQL, "readonly"): [
        "SELECT 1 # ; DELETE FROM note",
        "SELECT /*!40001 SQL_NO_CACHE */ replace(body, 'a', 'b') FROM note",
        "DESCRIBE shop.note",
        "EXPLAIN FORMAT=JSON SELECT 1",
        "SHOW CREATE TABLE note",
    ],
    (MYSQL, "readwrite"): ["/*!DELETE*/ FROM note", "SELECT * FROM note LOCK IN SHARE MODE", "SELECT NEXT VALUE FOR s"],
    (MYSQL, "full"): [
        "SELECT 1 INTO @x",
        "SELECT 1.e1INTO OUTFILE 'x'",
        "/*!99999 SELECT 1 */ DROP TABLE note",
        "SELECT /*+ SET_VAR(max_execution_time=0) */ 1",
        "SELECT `load_file`('x')",
        "CREATE TRIGGER t BEFORE INSERT ON note FOR EACH ROW BEGIN IF 1 THEN SET @a = 1; END IF; SET @b = 2; END",
    ],
    (SQLITE, "readonly"): ["PRAGMA main.table_info(note)", "pragma user_version;", "EXPLAIN QUERY PLAN SELECT [a;b]"],
    (SQLITE, "readwrite"): [
        "INSERT OR REPLACE INTO note VALUES (1, '')",
        "WITH a AS (SELECT 1) REPLACE INTO note SELECT 1, 2",
    ],
    (SQLITE, "full"): [
        "PRAGMA journal_mode(WAL)",
        "PRAGMA optimize",
        "VACUUM INTO 'copy.db'",
        "CREATE TRIGGER t AFTER INSERT ON note BEGIN SELECT CASE 1 WHEN 1 THEN 2 END; DELETE FROM digit; END;",
    ],
}


@pytest.mark.parametrize(("rules", "mode", "sql"), [(*key, sql) for key, cases in NEEDS.items() for sql in cases])
def test_one_statement_needs(rules, mode, sql):
    assert [str(statement.verdict.needs) for statement in read_statements(sql, rules)] == [mode]


@pytest.mark.parametrize(
    ("rules", "sql"),
    [
        (POSTGRESQL, "SELECT '\\'; SELECT '--'"),
        (POSTGRESQL, "SELECT 1 -- a\r; SELECT 2"),
        (POSTGRESQL, "SELECT a$b$; SELECT a$b$"),
        (POSTGRESQL, "CREATE TABLE a (; SELECT 2"),
        (POSTGRESQL, "CREATE RULE r AS ON INSERT TO a DO (DELETE FROM b; DELETE FROM c); SELECT 2"),
        (MYSQL, "SELECT 1 --\u00a0; SELECT 2"),
        (session_rules("NO_BACKSLASH_ESCAPES", True), "SELECT '\\'; SELECT '#'"),
        (session_rules("ANSI_QUOTES", True), 'SELECT "\\"; SELECT "#"'),
        (SQLITE, "SELECT 1 /* /* */; SELECT 2 -- */"),
        (SQLITE, "CREATE TRIGGER t AFTER INSERT ON note BEGIN SELECT 1; END; SELECT 2"),
    ],
)
def test_a_second_statement_is_seen(rules, sql):
    assert len(read_statements(sql, rules)) == 2


@pytest.mark.parametrize(
    ("error", "sql"),
    [
        *((Refused, sql) for sql in ("BEGIN", "start transaction", "SELECT 1; COMMIT", "SAVEPOINT a", "END")),
        (InvalidArgument, " ; -- nothing"),
        (InvalidArgument, "SELECT '\0'"),
        (SqlError, "SELECT 'open"),
        pytest.param(TooLarge, "SELECT " + "(" * 101 + "1" + ")" * 101, id="deep"),
        pytest.param(TooLarge, "SELECT '" + "é" * 500_000 + "'", id="long"),
    ],
)
def test_text_that_is_never_sent(error, sql):
    with pytest.raises(error):
        read_statements(sql, POSTGRESQL)


def test_only_placeholders_are_bound():
    sql = "SELECT ':a', a[:n], a[1:n], x::int, :a::int /* :b */ FROM t WHERE y IN (:ids) AND z LIKE '%' || :a -- :c"
    query = read_statements(sql, POSTGRESQL)[0].bind({"a": "v", "ids": [1, 2]})
    assert query.text(lambda slot: f"${slot + 1}") == (
        "SELECT ':a', a[:n], a[1:n], x::int, $1::int /* :b */ FROM t WHERE y IN ($2, $3) AND z LIKE '%' || $1"
    )
    assert query.values == ["v", 1, 2]
