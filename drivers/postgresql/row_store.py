"""Undo on PostgreSQL: the transaction in which rows are recorded, and the statements that put them back."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import psycopg

from dbmcp.plugin.changes import (
    MAX_ROWS,
    Field,
    InProgress,
    Job,
    Layout,
    NotCaptured,
    Origin,
    Row,
    RowStore,
    Values,
    batches,
    size_of,
)

from ..dbapi import query_with
from .recording import PostgreSQLRecorder
from .rows import NOT_DECODED, Overtaken, cast
from .writes import PostgreSQLChanges

if TYPE_CHECKING:
    from .dialect import PostgreSQLDialect

# What a value's text depends on, beyond the settings that every connection of ours has.
_TEXT_SETTINGS = ("TimeZone", "IntervalStyle", "bytea_output", "lc_monetary")
_SESSION = f"""
    SELECT current_setting('default_transaction_isolation'), txid_current()::text,
        {", ".join(f"current_setting('{name}')" for name in _TEXT_SETTINGS)}
"""
_DATABASE = """
    SELECT concat_ws(' ', current_setting('port'), oid, datname),
        has_function_privilege(to_regprocedure('pg_catalog.pg_control_system()'), 'EXECUTE')
    FROM pg_catalog.pg_database WHERE datname = current_database()
"""
_BYTES_PER_STATEMENT = 16_000_000
_INTEGERS = ("smallint", "integer", "bigint")
_SERIALIZATION_FAILURE = "40001"
_SNAPSHOT, _LOCKING = "REPEATABLE READ", "READ COMMITTED"


class _NeedsOtherLevel(Exception):
    """The transaction must begin again, at another isolation level."""


class PostgreSQLRowStore(PostgreSQLRecorder, RowStore):
    """Under REPEATABLE READ a write fails unless the row that it replaces is the one that the snapshot shows.

    So a row that was read is what was overwritten, with no lock and with no right to take one. On a busy table such
    a write fails each time. It then runs under READ COMMITTED, as it would without a record, and rows are locked.
    """

    connection: "PostgreSQLDialect"

    def __init__(self, changes: PostgreSQLChanges, info: psycopg.ConnectionInfo) -> None:
        super().__init__(changes)
        self._info = info
        self._version = info.server_version
        self._isolation = _SNAPSHOT
        self._is_open = False
        self._is_recording = False
        self._needs_snapshot = False

    @property
    def takes_locks(self) -> bool:
        return self._isolation == _LOCKING

    def record(self, job: Job) -> None:
        self._is_recording = True
        super().record(job)

    @contextmanager
    def transaction(self, timeout_ms: int) -> Iterator[None]:
        self.connection.isolation, self._is_open = self._isolation, True
        try:
            with self.connection.transaction(read_only=False, timeout_ms=timeout_ms):
                if self._version < 120_000:
                    self.run("SET LOCAL extra_float_digits = 3")
                yield
        except psycopg.Error as error:
            if self._is_recording and not self._needs_snapshot and self.should_retry(error):
                self._isolation = _LOCKING
            raise
        finally:
            self.connection.isolation = ""

    def need_snapshot(self) -> None:
        self._needs_snapshot = True
        if self.takes_locks:
            self._isolation = _SNAPSHOT
            raise _NeedsOtherLevel

    def should_retry(self, error: Exception) -> bool:
        """A trigger may raise the same code each time, but it is then not the engine's own."""
        if not isinstance(error, psycopg.Error):
            return isinstance(error, _NeedsOtherLevel | Overtaken)
        is_ours = error.diag.source_file != "pl_exec.c"
        return self._is_open and error.sqlstate == _SERIALIZATION_FAILURE and is_ours

    def is_conflict(self, error: Exception) -> bool:
        return not isinstance(error, _NeedsOtherLevel)

    def origin(self) -> Origin:
        isolation, transaction, *settings = self.connection.fetch(_SESSION)[0]
        self._needs_snapshot |= isolation in ("repeatable read", "serializable")
        if isolation == "serializable" and self._isolation != "SERIALIZABLE":
            self._isolation = "SERIALIZABLE"
            raise _NeedsOtherLevel
        session = {"transaction": transaction, **dict(zip(_TEXT_SETTINGS, settings, strict=True))}
        return Origin(self._identity(), session)

    def clock(self) -> float:
        return float(self.connection.fetch("SELECT extract(epoch FROM clock_timestamp())::float8")[0][0])

    def _identity(self) -> str:
        """A copy of a whole cluster keeps its identifier, so the host and the port count too."""
        connection = self.connection
        if not connection.identity:
            database, has_control = connection.fetch(_DATABASE)[0]
            control = "SELECT system_identifier::text FROM pg_catalog.pg_control_system()"
            cluster = connection.fetch(control)[0][0] if has_control else "-"
            connection.identity = f"PostgreSQL {cluster} {self._info.host.lower()} {database}"
        return connection.identity

    def is_committed(self, origin: Origin) -> bool | None:
        if self._version < 100_000:
            return None
        sql = "SELECT CASE WHEN id < txid_current() THEN txid_status(id) END FROM CAST(?::text AS bigint) id"
        status = self.connection.fetch(query_with(sql, origin.session["transaction"]))[0][0]
        if status == "in progress":
            raise InProgress
        return None if status is None else bool(status == "committed")

    def checked(self, rows: Iterable[Row]) -> Iterable[Row]:
        if self._info.parameter_status("server_encoding") != "SQL_ASCII":
            return rows
        return map(_decoded, rows)

    def _write(self, before: str, values: Iterable[Sequence[Any]], after: str) -> None:
        for some in batches(values, size_of, _BYTES_PER_STATEMENT, MAX_ROWS):
            self.connection.fetch(self._given(before, some, after))

    def prepare_restoring(self, origin: Origin) -> None:
        settings = json.dumps({name: origin.session[name] for name in _TEXT_SETTINGS})
        self.connection.fetch(
            query_with("SELECT set_config(key, value, true) FROM json_each_text(?::text::json)", settings)
        )
        self.run("SET CONSTRAINTS ALL DEFERRED")

    def check_restored(self) -> None:
        self.run("SET CONSTRAINTS ALL IMMEDIATE")

    def insert(self, layout: Layout, rows: Sequence[Row]) -> None:
        written = [place for place, each in enumerate(layout.fields) if not each.is_generated]
        names = ", ".join(self.column(layout, place) for place in written)
        values = ", ".join(cast(place, layout.fields[place]) for place in written)
        overriding = "OVERRIDING SYSTEM VALUE" if any(each.is_counter for each in layout.fields) else ""
        self._write(f"INSERT INTO {self.name(layout)} ({names}) {overriding} SELECT {values} FROM", rows, "")

    def update(self, layout: Layout, columns: Sequence[int], rows: Sequence[tuple[Values, Row]]) -> None:
        numbered = enumerate(columns, len(layout.key))
        assignments = ", ".join(
            f"{self.column(layout, place)} = {cast(n, layout.fields[place])}" for n, place in numbered
        )
        values = [[*key, *(row[place] for place in columns)] for key, row in rows]
        update = f"UPDATE {self.name(layout)} t SET {assignments} FROM"
        self._write(update, values, f"WHERE {self._matching(layout, layout.key)}")

    def delete(self, layout: Layout, keys: Sequence[Values]) -> None:
        delete = f"DELETE FROM {self.name(layout)} t USING"
        self._write(delete, keys, f"WHERE {self._matching(layout, layout.key)}")

    def is_constraint_error(self, error: Exception) -> bool:
        return isinstance(error, psycopg.IntegrityError)

    def shown(self, column: Field, value: Any) -> Any:
        return int(value) if column.type in _INTEGERS else value


def _decoded(row: Row) -> Row:
    if any(isinstance(value, bytes) for value in row):
        raise NotCaptured(NOT_DECODED)
    return row
