"""Oracle's statements and their verdicts. None of this needs a server."""

import pytest

from dbmcp.access.policy.check import check_policy
from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.visibility import Visibility
from dbmcp.drivers.oracle.connection import statement_text
from dbmcp.drivers.oracle.rules import RULES
from dbmcp.plugin import Column, Mode, NotAvailable, Refused, ServerInfo, Table
from dbmcp.sql.statements import read_statements

READS = """
SELECT q'[it's; DELETE FROM t]', nq'!a'b!', Q'{utl_http.request('x')}' FROM dual;
SELECT /*+ FULL(t) */ a FROM t SAMPLE (10) ORDER BY a OFFSET 1 ROWS FETCH FIRST 5 ROWS WITH TIES
SELECT level, SYS_CONNECT_BY_PATH(a, '/') FROM t START WITH b IS NULL CONNECT BY NOCYCLE PRIOR a = b
SELECT * FROM t, u WHERE t.a = u.a(+) MINUS SELECT * FROM v AS OF TIMESTAMP SYSTIMESTAMP - INTERVAL '1' HOUR
WITH r (n) AS (SELECT 1 FROM dual UNION ALL SELECT n + 1 FROM r) CYCLE n SET c TO 1 DEFAULT 0 SELECT * FROM r
WITH function AS (SELECT 1 a FROM dual) SELECT * FROM function
SELECT * FROM t MODEL DIMENSION BY (a) MEASURES (b) RULES UPDATE (b[1] = 2)
SELECT * FROM t PIVOT (sum(a) FOR b IN ('x' AS x))
SELECT sid, serial# FROM v$session WHERE username = 'a@b'
SELECT DBMS_LOB.SUBSTR(a, 10, 1), sys.dbms_lob.getlength(a), "DBMS_RANDOM".value FROM t
SELECT utl_raw.cast_to_varchar2(a), UTL_MATCH.EDIT_DISTANCE(a, b), dbms_utility.get_time FROM t
SELECT dbms_metadata.get_ddl('TABLE', 'T') FROM dual
SELECT * FROM TABLE(dbms_xplan.display)
SELECT * FROM TABLE(dbms_xplan.display(NULL, NULL, 'BASIC'))
SELECT * FROM TABLE(dbms_xplan.display_cursor(:id))
SELECT * FROM TABLE(DBMS_XPLAN.DISPLAY(format=>'ALL'))
SELECT * FROM dbms_xplan.display('PLAN_TABLE', format => :how, statement_id => NULL)
SELECT DBMS_STATS.GET_PREFS('STALE_PERCENT', 'APP', 'T'), dbms_stats.get_stats_history_retention FROM dual
SELECT dbms_name, t.utl_rate, "UTL_X", external, s.currval FROM t
SELECT JSON_OBJECT('a':b), \uff21\uff3f\uff22 FROM t
EXPLAIN PLAN FOR SELECT * FROM t
""".strip().splitlines()

WRITES = """
INSERT ALL INTO t VALUES (1) INTO u VALUES (2) SELECT * FROM dual
INSERT INTO t VALUES (s.NEXTVAL)
UPDATE (SELECT a FROM t) SET a = 1
DELETE t
MERGE INTO t USING u ON (t.a = u.a) WHEN MATCHED THEN UPDATE SET b = 1 DELETE WHERE b = 1
SELECT s.NEXTVAL FROM dual
SELECT app.s . "NEXTVAL" FROM dual
SELECT s.\uff4eextval FROM dual
SELECT * FROM t FOR UPDATE OF a SKIP LOCKED
EXPLAIN PLAN FOR DELETE FROM t
""".strip().splitlines()

FULL = """
BEGIN DELETE FROM t; COMMIT; END;
DECLARE n NUMBER; BEGIN n := 1; END;
<<outer>> BEGIN NULL; END;
WITH FUNCTION f RETURN NUMBER IS BEGIN RETURN 1; END; SELECT f FROM dual
CREATE OR REPLACE EDITIONABLE PACKAGE BODY p AS PROCEDURE a IS BEGIN NULL; END; END p;
CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW BEGIN :new.a := 1; END;
CALL p(1)
LOCK TABLE t IN EXCLUSIVE MODE
ALTER SESSION SET CURRENT_SCHEMA = other
TRUNCATE TABLE t
EXPLAIN PLAN INTO other FOR SELECT 1 FROM dual
SELECT utl_http.request('x') FROM dual
SELECT SYS."UTL_INADDR" /* */ . get_host_address FROM dual
SELECT \uff55tl_http.request('x') FROM dual
SELECT dbms_xmlgen.getxml('SELECT 1 FROM dual') FROM dual
SELECT dbms_lob.substr(dbms_xmlquery.getxml('x')) FROM dual
SELECT dbms_pipe.receive_message('p', 10) FROM dual
SELECT dbms_lock.request(1) FROM dual
SELECT dbms_lobx.substr(a) FROM t
SELECT dbms_metadata.open('TABLE') FROM dual
SELECT * FROM TABLE(dbms_xplan.display(NULL, NULL, 'BASIC', 'f(1) = 1'))
SELECT * FROM TABLE(dbms_xplan.display(filter_preds => 'f(1) = 1'))
SELECT dbms_stats.create_extended_stats('APP', 'T', '(a, b)') FROM dual
SELECT HTTPURITYPE('x').getclob() FROM dual
SELECT "HTTPURITYPE"('x').getclob() FROM dual
SELECT dbms_lob.getlength("BFILENAME"('D', 'f')) FROM dual
SELECT * FROM EXTERNAL ((a NUMBER) TYPE oracle_loader DEFAULT DIRECTORY d LOCATION ('f'))
SELECT * FROM t EXTERNAL MODIFY (LOCATION ('f'))
SELECT * FROM t@remote
DELETE FROM t @ "REMOTE"
INSERT INTO t VALUES (utl_http.request('x'))
""".strip().splitlines()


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
    "sql", ["COMMIT", "BEGIN", "BEGIN TRANSACTION", "SAVEPOINT s", "SELECT utl_http\uff0erequest('x') FROM dual"]
)
def test_refused_in_every_mode(sql):
    with pytest.raises(Refused):
        read_statements(sql, RULES)


@pytest.mark.parametrize("end", ["", "\n/", "\n/\n", " -- done"])
@pytest.mark.parametrize(
    ("sql", "sent"),
    [
        ("SELECT 4 / 2 FROM dual", "SELECT 4 / 2 FROM dual"),
        ("DELETE FROM t WHERE a = :a;", "DELETE FROM t WHERE a =  :p0"),
        ("BEGIN n := :a; END;", "BEGIN n :=  :p0 ; END;"),
        ("CREATE TRIGGER g BEGIN :new.a := 1; END;", "CREATE TRIGGER g BEGIN :new.a := 1; END;"),
        (
            "WITH PROCEDURE p IS BEGIN NULL; END; SELECT 1 FROM t;",
            "WITH PROCEDURE p IS BEGIN NULL; END; SELECT 1 FROM t",
        ),
    ],
)
def test_the_server_gets_no_terminator_but_a_block_s(sql, sent, end):
    (statement,) = read_statements(sql + end, RULES)
    assert statement_text(statement.bind({"a": 1})) == sent


def cleared(sql):
    shapes = {"CUSTOMER": "ID NAME EMAIL", "USER_ROLES": "ID BODY", "API_KEY": "ID SECRET"}
    tables = [Table("SHOP", name, columns=[Column(each, "number") for each in shapes[name].split()]) for name in shapes]
    policy = Visibility(deny=["api_*"], mask=["customer.email"])
    catalog = Catalog(ServerInfo("23", "FREE", ["SHOP"]), tables, policy, str, RULES.quote)
    return check_policy(read_statements(sql, RULES)[0], catalog)


@pytest.mark.parametrize(
    ("sql", "masked"),
    [
        ('SELECT * FROM shop."CUSTOMER" ORDER BY id FETCH FIRST 5 ROWS ONLY\n/', [False, False, True]),
        ("SELECT SYSDATE, q'[a'b]' FROM sys.dual", [False, False]),
        ("SELECT dbms_lob.substr(body, 5) FROM user_roles", [False]),
        ("SELECT c.email FROM customer c, user_roles r WHERE c.id = r.id(+) AND ROWNUM < :n", [True]),
        ("SELECT level FROM dual CONNECT BY level < 5", [False]),
        ("UPDATE customer c SET c.email = NULL WHERE id = 1", []),
        (RULES.sample.format(rows=5, columns='"ID", "EMAIL"', table='"SHOP"."CUSTOMER"'), [False, True]),
    ],
)
def test_the_policy_lets_honest_work_through(sql, masked):
    assert [bool(output.masked) for output in cleared(sql).outputs] == masked


@pytest.mark.parametrize(
    "sql",
    [
        'SELECT * FROM "API_KEY"',
        'WITH "api_key" AS (SELECT 1 FROM dual) SELECT * FROM api_key',
        "SELECT * FROM all_tables",
        "SELECT * FROM sys.user$",
        "SELECT sql_text FROM v$sql",
        "SELECT dbms_metadata.get_ddl('TABLE', 'API_KEY') FROM dual",
        "SELECT * FROM TABLE(dbms_xplan.display_cursor)",
        "SELECT * FROM XMLTABLE('collection(\"oradb:/SHOP/API_KEY\")')",
        "SELECT XMLQUERY('collection(\"oradb:/SHOP/API_KEY\")' RETURNING CONTENT) FROM dual",
        "SELECT * FROM ONLY (api_key)",
        "SELECT * FROM CONTAINERS(api_key)",
        "SELECT * FROM CONTAINERS(all_tables)",
        "SELECT JSON_OBJECT(*) FROM customer",
        "SELECT JSON {*} FROM customer",
        "SELECT dbms_lob.substr(email) FROM customer",
        "SELECT id FROM customer WHERE \uff45mail LIKE 'p%'",
        "SELECT id FROM customer START WITH email LIKE 'p%' CONNECT BY PRIOR id = id + 1",
        "SELECT * FROM customer UNPIVOT (v FOR k IN (name, email))",
        "INSERT ALL INTO api_key VALUES (1, 'x') SELECT * FROM dual",
        "DELETE api_key",
    ],
)
def test_the_policy_stops(sql):
    with pytest.raises((Refused, NotAvailable)):
        cleared(sql)
