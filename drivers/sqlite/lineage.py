"""The definitions that the policy follows on SQLite, from the SQL that it keeps of each object."""

import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from dbmcp.plugin import SqlConnection, TableKey
from dbmcp.plugin.lineage import Definitions, TriggerBody

from ..dbapi import query_with
from ..named import among, by_table
from .catalog import _TOKEN, _brackets, _fetch

_VIRTUAL = re.compile(r"(?is)\s*create\s+virtual\s")
_SCHEMA_TABLES = r"(main\.)?sqlite_(master|schema)"
_CONTENT = re.compile(r"(?is)content\s*=\s*(\S.*)")


class SQLiteDefinitions:
    def __init__(self, connection: SqlConnection) -> None:
        self._connection = connection

    def stamps(self, names: Sequence[str] | None) -> list[Sequence[Hashable]]:
        names = None if "\ufffd" in "".join(names or ()) else names  # SQL cannot spell the stored name.
        rows: list[Sequence[Any]] = []
        for _, schema, *_ in _fetch(self._connection, "PRAGMA database_list"):
            master = f"{self._connection.rules.quote(schema)}.sqlite_master"
            # A trigger goes under the name of its table, which it keeps in the letter case that was typed.
            sql = f"""SELECT * FROM (
                SELECT name, type, sql FROM {master} WHERE type IN ('table', 'view')
                UNION ALL SELECT t.name, g.type, g.sql FROM {master} g
                JOIN {master} t ON t.name = g.tbl_name COLLATE NOCASE AND t.type IN ('table', 'view')
                WHERE g.type = 'trigger'
            ) WHERE sql IS NOT NULL AND {among("name", names)}"""
            rows += [(*row, schema) for row in _fetch(self._connection, query_with(sql, *names or ()))]
        return rows

    def routine_stamps(self, names: Sequence[str] | None) -> list[Sequence[Hashable]]:
        return []

    def definitions(self) -> Definitions:
        views: dict[TableKey, str | None] = {}
        generated: list[Sequence[Any]] = []
        triggers: list[TriggerBody] = []
        stored: list[Sequence[Any]] = self.stamps(None)
        for name, kind, sql, schema in stored:
            if kind == "view":
                views[schema, name] = sql
            elif kind == "trigger":
                triggers.append(TriggerBody((schema, name), sql))
            elif _VIRTUAL.match(sql):
                views.update(((schema, name), query) for query in self._query_behind(sql))
            elif re.search(r"(?i)\bas\b", sql):
                generated += [(schema, name, *column) for column in _generated(sql)]
        return Definitions(views, by_table(generated), triggers=triggers, schema_tables=_SCHEMA_TABLES)

    def _query_behind(self, sql: str) -> Iterator[str]:
        """A full-text table can show another table's columns, and a vocabulary table their words."""
        quote = self._connection.rules.quote
        module, items, _ = next(_brackets(sql, depth=1), ("", [""], ""))
        if module in ("fts5vocab", "fts4aux"):
            source = quote(_unquoted(items[-2 if module == "fts5vocab" and len(items) > 1 else -1]))
            yield f"SELECT json_array({source}.*) FROM {source}"  # Any of its columns may come of any of those.
        for content in filter(None, map(_CONTENT.fullmatch, items)):
            columns = [quote(_unquoted(_words(item)[0])) for item in items if "=" not in item and _words(item)]
            if source := _unquoted(content[1]):
                yield f"SELECT {', '.join(columns) or '*'} FROM {quote(source)}"


def _words(sql: str) -> list[str]:
    return [token for token in _TOKEN.findall(sql) if not token.startswith(("--", "/*"))]


def _generated(sql: str) -> Iterator[tuple[str, str]]:
    """The name and the expression of each column that has `AS (...)`."""
    for item in next(_brackets(sql, depth=1), ("", [""], ""))[1]:
        for before, parts, _ in _brackets(" ".join(_words(item)), depth=1):
            if before == "as":
                yield _unquoted(_words(item)[0]), ", ".join(parts)


def _unquoted(name: str) -> str:
    quote = name[:1]
    if quote == "[":
        return name[1:-1]
    return name[1:-1].replace(quote * 2, quote) if quote and quote in "'\"`" else name
