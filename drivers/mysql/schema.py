"""Describes a whole database of MySQL or MariaDB, from information_schema."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from dbmcp.plugin import ForeignKey, SqlConnection
from dbmcp.plugin.objects import Action, Description, Impact, ObjectReader, SchemaReader, Unreadable, spelling

from ..ddl import literal, words
from . import catalog
from .algorithms import Algorithms
from .optional import fetch_if_able

_TABLES = """SELECT table_schema, table_name, table_type, engine, table_collation, create_options, table_comment
    FROM information_schema.tables WHERE table_schema {schemas}"""
_VIEWS = """SELECT table_schema, table_name, view_definition, check_option, security_type
    FROM information_schema.views WHERE table_schema {schemas}"""
_PARTITIONS = """
    SELECT table_schema, table_name, partition_ordinal_position, partition_method, partition_expression,
        subpartition_method, subpartition_expression, partition_name, partition_description
    FROM information_schema.partitions WHERE table_schema {schemas} AND partition_name IS NOT NULL"""
_COLUMNS = """
    SELECT table_schema, table_name, ordinal_position, column_name, column_type, is_nullable, column_default, extra,
        generation_expression, collation_name, column_comment
    FROM information_schema.columns WHERE table_schema {schemas}"""
_INDEXES = """
    SELECT table_schema, table_name, index_name, seq_in_index, non_unique, column_name, sub_part, collation, index_type,
        index_comment, {more} FROM information_schema.statistics WHERE table_schema {schemas}"""
_MORE_OF_INDEXES = ("expression, is_visible = 'NO'", "NULL, ignored = 'YES'", "NULL, 0")
_KEYS = """
    SELECT table_schema, table_name, constraint_name, ordinal_position, column_name, referenced_table_schema,
        referenced_table_name, referenced_column_name
    FROM information_schema.key_column_usage WHERE table_schema {schemas} AND referenced_table_name IS NOT NULL"""
_KEY_RULES = """SELECT constraint_schema, table_name, constraint_name, delete_rule, update_rule
    FROM information_schema.referential_constraints WHERE constraint_schema {schemas}"""
_CHECKS = {
    "MariaDB": """SELECT constraint_schema, table_name, constraint_name, check_clause, 'YES'
        FROM information_schema.check_constraints WHERE constraint_schema {schemas}""",
    "MySQL": """SELECT constraint_schema, table_name, constraint_name, check_clause, enforced
        FROM information_schema.check_constraints JOIN information_schema.table_constraints
        USING (constraint_schema, constraint_name) WHERE constraint_type = 'CHECK' AND constraint_schema {schemas}""",
}
_TRIGGERS = """SELECT trigger_schema, trigger_name, event_object_table, action_timing, event_manipulation,
    action_statement FROM information_schema.triggers WHERE trigger_schema {schemas}"""
_ROUTINES = """
    SELECT routine_schema, routine_name, routine_type, dtd_identifier, is_deterministic, sql_data_access,
        security_type, routine_definition, routine_comment
    FROM information_schema.routines WHERE routine_schema {schemas}"""
_PARAMETERS = """
    SELECT specific_schema, specific_name, routine_type, parameter_mode, parameter_name, dtd_identifier
    FROM information_schema.parameters WHERE specific_schema {schemas} AND ordinal_position > 0
    ORDER BY ordinal_position"""
_EVENTS = """SELECT event_schema, event_name, interval_value, interval_field, event_definition, event_comment
    FROM information_schema.events WHERE event_schema {schemas}"""
_MADE_UP = re.compile(r"(?s).*_(ibfk|chk)_\d+|CONSTRAINT_\d+|\d+|functional_index(_\d+)?")
_REWORDED = [
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in (
        (r"\b(tinyint(?!\(1\))|smallint|mediumint|int|bigint|year)\(\d+\)", r"\1"),
        (r"\butf8mb3", "utf8"),
        (r"\bnextval\(`[^`]*`\.", "nextval("),  # A dump names the database that it was made of.
        (r"\b_(utf8|utf8mb4|latin1|ascii)(?=\\?')", ""),  # The character set of the connection that sent it.
    )
]
_SEES_CODE = re.compile(r"GRANT (ALL PRIVILEGES|.*\bTRIGGER\b.*) ON \S+\.\* TO")


class MySQLSchema(SchemaReader):
    shrinks_indexes = True

    def __init__(self, connection: SqlConnection, objects: ObjectReader) -> None:
        self._connection = connection
        self._objects = objects
        self._spell = spelling(connection.rules)
        ((database, self._version),) = catalog.texts(connection, "SELECT database(), version()")
        self._database = database or ""
        self.engine = "MariaDB" if "mariadb" in self._version.lower() else "MySQL"

    def home(self) -> str:
        return self._database

    def blind_spot(self) -> str:
        grants = fetch_if_able(self._connection, "SHOW GRANTS") or ()
        if any(_SEES_CODE.match(catalog.text(line)) for (line,) in grants):
            return ""
        return "The server lists only the triggers and routines on which this login has a right."

    def normal(self, described: Description) -> str:
        text = described.definition or ""
        for pattern, replacement in _REWORDED:
            text = pattern.sub(replacement, text)
        return text

    def describe(self, around: Collection[str] | None = None) -> list[Description]:
        checks = list(self._checks())
        parts = (self._indexes(), self._foreign_keys(), self._triggers(), self._routines(), self._others())
        return [*self._tables(checks), *checks, *(each for part in parts for each in part)]

    def _fetch(self, sql: str, more: str = "") -> list[Sequence[Any]]:
        return catalog.texts(self._connection, sql.format(schemas=catalog.schemas_of(self._database), more=more))

    def _fetch_if_able(self, sql: str, more: str = "") -> list[Sequence[Any]] | None:
        rows = fetch_if_able(self._connection, sql.format(schemas=catalog.schemas_of(self._database), more=more))
        return rows and [[catalog.text(value) for value in row] for row in rows]

    def _local(self, text: str) -> str:
        """Without the database's own name, which a copy does not share."""
        return text.replace(f"`{self._database}`.", "").replace(f'"{self._database}".', "")

    def _listed(self, names: Sequence[str]) -> str:
        return f"({', '.join(map(self._spell, names))})"

    def _tables(self, checks: Sequence[Description]) -> Iterator[Description]:
        columns = defaultdict(list)
        for schema, table, _, *column in sorted(self._fetch(_COLUMNS), key=itemgetter(2)):
            columns[schema, table].append(column)
        views = {(schema, name): rest for schema, name, *rest in self._fetch(_VIEWS)}
        json_columns = {(each.table, each.name) for each in checks if "json_valid(" in (each.definition or "")}
        tables = self._fetch(_TABLES)
        partitions = self._partitions() if any("partitioned" in (row[5] or "") for row in tables) else {}
        for schema, name, kind, engine, collation, options, comment in tables:
            if view := views.get((schema, name)):
                names = [column[0] for column in columns[schema, name]]
                yield Description("view", schema, name, self._view(*view), columns=names)
            elif kind != "SEQUENCE":
                options = (options or "").replace("partitioned", "").strip().upper()
                versioning = kind == "SYSTEM VERSIONED" and "WITH SYSTEM VERSIONING"
                text = words(
                    f"ENGINE={engine} COLLATE={collation}", options, versioning, partitions.get((schema, name))
                )
                yield Description("table", schema, name, text, comment=comment or None)
                for row in columns[schema, name]:
                    described = self._column(schema, name, collation, row)
                    is_json = (name, described.name) in json_columns
                    yield described._replace(data_type="json") if is_json else described

    def _view(self, query: str | None, check: str, security: str) -> str | None:
        if not query:
            return None
        checking = check != "NONE" and f"WITH {check} CHECK OPTION"
        return words(security == "INVOKER" and "SQL SECURITY INVOKER", "AS", self._local(query), checking)

    def _partitions(self) -> dict[tuple[str, str], str]:
        found = {}
        for key, group in groupby(sorted(self._fetch(_PARTITIONS), key=itemgetter(0, 1, 2)), itemgetter(0, 1)):
            rows = list(group)
            method, expression, submethod, subexpression = rows[0][3:7]
            bounds = dict.fromkeys(words(name, bound) for *_, name, bound in rows)
            below = submethod and f"SUBPARTITION BY {submethod} ({subexpression})"
            found[key] = words(f"PARTITION BY {method} ({expression})", below, f"({', '.join(bounds)})")
        return found

    def _column(self, schema: str, table: str, usual_collation: str, row: Sequence[Any]) -> Description:
        name, kind, nullable, default, extra, expression, collation, comment = row
        is_expression = self.engine == "MariaDB" or "DEFAULT_GENERATED" in (extra or "")
        clauses = [kind]
        if nullable == "NO":
            clauses.append("NOT NULL")
        if collation and collation != usual_collation:
            clauses.append(f"COLLATE {collation}")
        if expression:
            clauses.append(f"AS ({expression})")
        if extra := (extra or "").replace("DEFAULT_GENERATED", "").replace(" GENERATED", "").strip():
            clauses.append(extra.upper())
        if default is not None and not (is_expression and default == "NULL"):
            clauses.append(f"DEFAULT {self._local(default) if is_expression else literal(default)}")
        text = " ".join(clauses)
        return Description("column", schema, name, text, table, comment or None, None, kind, nullable != "NO")

    def _indexes(self) -> Iterator[Description]:
        attempts = (self._fetch_if_able(_INDEXES, more) for more in _MORE_OF_INDEXES[self.engine == "MariaDB" :])
        parts = next((rows for rows in attempts if rows is not None), [])
        for (schema, table, name), group in groupby(sorted(parts, key=itemgetter(0, 1, 2, 3)), itemgetter(0, 1, 2)):
            rows = list(group)
            *_, is_plain, first, _, _, method, comment, _, is_hidden = rows[0]
            kind, heading = "index", method not in ("BTREE", "HASH") and method
            if name == "PRIMARY":
                kind, heading = "primary key", "PRIMARY KEY"
            elif not int(is_plain):
                kind, heading = "unique constraint", "UNIQUE"
            text = words(heading, f"({', '.join(map(self._index_part, rows))})", int(is_hidden) and "INVISIBLE")
            columns = [row[5] for row in rows] if kind != "index" and all(row[5] for row in rows) else []
            # One without a name is called after its first column, or after the foreign key that needs it.
            is_made_up = bool(re.sub(r"_\d+\Z", "", name) == first or _MADE_UP.fullmatch(name))
            described = Description(kind, schema, name, text, table, comment or None)
            yield described._replace(columns=columns, has_made_up_name=is_made_up)

    def _index_part(self, row: Sequence[Any]) -> str:
        column, length, order, _, _, expression = row[5:11]
        part = self._spell(column) if column else f"({expression})"
        return words(f"{part}({length})" if length else part, order == "D" and "DESC")

    def _foreign_keys(self) -> Iterator[Description]:
        rules = {tuple(row[:3]): row[3:] for row in self._fetch(_KEY_RULES)}
        for names, group in groupby(sorted(self._fetch(_KEYS), key=itemgetter(0, 1, 2, 3)), itemgetter(0, 1, 2)):
            (schema, table, name), rows = names, list(group)
            key = ForeignKey([row[4] for row in rows], (rows[0][5], rows[0][6]), [row[7] for row in rows])
            target = ".".join(map(self._spell, key.target[key.target[0] == schema :]))
            actions = zip(("DELETE", "UPDATE"), rules.get(names, ()), strict=False)
            text = words(
                f"FOREIGN KEY {self._listed(key.columns)} REFERENCES {target} {self._listed(key.references)}",
                *(f"ON {event} {rule}" for event, rule in actions if rule not in ("RESTRICT", "NO ACTION")),
            )
            described = Description("foreign key", schema, name, text, table, columns=key.columns, refers_to=key)
            yield described._replace(has_made_up_name=bool(_MADE_UP.fullmatch(name)))

    def _checks(self) -> Iterator[Description]:
        for schema, table, name, clause, enforced in self._fetch_if_able(_CHECKS[self.engine]) or ():
            clause = clause.replace("\\'", "'") if self.engine == "MySQL" else clause
            text = words(f"CHECK ({clause})", enforced == "NO" and "NOT ENFORCED")
            yield Description("check", schema, name, text, table, has_made_up_name=bool(_MADE_UP.fullmatch(name)))

    def _triggers(self) -> Iterator[Description]:
        for schema, name, table, timing, event, body in self._fetch(_TRIGGERS):
            yield Description("trigger", schema, name, body and f"{timing} {event} FOR EACH ROW {body}", table)

    def _routines(self) -> Iterator[Description]:
        parameters = defaultdict(list)
        for schema, name, kind, *parameter in self._fetch(_PARAMETERS):
            parameters[schema, name, kind].append(words(*parameter))
        for schema, name, kind, result, is_deterministic, access, security, body, comment in self._fetch(_ROUTINES):
            heading = words(
                f"({', '.join(parameters[schema, name, kind])})",
                result and f"RETURNS {result}",
                is_deterministic == "YES" and "DETERMINISTIC",
                access != "CONTAINS SQL" and access,
                security == "INVOKER" and "SQL SECURITY INVOKER",
            )
            text = f"{heading}\n{body}" if body else None
            described = Description(kind.lower().removesuffix(" body"), schema, name, text, comment=comment or None)
            yield described._replace(arguments=kind) if kind.startswith("PACKAGE") else described

    def _others(self) -> Iterator[Description]:
        for schema, name, every, unit, body, comment in self._fetch_if_able(_EVENTS) or ():
            text = words(every and f"EVERY {every} {unit}", "DO", body)
            yield Description("event", schema, name, text, comment=comment or None)
        for each in self._objects.objects(["sequence"]) if self.engine == "MariaDB" else ():
            try:
                yield Description("sequence", each.schema, each.name, self._objects.definition(each))
            except Unreadable:
                yield Description("sequence", each.schema, each.name, None)

    def foresee(self, actions: Sequence[Action], before: Sequence[Description], seen: Impact) -> Impact:
        return Algorithms(self.engine, self._version, before).impact(actions)
