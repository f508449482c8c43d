"""Relaxed Extended JSON, in and out."""

import datetime
from typing import Any

from bson import DBRef, json_util
from bson.binary import UuidRepresentation
from bson.codec_options import CodecOptions, DatetimeConversion
from bson.errors import BSONError

from dbmcp.plugin import InvalidArgument

# Dates beyond Python's years stay as milliseconds, and a UUID stays the binary value that it is.
CODEC: CodecOptions[dict[str, Any]] = CodecOptions(
    tz_aware=True, datetime_conversion=DatetimeConversion.DATETIME_AUTO, unicode_decode_error_handler="replace"
)

_MAX_SAFE_INTEGER = 2**53 - 1
_JSON = json_util.RELAXED_JSON_OPTIONS.with_options(
    uuid_representation=UuidRepresentation.UNSPECIFIED, datetime_conversion=DatetimeConversion.DATETIME_AUTO
)
# $regex is left to the server: as a value, it would swallow the operators beside it.
_WRAPPERS = frozenset(
    "$oid $date $numberInt $numberLong $numberDouble $numberDecimal $binary $uuid $regularExpression $timestamp "
    "$minKey $maxKey $symbol $undefined".split()
)


def from_json(value: Any) -> Any:
    """Plain JSON as BSON values: a wrapper such as `$oid` or `$date` becomes the value that it stands for."""
    if isinstance(value, list):
        return [from_json(item) for item in value]
    if not isinstance(value, dict):
        return value
    document = {key: from_json(item) for key, item in value.items()}
    wrapper = next((key for key in document if key in _WRAPPERS), None)
    if wrapper is None:
        return document
    return _unwrapped(document, wrapper)


def _unwrapped(document: dict[str, Any], wrapper: str) -> Any:
    try:
        if document.keys() == {"$date"} and isinstance(document["$date"], str):
            return datetime.datetime.fromisoformat(document["$date"])  # Without a zone, it is UTC.
        return json_util.object_hook(document, _JSON)
    except (BSONError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        raise InvalidArgument(
            f"A {wrapper} is not valid Extended JSON.",
            'Write it as {"$oid":"<24 hex digits>"}, {"$date":"2024-05-01T00:00:00Z"} or {"$numberLong":"123"}.',
        ) from None


def to_json(value: Any) -> Any:
    """BSON values as plain JSON, with a wrapper for each value that JSON cannot hold exactly."""
    if value is None or type(value) in (str, bool):
        return value
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [to_json(item) for item in value]
    if isinstance(value, int):
        return int(value) if abs(value) <= _MAX_SAFE_INTEGER else {"$numberLong": str(int(value))}
    if isinstance(value, DBRef):
        return to_json(value.as_doc())
    shown = json_util.default(value, _JSON)
    return to_json(shown) if isinstance(shown, dict) else shown
