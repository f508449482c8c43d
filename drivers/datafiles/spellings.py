"""Keeps 3.1 and 3.10 apart. They are one number, and two versions, sections or diagnoses."""

from collections.abc import Callable, Sequence
from typing import Any

from .cells import names_code, names_quantity
from .sheet import Field

_ENDS_IN_ZERO = 1
_IS_WHOLE = 1 << 61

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
    summaries = aggregated([_summary(f"c{place}", _mark(fields[place])) for place in at_risk])
    codes, suspects = [], []
    for place, summary in zip(at_risk, summaries, strict=True):
        lengths = (summary or 0) & ~_ENDS_IN_ZERO
        if names_code(fields[place].name) and lengths.bit_count() > 1:
            codes.append(place)
        elif (lengths & ~_IS_WHOLE).bit_count() > 1 and summary & _ENDS_IN_ZERO:
            suspects.append(place)
    return codes + _confirmed(fields, suspects, aggregated)


def _confirmed(fields: Sequence[Field], suspects: Sequence[int], aggregated: _Aggregated) -> list[int]:
    """Those of the suspected columns that do have twins."""
    answers = aggregated([_has_twins(f"trim(c{place})", _mark(fields[place])) for place in suspects])
    return [place for place, has_twins in zip(suspects, answers, strict=True) if has_twins]


def _summary(cell: str, mark: str) -> str:
    """A bit for each number of decimal places, and one for a last zero. More aggregates are slow to plan."""
    length = f"least(strlen(split_part(rtrim({cell}), '{mark}', 2)), 60)"
    last_zero = f"CASE WHEN regexp_matches({cell}, '[{mark}][0-9]+0 *$') THEN {_ENDS_IN_ZERO} ELSE 0 END"
    with_decimals = f"WHEN contains({cell}, '{mark}') THEN (1::BIGINT << {length}) | {last_zero}"
    return f"bit_or(CASE {with_decimals} WHEN regexp_matches({cell}, '[0-9]') THEN {_IS_WHOLE} END)"


def _has_twins(cell: str, mark: str) -> str:
    has_decimals = f"FILTER (regexp_matches({cell}, '[{mark}][0-9]+$'))"
    return f"count(DISTINCT {cell}) {has_decimals} > count(DISTINCT rtrim({cell}, '0')) {has_decimals}"


def rules_out_twins(cell: str, field: Field) -> str | None:
    """SQL for a habit of the first rows that leaves each number one spelling. None if they have none."""
    if not _is_at_risk(field):
        return "true"
    mark = _mark(field)
    decimals = {text.partition(mark)[2] for text in field.cells.texts} - {""}
    if len(lengths := set(map(len, decimals))) == 1:
        has_length = f"{cell} LIKE '%{mark}{'_' * lengths.pop()}'"
        if names_code(field.name):  # Version 3 is not 3.0.
            return has_length
        return f"({has_length} OR NOT contains({cell}, '{mark}'))"
    if names_code(field.name) or any(each[1:].endswith("0") for each in decimals):
        return None
    return f"rtrim({cell}) NOT LIKE '%{mark}_%0'"
