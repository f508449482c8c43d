"""What a change of the schema comes to for a caller who sees only a part of it."""

from collections.abc import Collection
from contextlib import suppress

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Table, TableKey
from dbmcp.errors import DbmcpError


class SeenChange:
    def __init__(self, before: Catalog | None, after: Catalog | None, words: Collection[str]) -> None:
        """The catalogs are the caller's own, where they are known. `words` are those of the statements."""
        self._catalogs = [each for each in (before, after) if each]
        old, new = _shapes(before), _shapes(after)
        names_no_table = "index" in words and "on" not in words
        self._changed: set[TableKey] = set()
        for key in old.keys() | new.keys():
            # A catalog does not have a table's indexes, defaults and triggers.
            if old.get(key) != new.get(key) or key[1].lower() in words or names_no_table:
                self._changed.add(key)

    @property
    def is_empty(self) -> bool:
        return not self._changed

    def concerns(self, table_name: str) -> bool:
        for catalog in self._catalogs:
            with suppress(DbmcpError):
                if catalog.find(table_name).key in self._changed:
                    return True
        return False


def _shapes(catalog: Catalog | None) -> dict[TableKey, object]:
    return {table.key: _shape(table) for table in catalog.tables} if catalog else {}


def _shape(table: Table) -> object:
    return table.type, table.comment, table.columns, table.primary_key, table.foreign_keys
