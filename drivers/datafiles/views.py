"""The view that gives a sheet's values from its text."""

from duckdb import DuckDBPyConnection

from ..duckdb.rules import RULES
from .reading import TEXT
from .sheet import Field, Sheet
from .spellings import rules_out_twins

_MISFIT = "error('A value further down does not fit the type that the first rows gave its column.')"


def create_view(database: DuckDBPyConnection, name: str, sheet: Sheet) -> None:
    if sheet.scan is None:
        database.from_arrow(sheet.held).select(_select_list(sheet)).create_view(name)
        return
    types = None if sheet.is_provisional else [_read_as(each) for each in sheet.fields]
    if sheet.has_empty_texts:
        types = [TEXT.type] * len(sheet.fields)
    query = f"FROM {sheet.scan(types)}"
    if not all(each.stated for each in sheet.fields):
        query = f"SELECT {_select_list(sheet)} {query} WHERE {_row_filter(sheet)}"
    database.execute(f"CREATE OR REPLACE VIEW {RULES.quote(name)} AS {query}").fetchall()


def _read_as(field: Field) -> str:
    """DuckDB converts fastest as it reads, but rounds and drops zeros there, so that waits for the survey."""
    return field.reading.type if field.reading.is_plain and not field.cells.is_padded else "VARCHAR"


def _select_list(sheet: Sheet) -> str:
    """Until a large file is surveyed, each value is checked as a query reads it. So none needs a pass beforehand."""
    items = []
    for place, each in enumerate(sheet.fields):
        cell, reading = f"c{place}", each.reading
        value = reading.converted(cell)
        if sheet.is_provisional and reading.pattern:
            checked = f"CASE WHEN {rules_out_twins(cell, each)} THEN {reading.checked(cell)} END"
            value = f"coalesce({checked}, CASE WHEN {reading.is_filled(cell)} THEN {_MISFIT} END)"
        items.append(f"{value} AS {RULES.quote(each.name)}")
    return ", ".join(items)


def _row_filter(sheet: Sheet) -> str:
    """Telling an empty row takes every column, so at first only one is watched for a sign of one."""
    if sheet.is_provisional:
        is_filled = f"WHEN c0 >= '!' THEN true WHEN {TEXT.is_filled('c0')} THEN true"
        return f"CASE WHEN {sheet.irregular_row} THEN {_MISFIT} {is_filled} ELSE {_MISFIT} END"
    return f"NOT {is_empty_row(sheet)}" if sheet.has_empty_rows else "true"


def is_empty_row(sheet: Sheet) -> str:
    cells = ", ".join(f"c{place}" for place in range(len(sheet.fields)))
    return f"(CASE WHEN CAST(c0 AS VARCHAR) >= '!' THEN false ELSE trim(concat({cells}), ' ') = '' END)"
