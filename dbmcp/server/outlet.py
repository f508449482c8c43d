"""Writes to standard output or standard error without blocking a call when the reader has stopped reading."""

import io
import os
import threading
from collections import deque
from contextlib import suppress

import orjson

from dbmcp.system.logs import timestamp

_MAX_WAITING_LOG_BYTES = 1024 * 1024


class Outlet:
    """Writes whole messages to a descriptor, in order, on a thread of its own.

    The descriptor stays blocking, as other programs may share it.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._waiting: deque[bytes] = deque()
        self.waiting_bytes = 0  # This includes the message that the thread is writing.
        self._changed = threading.Condition()
        self._writing = threading.Lock()
        threading.Thread(target=self._write_on, name="outlet", daemon=True).start()

    def send(self, message: bytes) -> None:
        """Queues a message for the thread, and returns at once."""
        with self._changed:
            self._waiting.append(message)
            self.waiting_bytes += len(message)
            self._changed.notify_all()

    def send_here(self, message: bytes) -> None:
        """Writes on the caller's thread, which is faster but may block it. If a write is under way, this queues."""
        if self.waiting_bytes or not self._writing.acquire(blocking=False):
            self.send(message)
            return
        try:
            self._write(message)
        finally:
            self._writing.release()

    def wait_for_room(self, most_bytes: int, seconds: float | None = None) -> bool:
        """Returns when at most `most_bytes` are waiting, or False after `seconds`."""
        with self._changed:
            return self._changed.wait_for(lambda: self.waiting_bytes <= most_bytes, seconds)

    def drain(self, seconds: float) -> None:
        """Waits until all is written, unless one message takes the reader longer than `seconds`."""
        while waiting := self.waiting_bytes:
            if not self.wait_for_room(waiting - 1, seconds):
                return
        if self._writing.acquire(timeout=seconds):
            self._writing.release()

    def _write_on(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                message = self._waiting.popleft()
            with self._writing:
                self._write(message)
            with self._changed:
                self.waiting_bytes -= len(message)
                self._changed.notify_all()

    def _write(self, message: bytes) -> None:
        with suppress(OSError):  # The reader has gone.
            while message:
                message = message[os.write(self._descriptor, message) :]


class LogStream(io.TextIOBase):
    """A text stream over an outlet. Lines are dropped while a megabyte is unread, and a later line says how many."""

    def __init__(self, outlet: Outlet) -> None:
        self._outlet = outlet
        self._dropped = 0

    def write(self, text: str) -> int:
        if self._outlet.waiting_bytes > _MAX_WAITING_LOG_BYTES:
            self._dropped += text.count("\n")
        else:
            self.report_dropped()
            self._outlet.send(text.encode(errors="replace"))
        return len(text)

    def report_dropped(self) -> None:
        dropped, self._dropped = self._dropped, 0
        if dropped:
            message = f"{dropped} lines of this log were dropped, as nothing read standard error."
            line = {"time": timestamp(), "level": "warning", "message": message}
            self._outlet.send(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE))
