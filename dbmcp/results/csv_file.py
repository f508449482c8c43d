"""Writes rows as CSV, in which NULL is an empty cell and empty text is a pair of quotes.

Before Python 3.12, the csv module cannot write the two differently.
"""

import base64
import re
from collections.abc import Sequence
from typing import Any, BinaryIO

import orjson

from dbmcp.results.rows import Rows
from dbmcp.results.values import to_json, unique_names

# What a spreadsheet would run; a negative number or time is not among it.
_FORMULA = re.compile(r"[\t\r\n]|\s*(?:[=+@\uff1d\uff0b\uff0d\uff20]|-(?![\d.:]+(?:[eE][-+]?\d+)?\Z|Infinity\Z))")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')


class CsvLines:
    def __init__(self) -> None:
        self.escaped = 0  # The cells that were given an apostrophe.

    def line(self, row: Sequence[Any]) -> str:
        cells = [str(value) if type(value) is int else self._cell(value) for value in row]
        return f"{','.join(cells)}\r\n"

    def _cell(self, value: Any) -> str:
        if value is None:
            return ""
        text = value if type(value) is str else _text(value)
        if not text[:1].isalnum() and _FORMULA.match(text):
            self.escaped += 1
            text = f"'{text}"
        if not text or _NEEDS_QUOTES.search(text):
            return '"' + text.replace('"', '""') + '"'
        return text


class CsvFile:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._lines = CsvLines()

    def write(self, result: Rows) -> None:
        names = unique_names([column.name for column in result.columns])
        self._file.write(self._lines.line(names).encode())
        self._file.writelines(map(str.encode, map(self._lines.line, result.rows)))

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
