"""Statements on Firebird."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from firebird.driver import (
    CHARSET_MAP,
    Connection,
    DatabaseError,
    Error,
    Isolation,
    TraAccessMode,
    driver_config,
    get_api,
    tpb,
)
from firebird.driver.types import DbInfoCode, ReqInfoCode, StmtInfoCode

from dbmcp.plugin import (
    DbmcpError,
    InvalidArgument,
    Query,
    ResultColumn,
    Rows,
    ServerInfo,
    SqlError,
)

from . import charsets, dialect, internals, values

if TYPE_CHECKING:
    from dbmcp.plugin.changes import Changes

_CHANGES = (ReqInfoCode.INSERT_COUNT, ReqInfoCode.UPDATE_COUNT, ReqInfoCode.DELETE_COUNT)

_LOADING = threading.Lock()  # The library hands its API to other threads before that is ready.


def attach(address: str, library: str | None, *, charset: str, **login: Any) -> Connection:
    """Connects to a database. Raises ImportError if Firebird's client library cannot be loaded."""
    if charset not in CHARSET_MAP:
        raise InvalidArgument("Firebird has no such character set.", "Use its own name for it, such as WIN1252.")
    try:
        with _LOADING:
            if library:
                driver_config.fb_client_library.value = library
            get_api()
    except Exception as error:
        raise ImportError(str(error)) from None
    return internals.attach(address, charset, **login)


class FirebirdConnection(dialect.FirebirdDialect):
    """A connection through firebird-driver. An `embedded` one has the file open in this process, with no server.

    `has_charset` says that the user chose the character set, which then also holds for columns that have none.
    """

    lock_wait_ms: int = 0

    def __init__(self, raw: Connection, database: str, *, embedded: bool, has_charset: bool) -> None:
        self.raw: Any = raw
        self._encoding = CHARSET_MAP[self.raw.charset]
        self._database = database
        self._embedded = embedded
        self._has_charset = has_charset
        self._is_dialect_1 = self.raw.info.get_info(DbInfoCode.DB_SQL_DIALECT) == 1
        self._may_write = False
        with self.reading(1000):
            self.rules = dialect.session_rules(self, self.raw.charset)

    def changes(self) -> "Changes":
        from .writes import FirebirdChanges

        return FirebirdChanges(self, self.raw)

    def begin(self, *, read_only: bool, timeout_ms: int) -> None:
        self._may_write = not read_only
        access = TraAccessMode.READ if read_only else TraAccessMode.WRITE
        self.raw.begin(tpb(Isolation.SNAPSHOT, dialect.lock_wait_seconds(timeout_ms, self.lock_wait_ms), access))

    def commit(self) -> None:
        self.raw.commit()

    def rollback(self) -> None:
        if self.raw.is_active():
            self.raw.rollback()

    @contextmanager
    def _prepared(self, query: Query) -> Iterator[tuple[Any, Any, list[Any]]]:
        sql, given = values.with_markers(
            query, self.raw.charset, is_dialect_1=self._is_dialect_1, may_write=self._may_write
        )
        cursor = self.raw.cursor()
        cursor.stream_blob_threshold = -1
        statement = cursor.prepare(sql)
        try:
            yield cursor, statement, given
        finally:
            with suppress(DatabaseError):
                cursor.close()
            with suppress(DatabaseError):
                statement.free()

    def fetch(self, query: Query | str) -> list[Sequence[Any]]:
        """A driver's own query is about system tables, whose text has a character set."""
        with self._run(Query.of(query) if isinstance(query, str) else query) as result:
            return list(result.rows)

    @contextmanager
    def execute(self, query: Query, limit: int | None = None) -> Iterator[Rows]:
        is_in_doubt = not self._has_charset and charsets.sends_text_without_charset(self, query)
        if is_in_doubt and self._may_write:
            raise charsets.write_refused()
        with self._run(query) as result:
            if is_in_doubt:
                result.warnings.append(charsets.UNCOMPARABLE)
            yield result

    @contextmanager
    def _run(self, query: Query) -> Iterator[Rows]:
        with self._prepared(query) as (cursor, statement, given):
            wanted, fields = internals.parameter_types(statement), internals.result_fields(statement)
            if len(given) != len(wanted):
                raise SqlError("The statement has a ? with no value.", "Write :name, and pass the value in params.")
            columns = [ResultColumn(field.alias, values.type_name(field)) for field in fields]

            def decoded(raw: bytes) -> str | bytes:
                try:
                    return raw.decode(self._encoding)
                except UnicodeDecodeError:
                    result.warnings[:] = [charsets.UNREADABLE]
                    return raw

            read = values.row_reader(fields, decoded)
            cursor.execute(
                statement, [values.parameter(*pair, self._encoding) for pair in zip(given, wanted, strict=True)]
            )

            def rows() -> Iterator[Sequence[Any]]:
                # Before version 5, RETURNING gives a row of NULLs where no row was changed.
                is_returning = not statement.has_cursor() and not re.match(r"(?i)\s*execute\b", statement.sql)
                if columns and not (is_returning and not _changed(statement)):
                    yield from map(read, cursor)
                if self._may_write:
                    result.affected = _changed(statement)

            result = Rows(columns, rows())
            yield result

    def explain(self, query: Query, *, analyze: bool = False) -> str:
        with self._prepared(query) as (_, statement, _):
            return statement.detailed_plan or ""

    def info(self) -> ServerInfo:
        return ServerInfo(self.engine_version(), self._database)

    def translate(self, error: Exception) -> DbmcpError | None:
        if isinstance(error, UnicodeError):
            return SqlError(f"Some text does not fit the connection's character set, {self.raw.charset}.")
        if not isinstance(error, Error):
            return None
        codes, state = getattr(error, "gds_codes", ()), getattr(error, "sqlstate", None) or ""
        return dialect.error_meaning(codes, state, str(error), limits_lock_waits=bool(self.lock_wait_ms))

    def cancel(self) -> None:
        with suppress(DatabaseError):  # There is nothing to cancel between two fetches.
            internals.cancel(self.raw)

    def abort(self) -> None:
        internals.abort(self.raw)

    def reset(self, wrote: bool) -> bool:
        # An embedded engine locks other programs out of its file.
        return not wrote and not self._embedded

    def close(self) -> None:
        self.raw.close()


def _changed(statement: Any) -> int:
    """The cursor's own count misses a MERGE's updates, and every write with RETURNING."""
    counts = statement.info.get_info(StmtInfoCode.RECORDS) if statement.type.name != "DDL" else {}
    return sum(counts.get(change, 0) for change in _CHANGES)
