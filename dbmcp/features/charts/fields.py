"""A result's columns as a chart sees them: each holds numbers, times or labels.

A result may be far larger than memory, so a field holds no values. It knows how to read its own
from a row, and what is true of them all.
"""

import hashlib
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import islice
from typing import Any, Literal

from dbmcp.results.rows import ResultColumn, Row
from dbmcp.results.typed import as_text

# A period that is no time is known by its label and its place in the order, as 2025-Q1 is.
Kind = Literal["number", "time", "period", "label"]

MONTH_DAYS = 30.44
NULL_LABEL = "(NULL)"

_MAX_TEXT = 200
_BATCH_ROWS = 500
_LARGEST = 1e300  # An axis needs room above its greatest value.
# Drivers give exact decimals as text, and the type tells them from codes such as 00123.
_DECIMAL_TYPE = re.compile(r"numeric|decimal|number|(small)?money|decfloat")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|[+-]?infinity", re.IGNORECASE)
_NUMBER_CLASSES = frozenset({int, float, Decimal})
_TIME = re.compile(r"\d{4}-\d\d(-\d\d([T ].+)?)?")
_TIME_OFF_THE_AXIS = re.compile(r"-?infinity|0000-00-00.*|\d{4}-\d\d-\d\d.* \(?BC\)?.*")
_YEARS = range(1000, 9000)  # 9999-12-31 stands for "never", and would squeeze all else into a point.
_KEY_NAME = re.compile(r"(?i:(.*[_ ])?(id|key|no|code))|.*[a-z](Id|ID)")


@dataclass(frozen=True, eq=False)
class Field:
    """One column, or several that are read as one."""

    names: tuple[str, ...]
    kind: Kind
    # A float, a datetime or a text. None is a NULL, or what no axis has room for, such as NaN.
    value: Callable[[Row], Any]
    label: Callable[[Row], str | None]
    low: float = math.inf  # Of numbers.
    high: float = -math.inf
    is_whole: bool = False
    is_daily: bool = False  # Its times are all midnights.
    is_utc: bool = False  # Its times had different offsets, and are all converted.
    is_masked: bool = False
    step: float | None = None  # How far a period is from the next, if known. For times, in days.

    @property
    def name(self) -> str:
        return ", ".join(self.names)

    @property
    def is_period(self) -> bool:
        """A time, or what stands for one, such as the number of a year."""
        return self.kind == "time" or self.step is not None

    @property
    def is_key(self) -> bool:
        return bool(_KEY_NAME.fullmatch(self.name)) and (self.is_whole or self.kind == "label")

    @property
    def is_measure(self) -> bool:
        """A number that is an amount, and neither a key nor a period."""
        return self.kind == "number" and not self.is_period and not self.is_key

    @property
    def largest(self) -> float | None:
        return max(abs(self.low), abs(self.high)) if self.low <= self.high else None


def joined(fields: Sequence[Field]) -> Field:
    """The labels of several fields as one."""
    if len(fields) == 1:
        return fields[0]

    def label(row: Row) -> str:
        return " · ".join(shown(field.label(row)) for field in fields)

    return Field(tuple(name for field in fields for name in field.names), "label", label, label)


def shown(label: str | None) -> str:
    if label is None:
        return NULL_LABEL
    return label if label.strip() else "(empty)"


def fields_of(columns: Sequence[ResultColumn], rows: Iterator[Row]) -> list[Field]:
    """Reads the rows to their end."""
    surveys = [_Survey(column, place) for place, column in enumerate(columns)]
    while batch := list(islice(rows, _BATCH_ROWS)):
        for survey, values in zip(surveys, zip(*batch, strict=True), strict=True):
            survey.take([value for value in values if value is not None])
    return [survey.field() for survey in surveys]


def label_field(name: str, place: int, *, is_masked: bool = False) -> Field:
    def label(row: Row) -> str | None:
        return _label(row[place])

    return Field((name,), "label", label, label, is_masked=is_masked)


class _Survey:
    """What all the values of a column have in common."""

    def __init__(self, column: ResultColumn, place: int) -> None:
        self._name, self._place = column.name, place
        self._has_decimal_type = bool(_DECIMAL_TYPE.match(column.type))
        self._are_numbers = self._are_whole = True
        self._low, self._high = math.inf, -math.inf
        self._are_times = self._are_days = self._are_firsts = self._are_months = True
        self._offsets: set[timedelta | None] = set()

    def take(self, values: Sequence[Any]) -> None:
        if self._are_numbers:
            self._take_numbers(values)
        if self._are_times:
            self._take_times(values)

    def _take_numbers(self, values: Sequence[Any]) -> None:
        are_plain = _NUMBER_CLASSES.issuperset(map(type, values))
        if not are_plain and not all(map(self._is_number, values)):
            self._are_numbers = False
            return
        numbers = [number for number in map(_finite, set(values)) if number is not None]
        self._low = min([self._low, *numbers])
        self._high = max([self._high, *numbers])
        self._are_whole = self._are_whole and all(map(float.is_integer, numbers))

    def _is_number(self, value: Any) -> bool:
        if isinstance(value, str):
            return self._has_decimal_type and bool(_NUMBER.fullmatch(value))
        return type(value) in _NUMBER_CLASSES

    def _take_times(self, values: Sequence[Any]) -> None:
        moments = list(map(_time, values))
        unread = (value for value, moment in zip(values, moments, strict=True) if moment is None)
        if not all(isinstance(value, str) and _TIME_OFF_THE_AXIS.fullmatch(value) for value in unread):
            self._are_times = False
            return
        drawn = [moment for moment in moments if moment and moment.year in _YEARS]
        self._offsets.update(map(datetime.utcoffset, drawn))
        self._note_precision(drawn, values)

    def _note_precision(self, drawn: Sequence[datetime], values: Sequence[Any]) -> None:
        self._are_days = self._are_days and all(moment.time() == time.min for moment in drawn)
        self._are_firsts = self._are_firsts and all(moment.day == 1 for moment in drawn)
        self._are_months = self._are_months and all(len(str(value)) == len("2000-01") for value in values)

    def field(self) -> Field:
        if self._are_numbers:
            return self._number_field()
        if self._are_times and self._offsets:
            return self._time_field()
        return label_field(self._name, self._place)

    def _number_field(self) -> Field:
        place = self._place
        return Field(
            (self._name,),
            "number",
            lambda row: _finite(row[place]),
            lambda row: _number_label(row[place]),
            self._low,
            self._high,
            is_whole=self._are_whole,
        )

    def _time_field(self) -> Field:
        place, are_days = self._place, self._are_days
        # Midnight in summer and in winter time are both the beginning of their day.
        is_utc = not are_days and len(self._offsets - {None}) > 1
        length = len("2000-01") if self._are_firsts else len("2000-01-01")

        def value(row: Row) -> datetime | None:
            moment = _time(row[place])
            if not moment or moment.year not in _YEARS:
                return None
            if is_utc and moment.tzinfo:
                moment = moment.astimezone(UTC)
            return moment.replace(tzinfo=None)

        def label(row: Row) -> str | None:
            if not (moment := value(row)):
                return _label(row[place])
            return moment.isoformat()[:length] if are_days else moment.isoformat(" ")

        step = MONTH_DAYS if self._are_months else None
        return Field((self._name,), "time", value, label, is_daily=are_days, is_utc=is_utc, step=step)


def _label(value: Any) -> str | None:
    if value is None:
        return None
    text = as_text(value)
    if len(text) <= _MAX_TEXT:
        return text
    # The digest keeps long texts apart that differ only in their middle, which no label shows.
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
    return f"{text[: _MAX_TEXT // 2]}…{digest}…{text[-_MAX_TEXT // 2 :]}"


def _number_label(value: Any) -> str | None:
    """1.0 and 1.00 are one number."""
    text = _label(value)
    if text and "." in text and "e" not in text.lower():
        return text.rstrip("0").removesuffix(".")
    return text


def _finite(value: Any) -> float | None:
    if value is None:
        return None
    try:
        number = float(value)
    except OverflowError:
        return None
    return number if abs(number) < _LARGEST else None


def _time(value: Any) -> datetime | None:
    if isinstance(value, date):
        value = value.isoformat()
    if not isinstance(value, str) or not (found := _TIME.fullmatch(value)):
        return None
    try:
        return datetime.fromisoformat(value if found[1] else f"{value}-01")
    except ValueError:
        return None
