"""search_schema from words alone."""

import json

import pytest

from dbmcp.catalog.model import Column, Table
from dbmcp.features.search.ranking import search
from dbmcp.knowledge.index.search_index import SearchIndex
from dbmcp.knowledge.index.series import base_name
from dbmcp.knowledge.index.words import Vocabulary

on_sqlite = pytest.mark.engines("sqlite")
TOPICS = "apple birch cedar daisy elder fern grape hazel iris juniper kale lemon maple nettle olive peach".split()


@pytest.fixture
def serve_tables(engine, session):
    def start(tables, *arguments):
        database = engine.empty_database()
        database.run(*(f"CREATE TABLE {table}" for table in tables))
        return session("--conn", database.conn, *arguments)

    return start


def names(answer):
    return [table["name"].removeprefix("main.") for table in answer["tables"]]


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("zzweeklyrainfall", ("zz", "weekly", "rainfall")),
        ("invoicelineid", ("invoice", "line", "id")),
        ("ShippingHTTPStatus", ("shipping", "http", "status")),
        ("carpet", ("carpet",)),
        ("colors", ("colors",)),
    ],
)
def test_run_together_names_are_cut_and_words_stay_whole(name, parts):
    assert Vocabulary([name]).parts(name) == parts


@pytest.mark.parametrize("suffix", ["7", "_20240131", "_2024_01", "_y2024m01", "_2024q1", "_p3", "-2024-01"])
def test_dates_and_numbers_end_a_name(suffix):
    assert base_name(f"visit{suffix}") == "visit"


@on_sqlite
def test_a_series_counts_as_one_table(serve_tables):
    months = [f"visit_2024_{month:02} (page TEXT, browser_id INT)" for month in range(1, 13)]
    server = serve_tables([*months, "visit_2019 (other TEXT)", "browser (id INTEGER PRIMARY KEY, maker TEXT)"])
    found = server.ok("search_schema", query="visits of each page by browser maker")
    assert sorted(names(found)) == ["browser", "visit_2019", "visit_2024_12"]
    series = [table["series"] for table in found["tables"] if "series" in table]
    assert series == [{"count": 12, "first": "visit_2024_01", "last": "visit_2024_12"}]
    march = server.ok("search_schema", query="pages visited by browser in 2024-03")
    assert march["inferredJoins"] == ["visit_2024_03.browser_id = browser.id"]
    assert server.ok("search_schema", query="browser maker", limit=1)["alsoSeries"] == {"main.visit_2024_12": 12}


@on_sqlite
def test_a_hidden_table_is_in_no_series_and_no_hint(serve_tables):
    tables = ["pay_1 (n INT)", "pay_2 (n INT)", "pay_3 (n INT)", "bonus (n INT)"]
    server = serve_tables(tables, "--deny-tables", "pay_3,bonus")
    assert server.ok("search_schema", query="pay 3")["tables"][0]["series"]["count"] == 2
    assert "bonus" not in json.dumps(server.ok("search_schema", query="bonsu"))


@on_sqlite
def test_also_names_the_next_best_and_is_cut_first(serve_tables):
    tables = [f"{topic}_{kind} (harvest INT)" for topic in TOPICS for kind in ("farm", "field", "garden")]
    found = serve_tables(tables).ok("search_schema", query="harvest")
    assert (len(found["tables"]), len({*found["also"], *(table["name"] for table in found["tables"])})) == (10, 48)
    cut = serve_tables(tables, "--max-bytes", 1024).ok("search_schema", query="harvest")
    assert (cut["tables"], cut["truncated"]) == (found["tables"], True)
    assert cut["also"] == found["also"][: len(cut["also"])] != found["also"]


@on_sqlite
def test_tables_without_keys_join_on_a_shared_key_column(serve_tables):
    server = serve_tables(["hr_staff_detail (staff_key TEXT, surname TEXT)", "parking (bay TEXT, staff_key TEXT)"])
    found = server.ok("search_schema", query="parking bays by surname")
    assert found["inferredJoins"] == ["parking.staff_key = hr_staff_detail.staff_key"]


@on_sqlite
def test_no_match_suggests_words_instead_of_a_long_list(serve_tables):
    server = serve_tables([f"{topic}_{kind} (n INT)" for topic in TOPICS for kind in ("orchard", "nursery")])
    found = server.ok("search_schema", query="orhcard")
    assert found["tables"] == []
    assert found["hint"].startswith("Did you mean orchard?")
    assert "nursery" in found["hint"]
    assert "list_tables" not in json.dumps(found)


@on_sqlite
@pytest.mark.parametrize("query", ["?!", "the of", "9" * 2000, "表", "a " * 1000])
def test_odd_questions_and_names_find_nothing_or_something(serve_tables, query):
    server = serve_tables(['"%" ("#" INT, _id INT, "-id" INT)', '"1" (_id INT, "-id" INT)', '"2" (_id INT)'])
    assert server.ok("search_schema", query=query)["tables"] == []


def test_extra_weight_brings_in_a_table_and_ranks_it():
    tables = [Table("s", name, columns=[Column("n", "int")]) for name in ("invoice", "ledger", "log_1", "log_2")]
    index = SearchIndex(tables, {})

    def found(query, boosts):
        return [table.name for table in search(index, query, 10, boosts=boosts).tables]

    assert found("invoice", {("s", "ledger"): 0.01, ("s", "hidden"): 5}) == ["invoice", "ledger"]
    assert found("invoice", {("s", "ledger"): 2}) == ["ledger", "invoice"]
    assert found("zebra", {("s", "log_1"): 1}) == ["log_1"]
