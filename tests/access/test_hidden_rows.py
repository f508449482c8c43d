"""Plans, advice and notifications tell nothing of the rows and tables that a caller cannot see."""

import json
import re
from contextlib import closing

import pytest
from mcp import types

from tests.engines.postgresql import PASSWORD
from tests.server.test_resources import heard
from tests.support.client import ERAS, Session, eventually
from tests.support.company import Company, Office

FIGURES = re.compile(r"Removed|Heap Blocks|never executed|(cost|rows|width)\W{1,3}\d", re.IGNORECASE)


@pytest.fixture(scope="module")
def company(engine_named):
    company = Company(engine_named("postgresql"))
    red = company.roles["red"]
    company.database.run(
        "INSERT INTO ticket SELECT n, 'initech', n FROM generate_series(3, 49999) n",
        "CREATE VIEW own_ticket AS SELECT * FROM ticket WHERE tenant = current_setting('app.tenant')",
        "CREATE FUNCTION tickets() RETURNS SETOF ticket STABLE LANGUAGE sql AS 'SELECT * FROM ticket'",
        f"GRANT SELECT ON own_ticket TO {red}",
        f"CREATE ROLE {red}_login LOGIN PASSWORD '{PASSWORD}' IN ROLE {red}",
        f"ALTER ROLE {red}_login SET app.tenant = 'acme'",
        "ANALYZE ticket",
    )
    return company


@pytest.fixture(scope="module")
def office(company, tmp_path_factory):
    tokens = {"red": company.token("red") | {"mode": "readwrite"}, "admin": {}}
    with closing(Office(tmp_path_factory.mktemp("office"), company.conn, tokens, mode="full")) as site:
        yield site


def steps(answer):
    return answer["plan"].partition("\nActual: ")[0]


@pytest.mark.parametrize("source", ["ticket", "own_ticket", "tickets()"])
def test_a_plan_is_the_same_whether_or_not_a_hidden_row_exists(office, source):
    whole = office.call("red", "run_query", sql=f"SELECT * FROM {source}", analyze=True)
    assert ("Scan" in steps(whole), FIGURES.findall(steps(whole))) == (True, [])
    assert "\nActual: rows=1 time=" in whole["plan"]

    there, absent = (
        steps(office.call("red", "run_query", sql=f"SELECT * FROM {source} WHERE id = {n}", analyze=True))
        for n in (500, 99999)
    )
    assert there.replace("500", "99999") == absent != there

    for tool in ("run_query", "run_statement"):
        for options in ("", "(FORMAT JSON)", "(FORMAT XML)", "(VERBOSE, FORMAT YAML)"):
            shown = json.dumps(office.call("red", tool, sql=f"EXPLAIN {options} SELECT * FROM {source}")["rows"])
            assert ("Scan" in shown, re.findall(r"(?<!\w)\d+", shown)) == (True, [])
        assert office.call("red", tool, sql=f"EXPLAIN ANALYZE SELECT * FROM {source}")["error"] == "refused"


def test_other_plans_keep_their_figures(office):
    for caller, table in (("red", "digit"), ("admin", "ticket")):
        assert "actual time=" in office.call(caller, "run_query", sql=f"SELECT * FROM {table}", analyze=True)["plan"]


def test_a_tenant_gets_no_count_from_advice_or_statistics(office):
    advice = office.call("red", "advise_indexes", queries=["SELECT * FROM ticket WHERE body = :body"])
    assert "(body" in advice["indexes"][0]["create"]
    assert not re.search("cost[AB]|sizeBytes", json.dumps(advice))
    for sql in ("SELECT reltuples FROM pg_class", "TABLE pg_stat_user_tables", "SELECT pg_relation_size('ticket')"):
        assert office.call("red", "run_query", sql=sql)["error"] == "refused"


def test_row_level_security_on_the_login_itself_counts_too(company, session):
    server = session("--conn", company.conn.replace("postgres:", f"{company.roles['red']}_login:", 1))
    assert server.rows("SELECT count(*) FROM ticket") == [[1]]
    assert not FIGURES.search(steps(server.ok("run_query", sql="SELECT * FROM ticket", analyze=True)))
    assert "rowEstimate" not in server.ok("describe_table", table="ticket")


@pytest.mark.engines("postgresql", "mariadb", "mysql", "duckdb")
def test_a_published_view_does_not_tell_of_the_rows_that_it_leaves_out(engine, session):
    database = engine.empty_database()
    database.run(
        "CREATE TABLE member (id INT PRIMARY KEY, listed INT)",
        "INSERT INTO member VALUES (1, 1), (2, 0), (3, 0)",
        "CREATE VIEW roster AS SELECT id FROM member WHERE listed = 1",
    )
    server = session("--conn", database.conn, "--allow-tables", "roster")
    there, absent = (
        steps(server.ok("run_query", sql=f"SELECT * FROM roster WHERE id = {n}", analyze=True)) for n in (2, 0)
    )
    assert not FIGURES.search(there)
    if engine.name != "duckdb":  # Its planner drops a scan for a value beyond the column's least and greatest.
        assert there.replace("= 2", "= 0") == absent


@pytest.mark.parametrize("era", ERAS)
def test_a_subscriber_hears_only_of_what_their_role_may_read(office, era):
    own, overview = "db://table/public/redplan", "db://schema/overview"
    uris = ["db://table/blueplan", f"db://table/blue_{era}", "db://table/digit", own, overview]
    with Session(transport=office.transport("secret-red"), era=era) as red:
        red.resources()
        if era == "legacy":
            for uri in uris:
                red.ask("subscribe_resource", uri)
        else:
            red.enter(red.client.listen(resource_subscriptions=uris))
        for sql in (
            f"ALTER TABLE blueplan ADD added_{era} int",
            f"CREATE TABLE blue_{era} (n int)",
            f"CREATE INDEX red_{era} ON redplan (word)",
        ):
            assert office.call("admin", "run_statement", sql=sql)["success"]
        eventually(lambda: {own, overview} <= set(heard(red, types.ResourceUpdatedNotification)))
        assert sorted(heard(red, types.ResourceUpdatedNotification)) == [overview, own]


@pytest.mark.engines("mariadb", "mysql")
def test_a_role_is_refused_where_the_login_itself_reads_everything(engine, tmp_path):
    company = Company(engine)
    company.database.run(f"GRANT SELECT ON {company.database.name}.* TO {company.login}")
    with closing(Office(tmp_path, company.conn, {"red": company.token("red"), "plain": {}})) as site:
        answer = site.call("red", "run_query", sql="SELECT word FROM blueplan")
        assert (answer.get("error"), "default role" in answer["message"]) == ("refused", True)
        assert site.rows("plain", "SELECT word FROM blueplan") == [["blueword"]]


@pytest.mark.engines("mariadb", "mysql")
def test_health_names_no_index_on_a_column_that_the_role_lacks(engine, tmp_path):
    company = Company(engine)
    company.database.run(
        "CREATE INDEX by_name ON staff (name)",
        "CREATE INDEX name_and_salary ON staff (name, salary)",
        "CREATE INDEX salary_again ON staff (salary)",
        *([] if engine.name == "mariadb" else ["CREATE INDEX salary_doubled ON staff ((salary * 2)) INVISIBLE"]),
    )
    with closing(Office(tmp_path, company.conn, {name: company.token(name) for name in ("red", "blue")})) as site:
        checks = "duplicate_indexes,invalid_indexes,unindexed_foreign_keys,missing_primary_keys,invalid_constraints"
        assert "name_and_salary" in json.dumps(site.call("blue", "db_health", checks=checks))
        assert re.findall(r".{30}(?:salary|blue).{30}", json.dumps(site.call("red", "db_health", checks=checks))) == []
