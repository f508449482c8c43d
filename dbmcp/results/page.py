"""As many rows as fit an answer."""

from collections.abc import Iterable, Sequence
from typing import Any

import orjson

from dbmcp.errors import TooLarge
from dbmcp.results.rows import Row, Rows, take_rows
from dbmcp.results.spool import Spool
from dbmcp.results.values import JsonText, binary, encode_rows, size, to_json, unique_names

_COUNTS = len(',"rowCount":1000000,"truncated":false,"nextOffset":1000000000')
_BATCH_ROWS = 128


def read_page(
    result: Rows, *, max_rows: int, max_bytes: int, compact: bool, offset: int = 0, fetched: Spool | None = None
) -> dict[str, Any]:
    """Fetches one row more than it shows, which is how it knows that there are more.

    `offset` is the number of the result's next row. Every row that is fetched is added to `fetched`, shown or not.
    """
    names = unique_names([column.name for column in result.columns])
    keys = None if compact else names
    columns = [{"name": name, "type": column.type} for name, column in zip(names, result.columns, strict=True)]
    page: dict[str, Any] = {"columns": columns, "rows": []}
    remaining_bytes = max_bytes - size(page) - _COUNTS
    pieces: list[bytes] = []
    count, truncated = 0, False
    while batch := _fetch(result, min(_BATCH_ROWS, max_rows - count), remaining_bytes, fetched):
        encoded = encode_rows(batch, keys)
        if len(encoded) >= remaining_bytes:
            break
        pieces.append(encoded)
        count, remaining_bytes = count + len(batch), remaining_bytes - len(encoded) - 1
    if batch:
        last = _rows_that_fit(batch, keys, remaining_bytes)
        if not last and not count:
            encoded, page["cut"] = _cut_row(batch[0], names, remaining_bytes, compact)
            last = [encoded]
        pieces += last
        count, truncated = count + len(last), len(last) < len(batch)
    if not truncated and (batch or count == max_rows):  # Otherwise the rows have been seen to end.
        truncated = bool(_fetch(result, 1, 0, fetched))
    page |= {"rows": orjson.Fragment(b"[" + b",".join(pieces) + b"]"), "rowCount": count, "truncated": truncated}
    if truncated:
        page["nextOffset"] = offset + count
    return page


def _fetch(result: Rows, max_rows: int, max_bytes: int, fetched: Spool | None) -> list[Row]:
    rows, value_bytes = take_rows(result.rows, max_rows, max_bytes)
    if rows and fetched:
        fetched.hold(rows, value_bytes)
    return rows


def _rows_that_fit(rows: Sequence[Sequence[Any]], keys: Sequence[str] | None, max_bytes: int) -> list[bytes]:
    encoded = []
    for row in rows:
        encoded.append(encode_rows([row], keys))
        max_bytes -= len(encoded[-1]) + 1
        if max_bytes < 0:
            return encoded[:-1]
    return encoded


def _cut_to(length: int, whole: list[Any], cuttable: list[Any], names: list[str]) -> tuple[list[Any], list[str]]:
    """The row's values with none longer than that, and the names of those that were cut."""
    values, cut = list(whole), []
    for index, long in enumerate(cuttable):
        if long is not None and len(long) > length:
            values[index] = long[:length] if isinstance(long, str) else binary(long, length * 3 // 4)
            cut.append(names[index])
    return values, cut


def _cut_row(row: Sequence[Any], names: list[str], max_bytes: int, compact: bool) -> tuple[bytes, list[str]]:
    """Finds the greatest length to which cutting every long value makes the row fit."""
    whole = [to_json(value) for value in row]
    cuttable = [_cuttable(value, shown, max_bytes) for value, shown in zip(row, whole, strict=True)]
    best = None
    shortest, longest = 0, max(max_bytes, 0)
    while shortest <= longest:
        length = (shortest + longest) // 2
        values, cut = _cut_to(length, whole, cuttable, names)
        encoded = orjson.dumps(values if compact else dict(zip(names, values, strict=True)))
        if len(encoded) + size({"cut": cut}) <= max_bytes:
            best, shortest = (encoded, cut), length + 1
        else:
            longest = length - 1
    if best is None:
        raise TooLarge("Even one row of these columns is over the answer's size limit.", "Select fewer columns.")
    return best


def _cuttable(value: Any, shown: Any, max_bytes: int) -> str | bytes | None:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, JsonText) or isinstance(shown, list | dict):
        return orjson.dumps(shown)[: 4 * (max_bytes + 2)].decode(errors="ignore")
    # Half a number or a date would be a wrong value and not a short one.
    return value[: max_bytes + 1] if isinstance(value, str) and len(value) > 64 else None


def fitting(items: Iterable[Any], remaining_bytes: int, *, at_least_one: bool = False) -> list[Any]:
    """The first items that fit a JSON array of `remaining_bytes` bytes."""
    kept: list[Any] = []
    for item in items:
        remaining_bytes -= size(item) + 1
        if remaining_bytes < 1 and (kept or not at_least_one):
            break
        kept.append(item)
    return kept
