"""Finds the periods that are not written as dates: 202512, 2025-Q4, or a year beside a month."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from dbmcp.features.charts.fields import MONTH_DAYS, Field, Kind, joined
from dbmcp.features.charts.labels import words
from dbmcp.features.charts.table import Table
from dbmcp.results.rows import Row

_UNIT_WORDS = {
    "year": ("year", "yr", "yyyy"),
    "quarter": ("quarter", "qtr", "qoy"),
    "month": ("month", "mon", "mth", "mo", "moy", "mm"),
    "week": ("week", "wk"),
    "day": ("day", "dom", "dd"),
    "hour": ("hour",),
}
_UNITS = {word: unit for unit, spellings in _UNIT_WORDS.items() for word in spellings}
_LETTERS = {"y": "year", "q": "quarter", "m": "month", "w": "week", "d": "day"}
_FORMATS = {"Y": "year", "m": "month", "W": "week", "d": "day", "H": "hour"}
_FILLERS = frozenset({"num", "number", "no", "nr", "name", "of", "the"})
# `orders_per_day` and `sales_last_year` are amounts.
_OF_AN_AMOUNT = frozenset({"per", "last", "this", "next", "prev", "previous", "prior"})
_NAMES_A_TIME = re.compile(r"(date|period|month|week|quarter|day|yyyymm|\bym)\b", re.IGNORECASE)
# An engine names a column that has no alias by its SQL, or by its function alone.
_CALL = re.compile(r"""(?:extract\(|date_?part\(')?"?([a-z]+?)(?:name)?"?(?:\(|'| from )""", re.IGNORECASE)
_FORMAT = re.compile(r"'%(\w)'")
_UNNAMED_PART = re.compile(r"(extract|date_part)_2")
_MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NUMBERED = re.compile(r"[QW]?(\d{1,4})", re.IGNORECASE)
_LIKELY_YEARS = range(1900, 2101)


class _Calendar(NamedTuple):
    """One way to number periods. `value` raises ValueError for numbers that name none."""

    units: tuple[str, ...]
    kind: Kind
    value: Callable[..., Any]
    label: str
    step: float | None


def _nth_of(count: int) -> Callable[[int, int], float]:
    def place(year: int, number: int) -> float:
        if not 1 <= number <= count:
            raise ValueError(number)
        return float(year * count + number)

    return place


def _week(year: int, week: int) -> float:
    """In days. Engines differ on where a year's weeks begin, so this only keeps them in order."""
    if week > 53:
        raise ValueError(week)
    return datetime(year, 1, 1).toordinal() + max((week - 1) * 7, -0.5)


_DAYS = _Calendar(("year", "month", "day"), "time", datetime, "{}-{:02}-{:02}", None)
_MONTHS = _Calendar(("year", "month"), "time", lambda *month: datetime(month[0], month[1], 1), "{}-{:02}", MONTH_DAYS)
_FISCAL_MONTHS = _Calendar(("year", "month"), "period", _nth_of(12), "{}-{:02}", 1)
_WEEKS = _Calendar(("year", "week"), "period", _week, "{}-W{:02}", 7)
_QUARTERS = _Calendar(("year", "quarter"), "period", _nth_of(4), "{}-Q{}", 1)

_SPELT_OUT = (
    (re.compile(r"(\d{4})[-/ ]?Q(\d)"), _QUARTERS),
    (re.compile(r"(\d{4})[-/ ]?W(\d\d?)"), _WEEKS),
    (re.compile(r"(\d{4})[/.](\d\d)[/.](\d\d)"), _DAYS),
)
_YEAR_AND_NUMBER = re.compile(r"(\d{4})(?:[-/]|(?=\d\d$))(\d\d?)")
_YEAR_AND_QUARTER = re.compile(r"(\d{4})[-/]?0?(\d)")
_YEAR_MONTH_DAY = re.compile(r"(\d{4})(\d\d)(\d\d)")


class _Name(NamedTuple):
    """`order_month` has the unit month, and the subject order."""

    unit: str | None
    subject: str = ""


def _read_name(name: str) -> _Name:
    if found := _FORMAT.search(name):
        return _Name(_FORMATS.get(found[1]))
    if found := _CALL.match(name):
        return _Name(_UNITS.get(found[1].lower()))
    parts = [word for word in words(name).lower().split() if word not in _FILLERS]
    if not parts or not _OF_AN_AMOUNT.isdisjoint(parts):
        return _Name(None)
    if parts[0] in _UNITS and parts[-1] in _UNITS and " of " in words(name):  # month_of_year
        return _Name(_UNITS[parts[0]])
    return _Name(_UNITS.get(parts[-1]), " ".join(parts[:-1]))


def as_period(table: Table, field: Field) -> Field:
    """The field as a period if each of its values names one, and else as it is."""
    if field.is_masked or (field.kind == "number" and not field.is_whole):
        return field
    unit = _read_name(field.name).unit
    if field.kind == "time" and (unit not in ("week", "quarter") or not field.step):
        return field  # The week 2025-07 is the one thing that only looks like a time.
    for pattern, calendar in _spellings(table, field, unit):
        if period := _if_all_fit(table, [field], calendar, _reader(pattern)):
            return period
    return _as_named_unit(table, field) if unit else field


def _as_named_unit(table: Table, field: Field) -> Field:
    """For a field whose name is that of a unit of time, though its values follow no calendar."""
    if field.kind == "number":
        return replace(field, step=1) if field.high < 10_000 else field
    return _numbered_texts(table, field) or _month_names(table, field) or field


def _spellings(table: Table, field: Field, unit: str | None) -> list[tuple[re.Pattern[str], _Calendar]]:
    spellings = list(_SPELT_OUT)
    if unit == "week":
        return [*spellings, (_YEAR_AND_NUMBER, _WEEKS), (_YEAR_MONTH_DAY, _DAYS)]
    if unit == "quarter":
        return [*spellings, (_YEAR_AND_QUARTER, _QUARTERS), (_YEAR_AND_NUMBER, _MONTHS)]
    may_be_chance = _may_be_chance(table, field)
    if _NAMES_A_TIME.search(words(field.name)) or not may_be_chance:
        spellings += [(_YEAR_AND_NUMBER, _MONTHS), (_YEAR_MONTH_DAY, _DAYS)]
    return spellings


def _may_be_chance(table: Table, field: Field) -> bool:
    """One amount may look like a month by chance, and so may a run of keys."""
    numbers = [each for each in table.fields if each.kind == "number"]
    is_the_amount = numbers == [field] and field is not table.fields[0]
    return is_the_amount or field.is_key or field.low == field.high or table.row_count == 1


def _reader(pattern: re.Pattern[str]) -> Callable[[Sequence[str]], Sequence[int]]:
    def numbers(labels: Sequence[str]) -> Sequence[int]:
        found = pattern.fullmatch(labels[0])
        if not found or int(found[1]) not in _LIKELY_YEARS:
            raise ValueError(labels)
        return [int(group) for group in found.groups()]

    return numbers


def _if_all_fit(
    table: Table, parts: Sequence[Field], calendar: _Calendar, numbers: Callable[[Sequence[str]], Sequence[int]]
) -> Field | None:
    whole = joined(parts)

    @lru_cache(4096)
    def read(*labels: Any) -> tuple[Any, str] | None:
        if None in labels:
            return None
        found = numbers(labels)
        return calendar.value(*found), calendar.label.format(*found)

    def value(row: Row) -> Any:
        period = read(*(part.label(row) for part in parts))
        return period[0] if period else None

    def label(row: Row) -> str | None:
        period = read(*(part.label(row) for part in parts))
        return period[1] if period else whole.label(row)

    try:
        count = sum(value(row) is not None for row in table.rows())
    except ValueError:
        return None
    if not count:
        return None
    return Field(whole.names, calendar.kind, value, label, is_daily=True, step=calendar.step)


def _numbered_texts(table: Table, field: Field) -> Field | None:
    """Such as the years and months that strftime gives."""

    def value(row: Row) -> float | None:
        label = field.label(row)
        found = _NUMBERED.fullmatch(label or "")
        return float(found[1]) if found else None

    if any(value(row) is None and field.label(row) is not None for row in table.rows()):
        return None
    return replace(field, kind="period", value=value, step=1)


def _month_names(table: Table, field: Field) -> Field | None:
    """Only in the calendar's order. In any other, the query may mean a year that begins in April."""

    def value(row: Row) -> float | None:
        name = (field.label(row) or "")[:3].lower()
        return float(_MONTH_NAMES.index(name)) if name in _MONTH_NAMES else None

    months = [each for each in dict.fromkeys(map(value, table.rows())) if each is not None]
    if len(months) != table.distinct(field) or months != sorted(months):
        return None
    return replace(field, kind="period", value=value, step=1)


def timeline(table: Table, fields: Sequence[Field]) -> Field | None:
    """A year and the columns that divide it, as one field."""
    for year in fields:
        if not _is_year(year):
            continue
        name = _read_name(year.name)
        is_fiscal = "fiscal" in name.subject
        parts = _parts_of(name.subject, fields, is_fiscal=is_fiscal) | {"year": year}
        for calendar in (_DAYS, _FISCAL_MONTHS if is_fiscal else _MONTHS, _WEEKS, _QUARTERS):
            if not parts.keys() >= set(calendar.units):
                continue
            if period := _if_all_fit(table, [parts[unit] for unit in calendar.units], calendar, _part_numbers):
                return period
    return None


def _is_year(field: Field) -> bool:
    is_named_so = _read_name(field.name).unit == "year"
    looks_so = field.is_whole and _LIKELY_YEARS[0] <= field.low <= field.high <= _LIKELY_YEARS[-1]
    return not field.is_masked and (is_named_so or (looks_so and _is_nameless(field)))


def _is_nameless(field: Field) -> bool:
    return field.name.lower() in ("y", "yy", "extract", "date_part")


def _parts_of(subject: str, fields: Sequence[Field], *, is_fiscal: bool) -> dict[str, Field]:
    """`birth_year` and `order_month` make no date, and neither do a fiscal year and a calendar's month."""
    parts: dict[str, Field] = {}
    for field in fields:
        name = _read_name(field.name)
        unit = _unit_of_part(field)
        lacks_subject = not (subject and name.subject)
        belongs = name.subject == subject or (lacks_subject and not is_fiscal)
        if unit and belongs and not field.is_masked:
            parts.setdefault(unit, field)
    return parts


def _unit_of_part(field: Field) -> str | None:
    if _UNNAMED_PART.fullmatch(field.name) and field.high > 4:  # Else it may be a quarter.
        return "month"
    return _read_name(field.name).unit or _LETTERS.get(field.name.lower())


def _part_numbers(labels: Sequence[str]) -> list[int]:
    numbers = []
    for label in labels:
        if found := _NUMBERED.fullmatch(label.strip()):
            numbers.append(int(found[1]))
        else:
            numbers.append(_MONTH_NAMES.index(label[:3].lower()) + 1)
    if not 1000 <= numbers[0] < 9000:
        raise ValueError(labels)
    return numbers
