"""A select list or a RETURNING list, which is the one place where a masked column may stand, if it stands bare."""

from sqlglot import exp

from dbmcp.access.policy.column_usage import account_column, check_expressions, check_star
from dbmcp.access.policy.findings import Accounted, Derived, Inspection
from dbmcp.access.policy.pseudonyms import confirm_aliases, confirm_name
from dbmcp.access.policy.refusals import COMPUTED, misuse
from dbmcp.sql.resolver import Query, Scope
from dbmcp.sql.resolver.nodes import is_alias_used, is_star
from dbmcp.sql.resolver.query import Selected
from dbmcp.sql.resolver.select_list import alias_of


def check_select_list(query: Query, scope: Scope, inspection: Inspection) -> None:
    """What is computed is checked in `scope`, which has every alias of the list."""
    computed = []
    if inspection.rules.aliases_first:
        confirm_aliases(query)
    for item in query.selected:
        value = item.node.unalias()
        if is_star(value):
            check_star(value, item.scope, inspection)
            continue
        is_bare = _check_if_bare(value, item, inspection)
        if alias := alias_of(item.node):
            account_alias(alias, inspection, needs_as=isinstance(value, exp.Column) and not is_bare)
            inspection.note(Derived(item.columns[:1]))
            if inspection.rules.aliases_first and item.columns[0].masked and is_alias_used(item.node, [query.node]):
                raise misuse(item.columns[0].masked, COMPUTED)
        if not is_bare:
            computed.append(value)
    check_expressions(computed, scope, inspection)


def _check_if_bare(value: exp.Expr, item: Selected, inspection: Inspection) -> bool:
    """Whether it is a known name or a subquery, which shows a column unchanged."""
    if isinstance(value, exp.Subquery):
        query = item.scope.subquery(value)
        inspection.check_query(query, inspection)
        inspection.note(Derived(query.columns))
        return True
    if isinstance(value, exp.Paren):
        value = value.this
    if isinstance(value, exp.Column) and item.columns[0].shows:
        account_column(value, item.scope, inspection)
        if item.columns[0].has_pseudonym:
            confirm_name(value, item.scope, inspection)
        return True
    return False


def account_alias(alias: exp.Expr | None, inspection: Inspection, *, needs_as: bool = False) -> None:
    """Accounts for an alias. With `needs_as`, only if AS stands before it.

    In `SELECT BINARY email`, a keyword that sqlglot does not know looks like a column, and `email` like its alias.
    """
    tree = inspection.tree
    place = tree.place(alias) if alias else None
    if place and (not needs_as or tree.key_before(place) == "as"):
        inspection.note(Accounted([alias]))
