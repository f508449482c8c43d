"""ClickHouse's tables. Each database is a schema.

A primary key there only orders the rows, and may repeat. So it is told as the sort key, and never as a table's key.
"""

import re
from collections.abc import Hashable, Sequence

from dbmcp.plugin import Column, Details, Index, SqlConnection, Table, TableKey, tokenize

from ..dbapi import query_with
from . import types
from .rules import RULES

OF_USERS = "database NOT IN ('system', 'INFORMATION_SCHEMA', 'information_schema', '')"
_TABLES = f"""SELECT database, name, engine, comment, create_table_query, engine_full, toString(uuid),
        arrayZip(loading_dependencies_database, loading_dependencies_table)
    FROM system.tables WHERE {OF_USERS} ORDER BY database, name"""
_COLUMNS = f"""SELECT database, table, name, type, default_kind, comment
    FROM system.columns WHERE {OF_USERS} ORDER BY database, table, position"""
_KINDS = {"View": "view", "MaterializedView": "materialized view"}
_COMPUTED = {"MATERIALIZED": "stored", "ALIAS": "virtual"}


def tables(connection: SqlConnection) -> list[Table]:
    rows = connection.fetch(_TABLES)
    found = {
        (schema, name): Table(schema, name, _KINDS.get(engine, "table"), comment or None)
        for schema, name, engine, comment, *_ in rows
    }
    for schema, table, name, kind, default_kind, comment in connection.fetch(_COLUMNS):
        if (schema, table) in found:
            found[schema, table].columns.append(_column(name, kind, default_kind, comment))
    # A table that shows or stores another's rows follows its policy.
    for schema, name, engine, _, statement, engine_text, uuid, needed in rows:
        table = found[schema, name]
        sources = map(tuple, needed) if engine == "Dictionary" else _shown_by(table, engine_text, list(found))
        table.parents = [*table.parents, *(key for key in sources if key in found and key != table.key)]
        if engine == "MaterializedView":
            for key in (_target(statement), (schema, f".inner_id.{uuid}"), (schema, f".inner.{name}")):
                if key in found:
                    found[key].parents = [*found[key].parents, table.key]
                    found[key].listed = not key[1].startswith(".inner")
    return list(found.values())


def _column(name: str, kind: str, default_kind: str, comment: str) -> Column:
    return Column(
        name,
        types.shown(kind),
        nullable=types.is_nullable(kind),
        read_only=default_kind in _COMPUTED,
        comment=comment or None,
        values=types.labels(kind),
        in_star=default_kind in ("", "DEFAULT"),
    )


def _shown_by(table: Table, engine_text: str, every: Sequence[TableKey]) -> list[TableKey]:
    """The tables behind one whose engine only passes their rows on."""
    engine, _, rest = engine_text.partition("(")
    arguments = [types.unescaped(each.strip("'")) for each in types.split_arguments(rest.rpartition(")")[0])]
    if engine == "Distributed":
        return [(arguments[1] or table.schema, arguments[2].partition("')")[0])]
    if engine in ("Buffer", "Alias"):
        return [(arguments[0], arguments[1])] if arguments[1:] else [(table.schema, arguments[0])]
    if engine == "Merge":
        is_any_schema = arguments[0].upper().startswith("REGEXP")
        nearby = [key for key in every if is_any_schema or key[0] == arguments[0]]
        try:
            return [key for key in nearby if re.search(arguments[1], key[1])]
        except re.error:
            return nearby
    return []


def _target(statement: str) -> TableKey:
    """The table after TO, in the statement that creates a materialized view."""
    tokens = tokenize(statement.partition(" AS ")[0], RULES.lexicon)
    for word, schema, dot, name in zip(tokens, tokens[1:], tokens[2:], tokens[3:], strict=False):
        if (word.key, dot.key) == ("to", "."):
            return schema.name, name.name
    return "", ""


def details(connection: SqlConnection, table: Table) -> Details:
    def about(columns: str, system_table: str, name_column: str = "table") -> list[Sequence[str]]:
        sql = f"SELECT {columns} FROM system.{system_table} WHERE database = ? AND {name_column} = ?"
        return connection.fetch(query_with(sql, *table.key))

    found = Details()
    facts = "sorting_key, partition_key, as_select, total_rows, total_bytes, create_table_query"
    for sort_key, partition_key, query, rows, size, statement in about(facts, "tables", "name"):
        found.sort_key, found.partition_key, found.definition = sort_key or None, partition_key or None, query or None
        found.row_estimate, found.size_bytes = (None if each is None else int(each) for each in (rows, size))
        found.checks = _checks(statement)
    defaults = [row for row in about("name, default_kind, default_expression", "columns") if row[2]]
    found.defaults = {name: expression for name, _, expression in defaults}
    found.generated = {name: _COMPUTED[kind] for name, kind, _ in defaults if kind in _COMPUTED}
    found.indexes = [
        Index(name, types.split_arguments(expression), unique=False, method=method.lower())
        for name, expression, method in about("name, expr, type", "data_skipping_indices")
    ]
    return found


def _checks(statement: str) -> list[str]:
    parts = types.split_arguments(statement.partition("(")[2].partition(") ENGINE = ")[0])
    return [part.partition(" CHECK ")[2] for part in parts if part.startswith("CONSTRAINT ") and " CHECK " in part]


def version(connection: SqlConnection) -> Hashable:
    digest = "sum(cityHash64(database, name, create_table_query))"
    sql = f"SELECT currentDatabase(), {digest} FROM system.tables WHERE {OF_USERS}"
    return tuple(connection.fetch(sql)[0])


def row_estimates(connection: SqlConnection) -> dict[TableKey, int]:
    sql = f"SELECT database, name, total_rows FROM system.tables WHERE {OF_USERS} AND total_rows IS NOT NULL"
    return {(schema, name): rows for schema, name, rows in connection.fetch(sql)}
