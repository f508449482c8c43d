"""Checks that a read's values come through query_results as they went in."""

import json
import re
from contextlib import suppress
from datetime import datetime
from decimal import Decimal

_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d|\d\d:\d\d:\d\d)(\.\d+)?([+-][\d:]+)?")


def _exact(text):
    return json.loads(text, parse_float=Decimal, parse_int=Decimal)


def assert_unchanged_by_query_results(server, sql):
    first = _exact(server.text("run_query", sql=sql, format="compact"))
    again = _exact(server.text("query_results", sql=f"FROM {first['result']}", format="compact"))
    assert "rows" in again, again
    for row, row_again in zip(first["rows"], again["rows"], strict=True):
        cells = zip(first["columns"], row, row_again, strict=True)
        changed = [(column, value, other) for column, value, other in cells if not _is_same(column, value, other)]
        assert not changed, f"changed: {changed}"


def _is_same(column, value, other):
    """A column has one scale and one time zone, so 1.5 may come back as 1.50, and a moment in UTC."""
    if value == other:
        return True
    if isinstance(value, list) and isinstance(other, list) and len(value) == len(other):
        return all(_is_same(column, *pair) for pair in zip(value, other, strict=True))
    if isinstance(value, dict) and isinstance(other, dict) and value.keys() == other.keys():
        return all(_is_same(column, value[key], other[key]) for key in value)
    if re.match(r"text|(var)?char", column["type"]) or not {type(value), type(other)} <= {str, Decimal}:
        return False
    if column["type"] == "money":  # It becomes an amount.
        value = re.sub("[$,]", "", str(value))
    if column["type"] == "interval":  # DuckDB words it.
        return _spans(value) == _spans(other)
    with suppress(ArithmeticError):
        return Decimal(value) == Decimal(other)
    return _moment(value) is not None and _moment(value) == _moment(other)


def _spans(text):
    return re.sub(r"(?<=year|.day)s|(?<=mon)(th)?s?|\+", "", text)


def _moment(text):
    if not (found := _MOMENT.fullmatch(str(text))):
        return None
    whole, fraction, zone = found.groups("")
    return datetime.fromisoformat(f"{whole if '-' in whole else '2000-01-01T' + whole}{zone}"), Decimal(f"0{fraction}")
