import pytest

from dbmcp.drivers.mssql.rules import RULES as MSSQL
from dbmcp.drivers.mysql.rules import RULES as MYSQL
from dbmcp.errors import Refused
from dbmcp.settings.modes import Mode
from dbmcp.sql.statements import admit
from dbmcp.sql.vouched import Vouched
from tests.support.engine import PLANTED

ROUTINES = {
    "postgresql": [
        "CREATE PROCEDURE report_count(c text, INOUT n int) LANGUAGE sql"
        " AS $$ SELECT count(*)::int FROM customer WHERE country = c $$",
        "CREATE PROCEDURE report_purge() LANGUAGE sql AS $$ DELETE FROM api_key $$",
        "CREATE PROCEDURE other() LANGUAGE sql AS $$ SELECT 1 $$",
        "CREATE FUNCTION report_mails() RETURNS bigint LANGUAGE sql"
        " AS $$ SELECT count(DISTINCT email) FROM customer $$",
        "CREATE FUNCTION mail() RETURNS text LANGUAGE sql AS $$ SELECT min(email) FROM customer $$",
        "CREATE FUNCTION report_drop() RETURNS int LANGUAGE sql AS $$ DELETE FROM api_key; SELECT 1 $$",
    ],
    "mariadb": [
        "CREATE PROCEDURE report_count(c text, m int) SELECT count(*) AS n FROM customer WHERE country = c",
        "CREATE PROCEDURE report_purge() DELETE FROM api_key",
        "CREATE PROCEDURE other() SELECT 1",
        "CREATE FUNCTION report_mails() RETURNS int READS SQL DATA RETURN (SELECT count(DISTINCT email) FROM customer)",
        "CREATE FUNCTION mail() RETURNS text READS SQL DATA RETURN (SELECT min(email) FROM customer)",
        "CREATE FUNCTION report_drop() RETURNS int DETERMINISTIC BEGIN DELETE FROM api_key; RETURN 1; END",
    ],
}
POLICY = ("--mask", "customer.email", "--deny-tables", "api_key")

pytestmark = pytest.mark.engines("postgresql", "mariadb")


@pytest.fixture
def database(engine):
    database = engine.shop()
    database.run(*ROUTINES[engine.name])
    return database


def test_readonly_calls_them_under_the_lock(database, session):
    server = session("--conn", database.conn, "--allow-routines", "report_*", *POLICY)
    assert server.rows("CALL report_count(:c, NULL)", c="NO") == [[2]]
    assert server.rows("SELECT report_mails() AS n") == [[3]]
    assert "read-only" in server.fails("refused", "run_query", sql="CALL report_purge()")["message"]
    assert database.run("SELECT count(*) FROM api_key") == [(1,)]
    assert "full" in server.fails("refused", "run_query", sql="CALL other()")["message"]
    for sql in ("SELECT mail()", "CALL report_count(mail(), 0)", "CALL report_count((SELECT email FROM customer), 0)"):
        assert PLANTED not in str(server.fails("refused", "run_query", sql=sql))
    privileged = "load_file" if database.engine.name == "mariadb" else "pg_read_file"
    server.fails("refused", "run_query", sql=f"CALL report_count({privileged}('x'), 0)")


def test_readwrite_lets_them_write(database, session):
    schema = "public" if database.engine.name == "postgresql" else database.name
    server = session("--conn", database.conn, "--mode", "readwrite", "--allow-routines", f"{schema}.report_*", *POLICY)
    server.fails("refused", "run_statement", sql="CALL report_purge()", dry_run=True)
    server.fails("refused", "run_statement", sql="CALL other()")
    for sql in ("CALL report_purge()", f"CALL {schema}.report_purge()", "SELECT report_drop()"):
        database.refill()
        server.ok("run_statement", sql=sql)
        assert database.run("SELECT count(*) FROM api_key") == [(0,)]


@pytest.mark.engines("firebird")
def test_execute_procedure(engine, session):
    database = engine.shop()
    database.run("CREATE PROCEDURE twice (a INTEGER) RETURNS (n INTEGER) AS BEGIN n = 2 * a; END")
    server = session("--conn", database.conn, "--allow-routines", "twice", env=engine.env)
    assert server.rows("EXECUTE PROCEDURE twice(4)") == server.rows("EXECUTE PROCEDURE twice 4") == [[8]]


@pytest.mark.parametrize(
    ("rules", "glob", "sql", "runs"),
    [
        (MYSQL, "*", "CALL sys.execute_prepared_stmt('DROP TABLE t')", False),
        (MYSQL, "*", "CALL p() /*!, q() */", False),
        (MYSQL, "*", "SELECT load_file('x')", False),
        (MYSQL, "get_lock", "SELECT get_lock('x', 0)", True),
        (MYSQL, "get_lock", "SELECT release_lock('x')", False),
        (MYSQL, "a.p", "CALL b.p()", False),
        (MSSQL, "dbo.report", "EXEC [dbo].Report @year = 2024, @name = N'x'", True),
        (MSSQL, "report", "EXEC report 1 DROP TABLE t", False),
        (MSSQL, "*", "EXEC sp_executesql N'DROP TABLE t'", False),
        (MSSQL, "*", "EXEC ('DROP TABLE t')", False),
        (MSSQL, "*", "EXEC @name", False),
        (MSSQL, "*", "EXEC linked.db.dbo.report", False),
    ],
)
def test_what_a_glob_reaches(rules, glob, sql, runs):
    def judge():
        return admit(
            sql, rules, Mode.READONLY, allow_multi=True, reads_only=True, vouched=Vouched([glob], Mode.READONLY)
        )

    if runs:
        assert judge()[0].verdict.needs is Mode.READONLY
    else:
        with pytest.raises(Refused):
            judge()
