"""Statistics from a sample of rows, where the engine keeps none. No value leaves this module."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Table
from dbmcp.engine.indexing import Spread
from dbmcp.features.advice.time_budget import Clock
from dbmcp.gate.gate import Gate

SAMPLE_ROWS = 3000

_MOST_COUNTED = 1_000_000
_MOST_BYTES = 8_000_000
_NUMBER_BYTES = 8


def count_rows(gate: Gate, catalog: Catalog, table: Table, clock: Clock) -> int:
    """Up to a million."""
    rows = gate.connection.rules.sample.format(columns="1 AS n", table=catalog.quoted(table), rows=_MOST_COUNTED)
    with gate.reading(clock.step_ms()), gate.look(gate.admit_own(f"SELECT count(*) FROM ({rows}) t", {}), 1) as result:
        return int(next(iter(result.rows))[0])


def sample(
    gate: Gate,
    catalog: Catalog,
    table: Table,
    total: float,
    keys: Sequence[str],
    conditions: Sequence[str],
    clock: Clock,
) -> tuple[dict[str, Spread], dict[str, float]]:
    """The spread of each key, and the share of the rows that meet each condition. None of them has a masked column."""
    select_list = ", ".join([*keys, *(f"CASE WHEN {condition} THEN 1 ELSE 0 END" for condition in conditions)])
    rows: list[Sequence[Any]] = []
    remaining_bytes = _MOST_BYTES
    with gate.reading(clock.step_ms()):
        sql = gate.connection.spread_sample(table, select_list, SAMPLE_ROWS)
        sql = sql or gate.connection.rules.sample.format(
            columns=select_list, table=catalog.quoted(table), rows=SAMPLE_ROWS
        )
        with gate.look(gate.admit_own(sql, {}), SAMPLE_ROWS) as result:
            for row in islice(result.rows, SAMPLE_ROWS):
                rows.append(row)
                if (remaining_bytes := remaining_bytes - sum(map(_width, row))) < 0:
                    break
    columns = list(zip(*rows, strict=True))
    spreads = {key: _spread(values, total) for key, values in zip(keys, columns, strict=False)}
    met = zip(conditions, columns[len(keys) :], strict=False)
    return spreads, {condition: sum(map(int, values)) / len(rows) for condition, values in met}


def _width(value: Any) -> int:
    if isinstance(value, str | bytes):
        return len(value) + 1
    return 0 if value is None else value.bit_length() // 8 + 2 if isinstance(value, int) else _NUMBER_BYTES


def _spread(values: Sequence[Any], total: float) -> Spread:
    """By the estimator of Haas and Stokes: the more values were seen only once, the more were not seen at all."""
    counts = Counter(map(repr, values))
    size, singles = len(values), sum(count == 1 for count in counts.values())
    distinct = size * len(counts) / (size - singles + singles * size / max(total, size))
    return Spread(distinct, sum(map(_width, values)) / size)
