"""An Access file through mdbtools' ODBC driver. The file was written with pyOpenVBA, and holds the rows below."""

import lzma
from contextlib import closing
from pathlib import Path

import pytest

from dbmcp.plugin import Mode
from tests.support.client import Session
from tests.support.programs import Missing


@pytest.fixture(scope="module")
def conn(installed, tmp_path_factory):
    with installed():
        import pyodbc

        if "MDBTools" not in pyodbc.drivers():
            raise Missing("The ODBC driver MDBTools is not installed")
    file = tmp_path_factory.mktemp("access") / "shop.accdb"
    file.write_bytes(lzma.decompress(Path(__file__).with_name("shop.accdb.xz").read_bytes()))
    return f"Driver={{MDBTools}};DBQ={file}"


@pytest.fixture(scope="module")
def server(conn):
    with Session("--conn", conn, "--mode", "full", "--max-bytes", "900000") as session:
        yield session


def test_tables_are_listed_described_and_found(server):
    assert "SQLite" in server.ok("db_info")["serverVersion"]
    assert sorted(table["name"] for table in server.ok("list_tables")["tables"]) == ["Größe Liste", "customer"]
    table = server.ok("describe_table", table="Größe Liste", profile=True)
    assert [column["name"] for column in table["columns"]] == ["id", "Straße Nr", "customer_id"]
    assert table["sampledRows"] == 1
    assert "customer" in str(table["foreignKeys"])
    assert server.ok("search_schema", query="email")["tables"][0]["name"] == "main.customer"
    assert "customer" in server.fails("sql_error", "run_query", sql="SELECT * FROM custommer")["hint"]


def test_values(server):
    assert server.rows("SELECT name, born, ratio, small, active, b, s FROM customer") == [
        ["Müller 日本", "1924-02-29 01:02:03", 0.30000000000000004, 1.1, 1, 200, -5],
        ["O'Hara", "2024-01-02 00:00:00", 1.5, None, 0, None, None],
        [None, None, None, None, 0, None, None],
    ]
    assert server.rows("SELECT length(photo), hex(substr(photo, -2)) FROM customer WHERE id < 3") == [
        [60_000, "00FF"],
        [2, "0061"],
    ]


def test_a_value_that_is_not_whole_is_named(server):
    assert "memo1 at 16 kB" in server.ok("run_query", sql="SELECT length(memo1) FROM customer")["warning"]
    assert "credit are rounded" in server.ok("run_query", sql="SELECT credit FROM customer")["warning"]
    assert "warning" not in server.ok("run_query", sql="SELECT name FROM customer")


@pytest.mark.parametrize(
    ("rest", "ids"),
    [
        ("WHERE credit > 2", [1]),
        ("WHERE name IS NULL", [3]),
        ("WHERE name <> :name", [1]),
        ("WHERE born > '2000-01-01'", [2]),
        ("WHERE s = -5 AND b = 200", [1]),
        ("WHERE id = 1 AND id = 2 OR id = 3", [3]),
        ("JOIN [Größe Liste] USING (id)", [1]),
        ("WHERE id NOT IN (SELECT customer_id FROM [Größe Liste]) ORDER BY id DESC", [3, 2]),
    ],
)
def test_queries_that_mdbtools_rejects_or_answers_wrongly(server, rest, ids):
    assert server.rows(f"SELECT id FROM customer {rest}", name="o'hara") == [[each] for each in ids]


def test_a_write_is_refused(server):
    for sql in ("DELETE FROM customer", "DROP TABLE customer", "VACUUM"):
        assert "only read" in server.fails("refused", "run_statement", sql=sql)["message"]
    assert server.rows("SELECT count(*) FROM customer") == [[3]]


def test_a_mask_holds(conn, session):
    server = session("--conn", conn, "--mask", "customer.email")
    assert server.rows("SELECT email FROM customer WHERE id = 1") == [["***"]]


def test_an_unknown_driver_that_reports_no_transactions_is_not_trusted_to_roll_back(conn):
    from dbmcp.drivers.odbc.source import SourceConnection
    from dbmcp.drivers.odbc_connection import open_connection

    with closing(SourceConnection(open_connection(conn, 10_000, autocommit=True), Mode.READONLY)) as connection:
        assert (connection.read_only_enforced_by, connection.rules.transactional_writes) == (("guard",), False)
        with connection.reading(10_000):
            assert connection.fetch("SELECT id FROM customer") == [[1], [2], [3]]
        assert connection.info().database == ""
