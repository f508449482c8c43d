"""The policy through the audit triggers, history tables and report jobs that applications have."""

import json

import pytest

from tests.support.engine import PLANTED


def with_users(engine):
    database = engine.empty_database()
    database.run("CREATE TABLE users (id INT PRIMARY KEY, name VARCHAR(90), email VARCHAR(90))")
    return database


def on_insert(name, body, arguments=""):
    return (
        f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NULL; END $$",
        f"CREATE TRIGGER {name} AFTER INSERT ON users FOR EACH ROW EXECUTE PROCEDURE {name}({arguments})",
    )


@pytest.mark.engines("postgresql")
def test_the_rows_that_audit_and_history_triggers_store_are_masked(engine, session):
    database = with_users(engine)
    histories = ("users_history", "versions", "past.users_log", "spelled")
    database.run(
        "CREATE SCHEMA past",
        "CREATE TABLE audit (row_id int, old jsonb, new jsonb)",
        *(f"CREATE TABLE {name} (LIKE users)" for name in (*histories, "users_invited")),
        *on_insert("audits", "INSERT INTO audit (row_id, old, new) VALUES (NEW.id, to_jsonb(OLD), to_jsonb(NEW))"),
        "CREATE TABLE said (row_id int, query text)",
        *on_insert("says", "INSERT INTO said VALUES (NEW.id, current_query())"),
        *on_insert("a", "EXECUTE format('INSERT INTO %I SELECT ($1).*', TG_TABLE_NAME || '_history') USING NEW"),
        *on_insert("b", "EXECUTE 'INSERT INTO ' || TG_ARGV[0] || ' SELECT ($1).*' USING NEW", "'public.versions'"),
        *on_insert("c", "EXECUTE format('INSERT INTO past.%s_log SELECT ($2).*', TG_TABLE_NAME) USING 1, NEW"),
        *on_insert("d", "EXECUTE 'INSERT INTO spelled SELECT ($1).*' USING NEW"),
        f"INSERT INTO users VALUES (1, 'Ada', '{PLANTED}')",
        "INSERT INTO users_invited VALUES (2, 'Bo', 'open')",
    )
    server = session("--conn", database.conn, "--mask", "users.email")
    assert server.rows("SELECT * FROM audit") == [[1, "***", "***"]]
    assert server.rows("SELECT * FROM said") == [[1, "***"]]
    for name in histories[:-1]:
        assert server.rows(f"SELECT * FROM {name}") == [[1, "Ada", "***"]], name
    assert server.rows("SELECT email FROM spelled") == [["***"]]
    assert server.rows("SELECT email FROM users_invited") == [["open"]]


@pytest.mark.engines("postgresql")
def test_a_routine_cannot_read_a_mask_through_a_default_or_the_statistics(engine, session):
    database = with_users(engine)
    bodies = {
        "first_email()": "SELECT email FROM users",
        "greeting(whom text DEFAULT first_email())": "SELECT whom",
        "bounds()": "SELECT string_agg(histogram_bounds::text, ',') FROM pg_catalog.pg_stats",
        "today(at date DEFAULT now())": "SELECT extract(year FROM at)::text",
        "size()": "SELECT reltuples::text FROM pg_class WHERE relname = 'users'",
    }
    database.run(*(f"CREATE FUNCTION {head} RETURNS text LANGUAGE sql AS $$ {sql} $$" for head, sql in bodies.items()))
    server = session("--conn", database.conn, "--mask", "users.email")
    server.fails("refused", "run_query", sql="SELECT greeting()")
    server.fails("refused", "run_query", sql="SELECT bounds()")
    server.ok("run_query", sql="SELECT today(), size()")


@pytest.mark.engines("postgresql")
def test_masks_follow_a_routine_through_a_view_a_string_and_a_with_item(engine, session):
    database = with_users(engine)
    steps = (
        "INSERT INTO front SELECT id, email FROM users",
        "WITH seen AS (UPDATE users SET name = trim(name) RETURNING email) INSERT INTO moved (what) SELECT * FROM seen",
        "EXECUTE 'INSERT INTO spelled SELECT id, email FROM users'",
        "EXECUTE 'INSERT INTO harmless SELECT id, name FROM users'",
    )
    database.run(
        f"INSERT INTO users VALUES (1, 'Ada', '{PLANTED}')",
        *(f"CREATE TABLE {name} (id int, what text)" for name in ("back", "moved", "spelled", "harmless")),
        "CREATE VIEW front AS SELECT id, what AS renamed FROM back",
    )
    for number, step in enumerate(steps):
        database.run(f"CREATE PROCEDURE p{number}() LANGUAGE plpgsql AS $$ BEGIN {step}; END $$", f"CALL p{number}()")
    server = session("--conn", database.conn, "--mask", "users.email")
    assert server.rows("SELECT * FROM back") == [[1, "***"]]
    assert server.rows("SELECT m.what, s.what FROM moved m, spelled s") == [["***", "***"]]
    assert server.rows("SELECT name, what FROM users, harmless") == [["Ada", "Ada"]]


@pytest.mark.engines("mariadb", "mysql")
def test_masks_follow_temporary_tables_and_events(engine, session):
    database = with_users(engine)
    reports = ("made", "filled", "nightly", "harmless")
    database.run(
        f"INSERT INTO users VALUES (1, 'Ada', '{PLANTED}')",
        *(f"CREATE TABLE {name} (kind INT, what VARCHAR(90))" for name in reports),
        """CREATE PROCEDURE report() BEGIN
            CREATE TEMPORARY TABLE IF NOT EXISTS a AS SELECT email AS e FROM users;
            INSERT INTO made SELECT 1, a.e FROM a;
            CREATE TEMPORARY TABLE b (e TEXT);
            INSERT INTO b SELECT email FROM users;
            INSERT INTO filled SELECT 1, e FROM b;
            CREATE TEMPORARY TABLE c AS SELECT name FROM users;
            INSERT INTO harmless SELECT 1, name FROM c;
        END""",
        "CALL report()",
        "CREATE EVENT night ON SCHEDULE EVERY 1 DAY DISABLE DO INSERT INTO nightly SELECT 1, email FROM users",
        "INSERT INTO nightly SELECT 1, email FROM users",
    )
    server = session("--conn", database.conn, "--mask", "users.email")
    shown = [server.rows(f"SELECT * FROM {name}") for name in reports]
    assert shown == [[[1, "***"]]] * 3 + [[[1, "Ada"]]]


@pytest.mark.engines("postgresql", "mariadb")
def test_a_triggers_message_does_not_quote_a_denied_table(engine, session):
    database = with_users(engine)
    database.run("CREATE TABLE budget (amount VARCHAR(90))", f"INSERT INTO budget VALUES ('{PLANTED}')")
    amount = "(SELECT amount FROM budget)"
    if engine.name == "postgresql":
        body = f"RAISE NOTICE '%', {amount}; IF NEW.id > 1 THEN RAISE 'over %', {amount}; END IF"
        database.run(*on_insert("checks", body))
    else:
        database.run(
            "CREATE TRIGGER checks BEFORE INSERT ON users FOR EACH ROW BEGIN DECLARE m TEXT;"
            f" IF NEW.id > 1 THEN SET m = {amount}; SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = m; END IF; END"
        )
    server = session("--conn", database.conn, "--mode", "readwrite", "--deny-tables", "budget")
    passed = server.ok("run_statement", sql="INSERT INTO users (id) VALUES (1)")
    failed = server.fails("sql_error", "run_statement", sql="INSERT INTO users (id) VALUES (2)")
    assert PLANTED not in json.dumps([passed, failed])
