"""A SQLite file in WAL mode, as its owner and as another user."""

import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path, PureWindowsPath

import pytest

from dbmcp.drivers.sqlite.connection import SQLiteConnection
from dbmcp.drivers.sqlite.opening import uri
from dbmcp.errors import ConnectionLost
from dbmcp.settings.modes import Mode
from tests.support.client import DBMCP, run
from tests.support.programs import Missing, is_root, program

NOBODY = 65534


@pytest.fixture
def file():
    folder = Path(tempfile.mkdtemp(prefix="dbmcp-"))  # Another user may not enter pytest's own folder.
    folder.chmod(0o777)
    with closing(sqlite3.connect(folder / "app.db")) as owner:
        owner.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (n); INSERT INTO t VALUES (1)")
    yield folder / "app.db"
    shutil.rmtree(folder)


@pytest.fixture
def stranger(session, installed):
    """Starts dbmcp as a user who owns nothing, and who may read everything so that it finds its own code."""
    with installed(sys.platform == "linux"):
        if not is_root():
            raise Missing("only root can act as another user")
        command = [program("setpriv"), f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    command += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    return lambda *arguments: session(*arguments, command=[*command, *DBMCP])


def write(file, number):
    with closing(sqlite3.connect(file)) as owner, owner:
        owner.execute("UPDATE t SET n = ?", [number])


def test_the_owners_read_leaves_nothing(file, session):
    before = file.read_bytes()
    assert session("--conn", file).rows("SELECT n FROM t") == [[1]]
    assert (os.listdir(file.parent), file.read_bytes()) == (["app.db"], before)


@pytest.mark.parametrize(("mode", "folder_rights"), [("readonly", 0o777), ("readwrite", 0o755), ("full", 0o777)])
def test_another_user_reads_every_change_and_leaves_nothing(file, stranger, mode, folder_rights):
    file.parent.chmod(folder_rights)
    server = stranger("--conn", file, "--mode", mode)
    assert server.rows("SELECT n FROM t") == [[1]]
    assert os.listdir(file.parent) == ["app.db"]
    write(file, 2)
    assert server.rows("SELECT n FROM t") == [[2]]
    if mode != "readonly":
        assert "read-only for this user" in server.fails("refused", "run_statement", sql="DELETE FROM t")["message"]
    with closing(sqlite3.connect(file, isolation_level=None)) as owner:
        owner.execute("UPDATE t SET n = 3")
        assert server.rows("SELECT n FROM t") == [[3]]
        assert NOBODY not in {path.stat().st_uid for path in file.parent.iterdir()}


def test_a_read_without_locks_fails_if_the_file_changes_meanwhile(file, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)
    with closing(SQLiteConnection(file, Mode.READONLY, True, 1000)) as connection, connection.reading(1000):
        assert connection.fetch("SELECT n FROM t") == [(1,)]
        write(file, "x" * 10_000)
        with pytest.raises(ConnectionLost):
            connection.fetch("SELECT n FROM t")


def test_a_wal_without_its_index_is_named_as_the_cause(file, stranger):
    with closing(sqlite3.connect(file, isolation_level=None)) as owner:
        owner.execute("UPDATE t SET n = 2")
        for suffix in ("", "-wal"):
            shutil.copy(f"{file}{suffix}", file.parent / f"copy.db{suffix}")
    assert "copy.db-shm" in stranger("--conn", file.parent / "copy.db").fails("unavailable", "list_tables")["message"]


@pytest.mark.parametrize("conn", ["file:{}?immutable=1", "Data Source={};Version=3;Read Only=True;Foreign Keys=True"])
def test_a_string_that_forbids_writing(file, session, conn):
    server = session("--conn", conn.format(file), "--mode", "readwrite")
    assert server.rows("SELECT n FROM t") == [[1]]
    server.fails("refused", "run_statement", sql="DELETE FROM t")
    assert os.listdir(file.parent) == ["app.db"]


def test_a_unc_path():
    assert uri(PureWindowsPath(r"\\server\share\a b.db"), "mode=ro") == "file:////server/share/a%20b.db?mode=ro"
    assert uri(PureWindowsPath(r"C:\data\a?.db"), "mode=ro") == "file:///C:/data/a%3F.db?mode=ro"
    assert os.name == "nt" or "UNC" in run("call", "db_info", "--conn", r"\\server\share\app.db").stdout


def test_a_file_that_is_replaced_between_calls_is_read_anew(tmp_path, session):
    for name in ("first", "second"):
        with closing(sqlite3.connect(tmp_path / f"{name}.db")) as connection:
            connection.execute(f"CREATE TABLE t AS SELECT '{name}' AS word")
    server = session("--conn", str(tmp_path / "first.db"))
    assert [server.rows("SELECT word FROM t") for _ in range(2)] == [[["first"]]] * 2
    (tmp_path / "second.db").replace(tmp_path / "first.db")
    assert server.rows("SELECT word FROM t") == [["second"]]


@pytest.fixture
def plain_file(tmp_path):
    with closing(sqlite3.connect(tmp_path / "plain.db")) as owner:
        owner.executescript("CREATE TABLE t (n); INSERT INTO t VALUES (1), (2)")
    return tmp_path / "plain.db"


def test_a_write_leaves_the_next_call_none_of_its_counts(plain_file, session):
    server = session("--conn", str(plain_file), "--mode", "readwrite", "--allow-multi")
    for _ in range(2):
        answer = server.call("run_statement", sql="UPDATE t SET n = n + 1; SELECT total_changes() AS n")
        assert answer["results"][1]["rows"] == [{"n": 2}]
    assert server.rows('SELECT "changes"()') == [[0]]
    server.call("run_statement", sql="INSERT INTO t VALUES (3)")
    assert server.call("run_query", sql="SELECT last_insert_rowid()")["error"] == "refused"


def test_after_its_own_write_it_sees_a_file_that_was_copied_over(plain_file, session):
    other = shutil.copy(plain_file, plain_file.with_name("other.db"))
    write(other, 7)
    server = session("--conn", str(plain_file), "--mode", "readwrite")
    server.call("run_statement", sql="UPDATE t SET n = 5")  # Both files now have the same count of changes.
    assert server.rows("SELECT DISTINCT n FROM t") == [[5]]
    shutil.copyfile(other, plain_file)
    assert server.rows("SELECT DISTINCT n FROM t") == [[7]]


def test_a_read_after_a_write_is_locked_again(plain_file, session):
    server = session("--conn", str(plain_file), "--mode", "readwrite")
    for number in range(2):
        assert server.call("run_statement", sql=f"UPDATE t SET n = {number}")["rowsAffected"] == 2
        assert server.rows("SELECT * FROM pragma_query_only") == [[1]]


def test_a_read_that_is_cut_short_keeps_no_lock(plain_file, session):
    server = session("--conn", str(plain_file))
    endless = "WITH RECURSIVE r (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM r) SELECT i FROM r CROSS JOIN t"
    assert server.call("run_query", sql=endless, max_rows=1)["truncated"]
    with closing(sqlite3.connect(plain_file, timeout=0)) as owner, owner:
        assert owner.execute("DELETE FROM t").rowcount == 2


def test_a_locked_file_is_waited_for_once(plain_file):
    """When a call ends, a second wait would outlast its time limit."""
    connection = SQLiteConnection(plain_file, Mode.READONLY, True, 600_000)
    with closing(sqlite3.connect(plain_file)) as owner, closing(connection):
        owner.execute("BEGIN EXCLUSIVE")
        assert connection.reset(False) == (os.name == "posix")
