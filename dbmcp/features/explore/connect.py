"""connect: opens the database that a model names, on a server that was started with none."""

import re
from collections.abc import Mapping
from typing import Any

from dbmcp.connstring.pairs import split_pairs, with_fields
from dbmcp.connstring.read import MAX_LENGTH
from dbmcp.connstring.target import Target, port_number
from dbmcp.engine.driver import Driver
from dbmcp.errors import InvalidArgument, Refused
from dbmcp.gate.arguments import Argument
from dbmcp.gate.client import NeedsApproval, Question
from dbmcp.gate.request import Answer, Request
from dbmcp.gate.tool import Tool
from dbmcp.settings.model import Settings
from dbmcp.settings.modes import MODES, Mode
from dbmcp.sources.registry import target_for
from dbmcp.sources.source import Source
from dbmcp.sources.sources import Sources


def _source(arguments: Mapping[str, Any], sources: Sources, settings: Settings) -> Source:
    mode = MODES[arguments["mode"]] if arguments["mode"] else Mode.READONLY
    ceiling = settings.options.mode
    if ceiling and mode > ceiling:
        raise Refused(
            f"The server was started with --mode {ceiling}, so {mode} is refused.",
            f"Connect in {ceiling} mode, or start the server with --mode {mode}.",
        )
    return sources.for_model(_target(arguments), mode)


def _target(arguments: Mapping[str, Any]) -> Target:
    text = {name: value or "" for name, value in arguments.items()}
    if text["connection_string"].strip():
        return target_for(text["connection_string"])
    if not text["driver_id"].strip():
        raise InvalidArgument("connect needs connection_string, or driver_id and the fields that go with it.")
    if any(len(value) > MAX_LENGTH or "\0" in value for value in text.values()):
        raise InvalidArgument(f"A field is over {MAX_LENGTH} characters long, or holds a NUL character.")
    host, port = text["server"].strip(), ""
    if found := re.fullmatch(r"\[?([^:\[\]]+|(?<=\[).+(?=\]))\]?:([0-9]+)", host):
        host, port = found.groups()
    options, doubtful_key = split_pairs(text["options"])
    target = Target(
        "firedac",
        text["driver_id"].strip().lower(),
        host,
        port_number(port),
        text["database"].strip(),
        text["user"].strip(),
        text["password"],
        doubtful_key=doubtful_key,
    )
    return with_fields(target, options)


def _require_approval(request: Request) -> None:
    """Comes before the connection is opened, as full mode creates a database that is missing."""
    request.approved = request.approved or request.client.approval()
    if not request.approved:
        rights = "change its rows" if request.mode is Mode.READWRITE else "change or drop anything in it"
        text = f"Connect to {request.source.label} in {request.mode} mode? The assistant could then {rights}."
        raise NeedsApproval(Question(text, None))


def connect(request: Request) -> Answer:
    if request.source.is_confined and request.mode > Mode.READONLY and request.client.can_ask():
        _require_approval(request)
    request.catalog()  # Proves the login, and reports policy entries that match nothing.
    return {"connected": True, "driverId": request.source.driver.id, "accessMode": str(request.mode)}


TOOL = Tool(
    "connect",
    "Connect to a database, by connection_string or by the separate fields. Call it first, or again to switch.",
    [
        Argument("connection_string", "string", "A URL such as postgresql://user:pw@host/db, or a file's path"),
        Argument("driver_id", "string", "SQLite, PG, MySQL, MSSQL, Ora, FB, ODBC, DuckDB or MongoDB"),
        Argument("server", "string", "host or host:port"),
        Argument("database", "string"),
        Argument("user", "string", "Empty for the operating system's login"),
        Argument("password", "string"),
        Argument("options", "string", "Key=Value;..."),
        Argument("mode", "string", "Default readonly", choices=tuple(MODES)),
    ],
    connect,
    serves=Driver,
    changes="connection",
    is_enabled=lambda settings, caller: settings.is_deferred,
    opens_source=_source,
)
