"""Connection strings and errors. The last tests run only on the server that TEST_MSSQL_CONN names."""

import json
from urllib.parse import quote_plus

import pyodbc
import pytest

from dbmcp.drivers.mssql import parameters
from dbmcp.drivers.mssql.catalog import column_type
from dbmcp.drivers.mssql.connection import server_error
from dbmcp.drivers.mssql.dialect import terminated
from dbmcp.drivers.mssql.opening import odbc_text, unavailable
from dbmcp.plugin import InvalidArgument, Mode, Query, Refused, Unavailable, split_pairs
from dbmcp.sources.registry import driver_for, target_for
from tests.support.programs import free_port

NEWEST = "ODBC Driver 18 for SQL Server"
OLDER = "ODBC Driver 17 for SQL Server"
INSTALLED = ["SQL Server", NEWEST, "SQLite3", OLDER, "SQL Server Native Client 11.0"]
LOGIN = {"Database": "sales", "UID": "app", "PWD": "p@ss;}1"}
MSI = "ActiveDirectoryMsi"
SYSTEM = {"Trusted_Connection": "yes"}


def sent(conn, *, trusted=True, installed=INSTALLED):
    """What pyodbc is given."""
    return split_pairs(odbc_text(driver_for(target_for(conn), trusted=trusted).keywords, installed))[0]


@pytest.mark.parametrize(
    ("conn", "keywords"),
    [
        ("mssql://app:p%40ss%3B}1@db:1444/sales", {"Server": "tcp:db,1444", **LOGIN}),
        ("sqlserver://app:p%40ss%3B}1@db?database=sales&encrypt=disable", {"Server": "db", "Encrypt": "no", **LOGIN}),
        ("mssql://db\\SQLEXPRESS/sales", {"Server": "db\\SQLEXPRESS", "Database": "sales", **SYSTEM}),
        ("sqlserver://db/SQLEXPRESS?database=sales", {"Server": "db\\SQLEXPRESS", "Database": "sales", **SYSTEM}),
        ("mssql://[::1]:1444", {"Server": "tcp:::1,1444", **SYSTEM}),
        (
            "mssql+pyodbc://app:p%40ss%3B}1@db/sales?driver=ODBC+Driver+17+for+SQL+Server&TrustServerCertificate=Yes",
            {"Driver": OLDER, "Server": "db", "TrustServerCertificate": "yes", **LOGIN},
        ),
        (
            "mssql+pyodbc:///?odbc_connect="
            + quote_plus(f"DRIVER={{{OLDER}}};SERVER=tcp:db,1444;DATABASE=sales;UID=app;PWD={{p@ss;}}}}1}}"),
            {"Driver": OLDER, "Server": "tcp:db,1444", **LOGIN},
        ),
        (
            "jdbc:sqlserver://db;instanceName=A;databaseName=sales;user=app;password={p@ss;}}1};encrypt=strict;"
            "hostNameInCertificate=*.corp;loginTimeout=30;sendStringParametersAsUnicode=false;",
            {"Server": "db\\A", "Encrypt": "strict", "HostnameInCertificate": "*.corp", **LOGIN},
        ),
        ("jdbc:sqlserver://;serverName=db;integratedSecurity=true", {"Server": "db", **SYSTEM}),
        (
            'DriverID=MSSQL;Server=db, 1444;Database=sales;User_Name=app;Password="p@ss;}1";Encrypt=Yes;MARS=No;'
            "ODBCAdvanced=TrustServerCertificate=yes;ApplicationIntent=ReadOnly",
            {"Server": "tcp:db,1444", "Encrypt": "yes", "MARS_Connection": "no", **LOGIN}
            | {"TrustServerCertificate": "yes", "ApplicationIntent": "ReadOnly"},
        ),
        ("DriverID=MSSQL;Server=db:1444;User_Name=app;OSAuthent=Yes", {"Server": "tcp:db,1444", **SYSTEM}),
        (
            "Server=tcp:db,1444;Initial Catalog=sales;Persist Security Info=False;User ID=app;Password='p@ss;}1';"
            "Trust Server Certificate=False;Connection Timeout=30;Application Name=reports",
            {"Server": "tcp:db,1444", "TrustServerCertificate": "no", "APP": "reports", **LOGIN},
        ),
        (
            "Provider=MSOLEDBSQL19.1;Data Source=db;Integrated Security=SSPI;Command Timeout=0;Connection Lifetime=9;"
            "Use Encryption for Data=Mandatory;Authentication=NotSpecified",
            {"Server": "db", "Encrypt": "yes", **SYSTEM},
        ),
        ("Server=db;Authentication=active directory managed identity", {"Server": "db", "Authentication": MSI}),
        ("Data Source=(localdb)\\A;Integrated Security=SSPI", {"Server": "(localdb)\\A", **SYSTEM}),
        (
            "Server=db;Authentication=Active Directory Integrated",
            {"Server": "db", "Authentication": "ActiveDirectoryIntegrated"},
        ),
    ],
)
def test_a_connection_string_reaches_the_odbc_driver(conn, keywords):
    assert sent(conn) == {"Driver": NEWEST, "APP": "dbmcp"} | keywords
    assert "p@ss" not in driver_for(target_for(conn), trusted=True).redacted()


def test_sqlalchemy_s_bare_host_is_a_data_source():
    assert sent("mssql+pyodbc://app:pw@reports") == {"DSN": "reports", "UID": "app", "PWD": "pw", "APP": "dbmcp"}


@pytest.mark.parametrize(
    "conn",
    [
        "jdbc:sqlserver://db;trustStore=a.jks",
        "mssql://db/sales?sslmode=require",
        "Server=db;Encrypt=maybe",
        "Server=db;Encrypt=yes;ODBCAdvanced=Encrypt=no",
        "Server=db;Integrated Security=false",
        "Server=db;Password=pw",
        "Server=db;Connect Timeout=soon",
        "Server=db;Colour=blue",
        f"mssql://db/sales?driver={OLDER}&HostNameInCertificate=db",
        "mssql://db/sales?driver=FreeTDS&Encrypt=yes",
    ],
)
def test_what_cannot_be_passed_on_is_refused(conn):
    with pytest.raises(InvalidArgument):
        sent(conn)


@pytest.mark.parametrize(
    ("conn", "cause"),
    [
        ('Server=db;Authentication="Active Directory Default"', "Active Directory Default.*ActiveDirectoryMsi"),
        ("Provider=IBMDADB2;Data Source=db", "Provider"),
        ("mssql://db/sales?driver=FreeTDS&Encrypt=strict&TrustServerCertificate=yes", "FreeTDS would not check"),
        ("mssql://db/sales?driver=FreeTDS&TrustServerCertificate=no", "FreeTDS would not check"),
        ("mssql://db/sales?driver=FreeTDS&Authentication=ActiveDirectoryMsi", "FreeTDS.*Authentication"),
        ("mssql://app:a}%3Bb@db/sales?driver=FreeTDS", "FreeTDS.*PWD"),
    ],
)
def test_a_refusal_names_its_cause(conn, cause):
    with pytest.raises(InvalidArgument, match=cause):
        sent(conn)


def test_freetds_is_the_last_choice_and_gets_its_own_keywords():
    assert sent("mssql://db/sales", installed=["FreeTDS", OLDER])["Driver"] == OLDER
    common = {"Driver": "FreeTDS", "ClientCharset": "UTF-8", "APP": "dbmcp", **SYSTEM}
    assert sent("Server=tcp:db,1444;MultiSubnetFailover=yes", installed=["FreeTDS"]) == common | {
        "Server": "db",
        "Port": "1444",
    }
    assert sent("Server=.\\A", installed=["FreeTDS"]) == common | {"Server": "localhost\\A"}


def test_a_login_time_out_is_the_connection_string_s(monkeypatch):
    given = []
    monkeypatch.setattr(pyodbc, "connect", lambda _, timeout: given.append(timeout) or 1 / 0)
    for key in ("", "Connection Timeout=30", "Connection Timeout=3"):
        driver = driver_for(target_for(f"Server=db;ODBCDriver=any.so;{key}"), trusted=True)
        with pytest.raises(ZeroDivisionError):
            driver.connect(Mode.READONLY, 10_000)
    assert given == [10, 30, 3]


def test_a_missing_odbc_driver_is_named():
    with pytest.raises(Unavailable, match="msodbcsql18"):
        sent("mssql://db/sales", installed=["SQLite3"])
    with pytest.raises(Unavailable, match=f"Name {OLDER}"):
        sent(f"mssql://db/sales?driver={NEWEST}", installed=[OLDER])


def test_the_connect_tool_trusts_the_certificate_of_this_host_alone():
    def trust(server, trusted=False):
        return sent(f"Server={server}", trusted=trusted).get("TrustServerCertificate")

    assert {trust(server) for server in ("localhost", "tcp:127.0.0.1,1444", ".\\A", "(local)", "[::1]:1444")} == {"yes"}
    assert {trust(server) for server in ("db", "localhost.example", "127.0.0.1.example", ".;Encrypt=strict")} == {None}
    assert trust("localhost", trusted=True) is None
    assert trust("localhost;TrustServerCertificate=no") == "no"


@pytest.mark.parametrize(
    "conn",
    [
        "mssql://db/sales?driver=/tmp/library.so",
        "mssql://db/sales?driver=SQLite3",
        "mssql+pyodbc://reports",
        "mssql+pyodbc:///?odbc_connect=Server%3Ddb%3BSaveFile%3Da",
        "Server=db;ODBCAdvanced={Encrypt=no;ClientKey=file:a}",
        "Server=db;AttachDbFilename=a.mdf",
        "Server=np:\\\\db\\pipe\\a",
        "Server=db;Authentication=ActiveDirectoryMsi",
    ],
)
def test_the_connect_tool_may_not_name_code_files_or_this_host_s_secrets(conn):
    with pytest.raises(Refused):
        driver_for(target_for(conn), trusted=False)


def test_an_untrusted_certificate_gets_its_hint():
    text = f"[08001] [Microsoft][{NEWEST}]SSL Provider: certificate verify failed (-1) (SQLDriverConnect)"
    assert "TrustServerCertificate=yes" in unavailable(pyodbc.OperationalError("08001", text)).hint


def test_with_no_server_refusals_still_come_and_no_password_shows(session):
    server = session("--conn", f"Server=tcp:127.0.0.1,{free_port()};User Id=app;Password=hush-4417", "--timeout", 5000)
    for sql in ("SELECT 1 DELETE FROM t", "SELECT 1 COMMIT", "sp_who"):
        server.fails("refused", "run_query", sql=sql)
    answer = server.call("run_query", sql="SELECT 1")
    assert answer["error"] in ("unavailable", "timeout")  # Microsoft's driver keeps trying until its time is up.
    assert "hush-4417" not in json.dumps(answer) + server.log


def test_column_types():
    shapes = [("nvarchar", 100, 0, 0), ("varbinary", -1, 0, 0), ("numeric", 9, 10, 2), ("time", 5, 16, 7)]
    assert [column_type(*shape) for shape in shapes] == ["nvarchar(50)", "varbinary(max)", "numeric(10,2)", "time(7)"]


def test_a_plan_s_values_stay_values():
    assert list(map(parameters.literal, (None, True, 1e-7, "a' --"))) == ["NULL", "1", "0.0000001", "N'a'' --'"]
    assert parameters.literal(1e300) == "1e+300"


def test_a_merge_gets_its_semicolon_back():
    assert terminated(Query.of("MERGE t USING u ON a = b WHEN MATCHED THEN DELETE")).parts[-1].endswith("DELETE ;")


def test_errors():
    def meaning(number, message):
        layers = f"[42000] [Microsoft][{NEWEST}][SQL Server]"
        return server_error(f"{layers}{message} ({number}) (SQLExecDirectW); {layers}It has ended. (3621)")

    assert meaning(208, "Invalid object name 'dbo.custmer'.").missing == ("table", "dbo.custmer")
    assert meaning(4104, 'The multi-part identifier "c.id" could not be bound.').missing == ("column", "c.id")
    assert meaning(2627, "Violation of 'k'. The duplicate key value is (ada).").without_values == "Violation of 'k'."
    assert meaning(245, "Cannot convert 'ada (547) (SQLFetch)'.").without_values == ""
    assert [meaning(number, "No.").code for number in (596, 1222, 3906)] == ["unavailable", "timeout", "refused"]


@pytest.mark.engines("mssql")
def test_values_on_a_server(serve):
    expected = {
        "CAST('2024-02-29T01:02:03.1234567-03:30' AS datetimeoffset)": "2024-02-29T01:02:03.1234567-03:30",
        "CAST('2024-02-29T01:02:03.1234567' AS datetime2)": "2024-02-29T01:02:03.1234567",
        "CAST('2024-02-29T01:02:03.997' AS datetime)": "2024-02-29T01:02:03.997",
        "CAST('2024-02-29T01:02:00' AS smalldatetime)": "2024-02-29T01:02:00",
        "CAST('01:02:03.1234567' AS time)": "01:02:03.1234567",
        "CAST('6F9619FF-8B86-D011-B42D-00C04FC964FF' AS uniqueidentifier)": "6F9619FF-8B86-D011-B42D-00C04FC964FF",
        "CAST(922337203685477.5807 AS money)": "922337203685477.5807",
        "CAST(1 AS bit)": True,
    }
    assert serve().rows(f"SELECT {', '.join(expected)}") == [list(expected.values())]


@pytest.mark.engines("mssql")
def test_merge_on_a_server(serve):
    sql = "MERGE note USING digit ON id = n WHEN MATCHED THEN DELETE"
    assert serve("--mode", "readwrite").ok("run_statement", sql=sql)["rowsAffected"] == 5
