"""Decides whether a statement of another session may be shown to a caller."""

from collections.abc import Sequence

from dbmcp.access.view import CallerView
from dbmcp.catalog.model import Table
from dbmcp.gate.redaction.quoted_sql import LONGEST_SHOWN, QuotedSql


def shown_sql(view: CallerView, sql: QuotedSql, longest: int = LONGEST_SHOWN) -> str:
    """Without its values."""
    if not sql.whole() or (view.is_limited and _names_hidden(view, sql)):
        return "(not shown)"
    return sql.short(longest)


def _names_hidden(view: CallerView, sql: QuotedSql) -> bool:
    names = sql.table_names()
    if view.withholds(sql.whole()) or any(_is_closed(view, each.parts) for each in names):
        return True
    if not view.lacks_names:
        return False
    # Any name that the role does not know may be that of a column which it may not read.
    tables = [table for each in names for table in view.catalog.namesakes(each.parts[-1])]
    known = {column.name.lower() for table in tables for column in table.columns}
    return not known.issuperset(sql.column_names())


def _is_closed(view: CallerView, parts: Sequence[str]) -> bool:
    """For a name that the catalog lacks: a dropped table's, another database's, or one kept from the role."""
    schema = parts[-2].lower() if len(parts) > 1 else None
    if any(schema in (None, table.schema.lower()) for table in view.catalog.namesakes(parts[-1])):
        return False
    if schema or view.lacks_names:
        return True
    return any(view.hides(Table(each, parts[-1])) for each in view.catalog.info.search_path)
