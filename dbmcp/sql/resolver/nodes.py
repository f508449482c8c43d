"""Small questions about sqlglot's nodes."""

from collections.abc import Iterable, Iterator, Sequence

from sqlglot import exp

from dbmcp.sql.names import fold
from dbmcp.sql.rules import Rules

QUERIES = (exp.Select, exp.SetOperation, exp.Subquery)
WRITES = (exp.Insert, exp.Update, exp.Delete, exp.Merge)
_STATEMENTS = QUERIES + WRITES


def compared(name: exp.Expr, rules: Rules) -> str:
    """A name of the tree, in the form in which the engine compares it."""
    return fold(name.name, quoted=bool(name.args.get("quoted", True)), rules=rules)


def with_key(name: exp.Expr, rules: Rules) -> str:
    """The same for a WITH item. Where tables' names keep their case, its name does so on some servers only."""
    return name.name.lower() if rules.name_case == "exact" else compared(name, rules)


def children(node: exp.Expr, *, but: Sequence[str] = ()) -> list[exp.Expr]:
    """A node's parts. `but` names those that the caller has dealt with, so that a part it does not know is kept."""
    return [child for child in node.iter_expressions() if child.arg_key not in but]


def is_subquery(node: exp.Expr) -> bool:
    """Whether a node in an expression has a scope of its own. The actions of a MERGE name no table, and have none."""
    return isinstance(node, _STATEMENTS) and not isinstance(node.parent, exp.When)


def is_star(value: exp.Expr) -> bool:
    """`*` or `t.*`."""
    return isinstance(value, exp.Star) or (isinstance(value, exp.Column) and isinstance(value.this, exp.Star))


def own_nodes(expressions: Iterable[exp.Expr]) -> Iterator[exp.Expr]:
    """Every node of the expressions. A subquery is among them, and its parts are not."""
    for expression in expressions:
        yield from expression.dfs(prune=is_subquery)


def conjuncts(condition: exp.Expr | None) -> list[exp.Expr]:
    """The parts of a condition that AND joins, without their brackets."""
    found = []
    pending = [condition] if condition else []
    while pending:
        node = pending.pop()
        if isinstance(node, exp.And):
            pending += [node.expression, node.this]
        elif isinstance(node, exp.Paren):
            pending.append(node.this)
        else:
            found.append(node)
    return found


def column_aliases(alias: exp.Expr | None) -> list[exp.Expr]:
    """The `a` and `b` of `t (a, b)`."""
    if not isinstance(alias, exp.TableAlias):
        return []
    return [each.this if isinstance(each, exp.ColumnDef) else each for each in alias.columns]


def is_alias_used(item: exp.Expr, within: Sequence[exp.Expr]) -> bool:
    """Whether the alias of an item of a select list stands as a bare name elsewhere in these nodes."""
    own = {id(each) for each in item.find_all(exp.Identifier)}
    for name in (each for node in within for each in node.find_all(exp.Identifier)):
        is_qualified = isinstance(name.parent, exp.Column) and name is not name.parent.parts[0]
        if name.name == item.alias and id(name) not in own and not is_qualified and name.arg_key != "alias":
            return True
    return False
