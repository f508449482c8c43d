"""The policy's verdict on a statement."""

from dbmcp.access.policy.findings import Flag, Inspection
from dbmcp.access.policy.masking import Masks
from dbmcp.access.policy.queries import check_query
from dbmcp.access.policy.refusals import closed, unclear
from dbmcp.access.policy.reports import is_open_report
from dbmcp.access.policy.review import review
from dbmcp.access.policy.tables import AllTables
from dbmcp.access.policy.tree import Tree
from dbmcp.access.policy.unparsed import is_harmless
from dbmcp.catalog.catalog import Catalog
from dbmcp.errors import Refused
from dbmcp.sql.classify import first_phrase
from dbmcp.sql.resolver import Output, resolve
from dbmcp.sql.split import outline
from dbmcp.sql.statements import Statement

_LONGEST_REPORT = 30  # In tokens.


def check_policy(statement: Statement, catalog: Catalog) -> Masks:
    """Raises unless the statement keeps to the policy, and says which of its result's columns are masked.

    It runs nothing and keeps nothing, so it can be asked about any query, such as a view's, for its `outputs`.
    """
    verdict, rules = statement.verdict, statement.rules
    if statement.arguments:
        check_policy(statement.arguments, catalog)
        return Masks(catalog, [Output(None)], needs_fresh_catalog=True)
    first = statement.tokens[verdict.explained_at]
    if rules.open_reports and len(statement.tokens) <= _LONGEST_REPORT and is_open_report(statement, catalog):
        return Masks(catalog, [Output(None)], needs_fresh_catalog=True)
    if first.key in rules.report_verbs | rules.describe_verbs | rules.pragma_verbs:
        raise closed(first.name.upper())
    if rules.closed_phrases and (phrase := first_phrase(rules.closed_phrases, " " + outline(statement.tokens))):
        raise closed(phrase)
    try:
        inspection = Inspection(Tree(statement), catalog, rules, check_query)
    except Refused:
        if not is_harmless(statement, catalog):
            raise
        return Masks(catalog, [Output(None)], needs_fresh_catalog=True)
    try:
        query = resolve(inspection.tree.root, AllTables(catalog, rules), rules, wary=True)
        check_query(query, inspection)
    except RecursionError:
        raise unclear("The statement is nested too deeply") from None
    review(inspection)
    return Masks(
        catalog,
        query.columns,
        is_plan=bool(verdict.explained_at),
        needs_fresh_catalog=Flag.NEEDS_FRESH_CATALOG in inspection.findings,
        compares_masked=Flag.COMPARES_MASKED in inspection.findings,
    )
