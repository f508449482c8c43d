"""What dbmcp knows of an MCP client, and which of its messages are valid calls of a tool."""

import secrets
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from mcp import types
from mcp.shared.inbound import InboundLadderRejection, classify_inbound_request
from pydantic import ValidationError

from dbmcp.server.running import RunningCall

PEER = "dbmcp.peer"  # The key of a session's client in the ASGI scope of an HTTP request.


class Peer:
    """The client of one stdio connection, one HTTP session, or one HTTP request that has no session."""

    def __init__(self, session: str = "") -> None:
        self.session = session
        self.version: object = None  # That of its handshake, once there was one.
        self.shows_forms = False
        self.calls: dict[object, tuple[str, RunningCall]] = {}  # With their ids as text, since 7 and "7" are one id.
        self._responses: dict[str, Future[dict[str, Any]]] = {}

    def introduce(self, initialize: Any) -> None:
        """Notes its handshake. The version that it asks for is granted, if it is a known one."""
        with suppress(LookupError, TypeError):
            self.version = initialize["params"]["protocolVersion"] or "unknown"
            self.shows_forms = _shows_forms(initialize["params"]["capabilities"])

    @contextmanager
    def asking(self) -> Iterator[tuple[str, Future[dict[str, Any]]]]:
        """An id for a request to the client, and its response."""
        request_id = secrets.token_hex(8)
        response = self._responses[request_id] = Future()
        try:
            yield request_id, response
        finally:
            del self._responses[request_id]

    def hear(self, message: dict[str, Any]) -> None:
        """Acts on a message that cancels a call or responds to dbmcp. The SDK passes over ids that it does not know."""
        method, params = message.get("method"), message.get("params")
        if method == "notifications/cancelled" and isinstance(params, dict):
            self.cancel(str(params.get("requestId")))
        elif method is None and (response := self._responses.get(str(message.get("id")))):
            with suppress(InvalidStateError):  # It has responded before.
                response.set_result(message)

    def cancel(self, request_id: str | None = None) -> None:
        """Cancels the call with this id, or all of them."""
        for own_id, call in self.calls.copy().values():
            if request_id in (None, own_id):
                call.cancel()


class ToolCall(NamedTuple):
    """A valid tools/call."""

    id: int | str
    params: types.CallToolRequestParams
    is_modern: bool
    shows_forms: bool  # Its client can ask a person.
    takes_links: bool  # Its protocol version is known to have resource links.


def legacy_call(request: dict[str, Any], peer: Peer, *, takes_links: bool = False) -> ToolCall | None:
    """Reads a call of the protocol versions up to 2025-11-25. None if it is not valid, for the SDK to say why."""
    return _read(request, is_modern=False, shows_forms=peer.shows_forms, takes_links=takes_links)


def modern_call(request: dict[str, Any], headers: Mapping[str, str] | None = None) -> ToolCall | None:
    """The same for 2026-07-28, in which each request tells of its client, and HTTP's headers must agree."""
    route = classify_inbound_request(request, headers=headers)
    if isinstance(route, InboundLadderRejection) or not isinstance(route.client_capabilities, dict):
        return None
    return _read(request, is_modern=True, shows_forms=_shows_forms(route.client_capabilities), takes_links=True)


def names_its_version(request: dict[str, Any]) -> bool:
    meta = (request.get("params") or {}).get("_meta")
    return isinstance(meta, dict) and types.PROTOCOL_VERSION_META_KEY in meta


def _read(request: dict[str, Any], *, is_modern: bool, shows_forms: bool, takes_links: bool) -> ToolCall | None:
    try:
        params = types.CallToolRequestParams.model_validate(request.get("params"), by_name=False)
    except ValidationError:
        return None
    return ToolCall(request["id"], params, is_modern, shows_forms, takes_links)


def _shows_forms(capabilities: object) -> bool:
    """A client that names no mode of elicitation is from before there were two."""
    modes = capabilities.get("elicitation") if isinstance(capabilities, dict) else None
    return isinstance(modes, dict) and (modes.get("form") is not None or modes.get("url") is None)
