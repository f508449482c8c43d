"""T-SQL's statements and their verdicts. None of this needs a server."""

import pytest

from dbmcp.access.policy.check import check_policy
from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.visibility import Visibility
from dbmcp.drivers.mssql.rules import EXACT_RULES, RULES
from dbmcp.plugin import Column, Mode, NotAvailable, Refused, ServerInfo, Table
from dbmcp.sql.statements import read_statements

READS = """
SELECT TOP (5) WITH TIES (a + b) AS total FROM t ORDER BY 1;
SELECT TOP 10 PERCENT * FROM dbo.[Order Details] WITH (NOLOCK) -- delete
SELECT [delete], "update", [a]]; drop] FROM t WHERE x = N'exec ''x'''
/* a /* nested */ DELETE FROM t */ SELECT 1
SELECT a FROM t UNION SELECT b FROM u UNION ALL SELECT c FROM v EXCEPT SELECT d FROM w INTERSECT SELECT 1
(SELECT 1) UNION ALL (SELECT 2)
;WITH a AS (SELECT 1 AS n), b (n) AS (SELECT n FROM a) SELECT * FROM b OPTION (MAXRECURSION 10)
WITH XMLNAMESPACES ('urn:a' AS a) SELECT doc.value('(/a:x)[1]', 'int') FROM t
SELECT CASE WHEN a = 1 THEN CASE b WHEN 2 THEN 'x' END ELSE 'y' END AS c FROM t ORDER BY CASE WHEN a = 1 THEN 0 END
SELECT * FROM t ORDER BY a OFFSET 10 ROWS FETCH NEXT 5 ROWS ONLY
SELECT * FROM t ORDER BY a OFFSET :skip ROW FETCH FIRST :take ROW ONLY
SELECT * FROM t INNER MERGE JOIN u ON t.a = u.a OPTION (MERGE UNION, USE HINT ('DISABLE_OPTIMIZER_ROWGOAL'))
SELECT a, SUM(b) FROM t GROUP BY a WITH ROLLUP
SELECT * FROM t FOR SYSTEM_TIME AS OF '2024-01-01' FOR JSON PATH, ROOT('r')
SELECT STUFF((SELECT ',' + a FROM t FOR XML PATH(''), TYPE).value('.', 'nvarchar(max)'), 1, 1, '')
SELECT * FROM OPENJSON(:j) WITH (a int '$.a', b nvarchar(max) '$.b' AS JSON)
SELECT * FROM t CROSS APPLY STRING_SPLIT(t.a, ',') s OUTER APPLY dbo.t.doc.nodes('/a') n (x)
SELECT * FROM t PIVOT (SUM(a) FOR b IN ([x], [y])) p
SELECT @@VERSION, $1.50, \xa35, 0x1F, 1e3, 1.e-2, geography::Point(1, 2, 4326), {fn NOW()}, {d '2024-01-01'}
SELECT sales.dbo.t.a, sales.dbo.t.b FROM sales.dbo.t JOIN sales..u ON sales.dbo.t.a = sales.dbo.u.a
SELECT 1 FROM a JOIN b ON ISNULL(db.dbo.a.id, db.dbo.a.n) = 1 + db.dbo.b.id AND b.n BETWEEN db.dbo.a.n AND 2
SELECT 1 FROM a JOIN b ON b.n IN (1, db.dbo.a.n) WHERE b.n IS DISTINCT FROM db.dbo.a.n
SELECT receive, send, throw, enable, disable, get, move, copy, snapshot, @delete, #update FROM #t
SELECT a AT TIME ZONE 'UTC', IIF(a > 1, 1, 0), TRY_CONVERT(int, b) FROM t TABLESAMPLE (10 PERCENT) REPEATABLE (1)
SELECT name FROM sys.tables WHERE OBJECT_ID(name) > 0
DECLARE @d date = '2024-01-01'; SELECT * FROM t WHERE d > @d;
DECLARE @a int = :a, @b AS int SET @b = CASE WHEN @a = 1 THEN 2 END SELECT @a = max(a) FROM t SELECT @a, @b
SET NOCOUNT ON; SELECT 1
SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED SET DATEFIRST 1; WITH c AS (SELECT 1 AS a) SELECT a FROM c
sp_help
sp_help t
EXEC sp_helptext N'dbo.v';
EXECUTE sys.SP_COLUMNS @table_name = [Order Details], @table_owner = :owner
""".strip().splitlines()

WRITES = """
INSERT INTO t (a) SELECT a FROM u UNION ALL SELECT 1
INSERT t OUTPUT inserted.a VALUES (1), (2)
INSERT INTO t DEFAULT VALUES
WITH c AS (SELECT 1 AS a) INSERT INTO t WITH (TABLOCK) (a) SELECT a FROM c
WITH c AS (SELECT TOP 1 * FROM t) UPDATE c SET a = CASE WHEN b = 1 THEN 2 END
UPDATE TOP (5) x SET a = 1 OUTPUT deleted.a INTO log FROM t x JOIN u ON u.a = x.a
DELETE TOP (5) FROM t OUTPUT deleted.* WHERE a IN (SELECT a FROM u)
DELETE t
WITH CHANGE_TRACKING_CONTEXT (0x01) DELETE t FROM (SELECT 1) materialized (a) (SELECT 1)
MERGE t USING u ON t.a = u.a WHEN MATCHED AND u.b = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET b = u.b;
MERGE INTO t USING u ON t.a = u.a WHEN NOT MATCHED THEN INSERT (a) VALUES (u.a) OUTPUT $action;
INSERT INTO log SELECT * FROM (DELETE t OUTPUT deleted.a) d
SELECT * FROM t WITH (UPDLOCK, ROWLOCK)
SELECT * FROM t (XLOCK)
SELECT * FROM t WITH (TABLOCKX)
SELECT * FROM t HOLDLOCK
SELECT * FROM t WITH (SERIALIZABLE)
SELECT NEXT VALUE FOR s
DECLARE @a int = NEXT VALUE FOR s; SELECT @a
SELECT NEXT\x01VALUE\u3000FOR s
""".strip().splitlines()

FULL = """
DECLARE @a int = 1 DELETE t SELECT @a
DECLARE @a int = 1 COMMIT SELECT @a
DECLARE @a int; SELECT @a SHUTDOWN
DECLARE @a int; EXEC p; SELECT @a
DECLARE @a int; p; SELECT @a
DECLARE @a int; SELECT @a AS a INTO u
DECLARE @a int; WITH c AS (SELECT 1 AS a) DELETE t
DECLARE @a int = (SELECT 1 FROM other.db.dbo.t); SELECT @a
DECLARE @a int; SELECT * FROM OPENQUERY(other, 'SELECT 1')
DECLARE @a int; SET ROWCOUNT 1; SELECT @a
DECLARE @a int; SET QUOTED_IDENTIFIER OFF; SELECT @a
DECLARE @a int = 1eDELETE t SELECT @a
DECLARE c CURSOR FOR SELECT 1
DECLARE @a int
sp_who
dbo.sp_help t
sp_helper t
EXEC sp_help t WITH RESULT SETS NONE
EXEC other.db.sys.sp_help t
EXEC sp_spaceused t, 'true'
show
explain SELECT_1
describe t
[dbo].[remove_all] 1
EXEC sp_executesql N'SELECT 1'
EXECUTE ('DELETE t')
INSERT INTO t EXEC p
SELECT 1 {call p}
SELECT 1 {? = call p}
SELECT * INTO #copy FROM t
SELECT * FROM OPENROWSET(BULK 'a.txt', SINGLE_CLOB) x
SELECT * FROM OPENQUERY(other, 'SELECT 1')
DELETE OPENDATASOURCE('p', 'c').db.dbo.t
SELECT * FROM other.db.dbo.t
SELECT * FROM t JOIN u ON t.a = u.a, [other]...t
SELECT * FROM t JOIN u ON f(1, 2) = 1 JOIN other.db.dbo.t ON 1 = 1
SELECT * FROM t JOIN u ON t.a IN (SELECT a FROM other.db.dbo.t)
SELECT * FROM t output, other.db.dbo.t
SELECT (SELECT 1 FROM (other.db.dbo.t CROSS JOIN u))
UPDATE TOP (1) other.db.dbo.t SET a = 1
SELECT * FROM sys.[fn_get_audit_file]('a', DEFAULT, DEFAULT)
SELECT * FROM sys.dm_os_enumerate_filesystem('a', '*')
WAITFOR DELAY '00:01'
UPDATE STATISTICS t
BULK INSERT t FROM 'a.csv'
TRUNCATE TABLE t
USE master
SET NOCOUNT ON
DBCC CHECKDB
DECLARE @a int = 1; SELECT @a; DELETE t
IF EXISTS (SELECT 1 FROM t) BEGIN DELETE t; END ELSE PRINT 'none'
BEGIN TRY DELETE t; END TRY BEGIN CATCH THROW; END CATCH
CREATE OR ALTER PROC p AS BEGIN TRAN; DELETE t; COMMIT
CREATE TRIGGER g ON t AFTER INSERT, UPDATE AS UPDATE u SET a = 1
CREATE OR ALTER VIEW v AS WITH c AS (SELECT 1 AS a) SELECT a FROM c UNION SELECT 2 WITH CHECK OPTION
CREATE TABLE t (a int REFERENCES u ON DELETE CASCADE)
CREATE INDEX i ON t (a) WITH (ONLINE = ON)
CREATE SCHEMA s CREATE TABLE t (a int) GRANT SELECT ON t TO u
ALTER TABLE t WITH CHECK ADD FOREIGN KEY (a) REFERENCES u (a) ON DELETE SET NULL ON UPDATE CASCADE
ALTER TABLE t DROP COLUMN IF EXISTS a
ALTER TABLE t ALTER COLUMN a DROP MASKED
ALTER TABLE t DISABLE TRIGGER ALL
ALTER DATABASE d SET SINGLE_USER WITH ROLLBACK IMMEDIATE
DROP TABLE IF EXISTS t
GRANT SELECT, INSERT, EXECUTE, CREATE TABLE TO u WITH GRANT OPTION
""".strip().splitlines()


def texts(sql):
    return [sql[each.tokens[0].start : each.tokens[-1].end] for each in read_statements(sql, RULES)]


@pytest.mark.parametrize(
    ("sql", "needs"),
    [
        (sql, needs)
        for needs, group in {Mode.READONLY: READS, Mode.READWRITE: WRITES, Mode.FULL: FULL}.items()
        for sql in group
    ],
)
def test_one_statement_needs_its_mode(sql, needs):
    assert [each.verdict.needs for each in read_statements(sql, RULES)] == [needs]


@pytest.mark.parametrize(
    "first",
    [
        "SELECT 1 ",
        "SELECT 'a'",
        "SELECT a FROM t -- note\r",
        "SELECT CASE WHEN a = 1 THEN 2 END rows ",
        "(SELECT 1)",
        "WITH c AS (SELECT 1 AS a) (SELECT a FROM c)",
        "WITH c AS (SELECT 1 AS a) SELECT a FROM c/**/",
        "INSERT t VALUES (1)",
        "INSERT t SELECT 1 ",
        "UPDATE t SET a = 1\xa0",
        "DELETE t\x02",
        "MERGE t USING u ON a = b WHEN MATCHED THEN DELETE ",
        "CREATE TABLE t (a int)",
        "ALTER TABLE t DROP COLUMN a ",
        "GRANT SELECT ON t TO u ",
        "SET NOCOUNT ON ",
        "sp_help ",
        "EXEC sp_help t ",
    ],
)
def test_a_statement_needs_no_semicolon_before_it(first):
    for second in (
        "SELECT 2",
        "DELETE FROM t",
        "UPDATE t SET a = 1",
        "INSERT t SELECT 1",
        "MERGE t USING u ON a = b WHEN MATCHED THEN DELETE",
        "EXEC p",
        "DROP TABLE t",
        "SET ROWCOUNT 1",
        "WAITFOR DELAY '01:00'",
        "DISABLE TRIGGER g ON t",
        "FETCH NEXT FROM c",
        "IF 1 = 1 DELETE t",
        "SHUTDOWN",
    ):
        if (first, second) != ("SET NOCOUNT ON ", "SELECT 2"):  # A script that only reads is sent whole.
            assert texts(first + second)[1:] == [second]
    for control in ("COMMIT", "ROLLBACK", "BEGIN TRAN", "SAVE TRANSACTION s"):
        with pytest.raises(Refused, match="one transaction"):
            texts(first + control)


def test_a_report_in_capitals_may_be_a_user_s_procedure_where_case_counts():
    needs = [read_statements(sql, EXACT_RULES)[0].verdict.needs for sql in ("EXEC sp_help T", "SP_HELP t")]
    assert needs == [Mode.READONLY, Mode.FULL]


def test_a_number_ends_where_the_server_ends_it():
    for number in ("1", "1.", ".5", "1e1", "$1"):
        assert texts(f"SELECT {number}DELETE t") == [f"SELECT {number}", "DELETE t"]
    for number in ("1e", "1.e", "0x", "\xa3", "\u20ac1"):
        with pytest.raises(Refused, match="two ways"):
            texts(f"SELECT {number}UPDATE t SET a = 1")


def test_what_a_rollback_takes_back():
    def verdict(sql):
        return read_statements(sql, RULES)[0].verdict

    assert all(verdict(sql).undoable for sql in ("DROP TABLE t", "CREATE PROC p AS COMMIT", "SELECT a INTO u FROM t"))
    assert not any(verdict(sql).undoable for sql in ("EXEC p", "INSERT t EXEC p", "IF 1 = 1 COMMIT", "p"))
    assert all(verdict(sql).standalone for sql in ("CREATE DATABASE d", "BACKUP DATABASE d TO DISK = 'a'"))


def test_an_empty_list_is_valid_t_sql():
    query = read_statements("SELECT 1 WHERE a NOT IN (:ids)", RULES)[0].bind({"ids": []})
    assert query.parts == ["SELECT 1 WHERE a NOT IN (SELECT CAST(NULL AS varchar(1)) WHERE 1 = 0)"]


def test_a_script_takes_parameters():
    assert read_statements("DECLARE @a int = :a; SELECT @a", RULES)[0].placeholders == ["a"]


def cleared(sql, rules=RULES):
    tables = [
        Table("dbo", name, columns=[Column(column, "int") for column in columns.split()])
        for name, columns in {"customer": "id name email", "note": "id body", "api_key": "id secret"}.items()
    ]
    tables.append(Table("dbo", "customer_history", columns=tables[0].columns, parents=[tables[0].key]))
    policy = Visibility(deny=["api_*"], mask=["customer.email"])
    catalog = Catalog(ServerInfo("16", "shop", ["dbo"]), tables, policy, str, rules.quote)
    return check_policy(read_statements(sql, rules)[0], catalog)


@pytest.mark.parametrize(
    ("sql", "masked"),
    [
        ("SELECT TOP (5) * FROM [dbo].[Customer] WITH (NOLOCK)", [False, False, True]),
        ("SELECT * FROM customer (NOLOCK)", [False, False, True]),
        ("SELECT c.email FROM shop.dbo.customer c (NOLOCK) ORDER BY id OFFSET 1 ROWS FETCH NEXT 1 ROWS ONLY", [True]),
        ("SELECT e = email, [email ] FROM shop..customer", [True, True]),
        ("SELECT email FROM customer_history", [True]),
        ("SELECT body FROM note WITH (INDEX (i), NOLOCK) WHERE id = :id OPTION (RECOMPILE)", [False]),
        ("SELECT id, body FROM note FOR JSON PATH", [False, False]),
        ("SELECT x.email FROM note n CROSS APPLY (SELECT TOP 1 email FROM customer WHERE id = n.id) x", [True]),
        ("UPDATE customer SET name = 1 OUTPUT deleted.id, inserted.email WHERE id = 1", [False, True]),
        ("UPDATE customer SET email = NULL WHERE id = 1", []),
        ("UPDATE n SET body = c.name FROM note n JOIN customer c ON c.id = n.id", []),
        (RULES.sample.format(rows=5, columns="[id], [email]", table="[dbo].[customer]"), [False, True]),
    ],
)
def test_the_policy_lets_honest_work_through(sql, masked):
    assert [bool(output.masked) for output in cleared(sql).outputs] == masked


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM api_key (NOLOCK)",
        "SELECT * FROM dbo.api_key (INDEX = 1)",
        "SELECT * FROM customer (0)",
        "SELECT * FROM shop..[api_key ]",
        "SELECT * FROM other.dbo.note",
        "SELECT * FROM other.dbo.note (NOLOCK)",
        "SELECT * FROM other.dbo.note ([NOLOCK])",
        "SELECT * FROM sys.objects (NOLOCK)",
        "SELECT * FROM sys.objects (INDEX = 1)",
        "SELECT * FROM sysobjects",
        "SELECT * FROM sysobjects (INDEX (1), NOLOCK)",
        "UPDATE customer SET name = 1 OUTPUT deleted.id, deleted.email INTO note",
        "UPDATE note SET body = 1 OUTPUT deleted.id, deleted.body INTO api_key",
        "UPDATE note SET body = 1 OUTPUT deleted.id, deleted.body INTO other.dbo.note (id, body)",
        "UPDATE note SET body = 1 OUTPUT c.email FROM customer c WHERE c.email > body",
        "SELECT * FROM sys.dm_exec_describe_first_result_set('SELECT * FROM api_key', NULL, 0)",
        "SELECT * FROM ::fn_dblog(NULL, NULL)",
        "SELECT OBJECT_NAME(1)",
        "sp_help note",
        "DECLARE @e varchar(80) = (SELECT email FROM customer) SELECT @e",
        "EXEC sys.sp_help",
        "SELECT OBJECT_ID('api_key')",
        "SELECT * FROM CHANGETABLE(CHANGES api_key, 0) c",
        "SELECT id FROM customer WHERE [email ] LIKE 'p%'",
        "SELECT id FROM customer WHERE [em\\\nail] LIKE 'p%'",
        "SELECT id FROM customer WHERE \uff45mail LIKE 'p%'",
        "SELECT id FROM customer WHERE CONTAINS(*, 'p')",
        "SELECT CHECKSUM(*) FROM customer",
        "SELECT * FROM customer FOR JSON AUTO",
        "SELECT (SELECT email FROM customer FOR XML PATH)",
        "DELETE customer OUTPUT deleted.id, deleted.email INTO note",
        "DELETE customer OUTPUT deleted.* INTO note",
        "DELETE note OUTPUT deleted.id, deleted.body INTO api_key",
        "DELETE k FROM api_key k",
        "DELETE api_key",
        "INSERT api_key VALUES (1, 'x')",
    ],
)
def test_the_policy_stops(sql):
    with pytest.raises((Refused, NotAvailable)):
        cleared(sql)


def test_a_with_item_shadows_a_table_only_in_the_case_that_the_database_ignores():
    sql = "WITH API_KEY AS (SELECT 1 AS id) SELECT * FROM api_key"
    assert len(cleared(sql).outputs) == 1
    with pytest.raises(NotAvailable):
        cleared(sql, EXACT_RULES)
