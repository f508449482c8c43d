"""The SQL that a search learns from on MySQL and MariaDB."""

from collections.abc import Sequence

from dbmcp.plugin import SqlConnection, Table, TableKey

from ..dbapi import query_with
from .catalog import text
from .indexing import IS_APPLICATION_WORK
from .optional import fetch_if_able

_VIEWS = "SELECT table_schema, table_name, view_definition FROM information_schema.views WHERE table_schema IN ({})"
_FREQUENT = f"""
    SELECT digest_text, count_star FROM performance_schema.events_statements_summary_by_digest
    WHERE (schema_name = database() OR database() IS NULL) AND count_star > sum_errors AND {IS_APPLICATION_WORK}
    ORDER BY count_star DESC LIMIT {{limit}}
"""


def view_queries(connection: SqlConnection, views: Sequence[Table]) -> dict[TableKey, str]:
    """A text is empty without the privilege SHOW VIEW."""
    schemas = sorted({view.schema for view in views})
    rows = fetch_if_able(connection, query_with(_VIEWS.format(", ".join("?" * len(schemas))), *schemas))
    return {(text(schema), text(name)): text(sql) for schema, name, sql in rows or ()}


def frequent_queries(connection: SqlConnection, limit: int) -> list[tuple[str, int]]:
    rows = fetch_if_able(connection, _FREQUENT.format(limit=limit))
    return [(text(sql), int(calls)) for sql, calls in rows or ()]
