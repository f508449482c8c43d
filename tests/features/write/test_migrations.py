"""Each usual form of DDL really runs beside an application, and does what its dry run said."""

from contextlib import closing

import psycopg
import pymysql
import pytest

from tests.support.application import Application
from tests.support.client import Session
from tests.support.schemas import named, sources_file

FULL = ("--mode", "full", "--lock-timeout", 30_000)
TABLES = """
    DROP SCHEMA public CASCADE; CREATE SCHEMA public;
    CREATE TABLE team (id int PRIMARY KEY); INSERT INTO team VALUES (1);
    CREATE TABLE account (id int PRIMARY KEY, visits int, team int, label varchar(20), score int NOT NULL DEFAULT 0,
        old int, CONSTRAINT old_sign CHECK (old > 0));
    INSERT INTO account SELECT n, 0, 1, n FROM generate_series(1, 200) n; CREATE INDEX by_team ON account (team);
    CREATE TABLE keyless AS SELECT n FROM generate_series(1, 200) n;
    CREATE TABLE event (id int, n int) PARTITION BY RANGE (id);
    CREATE TABLE event_1 PARTITION OF event FOR VALUES FROM (0) TO (1000);
    CREATE TABLE event_2 PARTITION OF event FOR VALUES FROM (1000) TO (2000); CREATE TABLE loose (id int, n int);
    INSERT INTO event SELECT n, n FROM generate_series(1, 2000, 10) n
"""
NAMES = ("team", "account", "keyless", "event", "event_1", "event_2", "loose")
TASKS = ("UPDATE account SET visits = visits + 1 WHERE id = {n}", "SELECT id FROM event WHERE id = 1")
HINTED = [
    "ALTER TABLE account ADD luck float NOT NULL DEFAULT random()",
    "ALTER TABLE account ADD coach int DEFAULT 1 REFERENCES team",
    "ALTER TABLE account ADD code int UNIQUE",
    "ALTER TABLE account ALTER score TYPE bigint",
    "ALTER TABLE account ALTER label SET NOT NULL",
    "ALTER TABLE account ADD CHECK (visits >= 0)",
    "ALTER TABLE account ADD FOREIGN KEY (team) REFERENCES team ON DELETE CASCADE, ADD extra int",
    "ALTER TABLE account ADD CONSTRAINT one_label UNIQUE (label) DEFERRABLE",
    "ALTER TABLE keyless ADD PRIMARY KEY (n)",
    "CREATE INDEX by_label ON account (lower(label)) WHERE team = 1",
    "CREATE INDEX by_n ON event (n)",
    "DROP INDEX by_team",
    "CREATE TABLE event_3 PARTITION OF event FOR VALUES FROM (2000) TO (3000)",
    "ALTER TABLE event DETACH PARTITION event_2",
]
PLAIN = [
    "ALTER TABLE account ADD note text",
    "ALTER TABLE account ADD coach int REFERENCES team",
    "ALTER TABLE account ADD since timestamptz NOT NULL DEFAULT now()",
    "ALTER TABLE account ADD number serial",
    "ALTER TABLE account DROP old",
    "ALTER TABLE account ALTER label TYPE varchar(40)",
    "ALTER TABLE account ALTER label TYPE text",
    "ALTER TABLE account ALTER team TYPE bigint",
    "ALTER TABLE account ALTER visits SET DEFAULT 1, ALTER score DROP NOT NULL",
    "ALTER TABLE account ADD CONSTRAINT later CHECK (visits >= 0) NOT VALID",
    "ALTER TABLE account DROP CONSTRAINT old_sign",
    "ALTER TABLE account RENAME label TO title",
    "ALTER TABLE keyless RENAME TO numbers",
    "ALTER TABLE event ALTER n TYPE numeric",
    "ALTER TABLE event ATTACH PARTITION loose FOR VALUES FROM (2000) TO (3000)",
]
UNTRIABLE = "CREATE VIEW files AS SELECT pg_read_file('absent')"
_FILES = "SELECT oid, relname, relfilenode FROM pg_class WHERE relkind = 'r' AND oid >= 16384"
_WORK = """SELECT coalesce(sum(pg_stat_get_xact_tuples_returned(oid)), 0) FROM pg_class
    WHERE relkind = 'r' AND oid >= 16384"""


def _blocks(database, table):
    """What another session cannot do with it now. A lock that waits in the queue would stop both."""
    with closing(database.engine.connect(database.name)) as other:
        for mode, blocks in (("ACCESS SHARE", "reads and writes"), ("ROW EXCLUSIVE", "writes")):
            try:
                with other.transaction():
                    other.execute(f"LOCK TABLE ONLY {table} IN {mode} MODE NOWAIT")
            except psycopg.errors.LockNotAvailable:
                return blocks
    return None


def really(database, sql):
    """Runs it, and gives whom it blocked, what it rewrote, and how many rows it read while it blocked anyone."""
    if "CONCURRENTLY" in sql:
        database.run(sql)
        return {}, set(), 0
    with closing(database.engine.connect(database.name)) as connection, connection.transaction():
        before = {oid: (name, file) for oid, name, file in connection.execute(_FILES)}
        connection.execute(sql)
        blocked = {table: blocks for table in NAMES if (blocks := _blocks(database, table))}
        files = [(before.get(oid), file) for oid, _, file in connection.execute(_FILES)]
        (rows,) = connection.execute(_WORK).fetchone()
    return blocked, {old[0] for old, file in files if old and old[1] != file}, rows if blocked else 0


def told(answer):
    return {lock["table"]: lock["blocks"] for lock in answer["locks"]}, set(answer["rewrites"])


@pytest.fixture(scope="module")
def stage(engine_named, tmp_path_factory):
    """Three copies: one stays as it is, one gets the statement, and one its hinted form."""
    copies = {name: engine_named("postgresql").empty_database() for name in ("start", "plain", "hinted")}
    config = sources_file(tmp_path_factory.mktemp("sources"), **copies)
    copies["start"].run(TABLES)
    with Session("--config", config, *FULL, "--allow-multi") as server:
        yield server, copies


@pytest.mark.slow
@pytest.mark.parametrize("sql", HINTED + PLAIN)
def test_postgresql_does_what_the_dry_run_said(stage, sql):
    server, copies = stage
    plain, hinted = copies["plain"], copies["hinted"]
    plain.run(TABLES)
    with Application(plain, *TASKS, keys=200, pause=0.02) as application:
        answer = server.ok("run_statement", source="plain", sql=sql, dry_run=True)
        blocked, rewritten, rows_read = really(plain, sql)
        application.await_turn()
    assert application.errors == []
    assert (answer["tried"], told(answer)) == (True, (blocked, rewritten))
    assert answer["schemaChanges"] == server.ok("compare_schemas", source="start", other="plain")["differences"]

    # Beside a statement that cannot be rolled back, it is judged by its text.
    foreseen = server.ok("run_statement", source="start", sql=f"{sql}; {UNTRIABLE}", dry_run=True)
    assert not foreseen["tried"]
    if "PARTITION" not in sql:
        assert told(foreseen) == (blocked, rewritten)

    steps = answer.get("hint", "").splitlines()[1:]
    assert bool(steps) == (sql in HINTED)
    if not steps:
        return
    hinted.run(TABLES)
    with Application(hinted, *TASKS, keys=200, pause=0.02) as application:
        outcomes = [really(hinted, step) for step in steps]
    assert application.errors == []
    assert server.ok("compare_schemas", source="plain", other="hinted")["differences"] == []
    assert [(rewrites, rows) for _, rewrites, rows in outcomes] == [(set(), 0)] * len(steps)
    assert rows_read or all(len(locks) < len(blocked) for locks, _, _ in outcomes)


MYSQL_TABLES = [
    "DROP TABLE IF EXISTS account, member, team",
    "CREATE TABLE team (id int PRIMARY KEY)",
    "INSERT INTO team VALUES (1)",
    "CREATE TABLE account (id int PRIMARY KEY, visits int, team int, label varchar(20), long_one varchar(40), a int,"
    " b int, old int DEFAULT 1, KEY by_team (team), KEY pair (a, b))",
    "INSERT INTO account VALUES (1, 0, 1, 'a', 'a', 1, 1, 1), (2, 0, 1, 'b', 'b', 2, 2, 2)",
]
MYSQL_CHANGES = [
    "ADD note text",
    "ADD n int NOT NULL DEFAULT 3 AFTER id",
    "DROP COLUMN old",
    "RENAME COLUMN old TO older",
    "CHANGE old older int DEFAULT 1",
    "ALTER old SET DEFAULT 2",
    "MODIFY old bigint",
    "MODIFY label varchar(30)",
    "MODIFY label varchar(100)",
    "MODIFY long_one varchar(100)",
    "MODIFY label varchar(10)",
    "MODIFY label varchar(20) NOT NULL",
    "ADD INDEX by_label (label)",
    "ADD UNIQUE KEY one_label (label)",
    "DROP INDEX by_team",
    "ADD CONSTRAINT sign CHECK (visits >= 0)",
    "ADD CONSTRAINT of_team FOREIGN KEY (team) REFERENCES team (id)",
    "DROP PRIMARY KEY, ADD PRIMARY KEY (id, team)",
    "ENGINE=InnoDB",
]
_OPTIONS = {"INSTANT": "ALGORITHM=INSTANT", "INPLACE": "ALGORITHM=INPLACE, LOCK=NONE", "COPY": "ALGORITHM=COPY"}


def _cheapest(database, sql):
    """Runs it with the first algorithm that the server takes."""
    for algorithm, option in _OPTIONS.items():
        try:
            database.run(f"{sql}, {option}")
            return algorithm
        except pymysql.OperationalError as error:
            if error.args[0] not in (1845, 1846):
                raise
    return None


@pytest.mark.slow
@pytest.mark.engines("mariadb", "mysql")
def test_mysql_takes_the_algorithm_that_the_dry_run_said(engine, session, tmp_path):
    start, changed = engine.empty_database(), engine.empty_database()
    start.run(*MYSQL_TABLES)
    server = session("--config", sources_file(tmp_path, start=start, changed=changed), *FULL)
    ids = "innodb_sys_tables" if engine.name == "mariadb" else "innodb_tables"
    table_id = f"SELECT table_id FROM information_schema.{ids} WHERE name = '{changed.name}/account'"
    wrong = []
    for clause in MYSQL_CHANGES:
        sql = f"ALTER TABLE account {clause}"
        answer = server.ok("run_statement", source="start", sql=sql, dry_run=True)
        changed.run(*MYSQL_TABLES)
        before = changed.run(table_id)
        with Application(changed, TASKS[0], keys=2, pause=0.02) as application:
            algorithm = _cheapest(changed, sql)
        assert application.errors == []
        found = named(server.ok("compare_schemas", source="start", other="changed")["differences"])
        actual = (algorithm, ["account"] if changed.run(table_id) != before else [])
        if (answer.get("algorithm"), answer.get("rewrites")) != actual:
            wrong.append((clause, answer.get("algorithm"), answer.get("rewrites"), actual))
        if "PRIMARY" not in clause and "ENGINE" not in clause and named(answer["schemaChanges"]) != found:
            wrong.append((clause, answer["schemaChanges"], found))
    assert not wrong, "\n".join(map(str, wrong))
