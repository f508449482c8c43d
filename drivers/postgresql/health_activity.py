"""PostgreSQL's health checks of sessions and statements."""

from collections.abc import Mapping

from dbmcp.plugin.health import CannotLook, Finding, Findings, Unseen

from .. import health_rules as rules
from ..health_rules import Session, Wait
from .health_schema import THIS_DATABASE, SchemaChecks
from .statement_log import IS_APPLICATION_WORK, NOT_VISIBLE, reading_texts, statement_log

_LOCK = "locktype, database, relation, page, tuple, virtualxid, transactionid::text, classid, objid, objsubid"
# Before pg_blocking_pids, which also knows which modes conflict.
_HOLDERS = f"""ARRAY(
    SELECT coalesce(h.pid, 0) FROM pg_catalog.pg_locks h WHERE h.granted AND h.pid IS DISTINCT FROM w.pid
    AND ({_LOCK}) IS NOT DISTINCT FROM (w.{_LOCK.replace(", ", ", w.")})
    AND (w.locktype <> 'relation' OR w.mode !~ '^(AccessShare|Row)' OR h.mode !~ '^(AccessShare|Row)'))"""
_PREPARED = 0  # What pg_blocking_pids gives for a prepared transaction.


class ActivityChecks(SchemaChecks):
    def needs_statistics_role(self, what: str) -> Unseen:
        return Unseen(f"Needs {self.since(10, 'the role pg_read_all_stats', 'a superuser')} to see {what}.")

    def slow_queries(self) -> Findings:
        view, total = statement_log(self.reader)
        slowest = f"""
            WITH statements AS (
                SELECT queryid, min(query) AS query, sum(calls)::int8 AS calls, sum({total}) AS total
                FROM {view} s
                WHERE dbid = {THIS_DATABASE} AND coalesce(to_jsonb(s) ->> 'toplevel', 'true') = 'true' GROUP BY 1
            ), own AS (
                SELECT *, sum(total) OVER () AS overall FROM statements WHERE {IS_APPLICATION_WORK}
            )
            SELECT queryid, TEXT(query), calls, total, overall FROM own
            WHERE total >= least(calls * {rules.SLOW_MS}, {rules.HEAVY_MS})
            UNION ALL SELECT NULL, NULL, 0, 0, 0 FROM statements WHERE query = '{NOT_VISIBLE}'
        """
        with reading_texts():
            rows = self.fetch(slowest)
        for number, sql, calls, total_ms, all_ms in rows:
            if sql is None:
                yield self.needs_statistics_role("other users' statements")
            else:
                yield from rules.slow_query(f"query {number}", sql, calls, total_ms, all_ms)

    def _sessions(self) -> Mapping[int, tuple[Session, float | None]]:
        """Those of this database, each with the age of its transaction. It is None where the login may not see it."""
        is_client = self.since(10, "coalesce(backend_type, 'client backend') = 'client backend'", "true")
        rows = self.fetch(f"""
            SELECT pid, TEXT(usename), state, TEXT(query), CASE WHEN {is_client} AND query !~ '^autovacuum:'
                THEN coalesce(extract(epoch FROM clock_timestamp() - xact_start), 0) ELSE 0 END::float8
            FROM pg_catalog.pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()
        """)
        found = {}
        for pid, user, state, sql, seconds in rows:
            is_seen = sql != NOT_VISIBLE and state != "disabled"
            is_idle = (state or "").startswith("idle")
            end = f"SELECT pg_terminate_backend({pid});"
            session = Session(f"session {pid}", user, is_idle, sql if is_seen else None, end)
            found[pid] = session, seconds if is_seen or user is None else None
        return found

    def blocking(self) -> Findings:
        """Every login sees all locks, though not the statements that took them."""
        since = self.since(14, "waitstart", "query_start")
        rows = self.fetch(f"""
            WITH locks AS (SELECT * FROM pg_catalog.pg_locks WHERE NOT granted OR locktype = 'tuple')
            SELECT w.pid, array_to_string({self.since(9.6, "pg_blocking_pids(w.pid)", _HOLDERS)}, ' '),
                coalesce(extract(epoch FROM clock_timestamp() - {since}), 0)::float8,
                TEXT(nspname), TEXT(relname), {self.since(14, "true", "query_start IS NOT NULL")}
            FROM locks w JOIN pg_catalog.pg_stat_activity a ON a.pid = w.pid
            LEFT JOIN pg_catalog.pg_class c
                ON c.oid = coalesce(w.relation, (SELECT min(relation::int8)::oid FROM locks WHERE pid = w.pid))
            LEFT JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
            WHERE NOT granted AND datname = current_database()
        """)
        waits = {
            pid: Wait(list(map(int, blockers.split())), seconds, table and self.named(schema, table))
            for pid, blockers, seconds, schema, table, _ in rows
            if blockers
        }
        if not all(row[-1] for row in rows):
            yield self.needs_statistics_role("how long others have waited")
        if waits:
            sessions = {pid: session for pid, (session, _) in self._sessions().items()}
            yield from rules.blocking(waits, sessions | {_PREPARED: Session("a prepared transaction")})

    def long_transactions(self) -> Findings:
        if not self.fetch("SELECT current_setting('track_activities')::bool")[0][0]:
            raise CannotLook("Needs track_activities = on.")
        for session, seconds in self._sessions().values():
            if seconds is None:
                yield self.needs_statistics_role("other users' sessions")
            else:
                yield from rules.long_transaction(session, seconds)
        for name, seconds in self.fetch(f"""
            SELECT quote_literal(gid), extract(epoch FROM now() - prepared)::float8 FROM pg_catalog.pg_prepared_xacts
            WHERE database = current_database() AND prepared <= now() - interval '{rules.LONG_SECONDS} s'
        """):
            message = f"Was prepared {rules.duration(seconds)} ago. Ask its coordinator whether it must commit."
            severity = rules.grade(seconds, rules.MINUTE, rules.HOUR)
            yield Finding(severity, f"transaction {name}", message, f"ROLLBACK PREPARED {name};", weight=seconds)

    def connections(self) -> Findings:
        """A role's limit is left out for our own login, whose pool may fill it by design."""
        is_client = self.since(10, "coalesce(backend_type, 'client backend') = 'client backend'", "true")
        reserved = self.since(16, "current_setting('reserved_connections')::int", "0")
        for name, used, limit in self.fetch(f"""
            WITH clients AS (
                SELECT datid, usesysid FROM pg_catalog.pg_stat_activity
                WHERE datid IS NOT NULL AND usesysid IS NOT NULL AND {is_client})
            SELECT 'max_connections', count(*), current_setting('max_connections')::int
                - current_setting('superuser_reserved_connections')::int - {reserved} FROM clients
            UNION ALL SELECT 'database ' || quote_ident(datname), count(*), datconnlimit
            FROM clients JOIN pg_catalog.pg_database d ON d.oid = datid
            WHERE datname = current_database() GROUP BY datname, datconnlimit
            UNION ALL SELECT 'role ' || quote_ident(rolname), count(*), rolconnlimit
            FROM clients JOIN pg_catalog.pg_roles r ON r.oid = usesysid
            WHERE rolname <> session_user AND NOT rolsuper GROUP BY rolname, rolconnlimit
        """):
            yield from rules.connections(name, used, limit)
