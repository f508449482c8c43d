"""`dbmcp call`: one tool, for a person at a terminal or for a pipe."""

import asyncio
import json
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click
import orjson

from dbmcp.errors import InvalidArgument
from dbmcp.gate.client import Client, Question, declined
from dbmcp.server.dispatcher import Dispatcher
from dbmcp.server.reply import Reply
from dbmcp.server.running import reply_to
from dbmcp.settings.model import LOCAL_CALLER
from dbmcp.system.exact_json import WrittenNumber


class _Terminal(Client):
    def can_ask(self) -> bool:
        return sys.stdin.isatty()

    def approval(self) -> Question | None:
        return None if self.can_ask() else super().approval()

    async def ask(self, question: Question) -> None:
        # On a thread, so that a signal is acted on while the person thinks.
        with suppress(click.Abort):
            if await asyncio.to_thread(click.confirm, f"{printable(question.text)}\n\nRun it?", err=True):
                return
        raise declined()


async def call_tool(dispatcher: Dispatcher, name: str, pairs: Sequence[str]) -> Reply:
    """Runs a tool with the `key=value` arguments of the command line."""
    arguments = {}
    for number, pair in enumerate(pairs, 1):
        key, equals, value = pair.partition("=")
        arguments[key.strip()] = value
        if not equals or not key.strip():
            raise InvalidArgument(
                f"Argument {number} of the tool is not key=value.", 'Quote a value with spaces: sql="SELECT 1".'
            )
    reply = await reply_to(dispatcher, name, arguments, LOCAL_CALLER, _Terminal())
    return _with_saved_picture(reply) if reply.images else reply


def _with_saved_picture(reply: Reply) -> Reply:
    """A terminal shows no picture. One that the tool has not saved goes to the folder for temporary files."""
    answer = json.loads(reply.text)
    if "path" in answer:
        return reply
    with tempfile.NamedTemporaryFile(prefix="dbmcp-chart-", suffix=".png", delete=False) as file:
        file.write(reply.images[0].data)
    return Reply(orjson.dumps(answer | {"path": file.name}).decode())


def show(reply: Reply) -> None:
    """Prints JSON to a pipe, and a table to a terminal."""
    if not sys.stdout.isatty():
        click.echo(reply.text.encode())
    elif reply.is_error:
        click.echo(printable("{error}: {message}\n{hint}".format_map(json.loads(reply.text)).strip()), err=True)
    else:
        click.echo(printable("\n".join(_lines(json.loads(reply.text, parse_float=WrittenNumber)))))


def _lines(answer: dict[str, Any]) -> list[str]:
    headers: Any = "keys"
    if "rows" in answer and "columns" in answer:
        headers = [column["name"] for column in answer.pop("columns")]
        rows = [list(row.values()) if isinstance(row, dict) else row for row in answer.pop("rows")]
        answer = {"rows": rows, **answer}  # A terminal scrolls, so what is said of the rows comes after them.
    lines = []
    for key, value in answer.items():
        if key == "results":
            for result in value:
                lines += [*_lines(result), ""]
        else:
            lines += _field_lines(key, value, headers)
    return lines


def _field_lines(key: str, value: Any, headers: Any) -> list[str]:
    from tabulate import tabulate

    if key == "rows":
        return [tabulate([list(map(_cell, row)) for row in value], headers, disable_numparse=True)]
    if value and isinstance(value, list) and all(isinstance(item, dict) for item in value):
        rows = [{name: _cell(cell) for name, cell in item.items()} for item in value]
        return [f"{key}:", tabulate(rows, "keys", disable_numparse=True), ""]
    return [f"{key}: {_cell(value)}"]


def _cell(value: Any, nested: bool = False) -> str:
    if isinstance(value, WrittenNumber):
        return repr(value)
    if isinstance(value, list):
        return f"[{', '.join(_cell(item, True) for item in value)}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_cell(item, True)}" for key, item in value.items()) + "}"
    if isinstance(value, str) and not nested:
        return value
    return "NULL" if value is None and not nested else json.dumps(value, ensure_ascii=False)


def printable(text: str) -> str:
    """A value must not steer the terminal."""
    return "".join(each if each.isprintable() or each in "\n\t" else repr(each)[1:-1] for each in text)
