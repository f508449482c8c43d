"""Picks the connection for the engine that a source reports.

The three that are defined here have not been run through a real ODBC driver. So they take their rules and session SQL
from the engine's dialect, and leave the catalog to ODBC's own calls.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import pyodbc

from dbmcp.plugin import DbmcpError, Mode, Query, Rows

from ..duckdb import dialect as duckdb
from ..firebird import dialect as firebird
from ..mssql.connection import SQLServerConnection
from ..odbc_connection import Diagnosis, OdbcConnection
from ..oracle import dialect as oracle
from .access import AccessSource
from .mysql import MySQLSource
from .postgresql import PostgreSQLSource
from .rules import without_escapes
from .source import SourceConnection
from .sqlite import SQLiteSource


class OracleSource(SourceConnection):
    """An ODBC source that reports itself as Oracle."""

    _read_only = False

    def prepare_session(self) -> None:
        self.rules = without_escapes(oracle.RULES)

    def begin(self, *, read_only: bool, timeout_ms: int) -> None:
        super().begin(read_only=read_only, timeout_ms=timeout_ms)
        self._read_only = read_only
        self.command(oracle.opening_statement(read_only))

    def rollback(self) -> None:
        self._read_only = False
        super().rollback()

    @contextmanager
    def execute(self, query: Query, limit: int | None = None) -> Iterator[Rows]:
        if self._read_only:
            oracle.require_query(query)
        with super().execute(query, limit) as result:
            yield result

    def search_path(self) -> Sequence[str]:
        return [oracle.database_and_schema(self)[1]]

    def engine_error(self, error: Diagnosis) -> DbmcpError:
        if code := re.match(r"ORA-\d{5}", error.message):
            return oracle.error_meaning(code[0], error.message.partition(" ORA-")[0])
        return super().engine_error(error)


class DuckDBSource(SourceConnection):
    """An ODBC source that reports itself as DuckDB. Its driver begins transactions by itself, never read-only."""

    def prepare_session(self) -> None:
        self.rules = duckdb.RULES
        if self.mode is not Mode.FULL:
            self.shut_out_files()

    def shut_out_files(self) -> None:
        self.command(f"SET {duckdb.EXTERNAL_ACCESS} = false")

    def search_path(self) -> Sequence[str]:
        return self.fetch(duckdb.CURRENT_SCHEMA)[0]


class FirebirdSource(SourceConnection):
    """An ODBC source that reports itself as Firebird. ODBC does not tell the connection's character set."""

    def prepare_session(self) -> None:
        self.rules = without_escapes(firebird.session_rules(self, charset=None))


_BY_NAME = {
    "postgresql": PostgreSQLSource,
    "mysql|mariadb": MySQLSource,
    "sqlite": SQLiteSource,
    "oracle": OracleSource,
    "duckdb": DuckDBSource,
    r"firebird\b.*": FirebirdSource,
}


def connection_for(raw: pyodbc.Connection, mode: Mode, timeout_ms: int) -> OdbcConnection | AccessSource:
    """Wraps an open pyodbc connection, and closes it if that fails."""
    try:
        name = raw.getinfo(pyodbc.SQL_DBMS_NAME).strip(" \0").lower()
        if name == "microsoft sql server":
            raw.autocommit = False
            return SQLServerConnection(raw, timeout_ms)
        if name == "mdbtools":
            return AccessSource(raw, timeout_ms)
        known = (source for pattern, source in _BY_NAME.items() if re.fullmatch(pattern, name))
        return next(known, SourceConnection)(raw, mode)
    except BaseException:
        with suppress(pyodbc.Error):
            raw.close()
        raise
