"""What SQLite can tell of a write, inside the write's own transaction."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from dbmcp.plugin import Column, ForeignKey, SqlConnection, SqlError, Table
from dbmcp.plugin.changes import SOME_TABLE, Changes, Code, LiveRelation, Relations, Tally, Written

from ..dbapi import query_with
from .watching import TableWatch

_QUOTED_OR_COMMENT = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]|--[^\n]*|/\*.*?\*/""", re.DOTALL)
_TRIGGER_HEAD = re.compile(
    r"\b(INSTEAD\s+OF\s+|AFTER\s+)?(INSERT|UPDATE|DELETE)\b.*?\bBEGIN\b", re.IGNORECASE | re.DOTALL
)
_SKIPS_ROW = re.compile(r"\bRAISE\s*\(\s*IGNORE\b", re.IGNORECASE)
_REPLACES = re.compile(r"\bON\s+CONFLICT\s+REPLACE\b", re.IGNORECASE)
_REFERRERS = """
    SELECT m.name, k.id, k."from", k."to", k.on_delete, k.on_update
    FROM {master} m, pragma_foreign_key_list(m.name, ?) k
    WHERE m.type = 'table' AND m.rootpage > 0 AND m.sql LIKE '%references%' AND k."table" = ? COLLATE NOCASE
"""


class SQLiteChanges(Changes, Relations):
    cascades_fire_triggers = True
    drop_deletes_rows = True
    writes_joined_tables = False
    watches_tables = True

    def __init__(self, connection: SqlConnection, run_own: Callable[..., None]) -> None:
        """`run_own` runs the driver's own DDL, past the authorizer."""
        self.connection = connection
        self.run_own = run_own

    def _schemas(self) -> list[str]:
        """In the order in which a name is looked for."""
        return ["temp", *(row[1] for row in self.connection.fetch("PRAGMA database_list") if row[1] != "temp")]

    def _master(self, schema: str) -> str:
        return f"{self.connection.rules.quote(schema)}.sqlite_master"

    def _objects(self, schema: str, table: str) -> list[Sequence[Any]]:
        """A table or a view, and its triggers."""
        sql = (
            f"SELECT type, name, sql FROM {self._master(schema)} WHERE tbl_name = ? COLLATE NOCASE AND type <> 'index'"
        )
        return self.connection.fetch(query_with(sql, table))

    def relation(self, name: Sequence[str]) -> LiveRelation | None:
        objects = {schema: self._objects(schema, name[-1]) for schema in self._schemas()}
        found = [(schema, row) for schema, rows in objects.items() for row in rows if row[0] != "trigger"]
        for schema, (kind, table, sql) in found:
            if len(name) == 1 or schema.lower() == name[-2].lower():
                own = objects[schema] + (objects["temp"] if schema != "temp" else [])
                triggers = _triggers(schema, own)
                is_on_path, definition = schema == found[0][0], _text(sql)
                replaces = bool(_REPLACES.search(definition))
                return LiveRelation(Table(schema, table, kind), is_on_path, triggers, definition, replaces=replaces)
        return None

    def _is_on(self, pragma: str) -> bool:
        return bool(int(self.connection.fetch(f"PRAGMA {pragma}")[0][0]))

    def referrers(self, relation: LiveRelation) -> Sequence[tuple[tuple[str, str], ForeignKey]]:
        if not self._is_on("foreign_keys"):
            return []
        schema, name = target = relation.table.key
        found = []
        rows = self.connection.fetch(query_with(_REFERRERS.format(master=self._master(schema)), schema, name))
        for (table, _), group in groupby(rows, itemgetter(0, 1)):
            pairs = list(group)
            references = [row[3] for row in pairs if row[3]] or self.with_columns(relation).primary_key
            found.append(((schema, table), ForeignKey([row[2] for row in pairs], target, references, *pairs[0][4:])))
        return found

    def routines(self, names: Sequence[str]) -> Mapping[str, Sequence[Code]]:
        return {}

    def with_columns(self, relation: LiveRelation) -> Table:
        schema, name = relation.table.key
        rows = self.connection.fetch(
            query_with("SELECT name, lower(type), pk, hidden FROM pragma_table_xinfo(?, ?)", name, schema)
        )
        columns = [Column(_text(row[0]), _text(row[1]), in_star=int(row[3]) != 1) for row in rows]
        key = [_text(row[0]) for row in sorted(rows, key=lambda row: int(row[2])) if int(row[2])]
        kind = "virtual table" if re.match(r"(?i)create\s+virtual", relation.definition or "") else relation.table.type
        return Table(schema, name, kind, columns=columns, primary_key=key)

    def has_irreversible_tables(self) -> bool:
        return False

    def tallies(self) -> Mapping[tuple[str, str], Tally]:
        return {SOME_TABLE: Tally(updated=int(self.connection.fetch("SELECT total_changes()")[0][0]))}

    def watch(self, tables: Sequence[Written]) -> Callable[[], Mapping[tuple[str, str], Tally]]:
        described = [(self.with_columns(written.relation), written) for written in tables]
        return TableWatch(self.connection, self.run_own, described).stop

    def check_deferred(self) -> None:
        """SQLite checks at the commit alone, and does not mind the rows that broke a key before the transaction."""
        if self._is_on("foreign_keys") and (violations := self._deferred_violations()):
            self.connection.rollback()
            if violations - self._deferred_violations():
                raise SqlError("FOREIGN KEY constraint failed", without_values="FOREIGN KEY constraint failed")

    def _deferred_violations(self) -> Counter[tuple[Any, ...]]:
        wording = "%references%" if self._is_on("defer_foreign_keys") else "%references%deferred%"
        violations = Counter[tuple[Any, ...]]()
        for schema in self._schemas():
            tables = f"SELECT name FROM {self._master(schema)} WHERE type = 'table' AND sql LIKE ?"
            for (table,) in self.connection.fetch(query_with(tables, wording)):
                violations.update((schema, *row) for row in self._violations(schema, _text(table)))
        return violations

    def _violations(self, schema: str, table: str) -> list[Sequence[Any]]:
        try:
            return self.connection.fetch(
                f"PRAGMA {self.connection.rules.quote(schema)}.foreign_key_check({self.connection.rules.quote(table)})"
            )
        except Exception as error:
            if "foreign key mismatch" not in str(error):  # No write can reach a table whose key is declared wrongly.
                raise
            return []


def _text(value: str | bytes) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _trigger(schema: str, name: str, sql: str, may_skip: bool) -> Code:
    """With `may_skip`, one trigger may write a row elsewhere, and another one skip it."""
    head = _TRIGGER_HEAD.search(_QUOTED_OR_COMMENT.sub(lambda found: " " * len(found[0]), sql))
    if not head:
        return Code(f"trigger {name}", None, events=["INSERT", "UPDATE", "DELETE"], diverts=True)
    timing = (head[1] or "BEFORE").split()[0].upper()
    replaces = timing == "INSTEAD"
    diverts = replaces or (may_skip and timing == "BEFORE")
    return Code(f"trigger {name}", sql[head.end() :], [schema], [head[2].upper()], diverts, replaces)


def _triggers(schema: str, objects: Sequence[Sequence[Any]]) -> list[Code]:
    texts = {_text(row[1]): _text(row[2]) for row in objects if row[0] == "trigger"}
    may_skip = any(map(_SKIPS_ROW.search, texts.values()))
    return [_trigger(schema, trigger, text, may_skip) for trigger, text in texts.items()]
