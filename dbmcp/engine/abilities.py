"""What a driver or a connection may give beyond the required methods of `driver.py`, whose classes inherit these.

Each default does nothing. Where calling one would cost a transaction for nothing, the core first asks with `gives`.
"""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from dbmcp.catalog.model import Table, TableKey
from dbmcp.errors import NotAvailable, Timeout, Unavailable
from dbmcp.results.rows import Rows
from dbmcp.settings.model import Caller
from dbmcp.sql.parameters import Query
from dbmcp.sql.rules import Token
from dbmcp.sql.statements import Statement

if TYPE_CHECKING:
    from dbmcp.engine.changes.contract import Changes
    from dbmcp.engine.costs import Estimate, Fetch
    from dbmcp.engine.definitions import DefinitionsReader, Witness
    from dbmcp.engine.health import Checkup
    from dbmcp.engine.indexing import IndexRules, Planner, Recorded, Statistics
    from dbmcp.engine.loading import Loader
    from dbmcp.engine.objects import ObjectReader
    from dbmcp.engine.roles import Readable, RoleRules


def gives(owner: object, method: Callable[..., object]) -> bool:
    """Whether a driver or a connection has its own form of one of these methods, in place of the default."""
    return getattr(type(owner), method.__name__, method) is not method


class TooManyConnections(Unavailable):
    """Raised by `connect` when the login or the server is at its limit. The call then waits for a connection."""


class LockTimeout(Timeout):
    """A statement gave up waiting for a lock."""


class Unfinished(Timeout):
    """A statement that commits by itself was stopped, and the message says what it has left."""


class LockHolder(NamedTuple):
    """Another session, which may have kept a statement waiting."""

    name: str  # Such as "session 42".
    seconds: float | None  # The age of its transaction, if the login may see it.
    is_on_table: bool  # It is known to hold a lock on a table that the statement names.


class DriverAbilities:
    """What any driver may give."""

    estimates_cost = False  # Costs. Its connections then give `estimate`.
    role_rules: "RoleRules | None" = None  # Roles. Its connections then give `act_for` and `readable`.

    def checkup(self, connection: Any) -> "Checkup":
        """Health. The checks read catalogs and counters, and never a user's table."""
        raise NotImplementedError

    def loader(self, connection: Any) -> "Loader":
        """Loading. It serves one load."""
        raise NotImplementedError

    def index_rules(self, version: str) -> "IndexRules":
        """Indexes. Which kinds this version of the engine has."""
        raise NotImplementedError

    def far_end(self) -> tuple[str, int]:
        """The host and port that a tunnel must lead to. Raises InvalidArgument if the target has no single one.

        A driver that gives this dials `Target.entrance` where there is one, and keeps the target's host for TLS.
        """
        raise NotImplementedError

    def open_data_dirs(self, folders: Sequence[Path], *, only_through_views: bool) -> None:
        """Lets the engine read the files in these folders, and no others. Called before any connection.

        Under a policy SQL may not name a file, which could hold a hidden table.
        """

    def keep_to_database(self) -> None:
        """Shuts the engine off from this machine's other files, even in full mode. Called before any connection."""


class ConnectionAbilities:
    """What any connection may give."""

    @property
    def read_only_enforced_by(self) -> Sequence[str]:
        """What keeps its reads read-only: "guard", with "engine" or "rollback". Asked inside a read."""
        return ("guard",)

    is_pooled = False  # A pooler stands between it and the server.

    def catalog_version(self, *, names_only: bool) -> Hashable | None:
        """Differs whenever `info` or `tables` would, or with `names_only` their list of names. None if not known."""
        return None

    def row_estimates(self) -> Mapping[TableKey, int]:
        """Tells the large tables from the small ones, without reading or waiting for any."""
        return {}

    def act_for(self, caller: Caller | None) -> None:
        """Roles. Holds for each later transaction, which fails to begin if it cannot. This itself sends nothing."""

    def readable(self) -> "Readable":
        """Roles. Asked inside a transaction, of the role that it runs as."""
        raise NotImplementedError


class SqlAbilities:
    """What a connection that takes SQL may give."""

    measures_plans = False  # Whether `explain` can run a read, and tell what each step did.
    # A write that begins while this is above 0 gives up on a lock after so long, with LockTimeout. None if it cannot.
    lock_wait_ms: int | None = None
    longest_planning_ms: int | None = None  # Costs. For an engine whose planner runs some subqueries.

    def explain(self, query: Query, *, analyze: bool = False) -> str:
        """A statement's plan. It is run only with `analyze`, which is asked only where it `measures_plans`."""
        raise NotAvailable("This engine's driver cannot show a plan.", "Run the query without explain.")

    def plan_with_markers(self, explain: str, sql: str, markers: int) -> Rows:
        """Plans a statement that has the engine's own markers, such as $1, and no values. Called inside a read.

        `explain` is the caller's own EXPLAIN with its options, which runs nothing, or is empty.
        """
        raise NotImplementedError

    def estimate(self, tokens: Sequence[Token], query: Query, fetch: "Fetch") -> "Estimate":
        """Costs. What the planner expects of a query or a write, from one call of `fetch`. It runs nothing."""
        raise NotImplementedError

    def adapt(self, tokens: Sequence[Token], query: Query) -> Query:
        """What to run for a statement that needs full mode. Called before any of the call runs, so it may refuse."""
        return query

    def watched(
        self, statement: Statement, query: Query, running: AbstractContextManager[Rows]
    ) -> AbstractContextManager[Rows]:
        """Looks before or after a write, to tell truly what it did. `running` sends `query` when it is entered."""
        return running

    def changes(self) -> "Changes":
        """Changes. What the engine can tell of the writes of one call, for their bounds, dry runs and undo."""
        from dbmcp.engine.changes.contract import Changes

        return Changes()

    def lock_holders(self, words: Collection[str], waited_ms: int, *, readers_too: bool) -> Sequence[LockHolder]:
        """Inside a read, after a statement with these words has waited in vain. The oldest comes first."""
        return ()

    def spread_sample(self, table: Table, select_list: str, rows: int) -> str | None:
        """A query for at most `rows` rows from all over a table, with no scan. None if it is small, or cannot."""
        return None

    def filtered_tables(self) -> Collection[TableKey]:
        """Those of which the present login or role may see only some rows. Asked inside a read."""
        return ()

    def object_reader(self) -> "ObjectReader":
        """Objects. It lasts for one read-only transaction."""
        raise NotAvailable("This engine's driver shows only tables and views.", "list_tables lists those.")

    def definitions_reader(self) -> "DefinitionsReader":
        """Lineage. Without it, a policy asks for the `details` of each view."""
        raise NotImplementedError

    def view_queries(self, views: Sequence[Table]) -> Mapping[TableKey, str | None]:
        """Search. The SQL of at least these views, where the login may read it. It runs in `together`."""
        if gives(self, SqlAbilities.definitions_reader):
            return self.definitions_reader().definitions().views
        return {}

    def frequent_queries(self, namesakes: Callable[[str], Sequence[Table]], limit: int) -> Sequence[tuple[str, int]]:
        """Search. This database's most called statements with their calls, or none if the login cannot read them.

        It runs in `together`. `namesakes` gives the catalog's tables of a name.
        """
        return ()

    def planner(self, timeout_ms: int) -> "AbstractContextManager[Planner]":
        """Indexes. Takes a transaction, and leaves nothing behind however it ends. It may raise NoPlanner."""
        raise NotImplementedError

    def without_values(self, query: Query) -> Query:
        """Indexes. A query with no placeholders, that has the plan which serves any values. Called inside a read."""
        raise NotImplementedError

    def statistics(self, table: Table, conditions: Sequence[str]) -> "Statistics":
        """Indexes. What is known of a table's values without reading its rows. Called inside a read."""
        raise NotImplementedError

    def costliest_queries(self, limit: int) -> "Sequence[Recorded]":
        """Indexes. This database's reads and row changes, by total time. Called inside a read. Raises NotAvailable."""
        raise NotImplementedError


class DocumentDriverAbilities:
    """What the driver of a document store may give."""

    collection_uri_prefix = ""  # A collection's URI as a resource is this, and then its name.

    def keep_masks(
        self, masked_paths: Callable[[str, str], Mapping[str, str]], stand_in: Callable[[str, Any], Any]
    ) -> None:
        """Makes its connections refuse any use of a masked field, and return it as ***. Called before it connects.

        `masked_paths` gives the globs of dotted paths for a database and a collection, each with its form: "plain",
        "pseudonym" or "last4". `stand_in` gives what a form shows of a value, and may be used in place of ***.
        """
        raise NotImplementedError

    def text_filter(self, text: str, paths: Mapping[str, bool]) -> dict[str, Any]:
        """Matches the text in any letter case, at any of the paths: as the whole value where that says True."""
        raise NotAvailable("This engine's driver cannot search for a text.")

    def compared_texts(self, request: Any) -> list[tuple[str, str]]:
        """Each path that a filter, or a pipeline's first stage, wants to be equal to a text, with that text."""
        return []

    def hint_for_no_match(self, request: Any) -> str | None:
        """What is likely wrong with a filter or a pipeline that gave nothing."""
        return None


class DocumentAbilities:
    """What a connection to a document store may give."""

    def plan(self, collection: str, request: Mapping[str, Any] | list[Any], *, timeout_ms: int) -> str:
        """`request` is a pipeline, or the `filter`, `projection`, `sort`, `skip` and `limit` of a find."""
        raise NotAvailable("This engine's driver cannot show a plan.", "Leave explain out.")

    def find_fields(self, collection: str, paths: Sequence[str]) -> "tuple[list[str], list[Witness]]":
        """Lineage. The paths in a sample of its documents, with each of these `paths` that is found in any."""
        raise NotImplementedError

    def still_finds(self, witness: "Witness") -> bool:
        """Lineage. Whether a field that `find_fields` found is still there."""
        return False
