"""Documents as a table, with a column for each of their top-level fields."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import orjson

from dbmcp.errors import TooLarge
from dbmcp.gate.request import Request
from dbmcp.kept.filling import fill
from dbmcp.kept.result import KeptResult
from dbmcp.results.rows import ResultColumn, Row
from dbmcp.results.spool import Spool
from dbmcp.results.values import JsonText
from dbmcp.system.secrets import HIDDEN

_MAX_FIELDS = 1000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# The wrappers of Extended JSON that stand for a value of SQL. Any other stays the JSON that it is.
_WRAPPED: dict[str, Callable[[str], Any]] = {
    "$oid": str,
    "$numberLong": int,
    "$numberDecimal": Decimal,
    "$numberDouble": float,
    "$date": datetime.fromisoformat,
}


def table_of_documents(request: Request, kept: KeptResult) -> tuple[Spool, frozenset[int]]:
    """The rows, and the places of the columns that are masked."""
    has_masks = bool(kept.origin.source.visibility.mask)
    is_masked: dict[str, bool] = {}
    for (document,) in kept.spool.rows():
        for name, value in document.items():
            is_masked[name] = is_masked.get(name, False) or (has_masks and _holds_mask(value))
        if len(is_masked) > _MAX_FIELDS:
            raise TooLarge(
                f"The documents have over {_MAX_FIELDS} different fields.", "Ask for fewer, with a projection."
            )
    names = list(is_masked) or ["_id"]
    spool = Spool([ResultColumn(name, "any") for name in names])
    fill(request, spool, _rows(kept.spool, names), lambda: False)
    return spool, frozenset(place for place, name in enumerate(names) if is_masked.get(name))


def _holds_mask(value: Any) -> bool:
    """A field with a masked part counts as masked, since a filter on that part would meet only asterisks."""
    if isinstance(value, dict):
        return any(map(_holds_mask, value.values()))
    if isinstance(value, list):
        return any(map(_holds_mask, value))
    return bool(value == HIDDEN)


def _rows(documents: Spool, names: list[str]) -> Iterator[Row]:
    for (document,) in documents.rows():
        yield [_value(document.get(name)) for name in names]


def _value(value: Any) -> Any:
    if isinstance(value, dict) and len(value) == 1:
        ((key, text),) = value.items()
        if key in _WRAPPED and isinstance(text, str):
            return _WRAPPED[key](text)
        if key == "$date":  # One before 1970 comes as milliseconds.
            with suppress(OverflowError, TypeError):
                return _EPOCH + timedelta(milliseconds=_value(text))
    return JsonText(orjson.dumps(value).decode()) if isinstance(value, dict | list) else value
