"""One call of a tool on one source."""

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from dbmcp.access.view import CallerView
from dbmcp.catalog.catalog import Catalog
from dbmcp.engine.driver import Connection, SqlConnection
from dbmcp.errors import NotAvailable
from dbmcp.gate.client import Client, Question
from dbmcp.results.store import ResultStore
from dbmcp.settings.model import Caller
from dbmcp.settings.modes import Mode
from dbmcp.settings.options import TRANSFER_TIMEOUT_MS, Options
from dbmcp.sources.call import Call
from dbmcp.sources.catalog_cache import Fresh
from dbmcp.sources.pool import Lease
from dbmcp.sources.source import Source
from dbmcp.sql.rules import Rules

if TYPE_CHECKING:
    from dbmcp.access.lineage.text import Text

_T = TypeVar("_T")

Answer = dict[str, Any]


@dataclass(slots=True)
class Request:
    source: Source
    caller: Caller
    arguments: Mapping[str, Any]
    call: Call
    client: Client
    results: ResultStore[Any] = field(default_factory=lambda: ResultStore(0))  # The server's kept results.
    approved: Question | None = None
    other: Source | None = None  # The second source of a tool that reads two.
    rows_wanted: int | None = None  # A read without a limit will be stopped after about so many.

    @property
    def options(self) -> Options:
        return self.source.options

    @property
    def mode(self) -> Mode:
        return self.source.mode_for(self.caller)

    @property
    def answer_bytes(self) -> int:
        """How many bytes the answer may take."""
        return self.source.options.max_bytes - self.source.notice_bytes

    @property
    def hides_tables(self) -> bool:
        """Whether a policy or the caller's role keeps some tables out of the catalog."""
        return self.source.visibility.active or self.caller.role is not None

    def allow_transfer(self) -> None:
        """For a tool that moves many rows: the call goes on for as long as it notes its progress, up to a limit."""
        options = self.options
        self.call.allow_until(options.transfer_timeout or options.timeout or TRANSFER_TIMEOUT_MS)

    def lease(self) -> AbstractContextManager[Lease]:
        return self.source.lease(self.call, self.mode, self.caller)

    def catalog(self, connection: Connection | None = None, fresh: Fresh = Fresh.NOTHING) -> Catalog:
        """Whoever holds a connection passes it, as waiting for a second one could wait for ever."""
        catalogs = self.source.catalogs_for(self.caller)
        if catalog := catalogs.cached(since=0 if fresh is Fresh.NOTHING else self.call.started):
            return catalog
        if connection:
            return catalogs.get(self.call, connection, fresh)
        with self.lease() as lease:
            return catalogs.get(self.call, lease.connection, fresh)

    def catalog_for(
        self,
        words: Collection[str],
        connection: Connection | None = None,
        fresh: Fresh = Fresh.NOTHING,
        statement: "Text | None" = None,
    ) -> Catalog:
        """A catalog that is true to the policy at this moment, for these lower-case names and the statement's calls."""
        catalog = self.catalog(connection, fresh)
        catalogs = self.source.catalogs_for(self.caller)
        if not self.source.visibility.active or catalogs.cached(since=self.call.started) is catalog:
            return catalog
        if not connection:
            with self.lease() as lease:
                return self.catalog_for(words, lease.connection, fresh, statement)
        if catalogs.policy_holds(self.call, connection, catalog, words, statement):
            return catalog
        return self.catalog(connection, Fresh.ALL)

    def view(self, connection: Connection | None = None, fresh: Fresh = Fresh.NOTHING) -> CallerView:
        """Comes before the transaction, as reading the catalog takes one. It is read only if something is hidden."""
        catalog = self.catalog(connection, fresh) if self.hides_tables else None
        return self.view_of(catalog, connection.rules if isinstance(connection, SqlConnection) else None)

    def view_of(self, catalog: Catalog | None, rules: Rules | None = None) -> CallerView:
        """For one who has the catalog already, or will ask about no table."""
        source = self.source
        return CallerView(source.visibility, self.caller, source.driver, source.masker, catalog, rules)

    def look_up(self, find: Callable[[Catalog], _T], connection: Connection | None = None) -> _T:
        """Looks again if the catalog lacks a name, and the database's tables have changed."""
        try:
            return find(self.catalog(connection))
        except NotAvailable:
            return find(self.catalog(connection, Fresh.NAMES))


def sql_connection(lease: Lease) -> SqlConnection:
    assert isinstance(lease.connection, SqlConnection)
    return lease.connection
