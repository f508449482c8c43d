"""Random schemas, rows and writes. Undone in reverse, they leave the database as the engine's own dump had it."""

import os
import random

import pytest

from tests.features.write.test_write_reach import database_with
from tests.support.application import Application
from tests.support.random_writes import World
from tests.support.undo import ENGINES, dump, small_packets, undoing

SEEDS = range(int(os.environ.get("UNDO_FIRST_SEED", "0")), int(os.environ.get("UNDO_SEEDS", "2")))
WRITES = 16
ROWS = 40


@pytest.mark.engines(*ENGINES)
def test_writes_undone_in_reverse_leave_the_database_as_it_was(engine, session, tmp_path):
    database = engine.empty_database()
    with small_packets(engine):
        server = undoing(session, database, tmp_path, "--allow-multi")
        committed = sum(_there_and_back(server, database, seed) for seed in SEEDS)
    assert committed > len(SEEDS) * WRITES / 3


def _there_and_back(server, database, seed):
    driver_id = database.engine.driver_id
    world = World(random.Random(f"{driver_id} {seed}"), driver_id, f"s{seed}_")
    world.create(database)
    start, history = dump(database), []
    for _ in range(WRITES):
        sql = world.write()
        answer = server.call("run_statement", sql=sql)
        if "firing a trigger once more" in answer.get("message", ""):  # A REPLACE on SQLite.
            continue
        assert answer.get("error") in (None, "sql_error"), f"{answer} for {sql}\n{world}\n{server.log[-500:]}"
        assert "syntax" not in answer.get("message", ""), sql
        if "error" not in answer:
            history.append((sql, answer["undoId"]))
    end = dump(database)
    redo = [_undone(server, database, record, sql, world) for sql, record in reversed(history)]
    assert _digest(dump(database)) == _digest(start), f"seed {seed}: {history}\n{world}"
    for (sql, _), record in zip(history, reversed(redo), strict=True):
        _undone(server, database, record, f"the undo of {sql}", world)
    assert _digest(dump(database)) == _digest(end), f"seed {seed}: {history}\n{world}"
    world.drop(database)
    return len(history)


def _digest(lines):
    """A difference between long lines would take pytest minutes to show. Triggers are dropped on the way."""
    return [(line[:200], hash(line)) for line in lines if not line.startswith("CREATE TRIGGER")]


def _undone(server, database, record, sql, world):
    answer = server.call("undo", id=record)
    if answer.get("error") == "rolled_back" and world.triggers:
        assert "A trigger gives" in answer["message"], f"{answer} for {sql}\n{world}"
        world.drop_triggers(database)
        answer = server.call("undo", id=record)
    assert "undoId" in answer, f"{answer} for {sql}\n{world}\n{server.log[-500:]}"
    assert "changedByTriggers" not in answer
    return answer["undoId"]


def _writes_of_contested_rows(chance, is_mysql):
    """Each takes some rows from the application, which leaves a row alone once it is marked or gone."""

    def some():
        return f"id % {chance.randint(2, 3)} <> {chance.randint(0, 1)}"

    conflict = "ON DUPLICATE KEY UPDATE" if is_mysql else "ON CONFLICT (id) DO UPDATE SET"
    offered = ", ".join(f"({key}, 1, 0)" for key in range(chance.randint(1, 9), ROWS + 5))
    joined = "t JOIN plain p USING (id) SET marked = 1 WHERE" if is_mysql else "t SET marked = 1 FROM plain p WHERE"
    return [
        f"UPDATE t SET marked = 1 WHERE {some()}",
        f"UPDATE t SET marked = 1, id = id + 1000 WHERE {some()}",
        f"UPDATE {joined} p.id = t.id AND p.{some()}",
        f"INSERT INTO t VALUES {offered} {conflict} marked = 1",
        f"DELETE FROM t WHERE {some()}",
        f"DELETE FROM owner WHERE {some()}",
        *[f"UPDATE shown SET marked = 1 WHERE {some()}"] * is_mysql,
    ]


@pytest.mark.engines("postgresql", "mariadb", "mysql")
def test_an_undo_loses_nothing_that_an_application_wrote_during_the_write(engine, session, tmp_path):
    """The application counts its updates in a ledger too, so a row that was recorded too early falls behind that."""
    keys = ", ".join(f"({key})" for key in range(1, ROWS + 1))
    database = database_with(
        engine,
        "CREATE TABLE plain (id INT PRIMARY KEY)",
        "CREATE TABLE owner (id INT PRIMARY KEY)",
        "CREATE TABLE t (id INT PRIMARY KEY, marked INT, hits INT)",
        "CREATE TABLE owned (id INT PRIMARY KEY, marked INT, hits INT,"
        " FOREIGN KEY (id) REFERENCES owner (id) ON DELETE CASCADE)",
        "CREATE TABLE ledger (id INT PRIMARY KEY, t INT, owned INT)",
        "CREATE VIEW shown AS SELECT * FROM t",
        *(f"INSERT INTO {table} VALUES {keys}" for table in ("plain", "owner")),
        *(f"INSERT INTO {table} SELECT id, 0, 0 FROM plain" for table in ("t", "owned", "ledger")),
    )
    server = undoing(session, database, tmp_path)
    tasks = [
        [
            f"UPDATE {table} SET hits = hits + 1 WHERE id = {{n}} AND marked = 0",
            f"UPDATE ledger SET {table} = {table} + 1"
            f" WHERE id = {{n}} AND EXISTS (SELECT 1 FROM {table} WHERE id = {{n}} AND marked = 0)",
        ]
        for table in ("t", "owned")
    ]
    reconciling = [
        f"UPDATE {table} SET marked = 0, hits = (SELECT l.{table} FROM ledger l WHERE l.id = {table}.id)"
        for table in ("t", "owned")
    ]
    for seed in SEEDS[::2]:
        for sql in _writes_of_contested_rows(random.Random(seed), engine.driver_id == "MySQL"):
            with Application(database, *tasks, keys=ROWS, pause=0) as application:
                record = server.ok("run_statement", sql=sql)["undoId"]
            assert application.errors == [], sql
            server.ok("undo", id=record)
        undone = dump(database)
        database.run(*reconciling)
        assert undone == dump(database)
        assert database.run("SELECT count(*) FROM t JOIN owned USING (id)") == [(ROWS,)]
