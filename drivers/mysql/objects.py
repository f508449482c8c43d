"""The routines, triggers and DDL of MySQL and MariaDB, and MariaDB's sequences. Neither has types of the user's."""

import re
from collections.abc import Iterator, Sequence

from dbmcp.plugin import SqlConnection, Table
from dbmcp.plugin.objects import Ddl, ObjectReader, SchemaReader, StoredObject

from ..dbapi import query_with
from ..ddl import grant_statements, readable
from . import catalog
from .optional import fetch_if_able

# A package of MariaDB's counts as a procedure, with its heading and its body as two overloads.
_ROUTINES = """
    SELECT routine_schema, routine_name, routine_type, routine_comment FROM information_schema.routines
    WHERE routine_schema {schemas}
"""
_SEQUENCES = """
    SELECT table_schema, table_name, 'SEQUENCE', table_comment FROM information_schema.tables
    WHERE table_schema {schemas} AND table_type = 'SEQUENCE'
"""
_TRIGGERS = """
    SELECT trigger_schema, trigger_name, event_object_table FROM information_schema.triggers
    WHERE trigger_schema {schemas}
"""
_OWN_TRIGGERS = """
    SELECT trigger_name FROM information_schema.triggers WHERE event_object_schema = ? AND event_object_table = ?
    ORDER BY action_order, trigger_name
"""
_NAME = r"""(?:`(?:[^`]|``)*`|"(?:[^"]|"")*"|[^\s`"@.()])+"""
_DEFINER = re.compile(rf"\A(CREATE (?:OR REPLACE )?(?:ALGORITHM=\w+ )?)DEFINER={_NAME}(?:@{_NAME})? ")  # A login.
_NEXT_NUMBER = re.compile(r"(?m)^(\) ENGINE=\w+) AUTO_INCREMENT=\d+")
_SEQUENCE_DEFAULT = re.compile(rf"DEFAULT nextval\(((?:{_NAME}\.)?{_NAME})\)")
_ROUTINE_GRANT = re.compile(rf"GRANT [A-Z, ]+ ON (FUNCTION|PROCEDURE) ({_NAME})\.({_NAME}) TO ")


def _unquoted(name: str) -> str:
    return name[1:-1].replace(name[0] * 2, name[0]) if name[0] in '`"' else name


class MySQLObjects(ObjectReader):
    def __init__(self, connection: SqlConnection) -> None:
        self._connection = connection

    def objects(self, kinds: Sequence[str]) -> list[StoredObject]:
        """The server lists only those on which the login has some right."""
        connection = self._connection
        schemas = catalog.own_schemas(connection)
        wants_routines = "function" in kinds or "procedure" in kinds
        found: list[StoredObject] = []
        if wants_routines:
            found += self._listed(_ROUTINES.format(schemas=schemas))
        if "sequence" in kinds:
            found += self._listed(_SEQUENCES.format(schemas=schemas))
        if wants_routines:
            found += self._granted_besides(found)
        if "trigger" in kinds:
            triggers = catalog.texts(connection, _TRIGGERS.format(schemas=schemas))
            found += [StoredObject(schema, name, "trigger", "TRIGGER", (schema, on)) for schema, name, on in triggers]
        return [each for each in found if each.type in kinds]

    def _listed(self, sql: str) -> Iterator[StoredObject]:
        for schema, name, kind, comment in catalog.texts(self._connection, sql):
            if kind.startswith("PACKAGE"):
                yield StoredObject(schema, name, "procedure", kind, None, kind, comment or None)
            else:
                yield StoredObject(schema, name, kind.lower(), kind, comment=comment or None)

    def _granted_besides(self, found: Sequence[StoredObject]) -> list[StoredObject]:
        listed = {(each.schema, each.name.lower(), each.type) for each in found}
        return [each for each in self._granted() if (each.schema, each.name.lower(), each.type) not in listed]

    def _granted(self) -> list[StoredObject]:
        """MySQL's catalog lacks a routine that is granted to a role alone, though the session may call it."""
        grants = fetch_if_able(self._connection, "SHOW GRANTS") or ()
        granted = {found.groups() for (line,) in grants if (found := _ROUTINE_GRANT.match(catalog.text(line)))}
        database = granted and self._connection.fetch("SELECT database()")[0][0]
        routines = [(_unquoted(schema), _unquoted(name), kind) for kind, schema, name in sorted(granted)]
        return [
            StoredObject(schema, name, kind.lower(), kind)
            for schema, name, kind in routines
            if database in (None, schema)
        ]

    def schema_reader(self) -> SchemaReader | None:
        from .schema import MySQLSchema

        return MySQLSchema(self._connection, self)

    def definition(self, stored: StoredObject) -> str:
        return self._shown(stored.handle, self._quoted(stored.schema, stored.name))

    def _quoted(self, *parts: str) -> str:
        return ".".join(map(self._connection.rules.quote, parts))

    def _shown(self, kind: str, name: str) -> str:
        """Routines and triggers have their sql_mode before their text."""
        rows = fetch_if_able(self._connection, f"SHOW CREATE {kind} {name}")
        text = rows[0][1 if kind in ("TABLE", "SEQUENCE") else 2] if rows else None
        return _DEFINER.sub(r"\1", readable(text and catalog.text(text)))

    def ddl(self, table: Table) -> Ddl:
        connection = self._connection
        create = _NEXT_NUMBER.sub(r"\1", self._shown("TABLE", self._quoted(*table.key)))
        sequences = [
            self._shown("SEQUENCE", name).replace("SEQUENCE", "SEQUENCE IF NOT EXISTS", 1)
            for name in dict.fromkeys(_SEQUENCE_DEFAULT.findall(create))
        ]
        create = create.replace(f"DEFAULT nextval({self._quoted(table.schema)}.", "DEFAULT nextval(")
        triggers = [
            self._shown("TRIGGER", self._quoted(table.schema, name))
            for (name,) in catalog.texts(connection, query_with(_OWN_TRIGGERS, *table.key))
        ]
        rights = grant_statements(catalog.grants(connection, table), self._quoted(table.name), connection.rules.quote)
        return Ddl([*sequences, create], triggers, rights)
