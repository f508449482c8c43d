"""Recording a write, and undoing it, beside other users of its tables."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from tests.features.write.test_write_reach import database_with
from tests.support.application import Application
from tests.support.client import eventually
from tests.support.undo import undoing

MYSQL = pytest.mark.engines("mariadb", "mysql")


@contextmanager
def holding(database, *statements):
    """Another session's open transaction."""
    with closing(database.engine.connect(database.name)) as connection, closing(connection.cursor()) as cursor:
        for statement in ("BEGIN", *statements):
            cursor.execute(statement)
        yield cursor
        cursor.execute("COMMIT")


@pytest.mark.engines("postgresql")
def test_a_large_write_succeeds_while_an_application_updates_its_rows(engine, session, tmp_path):
    database = database_with(
        engine,
        "CREATE TABLE t (id INT PRIMARY KEY, v INT, hits INT)",
        "INSERT INTO t SELECT n, 0, 0 FROM generate_series(1, 10000) n",
    )
    server = undoing(session, database, tmp_path, "--timeout", 120_000)
    hitting = "UPDATE t SET hits = hits + 1 WHERE id = 10001 - {n}"
    inserting = "INSERT INTO t SELECT min(id) - 1, 100, 0 FROM t"
    with Application(database, hitting, inserting, keys=50) as application:
        for sql in (
            "UPDATE t SET v = v + 1 RETURNING *",
            "UPDATE t SET v = v + s.n FROM (SELECT 1 AS n) s WHERE v IS DISTINCT FROM -s.n",
            "INSERT INTO t SELECT n, 0, 0 FROM generate_series(1, 10000) n ON CONFLICT (id) DO UPDATE SET v = t.v + 1",
        ):
            answer = server.ok("run_statement", sql=sql)
            assert "undoId" in answer
            assert all(list(row) == ["id", "v", "hits"] for row in answer.get("rows", ()))
    assert application.errors == []
    assert database.run("SELECT min(v), max(v), sum(hits) FROM t WHERE id > 0") == [(3, 3, application.commits[0])]


@MYSQL
def test_a_row_that_the_write_would_not_lock_does_not_hold_it_up(engine, session, tmp_path):
    database = database_with(
        engine,
        "CREATE TABLE t (id CHAR(36) PRIMARY KEY, n DOUBLE)",
        "CREATE TABLE parent (id INT PRIMARY KEY, v INT)",
        "CREATE TABLE child (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES parent (id) ON DELETE CASCADE)",
        "CREATE VIEW shown AS SELECT * FROM t",
        "INSERT INTO t VALUES ('held', 0), ('near', 0), ('other', 0)",
        "INSERT INTO parent VALUES (1, 0), (2, 0), (3, 0)",
        f"INSERT INTO child VALUES (1, 3), {', '.join(f'({n}, 1)' for n in range(2, 200))}, (200, 2)",
    )
    server = undoing(session, database, tmp_path)
    with holding(database, "UPDATE t SET n = 1 WHERE id = 'held'", "SELECT * FROM child WHERE id = 1 FOR UPDATE"):
        for sql in (
            "INSERT INTO t VALUES (uuid(), 1)",
            "INSERT INTO t VALUES (uuid(), rand())",
            "INSERT INTO t VALUES (uuid(), 1) ON DUPLICATE KEY UPDATE n = 2",
            "UPDATE shown SET n = 5 WHERE id = 'other'",
            "DELETE FROM shown WHERE id = 'other'",
            "DELETE FROM parent WHERE id = 1",
        ):
            server.ok("undo", id=server.ok("run_statement", sql=sql)["undoId"])


@MYSQL
def test_a_server_that_reads_committed_rows_locks_no_gap_for_a_record(engine, session, tmp_path):
    database = database_with(
        engine, "CREATE TABLE t (id INT PRIMARY KEY, v INT)", "INSERT INTO t VALUES (1, 1), (5, 5)"
    )
    database.run("SET GLOBAL TRANSACTION ISOLATION LEVEL READ COMMITTED")
    try:
        server = undoing(session, database, tmp_path)
        records = [server.ok("run_statement", sql="INSERT INTO t VALUES (7, 7) ON DUPLICATE KEY UPDATE v = 0")]
        with ThreadPoolExecutor(1) as pool:
            with holding(database, "SELECT * FROM t WHERE id = 7 FOR UPDATE"):
                ours = pool.submit(server.ok, "run_statement", sql="UPDATE t SET v = 0 WHERE v > 4")
                eventually(lambda: database.running("FOR UPDATE"))
                database.run("SET innodb_lock_wait_timeout = 1", "INSERT INTO t VALUES (3, 3)")
            records.append(ours.result())
        for record in reversed(records):
            server.ok("undo", id=record["undoId"])
    finally:
        database.run("SET GLOBAL TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    assert database.run("SELECT * FROM t") == [(1, 1), (3, 3), (5, 5)]


@MYSQL
@pytest.mark.parametrize("is_undo", [True, False], ids=["undo", "cascade"])
def test_an_update_that_queues_behind_our_read_meets_no_deadlock(engine, session, tmp_path, is_undo):
    """dbmcp has read the first row and waits for the second, when the application asks for the first."""
    database = database_with(
        engine,
        "CREATE TABLE parent (id INT PRIMARY KEY)",
        "CREATE TABLE t (id INT PRIMARY KEY, v INT, up INT, FOREIGN KEY (up) REFERENCES parent (id) ON DELETE CASCADE)",
        "INSERT INTO parent VALUES (1)",
        "INSERT INTO t VALUES (1, 0, 1), (2, 0, 1)",
    )
    server = undoing(session, database, tmp_path)
    record = server.ok("run_statement", sql="UPDATE t SET v = 1")["undoId"]
    tool, arguments = ("undo", {"id": record}) if is_undo else ("run_statement", {"sql": "DELETE FROM parent"})

    def waiting():
        return database.run("SHOW GLOBAL STATUS LIKE 'Innodb_row_lock_current_waits'")[0][1]

    with ThreadPoolExecutor(2) as pool:
        start = int(waiting())
        with holding(database, "SELECT * FROM t WHERE id = 2 FOR UPDATE"):
            ours = pool.submit(server.ok, tool, **arguments)
            eventually(lambda: int(waiting()) == start + 1)
            theirs = pool.submit(database.run, "UPDATE t SET v = v + 10 WHERE id = 1")
            eventually(lambda: int(waiting()) == start + 2)
        theirs.result()
        ours.result()
    assert database.run("SELECT v FROM t ORDER BY id") == ([(10,), (0,)] if is_undo else [])
