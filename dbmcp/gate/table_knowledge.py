"""What a description of a table takes from outside the database."""

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Table
from dbmcp.gate.request import Answer, Request
from dbmcp.results.page import fitting
from dbmcp.results.values import size


def known_of(request: Request, catalog: Catalog, table: Table, max_bytes: int) -> Answer:
    """Its notes, and the joins in both directions that dbt knows."""
    answer: Answer = {}
    if request.options.dbt and (joins := _joins(catalog, table)):
        answer["joins"] = shown = fitting(joins, max_bytes // 2)
        answer |= {"moreJoins": len(joins) - len(shown)} if len(shown) < len(joins) else {}
    if request.source.notebook:
        from dbmcp.gate.team_notes import about_table

        answer |= about_table(request, catalog, table, max_bytes - size(answer))
    return answer


def _joins(catalog: Catalog, table: Table) -> list[str]:
    return [
        catalog.join_condition(owner, key.columns, target, key.references)
        for owner in catalog.tables
        for key in owner.relationships
        if table.key in (owner.key, key.target) and (target := catalog.get(key.target))
    ]
