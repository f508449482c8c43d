"""Statements on a SQLite file. Beside the dialect's lock, an authorizer denies what the mode does not allow."""

import os
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dbmcp.plugin import (
    ConnectionLost,
    DbmcpError,
    Details,
    Mode,
    Query,
    Refused,
    ResultColumn,
    Rows,
    ServerInfo,
    SqlError,
    Table,
    text_or_bytes,
)
from dbmcp.plugin.indexes import Planner

from ..dbapi import first_rows
from . import dialect, odd_names
from .collations import MissingCollations
from .opening import OpenFile
from .rules import REPORT_PRAGMAS, SETTING_PRAGMAS

if TYPE_CHECKING:
    from dbmcp.plugin.changes import Changes

_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_CHANGING_ROWS = {sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE}
_STORAGE_CLASSES = {int: "integer", float: "real", str: "text", bytes: "blob"}
_CHANGED = "Another program changed the file during the read."
_MAY_QUOTE_A_ROW = sqlite3.SQLITE_CONSTRAINT
_WAIT_STEP_MS = 10  # Most calls then have the same limit.

_Started = tuple[sqlite3.Cursor, list[str], list[Sequence[Any]]]  # With the columns' names and the first rows.


class SQLiteConnection(dialect.SQLiteDialect):
    """A connection through the standard library's sqlite3."""

    rules = dialect.RULES
    lock_wait_ms: int = 0
    keeps_to_database = False  # Even in full mode.

    def __init__(
        self, file: Path | None, mode: Mode, foreign_keys: bool, timeout_ms: int, *, immutable: bool = False
    ) -> None:
        self._file = file
        self._mode = mode
        self._allowed = Mode.FULL
        self._reading = False
        self._settings: Sequence[str] = ()  # The pragmas that were last set.
        self._opened = OpenFile(file, mode, immutable=immutable, seconds=timeout_ms / 1000)
        self.raw = self._opened.raw
        self._collations = MissingCollations(self.raw)
        self.raw.text_factory = text_or_bytes
        if mode is not Mode.FULL:
            # ATTACH and VACUUM INTO write new files even on a read-only connection.
            self.raw.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        self.raw.execute(f"PRAGMA foreign_keys = {foreign_keys}")
        self.raw.set_authorizer(self._authorize)

    def _authorize(self, action: int, first: str | None, second: str | None, *_: str | None) -> int:
        if action == sqlite3.SQLITE_ATTACH and self.keeps_to_database:
            allowed = first == ""  # The temporary file of a plain VACUUM.
        elif self._allowed is Mode.FULL or action in _READING:
            allowed = True
        elif action == sqlite3.SQLITE_PRAGMA:
            pragma = (first or "").lower()
            allowed = bool(
                re.fullmatch(REPORT_PRAGMAS, pragma) or (not second and re.fullmatch(SETTING_PRAGMAS, pragma))
            )
        else:
            # Opening a virtual table, such as json_each or an R*Tree, prepares writes that a read never runs;
            # query_only stops any that does run.
            allowed = action in _CHANGING_ROWS
        return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY

    def _control(self, *statements: str) -> None:
        """Runs the driver's own statements, which the authorizer must let through."""
        self._allowed = Mode.FULL
        for statement in statements:
            self.raw.execute(statement)

    @contextmanager
    def _without_authorizer(self) -> Iterator[None]:
        """For the driver's own reads: the library denies whatever touches a name that is not UTF-8."""
        self.raw.set_authorizer(None)
        try:
            yield
        finally:
            self.raw.set_authorizer(self._authorize)

    def begin(self, *, read_only: bool, timeout_ms: int) -> None:
        # A write takes its lock at once, as one that asked for it later would not wait.
        self._open("BEGIN" if read_only else "BEGIN IMMEDIATE", read_only=read_only, timeout_ms=timeout_ms)

    @contextmanager
    def read(self, query: Query, limit: int | None, timeout_ms: int) -> Iterator[Rows]:
        """A lone statement is a transaction of its own."""
        self._open(read_only=True, timeout_ms=timeout_ms)
        try:
            with self.execute(query, limit) as rows:
                yield rows
        finally:
            self.rollback()

    def _open(self, *statements: str, read_only: bool, timeout_ms: int) -> None:
        if self._opened.is_stale():
            raise ConnectionLost(_CHANGED)
        self._reading = read_only
        self._collations.forget()
        self._set_limits(read_only, timeout_ms)
        self._control(*statements)
        self._allowed = Mode.READONLY if read_only else self._mode

    def _set_limits(self, read_only: bool, timeout_ms: int) -> None:
        """The lock, and how long to wait for another program's. SQLite has no limit on a statement's time."""
        wait_ms = min(timeout_ms, self.lock_wait_ms or timeout_ms)
        wait_ms += -wait_ms % _WAIT_STEP_MS
        settings = f"PRAGMA busy_timeout = {wait_ms}", dialect.read_only_lock(read_only)
        if settings != self._settings or self._mode is Mode.FULL:  # There the user can set them too.
            self._settings = ()
            self._control(*settings)
            self._settings = settings

    def commit(self) -> None:
        self._control("COMMIT")

    def rollback(self) -> None:
        self._reading = False
        self._collations.remove()
        if self.raw.in_transaction:
            self._control("ROLLBACK")

    def execute_alone(self, query: Query, timeout_ms: int) -> AbstractContextManager[Rows]:
        self._set_limits(False, timeout_ms)
        self._allowed = self._mode
        return self.execute(query)

    @contextmanager
    def execute(self, query: Query, limit: int | None = None) -> Iterator[Rows]:
        changes_before = self.raw.total_changes
        values = [dialect.parameter(value) for value in query.values]
        cursor, names, first = self._start(query, values, limit)
        with closing(cursor):

            def rows() -> Iterator[Sequence[Any]]:
                yield from first
                # Not `yield from`, which closes the cursor when this is collected, after the connection has gone.
                for row in cursor:  # noqa: UP028
                    yield row
                # The cursor gives no count for a write that begins with WITH.
                changed = self.raw.total_changes != changes_before
                result.affected = self.raw.execute(dialect.LAST_CHANGES).fetchone()[0] if changed else 0

            result = Rows(
                [ResultColumn(name, _storage_class(first, index)) for index, name in enumerate(names)], rows()
            )
            yield result
        self._collations.check()
        if self._opened.has_changed():
            raise ConnectionLost(_CHANGED)

    def _start(self, query: Query, values: Sequence[Any], limit: int | None) -> _Started:
        sql = query.text(lambda slot: f"?{slot + 1}")
        while True:
            try:
                cursor = self.raw.execute(sql, values)
                return cursor, [column[0] for column in cursor.description or ()], _typed_rows(cursor, limit)
            except sqlite3.OperationalError as error:
                if not (self._reading and self._collations.stand_in(error)):
                    raise
            except UnicodeDecodeError as error:
                if not (self._reading and odd_names.may_be_the_cause(error)):
                    raise
                with self._without_authorizer():
                    if not (names := odd_names.result_names(self.raw, query)):
                        raise
                    cursor = self.raw.execute(odd_names.with_plain_names(sql, len(names)), values)
                    return cursor, names, _typed_rows(cursor, limit)

    def tables(self) -> list[Table]:
        with self._without_authorizer():
            return super().tables()

    def details(self, table: Table) -> Details:
        with self._without_authorizer():
            return super().details(table)

    def changes(self) -> "Changes":
        from .changes import RecordedChanges

        return RecordedChanges(self, self.run_own, self.raw, self._file)

    def planner(self, timeout_ms: int) -> AbstractContextManager[Planner]:
        from .indexing import planner

        return planner(self, timeout_ms)

    def info(self) -> ServerInfo:
        return ServerInfo(sqlite3.sqlite_version, self._file.name if self._file else ":memory:", self.search_path())

    def translate(self, error: Exception) -> DbmcpError | None:
        if isinstance(error, UnicodeDecodeError):  # The library could not decode the engine's message.
            return dialect.error_meaning(_MAY_QUOTE_A_ROW, bytes(error.object).decode(errors="replace"))
        if isinstance(error, UnicodeError):
            return SqlError(f"A name or a value is not valid UTF-8: {error}")
        if not isinstance(error, sqlite3.Error):
            return None
        if self._opened.has_changed():
            return ConnectionLost(_CHANGED)
        code = getattr(error, "sqlite_errorcode", 0)
        if code & 0xFF == sqlite3.SQLITE_READONLY and self._is_write_protected():
            return Refused(
                f"The database file or its folder is read-only for this user: {error}",
                "A write needs the right to write to both.",
            )
        return self._collations.failure() or dialect.error_meaning(code, str(error))

    def _is_write_protected(self) -> bool:
        return bool(self._file and not all(os.access(path, os.W_OK) for path in (self._file, self._file.parent)))

    def cancel(self) -> None:
        self.raw.interrupt()

    def reset(self, wrote: bool) -> bool:
        """To open the file and read its schema takes longer than a short query."""
        self._allowed = Mode.FULL
        return not wrote and self._mode is not Mode.FULL and self._opened.may_stay_open()

    def is_outdated(self) -> bool:
        return self._opened.is_outdated()

    def close(self) -> None:
        self._opened.close()


def _typed_rows(cursor: sqlite3.Cursor, limit: int | None) -> list[Sequence[Any]]:
    """The first rows, which are enough once each column has had a value."""
    first = cursor.fetchmany(1)
    if first and None in first[0] and limit != 1:
        first += first_rows(cursor, limit and limit - 1)
    return first


def _storage_class(rows: Sequence[Sequence[Any]], index: int) -> str:
    """SQLite types values and not columns, so a column is named after its first value."""
    return next((_STORAGE_CLASSES[type(row[index])] for row in rows if row[index] is not None), "null")
