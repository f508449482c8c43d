"""Holds the judging of a very long statement to the call's deadline."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from dbmcp.sources.call import Call
from dbmcp.sql.statements import MAX_PARSED_CHARACTERS

_T = TypeVar("_T")

_TICK_SECONDS = 0.025


def within_deadline(call: Call, sql: str, judge: Callable[[], _T]) -> _T:
    """A parser cannot be stopped, so it gets a thread that the call can leave behind. `judge` may use no connection."""
    if len(sql) <= MAX_PARSED_CHARACTERS:
        return judge()
    verdict: Future[_T] = Future()

    def run() -> None:
        try:
            verdict.set_result(judge())
        except BaseException as raised:
            verdict.set_exception(raised)

    threading.Thread(target=run, name="judge", daemon=True).start()
    while not wait([verdict], _TICK_SECONDS).done:
        call.check_deadline()
    return verdict.result()
