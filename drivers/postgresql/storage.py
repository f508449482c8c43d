"""Where a table's rows are stored: in itself, its partitions and the tables that inherit from it."""

from collections.abc import Sequence
from typing import NamedTuple

from dbmcp.plugin import Table

from ..dbapi import query_with
from .catalog import CLASSES, IS_TABLE
from .reader import CatalogReader, Oid

_UNCOUNTED_SHARE = 0.1  # Of a table's bytes. With more in partitions that were never analysed, an estimate misleads.


class Part(NamedTuple):
    """One table of a family."""

    kind: str  # Its relkind.
    rows: float | None  # As last counted; None if it never was.
    row_bytes: int
    total_bytes: int | None  # With its indexes and long values.


def oid_of(reader: CatalogReader, table: Table) -> int | None:
    """None if the table has gone."""
    if reader.has_unchecked_text and "\ufffd" in table.schema + table.name:  # The stored name cannot be sent.
        named = reader.fetch(f"""
            SELECT c.oid, {reader.text("nspname")}, {reader.text("relname")} FROM {CLASSES}
            WHERE {IS_TABLE} AND nspname || relname ~ '[^ -~]'
        """)
        return next((oid for oid, schema, name in named if (schema, name) == table.key), None)
    rows = reader.fetch(query_with(f"SELECT c.oid FROM {CLASSES} WHERE nspname = ? AND relname = ?", *table.key))
    return int(rows[0][0]) if rows else None


def oid_in_sql(reader: CatalogReader, table: Table) -> Oid:
    """Spares the round trip of `oid_of`, unless the name could be misread in a literal."""
    if not {"\\", "\ufffd"}.isdisjoint(table.schema + table.name):
        return oid_of(reader, table) or 0
    schema, name = (part.replace("'", "''") for part in table.key)
    return f"(SELECT c.oid FROM {CLASSES} WHERE nspname = '{schema}' AND relname = '{name}')"


def parts(reader: CatalogReader, oid: Oid, *, with_heirs: bool) -> list[Part]:
    """The table and its partitions, and `with_heirs` the tables that inherit from it."""
    # Before version 14, a table that was never analysed has 0 rows on 0 pages.
    rows = "CASE WHEN reltuples > 0 OR reltuples = 0 AND relpages > 0 THEN reltuples::float8 END"
    if reader.counts_empty_tables:
        rows = "CASE WHEN reltuples >= 0 THEN reltuples::float8 END"
    if not reader.has("pg_total_relation_size"):
        sql = f"SELECT relkind, {rows}, 0, NULL FROM pg_catalog.pg_class WHERE oid = {oid}"
    else:
        sql = f"""
            WITH RECURSIVE family(member) AS (
                SELECT {oid}::oid
                UNION SELECT inhrelid FROM family JOIN pg_catalog.pg_inherits ON inhparent = member
                JOIN pg_catalog.pg_class ON oid = inhparent WHERE {"true" if with_heirs else "relkind = 'p'"}
            )
            SELECT relkind, {rows}, coalesce(pg_relation_size(oid), 0), pg_total_relation_size(oid)
            FROM pg_catalog.pg_class WHERE oid = ANY (ARRAY(SELECT member FROM family))
        """
    return [Part(*row) for row in reader.fetch(sql)]


def row_estimate(family: Sequence[Part]) -> int | None:
    """None where the server has not counted."""
    counts = [part.rows for part in family if part.rows is not None and part.kind != "p"]
    uncounted_bytes = sum(part.row_bytes for part in family if part.rows is None)
    if not counts or uncounted_bytes > _UNCOUNTED_SHARE * sum(part.row_bytes for part in family):
        return None
    return round(sum(counts))


def row_estimates(reader: CatalogReader) -> dict[tuple[str, str], int]:
    """Of the tables that were analysed. Measuring the others would wait for their locks."""
    counted = reader.fetch(f"""
        SELECT {reader.text("nspname")}, {reader.text("relname")}, reltuples::float8 FROM {CLASSES}
        WHERE relkind IN ('r', 'm', 'p') AND reltuples > 0 AND {reader.user_schemas}
    """)
    return {(schema, name): int(rows) for schema, name, rows in counted}


def size_bytes(family: Sequence[Part]) -> int | None:
    """None where the server does not tell."""
    sizes = [part.total_bytes for part in family if part.total_bytes is not None]
    return sum(sizes) if sizes else None
