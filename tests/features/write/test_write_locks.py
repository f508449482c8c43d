"""A dry run and a counted write lock no more than the write itself does."""

from contextlib import closing

import pytest

from tests.features.write.test_write_limits import DIGITS, HUNDRED, KEY, child
from tests.features.write.test_write_reach import READWRITE, database_with
from tests.support.application import Application

SERVERS = pytest.mark.engines("postgresql", "mariadb", "mysql")
SCHEMA = (
    *DIGITS,
    f"CREATE TABLE t ({KEY}, v INTEGER)",
    child("kid", "t", "ON DELETE CASCADE ON UPDATE CASCADE"),
    "CREATE TABLE bag (n INTEGER, v INTEGER)",
    "CREATE INDEX bag_by_n ON bag (n)",
    "CREATE VIEW shown AS SELECT * FROM t",
    f"INSERT INTO t SELECT n + 1, 0 FROM {HUNDRED}",
    f"INSERT INTO kid SELECT n + 1, n + 1 FROM {HUNDRED}",
    f"INSERT INTO bag SELECT n + 1, 0 FROM {HUNDRED}",
)
WRITES = (
    "UPDATE shown SET v = 1 WHERE id = 1",
    "UPDATE shown SET v = 1 WHERE id < 15",
    "UPDATE shown SET id = 500 WHERE id = 1",
    "DELETE FROM shown WHERE id = 1",
    "UPDATE t SET v = 1 WHERE id < 40",
    "UPDATE t SET id = 500 WHERE id = 1",
    "DELETE FROM t WHERE id < 40",
    "DELETE FROM t WHERE power(id, 1) > 0 AND id = 1",
    "INSERT INTO shown VALUES (500, 0)",
)
ONLY_MYSQL = (
    "DELETE FROM bag WHERE n > 0 LIMIT 12",
    "DELETE t FROM t JOIN bag ON n = id WHERE id = 1",
    "UPDATE t JOIN bag ON n = id SET t.v = 1 WHERE id = 1",
    "REPLACE INTO t VALUES (1, 1)",
    "INSERT INTO t VALUES (1, 1) ON DUPLICATE KEY UPDATE v = 1",
)


def writes_on(engine):
    return WRITES if engine.name == "postgresql" else WRITES + ONLY_MYSQL


@SERVERS
def test_a_dry_run_does_not_wait_for_rows_that_the_write_leaves_alone(engine, session):
    database = database_with(engine, *SCHEMA)
    servers = [session("--conn", database.conn, *READWRITE, *limit) for limit in ((), ("--max-affected", "100"))]
    with closing(engine.connect(database.name)) as other:
        cursor = other.cursor()
        cursor.execute("BEGIN")
        for rows in ("t WHERE id = 90", "kid WHERE id = 90", "bag WHERE n = 90"):
            cursor.execute(f"SELECT * FROM {rows} FOR UPDATE")
        if engine.name != "postgresql":  # A join shares its lock on a row that it only reads.
            cursor.execute("SELECT * FROM digit LOCK IN SHARE MODE")
            joined = "UPDATE t JOIN digit ON n = id SET v = 1 WHERE id = 1"
            assert servers[0].ok("run_statement", sql=joined, dry_run=True)["summary"]
        for server in servers:
            for sql in writes_on(engine):
                assert server.ok("run_statement", sql=sql, dry_run=True)["rowsAffected"], sql
        answer = servers[0].ok("run_statement", sql=WRITES[0], dry_run=True)
        assert answer["summary"] == [{"column": "v", "changed": 1}]


@SERVERS
def test_an_application_meets_no_error_beside_dry_runs(engine, session):
    database = database_with(engine, *SCHEMA)
    server = session("--conn", database.conn, *READWRITE, "--max-affected", "100", "--lock-timeout", "20000")
    tasks = (
        "UPDATE t SET v = v + 1 WHERE id = {n}",
        ["UPDATE kid SET up = up WHERE id = 60 + {n}", "UPDATE t SET v = v + 1 WHERE id = 60 + {n}"],
    )
    with Application(database, *tasks, keys=30) as application:
        for sql in writes_on(engine):
            server.ok("run_statement", sql=sql, dry_run=True)
    assert application.errors == []
