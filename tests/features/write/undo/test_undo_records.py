"""Records on disk: a crash, a full disk, damage, another database, age, and the format of the first release."""

import hashlib
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from dbmcp.system.logs import timestamp
from tests.features.write.test_write_reach import TABLE, database_with
from tests.support.bare import BareClient
from tests.support.client import DBMCP, IS_WINDOWS, ROOT, environment, eventually, run
from tests.support.dying import STEPS
from tests.support.undo import dump, undoing

SQLITE = pytest.mark.engines("sqlite")
STORED = Path(__file__).parent / "format_1"
WRITE = "UPDATE t SET v = v + 10"


def killed_at(step, database, folder, tool, argument):
    options = ["--conn", database.conn, "--mode", "readwrite", "--undo-dir", folder / "undo"]
    command = [sys.executable, "-m", "tests.support.dying", step, "call", tool, *options, argument]
    done = subprocess.run(command, cwd=ROOT, env=environment(), capture_output=True)
    assert done.returncode == (signal.SIGTERM if IS_WINDOWS else -signal.SIGKILL), done


def listed(server):
    return [each["id"] for each in server.ok("undo")["writes"]]


def records(folder):
    return sorted(path for path in (folder / "undo").rglob("*") if path.is_file())


def resealed(lines):
    body = b"".join(json.dumps(line, separators=(",", ":")).encode() + b"\n" for line in lines)
    return body + b'{"sha256":"%b"}\n' % hashlib.sha256(body).hexdigest().encode()


def lines_of(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()[:-1]]


@pytest.mark.engines("sqlite", "pgbouncer", "mariadb")
def test_a_kill_at_any_step_leaves_a_record_for_exactly_the_committed_writes(engine, session, tmp_path):
    database = database_with(engine, *TABLE)
    server = undoing(session, database, tmp_path)
    for step in STEPS if engine.name == "sqlite" else ("flushed", "committed"):
        known, files = listed(server), records(tmp_path)
        killed_at(step, database, tmp_path, "run_statement", f"sql={WRITE}")
        (record,) = (path.stem for path in set(records(tmp_path)) - set(files))
        if step in ("committed", "confirmed"):
            assert database.run("SELECT v FROM t ORDER BY 1") == [(11,), (12,)]
            assert listed(server) == [record, *known]
        else:  # It is sent again, so the rows are now just as the lost record has them.
            lost, record = record, server.ok("run_statement", sql=WRITE)["undoId"]
            assert "error" in server.call("undo", id=lost)
            assert listed(server) == [record, *known]
        server.ok("undo", id=record)
        assert database.run("SELECT v FROM t ORDER BY 1") == [(1,), (2,)]


@SQLITE
def test_an_undo_that_is_killed_works_once(engine, session, tmp_path):
    database = database_with(engine, *TABLE)
    server = undoing(session, database, tmp_path)
    record = server.ok("run_statement", sql=WRITE)["undoId"]
    killed_at("flushed", database, tmp_path, "undo", f"id={record}")
    assert listed(server) == [record]
    killed_at("committed", database, tmp_path, "undo", f"id={record}")
    assert "already" in server.fails("refused", "undo", id=record)["message"]
    assert [each["sql"] for each in server.ok("undo")["writes"]] == [f"undo {record}"]
    assert database.run("SELECT v FROM t ORDER BY 1") == [(1,), (2,)]


@pytest.mark.engines("sqlite", "pgbouncer")
def test_a_record_in_doubt_is_not_applied_when_another_program_makes_its_rows(engine, session, tmp_path):
    """PostgreSQL knows that the transaction ended unfinished. Elsewhere, rows that fit neither end leave it open."""
    database = database_with(engine, *TABLE)
    killed_at("flushed", database, tmp_path, "run_statement", f"sql={WRITE}")
    (record,) = records(tmp_path)
    database.run(WRITE + " WHERE id = 1" * (engine.name == "sqlite"))
    server = undoing(session, database, tmp_path)
    eventually(lambda: listed(server) == [] and not record.exists())
    database.run("UPDATE t SET v = id + 10")
    assert "error" in server.call("undo", id=record.stem)


@pytest.mark.engines("sqlite", "mariadb")
def test_a_record_whose_commit_was_never_sent_does_not_take_back_the_same_change_by_another(engine, session, tmp_path):
    database = database_with(engine, *TABLE)
    killed_at("flushed", database, tmp_path, "run_statement", f"sql={WRITE}")
    (record,) = records(tmp_path)
    database.run(WRITE)
    server = undoing(session, database, tmp_path)
    assert listed(server) == []
    server.fails("refused", "undo", id=record.stem)


@pytest.mark.engines("pgbouncer", "mariadb")
def test_with_a_full_disk_the_write_does_not_happen(engine, tmp_path):
    """A limit on the size of files fails a write just as a full disk does."""
    database = database_with(engine, "CREATE TABLE t (id INT PRIMARY KEY, v TEXT)", "INSERT INTO t VALUES (1, 'a')")
    command = [*DBMCP, "--conn", database.conn, "--mode", "readwrite", "--undo-dir", tmp_path / "undo"]
    with BareClient(command, environment()) as client:
        record = client.call("run_statement", sql="UPDATE t SET v = repeat('b', 50000)")["undoId"]
        kept = records(tmp_path)
        for room in (0, 1000, 60_000):
            psutil.Process(client.process.pid).rlimit(psutil.RLIMIT_FSIZE, (room, psutil.RLIM_INFINITY))
            answers = [client.call("run_statement", sql="UPDATE t SET v = repeat('c', 50000)")]
            answers += [client.call("undo", id=record)] if room < 50_000 else []
            assert {(each["error"], "did not happen" in each["message"]) for each in answers} == {("unavailable", True)}
            assert (database.run("SELECT left(v, 1) FROM t"), records(tmp_path)) == ([("b",)], kept)
        assert client.call("undo", id=record)["restored"] == 1


@SQLITE
def test_a_record_is_private_whole_of_its_database_and_of_limited_age(engine, session, tmp_path):
    database = database_with(engine, *TABLE)
    server = undoing(session, database, tmp_path, "--undo-days", 2)
    record = server.ok("run_statement", sql=WRITE)["undoId"]
    (path,) = records(tmp_path)
    assert [each.stat().st_mode & 0o777 for each in (path, path.parent, path.parent.parent)] == [0o600, 0o700, 0o700]

    whole, (header, *others) = path.read_bytes(), lines_of(path)
    flipped = [whole[:n] + bytes([whole[n] ^ 1]) + whole[n + 1 :] for n in range(0, len(whole), 7)]
    for damaged in (b"", whole[:-1], whole[: len(whole) // 2], whole * 2, whole.replace(b"\n", b"\r\n"), *flipped):
        path.write_bytes(damaged)
        server.fails("refused", "undo", id=record)
        server.ok("undo")
    path.write_bytes(resealed([header | {"version": 2}, *others]))
    assert "later release" in server.fails("refused", "undo", id=record)["message"]
    assert server.ok("undo") == {"writes": [], "damaged": [record]}
    path.write_bytes(resealed([header | {"time": "2020-01-01T00:00:00.000+00:00"}, *others]))
    server.fails("not_available", "undo", id=record)
    assert database.run("SELECT v FROM t ORDER BY 1") == [(11,), (12,)]

    path.write_bytes(whole)
    assert server.ok("undo", id=record, dry_run=True)["restored"] == 2
    os.replace(shutil.copy(database.conn, f"{database.conn}.copy"), database.conn)
    assert "another database" in server.fails("refused", "undo", id=record)["message"]

    bystander = path.with_name("notes.txt")
    bystander.touch()
    for each in (path, bystander):
        os.utime(each, (0, time.time() - 2.1 * 86_400))
    assert (listed(server), records(tmp_path)) == ([], [bystander])


def test_records_cannot_lie_among_the_files_that_are_served(tmp_path):
    done = run("--demo", "--files", tmp_path, "--undo-dir", tmp_path / "undo")
    assert (done.returncode > 0, "callers can read" in done.stderr) == (True, True)


@pytest.mark.engines("pgbouncer", "mariadb")
def test_a_record_is_not_applied_to_a_database_with_the_same_rows(engine, session, tmp_path):
    own, twin = (database_with(engine, *TABLE) for _ in range(2))
    record = undoing(session, own, tmp_path).ok("run_statement", sql=WRITE)["undoId"]
    twin.run(WRITE)
    server = undoing(session, twin, tmp_path)
    assert "another database" in server.fails("refused", "undo", id=record)["message"]
    assert listed(server) == []


@SQLITE
def test_a_record_of_the_first_format_is_still_applied(engine, session, tmp_path):
    """Only the stored record's database and time are replaced, with those of a record that is made now."""
    database = engine.empty_database()
    with closing(sqlite3.connect(database.conn)) as connection:
        connection.executescript(f"PRAGMA foreign_keys = ON; {(STORED / 'before.sql').read_text('utf-8')}")
        start = dump(database)
        connection.executescript(lines_of(STORED / "record.undo")[0]["sql"])
    server = undoing(session, database, tmp_path)
    server.ok("run_statement", sql="DELETE FROM part WHERE 0")
    (own,), (header, *others) = records(tmp_path), lines_of(STORED / "record.undo")
    assert resealed([header, *others]) == (STORED / "record.undo").read_bytes()
    header |= {"database": lines_of(own)[0]["database"], "time": timestamp()}
    own.with_name(f"{header['id']}.undo").write_bytes(resealed([header, *others]))
    assert dump(database) != start
    assert server.ok("undo", id=header["id"])["restored"] == 6
    assert dump(database) == start
