"""The lists and objects inside a JSON record, as DuckDB's lists and structs where they have one shape."""

import json
from collections.abc import Sequence
from typing import Any

from ..duckdb.rules import RULES
from .numbers import POINT, number_reading
from .reading import CELL, Reading
from .sheet import literal

_MAX_KEYS = 200  # Past this, the keys are data.
_MAX_MEMBERS = 1000  # At all depths.


class Number(str):
    """A JSON number, as it was written."""

    __slots__ = ()


def scalar_text(value: str | bool) -> str:
    return value if isinstance(value, str) else str(value).lower()


def written(value: Any, *, numbers_as_text: bool) -> str:
    """A value as JSON again. DuckDB converts a number in quotes without rounding it on the way."""
    if isinstance(value, list):
        return f"[{','.join([written(item, numbers_as_text=numbers_as_text) for item in value])}]"
    if isinstance(value, dict):
        pairs = [f"{json.dumps(key)}:{written(item, numbers_as_text=numbers_as_text)}" for key, item in value.items()]
        return f"{{{','.join(pairs)}}}"
    return str(value) if isinstance(value, Number) and not numbers_as_text else json.dumps(value, ensure_ascii=False)


def nested_reading(values: Sequence[Any]) -> Reading:
    """A column whose values differ in kind at any depth stays JSON."""
    kind = _type_of(values)
    if kind is None:
        return Reading("JSON", value=f"CAST({CELL} AS JSON)")
    return Reading(kind, value=f"from_json({CELL}, {literal(json.dumps(kind, ensure_ascii=False))})")


def _type_of(values: Sequence[Any]) -> str | None:
    present = [value for value in values if value is not None]
    kinds = set(map(type, present))
    if kinds <= {str}:
        return "VARCHAR"
    if kinds == {bool}:
        return "BOOLEAN"
    if kinds == {Number}:
        reading = number_reading(set(present), POINT, prefers_double=True)
        return reading.type if reading else None
    if kinds == {list}:
        return _list_of(present)
    return _struct_of(present) if kinds == {dict} else None


def _list_of(lists: Sequence[list[Any]]) -> str | None:
    item_type = _type_of([item for items in lists for item in items])
    return f"{item_type}[]" if item_type else None


def _struct_of(objects: Sequence[dict[str, Any]]) -> str | None:
    keys = list(dict.fromkeys(key for each in objects for key in each))
    if not _can_name_members(keys):
        return None
    kinds = [_type_of([each.get(key) for each in objects]) for key in keys]
    members = (f"{RULES.quote(key)} {kind}" for key, kind in zip(keys, kinds, strict=True))
    if not all(kinds):
        return None
    struct = f"STRUCT({', '.join(members)})"
    return struct if struct.count('" ') <= _MAX_MEMBERS else None


def _can_name_members(keys: Sequence[str]) -> bool:
    if not 0 < len(keys) <= _MAX_KEYS:
        return False
    names = {key.lower() for key in keys if key and key.isprintable()}
    return len(names) == len(keys)
