"""A document's values, which come in Extended JSON, as the values of SQL."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import orjson

from dbmcp.results.values import JsonText

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# The wrappers of Extended JSON that stand for a value of SQL. Any other stays the JSON that it is.
_WRAPPED: dict[str, Callable[[str], Any]] = {
    "$oid": str,
    "$numberLong": int,
    "$numberDecimal": Decimal,
    "$numberDouble": float,
    "$date": datetime.fromisoformat,
}


def sql_value(value: Any) -> Any:
    if isinstance(value, dict) and len(value) == 1:
        ((key, text),) = value.items()
        if key in _WRAPPED and isinstance(text, str):
            return _WRAPPED[key](text)
        if key == "$date":  # One before 1970 comes as milliseconds.
            with suppress(OverflowError, TypeError):
                return _EPOCH + timedelta(milliseconds=sql_value(text))
    return JsonText(orjson.dumps(value).decode()) if isinstance(value, dict | list) else value
