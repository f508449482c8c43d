"""Writes results as an Excel workbook, with a sheet for each. What a cell cannot hold exactly is written as text."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from itertools import chain, repeat
from pathlib import Path
from typing import Any, BinaryIO

from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError

from dbmcp.errors import TooLarge
from dbmcp.results.rows import Rows
from dbmcp.results.spool import Spool, as_batch
from dbmcp.results.typed import FineMoment, as_text, declared_kind, typed
from dbmcp.system.secrets import HIDDEN

MAX_ROWS, MAX_COLUMNS, MAX_CHARACTERS = 1_048_575, 16_384, 32_767
_MAY_OVERFLOW = MAX_CHARACTERS // 8  # A value's length in Python, which base64 or JSON's escapes may multiply.
_LONGEST_HEADER = MAX_CHARACTERS // 2
_DIGITS = 15  # Of a decimal number, that a cell keeps.
_MOST_DECIMALS = 30
_SMALLEST, _LARGEST = 2.2251e-308, 9.99999999999999e307
_SHOWN_IN_FULL = 10**11  # From here on, the general format shows an exponent.
_DAY_ZERO = datetime(1899, 12, 30)
_FIRST_DAY = date(1900, 3, 1)  # Before it, spreadsheets disagree by a day or have no dates.
_DAY = timedelta(days=1)
_NARROWEST, _WIDEST, _MARGIN, _FILTER_BUTTON = 8, 60, 2, 2
_INSTEAD = "Export to .parquet or .csv"
_FORMULA_STARTS = ("=", "+", "-", "@")

Number = tuple[float, str]  # With its format.


class _AllDigits(float):
    """XlsxWriter formats a number to 16 digits, and a double can need 17."""

    def __format__(self, _: str) -> str:
        return repr(self).upper()


class WorkbookFile:
    def __init__(self, scratch: Path, on_rows: Callable[[int], None]) -> None:
        self._scratch = scratch
        self._on_rows = on_rows
        self._sheets: list[_Sheet] = []

    def take(self, result: Rows) -> None:
        self._sheets.append(_Sheet(Spool(result.columns, self._scratch), self._on_rows))
        self._sheets[-1].take(result)

    def write(self, file: BinaryIO) -> str:
        """Gives a warning, if there is one."""
        book = Workbook(file, {"constant_memory": True, "tmpdir": str(self._scratch), "use_zip64": True})
        style = cache(lambda key, value: book.add_format({key: value}) if value else None)
        try:
            for number, sheet in enumerate(self._sheets, 1):
                sheet.write(book.add_worksheet(f"Result {number}" if len(self._sheets) > 1 else "Result"), style)
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None
        finally:
            for worksheet in book.worksheets():
                worksheet.row_data_fh.close()
        if len(self._sheets) == 1:
            return self._sheets[0].warning()
        warnings = [sheet.warning() for sheet in self._sheets]
        return " ".join(f"Sheet {number}: {warning}" for number, warning in enumerate(warnings, 1) if warning)


class _Sheet:
    def __init__(self, spool: Spool, on_rows: Callable[[int], None]) -> None:
        self._spool = spool
        self._names = spool.names
        self._on_rows = on_rows
        self._as_text: Counter[str] = Counter()
        self._widths: list[int] = []
        self._cells_needed: Counter[int] = Counter()  # By a column's longest value, if that is long.
        self._continued_at: dict[int, int] = {}

    def take(self, result: Rows) -> None:
        """Rows are fetched far faster than they are written, so too many are refused early."""
        _refuse_past_last_column(len(result.columns))
        self._widths = [_NARROWEST] * len(result.columns)
        for rows in self._spool.filling(result.rows):
            if self._spool.row_count > MAX_ROWS:
                raise TooLarge(
                    f"A sheet holds at most {MAX_ROWS:,} rows under its header, and the result has more.",
                    f"No file was left. {_INSTEAD}, or narrow the query.",
                )
            for place, values in enumerate(as_batch(rows)):
                width = max(map(len, map(str, values)))
                self._widths[place] = max(self._widths[place], width)
                if width > _MAY_OVERFLOW:
                    self._cells_needed |= Counter({place: max(len(_pieces(as_text(value))) for value in values)})

    def warning(self) -> str:
        long = ", ".join(self._names[place] for place in self._continued_at)
        inexact = ", ".join(f"{name} ({count})" for name, count in self._as_text.items())
        warnings = (
            long and f"Text past a cell's {MAX_CHARACTERS:,} characters goes on in columns added at the right: {long}.",
            inexact
            and f"Values that a cell cannot hold exactly are text, which SUM and the like pass over: {inexact}.",
        )
        return " ".join(filter(None, warnings))

    def _headers(self) -> list[str]:
        """The result's own, and then those of the columns in which long values go on."""
        names = list(self._names)
        for place, cells in sorted(self._cells_needed.items()):
            if cells > 1:
                self._continued_at[place] = len(names)
                names += [f"{names[place]} (part {number + 1})" for number in range(1, cells)]
        _refuse_past_last_column(len(names))
        return [name[:_LONGEST_HEADER] for name in names]

    def write(self, sheet: Any, style: Callable[[str, Any], Any]) -> None:
        self._sheet, self._style = sheet, style
        headers = self._headers()
        kinds = [declared_kind(column.type) for column in self._spool.columns]
        for place, (header, width) in enumerate(zip(headers, chain(self._widths, repeat(_WIDEST)), strict=False)):
            sheet.write_string(0, place, header, self._style("bold", True))
            sheet.set_column(place, place, min(max(len(header) + _FILTER_BUTTON, width) + _MARGIN, _WIDEST))
        first = 1
        for batch in self._spool.batches():
            rows = zip(zip(*batch, strict=True), zip(*map(typed, batch, kinds), strict=True), strict=True)
            for row, (stored, values) in enumerate(rows, first):
                self._write_row(row, stored, values, kinds)
            first += len(batch[0])
            self._on_rows(len(batch[0]))
        sheet.freeze_panes(1, 0)
        if headers:
            sheet.autofilter(0, 0, first - 1, len(headers) - 1)

    def _write_row(self, row: int, stored: Sequence[Any], values: Sequence[Any], kinds: Sequence[type]) -> None:
        for place, value in enumerate(values):
            kind = type(value)
            if value is None:
                continue
            if kind is bool:
                self._sheet.write_boolean(row, place, value)
            elif kind in _NUMBERS and (number := _NUMBERS[kind](value)):
                self._sheet.write_number(row, place, number[0], self._style("num_format", number[1]))
            else:
                if kind in _NUMBERS or (kind is str and kinds[place] in _NUMBERS and value != HIDDEN):
                    self._as_text[self._names[place]] += 1
                text = as_text(stored[place])
                if place in self._continued_at:
                    text, *rest = _pieces(text)
                    for further, piece in enumerate(rest, self._continued_at[place]):
                        self._write_text(row, further, piece)
                self._write_text(row, place, text)

    def _write_text(self, row: int, place: int, text: str) -> None:
        """The prefix, which is no part of the text, keeps it text even after a person has edited the cell."""
        self._sheet.write_string(row, place, text, self._style("quote_prefix", text.startswith(_FORMULA_STARTS)))


def _refuse_past_last_column(count: int) -> None:
    if count > MAX_COLUMNS:
        raise TooLarge(f"A sheet holds at most {MAX_COLUMNS:,} columns.", f"{_INSTEAD}.")


def _pieces(text: str) -> list[str]:
    """Each fits a cell, in which an emoji counts as two characters."""
    size = MAX_CHARACTERS // 2 if max(text, default="") > "\uffff" else MAX_CHARACTERS
    return [text[start : start + size] for start in range(0, len(text), size)] or [""]


def _integer(value: int) -> Number | None:
    return (value, "" if abs(value) < _SHOWN_IN_FULL else "0") if abs(value) < 10**_DIGITS else None


def _float(value: float) -> Number | None:
    return (_AllDigits(value), "") if not value or _SMALLEST <= abs(value) <= _LARGEST else None


def _decimal(value: Decimal) -> Number | None:
    if not value.is_finite() or abs(value) >= 10**_DIGITS or Decimal(f"{float(value):.{_DIGITS}g}") != value:
        return None
    decimals = -int(value.as_tuple().exponent)
    if decimals > _MOST_DECIMALS:
        return _float(float(value))
    return _AllDigits(value), f"0.{'0' * decimals}" if decimals > 0 else "0"


def _date(value: date) -> Number | None:
    return ((value - _DAY_ZERO.date()).days, "yyyy-mm-dd") if value >= _FIRST_DAY else None


def _moment(value: datetime) -> Number | None:
    """A cell has no time zone, and nothing finer than a millisecond."""
    if value.tzinfo or value.microsecond % 1000 or value.date() < _FIRST_DAY:
        return None
    return (value - _DAY_ZERO) / _DAY, f"yyyy-mm-dd {_clock(value)}"


def _time(value: time) -> Number | None:
    if value.tzinfo or value.microsecond % 1000:
        return None
    return (datetime.combine(_DAY_ZERO, value) - _DAY_ZERO) / _DAY, _clock(value)


def _clock(value: datetime | time) -> str:
    return "hh:mm:ss.000" if value.microsecond else "hh:mm:ss"


_NUMBERS: dict[type, Callable[[Any], Number | None]] = {
    int: _integer,
    float: _float,
    Decimal: _decimal,
    date: _date,
    datetime: _moment,
    time: _time,
    FineMoment: lambda _: None,
}
