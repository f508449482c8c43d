"""Keeps 3.1 and 3.10 apart. They are one number, and two versions, sections or diagnoses."""

from collections.abc import Callable, Sequence
from typing import Any

from .cells import names_code, names_quantity
from .sheet import Field

_Aggregated = Callable[[Sequence[str]], list[Any]]


def _is_at_risk(field: Field) -> bool:
    """A price of 2.5 is one of 2.50, and so is a number that the format marks as one."""
    cells, reading = field.cells, field.reading
    is_as_written = not cells.has_types or cells.has_typed_numerals
    has_decimals = reading.type.startswith(("DECIMAL", "DOUBLE")) and not reading.unit
    return has_decimals and is_as_written and not field.stated and not names_quantity(field.name)


def _mark(field: Field) -> str:
    return field.reading.assumes[1] if field.reading.assumes else "."


def with_twins(fields: Sequence[Field], aggregated: _Aggregated) -> list[int]:
    """The places of the columns that would lose a difference as numbers. `aggregated` runs SQL over all rows."""
    at_risk = [place for place, each in enumerate(fields) if _is_at_risk(each)]
    uneven = _those_where(at_risk, fields, _is_uneven, aggregated)
    codes = [place for place in uneven if names_code(fields[place].name)]
    others = [place for place in uneven if place not in codes]
    return codes + _those_where(others, fields, _has_twins, aggregated)


def _those_where(
    places: Sequence[int], fields: Sequence[Field], condition: Callable[[str, Field], str], aggregated: _Aggregated
) -> list[int]:
    answers = aggregated([condition(f"trim(c{place})", fields[place]) for place in places])
    return [place for place, holds in zip(places, answers, strict=True) if holds]


def _is_uneven(cell: str, field: Field) -> str:
    """Whether the numbers differ in their decimal places, in a way that their values do not show."""
    mark = _mark(field)
    places = f"nullif(strlen(split_part({cell}, '{mark}', 2)), 0)"
    differ = f"min({places}) < max({places})"
    return differ if names_code(field.name) else f"{differ} AND bool_or({cell} LIKE '%{mark}_%0')"


def _has_twins(cell: str, field: Field) -> str:
    has_decimals = f"FILTER (regexp_matches({cell}, '[{_mark(field)}][0-9]+$'))"
    return f"count(DISTINCT {cell}) {has_decimals} > count(DISTINCT rtrim({cell}, '0')) {has_decimals}"


def rules_out_twins(cell: str, field: Field) -> str | None:
    """SQL for a habit of the first rows that leaves each number one spelling. None if they have none."""
    if not _is_at_risk(field):
        return "true"
    mark = _mark(field)
    decimals = {text.partition(mark)[2] for text in field.cells.texts} - {""}
    if len(lengths := set(map(len, decimals))) == 1:
        return f"({cell} LIKE '%{mark}{'_' * lengths.pop()}' OR NOT contains({cell}, '{mark}'))"
    if names_code(field.name) or any(each[1:].endswith("0") for each in decimals):
        return None
    return f"rtrim({cell}) NOT LIKE '%{mark}_%0'"
