"""Oracle's routines, sequences, types, triggers and DDL. Written from Oracle's manuals, and not run on a server."""

from collections.abc import Sequence

from dbmcp.plugin import SqlConnection, SqlError, Table
from dbmcp.plugin.objects import Ddl, ObjectReader, StoredObject, Unreadable

from ..dbapi import query_with
from ..ddl import grant_statements, literal, readable, words
from . import catalog

# A package counts as a procedure.
_KINDS = {
    "FUNCTION": "function",
    "PROCEDURE": "procedure",
    "PACKAGE": "procedure",
    "SEQUENCE": "sequence",
    "TYPE": "type",
    "TRIGGER": "trigger",
}
_OBJECTS = f"""
    SELECT o.owner, o.object_name, o.object_type, t.table_owner, t.table_name
    FROM all_objects o LEFT JOIN all_triggers t
        ON o.object_type = 'TRIGGER' AND t.owner = o.owner AND t.trigger_name = o.object_name
    WHERE o.owner {catalog.USERS} AND o.generated = 'N' AND o.subobject_name IS NULL
        AND o.object_name NOT LIKE 'BIN$%' AND o.object_type IN ({{types}})
"""
_SOURCE = "SELECT text FROM all_source WHERE owner = ? AND name = ? AND type = ? ORDER BY line"
_SEQUENCE = """
    SELECT to_char(increment_by), to_char(min_value), to_char(max_value), cache_size, cycle_flag
    FROM all_sequences WHERE sequence_owner = ? AND sequence_name = ?
"""
_GET_DDL = "SELECT sys.dbms_metadata.get_ddl(?, ?, ?) FROM sys.dual"
# The table's own statement creates the indexes of its constraints.
_INDEXES = """
    SELECT i.owner, i.index_name FROM all_indexes i
    WHERE i.table_owner = ? AND i.table_name = ? AND i.generated = 'N' AND i.index_type <> 'LOB' AND NOT EXISTS (
        SELECT 1 FROM all_constraints k
        WHERE k.owner = i.table_owner AND k.table_name = i.table_name AND k.index_name = i.index_name
    )
    ORDER BY 2
"""
_NOT_FOUND = "ORA-31603"  # Also for another user's object, without SELECT_CATALOG_ROLE.


class OracleObjects(ObjectReader):
    def __init__(self, connection: SqlConnection) -> None:
        self._connection = connection

    def objects(self, kinds: Sequence[str]) -> list[StoredObject]:
        types = ", ".join(literal(own) for own, kind in _KINDS.items() if kind in kinds)
        return [
            StoredObject(schema, name, _KINDS[own], own, (owner, table) if table else None)
            for schema, name, own, owner, table in self._connection.fetch(_OBJECTS.format(types=types))
        ]

    def definition(self, stored: StoredObject) -> str:
        if stored.type == "sequence":
            return self._sequence(stored)
        parts = [stored.handle, *([f"{stored.handle} BODY"] if stored.handle in ("PACKAGE", "TYPE") else [])]
        heading, *bodies = (self._source(stored, part) for part in parts)
        text = "\n/\n".join(f"CREATE OR REPLACE {part}" for part in (readable(heading), *bodies) if part)
        if stored.handle == "PACKAGE" and not any(bodies):
            return f"-- The package has no body, or this login may not read it.\n{text}"
        return text

    def _source(self, stored: StoredObject, part: str) -> str:
        lines = self._connection.fetch(query_with(_SOURCE, stored.schema, stored.name, part))
        return "".join(line or "" for (line,) in lines).strip()

    def _sequence(self, stored: StoredObject) -> str:
        if not (rows := self._connection.fetch(query_with(_SEQUENCE, stored.schema, stored.name))):
            raise Unreadable
        step, lowest, highest, cache, cycles = rows[0]
        return words(
            f"CREATE SEQUENCE {self._quoted(stored.schema, stored.name)}",
            f"INCREMENT BY {step} MINVALUE {lowest} MAXVALUE {highest}",
            f"CACHE {cache}" if cache else "NOCACHE",
            cycles == "Y" and "CYCLE",
        )

    def _quoted(self, *parts: str) -> str:
        return ".".join(map(self._connection.rules.quote, parts))

    def _metadata(self, kind: str, schema: str, name: str) -> str:
        """With the storage clauses, as leaving them out is a setting of the session."""
        try:
            return readable(self._connection.fetch(query_with(_GET_DDL, kind, name, schema))[0][0]).strip()
        except Exception as error:
            if isinstance(self._connection.translate(error), SqlError) and _NOT_FOUND in str(error):
                raise Unreadable("Oracle shows the DDL only to the owner, or with SELECT_CATALOG_ROLE.") from None
            raise

    def ddl(self, table: Table) -> Ddl:
        connection, name = self._connection, self._quoted(*table.key)
        create = self._metadata(table.type.upper().replace(" ", "_"), *table.key)
        comments = [(f"{'MATERIALIZED VIEW' if table.type.startswith('mat') else 'TABLE'} {name}", table.comment)]
        comments += [(f"COLUMN {name}.{self._quoted(column.name)}", column.comment) for column in table.columns]
        additions = [
            *(self._metadata("INDEX", *index) for index in connection.fetch(query_with(_INDEXES, *table.key))),
            *(f"COMMENT ON {subject} IS {literal(text)}" for subject, text in comments if text),
        ]
        return Ddl([create], additions, grant_statements(catalog.grants(connection, table), name, self._quoted))
