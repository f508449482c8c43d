"""A table's columns and keys on SQLite, and its whole rows. Each value keeps its storage class."""

import re
from collections.abc import Callable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from dbmcp.plugin import Query
from dbmcp.plugin.changes import Field, Layout, LiveRelation, Pair, Recorder, Row, values_of

from ..dbapi import query_with
from .watching import ROWID_NAMES

if TYPE_CHECKING:
    from .writes import SQLiteChanges

_COLUMNS = 'SELECT name, lower(type), "notnull", pk, hidden FROM pragma_table_xinfo(?, ?)'
_UNIQUE = """
    SELECT l.name, l.origin, i.cid FROM pragma_index_list(?, ?) l, pragma_index_info(l.name, ?) i
    WHERE l."unique" AND NOT l.partial ORDER BY l.name, i.seqno
"""
_WITHOUT_ROWID = re.compile(r"(?is)\)[^)]*\bwithout\s+rowid\b[^)]*$")
_VIRTUAL = "is a virtual table"
_MAX_COLUMNS = 990  # The log has each twice, and a table takes 2000.


class SQLiteRows(Recorder):
    """A write holds the file's only lock, so no other transaction can interfere. It also runs through ODBC."""

    sees_triggers = follows_own_row_updates = True

    def __init__(self, changes: "SQLiteChanges") -> None:
        self.changes, self.connection = changes, changes.connection
        self.quote = self.connection.rules.quote
        self.rowids: dict[Layout, str] = {}  # For each table whose deleted rows are logged with it, what names it.

    def layout(self, relation: LiveRelation) -> Layout:
        schema, name = relation.table.key
        fetch, definition = self.connection.fetch, relation.definition or ""
        rows = fetch(query_with(_COLUMNS, name, schema))
        fields = [_field(*row) for row in rows]
        indexes = fetch(query_with(_UNIQUE, name, schema, schema))
        unique = _unique_keys(indexes)
        primary = _primary_key(rows)
        key = primary or _first_without_nulls(unique, fields)
        layout = Layout((schema, name), fields, key, frozenset(primary).union(*unique), unique, holds_text=False)
        layout.replaces = relation.replaces
        layout.obstacle = _obstacle(layout, definition) or ""
        if layout.obstacle == _VIRTUAL:  # It takes no trigger.
            layout.key = ()
        elif _has_hidden_rowid(definition, primary, indexes):
            rowid = next((each for each in ROWID_NAMES if not layout.places([each])), "")
            self._use_rowid(layout, rowid, primary)
        return layout

    def _use_rowid(self, layout: Layout, rowid: str, primary: Sequence[int]) -> None:
        """Within a transaction it tells rows apart, where there is no primary key or that holds nulls."""
        if rowid:
            layout.key = [*primary, len(layout.fields)]
            layout.fields = [*layout.fields, Field(rowid, "integer", is_system=True)]

    def name(self, layout: Layout) -> str:
        return ".".join(map(self.quote, layout.table))

    def columns(self, layout: Layout, table: str = "", places: Sequence[int] | None = None) -> list[str]:
        fields = layout.fields if places is None else [layout.fields[place] for place in places]
        return [f"{table}{self.quote(each.name)}" for each in fields]

    def read(self, sql: str, take: Callable[[Any], list[Any]] = list) -> list[Any]:
        """`take` is given the rows."""
        with self.connection.execute(Query.of(sql)) as result:
            return take(result.rows)

    def shown_rows(self, layout: Layout, rows: Sequence[Row]) -> list[Pair]:
        width = len(layout.shown_fields)
        return [(row[:width], self._as_it_is(layout, row)) for row in rows]

    def _as_it_is(self, layout: Layout, row: Row) -> Row | None:
        identity = [place for place in layout.key if layout.fields[place].is_system] or layout.key
        first, *others = self.columns(layout, "", identity)
        shown = ", ".join(self.columns(layout, "", range(len(layout.shown_fields))))
        parts = [f"SELECT {shown} FROM {self.name(layout)} WHERE {first} =", *(f" AND {name} =" for name in others), ""]
        found = self.connection.fetch(Query(parts, range(len(identity)), values_of(row, identity)))
        return found[0] if found else None


def _field(name: Any, kind: Any, not_null: Any, key_place: Any, hidden: Any) -> Field:
    """Through ODBC, a number may come as text."""
    return Field(str(name), str(kind), nullable=not (int(not_null) or int(key_place)), is_generated=int(hidden) > 1)


def _primary_key(columns: Sequence[Sequence[Any]]) -> list[int]:
    places = [place for place, column in enumerate(columns) if int(column[3])]
    return sorted(places, key=lambda place: int(columns[place][3]))


def _unique_keys(indexes: Sequence[Sequence[Any]]) -> list[list[int]]:
    """Those of columns alone: an expression has a negative place."""
    keys = ([int(row[2]) for row in group] for _, group in groupby(indexes, itemgetter(0)))
    return [key for key in keys if min(key) >= 0]


def _first_without_nulls(keys: Sequence[list[int]], fields: Sequence[Field]) -> list[int]:
    for key in keys:
        if not any(fields[place].nullable for place in key):
            return key
    return []


def _obstacle(layout: Layout, definition: str) -> str | None:
    schema, name = layout.table
    if re.match(r"(?i)create\s+virtual", definition):
        return _VIRTUAL
    if len(layout.fields) > _MAX_COLUMNS:
        return f"has more than {_MAX_COLUMNS} columns"
    if schema != "main" or name.lower().startswith("sqlite_"):
        return "is not an ordinary table of the main database"
    return None


def _has_hidden_rowid(definition: str, primary: Sequence[int], indexes: Sequence[Sequence[Any]]) -> bool:
    """A primary key with no index of its own is the rowid."""
    if _WITHOUT_ROWID.search(definition):
        return False
    return not primary or any(row[1] == "pk" for row in indexes)
