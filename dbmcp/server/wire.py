"""Routes the lines of a stdio connection: a call of a tool to `Calls`, and every other message to the SDK."""

import asyncio
import math
import threading
from contextlib import suppress
from typing import Any

import anyio
from anyio.abc import ObjectSendStream
from mcp import types
from mcp.shared.message import ServerMessageMetadata, SessionMessage

from dbmcp.server.calls import Calls
from dbmcp.server.messages import CALL, Batch, Invalid, decode, is_call, validate
from dbmcp.server.outlet import Outlet
from dbmcp.server.peers import Peer, ToolCall, legacy_call, modern_call, names_its_version
from dbmcp.server.setups import Setups
from dbmcp.settings.model import LOCAL_CALLER


class Wire(ObjectSendStream[SessionMessage]):
    """The SDK reads from `for_sdk`, and sends to the wire itself. `receive` is for the thread that reads."""

    def __init__(self, outlet: Outlet, setups: Setups) -> None:
        self._outlet = outlet
        self._setups = setups
        self._calls = Calls()
        self._peer = Peer()
        self._loop = asyncio.get_running_loop()
        self._to_sdk, self.for_sdk = anyio.create_memory_object_stream[SessionMessage | Exception](math.inf)
        self._handshake: tuple[dict[str, Any], threading.Event] | None = None
        # For each running request of a batch: the batch, and the ids that it still waits for.
        self._batches: dict[types.RequestId | None, tuple[Batch, set[types.RequestId | None]]] = {}

    def receive(self, line: bytes, *, is_alone: bool) -> ToolCall | None:
        """Passes on a message, or those of a batch, and answers an invalid one. A lone call is left for `run_here`."""
        if not (text := line.decode(errors="replace").removeprefix("\ufeff").strip()):
            return None
        try:
            message = decode(text)
            if isinstance(message, list):
                self._loop.call_soon_threadsafe(self._receive_batch, Batch(message, self._peer.version))
            elif is_call(message, text) and (call := self._call_in(message)):
                return self._receive_call(call, is_alone=is_alone)
            elif valid := validate(message, text):
                self._receive_other(message, valid)
        except Invalid as invalid:
            self._write(invalid.answer.encode())
        return None

    def _receive_call(self, call: ToolCall, *, is_alone: bool) -> ToolCall | None:
        if is_alone and not self._peer.calls:
            return call
        # Calls that come together must not wait for each other.
        self._calls.start(self._setups.current(), call, self._peer, LOCAL_CALLER, self._write, self._write)
        return None

    def _receive_other(self, message: dict[str, Any], valid: types.JSONRPCMessage) -> None:
        if isinstance(valid, types.JSONRPCRequest) and valid.method == "initialize":
            self._shake_hands(message, valid)
        else:
            self._loop.call_soon_threadsafe(self._pass_on, message, valid)

    def _call_in(self, message: dict[str, Any]) -> ToolCall | None:
        if self._peer.version:
            return None if names_its_version(message) else legacy_call(message, self._peer)
        return modern_call(message)

    def run_here(self, call: ToolCall) -> None:
        """The answer is written once the call has ended, as a client that does not read would keep it in flight."""
        thread, held = threading.current_thread(), list[bytes]()  # Not its id, which a later thread may get.

        def answer(message: bytes | None) -> None:
            if message and threading.current_thread() is thread:
                held.append(message)
            else:
                self._write(message)

        self._calls.start(self._setups.current(), call, self._peer, LOCAL_CALLER, self._write, answer, here=True)
        for message in held:
            self._outlet.send_here(message + b"\n")

    def _shake_hands(self, message: dict[str, Any], valid: types.JSONRPCRequest) -> None:
        """What follows is read once the SDK has answered, as it depends on that."""
        is_answered = threading.Event()
        self._handshake = message, is_answered
        self._loop.call_soon_threadsafe(self._pass_on, message, valid)
        is_answered.wait()

    def _note_handshake(self, answer: types.JSONRPCResponse | types.JSONRPCError) -> None:
        if not self._handshake or self._handshake[0]["id"] != answer.id:
            return
        (initialize, is_answered), self._handshake = self._handshake, None
        if isinstance(answer, types.JSONRPCResponse):
            self._peer.introduce(initialize)
        is_answered.set()

    def _receive_batch(self, batch: Batch) -> None:
        unanswered: set[types.RequestId | None] = set()
        for message, valid in batch.members:
            if not isinstance(valid, types.JSONRPCRequest):
                self._pass_on(message, valid)
            elif valid.id in self._batches:
                batch.answers.append(Invalid("A request with this id is still running.", message).answer)
            else:
                unanswered.add(valid.id)
                self._batches[valid.id] = batch, unanswered
                self._start_member(message, valid)
        if batch.answers and not unanswered:
            self._write(batch.answer.encode())

    def _start_member(self, message: dict[str, Any], valid: types.JSONRPCRequest) -> None:
        def answer(text: bytes | None) -> None:
            self._loop.call_soon_threadsafe(self._settle, valid.id, text)

        async def on_cancelled() -> None:
            self._settle(valid.id, None)

        if valid.method == CALL and (call := self._call_in(message)):
            self._calls.start(self._setups.current(), call, self._peer, LOCAL_CALLER, self._write, answer)
        else:
            self._pass_on(message, valid, ServerMessageMetadata(on_request_unanswered=on_cancelled))

    def _pass_on(
        self, message: dict[str, Any], valid: types.JSONRPCMessage, metadata: ServerMessageMetadata | None = None
    ) -> None:
        self._peer.hear(message)
        with suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):  # The server is ending.
            self._to_sdk.send_nowait(SessionMessage(valid, metadata))

    def end(self) -> None:
        """Tells the SDK that no more messages will come."""
        self._to_sdk.close()

    async def send(self, item: SessionMessage) -> None:
        message = item.message
        text = message.model_dump_json(by_alias=True, exclude_unset=True).encode()
        if not isinstance(message, types.JSONRPCResponse | types.JSONRPCError):
            self._write(text)
        elif message.id in self._batches:
            self._settle(message.id, text)
        else:
            self._write(text)
            self._note_handshake(message)

    def _settle(self, request_id: types.RequestId | None, answer: bytes | None) -> None:
        """A request of a batch has its answer, or was cancelled. The last one sends the batch's answer."""
        if request_id not in self._batches:
            return
        batch, unanswered = self._batches.pop(request_id)
        unanswered.discard(request_id)
        if answer:
            batch.answers.append(answer.decode())
        if batch.answers and not unanswered:
            self._write(batch.answer.encode())

    def _write(self, message: bytes | None) -> None:
        if message:
            self._outlet.send(message + b"\n")

    async def aclose(self) -> None:
        """A call may yet have an answer for the outlet."""
