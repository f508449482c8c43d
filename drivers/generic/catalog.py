"""Tables, columns and keys, from a dialect's reflection."""

import logging
import re
from collections.abc import Mapping
from typing import Any

import sqlalchemy
from sqlalchemy import Connection, Dialect
from sqlalchemy.engine import Inspector, ObjectKind
from sqlalchemy.engine.default import DefaultDialect
from sqlalchemy.engine.interfaces import ReflectedColumn
from sqlalchemy.exc import CompileError, DBAPIError

from dbmcp.plugin import Column, ForeignKey, Rules, Table

from .reflection import optional

log = logging.getLogger(__name__)


def stored(dialect: Dialect, name: str | None) -> str:
    """A reflected name as the engine stores it. Reflection gives in lower case what some store in upper case."""
    return str(dialect.denormalize_name(name) if name and dialect.requires_name_normalize else name or "")


def reflected(dialect: Dialect, name: str) -> str:
    """A stored name as reflection spells it."""
    return dialect.normalize_name(name) if name and dialect.requires_name_normalize else name


def tables(connection: Connection, rules: Rules) -> list[Table]:
    """Every table and view of each schema that is not the system's and that the login can read."""
    inspector = sqlalchemy.inspect(connection)
    default = inspector.default_schema_name
    others = _other_schemas(inspector, rules)
    # Reflection would otherwise send several queries for each table, and a warehouse has thousands.
    in_bulk = type(inspector.dialect).get_multi_columns is not DefaultDialect.get_multi_columns
    columns = {} if in_bulk else _standard_columns(connection)
    found = _tables_of(inspector, default, columns, in_bulk) if default or not others else []
    errors = []
    for schema in others:
        try:
            found += _tables_of(inspector, schema, columns, in_bulk)
        except DBAPIError as error:
            recover(connection, error)
            errors.append(error)
            log.warning("The schema %s cannot be read, and is left out.", schema)
    if errors and len(errors) == len(others) and not default:
        raise errors[0]  # An empty list would say that there are no tables.
    return found


def _other_schemas(inspector: Inspector, rules: Rules) -> list[str]:
    """Those that are neither the default one nor the system's."""
    return [
        schema
        for schema in optional(inspector.get_schema_names) or ()
        if schema != inspector.default_schema_name and not re.fullmatch(rules.system_tables, f"{schema.lower()}.-")
    ]


def defaults(inspector: Inspector, schema: str | None, name: str) -> tuple[dict[str, str], dict[str, str]]:
    """By the columns' stored names: each default or expression, and how each generated column is kept."""
    texts, generated = {}, {}
    for column in optional(lambda: inspector.get_columns(name, schema)) or ():
        own = stored(inspector.dialect, column["name"])
        if computed := column.get("computed"):
            texts[own], generated[own] = computed["sqltext"], "stored" if computed.get("persisted") else "virtual"
        elif column.get("default"):
            texts[own] = str(column["default"])
    return texts, generated


def recover(connection: Connection, error: DBAPIError) -> None:
    """Lets the connection go on after a query that the engine rejected."""
    if error.connection_invalidated:
        raise error
    connection.rollback()


def _standard_columns(connection: Connection) -> dict[tuple[str, str], list[Column]]:
    """Every table's columns from information_schema; none if the engine lacks it."""
    try:
        result = connection.exec_driver_sql("SELECT * FROM information_schema.columns ORDER BY ordinal_position")
        keys = [key.lower() for key in list(result.keys())]
        rows = [dict(zip(keys, row, strict=True)) for row in result]
    except DBAPIError as error:
        recover(connection, error)
        return {}
    columns: dict[tuple[str, str], list[Column]] = {}
    for row in rows:
        kind = str(row.get("column_type") or row["data_type"]).lower()
        nullable = str(row["is_nullable"]).upper() not in ("NO", "0", "FALSE")
        column = Column(row["column_name"], kind, nullable, comment=row.get("comment") or row.get("column_comment"))
        columns.setdefault((row["table_schema"], row["table_name"]), []).append(column)
    return columns


def _tables_of(
    inspector: Inspector, schema: str | None, known: Mapping[tuple[str, str], list[Column]], in_bulk: bool
) -> list[Table]:
    dialect = inspector.dialect
    found = _bare_tables(inspector, schema)
    for table in found.values():
        table.columns = known.get(table.key, [])
    without_columns = [name for name, table in found.items() if not table.columns]
    for table, columns in _reflect(inspector.get_multi_columns, schema, found, without_columns):
        table.columns = [_column(dialect, column) for column in columns]
    if in_bulk:
        for table, comment in _reflect(inspector.get_multi_table_comment, schema, found, list(found)):
            table.comment = comment["text"]
    _add_keys(inspector, schema, found)
    return list(found.values())


def _bare_tables(inspector: Inspector, schema: str | None) -> dict[str, Table]:
    """By the names that reflection uses."""
    dialect = inspector.dialect
    kinds = dict.fromkeys(inspector.get_table_names(schema), "table")
    kinds |= dict.fromkeys(optional(lambda: inspector.get_view_names(schema)) or (), "view")
    kinds |= dict.fromkeys(optional(lambda: inspector.get_materialized_view_names(schema)) or (), "materialized view")
    return {name: Table(stored(dialect, schema), stored(dialect, name), kind) for name, kind in kinds.items()}


def _add_keys(inspector: Inspector, schema: str | None, found: Mapping[str, Table]) -> None:
    dialect = inspector.dialect
    for table, key in _reflect(inspector.get_multi_pk_constraint, schema, found, list(found)):
        table.primary_key = [stored(dialect, name) for name in key["constrained_columns"] or ()]
    for table, keys in _reflect(inspector.get_multi_foreign_keys, schema, found, list(found)):
        table.foreign_keys = [_foreign_key(dialect, key, inspector.default_schema_name or schema) for key in keys]


def _reflect(read: Any, schema: str | None, found: Mapping[str, Table], names: list[str]) -> list[tuple[Table, Any]]:
    """What one of the inspector's `get_multi` methods says of each of the named tables."""
    if not names:
        return []
    answers = optional(lambda: read(schema, filter_names=names, kind=ObjectKind.ANY)) or {}
    return [(found[name], value) for (_, name), value in answers.items() if name in found]


def _column(dialect: Dialect, column: ReflectedColumn) -> Column:
    try:
        kind = column["type"].compile(dialect).lower().replace(", ", ",")
    except CompileError:
        kind = "unknown"
    return Column(
        stored(dialect, column["name"]),
        kind,
        column.get("nullable", True),
        bool(column.get("computed") or column.get("identity")),
        column.get("comment"),
        getattr(column["type"], "enums", ()),
    )


def _foreign_key(dialect: Dialect, key: Mapping[str, Any], default_schema: str | None) -> ForeignKey:
    options = key.get("options", {})
    return ForeignKey(
        [stored(dialect, name) for name in key["constrained_columns"]],
        (stored(dialect, key["referred_schema"] or default_schema), stored(dialect, key["referred_table"])),
        [stored(dialect, name) for name in key["referred_columns"]],
        (options.get("ondelete") or "NO ACTION").upper(),
        (options.get("onupdate") or "NO ACTION").upper(),
    )
