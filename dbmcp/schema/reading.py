"""Gets the descriptions of a connection's database."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from dbmcp.catalog.description import Description
from dbmcp.catalog.model import Column, Details, ForeignKey, Table
from dbmcp.engine.abilities import gives
from dbmcp.engine.driver import SqlConnection
from dbmcp.engine.objects import KINDS, ObjectReader, StoredObject, Unreadable
from dbmcp.engine.schemas import SchemaReader
from dbmcp.errors import NotAvailable
from dbmcp.sql.names import spelling
from dbmcp.sql.rules import Rules


class Schema(NamedTuple):
    """A database's descriptions, with what it takes to name and compare them."""

    objects: Sequence[Description]
    home: str
    reader: SchemaReader
    rules: Rules
    blind_spot: str = ""

    def having(self, objects: Sequence[Description]) -> "Schema":
        return self._replace(objects=objects)


def schema_reader(connection: SqlConnection, engine: str) -> SchemaReader:
    """`engine` is its driver's title."""
    objects = connection.object_reader() if gives(connection, SqlConnection.object_reader) else None
    own = objects.schema_reader() if objects else None
    return own or _TableByTable(connection, objects, engine)


def read_schema(connection: SqlConnection, engine: str, around: Collection[str] | None = None) -> Schema:
    """Inside a read."""
    reader = schema_reader(connection, engine)
    return Schema(reader.describe(around), reader.home(), reader, connection.rules, reader.blind_spot())


class _TableByTable(SchemaReader):
    """From what every driver tells: its catalog, each table's details, and each object's definition."""

    def __init__(self, connection: SqlConnection, objects: ObjectReader | None, engine: str) -> None:
        self.engine = f"{engine}, table by table"
        self._connection = connection
        self._objects = objects
        self._spell = spelling(connection.rules)
        self._unlisted = [] if objects else ["routine", "sequence", "type"]

    def home(self) -> str:
        return next(iter(self._connection.info().search_path), "")

    def blind_spot(self) -> str:
        kinds = ", ".join(f"{kind}s" for kind in self._unlisted)
        return f"This engine's driver does not list its {kinds}." if kinds else ""

    def describe(self, around: Collection[str] | None = None) -> list[Description]:
        stored = [each for kind in KINDS for each in self._stored(kind) if each.listed]
        found = [self._object(each) for each in stored]
        with_triggers = {each.table for each in stored if each.type == "trigger"}
        for table in self._connection.tables():
            is_wanted = around is None or table.is_view or table.name.lower() in around
            details = self._connection.details(table) if is_wanted else Details()
            if table.key in with_triggers:
                details.triggers = ()
            found += self._table(table, details)
        return found

    def _stored(self, kind: str) -> list[StoredObject]:
        try:
            return self._objects.objects([kind]) if self._objects else []
        except NotAvailable:
            if kind not in self._unlisted:
                self._unlisted.append(kind)
            return []

    def _object(self, stored: StoredObject) -> Description:
        assert self._objects
        try:
            definition = self._objects.definition(stored)
        except Unreadable:
            definition = None
        table = stored.table[1] if stored.table else ""
        described = Description(stored.type, stored.schema, stored.name, definition, table, stored.comment)
        return described._replace(arguments=stored.arguments, is_granted=stored.is_granted)

    def _table(self, table: Table, details: Details) -> Iterator[Description]:
        if table.is_view:
            columns = [column.name for column in table.columns]
            yield Description(table.type, *table.key, details.definition, comment=table.comment, columns=columns)
        else:
            definition = f"PARTITION BY {details.partition_key}" if details.partition_key else ""
            yield Description(table.type, *table.key, definition, comment=table.comment)
            yield from (self._column(table, column, details) for column in table.columns)
            yield from self._constraints(table, details)
        for index in details.indexes:
            clauses = ["UNIQUE" if index.unique else None, index.method, f"({', '.join(index.columns)})"]
            definition = " ".join(filter(None, clauses)) + (f" WHERE {index.where}" if index.where else "")
            key = index.columns if index.unique and not index.where else ()
            name = index.name or ""
            # A unique one may stand for a constraint, whose name the engine chose.
            yield Description(
                "index", table.schema, name, definition, table.name, columns=key, has_made_up_name=index.unique
            )
        for trigger in details.triggers:
            definition = f"{trigger.timing} {' OR '.join(trigger.events)} {trigger.body}"
            yield Description("trigger", table.schema, trigger.name, definition, table.name)

    def _column(self, table: Table, column: Column, details: Details) -> Description:
        clauses = [column.type + (str(tuple(column.values)) if column.values else "")]
        if not column.nullable:
            clauses.append("NOT NULL")
        if (default := details.defaults.get(column.name)) is not None:
            clauses.append(f"AS ({default})" if column.name in details.generated else f"DEFAULT {default}")
        described = Description("column", table.schema, column.name, " ".join(clauses), table.name, column.comment)
        return described._replace(data_type=column.type, nullable=column.nullable)

    def _constraints(self, table: Table, details: Details) -> Iterator[Description]:
        def unnamed(kind: str, text: str, columns: Sequence[str] = (), key: ForeignKey | None = None) -> Description:
            return Description(kind, table.schema, "", text, table.name, columns=columns, refers_to=key)

        if table.primary_key:
            yield unnamed("primary key", f"PRIMARY KEY {self._listed(table.primary_key)}", table.primary_key)
        for key in table.foreign_keys:
            text = f"FOREIGN KEY {self._listed(key.columns)} REFERENCES {self._spell(key.target[1])}"
            text += f" {self._listed(key.references)} ON DELETE {key.on_delete} ON UPDATE {key.on_update}"
            yield unnamed("foreign key", text, key.columns, key)
        yield from (unnamed("check", f"CHECK ({check})") for check in details.checks)
        yield from (unnamed("exclusion constraint", text) for text in details.exclusions)

    def _listed(self, names: Sequence[str]) -> str:
        return f"({', '.join(map(self._spell, names))})"
