"""Decides whether a statement of another session may be shown to a caller."""

from collections.abc import Sequence

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Table
from dbmcp.gate.redaction.quoted_sql import LONGEST_SHOWN, QuotedSql
from dbmcp.gate.request import Request


def shown_sql(request: Request, catalog: Catalog | None, sql: QuotedSql, longest: int = LONGEST_SHOWN) -> str:
    """Without its values. The catalog is needed only where a policy or a role hides something."""
    if not sql.whole() or (catalog and request.hides_tables and _names_hidden(request, catalog, sql)):
        return "(not shown)"
    return sql.short(longest)


def lacks_names(request: Request) -> bool:
    """Whether the engine keeps from the caller's role even the names of what it may not read."""
    driver = request.source.driver
    return request.caller.role is not None and driver.role_rules is not None and driver.role_rules.conceals_tables


def _names_hidden(request: Request, catalog: Catalog, sql: QuotedSql) -> bool:
    names = sql.table_names()
    if catalog.withholds_from(sql.whole(), ()) or any(_is_closed(request, catalog, each.parts) for each in names):
        return True
    if not lacks_names(request):
        return False
    # Any name that the role does not know may be that of a column which it may not read.
    tables = [table for each in names for table in catalog.namesakes(each.parts[-1])]
    known = {column.name.lower() for table in tables for column in table.columns}
    return not known.issuperset(sql.column_names())


def _is_closed(request: Request, catalog: Catalog, parts: Sequence[str]) -> bool:
    """For a name that the catalog lacks: a dropped table's, another database's, or one kept from the role."""
    schema = parts[-2].lower() if len(parts) > 1 else None
    if any(schema in (None, table.schema.lower()) for table in catalog.namesakes(parts[-1])):
        return False
    if schema or lacks_names(request):
        return True
    visibility = request.source.visibility
    return any(visibility.hides([Table(each, parts[-1])]) for each in catalog.info.search_path)
