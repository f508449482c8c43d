"""Oracle's catalog, from the ALL_ views of Oracle 12.1 and later."""

import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from dbmcp.plugin import Column, Details, ForeignKey, Grant, Index, Policy, RowSecurity, SqlConnection, Table, Trigger

from ..dbapi import query_with

USERS = """IN (
    SELECT username FROM all_users
    WHERE oracle_maintained = 'N' OR username = sys_context('USERENV', 'CURRENT_SCHEMA')
)"""
# A materialized view is listed as a table too, and comes last to replace that.
_TABLES = f"""
    SELECT owner, table_name, 'table', 1 FROM all_tables
    WHERE owner {USERS} AND nested = 'NO' AND secondary = 'N' AND dropped = 'NO' AND nvl(iot_type, 'IOT') = 'IOT'
    UNION ALL SELECT owner, view_name, 'view', 2 FROM all_views WHERE owner {USERS}
    UNION ALL SELECT owner, mview_name, 'materialized view', 3 FROM all_mviews WHERE owner {USERS}
    ORDER BY 4
"""
# A materialized view that has no comment is given one by Oracle.
_COMMENTS = f"""
    SELECT owner, table_name, NULL, comments FROM all_tab_comments WHERE owner {USERS} AND comments IS NOT NULL
    UNION ALL SELECT owner, table_name, column_name, comments FROM all_col_comments
    WHERE owner {USERS} AND comments IS NOT NULL
    UNION ALL SELECT owner, mview_name, NULL, comments FROM all_mview_comments
    WHERE owner {USERS} AND comments NOT LIKE 'snapshot table for snapshot %'
"""
_COLUMNS = f"""
    SELECT owner, table_name, column_name, nullable, virtual_column, identity_column, hidden_column,
        data_type, char_length, data_length, data_precision, data_scale
    FROM all_tab_cols WHERE owner {USERS} AND user_generated = 'YES' ORDER BY column_id, internal_column_id
"""
_KEYS = f"""
    SELECT k.owner, k.constraint_name, k.table_name, k.constraint_type, k.r_owner, k.r_constraint_name, k.delete_rule,
        k.validated, k.status, c.column_name
    FROM all_constraints k JOIN all_cons_columns c ON c.owner = k.owner AND c.constraint_name = k.constraint_name
    WHERE k.owner {USERS} AND k.constraint_type IN ('P', 'U', 'R') ORDER BY k.owner, k.constraint_name, c.position
"""
_LOGS = f"SELECT log_owner, log_table, master FROM all_mview_logs WHERE log_owner {USERS}"

_ONE = "WHERE owner = ? AND table_name = ?"
_DEFAULTS = f"SELECT column_name, data_default, virtual_column FROM all_tab_cols {_ONE} AND user_generated = 'YES'"
_CHECKS = f"""
    SELECT search_condition, validated, status FROM all_constraints {_ONE} AND constraint_type = 'C'
    ORDER BY constraint_name
"""
_INDEXES = """
    SELECT i.index_name, i.uniqueness,
        CASE WHEN i.status = 'UNUSABLE' OR i.visibility = 'INVISIBLE' OR i.funcidx_status = 'DISABLED'
            THEN 0 ELSE 1 END,
        CASE WHEN i.index_type NOT LIKE '%NORMAL' THEN lower(i.index_type) END,
        c.column_name, e.column_expression
    FROM all_indexes i JOIN all_ind_columns c ON c.index_owner = i.owner AND c.index_name = i.index_name
    LEFT JOIN all_ind_expressions e
        ON e.index_owner = c.index_owner AND e.index_name = c.index_name AND e.column_position = c.column_position
    WHERE i.table_owner = ? AND i.table_name = ? AND NOT EXISTS (
        SELECT 1 FROM all_constraints k
        WHERE k.owner = i.table_owner AND k.table_name = i.table_name AND k.index_name = i.index_name
            AND k.constraint_type = 'P'
    )
    ORDER BY i.index_name, c.column_position
"""
_TRIGGERS = """
    SELECT trigger_name, trigger_type, triggering_event, trigger_body, status FROM all_triggers
    WHERE table_owner = ? AND table_name = ? ORDER BY trigger_name
"""
_DEFINITIONS = {
    "view": "SELECT text FROM all_views WHERE owner = ? AND view_name = ?",
    "materialized view": "SELECT query FROM all_mviews WHERE owner = ? AND mview_name = ?",
}
_PARTITION_KEY = """
    SELECT p.partitioning_type, c.column_name
    FROM all_part_tables p JOIN all_part_key_columns c ON c.owner = p.owner AND c.name = p.table_name
    WHERE p.owner = ? AND p.table_name = ? AND c.object_type = 'TABLE' ORDER BY c.column_position
"""
_GRANTS = """
    SELECT grantee, privilege, NULL, grantable FROM all_tab_privs WHERE table_schema = ? AND table_name = ?
    UNION SELECT grantee, privilege, column_name, grantable FROM all_col_privs WHERE table_schema = ? AND table_name = ?
    ORDER BY 1, 2, 3
"""
_POLICIES = """
    SELECT policy_name, pf_owner, package, function, sel, ins, upd, del FROM all_policies
    WHERE object_owner = ? AND object_name = ? AND enable = 'YES' ORDER BY policy_name
"""
_IS_EXEMPT = "SELECT 1 FROM session_privs WHERE privilege = 'EXEMPT ACCESS POLICY'"
_SIZES = f"SELECT num_rows, num_rows * avg_row_len FROM all_tables {_ONE}"


def tables(connection: SqlConnection) -> list[Table]:
    """Every user table and view, with its columns and keys."""
    comments = {tuple(row[:3]): row[3] for row in connection.fetch(_COMMENTS)}
    found = {
        (schema, name): Table(schema, name, kind, comments.get((schema, name, None)))
        for schema, name, kind, _ in connection.fetch(_TABLES)
    }
    for schema, table, name, nullable, virtual, identity, hidden, *kind in connection.fetch(_COLUMNS):
        if (schema, table) in found:
            comment, generated = comments.get((schema, table, name)), "YES" in (virtual, identity)
            found[schema, table].columns.append(
                Column(name, column_type(*kind), nullable == "Y", generated, comment, in_star=hidden == "NO")
            )
    add_keys(found, connection.fetch(_KEYS))
    for schema, log, master in connection.fetch(_LOGS):  # A log holds copies of its table's values.
        if (schema, log) in found:
            found[schema, log].parents, found[schema, log].listed = [(schema, master)], False
    return list(found.values())


def column_type(name: str, characters: int, size: int, precision: int | None, scale: int | None) -> str:
    """A type as it is declared, with its length, precision or scale."""
    name = name.lower()
    if name in ("char", "nchar", "varchar2", "nvarchar2", "raw"):
        return f"{name}({size if name == 'raw' else characters})"
    if name == "number" and scale is not None:
        return f"number({precision or 38},{scale})" if scale else f"number({precision or 38})"
    return f"float({precision})" if name == "float" else name


def add_keys(found: Mapping[tuple[str, str], Table], rows: Sequence[Sequence[Any]]) -> None:
    """Gives the tables their keys. A foreign key's row names the constraint that it refers to, and not its table."""
    keys = {key: list(own) for key, own in groupby(rows, itemgetter(0, 1))}
    for own in keys.values():
        schema, _, name, kind, target_schema, target_key, on_delete, validated, status, _ = own[0]
        table, columns = found.get((schema, name)), [row[-1] for row in own]
        if table and kind == "P":
            table.primary_key = columns
        elif table and (target := keys.get((target_schema, target_key))):
            references = [row[-1] for row in target]
            key = ForeignKey(columns, (target_schema, target[0][2]), references, on_delete)
            table.foreign_keys.append(key._replace(valid=validated == "VALIDATED", enforced=status == "ENABLED"))


def details(connection: SqlConnection, table: Table) -> Details:
    """One table's triggers, defaults, checks, indexes and size, and a view's definition."""

    def fetch(sql: str) -> list[Sequence[Any]]:
        return connection.fetch(query_with(sql, *table.key))

    found = Details(triggers=[_trigger(*row) for row in fetch(_TRIGGERS)], grants=grants(connection, table))
    if policies := [_policy(*row) for row in fetch(_POLICIES)]:
        found.row_security = RowSecurity(not connection.fetch(_IS_EXEMPT), policies)
    if table.type in _DEFINITIONS:
        found.definition = next((text.strip() for (text,) in fetch(_DEFINITIONS[table.type]) if text), None)
    if table.type == "view":
        return found
    columns = fetch(_DEFAULTS)
    found.defaults = {name: text.strip() for name, text, _ in columns if text and text.strip().upper() != "NULL"}
    found.generated = {name: "virtual" for name, _, is_virtual in columns if is_virtual == "YES"}
    # Oracle keeps each NOT NULL as a check.
    checks = [row for row in fetch(_CHECKS) if row[0] and not re.fullmatch(r'"[^"]+" IS NOT NULL', row[0])]
    found.checks = [text for text, _, _ in checks]
    found.unvalidated_checks = [text for text, validated, _ in checks if validated != "VALIDATED"]
    found.unenforced_checks = [text for text, _, status in checks if status != "ENABLED"]
    found.indexes = [
        Index(
            name, [expression or column for *_, column, expression in parts], kind == "UNIQUE", None, bool(used), method
        )
        for (name, kind, used, method), parts in groupby(fetch(_INDEXES), itemgetter(0, 1, 2, 3))
    ]
    if key := fetch(_PARTITION_KEY):
        found.partition_key = f"{key[0][0]} ({', '.join(column for _, column in key)})"
    for rows, size in fetch(_SIZES):
        found.row_estimate, found.size_bytes = rows, size
    return found


def _trigger(name: str, kind: str, events: str, body: str | None, status: str) -> Trigger:
    timing = next((timing for timing in ("BEFORE", "INSTEAD OF") if kind.startswith(timing)), "AFTER")
    return Trigger(name, timing, re.findall("INSERT|UPDATE|DELETE", events), body or "", status == "ENABLED")


def _policy(name: str, owner: str, package: str | None, function: str, *switches: str) -> Policy:
    """Its function gives the condition anew for each statement."""
    commands = [
        each for each, on in zip(("SELECT", "INSERT", "UPDATE", "DELETE"), switches, strict=True) if on == "YES"
    ]
    called = ".".join(filter(None, (owner, package, function)))
    return Policy(name, "ALL" if len(commands) == len(switches) else ", ".join(commands), using=f"{called}()")


def grants(connection: SqlConnection, table: Table) -> list[Grant]:
    """Those on this very table or its columns, as far as the login may see them."""
    return [
        Grant(name if name == "PUBLIC" else connection.rules.quote(name), right, column, passes == "YES")
        for name, right, column, passes in connection.fetch(query_with(_GRANTS, *table.key, *table.key))
    ]
