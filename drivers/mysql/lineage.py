"""The definitions that the policy follows on MySQL and MariaDB. A view's text takes the privilege SHOW VIEW."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cache, partial
from operator import itemgetter
from typing import Any, NamedTuple

from dbmcp.plugin import Column, SqlConnection, Table, TableKey
from dbmcp.plugin.lineage import Definitions, Routine, TriggerBody

from ..dbapi import query_with
from ..named import among, by_table
from .catalog import DATABASE, USER_SCHEMAS, schemas_of, text
from .optional import fetch_if_able

_VIEWS = """
    SELECT table_name, table_schema, view_definition FROM information_schema.views
    WHERE table_schema {schemas} AND {names}
"""
_COLUMNS = """
    SELECT table_name, table_schema, ordinal_position, column_name, {expression} FROM information_schema.columns
    WHERE table_schema {schemas} AND {names}
"""
_GENERATED = "extra LIKE '%GENERATED%' AND extra NOT LIKE '%DEFAULT_GENERATED%'"
_ROUTINES = "SELECT routine_name, routine_schema, routine_definition FROM information_schema.routines WHERE {names}"
_PARAMETERS = """
    SELECT specific_name, specific_schema, parameter_name FROM information_schema.parameters
    WHERE specific_schema {schemas} AND ordinal_position > 0 ORDER BY ordinal_position
"""
_TRIGGERS = """
    SELECT event_object_table, event_object_schema, action_statement FROM information_schema.triggers
    WHERE event_object_schema {schemas} AND {names}
"""
_EVENTS = "SELECT event_schema, event_definition FROM information_schema.events WHERE event_schema {schemas}"
_FOREIGN_KEYS = """
    SELECT table_name, table_schema, column_name, referenced_table_schema, referenced_table_name, referenced_column_name
    FROM information_schema.key_column_usage
    WHERE table_schema {schemas} AND referenced_table_name IS NOT NULL AND {names}
"""
_KIND = "SELECT table_type FROM information_schema.tables WHERE table_schema {schemas} AND {names}"
# The server writes each table of a view with its database, and a comma between two as a join.
_TABLE_READ = re.compile(r"(?:from|join) \(*`([^`]+)`\.`([^`]+)`(?!\.)")
_SCHEMA_TABLES = r"information_schema\.(schemata|tables|columns|statistics|key_column_usage|\w+_constraints)"


class _Outside(NamedTuple):
    """A table or a view of another database."""

    key: TableKey
    is_view: bool
    sql: str | None
    columns: tuple[tuple[Any, ...], ...]


class MySQLDefinitions:
    def __init__(self, connection: SqlConnection) -> None:
        self._connection = connection
        self._database = text(connection.fetch(DATABASE)[0][0])
        self._fetch = cache(self._fetched)  # The stamps and the definitions are the same rows, and slow to list.

    def _rows(
        self, sql: str, column: str, names: Sequence[str] | None, schema: str | None = None, **parts: str
    ) -> list[Sequence[Any]] | None:
        """Of the catalog's databases, or else of `schema`."""
        schemas = f"= ? AND table_schema {USER_SCHEMAS}" if schema else schemas_of(self._database)
        values = [*filter(None, [schema]), *(names or ())]
        return self._fetch(sql.format(schemas=schemas, names=among(column, names), **parts), *values)

    def _fetched(self, sql: str, *values: str) -> list[Sequence[Any]] | None:
        rows = fetch_if_able(self._connection, query_with(sql, *values))
        return None if rows is None else [list(map(text, row)) for row in rows]

    def _columns(self, names: Sequence[str] | None, schema: str | None = None) -> list[Sequence[Any]]:
        """With the expression of each generated one, which is empty where the server does not tell it."""
        for told in ("coalesce(generation_expression, '')", "''"):
            rows = self._rows(
                _COLUMNS, "table_name", names, schema, expression=f"CASE WHEN {_GENERATED} THEN {told} END"
            )
            if rows is not None:
                return rows
        return []

    def _outside(self, sql: str | None) -> list[_Outside]:
        """What a view reads in other databases, at any depth, as far as the login is shown it."""
        found: dict[TableKey, _Outside | None] = {}
        pending = _TABLE_READ.findall(sql or "") if self._database else []
        for schema, name in pending:
            if schema != self._database and (schema, name) not in found:
                found[schema, name] = each = self._described(schema, name)
                pending += _TABLE_READ.findall(each.sql or "") if each else []
        return list(filter(None, found.values()))

    def _described(self, schema: str, name: str) -> _Outside | None:
        kinds = self._rows(_KIND, "table_name", [name], schema) or []
        if len(kinds) != 1:
            return None
        is_view = "VIEW" in kinds[0][0]
        views = self._rows(_VIEWS, "table_name", [name], schema) if is_view else None
        columns = sorted(map(tuple, self._columns([name], schema)), key=itemgetter(2))
        return _Outside((schema, name), is_view, views[0][2] if views else None, tuple(columns))

    def definitions(self) -> Definitions:
        listed, own_columns, routines, triggers, events = self._connection.together(
            partial(self._rows, _VIEWS, "", None),
            partial(self._columns, None),
            self._routines,
            self._triggers,
            partial(self._rows, _EVENTS, "", None),
        )
        views = {(schema, name): sql for name, schema, sql in listed or ()}
        outside = {each for sql in views.values() for each in self._outside(sql)}
        columns = [*own_columns, *(row for each in outside for row in each.columns)]
        generated = _generated(columns)
        return Definitions(
            views | {each.key: each.sql for each in outside if each.is_view},
            by_table(generated),
            routines,
            triggers=triggers,
            jobs=[Routine("", sql, [schema]) for schema, sql in events or ()],
            unlisted_calls="quoted",
            outside=list(map(_as_table, outside)),
            schema_tables=_SCHEMA_TABLES,
        )

    def _triggers(self) -> list[TriggerBody]:
        rows = self._rows(_TRIGGERS, "", None) or ()
        return [TriggerBody((schema, table), sql) for table, schema, sql in rows]

    def _routines(self) -> list[Routine]:
        listed, routines = self._connection.together(
            partial(self._rows, _PARAMETERS, "", None), partial(self._rows, _ROUTINES, "", None)
        )
        parameters = defaultdict(list)
        for name, schema, parameter in listed or ():
            parameters[schema, name].append(parameter)
        return [Routine(name, body, [schema], parameters[schema, name]) for name, schema, body in routines or ()]

    def stamps(self, names: Sequence[str] | None) -> list[Sequence[Hashable]]:
        """No counter or time stamp of the server's follows every ALTER, so the definitions themselves are compared."""
        views, *others = self._connection.together(
            partial(self._rows, _VIEWS, "table_name", names),
            partial(self._columns, names),
            partial(self._rows, _TRIGGERS, "event_object_table", names),
            partial(self._rows, _FOREIGN_KEYS, "table_name", names),
        )
        outside = [(name, schema, each) for name, schema, sql in views or () for each in self._outside(sql)]
        return [*outside, *(row for rows in (views, *others) for row in rows or ())]

    def routine_stamps(self, names: Sequence[str] | None) -> list[Sequence[Hashable]]:
        routines, events = self._connection.together(
            partial(self._rows, _ROUTINES, "routine_name", names),
            partial(self._rows, _EVENTS, "", None) if names is None else list,
        )
        return [*(routines or ()), *(("", *event) for event in events or ())]


def _as_table(outside: _Outside) -> Table:
    columns = [Column(row[3], "") for row in outside.columns]
    return Table(*outside.key, "view" if outside.is_view else "table", columns=columns)


def _generated(columns: Sequence[Sequence[Any]]) -> list[tuple[str, str, str, str]]:
    generated = []
    for table, schema, _, column, sql in columns:
        if sql is None:
            continue
        if "_utf8" in sql or "_latin1" in sql:  # MySQL puts a backslash before each quote.
            sql = sql.replace("\\'", "'")
        generated.append((schema, table, column, sql))
    return generated
