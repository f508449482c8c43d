"""Oracle's health checks, from the ALL_ views alone. They have not been run on a real server."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from operator import itemgetter

from dbmcp.plugin import Table, TableKey
from dbmcp.plugin.health import Finding, Findings, Unseen

from .. import health_rules as rules
from ..health_rules import LARGE_ROWS
from ..health_schema import IndexFacts, SchemaCheckup

USERS = "IN (SELECT username FROM all_users WHERE oracle_maintained = 'N')"
_INDEXES = f"""
    SELECT i.table_owner, i.table_name, i.owner, i.index_name, i.uniqueness, i.index_type, i.status,
        (SELECT min(k.constraint_type) FROM all_constraints k
            WHERE k.index_owner = i.owner AND k.index_name = i.index_name), c.column_name, c.descend
    FROM all_indexes i JOIN all_ind_columns c ON c.index_owner = i.owner AND c.index_name = i.index_name
    WHERE i.table_owner {USERS} AND i.dropped = 'NO' ORDER BY 1, 2, 3, 4, c.column_position
"""
_UNUSABLE = f"""
    SELECT i.table_owner, i.table_name, i.owner, i.index_name, p.partition_name
    FROM all_indexes i LEFT JOIN all_ind_partitions p ON p.index_owner = i.owner AND p.index_name = i.index_name
    WHERE i.table_owner {USERS} AND i.dropped = 'NO' AND 'UNUSABLE' IN (i.status, p.status)
"""
_STATISTICS = f"""
    SELECT owner, table_name, num_rows, stale_stats FROM all_tab_statistics
    WHERE owner {USERS} AND object_type = 'TABLE' AND table_name NOT LIKE 'BIN$%'
"""
_UNCHECKED = f"""
    SELECT k.owner, k.table_name, k.constraint_name, k.status, nvl(r.owner, k.owner), nvl(r.table_name, k.table_name)
    FROM all_constraints k
    LEFT JOIN all_constraints r ON r.owner = k.r_owner AND r.constraint_name = k.r_constraint_name
    WHERE k.owner {USERS} AND k.constraint_type IN ('P', 'U', 'R', 'C') AND k.view_related IS NULL
        AND k.table_name NOT LIKE 'BIN$%' AND (k.status = 'DISABLED' OR k.validated = 'NOT VALIDATED')
"""
_SEQUENCES = f"""
    SELECT s.sequence_owner, s.sequence_name, s.min_value, s.max_value, s.increment_by,
        s.last_number - s.cache_size * s.increment_by, i.table_name, i.column_name, c.data_precision
    FROM all_sequences s
    LEFT JOIN all_tab_identity_cols i ON i.owner = s.sequence_owner AND i.sequence_name = s.sequence_name
    LEFT JOIN all_tab_columns c ON c.owner = i.owner AND c.table_name = i.table_name AND c.column_name = i.column_name
    WHERE s.sequence_owner {USERS} AND s.cycle_flag = 'N'
"""
_SEES_ITS_SCHEMA = """
    SELECT count(*) FROM dual WHERE sys_context('USERENV', 'CURRENT_SCHEMA') = user
        OR EXISTS (SELECT 1 FROM session_privs WHERE privilege IN ('SELECT ANY TABLE', 'READ ANY TABLE'))
"""


class OracleCheckup(SchemaCheckup):
    caveat = "dbmcp's checks for Oracle have not been run on a real server. Read each fix with care."
    reason_if_absent = "Only the catalog is checked on this engine."
    new_key_column = "ADD (id NUMBER GENERATED ALWAYS AS IDENTITY PRIMARY KEY)"
    longest_name = 30

    def blind_spots(self) -> Iterator[Unseen]:
        if not self.connection.fetch(_SEES_ITS_SCHEMA)[0][0]:
            yield Unseen("Needs the schema's owner, or READ ANY TABLE, to see every table.")

    @cached_property
    def _statistics(self) -> Mapping[TableKey, tuple[float | None, bool]]:
        return {
            (owner, table): (None if rows is None else float(rows), stale == "YES")
            for owner, table, rows, stale in self.connection.fetch(_STATISTICS)
        }

    def rows(self, table: TableKey) -> float | None:
        return self._statistics.get(table, (None, False))[0]

    def read_indexes(self) -> Sequence[IndexFacts]:
        """An expression is listed as a hidden column, which the indexes that share it share too."""
        found = []
        for (schema, table, owner, name), group in groupby(self.connection.fetch(_INDEXES), itemgetter(0, 1, 2, 3)):
            parts = list(group)
            uniqueness, kind, status, constraint = parts[0][4:8]
            found.append(
                IndexFacts(
                    (schema, table),
                    name,
                    [None if part[8].startswith("SYS_NC") else part[8] for part in parts],
                    [(part[8], part[9]) for part in parts],
                    "" if constraint else f"DROP INDEX {self.quoted(owner, name)};",
                    unique=uniqueness == "UNIQUE",
                    primary=constraint == "P",
                    kind=kind.removeprefix("FUNCTION-BASED "),
                    valid=status != "UNUSABLE",
                )
            )
        return found

    def create_index(self, table: Table, columns: Sequence[str]) -> str:
        """Without its schema, the index would belong to whoever runs this."""
        return super().create_index(table, columns).replace("INDEX ", f"INDEX {self.quoted(table.schema)}.", 1)

    def invalid_indexes(self) -> Findings:
        yield from self.blind_spots()
        for schema, table, owner, name, partition in self.connection.fetch(_UNUSABLE):
            part = f" PARTITION {self.quoted(partition)}" if partition else ""
            label, fix = (
                f"{self.spell(name)}{part} on {self.named(schema, table)}",
                f"{self.quoted(owner, name)} REBUILD",
            )
            yield Finding("warning", label, "Is unusable.", f"ALTER INDEX {fix}{part};", [(schema, table)])

    def invalid_constraints(self) -> Findings:
        yield from self.blind_spots()
        for schema, table, name, status, other_schema, other in self.connection.fetch(_UNCHECKED):
            yield Finding(
                "warning",
                f"{self.spell(name)} on {self.named(schema, table)}",
                "Is disabled." if status == "DISABLED" else "Is not validated: older rows may break it.",
                f"ALTER TABLE {self.quoted(schema, table)} ENABLE VALIDATE CONSTRAINT {self.quoted(name)};",
                [(schema, table), (other_schema, other)],
            )

    def stale_statistics(self) -> Findings:
        yield from self.blind_spots()
        for key, (rows, is_stale) in self._statistics.items():
            if is_stale:
                names = ", ".join("'" + self.quoted(part).replace("'", "''") + "'" for part in key)
                fix, severity = f"CALL dbms_stats.gather_table_stats({names});", rules.grade(rows or 0, LARGE_ROWS)
                yield Finding(severity, self.named(*key), "Its statistics are stale.", fix, [key], weight=rows or 0)

    def sequences(self) -> Findings:
        yield from self.blind_spots()
        for owner, name, smallest, largest, step, last, table, column, digits in self.connection.fetch(_SEQUENCES):
            rises = int(step) > 0
            first, limit = map(int, (smallest, largest) if rises else (largest, smallest))
            label, of = self.named(owner, name), "the sequence"
            fix = "" if table else f"ALTER SEQUENCE {self.quoted(owner, name)} NO{'MAX' if rises else 'MIN'}VALUE;"
            if digits and limit >= 10 ** int(digits):
                label, limit, of = self.named(owner, table, column), 10 ** int(digits) - 1, "its type"
                fix = f"ALTER TABLE {self.quoted(owner, table)} MODIFY ({self.quoted(column)} NUMBER(38));"
            yield from rules.running_out(label, first, int(last), limit, of, fix, [(owner, table or name)])
