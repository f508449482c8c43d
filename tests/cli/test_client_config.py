"""client-config carries each option of the table over, and no secret."""

import json
import re
import tomllib

import pytest

from dbmcp.cli.clients import print_entry
from dbmcp.cli.main import _layers, dbmcp
from dbmcp.cli.merge import merged
from dbmcp.errors import InvalidArgument
from dbmcp.settings.option_kinds import Choice, File, JsonObject, NameOrFolder, Names, Number, SomeOf, Switch
from dbmcp.settings.options import OPTIONS
from tests.support.client import ROOT, run

TEXTS = {"conn": "postgresql://ada@db/shop", "conn_env": "SHOP", "password_command": "vault read 'a b'"}


def example(option):
    match option.kind:
        case Switch():
            return []
        case Number():
            return [str(option.kind.least)]
        case Choice():
            return [list(option.kind.choices)[-1]]
        case File():
            return ["a.yaml"]
        case SomeOf():
            return [", ".join(option.kind.choices[:2])]
        case JsonObject():
            return ['{"name": "a b"}']
        case Names():
            return ["a.b, c.d"]
        case NameOrFolder():
            return ["owner/name"]
    return [TEXTS.get(option.name, "text")]


def given(arguments):
    return merged(_layers(dbmcp.make_context("dbmcp", list(arguments))))


def meaning(arguments):
    return {name: OPTIONS[name].kind.value(value, name) for name, value in given(arguments).items()}


@pytest.fixture
def entry(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.yaml").write_text("kind: server")
    for name in ("a.b", "c.d", "elsewhere"):
        (tmp_path / name).mkdir()

    def printed(*arguments):
        print_entry("claude-code", given(arguments))
        output = capsys.readouterr()
        assert "hunter2" not in output.out + output.err
        return json.loads(output.out)["mcpServers"]["dbmcp"]

    return printed


@pytest.mark.parametrize("option", OPTIONS.values(), ids=OPTIONS)
def test_an_option_means_the_same_from_another_folder(option, entry, monkeypatch):
    arguments = [option.flag, *example(option)]
    if option.page == "http":
        with pytest.raises(InvalidArgument, match="stdio"):
            entry(*arguments)
        return
    if isinstance(option.kind, JsonObject):  # It may hold a secret.
        assert entry(*arguments)["env"] == {"DBMCP_CONNECT_ARGS": "${DBMCP_CONNECT_ARGS}"}
        return
    expected, printed = {"format": "compact"} | meaning(arguments), entry(*arguments)["args"]
    monkeypatch.chdir("elsewhere")
    assert meaning(printed) == expected


@pytest.mark.parametrize(
    "command",
    [
        "echo hunter2",
        "python -c \"print('hunter2')\"",
        "env VAULT_TOKEN=hunter2 vault read db",
        "vault read -client-token hunter2 db",
        "curl -H 'Authorization: Bearer hunter2' https://vault",
        "curl -u ada:hunter2 https://vault",
        "curl https://ada:hunter2@vault",
        "fetch hunter2AbCdEfGhIjKlMnOpQr",
    ],
)
def test_a_command_that_may_hold_a_secret_goes_by_its_variable(command, entry):
    assert entry("--password-command", command)["env"] == {"DBMCP_PASSWORD_COMMAND": "${DBMCP_PASSWORD_COMMAND}"}


def test_the_manuals_commands_are_carried_as_they_are(entry):
    commands = re.findall(r'--password-command "(.*)"', (ROOT / "docs/reaching.md").read_text())
    assert len(commands) > 3
    for command in commands:
        assert command in entry("--password-command", command)["args"]


def test_paths_within_a_text_are_made_whole(entry, tmp_path):
    (tmp_path / "get.py").touch()
    arguments = entry("--password-command", "python get.py shop", "--embeddings", "a.b")["args"]
    assert {f"python {tmp_path}/get.py shop", str(tmp_path / "a.b")} <= set(arguments)


def test_a_password_for_the_bastion_is_refused(entry):
    with pytest.raises(InvalidArgument, match="no password"):
        entry("--ssh", "ada:hunter2@bastion")


def test_a_client_that_filters_the_environment_is_told_what_the_entry_relies_on(tmp_path):
    env = {"PGSSLMODE": "verify-full", "VAULT_ADDR": "https://vault", "TNS_ADMIN": "/etc", "FIELD": "a", "OTHER": "b"}

    def codex(*arguments):
        return tomllib.loads(run("client-config", "codex", *arguments, env=env).stdout)["mcp_servers"]["dbmcp"]

    conn = ("--conn", TEXTS["conn"])
    entry = codex(*conn, "--ssh", "bastion", "--password-command", "sh -c 'vault read $FIELD'", "--timeout", 120_000)
    assert set(entry["env_vars"]) & {*env, "SSH_AUTH_SOCK"} == {"PGSSLMODE", "VAULT_ADDR", "FIELD", "SSH_AUTH_SOCK"}
    assert (entry["startup_timeout_sec"], entry["tool_timeout_sec"]) == (60, 130)
    assert codex("--demo").keys() == {"command", "args", "startup_timeout_sec"}

    (tmp_path / "c.yaml").write_text("kind: source\nname: a\nconn: ${A}\nssh: bastion")
    assert {"A", "PGSSLMODE", "SSH_AUTH_SOCK"} <= set(codex("--config", tmp_path / "c.yaml")["env_vars"])
    desktop = json.loads(run("client-config", "claude-desktop", *conn, env=env).stdout)["mcpServers"]["dbmcp"]
    assert desktop["env"]["PGSSLMODE"] == "${PGSSLMODE}"
