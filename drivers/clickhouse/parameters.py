"""Parameters as literals. The server's own need a declared type, which a caller's JSON does not give."""

import math
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from dbmcp.plugin import Query, exact_json

_MOST_DIGITS = 76


def with_literals(query: Query, *, is_write: bool) -> str:
    return query.text(lambda slot: f" {_literal(query.values[slot], is_write)} ")


def quoted(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def _literal(value: Any, is_write: bool) -> str:
    written = exact_json.as_written(value)
    if value is None:
        return "NULL"
    if isinstance(value, int):
        return str(value).lower() if -(2**63) <= value < 2**64 else _large_integer(value)
    if isinstance(value, float):
        # A float on its way into a decimal column is cut and not rounded, so that 0.29 would become 0.28.
        return _decimal(Decimal(repr(value))) if is_write and math.isfinite(value) else repr(value)
    if isinstance(written, Decimal):
        return _decimal(written)
    if isinstance(value, list | tuple):
        return f"[{', '.join(_literal(item, is_write) for item in value)}]"
    if isinstance(value, bytes):
        return f"unhex('{value.hex()}')"
    if isinstance(value, datetime) and value.tzinfo:
        return f"parseDateTime64BestEffort('{value.isoformat()}', 6)"
    if isinstance(value, date):
        return quoted(str(value))
    return quoted(exact_json.dumps(value) if isinstance(value, dict) else str(value))


def _large_integer(value: int) -> str:
    """Written bare, it would be read as a float."""
    return f"accurateCast('{value}', '{'Int256' if value < 2**255 else 'UInt256'}')"


def _decimal(value: Decimal) -> str:
    text = format(value, "f")
    whole, _, fraction = text.lstrip("-").partition(".")
    digits = len(whole) + len(fraction)
    if digits > _MOST_DIGITS:
        return str(value)
    return f"CAST('{text}' AS Decimal({38 if digits < 30 else _MOST_DIGITS}, {len(fraction)}))"
