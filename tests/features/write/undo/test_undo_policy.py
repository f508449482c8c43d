"""An undo's answers tell nothing of hidden tables, and confirm no guess at a masked value."""

import json

import pytest

from tests.features.write.test_write_reach import database_with
from tests.support.engine import PLANTED
from tests.support.undo import undoing

EVERY = pytest.mark.engines("pgbouncer", "sqlite", "mariadb")


@EVERY
def test_a_conflict_is_the_same_after_a_right_guess_and_a_wrong_one(engine, session, tmp_path):
    database = database_with(
        engine,
        "CREATE TABLE t (id INT PRIMARY KEY, pin VARCHAR(9), n INT)",
        "CREATE TABLE bag (n INT)",
        "INSERT INTO t VALUES (1, 'right', 0), (2, 'other', 0)",
    )
    server = undoing(session, database, tmp_path, "--mask", "t.pin", "--allow-multi")

    def write(sql, **arguments):
        return server.ok("run_statement", sql=sql, **arguments).get("undoId")

    first = write("UPDATE t SET n = 1 WHERE id = 1")
    guesses = ["UPDATE t SET pin = '{}' WHERE id = 1", "DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (1, '{}', 1)"]
    if engine.driver_id == "MySQL":
        guesses.append("INSERT INTO t (id) VALUES (1) ON DUPLICATE KEY UPDATE pin = '{}'")
    if engine.driver_id == "PG":
        guesses.append("WITH w AS (UPDATE t SET pin = '{}' WHERE id = 1 RETURNING id) SELECT id FROM w")
    for sql in guesses:
        seen = []
        for guess in ("right", "wrong"):
            record = write(sql.format(guess))
            conflict = server.fails("rolled_back", "undo", id=first, dry_run=True)
            seen.append((conflict, server.ok("undo")["writes"][0]["rows"], server.ok("undo", id=record)["restored"]))
        assert seen[0] == seen[1], sql

    write("UPDATE t SET pin = 'new' WHERE id = 2")
    assert not write("UPDATE t SET n = 5 WHERE id = 2; INSERT INTO bag VALUES (1)", without_undo=True)
    server.ok("undo", id=first, dry_run=True)
    assert not write("UPDATE t SET pin = 'right' WHERE id = 1; INSERT INTO bag VALUES (1)", without_undo=True)
    server.fails("rolled_back", "undo", id=first)
    server.ok("undo", id=write("UPDATE t SET n = 2 WHERE id = 1"))


@EVERY
def test_rows_of_a_hidden_table_are_neither_counted_nor_quoted(engine, session, tmp_path):
    database = database_with(
        engine,
        "CREATE TABLE t (id INT PRIMARY KEY)",
        "CREATE TABLE vault (id INT PRIMARY KEY, t INT, code VARCHAR(30) UNIQUE,"
        " FOREIGN KEY (t) REFERENCES t (id) ON DELETE CASCADE)",
        "INSERT INTO t VALUES (1), (2)",
        f"INSERT INTO vault VALUES (1, 1, '{PLANTED}'), (2, 1, NULL)",
    )
    deleted = undoing(session, database, tmp_path).ok("run_statement", sql="DELETE FROM t WHERE id = 1")["undoId"]
    server = undoing(session, database, tmp_path, "--deny-tables", "vault")
    inserted = server.ok("run_statement", sql="INSERT INTO t VALUES (3)")["undoId"]
    database.run(f"INSERT INTO vault VALUES (3, 3, '{PLANTED}'), (4, 3, NULL), (5, 3, NULL)")
    answers = [server.fails("rolled_back", "undo", id=record) for record in (inserted, deleted)]
    assert answers[0] == answers[1]
    assert not any(each in json.dumps(answers) for each in ("vault", PLANTED, "3"))
    assert [each["rows"] for each in server.ok("undo")["writes"]] == [1, 1]
    database.run("DELETE FROM vault")
    assert server.ok("undo", id=deleted)["restored"] == 1
    assert database.run("SELECT count(*) FROM vault") == [(2,)]
