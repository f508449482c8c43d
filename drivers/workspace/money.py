"""Amounts of money, which PostgreSQL gives as its locale writes them, as Arrow's decimals."""

import re
from collections.abc import Sequence
from typing import Any

import pyarrow
from pyarrow import compute

_NUMERAL = r"^\D*(?P<numeral>\d(?:.*\d)?)\D*$"
_NEGATIVE = "[-\u2212(]"
_LAST_GROUP = re.compile(r"[.,](\d+)\Z")
_THOUSANDS = 3
_MOST_DIGITS = 19  # It is a count of the smallest unit, in 64 bits.


def as_amounts(texts: Any) -> Any:
    """A column of Arrow's texts, which stays as it is unless each is an amount and their decimal places are known."""
    numerals = compute.struct_field(compute.extract_regex(texts, _NUMERAL), "numeral")
    if numerals.null_count != texts.null_count:
        return texts
    scale = _scale(numerals.drop_null().unique().to_pylist())
    if scale is None:
        return texts
    digits = compute.replace_substring_regex(numerals, r"\D", "")
    signs = compute.if_else(compute.match_substring_regex(texts, _NEGATIVE), "-", "")
    return compute.binary_join_element_wise(signs, digits, f"e-{scale}", "").cast(
        pyarrow.decimal128(_MOST_DIGITS, scale)
    )


def _scale(numerals: Sequence[str]) -> int | None:
    """Each has the same number of places. Three may also be a group of thousands, in a currency that has none."""
    lengths = {len(found[1]) if (found := _LAST_GROUP.search(numeral)) else 0 for numeral in numerals}
    if lengths != {_THOUSANDS}:
        others = lengths - {_THOUSANDS}
        return None if len(others) > 1 else min(others, default=0)
    for numeral in numerals:
        marks = re.findall(r"\D", numeral)
        if numeral.startswith("0") or len(set(marks)) > 1:
            return _THOUSANDS
        if len(marks) > 1:
            return 0
    return None
