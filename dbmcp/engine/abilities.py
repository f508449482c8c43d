"""What a driver or a connection may be able to do beyond the public contract.

Each ability is a small protocol, which a class has by defining its members. The core asks with `has`, and a tool that
names an ability in `Tool.serves` is offered only for the sources whose driver has it. These names are internal.
"""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, TypeGuard, TypeVar, runtime_checkable

from dbmcp.catalog.model import Table, TableKey
from dbmcp.errors import Timeout, Unavailable
from dbmcp.results.rows import Rows
from dbmcp.sql.parameters import Query
from dbmcp.sql.rules import Token
from dbmcp.sql.statements import Statement

_T = TypeVar("_T")

_known: dict[tuple[type, object], bool] = {}


def has(owner: object, ability: type[_T]) -> TypeGuard[_T]:
    """`isinstance`, remembered by class, because checking a protocol costs a tenth of a point query."""
    key = type(owner), ability
    if key not in _known:
        _known[key] = isinstance(owner, ability)
    return _known[key]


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


@runtime_checkable
class LimitsLockWaits(Protocol):
    """A connection whose writes can give up on a lock before the call's deadline, with LockTimeout."""

    lock_wait_ms: int  # For the writes that begin while it is set. With 0 they wait until the deadline.


@runtime_checkable
class NamesLockHolders(Protocol):
    """A connection that can look at other sessions' locks."""

    def lock_holders(self, words: Collection[str], waited_ms: int, *, readers_too: bool) -> Sequence[LockHolder]:
        """Inside a read, after a statement with these words has waited in vain. The oldest comes first."""
        ...


@runtime_checkable
class WatchesWrites(Protocol):
    """A connection that must look before or after some statements, to tell truly what they did."""

    def watched(
        self, statement: Statement, query: Query, running: AbstractContextManager[Rows]
    ) -> AbstractContextManager[Rows]:
        """Wraps `running`, which sends `query` for the caller's `statement` when it is entered."""
        ...


@runtime_checkable
class HasCollectionUris(Protocol):
    """A document driver whose collections are resources."""

    collection_uri_prefix: str  # A collection's URI is this, and then its name.


@runtime_checkable
class MasksFields(Protocol):
    """A document driver whose connections refuse any use of a masked field, and return it as ***."""

    def keep_masks(self, masked_paths: Callable[[str, str], Sequence[str]]) -> None:
        """Called before it connects. `masked_paths` gives the globs of dotted paths for a database and a collection."""
        ...


@runtime_checkable
class ObservesLocks(Protocol):
    """A connection that has seen for itself what keeps its reads read-only, and so overrules its driver's claim."""

    @property
    def read_only_enforced_by(self) -> Sequence[str]: ...


@runtime_checkable
class DetectsPooler(Protocol):
    """A connection that knows whether a pooler stands between it and the server."""

    @property
    def is_pooled(self) -> bool: ...


@runtime_checkable
class AdaptsStatements(Protocol):
    """A connection on which some statements that need full mode cannot run as they are written."""

    def adapt(self, tokens: Sequence[Token], query: Query) -> Query:
        """What to run for the statement. Called before any statement of the call runs, so it may raise Refused."""
        ...


@runtime_checkable
class VersionsCatalog(Protocol):
    """A connection that can tell, at far less cost than reading the catalog, whether it has changed."""

    def catalog_version(self, *, names_only: bool) -> Hashable | None:
        """Differs whenever `info` or `tables` would, or with `names_only` their list of names. None if not known."""
        ...


@runtime_checkable
class SamplesTables(Protocol):
    """A connection that can read rows from all over a large table, without scanning it."""

    def spread_sample(self, table: Table, select_list: str, rows: int) -> str | None:
        """A query that gives about `rows` rows, and no more. None if the table is small, or cannot be sampled."""
        ...


@runtime_checkable
class EstimatesRows(Protocol):
    """A connection that can tell the large tables from the small ones, without reading or waiting for any."""

    def row_estimates(self) -> Mapping[TableKey, int]: ...


@runtime_checkable
class FiltersByText(Protocol):
    """A document driver that can look for a text in any letter case."""

    def text_filter(self, text: str, paths: Mapping[str, bool]) -> dict[str, Any]:
        """Matches a document that has the text at any of the paths: as the whole value where that says True."""
        ...

    def compared_texts(self, request: Any) -> list[tuple[str, str]]:
        """Each path that a filter, or a pipeline's first stage, wants to be equal to a text, with that text."""
        ...


@runtime_checkable
class MeasuresPlans(Protocol):
    """A connection that can run a read and tell what each step of its plan did."""

    def analyze(self, query: Query) -> str: ...


@runtime_checkable
class PlansMarkers(Protocol):
    """A connection that can plan a statement which has the engine's own markers, such as $1, and no values."""

    def plan_with_markers(self, explain: str, sql: str, markers: int) -> Rows:
        """Inside a read. `explain` is the caller's own EXPLAIN with its options, which runs nothing, or is empty."""
        ...


@runtime_checkable
class FiltersRows(Protocol):
    """A connection to an engine with row-level security."""

    def filtered_tables(self) -> Collection[TableKey]:
        """Those of which the present login or role may see only some rows. Asked inside a read."""
        ...
