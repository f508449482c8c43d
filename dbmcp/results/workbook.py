"""Writes results as an Excel workbook, with a sheet for each."""

import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, repeat
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import ZIP_DEFLATED, ZipFile

from xlsxwriter import Workbook
from xlsxwriter.utility import xl_col_to_name, xl_range

from dbmcp.errors import TooLarge
from dbmcp.results.cells import EMPTY, MAX_CHARACTERS, NUMBER_FORMATS, QUOTE_PREFIX, Cells, pieces
from dbmcp.results.rows import Rows
from dbmcp.results.spool import Spool
from dbmcp.results.typed import as_text, declared_kind, storable

MAX_ROWS, MAX_COLUMNS = 1_048_575, 16_384
_MAY_OVERFLOW = MAX_CHARACTERS // 8  # A value's length in Python, which base64 or JSON's escapes may multiply.
_LONGEST_HEADER = MAX_CHARACTERS // 2
_NARROWEST, _WIDEST, _MARGIN, _FILTER_BUTTON = 8, 60, 2, 2
_INSTEAD = "Export to .parquet or .csv"
_ROWS_UNDER_HEADER = re.compile(r'<row r="2".*(?=</sheetData>)', re.DOTALL)
_DIMENSION = re.compile(r'(?<=<dimension ref=")[^"]*')
_MAY_PASS_2_GB = 50_000_000  # The bytes of spooled rows. Some programs cannot open a file that is ready for more.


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
        frame = io.BytesIO()
        styles = self._write_frame(frame)
        sheets = {f"xl/worksheets/sheet{number}.xml": sheet for number, sheet in enumerate(self._sheets, 1)}
        with ZipFile(frame) as parts, ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as book:
            for name in parts.namelist():
                if name not in sheets:
                    book.writestr(name, parts.read(name))
                    continue
                with book.open(name, "w", force_zip64=sheets[name].may_be_vast) as part:
                    part.writelines(map(str.encode, sheets[name].filled(parts.read(name).decode(), styles)))
        if len(self._sheets) == 1:
            return self._sheets[0].warning()
        warnings = [sheet.warning() for sheet in self._sheets]
        return " ".join(f"Sheet {number}: {warning}" for number, warning in enumerate(warnings, 1) if warning)

    def _write_frame(self, file: BinaryIO) -> dict[str, int]:
        """The workbook without its rows. Gives the styles' numbers, which they get by being used under the header."""
        with Workbook(file, {"in_memory": True}) as book:
            bold = book.add_format({"bold": True})
            formats = {name: book.add_format({"num_format": name}) for name in NUMBER_FORMATS}
            formats[QUOTE_PREFIX] = book.add_format({"quote_prefix": True})
            for number, sheet in enumerate(self._sheets, 1):
                worksheet = book.add_worksheet(f"Result {number}" if len(self._sheets) > 1 else "Result")
                sheet.write_header(worksheet, bold)
                for row, style in enumerate(formats.values(), 1):
                    worksheet.write_blank(row, 0, None, style)
        return {name: style.xf_index for name, style in formats.items()}


class _Sheet:
    def __init__(self, spool: Spool, on_rows: Callable[[int], None]) -> None:
        self._spool = spool
        self._names = spool.names
        self._on_rows = on_rows
        self._as_text: dict[str, int] = {}
        self._width = 0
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
            for place, values in enumerate(zip(*rows, strict=True)):
                width = _longest(values)
                self._widths[place] = max(self._widths[place], width)
                if width > _MAY_OVERFLOW:
                    self._cells_needed |= Counter({place: max(map(len, map(pieces, map(as_text, storable(values)))))})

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

    @property
    def may_be_vast(self) -> bool:
        return self._spool.disk_bytes + self._spool.row_count * len(self._names) > _MAY_PASS_2_GB

    def write_header(self, sheet: Any, bold: Any) -> None:
        headers = self._headers()
        self._width = len(headers)
        for place, (header, width) in enumerate(zip(headers, chain(self._widths, repeat(_WIDEST)), strict=False)):
            sheet.write_string(0, place, header, bold)
            sheet.set_column(place, place, min(max(len(header) + _FILTER_BUTTON, width) + _MARGIN, _WIDEST))
        sheet.freeze_panes(1, 0)
        if headers:
            sheet.autofilter(0, 0, self._spool.row_count, len(headers) - 1)

    def filled(self, frame: str, styles: Mapping[str, int]) -> Iterator[str]:
        """The sheet's XML, with the result's rows in place of those of its frame."""
        start, end = _ROWS_UNDER_HEADER.split(frame)
        yield _DIMENSION.sub(xl_range(0, 0, self._spool.row_count, max(self._width - 1, 0)), start)
        writers = [Cells(declared_kind(column.type), styles) for column in self._spool.columns]
        starts = [f'<c r="{xl_col_to_name(place)}' for place in range(self._width)]
        first = 2
        for batch in self._spool.batches():
            count = len(batch[0])
            numbers = [f'{number}"' for number in range(first, first + count)]
            parts: list[Iterable[str]] = [repeat('<row r="'), numbers, repeat(">")]
            for cell_start, cells in zip(starts, self._cells(batch, writers), strict=True):
                parts += [repeat(cell_start), numbers, cells]
            yield "".join(map("".join, zip(*parts, repeat("</row>"), strict=False)))
            first += count
            self._on_rows(count)
        yield end
        counts = zip(self._names, (writer.as_text_count for writer in writers), strict=True)
        self._as_text = {name: count for name, count in counts if count}

    def _cells(self, batch: Sequence[Sequence[Any]], writers: Sequence[Cells]) -> list[list[str]]:
        """Those of each column, and then of the columns in which long values go on."""
        columns = [writer.of(values) for writer, values in zip(writers, batch, strict=True)]
        columns += [[EMPTY] * len(batch[0]) for _ in range(len(columns), self._width)]
        for place, further in self._continued_at.items():
            for row, value in enumerate(batch[place]):
                first, *rest = writers[place].texts(pieces(as_text(value)))
                if rest:
                    columns[place][row] = first
                for column, cell in enumerate(rest, further):
                    columns[column][row] = cell
        return columns


def _longest(values: Sequence[Any]) -> int:
    kinds = set(map(type, values))
    if kinds == {str}:
        return max(map(len, values))
    candidates = (min(values), max(values)) if kinds == {int} else storable(values)
    return max(map(len, map(str, candidates)))


def _refuse_past_last_column(count: int) -> None:
    if count > MAX_COLUMNS:
        raise TooLarge(f"A sheet holds at most {MAX_COLUMNS:,} columns.", f"{_INSTEAD}.")
