"""Firebird's routines, sequences, domains and triggers."""

from collections.abc import Sequence

from dbmcp.plugin import SqlConnection, Table
from dbmcp.plugin.objects import Ddl, ObjectReader, SchemaReader, StoredObject

from . import catalog
from .ddl import table_ddl
from .definitions import Definitions

_OWN = "coalesce(rdb$system_flag, 0) = 0"
_ROUTINES = f"""
    SELECT trim(trailing from rdb${{0}}_name), NULL, rdb$description, trim(trailing from rdb$package_name)
    FROM rdb${{0}}s WHERE {_OWN}
"""
_LISTS = {
    "function": _ROUTINES.format("function"),
    "procedure": _ROUTINES.format("procedure"),
    "sequence": f"""
        SELECT trim(trailing from rdb$generator_name), NULL, rdb$description, NULL FROM rdb$generators WHERE {_OWN}
    """,
    "type": f"""
        SELECT trim(trailing from rdb$field_name), NULL, rdb$description, NULL FROM rdb$fields
        WHERE {_OWN} AND rdb$field_name NOT STARTING WITH 'RDB$'
    """,
    "trigger": f"""
        SELECT trim(trailing from rdb$trigger_name), trim(trailing from rdb$relation_name), rdb$description, NULL
        FROM rdb$triggers WHERE {_OWN}
    """,
}


class FirebirdObjects(ObjectReader):
    def __init__(self, connection: SqlConnection) -> None:
        self._connection = connection

    def objects(self, kinds: Sequence[str]) -> list[StoredObject]:
        """A routine's package stands for its schema, as that is how SQL names it."""
        return [
            StoredObject(package or "", name, kind, None, ("", table) if table else None, None, catalog.text(comment))
            for kind in kinds
            for name, table, comment, package in self._connection.fetch(_LISTS[kind])
        ]

    def schema_reader(self) -> SchemaReader | None:
        from .schema import FirebirdSchema

        return FirebirdSchema(self._connection, self)

    def definition(self, stored: StoredObject) -> str:
        writer = Definitions(self._connection)
        if stored.schema:
            return writer.package(stored.schema)
        if stored.type in ("function", "procedure"):
            return writer.routine(stored.type, stored.name)
        return {"sequence": writer.sequence, "type": writer.domain, "trigger": writer.trigger}[stored.type](stored.name)

    def ddl(self, table: Table) -> Ddl:
        return table_ddl(self._connection, table)
