"""SQL Server's routines, sequences, types and triggers. Written from Microsoft's manuals, and not run on a server."""

from collections.abc import Sequence

from dbmcp.plugin import SqlConnection, Table
from dbmcp.plugin.objects import Ddl, ObjectReader, StoredObject, Unreadable

from ..ddl import bracketed, words
from . import catalog, ddl
from .modules import module

_TYPES = {
    "function": "'FN', 'IF', 'TF', 'FS', 'FT', 'AF'",
    "procedure": "'P', 'PC'",
    "sequence": "'SO'",
    "trigger": "'TR', 'TA'",
}
_OBJECTS = """
    SELECT SCHEMA_NAME(o.schema_id), o.name, o.object_id, OBJECT_NAME(NULLIF(o.parent_object_id, 0)),
        CAST(p.value AS nvarchar(4000))
    FROM sys.objects o LEFT JOIN sys.extended_properties p
        ON p.class = 1 AND p.name = 'MS_Description' AND p.major_id = o.object_id AND p.minor_id = 0
    WHERE o.is_ms_shipped = 0 AND o.type IN ({types})
"""
_OWN_TYPES = "SELECT SCHEMA_NAME(schema_id), name, user_type_id, NULL, NULL FROM sys.types WHERE is_user_defined = 1"
_SEQUENCE = """
    SELECT TYPE_NAME(system_type_id), precision, CAST(start_value AS nvarchar(50)), CAST(increment AS nvarchar(50)),
        CAST(minimum_value AS nvarchar(50)), CAST(maximum_value AS nvarchar(50)), is_cycling
    FROM sys.sequences WHERE object_id = {id}
"""
_TYPE = """
    SELECT m.type_table_object_id, t.is_assembly_type, t.is_nullable,
        TYPE_NAME(t.system_type_id), t.max_length, t.precision, t.scale
    FROM sys.types t LEFT JOIN sys.table_types m ON m.user_type_id = t.user_type_id WHERE t.user_type_id = {id}
"""


class SQLServerObjects(ObjectReader):
    def __init__(self, connection: SqlConnection) -> None:
        self._connection = connection

    def objects(self, kinds: Sequence[str]) -> list[StoredObject]:
        """The server lists only those on which the login has some right."""
        return [
            StoredObject(schema, name, kind, int(number), (schema, table) if table else None, comment=comment)
            for kind in kinds
            for schema, name, number, table, comment in self._connection.fetch(
                _OWN_TYPES if kind == "type" else _OBJECTS.format(types=_TYPES[kind])
            )
        ]

    def definition(self, stored: StoredObject) -> str:
        name = ".".join(map(self._connection.rules.quote, (stored.schema, stored.name)))
        if stored.type not in ("sequence", "type"):
            return module(self._connection, stored.handle)
        if not (
            rows := self._connection.fetch((_TYPE if stored.type == "type" else _SEQUENCE).format(id=stored.handle))
        ):
            raise Unreadable
        if stored.type == "sequence":
            kind, digits, start, step, lowest, highest, cycles = rows[0]
            return words(
                f"CREATE SEQUENCE {name} AS {catalog.column_type(kind, 0, digits, 0)}",
                f"START WITH {start} INCREMENT BY {step} MINVALUE {lowest} MAXVALUE {highest}",
                cycles and "CYCLE",
            )
        table, is_compiled, nullable, *kind = rows[0]
        if is_compiled:
            raise Unreadable("It is compiled into an assembly.")
        if table:
            return f"CREATE TYPE {name} AS TABLE {bracketed(ddl.columns(self._connection, int(table)))}"
        return words(f"CREATE TYPE {name} FROM {catalog.column_type(*kind)}", not nullable and "NOT NULL")

    def ddl(self, table: Table) -> Ddl:
        return ddl.table_ddl(self._connection, table)
