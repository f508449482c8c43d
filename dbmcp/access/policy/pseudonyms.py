"""The uses that a column with a pseudonym has beyond those of any masked column.

Each tells only which of its values are equal, and its pseudonyms tell that anyway: it can be grouped, counted, tested
for NULL and compared with another such column.
"""

from collections.abc import Sequence
from itertools import pairwise

from sqlglot import exp

from dbmcp.access.policy.certainty import is_sure
from dbmcp.access.policy.findings import Flag, Inspection
from dbmcp.access.policy.refusals import doubtful_name
from dbmcp.access.policy.tree import Tree
from dbmcp.sql.resolver import Join, Output, Query, Scope
from dbmcp.sql.resolver.nodes import is_star, is_subquery

_EQUALITIES = (exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ)
_IN_A_GROUPING = (exp.Paren, exp.Tuple, exp.Rollup, exp.Cube, exp.GroupingSets)
_COUNTS = (exp.Count, exp.ApproxDistinct, exp.Grouping)


def is_allowed_use(node: exp.Expr, scope: Scope, inspection: Inspection) -> bool:
    """Whether a name or a subquery gives pseudonyms, and stands where those may."""
    masked = [column for column in _meanings(node, scope) if column.masked]
    if not masked or not all(column.has_pseudonym for column in masked):
        return False
    value = _with_brackets(node)
    is_allowed = _is_grouped(value) or _is_counted(value, scope, inspection) or _is_tested(value, scope, inspection)
    if is_allowed:
        inspection.note(Flag.COMPARES_MASKED)
    return is_allowed


def confirm_name(node: exp.Column, scope: Scope, inspection: Inspection) -> None:
    """For a name that is about to be shown or compared as a pseudonym."""
    if not is_sure(node, scope, inspection):
        raise doubtful_name(node.name)


def confirm_aliases(query: Query) -> None:
    """Where an alias beats a column everywhere, even under a star, none may hide a pseudonym or its table."""
    for alias in query.scope.aliases:
        hidden = query.scope.candidates(None, alias.lower_name)
        hidden += [column for relation in query.scope.named(alias.lower_name) for column in relation.columns]
        if not alias.has_pseudonym and any(column.has_pseudonym for column in hidden):
            raise doubtful_name(alias.lower_name)


def may_join_on(name: str, join: Join, inspection: Inspection) -> bool:
    """Whether each column that USING or NATURAL may compare under that name has a pseudonym."""
    if join.node.method not in ("", "NATURAL"):  # ASOF compares its last column by order.
        return False
    for side in (join.left_columns, join.right_columns):
        compared = [column for column in side if column.lower_name == name]
        if not compared or not all(column.has_pseudonym for column in compared):
            return False
        if not all(column.name for column in side):
            return False
    inspection.note(Flag.COMPARES_MASKED)
    return True


def without_pseudonyms(columns: Sequence[Output]) -> list[Output]:
    """The columns as a grouping sees them, for which one with a pseudonym is as any other."""
    seen = []
    for column in columns:
        unmasked = Output(column.name)
        unmasked.starred = column.starred
        seen.append(unmasked if column.has_pseudonym else column)
    return seen


def _meanings(node: exp.Expr, scope: Scope) -> Sequence[Output]:
    if not isinstance(node, exp.Column):
        return scope.subquery(node).columns
    aliases = [alias for each in scope.outwards() for alias in each.aliases_called(node.parts[0].name)]
    return [*scope.readings(node), *aliases]


def _with_brackets(node: exp.Expr) -> exp.Expr:
    while isinstance(node.parent, exp.Paren):
        node = node.parent
    return node


def _is_grouped(value: exp.Expr) -> bool:
    """By GROUP BY, PARTITION BY or DISTINCT ON."""
    while isinstance(value.parent, _IN_A_GROUPING):
        value = value.parent
    if isinstance(value.parent, exp.Window):
        return value.arg_key == "partition_by"
    if isinstance(value.parent, exp.Distinct):
        return value.arg_key == "on"
    return isinstance(value.parent, exp.Group)


def _is_counted(value: exp.Expr, scope: Scope, inspection: Inspection) -> bool:
    """Also as in `COUNT(DISTINCT CASE WHEN paid THEN email END)`, if the CASE can give nothing else but NULL."""
    case = _case_giving(value)
    if case:
        value = _with_brackets(case)
    if isinstance(value.parent, exp.Tuple) and isinstance(value.parent.parent, exp.Distinct):
        value = value.parent
    if isinstance(value.parent, exp.Distinct):
        value = value.parent
    call = value.parent
    if not isinstance(call, _COUNTS) or isinstance(call.parent, exp.Dot):
        return False
    if isinstance(call, exp.ApproxDistinct) and value.arg_key != "this":
        return False
    results = [each.unnest() if isinstance(each, exp.Paren) else each for each in _results(case)] if case else []
    return all(isinstance(each, exp.Null) or _is_surely_pseudonym(each, scope, inspection) for each in results)


def _case_giving(value: exp.Expr) -> exp.Expr | None:
    """The CASE or the IF of which the value is one result."""
    parent = value.parent
    if isinstance(parent, exp.If) and value.arg_key in ("true", "false"):
        return parent.parent if parent.arg_key == "ifs" else parent
    return parent if isinstance(parent, exp.Case) and value.arg_key == "default" else None


def _results(case: exp.Expr) -> list[exp.Expr]:
    branches = case.args.get("ifs") or [case]
    results = [branch.args.get(key) for branch in branches for key in ("true", "false")]
    return [each for each in (*results, case.args.get("default")) if each]


def _is_tested(value: exp.Expr, scope: Scope, inspection: Inspection) -> bool:
    """For NULL, or for being equal to another pseudonym's value."""
    test = value.parent
    if isinstance(test, exp.Is):
        return isinstance(test.expression, exp.Null) and _stands_alone(test, inspection)
    if isinstance(test, _EQUALITIES):
        sides = [test.this, test.expression]
    elif isinstance(test, exp.In) and test.args.get("query"):
        sides = [test.this, test.args["query"]]
    else:
        return False
    return _stands_alone(test, inspection) and all(_is_surely_pseudonym(side, scope, inspection) for side in sides)


def _is_surely_pseudonym(node: exp.Expr, scope: Scope, inspection: Inspection) -> bool:
    while isinstance(node, exp.Paren):
        node = node.this
    if is_subquery(node):
        columns = scope.subquery(node).columns
        return len(columns) == 1 and columns[0].has_pseudonym
    if not isinstance(node, exp.Column) or is_star(node):
        return False
    readings = scope.readings(node)
    if not readings or not all(column.has_pseudonym for column in readings):
        return False
    confirm_name(node, scope, inspection)
    return True


def _stands_alone(test: exp.Expr, inspection: Inspection) -> bool:
    """Whether no operator is next to it. One may bind closer in the engine than in sqlglot: `'a' = b IS NULL`."""
    outer = test.parent
    while isinstance(outer, exp.Not):
        outer = outer.parent
    is_operator = isinstance(outer, exp.Binary | exp.Unary | exp.Predicate)
    if is_operator and not isinstance(outer, exp.And | exp.Or | exp.Paren):
        return False
    return not _may_be_misread(test, inspection.tree)


def _may_be_misread(test: exp.Expr, tree: Tree) -> bool:
    """sqlglot may take `||` for OR and `!` for NOT, where the engine applies them to one side of the test alone."""
    keys = [token.key for token in tree.tokens]
    if test.find_ancestor(exp.Or) and "|" in keys and len(list(tree.root.find_all(exp.Or))) > keys.count("or"):
        return True
    return isinstance(test.parent, exp.Not) and any(key == "!" and after != "=" for key, after in pairwise(keys))
