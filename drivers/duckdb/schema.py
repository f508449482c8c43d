"""Describes a whole DuckDB database. Its tables and indexes come from their SQL, which the engine words itself."""

import re
from collections.abc import Collection, Iterator, Sequence

from dbmcp.plugin import SqlConnection
from dbmcp.plugin.objects import KINDS, Action, Description, Impact, ObjectReader, SchemaReader, read_create

from . import catalog

_JOIN = "JOIN schemas USING (schema_oid)"
_STORED = f"""{catalog.SCHEMAS}
    SELECT path, table_name, '', rtrim(sql, ';' || chr(10)), comment FROM duckdb_tables() {_JOIN}
    UNION ALL SELECT path, view_name, '', rtrim(sql, ';' || chr(10)), comment FROM duckdb_views() {_JOIN}
        WHERE NOT internal
    UNION ALL SELECT path, index_name, table_name, rtrim(sql, ';' || chr(10)), comment FROM duckdb_indexes() {_JOIN}"""
_COLUMNS = f"""{catalog.SCHEMAS} SELECT path, table_name, column_name, comment FROM duckdb_columns() {_JOIN}
    WHERE NOT internal AND (comment IS NOT NULL OR table_oid IN (SELECT view_oid FROM duckdb_views()))
    ORDER BY column_index"""
_NEXT_VALUE = re.compile(r" START -?\d+")  # Its statement has the next value, so that an export goes on from there.


class DuckDBSchema(SchemaReader):
    engine = "DuckDB"

    def __init__(self, connection: SqlConnection, objects: ObjectReader) -> None:
        self._connection = connection
        self._objects = objects

    def home(self) -> str:
        return "main"

    def describe(self, around: Collection[str] | None = None) -> list[Description]:
        schemas = self._connection.fetch(f"{catalog.SCHEMAS} SELECT path FROM schemas WHERE path <> 'temp'")
        found = [*(Description("schema", name, name) for (name,) in schemas), *self._stored(), *self._others()]
        return [each for each in found if around is not None or each.schema != "temp"]

    def _stored(self) -> Iterator[Description]:
        comments: dict[tuple[str, str], dict[str, str | None]] = {}
        for schema, table, column, comment in self._connection.fetch(_COLUMNS):
            comments.setdefault((schema, table), {})[column] = comment
        for schema, name, table, sql, comment in self._connection.fetch(_STORED):
            own, *parts = read_create(sql, self._connection.rules)
            columns = comments.get((schema, name), {})
            own = own._replace(schema=schema, name=name, table=table, comment=comment)
            yield own._replace(columns=list(columns)) if own.type == "view" else own
            for part in parts:
                key = part.refers_to and part.refers_to._replace(target=(schema, part.refers_to.target[1]))
                note = columns.get(part.name) if part.type == "column" else None
                yield part._replace(schema=schema, refers_to=key, comment=note)

    def _others(self) -> Iterator[Description]:
        for each in self._objects.objects(KINDS):
            text = self._objects.definition(each)
            if each.type == "sequence":
                text = _NEXT_VALUE.sub("", text)
            table = each.table[1] if each.table else ""
            yield Description(each.type, each.schema, each.name, text, table, each.comment, arguments=each.arguments)

    def foresee(self, actions: Sequence[Action], before: Sequence[Description], seen: Impact) -> Impact:
        """It has no locks on tables, and stores each column by itself. Other processes cannot open the file at all."""
        retyped = [each.subject for each in actions if each.verb == "alter" and each.says("type")]
        return Impact(rewrites=list(dict.fromkeys((column.schema, column.table) for column in retyped)))
