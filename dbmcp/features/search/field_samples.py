"""A document store declares no fields, so a search takes them from a few documents of each collection."""

import threading
import time
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Column, Table, TableKey
from dbmcp.engine.driver import DocumentConnection
from dbmcp.errors import SqlError, Timeout
from dbmcp.gate.request import Request
from dbmcp.knowledge.index.indexes import index_of
from dbmcp.knowledge.index.search_index import SearchIndex
from dbmcp.sources.catalog_cache import Fresh

_DOCUMENTS = 20
_MOST_FIELDS = 200  # Where keys are data, there is no end to them.
_KEPT_SECONDS = 600
_ONE_MS, _ALL_MS = 500, 1500  # For one collection, and for one round. The next search goes on with the rest.
_BY_NAME = "{} of {} collections were searched by name alone, as their fields are not sampled yet or cannot be read."


class _Sample(NamedTuple):
    taken_at: float
    columns: list[Column] | None  # None if the collection could not be read.
    masked: frozenset[str]


class _Samples:
    def __init__(self) -> None:
        self.by_key: dict[TableKey, _Sample] = {}
        self.index: SearchIndex | None = None
        self.lock = threading.Lock()

    def due(self, catalog: Catalog, since: float) -> list[Table]:
        """Those that have waited longest come first."""
        taken = {table: self.by_key[table.key].taken_at for table in catalog.tables if table.key in self.by_key}
        unseen = [table for table in catalog.tables if table not in taken]
        return unseen + sorted((table for table in taken if taken[table] < since), key=taken.__getitem__)

    def take(self, request: Request, tables: list[Table]) -> None:
        end = time.monotonic() + min(_ALL_MS, request.call.remaining_ms() / 4) / 1000
        with request.lease() as lease:
            assert isinstance(lease.connection, DocumentConnection)
            for table in tables:
                columns, masked = _fields(lease.connection, table, min(_ONE_MS, request.call.remaining_ms()))
                if (
                    table.key not in self.by_key
                    or _names(columns) != _names(self.columns(table))
                    or masked != self.by_key[table.key].masked
                ):
                    self.index = None
                self.by_key[table.key] = _Sample(time.monotonic(), columns, masked)
                if time.monotonic() > end:
                    break

    def with_fields(self, table: Table) -> Table:
        sample = self.by_key.get(table.key)
        return (
            replace(table, columns=sample.columns, masked_fields=sample.masked) if sample and sample.columns else table
        )

    def columns(self, table: Table) -> list[Column] | None:
        return self.by_key[table.key].columns if table.key in self.by_key else None


# By the index of the names alone, which passes from catalog to catalog while the collections are the same.
_samples: WeakKeyDictionary[SearchIndex, _Samples] = WeakKeyDictionary()


def sampled_index(request: Request, catalog: Catalog, fresh: Fresh) -> tuple[SearchIndex, list[str]]:
    """The index, and a warning if it lacks the fields of some collections."""
    samples = _samples.setdefault(index_of(catalog), _Samples())
    with samples.lock:
        since = request.call.started if fresh is Fresh.ALL else time.monotonic() - _KEPT_SECONDS
        if due := samples.due(catalog, since):
            samples.take(request, due)
        if not samples.index:
            tables = list(map(samples.with_fields, catalog.tables))
            samples.index = SearchIndex(tables, {})
        unread = sum(samples.columns(table) is None for table in catalog.tables)
        return samples.index, [_BY_NAME.format(unread, len(catalog.tables))] if unread else []


def _fields(
    connection: DocumentConnection, table: Table, timeout_ms: int
) -> tuple[list[Column] | None, frozenset[str]]:
    try:
        fields = connection.describe(table.name, sample_size=_DOCUMENTS, timeout_ms=timeout_ms)["fields"]
    except Exception as error:
        if isinstance(connection.translate(error) or error, SqlError | Timeout):
            return None, frozenset()
        raise
    columns = [Column(field["path"], next(iter(field.get("types", ())), "")) for field in fields[:_MOST_FIELDS]]
    return columns, frozenset(field["path"] for field in fields if field.get("masked"))


def _names(columns: list[Column] | None) -> set[str]:
    return {column.name for column in columns or ()}
