"""Queries for a bounded sample of a table's rows."""

from collections.abc import Sequence

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Column, Table
from dbmcp.engine.abilities import gives
from dbmcp.engine.driver import SqlConnection, SqlDriver
from dbmcp.gate.request import Request, sql_connection


def first_rows_sql(
    request: Request, catalog: Catalog, table: Table, columns: Sequence[Column], rows: int, *, filled_only: bool = False
) -> str:
    """With `filled_only`, of the rows that have a value in one of the columns."""
    assert isinstance(request.source.driver, SqlDriver)
    names, source = _select_list(catalog, columns), catalog.quoted(table)
    if filled_only:
        filled = " OR ".join(f"{catalog.quote(column.name)} IS NOT NULL" for column in columns)
        source = f"(SELECT {names} FROM {source} WHERE {filled}) filled"
    return request.source.driver.rules.sample.format(columns=names, table=source, rows=rows)


def spread_sql(request: Request, catalog: Catalog, table: Table, columns: Sequence[Column], rows: int) -> str | None:
    """For rows from all over the table. None if it has no more, or the engine has no cheap way to them."""
    with request.lease() as lease:
        connection = sql_connection(lease)
        if not gives(connection, SqlConnection.spread_sample):
            return None
        with connection.reading(request.call.remaining_ms()):
            return connection.spread_sample(table, _select_list(catalog, columns), rows)


def _select_list(catalog: Catalog, columns: Sequence[Column]) -> str:
    return ", ".join(catalog.quote(column.name) for column in columns) or "*"
