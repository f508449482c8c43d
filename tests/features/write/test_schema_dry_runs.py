"""A dry run of DDL tells what it changes, locks, rewrites and breaks, or leaves out what it does not know."""

import pytest

from tests.support.application import Application
from tests.support.engine import ENDLESS
from tests.support.schemas import named

FULL = ("--mode", "full", "--allow-multi", "--lock-timeout", 30_000)
LISTS = {"schemaChanges", "locks", "rewrites", "breaks"}
CODE = """
    CREATE TABLE person (id int PRIMARY KEY, email text, tenant int, CONSTRAINT one_email UNIQUE (tenant, email));
    CREATE TABLE firm (id int PRIMARY KEY, email text, boss int REFERENCES person);
    CREATE FUNCTION mail_of(n int) RETURNS text LANGUAGE plpgsql
        AS $$ BEGIN RETURN (SELECT email FROM person WHERE id = n); END $$;
    CREATE FUNCTION by_row() RETURNS text LANGUAGE plpgsql
        AS $$ DECLARE r person%ROWTYPE; BEGIN SELECT * INTO r FROM person; RETURN r.email; END $$;
    CREATE FUNCTION dynamic() RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'UPDATE person SET email = 1'; END $$;
    CREATE FUNCTION firm_mail() RETURNS text LANGUAGE sql
        AS $$ SELECT f.email FROM firm f JOIN person p ON p.id = f.boss /* not p.email */ WHERE 'email' <> '' $$;
    CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN NEW.email := lower(NEW.email); RETURN NEW; END $$;
    CREATE TRIGGER tidy BEFORE INSERT ON person FOR EACH ROW EXECUTE FUNCTION tidy();
    CREATE TRIGGER tidy BEFORE INSERT ON firm FOR EACH ROW EXECUTE FUNCTION tidy();
    CREATE FUNCTION caller() RETURNS text LANGUAGE plpgsql AS $$ BEGIN RETURN mail_of(1); END $$;
    CREATE VIEW tenants AS SELECT tenant FROM person
"""


def dry(server, sql):
    return server.ok("run_statement", sql=sql, dry_run=True)


def broken(answer):
    return {each["name"].lower() for each in answer["breaks"]}


@pytest.mark.engines("postgresql", "pgbouncer", "odbc_postgresql")
def test_a_drop_names_what_goes_with_it_and_the_code_that_it_breaks(engine, session):
    database = engine.empty_database()
    database.run(CODE)
    server = session("--conn", database.conn, *FULL, env=engine.env)
    answer = dry(server, "ALTER TABLE person DROP COLUMN email")
    gone = {("removed", "column", "person.email"), ("removed", "unique constraint", "person.one_email")}
    assert (answer["tried"], named(answer["schemaChanges"])) == (True, gone)
    assert answer["locks"] == [{"table": "person", "mode": "AccessExclusiveLock", "blocks": "reads and writes"}]
    assert answer["alsoAffects"] == [{"table": "person", "via": "DROP, which removes its unique constraint one_email"}]
    assert broken(answer) == {"mail_of", "by_row", "dynamic", "tidy", "person.tidy"}
    assert broken(dry(server, "ALTER TABLE person RENAME tenant TO owner")) == set()  # The view follows.
    assert broken(dry(server, "ALTER TABLE person DROP tenant CASCADE")) == {"tenants"}
    assert broken(dry(server, "DROP FUNCTION mail_of")) == {"caller"}
    assert broken(dry(server, "ALTER TABLE firm RENAME TO company")) == {"firm_mail"}
    mended = "CREATE OR REPLACE FUNCTION firm_mail() RETURNS text LANGUAGE sql AS 'SELECT NULL::text'"
    assert broken(dry(server, f"DROP TABLE firm; {mended}")) == set()
    fresh = dry(server, "CREATE TABLE fresh (n int); CREATE INDEX ON fresh (n)")
    assert (fresh["locks"], fresh["rewrites"], fresh["breaks"], fresh.get("hint")) == ([], [], [], None)


@pytest.mark.engines("mariadb")
def test_a_table_that_is_referred_to_cannot_go_alone(engine, session):
    database = engine.empty_database()
    database.run("CREATE TABLE p (id int PRIMARY KEY)", "CREATE TABLE c (up int, FOREIGN KEY (up) REFERENCES p (id))")
    server = session("--conn", database.conn, *FULL)
    assert "a foreign key from c to p" in dry(server, "DROP TABLE p")["warning"]
    assert {"c", "p"} <= {change["name"] for change in dry(server, "DROP TABLE c, p")["schemaChanges"]}


@pytest.mark.engines("mariadb", "sqlite")
def test_a_view_breaks_with_the_view_under_it(engine, session):
    database = engine.empty_database()
    database.run("CREATE TABLE t (id int)", "CREATE VIEW v1 AS SELECT id FROM t", "CREATE VIEW v2 AS SELECT id FROM v1")
    answer = dry(session("--conn", database.conn, *FULL), "DROP TABLE t")
    assert [each["name"] for each in answer["breaks"]] == ["v1", "v2"]


@pytest.mark.engines("postgresql")
def test_what_cannot_be_tried_is_named_and_foreseen(engine, session):
    server = session("--conn", engine.shop().conn, *FULL)
    answer = dry(server, "CREATE INDEX CONCURRENTLY by_body ON note (body)")
    assert answer["warning"].startswith("CREATE with CONCURRENTLY cannot be undone")
    lock = {"table": "note", "mode": "AccessExclusiveLock", "blocks": "reads and writes"}
    for sql in ("VACUUM FULL note", "VACUUM FULL ANALYZE note (body)", "VACUUM (ANALYZE, FULL) note", "CLUSTER note"):
        answer = dry(server, sql)
        assert (answer["tried"], answer["locks"], answer["rewrites"]) == (False, [lock], ["note"])
    for sql in ("VACUUM (FULL false) note", "VACUUM FULL"):
        server.fails("refused", "run_statement", sql=sql, dry_run=True)
    hint = dry(server, "ALTER TABLE note ADD luck float DEFAULT random()")["hint"]
    assert hint.startswith("This blocks less. Run the UPDATE in batches")


@pytest.mark.engines("postgresql", "mariadb", "mysql", "sqlite", "duckdb", "firebird", "generic")
def test_each_engine_tells_what_it_can_and_changes_nothing(engine, session):
    database = engine.shop()
    database.run("CREATE VIEW bodies AS SELECT body FROM note")
    server = session("--conn", database.conn, *FULL, env=engine.env)
    answer = dry(server, "ALTER TABLE note ADD mood VARCHAR(9) DEFAULT 'calm'")
    assert answer["tried"] == (engine.driver_id != "MySQL" and engine.name != "generic")
    assert named(answer["schemaChanges"]) == {("added", "column", "note.mood")}
    assert "calm" in answer["schemaChanges"][0]["after"]
    for unknown in LISTS - answer.keys():
        assert unknown in answer["warning"]
    if engine.name not in ("postgresql", "generic"):  # There the view keeps the table from being dropped.
        answer = dry(server, "DROP TABLE note")
        assert ("removed", "table", "note") in named(answer["schemaChanges"])
        assert broken(answer) == {"bodies"}
    assert server.rows("SELECT * FROM note WHERE id = 1") == [[1, "note 1"]]


@pytest.mark.engines("postgresql", "pgbouncer")
def test_it_is_stopped_once_it_has_blocked_others_for_the_limit(engine, session):
    database = engine.shop()
    database.run(
        "CREATE FUNCTION slow() RETURNS int LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(600); RETURN 1; END'",
        "CREATE FUNCTION nap() RETURNS int LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.6); RETURN 1; END'",
    )
    server = session("--conn", database.conn, "--mode", "full", "--lock-timeout", 300, "--timeout", 60_000)
    with Application(database, "SELECT * FROM note") as application:
        answer = dry(server, "ALTER TABLE note ADD n int DEFAULT slow()")
        application.await_turn()
    assert application.errors == []
    assert (answer["tried"], answer["rewrites"], answer["locks"][0]["blocks"]) == (False, ["note"], "reads and writes")
    assert named(answer["schemaChanges"]) == {("added", "column", "note.n")}
    assert "--lock-timeout" in answer["warning"]
    assert dry(server, "CREATE TABLE copy AS SELECT nap()")["tried"]  # It blocks nobody.


@pytest.mark.engines("sqlite", "duckdb")
def test_so_is_one_in_a_file(engine, session):
    database = engine.shop()
    server = session("--conn", database.conn, "--mode", "full", "--lock-timeout", 300, "--timeout", 60_000)
    answer = dry(server, f"CREATE TABLE huge AS {ENDLESS}")
    assert (answer["tried"], named(answer["schemaChanges"])) == (False, {("added", "table", "huge")})
    assert server.rows("SELECT count(*) FROM note") == [[5]]


@pytest.mark.engines("postgresql")
def test_what_runs_in_no_transaction_is_foreseen(serve):
    server = serve(*FULL)
    answer = dry(server, "CREATE INDEX CONCURRENTLY by_body ON note (body)")
    assert (answer["tried"], answer["locks"], answer["rewrites"]) == (False, [], [])
    assert named(answer["schemaChanges"]) == {("added", "index", "note.by_body")}
    doomed = dry(server, "CREATE INDEX CONCURRENTLY ON absent (n)")
    assert LISTS.isdisjoint(doomed)
    assert "no table absent" in doomed["warning"]
    server.fails("refused", "run_statement", sql="CREATE DATABASE other", dry_run=True)


@pytest.mark.engines("postgresql")
def test_a_long_answer_is_cut_and_says_so(engine, session):
    database = engine.empty_database()
    database.run("CREATE SCHEMA s", *(f"CREATE TABLE s.table_{n} (id int PRIMARY KEY)" for n in range(60)))
    server = session("--conn", database.conn, *FULL, "--max-bytes", 4000)
    assert len(server.text("run_statement", sql="DROP SCHEMA s CASCADE", dry_run=True)) <= 4000
    answer = dry(server, "DROP SCHEMA s CASCADE")
    assert (answer["truncated"], len(answer["schemaChanges"]) + answer["schemaChangesLeftOut"]) == (True, 121)
