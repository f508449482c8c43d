"""Each caller's kept results: within a size, for a time, and with few of their rows in memory."""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, Protocol, TypeVar

from dbmcp.results.spool import Spool, SpoolFile

IDLE_MINUTES = 30
MEGABYTE = 1_000_000

_MAX_MEMORY_BYTES = 4_000_000  # For all callers. Python takes a few times as much.
# A result counts as at least this share of the limit, which bounds a caller's results and open files.
_MOST_RESULTS = 2000
_MOST_FILES = 128
_SHARED_FILE_BYTES = 8_000_000  # Small results share a file, which goes with the last of them.
_SWEEP_SECONDS = 30

log = logging.getLogger(__name__)


class Keepable(Protocol):
    name: str
    key: Hashable  # The same for each result of one query.
    spool: Spool

    @property
    def size(self) -> int: ...


_Result = TypeVar("_Result", bound=Keepable)


class _Entry(Generic[_Result]):
    __slots__ = ("charge", "result", "used_at")

    def __init__(self, result: _Result, charge: int) -> None:
        self.result = result
        self.charge = charge
        self.used_at = time.monotonic()


class _Shelf(Generic[_Result]):
    """One caller's results, the least recently used first."""

    def __init__(self) -> None:
        self.entries: OrderedDict[str, _Entry[_Result]] = OrderedDict()
        self.latest: dict[Hashable, str] = {}
        self.charge = 0

    def remove(self, name: str) -> None:
        if entry := self.entries.pop(name, None):
            self.charge -= entry.charge
            if self.latest.get(entry.result.key) == name:
                del self.latest[entry.result.key]


class ResultStore(Generic[_Result]):
    """An `owner` is a caller with all their rights, so a caller whose rights have changed is another owner."""

    def __init__(self, max_bytes: int, idle_seconds: float = IDLE_MINUTES * 60) -> None:
        self.max_bytes = max_bytes
        self._idle_seconds = idle_seconds
        self._shelves: dict[Hashable, _Shelf[_Result]] = {}
        self._lock = threading.Lock()
        self._in_memory: list[Spool] = []
        self._memory_bytes = 0
        self._tidy_at = _MOST_RESULTS  # The length of that list at which the spools of results that have gone leave it.
        self._is_crowded = threading.Event()
        self._keeper: threading.Thread | None = None
        self._may_stay: Callable[[_Result], bool] | None = None

    def add(self, owner: Hashable, result: _Result) -> None:
        """Keeps a new result, as the latest of its query."""
        with self._lock:
            if self._may_stay and not self._may_stay(result):
                return
            shelf = self._shelves.get(owner) or self._shelves.setdefault(owner, _Shelf())
            shelf.latest[result.key] = result.name
            self._put(shelf, result)
            if not self._keeper:
                self._keeper = threading.Thread(target=self._keep_order, name="results", daemon=True)
                self._keeper.start()

    def resized(self, owner: Hashable, result: _Result) -> None:
        """Makes room for a result that has grown, unless it has gone meanwhile."""
        with self._lock:
            shelf = self._shelves.get(owner)
            if shelf and (entry := shelf.entries.pop(result.name, None)):
                shelf.charge -= entry.charge
                self._put(shelf, result)

    def _put(self, shelf: _Shelf[_Result], result: _Result) -> None:
        least = self.max_bytes // (_MOST_FILES if result.spool.file else _MOST_RESULTS)
        entry = shelf.entries[result.name] = _Entry(result, max(result.size, least))
        shelf.charge += entry.charge
        while shelf.charge > self.max_bytes and len(shelf.entries) > 1:
            shelf.remove(next(iter(shelf.entries)))
        if result.spool.memory_bytes:
            self._in_memory.append(result.spool)
            self._memory_bytes += result.spool.memory_bytes
            if self._memory_bytes > _MAX_MEMORY_BYTES or len(self._in_memory) > self._tidy_at:
                self._is_crowded.set()

    def named(self, owner: Hashable, name: str) -> _Result | None:
        with self._lock:
            return self._use(self._shelves.get(owner), name)

    def latest(self, owner: Hashable, key: Hashable) -> _Result | None:
        with self._lock:
            shelf = self._shelves.get(owner)
            return self._use(shelf, shelf.latest.get(key, "")) if shelf else None

    def _use(self, shelf: _Shelf[_Result] | None, name: str) -> _Result | None:
        entry = shelf.entries.get(name) if shelf else None
        if not shelf or not entry or self._is_idle(entry):
            return None
        entry.used_at = time.monotonic()
        shelf.entries.move_to_end(name)
        return entry.result

    def _is_idle(self, entry: _Entry[_Result]) -> bool:
        return time.monotonic() - entry.used_at > self._idle_seconds

    def remove(self, owner: Hashable, name: str) -> None:
        with self._lock:
            if shelf := self._shelves.get(owner):
                shelf.remove(name)

    def keep_only(self, may_stay: Callable[[_Result], bool]) -> None:
        """Of the present results, and of those that are added later."""
        with self._lock:
            self._may_stay = may_stay
            for shelf in self._shelves.values():
                for name in [name for name, entry in shelf.entries.items() if not may_stay(entry.result)]:
                    shelf.remove(name)

    def clear(self) -> None:
        with self._lock:
            self._shelves.clear()
            self._in_memory, self._memory_bytes = [], 0

    def _keep_order(self) -> None:
        """On a thread of its own, so that no read waits for the disk."""
        while True:
            self._is_crowded.wait(_SWEEP_SECONDS)
            self._is_crowded.clear()
            self._remove_idle()
            self._spill(self._take_from_memory())

    def _remove_idle(self) -> None:
        with self._lock:
            for owner, shelf in list(self._shelves.items()):
                while shelf.entries and self._is_idle(next(iter(shelf.entries.values()))):
                    shelf.remove(next(iter(shelf.entries)))
                if not shelf.entries:
                    del self._shelves[owner]

    def _take_from_memory(self) -> list[Spool]:
        """The spools to move to disk. Those of results that have gone are let go."""
        with self._lock:
            kept = {entry.result.spool for shelf in self._shelves.values() for entry in shelf.entries.values()}
            spools = [spool for spool in self._in_memory if spool in kept]
            memory_bytes = sum(spool.memory_bytes for spool in spools)
            may_stay = memory_bytes <= _MAX_MEMORY_BYTES // 2
            self._in_memory, self._memory_bytes = (spools, memory_bytes) if may_stay else ([], 0)
            self._tidy_at = len(self._in_memory) + _MOST_RESULTS
        return [] if may_stay else spools

    def _spill(self, spools: list[Spool]) -> None:
        file = None
        try:
            for spool in spools:
                if not file or file.size > _SHARED_FILE_BYTES:
                    file = SpoolFile()
                spool.spill(file)
        except Exception as error:  # They stay in memory, within their owners' limits.
            log.warning("Kept results cannot be written to the temporary folder: %s", error)
