"""pg_stat_statements, as the health checks, the index advice and the search read it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from dbmcp.plugin import SqlError, Table
from dbmcp.plugin.health import CannotLook

from .reader import CatalogReader

# A slow CREATE INDEX or VACUUM is no trouble, and neither is a tool's look at the catalog, such as ours.
IS_APPLICATION_WORK = """
    query ~* '^([[:space:](]|/[*]([^*]|[*][^/])*[*]/|--[^\n]*\n)*(select|with|insert|update|delete|merge|call)'
    AND query !~ 'pg_catalog[.]pg_|pg_get_keywords| last_value, '
"""
NOT_VISIBLE = "<insufficient privilege>"  # The text of another login's statement.

_VIEW = """
    SELECT {schema}, attname, has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'),
        (SELECT setting FROM pg_catalog.pg_settings WHERE name = 'pg_stat_statements.track')
    FROM pg_catalog.pg_extension JOIN pg_catalog.pg_namespace n ON n.oid = extnamespace
    JOIN pg_catalog.pg_class c ON relnamespace = n.oid AND relname = extname
    JOIN pg_catalog.pg_attribute ON attrelid = c.oid AND attname IN ('total_time', 'total_exec_time')
    WHERE extname = 'pg_stat_statements'
"""
_FREQUENT = """
    SELECT {text}, sum(calls)::bigint FROM {view}
    WHERE dbid = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database()) AND calls > 0
        AND {is_work}
    GROUP BY query ORDER BY 2 DESC LIMIT {limit}
"""
_PRELOAD = "pg_stat_statements in shared_preload_libraries"
_ENCODING_ERRORS = ("22021", "22P05")  # An invalid byte, and a character that this database's encoding lacks.


class StatementLog(NamedTuple):
    view: str
    total_time: str  # The column's name, which goes by the extension's own version.


def statement_log(reader: CatalogReader) -> StatementLog:
    """Raises with what is needed, if it cannot be read."""
    if not (found := reader.fetch(_VIEW.format(schema=reader.text("quote_ident(nspname)")))):
        raise CannotLook(f"Needs {_PRELOAD}, and CREATE EXTENSION pg_stat_statements.")
    schema, total_time, may_read, tracked = found[0]
    if tracked is None:
        raise CannotLook(f"Needs {_PRELOAD}.")
    if tracked == "none":
        raise CannotLook("Needs pg_stat_statements.track = top.")
    if not may_read:
        raise CannotLook(f"Needs USAGE on the schema {schema}, and SELECT on its pg_stat_statements.")
    return StatementLog(f"{schema}.pg_stat_statements", total_time)


def frequent_queries(reader: CatalogReader, namesakes: Sequence[Table], limit: int) -> list[tuple[str, int]]:
    """The catalog tells where the extension's view is, which spares the round trip of `statement_log`."""
    quote = reader.connection.rules.quote
    views = [".".join(map(quote, table.key)) for table in namesakes if table.type == "view"]
    if not views:
        return []
    sql = _FREQUENT.format(text=reader.text("query"), view=views[0], is_work=IS_APPLICATION_WORK, limit=limit)
    try:
        return [(text, int(calls)) for text, calls in reader.fetch(sql)]
    except Exception as error:
        if not isinstance(reader.connection.translate(error), SqlError):
            raise
        return []


@contextmanager
def reading_texts() -> Iterator[None]:
    """The view converts the texts of every database before any WHERE applies, and fails whole if one will not."""
    try:
        yield
    except Exception as error:
        if getattr(error, "sqlstate", None) not in _ENCODING_ERRORS:
            raise
        raise CannotLook(
            "pg_stat_statements holds a statement from a database with another encoding, and fails on it."
            " An admin can clear it with pg_stat_statements_reset()."
        ) from None
