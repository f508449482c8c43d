"""Resolves a statement from its WITH list and its FROM to its result."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sqlglot import exp

from dbmcp.sql.resolver.from_clause import FromClause
from dbmcp.sql.resolver.nodes import QUERIES, WRITES, column_aliases, compared, with_key
from dbmcp.sql.resolver.outputs import Output, is_counted, renamed
from dbmcp.sql.resolver.query import Query
from dbmcp.sql.resolver.scopes import Context, Relation, Scope, WithItem
from dbmcp.sql.resolver.select_list import select_list
from dbmcp.sql.resolver.tables import Tables
from dbmcp.sql.resolver.writes import resolve_write
from dbmcp.sql.rules import Rules


def resolve(root: exp.Expr, tables: Tables, rules: Rules, *, wary: bool = False) -> Query:
    """Resolves a query or a write. It raises RecursionError for one that is nested too deeply.

    With `wary`, it takes nothing for known that an engine could see otherwise: a name in another letter case does not
    rule out an outer one, and the columns of a recursion, of `* REPLACE` and of an unnested value are unknown.
    """
    return _query(root, Scope(Context(tables, rules, wary, _query)))


def _query(node: exp.Expr, outer: Scope, recursion: WithItem | None = None) -> Query:
    """`recursion` is the WITH item whose body the node is or begins, if that item can name itself."""
    items, around = _with_list(node, outer)
    scope = around.inner()
    if isinstance(node, exp.Select):
        query = _select(node, scope)
    elif isinstance(node, WRITES):
        query = resolve_write(node, scope)
    elif isinstance(node, exp.SetOperation):
        query = _set_operation(node, scope, recursion)
    elif isinstance(node, exp.Subquery) and isinstance(node.this, QUERIES + WRITES):
        inner = _query(node.this, scope, recursion)
        query = _result(node, scope, inner.columns, [inner])
    else:  # VALUES, and rarer forms.
        query = Query(node, scope, [Output(None)])
    query.with_items = items
    return query


def _select(node: exp.Select, scope: Scope) -> Query:
    first = node.args.get("from_")
    clause = FromClause(scope)
    star = clause.read([first.this] if first else [], node)
    scope = clause.scope.copy()
    scope.star = star
    selected, scope = select_list(node.expressions, scope)
    columns = [column for item in selected for column in item.columns]
    return Query(node, scope, columns, clause.steps, selected)


def _result(node: exp.Expr, scope: Scope, columns: Sequence[Output], parts: Sequence[Query]) -> Query:
    """The ORDER BY or LIMIT after a set operation or a query in brackets sees that result's columns."""
    return Query(node, scope.adding(Relation("result", "", columns)), columns, parts=parts)


def _set_operation(node: exp.SetOperation, scope: Scope, recursion: WithItem | None) -> Query:
    wary = scope.context.wary
    left = _query(node.this, scope, None if wary else recursion)
    right_scope = scope
    if recursion:  # In a later arm, the name is surely the WITH item's and no table's.
        if not recursion.columns:
            first = [Output(None)] if wary else _named_columns(left, recursion.node, scope.context.rules)
            recursion.columns = [Output(column.name) for column in first]
        right_scope = scope.copy()
        right_scope.with_items = {**scope.with_items, recursion.name: recursion}
    right = _query(node.expression, right_scope)
    return _result(node, scope, _paired(node, left.columns, right.columns), [left, right])


def _paired(node: exp.SetOperation, left: Sequence[Output], right: Sequence[Output]) -> list[Output]:
    """Where the arms cannot be paired, each column may show any of the right arm's."""
    if node.args.get("by_name"):
        return [*(column.handed_on(*right) for column in left), Output(None, right)]
    if len(left) != len(right) or not is_counted([*left, *right]):
        return [column.handed_on(*right) for column in left]
    return [first.handed_on(second) for first, second in zip(left, right, strict=True)]


def _with_list(node: exp.Expr, outer: Scope) -> tuple[list[WithItem], Scope]:
    """The items of the node's WITH list, and the scope in which they can be named."""
    clause = node.args.get("with_")
    if not clause:
        return [], outer
    rules = outer.context.rules
    inherited = dict(outer.with_items)
    if not rules.nested_with_sees_outer:
        inherited = {name: replace(item, certain=False) for name, item in inherited.items()}
    # Some engines let an item name a later one.
    early = [_early_item(each, rules) for each in clause.expressions]
    by_name = {item.name: item for item in early}
    items = []
    for item in early:
        recursion = WithItem(item.node, item.name, [], is_recursion=True) if _names_itself(item, outer) else None
        visible = dict(by_name)
        if not _may_mean_itself(item.node.this, recursion is not None, outer.context):
            del visible[item.name]
        by_name[item.name] = _with_item(item, inherited | visible, outer, recursion)
        items.append(by_name[item.name])
    scope = outer.inner()
    scope.with_items = {**outer.with_items, **by_name}
    return items, scope


def _early_item(node: exp.Expr, rules: Rules) -> WithItem:
    return WithItem(node, with_key(node.args["alias"].this, rules), [Output(None)], certain=False)


def _names_itself(item: WithItem, outer: Scope) -> bool:
    """Whether its name is surely its own in a later arm of its UNION. Some engines need no RECURSIVE for that."""
    node, context = item.node, outer.context
    says_recursive = bool(node.parent and node.parent.args.get("recursive"))
    if context.wary:
        return says_recursive and isinstance(node.this, exp.Union)
    body = node.this.unnest()
    if not isinstance(body, exp.Union):
        return False
    if item.name not in outer.with_items and not context.tables.find([node.args["alias"].this]):
        return True
    # Engines differ on which of two namesakes an arm in the middle reads.
    return says_recursive and not isinstance(body.this.unnest(), exp.SetOperation)


def _may_mean_itself(body: exp.Expr, is_recursive: bool, context: Context) -> bool:
    """Whether an item's name may be its own in its body, other than where a recursion surely makes it so."""
    if context.wary:
        return body.find(exp.SetOperation) is not None
    return isinstance(body.unnest(), exp.SetOperation) and not is_recursive


def _with_item(early: WithItem, visible: Mapping[str, WithItem], outer: Scope, recursion: WithItem | None) -> WithItem:
    node, name, rules = early.node, early.name, outer.context.rules
    scope = outer.inner()
    scope.with_items = visible
    if rules.with_binds_late:
        scope.outer, scope.binds_late = None, True
    query = _query(node.this, scope, recursion)
    columns = _named_columns(query, node, rules)
    if recursion and not outer.context.wary:
        _close_circle(recursion.columns, columns)
    return WithItem(node, name, columns, query, shadows=outer.with_items.get(name))


def _named_columns(query: Query, item: exp.Expr, rules: Rules) -> list[Output]:
    return renamed(query.columns, [compared(name, rules) for name in column_aliases(item.args["alias"])])


def _close_circle(previous_round: Sequence[Output], columns: Sequence[Output]) -> None:
    """What a recursion reads from itself is what it gives."""
    is_paired = is_counted(columns) and len(previous_round) == len(columns)
    for place, column in enumerate(previous_round):
        column.shows = [columns[place]] if is_paired else columns
