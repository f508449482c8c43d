"""dbmcp, DBHub and MCP Toolbox on one database, each through an interface, behind the same two methods."""

import json
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import httptools

from benchmarks.harness import NODE
from tests.support.bare import BareClient, tool_call
from tests.support.client import DBMCP, environment
from tests.support.programs import TOOLS, Daemon, free_port

PEERS = ("Toolbox", "DBHub")
PEER_TOOL = "execute_sql"


class Program(NamedTuple):
    command: Sequence[object]
    stdio: Sequence[str]  # The arguments for each interface. Those for HTTP are followed by a port.
    http: Sequence[str]
    env: Mapping[str, str]


def dbmcp_program(conn: str, folder: Path, options: Sequence[str] = ()) -> Program:
    """The limits are raised, as the peers have none."""
    limits = ["--max-rows", 1000, "--max-bytes", 1_000_000]
    command = [*DBMCP, "--conn", conn, "--mode", "readwrite", "--export-dir", folder / "exports", *limits]
    return Program(
        [*command, *(each.format(folder=folder, conn=conn) for each in options)], [], ["--stateless", "--http"], {}
    )


def peer_program(name: str, engine: str, conn: str) -> Program:
    return _toolbox(conn) if name == "Toolbox" else _dbhub(engine, conn)


def _toolbox(conn: str) -> Program:
    url = urlsplit(conn)
    kind = {"postgresql": "postgres", "mysql": "mysql", "": "sqlite"}[url.scheme]
    login = {"HOST": url.hostname, "PORT": url.port, "USER": url.username, "PASSWORD": url.password}
    login["DATABASE"] = url.path.lstrip("/") if url.scheme else conn
    # Not its launcher, which would take the signal that stops it, and whose processor time says nothing.
    (server,) = (TOOLS / "toolbox" / "lib").glob("*/site-packages/toolbox_server/bin/toolbox")
    server.chmod(0o755)
    command = [server, "--prebuilt", kind, "--disable-version-check", "--log-level", "error"]
    return Program(command, ["--stdio"], ["--port"], {f"{kind.upper()}_{key}": str(login[key]) for key in login})


def _dbhub(engine: str, conn: str) -> Program:
    dsn = f"sqlite://{conn}" if engine == "sqlite" else f"{engine}://{conn.partition('://')[2]}?sslmode=disable"
    command = [NODE, TOOLS / "dbhub" / "node_modules" / ".bin" / "dbhub", "--dsn", dsn]
    return Program(command, ["--transport", "stdio"], ["--transport", "http", "--port"], {"DBHUB_HOST": "127.0.0.1"})


def text_of(response: dict) -> str:
    """The first block of an answer. A failure is raised, so that none is timed."""
    result = response.get("result")
    if not result or result.get("isError"):
        raise RuntimeError(response)
    return result["content"][0]["text"] if result["content"] else ""


def cpu_seconds(pid: int) -> float:
    """Of all the threads of a process, by the clock that Linux keeps for it."""
    return time.clock_gettime(~pid << 3 | 2)


class Stdio:
    def __init__(self, program: Program) -> None:
        self._client = BareClient([*program.command, *program.stdio], environment(**program.env))
        self.pid = self._client.process.pid

    def call(self, tool: str, arguments: Mapping[str, object]) -> str:
        return text_of(self._client.receive(self._client.start(tool, **arguments)))

    def close(self) -> None:
        self._client.__exit__()


class HttpConnection:
    """It does little, so as to leave the processor to the servers."""

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._head = (
            b"POST /mcp HTTP/1.1\r\nHost: 127.0.0.1:%d\r\nContent-Type: application/json\r\n"
            b"Accept: application/json, text/event-stream\r\nMCP-Protocol-Version: 2025-06-18\r\n" % port
        )
        self._parser = httptools.HttpResponseParser(self)

    def send(self, tool: str, arguments: Mapping[str, object]) -> None:
        self._body, self._is_whole = b"", False
        body = json.dumps(tool_call(1, tool, **arguments)).encode()
        self.socket.sendall(b"%bContent-Length: %d\r\n\r\n%b" % (self._head, len(body), body))

    def receive(self) -> str | None:
        """Reads once. Gives the answer if it is whole."""
        data = self.socket.recv(1 << 18)
        if not data:
            raise ConnectionError("The server has closed the connection.")
        self._parser.feed_data(data)
        return text_of(json.loads(self._body[self._body.index(b"{") :])) if self._is_whole else None

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        self._is_whole = True

    def close(self) -> None:
        self.socket.close()


class Http:
    def __init__(self, program: Program) -> None:
        self.port = free_port()
        self._folder = tempfile.TemporaryDirectory()
        self._daemon = Daemon(
            [*program.command, *program.http, self.port],
            Path(self._folder.name),
            lambda: HttpConnection(self.port).close(),
            env=environment(**program.env),
        )
        self.pid = self._daemon.process.pid
        self._connection: HttpConnection | None = None
        self._used_at = 0.0

    def call(self, tool: str, arguments: Mapping[str, object]) -> str:
        if time.monotonic() - self._used_at > 3:  # Node closes a connection after five idle seconds.
            self._connection = HttpConnection(self.port)
        self._connection.send(tool, arguments)
        while (text := self._connection.receive()) is None:
            continue
        self._used_at = time.monotonic()
        return text

    def close(self) -> None:
        self._daemon.kill()
        self._folder.cleanup()


class Command:
    """`dbmcp call`, which is a process for each call."""

    pid = None

    def __init__(self, program: Program) -> None:
        self._options = [str(each) for each in program.command[len(DBMCP) :]]

    def call(self, tool: str, arguments: Mapping[str, object]) -> str:
        pairs = [f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in arguments.items()]
        command = [*DBMCP, "call", *self._options, tool, *pairs]
        return subprocess.run(command, env=environment(), capture_output=True, text=True, check=True).stdout

    def close(self) -> None:
        pass


Contender = Stdio | Http | Command
INTERFACES = {"stdio": Stdio, "http": Http, "call": Command}


@contextmanager
def serving(program: Program, interface: str) -> Iterator[Contender]:
    with closing(INTERFACES[interface](program)) as contender:
        yield contender
