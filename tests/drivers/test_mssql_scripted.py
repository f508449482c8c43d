"""The real executable and real ODBC drivers, against a scripted TDS server. No SQL Server runs what is sent here."""

import base64
import platform
import struct
import subprocess
from datetime import datetime, timedelta
from decimal import Decimal
from importlib.resources import files
from itertools import chain, count

import psutil
import pyodbc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.client import Session, eventually
from tests.support.programs import Missing, program
from tests.support.tds import types
from tests.support.tds.replies import affected, error, printed, rows
from tests.support.tds.server import HANG_UP, WAIT, ScriptedServer

pytestmark = pytest.mark.platforms("linux")

MICROSOFT = pytest.mark.parametrize("library", ["microsoft"], indirect=True)
FREETDS = pytest.mark.parametrize("library", ["freetds"], indirect=True)
PASSWORD = "p}é=1"
ONE = {"n": types.INT}


@pytest.fixture(scope="module")
def _server(installed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tds")
    certificate = folder / "server.crt", folder / "server.key"
    with installed():
        command = [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=127.0.0.1"]
    subprocess.run([*command, "-out", certificate[0], "-keyout", certificate[1]], check=True, capture_output=True)
    server = ScriptedServer(certificate)
    yield server
    server.close()


@pytest.fixture
def tds(_server):
    _server.forget()
    return _server


@pytest.fixture(scope="module", params=["microsoft", "freetds"])
def library(request, installed, tmp_path_factory):
    """The environment of a host on which this is the only ODBC driver."""
    with installed():
        if request.param == "microsoft":
            machine = platform.machine().replace("aarch64", "arm64")
            (file,) = (files("mssql_python_odbc") / f"libs/linux/debian_ubuntu/{machine}/lib").glob("libmsodbcsql*")
            name = "ODBC Driver 18 for SQL Server"
        elif "FreeTDS" in pyodbc.drivers():
            name, file = "FreeTDS", "libtdsodbc.so"
        else:
            raise Missing("The ODBC driver FreeTDS is not installed")
    folder = tmp_path_factory.mktemp("odbc")
    (folder / "odbcinst.ini").write_text(f"[{name}]\nDriver = {file}\n")
    return {"ODBCSYSINI": str(folder)}


def conn(server, keys="TrustServerCertificate=yes"):
    return f"Server=tcp:127.0.0.1,{server.port};Database=shop;User Id=app;Password={PASSWORD};{keys}"


@pytest.fixture
def start(tds, library, _kept_sessions):
    """A dbmcp on the scripted server. Tests share it."""

    def get(*arguments):
        key = library["ODBCSYSINI"], *arguments
        if key not in _kept_sessions:
            _kept_sessions[key] = Session("--conn", conn(tds), *arguments, env=library)
        return _kept_sessions[key]

    return get


@pytest.fixture
def reader(start):
    return start()


@pytest.fixture
def writer(start):
    return start("--mode", "full")


def is_freetds(library):
    with open(f"{library['ODBCSYSINI']}/odbcinst.ini") as registered:
        return "FreeTDS" in registered.read()


def shown(server, tds, *typed):
    """What dbmcp makes of a row of these types and values."""
    tds.answer("FROM t", rows({f"c{place}": kind for place, (kind, _) in enumerate(typed)}, [[v for _, v in typed]]))
    (row,) = server.rows("SELECT * FROM t")
    return row


def test_the_login_arrives_whole_and_encrypted(tds, library, session):
    assert session("--conn", conn(tds), env=library).ok("db_info")["database"] == "shop"
    assert tds.logins[-1] == {
        "user": "app",
        "password": PASSWORD,
        "app": "dbmcp",
        "database": "shop",
        "encrypted": True,
    }


@MICROSOFT
def test_a_certificate_that_nobody_vouches_for_gets_its_hint(tds, library, session):
    server = session("--conn", conn(tds, "Encrypt=yes"), env=library)
    assert "TrustServerCertificate=yes" in server.fails("unavailable", "db_info")["hint"]


@FREETDS
def test_freetds_as_an_odbc_source_does_not_skip_the_tls_keys(tds, library, session):
    server = session("--conn", "Driver=FreeTDS;" + conn(tds, "Encrypt=yes;TrustServerCertificate=yes"), env=library)
    assert server.ok("db_info")["driverId"] == "ODBC"
    assert (tds.logins[-1]["encrypted"], tds.logins[-1]["password"]) == (True, PASSWORD)


# Each is shown as it is written here.
VALUES = [
    (types.BIT, True),
    (types.TINYINT, 255),
    (types.INT, -(2**31)),
    (types.REAL, 1.1),
    (types.REAL, 1234567.9),
    (types.REAL, 3.4028235e38),
    (types.FLOAT, 0.30000000000000004),
    (types.MONEY, "-922337203685477.5808"),
    (types.decimal(38, 10), "0.5000000000"),
    (types.decimal(38, 0), "9" * 38),
    (types.UNIQUEIDENTIFIER, "6F9619FF-8B86-D011-B42D-00C04FC964FF"),
    (types.DATE, "0001-02-03"),
    (types.TIME, "01:02:03"),
    (types.TIME, "01:02:03.500000"),
    (types.DATETIME2, "9999-12-31T23:59:59.9999999"),
    (types.DATETIMEOFFSET, "2024-02-29T01:02:03.0000001+05:45"),
    (types.DATETIMEOFFSET, "2024-02-29T01:02:03-00:30"),
    (types.DATETIME, "1753-01-01T00:00:00.997"),
    (types.SMALLDATETIME, "2079-06-06T23:59:00"),
    (types.VARCHAR, "é€"),
    (types.NVARCHAR, "😀"),
    (types.NVARCHAR, ""),
]
BYTES = {"base64": "AP8=", "bytes": 2}


def test_values(reader, tds):
    typed = [*VALUES, (types.XML, "<a>é</a>"), (types.NVARCHAR_MAX, "a😀" * 3000)]
    binary = [(kind, b"\0\xff") for kind in (types.VARBINARY, types.VARBINARY_MAX, types.HIERARCHYID)]
    assert shown(reader, tds, *typed, *binary) == [value for _, value in typed] + [BYTES] * 3
    assert set(shown(reader, tds, *[(kind, None) for kind, _ in typed + binary])) == {None}


@MICROSOFT
def test_a_variant_is_shown_as_what_it_holds(reader, tds):
    held = [*VALUES, (types.VARBINARY, b"\0\xff"), (types.VARBINARY, b""), None]
    tds.answer("FROM t", rows({"value": types.SQL_VARIANT}, [[each] for each in held]))
    expected = [value for _, value in VALUES] + [BYTES, {"base64": "", "bytes": 0}, None]
    assert reader.rows("SELECT value FROM t") == [[value] for value in expected]


@FREETDS
def test_freetds_shows_a_variant_as_text(reader, tds):
    assert shown(reader, tds, (types.SQL_VARIANT, (types.INT, 7)), (types.SQL_VARIANT, None)) == ["7", None]


def seconds(ticks):
    return f".{ticks:07}".removesuffix("0") if ticks else ""


def decimals(precision):
    def typed(scale, units):
        return types.decimal(precision, scale), format(Decimal(f"{units}e-{scale}"), "f")

    return st.builds(typed, st.integers(0, precision), st.integers(1 - 10**precision, 10**precision - 1))


def with_offset(moment, minutes):
    return f"{moment}{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"


def old_datetime(days, ticks):
    moment = datetime(1900, 1, 1) + timedelta(days, milliseconds=round(ticks * 10 / 3))
    return moment.isoformat(timespec="milliseconds").removesuffix(".000")


CLOCKS = st.builds(lambda time, ticks: f"{time:%H:%M:%S}{seconds(ticks)}", st.times(), st.integers(0, 10**7 - 1))
DAYS = st.dates(datetime(1, 1, 2).date(), datetime(9999, 12, 30).date()).map(str)
MOMENTS = st.builds("{}T{}".format, DAYS, CLOCKS)
TYPED = st.integers(1, 38).flatmap(decimals) | st.one_of(
    st.tuples(st.just(kind), values)
    for kind, values in [
        (types.BIGINT, st.integers(-(2**63), 2**63 - 1)),
        (types.SMALLINT, st.integers(-(2**15), 2**15 - 1)),
        (types.REAL, st.floats(width=32, allow_nan=False, allow_infinity=False, allow_subnormal=False)),
        (types.FLOAT, st.floats(allow_nan=False, allow_infinity=False, allow_subnormal=False)),
        (types.MONEY, st.integers(-(2**63), 2**63 - 1).map(lambda units: format(Decimal(f"{units}e-4"), "f"))),
        (types.DATE, DAYS),
        (types.TIME, CLOCKS),
        (types.DATETIME2, MOMENTS),
        (types.DATETIMEOFFSET, st.builds(with_offset, MOMENTS, st.integers(-840, 840))),
        (types.DATETIME, st.builds(old_datetime, st.integers(-53690, 2958463), st.integers(0, 86400 * 300 - 1))),
        (types.UNIQUEIDENTIFIER, st.uuids().map(lambda value: str(value).upper())),
        (types.NVARCHAR, st.text()),
        (types.VARCHAR, st.text(st.characters(codec="cp1252"))),
        (types.VARBINARY, st.binary()),
    ]
)


@settings(max_examples=settings.default.max_examples // 5)
@given(typed=st.lists(TYPED, min_size=10, max_size=10))
def test_any_value_is_shown_as_it_is_stored(reader, tds, library, typed):
    variants = [] if is_freetds(library) else [(types.SQL_VARIANT, each) for each in typed]
    # Beside a variant, the other columns are read in another way too.
    for sent in [typed, typed + variants] if variants else [typed]:
        for (kind, stored), value in zip(typed * 2, shown(reader, tds, *sent), strict=False):
            if kind is types.REAL:
                assert struct.unpack("f", struct.pack("f", value)) == (stored,)
                assert value == float(f"{value:.9g}")
            elif kind is types.VARBINARY:
                assert base64.b64decode(value["base64"]) == stored
            else:
                assert value == (str(stored) if kind is types.BIGINT and abs(stored) >= 2**53 else stored)


@pytest.mark.parametrize("kind", ["JSON", "XML"])
def test_a_document_that_the_server_cut_into_rows_is_one_value(reader, tds, kind):
    pieces = [["a" * 2033], ["b" * 2033], ["c"]]
    tds.answer("FROM t", rows({f"{kind}_F52E2B61-18A1-11d1-B105-00805F49916B": types.NVARCHAR_MAX}, pieces))
    answer = reader.ok("run_query", sql=f"SELECT * FROM t FOR {kind} AUTO", format="compact", max_rows=1)
    assert (answer["rows"], answer["truncated"]) == ([["".join(chain(*pieces))]], False)


def test_parameters_arrive_exactly(reader, tds):
    given = [None, True, 7, 2**40, 10**30, 0.1, 1e300, 1e-50, 10**40 + 1, "", "é😀", "😀" * 2001, "x" * 9000, [1, "a"]]
    params = {f"p{place}": value for place, value in enumerate(given)}
    reader.ok("run_query", sql="SELECT " + ", ".join(f":{name}" for name in params), params=params)
    sent = tds.sent("SELECT  @P1")
    assert list(sent.values) == [*given[:5], Decimal("0.1"), 1e300, 1e-50, str(10**40 + 1), *given[9:13], '[1, "a"]']
    assert "ntext" not in sent.declared.lower()


def test_a_name_that_is_used_twice_is_one_parameter(reader, tds):
    sql = "SELECT :a, LEFT(n, :k) FROM t WHERE n IN (:ids) OR m IN (:ids) GROUP BY LEFT(n, :k)"
    reader.ok("run_query", sql=sql, params={"a": None, "k": 2, "ids": [5, 6]})
    sent = tds.sent("FROM t")
    expected = "SELECT @P1, LEFT(n, @P2) FROM t WHERE n IN (@P3, @P4) OR m IN (@P3, @P4) GROUP BY LEFT(n, @P2)"
    assert (sent.sql.replace(" ", ""), sent.values) == (expected.replace(" ", ""), (None, 2, 5, 6))


def test_too_long_a_list_names_the_limit(reader, tds):
    sql = "SELECT 1 FROM t WHERE n IN (:ids)"
    reader.ok("run_query", sql=sql, params={"ids": list(range(2000))})
    assert tds.sent("FROM t").values == tuple(range(2000))
    answer = reader.fails("invalid_argument", "run_query", sql=sql, params={"ids": list(range(2200))})
    assert "2100" in answer["message"]
    assert "OPENJSON" in answer["hint"]


def test_a_procedure_s_result_sets_and_messages(writer, tds):
    second = rows({"b": types.NVARCHAR}, [["x"]])
    tds.answer("EXEC p", printed("[1] é"), affected(9), rows(ONE, [[1]]), printed("two"), second, printed("three"))
    answer = writer.ok("run_statement", sql="EXEC p")
    assert (answer["rows"], answer["messages"]) == ([{"n": 1}], ["[1] é", "two", "three"])
    assert [more["rows"] for more in answer["moreResults"]] == [[{"b": "x"}]]
    assert "commit" in tds.events


def test_a_report_is_a_read_whose_later_results_follow_one_that_was_cut(reader, tds):
    tds.answer("sp_help", rows(ONE, [[1], [2], [3]]), printed(" "), rows(ONE, [[4]]), printed("No indexes."))
    answer = reader.ok("run_query", sql="sp_help t", max_rows=1, format="compact")
    assert (answer["rows"], answer["moreResults"][0]["rows"], answer["messages"]) == ([[1]], [[4]], ["No indexes."])


def test_a_script_that_only_reads_is_sent_whole_and_leaves_no_setting(reader, tds):
    tds.answer("FROM t", affected(1), rows(ONE, [[1]]))
    sql = "DECLARE @d date = '2024-01-01'; SELECT n FROM t WHERE d > @d"
    assert (reader.rows(sql), tds.sent("FROM t").sql) == ([[1]], sql)
    assert reader.rows("SET NOCOUNT ON; SELECT n FROM t;") == [[1]]
    assert tds.sent("SET NOCOUNT ON; SELECT n FROM t").declared  # So it ran in a scope of its own.
    assert "commit" not in tds.events


def test_a_write_s_count_is_its_own_and_not_its_trigger_s(writer, tds):
    tds.answer("UPDATE t", affected(9), affected(2))
    assert writer.ok("run_statement", sql="UPDATE t SET n = 1")["rowsAffected"] == 2
    tds.answer("UPDATE t", rows(ONE, [[1]]), affected(3))
    assert writer.ok("run_statement", sql="UPDATE t SET n = 1")["rowsAffected"] == 3
    tds.answer("UPDATE t", printed("none"), affected(0))
    answer = writer.ok("run_statement", sql="UPDATE t SET n = 1")
    assert (answer["rowsAffected"], answer["messages"]) == (0, ["none"])


def test_an_error_after_result_sets_undoes_the_write(writer, tds):
    tds.answer("EXEC p", rows(ONE, [[1]]), rows(ONE, [[2]]), printed("nearly"), error(50000, "Out of stock."))
    answer = writer.fails("sql_error", "run_statement", sql="EXEC p")
    assert (answer["message"], answer["messages"]) == ("Out of stock.", ["nearly"])
    assert "commit" not in tds.events


def test_ddl_gives_up_on_a_lock_and_an_identity_of_another_call_is_refused(writer, tds):
    tds.answer("SELECT @@LOCK_TIMEOUT", rows(ONE, [[5000]]))
    tds.answer("ALTER TABLE", error(1222, "Lock request time out period exceeded."))
    assert "--lock-timeout" in writer.fails("timeout", "run_statement", sql="ALTER TABLE t ADD c int")["hint"]
    assert tds.sent("SET LOCK_TIMEOUT 1000")
    assert tds.sent("SET LOCK_TIMEOUT 5000")
    tds.answer("SELECT scope_identity()", rows(ONE, [[None]]))
    writer.fails("refused", "run_statement", sql="INSERT INTO t VALUES (SCOPE_IDENTITY())")
    assert not any("INSERT INTO t" in statement.sql for statement in tds.statements)


def test_errors_lead_the_right_way(reader, writer, tds):
    tds.answer("FROM t", list(rows(ONE, [[1]]))[:-1], error(1205, "It was chosen as the deadlock victim.", 13))
    assert "Try again" in reader.fails("sql_error", "run_query", sql="SELECT n FROM t")["hint"]
    tds.answer("FROM t", error(3906, 'Failed to update database "shop" because the database is read-only.'))
    assert "primary" in writer.fails("refused", "run_statement", sql="DELETE FROM t")["hint"]
    tds.answer("FROM t", error(916, 'The login is not able to access the database "other".', 14))
    assert "other" in reader.fails("sql_error", "run_query", sql="SELECT n FROM t")["message"]


def test_a_read_goes_on_after_its_connection_is_lost(reader, tds):
    answers = iter([[HANG_UP], rows(ONE, [[1]])])
    tds.script["FROM t"] = lambda: next(answers)
    assert reader.rows("SELECT n FROM t") == [[1]]


def test_a_time_out_cancels_the_statement(start, tds):
    server = start("--timeout", "1500")
    eventually(lambda: "error" not in server.call("db_info"))  # On a busy host, connecting can take that long.
    tds.answer("FROM t", [WAIT])
    server.fails("timeout", "run_query", sql="SELECT n FROM t")
    eventually(lambda: "cancel" in tds.events)
    tds.answer("FROM t", rows(ONE, [[1]]))
    eventually(lambda: server.call("run_query", sql="SELECT n FROM t").get("rows") == [{"n": 1}])


def test_an_endless_read_is_cancelled_once_the_page_is_full(reader, tds):
    tds.script["FROM t"] = lambda: rows(ONE, ([number] for number in count()))
    answer = reader.ok("run_query", sql="SELECT n FROM t", max_rows=2, format="compact")
    assert (answer["rows"], answer["truncated"]) == ([[0], [1]], True)
    assert "cancel" in tds.events
    assert "commit" not in tds.events


def test_memory_follows_the_answer_and_not_the_rows(tds, library, session):
    before = set(psutil.Process().children())
    server = session("--conn", conn(tds, "Encrypt=no"), env=library)
    (process,) = set(psutil.Process().children()) - before

    def peak():
        with open(f"/proc/{process.pid}/status") as status:
            return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))

    shown(server, tds, (types.INT, 1))
    at_rest = peak()
    tds.script["FROM t"] = lambda: rows({"a": types.NVARCHAR_MAX}, (["x" * 1_000_000] for _ in range(600)))
    assert server.ok("run_query", sql="SELECT a FROM t")["truncated"]
    assert peak() - at_rest < 60_000_000


def table(*values):
    """A result set whose types are those of its first row."""
    kinds = {bool: types.BIT, int: types.INT}
    return rows({f"c{place}": kinds.get(type(each), types.NVARCHAR) for place, each in enumerate(values[0])}, values)


@MICROSOFT
def test_what_is_not_in_force_is_marked(tds, library, session):
    tds.answer("RTRIM(o.type)", table([1, "dbo", "t", "U", None]))
    tds.answer("c.is_nullable", table([1, "n", True, 0, 0, None, "int", 4, 10, 0]))
    tds.answer("sys.foreign_keys", table([9, 1, 1, "NO_ACTION", "NO_ACTION", True, False, "n", "n"]))
    tds.answer("sys.triggers", table(["g", False, "CREATE TRIGGER g", True, "INSERT"]))
    tds.answer("i.is_unique", table(["i", True, None, True, "clustered", "n"], ["j", False, None, False, "", "n"]))
    tds.answer("sys.check_constraints", table(["(n>0)", False, False], ["(n>1)", True, False], ["(n>2)", True, True]))
    tds.answer("SUM(", table([0]))
    answer = session("--conn", conn(tds), env=library).ok("describe_table", table="t")
    assert [index.get("valid") for index in answer["indexes"]] == [False, None]
    assert [(key.get("valid"), key.get("enforced")) for key in answer["foreignKeys"]] == [(False, None)]
    assert [trigger["enabled"] for trigger in answer["triggers"]] == [False]
    assert answer["checks"] == [
        "(n>0)",
        {"definition": "(n>1)", "valid": False},
        {"definition": "(n>2)", "valid": False, "enforced": False},
    ]
