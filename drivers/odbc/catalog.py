"""A source's catalog, through ODBC's own calls. Their results are read by position, which the standard fixes."""

import re
from collections.abc import Callable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import pyodbc

from dbmcp.plugin import Column, Details, ForeignKey, Index, Rules, Table

_KINDS = {
    "TABLE": "table",
    "BASE TABLE": "table",
    "PARTITIONED TABLE": "table",
    "VIEW": "view",
    "MATVIEW": "materialized view",
    "MATERIALIZED VIEW": "materialized view",
    "FOREIGN TABLE": "foreign table",
}
_ACTIONS = {0: "CASCADE", 1: "RESTRICT", 2: "SET NULL", 4: "SET DEFAULT"}
_SIZED = (pyodbc.SQL_CHAR, pyodbc.SQL_VARCHAR, pyodbc.SQL_WCHAR, pyodbc.SQL_WVARCHAR, pyodbc.SQL_VARBINARY)
_SCALED = (pyodbc.SQL_DECIMAL, pyodbc.SQL_NUMERIC)
_UNSUPPORTED = ("IM001", "HYC00", "S1C00")


def tables(cursor: pyodbc.Cursor, rules: Rules, database: str | None = None) -> list[Table]:
    """Every table and view; those of one `database` where the source has several, which ODBC calls catalogs."""
    found = _bare_tables(cursor, rules, database)
    for row in cursor.columns(catalog=database).fetchall():
        if table := found.get((row[0] or "", row[1] or "", row[2])):
            table.columns.append(_column(row))
    for table in found.values():
        if table.type == "table":
            keys = _optional(cursor.primaryKeys, table=table.name, schema=table.schema or None, catalog=database)
            table.primary_key = [row[3] for row in sorted(keys, key=itemgetter(4))]
            table.foreign_keys = _foreign_keys(cursor, table, database)
    return list(found.values())


def _bare_tables(cursor: pyodbc.Cursor, rules: Rules, database: str | None) -> dict[tuple[str, str, str], Table]:
    """By catalog, schema and name."""
    found = {}
    for owner, schema, name, kind, remarks, *_ in cursor.tables(catalog=database).fetchall():
        schema, kind = schema or "", (kind or "").upper()
        if kind not in _KINDS or not _is_in(database, owner):  # The argument is a pattern.
            continue
        if not re.fullmatch(rules.system_tables, f"{schema}.{name}".lower()):
            found[owner or "", schema, name] = Table(schema, name, _KINDS[kind], remarks or None)
    return found


def _is_in(database: str | None, catalog: str | None) -> bool:
    return not database or catalog in (database, None, "")


def _optional(call: Callable[..., pyodbc.Cursor], **arguments: Any) -> Sequence[Any]:
    """A driver need not have the calls for keys and indexes."""
    try:
        return list(call(**arguments).fetchall())
    except pyodbc.Error as error:
        if error.args[0] not in _UNSUPPORTED:
            raise
        return []


def _column(row: Sequence[Any]) -> Column:
    name, code, kind, size, _, scale, _, nullable, remarks = row[3:12]
    kind = (kind or "").lower()
    if size and "(" not in kind:
        kind += f"({size})" if code in _SIZED else f"({size},{scale or 0})" if code in _SCALED else ""
    return Column(name, kind, nullable != pyodbc.SQL_NO_NULLS, comment=remarks or None)


def _foreign_keys(cursor: pyodbc.Cursor, table: Table, database: str | None) -> list[ForeignKey]:
    own = {"foreignTable": table.name, "foreignSchema": table.schema or None, "foreignCatalog": database}
    parts: dict[tuple[Any, ...], list[Any]] = {}
    keys_begun = 0  # Tells apart the keys that have no name.
    for row in _optional(cursor.foreignKeys, **own):
        if row[8] == 1:  # The first column of a key.
            keys_begun += 1
        if _is_in(database, row[0]):
            parts.setdefault((row[1] or "", row[2], row[11] or keys_begun), []).append(row)
    return [_foreign_key((schema, target), rows) for (schema, target, _), rows in parts.items()]


def _foreign_key(target: tuple[str, str], rows: list[Any]) -> ForeignKey:
    rows.sort(key=itemgetter(8))
    on_update, on_delete = (_ACTIONS.get(action, "NO ACTION") for action in rows[0][9:11])
    columns, references = [row[7] for row in rows], [row[3] for row in rows]
    return ForeignKey(columns, target, references, on_delete, on_update)


def details(cursor: pyodbc.Cursor, table: Table, database: str | None = None) -> Details:
    """One table's defaults and indexes, which is all that ODBC's calls tell."""
    where = {"table": table.name, "schema": table.schema or None, "catalog": database}
    defaults = {
        row[3]: row[12]
        for row in cursor.columns(**where).fetchall()
        if (row[1] or "", row[2]) == table.key and len(row) > 12 and row[12] not in (None, "", "NULL")
    }
    if table.type == "view":
        return Details(defaults, [])
    return Details(defaults, _indexes(table, _optional(cursor.statistics, **where)))


def _indexes(table: Table, statistics: Sequence[Any]) -> list[Index]:
    """All but the primary key's."""
    indexes = [
        Index(name, [row[8] or "" for row in parts], not non_unique)
        for (name, non_unique), parts in groupby(statistics, itemgetter(5, 3))
        if name
    ]
    return [each for each in indexes if not each.unique or each.columns != list(table.primary_key)]
