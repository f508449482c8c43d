"""Who may do what with one table: its grants and its row-level security."""

import json
from functools import partial

from dbmcp.plugin import Grant, Policy, RowSecurity

from .catalog import CLASSES
from .reader import CatalogReader, Oid

_COMMANDS = {"*": "ALL", "r": "SELECT", "a": "INSERT", "w": "UPDATE", "d": "DELETE"}
_ROLE_NAME = "CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE quote_ident(pg_get_userbyid(grantee)) END"
_IS_OWN = "CASE WHEN grantee = 0 THEN true ELSE pg_has_role(grantee, 'USAGE') END"


def grants(reader: CatalogReader, oid: Oid) -> list[Grant]:
    """On the table and on its columns."""
    if not reader.has("attacl") or not reader.has("aclexplode"):
        return []
    rows = reader.fetch(f"""
        SELECT DISTINCT {reader.text(_ROLE_NAME)}, privilege_type, {reader.text("attname")}, is_grantable, {_IS_OWN},
            attnum
        FROM (
            SELECT relacl, NULL::name, 0 FROM pg_catalog.pg_class WHERE oid = {oid}
            UNION ALL
            SELECT attacl, attname, attnum FROM pg_catalog.pg_attribute WHERE attrelid = {oid} AND NOT attisdropped
        ) lists(acl, attname, attnum), aclexplode(acl)
        WHERE grantee <> (SELECT relowner FROM pg_catalog.pg_class WHERE oid = {oid}) ORDER BY 1, 2, 6, 4
    """)
    return [Grant(*row[:5]) for row in rows]


def row_security(reader: CatalogReader, oid: Oid) -> RowSecurity | None:
    """None where it is off, as the table's policies then do nothing."""
    if not reader.has("row_security_active") or not reader.has("unnest"):
        return None
    sql = f"SELECT row_security_active(oid) FROM pg_catalog.pg_class WHERE oid = {oid} AND relrowsecurity"
    rows, own = reader.connection.together(partial(reader.fetch, sql), partial(policies, reader, oid))
    return RowSecurity(rows[0][0], own) if rows else None


def filtered_tables(reader: CatalogReader) -> list[tuple[str, str]]:
    """Those whose row-level security applies to the present role."""
    if not reader.has("row_security_active"):
        return []
    names = f"{reader.text('nspname')}, {reader.text('relname')}"
    rows = reader.fetch(f"SELECT {names} FROM {CLASSES} WHERE relrowsecurity AND row_security_active(c.oid)")
    return [(schema, name) for schema, name in rows]


def policies(reader: CatalogReader, oid: Oid) -> list[Policy]:
    text = reader.text
    roles = f"(SELECT json_agg({_ROLE_NAME} ORDER BY {_ROLE_NAME})::text FROM unnest(polroles) grantee)"
    rows = reader.fetch(f"""
        SELECT {text("polname")}, polcmd, {text(roles)}, {text("pg_get_expr(polqual, polrelid, true)")},
            {text("pg_get_expr(polwithcheck, polrelid, true)")}, NOT {reader.column("polpermissive", "true")},
            (SELECT bool_or({_IS_OWN}) FROM unnest(polroles) grantee)
        FROM pg_catalog.pg_policy WHERE polrelid = {oid} ORDER BY polname
    """)
    return [Policy(name, _COMMANDS[command], json.loads(names), *rest) for name, command, names, *rest in rows]
