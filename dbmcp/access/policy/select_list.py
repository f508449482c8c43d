"""A select list or a RETURNING list, which is the one place where a masked column may stand, if it stands bare."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sqlglot import exp

from dbmcp.access.policy.column_usage import check_expressions, expand_star, resolve_column
from dbmcp.access.policy.findings import Accounted, Derived, Finding, Walked
from dbmcp.access.policy.outputs import UNKNOWN, Output, first_masked
from dbmcp.access.policy.scopes import Scope
from dbmcp.access.policy.tables import compared
from dbmcp.access.policy.tree import QUERIES, Tree
from dbmcp.sql.rules import Rules


class SelectList(NamedTuple):
    """The columns of a result, and the scope of the clauses that follow, which can see its aliases."""

    columns: list[Output]
    scope: Scope
    findings: list[Finding]


class _Item(NamedTuple):
    columns: list[Output]
    findings: list[Finding]
    alias: Output | None = None
    computed: exp.Expr | None = None  # Its expression, unless it shows columns as they are.


def walk_select_list(expressions: Sequence[exp.Expr], scope: Scope) -> SelectList:
    """`scope` holds the whole of FROM."""
    aliases: list[Output] = []  # Grows below, as on some engines an item can use the aliases before it.
    scope = replace(scope, aliases=aliases, complete=True)
    columns: list[Output] = []
    findings: list[Finding] = []
    computed = []
    for expression in expressions:
        item = _item(expression, scope)
        columns += item.columns
        findings += item.findings
        if item.alias:
            aliases.append(item.alias)
        if item.computed:
            computed.append(item.computed)
    return SelectList(columns, scope, findings + check_expressions(computed, scope))


def _item(expression: exp.Expr, scope: Scope) -> _Item:
    value = expression.unalias()
    if _is_star(value):
        return _Item(*expand_star(value, scope))
    bare = _bare(value, scope)
    (column,), findings = bare or Walked([Output("")], [])
    alias = None
    if name := expression.args.get("alias"):
        name = name.this if isinstance(name, exp.TableAlias) else name
        column = alias = Output(compared(name, scope.context.rules), column.masked)
        findings += account_alias(name, scope.context.tree, needs_as=isinstance(value, exp.Column) and not bare)
        findings.append(Derived([alias]))
    if bare:
        return _Item([column], findings, alias)
    if _may_spread(value, scope.context.rules):
        return _Item([column, UNKNOWN] if column.name else [UNKNOWN], findings, alias, value)
    return _Item([column], findings, alias, value)


def _is_star(value: exp.Expr) -> bool:
    """`*` or `t.*`."""
    return isinstance(value, exp.Star) or (isinstance(value, exp.Column) and isinstance(value.this, exp.Star))


def _bare(value: exp.Expr, scope: Scope) -> Walked | None:
    """The one column that a name or a subquery shows unchanged; None if the value is computed, or not known."""
    if isinstance(value, exp.Subquery):
        columns, findings = scope.context.walk_query(value, scope)
        masked = first_masked(columns)
        # Only some engines give it the name of its column. To assume so is the safe side only if that is masked.
        name = (columns[0].name or "") if masked else ""
        return Walked([Output(name, masked)], [*findings, Derived(columns)])
    if isinstance(value, exp.Column):
        candidates, findings = resolve_column(value, scope)
        if candidates:
            return Walked([Output(compared(value.this, scope.context.rules), first_masked(candidates))], findings)
    return None


def account_alias(alias: exp.Expr | None, tree: Tree, *, needs_as: bool = False) -> list[Finding]:
    """Accounts for an alias. With `needs_as`, only if AS stands before it.

    In `SELECT BINARY email`, a keyword that sqlglot does not know looks like a column, and `email` like its alias.
    """
    place = tree.place(alias) if alias else None
    if place and (not needs_as or tree.key_before(place) == "as"):
        return [Accounted([alias])]
    return []


def _may_spread(value: exp.Expr, rules: Rules) -> bool:
    """Whether one item can become several columns: `(row).*`, or a struct that is unnested."""
    for node in value.walk(prune=lambda each: isinstance(each, QUERIES)):
        if isinstance(node, exp.Columns) or (isinstance(node, exp.Star) and not _is_argument(node, value)):
            return True
        is_unnest = isinstance(node, exp.Explode | exp.Unnest) or (
            isinstance(node, exp.Anonymous) and node.name.lower() in rules.unnest_synonyms
        )
        if is_unnest and rules.unnest_spreads:
            return True
    return False


def _is_argument(node: exp.Expr, within: exp.Expr) -> bool:
    call = node.find_ancestor(exp.Func)
    return call is not None and call.depth >= within.depth
