"""ClickHouse's stored SQL: the objects to show, and the definitions that a policy follows."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from dbmcp.plugin import SqlConnection, Table, TableKey
from dbmcp.plugin.lineage import Definitions, Routine
from dbmcp.plugin.objects import Ddl, ObjectReader, StoredObject, Unreadable

from ..dbapi import query_with
from .catalog import OF_USERS

_FUNCTIONS = "SELECT name, create_query FROM system.functions WHERE origin = 'SQLUserDefined'"
_VIEWS = f"SELECT database, name, as_select FROM system.tables WHERE {OF_USERS} AND endsWith(engine, 'View')"
# Even a DEFAULT can be computed from other columns.
_EXPRESSIONS = f"""SELECT database, table, name, default_expression FROM system.columns
    WHERE {OF_USERS} AND default_expression != ''"""
_STAMPS = f"SELECT name, database, cityHash64(create_table_query) FROM system.tables WHERE {OF_USERS}"


class StoredSql(ObjectReader):
    def __init__(self, connection: SqlConnection) -> None:
        self._connection = connection

    def objects(self, kinds: Sequence[str]) -> list[StoredObject]:
        """A function belongs to no database, so it is listed under the current one."""
        if "function" not in kinds:
            return []
        schema = self._connection.info().database
        return [StoredObject(schema, name, "function", sql) for name, sql in self._connection.fetch(_FUNCTIONS)]

    def definition(self, stored: StoredObject) -> str:
        return str(stored.handle)

    def ddl(self, table: Table) -> Ddl:
        sql = "SELECT create_table_query FROM system.tables WHERE database = ? AND name = ?"
        statements = [statement for (statement,) in self._connection.fetch(query_with(sql, *table.key)) if statement]
        if not statements:
            raise Unreadable
        return Ddl(statements)

    def definitions(self) -> Definitions:
        fetch = self._connection.fetch
        generated: dict[TableKey, dict[str, str | None]] = defaultdict(dict)
        for schema, table, column, expression in fetch(_EXPRESSIONS):
            generated[schema, table][column] = expression
        return Definitions(
            views={(schema, name): query for schema, name, query in fetch(_VIEWS)},
            generated=dict(generated),
            routines=[Routine(name, sql.partition("->")[2]) for name, sql in fetch(_FUNCTIONS)],
            query_functions=self._connection.rules.catalog_functions,
        )

    def stamps(self, names: Sequence[str] | None) -> list[Sequence[Hashable]]:
        return self._connection.fetch(_STAMPS if names is None else query_with(f"{_STAMPS} AND has(?, name)", names))

    def routine_stamps(self, names: Sequence[str] | None) -> list[Sequence[Hashable]]:
        return self._connection.fetch(_FUNCTIONS)
