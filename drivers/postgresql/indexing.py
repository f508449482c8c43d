"""PostgreSQL's indexes, its statistics and its record of queries, for index advice."""

import re
from collections.abc import Sequence

from dbmcp.plugin import NotAvailable, SqlConnection, Table
from dbmcp.plugin.health import CannotLook
from dbmcp.plugin.indexes import IndexRules, Recorded, Spread, Statistics

from ..dbapi import query_with
from . import storage
from .catalog import CLASSES
from .reader import CatalogReader
from .statement_log import IS_APPLICATION_WORK, NOT_VISIBLE, reading_texts, statement_log

_EXTENSION_SCHEMA = """
    SELECT quote_ident(nspname), has_schema_privilege(n.oid, 'USAGE')
    FROM pg_catalog.pg_extension JOIN pg_catalog.pg_namespace n ON n.oid = extnamespace WHERE extname = ?
"""
_COSTLIEST = """
    SELECT {text}, sum(calls)::bigint, sum(rows)::bigint FROM {view}
    WHERE dbid = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database()) AND calls > 0
        AND {is_work}
    GROUP BY query ORDER BY sum({time}) DESC LIMIT {limit}
"""
_SPREADS = """
    SELECT attname::text, CASE WHEN n_distinct < 0 THEN -n_distinct * {rows} ELSE n_distinct END::float8, avg_width
    FROM pg_catalog.pg_stats WHERE schemaname = ? AND tablename = ? AND n_distinct <> 0 ORDER BY inherited
"""
_WRITES = """
    SELECT coalesce(sum(n_tup_ins + n_tup_upd - n_tup_hot_upd), 0)::float8 FROM pg_catalog.pg_stat_all_tables
    WHERE relid = ANY (ARRAY(SELECT inhrelid FROM pg_catalog.pg_inherits WHERE inhparent = {oid}) || {oid}::oid)
"""
_PARTITIONS = """
    WITH RECURSIVE family(member) AS (
        SELECT {oid}::oid UNION SELECT inhrelid FROM family JOIN pg_catalog.pg_inherits ON inhparent = member
    )
    SELECT {names} FROM {classes} JOIN family ON member = c.oid WHERE relkind = 'r' ORDER BY 1, 2
"""
_ROWS = re.compile(r" rows=(\d+) ")


def index_rules(version: str) -> IndexRules:
    major = int(found[0]) if (found := re.search(r"\d+", version)) else 0
    return IndexRules(
        orders_nulls=True,
        expressions=True,
        partial=True,
        includes=major >= 11,
        pattern_key="{} text_pattern_ops",
        unindexable_types=r"jsonb?|xml|tsvector|point|(geo|vector).*",
        online_word="CONCURRENTLY",
        longest_name=63,
        entry_bytes=12,
        alignment=8,
        repeat_bytes=6 if major >= 13 else None,
        unmerged_types=r"(numeric|real|double|interval).*",
        full_scan=r"Seq Scan on .*|Scan (Backward )?using .*\n +Filter",
    )


def extension_schema(connection: SqlConnection, name: str) -> str | None:
    """Quoted. None unless the extension is in this database, and the login may use it."""
    rows = connection.fetch(query_with(_EXTENSION_SCHEMA, name))
    return rows[0][0] if rows and rows[0][1] else None


def costliest_queries(reader: CatalogReader, limit: int) -> list[Recorded]:
    """The server withholds the texts of other logins from one that lacks pg_read_all_stats."""
    try:
        view, time = statement_log(reader)
        text = reader.text("query")
        costliest = _COSTLIEST.format(text=text, view=view, is_work=IS_APPLICATION_WORK, time=time, limit=limit)
        with reading_texts():
            rows = reader.fetch(costliest)
    except CannotLook as reason:
        raise NotAvailable(f"The recorded queries cannot be read. {reason}", "Pass queries instead.") from None
    if not rows and reader.fetch(f"SELECT 1 FROM {view} WHERE query = '{NOT_VISIBLE}' LIMIT 1"):
        raise NotAvailable("The login may not read the recorded queries.", "Pass queries, or grant pg_read_all_stats.")
    return [Recorded(sql, int(calls), int(count)) for sql, calls, count in rows]


def statistics(reader: CatalogReader, table: Table, conditions: Sequence[str]) -> Statistics:
    """The planner's own. It reads no row of the table."""
    connection = reader.connection
    name = ".".join(map(connection.rules.quote, table.key))

    def rows_where(condition: str) -> int:
        found = _ROWS.search(connection.fetch(f"EXPLAIN SELECT FROM {name} WHERE {condition}")[0][0])
        return int(found[1]) if found else 0

    rows = max(rows_where("true"), 1)
    spreads = connection.fetch(query_with(_SPREADS.format(rows=rows), *table.key))
    oid = storage.oid_of(reader, table) or 0
    family = storage.parts(reader, oid, with_heirs=False)
    return Statistics(
        {column: Spread(float(distinct), float(width)) for column, distinct, width in spreads},
        {condition: min(rows_where(condition) / rows, 1) for condition in conditions},
        float(connection.fetch(_WRITES.format(oid=oid))[0][0]),
        storage.row_estimate(family) or 0,
        _partitions(reader, oid) if any(part.kind == "p" for part in family) else (),
    )


def _partitions(reader: CatalogReader, oid: int) -> list[tuple[str, str]]:
    names = f"{reader.text('nspname')}, {reader.text('relname')}"
    rows = reader.fetch(_PARTITIONS.format(oid=oid, names=names, classes=CLASSES))
    return [(schema, name) for schema, name in rows]
