"""Remembers which of dbmcp's own additions to a write have failed, so that it can run again without them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

Aid = Literal["looking ahead", "tracing", "tallying", "cascades", "recording", "reading"]


class Aids:
    def __init__(self) -> None:
        self.failed: set[Aid] = set()
        self._in_use: Aid | None = None

    @contextmanager
    def using(self, aid: Aid | None) -> Iterator[None]:
        """An error that leaves the block is blamed on the aid."""
        outer, self._in_use = self._in_use, aid
        yield
        self._in_use = outer

    def give_up(self) -> bool:
        """After an error: whether an aid caused it, which is then no longer used."""
        aid, self._in_use = self._in_use, None
        if aid is None or aid in self.failed:
            return False
        self.failed.add(aid)
        return True
