"""Runs one call's blocking work on a thread, and stops it in the engine when it must end.

One thread watches every call, and never waits for an engine or a client. So a deadline holds whatever they do.
"""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from dbmcp.engine.driver import Connection
from dbmcp.errors import DbmcpError, Timeout

_T = TypeVar("_T")

OnEnd = Callable[[Any, BaseException | None], None]  # Takes what the work returned, or raised.

_TICK_SECONDS = 0.025
_CANCEL_EVERY_SECONDS = 0.25
# How long a statement gets to obey a cancel before its connection is given up.
_GRACE_SECONDS = 1.5
# The same, for a statement whose cancel has not been sent yet because many others are queued before it.
_LONGEST_GRACE_SECONDS = 5
# After a connection is dropped, how long its thread gets to clean up before the call ends without it.
_WAKE_SECONDS = 0.25
_SPARE_THREADS = 32  # For calls that need no connection, while others wait for one.
_CANCEL_THREADS = 16
_IDLE_TICKS = 40  # The watcher stays up so long after a call, so that the next need not wake it.

log = logging.getLogger(__name__)


class Interrupted(DbmcpError):
    """A call was stopped before its deadline. Only a shutdown sends this error, as a cancelled call gets no answer."""

    code = "unavailable"
    default_hint = "Call again when it is back."


class Workers:
    """One source's threads, so that a slow or silent source holds up no other. Further calls wait without a thread."""

    def __init__(self, connections: int) -> None:
        self.working = ThreadPoolExecutor(connections + _SPARE_THREADS, "call")
        self.cancelling = ThreadPoolExecutor(_CANCEL_THREADS, "cancel")


class Call:
    """One call's deadline, and the connection on which its statement must be stopped when that passes."""

    def __init__(self, timeout_ms: int, workers: Workers | None = None) -> None:
        """Without `workers`, the call has threads of its own."""
        self.timeout_ms = timeout_ms
        self.started = time.monotonic()
        self.deadline = self.started + timeout_ms / 1000
        self._latest_deadline: float | None = None  # Progress moves the deadline, up to this.
        self.stopped = self.interrupted = _watcher.is_closing
        self.abandoned = False
        self._left_running = False  # A statement was given up, as no cancel had ended it.
        self.wrote = False  # A statement that may write has been sent, so the call is never repeated.
        self.may_have_committed = False
        self._on_end: list[OnEnd] = []  # Whoever takes it from here ends the call.
        self._workers = workers or Workers(1)
        self._work: Future[None] | None = None
        self._connection: Connection | None = None
        self._cancelling = threading.Lock()
        self._cancel_at = 0.0
        self._abandon_at = math.inf

    @property
    def is_over(self) -> bool:
        """Whether the call was stopped, or its deadline has passed."""
        return self.stopped or time.monotonic() >= self.deadline

    @property
    def is_transfer(self) -> bool:
        """Whether progress moves its deadline."""
        return self._latest_deadline is not None

    def check_deadline(self) -> None:
        """Raises if the call must not go on."""
        if self.stopped or time.monotonic() >= self.deadline:
            raise self.timeout_error()

    def remaining_ms(self) -> int:
        """The time that is left, for an engine's own time limit. Raises if there is none."""
        self.check_deadline()
        return int((self.deadline - time.monotonic()) * 1000) + 1

    def longest_ms(self) -> int:
        """The same, for a statement during which the call may note its progress."""
        return self.remaining_ms() + int(((self._latest_deadline or self.deadline) - self.deadline) * 1000)

    def allow_until(self, longest_ms: int) -> None:
        """From now on the time limit counts from the last `note_progress`, and the whole call may take so long."""
        self._latest_deadline = self.started + longest_ms / 1000
        self.deadline = min(self.deadline, self._latest_deadline)

    def note_progress(self) -> None:
        """Raises if the call must not go on."""
        self.check_deadline()
        if self._latest_deadline:
            self.deadline = min(time.monotonic() + self.timeout_ms / 1000, self._latest_deadline)

    def timeout_error(self) -> DbmcpError:
        """What the caller is told of a call that was stopped."""
        kind = Interrupted if self.interrupted else Timeout
        reason, hint = self._why_stopped()
        message = f"The call was stopped {reason}."
        if self._left_running:
            message += " The database did not confirm that the statement ended, so it may still run there."
        if self.may_have_committed:
            return kind(f"{message} The outcome of the write is unknown.", "Check the data before you repeat it.")
        return kind(message, hint)

    def _why_stopped(self) -> tuple[str, str]:
        """The reason, and a hint where the error's own does not fit."""
        if self.interrupted:
            return "because dbmcp is shutting down", ""
        if self.deadline == self._latest_deadline:
            longest_ms = round((self.deadline - self.started) * 1000)
            return f"after {longest_ms} ms", "Take fewer rows, or raise --transfer-timeout."
        if self.is_transfer:
            return f"after {self.timeout_ms} ms without progress", ""
        return f"after {self.timeout_ms} ms", ""

    def hold(self, connection: Connection) -> None:
        """Notes the connection on which a cancel must be sent."""
        self._connection = connection

    def let_go(self) -> None:
        """The connection is going back to its pool, and is no longer cancelled for this call."""
        with self._cancelling:  # A cancel that is on its way must not hit the connection's next user.
            self._connection = None

    def start(self, work: Callable[[], object], on_end: OnEnd, *, here: bool = False) -> None:
        """Runs `work` on one of the source's threads, or `here`.

        `on_end` is called once, on any thread: as the work ends, or with a time-out if it cannot be stopped.
        """
        self._on_end.append(on_end)
        _watcher.add(self)
        if here:
            self._do(work)
        else:
            self._work = self._workers.working.submit(self._do, work)

    def _do(self, work: Callable[[], object]) -> None:
        try:
            result = work()
        except BaseException as raised:
            self._end(None, raised)
        else:
            self._end(result, None)

    async def run(self, work: Callable[[], _T]) -> _T:
        """Awaits `work`, which runs on a thread. If this is cancelled, the work is stopped."""
        ended = Future[_T]()
        ended.set_running_or_notify_cancel()  # Whoever stops waiting for it does not cancel it.

        def settle(result: _T, raised: BaseException | None) -> None:
            if raised:
                ended.set_exception(raised)
            else:
                ended.set_result(result)

        self.start(work, settle)
        try:
            return await asyncio.wrap_future(ended)
        except asyncio.CancelledError:
            self.interrupt()
            raise

    @contextmanager
    def part(self, deadline: float) -> Iterator["Call"]:
        """For some work on this call's thread, which is stopped at an earlier deadline while the call goes on."""
        part = Call(int((deadline - time.monotonic()) * 1000), self._workers)
        part.started = self.started
        _watcher.add(part)
        try:
            yield part
        finally:
            _watcher.calls.discard(part)

    def interrupt(self) -> None:
        """Stops the call before its deadline."""
        if not self.stopped:
            self.interrupted = self.stopped = True

    def _end(self, result: object, raised: BaseException | None) -> None:
        try:
            on_end = self._on_end.pop()
        except IndexError:  # The work was given up, and has returned after all.
            return
        try:
            on_end(result, raised)
        except Exception:
            log.exception("A call could not be answered.")
        finally:
            _watcher.calls.discard(self)

    def _give_up(self) -> None:
        if self._on_end:
            _watcher.ending.submit(self._end, None, self.timeout_error())
        else:
            _watcher.calls.discard(self)

    def _escalate(self, now: float) -> None:
        """The watcher's next step against a call that is over: cancel, then drop the connection, then give up."""
        self.stopped = True
        if self._abandon_at == math.inf:
            self._abandon_at = now + _LONGEST_GRACE_SECONDS
        never_began = self._work and self._work.cancel()
        if never_began or (self.abandoned and now >= self._abandon_at + _WAKE_SECONDS):
            self._give_up()
        elif self.abandoned:
            return
        elif now >= self._abandon_at:
            self.abandoned, self._abandon_at = True, now
            self._left_running = self._connection is not None
            # On a thread that lasts a moment, as those that cancel may all hang on a silent server.
            threading.Thread(target=self._try, args=(lambda connection: connection.abort(),), daemon=True).start()
        elif now >= self._cancel_at:
            self._cancel_at = math.inf
            self._workers.cancelling.submit(self._cancel)

    def _cancel(self) -> None:
        """The watcher repeats this, because a cancel that arrives just before the statement starts is lost."""
        self._abandon_at = min(self._abandon_at, time.monotonic() + _GRACE_SECONDS)
        with self._cancelling:
            self._try(lambda connection: connection.cancel())
        self._cancel_at = time.monotonic() + _CANCEL_EVERY_SECONDS

    def _try(self, action: Callable[[Connection], None]) -> None:
        try:
            if connection := self._connection:
                action(connection)
        except Exception as error:
            log.warning("A statement could not be stopped: %s", error)


class _Watcher:
    """The thread that holds the calls in flight to their deadlines. It sleeps while there are none."""

    def __init__(self) -> None:
        self.calls: set[Call] = set()
        self.is_closing = False
        self.ending = ThreadPoolExecutor(1, "ending")  # Ends the calls whose own threads cannot.
        self._is_awake = False
        self._wanted = threading.Event()
        self._starting = threading.Lock()
        self._thread: threading.Thread | None = None

    def add(self, call: Call) -> None:
        self.calls.add(call)
        if not self._is_awake:
            self._wake()

    def _wake(self) -> None:
        with self._starting:
            if not self._thread:
                self._thread = threading.Thread(target=self._watch, name="deadlines", daemon=True)
                self._thread.start()
        self._wanted.set()

    def _watch(self) -> None:
        while self.calls or self._wanted.wait():
            self._wanted.clear()
            self._is_awake = True
            for _ in range(_IDLE_TICKS):
                time.sleep(_TICK_SECONDS)
                self._enforce_deadlines(time.monotonic())
            self._is_awake = False  # Before the look at the calls, so that none is missed.

    def _enforce_deadlines(self, now: float) -> None:
        for call in self.calls.copy():
            if call.stopped or now >= call.deadline:
                with suppress(RuntimeError):  # No thread can be started at present. The next tick tries again.
                    call._escalate(now)


_watcher = _Watcher()


def has_calls() -> bool:
    """Whether any call is in flight."""
    return bool(_watcher.calls)


def after_running_calls(action: Callable[[], None]) -> None:
    """On a thread of its own, once each call that is in flight or about to begin has ended."""

    def wait_and_act() -> None:
        time.sleep(_GRACE_SECONDS)
        calls = _watcher.calls.copy()
        while not calls.isdisjoint(_watcher.calls):
            time.sleep(_WAKE_SECONDS)
        action()

    threading.Thread(target=wait_and_act, name="retiring", daemon=True).start()


async def stop_all() -> None:
    """Before the process ends: stops every call, lets no new one reach an engine, and waits until each has ended."""
    _watcher.is_closing = True
    calls = _watcher.calls.copy()
    for call in calls:
        call.interrupt()
    if calls:
        while not calls.isdisjoint(_watcher.calls):
            await asyncio.sleep(_TICK_SECONDS)
        await asyncio.sleep(_TICK_SECONDS)  # Lets the tasks that awaited them log their outcomes and answer.
