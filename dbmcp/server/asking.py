"""What a call asks of its MCP client: to show progress, and to have a person approve a write."""

import asyncio
import hashlib
import secrets
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from dbmcp.errors import Refused
from dbmcp.gate.client import Client, Postponed, Question, declined
from dbmcp.server.quotas import Quota
from dbmcp.settings.model import Caller
from dbmcp.system import exact_json

Context = ServerRequestContext[Any, Any]

APPROVAL_SECONDS = 600
_MAX_PENDING_PER_CALLER = 100
_MAX_PENDING = 10_000
_KEY = "confirm"
_ASKS_FORMS = types.ClientCapabilities(elicitation=types.ElicitationCapability(form=types.FormElicitationCapability()))
# Accepting is the approval. The field is for clients that show no form without one.
_FORM = {"type": "object", "properties": {_KEY: {"type": "boolean", "title": "Run it", "default": True}}}


def is_modern(ctx: Context) -> bool:
    """Modern is the stateless protocol of 2026-07-28. Legacy is any version with a handshake, up to 2025-11-25."""
    return ctx.protocol_version in MODERN_PROTOCOL_VERSIONS


class AskLater(Postponed):
    """Ends a call with a question. A client of 2026-07-28 sends the call again, with the answer."""

    def __init__(self, result: types.InputRequiredResult) -> None:
        self.result = result


class _Pending(NamedTuple):
    call: bytes  # A digest.
    question: Question
    expires: float


class Approvals:
    """The questions that clients of 2026-07-28 have yet to answer. Each is good for one answer, to the same call."""

    def __init__(self) -> None:
        self._pending = Quota[str, _Pending](_MAX_PENDING_PER_CALLER, _MAX_PENDING)

    def add(self, caller: str, call: bytes, question: Question) -> str:
        """Gives the nonce that the client must send back with its answer."""
        nonce = secrets.token_urlsafe(24)
        # The text is not kept: it has been shown, and can be as long as the statement.
        pending = _Pending(call, replace(question, text=""), time.monotonic() + APPROVAL_SECONDS)
        self._pending.add(caller, nonce, pending)
        return nonce

    def take(self, caller: str, nonce: str, call: bytes) -> Question | None:
        """None if the nonce is unknown, was used, has expired, or belongs to another call."""
        pending = self._pending.pop(caller, nonce)
        return pending.question if pending and pending.call == call and time.monotonic() < pending.expires else None


class McpClient(Client):
    """The client of one call, in the protocol version that the call came in."""

    def __init__(self, ctx: Context, params: types.CallToolRequestParams, caller: Caller, approvals: Approvals) -> None:
        self._ctx = ctx
        self._params = params
        self._caller = caller
        self._approvals = approvals
        self._loop = asyncio.get_running_loop()
        self._reported: Future[None] | None = None
        if ctx.request:
            self.session = ctx.request.headers.get(MCP_SESSION_ID_HEADER, "")

    def progress(self, rows: int) -> None:
        report = self._ctx.session.report_progress(rows, message=f"{rows} rows")
        self._reported = asyncio.run_coroutine_threadsafe(report, self._loop)

    async def finish(self) -> None:
        """Waits for the last progress report to go out, as none may follow the result."""
        if self._reported:
            with suppress(Exception):
                await asyncio.wrap_future(self._reported)

    @property
    def _call(self) -> bytes:
        """Under another role or tenant, the same statement reaches other rows than the person was shown."""
        acting_as = [self._caller.role, dict(self._caller.settings)]
        text = exact_json.dumps([self._params.name, self._params.arguments, acting_as], sort_keys=True)
        return hashlib.sha256(text.encode()).digest()

    def can_ask(self) -> bool:
        session = self._ctx.session
        return session.check_client_capability(_ASKS_FORMS) and (is_modern(self._ctx) or session.can_send_request)

    def approval(self) -> Question | None:
        params = self._params
        if not self.can_ask():
            return super().approval()
        if params.request_state is None:
            return None
        question = self._approvals.take(self._caller.identity, params.request_state, self._call)
        if not question:
            raise Refused("That approval is for another call, was used before, or has expired.", "Send the call anew.")
        _require_yes((params.input_responses or {}).get(_KEY))
        return question

    async def ask(self, question: Question) -> None:
        if is_modern(self._ctx):
            form = types.ElicitRequestFormParams(message=question.text, requested_schema=_FORM)
            nonce = self._approvals.add(self._caller.identity, self._call, question)
            raise AskLater(
                types.InputRequiredResult(input_requests={_KEY: types.ElicitRequest(params=form)}, request_state=nonce)
            )
        try:
            async with asyncio.timeout(APPROVAL_SECONDS):
                answer = await self._ctx.session.elicit_form(
                    question.text, _FORM, related_request_id=self._ctx.request_id
                )
        except (MCPError, TimeoutError, ValueError):
            raise Refused(
                "The client gave no answer to the request for approval, so the call did not run.", "Send it again."
            ) from None
        _require_yes(answer)


def _require_yes(answer: object) -> None:
    if (
        not isinstance(answer, types.ElicitResult)
        or answer.action != "accept"
        or (answer.content or {}).get(_KEY, True) is not True
    ):
        raise declined()
