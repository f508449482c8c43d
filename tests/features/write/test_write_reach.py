"""What a write reaches is asked of the engine in the write's own transaction, and what stays applied is said."""

import json
import threading
from contextlib import closing

import pytest

from tests.engines.postgresql_versions import VERSIONS
from tests.features.write.test_confirm import Person
from tests.support.client import eventually

MYSQL = pytest.mark.engines("mariadb", "mysql", "odbc_mariadb")
POSTGRESQL = pytest.mark.engines("pgbouncer", "odbc_postgresql")  # The first is the native driver, behind a pooler.
READWRITE = ("--mode", "readwrite")
FULL = ("--mode", "full", "--allow-multi")
BOUNDS = ({"dry_run": True}, {"expect_rows": 99})
TABLE = ("CREATE TABLE t (id INTEGER NOT NULL PRIMARY KEY, v INTEGER)", "INSERT INTO t VALUES (1, 1), (2, 2)")
LOG = "CREATE TABLE log (n INTEGER) ENGINE=MyISAM"
FAR = (
    "CREATE FOREIGN DATA WRAPPER nowhere",
    "CREATE SERVER away FOREIGN DATA WRAPPER nowhere",
    "CREATE FOREIGN TABLE far (id int NOT NULL, v int) SERVER away",
)


def database_with(engine, *statements):
    database = engine.empty_database()
    database.run(*statements)
    return database


def trigger_function(name, body):
    return f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; END $$"


def reached(answer):
    return {each["table"].lower(): each["via"] for each in answer["alsoAffects"]}


@MYSQL
def test_a_table_that_another_program_made_myisam_is_refused(engine, session):
    database = database_with(engine, *TABLE)
    server = session("--conn", database.conn, *READWRITE)
    server.ok("list_tables")
    server.ok("run_statement", sql="DELETE FROM t", dry_run=True)
    database.run("ALTER TABLE t ENGINE=MyISAM")
    for bound in BOUNDS:
        assert "no transactions" in server.fails("refused", "run_statement", sql="DELETE FROM t", **bound)["message"]
    database.run("ALTER TABLE t ENGINE=InnoDB")
    assert server.ok("run_statement", sql="DELETE FROM t", dry_run=True)["rowsAffected"] == 2
    assert database.run("SELECT count(*) FROM t") == [(2,)]


@pytest.mark.engines("mariadb")
def test_a_change_of_storage_that_the_dry_run_waits_for_is_seen(engine, session):
    database = database_with(engine, *TABLE)
    server = session("--conn", database.conn, *READWRITE)
    answers = []
    call = threading.Thread(
        target=lambda: answers.append(server.call("run_statement", sql="DELETE FROM t", dry_run=True))
    )
    with closing(engine.connect(database.name)) as other:
        other.cursor().execute("LOCK TABLES t WRITE")
        call.start()
        eventually(lambda: database.running("FROM"))
        other.cursor().execute("ALTER TABLE t ENGINE=MyISAM")
    call.join()
    assert (answers[0].get("error"), database.run("SELECT count(*) FROM t")) == ("refused", [(2,)])


@MYSQL
def test_routines_that_write_myisam_are_refused_beforehand(engine, session):
    database = database_with(
        engine,
        *TABLE,
        LOG,
        "CREATE TABLE kept (n INTEGER)",
        "CREATE PROCEDURE inner_log() INSERT /* at last */ LOW_PRIORITY INTO log VALUES (1)",
        "CREATE PROCEDURE outer_log() BEGIN IF 0 THEN CALL outer_log; END IF; CALL inner_log; END",
        "CREATE FUNCTION logged() RETURNS INTEGER DETERMINISTIC BEGIN CALL outer_log(); RETURN 1; END",
        "CREATE PROCEDURE harmless() BEGIN -- INSERT INTO log\n"
        " DELETE k FROM kept k WHERE n = 0; INSERT INTO kept SELECT count(*) FROM log; END",
        "CREATE FUNCTION keeps() RETURNS INTEGER DETERMINISTIC BEGIN CALL harmless(); RETURN 1; END",
        "CREATE TRIGGER by_procedure AFTER DELETE ON t FOR EACH ROW CALL outer_log()",
        "CREATE TRIGGER by_function BEFORE UPDATE ON t FOR EACH ROW SET new.v = logged()",
        "CREATE TRIGGER safe AFTER INSERT ON t FOR EACH ROW CALL harmless()",
    )
    person = Person()
    person.action = "decline"
    server = session("--conn", database.conn, *READWRITE, "--confirm", elicitation_callback=person.__call__)
    for sql in ("DELETE FROM t", "UPDATE t SET v = 3", "INSERT INTO kept VALUES (logged())", "SELECT logged()"):
        for bound in BOUNDS:
            assert "log" in server.fails("refused", "run_statement", sql=sql, **bound)["message"]
        server.fails("refused", "run_statement", sql=sql)
        assert "No dry run was made: It writes log" in person.asked.pop()
    assert database.run("SELECT count(*) FROM log") == [(0,)]
    answer = server.ok("run_statement", sql="INSERT INTO t VALUES (3, 3)", dry_run=True)
    assert (reached(answer), "alsoAffectsUnknown" in answer) == ({"kept": "trigger safe"}, False)
    assert "rowsAffected" not in server.ok("run_statement", sql="SELECT keeps()", dry_run=True)
    server.fails("refused", "run_statement", sql="SELECT keeps()", expect_rows=0)


@pytest.mark.engines("mariadb", "mysql")
def test_a_temporary_table_without_transactions_is_refused(engine, session):
    server = session("--conn", database_with(engine, *TABLE).conn, *FULL)
    server.ok("run_statement", sql="CREATE TEMPORARY TABLE t ENGINE=MEMORY SELECT 1 AS id")
    server.fails("refused", "run_statement", sql="DELETE FROM t", dry_run=True)
    server.ok("run_statement", sql="CREATE TEMPORARY TABLE safe ENGINE=InnoDB SELECT 1 AS id")
    assert server.ok("run_statement", sql="DELETE FROM safe", dry_run=True)["rowsAffected"] == 1


@MYSQL
def test_what_a_login_cannot_see_is_said_and_an_incomplete_rollback_is_reported(engine, session):
    database = database_with(
        engine,
        *TABLE,
        LOG,
        "CREATE TRIGGER logged AFTER DELETE ON t FOR EACH ROW INSERT INTO log VALUES (old.id)",
    )
    user = f"few_{database.name}"
    database.run(
        f"CREATE USER {user}@'127.0.0.1' IDENTIFIED BY 'my-Secret-91'",
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON t TO {user}@'127.0.0.1'",
    )
    server = session("--conn", database.conn.replace("app", user, 1), *READWRITE)
    for bound in BOUNDS:
        error = server.fails("rolled_back", "run_statement", sql="DELETE FROM t", **bound)
        assert ("1196" in error["message"], error["incompleteRollback"]) == (True, True)
        assert "Nothing changed" not in error["hint"]
        assert "undone" not in error["message"]
    assert database.run("SELECT count(*) FROM log") == [(4,)]
    database.run("DROP TRIGGER logged", "CREATE TRIGGER quiet BEFORE UPDATE ON t FOR EACH ROW SET new.v = 7")
    assert "trigger" in server.ok("run_statement", sql="UPDATE t SET v = 3", dry_run=True)["alsoAffectsUnknown"]


@MYSQL
def test_a_batch_s_error_says_what_stays_applied(engine, session):
    database = database_with(engine, *TABLE, LOG)
    server = session("--conn", database.conn, *FULL)

    def fails(sql):
        database.run("UPDATE t SET v = 0")
        error = server.fails("sql_error", "run_statement", sql=sql)
        return error, database.run("SELECT max(v) FROM t")[0][0]

    error, value = fails("UPDATE t SET v = 3; ALTER TABLE t ADD c int; ALTER TABLE t ADD c int")
    assert (error["statement"], error["committed"], value) == (3, 2, 3)
    assert "Statements 1 to 2 are committed" in error["hint"]
    for ending, committed in (("ALTER TABLE t ADD c int", 1), ("ALTER TABLE t ADDD", 0), ("SELECT nothing", 0)):
        error, value = fails(f"UPDATE t SET v = 1; {ending}")
        assert (error["statement"], error["committed"], value) == (2, committed, committed)
    error, value = fails("SET @a = 1; UPDATE t SET v = 1; SELECT nothing")
    assert (error["statement"], error["committed"], value) == (3, 0, 0)
    error, value = fails("ALTER TABLE t DROP c; UPDATE t SET v = 1; SELECT nothing")
    assert (error["statement"], error["committed"]) == (3, 1 + value)
    error, value = fails("INSERT INTO log VALUES (1); UPDATE t SET v = 1; SELECT nothing")
    assert (error["statement"], "committed" in error, "1196" in error["message"], value) == (3, False, True, 0)


@POSTGRESQL
def test_foreign_tables_are_refused_however_they_are_reached(engine, session):
    database = database_with(engine, *TABLE, "CREATE TABLE part (id int NOT NULL, v int) PARTITION BY LIST (id)")
    server = session("--conn", database.conn, *READWRITE)
    server.ok("run_statement", sql="DELETE FROM part", dry_run=True)
    database.run(
        *FAR,
        "ALTER TABLE part ATTACH PARTITION far FOR VALUES IN (1)",
        "CREATE VIEW near AS SELECT * FROM far",
        "CREATE SCHEMA other",
        "CREATE VIEW other.nearer AS SELECT * FROM far",
        "CREATE FUNCTION send() RETURNS int LANGUAGE sql SET search_path = other"
        " AS 'INSERT INTO Nearer VALUES (1) RETURNING 1'",
        trigger_function("sends", "PERFORM send(); RETURN NULL"),
        "CREATE TRIGGER sent AFTER DELETE ON t FOR EACH ROW EXECUTE FUNCTION sends()",
        "CREATE RULE copied AS ON INSERT TO t DO ALSO INSERT INTO far VALUES (1)",
    )
    for sql in (
        *(f"DELETE FROM {table}" for table in ("far", "part", "near", "t")),
        "INSERT INTO t VALUES (3)",
        "UPDATE t SET v = send()",
        "WITH gone AS (DELETE FROM FAR) SELECT 1",
    ):
        for bound in BOUNDS:
            assert "foreign table" in server.fails("refused", "run_statement", sql=sql, **bound)["message"]
    database.run("ALTER TABLE t DISABLE TRIGGER sent")
    assert server.ok("run_statement", sql="DELETE FROM t", dry_run=True)["alsoAffects"] == []


@pytest.mark.engines("postgresql", "mariadb", "sqlite", "generic", "firebird")
def test_also_affects_is_not_stale(engine, session):
    database = database_with(engine, TABLE[0])
    server = session("--conn", database.conn, *READWRITE, env=engine.env)
    server.ok("list_tables")
    assert server.ok("run_statement", sql="DELETE FROM t", dry_run=True)["alsoAffects"] == []
    database.run("CREATE TABLE child (id INTEGER, FOREIGN KEY (id) REFERENCES t (id) ON DELETE SET NULL)")
    assert reached(server.ok("run_statement", sql="DELETE FROM t", dry_run=True)) == {"child": "ON DELETE SET NULL"}


@POSTGRESQL
def test_dynamic_sql_is_seen_by_its_effect_and_hidden_tables_stay_hidden(engine, session):
    database = database_with(
        engine,
        *TABLE,
        "CREATE TABLE log (n int); CREATE TABLE secret (n int)",
        trigger_function("logs", "EXECUTE 'INSERT INTO log VALUES (1)'; INSERT INTO secret VALUES (1); RETURN NULL"),
        "CREATE TRIGGER logged AFTER DELETE ON t FOR EACH ROW EXECUTE FUNCTION logs()",
    )
    server = session("--conn", database.conn, *READWRITE, "--deny-tables", "secret")
    answer = server.ok("run_statement", sql="DELETE FROM t", dry_run=True)
    assert (reached(answer), "secret" in json.dumps(answer)) == ({"log": "trigger logged"}, False)


@POSTGRESQL
def test_truncate_and_drop_name_their_dependants_and_give_no_count(engine, session):
    database = database_with(
        engine,
        *TABLE,
        "CREATE TABLE child (id int PRIMARY KEY REFERENCES t); CREATE TABLE grandchild (id int REFERENCES child)",
        "CREATE VIEW shown AS SELECT * FROM t; CREATE TABLE holder (whole t, n int)",
        "CREATE SCHEMA other; CREATE TABLE other.inside (n int)",
    )
    server = session("--conn", database.conn, *FULL)
    for sql, dependants in (
        ("TRUNCATE t CASCADE", {"child", "grandchild"}),
        ("truncate table only child, grandchild", set()),
        ("DROP TABLE t CASCADE", {"child", "shown", "holder"}),
        ("DROP TABLE IF EXISTS grandchild, public.holder", set()),
        ("DROP SCHEMA other CASCADE", {"other.inside"}),
    ):
        answer = server.ok("run_statement", sql=sql, dry_run=True)
        assert (set(reached(answer)), "rowsAffected" in answer) == (dependants, False), sql
    assert "rowsAffected" not in server.ok("run_statement", sql="DELETE FROM t; TRUNCATE holder", dry_run=True)
    assert database.run("SELECT count(*) FROM shown") == [(2,)]
    assert "rowsAffected" not in server.ok("run_statement", sql="TRUNCATE t CASCADE")


@pytest.mark.engines("sqlite", "duckdb")
def test_a_drop_names_what_goes_with_it_in_a_file(engine, session):
    setup, sql, dependant = {
        "sqlite": (["CREATE TABLE child (id REFERENCES t ON DELETE CASCADE)"], "DROP TABLE t", "child"),
        "duckdb": (["CREATE SCHEMA s", "CREATE TABLE s.inside (n int)"], "DROP SCHEMA s CASCADE", "s.inside"),
    }[engine.name]
    server = session("--conn", database_with(engine, *TABLE, *setup).conn, *FULL)
    answer = server.ok("run_statement", sql=sql, dry_run=True)
    assert (list(reached(answer)), "rowsAffected" in answer) == ([dependant], False)


@POSTGRESQL
def test_rows_that_move_between_partitions_count_once(engine, session):
    database = database_with(
        engine,
        "CREATE TABLE p (id int, k int) PARTITION BY LIST (k)",
        "CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1); CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2)",
        "INSERT INTO p VALUES (1, 1), (2, 1), (3, 1), (4, 2), (5, 2)",
    )
    server = session("--conn", database.conn, *READWRITE)
    moved = "WITH m AS (UPDATE p SET k = 2 WHERE id < 4 RETURNING id)"
    for ending, count in (("SELECT 1", 3), ("INSERT INTO p VALUES (6, 1)", 4), ("DELETE FROM p WHERE id > 3", 5)):
        assert server.ok("run_statement", sql=f"{moved} {ending}", dry_run=True)["rowsAffected"] == count
    tangled = f"{moved}, i AS (INSERT INTO p VALUES (6, 1)) DELETE FROM p WHERE id = 5"
    assert "rowsAffected" not in server.ok("run_statement", sql=tangled, dry_run=True)
    server.fails("rolled_back", "run_statement", sql=tangled, expect_rows=5)
    assert server.ok("run_statement", sql=f"{moved} SELECT * FROM m")["rowsAffected"] == 3


ROUTING = {
    "postgresql": [
        trigger_function(
            "routes", "IF new.id = 1 THEN RETURN new; END IF; EXECUTE 'INSERT INTO store VALUES (1)'; RETURN NULL"
        ),
        "CREATE TRIGGER routed BEFORE INSERT ON inbox FOR EACH ROW EXECUTE FUNCTION routes()",
        "CREATE RULE routed AS ON INSERT TO front DO INSTEAD INSERT INTO inbox VALUES (new.id)",
        trigger_function("audits", "INSERT INTO audit VALUES (1); IF true THEN RETURN NEW; END IF; RETURN NULL"),
        "CREATE TRIGGER audited BEFORE INSERT ON plain FOR EACH ROW EXECUTE FUNCTION audits()",
    ],
    "sqlite": [
        "CREATE TRIGGER routed BEFORE INSERT ON inbox WHEN new.id > 1"
        " BEGIN INSERT INTO store VALUES (1); SELECT RAISE(IGNORE); END",
        "CREATE TRIGGER fronted INSTEAD OF INSERT ON front BEGIN INSERT INTO inbox VALUES (new.id); END",
        "CREATE TRIGGER audited BEFORE INSERT ON plain BEGIN INSERT INTO audit VALUES (1); END",
        "CREATE TRIGGER checked BEFORE INSERT ON plain WHEN new.id < 0 BEGIN SELECT RAISE(IGNORE); END",
    ],
}


@pytest.mark.engines("postgresql", "odbc_postgresql", "sqlite", "odbc_sqlite")
def test_rows_that_a_trigger_routes_count_against_the_bounds(engine, session):
    database = database_with(
        engine,
        *(f"CREATE TABLE {name} (id INTEGER)" for name in ("inbox", "store", "plain", "audit", "numbers")),
        f"INSERT INTO numbers VALUES {', '.join(f'({n})' for n in range(1, 1001))}",
        "CREATE VIEW front AS SELECT * FROM store",
        *ROUTING[engine.name.removeprefix("odbc_")],
    )
    server = session("--conn", database.conn, *READWRITE, "--max-affected", "5")
    for table in ("inbox", "front"):
        error = server.fails("rolled_back", "run_statement", sql=f"INSERT INTO {table} SELECT id FROM numbers")
        assert "1000 rows" in error["message"]
    assert database.run("SELECT count(*) FROM store") == [(0,)]
    few = "INSERT INTO {} SELECT id FROM numbers WHERE id <= 5"
    answer = server.ok("run_statement", sql=few.format("inbox"), expect_rows=5)
    assert (answer["rowsAffected"], answer["rowsRouted"]) == (1, 4)
    assert server.ok("run_statement", sql=few.format("plain")) == {
        "success": True,
        "category": "dml",
        "rowsAffected": 5,
    }


@pytest.mark.engines("postgresql", "odbc_postgresql", "sqlite", "generic")
def test_a_dry_run_gives_the_error_of_a_deferred_constraint(engine, session):
    database = database_with(
        engine, *TABLE, "CREATE TABLE child (id INTEGER REFERENCES t DEFERRABLE INITIALLY DEFERRED)"
    )
    if engine.name == "sqlite":
        database.run("INSERT INTO child VALUES (77)")  # A commit does not mind an older violation.
    server = session("--conn", database.conn, *READWRITE, "--allow-multi", env=engine.env)
    sql = "INSERT INTO child VALUES (9)"
    trial, real = (server.fails("sql_error", "run_statement", sql=sql, dry_run=dry) for dry in (True, False))
    assert trial == real
    server.ok("run_statement", sql=f"{sql}; INSERT INTO t VALUES (9, 9)", dry_run=True)
    error = server.fails("sql_error", "run_statement", sql=f"{sql}; {sql}")
    assert ("statement" in error, error["committed"]) == (False, 0)
    assert database.run("SELECT count(*) FROM child WHERE id = 9") == [(0,)]


@pytest.mark.engines("mariadb")
def test_an_approval_does_not_hold_once_the_write_cannot_be_undone(engine, session):
    database = database_with(engine, *TABLE)
    person = Person()
    person.meanwhile = lambda: database.run("ALTER TABLE t ENGINE=MyISAM")
    server = session("--conn", database.conn, *READWRITE, "--confirm", elicitation_callback=person.__call__)
    assert "no transactions" in server.fails("refused", "run_statement", sql="DELETE FROM t")["message"]
    assert (len(person.asked), database.run("SELECT count(*) FROM t")) == (1, [(2,)])


@pytest.mark.engines("sqlite")
def test_a_question_says_what_was_routed_and_what_cannot_be_shown(engine, session):
    tables = (f"CREATE TABLE {name} (id INTEGER PRIMARY KEY)" for name in ("inbox", "store", "plain", "audit"))
    database = database_with(engine, *tables, "CREATE VIEW front AS SELECT * FROM store", *ROUTING["sqlite"])
    person = Person()
    server = session("--conn", database.conn, *READWRITE, "--confirm", elicitation_callback=person.__call__)
    assert server.ok("run_statement", sql="INSERT INTO inbox VALUES (2)")["rowsRouted"] == 1
    assert "Triggers or rules wrote 1 row more" in person.asked[0]
    server.ok("run_statement", sql="UPDATE store SET id = 5")
    assert "Its rows cannot be shown. It sets the primary key" in person.asked[1]


@pytest.mark.parametrize("version", ["postgresql_9_5", "postgresql_18"])
def test_the_oldest_and_the_newest_postgresql(start_engine, session, version):
    database = database_with(
        start_engine(VERSIONS[version]),
        *TABLE,
        "CREATE TABLE child (id int REFERENCES t ON DELETE CASCADE); CREATE TABLE heir () INHERITS (t)",
        trigger_function("routes", "EXECUTE 'INSERT INTO heir VALUES (1)'; RETURN NULL"),
        "CREATE TRIGGER routed BEFORE INSERT ON t FOR EACH ROW EXECUTE PROCEDURE routes()",
    )
    server = session("--conn", database.conn, *READWRITE)
    insert, update, delete = (
        server.ok("run_statement", sql=sql, dry_run=True)
        for sql in ("INSERT INTO t VALUES (7)", "UPDATE t SET v = 0 WHERE id = 1", "DELETE FROM t")
    )
    assert (insert["rowsRouted"], reached(insert)) == (1, {"heir": "trigger routed"})
    assert update["changes"] == [{"before": {"id": 1, "v": 1}, "after": {"id": 1, "v": 0}}]
    assert reached(delete) == {"child": "ON DELETE CASCADE"}
