"""The order of a column's values by their type. Drivers give many of them as the engine's exact text."""

import re
import unicodedata
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from itertools import filterfalse
from typing import Any

from dbmcp.results.typed import as_text, declared_kind

# A rank, and a number or a text. Keys of the same rank can be compared.
SortKey = tuple[int, Any]

_BEFORE_CHRIST, _NUMBER, _NOT_A_NUMBER, _TEXT = range(1, 5)
_WORDS = {"-infinity": (0, 0), "infinity": (_NUMBER, float("inf")), "nan": (_NOT_A_NUMBER, 0)}
_SORTED_CHARACTERS = 1000
_NUMBER_CLASSES = frozenset({int, float, Decimal})
_DIGITS = re.compile(r"[0-9]+")
# As printf, to_char and format write them: -1,234.50, ($12), 12,5 % or 3 EUR.
_FORMATTED = re.compile(
    r"""\s*(?P<sign>[-+\u2212(]?)\s*[$€£¥₹]?\s*(?P<inner_sign>-?)
    (?:(?P<point>(?:\d{1,3}(?:[, ]\d{3})+|\d+|(?=\.\d))(?:\.\d+)?(?:[eE][-+]?\d{1,3})?)
      |(?P<comma>(?:\d{1,3}(?:[. ]\d{3})+|\d+),\d+))
    (?:\s*[%$€£¥₹]|\ [A-Z]{3})?\)?\s*""",
    re.VERBOSE | re.ASCII,
)
_EPOCH = datetime(1, 1, 1)
_EPOCH_IN_UTC = _EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_NANOSECONDS = re.compile(r"\.\d{6}(\d{1,3})")
_YEAR_BC = re.compile(r"(\d+)-(\d\d)-(\d\d).*\bBC\b.*")
_LONG_YEAR = re.compile(r"(\d{5,})-(\d\d)-(\d\d).*")
_SPAN_PART = re.compile(r"([-+]?\d+) (year|mon|day)|([-+]?)(\d+):(\d\d):(\d\d(?:\.\d+)?)")
# A month has 30 days here, as it has when PostgreSQL compares intervals.
_SECONDS = {"year": 360 * 86_400, "mon": 30 * 86_400, "day": 86_400}
_SIGNED_DAYS = re.compile(r"([-+])(\d+) (\d\d:.*)")
_YEARS_AND_MONTHS = re.compile(r"([-+])(\d+)-(\d\d)")
_OFFSET = re.compile(r".*:.*([-+])(\d\d):(\d\d)")


def sort_key_for(type_name: str) -> Callable[[Any], SortKey]:
    """For the values of a column that are not NULL. In SQLite, one column may hold any kinds of them."""
    kind = declared_kind(type_name)
    read_text: Callable[[str], SortKey] = lru_cache(1024)(_text_key)
    if kind is Decimal:
        read_text = _decimal_key
    elif kind in (date, datetime):
        read_text = _moment_key
    elif type_name.startswith(("interval", "time")):
        read_text = _span_key

    def key(value: Any) -> SortKey:
        if type(value) in _NUMBER_CLASSES:
            return (_NUMBER, value) if value == value else _WORDS["nan"]
        if type(value) is bytes:
            return _TEXT, value[:_SORTED_CHARACTERS].hex()
        text = as_text(value)[:_SORTED_CHARACTERS]
        if kind is not str and (word := _WORDS.get(text.lower())):
            return word
        return read_text(text)

    return key


def _decimal_key(text: str) -> SortKey:
    try:
        return _NUMBER, Decimal(text)
    except InvalidOperation:
        return _text_key(text)


def _text_key(text: str) -> SortKey:
    """As a reader would sort: without regard to case or accents, and `item 9` before `item 10`."""
    if found := _FORMATTED.fullmatch(text):
        return _NUMBER, _formatted_number(found)
    letters = text.casefold()
    if not letters.isascii():
        letters = "".join(filterfalse(unicodedata.combining, unicodedata.normalize("NFKD", letters)))
    return _TEXT, _DIGITS.sub(_with_length, letters)


def _formatted_number(found: re.Match[str]) -> Decimal:
    digits = (found["point"] or "").replace(",", "")
    if found["comma"]:
        digits = found["comma"].replace(".", "").replace(",", ".")
    is_negative = found["inner_sign"] or found["sign"] not in ("", "+")
    return Decimal(("-" if is_negative else "") + digits.replace(" ", ""))


def _with_length(found: re.Match[str]) -> str:
    digits = found[0].lstrip("0")
    return f"{len(digits):04}{digits}"


def _moment_key(text: str) -> SortKey:
    """In nanoseconds, and in UTC where there is an offset."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return _unusual_day_key(text)
    elapsed = moment - (_EPOCH_IN_UTC if moment.tzinfo else _EPOCH)
    found = _NANOSECONDS.search(text)
    nanoseconds = int(found[1].ljust(3, "0")) if found else 0
    return _NUMBER, elapsed // _MICROSECOND * 1000 + nanoseconds


def _unusual_day_key(text: str) -> SortKey:
    if found := _YEAR_BC.fullmatch(text):
        return _BEFORE_CHRIST, -10_000 * int(found[1]) + int(found[2] + found[3])
    if found := _LONG_YEAR.fullmatch(text):
        return _NUMBER, int("".join(found.groups())) * 10**20
    return (_NUMBER, -1) if text.startswith("0000-") else _text_key(text)


def _span_key(text: str) -> SortKey:
    """An interval or a time of day, in seconds."""
    if found := _YEARS_AND_MONTHS.fullmatch(text):
        text = f"{found[1]}{found[2]} year {found[1]}{found[3]} mon"
    elif found := _SIGNED_DAYS.fullmatch(text):  # One sign holds for both parts.
        text = f"{found[1]}{found[2]} day {found[1]}{found[3]}"
    if not (parts := _SPAN_PART.findall(text)):
        return _text_key(text)
    total = Decimal()
    for count, unit, sign, hours, minutes, seconds in parts:
        if unit:
            total += int(count) * _SECONDS[unit]
        else:
            clock = int(hours) * 3600 + int(minutes) * 60 + Decimal(seconds)
            total += -clock if sign == "-" else clock
    if found := _OFFSET.fullmatch(text):
        offset = int(found[2]) * 3600 + int(found[3]) * 60
        total += offset if found[1] == "-" else -offset
    return _NUMBER, total
