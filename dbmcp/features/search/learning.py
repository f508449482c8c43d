"""Gathers what a search learns from: the history, the audit log, views, statistics, notes and saved queries."""

import logging
import re
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from weakref import WeakKeyDictionary, ref

from dbmcp.catalog.catalog import Catalog
from dbmcp.engine.driver import SqlConnection, SqlDriver
from dbmcp.errors import DbmcpError
from dbmcp.gate.request import Request, sql_connection
from dbmcp.knowledge.usage.counts import Usage
from dbmcp.knowledge.usage.readings import Reading
from dbmcp.knowledge.usage.tables import TableUsage
from dbmcp.knowledge.usage.texts import AuditLines, Text
from dbmcp.settings.modes import Mode
from dbmcp.sources.catalog_cache import CATALOG_SECONDS, CatalogCache
from dbmcp.sql.rules import Rules

_MOST_SECONDS = 2  # A search that has its catalog does not otherwise wait for a connection.
_MOST_RECORDED = 1000
_LAST_AUDIT_BYTES = 30_000_000

# dbmcp's own looks at the data have an alias that says so, or name each table by its quoted schema and join none.
_OWN_ALIAS = re.compile(r"\bdbmcp_\w+\b(?![`\"]? ?\.)")
_QUOTED = r"""(?:"[^"]+"|`[^`]+`)"""
_QUOTED_TABLE = re.compile(rf"FROM {_QUOTED} ?\. ?{_QUOTED}(?: ?\)|\s*\Z| (?:WHERE|LIMIT|ORDER|TABLESAMPLE|FOR)\b)")
_QUALIFIED_COLUMN = re.compile(rf"{_QUOTED} ?\. ?{_QUOTED} ?\.")

log = logging.getLogger(__name__)


class _Statements:
    """What a list of statements teaches. While a changed list is read, the old one still serves."""

    def __init__(self, title: str, rules: Rules) -> None:
        self._title, self._rules = title, rules
        self._reading = self._last = Reading(title, rules)
        self._version = hash(())
        self._lock = threading.Lock()

    def update(self, texts: Sequence[Text]) -> None:
        version = hash(tuple((text, calls.bit_length()) for text, calls in texts))
        with self._lock:
            if version == self._version:
                return
            self._reading.stop()
            reading = Reading(self._title, self._rules)
            reading.read(texts, sum(len(text) for text, _ in texts))
            self._last, self._reading, self._version = self._reading, reading, version

    @property
    def usage(self) -> Usage:
        if self._reading.is_done or not self._last.usage.tables:
            return self._reading.usage
        return self._last.usage


class _Taught:
    """By all that depends on who asks. Callers share it if they share a catalog."""

    def __init__(self, rules: Rules) -> None:
        self.views = _Statements("the views", rules)
        self.recorded = _Statements("the engine's statistics", rules)
        self.team = {mode: _Statements("the notes and saved queries", rules) for mode in Mode}
        self._asked_for: ref[Catalog] | None = None
        self._asked_at = 0.0

    def ask_engine(self, request: Request, catalog: Catalog) -> None:
        """As often as the catalog is checked."""
        now = time.monotonic()
        if self._asked_for and self._asked_for() is catalog and now - self._asked_at < CATALOG_SECONDS:
            return
        self._asked_for, self._asked_at = ref(catalog), now
        try:
            with (
                request.call.part(min(now + _MOST_SECONDS, request.call.deadline)) as part,
                replace(request, call=part).lease() as lease,
            ):
                views, recorded = _in_engine(sql_connection(lease), catalog, part.remaining_ms())
        except DbmcpError as error:
            log.info("Search could not read the views and statistics of %s (%s).", request.source.name, error.code)
            views = recorded = []
        self.views.update(views)
        self.recorded.update(recorded)


def _in_engine(connection: SqlConnection, catalog: Catalog, timeout_ms: int) -> tuple[list[Text], list[Text]]:
    """The queries of the views whose definitions the caller may see, and those that the engine has counted."""
    views = [table for table in catalog.tables if table.is_view]
    with connection.reading_catalog(timeout_ms):
        queries, recorded = connection.together(
            lambda: connection.view_queries(views) if views else {},
            lambda: connection.frequent_queries(catalog.namesakes, _MOST_RECORDED),
        )
    shown = [(sql, 1) for view in views if (sql := queries.get(view.key)) and not catalog.withholds_from(sql, [view])]
    return shown, sorted((sql, calls) for sql, calls in recorded if not _is_own(sql))


def _is_own(sql: str) -> bool:
    if _OWN_ALIAS.search(sql):
        return True
    return bool(_QUOTED_TABLE.search(sql)) and not _QUALIFIED_COLUMN.search(sql) and " JOIN " not in sql


class _AuditLog:
    """Each search reads on from where the last one stopped."""

    def __init__(self, path: Path, source: str, rules: Rules) -> None:
        self.path, self._source = path, source
        self.reading = Reading("the audit log", rules)
        self._inode = self._offset = 0
        self._lock = threading.Lock()

    def catch_up(self) -> None:
        with self._lock, suppress(OSError):  # It may just have been rotated.
            if not self.reading.is_done or not self.path.is_file():
                return
            status = self.path.stat()
            if status.st_ino != self._inode or status.st_size < self._offset:
                self._inode, self._offset = status.st_ino, 0
            start = max(self._offset, status.st_size - _LAST_AUDIT_BYTES)
            self._offset = end = status.st_size
            self.reading.read(AuditLines(self.path, self._source, start, end), end - start)


_taught: WeakKeyDictionary[CatalogCache, _Taught] = WeakKeyDictionary()
_audit_logs: WeakKeyDictionary[CatalogCache, _AuditLog] = WeakKeyDictionary()


def usage_of(request: Request, catalog: Catalog) -> tuple[TableUsage, list[str]]:
    """What is known so far, and a warning if that lacks some of the history."""
    source = request.source
    if not isinstance(source.driver, SqlDriver):
        return TableUsage(catalog, []), []
    rules, catalogs = source.driver.rules, source.catalogs_for(request.caller)
    taught = _taught.get(catalogs) or _taught.setdefault(catalogs, _Taught(rules))
    taught.ask_engine(request, catalog)
    usages = [taught.views.usage, taught.recorded.usage]
    if source.notebook or source.saved_queries:
        from dbmcp.gate.team_notes import shown_sql

        team = taught.team[request.mode]
        team.update([(sql, 1) for sql in shown_sql(request, catalog)])
        usages.append(team.usage)
    if path := request.options.audit_log:
        audit_log = _audit_logs.get(source.catalogs)
        if not audit_log or audit_log.path != path:
            audit_log = _audit_logs[source.catalogs] = _AuditLog(path, source.name, rules)
        audit_log.catch_up()
        usages.append(audit_log.reading.usage)
    warnings = []
    if history := source.history:
        history.reading.wait(request.call.remaining_ms() / 2000)
        usages.append(history.reading.usage)
        warnings = [history.warning] if history.warning else []
    return TableUsage(catalog, usages), warnings
