"""Sends statements together and reads their replies in order, for the engines that are a network away."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from dbmcp.plugin import Pending, Query, SqlConnection


class _NotYet(BaseException):
    """A reader needs rows that have not come. No `except Exception` of its own takes this for a failure."""


class BatchingConnection(SqlConnection):
    """Keeps the queries that wait for a round trip. A subclass sends them, alone or around a statement."""

    def __init__(self) -> None:
        self._ahead: list[Pending] = []
        self._behind: list[Pending] = []
        self._gathered: dict[Hashable, Pending] | None = None  # While `together` runs.
        self._foreseen: dict[Hashable, Pending] = {}  # Inside `foreseeing`.
        self._catalog_timeout_ms = 0  # Inside `reading_catalog`.

    @abstractmethod
    def _exchange(self, batch: Sequence[Pending]) -> None:
        """Gives each query its outcome, or at least those up to the first that fails."""

    def reading_catalog(self, timeout_ms: int) -> AbstractContextManager[None]:
        return self._standing_alone(timeout_ms)

    @contextmanager
    def _standing_alone(self, timeout_ms: int) -> Iterator[None]:
        outer, self._catalog_timeout_ms = self._catalog_timeout_ms, timeout_ms
        try:
            yield
        finally:
            self._catalog_timeout_ms = outer

    def queue(self, query: Query | str, *, behind: bool = False) -> Pending:
        pending = Pending(query, self._send)
        (self._behind if behind else self._ahead).append(pending)
        return pending

    def fetch(self, query: Query | str) -> list[Sequence[Any]]:
        return self._answered(query).rows()

    def _answered(self, query: Query | str) -> Pending:
        if self._gathered is None:
            pending = Pending(query, self._send)
            self._send(pending)
            return pending
        key = query if isinstance(query, str) else (*query.parts, repr(query.values))
        pending = self._gathered.setdefault(key, Pending(query, self._send))
        if pending.outcome is not None:
            return pending
        if pending not in self._ahead:
            self._ahead.append(pending)
        raise _NotYet

    def together(self, *readers: Callable[[], Any]) -> list[Any]:
        """Runs each reader up to its first query that has no rows yet, sends all those, and begins again."""
        results: dict[int, Any] = {}
        if self._gathered is not None:  # The outermost call does the sending.
            if not _run_unfinished(readers, results):
                raise _NotYet
            return list(results.values())
        queued = list(self._ahead)
        self._gathered = dict(self._foreseen)
        try:
            while not _run_unfinished(readers, results):
                self._send_after(queued)
        finally:
            self._gathered = None
            self._ahead = [each for each in queued if each.outcome is None]
        return [results[place] for place in range(len(readers))]

    def foreseeing(self, reader: Callable[[], Any]) -> AbstractContextManager[None]:
        return self._with_foreseen(reader)

    @contextmanager
    def _with_foreseen(self, reader: Callable[[], Any]) -> Iterator[None]:
        queued, self._gathered = self._take_ahead(), self._foreseen
        try:
            _run_unfinished([reader], {})
            self._gathered, self._ahead = None, queued
            yield
        finally:
            self._gathered, self._foreseen = None, {}

    def _foreseen_anew(self) -> list[Pending]:
        """For each attempt at a read, as what came behind an earlier one says nothing of this one."""
        for pending in self._foreseen.values():
            pending.outcome = None
        return list(self._foreseen.values())

    def _send(self, pending: Pending) -> None:
        if pending in self._behind:
            self._behind.remove(pending)
        if pending not in self._ahead:
            self._ahead.append(pending)
        self._send_after(self._ahead[: self._ahead.index(pending)])

    def _send_after(self, leading: Sequence[Pending]) -> None:
        """Sends all that waits. The failure of a `leading` query is raised, as the others may rest on it."""
        self._exchange(self._take_ahead())
        raise_first_error(leading)

    def _send_queued(self) -> None:
        if self._ahead:
            self._send_after(self._ahead)

    def _take_ahead(self) -> list[Pending]:
        taken, self._ahead = self._ahead, []
        return taken

    def _take_behind(self) -> list[Pending]:
        taken, self._behind = self._behind, []
        return taken


def raise_first_error(batch: Sequence[Pending]) -> None:
    for pending in batch:
        if isinstance(pending.outcome, Exception):
            raise pending.outcome


def _run_unfinished(readers: Sequence[Callable[[], Any]], results: dict[int, Any]) -> bool:
    """Whether all have finished now."""
    for place, read in enumerate(readers):
        try:
            if place not in results:
                results[place] = read()
        except _NotYet:
            continue
    return len(results) == len(readers)
