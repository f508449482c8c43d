"""Connection strings, values and errors. The last test runs only on the server that TEST_ORACLE_CONN names."""

import json
from datetime import datetime
from decimal import Decimal
from types import SimpleNamespace
from unittest.mock import MagicMock

import oracledb
import orjson
import pytest

from dbmcp.drivers.oracle import catalog, dialect, values
from dbmcp.drivers.oracle.connection import OracleConnection
from dbmcp.drivers.oracle.opening import connect_params
from dbmcp.plugin import ForeignKey, InvalidArgument, Mode, Query, Refused, SqlError, Table, Unavailable
from dbmcp.results.values import to_json
from dbmcp.sources.registry import driver_for, target_for
from tests.support.programs import free_port

DESCRIPTOR = "(DESCRIPTION=(ADDRESS=(PROTOCOL=tcp)(HOST=db)(PORT=1522))(CONNECT_DATA=(SERVICE_NAME=sales)))"
SERVICE = ("tcp", "db", 1522, "sales", None)
SID = ("tcp", "db", 1522, None, "ORCL")
FIREDAC = "DriverID=Ora;User_Name=app;Password=p@ss/1;"


def driver(conn, *, trusted=True, database=None):
    return driver_for(target_for(conn), trusted=trusted, database=database)


def readings(oracle):
    """What python-oracledb makes of each address, in the order in which they are tried."""
    every = [connect_params(address, oracle.parameters) for address in oracle.addresses]
    return [(each.protocol, each.host, each.port, each.service_name, each.sid) for each in every]


@pytest.mark.parametrize(
    ("conn", "first"),
    [
        ("oracle://app:p%40ss%2F1@db:1522/sales", SERVICE),
        ("oracle://app:p%40ss%2F1@[::1]/sales", ("tcp", "::1", 1521, "sales", None)),
        ("oracle://app:p%40ss%2F1@a:1,b:2/sales", (["tcp", "tcp"], ["a", "b"], [1, 2], "sales", None)),
        ("oracle://app:p%40ss%2F1@db:1522/sales?ssl_server_dn_match=yes", ("tcps", *SERVICE[1:])),
        ("oracle+oracledb://app:p%40ss%2F1@db:1522?service_name=sales", SERVICE),
        ("oracle+oracledb://app:p%40ss%2F1@db:1522/?sid=ORCL", SID),
        ("oracle+oracledb://app:p%40ss%2F1@reports?config_dir={folder}", SERVICE),
        ("jdbc:oracle:thin:app/p@ss/1@//db:1522/sales", SERVICE),
        ('jdbc:oracle:thin:app/"p@ss/1"@db:1522:ORCL', SID),
        ("jdbc:oracle:thin:@db:1522/sales?user=app&password=p@ss/1&defaultRowPrefetch=5", SERVICE),
        ("jdbc:oracle:thin:app/p@ss/1@tcps://db:1522/sales", ("tcps", *SERVICE[1:])),
        ("jdbc:oracle:thin:app/p@ss/1@reports?TNS_ADMIN={folder}", SERVICE),
        (f"jdbc:oracle:thin:app/p@ss/1@{DESCRIPTOR}", SERVICE),
        (f"{FIREDAC}Database=db:1522/sales;CharacterSet=UTF8", SERVICE),
        (f"{FIREDAC}Database=db:1522/sales:pooled", SERVICE),
        (f"{FIREDAC}Database={DESCRIPTOR}", SERVICE),
        (f"{FIREDAC}Server=db;Port=1522;Database=sales", SERVICE),
        (f"{FIREDAC}Server=db:1522;Database=sales", SERVICE),
        (f"{FIREDAC}Server=db:1522:ORCL", SID),
        ("app/p@ss/1@db:1522/sales", SERVICE),
        ("oracle+cx_oracle://app:p%40ss%2F1@db:1522/sales?encoding=UTF-8&nencoding=UTF-8", SERVICE),
        ("Data Source=db:1522/sales;User Id=app;Password=p@ss/1;Pooling=true;Connection Timeout=30", SERVICE),
        (f"User Id=app;Password=p@ss/1;Data Source={DESCRIPTOR};Statement Cache Size=5", SERVICE),
        ("Provider=OraOLEDB.Oracle;Data Source=reports;User Id=app;Password=p@ss/1;Tns_Admin={folder}", SERVICE),
        ("DriverID=Ora;Database=app/p@ss/1@db:1522/sales", SERVICE),
    ],
)
def test_a_connection_string_reaches_the_library(conn, first, tmp_path):
    (tmp_path / "tnsnames.ora").write_text(f"reports = {DESCRIPTOR}\n")
    oracle = driver(conn.format(folder=tmp_path))
    assert readings(oracle)[0] == first
    assert (oracle.parameters["user"], oracle.parameters["password"]) == ("app", "p@ss/1")
    assert "ss/1" not in oracle.redacted()


def test_a_name_is_tried_as_a_service_and_as_a_sid():
    assert readings(driver("oracle://app:pw@db:1522/sales")) == [SERVICE, (*SID[:4], "sales")]
    assert readings(driver("jdbc:oracle:thin:app/pw@db:1522:old", database="ORCL"))[0] == SID


@pytest.mark.parametrize("conn", ["oracle://db/sales", "jdbc:oracle:oci:/@reports", f"{FIREDAC}Server=a;OSAuthent=Yes"])
def test_the_operating_system_s_login(conn):
    assert driver(conn).parameters == {"program": "dbmcp", "mode": 0, "externalauth": True}


def test_sys_has_no_read_only_lock():
    oracle = driver(f"{FIREDAC}Database=reports;AuthMode=SysDBA")
    assert (oracle.parameters["mode"], oracle.is_sys) == (oracledb.AUTH_MODE_SYSDBA, True)


@pytest.mark.parametrize(
    "conn",
    [
        "oracle://app:hush@db/sales?sslmode=require",
        "oracle://app:hush@db/sales?protocol=tcp&wallet_location=a",
        "oracle://app:hush@db/a)(b",
        "oracle://:hush@db/sales",
        "oracle://app:hush@db/sales?expire_time=soon",
        "jdbc:oracle:thin:app/hush@db:1522/sales?oracle.net.encryption_client=REQUIRED",
        "jdbc:oracle:thin:app/hush@ldap://db/cn=sales",
        "jdbc:oracle:thin:app/hush",
        f"{FIREDAC}Database={DESCRIPTOR};protocol=tcps",
        f"{FIREDAC}Database=db/sales;AuthMode=King",
        FIREDAC,
    ],
)
def test_what_cannot_be_passed_on_is_refused(conn):
    with pytest.raises(InvalidArgument) as error:
        readings(driver(conn))
    assert "hush" not in str(error.value)


def test_the_connect_tool_may_not_name_a_file():
    assert readings(driver(f"{FIREDAC}Database={DESCRIPTOR}", trusted=False)) == [SERVICE]
    for database in (
        "db/sales?wallet_location=a",
        "reports;TNS_ADMIN=a",
        DESCRIPTOR[:-1] + "(SECURITY=( MY_WALLET_DIRECTORY =a)))",
    ):
        with pytest.raises(Refused):
            driver(f"{FIREDAC}Database={database}", trusted=False)


def test_with_no_server_refusals_still_come_and_no_password_shows(session):
    server = session("--conn", f"jdbc:oracle:thin:app/hush-4417@//127.0.0.1:{free_port()}/sales")
    for sql in ("BEGIN NULL; END;", "SELECT s.nextval FROM dual", "SELECT * FROM t@remote"):
        server.fails("refused", "run_query", sql=sql)
    answer = server.fails("unavailable", "run_query", sql="SELECT 1 FROM dual")
    assert "DPY-6005" in answer["message"]
    assert "hush-4417" not in json.dumps(answer) + server.log


def column(name, kind, scale=0):
    return SimpleNamespace(name=name, type=kind, type_code=kind, scale=scale, is_json=False, is_oson=False)


@pytest.mark.parametrize(
    ("kind", "scale", "value", "shown"),
    [
        ("NUMBER", 2, Decimal("10.5"), '"10.50"'),
        ("NUMBER", 2, Decimal("9" * 36), f'"{"9" * 36}.00"'),
        ("NUMBER", -127, Decimal("7"), "7"),
        ("NUMBER", -127, Decimal("9" * 38), f'"{"9" * 38}"'),
        ("NUMBER", -127, Decimal("1E-30"), f'"0.{"0" * 29}1"'),
        ("BINARY_FLOAT", 0, 1.100000023841858, "1.1"),
        ("TIMESTAMP_TZ", 6, " 2024-02-29T01:02:03.000000000-03:30", '"2024-02-29T01:02:03-03:30"'),
        ("TIMESTAMP_LTZ", 6, " 2024-02-29T01:02:03.500000000+00:00", '"2024-02-29T01:02:03.500000+00:00"'),
        ("TIMESTAMP", 9, " 2024-02-29T01:02:03.000000001", '"2024-02-29T01:02:03.000000001"'),
        (
            "JSON",
            0,
            {"a": [Decimal("0.12345678901234567890"), None, True], "é": datetime(2024, 2, 29)},
            '{"a":[0.12345678901234567890,null,true],"é":"2024-02-29T00:00:00"}',
        ),
    ],
)
def test_values_are_exact(kind, scale, value, shown):
    decode = values.decoder(column("A", getattr(oracledb, f"DB_TYPE_{kind}"), scale))
    assert orjson.dumps(to_json(decode(value))).decode() == shown


def test_a_time_that_the_library_has_read_without_its_zone_is_an_error():
    decode = values.decoder(column("A", oracledb.DB_TYPE_TIMESTAMP_TZ, 6))
    with pytest.raises(SqlError, match="TO_CHAR"):
        decode(datetime(2024, 1, 2))


def test_lax_json_stays_text():
    stored = [to_json(values.stored_json(text)) for text in (b'{"a": 1.10}', "{a: 1}", "[NaN]")]
    assert orjson.dumps(stored) == b'[{"a":1.10},"{a: 1}","[NaN]"]'


def test_the_server_writes_out_what_the_library_would_lose():
    query, plain = Query(["SELECT * FROM t WHERE a = ", ""], [0], [1]), column("A", oracledb.DB_TYPE_TIMESTAMP, 6)

    def text(other):
        return values.as_text(query, [plain, column(other, oracledb.DB_TYPE_INTERVAL_DS)]).text(lambda _: "?")

    assert values.as_text(query, [plain]) is None
    assert text("B") == 'SELECT "A", TO_CHAR("B") FROM (SELECT * FROM t WHERE a = ? )'
    assert (
        text("A") == "WITH dbmcp_rows (c0, c1) AS (SELECT * FROM t WHERE a = ? ) SELECT c0, TO_CHAR(c1) FROM dbmcp_rows"
    )


def test_column_types():
    shapes = [("VARCHAR2", 50, 200, None, None), ("NUMBER", 0, 22, None, 0), ("NUMBER", 0, 22, None, None)]
    assert [catalog.column_type(*shape) for shape in shapes] == ["varchar2(50)", "number(38)", "number"]


def test_a_foreign_key_is_followed_to_its_table():
    line, order = Table("A", "LINE"), Table("B", "ORDERS")
    rows = [("A", "FK", "LINE", "R", "B", "PK", "CASCADE", "NOT VALIDATED", "ENABLED", name) for name in ("X", "Y")]
    rows += [("B", "PK", "ORDERS", "P", None, None, None, "VALIDATED", "ENABLED", name) for name in ("YEAR", "ID")]
    catalog.add_keys({line.key: line, order.key: order}, rows)
    assert order.primary_key == ["YEAR", "ID"]
    assert line.foreign_keys == [ForeignKey(["X", "Y"], order.key, ["YEAR", "ID"], "CASCADE", valid=False)]


def test_errors():
    def meaning(text, name=""):
        return dialect.error_meaning(text.partition(":")[0], text, name)

    name = dialect.name_at("SELECT 'é' FROM custmer", 17)
    assert meaning("ORA-00942: table or view does not exist", name).missing == ("table", "custmer")
    assert meaning('ORA-00904: "C"."CONTRY": invalid identifier\nHelp: a').missing == ("column", '"C"."CONTRY"')
    assert meaning("ORA-00001: unique (K)\nORA-03301: (EMAIL:'ada') exists").without_values == "ORA-00001: unique (K)"
    assert meaning("ORA-01722: unable to convert 'ada'").without_values == ""
    codes = [meaning(f"{code}: no").code for code in ("DPY-4011", "DPY-4024", "ORA-01456")]
    assert codes == ["unavailable", "timeout", "refused"]
    assert "FETCH FIRST" in meaning("ORA-03049: SQL keyword 'LIMIT' is not syntactically valid").hint
    assert "Try again" in meaning("ORA-00060: deadlock detected while waiting for resource").hint
    assert "server is read-only" in meaning("ORA-16000: database open for read-only access").message


def test_thick_mode_is_offered_where_it_helps_and_is_not_the_connect_tool_s(monkeypatch, tmp_path):
    def refuse(**_):
        raise oracledb.NotSupportedError("DPY-3015: password verifier type 0x939 is not supported")

    monkeypatch.setattr(oracledb, "connect", refuse)
    with pytest.raises(Unavailable, match=r"DPY-3015.*thick_mode=yes"):
        driver("oracle://app:pw@db/sales").connect(Mode.READONLY, 1000)
    with pytest.raises(Unavailable, match="client libraries"):
        driver(f"oracle://app:pw@db/sales?thick_mode=yes&lib_dir={tmp_path}").connect(Mode.READONLY, 1000)
    with pytest.raises(Refused):
        driver("oracle://app:pw@db/sales?thick_mode=yes", trusted=False)


def test_a_block_s_printed_lines_are_messages():
    """On a stand-in for the library, which raises where a block hands back no result set."""
    raw = MagicMock()
    cursor = raw.cursor.return_value
    cursor.__enter__.return_value, cursor.description = cursor, None
    cursor.getimplicitresults.side_effect = oracledb.InterfaceError("DPY-1004: no statement executed")
    cursor.arrayvar.return_value.getvalue.return_value = ["one", None]
    cursor.var.return_value.getvalue.side_effect = [100, 2, 2]
    with OracleConnection(raw).execute(Query.of("BEGIN say; END;")) as result:
        assert (result.columns, result.messages) == ([], ["one", ""])
    cursor.callproc.assert_called_with("sys.dbms_output.disable")


def test_what_is_not_in_force_is_marked():
    answers = {
        "all_triggers": [("G", "AFTER EACH ROW", "INSERT", "BEGIN NULL; END;", "DISABLED")],
        "search_condition": [("a > 0", "NOT VALIDATED", "ENABLED"), ("b > 0", "NOT VALIDATED", "DISABLED")],
        "all_indexes": [("I", "UNIQUE", 0, None, "A", None), ("J", "NONUNIQUE", 1, "bitmap", "B", None)],
    }

    def fetch(query):
        return next((rows for piece, rows in answers.items() if piece in query.parts[0]), [])

    details = catalog.details(SimpleNamespace(fetch=fetch), Table("A", "T"))
    assert [trigger.enabled for trigger in details.triggers] == [False]
    assert [(index.valid, index.method) for index in details.indexes] == [(False, None), (True, "bitmap")]
    assert (details.unvalidated_checks, details.unenforced_checks) == (["a > 0", "b > 0"], ["b > 0"])


@pytest.mark.engines("oracle")
def test_values_on_a_server(serve):
    expected = {
        "TIMESTAMP '2024-02-29 01:02:03.123456789 -03:30'": "2024-02-29T01:02:03.123456789-03:30",
        "TIMESTAMP '2024-02-29 01:02:03 Europe/Oslo'": "2024-02-29T01:02:03+01:00",
        "DATE '2024-02-29'": "2024-02-29T00:00:00",
        "INTERVAL '1-2' YEAR TO MONTH": "+01-02",
        "CAST(1.1 AS NUMBER(5, 2))": "1.10",
        "TO_CLOB('é')": "é",
        "TO_BLOB(HEXTORAW('00FF'))": {"base64": "AP8=", "bytes": 2},
    }
    assert serve().rows(f"SELECT {', '.join(expected)} FROM dual") == [list(expected.values())]
