"""All that the checks ask of the database: its catalog, its views' definitions, and its data."""

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from typing import Any
from weakref import WeakKeyDictionary

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Table
from dbmcp.checks.memory import memory_of
from dbmcp.errors import DbmcpError, Timeout
from dbmcp.gate.request import Request, sql_connection
from dbmcp.gate.timed_reads import Glances
from dbmcp.sources.catalog_cache import CatalogCache, Fresh

_RETRY_SECONDS = 30

_too_slow_until: WeakKeyDictionary[CatalogCache, float] = WeakKeyDictionary()


@dataclass
class Look:
    """What a suspicion is confirmed with. Its queries pass the gate, as the caller's do."""

    glances: Glances
    params: Mapping[str, Any]
    row_count: int | None  # Of the statement's result, if that is known to be whole.
    shown: bytes  # The answer's rows, in JSON.
    took_ms: int  # What the statement took, and so a second run of it would.
    share: float = 1  # Of the time that is left, for each query.
    hints: list[str] = field(default_factory=list)  # For the answer's `hint`.

    def rows(self, sql: str, limit: int) -> list[Sequence[Any]]:
        """The first rows of a query that may use the statement's parameters."""
        with self.glances.turn(self.share):
            return self.glances.rows(sql, self.params, limit)[0][:limit]

    def figures(self, sql: str) -> list[Any]:
        """The numbers in the one row of a query, and None for any other value. Empty if there is no row."""
        return [_number(value) for row in self.rows(sql, 2) for value in row]


def _number(value: Any) -> Decimal | None:
    """Some drivers hand a decimal on as the engine's text."""
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        return None
    return number if number.is_finite() else None


def fresh_catalog(request: Request, glances: Glances) -> Catalog | None:
    """With every table that there is now. One that took too long to read is not tried again for a while."""
    catalogs = request.source.catalogs_for(request.caller)
    if time.monotonic() < _too_slow_until.get(catalogs, 0):
        return catalogs.cached()
    try:
        with glances.turn(1) as own:
            return own.catalog(glances.lease.connection, Fresh.NAMES)
    except Timeout:
        _too_slow_until[catalogs] = time.monotonic() + _RETRY_SECONDS
        return None


def read_views(glances: Glances, catalog: Catalog, views: Iterable[Table]) -> None:
    """Remembers their definitions, but for those that name what the caller may not know of."""
    known = memory_of(catalog).views
    for view in views:
        definition = ""
        with suppress(DbmcpError), glances.turn(1) as own:
            connection = sql_connection(glances.lease)
            with connection.reading_catalog(own.call.remaining_ms()):
                definition = connection.details(view).definition or ""
        known[view.key] = "" if catalog.withholds_from(definition, [view]) else definition
