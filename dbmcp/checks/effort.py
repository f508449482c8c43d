"""Bounds the work on a statement's tree. WITH items that each use the last one twice would make it endless."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_SECONDS = 1

_deadline = ContextVar("deadline", default=math.inf)


@contextmanager
def bounded_effort() -> Iterator[None]:
    token = _deadline.set(time.monotonic() + _SECONDS)
    try:
        yield
    finally:
        _deadline.reset(token)


def check_effort() -> None:
    """For each step of a walk that can branch."""
    if time.monotonic() > _deadline.get():
        raise TimeoutError("The statement is too intricate to check.")
