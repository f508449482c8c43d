"""What a call asks of its MCP client: to show progress, and to have a person approve a write."""

import asyncio
import hashlib
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from mcp import types

from dbmcp.errors import Refused
from dbmcp.gate.client import Client, Postponed, Question, declined
from dbmcp.server.encoding import input_required, notification, request
from dbmcp.server.peers import Peer, ToolCall
from dbmcp.server.quotas import Quota
from dbmcp.settings.model import Caller
from dbmcp.system import exact_json

APPROVAL_SECONDS = 600
_MAX_PENDING_PER_CALLER = 100
_MAX_PENDING = 10_000
_KEY = "confirm"
# Accepting is the approval. The field is for clients that show no form without one.
_FORM = {"type": "object", "properties": {_KEY: {"type": "boolean", "title": "Run it", "default": True}}}
_ELICIT = "elicitation/create"


class AskLater(Postponed):
    """Ends a call with a question. A client of 2026-07-28 sends the call again, with the answer."""

    def __init__(self, result: dict[str, Any]) -> None:
        self.result = result


class _Pending(NamedTuple):
    call: bytes  # A digest.
    question: Question
    expires: float


class Approvals:
    """The questions that clients of 2026-07-28 have yet to answer. Each is good for one answer, to the same call."""

    def __init__(self) -> None:
        self._pending = Quota[str, _Pending](_MAX_PENDING_PER_CALLER, _MAX_PENDING)
        self._lock = threading.Lock()

    def add(self, caller: str, call: bytes, question: Question) -> str:
        """Gives the nonce that the client must send back with its answer."""
        nonce = secrets.token_urlsafe(24)
        # The text is not kept: it has been shown, and can be as long as the statement.
        pending = _Pending(call, replace(question, text=""), time.monotonic() + APPROVAL_SECONDS)
        with self._lock:
            self._pending.add(caller, nonce, pending)
        return nonce

    def take(self, caller: str, nonce: str, call: bytes) -> Question | None:
        """None if the nonce is unknown, was used, has expired, or belongs to another call."""
        with self._lock:
            pending = self._pending.pop(caller, nonce)
        return pending.question if pending and pending.call == call and time.monotonic() < pending.expires else None


class McpClient(Client):
    """The client of one call, in the protocol version that the call came in."""

    def __init__(
        self, call: ToolCall, peer: Peer, caller: Caller, approvals: Approvals, send: Callable[[bytes], None]
    ) -> None:
        """`send` takes a message that comes before the call's answer."""
        self._tool_call = call
        self._params = call.params
        self._peer = peer
        self._caller = caller
        self._approvals = approvals
        self._send = send
        self.session = peer.session

    def progress(self, rows: int) -> None:
        token = (self._params.meta or {}).get("progress_token")
        if token is not None:
            report = {"progressToken": token, "progress": rows, "message": f"{rows} rows"}
            self._send(notification("notifications/progress", report))

    @property
    def _call(self) -> bytes:
        """Under another role or tenant, the same statement reaches other rows than the person was shown."""
        acting_as = [self._caller.role, dict(self._caller.settings)]
        text = exact_json.dumps([self._params.name, self._params.arguments, acting_as], sort_keys=True)
        return hashlib.sha256(text.encode()).digest()

    def can_ask(self) -> bool:
        return self._tool_call.shows_forms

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
        form = {"mode": "form", "message": question.text, "requestedSchema": _FORM}
        if self._tool_call.is_modern:
            nonce = self._approvals.add(self._caller.identity, self._call, question)
            raise AskLater(input_required({_KEY: {"method": _ELICIT, "params": form}}, nonce))
        with suppress(TimeoutError, ValueError):
            response = await self._response_to(form)
            return _require_yes(types.ElicitResult.model_validate(response.get("result")))
        raise Refused(
            "The client gave no answer to the request for approval, so the call did not run.", "Send it again."
        )

    async def _response_to(self, form: dict[str, Any]) -> dict[str, Any]:
        with self._peer.asking() as (request_id, response):
            self._send(request(request_id, _ELICIT, form))
            try:
                return await asyncio.wait_for(asyncio.wrap_future(response), APPROVAL_SECONDS)
            except (TimeoutError, asyncio.CancelledError):  # The client can take its form away.
                self._send(notification("notifications/cancelled", {"requestId": request_id}))
                raise


def _require_yes(answer: object) -> None:
    if (
        not isinstance(answer, types.ElicitResult)
        or answer.action != "accept"
        or (answer.content or {}).get(_KEY, True) is not True
    ):
        raise declined()
