"""Reads and writes whole rows on SQLite, for undo. Each value keeps its storage class."""

import os
import re
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from dbmcp.plugin import text_or_bytes
from dbmcp.plugin.changes import Field, Layout, Link, Origin, Row, RowStore, Values
from dbmcp.plugin.writes import Relation

from .dialect import SQLiteDialect

_COLUMNS = 'SELECT name, lower(type), "notnull", pk, hidden FROM pragma_table_xinfo(?, ?)'
_UNIQUE = """
    SELECT l.name, l.origin, i.cid FROM pragma_index_list(?1, ?2) l, pragma_index_info(l.name, ?2) i
    WHERE l."unique" AND NOT l.partial ORDER BY l.name, i.seqno
"""
_ROWID_NAMES = ("rowid", "_rowid_", "oid")
_WITHOUT_ROWID = re.compile(r"(?is)\)[^)]*\bwithout\s+rowid\b[^)]*$")
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")
_MAX_PARAMETERS = 900
_MAX_COLUMNS = 990  # The log has each twice, and a table takes 2000.


class SQLiteRows(RowStore):
    """A write holds the file's only lock, so no other transaction can interfere."""

    sees_triggers = follows_own_row_updates = True

    def __init__(
        self, connection: SQLiteDialect, raw: sqlite3.Connection, run_own: Callable[..., None], file: Path | None
    ) -> None:
        self.connection, self._raw, self.run_own, self._file = connection, raw, run_own, file
        self.quote = connection.rules.quote
        self.rowids: dict[Layout, str] = {}  # For each table whose rowid is none of its columns, what names it.

    def run(self, sql: str) -> None:
        self.run_own(sql)

    def transaction(self, timeout_ms: int) -> AbstractContextManager[None]:
        return self.connection.transaction(read_only=False, timeout_ms=timeout_ms)

    def origin(self) -> Origin:
        """A file that has been put in another's place has its path, but not its inode."""
        if not self._file:
            return Origin(f"SQLite in memory {os.getpid()} {id(self.connection)}", {})
        path = os.fsencode(self._file.resolve()).decode(errors="backslashreplace")
        return Origin(f"SQLite {self._file.stat().st_ino} {path}", {})

    def layout(self, relation: Relation) -> Layout:
        schema, name = relation.table.key
        raw, definition = self._raw, relation.definition or ""
        rows = raw.execute(_COLUMNS, (name, schema)).fetchall()
        fields = [Field(str(row[0]), str(row[1]), not (row[2] or row[3]), is_generated=row[4] > 1) for row in rows]
        indexes = raw.execute(_UNIQUE, (name, schema)).fetchall()
        unique = _unique_keys(indexes)
        primary = _primary_key(rows)
        key = primary or _first_without_nulls(unique, fields)
        layout = Layout((schema, name), fields, key, frozenset(primary).union(*unique), unique, holds_text=False)
        layout.replaces = relation.replaces
        if obstacle := _obstacle(layout, definition):
            layout.obstacle = obstacle
        elif _has_hidden_rowid(definition, primary, indexes):
            self.rowids[layout] = next((each for each in _ROWID_NAMES if not layout.places([each])), "")
        return layout

    def name(self, layout: Layout) -> str:
        return ".".join(map(self.quote, layout.table))

    def columns(self, layout: Layout, table: str = "", places: Sequence[int] | None = None) -> list[str]:
        fields = layout.fields if places is None else [layout.fields[place] for place in places]
        return [f"{table}{self.quote(each.name)}" for each in fields]

    def read(self, sql: str, values: Sequence[Any] = (), take: Callable[[Any], list[Any]] = list) -> list[Any]:
        """`take` is given the rows. Text that is not UTF-8 must not come as bytes, which would go back as a blob."""
        raw = self._raw
        try:
            raw.text_factory = str
            with closing(raw.execute(sql, values)) as cursor:
                return take(cursor)
        except sqlite3.OperationalError as error:
            if "Could not decode" not in str(error):
                raise
            raw.text_factory = lambda data: data.decode(errors="surrogateescape")
            with closing(raw.execute(sql, values)) as cursor:
                return take(cursor)
        finally:
            raw.text_factory = text_or_bytes

    def all_rows(self, layout: Layout, limit: int) -> list[Row]:
        return self.read(f"SELECT {', '.join(self.columns(layout))} FROM {self.name(layout)} LIMIT {limit}")

    def _matching(self, layout: Layout, places: Sequence[int], values: Sequence[Values], select: str) -> Iterator[Row]:
        """`select` follows on the table `t`, which is looked up once for each of the values."""
        same = " AND ".join(f"{name} = k.column{n}" for n, name in enumerate(self.columns(layout, "t.", places), 1))
        count = _MAX_PARAMETERS // len(places)
        for start in range(0, len(values), count):
            some = values[start : start + count]
            listed = ", ".join(f"({', '.join(map(_marker, each))})" for each in some)
            source = f"(VALUES {listed}) k CROSS JOIN {self.name(layout)} t ON {same}"
            yield from self.read(select.replace("\0", source), [_bound(value) for each in some for value in each])

    def find(self, layout: Layout, keys: Sequence[Values]) -> list[Row]:
        return list(self._matching(layout, layout.key, keys, f"SELECT {', '.join(self.columns(layout, 't.'))} FROM \0"))

    def children(self, link: Link, references: Sequence[Values], limit: int) -> list[Row]:
        """Through the parent, whose collation is the one that counts."""
        pairs = zip(
            self.columns(link.parent, "t.", link.references), self.columns(link.child, "c.", link.columns), strict=True
        )
        join = f"JOIN {self.name(link.child)} c ON {' AND '.join(f'{parent} = {child}' for parent, child in pairs)}"
        select = f"SELECT {', '.join(self.columns(link.child, 'c.'))} FROM \0 {join} LIMIT {limit}"
        return list(self._matching(link.parent, link.references, references, select))

    def prepare_restoring(self, origin: Origin) -> None:
        self.run("PRAGMA defer_foreign_keys = ON")

    def stop_restoring(self) -> None:
        self.run("PRAGMA defer_foreign_keys = OFF")

    def check_restored(self) -> None:
        self.connection.check_deferred()

    def _write(self, sql: Callable[[Sequence[str]], str], rows: Sequence[Sequence[Any]]) -> None:
        """`sql` makes the statement from a marker for each value."""
        if not _is_undecodable("".join(value for row in rows for value in row if type(value) is str)):
            self._raw.executemany(sql(["?"] * len(rows[0])), rows)
            return
        for markers, group in groupby(rows, lambda row: list(map(_marker, row))):
            self._raw.executemany(sql(markers), [list(map(_bound, row)) for row in group])

    def insert(self, layout: Layout, rows: Sequence[Row]) -> None:
        """A deleted row has its rowid after its values. It gets it back if that is still free, and so its place."""
        places = [place for place, each in enumerate(layout.fields) if not each.is_generated]
        names, table, width = self.columns(layout, "", places), self.name(layout), len(layout.fields)
        values = [[row[place] for place in places] for row in rows]
        rowid = self.rowids.get(layout)
        if rowid:
            for row, each in zip(rows, values, strict=True):
                each.append(row[width] if len(row) > width else None)

        def sql(markers: Sequence[str]) -> str:
            free = (
                f"(SELECT id FROM (SELECT ? AS id) w WHERE NOT EXISTS (SELECT 1 FROM {table} t WHERE t.{rowid} = w.id))"
            )
            listed, given = ([*names, rowid], [*markers[:-1], free]) if rowid else (names, markers)
            return f"INSERT OR ABORT INTO {table} ({', '.join(listed)}) VALUES ({', '.join(given)})"

        self._write(sql, values)

    def update(self, layout: Layout, columns: Sequence[int], rows: Sequence[tuple[Values, Row]]) -> None:
        def sql(markers: Sequence[str]) -> str:
            names = self.columns(layout, "", [*columns, *layout.key])
            terms = [f"{name} = {marker}" for name, marker in zip(names, markers, strict=True)]
            assignments, condition = ", ".join(terms[: len(columns)]), " AND ".join(terms[len(columns) :])
            return f"UPDATE OR ABORT {self.name(layout)} SET {assignments} WHERE {condition}"

        self._write(sql, [[*(row[place] for place in columns), *key] for key, row in rows])

    def delete(self, layout: Layout, keys: Sequence[Values]) -> None:
        def sql(markers: Sequence[str]) -> str:
            terms = zip(self.columns(layout, "", layout.key), markers, strict=True)
            return (
                f"DELETE FROM {self.name(layout)} WHERE {' AND '.join(f'{name} = {marker}' for name, marker in terms)}"
            )

        self._write(sql, keys)

    def is_constraint_error(self, error: Exception) -> bool:
        """A trigger's RAISE(ROLLBACK) has ended the transaction."""
        return isinstance(error, sqlite3.IntegrityError) and self._raw.in_transaction

    def shown(self, column: Field, value: Any) -> Any:
        return _bound(value)


def _primary_key(columns: Sequence[Sequence[Any]]) -> list[int]:
    places = [place for place, column in enumerate(columns) if column[3]]
    return sorted(places, key=lambda place: columns[place][3])


def _unique_keys(indexes: Sequence[Sequence[Any]]) -> list[list[int]]:
    """Those of columns alone: an expression has a negative place."""
    keys = ([row[2] for row in group] for _, group in groupby(indexes, itemgetter(0)))
    return [key for key in keys if min(key) >= 0]


def _first_without_nulls(keys: Sequence[list[int]], fields: Sequence[Field]) -> list[int]:
    for key in keys:
        if not any(fields[place].nullable for place in key):
            return key
    return []


def _obstacle(layout: Layout, definition: str) -> str | None:
    schema, name = layout.table
    if re.match(r"(?i)create\s+virtual", definition):
        return "is a virtual table"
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


def _is_undecodable(value: Any) -> bool:
    return isinstance(value, str) and not value.isascii() and bool(_ESCAPED_BYTE.search(value))


def _marker(value: Any) -> str:
    return "CAST(? AS TEXT)" if _is_undecodable(value) else "?"


def _bound(value: Any) -> Any:
    return value.encode(errors="surrogateescape") if _is_undecodable(value) else value
