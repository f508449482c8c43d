"""SQL Server's health checks, from its catalog views alone. They have not been run on a real server."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import groupby
from operator import itemgetter

from dbmcp.plugin import Table, TableKey
from dbmcp.plugin.health import Finding, Findings, Unseen

from .. import health_rules as rules
from ..health_schema import IndexFacts, SchemaCheckup

_LOCK_WAIT_MS = 250
_LARGEST = {"tinyint": 255, "smallint": 2**15 - 1, "int": 2**31 - 1, "bigint": 2**63 - 1}
_OF_A_TABLE = "JOIN sys.tables t ON t.is_ms_shipped = 0 AND t.object_id ="
_TABLE = "SCHEMA_NAME(t.schema_id), t.name"
_INDEXES = f"""
    SELECT {_TABLE}, i.name, i.is_unique, i.is_primary_key, i.is_disabled, i.filter_definition,
        CASE WHEN i.type = 1 OR i.is_unique_constraint = 1 OR EXISTS (
            SELECT 1 FROM sys.foreign_keys f WHERE f.referenced_object_id = i.object_id AND f.key_index_id = i.index_id
        ) THEN 1 ELSE 0 END, c.name, k.is_descending_key, k.key_ordinal
    FROM sys.indexes i {_OF_A_TABLE} i.object_id
    JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id
    JOIN sys.columns c ON c.object_id = k.object_id AND c.column_id = k.column_id
    WHERE i.type IN (1, 2) AND i.is_hypothetical = 0 ORDER BY i.object_id, i.index_id, k.key_ordinal
"""
_ROWS = f"""
    SELECT {_TABLE}, SUM(p.rows) FROM sys.partitions p {_OF_A_TABLE} p.object_id
    WHERE p.index_id IN (0, 1) GROUP BY t.schema_id, t.name
"""
_UNTRUSTED = " UNION ALL ".join(
    f"""SELECT {_TABLE}, k.name, k.is_disabled, OBJECT_SCHEMA_NAME({target}), OBJECT_NAME({target})
    FROM sys.{view} k {_OF_A_TABLE} k.parent_object_id
    WHERE k.is_disabled = 1 OR k.is_not_trusted = 1 AND k.is_not_for_replication = 0"""
    for view, target in (("foreign_keys", "k.referenced_object_id"), ("check_constraints", "k.parent_object_id"))
)
_IDENTITIES = f"""
    SELECT {_TABLE}, c.name, TYPE_NAME(c.system_type_id), c.precision, CAST(c.seed_value AS decimal(38, 0)),
        CAST(c.last_value AS decimal(38, 0)), CAST(c.increment_value AS decimal(38, 0))
    FROM sys.identity_columns c {_OF_A_TABLE} c.object_id WHERE c.last_value IS NOT NULL
"""
_SEQUENCES = """
    SELECT SCHEMA_NAME(schema_id), name, CAST(start_value AS decimal(38, 0)), CAST(current_value AS decimal(38, 0)),
        CAST(CASE WHEN CAST(increment AS decimal(38, 0)) > 0 THEN maximum_value ELSE minimum_value END
            AS decimal(38, 0))
    FROM sys.sequences WHERE is_cycling = 0
"""
_SEES_EVERY_TABLE = """
    SELECT HAS_PERMS_BY_NAME(NULL, 'DATABASE', 'VIEW DEFINITION') + HAS_PERMS_BY_NAME(NULL, 'DATABASE', 'SELECT')
"""


class SQLServerCheckup(SchemaCheckup):
    caveat = "dbmcp's checks for SQL Server have not been run on a real server. Read each fix with care."
    reason_if_absent = "Only the catalog is checked on this engine."
    new_key_column = "ADD id bigint IDENTITY PRIMARY KEY NONCLUSTERED"

    @contextmanager
    def session(self) -> Iterator[None]:
        """The catalog views wait behind a change of schema that is not committed yet."""
        before = self.connection.fetch("SELECT @@LOCK_TIMEOUT")[0][0]
        self.connection.fetch(f"SET LOCK_TIMEOUT {_LOCK_WAIT_MS}")
        try:
            yield
        finally:
            self.connection.fetch(f"SET LOCK_TIMEOUT {int(before)}")

    def blind_spots(self) -> Iterator[Unseen]:
        if not self.connection.fetch(_SEES_EVERY_TABLE)[0][0]:
            yield Unseen("Needs VIEW DEFINITION on the database to see every table.")

    @cached_property
    def _rows(self) -> Mapping[TableKey, float]:
        return {(schema, table): float(rows) for schema, table, rows in self.connection.fetch(_ROWS)}

    def rows(self, table: TableKey) -> float | None:
        return self._rows.get(table)

    def read_indexes(self) -> Sequence[IndexFacts]:
        found = []
        for (schema, table, name), group in groupby(self.connection.fetch(_INDEXES), itemgetter(0, 1, 2)):
            parts = list(group)
            unique, primary, is_disabled, where, is_needed = parts[0][3:8]
            keys = [part for part in parts if part[10]]
            found.append(
                IndexFacts(
                    (schema, table),
                    name,
                    [part[8] for part in keys],
                    [(part[8], part[9]) for part in keys],
                    "" if is_needed else f"DROP INDEX {self.quoted(name)} ON {self.quoted(schema, table)};",
                    unique=bool(unique),
                    primary=bool(primary),
                    where=where,
                    included=[part[8] for part in parts if not part[10]],
                    serves_keys=not where or where == f"([{keys[0][8]}] IS NOT NULL)",
                    valid=not is_disabled,
                )
            )
        return found

    def add_primary_key(self, table: Table, columns: Sequence[str]) -> str:
        """A key's columns must already be NOT NULL."""
        is_nullable = any(column.nullable and column.name in columns for column in table.columns)
        return "" if is_nullable else super().add_primary_key(table, columns)

    def invalid_indexes(self) -> Findings:
        yield from self.blind_spots()
        for index in (each for each in self.all_indexes() if not each.valid):
            fix = f"ALTER INDEX {self.quoted(index.name)} ON {self.quoted(*index.table)} REBUILD;"
            yield index.finding("warning", self.index_name(index), "Is disabled, so no query uses it.", fix)

    def invalid_constraints(self) -> Findings:
        yield from self.blind_spots()
        for schema, table, name, is_disabled, other_schema, other in self.connection.fetch(_UNTRUSTED):
            yield Finding(
                "warning",
                f"{self.spell(name)} on {self.named(schema, table)}",
                "Is disabled." if is_disabled else "Is not trusted: older rows may break it.",
                f"ALTER TABLE {self.quoted(schema, table)} WITH CHECK CHECK CONSTRAINT {self.quoted(name)};",
                [(schema, table), (other_schema or schema, other or table)],
            )

    def sequences(self) -> Findings:
        yield from self.blind_spots()
        for schema, table, column, kind, digits, first, last, step in self.connection.fetch(_IDENTITIES):
            largest = _LARGEST.get(kind, 10**digits - 1)
            limit = largest if int(step) > 0 else 0 if kind == "tinyint" else -largest
            name, key = self.named(schema, table, column), (schema, table)
            yield from rules.running_out(name, int(first), int(last), limit, f"its type {kind}", "", [key])
        for schema, name, first, last, limit in self.connection.fetch(_SEQUENCES):
            label, key = self.named(schema, name), (schema, name)
            yield from rules.running_out(label, int(first), int(last), int(limit), "the sequence", "", [key])
