"""`dbmcp client-config`: an entry to paste into a client's settings."""

import json
import os
import shutil
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, urlencode

import click

from dbmcp.cli.carrying import carried
from dbmcp.cli.inherited import inherited_variables
from dbmcp.errors import InvalidArgument
from dbmcp.settings.option_kinds import Folders
from dbmcp.settings.options import OPTIONS, flag

if TYPE_CHECKING:
    from dbmcp.engine.driver import Driver

SECRET_VARIABLE = "DATABASE_URL"
_START_SECONDS = 60  # Codex otherwise waits 10 for a start, and 60 for a call.
_CALL_SECONDS = 60


class _Client(NamedTuple):
    file: str
    reference: str = "${{{}}}"  # How its settings name a variable of the environment.
    key: str = "mcpServers"
    passes_all_variables: bool = True


CLIENTS = {
    "claude-desktop": _Client("claude_desktop_config.json", passes_all_variables=False),
    "claude-code": _Client(".mcp.json"),
    "cursor": _Client(".cursor/mcp.json", "${{env:{}}}"),
    "vscode": _Client(".vscode/mcp.json", "${{env:{}}}", "servers"),
    "codex": _Client("~/.codex/config.toml", passes_all_variables=False),
    "gemini": _Client(".gemini/settings.json", passes_all_variables=False),
}


def print_entry(name: str, given: Mapping[str, Any]) -> None:
    """Prints the entry that starts dbmcp with the given options. A secret is replaced by a variable."""
    if any(OPTIONS[each].page == "http" and value for each, value in given.items()):
        raise _only_stdio()
    options, withheld = carried(_without_secret({"format": "compact", **given}))
    variables = _named_variables(options) + withheld
    documents = _config_documents(options["config"]) if "config" in options else []
    variables += _config_variables(documents)
    in_effect = [given, *map(_as_options, documents)]
    variables += _passed_variables(name, given, in_effect)
    variables = list(dict.fromkeys(variables))
    command_line = _command() + _arguments(options)
    if name == "codex":
        text = _codex_entry(command_line, variables, in_effect)
    else:
        text = _json_entry(name, command_line, variables)
    click.echo(text.encode())
    _print_next_steps(name, variables, withheld)


def _named_variables(options: Mapping[str, Any]) -> list[str]:
    named = {name: options[name].strip() for name in ("conn_env", "mask_key_env") if name in options}
    for name, variable in named.items():
        if not variable.isidentifier():
            raise InvalidArgument(f"{flag(name)} takes the name of a variable, and not its value.")
    return list(named.values())


def _passed_variables(name: str, given: Mapping[str, Any], in_effect: Sequence[Mapping[str, Any]]) -> list[str]:
    """The variables of this environment that the server needs, and that the client must be told to pass on."""
    variables: list[str] = []
    if not CLIENTS[name].passes_all_variables:
        drivers = _possible_drivers(given)
        for each in in_effect:
            variables += inherited_variables(each, drivers)
    if name == "codex" and any(each.get("ssh") for each in in_effect):
        variables.append("SSH_AUTH_SOCK")  # Codex passes over one that is not set, so an agent may come later.
    return variables


def _codex_entry(command_line: Sequence[str], variables: list[str], in_effect: Sequence[Mapping[str, Any]]) -> str:
    command, *arguments = command_line
    keys: dict[str, Any] = {"command": command, "args": arguments}
    if variables:
        keys["env_vars"] = variables
    keys |= _codex_timeouts(in_effect)
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items()]
    return "\n".join(["[mcp_servers.dbmcp]", *lines])


def _json_entry(name: str, command_line: Sequence[str], variables: Sequence[str]) -> str:
    client = CLIENTS[name]
    command, *arguments = command_line
    entry: dict[str, Any] = {"type": "stdio"} if name == "vscode" else {}
    entry |= {"command": command, "args": arguments}
    if variables:
        entry["env"] = {each: client.reference.format(each) for each in variables}
    return json.dumps({client.key: {"dbmcp": entry}}, indent=2, ensure_ascii=False)


def _print_next_steps(name: str, variables: Sequence[str], withheld: Sequence[str]) -> None:
    click.echo(f"Add this to {CLIENTS[name].file}.", err=True)
    for variable in withheld:
        click.echo(f"An option may hold a secret, so it is read from the variable {variable}.", err=True)
    if variables and name == "claude-desktop":
        click.echo("Claude Desktop fills in no variables: replace each ${...} with its value.", err=True)
    elif variables:
        click.echo(f"Set {', '.join(variables)} in the environment that the client starts in.", err=True)


def _codex_timeouts(in_effect: Sequence[Mapping[str, Any]]) -> dict[str, int]:
    """A call that the client gives up before dbmcp does would lose its answer, also that of a write."""
    timeouts = {"startup_timeout_sec": _START_SECONDS}
    written = [str(each.get("timeout")).strip() for each in in_effect]
    seconds = max((int(each) for each in written if each.isdecimal()), default=0) // 1000 + 10
    if seconds > _CALL_SECONDS:
        timeouts["tool_timeout_sec"] = seconds
    return timeouts


def _possible_drivers(given: Mapping[str, Any]) -> Sequence[type["Driver"]]:
    """All of them, unless the only connection string is at hand."""
    from dbmcp.sources.registry import driver_classes, driver_for, target_for

    if "config" in given:
        return driver_classes()
    if "conn" in given:
        return [type(driver_for(target_for(given["conn"]), trusted=True))]
    return [] if given.get("demo") else driver_classes()


def _without_secret(options: dict[str, Any]) -> dict[str, Any]:
    if "conn" not in options:
        return options
    from dbmcp.sources.registry import driver_for, target_for

    target = target_for(options["conn"])
    driver = driver_for(target, trusted=True)
    if driver.file and not any(target.secrets()):  # The client starts the server in a folder of its own choice.
        conn = replace(target, database=str(driver.file)).redacted([*map(str.lower, target.options)])
        query = urlencode(target.options, quote_via=quote) if target.form == "path" else ""
        return options | {"conn": f"{conn}?{query}" if query else conn}
    # An option that the driver does not know to be safe may hold a secret.
    if not any(driver.target.secrets()) and driver.safe_options >= set(map(str.lower, target.options)):
        return options
    return {"conn_env": SECRET_VARIABLE} | {name: value for name, value in options.items() if name != "conn"}


def _only_stdio() -> InvalidArgument:
    return InvalidArgument(
        "client-config prints an entry for stdio.", "For HTTP, give the client the URL that ends in /mcp."
    )


def _config_documents(file: Path) -> list[dict[str, Any]]:
    from dbmcp.settings.yaml_documents import read_documents

    return [each.values for each in read_documents(file, fill=False) if isinstance(each.values, dict)]


def _as_options(document: Mapping[str, Any]) -> dict[str, Any]:
    names = {option.config_key.lower(): name for name, option in OPTIONS.items()}
    return {names[key.lower()]: str(value) for key, value in document.items() if key.lower() in names and value}


def _config_variables(documents: Sequence[Mapping[str, Any]]) -> list[str]:
    """The variables that a config file uses.

    One with a default counts only if it is set, because a client would pass an unset one as the text `${NAME}`.
    """
    if not documents:
        return []
    from dbmcp.settings.yaml_documents import VARIABLE

    keys = {key.lower(): value for document in documents for key, value in document.items()}
    if keys.get("http"):
        raise _only_stdio()
    names = []
    for found in VARIABLE.finditer(json.dumps(documents)):
        name, default = found.group(2, 3)
        if name and (default is None or os.environ.get(name)):
            names.append(name)
    if keys.get("connenv"):
        names.append(str(keys["connenv"]))
    return list(dict.fromkeys(names))


def _command() -> list[str]:
    script = shutil.which("dbmcp", path=sysconfig.get_path("scripts"))
    return [script] if script else [sys.executable, "-m", "dbmcp"]


def _arguments(options: Mapping[str, Any]) -> list[str]:
    arguments = []
    for name in (name for name in OPTIONS if options.get(name, False) is not False):
        value = options[name]
        if isinstance(OPTIONS[name].kind, Folders):
            value = tuple(map(str, Folders.within(Path.cwd(), value)))
        text = (
            ",".join(value) if isinstance(value, tuple) else str(value.absolute() if isinstance(value, Path) else value)
        )
        arguments += [flag(name)] if value is True else [flag(name), text.strip()]
    return arguments
