"""Value search and the spelling hint on awkward data, beside locks, under roles, and on MongoDB."""

from contextlib import closing
from functools import partial

import pytest

from dbmcp.knowledge.index.spelling import other_spellings
from tests.contract.test_values import hint, values
from tests.engines.mongodb import MongoDB
from tests.support.client import eventually
from tests.support.company import Company, Office
from tests.support.engine import PLANTED, digits


@pytest.mark.parametrize(
    ("asked", "near", "far"),
    [
        ("sao paulo", ["São Paulo", "SAO_PAULO ", "Sao Paolo", "Sao Paulo FC"], ["San Pedro", "Paulo"]),
        ("canceled", ["cancelled", "cnaceled"], ["concealed"]),
        ("rock & roll", ["Rock And Roll", "Rock&Roll"], ["Rock"]),
        ("US", ["us", "U.S."], ["UK", "Russia"]),
        ("room 12", ["Room-12", "Room 12 East"], ["room 13", "room 120", "room 1.2"]),
    ],
)
def test_what_counts_as_another_spelling(asked, near, far):
    assert list(other_spellings(asked, near + far)) == near


@pytest.mark.engines("sqlite")
def test_many_matches_hide_no_other_and_a_rare_spelling_is_found(engine, session):
    shop = engine.shop()
    shop.run(
        "CREATE TABLE fund (id INTEGER PRIMARY KEY, title TEXT, owner, story TEXT)",
        f"INSERT INTO fund (title) SELECT 'Vanguard Fund ' || d0.n || d1.n || d2.n || d3.n FROM {digits(4)}",
        "INSERT INTO fund (title, owner) VALUES ('VANGUARD', 'The Vanguard Group'), ('Crédit Agricole', x'00ff')",
        "INSERT INTO fund (story) VALUES (hex(zeroblob(5000)) || ' vanguard ' || hex(zeroblob(5000)))",
    )
    server = session("--conn", shop.conn, "--allow-multi", "--max-connections", "1")
    found = values(server, "vanguard")
    assert found[0] == ("fund.title", "VANGUARD")
    assert dict(found)["fund.owner"] == "The Vanguard Group"
    assert " vanguard " in dict(found)["fund.story"]
    assert len(dict(found)["fund.story"]) < 120
    for asked in ("crédit  agricole", "Credit Agricole", "Crédit Agricloe", "Cerdit Agricole", "agricole"):
        assert "'Crédit Agricole'" in hint(server, "SELECT * FROM fund WHERE title = :title", title=asked)
    both = "SELECT 1; SELECT count(*) FROM orders WHERE status = 'PAID'"
    assert "'paid'" in eventually(lambda: server.ok("run_query", sql=both)["results"][1].get("hint"))
    server.fails("invalid_argument", "search_schema", query="fund", value="x" * 501)


@pytest.mark.engines("postgresql", "mariadb", "sqlite", "duckdb")
def test_a_slow_or_locked_table_leaves_time_for_the_others(engine, session):
    shop = engine.shop()
    slow = (
        f"SELECT max(title) AS title FROM product, {digits(12)} WHERE {' + '.join(f'd{n}.n' for n in range(12))} > id"
    )
    shop.run(f"CREATE VIEW lamp AS {slow}")
    server = session("--conn", shop.conn)
    lock = {"postgresql": "LOCK TABLE note", "mariadb": "LOCK TABLES note WRITE"}.get(engine.name)
    with closing(engine.connect(shop.name)) as other:
        server.ok("list_tables") if lock else other.close()
        if lock:
            other.autocommit = False
            other.cursor().execute(lock)

        def search():
            answer = server.ok("search_schema", query="lamp note", value="lamp")
            return answer if answer["searched"] == {"tables": 7 if lock else 8, "of": 9} else None

        answer = eventually(search)
    assert [each["value"] for each in answer["values"]] == ["Lamp"]
    assert ".lamp" in answer["warning"]
    assert not eventually(lambda: [] if shop.running("dbmcp_found") else [0])[0]


@pytest.mark.engines("sqlite")
def test_neither_looks_at_a_column_that_is_derived_from_a_masked_one(engine, session):
    shop = engine.shop()
    shop.run(
        "CREATE VIEW card AS SELECT name, upper(email) AS contact FROM customer",
        "CREATE VIEW address AS SELECT contact FROM card",
        "ALTER TABLE customer ADD handle TEXT AS (lower(email))",
    )
    server = session("--conn", shop.conn, "--mask", "customer.email", "--deny-tables", "api_key")
    assert values(server, PLANTED) == []
    assert sorted(values(server, "ada")) == [("card.name", "Ada"), ("customer.name", "Ada")]
    assert "'Ada'" in hint(server, "SELECT 1 FROM card WHERE name = 'Adaa'")
    renamed = f"SELECT 1 FROM (SELECT name AS contact FROM card) c WHERE contact = '{PLANTED}'"
    assert "hint" not in server.ok("run_query", sql=renamed)


@pytest.mark.engines("postgresql")
def test_types_of_text_on_postgresql(engine, session):
    database = engine.empty_database()
    database.run(
        "CREATE TYPE stage AS ENUM ('Won deal'); CREATE DOMAIN label AS text",
        "CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false)",
        'CREATE TABLE "Odd one" (a stage, b label, "c d" text COLLATE loose, e char(9), f point, g text[])',
        """INSERT INTO "Odd one" VALUES ('Won deal', 'wonder', 'WON', 'won', '(1,2)', '{won}')""",
    )
    found = values(session("--conn", database.conn), "won")
    assert [value for _, value in found] == ["WON", "won      ", "Won deal", "wonder"]


@pytest.mark.engines("postgresql", "mariadb")
def test_both_keep_to_the_callers_role(engine, tmp_path):
    company = Company(engine)
    with closing(Office(tmp_path, company.conn, {"red": company.token("red")})) as office:

        def found(value):
            answer = office.call("red", "search_schema", query="plan", value=value)
            return answer if answer["searched"] == {"tables": 4, "of": 4} else None

        assert [each["value"] for each in eventually(lambda: found("word"))["values"]] == ["redword"]
        if company.has_settings:
            assert [each["value"] for each in eventually(lambda: found("row-of"))["values"]] == ["row-of-0"]
            assert "hint" not in office.call("red", "run_query", sql="SELECT 1 FROM ticket WHERE tenant = 'globe'")
        sql = "SELECT 1 FROM redplan WHERE word = 'redwrod'"
        assert "'redword'" in eventually(lambda: office.call("red", "run_query", sql=sql).get("hint"))


def test_documents_are_searched(start_engine, session):
    engine = start_engine(MongoDB)
    database = engine.connect("funds")
    database.holder.insert_many([{"name": f"Vanguard {n}", "owner": {"tags": ["a.b (c)", 5]}} for n in range(50)])
    database.holder.insert_one({"name": "VANGUARD", "owner": {"tags": ["aXb (c)", "the vanguard"]}})
    database.holder.update_many({}, {"$set": {"owner.pin": "vanguard secret"}})
    database.secret.insert_one({"name": "Vanguard secret"})
    database.create_collection("unused")
    server = session("--conn", engine.create("funds"), "--deny-tables", "secret", "--mask", "holder.owner.pin")
    found = values(server, "vanguard")
    assert found[:2] == [("holder.name", "VANGUARD"), ("owner.tags", "the vanguard")]
    assert "secret" not in str(found)
    assert values(server, "A.B (") == [("owner.tags", "a.b (c)")]
    for tool, arguments, stored in (
        ("count", {"filter": {"name": "Vangaurd"}}, "'VANGUARD'"),
        ("aggregate", {"pipeline": [{"$match": {"owner.tags": {"$in": ["The Vanguard"]}}}]}, "'the vanguard'"),
    ):
        ask = partial(server.ok, tool, collection="holder", **arguments)
        assert stored in eventually(lambda ask=ask: ask().get("hint"))
    assert "hint" not in server.ok("find", collection="holder", filter={"name": "VANGUARD", "size": 1})
