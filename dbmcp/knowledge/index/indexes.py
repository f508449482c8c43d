"""Each catalog's search index, which is built at its first search and holds only the tables that it shows."""

import threading
from dataclasses import fields
from operator import attrgetter
from weakref import WeakKeyDictionary

from dbmcp.catalog.building import without_collecting
from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Table
from dbmcp.knowledge.index.search_index import SearchIndex

_CONTENT = attrgetter(*(field.name for field in fields(Table)))

_indexes: WeakKeyDictionary[Catalog, SearchIndex] = WeakKeyDictionary()
_building = threading.Lock()


def index_of(catalog: Catalog) -> SearchIndex:
    if catalog not in _indexes:
        with _building, without_collecting():
            if catalog not in _indexes:
                _indexes[catalog] = SearchIndex(catalog.tables, catalog.schema_comments)
    return _indexes[catalog]


def hand_on_index(older: Catalog, newer: Catalog) -> None:
    """An index costs far more to build than to compare, so it lasts for as long as the tables are the same."""
    if older in _indexes and _content(older) == _content(newer):
        _indexes[newer] = _indexes[older]


def _content(catalog: Catalog) -> object:
    return catalog.schema_comments, list(map(_CONTENT, catalog.tables))
