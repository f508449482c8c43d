"""Loads rows into PostgreSQL: by COPY where that does what an INSERT would."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from types import NoneType
from typing import TYPE_CHECKING, Any, NamedTuple

import psycopg

from dbmcp.plugin import Column, InvalidArgument, Rows, Table
from dbmcp.plugin.loading import Batch, Capacity, Creation, Fault, Kind, Loader, Unfit, signed

from ..dbapi import query_with
from .values import parameter_text

if TYPE_CHECKING:
    from .connection import PostgreSQLConnection

# A domain has the limits of the type under it, also as an array's item.
_COLUMNS = """
    WITH RECURSIVE types(name, depth, oid, modifier, is_array) AS (
        SELECT attname, 0, atttypid, atttypmod, false FROM pg_catalog.pg_attribute
        WHERE attrelid = ?::regclass AND attnum > 0 AND NOT attisdropped
        UNION ALL
        SELECT name, depth + 1, CASE WHEN t.typtype = 'd' THEN t.typbasetype ELSE t.typelem END,
            CASE WHEN t.typtype = 'd' THEN t.typtypmod ELSE modifier END, is_array OR t.typtype <> 'd'
        FROM types JOIN pg_catalog.pg_type t USING (oid)
        WHERE t.typtype = 'd' OR (t.typcategory = 'A' AND t.typlen < 0 AND t.typstorage <> 'p')
    )
    SELECT DISTINCT ON (name) name::text, format_type(oid, modifier), is_array, t.typtype = 'c',
        coalesce(to_jsonb(a) ->> 'attgenerated', '') <> '', coalesce(to_jsonb(a) ->> 'attidentity', '') = 'a'
    FROM types JOIN pg_catalog.pg_type t USING (oid)
    JOIN pg_catalog.pg_attribute a ON a.attrelid = ?::regclass AND a.attname = name
    ORDER BY name, depth DESC
"""
# COPY passes by rules, and is refused under row security.
_TAKES_COPY = "SELECT NOT (relhasrules OR relrowsecurity) FROM pg_catalog.pg_class WHERE oid = ?::regclass"
_SEQUENCES = """
    SELECT attname::text, name, CASE WHEN has_sequence_privilege(name, 'SELECT, USAGE')
        THEN coalesce(pg_sequence_last_value(name::regclass), 0) END
    FROM pg_catalog.pg_attribute, pg_get_serial_sequence(attrelid::regclass::text, attname) name
    WHERE attrelid = ?::regclass AND attnum > 0 AND NOT attisdropped AND name IS NOT NULL
"""
_MONEY = "SELECT scale(0::money::numeric), 1.5::money::text"

_LONGEST_NAME = 63
_INTEGER_BITS = {"smallint": 16, "integer": 32, "bigint": 64}
_NOT_FINITE = "NaN|-?Infinity"
_CLOCK = r"\d\d:\d\d:\d\d(\.\d+)?([+-][\d:]+)?"
_ODD_DAY = r"-?infinity|\d{{5,7}}-\d\d-\d\d{0}|\d{{4}}-\d\d-\d\d{0} BC"
_KEPT_TYPES = re.compile(r"smallint|uuid|jsonb?|interval|inet|cidr|macaddr|xml|time(stamp)? with time zone|date")
_NEW_TYPES: dict[Kind, Sequence[str]] = {
    "integer": ("bigint", "numeric"),
    "decimal": ("numeric",),
    "float": ("double precision", "numeric"),
    "boolean": ("boolean",),
    "binary": ("bytea",),
    "date": ("date",),
    "time": ("time without time zone", "time with time zone"),
    "timestamp": ("timestamp without time zone", "timestamp with time zone"),
    "json": ("json",),
    "array": ("json",),
    "any": ("text", "bytea"),
}
_ARRAY_TYPES = re.compile(r"(smallint|integer|bigint|numeric|real|double precision|boolean|text|date|uuid|bytea)\[\]")
_IN_COPY = re.compile(r"(?m)^COPY .*?, \w+ (\d+)(?:, \w+ (.+?): )?")
_IN_PARAMETER = re.compile(r"portal parameter \$(\d+)")
_ESCAPES = str.maketrans({"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"})
_NULL = "\\N"


class _Sequence(NamedTuple):
    name: str
    last_value: int


class PostgreSQLLoader(Loader):
    connection: "PostgreSQLConnection"

    def __init__(self, connection: "PostgreSQLConnection") -> None:
        super().__init__(connection)
        self._takes_copy = True
        self._always_numbered: set[str] = set()
        self._sequences: dict[str, _Sequence] = {}
        self._highest: dict[str, int] = {}  # Of the values that went into the columns which have a sequence.

    def capacities(self, table: Table) -> dict[str, Capacity]:
        fetch, name = self.connection.fetch, ".".join(map(self.connection.rules.quote, table.key))
        self._takes_copy = bool(fetch(query_with(_TAKES_COPY, name))[0][0])
        sequences = fetch(query_with(_SEQUENCES, name))
        self._sequences = {column: _Sequence(*rest) for column, *rest in sequences if None not in rest}
        capacities = {}
        for column, kind, is_array, is_composite, is_generated, is_numbered in fetch(query_with(_COLUMNS, name, name)):
            capacity = self.capacity(kind)._replace(takes_only=kind.lower()) if is_composite else self.capacity(kind)
            capacities[column] = (_array_of(capacity) if is_array else capacity)._replace(is_generated=is_generated)
            if is_numbered:
                self._always_numbered.add(column)
        return capacities

    def capacity(self, type_name: str) -> Capacity:
        if type_name.endswith("[]"):
            return _array_of(self.capacity(type_name.removesuffix("[]")))
        if type_name == "money":
            return self._money()
        capacity = _capacity(type_name)._replace(holds_nul=False)
        codec = self.connection.raw.info.encoding
        if capacity.kind in ("text", "json") and codec not in ("utf-8", "ascii"):
            return capacity._replace(adjust=partial(_encodable, codec))
        return capacity

    def _money(self) -> Capacity:
        scale, sample = self.connection.fetch(_MONEY)[0]
        return Capacity("text", "money", adjust=partial(_as_money, scale, "1.5" in sample or not scale))

    def types_for(self, kind: Kind, source_type: str, scale: int) -> Sequence[str]:
        is_kept = _KEPT_TYPES.fullmatch(source_type) or _ARRAY_TYPES.fullmatch(source_type)
        return [*([source_type] if is_kept else []), *_NEW_TYPES.get(kind, ()), "text"]

    def creation(self, name: str, types: Mapping[str, str]) -> Creation:
        for each in (*types, *re.findall(r'"((?:[^"]|"")*)"', name)):
            if len(each.encode()) > _LONGEST_NAME:
                raise InvalidArgument(f"The name {each[:200]} would be cut to 63 bytes.", "Give it a shorter one.")
        return super().creation(name, types)

    def values(self, rows: int) -> str:
        overrides = not self._always_numbered.isdisjoint(self.load.columns)
        return f"OVERRIDING SYSTEM VALUE {super().values(rows)}" if overrides else super().values(rows)

    def params(self, batch: Batch) -> dict[str, Any]:
        """As text, which the server reads as the column's type."""
        self._note_highest(batch)
        return super().params([[None if value is None else _text(value) for value in values] for values in batch])

    @property
    def can_stream(self) -> bool:
        return self._takes_copy and self.load.on_conflict == "fail"

    @contextmanager
    def stream(self, batches: Iterator[Batch]) -> Iterator[Rows]:
        statement = f"COPY {self.load.name} ({self.listed(self.load.columns)}) FROM STDIN"
        yield self.connection.copy_in(statement, map(self._lines, batches))

    def _lines(self, batch: Batch) -> str:
        self._note_highest(batch)
        return "\n".join(map("\t".join, zip(*map(_cells, batch), strict=True))) + "\n"

    def _note_highest(self, batch: Batch) -> None:
        for (name, capacity), values in zip(self.load.columns.items(), batch, strict=True):
            if name in self._sequences and capacity.kind == "integer":
                self._highest[name] = max(self._highest.get(name, 0), max(filter(None, values), default=0))

    def fault(self, error: Exception) -> Fault:
        if not isinstance(error, psycopg.Error):
            return Fault()
        context, columns = error.diag.context or "", list(self.load.columns)
        if found := _IN_COPY.search(context):
            return Fault(int(found[1]) - 1, found[2] or error.diag.column_name)
        if found := _IN_PARAMETER.search(context):
            row, place = divmod(int(found[1]) - 1, len(columns))
            return Fault(row, columns[place])
        return Fault(column=error.diag.column_name)

    def warning(self) -> str:
        for column, highest in self._highest.items():
            name, last_value = self._sequences[column]
            if highest > last_value:
                literal = name.replace("'", "''")
                return (
                    f"The sequence of {column} is behind the loaded rows, so it may give a number that is taken. "
                    f"To move it, run: SELECT setval('{literal}', greatest({highest}, nextval('{literal}')))"
                )
        return ""


def _array_of(item: Capacity) -> Capacity:
    return Capacity("array", f"{item.type}[]", item=item)


def _capacity(type_name: str) -> Capacity:
    name, size, scale = Column("", type_name).type_parts()
    if name in _INTEGER_BITS:
        return Capacity("integer", type_name, range=signed(_INTEGER_BITS[name]))
    if name == "numeric" and size:
        return Capacity("decimal", type_name, precision=size, scale=scale or 0, specials="NaN")
    if name == "numeric":
        return Capacity("decimal", type_name, specials=_NOT_FINITE)
    if name in ("real", "double precision"):
        return Capacity("float", type_name, precision=32 if name == "real" else None, specials=_NOT_FINITE)
    if name in ("text", "character varying", "character", "bpchar", "citext", "xml"):
        return Capacity("text", type_name, length=size, is_padded=name == "character")
    if name in ("name", '"char"'):
        return Capacity("text", type_name, max_bytes=_LONGEST_NAME if name == "name" else 1)
    if name.startswith(("date", "time", "interval")) and "range" not in name:
        return _temporal(type_name, name, 6 if size is None else size)
    return _other_capacity(type_name, name)


def _other_capacity(type_name: str, name: str) -> Capacity:
    kinds: dict[str, Kind] = {"boolean": "boolean", "bytea": "binary", "json": "json", "jsonb": "json"}
    if name in kinds:
        return Capacity(kinds[name], type_name)
    if name in ("daterange", "datemultirange"):
        return Capacity("other", type_name, adjust=partial(_without, r"\d:\d\d", "would lose its time of day"))
    if name in ("tsrange", "tsmultirange"):
        zone = r":\d\d(\.\d+)?([+-]\d|Z)"
        return Capacity("other", type_name, scale=6, adjust=partial(_without, zone, "would lose its time zone"))
    return Capacity("other", type_name, scale=6)


def _temporal(type_name: str, name: str, scale: int) -> Capacity:
    is_zoned = name.endswith(" with time zone")
    if name == "date":
        return Capacity("date", type_name, specials=_ODD_DAY.format(""))
    if name.startswith("timestamp "):
        return Capacity("timestamp", type_name, scale=scale, is_zoned=is_zoned, specials=_ODD_DAY.format(f" {_CLOCK}"))
    if name.startswith("time "):
        return Capacity("time", type_name, scale=scale, is_zoned=is_zoned, specials=r"24:00:00([+-][\d:]+)?")
    if name.startswith("interval ") and not name.endswith("second"):
        return Capacity("other", type_name, adjust=partial(_whole_interval, name.split()[-1]))
    bare_number = r"\A[\s\d.eE+-]*\Z"
    return Capacity("other", type_name, scale=scale, adjust=partial(_without, bare_number, "has no unit"))


def _whole_interval(smallest_unit: str, text: str) -> str:
    """Only in the form that the server writes can it be seen that no smaller unit is there."""
    form = r"(?:[+-]?\d+ years? ?)?"
    if smallest_unit != "year":
        form += r"(?:[+-]?\d+ mons? ?)?"
    if smallest_unit not in ("year", "month"):
        form += r"(?:[+-]?\d+ days? ?)?"
    clocks = {"hour": r"[+-]?\d+:00:00", "minute": r"[+-]?\d+:\d\d:00"}
    if not re.fullmatch(f"{form}(?:{clocks.get(smallest_unit, '00:00:00')})?", text):
        raise Unfit(f"may have a part below the {smallest_unit}, which would be cut")
    return text


def _without(pattern: str, reason: str, text: str) -> str:
    if re.search(pattern, text):
        raise Unfit(reason)
    return text


def _as_money(scale: int, has_point: bool, text: str) -> str:
    """The server reads money as its locale writes it, and skips what it takes for a separator of thousands."""
    point, thousands = (".", ",") if has_point else (",", ".")
    found = re.fullmatch(rf"[^\d.,]*(\d+|\d{{1,3}}(?:[{thousands} ]\d{{3}})+)(?:[{point}](\d*))?[^\d.,]*", text)
    if not found or (not has_point and re.fullmatch(r"-?\d+\.\d+", text)):
        raise Unfit("is no amount as the server's lc_monetary writes one")
    if len((found[2] or "").rstrip("0")) > scale:
        raise Unfit("would be rounded")
    return text


def _encodable(codec: str, text: str) -> str:
    try:
        text.encode(codec)
    except UnicodeEncodeError:
        raise Unfit(f"has a character that the database's encoding, {codec}, lacks") from None
    return text


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return f"\\x{value.hex()}"
    if isinstance(value, list):
        return parameter_text(_item_texts(value))
    return str(value)


def _item_texts(items: list[Any]) -> list[Any]:
    return [item if item is None else _item_texts(item) if isinstance(item, list) else _text(item) for item in items]


def _cells(values: Sequence[Any]) -> Sequence[str]:
    """One column's, as COPY's text format has them."""
    kinds = set(map(type, values))
    convert: Callable[[Any], str] = str if kinds.isdisjoint((bytes, list)) else _text
    texts = values if kinds == {str} else list(map(convert, values))
    joined = "".join(texts)
    if any(character in joined for character in "\\\t\n\r"):
        texts = [text.translate(_ESCAPES) for text in texts]
    if NoneType in kinds:
        texts = [_NULL if value is None else text for value, text in zip(values, texts, strict=True)]
    return texts
