"""Keys and marks of deletion. Where a table declares no keys, its columns' names may tell them."""

import re
from collections.abc import Sequence

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Column, ForeignKey, Table

_NAMED_AFTER_A_TABLE = re.compile(r"(?i)(\w{3,}?)_?id")
_LONGEST_CHAIN = 10
_MARK = re.compile(r"(is)?(soft)?deleted(at|on|date|time|flag)?|datedeleted|del(ete)?flag|discardedat")


def deletion_mark(table: Table) -> Column | None:
    """The column that says whether a row is deleted."""
    for column in table.columns:
        if _MARK.fullmatch(column.name.lower().replace("_", "")):
            return column
    return None


def own_key(table: Table, catalog: Catalog) -> Sequence[str]:
    """The primary key, or else the column that is named as one would be."""
    if table.primary_key:
        return table.primary_key
    for column in table.columns:
        if column.name.lower() == "id" or table_named_by(column.name, table, catalog) is table:
            return [column.name]
    return ()


def table_named_by(name: str, beside: Table, catalog: Catalog) -> Table | None:
    """The table `customer` or `customers` of the same schema, for the name `customer_id`."""
    found = _NAMED_AFTER_A_TABLE.fullmatch(name)
    if not found:
        return None
    subject = found[1]
    for spelling in (subject, f"{subject}s", f"{subject}es", f"{subject[:-1]}ies"):
        for table in catalog.namesakes(spelling):
            if table.schema == beside.schema and not catalog.is_hidden(table):
                return table
    return None


def likely_keys(table: Table, catalog: Catalog) -> list[ForeignKey]:
    """The declared and documented keys to other tables, and those that the names of its other columns suggest."""
    keys = list(table.known_joins)
    taken = {name for key in keys for name in key.columns}
    for column in table.columns:
        target = table_named_by(column.name, table, catalog)
        if column.name in taken or not target or target is table:
            continue
        if len(references := own_key(target, catalog)) == 1:
            keys.append(ForeignKey([column.name], target.key, references))
    return keys


def key_owner(table: Table, name: str, catalog: Catalog) -> tuple[Table, str] | None:
    """The table and column whose key a column holds, at the end of its chain of keys; None if it holds none."""
    for step in range(_LONGEST_CHAIN):
        keys = [key for key in likely_keys(table, catalog) if name in key.columns]
        target = catalog.get(keys[0].target) if keys else None
        if not target:
            return (table, name) if step or list(own_key(table, catalog)) == [name] else None
        table, name = target, dict(zip(keys[0].columns, keys[0].references, strict=False)).get(name, "")
    return None


def is_referred_to(table: Table, catalog: Catalog) -> bool:
    """By a declared key, or by the name of a column."""
    if catalog.referenced_by(table):
        return True
    start = table.name[:3].lower()
    names = {column.name for each in catalog.tables if each is not table for column in each.columns}
    return any(table_named_by(name, table, catalog) is table for name in names if name.lower().startswith(start))
