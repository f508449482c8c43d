"""Proves a sheet's readings against all its rows.

Each pass finds, for each column, a cell that its reading does not fit. That cell joins those that the reading is
decided from, until no such cell is left.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from duckdb import DuckDBPyConnection

from ..duckdb.rules import RULES
from .cells import Cells
from .reading import TEXT
from .sheet import Field, Sheet
from .spellings import with_twins
from .units import unless_missing
from .views import is_empty_row

_AGGREGATES_A_QUERY = 200  # DuckDB's planning takes time by the square of their number.


class IrregularRow(Exception):
    """DuckDB's reader would take a row that Python's drops or refuses."""


def surveyed(database: DuckDBPyConnection, sheet: Sheet) -> Sheet:
    """The sheet with readings that fit all its rows."""
    columns = [each.cells for each in sheet.fields]
    unproved = [place for place, each in enumerate(sheet.fields) if not each.stated and _can_change(each.cells)]
    facts = _facts(sheet)
    with _rows_of(database, sheet) as rows:
        aggregated = partial(_aggregated, database, rows)
        found = aggregated(facts + _misfits(columns, unproved))
        (is_irregular, empty_rows, *padded), misfits = found[: len(facts)], found[len(facts) :]
        if is_irregular:
            raise IrregularRow
        _fit_columns(columns, dict(zip(unproved, misfits, strict=True)), aggregated)
        fields = list(map(_with_cells, sheet.fields, columns, padded))
        for place in with_twins(fields, aggregated):
            fields[place].cells = replace(fields[place].cells, has_twins=True)
    read_as = sheet.read_as | ({"emptyRowsSkipped": empty_rows} if empty_rows else {})
    return replace(sheet, fields=fields, read_as=read_as, is_provisional=False, has_empty_rows=bool(empty_rows))


def _facts(sheet: Sheet) -> list[str]:
    """SQL for whether a row is irregular, how many are empty, and whether each column has padded values."""
    irregular = f"bool_or(CASE WHEN {sheet.irregular_row} THEN true END)"
    empty = f"count(*) FILTER ({is_empty_row(sheet)})" if sheet.scan else "0"
    padded = [f"bool_or(c{place} LIKE ' %' OR c{place} LIKE '% ')" for place in range(len(sheet.fields))]
    return [irregular, empty, *padded]


def _misfits(columns: Sequence[Cells], places: Sequence[int]) -> list[str]:
    return [_misfit(f"c{place}", columns[place]) for place in places]


def _fit_columns(
    columns: list[Cells], misfits: dict[int, str | None], aggregated: Callable[[list[str]], Sequence[Any]]
) -> None:
    """Gives each column the text that did not fit its reading, and looks again until none is found."""
    while changed := {place: text for place, text in misfits.items() if text is not None}:
        for place, text in changed.items():
            columns[place] = _with_misfit(columns[place], text)
        unproved = [place for place in changed if _can_change(columns[place])]
        misfits = dict(zip(unproved, aggregated(_misfits(columns, unproved)), strict=True))


def _with_cells(field: Field, cells: Cells, is_padded: bool | None) -> Field:
    if is_padded:
        cells = replace(cells, is_padded=True)
    return replace(field, cells=cells)


def _aggregated(database: DuckDBPyConnection, rows: str, aggregates: Sequence[str]) -> list[Any]:
    values: list[Any] = []
    for start in range(0, len(aggregates), _AGGREGATES_A_QUERY):
        select_list = ", ".join(aggregates[start : start + _AGGREGATES_A_QUERY])
        values += database.execute(f"SELECT count(*), {select_list} FROM {rows}").fetchall()[0][1:]
    return values


@contextmanager
def _rows_of(database: DuckDBPyConnection, sheet: Sheet) -> Iterator[str]:
    if sheet.scan:
        yield sheet.scan(None)
        return
    name = ".surveyed"  # No served file's name begins with a dot.
    database.register(name, sheet.held)
    try:
        yield RULES.quote(name)
    finally:
        database.unregister(name)


def _can_change(cells: Cells) -> bool:
    return bool(cells.candidates) or not (cells.present or cells.has_misfit)


def _misfit(cell: str, cells: Cells) -> str:
    """The longest, as a longer number needs a wider type."""
    fails = [f"(({each.checked(cell)}) IS NULL AND {each.is_filled(cell)})" for each in cells.candidates]
    if not fails:  # Any value will tell more than those so far.
        fails = [TEXT.is_filled(unless_missing(cell))]
    misfit = f"CASE WHEN {' OR '.join(fails)} THEN trim({cell}, ' ') END"
    return f"arg_max({misfit}, strlen({cell}))"


def _with_misfit(cells: Cells, text: str) -> Cells:
    wider = cells.with_texts([text])
    is_no_wider = wider.candidates == cells.candidates and (bool(cells.present) or wider.texts == cells.texts)
    return replace(wider, has_misfit=True) if is_no_wider else wider
