"""Fits a result's values to their columns, a batch at a time.

Most batches are proved to fit by a few passes that run in C. Any other is fitted value by value.
"""

import math
import re
from collections import deque
from collections.abc import Callable, Sequence
from datetime import date, datetime
from decimal import Decimal
from types import NoneType
from typing import Any

from dbmcp.engine.loading import Capacity, Kind, Unfit
from dbmcp.features.write.load.fitting import fitted

_Values = Sequence[Any]
_Proof = Callable[[_Values, set[type], Capacity], _Values | None]  # Gives the fitted values, of which none is NULL.

_DAY = r"\d{4}-\d\d-\d\d"
_MOST_DIGITS = 1000


class UnfitAt(Exception):
    def __init__(self, place: int, reason: Unfit) -> None:
        self.place = place
        self.reason = reason


def fitted_column(values: _Values, capacity: Capacity, source_type: str) -> _Values:
    """Raises UnfitAt."""
    proved = _proved(values, capacity)
    if proved is not None:
        return proved
    result = []
    try:
        for value in values:
            result.append(fitted(value, capacity, source_type))
    except Unfit as reason:
        raise UnfitAt(len(result), reason) from None
    return result


def _proved(values: _Values, capacity: Capacity) -> _Values | None:
    prove = _PROOFS.get(capacity.kind)
    if not prove or capacity.adjust or capacity.takes_only:
        return None
    kinds = set(map(type, values))
    if NoneType not in kinds:
        return prove(values, kinds, capacity)
    if not capacity.takes_null:
        return None
    present = [value for value in values if value is not None]
    proved = prove(present, kinds - {NoneType}, capacity) if present else present
    if proved is None:
        return None
    if proved is present:
        return values
    remaining = iter(proved)
    return [None if value is None else next(remaining) for value in values]


def _all_match(pattern: str, texts: _Values) -> bool:
    lines = "\n".join(texts) + "\n"
    return lines.count("\n") == len(texts) and bool(re.fullmatch(f"(?:{pattern}\n)*+", lines, re.ASCII))


def _integers(values: _Values, kinds: set[type], capacity: Capacity) -> _Values | None:
    if kinds != {int} or not capacity.range:
        return None
    return values if capacity.range[0] <= min(values) and max(values) <= capacity.range[1] else None


def _decimals(values: _Values, kinds: set[type], capacity: Capacity) -> _Values | None:
    scale = _MOST_DIGITS if capacity.scale is None else capacity.scale
    whole = capacity.precision - scale if capacity.precision else _MOST_DIGITS
    if not kinds <= {str, int, float, Decimal} or scale < 0 or whole < 1:
        return None
    texts = values if kinds == {str} else list(map(str, values))
    fraction = rf"(?:\.\d{{1,{scale}}})?" if scale else ""
    return texts if _all_match(rf"-?(?:0|[1-9]\d{{0,{whole - 1}}}){fraction}", texts) else None


def _floats(values: _Values, kinds: set[type], capacity: Capacity) -> _Values | None:
    is_unlimited = capacity.precision is None and capacity.scale is None
    return values if kinds == {float} and is_unlimited and math.isfinite(sum(values)) else None


def _booleans(values: _Values, kinds: set[type], capacity: Capacity) -> _Values | None:
    return values if kinds == {bool} else None


def _texts(values: _Values, kinds: set[type], capacity: Capacity) -> _Values | None:
    if kinds != {str}:
        return None
    limits = [limit for limit in (capacity.length, capacity.max_bytes and capacity.max_bytes // 4) if limit is not None]
    if limits and max(map(len, values)) > min(limits):
        return None
    lines = "\n".join(values) + "\n"
    if "\0" in lines or (capacity.is_padded and " \n" in lines):
        return None
    return values


def _others(values: _Values, kinds: set[type], capacity: Capacity) -> _Values | None:
    """Such as UUIDs, which have no fraction of a second to lose."""
    texts = _texts(values, kinds, capacity)
    return texts if texts is not None and "." not in "".join(texts) else None


def _valid(texts: _Values, pattern: str, parse: Callable[[str], object]) -> _Values | None:
    if not _all_match(pattern, texts):
        return None
    try:
        deque(map(parse, texts), maxlen=0)
    except ValueError:
        return None
    return texts


def _dates(values: _Values, kinds: set[type], capacity: Capacity) -> _Values | None:
    return _valid(values, _DAY, date.fromisoformat) if kinds == {str} else None


def _timestamps(values: _Values, kinds: set[type], capacity: Capacity) -> _Values | None:
    if kinds != {str}:
        return None
    fraction = rf"(?:\.\d{{1,{capacity.scale}}})?" if capacity.scale else ""
    zone = r"(?:[+-]\d\d:\d\d)?" if capacity.is_zoned else ""
    return _valid(values, rf"{_DAY}T\d\d:\d\d:\d\d{fraction}{zone}", datetime.fromisoformat)


_PROOFS: dict[Kind, _Proof] = {
    "integer": _integers,
    "decimal": _decimals,
    "float": _floats,
    "boolean": _booleans,
    "text": _texts,
    "other": _others,
    "date": _dates,
    "timestamp": _timestamps,
}
