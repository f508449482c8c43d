"""The health checks of MySQL and MariaDB that concern the server: its sessions, statements, replicas and cache."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dbmcp.plugin.health import CannotLook, Finding, Findings, Unseen

from .. import health_rules as rules
from ..health_rules import Session, Wait
from .health_storage import StorageChecks
from .indexing import IS_APPLICATION_WORK

_PICOSECONDS = 10**9  # In a millisecond.
_DIGESTS = f"""
    SELECT left(digest, 16), digest_text, count_star, sum_timer_wait / {_PICOSECONDS}
    FROM performance_schema.events_statements_summary_by_digest
    WHERE (schema_name = database() OR database() IS NULL) AND {IS_APPLICATION_WORK}
"""
_DIGESTS_ARE_OFF = """
    SELECT 1 FROM performance_schema.setup_consumers WHERE name = 'statements_digest' AND enabled = 'NO'
"""
# InnoDB gives a transaction's start in the system's time zone, whatever the session's is.
_SINCE = "timestampdiff(SECOND, {}, convert_tz(now(), @@time_zone, 'SYSTEM'))"
_TRANSACTIONS = f"""
    SELECT trx_mysql_thread_id, {_SINCE.format("trx_started")} FROM information_schema.innodb_trx
    WHERE trx_mysql_thread_id <> connection_id()
"""
_ROW_WAITS = f"""
    SELECT w.trx_mysql_thread_id, b.trx_mysql_thread_id, {_SINCE.format("w.trx_wait_started")}
    FROM information_schema.innodb_trx w LEFT JOIN {{table}} l ON l.requesting_{{id}} = w.trx_id
    LEFT JOIN information_schema.innodb_trx b ON b.trx_id = l.blocking_{{id}} WHERE w.trx_state = 'LOCK WAIT'
"""
_UNNAMED_ROW_WAITS = f"""
    SELECT trx_mysql_thread_id, NULL, {_SINCE.format("trx_wait_started")}
    FROM information_schema.innodb_trx WHERE trx_state = 'LOCK WAIT'
"""
# Readers and writers of rows do not conflict with each other, but they queue behind an ALTER that waits.
_METADATA_WAITS = """
    SELECT wt.processlist_id, bt.processlist_id FROM performance_schema.metadata_locks w
    JOIN performance_schema.metadata_locks b ON b.object_type = w.object_type AND b.object_schema <=> w.object_schema
        AND b.object_name <=> w.object_name AND b.owner_thread_id <> w.owner_thread_id
    JOIN performance_schema.threads wt ON wt.thread_id = w.owner_thread_id
    JOIN performance_schema.threads bt ON bt.thread_id = b.owner_thread_id
    WHERE w.lock_status = 'PENDING' AND (
        b.lock_type IN ('EXCLUSIVE', 'SHARED_NO_READ_WRITE') OR b.lock_status = 'GRANTED' AND (
            w.lock_type NOT IN ('SHARED_READ', 'SHARED_WRITE')
            OR w.lock_type = 'SHARED_WRITE' AND b.lock_type IN ('SHARED_READ_ONLY', 'SHARED_NO_WRITE')))
"""
_PROCESSES = "SELECT id, user, command, db <=> database(), info, state, time FROM information_schema.processlist"
_PROCESS_RIGHT = "Needs the PROCESS privilege."


class MySQLCheckup(StorageChecks):
    """All but `wraparound`, as InnoDB's transaction ids do not come round."""

    def slow_queries(self) -> Findings:
        self.require_performance_schema()
        if self.fetch(_DIGESTS_ARE_OFF, needs="Needs SELECT on performance_schema."):
            raise CannotLook("Needs the consumer statements_digest of performance_schema.")
        rows = self.fetch(_DIGESTS, needs="Needs SELECT on performance_schema.")
        all_ms = sum(float(row[3]) for row in rows)
        for digest, sql, calls, total_ms in rows:
            yield from rules.slow_query(f"digest {digest}", sql, calls, float(total_ms), all_ms)

    def _sessions(self) -> tuple[Mapping[int, Session], Mapping[int, float]]:
        """All of them, and how long those have waited that want a table's lock. Other databases' SQL is left out."""
        sessions, waiting = {}, {}
        for number, user, command, is_here, sql, state, seconds in self.fetch(_PROCESSES):
            text = sql if is_here else None
            sessions[number] = Session(f"session {number}", user, command == "Sleep", text, f"KILL {number};")
            if (state or "").startswith("Waiting for") and state.endswith((" lock", "table flush")):
                waiting[number] = seconds
        return sessions | {0: Session("a prepared XA transaction", is_idle=True)}, waiting

    def long_transactions(self) -> Findings:
        """Those of every database, since any of them keeps InnoDB from purging old rows."""
        transactions = self.fetch(_TRANSACTIONS, needs=_PROCESS_RIGHT)
        sessions, _ = self._sessions()
        for number, seconds in transactions:
            if number in sessions:
                yield from rules.long_transaction(sessions[number], seconds or 0)

    def blocking(self) -> Findings:
        unnamed = self.fetch(_UNNAMED_ROW_WAITS, needs=_PROCESS_RIGHT)
        sessions, waiting = self._sessions()
        waits: list[Sequence[Any]] = []
        if unnamed:
            waits += self._named_row_waits() or unnamed
            waiting = {**waiting, **{waiter: seconds or 0 for waiter, _, seconds in waits}}
        if waiting:
            waits += self.fetch_if_able(_METADATA_WAITS) or ()
        blockers = _blockers(waiting, waits)
        yield from rules.blocking({each: Wait(blockers[each], waiting[each]) for each in waiting}, sessions)
        if not all(blockers.values()):
            yield Unseen("Needs performance_schema with its metadata locks, and SELECT on it, to name each holder.")

    def _named_row_waits(self) -> Sequence[Sequence[Any]] | None:
        older = _ROW_WAITS.format(table="information_schema.innodb_lock_waits", id="trx_id")
        newer = _ROW_WAITS.format(table="performance_schema.data_lock_waits", id="engine_transaction_id")
        return self.fetch_if_able(older) or self.fetch_if_able(newer)

    def connections(self) -> Findings:
        limit = self.fetch("SELECT @@max_connections")[0][0]
        yield from rules.connections("max_connections", self.status["threads_connected"], limit)
        if refused := self.status.get("connection_errors_max_connections"):
            message = f"Has turned away {refused:,} connections in {rules.duration(self.status['uptime'])}."
            yield Finding("info", "max_connections", message)

    def replication(self) -> Findings:
        """A replica knows its own state, and its source does not. An error's text may quote a row, so it stays out."""
        forms = ["SHOW ALL SLAVES STATUS"] if self.is_mariadb else ["SHOW REPLICA STATUS", "SHOW SLAVE STATUS"]
        channels = next((rows for form in forms if (rows := self.records(form)) is not None), None)
        if channels is None:
            raise CannotLook(f"Needs the {'SLAVE MONITOR' if self.is_mariadb else 'REPLICATION CLIENT'} privilege.")
        for channel in channels:
            yield from self._judge_channel(channel, forms[0])

    def _judge_channel(self, channel: Mapping[str, Any], status_command: str) -> Findings:
        facts = {key.replace("slave", "replica").replace("master", "source"): channel[key] for key in channel}
        name = facts.get("connection_name") or facts.get("channel_name")
        label = f"replication from {facts['source_host']}"
        if name:
            label += f" ({name})"
        error = facts["last_sql_errno"] or facts["last_io_errno"]
        if facts["replica_io_running"] == facts["replica_sql_running"] == "Yes":
            behind = facts["seconds_behind_source"] or 0
            yield from rules.replica_lag(label, behind - facts.get("sql_delay", 0))
        elif error:
            yield Finding("critical", label, f"Fails with error {error}. {status_command} says more.")
        elif facts["replica_io_running"] == "Connecting":
            yield Finding("critical", label, f"Is not connected. {status_command} says more.")
        else:
            fix = self._start_replica(name or "", "replica_io_running" in channel)
            yield Finding("critical", label, "Is stopped.", fix)

    def _start_replica(self, channel: str, has_new_words: bool) -> str:
        which = channel and f"{'' if self.is_mariadb else ' FOR CHANNEL'} {self.literal(channel)}"
        return f"START {'REPLICA' if has_new_words else 'SLAVE'}{which};"

    def cache(self) -> Findings:
        """InnoDB counts a request for nearly every row, so its share of hits is high even on a cache that is small."""
        misses, requests = (self.status[f"innodb_buffer_pool_{name}"] for name in ("reads", "read_requests"))
        yield from rules.cache("innodb_buffer_pool_size", misses, requests, 0.97)


def _blockers(waiters: Iterable[int], waits: Iterable[Sequence[Any]]) -> dict[int, list[int]]:
    blockers: dict[int, list[int]] = {waiter: [] for waiter in waiters}
    for waiter, blocker, *_ in waits:
        if waiter in blockers and blocker is not None:
            blockers[waiter].append(blocker)
    return blockers
