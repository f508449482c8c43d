"""A column's values as the cells of a sheet. What a cell cannot hold exactly is written as text.

XlsxWriter takes ten times as long for a cell, so it writes all of a workbook but these.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from dbmcp.results.typed import FineMoment, as_text, typed
from dbmcp.system.secrets import HIDDEN

MAX_CHARACTERS = 32_767
EMPTY = "/>"  # Each cell is given as what follows `<c r="A1"`.
# The prefix, which is no part of the text, keeps it text even after a person has edited the cell.
QUOTE_PREFIX = "'"

_DIGITS = 15  # Of a decimal number, that a cell keeps.
_MOST_DECIMALS = 30
_SMALLEST, _LARGEST = 2.2251e-308, 9.99999999999999e307
_SHOWN_IN_FULL = 10**11  # From here on, the general format shows an exponent.
_DAY_ZERO = datetime(1899, 12, 30)
_FIRST_DAY = date(1900, 3, 1)  # Before it, spreadsheets disagree by a day or have no dates.
_DAY = timedelta(days=1)
_FORMULA_STARTS = ("=", "+", "-", "@")
_BY_DECIMALS = ["0", *(f"0.{'0' * decimals}" for decimals in range(1, _MOST_DECIMALS + 1))]
_CLOCKS = ("hh:mm:ss", "hh:mm:ss.000")
_SHORT_DECIMALS = re.compile(r"(?:(?=[^\n]{1,15}\n)-?[0-9]+(?:\.[0-9]+)?\n)*+")
_WHOLE_SECONDS = re.compile(r"(?:[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-9]{2}\n)*+")
# What XML cannot hold has Excel's own notation, and so has the start of a text that looks like that.
_UNWRITABLE = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9a-fA-F]{4}_)")

NUMBER_FORMATS = (*_BY_DECIMALS, "yyyy-mm-dd", *_CLOCKS, *(f"yyyy-mm-dd {clock}" for clock in _CLOCKS))

Number = tuple[float, str]  # With its format.


class Cells:
    """Writes one column."""

    def __init__(self, kind: type, styles: Mapping[str, int]) -> None:
        """`styles` has the number of each of the NUMBER_FORMATS, and of QUOTE_PREFIX."""
        self._kind = kind
        self._styles = {"": ""} | {name: f' s="{number}"' for name, number in styles.items()}
        self._by_decimals = [self._styles[name] for name in _BY_DECIMALS]
        self.as_text_count = 0  # Of the values that are not text, and are written as that.

    def of(self, stored: Sequence[Any]) -> list[str]:
        present = [value for value in stored if value is not None]
        cells = self._all_alike(present)
        if cells is None:
            cells = list(map(self._cell, present, typed(present, self._kind)))
        if len(present) == len(stored):
            return cells
        following = iter(cells)
        return [EMPTY if value is None else next(following) for value in stored]

    def _all_alike(self, values: Sequence[Any]) -> list[str] | None:
        """The same cells as `_cell` would give, for the commonest kinds of column. None for any other."""
        kinds = set(map(type, values))
        if kinds == {int} and max(map(abs, values)) < _SHOWN_IN_FULL:
            return [f"><v>{value}</v></c>" for value in values]
        if kinds != {str}:
            return None
        if self._kind not in _NUMBERS:
            return self.texts(values)
        if self._kind is Decimal and _each_fits(_SHORT_DECIMALS, values):
            return [f"{self._by_decimals[len(text.partition('.')[2])]}><v>{text}</v></c>" for text in values]
        if self._kind is datetime and _each_fits(_WHOLE_SECONDS, values) and min(values) >= _FIRST_DAY.isoformat():
            return self._moments(values)
        return None

    def _moments(self, texts: Sequence[str]) -> list[str] | None:
        try:
            moments = list(map(datetime.fromisoformat, texts))
        except ValueError:  # Such as 2020-00-00.
            return None
        style = self._styles[f"yyyy-mm-dd {_CLOCKS[0]}"]
        return [f"{style}><v>{(moment - _DAY_ZERO) / _DAY!r}</v></c>" for moment in moments]

    def _cell(self, stored: Any, value: Any) -> str:
        kind = type(value)
        if kind is bool:
            return f' t="b"><v>{value:d}</v></c>'
        if kind in _NUMBERS and (number := _NUMBERS[kind](value)):
            return f"{self._styles[number[1]]}><v>{number[0]!r}</v></c>"
        if kind in _NUMBERS or (kind is str and self._kind in _NUMBERS and value != HIDDEN):
            self.as_text_count += 1
        return self.texts([as_text(stored)])[0]

    def texts(self, texts: Sequence[str]) -> list[str]:
        joined = "".join(texts)
        if not joined.isprintable() or any(sign in joined for sign in ("&", "<", ">", "_x")):
            texts = list(map(_escaped, texts))
        prefix = self._styles[QUOTE_PREFIX]
        return [
            f'{prefix if text.startswith(_FORMULA_STARTS) else ""} t="inlineStr"><is><t xml:space="preserve">{text}'
            "</t></is></c>"
            for text in texts
        ]


def pieces(text: str) -> list[str]:
    """Each fits a cell, in which an emoji counts as two characters."""
    size = MAX_CHARACTERS // 2 if max(text, default="") > "\uffff" else MAX_CHARACTERS
    return [text[start : start + size] for start in range(0, len(text), size)] or [""]


def _each_fits(as_lines: re.Pattern[str], texts: Sequence[str]) -> bool:
    lines = "\n".join(texts) + "\n"
    return lines.count("\n") == len(texts) and bool(as_lines.fullmatch(lines))


def _escaped(text: str) -> str:
    text = _UNWRITABLE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _integer(value: int) -> Number | None:
    return (value, "" if abs(value) < _SHOWN_IN_FULL else "0") if abs(value) < 10**_DIGITS else None


def _float(value: float) -> Number | None:
    return (value, "") if not value or _SMALLEST <= abs(value) <= _LARGEST else None


def _decimal(value: Decimal) -> Number | None:
    if not value.is_finite() or abs(value) >= 10**_DIGITS or Decimal(f"{float(value):.{_DIGITS}g}") != value:
        return None
    decimals = -int(value.as_tuple().exponent)
    if decimals > _MOST_DECIMALS:
        return _float(float(value))
    return float(value), _BY_DECIMALS[max(decimals, 0)]


def _date(value: date) -> Number | None:
    return ((value - _DAY_ZERO.date()).days, "yyyy-mm-dd") if value >= _FIRST_DAY else None


def _moment(value: datetime) -> Number | None:
    """A cell has no time zone, and nothing finer than a millisecond."""
    if value.tzinfo or value.microsecond % 1000 or value.date() < _FIRST_DAY:
        return None
    return (value - _DAY_ZERO) / _DAY, f"yyyy-mm-dd {_CLOCKS[bool(value.microsecond)]}"


def _time(value: time) -> Number | None:
    if value.tzinfo or value.microsecond % 1000:
        return None
    return (datetime.combine(_DAY_ZERO, value) - _DAY_ZERO) / _DAY, _CLOCKS[bool(value.microsecond)]


_NUMBERS: dict[type, Callable[[Any], Number | None]] = {
    int: _integer,
    float: _float,
    Decimal: _decimal,
    date: _date,
    datetime: _moment,
    time: _time,
    FineMoment: lambda _: None,
}
