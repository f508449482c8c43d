"""Reads a column of decimals, dates or timestamps from their texts all at once, which is several times as fast."""

from collections.abc import Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import pyarrow
from pyarrow import compute

_DAY = r"(1[7-9]|2[01])\d\d-\d\d-\d\d"
_MOMENT = rf"{_DAY}[T ]\d\d:\d\d:[0-5]\d(\.\d{{1,6}})?"
# The ordinary forms of each kind, and a type that takes each of them.
_FORMS: dict[type, list[tuple[str, Any]]] = {
    Decimal: [(r"-?(0|[1-9]\d*)(\.\d+)?", pyarrow.string())],
    date: [(_DAY, pyarrow.date32())],
    datetime: [(_MOMENT, pyarrow.timestamp("us")), (rf"{_MOMENT}[+-]\d\d:\d\d", pyarrow.timestamp("us", "UTC"))],
}


def ordinary_texts(values: Sequence[Any], kind: type) -> Any:
    """The values as an array, if each is NULL or a text in the same ordinary form. Otherwise None."""
    if kind not in _FORMS or not set(map(type, values)) <= {str, type(None)}:
        return None
    texts = pyarrow.array(values, pyarrow.string())
    for form, arrow_type in _FORMS[kind]:
        if compute.all(compute.match_substring_regex(texts, f"^{form}$")).as_py():
            try:
                texts.cast(arrow_type)
            except pyarrow.ArrowInvalid:  # Such as 30 February.
                return None
            return texts
    return None


def extremes(texts: Any) -> list[str]:
    """Those with the most digits before and after the point, which are all that the choice of a type goes by."""
    texts = texts.drop_null()
    digits = compute.utf8_ltrim(texts, "-")
    length = compute.utf8_length(digits)
    point = compute.find_substring(digits, ".")
    whole = compute.if_else(compute.less(point, 0), length, point)
    fraction = compute.subtract(length, whole)
    return [texts[compute.index(counts, compute.max(counts)).as_py()].as_py() for counts in (whole, fraction)]
