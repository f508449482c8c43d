"""DuckDB's catalog, from its duckdb_*() functions."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from dbmcp.plugin import Column, Details, ForeignKey, Index, SqlConnection, Table, Trigger

from ..dbapi import query_with

# Each schema by the name that reaches it. A nested one is named by its path. The tables of an attached or the
# temporary database are reached as `database.table`, so the database stands for its main schema.
SCHEMAS = """WITH RECURSIVE schemas (schema_oid, path, schema_comment) AS (
    SELECT oid, CASE database_name WHEN current_database() THEN schema_name ELSE database_name END, comment
    FROM duckdb_schemas() WHERE parent_schema_oid IS NULL AND database_name <> 'system'
        AND (database_name = current_database() OR schema_name = 'main')
    UNION ALL SELECT oid, path || '.' || schema_name, 'A nested schema, which SQL writes without quotes around it all.'
    FROM duckdb_schemas() JOIN schemas ON parent_schema_oid = schema_oid WHERE database_name = current_database())"""
_TRIGGER_HEAD = re.compile(r"(?s).*? FOR EACH (ROW|STATEMENT) ")
_ENUM_VALUE = re.compile(r"'((?:[^']|'')*)'")
_TOKEN = re.compile(r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|[^'"(),]+|.""", re.DOTALL)


def tables(connection: SqlConnection) -> list[Table]:
    """Every user table and view, with its columns and keys."""
    objects = connection.fetch(
        f"""{SCHEMAS} SELECT path, table_name, 'table', comment FROM duckdb_tables() JOIN schemas USING (schema_oid)
        UNION ALL SELECT path, view_name, 'view', comment FROM duckdb_views() JOIN schemas USING (schema_oid)
        WHERE NOT internal"""
    )
    found = {(row[0], row[1]): Table(*row) for row in objects}
    columns = f"""{SCHEMAS} SELECT path, table_name, column_name, data_type, is_nullable, is_generated, comment
        FROM duckdb_columns() JOIN schemas USING (schema_oid) WHERE NOT internal ORDER BY column_index"""
    for schema, name, column, kind, nullable, generated, comment in connection.fetch(columns):
        if table := found.get((schema, name)):
            is_enum = kind.startswith("ENUM(") and kind.endswith(")")
            values = [value.replace("''", "'") for value in _ENUM_VALUE.findall(kind)] if is_enum else []
            table.columns.append(Column(column, type_name(kind), nullable, bool(generated), comment, values))
    _add_keys(connection, found)
    return list(found.values())


def schema_comments(connection: SqlConnection) -> dict[str, str]:
    """The comments by schema."""
    commented = f"{SCHEMAS} SELECT path, schema_comment FROM schemas WHERE schema_comment <> ''"
    return {row[0]: row[1] for row in connection.fetch(commented)}


def type_name(kind: str) -> str:
    """A type as answers name it: in lower case, and an enum without its labels."""
    return "enum" if kind.startswith("ENUM(") and kind.endswith(")") else kind.lower().replace('"null"', "null")


def _add_keys(connection: SqlConnection, found: dict[tuple[str, str], Table]) -> None:
    keys = f"""{SCHEMAS} SELECT path, table_name, constraint_column_names, referenced_table, referenced_column_names
        FROM duckdb_constraints() JOIN schemas USING (schema_oid)
        WHERE constraint_type IN ('PRIMARY KEY', 'FOREIGN KEY') ORDER BY constraint_index"""
    by_folded_name = {(schema, name.lower()): table for (schema, name), table in found.items()}
    for schema, name, columns, referenced, references in connection.fetch(keys):
        table = found[schema, name]
        if not referenced:
            table.primary_key = columns
        elif target := by_folded_name.get((schema, referenced.lower())):  # A key cannot leave its schema.
            table.foreign_keys.append(ForeignKey(columns, target.key, references))


def details(connection: SqlConnection, table: Table) -> Details:
    """One table's defaults, indexes, checks, triggers and estimated rows, or a view's definition."""
    own = partial(about, connection, table)
    if table.type == "view":
        return Details(definition=next((sql for (sql,) in own("sql", "duckdb_views", "view_name")), None))
    constraints = own("constraint_type, constraint_name, constraint_column_names, expression", "duckdb_constraints")
    indexes = _indexes(constraints, own("index_name, is_unique, sql", "duckdb_indexes"))
    columns = own("column_name, column_default, is_generated", "duckdb_columns")
    return Details(
        defaults={name: text for name, text, _ in columns if text},
        generated={name: "virtual" for name, _, is_generated in columns if is_generated},
        indexes=indexes,
        checks=[expression for kind, _, _, expression in constraints if kind == "CHECK"],
        triggers=_triggers(own("trigger_name, action_timing, event_manipulation, sql", "duckdb_triggers")),
        row_estimate=row_estimate(connection, table),
    )


def _indexes(constraints: Sequence[Any], created: Sequence[Any]) -> list[Index]:
    """Those of unique constraints, and then those that CREATE INDEX made."""
    indexes = [Index(name, columns, True) for kind, name, columns, _ in constraints if kind == "UNIQUE"]
    for name, unique, sql in created:
        indexes.append(Index(name, [_unquoted(item) for item in _items(sql)], bool(unique)))
    return indexes


def _triggers(rows: Sequence[Any]) -> list[Trigger]:
    return [Trigger(name, timing, [event], _TRIGGER_HEAD.sub("", sql, count=1)) for name, timing, event, sql in rows]


def row_estimate(connection: SqlConnection, table: Table) -> int | None:
    """The rows that the table stores, deleted ones included."""
    return next((size for (size,) in about(connection, table, "estimated_size", "duckdb_tables") if size), None)


def row_estimates(connection: SqlConnection) -> dict[tuple[str, str], int]:
    """The same for every table."""
    sql = f"{SCHEMAS} SELECT path, table_name, estimated_size FROM duckdb_tables() JOIN schemas USING (schema_oid)"
    return {(schema, name): int(rows or 0) for schema, name, rows in connection.fetch(sql)}


def about(
    connection: SqlConnection, table: Table, columns: str, function: str, name: str = "table_name"
) -> list[Sequence[Any]]:
    """The rows that one of the duckdb_*() functions has of the table."""
    sql = f"{SCHEMAS} SELECT {columns} FROM {function}() JOIN schemas USING (schema_oid) WHERE path = ? AND {name} = ?"
    return connection.fetch(query_with(sql, *table.key))


def _items(sql: str) -> list[str]:
    """What stands between the commas of the first pair of brackets."""
    items, depth = [""], 0
    for token in _TOKEN.findall(sql):
        if token == ")":
            depth -= 1
            if not depth:
                break
        if token == "," and depth == 1:
            items.append("")
        elif depth:
            items[-1] += token
        if token == "(":
            depth += 1
    return [item.strip() for item in items]


def _unquoted(item: str) -> str:
    return item[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^"]|"")*"', item) else item
