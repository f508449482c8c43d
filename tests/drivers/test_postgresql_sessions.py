"""PostgreSQL as a shared server: standbys, limits, other encodings, and what a call may leave behind."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from dbmcp.drivers.postgresql import PostgreSQL as Driver
from dbmcp.plugin import InvalidArgument
from dbmcp.sources.registry import target_for
from tests.engines.postgresql import PASSWORD, PostgreSQL
from tests.support.client import eventually
from tests.support.programs import Daemon, free_port, is_root

pytestmark = pytest.mark.engines("postgresql")


class Standby(PostgreSQL):
    def __init__(self, folder, primary):
        self.folder, self.port = folder, free_port()
        owner = {"user": "postgres"} if is_root() else {}
        if owner:
            shutil.chown(folder, "postgres")
        programs, data = primary.binaries(), folder / "data"
        copy = [programs / "pg_basebackup", "-D", data, "-R", "-N", "-c", "fast", "-d", primary.url("postgres")]
        subprocess.run(copy, check=True, capture_output=True, cwd=folder, env=os.environ, **owner)
        settings = ["--max_connections=200", "--max_standby_streaming_delay=0", "--fsync=off"]
        command = [programs / "postgres", "-D", data, "-p", self.port, "-k", folder, "-h", "127.0.0.1", *settings]
        self.daemon = Daemon(command, folder, lambda: self.connect("postgres").close(), cwd=folder, **owner)


def test_a_standby(engine, start_engine, session):
    primary = start_engine(PostgreSQL)
    shop = primary.shop()
    shop.run("CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM note RETURNING 1'")
    standby = start_engine(Standby, primary)
    server = session("--conn", standby.url(shop.name), "--mode", "full")
    assert server.ok("describe_table", table="note", profile=True)["primaryKey"] == ["id"]
    for tool, sql in [
        ("run_statement", "DELETE FROM note"),
        ("run_statement", "VACUUM note"),
        ("run_statement", "SELECT pg_switch_wal()"),
        ("run_query", "SELECT wipe()"),
    ]:
        refusal = server.fails("refused", tool, sql=sql)
        assert ("server is read-only" in refusal["message"], "run_statement" in refusal["hint"]) == (True, False)
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(server.call, "run_query", sql="SELECT pg_sleep(20) FROM note")
        eventually(lambda: standby.running(shop.name, "pg_sleep"))
        shop.run("TRUNCATE note")
        assert "Try again" in slow.result()["hint"]
    standby.stop()
    primary.stop()


def test_a_deadlock_is_not_the_statement_s_fault(engine, session):
    shop = engine.shop()
    server = session("--conn", shop.conn, "--mode", "readwrite", "--allow-multi")
    with engine.connect(shop.name) as other, other.transaction(), ThreadPoolExecutor() as threads:
        other.execute("SET deadlock_timeout = '60s'; DELETE FROM note WHERE id = 2")
        sql = "DELETE FROM note WHERE id = 1; SELECT pg_sleep(1); DELETE FROM note WHERE id = 2"
        ours = threads.submit(server.call, "run_statement", sql=sql)
        eventually(lambda: shop.running("pg_sleep"))
        other.execute("DELETE FROM note WHERE id = 1")
        assert ("deadlock" in ours.result()["message"], "Try again" in ours.result()["hint"]) == (True, True)


def test_calls_wait_their_turn_at_a_role_s_limit(engine, shop, session):
    shop.run(f"CREATE ROLE limited LOGIN CONNECTION LIMIT 2 PASSWORD '{PASSWORD}'")
    server = session("--conn", shop.conn.replace("postgres:", "limited:"))
    with ThreadPoolExecutor(8) as threads:
        answers = threads.map(lambda n: server.rows(f"SELECT {n} FROM pg_sleep(0.3)"), range(8))
        assert list(answers) == [[[n]] for n in range(8)]


@pytest.mark.engines("postgresql", "pgbouncer")
def test_notices_are_messages(engine, session):
    shop = engine.shop()
    shop.run(
        "CREATE FUNCTION talk() RETURNS int LANGUAGE plpgsql"
        " AS $$ BEGIN RAISE NOTICE 'héllo'; RAISE WARNING 'careful' USING HINT = 'Look.'; RETURN 1; END $$"
    )
    server = session("--conn", shop.conn, "--mode", "full")
    for tool in ("run_query", "run_statement"):
        assert server.ok(tool, sql="SELECT talk()")["messages"] == ["héllo", "WARNING: careful Look."]
    assert "messages" not in server.ok("run_query", sql="SELECT 1")
    assert "vacuuming" in server.ok("run_statement", sql="VACUUM VERBOSE note")["messages"][0]
    block = "DO $$ BEGIN RAISE NOTICE 'step 1'; RAISE 'stuck'; END $$"
    assert server.fails("sql_error", "run_statement", sql=block)["messages"] == ["step 1"]
    late = "SELECT 1 / (20 - n) + CASE n WHEN 15 THEN talk() END FROM generate_series(1, 30) n"
    assert server.fails("sql_error", "run_query", sql=late)["messages"] == ["héllo", "WARNING: careful Look."]
    assert "messages" not in server.fails("sql_error", "run_query", sql="SELECT 1 / 0")
    masked = session("--conn", shop.conn, "--mask", "customer.email")
    assert masked.fails("sql_error", "run_query", sql=late)["messages"] == ["Withheld, as columns are masked: 2"]


@pytest.mark.engines("postgresql", "pgbouncer")
def test_a_procedure_that_commits_runs_once(engine, session):
    shop = engine.shop()
    shop.run(
        "CREATE SEQUENCE tries",
        "CREATE PROCEDURE purge(n anyelement) LANGUAGE plpgsql"
        " AS $$ BEGIN PERFORM nextval('tries'); DELETE FROM note WHERE id = n::int; COMMIT; END $$",
        "CREATE PROCEDURE nothing() LANGUAGE sql AS ''",
    )
    server = session("--conn", shop.conn, "--mode", "full", "--allow-multi")
    server.ok("run_statement", sql="CALL purge(:n)", params={"n": 1})
    server.ok("run_statement", sql="DO $$ BEGIN CALL purge(2); END $$")
    server.ok("run_statement", sql="CALL nothing(); CALL nothing()")
    assert shop.run("SELECT count(*), (SELECT last_value FROM tries) FROM note") == [(3, 2)]
    assert "its own" in server.fails("sql_error", "run_statement", sql="CALL purge(3); CALL purge(4)")["hint"]


def test_no_call_sees_another_s_hypothetical_index(engine, session, installed):
    shop = engine.shop()
    with installed(True):
        engine.require_extension("hypopg")
    shop.run(
        "CREATE EXTENSION hypopg",
        "INSERT INTO note SELECT n, n FROM generate_series(6, 9000) n",
        "ANALYZE note",
        "CREATE FUNCTION imagine() RETURNS oid LANGUAGE sql"
        " AS $$ SELECT indexrelid FROM hypopg_create_index('CREATE INDEX ON note (body)') $$",
    )
    server = session("--conn", shop.conn, "--allow-multi")
    create = "SELECT hypopg_create_index('CREATE INDEX ON note (body)')"
    explain = "EXPLAIN SELECT * FROM note WHERE body = '7'"
    assert "btree_note_body" in server.text("run_query", sql=f"{create}; {explain}")
    for sql in (create, "SELECT imagine()", "SELECT 1 / (imagine()::int * 0)"):
        server.call("run_query", sql=sql)
        assert "Seq Scan" in server.text("run_query", sql=explain)


@pytest.mark.engines("postgresql", "pgbouncer")
def test_a_database_of_unchecked_bytes(engine, session):
    engine.create_unchecked("legacy")
    with engine.connect("legacy") as connection:
        connection.execute(b"SET client_encoding = SQL_ASCII")
        connection.execute(
            b"CREATE TABLE menu (id int, dish text); COMMENT ON TABLE menu IS 'caf\xe9';"
            b"INSERT INTO menu VALUES (1, 'caf\xe9'), (2, 'th\xc3\xa9')"
        )
    url = engine.url("legacy", getattr(engine, "pooler_port", None))
    server = session("--conn", url)
    assert server.ok("describe_table", table="menu")["comment"] == "caf\ufffd"
    assert server.rows("SELECT dish FROM menu ORDER BY id") == [[{"base64": "Y2Fm6Q==", "bytes": 4}], ["thé"]]
    assert server.rows("SELECT id, ARRAY[dish], to_json(dish) FROM menu WHERE dish = 'thé'") == [[2, ["thé"], "thé"]]
    latin = session("--conn", f"{url}?client_encoding=LATIN1")
    assert latin.ok("describe_table", table="menu")["comment"] == "café"
    assert latin.rows("SELECT dish, :a IS NULL FROM menu WHERE dish IN ('café', :a)", a="café") == [["café", False]]
    assert latin.rows("SELECT id FROM menu WHERE dish = :a", a="café") == [[1]]
    latin.fails("invalid_argument", "run_query", sql="SELECT '€'")


def test_the_encoding_cannot_change_under_dbmcp(serve):
    serve("--mode", "full").ok("run_statement", sql="SET client_encoding = 'UTF8'")
    serve("--mode", "full").fails("refused", "run_statement", sql="SET NAMES 'LATIN1'")


def test_reads_work_where_the_catalog_lacks_what_dbmcp_asks(engine, session):
    """Rights that are taken away stand in for Redshift, which lacks these functions, and cannot be run here."""
    database = engine.empty_database()
    database.run(
        f"CREATE ROLE guest LOGIN PASSWORD '{PASSWORD}'",
        "REVOKE EXECUTE ON FUNCTION format_type, pg_advisory_unlock_all, pg_lock_status FROM PUBLIC",
    )
    for keys in ("", "?pgbouncer=true"):
        server = session("--conn", database.conn.replace("postgres:", "guest:") + keys)
        answers = [server.ok("run_query", sql="SELECT pg_backend_pid(), pg_sleep(0)") for _ in range(2)]
        assert (answers[0]["columns"][1]["type"], answers[0]["rows"]) == ("void", answers[1]["rows"])


@pytest.mark.parametrize(
    ("keys", "mode"),
    [
        ("sslaccept=strict", "verify-full"),
        ("sslmode=require&sslaccept=strict", "verify-full"),
        ("sslmode=verify-ca&sslaccept=accept_invalid_certs", "verify-ca"),
        ("sslmode=no-verify", "require"),
        ("ssl=true", "verify-full"),
        ("ssl=" + quote(json.dumps({"rejectUnauthorized": True})), "verify-full"),
        ("ssl=" + quote(json.dumps({"rejectUnauthorized": False})), "require"),
    ],
)
def test_the_tls_keys_of_frameworks(keys, mode):
    assert Driver.normalise(target_for(f"postgresql://h/d?{keys}")).options == {"sslmode": mode}


@pytest.mark.parametrize("keys", ["sslaccept=maybe", "ssl=%7B%22ca%22%3A1%7D", "ssl=%7B", "sslidentity=a.p12"])
def test_a_tls_key_is_never_ignored(keys):
    with pytest.raises(InvalidArgument, match="TLS"):
        Driver(Driver.normalise(target_for(f"postgresql://h/d?{keys}")), trusted=True)
