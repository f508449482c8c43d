"""The file statements of SQL Server and Oracle that `connect` refuses, by the manuals. No server is run."""

import pytest

from dbmcp.drivers.mssql.rules import RULES as MSSQL
from dbmcp.drivers.oracle.rules import RULES as ORACLE
from dbmcp.plugin import Mode, Refused
from dbmcp.sql.classify import refuse_local_files
from dbmcp.sql.statements import read_statements

REACH_FILES = [
    (MSSQL, "BULK INSERT t FROM 'notes.csv'"),
    (MSSQL, "SELECT * FROM OPENROWSET(BULK 'notes.txt', SINGLE_CLOB) f"),
    (MSSQL, "BACKUP DATABASE shop TO DISK = N'shop.bak'"),
    (MSSQL, "CREATE DATABASE other ON (FILENAME = N'other.mdf') FOR ATTACH"),
    (MSSQL, "CREATE ASSEMBLY a FROM 'a.dll'"),
    (MSSQL, "EXEC master..[xp_dirtree] 'notes'"),
    (MSSQL, "SELECT * FROM sys.fn_get_audit_file('a', DEFAULT, DEFAULT)"),
    (ORACLE, "CREATE OR REPLACE DIRECTORY d AS 'notes'"),
    (ORACLE, "CREATE TABLE t (a INT) ORGANIZATION EXTERNAL (DEFAULT DIRECTORY d LOCATION ('a.csv'))"),
    (ORACLE, "DECLARE f UTL_FILE.FILE_TYPE; BEGIN f := UTL_FILE.FOPEN('D', 'a', 'w'); END;"),
    (ORACLE, "SELECT to_clob(BFILENAME('D', 'a')) FROM dual"),
]
ORDINARY = [
    (MSSQL, "CREATE TABLE upload (filename nvarchar(90), xp_total int)"),
    (MSSQL, "CREATE PROCEDURE p AS SELECT * FROM assembly WHERE filename = 'a' AND source_file = 'b'"),
    (MSSQL, "EXEC sp_rename 'a', 'b'"),
    (ORACLE, "CREATE TABLE library (directory VARCHAR2(90))"),
    (ORACLE, "BEGIN dbms_stats.gather_table_stats(user, 'T'); END;"),
]


def check(rules, sql):
    (statement,) = read_statements(sql, rules)
    assert statement.verdict.needs is Mode.FULL
    refuse_local_files(statement.tokens, rules)


@pytest.mark.parametrize(("rules", "sql"), REACH_FILES, ids=[sql for _, sql in REACH_FILES])
def test_a_statement_that_reaches_a_file_is_refused(rules, sql):
    with pytest.raises(Refused, match="local files"):
        check(rules, sql)


@pytest.mark.parametrize(("rules", "sql"), ORDINARY, ids=[sql for _, sql in ORDINARY])
def test_other_statements_are_not(rules, sql):
    check(rules, sql)
