"""PostgreSQL's routines, sequences, types and triggers."""

from collections.abc import Sequence

from dbmcp.plugin import Table
from dbmcp.plugin.objects import Ddl, ObjectReader, SchemaReader, StoredObject

from . import definitions
from .ddl import table_ddl
from .reader import CatalogReader

_OWNING_TABLE = """
    LEFT JOIN pg_catalog.pg_depend owned ON (owned.classid, owned.objid) = ('pg_catalog.pg_class'::regclass, o.oid)
        AND owned.refclassid = 'pg_catalog.pg_class'::regclass AND owned.deptype IN ('a', 'i')
    LEFT JOIN pg_catalog.pg_class t ON t.oid = owned.refobjid
"""


class PostgreSQLObjects(ObjectReader):
    def __init__(self, reader: CatalogReader) -> None:
        self._reader = reader

    def objects(self, kinds: Sequence[str]) -> list[StoredObject]:
        found = self._routines() if "function" in kinds or "procedure" in kinds else []
        for kind, read in (("sequence", self._sequences), ("type", self._types), ("trigger", self._triggers)):
            found += read() if kind in kinds else []
        return [each for each in found if each.type in kinds]

    def _list(
        self,
        catalog: str,
        joins: str,
        *,
        name: str,
        kind: str,
        where: str,
        table: str = "NULL",
        arguments: str = "NULL",
        granted: str = "true",
    ) -> list[StoredObject]:
        """`joins` leads from the object `o` to its schema `n`. What is part of another object is left out."""
        text, catalog = self._reader.text, f"pg_catalog.{catalog}"
        depends = f"SELECT objid FROM pg_catalog.pg_depend WHERE classid = '{catalog}'::regclass AND deptype"
        rows = self._reader.fetch(f"""
            SELECT {text("nspname")}, {text(name)}, {kind}, o.oid, {text(table)}, {text(arguments)},
                {text("description")}, o.oid NOT IN ({depends} = 'e'), {granted}
            FROM {catalog} o {joins}
            LEFT JOIN pg_catalog.pg_description d ON (classoid, objoid, d.objsubid) = ('{catalog}'::regclass, o.oid, 0)
            WHERE {self._reader.user_schemas} AND nspname !~ '^pg_' AND has_schema_privilege(n.oid, 'USAGE')
                AND {where.format(internal=f"o.oid IN ({depends} = 'i')")}
        """)
        return [
            StoredObject(schema, name, kind, int(oid), (schema, table) if table else None, *rest)
            for schema, name, kind, oid, table, *rest in rows
        ]

    def _routines(self) -> list[StoredObject]:
        return self._list(
            "pg_proc",
            "JOIN pg_catalog.pg_namespace n ON n.oid = pronamespace",
            name="proname",
            kind=f"CASE {self._reader.column('prokind', 'NULL::text')} WHEN 'p' THEN 'procedure' ELSE 'function' END",
            where="NOT {internal}",
            arguments="pg_get_function_identity_arguments(o.oid)",
            granted="has_function_privilege(o.oid, 'EXECUTE')",
        )

    def _sequences(self) -> list[StoredObject]:
        return self._list(
            "pg_class",
            f"JOIN pg_catalog.pg_namespace n ON n.oid = o.relnamespace {_OWNING_TABLE}",
            name="o.relname",
            kind="'sequence'::text",
            where="o.relkind = 'S'",
            table="t.relname",
            granted="t.oid IS NOT NULL OR has_sequence_privilege(o.oid, 'USAGE, SELECT, UPDATE')",
        )

    def _types(self) -> list[StoredObject]:
        """Without arrays and multiranges, and without the row types of tables."""
        return self._list(
            "pg_type",
            "JOIN pg_catalog.pg_namespace n ON n.oid = typnamespace",
            name="typname",
            kind="'type'::text",
            where="typisdefined AND NOT {internal}",
        )

    def _triggers(self) -> list[StoredObject]:
        return self._list(
            "pg_trigger",
            "JOIN pg_catalog.pg_class t ON t.oid = tgrelid JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace",
            name="tgname",
            kind="'trigger'::text",
            where=definitions.IS_OWN_TRIGGER.format("o"),
            table="relname",
        )

    def schema_reader(self) -> SchemaReader | None:
        from .schema import PostgreSQLSchema

        # An engine that only speaks the protocol, or a version before 9.5, lacks the catalogs that it reads.
        is_genuine = self._reader.banner.startswith("PostgreSQL") and self._reader.has("row_security_active")
        return PostgreSQLSchema(self._reader) if is_genuine else None

    def definition(self, stored: StoredObject) -> str:
        read = {
            "sequence": definitions.sequence,
            "type": definitions.data_type,
            "trigger": definitions.trigger,
        }.get(stored.type, definitions.routine)
        return read(self._reader, stored.handle)

    def ddl(self, table: Table) -> Ddl:
        return table_ddl(self._reader, table)
