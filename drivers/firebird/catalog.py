"""Firebird's catalog, from its RDB$ tables. Names there are padded with spaces, and there are no schemas."""

import re
from itertools import groupby
from operator import itemgetter
from typing import Any

from dbmcp.plugin import Column, Details, ForeignKey, Grant, Index, SqlConnection, Table, Trigger

from ..dbapi import query_with

_VIEW, _EXTERNAL = 1, 2
_TYPES = {
    7: "smallint",
    8: "integer",
    10: "float",
    12: "date",
    13: "time",
    14: "char",
    16: "bigint",
    23: "boolean",
    24: "decfloat(16)",
    25: "decfloat(34)",
    26: "int128",
    27: "double precision",
    28: "time with time zone",
    29: "timestamp with time zone",
    35: "timestamp",
    37: "varchar",
    261: "blob",
}
_DIGITS = {"smallint": 4, "integer": 9, "bigint": 18, "int128": 38, "double precision": 15}
_EVENTS = {1: "INSERT", 2: "UPDATE", 3: "DELETE"}

_TABLES = """
    SELECT trim(trailing from rdb$relation_name), iif(rdb$view_blr IS NULL, rdb$relation_type, 1), rdb$description
    FROM rdb$relations WHERE coalesce(rdb$system_flag, 0) = 0
"""
_FIELDS = "rdb$relation_fields c JOIN rdb$fields f ON f.rdb$field_name = c.rdb$field_source"
_COLUMNS = f"""
    SELECT trim(trailing from c.rdb$relation_name), c.rdb$field_position, trim(trailing from c.rdb$field_name),
        coalesce(c.rdb$null_flag, 0) + coalesce(f.rdb$null_flag, 0) = 0,
        f.rdb$computed_blr IS NOT NULL OR c.rdb$identity_type IS NOT NULL, c.rdb$description,
        f.rdb$field_type, f.rdb$field_sub_type, coalesce(f.rdb$character_length, f.rdb$field_length),
        f.rdb$field_precision, f.rdb$field_scale, f.rdb$dimensions
    FROM {_FIELDS} WHERE coalesce(c.rdb$system_flag, 0) = 0
"""
_KEYS = """
    SELECT trim(trailing from k.rdb$constraint_name), s.rdb$field_position, trim(trailing from s.rdb$field_name),
        trim(trailing from k.rdb$relation_name), trim(k.rdb$constraint_type),
        trim(trailing from r.rdb$const_name_uq), trim(r.rdb$delete_rule), trim(r.rdb$update_rule)
    FROM rdb$relation_constraints k JOIN rdb$index_segments s ON s.rdb$index_name = k.rdb$index_name
    LEFT JOIN rdb$ref_constraints r ON r.rdb$constraint_name = k.rdb$constraint_name
"""
_DEFAULTS = f"""
    SELECT trim(trailing from c.rdb$field_name),
        coalesce(f.rdb$computed_source, c.rdb$default_source, f.rdb$default_source), f.rdb$validation_source,
        f.rdb$computed_blr IS NOT NULL
    FROM {_FIELDS} WHERE c.rdb$relation_name = ? ORDER BY c.rdb$field_position
"""
_INDEXES = """
    SELECT trim(trailing from i.rdb$index_name), i.rdb$unique_flag, trim(trailing from s.rdb$field_name),
        i.rdb$expression_source
    FROM rdb$indices i LEFT JOIN rdb$index_segments s ON s.rdb$index_name = i.rdb$index_name
    LEFT JOIN rdb$relation_constraints k ON k.rdb$index_name = i.rdb$index_name
    WHERE i.rdb$relation_name = ? AND k.rdb$constraint_type IS DISTINCT FROM 'PRIMARY KEY'
        AND coalesce(i.rdb$index_inactive, 0) = 0
    ORDER BY 1, s.rdb$field_position
"""
# A CHECK is kept as a pair of system triggers, of which one runs before an insert.
_CHECKS = """
    SELECT rdb$trigger_source FROM rdb$triggers
    WHERE rdb$relation_name = ? AND rdb$system_flag = 3 AND rdb$trigger_type = 1 ORDER BY rdb$trigger_name
"""
_TRIGGERS = """
    SELECT trim(trailing from rdb$trigger_name), rdb$trigger_type, rdb$trigger_source FROM rdb$triggers
    WHERE rdb$relation_name = ? AND coalesce(rdb$system_flag, 0) = 0 AND coalesce(rdb$trigger_inactive, 0) = 0
    ORDER BY rdb$trigger_sequence, 1
"""
_GRANTS = """
    SELECT DISTINCT trim(trailing from p.rdb$user), p.rdb$user_type, trim(p.rdb$privilege),
        trim(trailing from p.rdb$field_name), coalesce(p.rdb$grant_option, 0)
    FROM rdb$user_privileges p JOIN rdb$relations r ON r.rdb$relation_name = p.rdb$relation_name
    WHERE p.rdb$relation_name = ? AND p.rdb$object_type IN (0, 1) AND p.rdb$user <> r.rdb$owner_name ORDER BY 1, 3, 4
"""
_PRIVILEGES = {"S": "SELECT", "I": "INSERT", "U": "UPDATE", "D": "DELETE", "R": "REFERENCES"}
_GRANTEES = {1: "VIEW ", 2: "TRIGGER ", 5: "PROCEDURE ", 13: "ROLE ", 15: "FUNCTION ", 18: "PACKAGE "}
_DEFINITION = "SELECT rdb$view_source FROM rdb$relations WHERE rdb$relation_name = ?"


def tables(connection: SqlConnection) -> list[Table]:
    """Every user table and view, with its columns and keys."""
    found = {
        name: Table(
            "",
            name,
            {_VIEW: "view", _EXTERNAL: "foreign table"}.get(kind, "table"),
            text(comment) or None,
            transactional=kind != _EXTERNAL,
        )
        for name, kind, comment in connection.fetch(_TABLES)
    }
    for table, _, name, nullable, generated, comment, *kind in sorted(connection.fetch(_COLUMNS), key=itemgetter(1)):
        if table in found:
            found[table].columns.append(Column(name, type_name(*kind), nullable, generated, text(comment) or None))
    _add_keys(connection, found)
    return list(found.values())


def _add_keys(connection: SqlConnection, found: dict[str, Table]) -> None:
    parts = sorted(connection.fetch(_KEYS), key=itemgetter(0, 1))
    keys = {name: list(rows) for name, rows in groupby(parts, itemgetter(0))}
    for rows in keys.values():
        table, kind, target, *actions = rows[0][3:]
        names = [row[2] for row in rows]
        if table in found and kind == "PRIMARY KEY":
            found[table].primary_key = names
        elif table in found and target in keys:
            # RESTRICT is how the engine records that no action was named.
            rules = [action.replace("RESTRICT", "NO ACTION") for action in actions]
            references = [row[2] for row in keys[target]]
            found[table].foreign_keys.append(ForeignKey(names, ("", keys[target][0][3]), references, *rules))


def type_name(
    code: int, subtype: int | None, length: int, digits: int | None, scale: int | None, dimensions: int
) -> str:
    """A type as it is declared, from the columns of RDB$FIELDS."""
    name = _TYPES.get(code, "unknown")
    if name in _DIGITS and (subtype or scale):
        name = _exact_type(subtype, digits or _DIGITS[name], scale or 0)
    elif name in ("char", "varchar"):
        name += f"({length})"
    elif name == "blob" and subtype == 1:
        name += " sub_type text"
    return name + "[]" * (dimensions or 0)


def _exact_type(subtype: int | None, digits: int, scale: int) -> str:
    name = "decimal" if subtype == 2 else "numeric"
    return f"{name}({digits},{-scale})"


def details(connection: SqlConnection, table: Table) -> Details:
    """One table's defaults, indexes, checks and triggers, and a view's definition."""

    def fetch(sql: str) -> list[Any]:
        return connection.fetch(query_with(sql, table.name))

    columns = fetch(_DEFAULTS)
    checks = _checks(fetch(_CHECKS), columns)
    return Details(
        defaults={name: re.sub(r"(?i)\Adefault\s*", "", text(source)) for name, source, *_ in columns if source},
        generated={name: "virtual" for name, *_, is_computed in columns if is_computed},
        grants=grants(connection, table),
        indexes=[
            Index(name, [column or text(expression) for _, _, column, expression in rows], bool(unique))
            for (name, unique), rows in groupby(fetch(_INDEXES), itemgetter(0, 1))
        ],
        checks=checks,
        triggers=[trigger(name, kind, text(source)) for name, kind, source in fetch(_TRIGGERS)],
        definition=text(fetch(_DEFINITION)[0][0]) if table.type == "view" else None,
    )


def _checks(own: list[Any], columns: list[Any]) -> list[str]:
    """The conditions of the table's own checks, and then of its columns' domains."""
    checks = [text(source) for (source,) in own if source]
    # A domain's check calls its column VALUE.
    checks += [name.join(re.split(r"(?i)\bvalue\b", text(check))) for name, _, check, _ in columns if check]
    return [re.sub(r"(?is)\Acheck\s*\((.*)\)\Z", r"\1", check) for check in checks]


def grants(connection: SqlConnection, table: Table) -> list[Grant]:
    """On the table and on its columns. Code and views can hold rights too."""

    def named(name: str, kind: int) -> str:
        return _GRANTEES.get(kind, "") + (name if re.fullmatch(r"[A-Z]\w*", name) and name.isupper() else quote(name))

    quote = connection.rules.quote
    return [
        Grant(named(name, kind), _PRIVILEGES[code], column, bool(passes))
        for name, kind, code, column, passes in connection.fetch(query_with(_GRANTS, table.name))
        if code in _PRIVILEGES
    ]


def trigger(name: str, kind: int, body: str) -> Trigger:
    """`kind + 1` holds the timing in its lowest bit, and above that up to three events of two bits each."""
    events = [_EVENTS[code] for shift in (1, 3, 5) if (code := (kind + 1) >> shift & 3)]
    return Trigger(name, "AFTER" if (kind + 1) & 1 else "BEFORE", events, body)


def text(source: str | bytes | None) -> str:
    """A comment or a piece of source, which is bytes where it has no character set."""
    return (source.decode(errors="replace") if isinstance(source, bytes) else source or "").strip()
