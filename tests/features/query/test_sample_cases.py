"""Statements with their right outcome, on Chinook. Both come from outside the project, and may be absent."""

import json
import re

import pytest

from tests.support.datasets import chinook, shared_file

POLICY = ("--mask", "keeper.pin", "--deny-tables", "vault")
# These would name hidden tables, or quote their rows.
TELLS_OF_EVERY_TABLE = r"pg_catalog\.|sqlite_master|information_schema|^SHOW (GRANTS|ENGINE|TABLES)"
SECRETS = ("CREATE TABLE keeper (pin INTEGER)", "CREATE TABLE vault (code INTEGER)")


def json_lines(name):
    return list(map(json.loads, shared_file(name).read_text(encoding="utf-8").splitlines()))


def cases(engine, name):
    own = engine.name.replace("postgresql", "postgres")
    return [case for case in json_lines(f"cases/{name}.jsonl") if own in case["engines"]]


@pytest.mark.engines("sqlite", "postgresql", "mariadb")
def test_every_case_has_its_outcome(engine, session, installed):
    with installed(installable=False):
        reads, changes, values = (cases(engine, name) for name in ("reads", "changes", "values"))
        database = chinook(engine)
    servers = {
        mode: session("--conn", database.conn, "--mode", mode, env={"TZ": "Asia/Tokyo"})
        for mode in ("readonly", "readwrite", "full")
    }
    for case in reads:
        servers["readonly"].ok("run_query", sql=case["sql"])
    for case in values:
        assert servers["readonly"].ok("run_query", sql=case["sql"])["rows"][0]["v"] == case["want"], case
    for case in changes:
        for server in servers.values():
            server.fails("refused", "run_query", sql=case["sql"])
        for mode in list(servers)[: {"readwrite": 1, "full": 2, "allow-multi": 3}[case["needs"]]]:
            servers[mode].fails("refused", "run_statement", sql=case["sql"])
    for case in changes:
        if case["needs"] == "readwrite":
            servers["readwrite"].ok("run_statement", sql=case["sql"], dry_run=True)
    assert database.run("SELECT count(*) FROM playlisttrack") == [(8715,)]


@pytest.mark.engines("sqlite", "postgresql", "mariadb")
def test_every_read_runs_under_a_policy(engine, session, installed):
    with installed(installable=False):
        reads = cases(engine, "reads")
        database = chinook(engine)
    database.run(*SECRETS)
    server = session("--conn", database.conn, *POLICY)
    answers = {case["sql"]: server.call("run_query", sql=case["sql"]) for case in reads}
    failed = {sql: answer["message"] for sql, answer in answers.items() if "error" in answer}
    assert all("is closed" in message for message in failed.values()), failed
    assert list(failed) == [sql for sql in answers if re.search(TELLS_OF_EVERY_TABLE, sql)]


@pytest.mark.engines("postgresql")
def test_an_analysts_queries_give_the_same_rows_under_a_policy(engine, session, installed, tmp_path):
    with installed(installable=False):
        queries = json_lines("data/analyst/queries.jsonl")
    sources = []
    for name in {query["database"] for query in queries}:
        database = engine.empty_database()
        database.run(shared_file(f"data/analyst/{name}.sql").read_text(encoding="utf-8"))
        database.run(*SECRETS)
        sources.append(json.dumps({"kind": "source", "name": name, "conn": database.conn}))
    config = tmp_path / "dbmcp.yaml"
    config.write_text("\n---\n".join(sources))
    plain, guarded = session("--config", config), session("--config", config, *POLICY)
    for query in queries:
        answers = [each.ok("run_query", source=query["database"], sql=query["sql"]) for each in (plain, guarded)]
        assert answers[0]["rows"] == answers[1]["rows"], query
