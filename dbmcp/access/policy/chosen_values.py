"""A caller who could write a value where it gets a pseudonym could then read that pseudonym, and so test any guess."""

from collections.abc import Iterator

from sqlglot import exp

from dbmcp.access.policy.refusals import chosen_value
from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Table
from dbmcp.settings.mask_forms import Form
from dbmcp.sql.resolver import Query
from dbmcp.sql.resolver.nodes import is_subquery


def check_chosen_values(write: Query, catalog: Catalog) -> None:
    """Refuses a write that sets a column with a pseudonym, or one whose value can reach such a column."""
    for table, columns in _set_columns(write):
        if not catalog.feeds_pseudonym(table, columns):
            continue
        forms = catalog.forms(table)
        if own := [name for name in columns if forms.get(name) is Form.PSEUDONYM]:
            raise chosen_value(f"{table.name}.{own[0]} has a pseudonym")
        feeding = next((name for name in columns if catalog.feeds_pseudonym(table, [name])), columns[0])
        raise chosen_value(f"The values of {table.name}.{feeding} reach a column that has a pseudonym")


def _set_columns(write: Query) -> Iterator[tuple[Table, list[str]]]:
    assert write.target
    target, root = write.target.table, write.node
    for node in root.walk(prune=lambda each: each is not root and is_subquery(each)):
        if node is not root and is_subquery(node):
            continue
        if isinstance(node, exp.Update | exp.OnConflict):
            yield from _assigned(node, write)
        elif isinstance(node, exp.Insert) and target and not node.args.get("default"):
            yield target, _columns_called(_listed(node), target)


def _listed(insert: exp.Insert) -> list[str]:
    """The names in the brackets after the table, or after the INSERT of a MERGE."""
    named = insert.this
    if isinstance(named, exp.Table) and isinstance(alias := named.args.get("alias"), exp.TableAlias):
        listed = alias.columns
    else:
        listed = named.expressions if isinstance(named, exp.Schema | exp.Tuple) else []
    return [name.name for each in listed for name in each.find_all(exp.Identifier)]


def _assigned(clause: exp.Expr, write: Query) -> Iterator[tuple[Table, list[str]]]:
    """An UPDATE can set the columns of any table that it joins."""
    assert write.target
    if isinstance(clause, exp.Update) and not clause.expressions and write.target.table:
        yield write.target.table, _columns_called([], write.target.table)
    for pair in clause.expressions:
        is_pair = isinstance(pair, exp.EQ)
        if is_pair and isinstance(pair.expression, exp.Null):
            continue
        columns = list(pair.this.find_all(exp.Column)) if is_pair else []
        if not columns and write.target.table:
            yield write.target.table, _columns_called([], write.target.table)
        for column in columns:
            yield from _readings(column, write)


def _readings(column: exp.Column, write: Query) -> Iterator[tuple[Table, list[str]]]:
    """`a.b` is a column of the table `a`, or a field of the column `a`."""
    assert write.target
    target, first = write.target, column.parts[0].name
    if not column.table and target.matching(column.name):
        found = target.matching(column.name)
    else:
        found = write.scope.readings(column) + (target.matching(first) if column.table else [])
    stored = [origin for each in found for origin in each.origins]
    yield from ((each.table, [each.column.name]) for each in stored if each.table and each.column)
    if not stored:
        yield from ((each.table, _columns_called([], each.table)) for each in write.relations if each.table)


def _columns_called(names: list[str], table: Table) -> list[str]:
    """All of them if there is no name, or one that may be another name for any column, such as `rowid`."""
    wanted = {name.lower() for name in names}
    every = [column.name for column in table.columns]
    if not wanted or not wanted <= {name.lower() for name in every}:
        return every
    return [name for name in every if name.lower() in wanted]
