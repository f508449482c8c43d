"""A file or a folder as a source, and the folders that a DuckDB source may read."""

import json
import sqlite3
import sys
from contextlib import closing

import duckdb
import openpyxl
import pytest

from dbmcp.plugin import InvalidArgument, Mode, Refused
from dbmcp.sources.registry import driver_for, target_for
from tests.support.client import run

PEOPLE = "id,email,city\n1,ana@example.com,Lima\n2,bo@example.com,Oslo\n"


@pytest.fixture
def data(tmp_path):
    folder = tmp_path / "year=2024"
    folder.mkdir()
    (folder / "people.csv").write_text(PEOPLE)
    (tmp_path / "outside.csv").write_text("secret\nkept\n")
    duckdb.execute(f"COPY (SELECT 1 AS person, 12.50 AS total) TO '{folder}/orders.parquet'")
    return folder


def save_workbook(file, *sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name in sheets:
        sheet = book.create_sheet(name)
        sheet.append(["sheet", "pay"])
        sheet.append([name, 100])
    book.save(file)


def listed(server):
    return {table["name"]: table["type"] for table in server.ok("list_tables")["tables"]}


def test_a_folder_is_a_database_that_follows_its_files(data, session):
    server = session("--conn", data)
    assert server.ok("db_info")["driverId"] == "Files"
    assert server.rows("SELECT city, o.* FROM people JOIN orders o ON person = id") == [["Lima", 1, "12.50"]]
    assert listed(server) == {"orders": "table", "people": "table"}

    save_workbook(data / "Book.XLSX", "Q1", "Q 2")
    (data / "people.csv").write_text("id,age\n3,40\n")
    (data / "orders.json").write_text('[{"id": 7}]')
    (data / "bad.csv").write_bytes(b"name\nZo\xeb\n")
    (data / "it's [1].tsv").write_text("a\tb\n1\t2\n")
    duckdb.execute(f"COPY (SELECT 1) TO '{data}/r1.parquet'; COPY (SELECT 2) TO '{data}/r[1].parquet'")
    tables = ["Book_Q1", "Book_Q 2", "orders_json", "orders_parquet", "people", "it's [1]", "r1", "r[1]"]
    assert listed(server) == dict.fromkeys(tables, "table") | {"bad": "unreadable"}
    assert sorted(name for (name,) in server.rows("SHOW TABLES")) == sorted(tables)
    assert server.rows('FROM people, "book_q 2", "it\'s [1]", "r[1]"') == [[3, 40, "Q 2", 100, 1, 2, 2]]
    assert "bad.csv is not UTF-8" in server.fails("sql_error", "describe_table", table="bad")["message"]
    assert "Book_Q1" in server.fails("sql_error", "run_query", sql="FROM book")["hint"]
    assert "people" in json.dumps(server.ok("search_schema", query="age"))
    assert server.ok("describe_table", table="people", profile=True)["columns"][1]["profile"]["max"] == 40
    assert server.ok("run_query", sql="FROM people", explain=True)["plan"]
    assert server.rows("PIVOT people ON id USING sum(age)") == [[40]]
    (uri,) = (uri for uri in server.resources() if uri.endswith("people"))
    assert "age" in server.content(uri).text

    (data / "people.csv").unlink()
    server.fails("sql_error", "run_query", sql="FROM people")


def test_nothing_else_is_read_and_nothing_is_written_even_in_full(data, session):
    (data / ".callers").mkdir()
    for name in (".callers/mine.csv", ".hidden.csv", "half.csv.part", "~$open.xlsx"):
        (data / name).write_text("secret\nkept\n")
    (data / "link.csv").symlink_to(data.parent / "outside.csv")
    (data / "inner.csv").symlink_to(data / ".hidden.csv")
    before = sorted(data.parent.rglob("*"))
    server = session("--conn", data, "--mode", "full")
    assert listed(server).keys() == {"orders", "people"}
    assert server.ok("db_info")["accessMode"] == "readonly"
    assert "run_statement" not in server.tools()
    for path in ("../outside.csv", ".callers/mine.csv", ".hidden.csv", "link.csv", "*.csv"):
        server.fails("refused", "run_query", sql=f"FROM '{data}/{path}'")
        server.fails("refused", "run_query", sql=f"FROM people, '{data}/{path}'")
    for sql in (f"COPY people TO '{data}/copy.csv'", "DELETE FROM people", "INSTALL excel", "FROM read_csv('x.csv')"):
        assert "every mode" in server.fails("refused", "run_query", sql=sql)["hint"]
    assert sorted(data.parent.rglob("*")) == before


@pytest.mark.parametrize("prefix", ["", "EXPLAIN ANALYZE ", "EXPLAIN (ANALYZE) "])
def test_behind_the_guard_a_served_file_cannot_be_overwritten(data, prefix):
    driver = driver_for(target_for(str(data)), trusted=True)
    with closing(driver.connect(Mode.FULL, 1000)) as connection, connection.reading(1000), pytest.raises(Refused):
        connection.fetch(f"{prefix}COPY (SELECT 1) TO '{data}/people.csv' (USE_TMP_FILE false)")
    assert (data / "people.csv").read_text() == PEOPLE


def test_a_policy_holds_whatever_a_file_comes_to_be_called(data, session):
    save_workbook(data / "wages.xlsx", "May")
    (data / "late.jsonl").write_text('{"id": 1}\n' * 200 + '{"id": 2, "email": "cy@example.com"}\n')
    (data / "notes.md").write_text("Notes")
    server = session("--conn", data, "--deny-tables", "wages", "--mask", "people.email,late.email", "--files", data)
    assert server.rows("FROM people LIMIT 1") == [[1, "***", "Lima"]]
    assert server.rows("FROM late WHERE id = 2") == [[2, "***"]]
    server.fails("refused", "run_query", sql="SELECT upper(email) FROM late")
    assert "example.com" not in server.text("describe_table", table="people", profile=True)
    assert "example.com" not in server.text("run_query", sql=f"FROM orders, '{data}/people.csv'")
    assert [uri for uri in server.resources() if uri.startswith("file:")] == ["file:///notes.md"]

    save_workbook(data / "wages.xlsx", "May", "June")
    (data / "people.json").write_text('[{"id": 1}]')
    assert listed(server).keys() == {"late", "orders", "people_csv", "people_json"}
    server.fails("not_available", "run_query", sql="FROM wages_June")
    assert server.rows("SELECT email FROM people_csv LIMIT 1") == [["***"]]


def test_results_from_two_databases_are_joined_in_the_export_folder(tmp_path, session):
    for name, rows in (("crm", "1 AS id, '007' AS code"), ("shop", "1 AS id, 2.5 AS total")):
        with closing(sqlite3.connect(tmp_path / f"{name}.db")) as database:
            database.execute(f"CREATE TABLE t AS SELECT {rows}")
    sources = {"crm": "crm.db", "shop": "shop.db", "exports": "exports"}
    documents = [f"{{kind: source, name: {name}, conn: {conn}}}" for name, conn in sources.items()]
    (tmp_path / "dbmcp.yaml").write_text("\n---\n".join(["{kind: server, exportDir: exports}", *documents]))
    server = session("--config", tmp_path / "dbmcp.yaml")
    assert server.ok("list_tables", source="exports")["tables"] == []
    server.ok("export_query", source="crm", sql="SELECT * FROM t", file="customers.csv")
    server.ok("export_query", source="shop", sql="SELECT * FROM t", file="orders.jsonl")
    joined = server.ok("run_query", source="exports", sql="SELECT code, total FROM customers JOIN orders USING (id)")
    assert joined["rows"] == [{"code": "007", "total": 2.5}]


@pytest.mark.parametrize("ending", ["parquet", "xlsx"])
def test_typed_exports_are_read_back_exactly(tmp_path, session, ending):
    config = tmp_path / "dbmcp.yaml"
    config.write_text("{kind: source, name: own, conn: 'duckdb:///:memory:'}\n---\n{kind: source, name: out, conn: .}")
    server = session("--config", config, "--export-dir", tmp_path, "--format", "compact")
    sql = """FROM (VALUES
        (9223372036854775807, 1234567890123456789012345678.0123456780, 0.1::DOUBLE + 0.2, '=1+1', '00123', true,
            DATE '1899-01-01', TIMESTAMP '2024-02-01 10:11:12.123456', TIMESTAMPTZ '2024-02-01 10:11:12+02'),
        (1, 1.5, 'nan', ' a ', '7', NULL, DATE '2024-02-01', TIMESTAMP '2024-02-01', NULL))"""
    server.ok("export_query", source="own", sql=sql, file=f"typed.{ending}")
    written = server.ok("run_query", source="own", sql=sql)["rows"]
    assert server.ok("run_query", source="out", sql="FROM typed")["rows"] == written


def test_connect_opens_files_but_no_hidden_ones(data, session):
    (data / ".config").mkdir()
    server = session()
    assert server.ok("connect", connection_string=f"{data}/people.csv?encoding=latin-1")["driverId"] == "Files"
    assert listed(server).keys() == {"people"}
    server.fails("refused", "run_query", sql=f"FROM people, '{data}/orders.parquet'")
    server.fails("refused", "connect", connection_string=f"{data}/.config")
    server.fails("unavailable", "connect", connection_string=f"{data}/absent.csv", mode="full")
    assert not (data / "absent.csv").exists()


@pytest.mark.parametrize(
    "conn", ["a.csv?encoding=klingon", "a.csv?encoding=zip", "a.csv?header_row=x", "a.csv?totals=a.csv:x"]
)
def test_a_wrong_connection_string_is_told_at_once(conn):
    with pytest.raises(InvalidArgument):
        driver_for(target_for(conn), trusted=True)


def test_check_names_the_files_that_cannot_be_read(data):
    (data / "bad.xlsx").write_text("no workbook")
    report = run("check", "--conn", data)
    assert report.returncode == 0
    assert all(part in report.stdout for part in ("Engine: Files", "3 tables", "Warning: bad.xlsx is not"))


def test_a_missing_library_gives_its_install_command(data, session):
    without = "import sys; sys.modules['python_calamine'] = None; from dbmcp.cli.main import main; main()"
    server = session("--conn", data, command=[sys.executable, "-c", without])
    assert "dbmcp[files]" in server.fails("unavailable", "list_tables")["hint"]


@pytest.fixture
def views(data):
    file = data.parent / "views.duckdb"
    with closing(duckdb.connect(file)) as database:
        database.execute(f"CREATE VIEW people AS FROM read_csv('{data}/people.csv', hive_partitioning = false)")
        database.execute(f"CREATE VIEW outside AS FROM '{data.parent}/outside.csv'")
    return file


def test_data_dirs_open_those_folders_to_reads(data, views, session):
    (data / "link.csv").symlink_to(data.parent / "outside.csv")
    server = session("--conn", views, "--data-dirs", data, "--mode", "readwrite")
    assert server.rows("SELECT count(*) FROM people") == [[2]]
    assert server.rows(f"SELECT total FROM read_parquet('{data}/*.parquet')") == [["12.50"]]
    assert server.rows(f"SELECT count(*) FROM '{data}/people.csv'") == [[2]]
    for sql in ("FROM outside", f"FROM read_csv('{data}/../outside.csv')", f"FROM '{data}/link.csv'"):
        server.fails("refused", "run_query", sql=sql)
    server.fails("refused", "run_statement", sql=f"COPY people TO '{data}/copy.csv'")


def test_data_dirs_belong_to_one_source_and_under_a_policy_to_its_views(data, views, session):
    config = data.parent / "dbmcp.yaml"
    config.write_text(
        f"{{kind: source, name: open, conn: views.duckdb, dataDirs: ['{data.name}'], mask: [people.email]}}\n"
        "---\n{kind: source, name: shut, conn: views.duckdb}"
    )
    server = session("--config", config)
    assert server.ok("run_query", source="open", sql="SELECT email FROM people")["rows"][0] == {"email": "***"}
    for table in (f"read_csv('{data}/people.csv')", f"'{data}/people.csv'"):
        assert "error" in server.call("run_query", source="open", sql=f"FROM {table}")
    server.fails("refused", "run_query", source="shut", sql="FROM people")


def test_data_dirs_that_cannot_apply_stop_the_start(data):
    assert "is not a folder" in run("--conn", "a.duckdb", "--data-dirs", data / "absent").stderr
