"""Finds out who sent an HTTP request, from its bearer token, and tells a client without one where to sign in."""

import asyncio
import hashlib
import hmac
import logging
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import unquote, urlsplit

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from dbmcp.server.context import Context
from dbmcp.server.denial import Denial
from dbmcp.server.expiry import EXPIRES, until_expiry
from dbmcp.settings.model import LOCAL_CALLER, Caller, Http, Provider

_CALLER = "dbmcp.caller"  # Its key in the ASGI scope.
_METADATA = "/.well-known/oauth-protected-resource"
_ERRORS = {401: "invalid_token", 403: "insufficient_scope", 503: "temporarily_unavailable"}
_UNQUOTABLE = re.compile(r'[^ -~]|["\\]')
_REQUIRED = "Authentication required"

log = logging.getLogger(__name__)


def caller_in(scope: Scope) -> Caller:
    caller: Caller = scope[_CALLER]
    return caller


def caller_of(ctx: Context) -> Caller:
    assert ctx.request
    return caller_in(ctx.request.scope)


class Access:
    """Knows the configured tokens, and the identity provider if there is one."""

    def __init__(self, http: Http, provider: Provider | None) -> None:
        self.is_open = not http.tokens and not provider
        self._tokens = [(_digest(token.secret), token.caller) for token in http.tokens]
        self._provider = provider
        self._sign_in = None
        if provider:
            from dbmcp.server.sign_in import SignIn

            self._sign_in = SignIn(provider, http.grants)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        refreshing = self._sign_in and asyncio.create_task(self._sign_in.published.keep_current())
        try:
            yield
        finally:
            if refreshing:
                refreshing.cancel()

    def guarding(self, app: ASGIApp) -> ASGIApp:
        return _Guarded(app, self)

    async def admit(self, scope: Scope) -> Response | None:
        """Notes the caller in the scope, or gives the response that turns the request away."""
        if self.is_open:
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

    def metadata_routes(self) -> list[Route]:
        """The protected resource metadata of RFC 9728, at each path where a client may look for it."""
        if not (provider := self._provider):
            return []
        metadata = {
            "resource": provider.url,
            "authorization_servers": [provider.issuer],
            "bearer_methods_supported": ["header"],
            **({"scopes_supported": provider.scopes} if provider.scopes else {}),
        }
        response = JSONResponse(metadata, headers={"Access-Control-Allow-Origin": "*"})
        paths = {"", "/mcp", unquote(urlsplit(provider.url).path.rstrip("/"))}
        return [Route(_METADATA + path, response, methods=["GET"]) for path in sorted(paths)]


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
