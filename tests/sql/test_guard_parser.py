"""sqlglot judges beside the lexer. It may raise a verdict, and must never cost a read."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

from dbmcp.access.policy.check import check_policy
from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.visibility import Visibility
from dbmcp.drivers.duckdb.rules import RULES as DUCKDB
from dbmcp.drivers.firebird.rules import RULES as FIREBIRD
from dbmcp.drivers.generic.rules import rules_for
from dbmcp.drivers.mssql.rules import RULES as SQL_SERVER
from dbmcp.drivers.mysql.rules import RULES as MYSQL
from dbmcp.drivers.mysql.rules import session_rules
from dbmcp.drivers.odbc.rules import UNKNOWN_RULES
from dbmcp.drivers.oracle.rules import RULES as ORACLE
from dbmcp.drivers.postgresql.rules import RULES as POSTGRESQL
from dbmcp.drivers.sqlite.rules import RULES as SQLITE
from dbmcp.plugin import Column, Lexicon, Mode, Refused, Rules, ServerInfo, Table
from dbmcp.sql import parsing
from dbmcp.sql.statements import MAX_PARSED_CHARACTERS, admit, read_statements
from dbmcp.sql.tree_verdict import _SHOWN_BY_NODE, parse_within_bounds, shown_by
from tests.drivers import test_mssql_guard, test_oracle_guard
from tests.sql.test_guard import NEEDS
from tests.support.datasets import shared_file

# Reads that sqlglot does not parse, or takes for something else.
AWKWARD_READS = [
    (MYSQL, "DESCRIBE truncate t"),
    (MYSQL, "CHECKSUM TABLE note"),
    (MYSQL, "WITH a AS (SELECT /*!40001 SQL_NO_CACHE */ insert('a', 1, 1, 'b'), truncate(1.5, 0)) TABLE a"),
    (session_rules("NO_BACKSLASH_ESCAPES", True), "(SELECT 'C:\\', '); DELETE FROM note -- ')"),
    (POSTGRESQL, "(SELECT 1 AS a\u00a0into\u00a0b)"),
    (POSTGRESQL, "(SELECT \u0131nto b FROM note)"),
    (POSTGRESQL, "WITH comment AS (SELECT 1 AS update, 2 AS into) SELECT comment.update FROM comment"),
    (SQL_SERVER, "(SELECT #into b FROM note)"),
    (SQLITE, "PRAGMA table_info('drop')"),
    (DUCKDB, "FROM note SELECT body"),
    (DUCKDB, "SUMMARIZE SELECT * FROM note"),
    (DUCKDB, "DESCRIBE TABLE note"),
    (DUCKDB, "PIVOT note ON body USING sum(id)"),
    (DUCKDB, "UNPIVOT note ON id, body INTO NAME field VALUE text"),
    (FIREBIRD, "WITH a AS (SELECT FIRST 1 * FROM note WHERE body CONTAINING 'drop') SELECT * FROM a ROWS 1"),
    (UNKNOWN_RULES, "SHOW CREATE TABLE note"),
    (rules_for("trino", '"', transactional=True), "EXPLAIN (TYPE IO) VALUES 1, 2"),
    (Rules(dialect="one that sqlglot lacks"), "WITH a AS (SELECT 1) SELECT * FROM a"),
]


def needs(sql, rules, **options):
    return [str(statement.verdict.needs) for statement in read_statements(sql, rules, **options)]


def own_cases():
    yield from ((rules, sql) for (rules, _), cases in NEEDS.items() for sql in cases)
    for rules, module in ((SQL_SERVER, test_mssql_guard), (ORACLE, test_oracle_guard)):
        yield from ((rules, sql) for sql in (*module.READS, *module.WRITES, *module.FULL))
    yield from AWKWARD_READS


def shared_cases():
    rules = {"postgres": POSTGRESQL, "mariadb": MYSQL, "sqlite": SQLITE}
    for name in ("reads", "changes", "values"):
        for case in map(json.loads, shared_file(f"cases/{name}.jsonl").read_text(encoding="utf-8").splitlines()):
            yield from ((rules[engine], case["sql"]) for engine in case["engines"])


def judged_by_both(rules, sql):
    """For each statement, the mode by the lexer and by the tree, which is None where it has no opinion."""
    try:
        statements = read_statements(sql, rules, parse=False)
    except Refused:  # In every mode.
        return
    for statement in statements:
        parsed = parse_within_bounds(statement)
        shown = parsed and shown_by(parsed, rules)
        yield statement.verdict, shown.needs if shown else None


@pytest.mark.parametrize("cases", [own_cases, shared_cases])
def test_the_two_judges_over_every_case(cases, installed, caplog):
    """`pytest -rP` shows the report. The tree may see less than the lexer, which knows functions and locks too."""
    caplog.set_level("ERROR", "sqlglot")
    with installed(installable=False):
        judged = [(rules, sql, *modes) for rules, sql in cases() for modes in judged_by_both(rules, sql)]
    agreed, raised = [], []
    for rules, sql, verdict, by_tree in judged:
        if by_tree == verdict.needs:
            agreed.append(by_tree)
            continue
        line = f"{rules.dialect}: lexer {verdict.needs!s} ({verdict.reason}), tree {by_tree!s}: {sql!r}"
        print(line)
        if by_tree and by_tree > verdict.needs:
            raised.append(line)
    print(f"The judges agree on {len(agreed)} of {len(judged)} statements.")
    assert raised == []
    assert set(agreed) == set(Mode)
    assert len(agreed) > len(judged) / 3


@pytest.mark.parametrize(("rules", "sql"), AWKWARD_READS)
def test_a_misreading_costs_no_read(rules, sql):
    assert needs(sql, rules) == ["readonly"]


CARELESS = Rules(dialect="postgres", report_verbs=frozenset({"delete", "create", "drop", "truncate", "grant"}))
NO_WRITE_VERBS = replace(POSTGRESQL, write_verbs=frozenset())
NO_DOLLAR_STRINGS = replace(POSTGRESQL, lexicon=Lexicon())


@pytest.mark.parametrize(
    ("rules", "sql", "reason", "mode"),
    [
        (NO_WRITE_VERBS, "WITH a AS (DELETE FROM note RETURNING id) SELECT * FROM a", "DELETE", "readwrite"),
        (NO_WRITE_VERBS, "EXPLAIN ANALYZE WITH a AS (UPDATE note SET id = :id) SELECT 1", "UPDATE", "readwrite"),
        (MYSQL, "WITH a AS (MERGE t USING u ON 1 WHEN MATCHED THEN DELETE) SELECT 1", "MERGE", "readwrite"),
        (POSTGRESQL, "WITH a AS (DROP TABLE note) SELECT 1", "DROP", "full"),
        (CARELESS, "DELETE FROM note", "DELETE", "readwrite"),
        (CARELESS, "CREATE TEMPORARY TABLE copied AS SELECT 1", "CREATE", "full"),
        (CARELESS, "TRUNCATE TABLE note", "TRUNCATE", "full"),
        (CARELESS, "GRANT SELECT ON note TO anyone", "GRANT", "full"),
        (NO_DOLLAR_STRINGS, "VALUES ($$'$$); DELETE FROM note WHERE body = $$'$$", "several statements", "full"),
    ],
)
def test_the_tree_raises_a_verdict_where_the_rules_are_blind(rules, sql, reason, mode):
    assert needs(sql, rules, parse=False) == ["readonly"]
    assert needs(f"SELECT 1; {sql}", rules) == ["readonly", mode]
    with pytest.raises(Refused, match=f"{reason} needs {mode} mode"):
        admit(sql, rules, Mode.READONLY, allow_multi=False, reads_only=True)
    (statement,) = admit(sql, rules, Mode.FULL, allow_multi=False, reads_only=False)
    assert not statement.verdict.undoable


@pytest.mark.parametrize(
    "sql",
    [
        pytest.param("VALUES " + ", ".join(["(';')"] * MAX_PARSED_CHARACTERS), id="long"),
        # Without its bounds, sqlglot would take years over each of these.
        pytest.param("(SELECT ';' FROM t" + " JOIN t" * 60 + ")", id="joins"),
        pytest.param("(SELECT " + "struct(" * 60 + "';'" + ")" * 61, id="deep"),
    ],
)
def test_what_sqlglot_is_slow_on_is_left_to_the_lexer(sql):
    (statement,) = read_statements(sql, POSTGRESQL)
    assert (statement.verdict.needs, statement.parsed) == (Mode.READONLY, None)


def test_a_statement_is_parsed_once_under_a_policy(monkeypatch):
    texts = []
    roots = parsing._roots
    monkeypatch.setattr(parsing, "_roots", lambda text, *more: texts.append(text) or roots(text, *more))
    tables = [Table("", "note", columns=[Column("body", "text")])]
    catalog = Catalog(ServerInfo("3", "main"), tables, Visibility(mask=["note.body"]), str, SQLITE.quote)
    cases = [
        "SELECT * FROM note",
        "WITH a AS (SELECT *, ';' FROM note) SELECT * FROM a",
        "DELETE FROM note RETURNING *",
    ]
    for sql in cases:
        (statement,) = admit(sql, SQLITE, Mode.READWRITE, allow_multi=False, reads_only=False)
        assert check_policy(statement, catalog).reads_masked
    assert texts == cases


_IMPORTS = """
import sys
from dbmcp.drivers.postgresql.rules import RULES
from dbmcp.sql.statements import admit
from dbmcp.settings.modes import Mode

for sql in sys.argv[1:]:
    admit(sql, RULES, Mode.FULL, allow_multi=False, reads_only=False)
    print("sqlglot" in sys.modules)
"""


def test_sqlglot_is_imported_only_for_a_statement_that_it_judges():
    unparsed = [
        "SELECT (SELECT 1) UNION SELECT :a",
        "DROP TABLE note",
        "WITH a AS (SELECT last_update FROM note) SELECT * FROM a;",
        "INSERT INTO note (created_at) VALUES (now())",
        "UPDATE note SET body = 'x'",
    ]
    command = [sys.executable, "-c", _IMPORTS, *unparsed, "UPDATE note SET comment = 'x'"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.split() == ["False"] * len(unparsed) + ["True"], done.stderr


@pytest.mark.parametrize("shown", _SHOWN_BY_NODE.values(), ids=lambda shown: shown.reason)
def test_whatever_a_tree_can_show_gets_a_statement_parsed(shown):
    keyword = shown.reason.split()[-1]
    (read,) = read_statements(f"VALUES ('{keyword}')", POSTGRESQL)
    (write,) = read_statements(f"INSERT INTO note VALUES ('{keyword}')", POSTGRESQL)
    assert read.parsed
    assert bool(write.parsed) == (shown.needs is Mode.FULL)
