"""A read's result, of which the first rows or all are kept."""

import random
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import time
from typing import Any, NamedTuple

from dbmcp.errors import NotAvailable, Refused, SqlError
from dbmcp.gate.request import Answer, Request
from dbmcp.kept.origin import Origin
from dbmcp.results.masking import MaskedPlaces, shows_no_more
from dbmcp.results.rows import ResultColumn, Rows
from dbmcp.results.spool import Spool
from dbmcp.results.store import IDLE_MINUTES, ResultStore
from dbmcp.settings.model import Caller

NAME_PATTERN = r"r_[0-9a-z]{6}"

_CHARACTERS = (b"0123456789abcdefghijklmnopqrstuvwxyz" * 8)[:256]  # One for each byte.
_WAKE_SECONDS = 0.1
_NO_REMARKS = Rows((), iter(()))


class Mark(NamedTuple):
    """How far the pages have come of a result whose rows are not kept."""

    offset: int
    digest: bytes  # Of the rows before the offset.


class KeptResult:
    """Its spool begins with the rows that the caller has been given, in the order in which they were."""

    def __init__(self, origin: Origin, spool: Spool, masked: MaskedPlaces) -> None:
        # It need not be hard to guess, as a caller finds only their own results.
        self.name = "r_" + random.randbytes(6).translate(_CHARACTERS).decode()
        self.origin = origin
        self.key = origin.key
        self.spool = spool
        self.masked = masked
        self.remarks = _NO_REMARKS  # The engine's warnings and messages.
        self.checks: Sequence[Answer] = ()  # On the meaning of its query.
        self.read_at = time()
        self.given = 0  # How many of the spool's rows a page has shown or passed.
        self.mark: Mark | None = None
        self.earlier: tuple[str, ...] = ()  # The last results of the same query, whose pages may still be followed.
        self.session = ""  # In which its pages began.
        self.is_whole = False
        self.too_large = ""  # Why it cannot be kept whole.
        self.has_changed = False  # A second run did not have the rows that were given.
        self.table: Any = None  # Its rows in Arrow's form, once a query has needed that.
        self._lock = threading.Lock()

    @property
    def columns(self) -> Sequence[ResultColumn]:
        return self.spool.columns

    @property
    def next_offset(self) -> int:
        return self.mark.offset if self.mark else self.given

    @property
    def size(self) -> int:
        table_bytes: int = self.table.nbytes if self.table is not None else 0
        return self.spool.memory_bytes + self.spool.disk_bytes + self.origin.size + table_bytes

    def note_remarks(self, result: Rows) -> None:
        if result.warnings or result.messages:
            self.remarks = Rows((), iter(()), None, result.warnings, result.messages, result.messages_left_out)

    @contextmanager
    def held(self, request: Request) -> Iterator[None]:
        """Calls on one result take turns, as each may read it anew."""
        while not self._lock.acquire(timeout=_WAKE_SECONDS):
            request.call.check_deadline()
        try:
            yield
        finally:
            self._lock.release()

    def confirm_rights(self, request: Request) -> None:
        """Drops the result, and raises, if the caller could no longer read it as it is kept."""
        try:
            masked = self.origin.masked_now(request, self.columns)
        except (Refused, NotAvailable, SqlError) as error:
            raise self._dropped(request, f"its query can no longer run: {error.message}") from None
        if not shows_no_more(self.masked, masked):
            raise self._dropped(request, "more of its columns are masked now.")

    def _dropped(self, request: Request, reason: str) -> NotAvailable:
        request.results.remove(request.caller, self.name)
        return NotAvailable(f"The result {self.name} is gone, as {reason}", "Run the query again, with no offset.")


def names_in(given: str | Sequence[str] | None) -> list[str]:
    """The names that the argument `result` has: one, a list, or several with commas between them."""
    texts = [given] if isinstance(given, str) else given or ()
    return [name.strip().lower() for text in texts for name in text.split(",") if name.strip()]


def named(results: ResultStore[KeptResult], caller: Caller, name: str) -> KeptResult:
    """Another caller's result is answered as one that never was."""
    if kept := results.named(caller, name.strip().lower()):
        return kept
    raise NotAvailable(
        f"The result {name[:40]} is gone, or never was. Results end with the server, after {IDLE_MINUTES} idle minutes,"
        " when newer ones need the room, or when the server's settings change.",
        "Run its query again, and use the new name.",
    )
