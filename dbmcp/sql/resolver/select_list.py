"""The columns of a select list, or of RETURNING."""

from collections.abc import Sequence

from sqlglot import exp

from dbmcp.sql.resolver.nodes import QUERIES, compared, is_star
from dbmcp.sql.resolver.outputs import Output
from dbmcp.sql.resolver.query import Selected
from dbmcp.sql.resolver.scopes import Context, Relation, Scope


def select_list(expressions: Sequence[exp.Expr], scope: Scope) -> tuple[list[Selected], Scope]:
    """The items, and the scope of the clauses that follow, which can see their aliases. `scope` holds all of FROM."""
    scope = scope.copy()
    scope.complete = True
    selected = []
    for expression in expressions:
        value, alias = expression.unalias(), alias_of(expression)
        if is_star(value):
            selected.append(Selected(expression, expand_star(value, scope), scope))
            continue
        columns = _columns(value, alias, scope)
        selected.append(Selected(expression, columns, scope))
        if alias:
            scope = scope.copy()
            scope.aliases = (*scope.aliases, columns[0])
    return selected, scope


def alias_of(item: exp.Expr) -> exp.Expr | None:
    """The name that an item of a select list is given."""
    alias: exp.Expr | None = item.args.get("alias")
    return alias.this if isinstance(alias, exp.TableAlias) else alias


def _columns(value: exp.Expr, alias: exp.Expr | None, scope: Scope) -> list[Output]:
    shown: Sequence[Output] = ()
    if isinstance(value, exp.Subquery):
        shown = scope.subquery(value).columns
    elif isinstance(value, exp.Column):
        shown = scope.readings(value)
    elif isinstance(value, exp.Paren):
        shown = _pseudonym_in(value, scope)
    name = compared(alias, scope.context.rules) if alias else _own_name(value, shown, scope.context)
    if shown or not _may_spread(value, scope.context):
        return [_given_by(value, scope, name, shown)]
    unknown = _given_by(value, scope, None)
    return [_given_by(value, scope, name), unknown] if alias else [unknown]


def _pseudonym_in(brackets: exp.Paren, scope: Scope) -> Sequence[Output]:
    """For `SELECT DISTINCT(email)`. Engines differ on its name, so it needs an alias unless no query can use that."""
    item, select = brackets.parent, brackets.parent_select
    if not isinstance(brackets.this, exp.Column) or not (isinstance(item, exp.Alias) or select is brackets.root()):
        return ()
    readings = scope.readings(brackets.this)
    return readings if all(column.has_pseudonym for column in readings) else ()


def _given_by(value: exp.Expr, scope: Scope, name: str | None, shown: Sequence[Output] = ()) -> Output:
    output = Output(name, shown)
    output.node, output.scope = value, scope
    return output


def _own_name(value: exp.Expr, shown: Sequence[Output], context: Context) -> str:
    """The name of an item that has no alias; empty if the engine makes one up."""
    if isinstance(value, exp.Column) and (shown or not context.wary):
        return compared(value.this, context.rules)
    # Only some engines give a subquery the name of its column. To assume so is the safe side only if that is masked.
    if any(column.masked for column in shown):
        return shown[0].name or ""
    return ""


def _may_spread(value: exp.Expr, context: Context) -> bool:
    """Whether one item can become several columns: `(row).*`, or a struct that is unnested."""
    if isinstance(value, exp.Cast) and not context.wary:
        return False
    rules = context.rules
    for node in value.walk(prune=lambda each: isinstance(each, QUERIES)):
        if isinstance(node, exp.Columns) or (isinstance(node, exp.Star) and not _is_argument(node, value)):
            return True
        if context.wary and rules.unnest_spreads and _is_unnest(node, rules.unnest_synonyms):
            return True
    return False


def _is_unnest(node: exp.Expr, synonyms: frozenset[str]) -> bool:
    if isinstance(node, exp.Anonymous):
        return node.name.lower() in synonyms
    return isinstance(node, exp.Explode | exp.Unnest)


def _is_argument(node: exp.Expr, within: exp.Expr) -> bool:
    call = node.find_ancestor(exp.Func)
    return call is not None and call.depth >= within.depth


def expand_star(node: exp.Expr, scope: Scope) -> list[Output]:
    """The columns that `*` or `table.*` stands for."""
    if not isinstance(node, exp.Column):
        return _modified_star(node, scope.star, scope)
    relations = starred_relations(node, scope)
    if len(relations) != 1:  # The name may be a column's, whose fields the star takes.
        return [_given_by(node, scope, None)]
    return _modified_star(node.this, relations[0].star, scope)


def starred_relations(node: exp.Column, scope: Scope) -> list[Relation]:
    """Each relation that the `table` of `table.*` may be. One that is certain in its own query rules out the rest."""
    named = scope.named(node.table)
    if len(named) < 2:
        return named
    own = [each for each in scope.relations if each.name == compared(node.args["table"], scope.context.rules)]
    return own if len(own) == 1 and own[0].certain else named


def is_understood(star: exp.Expr, context: Context) -> bool:
    """Whether the star's columns are known after its modifiers: EXCEPT with bare names, and REPLACE unless wary."""
    known = ("except_",) if context.wary else ("except_", "replace")
    if any(value for key, value in star.args.items() if key not in known):
        return False
    return not any(each.args.get("table") for each in star.args.get("except_") or ())


def _modified_star(star: exp.Expr, columns: Sequence[Output], scope: Scope) -> list[Output]:
    if not is_understood(star, scope.context):
        return [Output(None, columns)]
    left_out = {each.name.lower() for each in star.args.get("except_") or ()}
    replaced = {each.alias.lower(): each.unalias() for each in star.args.get("replace") or ()}
    outputs = []
    for column in columns:
        if column.lower_name in left_out:
            continue
        if column.lower_name in replaced:
            output = _given_by(replaced[column.lower_name], scope, column.name)
        else:
            output = Output(column.name, (column,))
        output.starred = column.name is not None
        outputs.append(output)
    return outputs
