"""The statements that would create a SQL Server table. Written from Microsoft's manuals, and not run on a server."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from dbmcp.plugin import SqlConnection, Table
from dbmcp.plugin.objects import Ddl, Unreadable

from ..dbapi import query_with
from ..ddl import bracketed, grant_statements, literal, readable, words
from . import catalog
from .features import further_statements, left_out
from .modules import module

# An alias type is written as the type under it. 240 stands for every type of an assembly.
_COLUMNS = """
    SELECT QUOTENAME(c.name), c.is_nullable, c.is_computed, g.definition, g.is_persisted,
        NULLIF(c.collation_name, CAST(DATABASEPROPERTYEX(DB_NAME(), 'Collation') AS sysname)),
        CAST(i.seed_value AS nvarchar(50)), CAST(i.increment_value AS nvarchar(50)), c.default_object_id, d.definition,
        TYPE_NAME(CASE c.system_type_id WHEN 240 THEN c.user_type_id ELSE c.system_type_id END),
        c.max_length, c.precision, c.scale
    FROM sys.columns c
    LEFT JOIN sys.computed_columns g ON g.object_id = c.object_id AND g.column_id = c.column_id
    LEFT JOIN sys.identity_columns i ON i.object_id = c.object_id AND i.column_id = c.column_id
    LEFT JOIN sys.default_constraints d ON d.object_id = c.default_object_id
    WHERE c.object_id = {id} ORDER BY c.column_id
"""
_INDEXES = f"""
    SELECT QUOTENAME(i.name), i.type_desc, i.is_primary_key, i.is_unique_constraint, i.is_unique, i.filter_definition,
        i.is_disabled, QUOTENAME(c.name), k.key_ordinal, k.is_descending_key, k.is_included_column
    FROM {catalog.INDEX_COLUMNS} WHERE i.object_id = {{id}} AND i.type > 0 AND i.is_hypothetical = 0
    ORDER BY i.index_id, k.key_ordinal, k.index_column_id
"""
_CHECKS = """
    SELECT QUOTENAME(name), is_not_trusted, is_disabled, definition FROM sys.check_constraints
    WHERE parent_object_id = {id} ORDER BY name
"""
_FOREIGN_KEYS = """
    SELECT QUOTENAME(f.name), f.is_not_trusted, f.is_disabled,
        QUOTENAME(OBJECT_SCHEMA_NAME(f.referenced_object_id)) + '.' + QUOTENAME(OBJECT_NAME(f.referenced_object_id)),
        f.delete_referential_action_desc, f.update_referential_action_desc,
        QUOTENAME(COL_NAME(k.parent_object_id, k.parent_column_id)),
        QUOTENAME(COL_NAME(k.referenced_object_id, k.referenced_column_id))
    FROM sys.foreign_keys f JOIN sys.foreign_key_columns k ON k.constraint_object_id = f.object_id
    WHERE f.parent_object_id = {id} ORDER BY f.name, k.constraint_column_id
"""
_TRIGGERS = "SELECT object_id, QUOTENAME(name), is_disabled FROM sys.triggers WHERE parent_id = {id} ORDER BY name"


def table_ddl(connection: SqlConnection, table: Table) -> Ddl:
    quote = connection.rules.quote
    name = ".".join(map(quote, table.key))
    if not (number := connection.fetch(query_with("SELECT OBJECT_ID(?)", name))[0][0]):
        raise Unreadable
    if table.type == "view":
        create = _alone(module(connection, number))
    else:
        create = f"CREATE TABLE {name} {bracketed(columns(connection, number))}"
    indexes = groupby(connection.fetch(_INDEXES.format(id=number)), lambda row: tuple(row[:7]))
    additions = [
        *(_index(name, head, [row[7:] for row in own]) for head, own in indexes),
        *_constraints(connection, name, number),
        *further_statements(connection, name, number),
        *_comments(table),
        *(
            _alone(module(connection, own)) + (f";\nDISABLE TRIGGER {trigger} ON {name}" if is_off else "")
            for own, trigger, is_off in connection.fetch(_TRIGGERS.format(id=number))
        ),
    ]
    schema = f"IF SCHEMA_ID(N{literal(table.schema)}) IS NULL {_alone(f'CREATE SCHEMA {quote(table.schema)}')}"
    rights = grant_statements(catalog.grants(connection, table), name, quote)
    return Ddl([create] if table.schema == "dbo" else [schema, create], additions, rights)


def _alone(statement: str) -> str:
    """For a statement that must be the only one of its batch."""
    return f"EXEC (N{literal(statement)})"


def columns(connection: SqlConnection, number: int) -> list[str]:
    return [_column(row) for row in connection.fetch(_COLUMNS.format(id=number))]


def _column(row: Sequence[Any]) -> str:
    name, nullable, is_computed, expression, is_persisted, collation, seed, step, has_default, default, *kind = row
    if is_computed:
        stored = is_persisted and words("PERSISTED", not nullable and "NOT NULL")
        return words(f"{name} AS {readable(expression)}", stored)
    return words(
        f"{name} {catalog.column_type(*kind)}",
        collation and f"COLLATE {collation}",
        seed is not None and f"IDENTITY({seed}, {step})",
        "NULL" if nullable else "NOT NULL",
        has_default and f"DEFAULT {readable(default)}",
    )


def _index(table: str, head: Sequence[Any], parts: Sequence[Sequence[Any]]) -> str:
    name, kind, is_primary, is_constraint, is_unique, where, is_off = head
    if kind.endswith(" HASH"):  # Only a memory-optimized table takes one, and that is not written.
        ordinary = _index(table, (name, "NONCLUSTERED", *head[2:]), parts)
        return f"{left_out(f'The hashing of {name}')}\n{ordinary}"
    keys = ", ".join(words(column, descends and "DESC") for column, place, descends, _ in parts if place)
    included = ", ".join(column for column, _, _, is_included in parts if is_included)
    if is_primary or is_constraint:
        create = (
            f"ALTER TABLE {table} ADD CONSTRAINT {name} {'PRIMARY KEY' if is_primary else 'UNIQUE'} {kind} ({keys})"
        )
    elif kind in ("CLUSTERED", "NONCLUSTERED"):
        start = words("CREATE", is_unique and "UNIQUE", f"{kind} INDEX {name} ON {table} ({keys})")
        create = words(start, included and f"INCLUDE ({included})", where and f"WHERE {where}")
    elif kind.endswith(" COLUMNSTORE"):
        stored = kind.startswith("NON") and f"({included})"
        create = words(f"CREATE {kind} INDEX {name} ON {table}", stored, where and f"WHERE {where}")
    else:
        return left_out(f"The {kind} index {name}")
    return f"{create};\nALTER INDEX {name} ON {table} DISABLE" if is_off else create


def _constraints(connection: SqlConnection, table: str, number: int) -> Iterator[str]:
    rules = [(*row[:3], f"CHECK {readable(row[3])}") for row in connection.fetch(_CHECKS.format(id=number))]
    keys = groupby(connection.fetch(_FOREIGN_KEYS.format(id=number)), lambda row: tuple(row[:6]))
    for (name, is_untrusted, is_off, target, on_delete, on_update), own in keys:
        names, references = map(", ".join, zip(*(row[6:] for row in own), strict=True))
        actions = f"ON DELETE {on_delete} ON UPDATE {on_update}".replace("_", " ")
        rules.append(
            (name, is_untrusted, is_off, f"FOREIGN KEY ({names}) REFERENCES {target} ({references}) {actions}")
        )
    for name, is_untrusted, is_off, text in rules:
        add = words(f"ALTER TABLE {table}", is_untrusted and "WITH NOCHECK", f"ADD CONSTRAINT {name} {text}")
        yield f"{add};\nALTER TABLE {table} NOCHECK CONSTRAINT {name}" if is_off else add


def _comments(table: Table) -> list[str]:
    owner = ["SCHEMA", table.schema, "VIEW" if table.type == "view" else "TABLE", table.name]
    subjects = [(table.comment, owner), *((each.comment, [*owner, "COLUMN", each.name]) for each in table.columns)]
    return [
        "EXEC sys.sp_addextendedproperty " + ", ".join(f"N{literal(part)}" for part in ("MS_Description", text, *path))
        for text, path in subjects
        if text
    ]
