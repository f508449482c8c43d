"""When a measurement is a trouble, and how it is put. The same limits hold on every engine."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dbmcp.plugin import TableKey
from dbmcp.plugin.health import Finding, Severity

MINUTE, HOUR, DAY = 60, 3600, 86_400
MEGABYTE, GIGABYTE = 2**20, 2**30

LARGE_ROWS = 10_000  # A smaller table is scanned in about a millisecond.
LAG_SECONDS = MINUTE
LONG_SECONDS = 5
SLOW_MS = 100
HEAVY_MS, HEAVY_SHARE = 60_000, 0.2  # A quick statement that is run so often that it takes this much of all time.
_FEW_MISSES, _MANY_MISSES = 10_000, 1_000_000


def grade(value: float, warning: float, critical: float = float("inf")) -> Severity:
    return "critical" if value >= critical else "warning" if value >= warning else "info"


def duration(seconds: float) -> str:
    for unit, length in (("days", DAY), ("h", HOUR), ("min", MINUTE)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"


def percent(share: float) -> str:
    """Rounded down, so that 100% is never said of less."""
    return f"{int(share * 100)}%"


def slow_query(name: str, sql: str, calls: int, total_ms: float, all_ms: float) -> Iterator[Finding]:
    mean_ms, share = total_ms / max(calls, 1), total_ms / max(all_ms, total_ms, 1)
    is_slow, is_heavy = mean_ms >= SLOW_MS, total_ms >= HEAVY_MS
    if is_slow or (is_heavy and share >= HEAVY_SHARE):
        recurs = (is_slow and is_heavy) or (mean_ms >= 1000 and calls >= 3)
        runs = "One run" if calls == 1 else f"{calls:,} runs"
        message = f"{runs} of {mean_ms:,.{0 if is_slow else 2}f} ms, {percent(share)} of all query time."
        yield Finding("warning" if recurs else "info", name, message, weight=total_ms, quotes=[("SQL", sql)])


class Session(NamedTuple):
    """Another client of the server, as far as the login may see it."""

    name: str
    user: str | None = None
    is_idle: bool = False
    sql: str | None = None  # Its present statement, or its last if it is idle.
    end: str = ""  # The statement that ends it.

    @property
    def label(self) -> str:
        return f"{self.name} ({self.user})" if self.user else self.name

    @property
    def quote(self) -> tuple[str, str | None]:
        return "Last SQL" if self.is_idle else "SQL", self.sql


class Wait(NamedTuple):
    """A session that waits for a lock."""

    blockers: Sequence[int]  # Empty where the engine does not name them.
    seconds: float
    table: str | None = None


def blocking(waits: Mapping[int, Wait], sessions: Mapping[int, Session]) -> Iterator[Finding]:
    """One finding for each session at the head of a queue, as ending any other would free nobody."""
    queues: dict[int, list[int]] = {}
    for waiter in waits:
        for head in _heads(waiter, waits):
            queues.setdefault(head, []).append(waiter)
    for head, queue in queues.items():
        longest = max(queue, key=lambda waiter: waits[waiter].seconds)
        seconds, table = waits[longest].seconds, ("Table", waits[longest].table)
        session = sessions.get(head) or Session(f"session {head}")
        severity = grade(seconds, 1, 30)
        if head in waits:
            message = f"Has waited {duration(seconds)} for a lock whose holder is not known. See long_transactions."
            yield Finding(severity, session.label, message, weight=seconds, quotes=[table, session.quote])
            continue
        count = "1 session" if len(queue) == 1 else f"{len(queue)} sessions"
        message = f"{'Is idle, and blocks' if session.is_idle else 'Blocks'} {count}, for {duration(seconds)} so far."
        quotes = [table, session.quote, ("Waiting", sessions[longest].sql if longest in sessions else None)]
        yield Finding(severity, session.label, message, session.end, weight=seconds, quotes=quotes)


def _heads(waiter: int, waits: Mapping[int, Wait]) -> list[int]:
    """In a deadlock, which has no head, the lowest number stands for one."""
    reached, seen = [waiter], {waiter}
    for each in reached:
        further = set(waits[each].blockers if each in waits else ()) - seen
        seen |= further
        reached += further
    return [each for each in reached if each not in waits or not waits[each].blockers] or [min(reached)]


def long_transaction(session: Session, seconds: float) -> Iterator[Finding]:
    """One that works may be a backup or a report, so only an idle one is ever critical."""
    if seconds >= LONG_SECONDS:
        severity = grade(seconds, MINUTE, HOUR) if session.is_idle else grade(seconds, 5 * MINUTE)
        state = "Is idle in" if session.is_idle else "Is working in"
        message = f"{state} a transaction that began {duration(seconds)} ago."
        yield Finding(severity, session.label, message, session.end, weight=seconds, quotes=[session.quote])


def connections(name: str, used: int, limit: int) -> Iterator[Finding]:
    if limit > 0 and used / limit >= 0.8:
        message = f"{used} of {limit} connections are in use. Close idle ones, use a pooler or raise the limit."
        yield Finding(grade(used / limit, 0.8, 0.95), name, message, weight=used / limit)


def running_out(
    name: str, first: int, last: int, limit: int, of: str, fix: str, tables: Sequence[TableKey]
) -> Iterator[Finding]:
    """A sequence that has gone from `first` to `last`. `of` says whose `limit` it is."""
    share = min((last - first) / (limit - first), 1) if limit != first else 1
    if share >= 0.75:
        message = f"Has used {percent(share)} of the values up to {limit}, the limit of {of}."
        yield Finding(grade(share, 0.75, 0.9), name, message, fix, tables, weight=share)


def cache(setting: str, misses: int, requests: int, least_hits: float) -> Iterator[Finding]:
    """A few misses are those of a server that is warming up."""
    if misses >= _FEW_MISSES and (hits := max(1 - misses / max(requests, 1), 0)) < least_hits:
        message = f"Only {percent(hits)} of page reads hit the cache. Look for large scans, or raise this setting."
        yield Finding(grade(misses, _MANY_MISSES), setting, message)


def replica_lag(name: str, seconds: float) -> Iterator[Finding]:
    if seconds >= LAG_SECONDS:
        yield Finding(grade(seconds, LAG_SECONDS, HOUR), name, f"Is {duration(seconds)} behind.", weight=seconds)


def wasted_space(name: str, share: float, size_bytes: int, fix: str, tables: Sequence[TableKey] = ()) -> Finding:
    severity = grade(share * size_bytes, 10 * MEGABYTE)
    return Finding(severity, name, f"About {percent(share)} of it is unused space.", fix, tables, (), size_bytes)
