"""The signals that ask a process to end, on POSIX and on Windows."""

import asyncio
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def handling_signals(handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Has `handler` take SIGINT, SIGTERM, and SIGHUP or Ctrl+Break, during the block."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if sys.platform == "win32":
        numbers.append(signal.SIGBREAK)
    elif signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # Under nohup, it stays ignored.
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


@contextmanager
def woken_by_signals(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """A handler runs only once the main thread does, and the system may give a signal to any other."""
    if sys.platform == "win32":  # Its loop does the same by itself.
        yield
        return
    reader, writer = socket.socketpair()
    with reader, writer:
        writer.setblocking(False)
        loop.add_reader(reader, reader.recv, 1024)
        before = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
        try:
            yield
        finally:
            signal.set_wakeup_fd(before)
            loop.remove_reader(reader)


def die_after(seconds: int) -> None:
    """Ends this process then, whatever it is doing."""
    if sys.platform == "win32":
        timer = threading.Timer(seconds, os._exit, [1])
        timer.daemon = True
        timer.start()
    else:
        signal.alarm(seconds)
