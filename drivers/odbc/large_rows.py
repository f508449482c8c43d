"""Keeps a look at a table of large rows small, as MariaDB's ODBC driver holds a whole result in memory."""

import re
from itertools import accumulate

from dbmcp.plugin import Query

from ..listings import FIRST_BYTES, Listing
from .source import SourceConnection, projected

_LONG_TYPES = re.compile(r"text|blob|json|long|medium")


def rows_that_fit(connection: SourceConnection, listing: Listing) -> int | None:
    """How many rows to ask for first, as the server measures them. None if all that are wanted fit."""
    are_long = [bool(_LONG_TYPES.search(column.type)) for column in connection.columns_of(listing.whole)]
    if not any(are_long):
        return None
    lengths = projected(listing.whole, ["coalesce(octet_length({}), 0)" if is_long else "0" for is_long in are_long])
    sizes = map(sum, connection.fetch(lengths.then(Query.of(f"LIMIT {listing.rows}"))))
    for count, total in enumerate(accumulate(sizes), 1):
        if total > FIRST_BYTES and count < listing.rows:
            return count
    return None
