"""One table of a file: its cells as text, and how each column of them is read."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any
from unicodedata import normalize

from dbmcp.plugin import Column, SqlError

from ..duckdb.catalog import type_name
from .cells import Cells
from .reading import TEXT, Reading

FIRST_ROWS = 50  # The header is among these.
GLANCED_ROWS = 12  # A listing takes the types from so few, as a folder may have thousands of files.
_BATCH_ROWS = 10_000
_NAMES_DATE = re.compile(r"(?i)date|datum|day\b|[ _](at|on)\Z|ed\Z")
_SERIAL_DATE = re.compile(r"[34][0-9]{4}([.,][0-9]+)?")  # From 1982 to 2036.
_RECENT_SERIAL_DATE = re.compile(r"4[0-9]{4}([.,][0-9]+)?")  # From 2009.
_NAMES_NUMBER = re.compile(r"(?i)id\Z|no\Z|num|code|zip|amount|price|total|salary|income|count")
_SHORTENED_ID = re.compile(r"[1-9][.,][0-9]{1,5}E\+[12][0-9]")  # As Excel saves a number of 12 digits or more.


class Unreadable(SqlError):
    """A file cannot be read. The message quotes none of its content, as that may be masked."""

    default_hint = "Correct the file, or save it again from the program that made it."

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint, without_values=message)


@dataclass
class Field:
    """A column. Its reading follows from its cells, unless the file states a type."""

    name: str
    cells: Cells
    stated: Reading | None = None

    @property
    def reading(self) -> Reading:
        return self.stated or self.cells.reading

    @property
    def may_hold_serial_dates(self) -> bool:
        texts = self.cells.texts
        if _NAMES_DATE.search(self.name):
            return bool(texts) and all(map(_SERIAL_DATE.fullmatch, texts))
        return len(texts) > 1 and not _NAMES_NUMBER.search(self.name) and all(map(_RECENT_SERIAL_DATE.fullmatch, texts))


@dataclass(eq=False)
class Sheet:
    """The rows are `held` in memory or DuckDB reads them by `scan`. With neither, only the first have been seen."""

    fields: list[Field] = field(default_factory=list)
    read_as: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    name: str = ""  # Within a workbook.
    held: Any = None  # An Arrow table of text, whose columns are c0, c1 and so on.
    # Gives SQL, from the types to read the columns as. Until they are proved there are none, and all are text.
    scan: Callable[[Sequence[str] | None], str] | None = None
    irregular_row: str = "false"  # SQL that holds for a row of `scan` that Python's reader must judge.
    is_provisional: bool = False  # Only the first rows are known to fit the readings.
    has_empty_texts: bool = False  # `scan` tells them from NULL only if it is given types, all VARCHAR.
    has_empty_rows: bool = False  # In what `scan` gives.
    problem: Unreadable | None = None

    @property
    def is_loaded(self) -> bool:
        return self.held is not None or self.scan is not None or self.problem is not None

    def columns(self) -> list[Column]:
        return [Column(each.name, type_name(each.reading.type)) for each in self.fields]

    def assumptions(self) -> dict[str, Any]:
        """`readAs`. What differs between columns is given for each."""
        by_topic: dict[str, dict[str, str]] = {}
        for each in self.fields:
            if each.reading.assumes:
                topic, assumed = each.reading.assumes
                by_topic.setdefault(topic, {})[each.name] = assumed
        shared = {
            topic: by_column if len(set(by_column.values())) > 1 else next(iter(by_column.values()))
            for topic, by_column in by_topic.items()
        }
        if units := {each.name: each.reading.unit for each in self.fields if each.reading.unit}:
            shared["units"] = units
        return self.read_as | shared | ({"typesFrom": "the first rows"} if self.is_provisional else {})

    def about_columns(self, is_wanted: Callable[[str], bool]) -> list[str]:
        """What a query must know of the columns whose names are wanted: why they are text, or differ from the file."""
        wanted = [each for each in self.fields if not each.stated and is_wanted(each.name)]
        warnings = _kept_as_text(wanted)
        if missing := [each.name for each in wanted if each.cells.has_missing_words]:
            warnings.append(f"Words for no value, such as n/a or a dash, are NULL in {some(missing)}.")
        if shares := [each.name for each in wanted if each.reading.unit == "%"]:
            warnings.append(f"The percentages in {some(shares)} are read as fractions: 100% is 1.")
        return warnings

    def doubts(self) -> list[str]:
        """The warnings about the file, and then those about its columns."""
        doubts = self.about_columns(lambda _: True)
        if padded := [each.name for each in self.fields if each.cells.is_padded and each.reading is TEXT]:
            doubts.append(f"Some values of {some(padded)} begin or end with spaces, which trim removes.")
        if serial := [each.name for each in self.fields if each.may_hold_serial_dates]:
            doubts.append(f"{some(serial)} may hold a spreadsheet's dates, as days since 1899-12-30.")
        if short := [each.name for each in self.fields if any(map(_SHORTENED_ID.fullmatch, each.cells.texts))]:
            doubts.append(f"If {some(short)} held long ids, a spreadsheet has rounded them to the form 1.2E+17.")
        return self.warnings + doubts


def _kept_as_text(fields: Sequence[Field]) -> list[str]:
    """One warning for each reason."""
    by_reason: dict[str, list[str]] = {}
    for each in fields:
        if each.cells.doubt:
            by_reason.setdefault(each.cells.doubt, []).append(each.name)
    return [f"Kept as text: {some(names)}. {reason}" for reason, names in by_reason.items()]


def some(names: Sequence[str]) -> str:
    return ", ".join(name[:60] for name in names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")


def unique_names(headers: Iterable[str]) -> list[str]:
    """An empty header is named by its place, and a repeated one gets a number. DuckDB ignores letter case."""
    cleaned = [" ".join(normalize("NFC", header).replace("\0", "").lstrip("\ufeff").split()) for header in headers]
    written = {name.lower() for name in cleaned}
    names: dict[str, str] = {}
    for place, header in enumerate(cleaned):
        name = base = header or f"column{place}"
        number = 0
        while name.lower() in names or (name != header and name.lower() in written):
            number += 1
            name = f"{base}_{number}"
        names[name.lower()] = name
    return list(names.values())


def arrow_table(rows: Iterable[Sequence[Any]], width: int, as_text: Callable[[int, Sequence[Any]], Any]) -> Any:
    """`as_text` is given a column's place and some of its values, and gives each as text or None."""
    import pyarrow

    schema = pyarrow.schema([(f"c{place}", pyarrow.large_string()) for place in range(width)])
    remaining, batches = iter(rows), []
    while batch := list(islice(remaining, _BATCH_ROWS)):
        columns = [as_text(place, values) for place, values in enumerate(zip(*batch, strict=True))]
        batches.append(pyarrow.record_batch(columns, schema=schema))
    return pyarrow.Table.from_batches(batches, schema)


def file_literal(path: Path) -> str:
    return literal(without_globs(path))


def without_globs(path: Path) -> str:
    """DuckDB would read `report 1.csv` for `report [1].csv`."""
    return "".join(f"[{character}]" if character in "[*?" else character for character in str(path))


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
