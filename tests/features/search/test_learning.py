"""search_schema learns from how the database is queried."""

import json
import re
from contextlib import closing

import pytest

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Column, ServerInfo, Table
from dbmcp.catalog.visibility import Visibility
from dbmcp.knowledge.usage.counts import Usage
from dbmcp.knowledge.usage.statements import Learner
from dbmcp.knowledge.usage.tables import TableUsage
from dbmcp.knowledge.usage.texts import HistoryFile
from dbmcp.sql.rules import Rules
from tests.support.client import eventually, run
from tests.support.company import Office

on_sqlite = pytest.mark.engines("sqlite")
COLUMNS = {"parcel": "ref depot weight", "site": "tag town zone", "rate": "band cents zone", "vault": "ref pin"}
TABLES = [f"CREATE TABLE {name} ({' INT, '.join(columns.split())} INT)" for name, columns in COLUMNS.items()]
BY_SITE = "SELECT town, weight FROM parcel JOIN site ON depot = tag"
JOIN = "parcel.depot = site.tag"
ON_TWO = "rate.band = site.tag AND rate.zone = site.zone"


def learned(*texts):
    usage, learner = Usage(), Learner(Rules("postgres"))
    for text in texts:
        learner.learn(usage, text)
    return usage


def joins(*texts):
    tables = [Table("s", name, columns=[Column(each, "") for each in COLUMNS[name].split()]) for name in COLUMNS]
    catalog = Catalog(ServerInfo("", "", ["s"]), tables, Visibility(), str, str)
    return [catalog.join_condition(*join) for join in TableUsage(catalog, [learned(*texts)]).joins_among(tables)]


def names(answer):
    return [table["name"].rpartition(".")[2].lower() for table in answer["tables"]]


@pytest.fixture
def database(engine):
    database = engine.empty_database()
    database.run(*TABLES)
    return database


@pytest.fixture
def history(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "history.sql").write_bytes(text.encode(encoding))
        return "--history", tmp_path / "history.sql"

    return write


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        (BY_SITE, [JOIN]),
        ("SELECT 1 FROM s.SITE a, parcel b WHERE (a.tag = b.depot) AND weight > $1 LIMIT ?", [JOIN]),
        ("WITH p AS (SELECT depot AS d FROM parcel) SELECT 1 FROM p JOIN (SELECT * FROM site) x ON d = x.tag", [JOIN]),
        ("DELETE FROM parcel WHERE depot IN (SELECT tag FROM site WHERE town = %s)", [JOIN]),
        ("SELECT 1 FROM site s WHERE EXISTS (SELECT 1 FROM parcel p WHERE p.depot = s.tag)", [JOIN]),
        (f"CREATE TABLE copy AS {BY_SITE}", [JOIN]),
        ("SELECT 1 FROM parcel CROSS JOIN site JOIN rate USING (zone)", ["rate.zone = site.zone"]),
        ("SELECT 1 FROM rate r, site s WHERE s.zone = r.zone AND band = tag", [ON_TWO]),
        ("SELECT 1 FROM rate r JOIN site s ON s.zone = r.zone AND r.band = s.tag", [ON_TWO]),
        (
            "SELECT 1 FROM parcel p, site a, site b WHERE a.tag = p.depot AND b.tag = p.ref",
            [JOIN, "parcel.ref = site.tag"],
        ),
        ("SELECT 1 FROM parcel p JOIN site s ON p.depot + 1 = s.tag OR p.ref = s.tag WHERE ref = weight", []),
        ("SELECT 1 FROM parcel p JOIN site s ON p.depot = s.tag AND p.dropped = s.zone", []),
        ("WITH site AS (SELECT 1 AS tag) SELECT 1 FROM parcel JOIN site ON depot = tag", []),
        ("SELECT 1 FROM parcel JOIN other.site ON depot = tag", []),
    ],
)
def test_joins_are_read_however_they_are_written(sql, expected):
    assert sorted(joins(sql)) == expected


def test_only_names_are_kept_and_repeats_count_ever_less():
    usage = learned(*(f"{BY_SITE} WHERE town = 'secret{n}' AND weight = 77{n}" for n in range(100)))
    assert (usage.read, usage.tables["", "site"].statements) == (100, 7)
    assert "secret" not in repr(usage)
    assert "77" not in repr(usage)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_a_damaged_file_loses_only_its_damaged_statements(history, encoding):
    lines = [
        "-- café; select the best",
        "SELECT 1 FROM a WHERE x = 'one; two'; SELECT 1",
        "FROM b;",
        "SELECT 'never closed FROM nothing;",
        "stray words;",
        "SELECT 1 FROM c",
        "GO",
        "\x00\x01 (((",
        "SELECT 1 FROM d",
        "SELECT 1 FROM e WHERE x = 'é';",
        "/* the end */",
    ]
    usage = learned(*(text for text, _ in HistoryFile(history("\r\n".join(lines), encoding)[1])))
    assert (sorted(name for _, name in usage.tables), usage.read, usage.skipped) == (list("abcde"), 5, 3)


@on_sqlite
def test_the_first_search_uses_a_small_history(database, session, history):
    assert names(session("--conn", database.conn).ok("search_schema", query="parcel weight")) == ["parcel"]
    option = history(f"{BY_SITE};\nSELECT FROM WHERE 'private';\n")
    server = session("--conn", database.conn, *option)
    found = server.ok("search_schema", query="parcel weight")
    assert (names(found), found["usedJoins"], "warning" in found) == (["parcel", "site"], [JOIN], False)
    assert "statements read: 1, skipped as unreadable: 1" in server.log
    assert "private" not in server.log
    assert (
        "History: statements read: 1, skipped as unreadable: 1" in run("check", "--conn", database.conn, *option).stdout
    )


@on_sqlite
def test_a_large_history_is_read_in_the_background(database, session, history):
    option = history("".join(f"{BY_SITE} WHERE weight = {number};\n" for number in range(20_000)))
    server = session("--conn", database.conn, *option)
    eventually(lambda: "warning" not in server.ok("search_schema", query="parcel"), 120)
    assert server.ok("search_schema", query="parcel")["usedJoins"] == [JOIN]
    assert "statements read: 20,000" in server.log


@on_sqlite
def test_a_missing_history_stops_nothing(database, session, tmp_path):
    found = session("--conn", database.conn, "--history", tmp_path / "gone").ok("search_schema", query="parcel")
    assert names(found) == ["parcel"]
    assert "could not be read" in found["warning"]


@on_sqlite
def test_of_two_namesakes_the_used_one_comes_first(engine, session, history):
    database = engine.empty_database()
    database.run(*(f"CREATE TABLE {name} (n INT)" for name in ("sale_east", "sale_west", "weather")))
    server = session("--conn", database.conn, *history("SELECT n FROM sale_west; SELECT n FROM weather;"))
    assert names(server.ok("search_schema", query="sales")) == ["sale_west", "sale_east"]
    assert names(server.ok("search_schema", query="sales in the east"))[0] == "sale_east"


@on_sqlite
def test_nothing_hidden_or_masked_shows_through(database, session, history):
    database.run("CREATE VIEW priced AS SELECT 1 AS n FROM parcel JOIN rate ON weight = band")
    texts = ["SELECT pin FROM parcel JOIN vault USING (ref)", BY_SITE, "SELECT 1 FROM site JOIN rate USING (zone)"]
    policy = "--deny-tables", "vault,priced", "--mask", "rate.zone"
    found = session("--conn", database.conn, *history(";\n".join(texts)), *policy).ok(
        "search_schema", query="parcel site rate"
    )
    assert (sorted(names(found)), found["usedJoins"]) == (["parcel", "rate", "site"], [JOIN])
    assert "vault" not in json.dumps(found)


@pytest.mark.engines("sqlite", "duckdb", "postgresql", "mariadb", "mysql", "firebird")
def test_a_view_teaches_its_joins(database, session):
    database.run(f"CREATE VIEW overview AS {BY_SITE}")
    found = session("--conn", database.conn).ok("search_schema", query="parcel ref")
    assert [join.lower() for join in found["usedJoins"]] == [JOIN]


@on_sqlite
def test_notes_saved_queries_and_the_audit_log_teach(database, session, tmp_path):
    documents = [
        {"kind": "note", "name": "x", "text": "y", "sql": BY_SITE},
        {"kind": "query", "name": "q", "description": "z", "sql": "SELECT 1 FROM site JOIN rate USING (zone)"},
    ]
    (tmp_path / "config.yaml").write_text("\n---\n".join(map(json.dumps, documents)))
    (tmp_path / "audit").write_text('damaged\n[]\n{"source": "other", "outcome": "ok", "sql": "SELECT 1"}\n')
    server = session("--conn", database.conn, "--config", tmp_path / "config.yaml", "--audit-log", tmp_path / "audit")

    def used():
        return sorted(server.ok("search_schema", query="parcel site rate vault")["usedJoins"])

    assert used() == [JOIN, "rate.zone = site.zone"]
    server.rows("SELECT pin FROM parcel JOIN vault USING (ref) WHERE pin = :pin", pin=1)
    server.fails("sql_error", "run_query", sql="SELECT wrong FROM parcel JOIN rate ON weight = band")
    assert used() == [JOIN, "parcel.ref = vault.ref", "rate.zone = site.zone"]


@pytest.mark.engines("postgresql", "mysql")
def test_statement_statistics_teach_but_not_those_of_dbmcp_itself(engine, database, session):
    if engine.name == "postgresql":
        database.run("CREATE EXTENSION pg_stat_statements")
    database.run(*(f"CREATE TABLE sale_{name} (note VARCHAR(9))" for name in ("east", "west")))
    database.run(f"{BY_SITE} WHERE weight IN (1, 2, 3) LIMIT 5")
    first = session("--conn", database.conn)
    before = names(first.ok("search_schema", query="sales"))
    first.ok("describe_table", table=before[1], profile=True)
    first.read(f"db://table/{before[1]}")
    second = session("--conn", database.conn)
    assert names(second.ok("search_schema", query="sales")) == before
    assert second.ok("search_schema", query="parcel")["usedJoins"] == [JOIN]


@pytest.mark.engines("postgresql")
def test_a_role_is_shown_no_join_on_what_it_may_not_read(database, history, tmp_path):
    role = f"{database.name}_clerk"
    database.run(f"CREATE ROLE {role}", f"GRANT SELECT ON parcel, rate TO {role}")
    database.run(f"GRANT SELECT (town, zone) ON site TO {role}")
    texts = [BY_SITE, "SELECT 1 FROM site JOIN rate USING (zone)", "SELECT 1 FROM parcel JOIN vault USING (ref)"]
    tokens = {"clerk": {"role": role}, "owner": {}}
    with closing(Office(tmp_path, database.conn, tokens, *history(";\n".join(texts)))) as office:
        assert len(office.call("owner", "search_schema", query="parcel site rate")["usedJoins"]) == 3
        found = office.call("clerk", "search_schema", query="parcel site rate")
    assert found["usedJoins"] == ["rate.zone = site.zone"]
    assert not {"vault", "tag"} & set(re.findall(r"\w+", json.dumps(found)))
