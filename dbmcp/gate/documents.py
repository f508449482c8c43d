"""The one road to a document store: the driver's guard, then the policy for every collection that is named."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from dbmcp.catalog.catalog import Catalog
from dbmcp.engine.driver import DocumentConnection, DocumentDriver
from dbmcp.gate.request import Request


@contextmanager
def open_collection(request: Request, given: str, parts: Sequence[Any]) -> Iterator[tuple[DocumentConnection, str]]:
    """A connection and the collection's stored name, if every filter or pipeline in `parts` may run."""
    driver = request.source.driver
    assert isinstance(driver, DocumentDriver)
    others = [name for part in parts for name in driver.inspect(part)]
    if request.source.visibility.mask:
        request.catalog_for([name.strip().lower() for name in (given, *others)])
    name = request.look_up(lambda catalog: _stored_name(catalog, given, others))
    with request.lease() as lease:
        assert isinstance(lease.connection, DocumentConnection)
        yield lease.connection, name


def _stored_name(catalog: Catalog, given: str, others: Sequence[str]) -> str:
    for name in others:
        if not catalog.get((catalog.info.search_path[0], name)):
            raise catalog.missing([name])
    table = catalog.lookup(None, given) or catalog.lookup(None, given.strip())
    if not table:
        raise catalog.missing([given])
    return table.name


def texts_in(value: Any, path: str) -> Iterator[tuple[str, str]]:
    """Paths pass through arrays, as a filter's do."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, list):
        for item in value:
            yield from texts_in(item, path)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from texts_in(item, f"{path}.{key}" if path else key)
