"""What the tool and the command make of any engine's findings."""

import json
from collections import Counter
from hashlib import md5

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.tokens import tokens
from dbmcp.drivers.health_rules import Session, Wait, blocking
from dbmcp.drivers.health_schema import IndexFacts, redundant
from dbmcp.drivers.postgresql.rules import RULES
from dbmcp.gate.redaction.quoted_sql import QuotedSql
from tests.engines.sqlite import SQLite
from tests.features.health.ward import Ward
from tests.support.client import run
from tests.support.programs import TOOLS, Missing

TABLES = 60
NAMES = {
    "words": lambda n: f"customer_order_line_{n}",
    "hashes": lambda n: md5(bytes([n])).hexdigest(),
    "codes": lambda n: "".join(chr(65 + each % 26) for each in md5(bytes([n])).digest()),
    "kanji": lambda n: "".join(chr(0x4E00 + 31 * each) for each in md5(bytes([n])).digest()),
}


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    engine = SQLite(tmp_path_factory.mktemp("ward"))
    sources = {"odbc": "odbc://?DSN=absent"}
    for kind, name_of in NAMES.items():
        database = engine.empty_database()
        script = "".join(
            f'CREATE TABLE "{name}" (up REFERENCES big, n); CREATE INDEX "{name}_a" ON "{name}" (n);'
            f'CREATE INDEX "{name}_b" ON "{name}" (n);'
            for name in map(name_of, range(TABLES))
        )
        with engine.connect(database.name) as connection:
            connection.executescript(f"BEGIN; CREATE TABLE big (id INTEGER PRIMARY KEY AUTOINCREMENT); {script}")
            connection.execute("INSERT INTO big VALUES (9000000000000000000)")
        connection.close()
        sources[kind] = database.conn
    with Ward(engine.folder, sources | {"small": {"conn": sources["words"], "maxBytes": 1500}}) as server:
        yield server


@pytest.mark.parametrize("source", ["words", "small"])
def test_each_kind_is_shown_or_counted_and_the_worst_comes_first(ward, source):
    answer = ward.health(source)
    shown = Counter(each["check"] for each in answer["findings"])
    expected = dict.fromkeys(("duplicate_indexes", "unindexed_foreign_keys", "missing_primary_keys"), TABLES)
    assert shown + Counter(answer["omitted"]) == expected | {"sequences": 1}
    assert answer["findings"][0]["severity"] == "critical"
    assert len(shown) == 4 or source == "small"


def test_tokens(ward, installed):
    with installed():
        if not (TOOLS / "tokenizer").exists():
            raise Missing("The tokenizer is not installed")
    tool = ward.tools()["db_health"]
    schema = {"type": "object", "properties": {"checks": tool.input_schema["properties"]["checks"]}}
    definition = {"name": tool.name, "description": tool.description, "inputSchema": schema}
    texts = [ward.text("db_health", source=source) for source in NAMES]
    cost, *answers = tokens(json.dumps(definition, separators=(",", ":")), *texts)
    assert cost <= 50
    assert all(700 < each < 1500 for each in answers), answers


def test_names_of_checks_as_people_type_them(ward):
    for checks in ([" Stale Statistics", "BLOAT", "bloat"], "stale-statistics, bloat,", '["bloat","stale_statistics"]'):
        assert ward.ok("db_health", source="words", checks=checks)["passed"] == ["bloat", "stale_statistics"]
    assert "Did you mean bloat" in ward.fails("invalid_argument", "db_health", source="words", checks=["blaot"])["hint"]


def test_the_tool_is_listed_only_where_it_can_work(ward):
    assert ward.tools()["db_health"].input_schema["properties"]["source"]["enum"] == [*NAMES, "small"]


def test_the_command_reports_on_each_source(ward):
    brief, whole = (run("health", "--config", ward.config, *more) for more in ([], ["--all", "duplicate-indexes"]))
    assert (brief.returncode, whole.returncode) == (1, 0)
    assert "Findings: 1 critical, 120 warning, 60 info. Checks: 4 passed, 8 skipped." in brief.stdout
    assert "The driver ODBC has no health checks." in brief.stdout
    assert brief.stdout.count("And 55 more, which --all prints.") == 3 * 5
    assert whole.stdout.count("Fix: DROP INDEX") == 5 * TABLES


def test_a_source_that_cannot_be_reached_is_critical(tmp_path):
    done = run("health", "--conn", tmp_path / "absent.db")
    assert (done.returncode, "CRITICAL It could not be checked." in done.stdout) == (1, True)


@pytest.mark.parametrize(
    ("sql", "shown"),
    [
        ("SELECT t1.a FROM t1 WHERE b = -1.5e3 AND c = $2 -- 7", "SELECT t1.a FROM t1 WHERE b = -? AND c = $2"),
        ("SELECT 1_000, 0b11, 0x1F, x'1F', TRUE, date '2020-01-01'", "SELECT ?, ?, ?, x?, ?, date ?"),
        ("ALTER ROLE a PASSWORD 'cut of", "ALTER ROLE a PASSWORD ?..."),
        (r"SELECT 'a\', 'b', '\' c'", "SELECT ?..."),
        ("DO $$ BEGIN cut of", ""),
        (f"SELECT {'(SELECT a FROM b), ' * 30} c FROM d WHERE e = 1", "SELECT ... FROM d WHERE e = ?"),
    ],
)
def test_quoted_sql(sql, shown):
    assert QuotedSql(sql, RULES.lexicon).short() == shown


@given(
    st.lists(st.sampled_from(["'zz'", "'zz''zz'", r"E'\'zz'", "$a$zz'zz$a$", "/*zz'*/", "--zz\n", "77", '"a\'"'])),
    st.data(),
)
def test_no_value_is_shown_wherever_the_engine_cuts_the_text(parts, data):
    sql = " ".join(["SELECT", *parts])
    assert not set(QuotedSql(sql[: data.draw(st.integers(0, len(sql)))], RULES.lexicon).whole()) & set("z7")


def test_the_names_of_tables_in_quoted_sql():
    sql = 'SELECT extract(year FROM o.day) FROM (SELECT 1 FROM a."B") x JOIN c ON n IS DISTINCT FROM c.n FOR UPDATE'
    assert [name.parts for name in QuotedSql(sql, RULES.lexicon).table_names()] == [["a", "B"], ["c"]]


@given(st.lists(st.tuples(st.lists(st.sampled_from("abc"), min_size=1, unique=True), st.booleans()), max_size=6))
def test_all_redundant_indexes_can_be_dropped_together(shapes):
    indexes = [IndexFacts(("", "t"), str(n), on, on, "DROP", unique) for n, (on, unique) in enumerate(shapes)]
    dropped = [index for index, _ in redundant(indexes)]
    kept = [index for index in indexes if index not in dropped]
    for gone in dropped:
        assert any(index.parts[: len(gone.parts)] == gone.parts for index in kept)
        assert not gone.unique or any(index.unique and index.parts == gone.parts for index in kept)


def test_only_the_head_of_a_chain_is_blamed():
    waits = {2: Wait([1], 40), 3: Wait([2], 5), 4: Wait([2, 3], 1)}
    (finding,) = blocking(waits, {1: Session("session 1", end="END")})
    assert finding[:4] == ("critical", "session 1", "Blocks 3 sessions, for 40 s so far.", "END")
