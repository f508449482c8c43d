"""The SDK's MCP client, made synchronous, on the real executable."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

ROOT = Path(__file__).parents[2]
IS_WINDOWS = sys.platform == "win32"
DBMCP = [str(Path(sys.executable).with_name("dbmcp.exe"))] if IS_WINDOWS else [sys.executable, "-m", "dbmcp"]
SERVER = DBMCP  # For a test that leaves the process itself alone. quick.py puts a faster start here.
ERAS = ("legacy", "auto")  # The client's modes: `legacy` speaks 2025-11-25, and `auto` negotiates 2026-07-28.


def environment(**extra):
    return {name: value for name, value in os.environ.items() if not name.startswith("DBMCP_")} | extra


def server_command(env):
    """A variable for the interpreter or for a C library takes effect only in a new process."""
    is_read_early = any(name.startswith(("PYTHON", "LD_", "LC_", "LANG", "TZ")) for name in env or ())
    return DBMCP if is_read_early else SERVER


def run(*arguments, env=None, cwd=None):
    """Runs the executable to its end."""
    command = [*server_command(env), *map(str, arguments)]
    return subprocess.run(
        command, env=environment(**env or {}), cwd=cwd, capture_output=True, encoding="utf-8", input="", timeout=120
    )


def eventually(condition, seconds=20):
    """Waits for something that must happen. The bound is there to end a failing test, and measures nothing."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


class Session:
    """A client of a server that is started with `arguments`, or of one that `transport` reaches."""

    def __init__(self, *arguments, env=None, era="legacy", command=None, transport=None, **client_options):
        self._stack = ExitStack()
        self._log = self._stack.enter_context(tempfile.TemporaryFile("a+", encoding="utf-8"))  # noqa: SIM115
        self.portal = self._stack.enter_context(start_blocking_portal())
        self.notifications = []
        command = command or server_command(env)
        child = StdioServerParameters(
            command=str(command[0]), args=[*command[1:], *map(str, arguments)], env=environment(**env or {})
        )
        client = Client(
            transport or stdio_client(child, self._log), mode=era, message_handler=self._note, **client_options
        )
        try:
            self.client = self.enter(client)
        except BaseException as error:
            error.add_note(self.log)
            self.close()
            raise

    async def _note(self, message):
        self.notifications.append(message)

    def enter(self, manager):
        return self._stack.enter_context(self.portal.wrap_async_context_manager(manager))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._stack.close()

    @property
    def log(self):
        self._log.seek(0)
        return self._log.read()

    def ask(self, method, *arguments, **options):
        """Calls any method of the SDK's client."""
        return self.portal.call(partial(getattr(self.client, method), *arguments, **options))

    def text(self, tool, /, **arguments):
        (block,) = self.ask("call_tool", tool, arguments).content
        return block.text

    def call(self, tool, /, **arguments):
        result = self.ask("call_tool", tool, arguments)
        (block,) = result.content
        answer = json.loads(block.text)
        assert bool(result.is_error) == ("error" in answer)
        return answer

    def ok(self, tool, /, **arguments):
        answer = self.call(tool, **arguments)
        assert "error" not in answer, f"{answer} for {str(arguments)[:500]}\n{self.log[-1000:]}"
        return answer

    def fails(self, code, tool, /, **arguments):
        answer = self.call(tool, **arguments)
        assert answer.get("error") == code, f"{str(answer)[:500]} for {str(arguments)[:500]}\n{self.log[-1000:]}"
        assert answer["message"]
        return answer

    def rows(self, sql, **params):
        return self.ok("run_query", sql=sql, format="compact", params=params)["rows"]

    def tools(self):
        return {tool.name: tool for tool in self.ask("list_tools", cache_mode="bypass").tools}

    def content(self, uri):
        (content,) = self.ask("read_resource", uri, cache_mode="bypass").contents
        return content

    def read(self, uri):
        return json.loads(self.content(uri).text)

    def pages(self):
        pages = [self.ask("list_resources", cache_mode="bypass")]
        while pages[-1].next_cursor:
            pages.append(self.ask("list_resources", cursor=pages[-1].next_cursor, cache_mode="bypass"))
        return [page.resources for page in pages]

    def resources(self):
        return {resource.uri: resource for page in self.pages() for resource in page}


def folded(answer):
    """An answer in lower case, as some engines store unquoted names in upper case."""
    return json.loads(json.dumps(answer).lower())
