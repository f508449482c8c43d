"""Serves tools/call, on stdio and HTTP alike. The SDK's way to a handler costs more than a point query does."""

import asyncio
from collections.abc import Callable

from dbmcp.server.asking import AskLater, McpClient
from dbmcp.server.encoding import call_result, response
from dbmcp.server.peers import Peer, ToolCall
from dbmcp.server.reply import Reply
from dbmcp.server.running import Ending, RunningCall
from dbmcp.server.setups import Setup
from dbmcp.settings.model import Caller


class Calls:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()

    def start(
        self,
        setup: Setup,
        call: ToolCall,
        peer: Peer,
        caller: Caller,
        send: Callable[[bytes], None],
        answer: Callable[[bytes | None], None],
        *,
        here: bool = False,
    ) -> None:
        """`send` takes the messages that come before the answer. A cancelled call's answer is None.

        Both are called on any thread, and must not block.
        """
        key = object()

        def send_while_running(message: bytes) -> None:
            if key in peer.calls:
                send(message)

        def end(ending: Ending) -> None:
            del peer.calls[key]
            if isinstance(ending, Reply):
                answer(response(call.id, call_result(ending, modern=call.is_modern, takes_links=call.takes_links)))
            elif isinstance(ending, AskLater):
                answer(response(call.id, ending.result))
            else:
                answer(None)

        running = RunningCall(setup.dispatcher, self._loop, end)
        peer.calls[key] = str(call.id), running
        client = McpClient(call, peer, caller, setup.approvals, send_while_running)
        running.start(call.params.name, call.params.arguments or {}, caller, client, here=here)
