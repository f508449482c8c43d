"""dbmcp gives up on another session's lock, and the server takes dbmcp's locks away if it stalls."""

import os
import signal
from contextlib import closing, contextmanager

import pytest

from tests.support.application import Application
from tests.support.bare import BareClient
from tests.support.client import DBMCP, environment, eventually

SERVERS = ("postgresql", "pgbouncer", "odbc_postgresql", "mariadb", "mysql", "odbc_mariadb")
POSTGRESQL = SERVERS[:3]
# No call gets near this deadline, so only the limit on lock waits can end one.
PATIENT = ("--mode", "full", "--timeout", "600000")


@contextmanager
def holding(database, statement):
    """Another session's open transaction. Gives that session's number, on a server."""
    driver = database.engine.name
    with closing(database.engine.connect(database.name)) as connection, closing(connection.cursor()) as cursor:
        number = None
        if driver in SERVERS:
            cursor.execute("SELECT pg_backend_pid()" if driver in POSTGRESQL else "SELECT connection_id()")
            (number,) = cursor.fetchone()
        if driver != "firebird":
            cursor.execute("BEGIN")
        cursor.execute(statement)
        yield number
        connection.rollback()


@pytest.mark.engines(*SERVERS)
def test_ddl_gives_up_and_names_the_session_in_its_way(shop, serve):
    server = serve(*PATIENT)
    alter = "ALTER TABLE note ADD c int"
    trials = [{}, {"dry_run": True}] if shop.engine.name in POSTGRESQL else [{}]
    with holding(shop, "SELECT * FROM note WHERE body <> 'their-secret'") as number:
        for trial in trials:
            with Application(shop, "SELECT * FROM note") as application:
                answer = server.fails("timeout", "run_statement", sql=alter, **trial)
                application.await_turn()
            assert application.errors == []
            assert f"blocked by session {number} (in a transaction for " in answer["message"]
            assert "--lock-timeout" in answer["hint"]
            assert "their-secret" not in str(answer)
    server.ok("run_statement", sql=alter)
    server.ok("run_statement", sql="ALTER TABLE note DROP COLUMN c")


@pytest.mark.engines(*SERVERS, "sqlite", "firebird")
def test_a_dry_run_gives_up_on_a_locked_row(shop, serve):
    with holding(shop, "UPDATE note SET body = 'their-secret' WHERE id = 1") as number:
        answer = serve(*PATIENT).fails("timeout", "run_statement", sql="DELETE FROM note WHERE id = 1", dry_run=True)
    assert "--lock-timeout" in answer["hint"]
    assert "their-secret" not in str(answer)
    assert number is None or f"session {number} " in answer["message"]


@pytest.mark.engines(*POSTGRESQL)
@pytest.mark.parametrize("sql", ["VACUUM FULL note", "DO $$ BEGIN ALTER TABLE note ADD c int; COMMIT; END $$"])
def test_so_does_a_statement_that_runs_in_no_transaction(shop, serve, sql):
    server = serve(*PATIENT)
    with holding(shop, "SELECT * FROM note") as number:
        assert f"session {number} " in server.fails("timeout", "run_statement", sql=sql)["message"]
        server.ok("run_statement", sql="VACUUM note")
    assert server.rows("SHOW lock_timeout") == [["0"]]
    assert shop.run("SELECT 1 FROM pg_stat_activity WHERE state = 'idle in transaction'") == []


@pytest.mark.engines("postgresql", "mariadb", "mysql")
def test_a_plain_write_waits_as_the_applications_own_would(shop, serve):
    """The limits that a dry run has set on a kept session do not outlast it."""
    server = serve(*PATIENT)
    server.ok("run_statement", sql="DELETE FROM note", dry_run=True)
    if shop.engine.name == "postgresql":
        shown = "SELECT current_setting('lock_timeout') AS wait FROM note FOR UPDATE"
        assert server.ok("run_statement", sql=shown)["rows"][0] == {"wait": "0"}
        return
    settings = "SELECT @@lock_wait_timeout, @@innodb_lock_wait_timeout, @@wait_timeout, @@net_write_timeout"
    assert server.rows(settings) == [list(shop.run(settings)[0])]
    server.ok("run_statement", sql="SET wait_timeout = 7777")
    server.ok("run_statement", sql="DELETE FROM note")
    assert server.rows("SELECT @@wait_timeout") == [[7777]]
    server.ok("run_statement", sql="SET wait_timeout = DEFAULT")


@pytest.mark.engines("postgresql")
@pytest.mark.parametrize(("option", "limit"), [("250", "250ms"), ("0", "0")])
def test_the_option_sets_the_limit(shop, session, option, limit):
    server = session("--conn", shop.conn, "--mode", "readwrite", "--lock-timeout", option)
    sql = "UPDATE note SET body = current_setting('lock_timeout') WHERE id = 1 RETURNING body"
    assert server.ok("run_statement", sql=sql, dry_run=True)["rows"] == [{"body": limit}]


@pytest.mark.engines("postgresql", "pgbouncer", "mariadb", "mysql")
@pytest.mark.platforms("linux", "darwin")
def test_the_server_frees_the_rows_of_a_frozen_dbmcp(engine):
    """The write waits for a row until dbmcp is frozen, and so ends in a transaction that nobody will finish."""
    shop = engine.empty_database()  # The session that the server ends must not be a pooler's other client's.
    shop.run("CREATE TABLE note (id int PRIMARY KEY, body text)", "INSERT INTO note VALUES (1, 'note 1'), (5, '')")
    sql = "UPDATE note SET body = 'frozen'"
    command = [*DBMCP, "--conn", shop.conn, "--mode", "readwrite", "--timeout", 3000]
    with BareClient(command, environment()) as server:
        eventually(lambda: "error" not in server.call("run_statement", sql="DELETE FROM note WHERE id = 0"))
        try:
            with holding(shop, "UPDATE note SET body = 'theirs' WHERE id = 5"):
                server.start("run_statement", sql=sql)
                eventually(lambda: shop.running(sql))
                server.process.send_signal(signal.SIGSTOP)
                os.waitid(os.P_PID, server.process.pid, os.WSTOPPED)  # Until then, one of its threads can still commit.
            eventually(lambda: not shop.running(sql))
            assert shop.run("SELECT body FROM note WHERE id = 1 FOR UPDATE") == [("note 1",)]
        finally:
            server.process.send_signal(signal.SIGCONT)


@pytest.mark.engines(*POSTGRESQL)
def test_an_index_that_a_concurrent_build_left_invalid_is_named(shop, serve):
    build = "CREATE INDEX CONCURRENTLY IF NOT EXISTS By_Body ON public.note (body)"
    drop = "DROP INDEX CONCURRENTLY by_body"
    hasty, patient = serve("--mode", "full", "--timeout", "2000"), serve(*PATIENT)
    eventually(lambda: "error" not in hasty.call("db_info"))
    with holding(shop, "UPDATE note SET body = 'theirs' WHERE id = 1"):
        stopped = hasty.fails("timeout", "run_statement", sql=build)
    repeats = [
        patient.fails("sql_error", "run_statement", sql=sql) for sql in (build, build.replace("CONCURRENTLY", ""))
    ]
    patient.ok("run_statement", sql=drop)
    failed = patient.fails("sql_error", "run_statement", sql="CREATE UNIQUE INDEX CONCURRENTLY by_body ON note ((1))")
    for answer in (stopped, *repeats, failed):
        assert "invalid index" in answer["message"]
        assert "unknown" not in answer["message"]
        assert drop in answer["hint"]
    for sql in (drop, build, build, drop):
        patient.ok("run_statement", sql=sql)
