"""The items of FROM and their joins, which bring tables and columns into scope."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sqlglot import exp

from dbmcp.access.policy.column_usage import check_expressions, check_table_function, forbid_whole_row_clauses
from dbmcp.access.policy.findings import Accounted, Derived, Finding, Flag, InScope, NamedEarly, Walked
from dbmcp.access.policy.outputs import UNKNOWN, Output, first_masked, forbid, starred
from dbmcp.access.policy.positions import check_positions
from dbmcp.access.policy.refusals import misuse, unclear
from dbmcp.access.policy.scopes import Context, Relation, Scope, WithItem
from dbmcp.access.policy.select_list import account_alias
from dbmcp.access.policy.tables import compared, find_table, with_key
from dbmcp.access.policy.tree import QUERIES, WRITES, children
from dbmcp.catalog.model import Table
from dbmcp.errors import NotAvailable
from dbmcp.sql.classify import first_match
from dbmcp.sql.names import fold
from dbmcp.sql.rules import Rules

_IN_A_JOIN = "in a join"


class FromItem(NamedTuple):
    """The columns that a star takes from an item of FROM, and the scope with the item in it."""

    star: list[Output]
    scope: Scope
    findings: list[Finding]


class _Origin(NamedTuple):
    """What an item of FROM reads from, before its alias and its joins."""

    relation: Relation
    scope: Scope  # With the tables of a join in brackets.
    findings: list[Finding]
    done: Sequence[str] = ("this",)  # The parts of the node that have been checked.


def walk_from(items: Sequence[exp.Expr], holder: exp.Expr, scope: Scope) -> tuple[Scope, list[Finding]]:
    """The scope with the items in it, and with the joins and lateral views of the query that holds them."""
    star: list[Output] = []
    findings: list[Finding] = []
    for item in items:
        columns, scope, found = walk_item(item, scope)
        star += columns
        findings += found
    star, scope, findings = _joins(holder, FromItem(star, scope, findings))
    for lateral in holder.args.get("laterals") or ():
        columns, scope, found = walk_item(lateral, scope)
        star += columns
        findings += found
    return replace(scope, star=star), findings


def walk_item(node: exp.Expr, scope: Scope) -> FromItem:
    """One item of FROM, with any joins that sqlglot has hung on it."""
    relation, scope, findings, done = _origin(node, scope)
    if isinstance(node, exp.Subquery):
        findings += check_positions(node.args.get("order"), relation.star, scope.context.rules)
    forbid_whole_row_clauses(node, first_masked(relation.star))
    if isinstance(alias := node.args.get("alias"), exp.TableAlias):
        columns, renaming = renamed(list(relation.star), alias, scope)
        name = compared(alias.this, scope.context.rules) if alias.this else relation.name
        relation = replace(relation, name=name, star=columns)
        findings += renaming
    if UNKNOWN in relation.star:
        relation = replace(relation, certain=False)
    findings.append(InScope(relation.name, relation.columns))
    findings += check_expressions(children(node, but=["alias", "joins", *done]), scope.adding(relation))
    if node.args.get("pivots"):  # PIVOT makes other columns of them.
        return _joins(node, FromItem([UNKNOWN], scope.adding(replace(relation, certain=False)), findings))
    return _joins(node, FromItem(starred(relation.star), scope.adding(relation), findings))


def _origin(node: exp.Expr, scope: Scope) -> _Origin:
    inner = node.this
    if isinstance(node, exp.Table) and isinstance(inner, exp.Identifier):
        relation, findings = _table_or_with_item(node, scope)
        return _Origin(relation, scope, [Accounted(node.parts), *findings], ["this", "db", "catalog"])
    if isinstance(node, exp.Subquery) and isinstance(inner, exp.Subquery):  # A derived table in further brackets.
        columns, scope, findings = walk_item(inner, scope)
        return _Origin(Relation("", columns), scope, [*findings, Derived(columns)])
    if isinstance(node, exp.Subquery | exp.Lateral) and isinstance(inner, QUERIES + WRITES):  # A derived table.
        columns, findings = scope.context.walk_query(inner, scope)
        return _Origin(Relation("", columns), scope, [*findings, Derived(columns)])
    if isinstance(node, exp.Subquery):  # A join in brackets.
        columns, scope, findings = walk_item(inner, scope)
        return _Origin(Relation("", columns), scope, findings)
    return _Origin(Relation("", [UNKNOWN]), scope, check_table_function(node, scope), list(node.args))


def _table_or_with_item(node: exp.Table, scope: Scope) -> tuple[Relation, list[Finding]]:
    """Where engines differ on which of the two a name means, it is checked as both."""
    context = scope.context
    name, key = compared(node.this, context.rules), with_key(node.parts[-1], context.rules)
    item = _with_item_named(node, scope)
    if not item:
        return _table(node, find_table(node.parts, context.catalog, context.rules), context)
    if item.certain:
        return Relation(name, item.columns), [Derived(item.columns)]
    table = find_table(node.parts, context.catalog, context.rules)
    if not table:
        findings: list[Finding] = [NamedEarly(key), Flag.NEEDS_FRESH_CATALOG, Derived(item.columns)]
        return Relation(name, item.columns, certain=False), findings
    if first_masked(item.columns):
        raise unclear(f"{key} is both a table and a WITH item")
    relation, findings = _table(node, table, context)
    return replace(relation, star=[*relation.star, UNKNOWN], certain=False), [NamedEarly(key), *findings]


def _with_item_named(node: exp.Table, scope: Scope) -> WithItem | None:
    rules, parts = scope.context.rules, node.parts
    item = scope.with_items.get(with_key(parts[-1], rules)) if len(parts) == 1 else None
    if item and rules.name_case == "exact" and item.spelled != compared(parts[-1], rules):
        return item._replace(certain=False)
    return item


def _table(node: exp.Table, table: Table | None, context: Context) -> tuple[Relation, list[Finding]]:
    catalog, rules = context.catalog, context.rules
    name, written = compared(node.this, rules), [part.name for part in node.parts]
    if not table and first_match(rules.one_row_tables, [".".join(written)]):
        return Relation(name, [UNKNOWN], certain=False), []
    if not table or catalog.is_hidden(table):
        raise catalog.missing(written)
    if node.args.get("version") and catalog.has_hidden_heir(table):  # FOR SYSTEM_TIME reads the history table.
        raise NotAvailable(f"The history of {table.name} is not available.", "Query its present rows.")
    masked = catalog.masked(table)
    _check_owners_masks(table, masked, context)
    findings: list[Finding] = [] if masked.isdisjoint(table.primary_key) else [Flag.MASKED_KEY]
    return _stored_relation(name, table, masked, rules), findings


def _check_owners_masks(table: Table, masked: frozenset[str], context: Context) -> None:
    """A shadow table holds its owner's values under names of its own."""
    catalog = context.catalog
    owner = catalog.get(table.parent) if table.parent and not table.listed else None
    if owner and (lost := catalog.masked(owner) - masked):
        raise misuse(f"{owner.name}.{min(lost)}", "through the table that stores it")


def _stored_relation(name: str, table: Table, masked: frozenset[str], rules: Rules) -> Relation:
    def output(column: str) -> Output:
        return Output(fold(column, quoted=True, rules=rules), f"{table.name}.{column}" if column in masked else "")

    star = [output(column.name) for column in table.columns if column.in_star]
    unstarred = [output(column.name) for column in table.columns if not column.in_star]
    return Relation(name, star, unstarred=unstarred)


def renamed(columns: list[Output], alias: exp.TableAlias, scope: Scope) -> Walked:
    """The columns under an alias that may give the first of them new names: `t (a, b)`."""
    rules = scope.context.rules
    names = [each.this if isinstance(each, exp.ColumnDef) else each for each in alias.columns]
    findings: list[Finding] = [Accounted(names), *account_alias(alias.this, scope.context.tree)]
    if not names:
        return Walked(columns, findings)
    if UNKNOWN in columns:
        if first_masked(columns):
            raise unclear("The columns that are renamed cannot be counted")
        return Walked([*(Output(compared(name, rules)) for name in names), UNKNOWN], findings)
    if first_masked(columns):
        findings.append(Flag.NEEDS_FRESH_CATALOG)
    first = [Output(compared(name, rules), old.masked) for name, old in zip(names, columns, strict=False)]
    return Walked(first + columns[len(first) :], [*findings, Derived(first)])


def _joins(holder: exp.Expr, first: FromItem) -> FromItem:
    """`first` with each of the holder's joins, in turn."""
    left, scope, findings = first.star, first.scope, list(first.findings)
    before: list[Output] = []  # What stands before the last comma is no part of a later join.
    for join in holder.args.get("joins") or ():
        right, scope, found = walk_item(join.this, scope)
        shared = _shared_names(join, before + left, right)
        findings += [*found, Accounted([name.find(exp.Identifier) for name in join.args.get("using") or ()])]
        findings += check_expressions(children(join, but=["this", "using"]), scope)
        if join.kind in ("SEMI", "ANTI"):  # These add no columns.
            continue
        if not any(value for key, value in join.args.items() if key != "this"):  # A comma.
            before, left = before + left, []
        left = _joined_star(join, left, right, shared, scope.context.rules)
    return FromItem(before + left, scope, findings)


def _shared_names(join: exp.Join, left: list[Output], right: list[Output]) -> list[str]:
    """The names that USING or NATURAL compares, none of which may be a masked column's."""
    if join.method == "NATURAL":
        shared = _natural_names(left, right)
    else:
        shared = [name.name.lower() for name in join.args.get("using") or ()]
    _forbid_names(shared, left + right)
    return shared


def _natural_names(left: list[Output], right: list[Output]) -> list[str]:
    if not all(column.name for column in left + right):  # The engine may give an unnamed column any name.
        forbid(left + right, _IN_A_JOIN)
    left_names, right_names = [column.lower_name for column in left], [column.lower_name for column in right]
    _forbid_names(right_names, left)
    _forbid_names(left_names, right)
    return [name for name in left_names if name in right_names]


def _forbid_names(names: Sequence[str], columns: Sequence[Output]) -> None:
    relation = Relation("", columns)
    forbid([column for name in names for column in relation.matching(name)], _IN_A_JOIN)


def _joined_star(
    join: exp.Join, left: list[Output], right: list[Output], shared: Sequence[str], rules: Rules
) -> list[Output]:
    """The columns of a star over a join, in the engine's order. A shared column comes once."""
    if shared and join.side == "RIGHT" and rules.right_join_leads:
        left, right = right, left

    def place(column: Output) -> int:
        return shared.index(column.lower_name) if column.lower_name in shared else len(shared)

    kept = sorted(left, key=place) if rules.using_columns_first else left
    return kept + [column for column in right if column.lower_name not in shared]
