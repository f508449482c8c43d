"""Undo on SQLite: reads rows exactly, through the standard library, and puts them back."""

import os
import re
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from itertools import groupby
from pathlib import Path
from typing import Any

from dbmcp.plugin import text_or_bytes
from dbmcp.plugin.changes import Field, Layout, Link, Origin, Row, RowStore, Values

from .recording import SQLiteRecorder
from .writes import SQLiteChanges

_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")
_MAX_PARAMETERS = 900


class SQLiteRowStore(SQLiteRecorder, RowStore):
    def __init__(self, changes: SQLiteChanges, raw: sqlite3.Connection, file: Path | None) -> None:
        super().__init__(changes)
        self._raw, self._file = raw, file

    def _use_rowid(self, layout: Layout, rowid: str, primary: Sequence[int]) -> None:
        """It is no key, as VACUUM may change it."""
        self.rowids[layout] = rowid

    def run(self, sql: str) -> None:
        self.changes.run_own(sql)

    def transaction(self, timeout_ms: int) -> AbstractContextManager[None]:
        return self.connection.transaction(read_only=False, timeout_ms=timeout_ms)

    def origin(self) -> Origin:
        """A file that has been put in another's place has its path, but not its inode."""
        if not self._file:
            return Origin(f"SQLite in memory {os.getpid()} {id(self.connection)}", {})
        path = os.fsencode(self._file.resolve()).decode(errors="backslashreplace")
        return Origin(f"SQLite {self._file.stat().st_ino} {path}", {})

    def read(self, sql: str, take: Callable[[Any], list[Any]] = list, values: Sequence[Any] = ()) -> list[Any]:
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
            bound = [_bound(value) for each in some for value in each]
            yield from self.read(select.replace("\0", source), values=bound)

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
        self.changes.check_deferred()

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


def _is_undecodable(value: Any) -> bool:
    return isinstance(value, str) and not value.isascii() and bool(_ESCAPED_BYTE.search(value))


def _marker(value: Any) -> str:
    return "CAST(? AS TEXT)" if _is_undecodable(value) else "?"


def _bound(value: Any) -> Any:
    return value.encode(errors="surrogateescape") if _is_undecodable(value) else value
