"""JSON and JSON Lines files. DuckDB's own reader would round long numbers and guess at dates."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from .cells import Cells
from .choices import Choices
from .formats import format_of
from .nested import Number, nested_reading, scalar_text, written
from .opening import opened, refuse_large_text
from .sheet import FIRST_ROWS, GLANCED_ROWS, Field, Sheet, Unreadable, arrow_table, unique_names
from .units import plain_spellings

_MAX_MEGABYTES = 300  # Reading takes over ten times as much memory.
_MAX_COLUMNS = 2000
_FEW_CELLS = 200_000
_MAX_CELLS_A_VALUE = 100  # Past this, nearly all of the table would be NULL.
_HEAD_CHARACTERS = 100_000
_BARE_EXPONENT = re.compile("[eE](?=[0-9])")
_GAP = re.compile(r"[\s,]*")
_SPACE = re.compile(r"\s*")


class _RepeatedKey(ValueError):
    pass


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(made := dict(pairs)) < len(pairs):
        raise _RepeatedKey
    return made


def _real(text: str) -> Number:
    """An exponent gets its sign, as 12E3 without one would pass for a code."""
    return Number(_BARE_EXPONENT.sub("e+", text) if "e" in text or "E" in text else text)


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=_real, parse_int=Number, parse_constant=Number, strict=False
)


def glance(path: Path, choices: Choices) -> list[Sheet]:
    with opened(path, choices) as file:
        first = list(islice(_first_records(file.read(_HEAD_CHARACTERS)), GLANCED_ROWS))
    return [_sheet(path, choices, first if len(first) > 1 and any(first) else _all_documents(path, choices))[0]]


def _first_records(head: str) -> Iterator[Any]:
    """As many as are whole in the beginning of a file."""
    position = len(head) - len(head.lstrip().removeprefix("["))
    with suppress(ValueError):
        while gap := _GAP.match(head, position):
            record, position = _DECODER.raw_decode(head, gap.end())
            yield record


def _all_documents(path: Path, choices: Choices) -> list[Any]:
    refuse_large_text(path, "a JSON file", _MAX_MEGABYTES)
    with opened(path, choices) as file:
        return list(_documents(path, file.read()))


def load(path: Path, choices: Choices) -> list[Sheet]:
    sheet, columns = _sheet(path, choices, _all_documents(path, choices))

    def as_text(place: int, values: Sequence[Any]) -> list[str | None]:
        stated = sheet.fields[place].stated
        if stated is None:
            return [value if value is None or isinstance(value, str) else scalar_text(value) for value in values]
        return [None if value is None else written(value, numbers_as_text=stated.type != "JSON") for value in values]

    try:
        return [replace(sheet, held=arrow_table(zip(*columns, strict=True), len(columns), as_text))]
    except UnicodeError:
        raise Unreadable(f"{path.name} has a \\u escape for half of a character.") from None


def _sheet(path: Path, choices: Choices, documents: list[Any]) -> tuple[Sheet, list[list[Any]]]:
    sheet = Sheet(read_as={"encoding": choices.encoding})
    records = [each if isinstance(each, dict) else {"value": each} for each in _records(documents, path, sheet)]
    keys = list(dict.fromkeys(key for record in records for key in record))
    if not keys:
        raise Unreadable(f"{path.name} is empty.")
    _refuse_keys_as_data(path, len(keys), records)
    columns = [[record.get(key) for record in records] for key in keys]
    sheet.fields = [_field(name, values, choices) for name, values in zip(unique_names(keys), columns, strict=True)]
    return sheet, columns


def _refuse_keys_as_data(path: Path, key_count: int, records: Sequence[dict[str, Any]]) -> None:
    """Each key is a column, with a cell for every record."""
    advice = 'Save it as a list of records that have the same keys, such as {"key": ..., "value": ...}.'
    if key_count > _MAX_COLUMNS:
        raise Unreadable(f"{path.name} has {key_count} different keys, and a table may have {_MAX_COLUMNS}.", advice)
    cell_count = key_count * len(records)
    if cell_count > max(_FEW_CELLS, _MAX_CELLS_A_VALUE * sum(map(len, records))):
        raise Unreadable(
            f"{path.name} has {key_count} different keys, over {_MAX_CELLS_A_VALUE} times as many as a record has.",
            advice,
        )


def _documents(path: Path, text: str) -> Iterator[Any]:
    """One value or several in a row, whichever ending the file's name has."""
    position = 0
    while (space := _SPACE.match(text, position)) and (position := space.end()) < len(text):
        try:
            document, position = _DECODER.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise Unreadable(
                f"Line {error.lineno} of {path.name} is not JSON: {error.msg.removesuffix(' at')}."
            ) from None
        except _RepeatedKey:
            raise Unreadable(f"An object in {path.name} has the same key twice, so one value would be lost.") from None
        yield document


def _records(documents: list[Any], path: Path, sheet: Sheet) -> list[Any]:
    if len(documents) != 1:
        return documents
    (document,) = documents
    if isinstance(document, list):
        return document
    if not isinstance(document, dict) or format_of(path.name) != ".json":
        return documents
    # An API's answer wraps its one list of records in an object.
    lists = [key for key, value in document.items() if _is_list_of_records(value)]
    if len(lists) != 1:
        return documents
    sheet.read_as["records"] = lists[0]
    if len(document) > 1:
        sheet.warnings.append(f"The rows are the list {lists[0]}. The {len(document) - 1} keys beside it are left out.")
    return list(document[lists[0]])


def _is_list_of_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and type(value[0]) is dict


def _field(name: str, values: list[Any], choices: Choices) -> Field:
    """It also writes the numbers that stand in quotes among true ones as those are written."""
    kinds = set(map(type, values))
    cells = Cells(frozenset(), choices, has_types=True, is_all_text=not kinds & {Number, bool})
    if kinds & {list, dict}:
        return Field(name, cells, nested_reading(values))
    if {Number, str} <= kinds:
        texts = {value for value in values if type(value) is str}
        spellings = plain_spellings(texts, choices.decimal_mark)
        cells = replace(cells, has_typed_numerals=True, has_doubtful_mark=spellings is None)
        if spellings:
            values[:] = [spellings.get(value, value) if type(value) is str else value for value in values]
    filled = (scalar_text(value) for value in values if value is not None)
    return Field(name, cells.with_texts(islice(filled, FIRST_ROWS)))
