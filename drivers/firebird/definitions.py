"""The statements that create Firebird's objects other than tables. It keeps their bodies, and not their headings."""

from typing import Any

from dbmcp.plugin import SqlConnection
from dbmcp.plugin.objects import Unreadable

from ..dbapi import query_with
from ..ddl import words
from . import catalog

Record = dict[str, Any]

_DATABASE_EVENTS = ("CONNECT", "DISCONNECT", "TRANSACTION START", "TRANSACTION COMMIT", "TRANSACTION ROLLBACK")
_DATABASE_TRIGGER, _DDL_TRIGGER = 8192, 16384
_NO_SOURCE = "The database holds no source for it: it is external, or the source was removed."
# Each text type has a default collation, with the number 0.
_FIELD = """
    SELECT f.*, s.rdb$character_set_name, k.rdb$collation_name FROM rdb$fields f
    LEFT JOIN rdb$character_sets s ON s.rdb$character_set_id = f.rdb$character_set_id
    LEFT JOIN rdb$collations k ON k.rdb$character_set_id = f.rdb$character_set_id
        AND k.rdb$collation_id = nullif(f.rdb$collation_id, 0)
    WHERE f.rdb$field_name = ?
"""
_TYPE_COLUMNS = "field_type field_sub_type character_length field_precision field_scale".split()


class Definitions:
    def __init__(self, connection: SqlConnection) -> None:
        self._connection = connection
        self.quote = connection.rules.quote

    def records(self, sql: str, *values: Any) -> list[Record]:
        """Rows by their columns' names without RDB$. So `SELECT *` serves every version."""
        with self._connection.execute(query_with(sql, *values)) as result:
            names = [column.name.lower().removeprefix("rdb$") for column in result.columns]
            return [dict(zip(names, map(_value, row), strict=True)) for row in result.rows]

    def record(self, sql: str, *values: Any) -> Record:
        if not (found := self.records(sql, *values)):
            raise Unreadable("It has just been dropped.")
        return found[0]

    def field(self, name: str) -> Record:
        """A domain, or the nameless one behind a column or a parameter, with its `type` as SQL writes it."""
        found = self.record(_FIELD, name)
        code, subtype, length, digits, scale = (found[column] for column in _TYPE_COLUMNS)
        kind = catalog.type_name(code, subtype, length or found["field_length"], digits, scale, 0).upper()
        has_charset = found["character_set_name"] and ("CHAR" in kind or "TEXT" in kind)
        if found["dimensions"]:
            sql = "SELECT * FROM rdb$field_dimensions WHERE rdb$field_name = ? ORDER BY rdb$dimension"
            kind += f"[{', '.join('{lower_bound}:{upper_bound}'.format(**each) for each in self.records(sql, name))}]"
        return found | {"type": words(kind, has_charset and f"CHARACTER SET {found['character_set_name']}")}

    def type_of(self, field: Record) -> str:
        return str(field["type"]) if field["field_name"].startswith("RDB$") else self.quote(field["field_name"])

    def domain(self, name: str) -> str:
        field = self.field(name)
        return words(
            f"CREATE DOMAIN {self.quote(name)} AS {field['type']}",
            source(field["default_source"]),
            field["null_flag"] and "NOT NULL",
            source(field["validation_source"]),
            field["collation_name"] and f"COLLATE {field['collation_name']}",
        )

    def sequence(self, name: str) -> str:
        found = self.record("SELECT * FROM rdb$generators WHERE rdb$generator_name = ?", name)
        start, step = found["initial_value"] or 0, found["generator_increment"]
        return f"CREATE SEQUENCE {self.quote(name)} START WITH {start} INCREMENT BY {step}"

    def trigger(self, name: str) -> str:
        found = self.record("SELECT * FROM rdb$triggers WHERE rdb$trigger_name = ?", name)
        kind, table = found["trigger_type"], found["relation_name"]
        if kind & _DDL_TRIGGER:
            when = f"{'AFTER' if kind & 1 else 'BEFORE'} /* DDL statements, which are not decoded here */"
        elif kind & _DATABASE_TRIGGER:
            when = f"ON {_DATABASE_EVENTS[kind - _DATABASE_TRIGGER]}"
        else:
            decoded = catalog.trigger(name, kind, "")
            when = f"{decoded.timing} {' OR '.join(decoded.events)}"
        heading = words(
            f"CREATE TRIGGER {self.quote(name)}",
            table and f"FOR {self.quote(table)}",
            found["trigger_inactive"] and "INACTIVE",
            f"{when} POSITION {found['trigger_sequence']}",
        )
        return f"{heading}\n{_body(found['trigger_source'])}"

    def routine(self, kind: str, name: str) -> str:
        own = f"WHERE rdb${kind}_name = ? AND rdb$package_name IS NULL"
        found = self.record(f"SELECT * FROM rdb${kind}s {own}", name)
        body = _body(found[f"{kind}_source"])
        if kind == "function":
            sql = f"SELECT * FROM rdb$function_arguments {own} ORDER BY rdb$argument_position"
            result, *arguments = [self._parameter(each, each["argument_name"]) for each in self.records(sql, name)]
            returns = words(f"RETURNS {result}", found["deterministic_flag"] and "DETERMINISTIC")
        else:
            every = self.records(f"SELECT * FROM rdb$procedure_parameters {own} ORDER BY rdb$parameter_number", name)
            arguments, results = (
                [self._parameter(each, each["parameter_name"]) for each in every if each["parameter_type"] == direction]
                for direction in (0, 1)
            )
            returns = f"RETURNS ({', '.join(results)})" if results else ""
        heading = words(f"CREATE {kind.upper()} {self.quote(name)}", arguments and f"({', '.join(arguments)})", returns)
        return f"{heading}\nAS\n{body}"

    def _parameter(self, parameter: Record, name: str | None) -> str:
        field = self.field(parameter["field_source"])
        default = parameter["default_source"] or (field["field_name"].startswith("RDB$") and field["default_source"])
        return words(name and self.quote(name), self.type_of(field), parameter["null_flag"] and "NOT NULL", default)

    def package(self, name: str) -> str:
        found = self.record("SELECT * FROM rdb$packages WHERE rdb$package_name = ?", name)
        heading = f"CREATE PACKAGE {self.quote(name)} AS\n{_body(found['package_header_source'])}"
        body = found["package_body_source"]
        return f"{heading};\nCREATE PACKAGE BODY {self.quote(name)} AS\n{body}" if body else heading


def source(text: str | None) -> str:
    """A clause as it was typed, which may end in a comment."""
    return f"{text}\n" if text and "--" in text.rpartition("\n")[2] else text or ""


def _body(text: str | None) -> str:
    if not text:
        raise Unreadable(_NO_SOURCE)
    return text


def _value(value: Any) -> Any:
    """Names are padded with spaces."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    return value.rstrip() if isinstance(value, str) else value
