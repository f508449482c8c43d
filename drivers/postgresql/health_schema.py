"""What PostgreSQL's health checks share, and those of its indexes and constraints.

pg_relation_size, pg_get_indexdef and pg_get_expr lock their table, and would wait behind a migration. So sizes are the
catalog's page counts, and expressions are compared as the trees that it stores.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

from dbmcp.plugin import Table, TableKey
from dbmcp.plugin.health import Finding, Findings

from ..health_schema import IndexFacts, SchemaCheckup
from .catalog import CLASSES
from .dialect import PostgreSQLDialect
from .reader import CatalogReader

_IMPATIENT = """
    SELECT set_config(name, CASE name WHEN 'jit' THEN 'off' ELSE '250' END, true)
    FROM unnest(ARRAY['lock_timeout', 'jit']) name
    WHERE name <> 'jit' OR current_setting('server_version_num')::int >= 110000
"""
_SERVER = """
    SELECT current_setting('server_version_num')::int, pg_is_in_recovery(), current_setting('block_size')::int,
        current_setting('track_counts')::bool, current_setting('autovacuum')::bool,
        (SELECT string_agg(word, ' ') FROM pg_get_keywords() WHERE catcode <> 'U')
"""
THIS_DATABASE = "(SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())"
USER_SCHEMAS = "nspname <> 'information_schema' AND nspname !~ '^pg_'"
_DESCENDS, _NULLS_FIRST = 1, 2
_ONLY_NOT_NULL = re.compile(r"\{NULLTEST :arg \{VAR :varno 1 :varattno (\d+) [^{}]*\} :nulltesttype 1 [^{}]*\}")


class Server(NamedTuple):
    version: int
    is_standby: bool
    page_bytes: int
    counts: bool  # track_counts
    autovacuum: bool
    keywords: frozenset[str]


class TableStatistics(NamedTuple):
    """A table or a materialized view."""

    oid: int
    kind: str
    size_bytes: int  # As of its last VACUUM or ANALYZE, as `counted_rows` is.
    counted_rows: float
    live_rows: int
    dead_rows: int
    changed_rows: int  # Since its last ANALYZE.
    only_inserted: int  # All the rows that were ever inserted, if none was changed or deleted.
    is_analysed: bool
    is_extensions: bool


class SchemaChecks(SchemaCheckup):
    connection: PostgreSQLDialect
    runs_together = True

    @cached_property
    def server(self) -> Server:
        *facts, keywords = self.connection.fetch(_SERVER)[0]
        return Server._make([*facts, frozenset(keywords.split())])

    @property
    def reader(self) -> CatalogReader:
        return self.connection.catalog_reader

    @contextmanager
    def reading(self, timeout_ms: int) -> Iterator[None]:
        self.connection.further_settings = [_IMPATIENT]
        try:
            with self.connection.reading_catalog(timeout_ms):
                yield
        finally:
            self.connection.further_settings = ()

    def fetch(self, sql: str) -> list[Sequence[Any]]:
        return self.reader.fetch(self.with_texts(sql))

    def with_texts(self, sql: str) -> str:
        """In `sql`, TEXT(name) selects a name or a text of the user's."""
        return re.sub(r"TEXT\(([\w.]+)\)", lambda found: self.reader.text(found[1]), sql)

    def since(self, major: float, sql: str, otherwise: str) -> str:
        number = int(major) * 10_000 + round(major % 1 * 10) * 100
        return sql if self.server.version >= number else otherwise

    def quoted(self, *parts: str) -> str:
        quote = self.connection.rules.quote
        return ".".join(quote(part) if part in self.server.keywords else self.spell(part) for part in parts)

    @cached_property
    def relations(self) -> Mapping[TableKey, TableStatistics]:
        rows = self.fetch(f"""
            SELECT TEXT(nspname), TEXT(relname), c.oid, relkind, relpages::int8 * {self.server.page_bytes},
                greatest(reltuples, 0)::float8, pg_stat_get_live_tuples(c.oid), pg_stat_get_dead_tuples(c.oid),
                pg_stat_get_mod_since_analyze(c.oid),
                CASE pg_stat_get_tuples_updated(c.oid) + pg_stat_get_tuples_deleted(c.oid)
                    WHEN 0 THEN pg_stat_get_tuples_inserted(c.oid) ELSE 0 END,
                pg_stat_get_analyze_count(c.oid) + pg_stat_get_autoanalyze_count(c.oid) > 0,
                c.oid IN (
                    SELECT objid FROM pg_catalog.pg_depend
                    WHERE deptype = 'e' AND classid = 'pg_catalog.pg_class'::regclass)
            FROM {CLASSES} WHERE relkind IN ('r', 'p', 'm') AND {USER_SCHEMAS}
        """)
        return {(row[0], row[1]): TableStatistics._make(row[2:]) for row in rows}

    @cached_property
    def _every_table(self) -> Sequence[Table]:
        tables, relations = self.connection.together(self.connection.tables, lambda: self.relations)
        return [table for table in tables if table.key in relations]

    def read_tables(self) -> Sequence[Table]:
        """A partition is judged with its parent, and an extension's table is not the user's to change."""
        own = (table for table in self._every_table if not self.relations[table.key].is_extensions)
        return [table for table in own if table.type == "table" and table.listed]

    @cached_property
    def _partitions(self) -> Mapping[TableKey | None, Sequence[Table]]:
        found = defaultdict(list)
        for table in self._every_table:
            if not table.listed:
                found[table.parent].append(table)
        return dict(found)

    def rows(self, table: TableKey) -> float:
        if parts := self._partitions.get(table):
            return sum(self.rows(part.key) for part in parts)
        return max(self.relations[table].counted_rows, self.relations[table].live_rows)

    def is_indexed(self, table: TableKey, columns: Sequence[str]) -> bool:
        parts = self._partitions.get(table, ())
        return super().is_indexed(table, columns) or (
            bool(parts) and all(self.is_indexed(part.key, columns) for part in parts)
        )

    def has_primary_key(self, table: Table) -> bool:
        parts = self._partitions.get(table.key, ())
        return bool(table.primary_key) or (bool(parts) and all(map(self.has_primary_key, parts)))

    def _concurrently(self, table: TableKey) -> str:
        return "" if self.relations[table].kind == "p" else " CONCURRENTLY"

    def create_index(self, table: Table, columns: Sequence[str]) -> str:
        listed = ", ".join(map(self.quoted, columns))
        return f"CREATE INDEX{self._concurrently(table.key)} ON {self.quoted(*table.key)} ({listed});"

    def add_primary_key(self, table: Table, columns: Sequence[str]) -> str:
        if self.relations[table.key].kind == "p":  # Its key must hold the partition key, which is a matter of design.
            return ""
        if columns:
            return super().add_primary_key(table, columns)
        kind = self.since(10, "bigint GENERATED ALWAYS AS IDENTITY", "bigserial")
        return f"ALTER TABLE {self.quoted(*table.key)} ADD id {kind} PRIMARY KEY;"

    def read_indexes(self) -> Sequence[IndexFacts]:
        sql = f"""
            SELECT TEXT(nspname), TEXT(c.relname), TEXT(x.relname), amname, indisprimary, indisvalid,
                x.relpages::int8 * {self.server.page_bytes},
                CASE WHEN indisunique THEN concat(indimmediate, {self.since(15, "indnullsnotdistinct", "''")}) END,
                indisreplident OR indisclustered OR indisexclusion OR {self.since(11, "x.relispartition", "false")}
                    OR x.oid IN (SELECT conindid FROM pg_catalog.pg_constraint WHERE contype = 'f'),
                x.oid IN (SELECT conindid FROM pg_catalog.pg_constraint WHERE contype = 'u'),
                indkey::text, indclass::text, indcollation::text, indoption::text, indexprs::text, indpred::text,
                (SELECT {self.reader.text("string_agg(coalesce(attname, ''), chr(31) ORDER BY place)")}
                    FROM unnest(indkey::int2[]) WITH ORDINALITY k(number, place)
                    LEFT JOIN pg_catalog.pg_attribute ON attrelid = c.oid AND attnum = number)
            FROM {CLASSES} JOIN pg_catalog.pg_index ON indrelid = c.oid
            JOIN pg_catalog.pg_class x ON x.oid = indexrelid JOIN pg_catalog.pg_am a ON a.oid = x.relam
            WHERE {USER_SCHEMAS}
        """
        rows, relations = self.connection.together(lambda: self.fetch(sql), lambda: self.relations)
        return [self._index(row) for row in rows if (row[0], row[1]) in relations]

    def _index(self, row: Sequence[Any]) -> IndexFacts:
        schema, table, name, method, primary, valid, size_bytes, unique, is_needed, is_constraint = row[:10]
        numbers, classes, collations, options = map(str.split, row[10:14])
        expressions, where = map(_without_locations, row[14:16])
        names = row[16].split("\x1f")
        keys = [number if number != "0" else expressions for number in numbers]
        drop = self._drop_index(schema, table, name, is_constraint=is_constraint)
        must_stay = is_needed or primary or self.relations[schema, table].is_extensions
        return IndexFacts(
            (schema, table),
            name,
            [each or None for each in names[: len(classes)]],
            list(zip(keys, classes, collations, _ascending_first(options), strict=False)),
            "" if must_stay else drop,
            unique=unique or False,
            primary=primary,
            kind=method,
            where=where,
            included=names[len(classes) :],
            serves_prefixes=method == "btree",
            serves_keys=_serves_keys(where, numbers[0]),
            valid=valid,
            size_bytes=size_bytes,
        )

    def _drop_index(self, schema: str, table: str, name: str, *, is_constraint: bool) -> str:
        concurrently = self._concurrently((schema, table))
        if is_constraint:
            return f"ALTER TABLE {self.quoted(schema, table)} DROP CONSTRAINT {self.quoted(name)};"
        return f"DROP INDEX{concurrently} {self.quoted(schema, name)};"

    def reindex(self, index: IndexFacts) -> str:
        return f"REINDEX INDEX{self.since(12, ' CONCURRENTLY', '')} {self.quoted(index.table[0], index.name)};"

    def invalid_indexes(self) -> Findings:
        locked = self.fetch(f"""
            SELECT relation FROM pg_catalog.pg_locks
            WHERE mode = 'ShareUpdateExclusiveLock' AND granted AND database = {THIS_DATABASE}
        """)
        for index in (each for each in self.all_indexes() if not each.valid):
            name, table = self.index_name(index), self.relations[index.table]
            if table.kind == "p":
                yield index.finding("warning", name, "Is invalid until each partition has an index attached.", "")
            elif any(oid == table.oid for (oid,) in locked):
                yield index.finding("info", name, "Is invalid, but may still be being built.", "")
            elif re.search(r"_cc(new|old)\d*$", index.name):
                yield index.finding("warning", name, "Was left by a REINDEX that failed.", index.drop)
            else:
                advice = " Remove any duplicate rows first." if index.unique else ""
                yield index.finding("warning", name, f"Is invalid, so no query uses it.{advice}", self.reindex(index))

    def invalid_constraints(self) -> Findings:
        for schema, table, name, kind, enforced, *target in self.fetch(f"""
            SELECT TEXT(n.nspname), TEXT(c.relname), TEXT(conname), contype, {self.since(18, "conenforced", "true")},
                TEXT(m.nspname), TEXT(t.relname)
            FROM {CLASSES} JOIN pg_catalog.pg_constraint ON conrelid = c.oid
            LEFT JOIN pg_catalog.pg_class t ON t.oid = confrelid
            LEFT JOIN pg_catalog.pg_namespace m ON m.oid = t.relnamespace
            WHERE NOT convalidated AND conislocal AND c.relpersistence <> 't'
        """):
            message, action = "Is NOT VALID: older rows may break it.", f"VALIDATE CONSTRAINT {self.quoted(name)}"
            if not enforced:
                message, action = "Is NOT ENFORCED.", f"ALTER CONSTRAINT {self.quoted(name)} ENFORCED"
            fix = f"ALTER TABLE {self.quoted(schema, table)} {action};" if enforced or kind == "f" else ""
            tables = [(schema, table), *([(target[0], target[1])] if kind == "f" else [])]
            yield Finding("warning", f"{self.spell(name)} on {self.named(schema, table)}", message, fix, tables)
        for schema, domain, name in self.fetch("""
            SELECT TEXT(nspname), TEXT(typname), TEXT(conname) FROM pg_catalog.pg_constraint
            JOIN pg_catalog.pg_type t ON t.oid = contypid JOIN pg_catalog.pg_namespace n ON n.oid = typnamespace
            WHERE NOT convalidated
        """):
            fix = f"ALTER DOMAIN {self.quoted(schema, domain)} VALIDATE CONSTRAINT {self.quoted(name)};"
            label = f"{self.spell(name)} on {self.named(schema, domain)}"
            yield Finding("warning", label, "Is NOT VALID: older values may break it.", fix, [(schema, domain)])
        yield from self._switched_off_keys()

    def _switched_off_keys(self) -> Findings:
        triggers = defaultdict(list)
        for schema, table, trigger in self.fetch(f"""
            SELECT TEXT(nspname), TEXT(relname), tgname FROM {CLASSES} JOIN pg_catalog.pg_trigger ON tgrelid = c.oid
            WHERE tgisinternal AND tgconstraint <> 0 AND tgenabled IN ('D', 'R') AND {USER_SCHEMAS} ORDER BY tgname
        """):
            triggers[schema, table].append(f"ENABLE TRIGGER {self.quoted(trigger)}")
        for key, actions in triggers.items():
            fix = f"ALTER TABLE {self.quoted(*key)} {', '.join(actions)};"
            yield Finding("warning", self.named(*key), "The triggers that keep its foreign keys are off.", fix, [key])


def _without_locations(tree: str | None) -> str | None:
    return tree and re.sub(r" :location -?\d+", "", tree)


def _ascending_first(options: list[str]) -> list[str]:
    """An index is read backwards as easily, so one that starts by descending is turned round."""
    if not int(options[0]) & _DESCENDS:
        return options
    return [str(int(option) ^ (_DESCENDS | _NULLS_FIRST)) for option in options]


def _serves_keys(where: str | None, first_column: str) -> bool:
    """A partial index serves a foreign key only if all that it leaves out is nulls."""
    if not where:
        return True
    not_null = _ONLY_NOT_NULL.fullmatch(where)
    return not_null is not None and not_null[1] == first_column
