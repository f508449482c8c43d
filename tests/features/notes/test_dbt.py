"""--dbt, with a manifest that dbt wrote. tests/dbt/make_manifest.py says how it was made."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.support.client import ROOT, run
from tests.support.company import Company, Office

MANIFEST = ROOT / "tests/dbt/manifest.json"
TABLES = """
CREATE SCHEMA analytics; CREATE SCHEMA analytics_marts;
CREATE VIEW analytics.gardeners AS SELECT "NR" AS nr, mentor FROM raw."T_BYR";
CREATE TABLE analytics.beds (bed integer, label text);
CREATE TABLE analytics_marts.fct_01 (who integer, amt integer, bed integer);
CREATE TABLE analytics.paid (n integer);
CREATE TABLE public.receipts (n integer);
COMMENT ON TABLE raw.receipts IS 'Loaded nightly.';
COMMENT ON TABLE analytics.beds IS 'The greenhouse''s planting areas.';
"""
WHO = "analytics_marts.fct_01.who = analytics.gardeners.nr"
BED = "analytics_marts.fct_01.bed = analytics.beds.bed"


@pytest.fixture(scope="module")
def nursery(engine_named):
    database = engine_named("postgresql").empty_database()
    database.run((ROOT / "tests/dbt/project/raw.sql").read_text(), TABLES)
    return database


def comments(described):
    return [described.get("comment"), *(column.get("comment") for column in described["columns"])]


def test_descriptions_are_comments_and_relationship_tests_are_joins(nursery, session):
    server = session("--conn", nursery.conn, "--dbt", MANIFEST)
    expected = {
        "fct_01": [
            "Takings, after refunds.",
            "The gardener who paid.",
            "Revenue in cents, copied from receipts.",
            None,
        ],
        "T_BYR": ["People who hold a loyalty card.", "The number printed on the card.", None],
        "gardeners": ["Customers who have bought a plant.\n\nStaff are left out.", "The gardener's number.", None],
        "raw.receipts": ["One row for each visit to the checkout.\nLoaded nightly.", None, None, None],
        "beds": ["The greenhouse's planting areas.", None, None],
        "public.receipts": [None, None],
        "paid": [None, None],
    }
    described = {name: server.ok("describe_table", table=name) for name in expected}
    assert {name: comments(each) for name, each in described.items()} == expected
    assert described["gardeners"]["joins"] == ["analytics.gardeners.mentor = analytics.gardeners.nr", WHO]
    assert described["raw.receipts"]["joins"] == ['raw.receipts.card = raw."T_BYR"."NR"']
    assert described["fct_01"]["foreignKeys"] == []
    found = server.ok("search_schema", query="revenue by planting area")
    assert {table["name"] for table in found["tables"][:2]} == {"analytics_marts.fct_01", "analytics.beds"}
    assert BED in found["joins"]


def test_a_tests_condition_is_kept_and_a_foreign_key_is_a_join(engine_named, session, tmp_path):
    database = engine_named("postgresql").empty_database()
    database.run(
        (ROOT / "tests/dbt/project/raw.sql").read_text(),
        TABLES,
        "CREATE TABLE analytics.remarks (kind text, subject integer, card integer, score integer)",
        "CREATE TABLE analytics.visits (who integer, bed integer, cents integer, loyalty integer)",
        "INSERT INTO analytics.remarks VALUES ('bed', 1, 0, 0), ('gardener', 1, 0, 5), ('plot', 2, 0, 0)",
        "INSERT INTO analytics.beds VALUES (1, 'North')",
    )
    manifest = tmp_path / "manifest.json"
    manifest.write_text(MANIFEST.read_text())
    server = session("--conn", database.conn, "--dbt", manifest)

    def joins(table):
        return {each.replace("analytics.", "") for each in server.ok("describe_table", table=table)["joins"]}

    to_beds = "remarks.subject = beds.bed AND (remarks.kind = 'bed' OR remarks.kind = 'plot')"
    to_gardeners = "remarks.subject = gardeners.nr AND remarks.kind = 'gardener' AND remarks.score > 0"
    composite = "visits.who = remarks.card AND visits.cents = remarks.score"
    assert joins("remarks") == {to_beds, to_gardeners, composite}
    of_columns = {"visits.bed = beds.bed", "visits.who = gardeners.nr", 'visits.loyalty = raw."T_BYR"."NR"'}
    assert joins("visits") == {composite, *of_columns}
    (found,) = [each for each in server.ok("search_schema", query="remarks on beds")["joins"] if "plot" in each]
    assert server.rows(f"SELECT count(*) FROM analytics.remarks JOIN analytics.beds ON {found}") == [[1]]

    # As dbt parse leaves a target, and with a condition that only a macro of the project could fill in.
    content = json.loads(MANIFEST.read_text().replace("score > 0", "score > __yesterday__"))
    content["nodes"]["model.nursery.visits"]["constraints"][0]["to"] = "ref('remarks')"
    manifest.write_text(json.dumps(content))
    server.ok("search_schema", query="zebra")
    assert joins("remarks") == {to_beds, composite}


def test_the_policy_and_the_role_hold(nursery, tmp_path):
    role = f"{nursery.name}_reader"
    nursery.run(
        f"CREATE ROLE {role}",
        f"GRANT USAGE ON SCHEMA analytics, analytics_marts TO {role}",
        f"GRANT SELECT ON analytics_marts.fct_01, analytics.beds TO {role}",
    )
    tokens = {"all": {}, "reader": {"role": role}}
    with closing(Office(tmp_path, nursery.conn, tokens, "--dbt", MANIFEST, "--deny-tables", "receipts")) as site:
        for caller, joins in (("all", [WHO, BED]), ("reader", [BED])):
            described = site.call(caller, "describe_table", table="fct_01")
            assert (described["joins"], comments(described)[2]) == (joins, None)
            assert site.call(caller, "search_schema", query="checkout visit")["tables"] == []


@pytest.mark.engines("mariadb")
def test_a_description_names_no_model_that_is_not_listed_to_the_role(engine, tmp_path):
    company = Company(engine)
    manifest = json.loads(MANIFEST.read_text())
    models = [node for node in manifest["nodes"].values() if node["name"] in ("gardeners", "beds")]
    for model, alias, text in zip(models, ("staff", "blueplan"), ("Who works on blueplan.", ""), strict=True):
        model |= {"database": None, "schema": company.database.name, "alias": alias, "description": text}
    (tmp_path / "m.json").write_text(json.dumps(manifest))
    tokens = {name: company.token(name) for name in ("red", "blue")}
    with closing(Office(tmp_path, company.conn, tokens, "--dbt", tmp_path / "m.json")) as site:
        shown = [site.call(name, "describe_table", table="staff").get("comment") for name in tokens]
    assert shown == [None, "Who works on blueplan."]


def test_another_target_is_matched_by_name_and_a_new_manifest_is_read(session, tmp_path):
    with closing(sqlite3.connect(tmp_path / "dev.db")) as connection:
        connection.executescript("CREATE TABLE FCT_01 (WHO, AMT); CREATE TABLE gardeners (nr)")
    manifest = tmp_path / "manifest.json"
    manifest.write_text(MANIFEST.read_text(), encoding="utf-8-sig")
    server = session("--conn", tmp_path / "dev.db", "--dbt", manifest)
    assert server.ok("search_schema", query="takings")["joins"] == ["FCT_01.WHO = gardeners.nr"]
    assert "dbt: 2 of its 7 " in run("check", "--conn", tmp_path / "dev.db", "--dbt", manifest).stdout
    manifest.write_text(MANIFEST.read_text().replace("Takings", "Turnover"))
    assert server.ok("search_schema", query="turnover")["tables"][0]["name"] == "main.FCT_01"
    manifest.write_text('{"half')
    assert server.ok("search_schema", query="zebra")["tables"] == []
    assert server.ok("describe_table", table="fct_01")["comment"] == "Turnover, after refunds."


@pytest.mark.engines("duckdb")
def test_ddl_has_only_the_comments_of_the_database(engine):
    database = engine.empty_database()
    database.run("CREATE TABLE fct_01 (who integer, amt integer)", "COMMENT ON TABLE fct_01 IS 'Nightly.'")
    call = ("call", "describe_table", "table=fct_01", "ddl=true", "--conn", database.conn)
    described = json.loads(run(*call, "--dbt", MANIFEST).stdout)
    assert comments(described)[:2] == ["Takings, after refunds.\nNightly.", "The gardener who paid."]
    assert "IS 'Nightly.'" in described["ddl"]
    assert described["ddl"] == json.loads(run(*call).stdout)["ddl"]


def test_data_files_are_described_too(tmp_path):
    (tmp_path / "beds.csv").write_text("bed,label\n1,North\n")
    (tmp_path / "gardeners.csv").write_text("nr,mentor\n1,1\n")
    described = json.loads(
        run("call", "describe_table", "table=gardeners", "--conn", tmp_path, "--dbt", MANIFEST).stdout
    )
    assert comments(described)[1:] == ["The gardener's number.", None]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{\n"nodes": ', "line 2: this is not valid JSON"),
        (json.dumps({"metadata": {"dbt_schema_version": "dbt/catalog/v1.json"}, "nodes": {}}), "not a dbt manifest"),
    ],
)
def test_another_file_stops_the_start(text, said, tmp_path):
    (tmp_path / "m.json").write_text(text)
    done = run("--demo", "--dbt", tmp_path / "m.json")
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr
