"""Finds out who sent an HTTP request, from its bearer token, and tells a client without one where to sign in."""

import asyncio
import hashlib
import hmac
import logging
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from dbmcp.server.denial import Denial
from dbmcp.server.expiry import EXPIRES, until_expiry
from dbmcp.server.setups import Setup, Setups
from dbmcp.settings.model import LOCAL_CALLER, Caller, Grant, Provider

if TYPE_CHECKING:
    from dbmcp.server.sign_in import SignIn

# Their keys in the ASGI scope.
_CALLER = "dbmcp.caller"
_SETUP = "dbmcp.setup"
_METADATA = "/.well-known/oauth-protected-resource"
_ERRORS = {401: "invalid_token", 403: "insufficient_scope", 503: "temporarily_unavailable"}
_UNQUOTABLE = re.compile(r'[^ -~]|["\\]')
_REQUIRED = "Authentication required"

log = logging.getLogger(__name__)


def caller_in(scope: Scope) -> Caller:
    caller: Caller = scope[_CALLER]
    return caller


def setup_in(scope: Scope) -> Setup:
    """The one by which the caller was admitted."""
    setup: Setup = scope[_SETUP]
    return setup


class Access:
    """Knows the configured tokens, and the identity provider if there is one."""

    def __init__(self, setups: Setups) -> None:
        self._setups = setups
        self._followed: Setup | None = None
        self._needs_token = True
        self._tokens: list[tuple[bytes, Caller]] = []
        self._provider: Provider | None = None
        self._sign_in: SignIn | None = None
        self._refreshing: asyncio.Task[None] | None = None

    def _follow(self, setup: Setup) -> None:
        settings = setup.dispatcher.settings
        assert settings.http
        self._needs_token = settings.http.needs_token
        self._tokens = [(_digest(token.secret), token.caller) for token in settings.http.tokens]
        self._follow_provider(settings.provider, settings.http.grants)
        self._followed = setup

    def _follow_provider(self, provider: Provider | None, grants: Sequence[Grant]) -> None:
        """The keys of an issuer that stays are not fetched again."""
        earlier, self._provider, self._sign_in = self._sign_in, provider, None
        keys = earlier.published if earlier and provider and earlier.provider.issuer == provider.issuer else None
        if self._refreshing and not keys:
            self._refreshing.cancel()
        if provider:
            from dbmcp.server.sign_in import SignIn

            self._sign_in = SignIn(provider, grants, keys)
            if not keys:
                self._refreshing = asyncio.create_task(self._sign_in.published.keep_current())

    async def _current(self) -> Setup:
        setup = await self._setups.awaited()
        if setup is not self._followed:
            self._follow(setup)
        return setup

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self._current()
        try:
            yield
        finally:
            if self._refreshing:
                self._refreshing.cancel()

    def guarding(self, app: ASGIApp) -> ASGIApp:
        return _Guarded(app, self)

    def guarding_again(self, app: ASGIApp) -> ASGIApp:
        """For when the body has come, which may be long after the token."""

        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            is_outdated = scope["method"] == "POST" and scope[_SETUP] is not self._setups.latest
            denial = await self.admit(scope) if is_outdated else None
            await (denial or app)(scope, receive, send)

        return guarded

    def admitted(self, scope: Scope) -> tuple[Setup, Caller]:
        return setup_in(scope), caller_in(scope)

    async def caller_now(self, headers: Sequence[tuple[bytes, bytes]]) -> Caller | None:
        """Whom the token of an earlier request stands for, if it still holds."""
        again: Scope = {"headers": headers}
        return None if await self.admit(again) else caller_in(again)

    async def admit(self, scope: Scope) -> Response | None:
        """Notes the caller and the setup in the scope, or gives the response that turns the request away."""
        scope[_SETUP] = await self._current()
        if not self._needs_token:
            scope[_CALLER] = LOCAL_CALLER
            return None
        scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not token:
            return self._response(Denial(401, _REQUIRED), has_token=False)
        try:
            caller, scope[EXPIRES] = await self._identify(token.strip())
        except Denial as denial:
            log.debug("A request got %d. %s", denial.status, denial.description)
            return self._response(denial, has_token=True)
        scope[_CALLER] = caller
        # The SDK lets only this identity use the sessions that it opens.
        scope["user"] = AuthenticatedUser(AccessToken(token="", client_id=caller.identity, scopes=[]))
        return None

    async def _identify(self, token: str) -> tuple[Caller, float | None]:
        """Compares digests, and all of them, so that the time tells neither a token's length nor its place."""
        given = _digest(token)
        if callers := [caller for digest, caller in self._tokens if hmac.compare_digest(digest, given)]:
            return callers[0], None
        if not self._sign_in:
            raise Denial(401, _REQUIRED)
        return await self._sign_in.caller_of(token, given)

    def _response(self, denial: Denial, *, has_token: bool) -> Response:
        body = {"error": _ERRORS[denial.status], "error_description": denial.description}
        if denial.status == 503:  # A challenge would send the person to sign in again, which cannot help.
            return JSONResponse(body, 503, {"Retry-After": "5"})
        fields = dict(body) if has_token else {}  # RFC 6750 names no error to a client that sent no token.
        if self._provider:
            url = urlsplit(self._provider.url)
            fields["resource_metadata"] = url._replace(path=_METADATA + url.path.rstrip("/")).geturl()
            if self._provider.scopes:
                fields["scope"] = " ".join(self._provider.scopes)
        challenge = ", ".join(f'{key}="{_UNQUOTABLE.sub("?", value)}"' for key, value in fields.items())
        return JSONResponse(body, denial.status, {"WWW-Authenticate": "Bearer " + (challenge or 'realm="mcp"')})

    def metadata_route(self) -> Route:
        """The protected resource metadata of RFC 9728, at each path where a client may look for it."""
        return Route(_METADATA + "{path:path}", self._metadata, methods=["GET"])

    async def _metadata(self, request: Request) -> Response:
        await self._current()
        provider, path = self._provider, request.path_params["path"].rstrip("/")
        if not provider or path not in ("", "/mcp", unquote(urlsplit(provider.url).path.rstrip("/"))):
            raise HTTPException(404)
        metadata = {
            "resource": provider.url,
            "authorization_servers": [provider.issuer],
            "bearer_methods_supported": ["header"],
            **({"scopes_supported": provider.scopes} if provider.scopes else {}),
        }
        return JSONResponse(metadata, headers={"Access-Control-Allow-Origin": "*"})


class _Guarded:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = await self._access.admit(scope) or self._app
        if scope["method"] == "GET" and scope.get(EXPIRES):
            await until_expiry(answer, scope, receive, send)
        else:
            await answer(scope, receive, send)


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="replace")).digest()
