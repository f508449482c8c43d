"""What a table's columns really hold, from a bounded sample."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from itertools import islice
from typing import Any, NamedTuple

import orjson

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Column, Table
from dbmcp.errors import Refused
from dbmcp.gate.own_read import own_read
from dbmcp.gate.request import Answer, Request
from dbmcp.gate.samples import first_rows_sql, spread_sql
from dbmcp.results.values import JsonText, to_json

SAMPLE_ROWS = 10_000
_SAMPLE_CELLS = 500_000
_SAMPLE_BYTES = 16_000_000
_COMMON = 5
_FEW = 12  # So few values are all shown: they are a status or a category.
_LONGEST = 80
_SORTS_AS_TEXT = re.compile(r"^$|char|text|clob|string|date|timestamp|^time with|uuid|^dec|^num")
_DECIMAL_TYPE = re.compile(r"dec|num")


class _Sample(NamedTuple):
    rows: int
    counters: list[Counter[Any]]  # Of each column's values.
    has_more: bool


def profile(
    request: Request, catalog: Catalog, table: Table, columns: Sequence[Column]
) -> tuple[Answer, dict[str, Answer]]:
    """What the answer says of the sample, and a profile by column."""
    columns = [column for column in columns if "\ufffd" not in column.name]  # SQL cannot spell the stored name.
    if not columns or "\ufffd" in table.name:
        return {"sampledRows": 0}, {}
    sample, is_spread = _take_sample(request, catalog, table, columns)
    about: Answer = {"sampledRows": sample.rows}
    if is_spread:
        about["sample"] = "spread over the table"
    elif sample.has_more:
        about["sample"] = "the first rows"
    counted = zip(columns, sample.counters, strict=True)
    masked = catalog.masked(table)
    return about, {column.name: _summary(column, counter, column.name in masked) for column, counter in counted}


def _take_sample(request: Request, catalog: Catalog, table: Table, columns: Sequence[Column]) -> tuple[_Sample, bool]:
    """The sample, and whether it is spread over the table."""
    limit = max(min(SAMPLE_ROWS, _SAMPLE_CELLS // len(columns)), 1)
    if spread := spread_sql(request, catalog, table, columns, limit):
        with suppress(Refused):  # The engine's way to spread a sample may use what the policy hides, such as a key.
            sample = _read_sample(request, spread, limit, len(columns))
            return sample, not sample.has_more
    first_rows = first_rows_sql(request, catalog, table, columns, limit + 1)
    return _read_sample(request, first_rows, limit, len(columns)), False


def _read_sample(request: Request, sql: str, limit: int, width: int) -> _Sample:
    with own_read(request, sql, limit + 1) as result:
        sampled, counters = _count_values(islice(result.rows, limit), width)
        return _Sample(sampled, counters, next(result.rows, None) is not None)


def _count_values(rows: Iterable[Sequence[Any]], width: int) -> tuple[int, list[Counter[Any]]]:
    counters: list[Counter[Any]] = [Counter() for _ in range(width)]
    sampled, remaining_bytes = 0, _SAMPLE_BYTES
    for row in rows:
        sampled += 1
        for counter, value in zip(counters, map(_hashable, row), strict=True):
            remaining_bytes -= len(value) if isinstance(value, str | bytes) else 0
            counter[value] += 1
        if remaining_bytes < 0:
            break
    return sampled, counters


def _hashable(value: Any) -> Any:
    if isinstance(value, list | dict | tuple):
        return JsonText(orjson.dumps(to_json(value)).decode())
    return bytes(value) if isinstance(value, bytearray | memoryview) else value


def _summary(column: Column, counter: Counter[Any], has_pseudonym: bool) -> Answer:
    summary: Answer = {"nulls": counter.pop(None, 0), "distinct": len(counter), "min": None, "max": None}
    if not has_pseudonym:  # Their order is not that of the values.
        summary |= _extremes(column, counter)
    return summary | {"common": _common_values(counter)}


def _extremes(column: Column, values: Iterable[Any]) -> Answer:
    """`min` and `max`, if the values have an order."""
    ordered = [value for value in values if not isinstance(value, (bytes, JsonText)) and value == value]
    if not ordered:
        return {}
    # Money, intervals and the like come as text that does not sort as they do.
    if not _SORTS_AS_TEXT.search(column.type) and all(isinstance(value, str) for value in ordered):
        return {}
    key: Callable[[Any], Any] = _as_number if _DECIMAL_TYPE.match(column.type) else _by_kind
    return {"min": _shown(min(ordered, key=key)), "max": _shown(max(ordered, key=key))}


def _common_values(counter: Counter[Any]) -> list[Any]:
    """All of them if they are few, and else the commonest of those that repeat."""
    if len(counter) <= _FEW:
        values = [value for value, _ in counter.most_common(_FEW)]
    else:
        values = [value for value, times in counter.most_common(_COMMON) if times > 1]
    return [_shown(value) for value in values if not isinstance(value, bytes)]


def _by_kind(value: Any) -> tuple[bool, Any]:
    """SQLite can hold numbers and text in one column, and sorts numbers first."""
    return isinstance(value, str), value


def _as_number(value: Any) -> tuple[bool, Any]:
    """Drivers keep a decimal as its text."""
    try:
        number = Decimal(value)
    except (InvalidOperation, TypeError):
        return True, str(value)
    return (True, str(value)) if number.is_nan() else (False, number)


def _shown(value: Any) -> Any:
    return f"{value[:_LONGEST]}..." if isinstance(value, str) and len(value) > _LONGEST else to_json(value)
