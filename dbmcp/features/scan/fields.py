"""The values of a column or of documents, as texts by field."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import orjson

from dbmcp.results.values import to_json

FieldPath = tuple[str, ...]

_MOST_KEYS = 100  # An object with more uses its keys as data.
_DEEPEST = 12


def texts_by_field(values: Iterable[Any]) -> dict[FieldPath, list[str]]:
    """Each field's distinct values. Those that are in no object have the empty path."""
    found: dict[FieldPath, dict[str, None]] = defaultdict(dict)
    _collect(list(values), (), found)
    return {path: list(texts) for path, texts in found.items() if texts}


def _collect(values: list[Any], path: FieldPath, found: dict[FieldPath, dict[str, None]]) -> None:
    members: dict[str, list[Any]] = defaultdict(list)
    own = found[path]
    for value in values:  # The items of arrays are added on the way.
        if type(value) is str and not value.startswith(("{", "[")):  # Most are, so they take the shortest way.
            own[value.strip()] = None
            continue
        value = _opened(value)
        if isinstance(value, dict):
            for key, member in value.items():
                members[str(key)].append(member)
        elif isinstance(value, list | tuple):
            values.extend(value)
        else:
            own[_text(value)] = None
    own.pop("", None)
    for key, inner in _with_keys_as_data(members).items() if len(path) < _DEEPEST else ():
        _collect(inner, (*path, key), found)


def _with_keys_as_data(members: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Keys that are no names are judged as values, and stand in a path as `*`, so that none is printed."""
    fields: dict[str, list[Any]] = defaultdict(list)
    for key, inner in members.items():
        is_name = key.replace(" ", "_").replace("-", "_").isidentifier()
        if is_name and len(members) <= _MOST_KEYS:
            fields[key] = inner
        else:
            fields["*"] += [key, *inner]
    return fields


def _opened(value: Any) -> Any:
    """JSON may be stored as text, and Extended JSON wraps a date or a long number in an object."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(str(value))
    while isinstance(value, dict) and len(value) == 1 and str(next(iter(value))).startswith("$"):
        (value,) = value.values()
    return value


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if value is None or isinstance(value, float | bytes | bytearray | memoryview):
        return ""
    return str(to_json(value))
