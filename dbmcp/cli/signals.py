"""Runs a command so that a signal ends it in order: statements stopped, outcomes logged, files removed."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from dbmcp.gate.audit import cancel_unfinished
from dbmcp.results.export import remove_partial_files
from dbmcp.sources.call import stop_all
from dbmcp.system.signals import die_after, handling_signals, woken_by_signals

_T = TypeVar("_T")

_RESULT_SECONDS = 0.1  # How long a command gets to return its result once its calls are stopped.
_LONGEST_END_SECONDS = 20  # A shutdown can hang, for instance on a full pipe.


class Stop:
    """Whether a signal has asked the process to end, and which."""

    def __init__(self) -> None:
        self.requested = asyncio.Event()
        self.signal: int | None = None

    def run(self, work: Coroutine[Any, Any, _T], loop: asyncio.AbstractEventLoop | None = None) -> _T:
        """Runs `work`, which must end soon after `requested` is set, and then stops every call that is left."""
        # Not asyncio.run, which at its end would wait for threads that wait for a silent server.
        loop = loop or asyncio.new_event_loop()

        def request(number: int, _: object) -> None:
            if self.signal:
                return
            self.signal = number
            die_after(_LONGEST_END_SECONDS)
            loop.call_soon_threadsafe(self.requested.set)

        with woken_by_signals(loop), handling_signals(request):
            try:
                return loop.run_until_complete(work)
            finally:
                loop.run_until_complete(stop_all())
                remove_partial_files()
                cancel_unfinished()

    async def until_stopped(self, work: Coroutine[Any, Any, _T]) -> _T | None:
        """Awaits work that does not watch `requested`. A signal stops its calls; gives None if it still goes on."""
        task = asyncio.create_task(work)
        requested = asyncio.create_task(self.requested.wait())
        await asyncio.wait([task, requested], return_when=asyncio.FIRST_COMPLETED)
        requested.cancel()
        await stop_all()
        await asyncio.wait([task], timeout=_RESULT_SECONDS)
        return None if task.cancel() else task.result()
