"""Queries that only list a table. Where its rows are large, a driver can fetch the first of them more cheaply."""

import re
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from typing import Any, NamedTuple

from dbmcp.plugin import Query, Rows

FIRST_BYTES = 20_000_000  # More than an answer or a profile takes.

_PART = r'(?:\w+|`[^`]*`|"[^"]*")'
_NAME = rf"{_PART}(?:\.{_PART})*"
_ITEM = rf"(?:\*|{_NAME})"
_LISTING = re.compile(
    rf"(?P<whole>select\s+{_ITEM}(?:\s*,\s*{_ITEM})*\s+from\s+(?P<table>{_NAME}))(?:\s+limit\s+(?P<limit>\d{{1,9}}))?",
    re.IGNORECASE,
)


class Listing(NamedTuple):
    whole: Query  # Without its LIMIT.
    table: str  # As it is written.
    rows: int  # The most that will be taken.


def listing_of(query: Query, limit: int | None) -> Listing | None:
    """None for any other query, and for one whose every row will be taken."""
    found = _LISTING.fullmatch(query.parts[0]) if limit and not query.slots else None
    if not found or not limit:
        return None
    return Listing(Query.of(found["whole"]), found["table"], min(limit, int(found["limit"] or limit)))


def rest_of(
    run: Callable[[Query, int | None], AbstractContextManager[Rows]], query: Query, limit: int | None, taken: int
) -> Generator[Sequence[Any], None, None]:
    """The rows after the first ones. The query runs only if one of them is asked for."""
    with run(query, limit) as result:
        yield from islice(result.rows, taken, None)
