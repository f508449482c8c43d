"""dbmcp works on tables that an application is using."""

import pytest

from tests.support.application import COUNTS_VISITS, LOCKS_AND_COUNTS, READS, Application, accounts
from tests.support.client import eventually
from tests.support.undo import undoing

pytestmark = pytest.mark.engines("postgresql", "mariadb", "mysql")


def test_the_application_tells_what_it_met(shop):
    succeeds = ["SELECT * FROM note WHERE id = {n}", "UPDATE note SET body = 'seen' WHERE id = {n}"]
    with Application(shop, succeeds, "INSERT INTO note VALUES ({n}, 'again')", keys=5) as application:
        application.await_turn()
    assert application.commits[0] > 1
    assert application.commits[1] == 0
    assert "duplicate" in application.errors[0].lower()
    assert application.longest_wait > 0
    assert shop.run("SELECT body FROM note WHERE id = 2") == [("seen",)]


WRITES = (
    "UPDATE account SET label = 'all'",
    "UPDATE account SET label = 'some' WHERE id BETWEEN 3 AND 40",
    "UPDATE account SET label = 'one' WHERE id = 7",
    "DELETE FROM account WHERE id > 190",
    "INSERT INTO entry SELECT id + 1000, id FROM account WHERE id < 20",
)


def test_previews_writes_and_undos_fail_none_of_its_statements_and_lose_none(engine, session, tmp_path):
    database = accounts(engine)
    server = undoing(session, database, tmp_path, "--lock-timeout", 0, "--timeout", 600_000)
    undone = 0
    with Application(database, COUNTS_VISITS, LOCKS_AND_COUNTS, READS, keys=20, pause=0.001) as application:
        for _ in range(3):
            server.ok("run_statement", sql="UPDATE labelled SET label = 'seen' WHERE id = 5", dry_run=True)
            for sql in WRITES:
                server.ok("run_statement", sql=sql, dry_run=True)
                record = server.ok("run_statement", sql=sql)["undoId"]
                answer = server.call("undo", id=record)
                undone += "error" not in answer
                # A row that the application has changed since is a conflict, which undo must report.
                assert "error" not in answer or sql.startswith("UPDATE"), answer
                assert answer.get("error") not in ("timeout", "unavailable", "sql_error"), answer
    assert application.errors == []
    assert undone >= 6
    assert database.run("SELECT sum(visits), count(*) FROM account") == [(sum(application.commits[:2]), 200)]


def test_nor_do_changes_of_the_schema(engine, session):
    database = accounts(engine)
    server = session("--conn", database.conn, "--mode", "full", "--timeout", 600_000)
    changes = ("ALTER TABLE account ADD c int", "CREATE INDEX by_c ON account (c)", "ALTER TABLE account DROP COLUMN c")
    with Application(database, COUNTS_VISITS, READS, keys=20, pause=0.001) as application:
        for sql in changes * 2:
            if engine.name == "postgresql":
                eventually(lambda: "error" not in server.call("run_statement", sql=sql, dry_run=True))  # noqa: B023
            eventually(lambda: "error" not in server.call("run_statement", sql=sql))  # noqa: B023
            application.await_turn()
    assert application.errors == []
    assert database.run("SELECT sum(visits) FROM account") == [(application.commits[0],)]
