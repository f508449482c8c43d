"""SQLite's triggers and DDL. It keeps the SQL of each object, and has no routines, sequences or types."""

from collections.abc import Sequence

from dbmcp.plugin import SqlConnection, Table
from dbmcp.plugin.objects import Ddl, ObjectReader, SchemaReader, StoredObject, Unreadable

from . import catalog


class SQLiteObjects(ObjectReader):
    def __init__(self, connection: SqlConnection) -> None:
        self._connection = connection

    def objects(self, kinds: Sequence[str]) -> list[StoredObject]:
        if "trigger" not in kinds:
            return []
        return [
            StoredObject(schema, name, "trigger", sql, (schema, table))
            for schema, name, table, sql in catalog.triggers(self._connection)
        ]

    def schema_reader(self) -> SchemaReader | None:
        from .schema import SQLiteSchema

        return SQLiteSchema(self._connection)

    def definition(self, stored: StoredObject) -> str:
        return str(stored.handle)

    def ddl(self, table: Table) -> Ddl:
        """The index of a constraint has no SQL of its own."""
        objects = catalog.stored_sql(self._connection, table)
        if not (own := [sql for kind, _, sql in objects if kind == table.type]):
            raise Unreadable("It has just been dropped.")
        return Ddl(own, [sql for kind, _, sql in objects if sql and kind != table.type])
