"""SQL Server's catalog, from the sys views of the connection's database."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from dbmcp.plugin import Column, Details, ForeignKey, Grant, Index, Policy, RowSecurity, SqlConnection, Table, Trigger

from ..dbapi import query_with

_DESCRIPTION = "LEFT JOIN sys.extended_properties p ON p.class = 1 AND p.name = 'MS_Description'"
_TABLES = f"""
    SELECT o.object_id, SCHEMA_NAME(o.schema_id), o.name, RTRIM(o.type), CAST(p.value AS nvarchar(4000))
    FROM sys.objects o {_DESCRIPTION} AND p.major_id = o.object_id AND p.minor_id = 0
    WHERE o.type IN ('U', 'V', 'ET') AND o.is_ms_shipped = 0
"""
_KINDS = {"U": "table", "V": "view", "ET": "foreign table"}
# COLUMNPROPERTY gives NULL for a property that an older server lacks.
_COLUMNS = f"""
    SELECT c.object_id, c.name, c.is_nullable,
        CASE WHEN c.is_identity = 1 OR c.is_computed = 1 OR c.system_type_id = 189
            OR COLUMNPROPERTY(c.object_id, c.name, 'GeneratedAlwaysType') > 0 THEN 1 ELSE 0 END,
        COLUMNPROPERTY(c.object_id, c.name, 'IsHidden'), CAST(p.value AS nvarchar(4000)),
        COALESCE(TYPE_NAME(c.user_type_id), TYPE_NAME(c.system_type_id), 'unknown'), c.max_length, c.precision, c.scale
    FROM sys.columns c JOIN sys.objects o ON o.object_id = c.object_id
    {_DESCRIPTION} AND p.major_id = c.object_id AND p.minor_id = c.column_id
    WHERE o.type IN ('U', 'V', 'ET') AND o.is_ms_shipped = 0 ORDER BY c.object_id, c.column_id
"""
INDEX_COLUMNS = """
    sys.indexes i JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id
    JOIN sys.columns c ON c.object_id = k.object_id AND c.column_id = k.column_id
"""
_PRIMARY_KEYS = f"""
    SELECT i.object_id, c.name FROM {INDEX_COLUMNS}
    WHERE i.is_primary_key = 1 AND k.key_ordinal > 0 ORDER BY i.object_id, k.key_ordinal
"""
_FOREIGN_KEYS = """
    SELECT f.object_id, f.parent_object_id, f.referenced_object_id,
        f.delete_referential_action_desc, f.update_referential_action_desc, f.is_not_trusted, f.is_disabled,
        COL_NAME(k.parent_object_id, k.parent_column_id), COL_NAME(k.referenced_object_id, k.referenced_column_id)
    FROM sys.foreign_keys f JOIN sys.foreign_key_columns k ON k.constraint_object_id = f.object_id
    ORDER BY f.object_id, k.constraint_column_id
"""
_HAS_HISTORY = "SELECT COL_LENGTH('sys.tables', 'history_table_id')"
_HISTORY = "SELECT history_table_id, object_id FROM sys.tables WHERE history_table_id IS NOT NULL"

_DEFAULTS = """
    SELECT c.name, COALESCE(g.definition, OBJECT_DEFINITION(c.default_object_id)), g.is_persisted
    FROM sys.columns c LEFT JOIN sys.computed_columns g ON g.object_id = c.object_id AND g.column_id = c.column_id
    WHERE c.object_id = OBJECT_ID(?)
"""
_CHECKS = """
    SELECT definition, is_not_trusted, is_disabled FROM sys.check_constraints
    WHERE parent_object_id = OBJECT_ID(?) AND definition IS NOT NULL ORDER BY name
"""
# The columns of a columnstore index have no place in a key.
_INDEXES = f"""
    SELECT i.name, i.is_unique, i.filter_definition, i.is_disabled, LOWER(i.type_desc), c.name FROM {INDEX_COLUMNS}
    WHERE i.object_id = OBJECT_ID(?) AND i.is_primary_key = 0 AND i.is_hypothetical = 0
        AND (k.key_ordinal > 0 OR i.type IN (3, 4, 5, 6))
    ORDER BY i.name, k.key_ordinal, k.index_column_id
"""
_PARTITION_KEY = f"""
    SELECT c.name FROM {INDEX_COLUMNS} WHERE i.object_id = OBJECT_ID(?) AND i.index_id < 2 AND k.partition_ordinal > 0
"""
_TRIGGERS = """
    SELECT t.name, t.is_instead_of_trigger, OBJECT_DEFINITION(t.object_id), t.is_disabled, e.type_desc
    FROM sys.triggers t JOIN sys.trigger_events e ON e.object_id = t.object_id
    WHERE t.parent_id = OBJECT_ID(?) ORDER BY t.name, e.type
"""
_GRANTS = """
    SELECT QUOTENAME(USER_NAME(grantee_principal_id)), permission_name, COL_NAME(major_id, NULLIF(minor_id, 0)), state
    FROM sys.database_permissions WHERE class = 1 AND major_id = OBJECT_ID(?) AND state IN ('G', 'W') ORDER BY 1, 2, 3
"""
_HAS_POLICIES = "SELECT 1 WHERE OBJECT_ID('sys.security_policies') IS NOT NULL"
_PREDICATES = """
    SELECT p.name, d.predicate_type_desc, d.operation_desc, d.predicate_definition
    FROM sys.security_policies p JOIN sys.security_predicates d ON d.object_id = p.object_id
    WHERE d.target_object_id = OBJECT_ID(?) AND p.is_enabled = 1 ORDER BY p.name, d.security_predicate_id
"""
_ROWS = "SELECT SUM(rows) FROM sys.partitions WHERE object_id = OBJECT_ID(?) AND index_id < 2"
_BYTES = """
    SELECT SUM(a.total_pages) * 8192
    FROM sys.partitions p JOIN sys.allocation_units a ON a.container_id = p.partition_id
    WHERE p.object_id = OBJECT_ID(?)
"""


def tables(connection: SqlConnection) -> list[Table]:
    """Every user table and view, with its columns and keys."""
    found = {
        number: Table(schema, name, _KINDS[kind], comment)
        for number, schema, name, kind, comment in connection.fetch(_TABLES)
    }
    for number, name, nullable, generated, hidden, comment, *kind in connection.fetch(_COLUMNS):
        if number in found:
            column = Column(name, column_type(*kind), bool(nullable), bool(generated), comment, in_star=not hidden)
            found[number].columns.append(column)
    for number, own in groupby(connection.fetch(_PRIMARY_KEYS), itemgetter(0)):
        if number in found:
            found[number].primary_key = [name for _, name in own]
    _add_foreign_keys(found, connection.fetch(_FOREIGN_KEYS))
    # A temporal table's history holds its old rows, and so follows its policy.
    for history, number in connection.fetch(_HISTORY) if connection.fetch(_HAS_HISTORY)[0][0] else ():
        if history in found and number in found:
            found[history].parents = [found[number].key]
    return list(found.values())


def _add_foreign_keys(found: Mapping[int, Table], rows: Sequence[Sequence[Any]]) -> None:
    for (_, number, target, *actions, untrusted, disabled), own in groupby(rows, lambda row: tuple(row[:-2])):
        if number in found and target in found:
            columns, references = map(list, zip(*(row[-2:] for row in own), strict=True))
            on_delete, on_update = (action.replace("_", " ") for action in actions)
            found[number].foreign_keys.append(
                ForeignKey(columns, found[target].key, references, on_delete, on_update, not untrusted, not disabled)
            )


def column_type(name: str, size: int, precision: int, scale: int) -> str:
    """A type as it is declared. `size` is in bytes, and below zero for `max`."""
    name = name.lower()
    if name in ("char", "varchar", "binary", "varbinary", "nchar", "nvarchar"):
        return f"{name}({'max' if size < 0 else size // 2 if name.startswith('n') else size})"
    if name in ("decimal", "numeric"):
        return f"{name}({precision},{scale})"
    return f"{name}({scale})" if name in ("datetime2", "datetimeoffset", "time") else name


def details(connection: SqlConnection, table: Table) -> Details:
    """One table's triggers, indexes, defaults, checks and size, or a view's definition."""

    def fetch(sql: str) -> list[Sequence[Any]]:
        return connection.fetch(query_with(sql, ".".join(map(connection.rules.quote, table.key))))

    found = Details(grants=grants(connection, table))
    found.triggers = [
        Trigger(name, "INSTEAD OF" if instead else "AFTER", [row[-1] for row in own], body or "", not disabled)
        for (name, instead, body, disabled), own in groupby(fetch(_TRIGGERS), itemgetter(0, 1, 2, 3))
    ]
    found.indexes = [
        Index(
            name, [row[-1] for row in own], bool(unique), where, not disabled, None if kind == "nonclustered" else kind
        )
        for (name, unique, where, disabled, kind), own in groupby(fetch(_INDEXES), itemgetter(0, 1, 2, 3, 4))
    ]
    if table.type == "view":
        found.definition = (fetch("SELECT OBJECT_DEFINITION(OBJECT_ID(?))")[0][0] or "").strip() or None
        return found
    columns = fetch(_DEFAULTS)
    found.defaults = {name: text for name, text, _ in columns if text}
    found.generated = {name: "stored" if kept else "virtual" for name, _, kept in columns if kept is not None}
    # A security policy holds for every login, the owner too.
    if connection.fetch(_HAS_POLICIES) and (predicates := fetch(_PREDICATES)):
        found.row_security = RowSecurity(True, [_policy(*row) for row in predicates])
    checks = fetch(_CHECKS)
    found.checks = [text for text, _, _ in checks]
    found.unvalidated_checks = [text for text, untrusted, _ in checks if untrusted]
    found.unenforced_checks = [text for text, _, disabled in checks if disabled]
    found.partition_key = next((f"RANGE ({name})" for (name,) in fetch(_PARTITION_KEY)), None)
    found.row_estimate, found.size_bytes = fetch(_ROWS)[0][0], fetch(_BYTES)[0][0]
    return found


def _policy(name: str, kind: str, operation: str | None, predicate: str) -> Policy:
    if kind == "FILTER":
        return Policy(name, "ALL", using=predicate)
    return Policy(name, (operation or "ALL").rpartition(" ")[2], check=predicate)


def grants(connection: SqlConnection, table: Table) -> list[Grant]:
    """Those on this very table or its columns, as far as the login may see them."""
    rows = connection.fetch(query_with(_GRANTS, ".".join(map(connection.rules.quote, table.key))))
    return [Grant(name, right, column, state == "W") for name, right, column, state in rows]
