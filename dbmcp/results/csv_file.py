"""Writes rows as CSV, in which NULL is an empty cell and empty text is a pair of quotes.

Before Python 3.12, the csv module cannot write the two differently.
"""

import base64
import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from types import NoneType
from typing import Any, BinaryIO

import orjson

from dbmcp.results.rows import Batch, Rows, in_lists
from dbmcp.results.values import to_json, unique_names

# What a spreadsheet would run; a negative number or time is not among it.
_FORMULA = re.compile(r"[\t\r\n]|\s*(?:[=+@\uff1d\uff0b\uff0d\uff20]|-(?![\d.:]+(?:[eE][-+]?\d+)?\Z|Infinity\Z))")
# The same after each line break, for a whole column at once. It finds a little more.
_MAY_HAVE_FORMULA = re.compile(r"\n\s*(?:[=+@\uff1d\uff0b\uff0d\uff20]|-(?![\d.:]+$))", re.MULTILINE)
_NEEDS_QUOTES = re.compile(r'[",\r\n]')


class CsvLines:
    def __init__(self) -> None:
        self.escaped = 0  # The cells that were given an apostrophe.

    def line(self, row: Sequence[Any]) -> str:
        cells = [str(value) if type(value) is int else self._cell(value) for value in row]
        return f"{','.join(cells)}\r\n"

    def lines(self, batch: Batch) -> str:
        """The same as `line` for each row, but a column is first looked at as a whole, which is far quicker."""
        return "\r\n".join(map(",".join, zip(*map(self._cells, batch), strict=True))) + "\r\n"

    def _cells(self, values: Sequence[Any]) -> Iterable[str]:
        if type(values[0]) is str:
            with suppress(TypeError):  # To join them is the quickest test that all are text.
                return self._text_cells(values, has_nulls=False)
        kinds = set(map(type, values))
        has_nulls = NoneType in kinds
        kinds.discard(NoneType)
        if kinds == {int}:
            return ["" if value is None else str(value) for value in values] if has_nulls else map(str, values)
        if kinds == {float} and math.isfinite(sum(filter(None, values))):
            return orjson.dumps(values).decode()[1:-1].replace("null", "").split(",")
        if kinds != {str}:
            return map(self._cell, values)
        return self._text_cells(values, has_nulls=has_nulls)

    def _text_cells(self, values: Sequence[Any], *, has_nulls: bool) -> Iterable[str]:
        texts = [value for value in values if value is not None] if has_nulls else values
        joined = "\n".join(texts)
        has_breaks = "\r" in joined or "\t" in joined or joined.count("\n") >= len(texts)
        has_signs = not joined.isascii() or any(sign in joined for sign in "=+@-")
        if has_breaks or (has_signs and _MAY_HAVE_FORMULA.search(f"\n{joined}")):
            return map(self._cell, values)
        if has_nulls or "," in joined or '"' in joined or not all(texts):
            return [value if value and "," not in value and '"' not in value else _quoted(value) for value in values]
        return values

    def _cell(self, value: Any) -> str:
        if value is None:
            return ""
        text = value if type(value) is str else _text(value)
        if not text[:1].isalnum() and _FORMULA.match(text):
            self.escaped += 1
            text = f"'{text}"
        if not text or _NEEDS_QUOTES.search(text):
            return _quoted(text)
        return text


def _quoted(text: str | None) -> str:
    return "" if text is None else '"' + text.replace('"', '""') + '"'


class CsvFile:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._lines = CsvLines()

    def write(self, result: Rows) -> None:
        names = unique_names([column.name for column in result.columns])
        self._file.write(self._lines.line(names).encode())
        if result.batches is not None:
            self._file.writelines(self._lines.lines(batch).encode() for batch in result.batches)
            return
        for rows in in_lists(result.rows):
            text = self._lines.lines(list(zip(*rows, strict=True))) if names else "\r\n" * len(rows)
            self._file.write(text.encode())

    def warning(self) -> str:
        if not self._lines.escaped:
            return ""
        cells = "1 cell" if self._lines.escaped == 1 else f"{self._lines.escaped} cells"
        return (
            f"An apostrophe was put before the text of {cells}, which a spreadsheet would run as a formula. "
            "For the exact values, export to .jsonl, .xlsx or .parquet."
        )


def _text(value: Any) -> str:
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(value).decode()
    shown = to_json(value, None)
    return shown if isinstance(shown, str) else orjson.dumps(shown).decode()
