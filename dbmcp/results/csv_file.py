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


class CsvFile:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._escaped = 0

    def write(self, result: Rows) -> None:
        names = unique_names([column.name for column in result.columns])
        self._file.write(self._line(names))
        self._file.writelines(map(self._line, result.rows))

    def warning(self) -> str:
        if not self._escaped:
            return ""
        cells = "1 cell" if self._escaped == 1 else f"{self._escaped} cells"
        return (
            f"An apostrophe was put before the text of {cells}, which a spreadsheet would run as a formula. "
            "For the exact values, export to .jsonl, .xlsx or .parquet."
        )

    def _line(self, row: Sequence[Any]) -> bytes:
        cells = [str(value) if type(value) is int else self._cell(value) for value in row]
        return f"{','.join(cells)}\r\n".encode()

    def _cell(self, value: Any) -> str:
        if value is None:
            return ""
        text = value if type(value) is str else _text(value)
        if not text[:1].isalnum() and _FORMULA.match(text):
            self._escaped += 1
            text = f"'{text}"
        if not text or _NEEDS_QUOTES.search(text):
            return '"' + text.replace('"', '""') + '"'
        return text


def _text(value: Any) -> str:
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(value).decode()
    shown = to_json(value, None)
    return shown if isinstance(shown, str) else orjson.dumps(shown).decode()
