"""Masks that show a pseudonym or a value's last characters."""

import csv
import json
import re
import sqlite3
from contextlib import closing

import pytest
import yaml

from tests.support.client import Session, run
from tests.support.company import Company, Office
from tests.support.engine import PLANTED

ADA, BO, CARD = f"{PLANTED}-ada", f"{PLANTED}-bo", f"{PLANTED}-4242"
MASKS = "person.email:pseudonym,person.card:last4,person.ssn,visit.who:pseudonym,visit.code:pseudonym"
SCHEMA = (
    "CREATE TABLE person (id INT PRIMARY KEY, name VARCHAR(40), email VARCHAR(40) NOT NULL UNIQUE,"
    " card VARCHAR(40), ssn VARCHAR(40))",
    "CREATE TABLE sale (id INT PRIMARY KEY, buyer VARCHAR(40), total INT,"
    " FOREIGN KEY (buyer) REFERENCES person (email))",
    "CREATE TABLE visit (id INT PRIMARY KEY, who CHAR(40), code INT, page VARCHAR(40))",
    "CREATE TABLE signup (email VARCHAR(40))",
    "CREATE VIEW contact AS SELECT id, name, email AS address, card, lower(email) AS small FROM person",
    "CREATE VIEW everyone AS SELECT email FROM person UNION ALL SELECT email FROM signup",
    "CREATE VIEW known AS SELECT p.email FROM person p JOIN signup s ON s.email = p.email",
    f"INSERT INTO person VALUES (1, 'Ada', '{ADA}', '{CARD}', '{PLANTED}')",
    f"INSERT INTO person VALUES (2, 'Bo', '{BO}', '1234567', NULL)",
    f"INSERT INTO sale VALUES (1, '{ADA}', 5)",
    f"INSERT INTO sale VALUES (2, '{ADA}', 7)",
    "INSERT INTO sale VALUES (3, NULL, 1)",
    f"INSERT INTO visit VALUES (1, '{BO}', 7, 'home')",
    f"INSERT INTO signup VALUES ('{ADA}')",
)
ENGINES = ("sqlite", "postgresql", "mariadb", "mysql", "duckdb", "firebird")


@pytest.fixture
def server(engine, _started, tmp_path_factory):
    if engine.name not in _started:
        database = engine.empty_database()
        database.run(*map(engine.adapt, SCHEMA))
        exports = tmp_path_factory.mktemp("exports")
        arguments = "--mask", MASKS, "--mode", "readwrite", "--export-dir", exports
        if engine.name == "clickhouse":  # It has no foreign keys.
            arguments += "--mask", "sale.buyer:pseudonym"
        _started[engine.name] = database, Session("--conn", database.conn, *arguments, env=engine.env)
    return _started[engine.name][1]


def pseudonyms(server):
    return [email for (email,) in server.rows("SELECT email FROM person ORDER BY id")]


def sqlite_file(path, *statements):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(";".join(statements))
    return path


@pytest.mark.engines(*ENGINES, "clickhouse", "pgbouncer", "odbc_postgresql")
def test_each_form_shows_through_tables_keys_and_views(server):
    ada, bo = pseudonyms(server)
    assert re.fullmatch(r"p_[0-9a-f]{20}", ada)
    assert ada != bo
    assert server.rows("SELECT * FROM person ORDER BY id") == [
        [1, "Ada", ada, "***4242", "***"],
        [2, "Bo", bo, "***", "***"],
    ]
    assert server.rows("SELECT buyer FROM sale ORDER BY id") == [[ada], [ada], [None]]
    assert server.rows("SELECT who FROM visit") == [[bo]]  # Whatever pads it.
    assert server.rows("SELECT address, card, small FROM contact WHERE id = 1") == [[ada, "***4242", "***"]]
    assert server.rows("SELECT * FROM everyone") == [["***"]] * 3  # A caller can write to signup.
    assert server.rows("SELECT * FROM known") == [["***"]]


@pytest.mark.engines(*ENGINES, "clickhouse")
def test_a_pseudonym_is_grouped_counted_and_joined(server):
    ada, bo = pseudonyms(server)
    expected = {
        "SELECT buyer, sum(total) FROM sale WHERE buyer IS NOT NULL GROUP BY buyer": [[ada, 12]],
        "SELECT count(DISTINCT(buyer)), count(buyer), count(*) FROM sale": [[1, 2, 3]],
        "SELECT DISTINCT(s.buyer) FROM sale s JOIN person p ON p.email = s.buyer": [[ada]],
        "SELECT name FROM person WHERE email NOT IN (SELECT who FROM visit WHERE id = 9) AND id = 2": [["Bo"]],
        "SELECT email FROM person p WHERE NOT EXISTS (SELECT 1 FROM sale s WHERE s.buyer = p.email)": [[bo]],
        "SELECT count(*) OVER (PARTITION BY buyer) FROM sale ORDER BY id": [[2], [2], [1]],
        "WITH t AS (SELECT buyer AS b, count(*) AS n FROM sale GROUP BY 1) SELECT b FROM t WHERE n > 1": [[ada]],
    }
    for sql, rows in expected.items():
        found = server.rows(sql)
        assert [[int(each) if str(each).isdigit() else each for each in row] for row in found] == rows, sql


@pytest.mark.engines("sqlite")
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id FROM person WHERE email = 'a'",
        "SELECT id FROM person WHERE email = name",
        "SELECT id FROM person WHERE email = ssn",
        "SELECT id FROM person WHERE email IS 'a'",
        "SELECT id FROM person WHERE 'a' = email IN (SELECT buyer FROM sale)",
        "SELECT id FROM person WHERE email IN (SELECT email FROM signup)",
        "SELECT id FROM person WHERE 'a' IN (SELECT email FROM person)",
        "SELECT id FROM person JOIN signup USING (email)",
        "SELECT id FROM person NATURAL JOIN signup",
        "SELECT p.id FROM person p JOIN sale s ON p.email > s.buyer",
        "SELECT p.id FROM person p JOIN sale s ON p.email = s.buyer COLLATE nocase",
        "SELECT email FROM person ORDER BY 1",
        "SELECT email AS e FROM person GROUP BY e ORDER BY e",
        "SELECT rank() OVER (PARTITION BY email ORDER BY email) FROM person",
        "SELECT max(email) FROM person",
        "SELECT count(DISTINCT CASE WHEN id = 1 THEN email ELSE 'a' END) FROM person",
        "SELECT count(DISTINCT email) FROM (SELECT email FROM person UNION ALL SELECT 'a')",
        "SELECT email FROM person INTERSECT SELECT 'a'",
        "SELECT count(card) FROM person",
        "SELECT DISTINCT card FROM person",
        "SELECT id FROM person WHERE card IS NULL",
    ],
)
def test_any_other_use_is_refused(server, sql):
    server.fails("refused", "run_query", sql=sql)


RENAMED = "(SELECT email AS {} FROM person)"
LOOKALIKES = {
    "sqlite": [
        f"""SELECT (SELECT value FROM json_each('["{BO}"]')) FROM {RENAMED.format("value")}""",
        f"""SELECT (SELECT json_each.value FROM json_each('["{BO}"]')) FROM {RENAMED.format("value")} json_each""",
        f'''SELECT x.e FROM {RENAMED.format(f'"{BO}"')} p, (SELECT "{BO}" AS e) x''',
        f"""SELECT "lower(x)" FROM (SELECT lower(x), email AS "lower(x)" FROM person, (SELECT '{BO}' AS x))""",
        "SELECT q.email FROM person q JOIN sale ON EXISTS (SELECT 1 FROM person p, (SELECT p.email AS e) d"
        f" WHERE d.e = q.email) JOIN (SELECT '{BO}' AS email) p",
    ],
    "postgresql": [
        f"SELECT (SELECT lower FROM (SELECT lower('{BO}')) x) FROM {RENAMED.format('lower')} p",
        f"SELECT (SELECT unnest FROM unnest(ARRAY['{BO}'])) FROM {RENAMED.format('unnest')} p",
        f"SELECT pg_catalog.text '{BO}' FROM {RENAMED.format('text')} pg_catalog",
        f"""SELECT "varchar" '{BO}' FROM {RENAMED.format('"varchar"')} p""",
    ],
    "mariadb": [
        f"SELECT sql_buffer_result g FROM (SELECT email AS sql_buffer_result, '{BO}' AS g FROM person) p",
        f"SELECT _latin1 '{BO}' FROM {RENAMED.format('`_latin1`')} p",
        f"SELECT p.email FROM person p, sale s WHERE ! p.email = s.buyer AND '{BO}' = '{BO}' AND p.id = 2",
    ],
    "clickhouse": [
        f"SELECT '{BO}' AS email, email AS e FROM person WHERE id = 1",
        f"SELECT *, '{BO}' AS email FROM person WHERE id = 1",
        f"SELECT '{BO}' AS email, (SELECT email FROM person WHERE id = 1) AS e",
        f"SELECT '{BO}' AS email, e FROM (SELECT email AS e FROM person WHERE id = 1)",
        f"SELECT email FROM person ARRAY JOIN ['{BO}'] AS email WHERE id = 1",
        f"SELECT p.email, CAST(tuple('{BO}'), 'Tuple(email String)') AS p FROM person p WHERE id = 1",
    ],
    "duckdb": [
        f"SELECT (SELECT p.email FROM (SELECT {{'email': '{BO}'}} AS p) x) FROM person p WHERE id = 1",
        f"SELECT g.p.email FROM person p, (SELECT {{'email': '{BO}'}} AS p) g WHERE id = 1",
        f"SELECT email FROM person WHERE id = 1 UNION ALL BY NAME SELECT '{BO}' AS email",
    ],
}


@pytest.mark.engines(*LOOKALIKES)
def test_a_name_that_the_engine_may_read_as_the_callers_own_gives_no_pseudonym(engine, server):
    _, bo = pseudonyms(server)
    for sql in LOOKALIKES[engine.name]:
        assert bo not in json.dumps(server.call("run_query", sql=sql)), sql


@pytest.mark.engines("duckdb")
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*) FROM person p JOIN visit v ON p.email = v.code",
        "SELECT count(*) FROM (SELECT email AS code FROM person) p JOIN visit USING (code)",
    ],
)
def test_the_error_of_a_comparison_quotes_no_value(server, sql):
    assert PLANTED not in json.dumps(server.fails("sql_error", "run_query", sql=sql))


@pytest.mark.engines(*ENGINES)
def test_no_value_is_written_where_it_would_get_a_pseudonym(server):
    for sql in (
        "INSERT INTO person (id, email) VALUES (9, 'a')",
        "INSERT INTO visit VALUES (9, 'a', 1, 'home')",
        "UPDATE visit SET who = page",
        "UPDATE sale SET buyer = 'a' WHERE id = 3",
        "UPDATE contact SET address = 'a' WHERE id = 2",
    ):
        assert "pseudonym" in server.fails("refused", "run_statement", sql=sql)["message"]
    for sql in (
        "INSERT INTO visit (id, page) VALUES (9, 'a')",
        "UPDATE visit SET who = NULL, page = 'b' WHERE id = 9",
        "DELETE FROM visit WHERE who IS NULL",
    ):
        assert server.ok("run_statement", sql=sql)["rowsAffected"] == 1


@pytest.mark.engines("sqlite", "postgresql", "mariadb", "pgbouncer")
def test_a_preview_shows_the_forms(server):
    ada, _ = pseudonyms(server)
    sql = "UPDATE person SET name = 'A' WHERE email IN (SELECT buyer FROM sale)"
    (change,) = server.ok("run_statement", sql=sql, dry_run=True)["changes"]
    assert change["after"] == {"id": 1, "name": "A", "email": ada, "card": "***4242", "ssn": "***"}


@pytest.mark.engines("postgresql")
def test_nor_is_a_value_written_where_stored_sql_would_give_it_one(engine, session):
    database = engine.empty_database()
    database.run(
        "CREATE TABLE member (id int, email text, note text, raw text,"
        " small text GENERATED ALWAYS AS (lower(raw)) STORED)",
        "CREATE TABLE inbox (address text, subject text)",
        "CREATE TABLE guest (address text, note text)",
        "CREATE VIEW guests AS SELECT lower(address) AS email, note FROM guest",
        "CREATE VIEW members AS SELECT id, email AS raw, note AS remark FROM member",
        "CREATE FUNCTION join_up() RETURNS trigger LANGUAGE plpgsql AS"
        " $$ BEGIN INSERT INTO member (email, note) VALUES (NEW.address, NEW.subject); RETURN NEW; END $$",
        "CREATE TRIGGER join_up AFTER INSERT ON inbox FOR EACH ROW EXECUTE FUNCTION join_up()",
        "CREATE FUNCTION enrol(a text) RETURNS int LANGUAGE sql AS"
        " $$ INSERT INTO member (email) VALUES (a) RETURNING 1 $$",
    )
    server = session(
        "--conn", database.conn, "--mode", "readwrite", "--mask", "*.email:pseudonym,member.small:pseudonym"
    )
    for sql in (
        "INSERT INTO inbox (address) VALUES ('a')",
        "INSERT INTO member (raw) VALUES ('a')",
        "INSERT INTO members (raw) VALUES ('a')",
        "INSERT INTO guest (address) VALUES ('a')",
        "INSERT INTO guest (note) VALUES (enrol('a'))",
        "WITH w AS (UPDATE member SET (note, email) = ('a', 'a') RETURNING id) SELECT * FROM w",
        "MERGE INTO member m USING guest g ON true WHEN NOT MATCHED THEN INSERT (email) VALUES ('a')",
        "MERGE INTO member m USING guest g ON true WHEN MATCHED THEN UPDATE SET email = 'a'",
    ):
        assert "pseudonym" in server.fails("refused", "run_statement", sql=sql)["message"], sql
    guess = server.ok("run_query", sql="SELECT 'a' AS address")["result"]
    assert "pseudonym" in server.fails("refused", "load_rows", table="inbox", result=guess)["message"]
    for table in ("inbox (subject)", "guest (note)", "members (remark)"):
        server.ok("run_statement", sql=f"INSERT INTO {table} VALUES ('a')")


@pytest.mark.engines("sqlite", "postgresql")
def test_descriptions_profiles_exports_and_charts_have_them(server):
    ada, _ = pseudonyms(server)
    columns = {each["name"]: each for each in server.ok("describe_table", table="person", profile=True)["columns"]}
    assert [columns[name].get("maskedAs") for name in ("email", "card", "ssn")] == ["pseudonym", "last4", None]
    assert "profile" not in columns["card"]
    buyer = server.ok("describe_table", table="sale", profile=True)["columns"][1]
    assert buyer["profile"] == {"nulls": 1, "distinct": 1, "min": None, "max": None, "common": [ada]}
    export = server.ok("export_query", sql="SELECT email, card FROM person WHERE id = 1", file="people.csv")
    with open(export["path"], newline="", encoding="utf-8-sig") as file:
        assert list(csv.reader(file))[1] == [ada, "***4242"]
    assert "error" not in server.ok("export_query", sql="SELECT code FROM visit", file="codes.parquet")
    chart = server.ask("call_tool", "show_result", {"sql": "SELECT buyer FROM sale", "chart": "bar", "x": "buyer"})
    assert not chart.is_error
    assert PLANTED not in str(chart)


@pytest.mark.engines("postgresql")
def test_results_of_two_sources_join_on_pseudonyms_and_on_nothing_else(engine, session, tmp_path):
    database = engine.empty_database()
    database.run(
        "CREATE TABLE account (number numeric(12, 2), code char(6), plan text)",
        "INSERT INTO account VALUES (70, 'ab', 'gold'), (8, 'AB', 'tin'), (NULL, NULL, 'none')",
    )
    sqlite_file(
        tmp_path / "crm.db",
        "CREATE TABLE call (number, code TEXT, minutes INT)",
        "INSERT INTO call VALUES (70, 'ab', 1), (70.0, 'ab', 2), ('70', 'ab ', 4), ('070', 'Ab', 8), (NULL, NULL, 16)",
    )
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "guess.csv").write_text("number\n70\n")
    config = [
        {"kind": "server", "mask": ["*.number:pseudonym", "*.code:pseudonym"], "dataDirs": ["data"]},
        {"kind": "source", "name": "bank", "conn": database.conn},
        {"kind": "source", "name": "crm", "conn": "crm.db"},
    ]
    (tmp_path / "dbmcp.yaml").write_text(yaml.safe_dump_all(config))
    server = session("--config", tmp_path / "dbmcp.yaml")
    bank = server.ok("run_query", source="bank", sql="SELECT * FROM account", max_rows=1)
    calls = server.ok("run_query", source="crm", sql="SELECT * FROM call")["result"]

    def over(sql):
        return server.ok("query_results", sql=sql, format="compact")

    both = f"FROM {bank['result']} JOIN {calls}"
    by_number = over(f"SELECT number, plan, sum(minutes)::int AS minutes {both} USING (number) GROUP BY ALL")
    assert by_number["rows"] == [[bank["rows"][0]["number"], "gold", 7]]
    assert "warning" not in by_number
    assert over(f"SELECT sum(minutes)::int {both} USING (code)")["rows"] == [[3]]
    assert over(f"SELECT count(DISTINCT number) FROM {by_number['result']}")["rows"] == [[1]]
    assert over("SELECT number FROM files.guess")["rows"] == [["***"]]
    for rest in ("WHERE number = '70'", "ORDER BY number", "JOIN files.guess USING (number)"):
        server.fails("refused", "query_results", sql=f"SELECT plan FROM {by_number['result']} {rest}")


@pytest.mark.engines("mariadb")
def test_the_engine_compares_by_its_collation_and_a_view_can_fold_the_case(engine, session):
    database = engine.empty_database()
    database.run(
        "CREATE TABLE person (id INT, email VARCHAR(40) COLLATE utf8mb4_general_ci, card VARCHAR(40))",
        "CREATE VIEW folded AS SELECT id, lower(email) AS email, reverse(card) AS card FROM person",
        "INSERT INTO person VALUES (1, 'ada', '12345678'), (2, 'Ada', NULL)",
    )
    server = session("--conn", database.conn, "--mask", "*.email:pseudonym,*.card:last4")
    small, capital = pseudonyms(server)
    assert small != capital
    assert server.rows("SELECT count(DISTINCT email) FROM person") == [[1]]
    assert server.rows("SELECT email, card FROM folded") == [[small, "***"]] * 2


@pytest.mark.engines("pgbouncer", "mysql")
def test_callers_with_different_roles_get_the_same_pseudonyms(engine, tmp_path):
    company = Company(engine)
    tokens = {name: company.token(name) for name in ("red", "blue")}
    masks = "--mask", "staff.name:pseudonym,ticket.body:pseudonym"
    with closing(Office(tmp_path, company.conn, tokens, *masks)) as office:
        red, blue = (office.rows(caller, "SELECT name, count(*) FROM staff GROUP BY name") for caller in tokens)
        assert red == blue
        assert red[0][0].startswith("p_")
        assert office.call("red", "run_statement", sql="UPDATE ticket SET body = 'Ada'")["error"] == "refused"


def call(*arguments, **env):
    return run("call", "run_query", "sql=SELECT email FROM person", *arguments, env=env)


@pytest.fixture
def people(tmp_path):
    return sqlite_file(tmp_path / "people.db", "CREATE TABLE person (email)", f"INSERT INTO person VALUES ('{ADA}')")


def test_the_key_decides_the_pseudonym(people):
    def shown(*arguments, **env):
        return json.loads(call("--conn", people, "--mask", "person.email:Pseudonym", *arguments, **env).stdout)["rows"]

    with_key = shown("--mask-key-env", "KEY", KEY="k" * 16)
    assert with_key == [{"email": "p_195f1a45b741bce8766b"}]  # Exports of other days are joined on it.
    assert shown("--mask-key-env", "KEY", KEY="l" * 16) != with_key
    assert shown() != shown()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--mask", "*.email:hash"], "neither :pseudonym nor :last4"),
        (["--mask", "person.email:last_4"], "neither :pseudonym nor :last4"),
        (["--mask", "email:pseudonym"], "takes table.column"),
        (["--mask-key-env", "NO_SUCH_KEY"], "is not set"),
        (["--mask-key-env", "KEY"], "at least 16 characters"),
    ],
)
def test_a_bad_entry_or_key_stops_the_start(people, arguments, message):
    done = call("--conn", people, *arguments, KEY="short")
    assert done.returncode
    assert message in done.stderr + done.stdout


def test_masks_that_disagree_come_to_asterisks(people):
    for other in ("*.email", "person.email", "person.e*:last4"):
        done = call("--conn", people, "--mask", f"person.email:pseudonym,{other}")
        assert json.loads(done.stdout)["rows"] == [{"email": "***"}]


def test_exports_cannot_be_read_back_as_tables_with_pseudonyms(tmp_path):
    (tmp_path / "person.csv").write_text("email\na\n")
    done = call("--conn", tmp_path, "--mask", "*.email:pseudonym", "--export-dir", tmp_path)
    assert "--export-dir" in done.stderr + done.stdout
    assert done.returncode


def test_a_database_that_a_model_chose_has_pseudonyms_of_its_own(people, session, tmp_path):
    own = sqlite_file(tmp_path / "own.db", "CREATE TABLE person (email)", f"INSERT INTO person VALUES ('{ADA}')")
    server = session("--mask", "person.email:pseudonym")
    answers = []
    for file in (people, own, people):
        server.ok("connect", connection_string=str(file))
        answers.append(server.ok("run_query", sql="SELECT email FROM person"))
    assert answers[0]["rows"] == answers[2]["rows"] != answers[1]["rows"]
    sql = f"SELECT count(*) FROM {answers[1]['result']} JOIN {answers[2]['result']} USING (email)"
    assert "is gone" in server.fails("not_available", "query_results", sql=sql)["message"]  # It would match nothing.
