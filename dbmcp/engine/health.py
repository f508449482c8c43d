"""What a driver needs in order to check its database's health."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Literal, NamedTuple

from dbmcp.catalog.model import TableKey
from dbmcp.sql.rules import Lexicon

CHECKS = (
    "slow_queries",
    "blocking",
    "long_transactions",
    "connections",
    "invalid_indexes",
    "duplicate_indexes",
    "unused_indexes",
    "unindexed_foreign_keys",
    "missing_primary_keys",
    "sequences",
    "bloat",
    "stale_statistics",
    "wraparound",
    "replication",
    "invalid_constraints",
    "cache",
)

Severity = Literal["critical", "warning", "info"]
SEVERITIES: Sequence[Severity] = ("critical", "warning", "info")


class Finding(NamedTuple):
    """One trouble. Its message holds no value of a row, no count of rows, and no text of a query."""

    severity: Severity
    object: str
    message: str
    fix: str = ""  # For a person to run; empty where no statement mends it.
    tables: Sequence[TableKey] = ()  # Every table or sequence that it names. It is hidden with any of them.
    columns: Sequence[str] = ()  # Those of the first table that it concerns.
    size_bytes: int = 0  # What the object takes. Callers with rights of their own are not told.
    weight: float = 0  # Orders the findings of one check and severity, before their size does.
    quotes: Sequence[tuple[str, str | None]] = ()  # Labels and others' SQL, which the core shows without its values.


class Unseen(NamedTuple):
    """A part that a check could not look at, which keeps it from passing."""

    reason: str  # Names the right, the setting or the extension that is needed.
    tables: Sequence[TableKey] = ()  # If one of these is hidden, the part is not missed.


class CannotLook(Exception):
    """Ends a check as skipped. Its text is the reason."""


Findings = Iterable[Finding | Unseen]


class Checkup:
    """One run of the checks on one connection. A check is a method with its name, which gives `Findings`."""

    caveat = ""  # What a reader must know of the whole answer.
    reason_if_absent = "Does not apply to this engine."
    without: frozenset[str] = frozenset()  # Checks that it inherits, and that do not apply.
    runs_together = False  # Whether its checks may be given to `Connection.together`, inside one `reading`.
    lexicon = Lexicon()  # How the SQL of other sessions is written.

    def __init__(self, connection: Any) -> None:
        self.connection = connection

    def check(self, name: str) -> Callable[[], Findings] | None:
        return None if name in self.without else getattr(self, name, None)

    @contextmanager
    def session(self) -> Iterator[None]:
        """Surrounds all the checks, for settings that no transaction takes back."""
        yield

    def reading(self, timeout_ms: int) -> AbstractContextManager[None]:
        """Surrounds one check, so that its failure leaves the next one a sound connection."""
        reading: AbstractContextManager[None] = self.connection.reading(timeout_ms)
        return reading


def amount(size_bytes: float) -> str:
    """Such as `12 MB`."""
    for unit in ("bytes", "kB", "MB", "GB"):
        if size_bytes < 2048:
            return f"{size_bytes:.0f} {unit}"
        size_bytes /= 1024
    return f"{size_bytes:.0f} TB"
