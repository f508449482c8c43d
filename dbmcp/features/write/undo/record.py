"""The file that holds one write's rows. docs/undo.md describes the format, which later releases must go on reading."""

import hashlib
import math
import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any, BinaryIO, NamedTuple

import orjson

from dbmcp.catalog.model import TableKey
from dbmcp.engine.changes.model import MAX_ROWS, Field, Layout, Pair, Row, TooManyRows
from dbmcp.engine.changes.recorder import Origin
from dbmcp.engine.changes.shelf import MAX_BYTES, Shelved, TooManyBytes, batches, size_of
from dbmcp.features.write.undo.journal import time_of

FORMAT, VERSION = "dbmcp-undo", 1
_ROWS_PER_LINE = 1000
_TAIL_BYTES = 200_000
_INFINITIES = frozenset({math.inf, -math.inf})
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")

Step = dict[Layout, list[Pair]]  # What one statement changed.


class Damaged(Exception):
    """A record cannot be trusted, and none of it is used. The text completes "The record ..."."""


class Header(NamedTuple):
    id: str
    time: str
    caller: str
    origin: Origin
    sql: str
    undoes: str | None = None  # For the record of an undo, the write that it undid.


class Summary(NamedTuple):
    rows: int  # All that the record holds.
    affected: int  # The write's own count.
    named: Sequence[TableKey]  # The tables that the write named.
    tables: Sequence[TableKey]  # Those that have rows here.
    has_aliases: bool
    counts: Sequence[int]  # The rows of each of the `tables`. Empty in a record of the first release.
    compared: Sequence[TableKey]  # It may have set a masked column of these, in rows that it left as they were.
    sealed: int  # When its write held all its locks, in nanoseconds since 1970.


@dataclass
class Record:
    header: Header
    summary: Summary
    steps: list[Step]
    aliases: list[tuple[str, str]]  # The fingerprints of a row that triggers changed again, and of what it stands for.


def fingerprint(layout: Layout, row: Row) -> str:
    text = orjson.dumps([layout.table, [_tagged(value) for value in row[: len(layout.fields)]]])
    return hashlib.sha256(text).hexdigest()[:32]


class RecordWriter:
    """A Sink that streams to a file, so that a large write takes little memory."""

    def __init__(self, file: BinaryIO, header: Header) -> None:
        self._file = file
        self._digest = hashlib.sha256()
        self._numbers: dict[Layout, int] = {}
        self._step = self._bytes = 0
        self._counts = Counter[TableKey]()
        self._has_aliases = False
        self._is_of_undo = bool(header.undoes)  # It has the rows of a record that fitted, and may be a little larger.
        fields = header._asdict()
        origin = fields.pop("origin")._asdict()
        self._line({"format": FORMAT, "version": VERSION} | fields | origin)
        file.flush()

    def _line(self, value: Mapping[str, Any]) -> None:
        self._write(orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE))

    def _write(self, line: bytes) -> None:
        self._bytes += len(line)
        if self._bytes > MAX_BYTES and not self._is_of_undo:
            raise TooManyBytes
        self._digest.update(line)
        self._file.write(line)

    def begin_step(self) -> None:
        self._step += 1
        self._start = self._bytes, self._digest.copy(), dict(self._numbers), self._counts.copy()

    def start_over(self) -> None:
        self._bytes, digest, numbers, counts = self._start
        self._digest, self._numbers, self._counts = digest.copy(), dict(numbers), counts.copy()
        self._file.seek(self._bytes)
        self._file.truncate()

    def add(self, layout: Layout, pairs: Sequence[Pair]) -> None:
        self._counts[layout.table] += len(pairs)
        if self._counts.total() > MAX_ROWS:
            raise TooManyRows
        if pairs and layout not in self._numbers:
            self._numbers[layout] = number = len(self._numbers)
            columns = [[each.name, each.type] for each in layout.fields]
            self._line({"table": number, "name": layout.table, "columns": columns, "key": layout.key})
        for start in range(0, len(pairs), _ROWS_PER_LINE):
            place = {"step": self._step, "table": self._numbers[layout]}
            for line in _lines(place, pairs[start : start + _ROWS_PER_LINE], holds_text=layout.holds_text):
                self._write(line)

    def add_aliases(self, aliases: Sequence[tuple[str, str]]) -> None:
        if aliases:
            self._has_aliases = True
            self._line({"aliases": aliases})

    def finish(self, affected: int, named: Sequence[TableKey], compared: Sequence[TableKey]) -> None:
        """The record is on the disk when this returns."""
        tables = list(dict.fromkeys(layout.table for layout in self._numbers))
        summary = {
            "rows": self._counts.total(),
            "affected": affected,
            "named": named,
            "tables": tables,
            "hasAliases": self._has_aliases,
            "counts": [self._counts[table] for table in tables],
            "compared": compared,
            "sealed": time.time_ns(),
        }
        self._line({"summary": summary})
        self._file.write(_seal(self._digest.hexdigest()))
        self._file.flush()
        os.fsync(self._file.fileno())


def _pair_size(pair: Pair) -> int:
    before, after = pair
    return size_of(before or ()) + size_of(after or ())


def _seal(digest: str) -> bytes:
    return b'{"sha256":"%b"}\n' % digest.encode()


def _lines(place: Mapping[str, int], pairs: Sequence[Pair], *, holds_text: bool) -> Iterator[bytes]:
    """Most rows hold only what JSON can, and are not looked at value by value."""
    with suppress(orjson.JSONEncodeError):
        line = orjson.dumps({**place, "rows": pairs}, default=_tagged_bytes, option=orjson.OPT_APPEND_NEWLINE)
        if holds_text or not _has_infinity(pairs, line):
            yield line
            return
    for some in batches(pairs, _pair_size):
        tagged = [[row and [_tagged(value) for value in row] for row in pair] for pair in some]
        yield orjson.dumps({**place, "rows": tagged}, option=orjson.OPT_APPEND_NEWLINE)


def _tagged_bytes(value: Any) -> Any:
    if isinstance(value, Shelved):
        raise TypeError  # Such values must not all be fetched at once.
    return _tagged(value)


def _has_infinity(pairs: Sequence[Pair], line: bytes) -> bool:
    """orjson writes one as null."""
    rows = list(filter(None, chain.from_iterable(pairs)))
    has_nulls = line.count(b"null") > 2 * len(pairs) - len(rows)
    return has_nulls and not _INFINITIES.isdisjoint(chain.from_iterable(rows))


def _tagged(value: Any) -> Any:
    if isinstance(value, Shelved):
        value = value.value()
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if isinstance(value, str) and not value.isascii() and _ESCAPED_BYTE.search(value):
        return {"text": value.encode(errors="surrogateescape").hex()}
    return value


def _untagged(value: Mapping[str, str]) -> Any:
    ((kind, text),) = value.items()
    if kind == "float":
        return float(text)
    return bytes.fromhex(text) if kind == "bytes" else bytes.fromhex(text).decode(errors="surrogateescape")


def read_header(file: BinaryIO) -> Header:
    file.seek(0)
    try:
        line = orjson.loads(file.readline())
        if line["format"] == FORMAT and line["version"] > VERSION:
            raise Damaged(f"has format {line['version']}, which needs a later release of dbmcp")
        origin = Origin(line["database"], line["session"])
        return Header(line["id"], line["time"], line["caller"], origin, line["sql"], line["undoes"])
    except (ValueError, LookupError, TypeError):
        raise Damaged("is damaged") from None


def read_summary(file: BinaryIO) -> Summary:
    """From the file's end, and without a check of the rest."""
    file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
    try:
        line = orjson.loads(file.read().splitlines()[-2])["summary"]
        return Summary(
            rows=line["rows"],
            affected=line["affected"],
            named=_table_keys(line["named"]),
            tables=_table_keys(line["tables"]),
            has_aliases=line["hasAliases"],
            counts=line.get("counts", ()),
            compared=_table_keys(line.get("compared", ())),
            sealed=line.get("sealed") or time_of(read_header(file).id),
        )
    except (ValueError, LookupError, TypeError):
        raise Damaged("is damaged") from None


def _table_keys(pairs: Sequence[Sequence[str]]) -> list[TableKey]:
    return [(schema, name) for schema, name in pairs]


def read_record(file: BinaryIO) -> Record:
    record = Record(read_header(file), read_summary(file), [], [])
    layouts: dict[int, Layout] = {}
    steps: dict[int, Step] = defaultdict(lambda: defaultdict(list))
    for text in _checked_lines(file):
        line = orjson.loads(text)
        if "columns" in line:
            fields = [Field(name, kind) for name, kind in line["columns"]]
            layouts[line["table"]] = Layout((line["name"][0], line["name"][1]), fields, line["key"])
        elif "step" in line:
            steps[line["step"]][layouts[line["table"]]] += _decoded(line["rows"], has_tags=text.count(b"{") > 1)
        record.aliases += [(actual, meant) for actual, meant in line.get("aliases", ())]
    record.steps = [dict(step) for step in steps.values()]
    return record


def _checked_lines(file: BinaryIO) -> Iterator[bytes]:
    file.seek(0)
    digest, last = hashlib.sha256(), b""
    for line in file:
        digest.update(last)
        last = line
    if last != _seal(digest.hexdigest()):
        raise Damaged("is damaged")
    file.seek(0)
    return iter(file)


def _decoded(pairs: list[list[Any]], *, has_tags: bool) -> list[Pair]:
    for row in filter(None, chain.from_iterable(pairs)) if has_tags else ():
        row[:] = [_untagged(value) if isinstance(value, dict) else value for value in row]
    return [(before, after) for before, after in pairs]
