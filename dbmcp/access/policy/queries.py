"""Checks a resolved query from its WITH list to its result. A masked column may only be selected bare."""

from sqlglot import exp

from dbmcp.access.policy.column_usage import check_expressions, forbid_whole_row_clauses
from dbmcp.access.policy.findings import Flag, Inspection, MaskedWithItem, NamedEarly
from dbmcp.access.policy.from_clause import check_from, check_renaming
from dbmcp.access.policy.positions import check_positions, rely_on_places
from dbmcp.access.policy.pseudonyms import without_pseudonyms
from dbmcp.access.policy.refusals import forbid, unclear
from dbmcp.access.policy.select_list import check_select_list
from dbmcp.access.policy.writes import check_write
from dbmcp.sql.resolver import Query, WithItem
from dbmcp.sql.resolver.nodes import WRITES, children
from dbmcp.sql.resolver.outputs import first_masked, is_counted


def check_query(query: Query, inspection: Inspection) -> None:
    """Checks a query or a write, with all that is in it."""
    _check_with_list(query, inspection)
    if isinstance(query.node, exp.Select):
        _check_select(query, inspection)
    elif isinstance(query.node, WRITES):
        check_write(query, inspection)
    elif query.parts:
        for part in query.parts:
            check_query(part, inspection)
        if isinstance(query.node, exp.SetOperation):
            _check_pairing(query, inspection)
        _check_clauses(query, inspection)
    else:  # VALUES and rarer forms are checked as expressions, so they can show no masked column.
        check_expressions(query.clauses[::-1], query.scope, inspection)


def _check_with_list(query: Query, inspection: Inspection) -> None:
    clause = query.node.args.get("with_")
    if not clause:
        return
    names = [item.name for item in query.with_items]
    for item in query.with_items:
        if item.node.args.get("scalar"):
            raise unclear(
                "A WITH item names a value", "Write the value in the select list, or pass it as a :parameter."
            )
        if names.count(item.name) > 1 or (item.shadows and first_masked(item.shadows.columns)):
            raise unclear(f"Two WITH items are called {item.name}")
        if clause.args.get("recursive") and isinstance(item.node.this, exp.Union):
            inspection.note(NamedEarly(item.name))
        _check_with_item(item, inspection)
    assert query.scope.outer  # It has the items, and none of the query's relations.
    check_expressions(children(clause, but=["expressions"]), query.scope.outer, inspection)


def _check_with_item(item: WithItem, inspection: Inspection) -> None:
    assert item.query
    check_query(item.query, inspection)
    check_renaming(item.node.args["alias"], item.query.columns, item.columns, inspection)
    if masked := first_masked(item.columns):
        inspection.note(MaskedWithItem(item.name, masked))


def _check_select(query: Query, inspection: Inspection) -> None:
    check_from(query, inspection)
    check_select_list(query, query.scope, inspection)
    if query.is_distinct:
        forbid(without_pseudonyms(query.columns), "under DISTINCT")
    _check_clauses(query, inspection)


def _check_pairing(query: Query, inspection: Inspection) -> None:
    """A column of UNION ALL is masked if it is in either arm. Other set operations compare: only pseudonyms may be."""
    left, right = (part.columns for part in query.parts)
    both = [*left, *right]
    if not first_masked(both):
        return
    compares = not isinstance(query.node, exp.Union) or query.is_distinct
    if compares and first_masked(without_pseudonyms(query.columns)):
        forbid(both, "in a set operation other than UNION ALL")
    if not is_counted(both) or len(left) != len(right):
        raise unclear("The columns of a UNION cannot be paired")
    rely_on_places(both, inspection)
    inspection.note(Flag.COMPARES_MASKED)


def _check_clauses(query: Query, inspection: Inspection) -> None:
    masked = first_masked(query.columns)
    forbid_whole_row_clauses(query.node, query.scope.masked or masked)
    if masked:
        check_positions(query.node.args.get("order"), query.columns, inspection)
        for clause in query.clauses:
            if clause.arg_key in ("group", "distinct"):
                check_positions(clause, without_pseudonyms(query.columns), inspection)
    check_expressions(query.clauses, query.scope, inspection)
