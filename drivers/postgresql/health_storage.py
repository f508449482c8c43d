"""PostgreSQL's health checks of space, statistics and vacuuming."""

from collections.abc import Iterator

from dbmcp.plugin import TableKey
from dbmcp.plugin.health import CannotLook, Finding, Findings, Unseen

from .. import health_rules as rules
from ..health_rules import MEGABYTE, percent
from ..health_schema import unused
from .catalog import CLASSES
from .health_schema import USER_SCHEMAS, SchemaChecks, TableStatistics

_FEW_ROWS = 1000
_OLD, _NEAR_THE_END = 500_000_000, 1_500_000_000  # Of the 2**31 transaction ids that can be told apart.
# The bytes that the rows of each large table or B-tree would take if they were packed, from the planner's column
# widths. A row has a header and a pointer, and each value about half its alignment as padding.
_PACKED = f"""
    WITH stored AS (
        SELECT nspname, c.relname, c.oid AS relation, x.relname AS name, x.relkind, x.relpages, x.reltuples, indkey,
            coalesce(substring(array_to_string(x.reloptions, ' ') FROM 'fillfactor=([0-9]+)')::int,
                CASE x.relkind WHEN 'i' THEN 90 ELSE 100 END) AS fill
        FROM pg_catalog.pg_class x LEFT JOIN pg_catalog.pg_index ON indexrelid = x.oid
        LEFT JOIN pg_catalog.pg_am a ON a.oid = x.relam JOIN ({CLASSES}) ON c.oid = coalesce(indrelid, x.oid)
        WHERE x.relpages >= {{pages}} AND x.reltuples >= 0 AND {USER_SCHEMAS} AND (
            x.relkind IN ('r', 'm') AND coalesce(amname, 'heap') = 'heap'
            OR x.relkind = 'i' AND amname = 'btree' AND indexprs IS NULL AND indisvalid)
    )
    SELECT TEXT(nspname), TEXT(relname), TEXT(name), relkind = 'i', relpages,
        has_table_privilege(relation, 'SELECT') AND NOT row_security_active(relation),
        (SELECT CASE WHEN count(*) = count(width) THEN sum(width) END FROM (
            SELECT (SELECT (1 - null_frac) * avg_width FROM pg_catalog.pg_stats s
                WHERE (schemaname, tablename, s.attname) = (nspname, relname, a.attname) AND NOT inherited
            ) + CASE attalign WHEN 'd' THEN 3 WHEN 'i' THEN 1 ELSE 0 END AS width
            FROM pg_catalog.pg_attribute a WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped
                AND (indkey IS NULL OR attnum = ANY (indkey::int2[])) OFFSET 0
        ) widths)::float8, reltuples::float8, fill
    FROM stored
"""


class StorageChecks(SchemaChecks):
    def _require_counters(self) -> None:
        if self.server.is_standby:
            raise CannotLook("Needs the primary's counters, which a standby lacks.")
        if not self.server.counts:
            raise CannotLook("Needs track_counts = on.")

    def unused_indexes(self) -> Findings:
        """Counters that were never reset are at least as old as the server's start."""
        self._require_counters()
        rows = self.fetch(f"""
            SELECT TEXT(nspname), TEXT(relname), (
                SELECT extract(epoch FROM now() - coalesce(stats_reset, pg_postmaster_start_time()))::float8
                FROM pg_catalog.pg_stat_database WHERE datname = current_database())
            FROM {CLASSES} WHERE relkind = 'i' AND {USER_SCHEMAS} AND pg_stat_get_numscans(c.oid) = 0
                AND relpages >= {MEGABYTE // self.server.page_bytes}
        """)
        idle = {(schema, name): seconds for schema, name, seconds in rows}
        for index in self.all_indexes() if idle else ():
            if (key := (index.table[0], index.name)) in idle and self.is_spare(index):
                yield unused(index, self.index_name(index), idle[key])

    def bloat(self) -> Findings:
        dead = list(self._dead_rows())
        yield from dead
        yield from self._wasted_space({finding.tables[0] for finding in dead})
        self._require_counters()

    def _wasted_space(self, reported: set[TableKey]) -> Findings:
        page_bytes = self.server.page_bytes
        for schema, table, name, is_index, pages, may_read, width, rows, fill in self.fetch(
            _PACKED.format(pages=MEGABYTE // page_bytes)
        ):
            key, size_bytes = (schema, table), pages * page_bytes
            if not may_read:
                yield Unseen("Needs SELECT on each large table, free of row security, to judge its space.", [key])
            if width is None or key in reported:  # stale_statistics tells of a table that has no statistics.
                continue
            share = 1 - rows * (width + (16 if is_index else 32)) * 100 / fill / size_bytes
            if is_index and share >= 0.7:  # Random inserts alone leave a B-tree a third empty.
                yield self._wasteful_index(key, name, share, size_bytes)
            elif not is_index and share >= 0.5:
                found = rules.wasted_space(self.named(*key), share, size_bytes, f"VACUUM FULL {self.quoted(*key)};")
                yield found._replace(message=f"{found.message} The fix locks the table.", tables=[key])

    def _wasteful_index(self, table: TableKey, name: str, share: float, size_bytes: int) -> Finding:
        index = next(each for each in self.indexes[table] if each.name == name)
        return rules.wasted_space(self.index_name(index), share, size_bytes, self.reindex(index), [table])

    def _dead_rows(self) -> Iterator[Finding]:
        """Autovacuum begins at a sixth of the rows, so up to there they are normal."""
        cause = "" if self.server.autovacuum else " Autovacuum is off."
        for key, table in self.relations.items():
            share = table.dead_rows / max(table.dead_rows + table.live_rows, table.counted_rows, 1)
            if table.dead_rows >= _FEW_ROWS and share >= 0.25:
                yield Finding(
                    rules.grade(table.dead_rows, rules.LARGE_ROWS),
                    self.named(*key),
                    f"{percent(share)} of its rows are dead.{cause}",
                    f"VACUUM (ANALYZE) {self.quoted(*key)};",
                    [key],
                    weight=table.dead_rows,
                )

    def stale_statistics(self) -> Findings:
        """Autovacuum analyses after a tenth has changed, so twice that means that it has fallen behind."""
        self._require_counters()
        for key, table in self.relations.items():
            if table.changed_rows >= max(_FEW_ROWS, 0.2 * table.counted_rows) and not self._is_freshly_loaded(table):
                share = table.changed_rows / max(table.counted_rows, 1)
                changed = "All" if share >= 1 else percent(share)
                yield Finding(
                    rules.grade(table.changed_rows, rules.LARGE_ROWS),
                    self.named(*key),
                    f"{changed} of its rows are new to the planner's statistics.",
                    f"ANALYZE {self.quoted(*key)};",
                    [key],
                    weight=table.changed_rows,
                )

    def _is_freshly_loaded(self, table: TableStatistics) -> bool:
        """A session reports its inserts late, so those just before its own ANALYZE are counted as changes since."""
        return table.is_analysed and abs(table.only_inserted - table.counted_rows) <= 0.05 * table.counted_rows

    def wraparound(self) -> Findings:
        """Every database counts, as the server stops for the oldest. Up to its own limits, an age is normal."""
        for name, is_this, age in self.fetch(f"""
            SELECT TEXT(datname), datname = current_database(), greatest(age(datfrozenxid), mxid_age(datminmxid))
            FROM pg_catalog.pg_database
            WHERE age(datfrozenxid) >= {_too_old("autovacuum_freeze_max_age")}
                OR mxid_age(datminmxid) >= {_too_old("autovacuum_multixact_freeze_max_age")}
        """):
            message = f"Has used {percent(age / 2**31)} of its transaction ids. At 100% the server stops all writes."
            message += "" if is_this else " Vacuum that database."
            fix = "VACUUM (FREEZE);" if is_this else ""
            severity = rules.grade(age, _OLD, _NEAR_THE_END)
            yield Finding(severity, f"database {self.spell(name)}", message, fix, weight=age)

    def cache(self) -> Findings:
        if not self.server.counts:
            raise CannotLook("Needs track_counts = on.")
        counters = "SELECT blks_read, blks_hit FROM pg_catalog.pg_stat_database WHERE datname = current_database()"
        misses, hits = self.fetch(counters)[0]
        yield from rules.cache("shared_buffers", misses, misses + hits, 0.9)


def _too_old(setting: str) -> str:
    return f"greatest({_OLD}, least(1.1 * current_setting('{setting}')::int, {_NEAR_THE_END}))"
