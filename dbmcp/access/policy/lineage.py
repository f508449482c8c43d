"""Follows a query's tables and masked columns from FROM to its result.

sqlglot's own qualifier raises on much valid SQL and picks one reading where engines differ. This walk takes every
reading, and refuses a masked column wherever it is not selected bare.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sqlglot import exp

from dbmcp.access.policy.column_usage import check_expressions, forbid_whole_row_clauses
from dbmcp.access.policy.findings import Finding, MaskedWithItem, NamedEarly, Walked, relied_on_places
from dbmcp.access.policy.from_clause import renamed, walk_from
from dbmcp.access.policy.outputs import UNKNOWN, Output, first_masked, forbid
from dbmcp.access.policy.positions import check_positions
from dbmcp.access.policy.refusals import misuse, unclear
from dbmcp.access.policy.scopes import Relation, Scope, WithItem
from dbmcp.access.policy.select_list import walk_select_list
from dbmcp.access.policy.tables import compared, with_key
from dbmcp.access.policy.tree import QUERIES, WRITES, children
from dbmcp.access.policy.writes import walk_write


def walk_query(node: exp.Expr, outer: Scope, recursive_as: str = "") -> Walked:
    """Checks a query or a write, and gives the columns that it returns.

    `recursive_as` is the name of the WITH RECURSIVE item whose body the node is.
    """
    around, findings = _with_list(node, outer)
    scope = around.inner()
    if isinstance(node, exp.Select):
        body = _select(node, scope)
    elif isinstance(node, WRITES):
        body = walk_write(node, scope)
    elif isinstance(node, exp.SetOperation):
        body = _set_operation(node, scope, recursive_as)
    elif isinstance(node, exp.Subquery) and isinstance(node.this, QUERIES + WRITES):
        body = _with_trailing_clauses(node, walk_query(node.this, scope), scope)
    else:  # VALUES and rarer forms are checked as expressions, so they can show no masked column.
        body = Walked([UNKNOWN], check_expressions(children(node)[::-1], scope))
    return Walked(body.columns, findings + body.findings)


def _with_list(node: exp.Expr, outer: Scope) -> tuple[Scope, list[Finding]]:
    """The scope in which the items of the node's WITH list can be named."""
    clause = node.args.get("with_")
    if not clause:
        return outer, []
    rules = outer.context.rules
    inherited = dict(outer.with_items)
    if not rules.nested_with_sees_outer:
        inherited = {name: item._replace(certain=False) for name, item in inherited.items()}
    names = [with_key(item.args["alias"].this, rules) for item in clause.expressions]
    items = dict.fromkeys(names, WithItem([UNKNOWN], certain=False))  # Some engines let an item name a later one.
    findings: list[Finding] = []
    for name, item in zip(names, clause.expressions, strict=True):
        if names.count(name) > 1 or (name in inherited and first_masked(inherited[name].columns)):
            raise unclear(f"Two WITH items are called {name}")
        visible = dict(items)
        if not item.this.find(exp.SetOperation):  # It cannot be recursive, so in it its name is not its own.
            del visible[name]
        columns, found = _with_item(item, name, inherited | visible, outer, bool(clause.args.get("recursive")))
        items[name] = WithItem(columns, spelled=compared(item.args["alias"].this, rules))
        findings += found
    scope = replace(outer.inner(), with_items={**outer.with_items, **items})
    return scope, findings + check_expressions(children(clause, but=["expressions"]), scope)


def _with_item(item: exp.Expr, name: str, visible: Mapping[str, WithItem], outer: Scope, recursive: bool) -> Walked:
    scope = replace(outer.inner(), with_items=visible)
    if outer.context.rules.with_binds_late:
        scope = replace(scope, outer=None)
    body = walk_query(item.this, scope, name if recursive and isinstance(item.this, exp.Union) else "")
    columns, renaming = renamed(body.columns, item.args["alias"], scope)
    findings = body.findings + renaming
    if masked := first_masked(columns):
        findings.append(MaskedWithItem(name, masked))
    return Walked(columns, findings)


def _select(node: exp.Select, scope: Scope) -> Walked:
    clause = node.args.get("from_")
    scope, findings = walk_from([clause.this] if clause else [], node, scope)
    selected = walk_select_list(node.expressions, scope)
    if _is_distinct(node, scope):
        forbid(selected.columns, "under DISTINCT")
    findings += selected.findings
    findings += _clauses(node, selected.scope, selected.columns, done=["expressions", "from_", "joins", "laterals"])
    return Walked(selected.columns, findings)


def _is_distinct(node: exp.Select, scope: Scope) -> bool:
    """Whether whole rows of the result are compared, which DISTINCT ON does not do."""
    distinct = node.args.get("distinct")
    if distinct and not distinct.args.get("on"):
        return True
    synonyms = scope.context.rules.distinct_synonyms
    return any(modifier.name.lower() in synonyms for modifier in node.args.get("operation_modifiers") or ())


def _set_operation(node: exp.SetOperation, scope: Scope, recursive_as: str) -> Walked:
    left, findings = walk_query(node.this, scope)
    right_scope = scope
    if recursive_as:  # In the right arm, the name is surely the WITH item's and no table's.
        itself = WithItem([UNKNOWN], spelled=recursive_as)
        right_scope = replace(scope, with_items={**scope.with_items, recursive_as: itself})
        findings.append(NamedEarly(recursive_as))
    right = walk_query(node.expression, right_scope)
    paired = _paired(node, left, right.columns)
    return _with_trailing_clauses(node, Walked(paired.columns, findings + right.findings + paired.findings), scope)


def _paired(node: exp.SetOperation, left: list[Output], right: list[Output]) -> Walked:
    """A column of UNION ALL is masked if it is in either arm. Any other set operation compares the values."""
    masked = first_masked(left + right)
    if not masked:
        return Walked([*left, UNKNOWN] if node.args.get("by_name") else left, [])
    if not isinstance(node, exp.Union) or node.args.get("distinct"):
        raise misuse(masked, "in a set operation other than UNION ALL")
    if UNKNOWN in left + right or len(left) != len(right):
        raise unclear("The columns of a UNION cannot be paired")
    columns = [first._replace(masked=first.masked or second.masked) for first, second in zip(left, right, strict=True)]
    return Walked(columns, relied_on_places(left + right))


def _with_trailing_clauses(node: exp.Expr, result: Walked, scope: Scope) -> Walked:
    """The ORDER BY or LIMIT after a set operation or a query in brackets sees that result's columns."""
    scope = scope.adding(Relation("", result.columns))
    findings = _clauses(node, scope, result.columns, done=["this", "expression", "alias"])
    return Walked(result.columns, result.findings + findings)


def _clauses(node: exp.Expr, scope: Scope, columns: Sequence[Output], done: Sequence[str]) -> list[Finding]:
    """Checks every part of a query but those that are `done`. `columns` are the query's result."""
    forbid_whole_row_clauses(node, scope.masked or first_masked(columns))
    findings: list[Finding] = []
    for clause in ("order", "group", "distinct"):
        findings += check_positions(node.args.get(clause), columns, scope.context.rules)
    return findings + check_expressions(children(node, but=[*done, "with_"]), scope)
