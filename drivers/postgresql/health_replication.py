"""PostgreSQL's health check of standbys, slots, subscriptions and the archive."""

from dbmcp.plugin.health import Finding, Findings, Unseen, amount

from .. import health_rules as rules
from ..health_rules import GIGABYTE
from .health_activity import ActivityChecks
from .health_schema import THIS_DATABASE


class ReplicationChecks(ActivityChecks):
    def replication(self) -> Findings:
        yield from self._as_standby() if self.server.is_standby else self._as_primary()
        yield from self._slots()
        yield from self._standbys()

    def _wal(self, sql: str) -> str:
        """Version 10 renamed the log and its positions."""
        return self.since(10, sql, sql.replace("_wal_", "_xlog_").replace("_lsn", "_location"))

    def _bytes_behind(self, position: str) -> str:
        newest = self._wal("pg_last_wal_replay_lsn()" if self.server.is_standby else "pg_current_wal_lsn()")
        return f"coalesce({newest} - {position}, 0)::float8"

    def _slots(self) -> Findings:
        for name, is_active, is_lost, behind in self.fetch(f"""
            SELECT slot_name, active OR {self.since(17, "synced AND pg_is_in_recovery()", "false")},
                {self.since(13, "wal_status = 'lost'", "false")}, {self._bytes_behind("restart_lsn")}
            FROM pg_catalog.pg_replication_slots
        """):
            label, drop = f"slot {name}", f"SELECT pg_drop_replication_slot('{name}');"
            severity = rules.grade(behind, 0, 10 * GIGABYTE)
            if is_lost:
                yield Finding("critical", label, "Has lost WAL that its reader needs.", drop)
            elif not is_active:
                message = f"Has no reader, and keeps all WAL: {amount(behind)} so far. Drop it if none will return."
                yield Finding(severity, label, message, drop, weight=behind)
            elif behind >= GIGABYTE:
                yield Finding(severity, label, f"Its reader is {amount(behind)} of WAL behind.", weight=behind)

    def _standbys(self) -> Findings:
        for name, state, behind, seconds in self.fetch(f"""
            SELECT concat_ws(' ', 'standby', nullif(application_name, ''), host(client_addr)), state,
                {self._bytes_behind(self._wal("replay_lsn"))},
                coalesce({self.since(10, "extract(epoch FROM replay_lag)", "0")}, 0)::float8
            FROM pg_catalog.pg_stat_replication
        """):
            if state is None:
                yield self.needs_statistics_role("the standbys' lag")
            elif behind >= GIGABYTE:
                yield Finding(rules.grade(behind, 0, 10 * GIGABYTE), name, f"Is {amount(behind)} of WAL behind.")
            elif behind > 0:
                yield from rules.replica_lag(name, seconds)

    def _as_primary(self) -> Findings:
        lacks_standby, archive_fails = self.fetch("""
            SELECT current_setting('synchronous_standby_names') <> ''
                    AND current_setting('synchronous_commit') NOT IN ('off', 'local')
                    AND NOT EXISTS (
                        SELECT 1 FROM pg_catalog.pg_stat_replication WHERE sync_state IS DISTINCT FROM 'async'),
                current_setting('archive_mode') <> 'off'
                    AND last_failed_time > coalesce(last_archived_time, '-infinity')
            FROM pg_catalog.pg_stat_archiver
        """)[0]
        if lacks_standby:
            yield Finding("critical", "synchronous_standby_names", "No such standby is connected, so commits wait.")
        if archive_fails:
            yield Finding("critical", "archive_command", "Fails, so WAL piles up and backups fall behind.")
        if self.server.version >= 100_000:
            yield from self._subscriptions()

    def _subscriptions(self) -> Findings:
        for name, is_enabled in self.fetch(f"""
            SELECT TEXT(subname), subenabled FROM pg_catalog.pg_subscription s WHERE subdbid = {THIS_DATABASE}
                AND subname NOT IN (SELECT subname FROM pg_catalog.pg_stat_subscription WHERE pid IS NOT NULL)
        """):
            label = f"subscription {self.spell(name)}"
            if is_enabled:
                yield Finding("critical", label, "Its worker is not running. The server's log says why.")
            else:
                yield Finding("warning", label, "Is disabled.", f"ALTER SUBSCRIPTION {self.quoted(name)} ENABLE;")

    def _as_standby(self) -> Findings:
        """The time since the last replayed commit is a lag only while there is something left to replay."""
        receives = self.since(9.6, "EXISTS (SELECT 1 FROM pg_catalog.pg_stat_wal_receiver)", "NULL::bool")
        is_paused, is_receiving, seconds = self.fetch(f"""
            SELECT {self._wal("pg_is_wal_replay_paused()")}, {receives},
                CASE WHEN {self._wal("pg_last_wal_receive_lsn() > pg_last_wal_replay_lsn()")}
                    THEN extract(epoch FROM now() - pg_last_xact_replay_timestamp())::float8 END
        """)[0]
        if is_paused:
            yield Finding("warning", "this standby", "Replay is paused.", self._wal("SELECT pg_wal_replay_resume();"))
        if is_receiving is None:
            yield Unseen("Needs PostgreSQL 9.6 to see whether the standby streams.")
        elif not is_receiving:
            yield Finding("warning", "this standby", "Is not streaming from a primary.")
        yield from rules.replica_lag("this standby", seconds or 0)
