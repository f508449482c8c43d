"""Reads a bounded sample of a table or a collection. The reads pass the gate, so they keep to the policy."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Column, Table
from dbmcp.errors import Refused, SqlError, Timeout
from dbmcp.gate.documents import open_collection
from dbmcp.gate.own_read import own_read
from dbmcp.gate.request import Request
from dbmcp.gate.samples import first_rows_sql, spread_sql

SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 4_000_000
_FIRST_SECONDS = 5.0
_FURTHER_SECONDS = 1.0  # For each read after a table's first, which it can do without.

Values = dict[str, list[Any]]  # By column, without NULL.


@contextmanager
def _within(request: Request, seconds: float) -> Iterator[Request]:
    with request.call.part(min(time.monotonic() + seconds, request.call.deadline)) as part:
        yield replace(request, call=part)


def sample_values(request: Request, catalog: Catalog, table: Table, columns: list[Column]) -> Values:
    if not columns:
        return {}
    with _within(request, _FIRST_SECONDS) as own:
        rows = _read(own, first_rows_sql(own, catalog, table, columns, SAMPLE_ROWS))
    has_more = len(rows) == SAMPLE_ROWS
    if has_more:
        with suppress(Refused, SqlError, Timeout), _within(request, _FURTHER_SECONDS) as own:
            spread = spread_sql(own, catalog, table, columns, SAMPLE_ROWS)
            rows += _read(own, spread) if spread else []
    values = _by_column(columns, rows)
    if has_more:
        _fill_the_empty(request, catalog, table, columns, values)
    return values


def _fill_the_empty(request: Request, catalog: Catalog, table: Table, columns: list[Column], values: Values) -> None:
    """A column that was added late, or is rarely filled in, has its values in other rows."""
    with suppress(Refused, SqlError, Timeout), _within(request, _FURTHER_SECONDS) as own:
        while empty := [column for column in columns if not values[column.name]]:
            rows = _read(own, first_rows_sql(own, catalog, table, empty, SAMPLE_ROWS, filled_only=True))
            values.update(_by_column(empty, rows))
            if len(rows) < SAMPLE_ROWS or not any(values[column.name] for column in empty):
                return


def _by_column(columns: list[Column], rows: list[Sequence[Any]]) -> Values:
    return {column.name: [row[place] for row in rows if row[place] is not None] for place, column in enumerate(columns)}


def _read(request: Request, sql: str) -> list[Sequence[Any]]:
    with own_read(request, sql, SAMPLE_ROWS) as result:
        return _bounded(result.rows)


def _bounded(rows: Iterable[Any]) -> list[Any]:
    taken, characters = [], 0
    for row in islice(rows, SAMPLE_ROWS):
        taken.append(row)
        characters += len(repr(row))
        if characters > _SAMPLE_CHARACTERS:
            break
    return taken


def sample_documents(request: Request, table: Table) -> list[Any]:
    with _within(request, _FIRST_SECONDS) as own:
        documents = _documents(own, table, {"$limit": SAMPLE_ROWS})
    if len(documents) == SAMPLE_ROWS:
        with suppress(Refused, SqlError, Timeout), _within(request, _FURTHER_SECONDS) as own:
            documents += _documents(own, table, {"$sample": {"size": SAMPLE_ROWS}})
    return documents


def _documents(request: Request, table: Table, stage: dict[str, Any]) -> list[Any]:
    with (
        open_collection(request, table.name, [[stage]]) as (connection, name),
        connection.aggregate(name, [stage], limit=SAMPLE_ROWS, timeout_ms=request.call.remaining_ms()) as documents,
    ):
        return _bounded(documents)
