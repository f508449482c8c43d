"""Objects and DDL on any dialect: from SQLAlchemy's reflection, and routines and triggers from information_schema."""

import re
from collections.abc import Sequence
from typing import Any

import sqlalchemy
from sqlalchemy import Connection
from sqlalchemy.exc import CompileError, DBAPIError, NoSuchTableError
from sqlalchemy.sql.ddl import ExecutableDDLElement

from dbmcp.plugin import NotAvailable, Rules, Table
from dbmcp.plugin.objects import Ddl, ObjectReader, StoredObject, Unreadable

from ..ddl import literal, readable, words
from . import catalog
from .reflection import optional

_NEXTVAL = re.compile(r"nextval\('((?:[^']|'')+)'")


class GenericObjects(ObjectReader):
    def __init__(self, connection: Connection, rules: Rules) -> None:
        self._connection = connection
        self._rules = rules
        self._inspector = sqlalchemy.inspect(connection)

    def objects(self, kinds: Sequence[str]) -> list[StoredObject]:
        """Raises if the dialect tells of none of the kinds, as an empty list would say that there are none."""
        readers = {"sequence": self._sequences, "type": self._enums, "trigger": self._triggers}
        lists = [read() for read in dict.fromkeys(readers.get(kind, self._routines) for kind in kinds)]
        if all(each is None for each in lists):
            raise NotAvailable(f"This dialect does not list its {kinds[0]}s.", "Query the engine's own catalog.")
        return [each for own in lists for each in own or () if each.type in kinds and self._is_users(each.schema)]

    def _is_users(self, schema: str) -> bool:
        return not re.fullmatch(self._rules.system_tables, f"{schema.lower()}.-")

    def _standard(self, view: str) -> list[dict[str, Any]] | None:
        try:
            result = self._connection.exec_driver_sql(f"SELECT * FROM information_schema.{view}")
            return [{key.lower(): value for key, value in row.items()} for row in result.mappings()]
        except DBAPIError as error:
            catalog.recover(self._connection, error)
            return None

    def _routines(self) -> list[StoredObject] | None:
        """The standard gives a routine's body, and not its heading."""
        if (rows := self._standard("routines")) is None:
            return None
        return [
            StoredObject(
                row.get("routine_schema") or "",
                row["routine_name"],
                "procedure" if row.get("routine_type") == "PROCEDURE" else "function",
                row.get("routine_definition"),
                arguments=row.get("specific_name"),
            )
            for row in rows
        ]

    def _triggers(self) -> list[StoredObject] | None:
        """The view has a row for each event of a trigger."""
        if (rows := self._standard("triggers")) is None:
            return None
        grouped: dict[tuple[str, str, str], list[dict[str, Any]]] = {}
        for row in rows:
            key = row["event_object_schema"], row["trigger_name"], row["event_object_table"]
            grouped.setdefault(key, []).append(row)
        return [
            StoredObject(schema, name, "trigger", self._trigger(own), (schema, table))
            for (schema, name, table), own in grouped.items()
        ]

    def _trigger(self, rows: Sequence[dict[str, Any]]) -> str:
        first, quote = rows[0], self._rules.quote
        return words(
            f"CREATE TRIGGER {quote(first['trigger_name'])} {first.get('action_timing')}",
            " OR ".join(row["event_manipulation"] for row in rows),
            f"ON {quote(first['event_object_table'])} FOR EACH {first.get('action_orientation') or 'ROW'}",
            first.get("action_condition") and f"WHEN ({first['action_condition']})",
            first["action_statement"],
        )

    def _sequences(self) -> list[StoredObject] | None:
        inspector, dialect = self._inspector, self._inspector.dialect
        names = optional(
            lambda: [
                (catalog.stored(dialect, schema), catalog.stored(dialect, name))
                for schema in filter(self._is_users, inspector.get_schema_names())
                for name in inspector.get_sequence_names(schema)
            ]
        )
        if not names:
            return None if names is None else []
        rows = {(row["sequence_schema"], row["sequence_name"]): row for row in self._standard("sequences") or ()}
        return [StoredObject(*key, "sequence", self._sequence(key[1], rows.get(key))) for key in names]

    def _sequence(self, name: str, row: dict[str, Any] | None) -> str | None:
        options = {"START WITH": "start_value", "INCREMENT BY": "increment", "MAXVALUE": "maximum_value"}
        if not row:
            return None
        stated = [f"{option} {row[key]}" for option, key in options.items() if row.get(key) is not None]
        return words("CREATE SEQUENCE", self._rules.quote(name), *stated, row.get("cycle_option") == "YES" and "CYCLE")

    def _enums(self) -> list[StoredObject] | None:
        if not (get_enums := getattr(self._inspector, "get_enums", None)):
            return None
        create = "CREATE TYPE {} AS ENUM ({})".format
        return [
            StoredObject(
                each["schema"],
                each["name"],
                "type",
                create(self._rules.quote(each["name"]), ", ".join(map(literal, each["labels"]))),
            )
            for each in get_enums("*")
        ]

    def definition(self, stored: StoredObject) -> str:
        if not stored.handle:
            raise Unreadable("The dialect does not give the definition, or this login may not read it.")
        return str(stored.handle)

    def ddl(self, table: Table) -> Ddl:
        """What SQLAlchemy would send to create the table that it reflects."""
        dialect = self._inspector.dialect
        schema, name = (catalog.reflected(dialect, part) or None for part in table.key)
        schema = None if schema == self._inspector.default_schema_name else schema
        assert name
        if table.type.endswith("view"):
            return self._view_ddl(table, schema, name)
        return self._table_ddl(schema, name)

    def _view_ddl(self, table: Table, schema: str | None, name: str) -> Ddl:
        text = readable(optional(lambda: self._inspector.get_view_definition(name, schema))).strip()
        if re.match(r"(?i)create\b", text):
            return Ddl([text])
        quoted = ".".join(map(self._rules.quote, table.key if schema else [table.name]))
        return Ddl([f"CREATE {table.type.upper()} {quoted} AS\n{text}"])

    def _table_ddl(self, schema: str | None, name: str) -> Ddl:
        dialect = self._inspector.dialect
        statements: list[str] = []

        def note(element: ExecutableDDLElement, *_: Any, **__: Any) -> None:
            statements.append(str(element.compile(dialect=dialect)).strip())

        try:
            reflected = sqlalchemy.Table(name, sqlalchemy.MetaData(), schema=schema, autoload_with=self._connection)
            reflected.create(sqlalchemy.engine.mock.MockConnection(dialect, note))
        except (CompileError, NotImplementedError, NoSuchTableError):
            raise Unreadable("SQLAlchemy cannot write this table's DDL for this dialect.") from None
        if dialect.paramstyle.endswith("format"):  # The text was meant to pass the library's formatting.
            statements = [statement.replace("%%", "%") for statement in statements]
        count = 1 + next(place for place, each in enumerate(statements) if re.match(r"CREATE (\w+ )*?TABLE", each))
        sequences = [f"CREATE SEQUENCE IF NOT EXISTS {each}" for each in _NEXTVAL.findall(statements[count - 1])]
        return Ddl([*sequences, *statements[:count]], sorted(statements[count:]))  # Indexes come in no fixed order.
