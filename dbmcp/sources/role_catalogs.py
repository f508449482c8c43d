"""One source's catalogs, for the callers who see another than the login's."""

import threading
from collections.abc import Hashable
from typing import TYPE_CHECKING

from dbmcp.catalog.visibility import Visibility
from dbmcp.sources.catalog_cache import CatalogCache

if TYPE_CHECKING:
    from dbmcp.knowledge.dbt.project import DbtProject
    from dbmcp.sources.entry_matches import EntryMatches

MAX_CATALOGS = 32


class RoleCatalogs:
    """Keeps those that were used last, as claims can name any number of roles."""

    def __init__(
        self,
        source_name: str,
        visibility: Visibility,
        dbt: "DbtProject | None" = None,
        matches: "EntryMatches | None" = None,
    ) -> None:
        self._matches = matches
        self._dbt = dbt
        self._source_name = source_name
        self._visibility = visibility
        self._caches: dict[Hashable, CatalogCache] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable, *, has_role: bool) -> CatalogCache:
        with self._lock:
            cache = self._caches.pop(key, None) or CatalogCache(
                self._source_name, self._visibility, of_role=has_role, dbt=self._dbt, matches=self._matches
            )
            self._caches[key] = cache
            if len(self._caches) > MAX_CATALOGS:
                del self._caches[next(iter(self._caches))]
            return cache

    def invalidate(self) -> None:
        with self._lock:
            for cache in self._caches.values():
                cache.invalidate()
