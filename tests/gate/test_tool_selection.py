"""--tools."""

import json

import pytest

from dbmcp.gate.selection import within_selection
from dbmcp.settings.options import Options
from tests.support.client import run

CONFIG = """
kind: source
name: open
conn: open.db
mode: full
---
kind: source
name: narrow
conn: narrow.db
mode: full
tools: [db_info, one]
---
kind: query
name: One
source: narrow
sql: SELECT 1 AS n
"""


def test_only_the_named_tools_are_listed_or_run(session):
    server = session("--demo", "--tools", " Run_Query, db_info", "--tools", "run_statement")
    assert list(server.tools()) == ["db_info", "run_query"]
    assert server.rows("SELECT 1") == [[1]]
    assert "describe_table" not in server.fails("invalid_argument", "describe_table", table="orders")["hint"]
    server.fails("refused", "run_statement", sql="DELETE FROM orders")
    assert "--tools names run_statement" in server.log


def test_no_hint_leads_to_a_tool_that_is_left_out(session):
    server = session("--demo", "--mode", "readwrite", "--tools", "run_query,search_schema")
    hints = {
        "SELECT * FROM xyzzy": "The tools are: search_schema, run_query.",
        "DELETE FROM orders": "The tools are: search_schema, run_query.",
        "SELECT no_such_function()": "Correct the statement.",
        "SELECT * FROM odrers": "Did you mean orders?",
    }
    assert {sql: server.call("run_query", sql=sql)["hint"] for sql in hints} == hints
    assert server.ok("search_schema", query="xyzzy")["message"] == "No table matches. Try other words."
    server = session("--demo", "--tools", "list_tables,run_query", "--max-bytes", 200)
    assert server.tools()["list_tables"].description == "List tables and views."
    assert server.ok("list_tables").keys() == {"tables", "truncated", "nextOffset"}
    assert server.call("run_query", sql=".tables")["hint"] == "list_tables shows the tables."


@pytest.mark.parametrize(
    "advice",
    ["Did you mean db_info?", 'Perhaps you meant the column "t.db_info".', "Count what you find; run_query can."],
)
def test_other_advice_stays(advice):
    assert within_selection(advice, Options(tools=(("run_query",),))) == advice


def test_core_has_the_saved_queries_and_a_source_narrows_it(session, tmp_path):
    (tmp_path / "c.yaml").write_text(CONFIG)
    server = session("--config", tmp_path / "c.yaml", env={"DBMCP_TOOLS": "core"})
    tools = server.tools()
    basic = {"db_info", "list_tables", "describe_table", "search_schema", "run_query", "run_statement"}
    assert set(tools) == basic | {"One"}
    assert tools["run_query"].input_schema["properties"]["source"]["enum"] == ["open"]
    assert server.ok("One")["rows"] == [{"n": 1}]
    server.fails("refused", "run_query", source="narrow", sql="SELECT 1")


def test_the_command_line_obeys_it():
    done = run("call", "run_query", "sql=SELECT 1", "--demo", "--tools", "db_info")
    assert json.loads(done.stdout)["message"] == "There is no tool run_query."


@pytest.mark.parametrize(
    ("tools", "said"), [("[run_qeury]", "Did you mean run_query"), ("[zzz]", "core, db_info"), ("", "tools is empty")]
)
def test_a_wrong_list_stops_the_start(tools, said, tmp_path):
    (tmp_path / "c.yaml").write_text(f"kind: source\nname: a\nconn: a.db\ntools: {tools}\n")
    done = run("--config", tmp_path / "c.yaml")
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr
