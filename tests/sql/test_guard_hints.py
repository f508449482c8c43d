"""An error names its real cause, and asks for no mode or flag that would not help."""

import re
from contextlib import closing

import pytest

from dbmcp.drivers.mssql.rules import RULES as SQL_SERVER
from dbmcp.drivers.mysql.rules import RULES as MYSQL
from dbmcp.drivers.odbc.rules import UNKNOWN_RULES
from dbmcp.drivers.oracle.rules import RULES as ORACLE
from dbmcp.drivers.postgresql.rules import RULES as POSTGRESQL
from dbmcp.drivers.sqlite.rules import RULES as SQLITE
from dbmcp.plugin import Mode, Refused
from dbmcp.sql.statements import admit
from tests.sql.test_guard_quirks import RULES
from tests.support.client import Session
from tests.support.http import Site

EVERY = {rules.dialect or name: rules for name, rules in RULES.items()}
EVERY |= {"mssql": SQL_SERVER, "oracle": ORACLE, "unknown": UNKNOWN_RULES}
REAL = ("sqlite", "postgresql", "mariadb", "duckdb", "firebird", "odbc_postgresql")
FULL = ("--mode", "full", "--allow-multi")

PROCEDURE = "CREATE PROCEDURE p() BEGIN SELECT 1; SELECT 2; END"
PASTED = {
    "```sql\nSELECT 1\n```": "fence",
    "\ufeff \r\n```SQL\r\nSELECT 1;\r\n```\r\n": "fence",
    "``` SELECT 'a' ```": "fence",
    "```\nDROP TABLE note": "fence",
    "~~~sql\nSELECT 1\n~~~": "fence",
    "`SELECT * FROM note`": "fence",
    "SELECT 1;\n```": "fence",
    "Here's the query:\n```sql\nSELECT 1\n```": "fence",
    "\\dt": "list_tables",
    "-- the tables\n\\dt+ public.*;": "list_tables",
    "\\d note": "describe_table",
    "\\l": "db_info",
    "\\echo it's done": "\\echo is a command",
    "SELECT 1;\n\\q": "\\q is a command",
    ".tables": "list_tables",
    ".schema note": "describe_table",
    ".mode csv\nSELECT 1": ".mode is a command",
    "source dump.sql": "that the file holds",
    "SELECT 1;\nGO\n": "GO is a command",
    "exit;": "exit is a command",
    f"DELIMITER $$\n{PROCEDURE}$$\nDELIMITER ;": "DELIMITER",
    f"DROP PROCEDURE IF EXISTS p;\r\ndelimiter //\r\n{PROCEDURE} //\r\ndelimiter ;\r\n": "DELIMITER",
    f"USE shop;\nDELIMITER ;;\n/*!50003 {PROCEDURE} */;;\nDELIMITER ;": "DELIMITER",
    f"SET TERM ^ ;\n{PROCEDURE}^\nSET TERM ; ^": "SET TERM",
}


def refusal(sql, rules, mode=Mode.READONLY, *, allow_multi=False):
    with pytest.raises(Refused) as caught:
        admit(sql, rules, mode, allow_multi=allow_multi, reads_only=mode is Mode.READONLY)
    return str(caught.value)


def asks_for_more(text):
    return any(word in text for word in ("--mode", "needs full", "needs readwrite", "--allow-multi", "run_statement"))


@pytest.mark.parametrize("dialect", EVERY)
def test_what_is_pasted_with_sql_is_named_in_every_mode(dialect):
    for sql, named in PASTED.items():
        if dialect == "unknown" and sql.startswith(("--", "SELECT 1;\n\\")):
            named = "character"  # It refuses every backslash, and points to it.
        for mode in Mode:
            said = refusal(sql, EVERY[dialect], mode, allow_multi=mode is Mode.FULL)
            assert named in said, sql
            assert not asks_for_more(said), sql


@pytest.mark.parametrize(
    ("rules", "sql"),
    [
        (MYSQL, "INSERT INTO note VALUES (1, '\n```sql\n\\\\dt\nDELIMITER //\n```\n')"),
        (MYSQL, "SELECT ```a`,\ndelimiter\nFROM source"),
        (POSTGRESQL, "COPY note TO STDOUT\nDELIMITER '|'"),
        (POSTGRESQL, "SET term.length = 1"),
        (SQL_SERVER, "source.load_all"),
    ],
)
def test_sql_that_only_looks_pasted_runs(rules, sql):
    assert len(admit(sql, rules, Mode.FULL, allow_multi=False, reads_only=False)) == 1


@pytest.mark.parametrize(
    ("rules", "sql", "named"),
    [
        *((rules, "SELEC 1", "Did you mean SELECT?") for rules in EVERY.values()),
        *((rules, "Try this:\n```sql\nSELECT 1\n```", "fence") for rules in EVERY.values()),
        (POSTGRESQL, "SELECT 1; CRATE TABLE a ()", "Did you mean CREATE?"),
        (POSTGRESQL, "PRAGMA table_info(note)", "describe_table"),
        (POSTGRESQL, "psql -c 'SELECT 1'", "PSQL begins no known statement"),
        (POSTGRESQL, '"SELECT 1"', "does not begin as a statement"),
        (MYSQL, "status", "Send SQL alone"),
        (MYSQL, "VACUUM", "dialect"),
        (SQLITE, "TRUNCATE TABLE note", "lacks it"),
        (SQL_SERVER, "SHOW TABLES", "list_tables"),
        (EVERY["firebird"], "EXPLAIN SELECT 1 FROM note", "explain set to true"),
    ],
)
def test_a_word_that_begins_no_statement_asks_for_no_mode(rules, sql, named):
    said = refusal(sql, rules)
    assert named in said
    assert not asks_for_more(said)


@pytest.mark.parametrize(
    ("rules", "sql"),
    [
        (POSTGRESQL, "EXPLAIN ANALYZE EXECUTE plan"),
        (MYSQL, "ANALYZE LOCAL TABLE note"),
        (SQLITE, "PRAGMA user_version = 1"),
        (SQL_SERVER, "refresh_totals 2024"),
        (UNKNOWN_RULES, "UPSERT INTO note VALUES (1)"),
        (UNKNOWN_RULES, "PRAGMA user_version = 1"),
    ],
)
def test_a_statement_that_full_would_run_says_so(rules, sql):
    assert "--mode full" in refusal(sql, rules)


KEYWORDS = {
    "postgresql": "SELECT word FROM pg_get_keywords()",
    "mariadb": "SELECT word FROM information_schema.keywords",
    "duckdb": "SELECT keyword_name FROM duckdb_keywords()",
}


@pytest.mark.engines(*KEYWORDS)
def test_the_rules_know_every_word_that_begins_a_statement(engine):
    """No such text is valid, and the engine's error tells whether it got past the first word."""
    database, rules = engine.empty_database(), RULES[engine.name]
    words = [word for (word,) in database.run(KEYWORDS[engine.name]) if word.isidentifier()]
    verbs = []
    with closing(engine.connect(database.name)) as connection:
        for word in words:
            with pytest.raises(Exception, match=r"near|syntax") as caught:
                connection.cursor().execute(f"{word} )")
            if engine.name == "postgresql":
                connection.rollback()
            if re.search(r"near ['\"]\)", str(caught.value)):
                verbs.append(word)
    assert len(verbs) > 30
    said = {verb.upper(): refusal(f"{verb} TRANSACTION; SELECT 1", rules) for verb in verbs}
    assert [verb for verb in said if said[verb].startswith(f"{verb} begins no known")] == []


def test_a_second_statement_is_told_all_that_it_needs():
    assert "mode" not in refusal("SELECT 1; SELECT 2", POSTGRESQL)
    assert "--allow-multi. Either way, DROP needs full" in refusal("SELECT 1; DROP TABLE note", POSTGRESQL)
    assert "--allow-multi" not in refusal("SELECT 1; VACUUM", POSTGRESQL, Mode.FULL)


@pytest.mark.parametrize("dialect", EVERY)
def test_begin_and_commit_are_to_be_left_out(dialect):
    def said(sql, allow_multi):
        return refusal(f"BEGIN TRANSACTION; {sql}", EVERY[dialect], Mode.READWRITE, allow_multi=allow_multi)

    one, two = "DELETE FROM a;", "DELETE FROM a; DELETE FROM b;"
    for sql, allow_multi, asks in ((two, True, False), (one, False, False), (two, False, True)):
        assert "Leave out BEGIN and COMMIT." in said(f"{sql} commit;", allow_multi)
        assert ("--allow-multi" in said(f"{sql} commit;", allow_multi)) == asks
    assert "dry_run" in said(f"{one} ROLLBACK", True)


@pytest.mark.engines(*REAL)
def test_a_client_librarys_marker_points_to_names(serve):
    for marker in ("?", "$1", "%s", "%(id)s", "?1", ":1"):
        for params in ({}, {"id": 1}):
            for tool, start in (("run_query", "SELECT id"), ("run_statement", "DELETE")):
                answer = serve(*FULL).call(tool, sql=f"{start} FROM note WHERE id = {marker}", params=params)
                assert ":name" in answer["hint"], (marker, answer)
    for marker in ("@id", "$id"):
        sql = f"SELECT id FROM note WHERE id = {marker}"
        assert ":name" in serve(*FULL).fails("invalid_argument", "run_query", sql=sql, params={"id": 1})["hint"]


@pytest.mark.engines("sqlite", "postgresql", "duckdb")
def test_a_marker_never_takes_a_placeholders_value(engine, session):
    sql = f"SELECT id FROM note WHERE id = :id OR id = {'?1' if engine.name == 'sqlite' else '$1'}"
    server = session("--conn", engine.shop().conn)
    assert ":name" in server.fails("invalid_argument", "run_query", sql=sql, params={"id": 1})["hint"]


@pytest.mark.engines("postgresql")
def test_postgresql_keeps_its_own_question_marks_and_dollars(engine, session):
    server = session("--conn", engine.shop().conn, *FULL)
    sql = """SELECT j ? :key, j ?| array['a'], j ?& array['b'], j @? '$.a', ?- lseg '[(0,0),(1,0)]', '$1 ?'
             FROM (SELECT '{"a": 1}'::jsonb AS j) t"""
    assert server.rows(sql, key="a") == [[True, True, False, True, True, "$1 ?"]]
    server.ok("run_statement", sql="CREATE FUNCTION one(int) RETURNS int LANGUAGE sql AS $$SELECT $1 + 1$$")
    server.ok("run_statement", sql="CREATE FUNCTION two(int) RETURNS int RETURN $1 + 2")
    server.ok("run_statement", sql="PREPARE three(int) AS SELECT $1 + 3 AS n")
    assert server.rows("SELECT one(1), two(1)") == [[2, 3]]
    assert server.ok("run_statement", sql="EXECUTE three(1)")["rows"] == [{"n": 4}]
    for sql in ("SELECT '{}'::jsonb ? 'a', (array[1])[:1], 1 / 0", "PREPARE four AS SELECT $1 +"):
        assert ":name" not in server.fails("sql_error", "run_statement", sql=sql)["hint"]


@pytest.mark.engines("sqlite", "postgresql", "mariadb")
def test_what_ends_a_statement_in_a_client_is_named(serve):
    for server in (serve(*FULL), serve("--mask", "customer.email")):
        for end, named in (("\\G", "\\G is a command"), (" \\gx", "\\gx is a command"), ("\n```", "fence")):
            assert named in " ".join(server.call("run_query", sql=f"SELECT id FROM note{end}").values())
        assert ":name" in server.call("run_query", sql="SELECT id FROM note WHERE id = $1 OR id = ?")["hint"]
    assert "list_tables" in serve(*FULL).fails("refused", "run_statement", sql="\\dt")["hint"]


@pytest.mark.engines("mariadb")
def test_a_script_runs_once_its_hint_is_followed(engine, session):
    server = session("--conn", engine.shop().conn, *FULL)
    script = f"DELIMITER //\n{PROCEDURE}//\nDELIMITER ;\nDROP PROCEDURE p;"
    assert "Leave out the DELIMITER lines" in server.fails("refused", "run_statement", sql=script)["hint"]
    assert len(server.ok("run_statement", sql=f"{PROCEDURE};\nDROP PROCEDURE p;")["results"]) == 2


@pytest.mark.engines("sqlite")
def test_no_flag_is_asked_for_that_the_settings_rule_out(shop, session, tmp_path):
    server = session("--conn", shop.conn, "--allow-multi", "--export-dir", str(tmp_path), "--mask", "customer.email")
    assert not asks_for_more(server.fails("refused", "export_query", sql="SELECT 1; SELECT 2", file="a.csv")["hint"])
    assert not asks_for_more(server.fails("refused", "run_query", sql="DROP TABLE note")["hint"])
    assert "--mode readwrite" in server.fails("refused", "run_query", sql="DELETE FROM note")["hint"]


@pytest.mark.engines("sqlite")
def test_a_tokens_own_ceiling_is_named(shop, tmp_path):
    (tmp_path / "c.yaml").write_text("kind: token\nname: analyst\ntoken: analyst-token\nmode: readonly\n")
    site = Site(tmp_path, "--conn", shop.conn, "--mode", "readwrite", "--config", tmp_path / "c.yaml")
    with closing(site), Session(transport=site.transport("analyst-token")) as analyst:
        hint = analyst.fails("refused", "run_query", sql="DELETE FROM note")["hint"]
    assert hint == "It needs a token whose mode is readwrite."
