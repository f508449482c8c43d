"""The contract between the core and an engine, whose optional methods are in `abilities.py`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, ClassVar

from dbmcp.catalog.model import Details, ServerInfo, Table
from dbmcp.connstring.target import Target
from dbmcp.engine.abilities import (
    ConnectionAbilities,
    DocumentAbilities,
    DocumentDriverAbilities,
    DriverAbilities,
    SqlAbilities,
)
from dbmcp.engine.pending import Pending
from dbmcp.errors import DbmcpError
from dbmcp.results.rows import Rows
from dbmcp.settings.modes import Mode
from dbmcp.sql.parameters import Query
from dbmcp.sql.rules import Rules


class Connection(ConnectionAbilities, ABC):
    """One open connection. One thread uses it at a time; only `cancel` and `abort` come from another."""

    @abstractmethod
    def info(self) -> ServerInfo:
        """The server's version, the database and the search path."""

    @abstractmethod
    def tables(self) -> list[Table]:
        """Every user table and view with its columns and keys, in as few queries as the engine allows."""

    @abstractmethod
    def translate(self, error: Exception) -> DbmcpError | None:
        """What an exception of the client library means; ConnectionLost if the connection is gone."""

    @abstractmethod
    def cancel(self) -> None:
        """Stops the running statement in the engine."""

    @abstractmethod
    def close(self) -> None:
        """Ends the connection, and with it any open transaction."""

    def abort(self) -> None:
        """Wakes a thread that waits on a silent server, when `cancel` had no effect."""

    def reset(self, wrote: bool) -> bool:
        """Clears what a call left on the connection. False means that it must be closed instead."""
        return not wrote

    @contextmanager
    def reading(self, timeout_ms: int) -> Iterator[None]:
        """Surrounds work that must change nothing."""
        yield

    def reading_catalog(self, timeout_ms: int) -> AbstractContextManager[None]:
        """Like `reading`, for a driver's own queries that need no transaction in common.

        A driver may give each round trip a read-only transaction of its own, and so spare the first and the last.
        """
        return self.reading(timeout_ms)

    def together(self, *readers: Callable[[], Any]) -> list[Any]:
        """What each reader gives. A driver may send their queries together, and run a reader several times for that.

        So a reader only calls `fetch`, and changes nothing before its last call. Equal queries are sent once.
        """
        return [read() for read in readers]

    def foreseeing(self, reader: Callable[[], Any]) -> AbstractContextManager[None]:
        """Inside, `together` will be given this reader after a read. Its queries may go right behind that read."""
        return nullcontext()

    def is_outdated(self) -> bool:
        """Whether an idle connection must give way to a new one. It is asked before each call, so it must be quick."""
        return False

    def keep_session(self) -> None:
        """Until `reset`, a statement may need what an earlier one has left on the session."""

    def excess_privileges(self, mode: Mode) -> list[str] | None:
        """What the login can do beyond `mode`, a phrase each; None if the engine cannot tell."""
        return None

    def tighter_login(self, mode: Mode) -> list[str]:
        """The statements that create a login with just what `mode` needs."""
        return []


class SqlConnection(Connection, SqlAbilities):
    """A connection that takes SQL, in transactions."""

    rules: Rules  # The driver's, refined by what the server or session turned out to be.

    @abstractmethod
    def begin(self, *, read_only: bool, timeout_ms: int) -> None:
        """Starts a transaction. Before a write, this must reach the server, so that a dead connection shows here."""

    @abstractmethod
    def execute(self, query: Query, limit: int | None = None) -> AbstractContextManager[Rows]:
        """Runs one statement. At most `limit` rows will be taken; leaving early stops the engine."""

    @abstractmethod
    def commit(self) -> None:
        """Ends the transaction, and keeps its changes."""

    @abstractmethod
    def rollback(self) -> None:
        """Ends the transaction, if one is open. It is also called after `commit`."""

    @abstractmethod
    def details(self, table: Table) -> Details:
        """One table's defaults, indexes, checks, triggers and size."""

    @contextmanager
    def reading(self, timeout_ms: int) -> Iterator[None]:
        with self.transaction(read_only=True, timeout_ms=timeout_ms):
            yield

    @contextmanager
    def transaction(self, *, read_only: bool, timeout_ms: int) -> Iterator[None]:
        """Rolls back whatever was not committed inside."""
        self.begin(read_only=read_only, timeout_ms=timeout_ms)
        try:
            yield
        finally:
            self.rollback()

    @contextmanager
    def read(self, query: Query, limit: int | None, timeout_ms: int) -> Iterator[Rows]:
        """One read in a transaction of its own. A driver may do this in fewer round trips."""
        with self.reading(timeout_ms), self.execute(query, limit) as rows:
            yield rows

    def read_for_text(self, query: Query, timeout_ms: int) -> AbstractContextManager[Rows]:
        """A whole read for a file of text. In place of a value, a driver may give the text that an answer shows."""
        return self.read(query, None, timeout_ms)

    def execute_alone(self, query: Query, timeout_ms: int) -> AbstractContextManager[Rows]:
        """Runs a statement that `rules.standalone` matches, outside any transaction."""
        return self.execute(query)

    @property
    def read_only_enforced_by(self) -> Sequence[str]:
        return ("guard", "rollback") if self.rules.transactional_writes else ("guard",)

    def fetch(self, query: Query | str) -> list[Sequence[Any]]:
        """All the rows of a driver's own query."""
        with self.execute(Query.of(query) if isinstance(query, str) else query) as result:
            return list(result.rows)

    def queue(self, query: Query | str, *, behind: bool = False) -> Pending:
        """A driver's own query, which may go in the round trip of the next statement: ahead of it, or `behind` it.

        If one ahead fails, so does that statement. Ask for the rows of one behind as soon as the statement has ended.
        """

        def send(pending: Pending) -> None:
            pending.outcome = self.fetch(pending.query)

        pending = Pending(query, send)
        if not behind:
            send(pending)
        return pending


class DocumentConnection(Connection, DocumentAbilities):
    """A read-only store of documents. Arguments and documents are plain JSON values."""

    @abstractmethod
    def find(
        self, collection: str, query: Mapping[str, Any], *, offset: int, limit: int, timeout_ms: int
    ) -> AbstractContextManager[Iterator[Any]]:
        """`query` holds `filter`, `projection` and `sort`, where they are given."""

    @abstractmethod
    def aggregate(
        self, collection: str, pipeline: list[Any], *, limit: int, timeout_ms: int
    ) -> AbstractContextManager[Iterator[Any]]:
        """At most `limit` of the pipeline's documents will be taken."""

    @abstractmethod
    def count(self, collection: str, where: Mapping[str, Any], *, timeout_ms: int) -> int:
        """How many documents match."""

    @abstractmethod
    def describe(self, collection: str, *, sample_size: int, timeout_ms: int) -> dict[str, Any]:
        """`fields`, `indexes` and `sampled`."""


class Driver(DriverAbilities, ABC):
    """An engine, and one database on it. Its module is imported at every start, so the client library is not."""

    id: str  # The driverId of answers.
    schemes: ClassVar[Sequence[str]] = ()  # URL schemes and FireDAC ids, in lower case.
    fallback: ClassVar[bool] = False  # Asked only when no other driver claims a target.
    # The options, in lower case, that the `connect` tool may set and that answers may show. None of them may load
    # code, run SQL or name a file.
    safe_options: ClassVar[frozenset[str]] = frozenset()
    # All its other options, which only `--conn` may set. None if it passes on options that it does not know.
    other_options: ClassVar[frozenset[str] | None] = None
    takes_connect_args: ClassVar[bool] = False  # It hands `Target.connect_args` to its client library.
    install: str = ""  # The command that installs the client library.
    variables: ClassVar[str] = ""  # A pattern for the environment variables that the client library reads.
    default_timeout_ms: ClassVar[int] = 30_000

    def __init__(self, target: Target, *, trusted: bool) -> None:
        """Checks the target without connecting. It is not `trusted` when a model supplied it."""
        self.target = target
        self.trusted = trusted

    @classmethod
    def read_spelling(cls, text: str) -> Target | None:
        """Reads a string in a form that only this engine has. It is no list of pairs, and has no `scheme://`."""
        return None

    @classmethod
    def claims(cls, target: Target) -> bool:
        """Whether a connection string belongs to this engine."""
        return target.scheme.partition("+")[0] in cls.schemes

    @classmethod
    def normalise(cls, target: Target) -> Target:
        """Moves what this engine's own spellings hold into the target's fields."""
        return target

    @property
    def title(self) -> str:
        """The engine's name in a sentence, which tells a model what dialect to write."""
        return self.id

    @property
    def file(self) -> Path | None:
        """The database's file, on an engine that runs in this process."""
        return None

    def redacted(self) -> str:
        """The connection string without its secrets, for answers and logs."""
        return self.target.redacted(self.safe_options)

    @abstractmethod
    def connect(self, mode: Mode, timeout_ms: int) -> Connection:
        """Opens a connection that can do no more than `mode` needs. Any exception means unavailable."""


class SqlDriver(Driver):
    """An engine that takes SQL. The guard judges its statements by `rules`."""

    rules: Rules

    @abstractmethod
    def connect(self, mode: Mode, timeout_ms: int) -> SqlConnection: ...


class DocumentDriver(Driver, DocumentDriverAbilities):
    """A store of documents, which is always read-only."""

    @abstractmethod
    def connect(self, mode: Mode, timeout_ms: int) -> DocumentConnection: ...

    @abstractmethod
    def inspect(self, request: Any) -> list[str]:
        """Refuses a filter or pipeline that is more than a read, and names the other collections that it uses."""
