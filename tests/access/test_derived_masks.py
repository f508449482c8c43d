"""Masks through views, generated columns and inheritance, on real engines."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.support.client import Session, environment, eventually, folded, run
from tests.support.engine import PLANTED

ENGINES = ("sqlite", "postgresql", "mariadb", "mysql", "duckdb", "firebird")
POLICY = ("--mask", "person.email", "--deny-tables", "vault", "--allow-tables", "*,v15")
GENERATED = {
    "postgresql": "{} VARCHAR(90) GENERATED ALWAYS AS ({}) STORED",
    "firebird": "{} COMPUTED BY ({})",
    None: "{} VARCHAR(90) GENERATED ALWAYS AS ({}) VIRTUAL",
}
# Each view's columns are called a, b and c. Beside it stand those that are masked.
VIEWS = {
    "SELECT name AS a, email AS b FROM person": "b",
    "SELECT b AS a, a AS b FROM v0": "a",
    "SELECT upper(a) AS a, lower(b) AS b FROM v1": "a",
    "SELECT loud AS a, loud_name AS b FROM person": "a",
    "SELECT CASE WHEN email LIKE 'p%' THEN 1 ELSE 0 END AS a, id AS b FROM person": "a",
    "SELECT max(email) AS a, count(*) AS b, name AS c FROM person GROUP BY name": "a",
    "SELECT name AS a, id AS b FROM person WHERE email IS NOT NULL": "",
    "SELECT email AS a, id AS b FROM letter": "",
    "SELECT email AS a, id AS b FROM letter UNION SELECT email, id FROM person": "a",
    "SELECT (SELECT email FROM person p WHERE p.id = l.id) AS a, (SELECT name FROM person p WHERE p.id = l.id) AS b"
    " FROM letter l": "a",
    "WITH w (x, y) AS (SELECT email, name FROM person) SELECT y AS a, x AS b FROM w": "b",
    "SELECT t.* FROM (SELECT p.name AS a, p.email AS b, l.email AS c FROM person p CROSS JOIN letter l) t": "b",
    "SELECT l.email AS a, l.id AS b FROM letter l LEFT JOIN person p ON p.email = l.email": "a",
    "SELECT row_number() OVER (ORDER BY email) AS a, row_number() OVER (ORDER BY id) AS b FROM person": "a",
    "WITH RECURSIVE r (n, x, y) AS (SELECT 1, name, email FROM person UNION ALL SELECT n + 1, y, x FROM r WHERE n < 3)"
    " SELECT n AS a, x AS b, y AS c FROM r": "bc",
    "SELECT id AS a, label AS b FROM vault": "",
}


def people(engine):
    database = engine.empty_database()
    generated = GENERATED.get(engine.name, GENERATED[None])
    database.run(
        "CREATE TABLE person (id INTEGER NOT NULL PRIMARY KEY, name VARCHAR(90), email VARCHAR(90),"
        f" {generated.format('loud', 'upper(email)')}, {generated.format('loud_name', 'upper(name)')})",
        "CREATE TABLE letter (id INTEGER NOT NULL PRIMARY KEY, email VARCHAR(90))",
        "CREATE TABLE vault (id INTEGER NOT NULL PRIMARY KEY, label VARCHAR(90))",
        f"INSERT INTO person (id, name, email) VALUES (1, 'Ada', '{PLANTED}@example.com')",
        "INSERT INTO letter VALUES (1, 'open@example.com')",
        "INSERT INTO vault VALUES (1, 'public')",
        *(f"CREATE VIEW v{number} AS {sql}" for number, sql in enumerate(VIEWS)),
    )
    return database


@pytest.fixture
def served(engine, _started):
    if engine.name not in _started:
        database = people(engine)
        server = Session("--conn", database.conn, "--mode", "readwrite", *POLICY, env=engine.env)
        _started[engine.name] = database, server
    return _started[engine.name]


def masked_in(server, table):
    answer = folded(server.ok("run_query", sql=f"SELECT * FROM {table}"))
    assert PLANTED not in str(answer)
    return [name for name, value in answer["rows"][0].items() if value == "***"]


@pytest.mark.engines(*ENGINES)
def test_just_the_derived_columns_are_masked(served):
    _, server = served
    assert masked_in(server, "person") == ["email", "loud"]
    assert {sql: "".join(masked_in(server, f"v{number}")) for number, sql in enumerate(VIEWS)} == VIEWS
    for sql in ("SELECT 1 FROM v2 WHERE a LIKE 'P%'", "SELECT id FROM person ORDER BY loud", "SELECT lower(b) FROM v0"):
        server.fails("refused", "run_query", sql=sql)
    server.fails("refused", "run_statement", sql="INSERT INTO letter SELECT 2, b FROM v0")
    assert server.rows("SELECT DISTINCT upper(a) FROM v0 WHERE a LIKE 'A%'") == [["ADA"]]


@pytest.mark.engines(*ENGINES)
def test_profiles_samples_and_previews_keep_to_them(served):
    _, server = served
    described = folded(server.ok("describe_table", table="v2", profile=True))
    assert [("masked" in each, "profile" in each) for each in described["columns"]] == [(True, False), (False, True)]
    preview = folded(server.ok("run_statement", sql="UPDATE person SET name = 'Eve' WHERE id = 1", dry_run=True))
    assert preview["changes"][0]["after"]["loud"] == "***"
    assert PLANTED not in json.dumps([described, preview, server.read("db://table/v2")]).lower()


@pytest.mark.engines(*ENGINES)
def test_the_call_after_another_program_changed_a_view_does_not_leak(served):
    database, server = served
    replace = "CREATE OR ALTER" if database.engine.name == "firebird" else "CREATE OR REPLACE"

    def define(column):
        before = ["DROP VIEW IF EXISTS base"] if database.engine.name == "sqlite" else []
        database.run(*before, f"{'CREATE' if before else replace} VIEW base AS SELECT id, {column} AS x FROM person")

    define("name")
    database.run("CREATE VIEW above AS SELECT x AS y FROM base")
    assert server.rows("SELECT y FROM above") == [["Ada"]]
    define("email")
    assert server.rows("SELECT y FROM above") == [["***"]]
    define("name")
    assert server.rows("SELECT y FROM above WHERE y = 'Ada'") == [["Ada"]]
    define("email")
    assert server.ok("describe_table", table="above", profile=True)["columns"][0]["masked"]
    database.run("CREATE TABLE swapped (x VARCHAR(90))", "INSERT INTO swapped VALUES ('open')")
    assert server.rows("SELECT x FROM swapped") == [["open"]]
    if database.engine.name != "firebird":  # It drops no table that another connection has used.
        database.run("DROP TABLE swapped", "CREATE VIEW swapped AS SELECT email AS x FROM person")
        assert server.rows("SELECT x FROM swapped") == [["***"]]


@pytest.mark.engines("sqlite", "postgresql", "mariadb")
def test_a_generated_column_that_is_new_is_masked(engine, session):
    database = engine.empty_database()
    database.run("CREATE TABLE person (email VARCHAR(90))", f"INSERT INTO person VALUES ('{PLANTED}')")
    server = session("--conn", database.conn, "--mask", "person.email")
    assert masked_in(server, "person") == ["email"]
    database.run(f"ALTER TABLE person ADD {GENERATED.get(engine.name, GENERATED[None]).format('low', 'lower(email)')}")
    assert server.rows("SELECT low FROM person") == [["***"]]


@pytest.mark.engines("postgresql")
def test_a_read_that_waited_for_a_migration_is_judged_again(served):
    database, server = served
    database.run("CREATE VIEW migrated AS SELECT name AS x FROM person")
    assert server.rows("SELECT x FROM migrated") == [["Ada"]]
    with closing(database.engine.connect(database.name)) as migration, ThreadPoolExecutor() as threads:
        migration.cursor().execute("BEGIN; CREATE OR REPLACE VIEW migrated AS SELECT email AS x FROM person")
        database.run("CREATE VIEW meanwhile AS SELECT name FROM person")
        assert server.rows("SELECT name FROM meanwhile") == [["Ada"]]  # Reading the catalog waits for no lock.
        migration.cursor().execute("ROLLBACK")
        assert server.rows("SELECT x FROM migrated") == [["Ada"]]
        migration.cursor().execute("BEGIN; CREATE OR REPLACE VIEW migrated AS SELECT email AS x FROM person")
        read = threads.submit(server.rows, "SELECT x FROM migrated")
        eventually(lambda: database.run("SELECT 1 FROM pg_locks WHERE NOT granted"))
        migration.cursor().execute("COMMIT")
        assert read.result() == [["***"]]


@pytest.mark.engines("postgresql", "duckdb")
def test_a_view_that_fails_on_a_masked_value_does_not_quote_it(served):
    database, server = served
    database.run("CREATE VIEW failing AS SELECT id FROM person WHERE CAST(email AS INTEGER) > 0")
    assert PLANTED not in str(server.fails("sql_error", "run_query", sql="SELECT id FROM failing"))
    assert "id" in server.fails("sql_error", "run_query", sql="SELECT idd FROM failing")["hint"]
    assert "Ada" in server.fails("sql_error", "run_query", sql="SELECT CAST(name AS INTEGER) FROM person")["message"]


@pytest.mark.engines("postgresql")
def test_nor_does_one_that_fails_on_what_a_routine_gave_it(served):
    database, server = served
    database.run(
        "CREATE FUNCTION asked() RETURNS text LANGUAGE plpgsql"
        " AS $$ DECLARE found text; BEGIN EXECUTE 'SELECT email FROM person' INTO found; RETURN found; END $$",
        "CREATE VIEW asking AS SELECT id FROM letter WHERE asked()::integer > 0",
    )
    assert PLANTED not in str(server.fails("sql_error", "run_query", sql="SELECT id FROM asking"))


OTHER_READINGS = {
    # The left side of a join reaches past a comma.
    "sqlite": (
        "SELECT l.email AS a, 1 AS b FROM person p, (SELECT 1 AS n) s JOIN letter l USING (email)",
        "SELECT l.email AS a, 1 AS b FROM person p, (SELECT 1 AS n) s NATURAL JOIN (SELECT email FROM letter) l",
    ),
    "duckdb": (
        "SELECT email AS a, id AS b FROM letter SEMI JOIN person USING (email)",
        # In the first arm, the name is the table's.
        "WITH RECURSIVE person AS (SELECT email, id FROM person UNION ALL SELECT email, id FROM person WHERE false)"
        " SELECT email AS a, id AS b FROM person",
    ),
}


@pytest.mark.engines(*OTHER_READINGS)
def test_masks_follow_joins_and_recursions_as_the_engine_reads_them(served, engine):
    database, server = served
    database.run(f"INSERT INTO letter VALUES (9, '{PLANTED}@example.com')")
    try:
        for number, sql in enumerate(OTHER_READINGS[engine.name]):
            database.run(f"CREATE VIEW reading{number} AS {sql}")
            assert masked_in(server, f"reading{number}") == ["a"]
    finally:
        database.run("DELETE FROM letter WHERE id = 9")


@pytest.mark.engines("postgresql")
def test_postgresql_has_more_ways_to_derive_a_column(served):
    database, server = served
    database.run(
        "CREATE MATERIALIZED VIEW kept AS SELECT b AS a, a AS b FROM v0",
        "CREATE VIEW whole AS SELECT to_jsonb(p) AS a, p AS b, p.id AS c FROM person p",
        "CREATE VIEW split AS SELECT part AS a, p.id AS b, n AS c"
        " FROM person p, unnest(string_to_array(p.email, '@')) part, generate_series(1, 2) n",
        "CREATE FUNCTION email_of(int) RETURNS text LANGUAGE sql AS 'SELECT email FROM person WHERE id = $1'",
        "CREATE FUNCTION name_of(wanted int) RETURNS text LANGUAGE sql AS 'SELECT name FROM person WHERE id = wanted'",
        "CREATE VIEW calling AS SELECT id AS a, email_of(id) AS b FROM letter",
        "CREATE VIEW matched AS SELECT id AS a, email AS b FROM letter WHERE email <> '' OR email = email_of(1)",
        "CREATE VIEW sizes AS SELECT relname AS a, reltuples AS b FROM pg_class",
        "CREATE VIEW common AS SELECT l.id AS a, s.histogram_bounds::text AS b FROM letter l, pg_stats s",
        "CREATE VIEW guessed AS SELECT g AS a, name AS b FROM person"
        " JOIN generate_series(1, 99) g ON g = length(email)",
        "CREATE VIEW harmless AS SELECT id AS a, name_of(id) AS b FROM letter",
        "CREATE VIEW as_xml AS SELECT table_to_xml('person', true, true, '')::text AS a",
        "CREATE TABLE contact (email varchar(90), note text)",
        "CREATE TABLE sibling () INHERITS (contact)",
        "CREATE TABLE staff () INHERITS (contact, person)",
        f"INSERT INTO staff (id, email) VALUES (2, '{PLANTED}')",
        "INSERT INTO sibling VALUES ('open')",
    )
    wanted = {"kept": "a", "whole": "a b", "split": "a", "calling": "b", "harmless": "", "as_xml": "a"}
    wanted |= {"matched": "b", "sizes": "", "common": "b", "guessed": "a"}
    wanted |= {"staff": "email loud", "contact": "email", "sibling": ""}
    assert {name: " ".join(masked_in(server, name)) for name in wanted} == wanted
    report = run("check", "--conn", database.conn, *POLICY).stdout
    assert "calling: b (it calls email_of" in report
    assert "v15 reads vault" in report
    assert "harmless" not in report
    database.run("CREATE OR REPLACE FUNCTION name_of(wanted int) RETURNS text LANGUAGE sql AS 'SELECT email_of(1)'")
    assert masked_in(server, "harmless") == ["b"]
    database.run("DROP TABLE staff")


@pytest.mark.engines("sqlite")
def test_sqlite_has_more_ways_to_derive_a_column(served):
    database, server = served
    database.run(
        "CREATE VIRTUAL TABLE searched USING fts5(name, email, content='person', content_rowid='id')",
        "INSERT INTO searched (searched) VALUES ('rebuild')",
        "CREATE VIRTUAL TABLE terms USING fts5vocab(searched, 'row')",
        "CREATE VIEW lit AS SELECT name, highlight(searched, 1, '', '') AS a FROM searched WHERE searched MATCH 'ada'",
        "CREATE VIEW late AS WITH w AS (SELECT email AS z) SELECT (SELECT z FROM w) AS a FROM person",
        "CREATE VIEW listed AS SELECT value, name FROM person, json_each(json_array(email))",
    )
    assert [masked_in(server, name) for name in ("lit", "late", "listed")] == [["a"], ["a"], ["value"]]
    assert masked_in(server, "searched") == ["email"]
    assert masked_in(server, "terms") == ["term", "doc", "cnt"]
    server.fails("refused", "run_query", sql="SELECT * FROM searched_data")


@pytest.mark.engines("duckdb")
def test_duckdb_has_more_ways_to_derive_a_column(served):
    database, server = served
    views = {
        "SELECT * EXCLUDE (loud) REPLACE (email AS name) FROM person": "name email",
        "SELECT email AS e, upper(e) AS a, email.upper() AS b, p.to_json() AS c, p AS d, id FROM person p": "e a b c d",
        "SELECT id, COLUMNS('em.*') FROM person": "id email",
        "SELECT #3 AS a, id FROM person": "a",
        "SELECT list_transform([name], lambda x: x || email) AS a FROM person": "a",
        "SELECT id, name FROM person UNION ALL BY NAME SELECT email AS name FROM person": "id name",
        "SELECT * FROM (UNPIVOT (SELECT id, name, email FROM person) ON name, email)": "id name value",
        "SELECT id, email FROM query_table('person')": "id email",
        "SELECT id, leak(id) AS a FROM letter": "a",
        "SELECT id, twice(id) AS a FROM letter": "",
    }
    database.run(
        "CREATE MACRO leak(n) AS (SELECT email FROM person WHERE id = n)",
        "CREATE MACRO twice(n) AS n * 2",
        *(f"CREATE VIEW d{number} AS {sql}" for number, sql in enumerate(views)),
    )
    assert {sql: " ".join(masked_in(server, f"d{number}")) for number, sql in enumerate(views)} == views


@pytest.mark.engines("mariadb", "mysql")
def test_a_view_that_calls_a_function_follows_its_body(served):
    database, server = served
    for column in ("email", "name"):
        body = f"READS SQL DATA RETURN (SELECT {column} FROM person WHERE id = n)"
        database.run(
            f"CREATE FUNCTION {column}_of(n INT) RETURNS TEXT {body}",
            f"CREATE VIEW by_{column} AS SELECT id, {column}_of(id) AS a FROM letter",
        )
    assert [masked_in(server, name) for name in ("by_email", "by_name")] == [["a"], []]


@pytest.mark.engines("mariadb", "mysql")
def test_a_view_is_followed_through_another_database(served):
    database, server = served
    own, other = database.name, database.engine.empty_database().name
    database.run(
        f"CREATE TABLE {other}.country AS SELECT 1 AS id, 'Norway' AS label",
        f"CREATE VIEW {other}.letter AS SELECT id, name AS email FROM {own}.person",
        f"CREATE VIEW abroad AS SELECT p.email AS a, c.label AS b FROM person p JOIN {other}.country c USING (id)",
        f"CREATE VIEW twins AS SELECT l.email AS a, o.email AS b FROM letter l, {other}.letter o",
        f"CREATE VIEW inside AS SELECT (SELECT {other}.letter.email FROM {own}.letter) AS a FROM {other}.letter",
    )
    assert [masked_in(server, name) for name in ("abroad", "twins", "inside")] == [["a"], [], []]
    database.run(f"CREATE OR REPLACE VIEW {other}.letter AS SELECT id, email FROM {own}.person")
    assert "b" in masked_in(server, "twins")
    # MariaDB takes the column from the inner table, though another database is named.
    assert masked_in(server, "inside") == (["a"] if database.engine.name == "mysql" else [])


@pytest.mark.engines("duckdb")
def test_a_routine_may_have_the_name_of_a_view(served):
    database, server = served
    database.run("CREATE VIEW namesake AS SELECT name FROM person", "CREATE MACRO namesake(n) AS n")
    assert server.rows("SELECT name FROM namesake") == [["Ada"]]


@pytest.mark.engines("mariadb", "mysql")
def test_a_view_whose_definition_the_login_cannot_read_is_masked_whole(served, session):
    database, _ = served
    login = f"reader_{database.name}"
    database.run(f"CREATE USER {login} IDENTIFIED BY 'pw'", f"GRANT SELECT ON {database.name}.* TO {login}")
    conn = f"mysql://{login}:pw@127.0.0.1:{database.engine.port}/{database.name}"
    server = session("--conn", conn, *POLICY)
    assert masked_in(server, "v0") == ["a", "b"]
    assert masked_in(server, "person") == ["email", "loud"]
    denying = session("--conn", conn, "--deny-tables", "vault", "--allow-tables", "*,v7")
    assert [masked_in(denying, name) for name in ("v15", "v7")] == [["a", "b"], []]
    assert "v0: this login cannot read its definition" in run("check", "--conn", conn, *POLICY).stdout


@pytest.mark.engines("sqlite")
def test_with_no_policy_nothing_of_this_is_imported(served):
    database, _ = served
    call = ["call", "run_query", "--conn", database.conn, "sql=SELECT * FROM v0"]
    command = [sys.executable, "-X", "importtime", "-m", "dbmcp", *call]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, check=True)
    assert "dbmcp.gate.gate" in done.stderr
    assert not any(name in done.stderr for name in ("lineage", "entry_matches", "dbmcp.access.policy"))
