"""The optional part for changes. It learns a write's rows in the simplest way, by comparing whole tables."""

import os
import re
import sqlite3

from dbmcp.plugin.changes import (
    Changes,
    Code,
    Field,
    Layout,
    LiveRelation,
    NotCaptured,
    Origin,
    Relations,
    RowStore,
    compare_whole_tables,
)

from . import catalog
from .stored import body_of


class LedgerChanges(Changes, Relations):
    cascades_fire_triggers = drop_deletes_rows = True
    writes_joined_tables = False

    def __init__(self, connection):
        self._connection = connection

    def relation(self, name):
        table = next((each for each in self._connection.tables() if each.name.lower() == name[-1].lower()), None)
        if not table:
            return None
        stored = self._connection.select("SELECT type, name, sql FROM sqlite_master WHERE tbl_name = ?", table.name)
        triggers = [_trigger(name, sql) for kind, name, sql in stored if kind == "trigger"]
        return LiveRelation(table, True, triggers, next(sql for kind, _, sql in stored if kind == table.type))

    def referrers(self, relation):
        keys = [(table.key, key) for table in self._connection.tables() for key in table.foreign_keys]
        return [(table, key) for table, key in keys if key.target == relation.table.key]

    def routines(self, names):
        return {}

    def with_columns(self, relation):
        return relation.table

    def has_irreversible_tables(self):
        return False

    def row_store(self):
        return LedgerRows(self._connection)


def _trigger(name, sql):
    event = re.search(r"(?i)\b(insert|update|delete)\b", sql)[1]
    return Code(f"trigger {name}", body_of(sql), events=[event.upper()])


class LedgerRows(RowStore):
    """A write holds the file's only lock, so no other transaction can interfere."""

    follows_own_row_updates = True  # The tables are compared after the triggers have run.

    def __init__(self, connection):
        self._connection, self._quote = connection, connection.rules.quote

    def layout(self, relation):
        table = relation.table
        fields = [Field(each.name, each.type, each.nullable, is_generated=each.read_only) for each in table.columns]
        layout = Layout(table.key, fields, (), holds_text=False)
        layout.key = layout.places(table.primary_key)
        indexes = catalog.indexes(self._connection, table.name)
        layout.unique = [layout.places(index.columns) for index in indexes if index.unique]
        layout.indexed = frozenset(layout.key).union(*layout.unique)
        return layout

    def record(self, job):
        if not all(layout.key for layout in job.scope.named):
            raise NotCaptured("It writes a table that has no key.")
        for layout, pairs in compare_whole_tables(self, job).items():
            job.sink.add(layout, pairs)

    def _names(self, layout, places, ending="", between=", "):
        return between.join(self._quote(layout.fields[place].name) + ending for place in places)

    def _rows(self, layout, places, values):
        condition = self._names(layout, places, " = ?", " AND ")
        sql = f"SELECT * FROM {self._quote(layout.table[1])} WHERE {condition}"
        return [row for each in values for row in self._connection.raw.execute(sql, each)]

    def run(self, sql):
        self._connection.raw.execute(sql)

    def all_rows(self, layout, limit):
        return self._connection.select(f"SELECT * FROM {self._quote(layout.table[1])} LIMIT ?", limit)

    def find(self, layout, keys):
        return self._rows(layout, layout.key, keys)

    def children(self, link, references, limit):
        return self._rows(link.child, link.columns, references)[:limit]

    def transaction(self, timeout_ms):
        return self._connection.transaction(read_only=False, timeout_ms=timeout_ms)

    def origin(self):
        return Origin(os.path.realpath(self._connection.path), {})

    def prepare_restoring(self, origin):
        self.run("PRAGMA defer_foreign_keys = ON")

    def insert(self, layout, rows):
        places = [place for place, each in enumerate(layout.fields) if not each.is_generated]
        markers = ", ".join("?" * len(places))
        sql = f"INSERT INTO {self._quote(layout.table[1])} ({self._names(layout, places)}) VALUES ({markers})"
        self._connection.raw.executemany(sql, [[row[place] for place in places] for row in rows])

    def update(self, layout, columns, rows):
        condition = self._names(layout, layout.key, " = ?", " AND ")
        sql = f"UPDATE {self._quote(layout.table[1])} SET {self._names(layout, columns, ' = ?')} WHERE {condition}"
        self._connection.raw.executemany(sql, [[*(row[place] for place in columns), *key] for key, row in rows])

    def delete(self, layout, keys):
        condition = self._names(layout, layout.key, " = ?", " AND ")
        self._connection.raw.executemany(f"DELETE FROM {self._quote(layout.table[1])} WHERE {condition}", keys)

    def is_constraint_error(self, error):
        return isinstance(error, sqlite3.IntegrityError)
