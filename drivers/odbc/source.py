"""A connection to a source of any engine, with only what ODBC itself offers."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyodbc

from dbmcp.plugin import Details, Mode, Query, ResultColumn, Table

from .. import odbc_handles
from ..odbc_connection import OdbcConnection, use_narrow_text
from . import catalog
from .rules import UNKNOWN_RULES
from .values import Reader, reader


def projected(query: Query, templates: Sequence[str]) -> Query:
    """The query, with each column put in place of the `{}` of its template."""
    names = [f"c{place}" for place in range(len(templates))]
    select_list = ", ".join(template.format(name) for template, name in zip(templates, names, strict=True))
    opened = query.prefixed(f"WITH dbmcp_rows ({', '.join(names)}) AS (")
    return opened.then(Query.of(f"\n) SELECT {select_list} FROM dbmcp_rows"))


class SourceConnection(OdbcConnection):
    """Serves an engine that is not known, and is the base of the connections to those that are."""

    def __init__(self, raw: pyodbc.Connection, mode: Mode) -> None:
        super().__init__(raw, UNKNOWN_RULES)
        self.mode = mode
        with self.cursor() as cursor:
            self._wide = odbc_handles.keeps_wide_text(cursor)
        if not self._wide:
            use_narrow_text(raw)
        raw.autocommit = True
        self.prepare_session()
        if self._has_transactions():
            raw.autocommit = False
        else:
            self.rules = replace(self.rules, transactional_writes=False)

    def _has_transactions(self) -> bool:
        """A driver that does not say is taken to have none. It might accept a rollback and do nothing."""
        try:
            return bool(self.raw.getinfo(pyodbc.SQL_TXN_CAPABLE))
        except pyodbc.Error:
            return False

    def prepare_session(self) -> None:
        """For a subclass to set up its session and its rules. It runs once, outside any transaction."""

    def limit_rows(self, cursor: pyodbc.Cursor, limit: int | None) -> None:
        if limit:
            odbc_handles.limit_rows(cursor, limit)

    def values(self, cursor: pyodbc.Cursor, columns: Sequence[ResultColumn]) -> Iterator[Sequence[Any]]:
        fetcher = odbc_handles.Fetcher(cursor, wide=self._wide)
        readers = [
            (place, self.reader(fetcher, odbc_handles.type_code(cursor, place), column.type))
            for place, column in enumerate(columns)
        ]
        while fetcher.next_row():
            yield [read(place) for place, read in readers]

    def columns_of(self, query: Query) -> list[ResultColumn]:
        """A query's columns, without running it, on an engine that has LIMIT."""
        empty = query.prefixed("SELECT * FROM (").then(Query.of("\n) AS dbmcp_rows LIMIT 0"))
        with OdbcConnection.execute(self, empty) as result:
            return list(result.columns)

    def reader(self, fetcher: odbc_handles.Fetcher, code: int, name: str) -> Reader:
        """The function that reads a column's value. `code` is ODBC's for the column's type, and `name` the engine's."""
        return reader(fetcher, code)

    def current_catalog(self) -> str | None:
        """The connection's database, on a source that has several; otherwise None."""
        with suppress(pyodbc.Error):
            if self.raw.getinfo(pyodbc.SQL_CATALOG_NAME):
                return self.raw.getinfo(pyodbc.SQL_DATABASE_NAME) or None
        return None

    def tables(self) -> list[Table]:
        with self.cursor() as cursor:
            return catalog.tables(cursor, self.rules, self.current_catalog())

    def details(self, table: Table) -> Details:
        with self.cursor() as cursor:
            return catalog.details(cursor, table, self.current_catalog())
