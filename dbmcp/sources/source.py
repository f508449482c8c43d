"""One database as the tools see it: its limits, its policy, its connections and its cached catalog."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING

from dbmcp.catalog.visibility import Visibility
from dbmcp.engine.abilities import gives
from dbmcp.engine.driver import Connection, DocumentDriver, Driver, SqlDriver
from dbmcp.engine.file_abilities import ServesFiles, folders_serving
from dbmcp.engine.roles import cannot_act_for, has_own_rights
from dbmcp.errors import ConnectionLost, DbmcpError, Refused, SqlError, Timeout, Unavailable
from dbmcp.results.masking import Masker, masker_for
from dbmcp.settings.model import DEFAULT_SOURCE, LOCAL_CALLER, Caller, SavedQuery
from dbmcp.settings.modes import Mode
from dbmcp.settings.options import Options
from dbmcp.sources.call import Call, Workers
from dbmcp.sources.callers import catalog_key, check_caller
from dbmcp.sources.catalog_cache import CatalogCache
from dbmcp.sources.change_feed import Change, ChangeFeed
from dbmcp.sources.connector import Connector, TargetResolver
from dbmcp.sources.pool import Lease, Pool
from dbmcp.sources.role_catalogs import RoleCatalogs
from dbmcp.system.secrets import scrub

if TYPE_CHECKING:
    from dbmcp.knowledge.dbt.project import DbtProject
    from dbmcp.knowledge.notes.notebook import Notebook
    from dbmcp.knowledge.usage.history import History
    from dbmcp.sources.entry_matches import EntryMatches

_STATE_LOST = "The connection was opened anew: earlier settings, attachments and temporary tables are gone."

# Nothing that a source holds depends on these, but through its address.
_READ_BY_EACH_CALL = (
    "conn conn_env database max_rows max_bytes timeout transfer_timeout lock_timeout keep_results allow_multi format "
    "tools checks embeddings notes max_affected confirm undo_dir undo_days audit_log export_dir files resources "
    "token_env log_level"
).split()


class Source:
    """Lends connections to calls, and holds what those calls share."""

    read_from: tuple["Source", ...] = ()  # Those whose rows it serves, if it has none of its own.

    def __init__(
        self,
        name: str,
        driver: Driver,
        options: Options,
        changes: ChangeFeed,
        *,
        description: str = "",
        address: object = None,
        masker: Masker | None = None,
        resolvers: Sequence[TargetResolver] = (),
        notebook: "Notebook | None" = None,
        dbt: "DbtProject | None" = None,
        matches: "EntryMatches | None" = None,
        is_confined: bool = False,
    ) -> None:
        """It `is_confined` if a model chose it and its mode, and nobody gave --mode full at the start.

        Two sources have an equal `address` only if they reach the same data with the same login.
        """
        self.address = address
        self.name = name
        self.description = description
        self.driver = driver
        self.options = options
        self.notebook = notebook
        self.dbt = dbt
        self.saved_queries: list[tuple[SavedQuery, Mode]] = []  # Those that are tools, with the mode that each needs.
        self.holds_documents = isinstance(driver, DocumentDriver)
        self.files = driver if isinstance(driver, ServesFiles) else None
        self.mode = Mode.READONLY if self.holds_documents or self.files else options.mode or Mode.READONLY
        self.timeout_ms = options.timeout or driver.default_timeout_ms
        policy = Visibility(options.allow_tables, options.deny_tables, vouched=options.allow_routines)
        self.visibility = policy.with_masks(options.mask)
        self.masker = masker or masker_for(options.mask_key_env)
        self._check_policy_can_hold()
        if options.max_cost and not driver.estimates_cost:
            message = f"--max-cost cannot hold on {driver.title}, as dbmcp gets no estimate from it."
            raise Refused(message, "Use --timeout, or give maxCost only to the sources that have one.")
        self.is_confined = is_confined
        self._prepare_driver()
        self._files_stamp: Hashable = None
        self._changes = changes
        # Over HTTP several callers share a source, and none may see what another left on a connection.
        kept = self.mode is Mode.FULL and options.http is None
        self._pool = Pool(Connector(driver, resolvers), options.max_connections, kept=kept)
        self._workers = Workers(1 if kept else options.max_connections)
        self.catalogs = CatalogCache(name, self.visibility, dbt=dbt, matches=matches)  # The login's own.
        self._role_catalogs = RoleCatalogs(name, self.visibility, dbt, matches)
        self.history = self._start_history()

    def can_serve(self, options: Options) -> bool:
        """Whether its connections and its catalog are fit for these options too."""
        return replace(options, **{name: getattr(self.options, name) for name in _READ_BY_EACH_CALL}) == self.options

    def with_options(self, options: Options, description: str, notebook: "Notebook | None") -> "Source":
        """One that shares its connections and its catalog. The calls that are running keep this one's limits."""
        source = copy(self)
        source.options, source.description, source.notebook, source.saved_queries = options, description, notebook, []
        source.timeout_ms = options.timeout or self.driver.default_timeout_ms
        source._check_exports_stay_out()
        return source

    def shares_with(self, other: "Source") -> bool:
        """Whether the two have the same connections and the same policy."""
        return self._pool is other._pool

    def take_over_from(self, earlier: "Source") -> None:
        """Its first answer tells of the session that is gone with the `earlier` one."""
        self._pool.state_lost = earlier._pool.holds_state or earlier._pool.state_lost

    def _start_history(self) -> "History | None":
        if not self.options.history or not isinstance(self.driver, SqlDriver):
            return None
        from dbmcp.knowledge.usage.history import History

        return History(self.options.history, self.driver.rules)

    def _prepare_driver(self) -> None:
        driver, options = self.driver, self.options
        if options.data_dirs:
            driver.open_data_dirs(options.data_dirs, only_through_views=self.visibility.active)
        if self.is_confined:
            driver.keep_to_database()
        if self.files:
            self.files.lists_every_column = bool(options.mask)

    def _check_policy_can_hold(self) -> None:
        if self.visibility.active and self.mode is Mode.FULL:
            raise Refused(
                "--allow-tables, --deny-tables and --mask cannot hold in full mode, where a table can be renamed.",
                "Use readwrite or readonly.",
            )
        if self.visibility.mask and isinstance(driver := self.driver, DocumentDriver):
            if not gives(driver, DocumentDriver.keep_masks):
                raise Refused(f"--mask cannot be enforced on {driver.id}.", "Hide the collection with --deny-tables.")
            driver.keep_masks(self.visibility.masked_paths, self.masker.for_field)
        self._check_exports_stay_out()

    def _check_exports_stay_out(self) -> None:
        """A caller could export any value, and then read it back with its pseudonym."""
        if not self.visibility.has_pseudonyms or not self.options.export_dir:
            return
        exports, own = self.options.export_dir.resolve(), self.driver.file
        is_served = bool(self.files and own and own.resolve() in folders_serving(exports / "export.parquet"))
        opened = self.options.data_dirs if gives(self.driver, Driver.open_data_dirs) else ()
        if is_served or any(exports.is_relative_to(folder.resolve()) for folder in opened):
            raise Refused("--export-dir is among the files of a source with pseudonyms.", "Name another folder.")

    def mode_for(self, caller: Caller) -> Mode:
        """The source's mode, or the caller's ceiling if that is lower."""
        return min(self.mode, caller.mode)

    def check_caller(self, caller: Caller) -> None:
        """Raises unless the caller's role and settings can hold here."""
        if has_own_rights(caller):
            check_caller(caller, self.driver, self.mode_for(caller))

    def catalogs_for(self, caller: Caller) -> CatalogCache:
        """It must be read on a connection that was lent to this caller."""
        if self.files and (stamp := self.files.catalog_stamp()) != self._files_stamp:
            if self._files_stamp is not None:
                self.schema_changed()
            self._files_stamp = stamp
        if has_own_rights(caller) and (key := catalog_key(caller, self.driver)):
            return self._role_catalogs.get(key, has_role=caller.role is not None)
        return self.catalogs

    def new_call(self) -> Call:
        """A call under this source's time limit, on this source's threads."""
        return Call(self.timeout_ms, self._workers)

    @contextmanager
    def lease(self, call: Call, mode: Mode, caller: Caller = LOCAL_CALLER) -> Iterator[Lease]:
        """Lends a connection. What its client library raises meanwhile comes out as a DbmcpError."""
        if caller is not LOCAL_CALLER:
            self.check_caller(caller)
        lease = self._pool.acquire(call, mode)
        healthy, actor = False, None
        try:
            call.check_deadline()
            if caller is not LOCAL_CALLER:
                actor = _acting_for(caller, lease.connection)
            yield lease
            healthy = True
        except Exception as raised:
            error = raised if isinstance(raised, DbmcpError) else lease.connection.translate(raised)
            if error is None:
                raise
            healthy = not isinstance(error, ConnectionLost)
            raise _in_context(error, lease, call) from None
        finally:
            if actor:
                actor.act_for(None)
            self._pool.release(lease, call, healthy=healthy)

    @property
    def label(self) -> str:
        """For a person who is asked about it."""
        return self.driver.redacted() if self.name == DEFAULT_SOURCE else f"the source {self.name}"

    @property
    def has_session_state(self) -> bool:
        """Whether calls take turns on one session, on which one of them has written."""
        return self._pool.holds_state

    @property
    def notice_bytes(self) -> int:
        """How many bytes an answer must leave free for the notice that is waiting."""
        return len(_STATE_LOST) + 20 if self._pool.state_lost else 0

    def take_notice(self) -> str | None:
        """Says, once, that the session's state was lost with its connection."""
        if not self._pool.state_lost:
            return None
        self._pool.state_lost = False
        return _STATE_LOST

    def schema_changed(self, words: Iterable[str] = ()) -> None:
        """Drops the cached catalog, and tells the clients. `words` are those of the statements that changed it."""
        self.catalogs.invalidate()
        self._role_catalogs.invalidate()
        self._changes.publish(
            Change(frozenset({self.name}), list_changed=True, source=self.name, words=frozenset(words))
        )

    def close(self) -> None:
        self._pool.close()
        if self.history:
            self.history.reading.stop()


def _acting_for(caller: Caller, connection: Connection) -> Connection | None:
    if gives(connection, Connection.act_for):
        connection.act_for(caller)
        return connection
    if has_own_rights(caller):
        raise cannot_act_for(caller, "this connection takes no role")
    return None


def _in_context(error: DbmcpError, lease: Lease, call: Call) -> DbmcpError:
    """What an engine's error means, given that the call was stopped or had sent a write."""
    if call.is_over and isinstance(error, SqlError | Unavailable):
        return call.timeout_error()
    if (
        isinstance(error, Timeout)
        and call.is_over
        and (call.interrupted or call.may_have_committed or call.is_transfer)
    ):
        return call.timeout_error()  # The engine's own words would not say why, nor that a write may stand.
    if isinstance(error, Unavailable):
        error.message = scrub(error.message)
    if lease.wrote and isinstance(error, ConnectionLost):
        call.may_have_committed = True
        return Unavailable(
            f"The connection was lost during the write, so its outcome is unknown: {error.message}",
            "It was not repeated. Check the data before you send it again.",
        )
    return error
