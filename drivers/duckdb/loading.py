"""Loads rows into DuckDB. Each column of a batch goes as one JSON text, as the library binds values slowly."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import orjson

from dbmcp.plugin import Column, Table
from dbmcp.plugin.loading import Batch, Capacity, Kind, Loader, among, not_loadable, signed

_INTEGER_BITS = {"tinyint": 8, "smallint": 16, "integer": 32, "bigint": 64, "hugeint": 128}
_SECOND_DIGITS = {"_s": 0, "_ms": 3, "_ns": 9}
_MOST_DIGITS = 38
_NEW_TYPES: dict[Kind, Sequence[str]] = {
    "integer": ("bigint", "hugeint"),
    "float": ("double",),
    "boolean": ("boolean",),
    "binary": ("blob",),
    "date": ("date",),
    "time": ("time", "time with time zone"),
    "timestamp": ("timestamp", "timestamp with time zone"),
    "json": ("json",),
    "array": ("json",),
    "any": ("varchar", "blob"),
}
_KEPT_TYPES = re.compile(r"uuid|time(stamp)? with time zone|(integer|bigint|double|varchar|boolean|date)\[\]")


class DuckDBLoader(Loader):
    values_per_statement = 100_000
    _has_keys = False

    def capacities(self, table: Table) -> dict[str, Capacity]:
        self._has_keys = bool(table.primary_key) or any(each.unique for each in self.connection.details(table).indexes)
        capacities = super().capacities(table)
        for column in table.columns:
            if column.values:
                capacities[column.name] = Capacity("text", "enum", adjust=partial(among, column.values))
        return capacities

    def capacity(self, type_name: str) -> Capacity:
        if found := re.fullmatch(r"(.+)\[\d*\]", type_name):
            item = self.capacity(found[1])
            if item.kind in ("binary", "json") or item.takes_only:
                return Capacity("other", type_name, adjust=not_loadable)
            return Capacity("array", type_name, item=item)
        name, size, scale = Column("", type_name).type_parts()
        if bits := _INTEGER_BITS.get(name.removeprefix("u")):
            return Capacity("integer", type_name, range=(0, 2**bits - 1) if name[0] == "u" else signed(bits))
        if name == "decimal":
            return Capacity("decimal", type_name, precision=size, scale=scale or 0)
        if name in ("float", "double"):
            return Capacity("float", type_name, precision=32 if name == "float" else None, specials="NaN|-?Infinity")
        if name.startswith("time"):
            return _moment(name)
        return _other_capacity(type_name, name)

    def types_for(self, kind: Kind, source_type: str, scale: int) -> Sequence[str]:
        kept = [source_type] if _KEPT_TYPES.fullmatch(source_type) else []
        decimal = [f"decimal({_MOST_DIGITS},{min(scale, _MOST_DIGITS)})"] if kind == "decimal" else []
        return [*kept, *decimal, *_NEW_TYPES.get(kind, ()), "varchar"]

    def values(self, rows: int) -> str:
        return f"SELECT {', '.join(_column(place, each) for place, each in enumerate(self.load.columns.values()))}"

    def single_value(self, place: int) -> str:
        return f"(SELECT {_column(place, list(self.load.columns.values())[place])})"

    def conflict(self) -> str:
        return super().conflict() if self._has_keys else ""

    def params(self, batch: Batch) -> dict[str, Any]:
        return {f"v{place}": orjson.dumps(_texts(values)).decode() for place, values in enumerate(batch)}


def _other_capacity(type_name: str, name: str) -> Capacity:
    kinds: dict[str, Kind] = {"varchar": "text", "boolean": "boolean", "blob": "binary", "json": "json"}
    if name in kinds:
        return Capacity(kinds[name], type_name)
    if name == "date":
        return Capacity("date", type_name, specials="-?infinity")
    if name.startswith(("struct", "map")):
        return Capacity("json", type_name, takes_only=type_name, adjust=None if "blob" not in name else not_loadable)
    if name == "bignum":
        return Capacity("integer", type_name)
    if name in ("uuid", "interval", "bit", "enum"):
        return Capacity("other", type_name, scale=6)
    return Capacity("other", type_name, adjust=not_loadable)


def _moment(name: str) -> Capacity:
    scale = next((digits for ending, digits in _SECOND_DIGITS.items() if name.endswith(ending)), 6)
    is_zoned = name.endswith(" with time zone")
    if name.startswith("timestamp"):
        return Capacity("timestamp", name, scale=scale, is_zoned=is_zoned, specials="-?infinity")
    return Capacity("time", name, scale=scale, is_zoned=is_zoned, specials="24:00:00")


def _column(place: int, capacity: Capacity) -> str:
    """The INSERT casts the texts to the column's type."""
    depth, item = 1, capacity
    while item.item:
        depth, item = depth + 1, item.item
    is_nested = capacity.kind == "json" and capacity.takes_only
    structure = "[" * depth + '"VARCHAR"' + "]" * depth
    texts = f"unnest(from_json_strict(:v{place}, '{structure}'))"
    if capacity.kind == "binary":
        return f"from_hex({texts})"
    return f"CAST({texts} AS JSON)" if is_nested else texts


def _texts(values: Sequence[Any]) -> list[Any]:
    return [value if value is None or type(value) is str else _text(value) for value in values]


def _text(value: Any) -> Any:
    if isinstance(value, list):
        return _texts(value)
    return value.hex() if isinstance(value, bytes) else str(value)
