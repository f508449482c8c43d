"""CSV and TSV files. DuckDB's sniffer is not asked, as it skips the rows that disturb its guess."""

import codecs
import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from .body import Body
from .cells import Cells
from .choices import Choices
from .formats import format_of
from .header import Row, find_header
from .opening import has_empty_quotes, last_bytes, least_size, opened, refuse_large_text
from .separators import DECLARED_SEPARATOR, is_spaced, may_swallow_rows, quotes_all_text, separator_of, swallows_rows
from .sheet import FIRST_ROWS, GLANCED_ROWS, Field, Sheet, Unreadable, file_literal, literal, unique_names
from .totals import may_have_totals

STREAMED_FROM_BYTES = 2_000_000
_SAMPLE_ROWS = 2000
_TAIL_BYTES = 32_000

csv.field_size_limit(2**31 - 1)


class _EmptyText(str):
    """A value that is written as a pair of quotes. An empty one without them is NULL."""

    __slots__ = ()


_EMPTY_TEXT = _EmptyText()


class Delimited:
    """One pass over a file. The first rows settle its layout, so that every pass finds the same columns."""

    def __init__(self, path: Path, file: io.TextIOWrapper, choices: Choices) -> None:
        self._path, self._choices = path, choices
        self._encoding = file.encoding
        first_count = FIRST_ROWS + (choices.header_row or 0)
        head = list(islice(file, first_count)) or [""]
        if "\0" in head[0]:
            raise UnicodeError
        self._separator = choices.separator or separator_of(head, _usual_separator(path))
        self._is_spaced = is_spaced(head, self._separator)
        self._tells_empty_texts = choices.quote != "none" and not quotes_all_text(head)
        self._empty_rows: list[int] = []
        self._short_lines: list[int] = []
        self._width = 0
        self._unjudged: list[Row] = []  # Those that span lines, and came before the width was known.
        rows = self._filled_rows(chain(head, file))
        first = list(islice(rows, first_count))
        if not first:
            raise Unreadable(f"{path.name} is empty.")
        self._header = find_header(first, choices)
        body = [row for row in first if row.number > self._header.number]
        self._names = unique_names(_headers(self._header.names, body))
        self._width = _line_width(self._header.names or self._names, body)
        for row in self._unjudged:
            self._refuse_swallowed(row)
        self._rows = map(self._fitted, chain(body, rows))

    def _cut(self, lines: Iterable[str]) -> Any:
        """A csv reader, whose class has no public name."""
        return csv.reader(
            lines,
            delimiter=self._separator,
            skipinitialspace=self._is_spaced,
            quoting=csv.QUOTE_NONE if self._choices.quote == "none" else csv.QUOTE_MINIMAL,
            strict=True,
        )

    def _filled_rows(self, lines: Iterator[str]) -> Iterator[Row]:
        written: list[str] = []  # The lines of the row at hand.

        def noted() -> Iterator[str]:
            for line in lines:
                written.append(line.removeprefix("\ufeff"))  # Where files were joined, each has brought its mark.
                yield written[-1]

        number = 0
        try:
            for number, cells in enumerate(self._cut(noted()), 1):
                spans_lines = len(written) > 1
                text = "".join(written)
                written.clear()
                if number == 1 and DECLARED_SEPARATOR.fullmatch(self._separator.join(cells)):
                    continue
                if not "".join(cells).strip():
                    self._empty_rows.append(number)
                    continue
                row = Row(number, [cell.strip(" ") for cell in cells] if self._is_spaced else cells)
                if '""' in text and self._tells_empty_texts and "" in cells:
                    row = Row(number, self._with_empty_texts(row.cells, text))
                if spans_lines and self._width:
                    self._refuse_swallowed(row)
                elif spans_lines:
                    self._unjudged.append(row)
                yield row
        except csv.Error:
            raise Unreadable(
                f"Row {number + 1} of {self._path.name} has a quote that is not closed, or text after a closing quote.",
                'A quote inside a quoted value is written twice: "5"" disk". If quotes are plain text in this file, '
                f"add {self._choices.option('quote', 'none')} to the path.",
            ) from None

    def _with_empty_texts(self, cells: Sequence[str], text: str) -> list[str]:
        """Before Python 3.12, the csv module cannot tell. So the row is cut again, with a quote in each empty pair."""
        (marked,) = self._cut([text.replace('""', '""""')])
        return [_EMPTY_TEXT if mark == '"' and not cell else cell for cell, mark in zip(cells, marked, strict=True)]

    def _refuse_swallowed(self, row: Row) -> None:
        if self._choices.quote or not swallows_rows(row.cells, self._separator, self._width, is_spaced=self._is_spaced):
            return
        raise Unreadable(
            f"Row {row.number} of {self._path.name} opens a quote that closes on a later line, "
            "though each of those lines is a whole row.",
            f"If quotes are plain text in this file, add {self._choices.option('quote', 'none')} to the path. "
            f"If it is one value, add {self._choices.option('quote', 'double')}.",
        )

    def _fitted(self, row: Row) -> Row:
        width, cells = len(self._names), row.cells
        if len(cells) == width:
            return row
        if len(cells) > self._width or row.extent > width:
            option = self._choices.option
            raise Unreadable(
                f"Row {row.number} of {self._path.name} has {len(cells)} values, and there are {width} columns.",
                f"A value that holds the separator {self._separator!r} needs quotes around it. If the header or the "
                f"separator was mistaken, add {option('header_row', 'N')} or {option('separator', 'comma')}, "
                "semicolon, tab or pipe to the path.",
            )
        if len(cells) < width:
            self._short_lines.append(row.number)
        return Row(row.number, [*cells[:width], *[""] * (width - len(cells))])

    def glance(self) -> Sheet:
        rows = list(islice(self._rows, GLANCED_ROWS))
        if len(rows) < GLANCED_ROWS and may_have_totals([row.cells for row in rows]):
            return replace(self._held(iter(rows)), held=None)
        return self._sheet(list(zip(*(row.cells for row in rows), strict=True)))

    def hold(self) -> Sheet:
        try:
            refuse_large_text(self._path, "a CSV file that is irregular, may have totals or is not UTF-8")
        except Unreadable as error:
            error.hint += f" {self._choices.option('totals', 'keep')} after the path stops the search for totals."
            raise
        return self._held(self._rows)

    def _held(self, rows: Iterator[Row]) -> Sheet:
        body = Body(rows, len(self._names), self._header, _as_texts)
        body.leave_out_totals(self._choices, has_decimal_commas=self._has_decimal_commas)
        self._short_lines = body.still_among(self._short_lines)
        sheet = self._sheet([column.to_pylist() for column in body.table.slice(0, _SAMPLE_ROWS).columns])
        body.report_to(sheet)
        if empty := sum(number > self._header.number for number in self._empty_rows):
            sheet.read_as["emptyRowsSkipped"] = empty
        return sheet

    @property
    def _has_decimal_commas(self) -> bool:
        if self._choices.decimal_mark:
            return self._choices.decimal_mark == ","
        return self._separator == ";"

    def stream(self) -> Sheet | None:
        """For DuckDB to read in place, strictly and with nothing left to detect. None if the file rules that out."""
        if codecs.lookup(self._encoding).name not in ("utf-8", "utf-8-sig"):
            return None
        sample = [row.cells for row in islice(self._rows, _SAMPLE_ROWS)]
        # DuckDB counts the rows to skip in its own way, so nothing above the header may leave room for that.
        if self._is_spaced or self._short_lines or any(number < self._header.number for number in self._empty_rows):
            return None
        if self._choices.totals != "keep" and may_have_totals(sample + self._last_rows()):
            return None
        sheet = self._sheet(list(zip(*sample, strict=True)))
        quote = "" if self._choices.quote == "none" else '"'
        has_empty_texts = self._tells_empty_texts and has_empty_quotes(self._path, self._separator)
        scan = partial(_scan, self._path, self._separator, quote, self._header.number, self._width, has_empty_texts)
        return replace(sheet, scan=scan, irregular_row=self._irregular_row(sheet), has_empty_texts=has_empty_texts)

    def _last_rows(self) -> list[Sequence[str]]:
        """Those that can be cut without knowing what came before them."""
        lines = last_bytes(self._path, _TAIL_BYTES).decode(errors="replace").splitlines()[1:]
        rows: list[Sequence[str]] = []
        for line in lines[-FIRST_ROWS:]:
            with suppress(csv.Error):
                rows += self._cut([line])
        width = len(self._names)
        return [row[:width] for row in rows if len(row) >= width and "".join(row).strip()]

    def _irregular_row(self, sheet: Sheet) -> str:
        """SQL that holds for the rows that DuckDB takes as they come, and that `hold` would drop or refuse."""
        conditions = []
        labels = [(place, label) for place, label in enumerate(self._header.cells) if label]
        if len(labels) > 1:  # The header again.
            same = (f"c{place} = {literal(label)}" for place, label in labels[:2])
            conditions.append(f"({' AND '.join(same)})")
            conditions.append("starts_with(c0, chr(65279))")  # Or after a byte order mark.
        conditions += [f"c{place} IS NOT NULL" for place in range(len(self._names), self._width)]
        if not self._choices.quote:
            for place, each in enumerate(sheet.fields):
                if not each.cells.candidates:
                    conditions.append(may_swallow_rows(place, self._separator, self._width))
        return " OR ".join(conditions) or "false"

    def _sheet(self, sample: Sequence[Sequence[str | None]]) -> Sheet:
        """`sample` has some cells of each column, or is empty."""
        blank = Cells(frozenset(), self._choices, commas_nearby=self._separator == ";")
        columns = [blank.with_texts(texts) for texts in sample or [()] * len(self._names)]
        if any(cells.suggests_decimal_comma for cells in columns):
            columns = [replace(cells, commas_nearby=True) for cells in columns]
        read_as = {"separator": self._separator, "encoding": self._encoding, "headerRow": self._header.number}
        warnings = [self._header.warning] if self._header.warning else []
        if short := self._short_lines:
            warnings.append(
                f"Rows with fewer values than there are columns: {len(short)}, first row {short[0]}. "
                "They are kept, with NULL in the last columns."
            )
        return Sheet([Field(*each) for each in zip(self._names, columns, strict=True)], read_as, warnings)


def _as_texts(place: int, cells: Sequence[str]) -> list[str | None]:
    return [cell if cell or cell is _EMPTY_TEXT else None for cell in cells]


def _scan(
    path: Path,
    separator: str,
    quote: str,
    header_row: int,
    width: int,
    has_empty_texts: bool,
    types: Sequence[str] | None,
) -> str:
    """With no `types`, the cells are text and a row may not have even an empty value too many."""
    kinds = [*(types or ()), *["VARCHAR"] * width][:width]
    columns = ", ".join(f"c{place}: '{kind}'" for place, kind in enumerate(kinds))
    arguments = (
        f"{file_literal(path)}, auto_detect = false, columns = {{{columns}}}, delim = {literal(separator)}, "
        f"quote = '{quote}', escape = '{quote}', comment = '', strict_mode = true, hive_partitioning = false, "
        f"skip = {max(header_row - 1, 0)}, header = {bool(header_row)}"
    )
    if types:
        return f"read_csv({arguments}, allow_quoted_nulls = {not has_empty_texts})"
    # DuckDB passes over surplus values that are NULL, so nothing may be.
    cells = ", ".join(f"nullif(c{place}, '') AS c{place}" for place in range(width))
    return f"(SELECT {cells} FROM read_csv({arguments}, nullstr = chr(1) || chr(2)))"


def _headers(names: Sequence[str], body: Sequence[Row]) -> list[str]:
    """A separator at the end of every line makes no column, and a row cannot add one to the header's."""
    extents = [row.extent for row in body]
    if not names:
        return [""] * max(extents, default=1)
    return list(names[: max([Row(0, names).extent, *extents])])


def _usual_separator(path: Path) -> str:
    return "\t" if format_of(path.name) == ".tsv" else ","


def _line_width(names: Sequence[str], body: Sequence[Row]) -> int:
    """How many values a line may have: more than the header only if the rows all end in a separator."""
    lines = [row.cells for row in body if len(row.cells) >= len(names)]
    if len(lines) > 2 and lines[-1][-1]:
        lines.pop()  # The file's last line may lack its separator.
    return min(map(len, lines), default=len(names))


def glance(path: Path, choices: Choices) -> list[Sheet]:
    with opened(path, choices) as file:
        return [Delimited(path, file, choices).glance()]


def load(path: Path, choices: Choices) -> list[Sheet]:
    if least_size(path) >= STREAMED_FROM_BYTES:
        with opened(path, choices) as file:
            if sheet := Delimited(path, file, choices).stream():
                return [sheet]
    return [hold(path, choices)]


def hold(path: Path, choices: Choices) -> Sheet:
    with opened(path, choices) as file:
        return Delimited(path, file, choices).hold()
