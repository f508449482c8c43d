"""Whether a name surely means the column that the resolver took it for.

For asterisks it is enough that a name may be a masked column's. A pseudonym needs the reverse: if the engine could read
the name as anything of the caller's making, the caller would get the pseudonym of a value that they chose.
"""

from collections.abc import Iterable, Sequence

from sqlglot import exp

from dbmcp.access.policy.findings import Inspection
from dbmcp.sql.names import RESERVED
from dbmcp.sql.resolver import Output, Relation, Scope
from dbmcp.sql.resolver.nodes import compared

_AFTER_A_VALUE = RESERVED | {"fetch", "full", "intersect", "natural", "qualify", "returning", "set", "window"}


def is_sure(node: exp.Column, scope: Scope, inspection: Inspection) -> bool:
    """Whether the engine can take the name for nothing but one of its `readings`."""
    name = compared(node.this, inspection.rules)
    readings = [each for each in scope.readings(node) if each.name == name]
    if not readings or _may_be_syntax(node, readings, inspection) or _has_rival_alias(node, scope):
        return False
    own = [each for each in _meant(node, scope.relations, inspection) if not set(readings).isdisjoint(each.columns)]
    if not own:
        return _is_sure_further_out(node, scope, inspection)
    if node.db or inspection.rules.unlisted_columns:
        rivals = scope.relations
        if node.table and _may_be_a_field(node, rivals):
            return False
    else:
        rivals = _meant(node, scope.relations, inspection)
    if not _are_known(rivals):
        return False
    # In ON, the engine may not see a relation that stands before a comma, and then looks further out.
    return scope.complete or not scope.outer or _is_plain(node, scope.outer)


def _meant(node: exp.Column, relations: Iterable[Relation], inspection: Inspection) -> list[Relation]:
    """Those in which the engine looks for the name."""
    if not node.table:
        return list(relations)
    qualifier = compared(node.args["table"], inspection.rules)
    return [each for each in relations if each.name == qualifier]


def _are_known(relations: Iterable[Relation]) -> bool:
    """Whether each of their columns has a known name. The other names of a written row bring no column of their own."""
    return all(
        relation.certain and all(column.name for column in relation.columns)
        for relation in relations
        if relation.kind != "row"
    )


def _may_be_syntax(node: exp.Column, readings: Sequence[Output], inspection: Inspection) -> bool:
    """A caller can name a column after a type or a keyword, which then applies to what follows: `citext 'a'`."""
    tree = inspection.tree
    place = tree.place(node.this)
    if place is None:
        return True
    after = tree.tokens[place + 1] if place + 1 < len(tree.tokens) else None
    if after and after.kind in ("string", "number"):
        return True
    stored = {origin.lower_name for reading in readings for origin in reading.origins}
    if node.table or node.name.lower() in stored:
        return False
    if tree.tokens[place].kind != "quoted" and not node.name.isidentifier():
        return True
    return after is not None and after.kind != "symbol" and after.key not in _AFTER_A_VALUE


def _has_rival_alias(node: exp.Column, scope: Scope) -> bool:
    """In some clauses an alias beats a column. The name in the alias's own expression is not the alias."""
    for alias in scope.aliases_called(node.parts[0].name):
        if not alias.has_pseudonym and not (alias.node and _is_within(node, alias.node)):
            return True
    return False


def _is_sure_further_out(node: exp.Column, scope: Scope, inspection: Inspection) -> bool:
    """An engine that does not see a bare name from here may take it for a string, so it must be qualified."""
    if not node.table or not _is_plain(node, scope):
        return False
    around = [relation for each in scope.outwards() for relation in each.relations]
    relations = [each for each in _meant(node, around, inspection) if each.matching(node.name)]
    if not relations or relations[0].kind in ("row", "result"):
        return False
    wall = _derived_table_around(node)
    return wall is None or _is_within(relations[0].node, wall)


def _is_plain(node: exp.Column, scope: Scope) -> bool:
    """Whether all that can be seen from here is known, and only the name's readings go by it."""
    for each in scope.outwards():
        if not _are_known(each.relations) or _has_rival_alias(node, each):
            return False
        if node.table and _may_be_a_field(node, each.relations):
            return False
    return True


def _may_be_a_field(node: exp.Column, relations: Sequence[Relation]) -> bool:
    """Whether `a.b` may be a field of a computed column `a`, or be in a relation that the engine has named."""
    qualifiers = [part.name.lower() for part in node.parts[:-1]]
    for relation in relations:
        if relation.name.lower() in qualifiers[:-1] or (relation.kind == "derived" and not relation.name):
            return True
        if any(not column.origin for name in qualifiers for column in relation.matching(name)):
            return True
    return False


def _derived_table_around(node: exp.Expr) -> exp.Expr | None:
    """The nearest derived table or WITH item. Engines differ on which outer relations it sees, unless it is lateral."""
    while node.parent:
        is_in_from = isinstance(node.parent, exp.From | exp.Join) and node.arg_key == "this"
        if isinstance(node, exp.CTE) or (is_in_from and not isinstance(node, exp.Lateral)):
            return node
        node = node.parent
    return None


def _is_within(node: exp.Expr | None, outer: exp.Expr) -> bool:
    while node is not None and node is not outer:
        node = node.parent
    return node is outer
