"""DuckDB's health checks. It indexes foreign keys and keeps statistics by itself, and has no sessions to watch."""

import re
from collections.abc import Sequence

from dbmcp.plugin import Table, TableKey
from dbmcp.plugin.health import Findings

from .. import health_rules as rules
from ..health_rules import MEGABYTE
from ..health_schema import IndexFacts, SchemaCheckup

_HERE = "database_name = current_database()"
_LARGEST = {"TINYINT": 2**7 - 1, "SMALLINT": 2**15 - 1, "INTEGER": 2**31 - 1}
_LARGEST |= {f"U{kind}": 2 * largest + 1 for kind, largest in _LARGEST.items()}
_NEXT_VALUE = re.compile(r"""nextval\('(?:.*\.)?"?(.+?)"?'\)""")


class DuckDBCheckup(SchemaCheckup):
    keyless_severity = "info"  # Tables for analysis often do well without one.
    without = frozenset({"unindexed_foreign_keys"})

    def read_indexes(self) -> Sequence[IndexFacts]:
        keys = self.connection.fetch(f"""
            SELECT schema_name, table_name, constraint_name, constraint_column_names, constraint_type = 'PRIMARY KEY'
            FROM duckdb_constraints() WHERE {_HERE} AND constraint_type IN ('PRIMARY KEY', 'UNIQUE')
        """)
        found = [
            IndexFacts((schema, table), name, columns, columns, "", True, is_primary, serves_prefixes=False)
            for schema, table, name, columns, is_primary in keys
        ]
        for schema, table, name, unique, expressions in self.connection.fetch(f"""
            SELECT schema_name, table_name, index_name, is_unique, expressions::VARCHAR[]
            FROM duckdb_indexes() WHERE {_HERE}
        """):
            parts = [each[1:-1].replace('""', '"') if each.startswith('"') else each for each in expressions]
            drop = f"DROP INDEX {self.quoted(schema, name)};"
            found.append(IndexFacts((schema, table), name, parts, parts, drop, unique, serves_prefixes=False))
        return found

    def add_primary_key(self, table: Table, columns: Sequence[str]) -> str:
        return "" if table.key in self.indexes else super().add_primary_key(table, columns)

    def _filled_columns(self) -> dict[TableKey, list[tuple[str, str, str]]]:
        """The table, name and type of the columns that each sequence fills."""
        filled: dict[TableKey, list[tuple[str, str, str]]] = {}
        for schema, table, column, kind, default in self.connection.fetch(f"""
            SELECT schema_name, table_name, column_name, data_type, column_default FROM duckdb_columns()
            WHERE {_HERE} AND column_default LIKE 'nextval(%'
        """):
            if found := _NEXT_VALUE.fullmatch(default):
                filled.setdefault((schema, found[1].lower()), []).append((table, column, kind))
        return filled

    def sequences(self) -> Findings:
        filled = self._filled_columns()
        for schema, name, last, smallest, largest, step, cycles in self.connection.fetch(f"""
            SELECT schema_name, sequence_name, coalesce(last_value, start_value), min_value, max_value, increment_by,
                cycle FROM duckdb_sequences() WHERE {_HERE}
        """):
            columns, label = filled.get((schema, name.lower()), []), self.named(schema, name)
            tables = [(schema, table) for table, _, _ in columns] or [(schema, name)]
            if not cycles:
                first, limit = (smallest, largest) if step > 0 else (largest, smallest)
                yield from rules.running_out(label, first, last, limit, "the sequence", "", tables)
            for table, column, kind in columns:
                if _LARGEST.get(kind, largest) < largest:
                    # DuckDB changes no column's type in a table that has an index.
                    fix = f"ALTER TABLE {self.quoted(schema, table)} ALTER {self.quoted(column)} TYPE BIGINT;"
                    fix = "" if (schema, table) in self.indexes else fix
                    of = f"the {kind.lower()} column {self.named(schema, table, column)}"
                    yield from rules.running_out(label, 0, last, _LARGEST[kind], of, fix, tables)

    def bloat(self) -> Findings:
        sizes = f"SELECT total_blocks, free_blocks, block_size FROM pragma_database_size() WHERE {_HERE}"
        for blocks, free_blocks, block_bytes in self.connection.fetch(sizes):
            if free_blocks * block_bytes >= 4 * MEGABYTE and free_blocks >= blocks / 2:
                found = rules.wasted_space("database", free_blocks / blocks, blocks * block_bytes, "")
                yield found._replace(message=f"{found.message} COPY FROM DATABASE into a new file leaves it behind.")
