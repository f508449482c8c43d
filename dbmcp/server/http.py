"""MCP over Streamable HTTP."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from urllib.parse import urlsplit

import uvicorn
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from dbmcp.errors import InvalidArgument
from dbmcp.gate.audit import observing
from dbmcp.server.access import Access, caller_in
from dbmcp.server.app import App
from dbmcp.server.http_calls import HttpCalls
from dbmcp.server.metrics import Metrics
from dbmcp.server.posts import Posts
from dbmcp.server.sessions import Sessions
from dbmcp.server.setups import Setups
from dbmcp.settings.model import Http
from dbmcp.sources.call import has_calls, stop_all

_DRAIN_SECONDS = 3  # How long calls in flight get to finish at a stop.
_LAST_ANSWER_SECONDS = 0.5  # How long the answers of those that were stopped get to go out.
_POLL_SECONDS = 0.02
_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")

log = logging.getLogger(__name__)


async def serve_http(setups: Setups, http: Http, stop: asyncio.Event) -> None:
    """Serves until `stop` is set, and the calls in flight have ended."""
    access = Access(setups)
    app = App(setups, access)
    server = _Server(_site(app, access, setups, http), app, stop)
    listener = _listen(http)
    log.info("Serving MCP at http://%s:%d/mcp", _bracketed(http.host), listener.getsockname()[1])
    await server.serve([listener])


def _site(app: App, access: Access, setups: Setups, http: Http) -> ASGIApp:
    """A request to `/mcp` passes the token check, `Sessions`, `Posts`, `HttpCalls` and, if it is no call, the SDK."""
    dispatcher = setups.latest.dispatcher
    options, provider = dispatcher.settings.options, dispatcher.settings.provider
    public = [_bracketed(urlsplit(provider.url).hostname or "")] if provider else []
    security = _security(http, [*options.allowed_hosts, *public])
    manager = StreamableHTTPSessionManager(
        app.server,
        stateless=options.stateless,
        json_response=options.stateless,
        json_cancel_on_disconnect=options.stateless,
        session_idle_timeout=None,
        security_settings=security,
        max_request_body_size=2**63,  # `Posts` limits what the client really sent.
        max_sessions=None,  # The SDK would refuse everyone once one caller has used them up.
    )
    posts = Posts(access.guarding_again(HttpCalls(manager.handle_request, stateless=options.stateless)), security)
    sessions = Sessions(posts, caller_in, app.notifier)
    endpoint = access.guarding(posts if options.stateless else sessions)
    # Prometheus asks each replica by its address. Where a token is needed, any Host will do.
    metrics = Metrics(dispatcher, None if http.needs_token else security)

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        with observing(metrics.count):
            async with access.running(), manager.run():
                sweeping = asyncio.create_task(sessions.end_idle_ones())
                yield
                sweeping.cancel()

    routes = [
        Route("/mcp", endpoint),
        Route("/healthz", _health),
        Route("/metrics", access.guarding(metrics), methods=["GET"]),
        access.metadata_route(),
    ]
    router = Starlette(routes=routes, lifespan=lifespan)

    def site(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        is_message = scope.get("method") == "POST" and scope["path"] == "/mcp"
        return (endpoint if is_message else router)(scope, receive, send)

    return site


class _Server(uvicorn.Server):
    """uvicorn, with an end that takes the same time however many sessions and connections are open."""

    def __init__(self, site: ASGIApp, app: App, stop: asyncio.Event) -> None:
        self._site = site
        self._app = app
        self._stop = stop
        self._open_posts = 0
        config = uvicorn.Config(
            self._counting,
            interface="asgi3",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=75,
        )
        super().__init__(config)

    async def _counting(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST":
            await self._site(scope, receive, send)
            return
        self._open_posts += 1
        try:
            await self._site(scope, receive, send)
        finally:
            self._open_posts -= 1

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn's handler would cut every event stream at once, and with it the answer of a call in flight."""
        yield

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self._stop.is_set()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Sessions are not closed one by one: they end with the process."""
        for server in self.servers:
            server.close()
        for connection in list(self.server_state.connections):
            connection.shutdown()
        self._app.notifier.close()
        await self._drain(_DRAIN_SECONDS)
        await stop_all()
        await self._drain(_LAST_ANSWER_SECONDS)

    async def _drain(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._open_posts or has_calls():
                    await asyncio.sleep(_POLL_SECONDS)


def _listen(http: Http) -> socket.socket:
    try:
        listener = socket.create_server(
            (http.host, http.port), family=socket.AF_INET6 if ":" in http.host else socket.AF_INET
        )
    except OSError as error:
        raise InvalidArgument(
            f"--http: cannot listen on {http.host}:{http.port}: {error.strerror}.", "Choose another port."
        ) from None
    # Accepted sockets inherit this. Without it each answer waits 40 ms between its headers and its body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _security(http: Http, allowed_hosts: Sequence[str]) -> TransportSecuritySettings:
    own = [] if http.host in ("0.0.0.0", "::") else [_bracketed(http.host)]
    names = [*_LOOPBACK, *own, *(name.rpartition("://")[2].rstrip("/") for name in allowed_hosts)]
    hosts = [form for name in names for form in (name, f"{name}:*")]
    origins = [f"{scheme}://{host}" for scheme in ("http", "https") for host in hosts]
    return TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=origins)


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


async def _health(_: Request) -> JSONResponse:
    """It does not check the databases, as one that is down is no reason to restart dbmcp."""
    return JSONResponse({"status": "ok"})
