"""Opens one connection, to wherever and with whatever password the source's target means at that moment."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol, runtime_checkable

from dbmcp.connstring.target import Target
from dbmcp.engine.driver import Connection, Driver
from dbmcp.errors import DbmcpError, Unavailable
from dbmcp.settings.modes import Mode
from dbmcp.sources.call import Call
from dbmcp.system.secrets import scrub

_CONNECT_TIMEOUT_MS = 10_000


class TargetResolver(Protocol):
    """Fills in a part of the target that can change while dbmcp runs, and has `secrets` remember what is secret."""

    def resolve(self, target: Target, call: Call) -> Target: ...


@runtime_checkable
class RecoveringResolver(TargetResolver, Protocol):
    """A resolver that is told when its target did not connect."""

    def recover(self, target: Target, error: Unavailable, began: float) -> bool:
        """Whether its part was out of date when the attempt `began`. It raises the cause, if it knows that better."""
        ...


class Connector:
    def __init__(self, driver: Driver, resolvers: Sequence[TargetResolver] = ()) -> None:
        self._driver = self._latest = driver
        self._resolvers = resolvers
        self._recovering = [each for each in resolvers if isinstance(each, RecoveringResolver)]

    def connect(self, call: Call, mode: Mode) -> Connection:
        """Each resolver gets one chance to renew its part: a tunnel may have broken, and a password changed too."""
        began, renewed = time.monotonic(), set[RecoveringResolver]()
        while True:
            with self._as_unavailable():
                driver = self._resolved_driver(call)
            try:
                return self._open(driver, call, mode)
            except Unavailable as error:
                outdated = next((each for each in self._recovering if each.recover(driver.target, error, began)), None)
                if not outdated or outdated in renewed:
                    _raise_if_out_of_time(call, error)
                    raise
                renewed.add(outdated)

    def _open(self, driver: Driver, call: Call, mode: Mode) -> Connection:
        with self._as_unavailable():
            return driver.connect(mode, min(call.remaining_ms(), _CONNECT_TIMEOUT_MS))

    @contextmanager
    def _as_unavailable(self) -> Iterator[None]:
        try:
            yield
        except Unavailable as error:
            error.message = scrub(error.message)
            raise
        except DbmcpError:
            raise
        except ImportError as error:
            raise Unavailable(
                f"The client library for {self._driver.id} cannot be loaded: {error}",
                f"Install it with: {self._driver.install}",
            ) from None
        except Exception as error:
            raise Unavailable(f"Cannot connect: {' '.join(scrub(str(error)).split())}") from None

    def _resolved_driver(self, call: Call) -> Driver:
        """A driver belongs to one target, so another target takes another driver."""
        target, driver = self._driver.target, self._latest
        for resolver in self._resolvers:
            target = resolver.resolve(target, call)
        if target != driver.target:
            driver = self._latest = type(self._driver)(target, trusted=self._driver.trusted)
        return driver


def _raise_if_out_of_time(call: Call, error: Unavailable) -> None:
    """The client library's limit on connecting is the call's own, so it is no sign that the server is down."""
    if call.is_over:
        stopped = call.timeout_error()
        stopped.message += f" It was still connecting. {error.message}"
        stopped.hint = "Check that the database can be reached, then call again. --timeout sets the limit."
        raise stopped from None
