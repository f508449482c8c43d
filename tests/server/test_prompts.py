"""The prompts and the instructions."""

import re
from contextlib import closing
from itertools import combinations

import pytest
from mcp import MCPError

from dbmcp.server.instructions import instructions
from dbmcp.server.prompts import PROMPTS, offered_prompts, prompt_text
from dbmcp.server.tools import BUILT_IN
from dbmcp.settings.model import LOCAL_CALLER
from tests.support.client import ERAS, eventually
from tests.support.http import Site

CONFIG = """
{kind: source, name: other, conn: other.db}
---
{kind: token, name: writer, token: secret-writer}
---
{kind: token, name: reader, token: secret-reader, mode: readonly, sources: [default]}
"""


def prompts(server):
    return [prompt.name for prompt in server.ask("list_prompts", cache_mode="bypass").prompts]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prompts")
    (folder / "c.yaml").write_text(CONFIG)
    with closing(Site(folder, "--demo", "--mode", "readwrite", "--config", folder / "c.yaml")) as started:
        yield started


@pytest.mark.parametrize("era", ERAS)
def test_each_caller_gets_their_own(site, session, era):
    reader, writer = (session(transport=site.transport(f"secret-{name}"), era=era) for name in ("reader", "writer"))
    assert reader.client.instructions.startswith("The database is SQLite, in readonly mode")
    assert not re.search("other|run_statement", reader.client.instructions)
    assert re.search(
        r"other \(SQLite, readwrite\).*search_schema.*run_query.*dry_run", writer.client.instructions, re.S
    )
    assert (prompts(reader), prompts(writer)) == (["explore", "answer", "tune"], [each.name for each in PROMPTS])
    (message,) = writer.ask("get_prompt", "fix_data", {"problem": " Order {7} is open. "}).messages
    assert re.search(r"dry_run.*approval.*expect_rows.*\nOrder \{7\} is open\.$", message.content.text, re.S)
    for name, arguments, said in (
        ("fix_data", {"problem": "x"}, "There is no prompt fix_data"),
        ("answer", {}, "needs the argument question"),
        ("tune", {"query": "x"}, "It takes: sql"),
    ):
        with pytest.raises(MCPError, match=said):
            reader.ask("get_prompt", name, arguments)


@pytest.mark.parametrize("era", ERAS)
def test_they_follow_the_list_of_tools_on_stdio(session, era):
    server = session("--demo", "--tools", "list_tables,run_query", era=era)
    assert server.client.instructions.splitlines()[1:] == [
        "Use list_tables for names; then run_query to read, with values in params.",
        "If an answer has checks, its numbers may be wrong: fix the query first.",
    ]
    assert prompts(server) == ["answer"]
    (message,) = server.ask("get_prompt", "answer", {"question": "How many?"}).messages
    assert "1. Call list_tables" in message.content.text


def test_they_lead_to_undo_and_to_the_tools_for_speed(session, tmp_path):
    server = session("--demo", "--mode", "readwrite", "--undo-dir", tmp_path)
    assert re.search("slow, use db_health; then advise_indexes.*undoId to undo", server.client.instructions, re.S)
    (message,) = server.ask("get_prompt", "fix_data", {"problem": "x"}).messages
    assert re.search(r"1\. Call search_schema.*\n2\. Call describe_table(?s:.*)undoId", message.content.text)


def test_they_follow_a_connection(session, tmp_path):
    (tmp_path / "a.db").touch()
    server = session()
    assert "call connect first" in server.client.instructions
    assert "fix_data" in prompts(server)
    server.ok("connect", connection_string=str(tmp_path / "a.db"))
    eventually(lambda: "prompts/list_changed" in str(server.notifications))
    assert "fix_data" not in prompts(server)


def test_no_text_names_a_tool_that_is_not_offered():
    every = {tool.name for tool in BUILT_IN}
    words = {"find", "count"}  # These are plain English too.
    for left_out in combinations(every, 2):
        offered = every.difference(left_out)
        texts = [prompt_text(prompt, {prompt.argument: "x"}, offered) for prompt in offered_prompts(offered)]
        named = set(re.findall(r"\w+", " ".join([*texts, instructions((), LOCAL_CALLER, offered)])))
        assert named & set(left_out) <= words
