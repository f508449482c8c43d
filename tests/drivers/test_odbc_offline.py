"""ODBC's connection strings, and the rules for an engine that is not known."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbmcp.drivers.odbc.rules import UNKNOWN_RULES
from dbmcp.drivers.odbc_strings import connection_string
from dbmcp.plugin import InvalidArgument, Mode, Refused, split_pairs
from dbmcp.sources.registry import driver_for, target_for
from dbmcp.sql.statements import read_statements


def driver(text, trusted=True):
    return driver_for(target_for(text), trusted=trusted)


@given(st.text())
def test_any_value_is_read_back_as_it_was_written(value):
    text = connection_string({"PWD": value, "Absent": None, "Port": 1})
    assert split_pairs(text)[0] == {"PWD": value, "Port": "1"}


def test_braces_stand_only_where_they_are_needed():
    pairs = {"Driver": "A B", "Database": "/a b.db", "PWD": "a;}"}
    assert connection_string(pairs) == "Driver={A B};Database=/a b.db;PWD={a;}}}"
    with pytest.raises(InvalidArgument):
        connection_string({"a=b;c": "d"})


def test_an_odbc_string_is_odbcs_even_with_sql_servers_driver():
    assert driver("Driver={ODBC Driver 18 for SQL Server};Server=db;UID=app").id == "ODBC"


def test_firedacs_keys():
    found = driver('DriverID=ODBC;ODBCDriver=X;User_Name=app;ODBCAdvanced="PWD=hunter-22;Port=7;A=1";OSAuthent=Yes')
    target = found.target
    assert (target.user, target.password, target.port) == ("app", "hunter-22", 7)
    assert target.options == {"Driver": "X", "A": "1", "Trusted_Connection": "yes"}
    assert "hunter" not in found.redacted()
    with pytest.raises(InvalidArgument, match="no data source"):
        driver("DriverID=ODBC;Server=db")


@pytest.mark.parametrize(
    "text",
    [
        "Driver=/tmp/code.so",
        "DriverID=ODBC;ODBCDriver=..\\code.dll",
        "FILEDSN=x",
        "Driver=SQLite3;LoadExt=code",
        "DriverID=ODBC;ODBCDriver=SQLite3;ODBCAdvanced=LoadExt=code",
        "Driver=SQLite3;Database={a.db;LoadExt=code}",
        "Driver=SQLite3;Database=😀\u013bLoadExt\u013dcode",
        "Driver={PostgreSQL Unicode};ConnSettings=DROP TABLE t",
        "DSN=sales;Server=elsewhere",
    ],
)
def test_the_connect_tool_loads_no_code_and_moves_no_login(text):
    with pytest.raises(Refused):
        driver(text, trusted=False)
    assert driver(text).id == "ODBC"


@pytest.mark.parametrize(
    ("sql", "needs"),
    [
        ("SELECT t.query, \"drop\", 'delete' AS updated, replace(a, 'b', 'c') FROM t", Mode.READONLY),
        ("SHOW CREATE TABLE t", Mode.READONLY),
        ("UPDATE t SET a = 1", Mode.READWRITE),
        ("SELECT 1 DELETE t", Mode.READWRITE),
        ("SELECT gen_id(g, 1) FROM t", Mode.READWRITE),
        ("SELECT s.nextval FROM t", Mode.READWRITE),
        ("SELECT 1 DROP TABLE t", Mode.FULL),
        ("SELECT pg_read_file('a')", Mode.FULL),
        ("SELECT ('a'::text).pg_read_file", Mode.FULL),
        ("SELECT load_file('a')", Mode.FULL),
        ("SELECT load_extension('a')", Mode.FULL),
        ("SELECT * FROM openrowset('a')", Mode.FULL),
        ("SELECT utl_http.request('a') FROM dual", Mode.FULL),
        ("SELECT * FROM read_csv('a')", Mode.FULL),
    ],
)
def test_unknown_engines_get_every_engines_rules(sql, needs):
    assert [statement.verdict.needs for statement in read_statements(sql, UNKNOWN_RULES)] == [needs]


@pytest.mark.parametrize("sql", ["SELECT 'a\\' -- '", "SELECT 1 /*! + 1 */", "SELECT $$a$$", "SELECT 1 # a"])
def test_text_that_engines_read_differently_is_refused(sql):
    with pytest.raises(Refused):
        read_statements(sql, UNKNOWN_RULES)
