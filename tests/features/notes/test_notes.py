"""Notes in answers, and save_note."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.engines.mongodb import MongoDB
from tests.support.client import Session, run
from tests.support.company import Company, Office

CONFIG = """
kind: note
name: active customer
text: Someone who bought within the last 90 days.
tables: [orders]
sql: SELECT DISTINCT customer_id FROM orders WHERE ordered_on > date('now', '-90 days')
---
kind: note
name: money
text: GMV is before refunds.
sql: WITH orders AS (SELECT * FROM order_totals) SELECT sum(total_cents) FROM orders
---
kind: query
name: best_sellers
description: What goes over the counter most.
sql: SELECT product_id FROM order_items GROUP BY 1 ORDER BY sum(quantity) DESC
"""


def write_notes(path, *notes):
    path.write_text("\n---\n".join(json.dumps({"kind": "note", **note}) for note in notes))
    return path


def names(answer, key="notes"):
    return [each["name"] for each in answer.get(key, ())]


@pytest.fixture(scope="module")
def _team(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    (folder / "c.yaml").write_text(CONFIG)
    with Session("--demo", "--config", folder / "c.yaml", "--notes", folder / "n.yaml", "--max-bytes", 3000) as server:
        server.file = folder / "n.yaml"
        yield server


@pytest.fixture
def team(_team):
    _team.file.unlink(missing_ok=True)
    return _team


def test_a_search_has_the_notes_that_match_and_their_tables_first(team):
    found = team.ok("search_schema", query="How many active customers are there?")
    assert found["notes"] == [
        {
            "name": "active customer",
            "text": "Someone who bought within the last 90 days.",
            "sql": "SELECT DISTINCT customer_id FROM orders WHERE ordered_on > date('now', '-90 days')",
        }
    ]
    assert names(found, "tables")[:2] == ["main.orders", "main.customers"]
    assert names(team.ok("search_schema", query="customer"), "tables")[0] == "main.customers"
    jargon = team.ok("search_schema", query="gmv for each country and product category")
    assert names(jargon) == ["money"]
    assert "main.order_totals" in names(jargon, "tables")
    assert team.ok("search_schema", query="product prices").keys().isdisjoint({"notes", "savedQueries"})


def test_a_search_names_saved_queries(team):
    found = team.ok("search_schema", query="best seller")
    assert (found["savedQueries"], names(found, "tables")[0]) == (["best_sellers"], "main.order_items")


def test_a_table_shows_the_notes_that_list_it_or_read_it(team):
    shown = [names(team.ok("describe_table", table=name)) for name in ("ORDERS", "order_totals", "products")]
    assert shown == [["active customer"], ["money"], []]


def test_a_note_is_saved_found_and_replaced(team):
    note = {"name": " Slow  mover", "text": "Unsold in ${HOME}.", "tables": '["main.PRODUCTS"]'}
    assert team.ok("save_note", **note) == {"saved": "Slow mover", "replaced": False}
    assert team.file.read_text() == "kind: note\nname: Slow mover\ntables: [products]\ntext: Unsold in ${HOME}.\n"
    assert team.ok("describe_table", table="products")["notes"] == [{"name": "Slow mover", "text": note["text"]}]
    assert team.ok("save_note", name="slow mover", text="Other.")["replaced"]
    assert team.ok("search_schema", query="slow movers")["notes"] == [{"name": "slow mover", "text": "Other."}]
    annotations = team.tools()["save_note"].annotations
    assert (annotations.read_only_hint, annotations.destructive_hint) == (False, True)


def test_a_note_whose_name_is_a_function_word_is_found(team):
    team.ok("save_note", name="who", text="The person responsible for an account.")
    assert names(team.ok("search_schema", query="who")) == ["who"]


def test_a_wrong_note_is_not_saved(team):
    assert "products" in team.fails("not_available", "save_note", name="a", text="b", tables=["prodcts"])["hint"]
    team.fails("invalid_argument", "save_note", name=" ", text="b")
    team.fails("too_large", "save_note", name="a", text="b" * 10_001)
    team.fails("refused", "save_note", name="Money", text="The config file has this one.")
    assert not team.file.exists()


def test_edits_by_hand_are_seen_and_a_broken_one_loses_nothing(team):
    for text in ("One.", "Two."):
        write_notes(team.file, {"name": "whale", "text": text})
        assert team.ok("search_schema", query="whales")["notes"][0]["text"] == text
    team.file.write_text(broken := "kind: note\nname: whale\ntext: a: b\n")
    found = team.ok("search_schema", query="whales")
    assert (found["notes"][0]["text"], "line 3" in found["notesWarning"]) == ("Two.", True)
    assert "line 3" in team.fails("invalid_argument", "save_note", name="a", text="b")["message"]
    assert team.file.read_text() == broken
    done = run("--demo", "--notes", team.file)
    assert (done.returncode, "n.yaml, line 3" in done.stderr) == (2, True)


def test_long_notes_keep_to_the_byte_limit(team):
    note = {"text": "é" * 3000, "tables": "orders", "sql": "SELECT 1"}
    write_notes(team.file, *({"name": f"whale {number}", **note} for number in range(20)))
    for found in (team.ok("search_schema", query="whale"), team.ok("describe_table", table="orders")):
        assert found["notes"][-1].keys() == {"name", "text", "truncated"}
        assert found["moreNotes"] > 0
        assert found.get("tables") or found["columns"]


def test_notes_give_way_to_the_best_table(tmp_path):
    file = write_notes(tmp_path / "n.yaml", {"name": "whale", "text": "x" * 500, "tables": "orders"})
    found = json.loads(
        run("call", "search_schema", "query=whale", "--demo", "--notes", file, "--max-bytes", 190).stdout
    )
    assert (names(found, "tables"), found["moreNotes"]) == (["main.orders"], 1)


def test_two_servers_save_at_once(team, session):
    servers = [team, session("--demo", "--notes", team.file)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: servers[number % 2].ok("save_note", name=f"n{number}", text="x"), range(40)))
    assert team.file.read_text().count("kind: note") == 40


def test_a_note_that_names_a_hidden_table_is_hidden(session, tmp_path):
    file = write_notes(
        tmp_path / "n.yaml",
        {"name": "vip listed", "text": "x", "tables": ["orders", "main.Customers"]},
        {"name": "vip in text", "text": "See CUSTOMERS.", "tables": ["orders"]},
        {"name": "vip in sql", "text": "x", "sql": 'SELECT 1 FROM orders JOIN "customers" ON true'},
        {"name": "vip open", "text": "x", "tables": ["orders"]},
    )
    (tmp_path / "c.yaml").write_text("kind: query\nname: vip\nsql: SELECT name FROM customers")
    server = session("--demo", "--notes", file, "--config", tmp_path / "c.yaml", "--deny-tables", "customers")
    for found in (server.ok("search_schema", query="vip"), server.ok("describe_table", table="orders")):
        assert names(found) == ["vip open"]
        assert found.keys().isdisjoint({"moreNotes", "savedQueries"})
    server.fails("not_available", "save_note", name="a", text="b", tables=["customers"])
    server.fails("refused", "save_note", name="vip listed", text="Overwritten.")


@pytest.mark.engines("pgbouncer", "mariadb")
def test_notes_follow_the_callers_role(engine, tmp_path):
    file = write_notes(
        tmp_path / "n.yaml",
        {"name": "goal red", "text": "x", "tables": ["redplan"]},
        {"name": "goal blue", "text": "x", "tables": ["blueplan"]},
        {"name": "goal sql", "text": "x", "sql": "SELECT word FROM blueplan"},
        {"name": "goal text", "text": "It is in BluePlan."},
        {"name": "goal pay", "text": "The salary is yearly.", "tables": ["staff"]},
    )
    company = Company(engine)
    with closing(Office(tmp_path, company.conn, {n: company.token(n) for n in company.roles}, "--notes", file)) as site:
        # MariaDB does not list to a role the columns that it cannot read, so their names cannot be looked for.
        unknowable = ["goal pay"] if engine.name == "mariadb" else []
        assert names(site.call("red", "search_schema", query="goal")) == ["goal red", *unknowable]
        assert names(site.call("blue", "search_schema", query="goal")) == [
            "goal blue",
            "goal sql",
            "goal text",
            "goal pay",
        ]
        assert [names(site.call(n, "describe_table", table="staff")) for n in company.roles] == [
            unknowable,
            ["goal pay"],
        ]
        assert site.call("red", "save_note", name="a", text="b")["message"] == "There is no tool save_note."


def test_each_source_has_its_own_notes(start_engine, session, tmp_path):
    engine = start_engine(MongoDB)
    database = engine.empty_database()
    stored = engine.connect(database.name)
    with stored.client:
        stored.events.insert_one({"n": 1})
    (tmp_path / "c.yaml").write_text(f"kind: source\nname: log\nconn: {database.conn}")
    file = write_notes(
        tmp_path / "n.yaml",
        {"name": "term all", "text": "x"},
        {"name": "term sql", "text": "x", "tables": "orders"},
    )
    server = session("--demo", "--config", tmp_path / "c.yaml", "--notes", file)
    server.ok("save_note", source="log", name="term own", text="Logged.", tables=["events"])
    assert not server.ok("save_note", source="default", name="term own", text="Sold.")["replaced"]
    assert names(server.ok("search_schema", source="log", query="term")) == ["term all", "term own"]
    assert len(server.ok("search_schema", source="default", query="term")["notes"]) == 3
    assert server.ok("describe_collection", source="log", collection="events")["notes"][0]["text"] == "Logged."


def test_check_names_a_table_that_is_missing(tmp_path):
    file = write_notes(tmp_path / "n.yaml", {"name": "a", "text": "b", "tables": "orders, odrers"})
    assert (
        "Notes: 1\n  Warning: the note a lists what is missing or hidden: odrers."
        in run("check", "--demo", "--notes", file).stdout
    )


def test_a_note_in_the_config_is_checked(tmp_path):
    (tmp_path / "c.yaml").write_text("kind: note\nname: a\ntext: b\nsource: defualt")
    assert "line 4: there is no source defualt" in run("--demo", "--config", tmp_path / "c.yaml").stderr
