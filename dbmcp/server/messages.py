"""JSON-RPC on any transport: which messages are valid, what the others are answered, and what a batch may hold."""

import json
import re
from typing import Any

from mcp import types
from pydantic import ValidationError

from dbmcp.system import exact_json

BATCH_VERSION = "2025-03-26"  # The one version of MCP that has batches.
MAX_BATCH = 1000
MESSAGE = "dbmcp.message"  # The key of the decoded message in the ASGI scope of an HTTP request.
CALL = "tools/call"

_KEYS_OF_A_CALL = {"jsonrpc", "id", "method", "params"}
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_SAFE_DEPTH = 100


class Invalid(Exception):
    """A message that is answered with an error, and reaches no handler."""

    def __init__(self, problem: str, message: object = None, code: int = types.INVALID_REQUEST) -> None:
        error = {"code": code, "message": problem}
        self.answer = json.dumps({"jsonrpc": "2.0", "id": _id_of(message), "error": error}, separators=(",", ":"))


def decode(text: str | bytes) -> Any:
    """Parses a message or a batch. Its numbers keep their digits."""
    try:
        return exact_json.loads(text if isinstance(text, str) else text.decode())
    except (ValueError, RecursionError):
        raise Invalid("The message is not valid JSON.", code=types.PARSE_ERROR) from None


def validate(message: Any, text: str | bytes) -> types.JSONRPCMessage | None:
    """The SDK's form of a decoded message. None for a faulty response or notification, which gets no answer."""
    check_envelope(message)
    try:
        valid = types.jsonrpc_message_adapter.validate_json(text, by_name=False)
    except ValidationError as error:
        if not is_request(message):
            return None
        if error.errors()[0]["type"] == "json_invalid":
            problem = "The message holds text that is not valid Unicode, or is nested too deeply."
            raise Invalid(problem, message, types.PARSE_ERROR) from None
        raise Invalid("A request's id must be a string or an integer, and its params an object.", message) from None
    if is_request(message) and not isinstance(valid, types.JSONRPCRequest):
        raise Invalid("A request needs a string or an integer as its id, and holds no result or error.", message)
    if isinstance(valid, types.JSONRPCRequest):
        valid.params = message.get("params")  # The SDK's parser rounds numbers.
    return valid


def is_call(message: Any, text: str) -> bool:
    """Whether it is a request for tools/call. Raises if it is an invalid one.

    A call needs no SDK's form, so the SDK's parser gets only what it might turn down.
    """
    check_envelope(message)
    if message.get("method") != CALL or "id" not in message:
        return False
    has_plain_outline = message.keys() == _KEYS_OF_A_CALL and isinstance(message["params"], dict)
    has_plain_text = text.count("{") + text.count("[") < _SAFE_DEPTH and not _SURROGATE.search(text)
    if not (has_plain_outline and has_plain_text and _id_of(message) is not None):
        validate(message, text)
    return True


def check_envelope(message: Any) -> None:
    """Raises unless it has the outline of a request, a notification or a response."""
    if not isinstance(message, dict):
        raise Invalid("A message must be a JSON object.")
    if "method" not in message and ("result" in message or "error" in message):
        return
    if message.get("jsonrpc") != "2.0":
        raise Invalid('A message needs "jsonrpc": "2.0".', message)
    if not isinstance(message.get("method"), str):
        raise Invalid("A request needs a method, as a string.", message)
    if not isinstance(message.get("params"), dict | list | None):
        raise Invalid("params must be an object.", message)


def is_request(message: dict[str, Any]) -> bool:
    """Whether a message with a valid outline expects an answer."""
    if "id" not in message or "method" not in message:
        return False
    # Some clients give their notifications a null id.
    return _id_of(message) is not None or not message["method"].startswith("notifications/")


class Batch:
    """A batch's valid messages, each decoded and in the SDK's form, and the answers to its invalid ones."""

    def __init__(self, messages: list[Any], version: object) -> None:
        if version != BATCH_VERSION:
            raise Invalid(f"A batch needs the protocol version {BATCH_VERSION}. Send each message by itself.")
        if not 0 < len(messages) <= MAX_BATCH:
            raise Invalid(f"A batch holds from 1 to {MAX_BATCH} messages.")
        self.members: list[tuple[dict[str, Any], types.JSONRPCMessage]] = []
        self.answers: list[str] = []
        self._ids: set[str] = set()  # As text, since the SDK takes 7 and "7" for one id.
        for message in messages:
            try:
                self._add(message)
            except Invalid as invalid:
                self.answers.append(invalid.answer)

    def _add(self, message: Any) -> None:
        try:
            valid = validate(message, json.dumps(message))
        except RecursionError:
            raise Invalid("The message is nested too deeply.", message) from None
        if isinstance(valid, types.JSONRPCRequest):
            if valid.method == "initialize":
                raise Invalid("initialize cannot be part of a batch.", message)
            if str(valid.id) in self._ids:
                raise Invalid("Another request of the batch has this id.", message)
            self._ids.add(str(valid.id))
        if valid:
            self.members.append((message, valid))

    @property
    def answer(self) -> str:
        """The answers so far, as one array."""
        return f"[{','.join(self.answers)}]"


def _id_of(message: object) -> int | str | None:
    given = message.get("id") if isinstance(message, dict) else None
    return given if type(given) in (int, str) else None
