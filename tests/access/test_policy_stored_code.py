"""The policy through routines, triggers, foreign keys and views over denied tables, on real engines."""

import json

import pytest

from tests.engines.postgresql_versions import VERSIONS
from tests.support.client import Session, folded, run
from tests.support.engine import PLANTED
from tests.support.stored_code import TEXT, function, procedural, trigger

ENGINES = ("sqlite", "postgresql", "mariadb", "mysql", "duckdb", "firebird")
WITH_ROUTINES = ENGINES[1:]
PROCEDURAL = ("postgresql", "mariadb", "mysql", "firebird")
WITH_TRIGGERS = ("sqlite", *PROCEDURAL)
OTHER_CLIENTS = ("odbc_postgresql", "generic", "pgbouncer")
POLICY = ("--mask", "person.email", "--deny-tables", "wage", "--allow-tables", "*,wage_count,wage_total")


def office(engine):
    database = engine.empty_database()
    database.run(
        f"CREATE TABLE person (id INT NOT NULL PRIMARY KEY, name {TEXT}, email {TEXT} NOT NULL UNIQUE,"
        f" contact {TEXT}, loud {TEXT})",
        f"CREATE TABLE login (id INT NOT NULL PRIMARY KEY, who {TEXT}, FOREIGN KEY (who) REFERENCES person (email))",
        f"CREATE TABLE history (person_id INT, was {TEXT}, note {TEXT})",
        f"CREATE TABLE wage (id INT, amount {TEXT})",
        f"INSERT INTO person (id, name, email) VALUES (1, 'Ada', '{PLANTED}@example.com')",
        f"INSERT INTO login VALUES (1, '{PLANTED}@example.com')",
        f"INSERT INTO wage VALUES (1, '{PLANTED}')",
        "CREATE VIEW payroll AS SELECT name, amount FROM person p JOIN wage w ON w.id = p.id",
        "CREATE VIEW top_payroll AS SELECT amount FROM payroll",
        "CREATE VIEW wage_count AS SELECT count(*) AS n FROM wage",
        "CREATE VIEW over_published AS SELECT n FROM wage_count",
        "CREATE VIEW namesake AS SELECT name AS wage FROM person",
    )
    if engine.name in WITH_ROUTINES:
        queries = {
            "person_email": "SELECT email FROM person WHERE id = {n}",
            "person_name": "SELECT name FROM person WHERE id = {n}",
            "person_like": "SELECT name FROM person WHERE char_length(email) > {n}",
            "person_wage": "SELECT amount FROM wage WHERE id = {n}",
            "person_payroll": "SELECT amount FROM payroll",
            "person_login": "SELECT who FROM login",
            "nested": "SELECT person_email(id) FROM login",
            "wage_total": "SELECT count(*) FROM wage",
        }
        database.run(*(function(engine, *pair) for pair in queries.items()))
        database.run("CREATE VIEW calling AS SELECT person_wage(id) AS a FROM login")
    if engine.name in PROCEDURAL:
        database.run(procedural(engine, "step_email", "email"), procedural(engine, "step_name", "name"))
    if engine.name in WITH_TRIGGERS:
        log = "INSERT INTO history (person_id, was, note) VALUES (OLD.id, OLD.email, OLD.name)"
        database.run(*trigger(engine, "keep", "person", [log], {"contact": "lower(NEW.email)", "loud": "NEW.name"}))
        database.run("UPDATE person SET name = 'Ada'")
    return database


@pytest.fixture
def served(engine, _started):
    if engine.name not in _started:
        database = office(engine)
        server = Session("--conn", database.conn, "--mode", "readwrite", *POLICY, env=engine.env)
        _started[engine.name] = database, server
    return _started[engine.name]


def masked_in(server, table):
    columns = folded(server.ok("describe_table", table=table))["columns"]
    assert PLANTED not in str(server.ok("run_query", sql=f"SELECT * FROM {table}")).lower()
    return [column["name"] for column in columns if column.get("masked")]


def call(name):
    return f"SELECT {name}(1) AS a FROM login"


@pytest.mark.engines(*WITH_ROUTINES)
def test_a_routine_that_reads_a_masked_column_or_a_denied_table_is_refused(served):
    _, server = served
    for name in ("person_email", "person_like", "person_login", "nested", "person_wage", "person_payroll"):
        assert name in server.fails("refused", "run_query", sql=call(name))["message"]
    server.fails("refused", "run_statement", sql="INSERT INTO history (note) VALUES (person_email(1))")
    assert server.rows(call("person_name")) == [["Ada"]]
    assert str(server.rows(call("wage_total"))[0][0]) == "1"
    found = folded(server.ok("search_schema", query="person"))["routines"]
    assert [name.rpartition(".")[2] for name in found] == ["person_name"]


@pytest.mark.engines(*PROCEDURAL)
def test_a_routine_of_several_statements_runs_unless_it_reads_one(served):
    _, server = served
    server.fails("refused", "run_query", sql=call("step_email"))
    assert server.rows(call("step_name")) == [["Ada"]]


@pytest.mark.engines(*WITH_ROUTINES)
def test_a_routine_that_is_new_or_was_changed_is_judged_at_once(served, engine):
    database, server = served
    assert server.rows("SELECT name FROM person") == [["Ada"]]
    database.run(function(engine, "Late", "SELECT email FROM person"))
    server.fails("refused", "run_query", sql=call("lATE"))
    for column, error in (("name", None), ("email", "refused")):
        dropping = ["DROP FUNCTION IF EXISTS fickle"] if engine.name in ("mariadb", "mysql") else []
        database.run(*dropping, function(engine, "fickle", f"SELECT {column} FROM person"))
        assert server.call("run_query", sql=call("fickle")).get("error") == error


@pytest.mark.engines("postgresql", "duckdb", "firebird")
def test_a_routine_that_gives_rows_is_refused_too(served, engine):
    database, server = served
    forms = {
        "postgresql": "CREATE FUNCTION {0}_rows(n int) RETURNS TABLE (a varchar) LANGUAGE sql"
        " AS 'SELECT {0} FROM person'",
        "duckdb": "CREATE MACRO {0}_rows(n) AS TABLE SELECT {0} FROM person",
        "firebird": f"CREATE PROCEDURE {{0}}_rows(n INT) RETURNS (a {TEXT}) AS BEGIN"
        " FOR SELECT {0} FROM person INTO :a DO SUSPEND; END",
    }
    database.run(*map(forms[engine.name].format, ("email", "name")))
    server.fails("refused", "run_query", sql="SELECT * FROM email_rows(1)")
    assert server.rows("SELECT * FROM name_rows(1)") == [["Ada"]]


@pytest.mark.slow
@pytest.mark.parametrize("name", [*OTHER_CLIENTS, "postgresql_9_5", "postgresql_18"])
def test_other_clients_and_versions_follow_routines_and_views(name, engine_named, start_engine, session):
    engine = start_engine(VERSIONS[name]) if name in VERSIONS else engine_named(name)
    database = engine.empty_database()
    database.run(
        "CREATE TABLE person (name text, email text)",
        "CREATE TABLE wage (amount text)",
        "INSERT INTO person VALUES ('Ada', 'a')",
        "CREATE VIEW payroll AS SELECT amount FROM wage",
        *(
            f"CREATE FUNCTION {column}_of(n int) RETURNS text LANGUAGE sql AS 'SELECT {column} FROM person'"
            for column in ("name", "email")
        ),
    )
    server = session("--conn", database.conn, *POLICY, env=engine.env)
    assert server.rows("SELECT name_of(1)") == [["Ada"]]
    server.fails("refused", "run_query", sql="SELECT email_of(1)")
    server.fails("not_available", "run_query", sql="SELECT * FROM payroll")


@pytest.mark.engines("postgresql")
def test_a_call_that_cannot_mean_the_overload_which_reads_a_mask_runs(served):
    database, server = served
    secret, harmless = (f"RETURNS text LANGUAGE sql AS 'SELECT {column} FROM person'" for column in ("email", "name"))
    database.run(
        "CREATE SCHEMA back",
        f"CREATE FUNCTION tag(anyelement) {harmless}",
        f"CREATE FUNCTION tag(text, int, int DEFAULT 0) {secret}",
        f"CREATE FUNCTION back.badge(int) {secret}",
        f"CREATE FUNCTION badge(int) {harmless}",
        f"CREATE FUNCTION seal() {harmless}",
        f"CREATE FUNCTION seal(VARIADIC int[]) {secret}",
        "CREATE FUNCTION short_tag() RETURNS text LANGUAGE sql AS 'SELECT tag(1)'",
        "CREATE AGGREGATE tags(int, int) (SFUNC = tag, STYPE = text)",
        "CREATE VIEW tagged AS SELECT tag(1) AS a",
        "CREATE VIEW fully_tagged AS SELECT tag('a', 1) AS a",
    )
    for value in ("tag(1)", "tag(ARRAY[1, 2])", "tag(least(1, 2))", "public.badge(1)", "short_tag()", "a FROM tagged"):
        assert server.rows(f"SELECT {value}") == [["Ada"]]
    refused = ("tag('a', 1)", "tag('a', 1, 2)", "tag(1), tag('a', 1)", "back.badge(1)", "seal(1, 2)", "tags(1, 2)")
    for value in refused:
        server.fails("refused", "run_query", sql=f"SELECT {value}")
    assert masked_in(server, "fully_tagged") == ["a"]
    database.run("ALTER SCHEMA public RENAME TO front", "ALTER SCHEMA back RENAME TO public")
    try:
        server.fails("refused", "run_query", sql="SELECT public.badge(1)")
    finally:
        database.run("ALTER SCHEMA public RENAME TO back", "ALTER SCHEMA front RENAME TO public")


@pytest.mark.engines("postgresql")
def test_postgresql_has_more_ways_to_run_a_routine(served):
    database, server = served
    bodies = {
        "RETURN (SELECT to_json(p) FROM person p);": "refused",
        "RETURN (SELECT person::text FROM person);": "refused",
        "RETURN (SELECT p.to_json FROM person p);": "refused",
        "RETURN (SELECT c FROM person p (a, b, c));": "refused",
        "RETURN (SELECT CASE WHEN true THEN email = 'a' END FROM person);": "refused",
        "SELECT * INTO r FROM person; RETURN r;": "refused",
        "FOR r IN TABLE person LOOP RETURN r; END LOOP;": "refused",
        "EXECUTE 'SELECT 1 FROM per' || 'son' INTO r; RETURN r;": "refused",
        "RETURN (SELECT count(*) * 2 FROM person WHERE EXISTS (SELECT * FROM person));": None,
        "FOR r IN SELECT id, name FROM public.person AS p LOOP RETURN r.name; END LOOP;": None,
    }
    head = "RETURNS text LANGUAGE plpgsql AS $$ DECLARE r record; v person.email%TYPE; BEGIN"
    database.run(*(f"CREATE FUNCTION f{n}(int) {head} {body} END $$" for n, body in enumerate(bodies)))
    assert {body: server.call("run_query", sql=call(f"f{n}")).get("error") for n, body in enumerate(bodies)} == bodies
    database.run(
        "CREATE FUNCTION owner_of(history) RETURNS text LANGUAGE sql AS 'SELECT email FROM person'",
        "CREATE FUNCTION step(text, int) RETURNS text LANGUAGE sql AS 'SELECT email FROM person'",
        "CREATE AGGREGATE gathered(int) (SFUNC = step, STYPE = text)",
        "CREATE OPERATOR <+> (LEFTARG = text, RIGHTARG = int, PROCEDURE = step)",
        "CREATE FUNCTION trusted() RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'SELECT 1'; END $$",
        "CREATE TYPE found AS (a text)",
        "CREATE FUNCTION to_found(int) RETURNS found LANGUAGE sql AS 'SELECT ROW(email)::found FROM person'",
        "CREATE CAST (int AS found) WITH FUNCTION to_found(int)",
        "CREATE VIEW operated AS SELECT 'a'::text <+> 1 AS a",
    )
    for sql in ("SELECT gathered(1)", "SELECT 'a' <+> 1", "SELECT 1::found"):
        server.fails("refused", "run_query", sql=sql)
    assert PLANTED not in server.text("run_query", sql="SELECT h.owner_of FROM history h")
    assert masked_in(server, "operated") == ["a"]
    report = run("check", "--conn", database.conn, "--mask", "person.email", "--allow-tables", "*,f0,trusted").stdout
    assert "f0: it may read a masked column" in report
    assert "trusted" not in report


@pytest.mark.engines(*ENGINES)
def test_a_view_over_a_denied_table_is_hidden_unless_it_is_published(served, engine):
    database, server = served
    hidden = ["payroll", "top_payroll", *["calling"] * (engine.name in WITH_ROUTINES)]
    listed = json.dumps(folded(server.ok("list_tables")))
    for name in hidden:
        server.fails("not_available", "run_query", sql=f"SELECT * FROM {name}")
        assert name not in listed
    assert server.rows("SELECT * FROM wage_count") == server.rows("SELECT * FROM over_published") == [[1]]
    assert server.rows("SELECT * FROM namesake") == [["Ada"]]
    database.run("CREATE VIEW later AS SELECT amount FROM wage")
    server.fails("not_available", "run_query", sql="SELECT * FROM later")


@pytest.mark.engines("postgresql")
def test_with_denied_tables_alone_a_changed_view_is_hidden_at_once(served, session):
    database, _ = served
    database.run("CREATE VIEW turning AS SELECT name AS a FROM person")
    server = session("--conn", database.conn, "--deny-tables", "wage")
    assert server.rows("SELECT a FROM turning") == server.rows(call("person_name")) == [["Ada"]]
    server.fails("refused", "run_query", sql=call("person_wage"))
    database.run("CREATE OR REPLACE VIEW turning AS SELECT amount AS a FROM wage")
    server.fails("not_available", "run_query", sql="SELECT a FROM turning")


@pytest.mark.engines("postgresql")
def test_a_view_over_a_table_that_is_merely_not_allowed_stays_readable(served, session):
    database, _ = served
    server = session("--conn", database.conn, "--allow-tables", "pay*,login")
    assert server.rows("SELECT name FROM payroll") == [["Ada"]]
    server.fails("refused", "run_query", sql=call("person_wage"))


@pytest.mark.engines("postgresql")
def test_the_parents_of_a_denied_partition_or_child_are_hidden(engine, session):
    database = engine.empty_database()
    database.run(
        "CREATE TABLE events (kind text) PARTITION BY LIST (kind)",
        f"CREATE TABLE events_secret PARTITION OF events FOR VALUES IN ('{PLANTED}')",
        "CREATE TABLE events_open PARTITION OF events DEFAULT",
        f"INSERT INTO events VALUES ('{PLANTED}'), ('open')",
        "CREATE VIEW recent AS SELECT * FROM events",
        "CREATE TABLE party (name text)",
        "CREATE TABLE human () INHERITS (party)",
        "CREATE TABLE spy () INHERITS (human)",
    )
    policy = ("--conn", database.conn, "--deny-tables", "events_secret,spy", "--allow-tables", "*,events")
    server = session(*policy)
    for name in ("events", "recent", "party", "human"):
        server.fails("not_available", "run_query", sql=f"SELECT * FROM {name}")
    assert [table["name"] for table in server.ok("list_tables")["tables"]] == ["events_open"]
    assert server.rows("SELECT * FROM events_open") == [["open"]]
    report = run("check", *policy).stdout
    assert "events: it shows the rows of events_secret" in report
    assert "recent: it reads events" in report


@pytest.mark.engines("sqlite")
def test_a_full_text_table_over_a_denied_table_is_hidden_with_its_index(served):
    database, server = served
    database.run("CREATE VIRTUAL TABLE searched USING fts5(amount, content='wage')")
    for name in ("searched", "searched_data"):
        server.fails("not_available", "run_query", sql=f"SELECT * FROM {name}")


@pytest.mark.engines(*ENGINES)
def test_masks_follow_foreign_keys_both_ways(served, session, engine):
    database, server = served
    assert masked_in(server, "login") == ["who"]
    assert server.ok("search_schema", query="login", value=PLANTED)["values"] == []
    database.run(
        f"CREATE TABLE visit (who {TEXT}, FOREIGN KEY (who) REFERENCES person (email))",
        "INSERT INTO visit SELECT email FROM person",
    )
    assert server.rows("SELECT who FROM visit") == [["***"]]
    upwards = session("--conn", database.conn, "--mask", "login.who", env=engine.env)
    assert upwards.rows("SELECT p.name, p.email, v.who FROM person p, visit v") == [["Ada", "***", "***"]]


@pytest.mark.engines("postgresql", "mariadb", "mysql")
def test_a_foreign_key_that_is_new_masks_at_once(served):
    database, server = served
    database.run(f"CREATE TABLE loose (who {TEXT})", "INSERT INTO loose SELECT email FROM person")
    assert PLANTED in server.rows("SELECT who FROM loose")[0][0]
    database.run("ALTER TABLE loose ADD FOREIGN KEY (who) REFERENCES person (email)")
    assert server.rows("SELECT who FROM loose") == [["***"]]


@pytest.mark.engines(*WITH_TRIGGERS)
def test_what_a_trigger_copies_is_masked(served, engine):
    _, server = served
    assert masked_in(server, "person") == ["email", "contact"]
    assert masked_in(server, "history") == ["was"]
    returning = "" if engine.name in ("mariadb", "mysql") else " RETURNING contact"
    preview = server.ok("run_statement", sql=f"UPDATE person SET name = 'Eve' WHERE id = 1{returning}", dry_run=True)
    assert PLANTED not in str(preview)


@pytest.mark.engines(*WITH_TRIGGERS)
def test_a_trigger_that_is_new_masks_at_once(served, engine):
    database, server = served
    database.run(f"CREATE TABLE draft (id INT NOT NULL PRIMARY KEY, a {TEXT})", "INSERT INTO draft VALUES (1, 'a')")
    assert server.rows("SELECT a FROM draft") == [["a"]]
    database.run(*trigger(engine, "fill", "draft", [], {"a": "(SELECT email FROM person)"}), "UPDATE draft SET id = 1")
    assert server.rows("SELECT a FROM draft") == [["***"]]


# What a trigger on person does with a table t of the columns a, b and c, and which of those it then masks.
COPIES = {
    "INSERT INTO t VALUES (NEW.name, to_jsonb(OLD), TG_OP);": "b",
    "INSERT INTO t (c, a) SELECT email, name FROM person;": "c",
    "INSERT INTO t SELECT NEW.*;": "c",
    "INSERT INTO t SELECT * FROM person;": "c",
    "INSERT INTO t (a, b) SELECT NEW.name, value FROM jsonb_each_text(to_jsonb(NEW));": "b",
    "INSERT INTO t (a, b) SELECT 'x', name FROM (SELECT email AS name FROM person) s;": "b",
    "INSERT INTO t (a, b) SELECT name, name FROM person UNION ALL SELECT name, email FROM person;": "b",
    "WITH w (x) AS (SELECT NEW.email) INSERT INTO t (a, b) SELECT x, 1 FROM w;": "a",
    "INSERT INTO t (a) VALUES (1) ON CONFLICT (a) WHERE a = '1' DO UPDATE SET b = NEW.email, c = NEW.name;": "b",
    "UPDATE t SET a = NEW.name, b = CASE WHEN true THEN NEW.email END WHERE c = OLD.email;": "b",
    "UPDATE t SET a = CASE WHEN true THEN NEW.name END WHERE c = OLD.email;": "",
    "UPDATE t SET (a, b) = (NEW.email, NEW.email);": "ab",
    "UPDATE t x SET a = p.email FROM person p;": "a",
    "v := NEW.email; w = upper(v); INSERT INTO t VALUES (w, NEW.id, NEW.name);": "a",
    "SELECT name, email INTO v, w FROM person; INSERT INTO t (a, b) VALUES (v, w);": "b",
    "SELECT * INTO r FROM person; INSERT INTO t VALUES (r.name, r.email, r);": "bc",
    "FOR r IN SELECT id, email AS e FROM person LOOP INSERT INTO t (a, b) VALUES (r.e, 1); END LOOP;": "a",
    "IF NEW.email <> OLD.email THEN INSERT INTO t (a) VALUES (NEW.name); END IF;": "",
    "IF TG_OP = 'x' THEN v = NEW.name; ELSE v = NEW.email; END IF; UPDATE t SET c = v;": "c",
    "EXECUTE 'INSERT INTO t (a) VALUES ($1)' USING NEW.email;": "abc",
    "PERFORM store_t(NEW.name, NEW.email);": "b",
    "INSERT INTO t (a) SELECT amount FROM wage;": "a",
}


@pytest.mark.engines("postgresql")
def test_a_trigger_masks_just_the_columns_that_it_copies_into(engine, session):
    database = engine.empty_database()
    statements = ["CREATE TABLE person (id int, name text, email text)", "CREATE TABLE wage (amount text)"]
    for number, body in enumerate(COPIES):
        table = f"t{number}"
        own = body.replace(" t ", f" {table} ").replace("store_t", f"store_{table}")
        statements += [
            f"CREATE TABLE {table} (a text, b text, c text)",
            f"CREATE UNIQUE INDEX ON {table} (a) WHERE a = '1'",
            f"CREATE FUNCTION store_{table}(x text, y text) RETURNS void LANGUAGE sql"
            f" AS 'INSERT INTO {table} (a, b) VALUES (x, $2)'",
            f"CREATE FUNCTION fill_{table}() RETURNS trigger LANGUAGE plpgsql"
            f" AS $$ DECLARE v text; w text; r record; BEGIN {own} RETURN NEW; END $$",
            f"CREATE TRIGGER {table} AFTER UPDATE ON person FOR EACH ROW EXECUTE PROCEDURE fill_{table}()",
        ]
    database.run(
        *statements,
        f"INSERT INTO person VALUES (1, 'Ada', '{PLANTED}')",
        f"INSERT INTO wage VALUES ('{PLANTED}')",
        "UPDATE person SET id = 1",
        "CREATE TABLE card (email text, name text, words tsvector, by_default text, by_rule text, by_batch text)",
        "CREATE TRIGGER words BEFORE INSERT ON card FOR EACH ROW"
        " EXECUTE PROCEDURE tsvector_update_trigger(words, 'pg_catalog.english', name, email)",
        "CREATE FUNCTION first_email() RETURNS text LANGUAGE sql AS 'SELECT email FROM person'",
        "ALTER TABLE card ALTER by_default SET DEFAULT first_email()",
        "CREATE RULE kept AS ON DELETE TO person DO INSERT INTO card (name, by_rule) VALUES (OLD.name, OLD.email)",
        "CREATE FUNCTION batch() RETURNS trigger LANGUAGE plpgsql"
        " AS 'BEGIN INSERT INTO card (by_batch, name) SELECT email, name FROM fresh; RETURN NULL; END'",
        "CREATE TRIGGER batch AFTER INSERT ON person REFERENCING NEW TABLE AS fresh EXECUTE PROCEDURE batch()",
    )
    server = session("--conn", database.conn, "--mask", "*.email", "--deny-tables", "wage")
    assert {body: "".join(masked_in(server, f"t{number}")) for number, body in enumerate(COPIES)} == COPIES
    assert masked_in(server, "card") == ["email", "words", "by_default", "by_rule", "by_batch"]
    assert masked_in(server, "person") == ["email"]


@pytest.mark.engines("sqlite", "postgresql")
def test_a_constant_beside_a_masked_column_is_in_no_description(engine, session):
    database = engine.empty_database()
    database.run(
        f"CREATE TABLE person (id INT, email {TEXT} CHECK (email NOT IN ('x', '{PLANTED}')), CHECK (id > 41))",
        f"CREATE TABLE card (id INT, email {TEXT})",
        f"CREATE INDEX some_cards ON card (id) WHERE email BETWEEN 'a' AND '{PLANTED}'",
        f"CREATE VIEW chosen AS SELECT id, email FROM person WHERE lower(email) = '{PLANTED}' AND id > 41",
        *trigger(engine, "sweep", "card", [f"DELETE FROM person WHERE email = '{PLANTED}'"]),
    )
    server = session("--conn", database.conn, "--mask", "*.email")
    answers = {
        name: server.text("describe_table", table=name, ddl=True) for name in ("person", "card", "chosen", "sweep")
    }
    assert PLANTED not in str(answers)
    assert all("41" in answers[name] for name in ("person", "chosen"))
    assert "CREATE TABLE" in json.loads(answers["card"])["ddl"]
