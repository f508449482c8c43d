"""Keeps a look at a table of large rows small.

A scan reads 2,048 rows at a time, whatever its LIMIT. Only a look-up in an index reads one.
"""

import duckdb

from dbmcp.plugin import Query, SqlConnection

from ..dbapi import query_with
from ..listings import FIRST_BYTES, Listing

_LARGE_VALUE_BYTES = 100_000
_MOST_ROWS = 250_000  # The statistics of a longer table take long to read.
_KEY_TYPES = ("SMALLINT", "INTEGER", "BIGINT", "UINTEGER", "UBIGINT", "VARCHAR", "UUID")


def first_look_ups(connection: SqlConnection, listing: Listing) -> list[Query]:
    """A query for each of the first rows. Empty unless the table has large values and a key of one column."""
    keys = [row for row in connection.fetch(f"DESCRIBE {listing.table}") if row[3] == "PRI"]
    if len(keys) != 1 or keys[0][1] not in _KEY_TYPES or _is_view(connection, listing.table):
        return []
    longest = _longest_value(connection, listing.table)
    if longest < _LARGE_VALUE_BYTES:
        return []
    key = connection.rules.quote(keys[0][0])
    count = min(listing.rows, FIRST_BYTES // longest + 1)
    values = connection.fetch(f"SELECT {key} FROM {listing.table} LIMIT {count}")
    return [listing.whole.then(Query((f"WHERE {key} = ", ""), (0,), row)) for row in values]


def _longest_value(connection: SqlConnection, table: str) -> int:
    """In bytes, from the statistics of the table's segments; 0 for a long table."""
    if connection.fetch(f"SELECT 1 FROM {table} LIMIT 1 OFFSET {_MOST_ROWS}"):
        return 0
    longest = "SELECT max(TRY_CAST(stats.max_string_length AS BIGINT)) FROM pragma_storage_info(?)"
    return int(connection.fetch(query_with(longest, table))[0][0] or 0)


def _is_view(connection: SqlConnection, table: str) -> bool:
    """DESCRIBE gives a view its table's key. This only binds, where counting a view's rows would run it."""
    try:
        connection.fetch(query_with("DESCRIBE FROM pragma_storage_info(?)", table))
    except duckdb.CatalogException:
        return True
    return False
