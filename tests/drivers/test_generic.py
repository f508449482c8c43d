import json
import re
import socketserver
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from tests.engines.generic import install_dialect
from tests.engines.postgresql import PASSWORD
from tests.support.client import environment, eventually, run
from tests.support.engine import ENDLESS

# As a dialect for an engine without transactions behaves, and one that skips the options that it does not know.
_AUTOCOMMIT = """
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite

class Dialect(SQLiteDialect_pysqlite):
    def create_connect_args(self, url):
        return [url.database], {"isolation_level": None, "check_same_thread": False}
"""


@pytest.fixture
def autocommit(shop, tmp_path):
    env = install_dialect(tmp_path, "instant", "instant:Dialect")
    (tmp_path / "instant.py").write_text(_AUTOCOMMIT)
    return f"instant:///{shop.conn}", env


@pytest.mark.engines("generic")
def test_a_dialect_with_transactions_says_that_it_rolls_back(serve):
    assert serve().ok("db_info")["readOnlyEnforcedBy"] == ["guard", "rollback"]


@pytest.mark.engines("sqlite")
def test_without_transactions_nothing_is_promised_and_no_trial_commits(shop, autocommit, session):
    conn, env = autocommit
    server = session("--conn", conn, "--mode", "readwrite", env=env)
    assert server.ok("db_info")["readOnlyEnforcedBy"] == ["guard"]
    before = shop.snapshot()
    for bound in ({"dry_run": True}, {"expect_rows": 1}):
        server.fails("refused", "run_statement", sql="DELETE FROM note", **bound)
    assert shop.snapshot() == before
    assert server.ok("run_statement", sql="DELETE FROM note WHERE id = :id", params={"id": 1})["rowsAffected"] == 1
    assert server.ok("describe_table", table="line")["primaryKey"] == ["order_id", "product_id"]


@pytest.mark.engines("sqlite")
def test_an_option_that_the_dialect_would_skip_is_an_error(autocommit):
    conn, env = autocommit
    assert (
        "TLS setting SSL" in json.loads(run("call", "db_info", "--conn", f"{conn}?SSL=true", env=env).stdout)["message"]
    )


@pytest.mark.engines("generic")
def test_options_reach_the_library(shop):
    sql = "sql=SHOW application_name"
    done = run("call", "run_query", sql, "--conn", f"{shop.conn}?application_name=passed", env=shop.engine.env)
    assert json.loads(done.stdout)["rows"] == [{"application_name": "passed"}]


@pytest.mark.engines("generic")
def test_the_connect_tool_sets_no_option_and_takes_no_password_from_the_environment(shop, session):
    server = session(env=shop.engine.env | {"PGPASSWORD": PASSWORD})
    server.fails("refused", "connect", connection_string=f"{shop.conn}?plugin=any")
    server.fails("unavailable", "connect", connection_string=shop.conn.replace(f":{PASSWORD}", ""))
    assert server.ok("connect", connection_string=shop.conn)["driverId"] == "elephant"


@pytest.mark.engines("generic")
def test_a_read_outlives_a_dropped_connection(serve, shop):
    assert serve().rows("SELECT count(*) FROM note") == [[5]]
    others = "datname = current_database() AND pid <> pg_backend_pid()"
    assert shop.run(f"SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE {others}")
    assert serve().rows("SELECT count(*) FROM note") == [[5]]


def test_it_claims_only_installed_dialects_and_does_so_without_sqlalchemy(tmp_path):
    script = """
import sys
from dbmcp.sources.registry import target_for
from dbmcp.drivers.generic import Generic

texts = ["instant://h/d", "instant+other://h/d", "absent://h/d", "sqlite:///a.db", "instant", "DriverID=instant"]
assert [text for text in texts if Generic.claims(target_for(text))] == ["instant://h/d"]
assert "sqlalchemy" not in sys.modules
"""
    env = environment(**install_dialect(tmp_path, "instant", "instant:Dialect"))
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture
def libsql(installed):
    with installed():
        import sqlalchemy_libsql  # noqa: F401


@pytest.mark.engines("sqlite")
def test_libsql_is_listed_read_and_written(libsql, shop, session):
    server = session("--conn", f"sqlite+libsql:///{shop.conn}", "--mode", "readwrite")
    assert {"schema": "main", "name": "big_order", "type": "view"} in server.ok("list_tables")["tables"]
    assert server.ok("describe_table", table="line")["primaryKey"] == ["order_id", "product_id"]
    assert "note" in server.fails("sql_error", "run_query", sql="SELECT * FROM notes")["hint"]
    assert "UNIQUE" in server.fails("sql_error", "run_statement", sql="INSERT INTO note VALUES (1, 'a')")["message"]
    long = 2**53 + 1
    for sql, count in (
        ("INSERT INTO note VALUES (:id, 'a'), (6, 'b'), (7, 'c')", 3),
        ("DELETE FROM note WHERE id IN (6, 7) RETURNING id", 2),
        ("DELETE FROM note WHERE id = 6", 0),
    ):
        assert server.ok("run_statement", sql=sql, params={"id": long})["rowsAffected"] == count
    assert shop.run("SELECT id FROM note WHERE id > 5") == [(long,)]


@pytest.mark.engines("sqlite")
def test_no_trial_commits_where_the_library_would_begin_no_transaction(libsql, shop, session):
    server = session("--conn", f"libsql:///{shop.conn}", "--mode", "full")
    before = shop.snapshot()
    for sql in (
        "WITH one AS (SELECT 1) DELETE FROM note",
        "/* All. */ WITH one AS (SELECT 1) UPDATE note SET body = 'x'",
    ):
        server.ok("run_statement", sql=sql, dry_run=True)
        server.fails("rolled_back", "run_statement", sql=sql, expect_rows=9)
    assert shop.snapshot() == before


def test_a_libsql_token_is_sent_as_one_and_its_own_scheme_asks_for_tls(libsql, session):
    requests = []

    class Recorder(socketserver.BaseRequestHandler):
        def handle(self):
            requests.append(self.request.recv(65536))

    with socketserver.TCPServer(("127.0.0.1", 0), Recorder) as listener:
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{listener.server_address[1]}?authToken=t0ken-91"
        try:
            for scheme in ("sqlite+libsql", "libsql"):
                done = run("call", "run_query", "sql=SELECT 1", "--conn", f"{scheme}://{address}")
                assert "t0ken" not in done.stdout + done.stderr
        finally:
            listener.shutdown()
    assert b"Bearer t0ken-91" in requests[0]
    assert requests[-1].startswith(b"\x16\x03")  # A TLS handshake.


@pytest.mark.engines("mariadb")
def test_a_statement_that_cannot_be_cancelled_is_said_to_run_on(shop, session, tmp_path):
    env = install_dialect(tmp_path, "dolphin", "sqlalchemy.dialects.mysql.pymysql:dialect")
    conn = re.sub(r"\A\w+", "dolphin", shop.conn)
    server = session("--conn", conn, "--mode", "full", "--timeout", "2000", env=env)
    eventually(lambda: "rows" in server.call("run_query", sql="SELECT 1"))
    with closing(shop.engine.connect(shop.name)) as holder:
        holder.cursor().execute("LOCK TABLES note WRITE")
        assert "may still run" in server.fails("timeout", "run_query", sql="SELECT * FROM note")["message"]
        eventually(lambda: "rows" in server.call("run_query", sql="SELECT 1"))


@pytest.mark.engines("generic")
def test_a_statement_that_can_be_cancelled_is(shop, session):
    server = session("--conn", shop.conn, "--timeout", "2000", env=shop.engine.env)
    eventually(lambda: "rows" in server.call("run_query", sql="SELECT 1"))
    server.fails("timeout", "run_query", sql=ENDLESS)
    eventually(lambda: not shop.running("FETCH"))


# As a dialect behaves whose library counts no rows.
_UNCOUNTED = """
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite

class Dialect(SQLiteDialect_pysqlite):
    supports_sane_rowcount = False
"""


@pytest.mark.engines("sqlite")
def test_a_count_that_is_not_known_is_left_out(shop, session, tmp_path):
    env = install_dialect(tmp_path, "uncounted", "uncounted:Dialect")
    (tmp_path / "uncounted.py").write_text(_UNCOUNTED)
    server = session("--conn", f"uncounted:///{shop.conn}", "--mode", "readwrite", env=env)
    # Python's sqlite3 counts only after a statement that begins with its verb.
    for sql in ("WITH one AS (SELECT 1) DELETE FROM note", "DELETE FROM note"):
        assert "rowsAffected" not in server.ok("run_statement", sql=sql)
    assert shop.run("SELECT count(*) FROM note") == [(0,)]
