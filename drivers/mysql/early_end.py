"""What a query's text tells, and its plan does not, of whether it can stop before it has read everything."""

import re
from collections.abc import Sequence
from itertools import pairwise

from dbmcp.plugin import Query, Token

_AGGREGATES = frozenset(
    "avg bit_and bit_or bit_xor count group_concat json_arrayagg json_objectagg max min st_collect std stddev "
    "stddev_pop stddev_samp sum var_pop var_samp variance".split()
)
_READS_ALL = frozenset({"group", "having", "distinct", "distinctrow", "over", "sql_calc_found_rows"})
_BEFORE_A_PART = frozenset({"", "union", "all", "except", "intersect"})
_LIMIT = re.compile(r"(?i)\blimit\s+(\d+)(?:\s*,\s*(\d+)|\s+offset\s+(\d+))?(?:\s+(?:for|lock|into)\s[\w\s@,]*)?\s*\Z")


class EarlyEnd:
    def __init__(self, tokens: Sequence[Token], query: Query) -> None:
        keys = [token.key for token in tokens]
        own, inner = _split_at_subqueries(keys)
        self.has_where = "where" in keys
        self.has_plain_inner_limit = "limit" in inner and not _reads_all(inner)
        self._limit = _LIMIT.search(query.text(lambda slot: f" {_as_count(query.values[slot])} "))
        has_unread_limit = not self._limit and not {"limit", "offset", "fetch"}.isdisjoint(own)
        self._reads_all = _reads_all(own) or has_unread_limit

    def rows_needed(self, taken: int | None) -> int | None:
        """How many rows it must find, if so many are `taken` of its result. None for all."""
        if self._reads_all:
            return None
        if not self._limit:
            return taken
        first, second, offset = self._limit.groups()
        skipped, count = (first, second) if second else (offset or 0, first)
        return int(skipped) + min(int(count), int(count) if taken is None else taken)


def _as_count(value: object) -> str:
    return str(value) if isinstance(value, int) else "?"


def _reads_all(keys: Sequence[str]) -> bool:
    is_aggregated = any(key in _AGGREGATES and after == "(" for key, after in pairwise(keys))
    return is_aggregated or not _READS_ALL.isdisjoint(keys)


def _split_at_subqueries(keys: Sequence[str]) -> tuple[list[str], list[str]]:
    """The query's own words, and those of its subqueries. The parts of a UNION are its own, also in brackets."""
    own: list[str] = []
    inner: list[str] = []
    hidden = [False]
    before = ""
    for key, after in zip(keys, [*keys[1:], ""], strict=True):
        if key == "(":
            hidden.append(hidden[-1] or (after in ("select", "with") and before not in _BEFORE_A_PART))
        else:
            before = key or "a value"
        (inner if hidden[-1] else own).append(key)
        if key == ")" and len(hidden) > 1:
            hidden.pop()
    return own, inner
