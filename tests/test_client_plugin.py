"""The plug-in for Claude Code and Codex, in examples/plugin."""

import json
import os
import re
import subprocess
import sysconfig

import pytest

from dbmcp import __version__
from dbmcp.server.tools import BUILT_IN
from tests.support.client import ROOT
from tests.support.programs import TOOLS, program

PLUGIN = ROOT / "examples/plugin"
PATH = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]


def read(name):
    return json.loads((PLUGIN / name).read_text())


@pytest.mark.parametrize("name", ["plugin.json", "marketplace.json"])
def test_claude_code_finds_it_valid(name, installed, tmp_path):
    with installed():
        claude = program("claude", TOOLS / "claude-code/node_modules/.bin")
    env = {"PATH": PATH, "HOME": str(tmp_path), "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    command = [claude, "plugin", "validate", "--strict", PLUGIN / ".claude-plugin" / name]
    done = subprocess.run(command, env=env, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.engines("sqlite")
def test_it_starts_as_claude_code_starts_it(shop, session):
    manifest = read(".claude-plugin/plugin.json")
    form, entry = manifest["userConfig"], manifest["mcpServers"]["dbmcp"]
    assert (manifest["version"], form["connection_string"]["sensitive"]) == (__version__, True)
    answers = {"${user_config.connection_string}": shop.conn, "${user_config.mode}": form["mode"]["default"]}
    env = {name: answers[value] for name, value in entry["env"].items()}
    server = session(command=[entry["command"], *entry["args"]], env=env | {"PATH": PATH})
    assert server.ok("run_query", sql="SELECT count(*) FROM note")["rows"] == [[5]]
    assert server.ok("db_info")["accessMode"] == "readonly"


def test_codex_runs_the_same_command_with_the_same_variables():
    manifest = read(".codex-plugin/plugin.json")
    codex = read(manifest["mcpServers"])["mcpServers"]["dbmcp"]
    claude = read(".claude-plugin/plugin.json")["mcpServers"]["dbmcp"]
    assert (codex["command"], codex["args"], codex["env_vars"]) == (claude["command"], claude["args"], [*claude["env"]])
    assert manifest["version"] == __version__


def test_the_skill_names_only_what_there_is():
    named = set(re.findall(r"`([a-z_]+)`", (PLUGIN / "skills/database/SKILL.md").read_text()))
    tools = {tool.name for tool in BUILT_IN}
    arguments = {argument.name for tool in BUILT_IN for argument in tool.arguments}
    assert named - tools - arguments <= {"truncated", "checks", "hint", "dbmcp"}
