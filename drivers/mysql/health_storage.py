"""The health checks of MySQL and MariaDB that rest on what they count of each table."""

import re
from collections.abc import Collection
from functools import partial

from dbmcp.plugin import Table, TableKey
from dbmcp.plugin.health import CannotLook, Finding, Findings, Unseen

from .. import health_rules as rules
from ..dbapi import query_with
from ..health_rules import LARGE_ROWS, MEGABYTE
from ..health_schema import unused
from .health_schema import SchemaChecks

_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
_SPARE_EXTENTS = 8 * MEGABYTE  # InnoDB keeps up to this much free in a table that grows.
_FEW_ROWS = 1000
_COUNTER = """
    SELECT column_name, column_type, column_comment, extra FROM information_schema.columns
    WHERE table_schema = ? AND table_name = ? AND instr(extra, 'auto_increment')
"""
_READ_INDEXES = """
    SELECT object_schema, object_name, index_name FROM performance_schema.table_io_waits_summary_by_index_usage
    WHERE count_read > 0
"""
_READS_ARE_NOT_COUNTED = """
    SELECT 1 FROM performance_schema.setup_instruments WHERE name = 'wait/io/table/sql/handler' AND enabled = 'NO'
"""


def _largest(kind: str) -> int | None:
    bits = _BITS.get(re.split(r"\W", kind)[0])
    return None if bits is None else (1 << (bits - ("unsigned" not in kind))) - 1


class StorageChecks(SchemaChecks):
    def unused_indexes(self) -> Findings:
        uses_userstat = self.is_mariadb and not self.fetch("SELECT @@performance_schema")[0][0]
        read = self._read_by_userstat() if uses_userstat else self._read_by_performance_schema()
        seconds = None if uses_userstat else self.status["uptime"]  # userstat may have been switched on just now.
        for index in self.all_indexes():
            rows = self.rows(index.table) or 0
            is_counted = index.kind in ("BTREE", "HASH")  # A full-text search is not.
            if rows >= LARGE_ROWS and is_counted and (*index.table, index.name) not in read and self.is_spare(index):
                yield unused(index, self.index_name(index), seconds)._replace(weight=rows)
        yield from self.blind_spots()

    def _read_by_userstat(self) -> Collection[tuple[str, ...]]:
        if not self.fetch("SELECT @@userstat")[0][0]:
            raise CannotLook("Needs userstat = ON, or performance_schema = ON.")
        sql = "SELECT table_schema, table_name, index_name FROM information_schema.index_statistics"
        return set(map(tuple, self.fetch(sql)))

    def _read_by_performance_schema(self) -> Collection[tuple[str, ...]]:
        self.require_performance_schema()
        if self.fetch(_READS_ARE_NOT_COUNTED, needs="Needs SELECT on performance_schema."):
            raise CannotLook("Needs the instrument wait/io/table/sql/handler of performance_schema.")
        return set(map(tuple, self.fetch(_READ_INDEXES, needs="Needs SELECT on performance_schema.")))

    def sequences(self) -> Findings:
        parts = []
        for key, stored in self.stored.items():
            if stored.kind == "SEQUENCE":
                parts.append(partial(self._sequence, key))
            elif stored.next_number and (table := self.tables.get(key)):
                limits = filter(None, (_largest(column.type) for column in table.columns))
                if stored.next_number >= min(limits, default=2**64) / 2:  # Spares most tables a query.
                    parts.append(partial(self._counter, table, stored.next_number - 1))
        return self.all_of(*parts, self.blind_spots)

    def _counter(self, table: Table, last: int) -> Findings:
        for column, kind, comment, extra in self.fetch(query_with(_COUNTER, *table.key)):
            if (limit := _largest(kind)) is None:
                continue
            fix = self._widen_counter(table, column, kind, comment, extra)
            if limit >= 2**64 - 1:
                fix = ""
            holder = f"its type {kind}"
            if self._is_referred_to(table, column):
                fix = ""
                holder += ". Foreign keys refer to it, and must be dropped while all their columns are widened"
            for finding in rules.running_out(self.named(*table.key, column), 0, last, limit, holder, fix, [table.key]):
                yield finding._replace(columns=[column])

    def _widen_counter(self, table: Table, column: str, kind: str, comment: str, extra: str) -> str:
        wider = "BIGINT UNSIGNED" if "unsigned" in kind or kind.startswith("bigint") else "BIGINT"
        fix = f"ALTER TABLE {self.quoted(*table.key)} MODIFY {self.quoted(column)} {wider} NOT NULL AUTO_INCREMENT"
        if "invisible" in extra.lower():
            fix += " INVISIBLE"
        if comment:
            fix += f" COMMENT {self.literal(comment)}"
        return f"{fix};"

    def _is_referred_to(self, table: Table, column: str) -> bool:
        keys = (key for other in self.tables.values() for key in other.foreign_keys)
        return any(key.target == table.key and column in key.references for key in keys)

    def _sequence(self, key: TableKey) -> Findings:
        rows = self.fetch_if_able(f"""
            SELECT next_not_cached_value, minimum_value, maximum_value, increment, cycle_option, cache_size
            FROM {self.quoted(*key)}
        """)
        if rows is None:
            yield Unseen("Needs SELECT on the sequences.", [key])
        for last, smallest, largest, step, cycles, cached in rows or ():
            first, limit = (smallest, largest) if step >= 0 else (largest, smallest)
            fix = f"ALTER SEQUENCE {self.quoted(*key)} NO {'MAXVALUE' if step >= 0 else 'MINVALUE'};"
            if not cycles:  # The cached values may all be unused yet.
                name, fix = self.named(*key), fix if abs(limit) < 2**63 - 2 else ""
                yield from rules.running_out(name, first, last - cached * step, limit, "the sequence", fix, [key])

    def bloat(self) -> Findings:
        """A table in a shared tablespace reports the free space of all of it."""
        has_own_files = self.fetch("SELECT @@innodb_file_per_table")[0][0]
        for key, table in self.stored.items():
            is_innodb = table.engine == "InnoDB"
            # Other engines count the free space within the used.
            size_bytes = table.used_bytes + table.free_bytes * is_innodb
            if is_innodb and not has_own_files:
                yield Unseen("Needs innodb_file_per_table = ON.", [key])
            elif table.free_bytes > max(_SPARE_EXTENTS if is_innodb else MEGABYTE, size_bytes / 2):
                fix = f"OPTIMIZE TABLE {self.quoted(*key)};"
                yield rules.wasted_space(self.named(*key), table.free_bytes / size_bytes, size_bytes, fix, [key])
        yield from self.blind_spots()

    def stale_statistics(self) -> Findings:
        """InnoDB keeps its count of rows running, while its saved statistics stay as they were last taken."""
        saved = "SELECT database_name, table_name, n_rows FROM mysql.innodb_table_stats"
        for schema, name, counted in self.fetch(saved, needs="Needs SELECT on mysql.innodb_table_stats."):
            key = schema, name
            rows = self.rows(key)
            if rows is not None and abs(rows - counted) >= max(_FEW_ROWS, min(rows, counted)):
                yield Finding(
                    rules.grade(abs(rows - counted), LARGE_ROWS),
                    self.named(*key),
                    f"Has {'doubled' if rows > counted else 'halved'} at least, since its statistics were taken.",
                    f"ANALYZE TABLE {self.quoted(*key)};",
                    [key],
                    weight=abs(rows - counted),
                )
        yield from self.blind_spots()
