"""Turns a relationship of a dbt project into a join between two tables of a catalog."""

from collections.abc import Sequence

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import ForeignKey, Table
from dbmcp.knowledge.dbt.manifest import Relationship


def add_join(
    catalog: Catalog, table: Table, target: Table, relationship: Relationship, dialects: Sequence[str]
) -> None:
    """One whose condition cannot be given is left out, as it would match unrelated rows without it.

    The conditions are in the first of the `dialects` that sqlglot knows.
    """
    columns = _columns(table, relationship.columns)
    references = _columns(target, relationship.references or target.primary_key)
    if not columns or len(columns) != len(references):
        return
    conditions = [_qualified(catalog, table, each, dialects) for each in relationship.conditions]
    conditions += [_qualified(catalog, target, each, dialects) for each in relationship.target_conditions]
    if not all(conditions):
        return
    key = ForeignKey(columns, target.key, references, enforced=False, condition=" AND ".join(conditions) or None)
    if not any(_has_same_ends(key, declared) for declared in table.foreign_keys):
        table.relationships = _with_key(table.relationships, key)


def _has_same_ends(first: ForeignKey, second: ForeignKey) -> bool:
    def ends(key: ForeignKey) -> object:
        return list(key.columns), key.target, list(key.references)

    return ends(first) == ends(second)


def _with_key(keys: Sequence[ForeignKey], new: ForeignKey) -> list[ForeignKey]:
    """Two tests of one join each vouch for their own rows."""
    old = next((key for key in keys if _has_same_ends(key, new)), None)
    if not old:
        return [*keys, new]
    if not old.condition or old.condition == new.condition:
        return list(keys)
    either = f"({old.condition} OR {new.condition})" if new.condition else None
    return [old._replace(condition=either) if key is old else key for key in keys]


def _qualified(catalog: Catalog, table: Table, condition: str, dialects: Sequence[str]) -> str:
    """With the table's name before its columns. Empty if it is not plain SQL about what the caller may see."""
    from sqlglot import Dialect, exp, parse_one
    from sqlglot.errors import SqlglotError

    if "{{" in condition or catalog.withholds_from(condition, [table]):
        return ""
    dialect = next(filter(None, map(Dialect.get, dialects)), None)
    try:
        tree = exp.paren(parse_one(condition, dialect=dialect, into=exp.Condition))
    except SqlglotError:
        return ""
    if tree.find(exp.Query):
        return ""
    for column in list(tree.find_all(exp.Column)):
        name = column_named(table, column.name)
        if not name or catalog.could_be_masked(name):
            return ""
        column.replace(exp.var(f"{catalog.sql_name(table)}.{catalog.spell(name)}"))
    needs_brackets = isinstance(tree.this, exp.Connector) and not isinstance(tree.this, exp.And)
    return (tree if needs_brackets else tree.this).sql(dialect, comments=False)


def _columns(table: Table, written: Sequence[str]) -> list[str]:
    """Empty unless the table has them all."""
    names = [name for each in written if (name := column_named(table, each))]
    return names if len(names) == len(written) else []


def column_named(table: Table, written: str) -> str | None:
    """dbt has the name as it is written in SQL, in any letter case or in quotes."""
    name = written.strip().strip('"`[]')
    found = [column.name for column in table.columns if column.name.lower() == name.lower()]
    return name if name in found else next(iter(found), None)
