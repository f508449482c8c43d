"""Checks the items of FROM and their joins."""

from collections.abc import Collection, Sequence

from sqlglot import exp

from dbmcp.access.policy.column_usage import check_expressions, check_table_function, forbid_whole_row_clauses
from dbmcp.access.policy.findings import Accounted, Derived, Flag, InScope, Inspection, NamedEarly
from dbmcp.access.policy.positions import check_positions
from dbmcp.access.policy.pseudonyms import may_join_on
from dbmcp.access.policy.refusals import forbid, misuse, unclear
from dbmcp.access.policy.select_list import account_alias
from dbmcp.access.policy.tables import refuse_system_table
from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Table
from dbmcp.errors import NotAvailable
from dbmcp.sql.classify import first_match
from dbmcp.sql.resolver import Join, Output, Query, Relation
from dbmcp.sql.resolver.nodes import children, column_aliases
from dbmcp.sql.resolver.outputs import first_masked, is_counted

_IN_A_JOIN = "in a join"


def check_from(query: Query, inspection: Inspection) -> None:
    for step in query.steps:
        if isinstance(step, Join):
            _check_join(step, inspection)
        else:
            _check_relation(step, inspection)


def _check_relation(relation: Relation, inspection: Inspection) -> None:
    node = relation.node
    done = _check_origin(relation, inspection)
    if masked := first_masked(relation.unaliased):
        if isinstance(node, exp.Subquery):
            check_positions(node.args.get("order"), relation.unaliased, inspection)
        forbid_whole_row_clauses(node, masked)
    if isinstance(alias := node.args.get("alias"), exp.TableAlias):
        check_renaming(alias, relation.unaliased, relation.star, inspection)
    inspection.note(InScope(relation.name, relation.columns))
    if others := children(node, but=["alias", "joins", *done]):
        check_expressions(others, relation.scope.adding(relation), inspection)


def _check_origin(relation: Relation, inspection: Inspection) -> Sequence[str]:
    """Checks what an item of FROM reads from, and gives the parts of its node that need no further check."""
    node = relation.node
    if relation.kind == "function":
        check_table_function(node, relation.scope, inspection)
        return list(node.args)
    if isinstance(node, exp.Table):
        _check_name(relation, node, inspection)
        return ["this", "db", "catalog"]
    if relation.query:
        inspection.check_query(relation.query, inspection)
    if relation.query or isinstance(node.this, exp.Subquery):  # A derived table, perhaps in further brackets.
        inspection.note(Derived(relation.unaliased))
    return ["this"]


def _check_name(relation: Relation, node: exp.Table, inspection: Inspection) -> None:
    """Where engines differ on whether a name means a table or a WITH item, it is checked as both."""
    item = relation.with_item
    inspection.note(Accounted(node.parts))
    if item and item.certain:
        inspection.note(Derived(item.columns))
        return
    refuse_system_table(node.parts, inspection.catalog, inspection.rules)
    if item:
        inspection.note(NamedEarly(item.name))
        if not relation.table:
            inspection.note(Flag.NEEDS_FRESH_CATALOG, Derived(item.columns))
            return
        if first_masked(item.columns):
            raise unclear(f"{item.name} is both a table and a WITH item")
    _check_table(node, relation.table, inspection)


def _check_table(node: exp.Table, table: Table | None, inspection: Inspection) -> None:
    catalog, written = inspection.catalog, [part.name for part in node.parts]
    if not table and first_match(inspection.rules.one_row_tables, [".".join(written)]):
        return
    if not table or catalog.is_hidden(table):
        raise catalog.missing(written)
    if node.args.get("version") and catalog.has_hidden_heir(table):  # FOR SYSTEM_TIME reads the history table.
        raise NotAvailable(f"The history of {table.name} is not available.", "Query its present rows.")
    _check_owners_masks(table, catalog)
    if not catalog.masked(table).isdisjoint(table.primary_key):
        inspection.note(Flag.MASKED_KEY)


def _check_owners_masks(table: Table, catalog: Catalog) -> None:
    """A shadow table holds its owner's values under names of its own."""
    owner = catalog.get(table.parent) if table.parent and not table.listed else None
    if owner and (lost := catalog.masked(owner) - catalog.masked(table)):
        raise misuse(f"{owner.name}.{min(lost)}", "through the table that stores it")


def check_renaming(
    alias: exp.TableAlias, before: Sequence[Output], after: Sequence[Output], inspection: Inspection
) -> None:
    """For an alias, which may give the first columns new names: `t (a, b)`."""
    names = column_aliases(alias)
    inspection.note(Accounted(names))
    account_alias(alias.this, inspection)
    if not names or not first_masked(before):
        return
    if not is_counted(before):
        raise unclear("The columns that are renamed cannot be counted")
    inspection.note(Flag.NEEDS_FRESH_CATALOG, Derived(after[: len(names)]))


def _check_join(join: Join, inspection: Inspection) -> None:
    """None of the names that USING or NATURAL compares may be a masked column's, unless both sides have pseudonyms."""
    node, left, right = join.node, join.left_columns, join.right_columns
    both = [*left, *right]
    allowed = {name for name in join.shared if may_join_on(name, join, inspection)}
    if node.method == "NATURAL":
        if not all(column.name for column in both):  # The engine may give an unnamed column any name.
            forbid(both, _IN_A_JOIN)
        _forbid_names([column.lower_name for column in right], left, allowed)
        _forbid_names([column.lower_name for column in left], right, allowed)
    _forbid_names(join.shared, both, allowed)
    inspection.note(Accounted([name.find(exp.Identifier) for name in node.args.get("using") or ()]))
    check_expressions(children(node, but=["this", "using"]), join.scope, inspection)


def _forbid_names(names: Sequence[str], columns: Sequence[Output], allowed: Collection[str]) -> None:
    relation = Relation("result", "", columns)
    for name in names:
        matching = relation.matching(name)
        forbid([each for each in matching if name not in allowed or each.lower_name != name], _IN_A_JOIN)
