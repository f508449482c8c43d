"""DuckDB's macros, sequences, types, triggers and DDL. It has no procedures."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from dbmcp.plugin import SqlConnection, Table
from dbmcp.plugin.objects import Ddl, ObjectReader, SchemaReader, StoredObject, Unreadable

from ..ddl import literal, words
from . import catalog

_OF_SCHEMAS = "JOIN duckdb_schemas() s USING (database_name, schema_name) JOIN schemas ON schemas.schema_oid = s.oid"
_MACROS = f"""{catalog.SCHEMAS}
    SELECT path, function_name, function_type, parameters, parameter_types, macro_definition, f.comment
    FROM duckdb_functions() f {_OF_SCHEMAS} WHERE NOT f.internal AND macro_definition IS NOT NULL"""
_OTHERS = {
    "sequence": """SELECT path, sequence_name, sql, NULL, comment
        FROM duckdb_sequences() JOIN schemas USING (schema_oid)""",
    "trigger": """SELECT path, trigger_name, sql, table_name, comment
        FROM duckdb_triggers() JOIN schemas USING (schema_oid)""",
    "type": """SELECT path, type_name, NULL, NULL, comment FROM duckdb_types() JOIN schemas USING (schema_oid)
        WHERE NOT internal""",
}
_NO_DEFAULTS = "-- A parameter may have a default, which DuckDB does not tell.\n"
_NEXTVAL = re.compile(r"nextval\('((?:[^']|'')*)'")


class DuckDBObjects(ObjectReader):
    def __init__(self, connection: SqlConnection) -> None:
        self._connection = connection

    def objects(self, kinds: Sequence[str]) -> list[StoredObject]:
        found = [self._macro(*row) for row in self._connection.fetch(_MACROS)] if "function" in kinds else []
        for kind in _OTHERS.keys() & kinds:
            found += [
                StoredObject(schema, name, kind, sql, (schema, table) if table else None, comment=comment)
                for schema, name, sql, table, comment in self._connection.fetch(f"{catalog.SCHEMAS} {_OTHERS[kind]}")
            ]
        return found

    def _macro(self, schema: str, name: str, kind: str, *rest: Any) -> StoredObject:
        parameters, types, body, comment = rest
        arguments = ", ".join(words(*pair) for pair in zip(parameters, types, strict=True))
        sql = words(f"CREATE MACRO {self._name(schema, name)}({arguments}) AS", kind == "table_macro" and "TABLE", body)
        sql = _NO_DEFAULTS * bool(parameters) + sql
        return StoredObject(schema, name, "function", sql, None, arguments, comment)

    def _name(self, schema: str, name: str) -> str:
        parts = [name] if schema == "main" else [*schema.split("."), name]
        return ".".join(map(self._connection.rules.quote, parts))

    def schema_reader(self) -> SchemaReader | None:
        from .schema import DuckDBSchema

        return DuckDBSchema(self._connection, self)

    def definition(self, stored: StoredObject) -> str:
        if stored.type != "type":
            return str(stored.handle)
        name = self._name(stored.schema, stored.name)
        return f"CREATE TYPE {name} AS {self._connection.fetch(f'SELECT typeof(CAST(NULL AS {name}))')[0][0]}"

    def ddl(self, table: Table) -> Ddl:
        """The stored statement spells out the user's types, so it needs none of them."""
        about = partial(catalog.about, self._connection, table)
        stored = about("sql", "duckdb_views", "view_name") if table.type == "view" else about("sql", "duckdb_tables")
        if not stored:
            raise Unreadable("It has just been dropped.")
        create, name = stored[0][0], self._name(*table.key)
        before = [] if table.schema in ("main", "temp") else [f"CREATE SCHEMA IF NOT EXISTS {name.rpartition('.')[0]}"]
        before += self._sequences_used_by(create)
        additions = self._comments(table, name)
        for function in ("duckdb_indexes", "duckdb_triggers"):
            additions += [sql for (sql,) in about("sql", function)]
        return Ddl([*before, create], additions)

    def _sequences_used_by(self, create: str) -> list[str]:
        used = {each.replace("''", "'").rpartition(".")[2].strip('"').lower() for each in _NEXTVAL.findall(create)}
        if not used:
            return []
        sequences = [each for each in self.objects(["sequence"]) if each.name.lower() in used]
        return [each.handle.replace("SEQUENCE", "SEQUENCE IF NOT EXISTS", 1) for each in sequences]

    def _comments(self, table: Table, name: str) -> list[str]:
        quote = self._connection.rules.quote
        comments = [(f"{table.type.upper()} {name}", table.comment)]
        comments += [(f"COLUMN {name}.{quote(column.name)}", column.comment) for column in table.columns]
        return [f"COMMENT ON {subject} IS {literal(text)}" for subject, text in comments if text]
