"""Reads a whole result through COPY, a column at a time. To load each value by itself takes five times as long."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

from psycopg.abc import Transformer
from psycopg.postgres import types
from psycopg.pq import Format

Cells = list[Any]  # One column's, in some rows: texts, and None for NULL.

_INTEGERS = frozenset(types[name].oid for name in ("int2", "int4", "int8", "oid"))
_FLOATS = frozenset(types[name].oid for name in ("float4", "float8"))
_TEXT, _BOOL, _TIMESTAMP, _TIMESTAMPTZ = (types[name].oid for name in ("text", "bool", "timestamp", "timestamptz"))
_NULL = "\\N"
_ESCAPE = re.compile(r"\\(.)")
_ESCAPED = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v", "\\": "\\"}
_TRUTH = {"t": "true", "f": "false"}
_AFTER_YEAR, _SIGN_OF_HOURS = itemgetter(slice(4, 5)), itemgetter(slice(-3, -2))


def copy_statement(sql: str) -> bytes:
    """Only for a text that the server has parsed by itself, so that it cannot close the parenthesis."""
    return f"COPY ({sql}\n) TO STDOUT".encode()


def batches(blocks: Iterator[bytearray], oids: Sequence[int], loaders: Transformer) -> Iterator[list[Cells]]:
    """Each value is the one that a query would give, or the text that an answer would show for it."""
    converters = [_converter(oid, loaders) for oid in oids]
    width = len(oids)
    for block in blocks:
        has_escapes = b"\\" in block
        cells = block.replace(b"\n", b"\t").decode().split("\t")
        columns = [cells[place:-1:width] for place in range(width)]
        if has_escapes:
            columns = list(map(_unescaped, columns))
        yield [_converted(column, convert) for column, convert in zip(columns, converters, strict=True)]


def _unescaped(cells: Cells) -> Cells:
    if "\\" not in "".join(cells):
        return cells
    return [_without_escapes(cell) if "\\" in cell else cell for cell in cells]


def _without_escapes(cell: str) -> str | None:
    return None if cell == _NULL else _ESCAPE.sub(lambda found: _ESCAPED[found[1]], cell)


def _converted(cells: Cells, convert: Callable[[Cells], Cells] | None) -> Cells:
    if not convert:
        return cells
    if None not in cells:
        return convert(cells)
    values = iter(convert([cell for cell in cells if cell is not None]))
    return [None if cell is None else next(values) for cell in cells]


def _converter(oid: int, loaders: Transformer) -> Callable[[Cells], Cells] | None:
    loader = loaders.get_loader(oid, Format.TEXT)
    if oid in _INTEGERS or type(loader) is type(loaders.get_loader(_TEXT, Format.TEXT)):
        return None
    if oid == _BOOL:
        return lambda cells: list(map(_TRUTH.__getitem__, cells))
    if oid in _FLOATS:
        return lambda cells: list(map(float, cells))

    def load(cells: Cells) -> Cells:
        return list(map(loader.load, map(str.encode, cells)))

    if oid in (_TIMESTAMP, _TIMESTAMPTZ):
        return partial(_timestamps, load, has_zone=oid == _TIMESTAMPTZ)
    return load


def _timestamps(load: Callable[[Cells], Cells], cells: Cells, *, has_zone: bool) -> Cells:
    """All at once, unless one is infinite, is BC, has a long year, or is in a zone with minutes."""
    text = "\n".join(cells)
    if "BC" in text or set(map(_AFTER_YEAR, cells)) != {"-"}:
        return load(cells)
    if has_zone and not set(map(_SIGN_OF_HOURS, cells)) <= {"+", "-"}:
        return load(cells)
    if has_zone:
        text = text.replace("\n", ":00\n") + ":00"
    return text.replace(" ", "T").split("\n")
