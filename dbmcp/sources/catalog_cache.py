"""A source's catalog, kept until it is old, or until someone needs to be sure of it."""

import logging
import threading
import time
from collections.abc import Collection, Hashable, Iterable
from contextlib import AbstractContextManager, nullcontext
from enum import Enum, auto
from functools import partial
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from dbmcp.catalog.building import without_collecting
from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.granted import GrantedCatalog
from dbmcp.catalog.model import ServerInfo, Table
from dbmcp.catalog.visibility import Visibility
from dbmcp.engine.driver import Connection, DocumentConnection, SqlConnection
from dbmcp.knowledge.index.indexes import hand_on_index
from dbmcp.sources.call import Call
from dbmcp.sql.names import spelling

if TYPE_CHECKING:
    from dbmcp.access.lineage.snapshot import Lineage
    from dbmcp.access.lineage.text import Text
    from dbmcp.engine.definitions import Witness
    from dbmcp.knowledge.dbt.project import DbtProject
    from dbmcp.sources.entry_matches import EntryMatches, SlipCheck
    from dbmcp.sources.watched_lineage import WatchedLineage

CATALOG_SECONDS = 60

log = logging.getLogger(__name__)


class Fresh(Enum):
    """How much of a catalog must be known to be true since the call began."""

    NOTHING = auto()
    NAMES = auto()  # Which tables there are.
    ALL = auto()


class _Snapshot(NamedTuple):
    catalog: Catalog
    true_at: float  # When it was read, or last found to be unchanged.
    version: Hashable | None
    names_version: Hashable | None


class CatalogCache:
    def __init__(
        self,
        source_name: str,
        visibility: Visibility,
        *,
        of_role: bool = False,
        dbt: "DbtProject | None" = None,
        matches: "EntryMatches | None" = None,
    ) -> None:
        """`matches` tells of the server's other sources."""
        self._dbt = dbt
        self._source_name = source_name
        self._visibility = visibility
        self._warns = not of_role and (not matches or matches.warns)
        self._of_role = of_role
        self._snapshot: _Snapshot | None = None
        self._changed_at = 0.0
        self.before_change: Catalog | None = None  # The last that was read before `invalidate`.
        self._lock = threading.Lock()
        self._watched: WeakKeyDictionary[Catalog, WatchedLineage] = WeakKeyDictionary()  # Only under a policy.
        self._witnesses: WeakKeyDictionary[Catalog, list[Witness]] = WeakKeyDictionary()
        self._slips: SlipCheck | None = None
        if visibility.deny or visibility.mask:
            from dbmcp.sources import entry_matches

            matches = matches or entry_matches.EntryMatches()
            self._slips = entry_matches.SlipCheck(source_name, visibility, matches, of_role=of_role)

    def invalidate(self) -> None:
        self._changed_at = time.monotonic()
        self.before_change = self._snapshot.catalog if self._snapshot else None

    def cached(self, since: float = 0) -> Catalog | None:
        snapshot = self._snapshot
        oldest = max(since, self._changed_at, time.monotonic() - CATALOG_SECONDS)
        return snapshot.catalog if snapshot and snapshot.true_at > oldest else None

    def get(self, call: Call, connection: Connection, fresh: Fresh = Fresh.NOTHING) -> Catalog:
        while not self._lock.acquire(timeout=call.remaining_ms() / 1000):
            pass
        try:
            if catalog := self.cached(since=0 if fresh is Fresh.NOTHING else call.started):
                return catalog
            started = time.monotonic()
            with connection.reading_catalog(call.remaining_ms()):
                return self._checked(call, connection, fresh, started)
        finally:
            self._lock.release()

    def _checked(self, call: Call, connection: Connection, fresh: Fresh, started: float) -> Catalog:
        """The versions are taken first, so that a change during the reading shows at the next check."""
        old = self._snapshot
        of_names = partial(connection.catalog_version, names_only=True)
        if old and fresh is Fresh.NAMES and self.cached() and _is_same(of_names(), old.names_version):
            return old.catalog
        of_all = partial(self._version, connection)
        if old and self._may_be_unchanged(old):
            watched = self._watched.get(old.catalog)
            names_version, version, is_current = connection.together(
                of_names, of_all, lambda: not watched or watched.is_current(connection, None)
            )
            if is_current and _is_same(version, old.version):
                self._snapshot = _Snapshot(old.catalog, started, version, names_version)
                return old.catalog
        with without_collecting():
            names_version, version, watched, info, tables = connection.together(
                of_names, of_all, partial(self._watch, connection), connection.info, connection.tables
            )
        catalog = self._built(call, connection, info, tables, watched)
        self._snapshot = _Snapshot(catalog, started, version, names_version)
        return catalog

    def _version(self, connection: Connection) -> Hashable | None:
        version = connection.catalog_version(names_only=False)
        if self._dbt:
            manifest_version = self._dbt.version()
            return None if version is None else (version, manifest_version)
        return version

    def _may_be_unchanged(self, old: _Snapshot) -> bool:
        if self._slips and not self._slips.is_settled and not self.cached():
            return False
        return old.true_at > self._changed_at and old.version is not None

    def policy_holds(
        self,
        call: Call,
        connection: Connection,
        catalog: Catalog,
        words: Collection[str],
        statement: "Text | None" = None,
        *,
        after_read: bool = False,
    ) -> bool:
        """Asks the engine whether all that these lower-case names lead to is still as the catalog has it.

        So it does for the routines that `statement` calls. If it is not, the catalog is dropped. With `after_read` the
        engine is not asked unless they lead to a view or a routine.
        """
        if watched := self._watched.get(catalog):
            behind = watched.names_behind(words, statement)
            if not (behind.tables or behind.routines) or (after_read and not behind.has_stored_sql):
                return True
            with connection.reading_catalog(call.remaining_ms()):
                is_current = watched.is_current(connection, behind)
        else:
            is_current = self._has_its_fields(call, connection, catalog, words)
        if not is_current and self._snapshot and self._snapshot.catalog is catalog:
            self.invalidate()
        return is_current

    def expecting_check(
        self, connection: Connection, catalog: Catalog, words: Collection[str], statement: "Text"
    ) -> AbstractContextManager[None]:
        """Surrounds a read and the `policy_holds` after it, so that they can share a round trip."""
        watched = self._watched.get(catalog)
        if watched and (behind := watched.names_behind(words, statement)).has_stored_sql:
            return connection.foreseeing(partial(watched.is_current, connection, behind))
        return nullcontext()

    def _has_its_fields(self, call: Call, connection: Connection, catalog: Catalog, words: Collection[str]) -> bool:

        witnesses = self._witnesses.get(catalog, [])
        has_view = any(table.parent for word in words for table in catalog.namesakes(word))
        needed = [each for each in witnesses if has_view or each.collection.lower() in words]
        if not needed:
            return True
        with connection.reading_catalog(call.remaining_ms()):
            return isinstance(connection, DocumentConnection) and all(map(connection.still_finds, needed))

    def lineage(self, catalog: Catalog) -> "Lineage | None":
        """How the policy follows the catalog's stored SQL; None without a policy, and for documents."""
        watched = self._watched.get(catalog)
        return watched.lineage if watched else None

    def has_masks_behind_view(self, catalog: Catalog, words: Iterable[str]) -> bool:
        """Whether one of these lower-case names is that of a view which reads a table with masked columns."""
        watched = self._watched.get(catalog)
        return watched is not None and watched.has_masks_behind_view(words)

    def triggers_may_quote_denied(self) -> bool:
        """Whether a write's error or notice may hold a value of a denied table."""
        catalog = self.cached()
        lineage = self.lineage(catalog) if catalog else None
        if not lineage:
            return self._visibility.has_denials
        return lineage.triggers_may_quote_denied

    def _watch(self, connection: Connection) -> "WatchedLineage | None":
        if not self._visibility.active or not isinstance(connection, SqlConnection):
            return None
        from dbmcp.sources.watched_lineage import WatchedLineage

        return WatchedLineage(connection)

    def _built(
        self,
        call: Call,
        connection: Connection,
        info: ServerInfo,
        tables: list[Table],
        watched: "WatchedLineage | None",
    ) -> Catalog:
        policy, witnesses = self._visibility, None
        if self._slips:
            policy, witnesses = self._slips.policy_for(tables, connection, call)
        if watched:
            policy = watched.read(connection, info, tables, policy).policy
        rules = connection.rules if isinstance(connection, SqlConnection) else None
        spell, quote = (spelling(rules), rules.quote) if rules else (str, str)
        catalog: Catalog
        if self._of_role:
            catalog = GrantedCatalog(info, tables, policy, spell, quote, readable=connection.readable())
        else:
            catalog = Catalog(info, tables, policy, spell, quote)
        if watched:
            catalog.derived_masks, self._watched[catalog] = watched.lineage.masks.masked, watched
            catalog.derived_forms = watched.lineage.forms if policy.forms else None
        if witnesses:
            self._witnesses[catalog] = witnesses
        if self._dbt:
            self._dbt.annotate(catalog, rules.dialect if rules else "")
        if self._snapshot:
            hand_on_index(self._snapshot.catalog, catalog)
        elif self._warns:
            for entry in catalog.unmatched_policy():
                log.warning("In the source %s, the policy entry %s matches nothing.", self._source_name, entry)
        return catalog


def _is_same(version: Hashable | None, other: Hashable | None) -> bool:
    return version is not None and version == other
