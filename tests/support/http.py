"""dbmcp over HTTP, on loopback."""

import http.client
import json
import urllib.error
import urllib.request
from contextlib import asynccontextmanager, closing

import httpx2
from mcp.client.streamable_http import streamable_http_client

from tests.support.bare import message
from tests.support.client import environment, server_command
from tests.support.programs import Daemon, free_port

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Site:
    def __init__(self, folder, *arguments, env=None, port=None):
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        command = [*server_command(env), "--http", self.port, *arguments]
        health = self.url.replace("/mcp", "/healthz")
        self.daemon = Daemon(command, folder, lambda: _DIRECT.open(health).close(), env=environment(**env or {}))

    def close(self):
        self.daemon.kill()

    def post(self, method, params=None, **headers):
        """One JSON-RPC message with no handshake, as curl would send it. Gives the status and the body."""
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}}).encode()
        request = urllib.request.Request(
            self.url, body, {"Content-Type": "application/json", "Accept": "*/*", **headers}
        )
        try:
            with _DIRECT.open(request) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def get(self, path, **headers):
        return httpx2.get(f"http://127.0.0.1:{self.port}{path}", headers=headers, trust_env=False, timeout=120)

    def bare(self, token=None):
        return closing(BareHttp(self.port, token))

    @asynccontextmanager
    async def transport(self, token=None, before_request=(), auth=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        async with (
            httpx2.AsyncClient(
                headers=headers, auth=auth, timeout=120, trust_env=False, event_hooks={"request": list(before_request)}
            ) as client,
            streamable_http_client(self.url, http_client=client) as streams,
        ):
            yield streams


class BareHttp:
    """One connection that sends no header but those it is given, and so no Accept."""

    def __init__(self, port, token):
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
        self.headers = {"Content-Type": "application/json"}
        if token:
            self.headers["Authorization"] = f"Bearer {token}"

    def close(self):
        self._connection.close()

    def send(self, body, method="POST", **headers):
        text = body if isinstance(body, str | None) else json.dumps(body)
        self._connection.request(method, "/mcp", text and text.encode(), self.headers | headers)

    def start(self, body, method="POST", **headers):
        """Gives the response once its headers have come."""
        self.send(body, method, **headers)
        return self._connection.getresponse()

    def finish(self, body):
        """Sends the body of a request whose headers have gone before."""
        self._connection.send(body)
        return self._connection.getresponse()

    def post(self, body, **headers):
        """The status, and the JSON body or a list of the events."""
        response = self.start(body, **headers)
        if response.getheader("Content-Type", "").startswith("text/event-stream"):
            return response.status, list(events(response))
        text = response.read()
        return response.status, json.loads(text) if text.startswith((b"{", b"[")) else text

    def open_session(self, version="2025-06-18", **capabilities):
        """Later requests belong to it. Gives its header."""
        self.headers.pop("Mcp-Session-Id", None)
        client = {"name": "bare", "version": "1"}
        opening = message(0, "initialize", protocolVersion=version, capabilities=capabilities, clientInfo=client)
        response = self.start(opening)
        assert (response.status, "result" in response.read().decode()) == (200, True)
        session = {"Mcp-Session-Id": response.getheader("Mcp-Session-Id")}
        self.headers |= session
        return session


def events(response):
    return (json.loads(line[5:]) for line in response if line.startswith(b"data:"))
