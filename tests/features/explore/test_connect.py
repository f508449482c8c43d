"""What a model may do with `connect`, on a server that was started with no database."""

import sqlite3
from contextlib import closing

import pytest

from dbmcp.settings.modes import Mode
from dbmcp.sources.registry import driver_for, target_for
from tests.features.write.test_confirm import Person
from tests.support.client import ERAS

REACHES = {
    "duckdb": (
        "SELECT * FROM read_text('{notes}')",
        "SELECT * FROM '{notes}'",
        "COPY (SELECT 1) TO '{notes}'",
        "ATTACH '{new}' AS other",
        "EXPORT DATABASE '{new}'",
        "INSTALL '{notes}'",
        "SET enable_external_access = true",
        "SET profiling_output = '{new}'",
        "SET temp_directory = '{new}'",
    ),
    "sqlite": (
        "ATTACH '{new}' AS other",
        "VACUUM INTO '{new}'",
        "/* a copy */ VACUUM \"main\" INTO '{new}' || ''",
        "SELECT load_extension('{notes}')",
        "PRAGMA temp_store_directory = '{folder}'",
    ),
    "odbc_sqlite": ("ATTACH '{new}' AS other", "SELECT \"blob_export\"(x'41', '{notes}')"),
    "mariadb": (
        "LOAD DATA LOCAL INFILE '{notes}' INTO TABLE made",
        "SELECT LOAD_FILE('{notes}')",
        "SELECT 1 INTO OUTFILE '{new}'",
    ),
    "postgresql": (
        "COPY made FROM '{notes}'",
        "COPY (SELECT 1) TO E'{new}'",
        "SELECT pg_catalog.pg_read_file('{notes}')",
    ),
    "odbc_mariadb": ("LOAD DATA /*! LOCAL */ INFILE '{notes}' INTO TABLE made",),
    "firebird": ("CREATE SHADOW 1 '{new}'", "CREATE TABLE outside EXTERNAL FILE '{notes}' (a char(4))"),
}


@pytest.mark.engines(*REACHES)
def test_full_mode_reaches_no_other_local_file(engine, session, tmp_path):
    notes = tmp_path / "notes.csv"
    notes.write_text("mine\n")
    server = session(env=engine.env)
    server.ok("connect", connection_string=engine.empty_database().conn, mode="full")
    server.ok("run_statement", sql="CREATE TABLE made (body varchar(20))")
    for sql in REACHES[engine.name]:
        answer = server.fails(
            "refused", "run_statement", sql=sql.format(notes=notes, new=tmp_path / "new", folder=tmp_path)
        )
        assert "--mode full" in answer["hint"]
    assert (list(tmp_path.iterdir()), notes.read_text()) == ([notes], "mine\n")
    assert server.rows("SELECT count(*) FROM made") == [[0]]
    if engine.name in ("sqlite", "duckdb"):
        server.ok("run_statement", sql="VACUUM")
    if engine.name == "duckdb":
        server.ok("run_statement", sql="SET TimeZone = 'Europe/Oslo'")


@pytest.mark.parametrize("sql", ["ATTACH '{}' AS other", "ATTACH '{}' || '' AS other", "VACUUM INTO '{}'"])
def test_sqlite_itself_stops_what_the_guard_would(tmp_path, sql):
    driver = driver_for(target_for("sqlite:///:memory:"), trusted=False)
    driver.keep_to_database()
    with closing(driver.connect(Mode.FULL, 1000)) as connection, pytest.raises(sqlite3.DatabaseError, match="authoriz"):
        connection.fetch(sql.format(tmp_path / "new"))
    assert not list(tmp_path.iterdir())


def test_a_start_in_full_mode_allows_files_and_asks_nothing(session, tmp_path):
    person = Person()
    server = session("--mode", "full", elicitation_callback=person.__call__)
    server.ok("connect", connection_string="duckdb:///:memory:", mode="full")
    server.ok("run_statement", sql=f"COPY (SELECT 1 AS a) TO '{tmp_path / 'a.csv'}'")
    assert ((tmp_path / "a.csv").read_text(), person.asked) == ("a\n1\n", [])


@pytest.mark.parametrize("era", ERAS)
def test_the_person_approves_a_mode_above_readonly(session, tmp_path, era):
    person, file = Person(), tmp_path / "new.db"
    server = session(era=era, elicitation_callback=person.__call__)
    assert server.tools()["connect"].annotations.destructive_hint
    server.ok("connect", connection_string="sqlite:///:memory:")
    assert person.asked == []

    person.action = "decline"
    for mode in ("readwrite", "full"):
        server.fails("refused", "connect", connection_string=str(file), mode=mode)
        assert f"new.db in {mode} mode" in person.asked[-1]
    assert (file.exists(), server.ok("db_info")["accessMode"]) == (False, "readonly")

    person.action = "accept"
    assert server.ok("connect", connection_string=str(file), mode="full")["accessMode"] == "full"
    assert len(person.asked) == 3


@pytest.mark.engines("odbc_sqlite")
def test_a_read_cannot_write_a_file_through_the_odbc_driver(shop, session, tmp_path):
    server = session("--conn", shop.conn)
    server.fails("refused", "run_query", sql=f"SELECT blob_export(x'41', '{tmp_path / 'a'}')")
    assert not list(tmp_path.iterdir())
