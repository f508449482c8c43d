"""The definitions that the policy follows on DuckDB."""

from collections.abc import Hashable, Sequence

from dbmcp.plugin import SqlConnection
from dbmcp.plugin.lineage import Definitions, Routine, TriggerBody

from ..dbapi import query_with
from ..named import among, by_table
from .catalog import SCHEMAS

_VIEWS = f"{SCHEMAS} SELECT path, view_name, sql FROM duckdb_views() JOIN schemas USING (schema_oid) WHERE NOT internal"
_GENERATED = f"""{SCHEMAS} SELECT path, table_name, column_name, coalesce(generation_expression, column_default)
    FROM duckdb_columns() JOIN schemas USING (schema_oid) WHERE is_generated AND NOT internal"""
_MACROS = "SELECT function_name, macro_definition, schema_name FROM duckdb_functions() WHERE NOT internal"
_TRIGGERS = f"{SCHEMAS} SELECT path, table_name, sql FROM duckdb_triggers() JOIN schemas USING (schema_oid)"
_STAMPS = """SELECT table_name, database_name, schema_name, sql FROM duckdb_tables() WHERE NOT internal
    UNION ALL SELECT view_name, database_name, schema_name, sql FROM duckdb_views() WHERE NOT internal
    UNION ALL SELECT table_name, database_name, schema_name, sql FROM duckdb_triggers()"""


class DuckDBDefinitions:
    def __init__(self, connection: SqlConnection) -> None:
        self._connection = connection

    def definitions(self) -> Definitions:
        fetch = self._connection.fetch
        return Definitions(
            {(schema, name): sql for schema, name, sql in fetch(_VIEWS)},
            by_table(fetch(_GENERATED)),
            [Routine(name, body, [schema]) for name, body, schema in fetch(_MACROS)],
            "query|query_table|json_execute_serialized_sql",
            triggers=[TriggerBody((schema, table), sql) for schema, table, sql in fetch(_TRIGGERS)],
            schema_tables=r"information_schema\.\w+",
        )

    def stamps(self, names: Sequence[str] | None) -> list[Sequence[Hashable]]:
        sql = f"SELECT * FROM ({_STAMPS}) WHERE {among('table_name', names)}"
        return self._connection.fetch(query_with(sql, *names or ()))

    def routine_stamps(self, names: Sequence[str] | None) -> list[Sequence[Hashable]]:
        return self._connection.fetch(_MACROS)
