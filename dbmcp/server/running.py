"""The one road of a call, whatever it does and whichever interface it came through."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

from dbmcp.errors import Refused
from dbmcp.gate.client import Client, NeedsApproval, Postponed, Question
from dbmcp.gate.tool import Illustrated
from dbmcp.server.dispatcher import Dispatcher, PreparedCall, run
from dbmcp.server.reply import Reply
from dbmcp.settings.model import Caller
from dbmcp.sources.call import Interrupted

Ending = Reply | Postponed | None  # None for a call that was cancelled.


class RunningCall:
    """Takes a call through the dispatcher's steps. The event loop has a part only if a person must be asked."""

    _prepared: PreparedCall | None = None
    _asking: Future[None] | None = None
    _is_cancelled = False

    def __init__(
        self, dispatcher: Dispatcher, loop: asyncio.AbstractEventLoop, on_end: Callable[[Ending], None]
    ) -> None:
        """`on_end` is called once, on any thread, and must not block."""
        self._dispatcher = dispatcher
        self._loop = loop
        self._on_end = on_end

    def start(self, name: str, given: Mapping[str, Any], caller: Caller, client: Client, *, here: bool = False) -> None:
        """With `here` the tool runs on this thread, which saves waking another."""
        prepared = self._dispatcher.prepare(name, given, caller, client)
        if isinstance(prepared, Reply):
            self._on_end(prepared)
        else:
            self._prepared = prepared
            self._run(prepared, here=here)

    def cancel(self) -> None:
        """The call ends once its work has, as a change may be made all the same and the log must say so."""
        self._is_cancelled = True
        if self._prepared:
            self._prepared.request.call.interrupt()
        if self._asking:
            self._asking.cancel()

    def _run(self, prepared: PreparedCall, *, here: bool = False) -> None:
        if self._is_cancelled:
            prepared.request.call.interrupt()
        prepared.request.call.start(lambda: run(prepared), self._ran, here=here)

    def _ran(self, outcome: Illustrated, raised: BaseException | None) -> None:
        prepared = self._prepared
        assert prepared
        if isinstance(raised, NeedsApproval):
            self._ask(prepared, raised.question)
        elif raised:
            self._fail(prepared, raised)
        elif self._is_cancelled and prepared.tool.opens_source:
            self._fail(prepared, Interrupted("The call was cancelled."))
        else:
            self._succeed(prepared, outcome)

    def _succeed(self, prepared: PreparedCall, outcome: Illustrated) -> None:
        try:
            reply = self._dispatcher.encode(prepared, outcome)
        except Exception as raised:
            reply = self._dispatcher.encode_failure(prepared, raised)
        self._end(reply)

    def _fail(self, prepared: PreparedCall, raised: BaseException) -> None:
        self._end(self._dispatcher.encode_failure(prepared, raised))

    def _end(self, ending: Ending) -> None:
        self._on_end(None if self._is_cancelled else ending)

    def _ask(self, prepared: PreparedCall, question: Question) -> None:
        asking = self._asking = asyncio.run_coroutine_threadsafe(prepared.request.client.ask(question), self._loop)
        if self._is_cancelled:
            asking.cancel()
        asking.add_done_callback(lambda _: self._answered(prepared, question, asking))

    def _answered(self, prepared: PreparedCall, question: Question, asking: Future[None]) -> None:
        """An approved call runs anew, under a new deadline."""
        if asking.cancelled():
            prepared.audit.finish("cancelled")
            self._end(None)
        elif isinstance(raised := asking.exception(), Postponed):
            prepared.audit.finish("asked")
            self._end(raised)
        elif raised:
            self._fail(prepared, raised)
        elif self._dispatcher.sources.is_replaced:
            stale = Refused("The server's settings changed while the call waited, so it did not run.", "Send it again.")
            self._fail(prepared, stale)
        else:
            request = prepared.request
            request.call, request.approved = request.source.new_call(), question
            self._run(prepared)


async def reply_to(
    dispatcher: Dispatcher, name: str, given: Mapping[str, Any], caller: Caller, client: Client
) -> Reply:
    """Awaits a call, for a client that postpones nothing. A failure is a reply too."""
    ended = Future[Ending]()
    ended.set_running_or_notify_cancel()
    running = RunningCall(dispatcher, asyncio.get_running_loop(), ended.set_result)
    running.start(name, given, caller, client)
    try:
        reply = await asyncio.wrap_future(ended)
    except asyncio.CancelledError:
        running.cancel()
        raise
    assert isinstance(reply, Reply)
    return reply
