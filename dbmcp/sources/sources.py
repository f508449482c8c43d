"""The sources of one server, and which of them each caller sees."""

import json
import logging
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from dbmcp.connstring.target import Target
from dbmcp.engine.driver import Driver
from dbmcp.errors import DbmcpError, InvalidArgument, NotConnected, Unavailable
from dbmcp.results.masking import masker_for
from dbmcp.settings.model import DEFAULT_SOURCE, Caller, Settings, SourceSettings
from dbmcp.settings.modes import Mode
from dbmcp.settings.options import Options, flag
from dbmcp.sources.call import after_running_calls
from dbmcp.sources.change_feed import Change, ChangeFeed
from dbmcp.sources.registry import driver_for, target_for
from dbmcp.sources.source import Source

if TYPE_CHECKING:
    from dbmcp.knowledge.dbt.project import DbtProject
    from dbmcp.knowledge.notes.notebook import Notebook
    from dbmcp.sources.entry_matches import EntryMatches
    from dbmcp.sources.tunnels.hops import Hop

log = logging.getLogger(__name__)


class Sources:
    def __init__(self, settings: Settings, changes: ChangeFeed, earlier: "Sources | None" = None) -> None:
        """A source shares the connections of an `earlier` one where it can. Call `take_over_from` before any use."""
        self.options = settings.options
        self._settings = settings
        self._switching = threading.Lock()
        self.is_replaced = False
        self._changes = changes
        self._hops: dict[str, Sequence[Hop]] = {}
        _check_hops_have_a_source(settings)
        self._matches: EntryMatches | None = earlier._matches if earlier else None
        self._sources = tuple(self._carried(each, earlier) or self._configured(each) for each in settings.sources)
        self._for_model = self._knowledge(DEFAULT_SOURCE, settings.options) if settings.is_deferred else (None, None)
        if not earlier:
            self._share_matches()

    def _carried(self, settings: SourceSettings, earlier: "Sources | None") -> Source | None:
        source = earlier and earlier._named(settings.name)
        if not earlier or not source or source.address != self._address(settings):
            return None
        if not source.can_serve(settings.options):
            return None
        self._hops[settings.name] = earlier.hops(source)
        notebook = self._notebook(settings.name, settings.options)
        return source.with_options(settings.options, settings.description, notebook)

    def _address(self, source: SourceSettings) -> object:
        own, server = source.options, self.options
        has_others = len(self._settings.sources) > 1
        default_hops = (server.ssh, server.password_command) if has_others else (None, None)
        way = own.ssh, own.ssh_config, own.connect_args, default_hops
        return source.conn, source.database, source.folder, own.data_dirs, way

    def _configured(self, settings: SourceSettings) -> Source:
        notebook, dbt = self._knowledge(settings.name, settings.options)
        try:
            target = target_for(settings.conn)
            if settings.options.connect_args:
                target = replace(target, connect_args=json.loads(settings.options.connect_args))
            driver = driver_for(target, trusted=True, database=settings.database, folder=settings.folder)
            hops = self._hops[settings.name] = self._hops_for(settings, driver)
            return Source(
                settings.name,
                driver,
                settings.options,
                self._changes,
                description=settings.description,
                address=self._address(settings),
                resolvers=hops,
                notebook=notebook,
                dbt=dbt,
                matches=self._matches_for(settings.options),
            )
        except DbmcpError as error:
            raise InvalidArgument(f"{settings.origin}: {error.message}", error.hint) from None

    def _matches_for(self, options: Options) -> "EntryMatches | None":
        if not self._matches and (options.deny_tables or options.mask):
            from dbmcp.sources.entry_matches import EntryMatches

            self._matches = EntryMatches()
        return self._matches

    def _share_matches(self) -> None:
        if matches := self._matches:
            for source in self._sources:
                matches.add(source.name, source.visibility, partial(source.lease, mode=Mode.READONLY))

    def _knowledge(self, name: str, options: Options) -> tuple["Notebook | None", "DbtProject | None"]:
        """Its notes and its dbt project. A broken file stops the start."""
        notebook, dbt = self._notebook(name, options), None
        if options.dbt:
            from dbmcp.knowledge.dbt.project import DbtProject

            dbt = DbtProject(options.dbt)
        return notebook, dbt

    def _notebook(self, name: str, options: Options) -> "Notebook | None":
        if not (options.notes or self._settings.notes):
            return None
        from dbmcp.knowledge.notes.notebook import Notebook

        return Notebook(name, self._settings, options.notes)

    def _hops_for(self, settings: SourceSettings, driver: Driver) -> Sequence["Hop"]:
        options = settings.options
        if options.ssh is None and options.ssh_config is None and options.password_command is None:
            return ()
        from dbmcp.sources.tunnels.hops import hops_for

        return hops_for(settings, driver, self._settings)

    def hops(self, source: Source) -> Sequence["Hop"]:
        """Its tunnel and its password command, in the order in which a connection needs them."""
        return self._hops.get(source.name, ())

    def all(self) -> tuple[Source, ...]:
        return self._sources

    def _named(self, name: str) -> Source | None:
        return next((source for source in self._sources if source.name == name), None)

    def successor_of(self, source: Source) -> Source | None:
        """The one here that has the name and the data of a source of earlier settings."""
        successor = self._named(source.name)
        return successor if successor and successor.address == source.address else None

    def visible(self, caller: Caller) -> tuple[Source, ...]:
        if caller.sources is None:
            return self._sources
        return tuple(source for source in self._sources if caller.may_use(source.name))

    def find(self, caller: Caller, name: Any) -> Source:
        """A source that the caller may not see is answered as one that does not exist."""
        visible = self.visible(caller)
        if len(visible) == 1 and name in (None, ""):
            return visible[0]
        for source in visible:
            if name is not None and source.name.lower() == str(name).strip().lower():
                return source
        raise self._not_found(name, visible)

    def _not_found(self, name: Any, visible: Sequence[Source]) -> DbmcpError:
        if not visible and self._settings.is_deferred:
            return NotConnected(
                "No database connection yet. Call the connect tool first.", "connect takes a connection string."
            )
        if not visible:
            return NotConnected("This server has no database.", "Start it with --conn or --config.")
        problem = "The argument source is missing." if name in (None, "") else f"There is no source {str(name)[:100]}."
        return InvalidArgument(problem, f"The sources are: {', '.join(source.name for source in visible)}.")

    def for_model(self, target: Target, mode: Mode) -> Source:
        """A source that a model named, under the server's limits and policy. No call sees it before `switch_to`."""
        options = replace(self._settings.options, mode=mode)
        notebook, dbt = self._for_model
        driver = driver_for(target, trusted=False)
        is_confined = self._settings.options.mode is not Mode.FULL
        # Else a database of the model's own would tell it the pseudonym of any value.
        masker = masker_for(options.mask_key_env).apart(driver.redacted())
        return Source(
            DEFAULT_SOURCE,
            driver,
            options,
            self._changes,
            address=(target, options.data_dirs),
            masker=masker,
            notebook=notebook,
            dbt=dbt,
            is_confined=is_confined,
        )

    def switch_to(self, source: Source) -> None:
        with self._switching:
            if self.is_replaced:
                raise Unavailable("The server's settings changed while it was connecting.", "Call connect again.")
            self.close()
            self._sources = (source,)
        self._changes.publish(Change(frozenset({source.name}), True, source.name, tools_changed=True))

    def take_over_from(self, earlier: "Sources") -> None:
        """Closes what only the `earlier` ones use, as soon as the calls on it have ended."""
        with earlier._switching:
            earlier.is_replaced = True
        if self._settings.is_deferred:
            self._sources = tuple(filter(None, map(self._reconnected, earlier._sources)))
        retired = [old for old in earlier._sources if not any(map(old.shares_with, self._sources))]
        for old in retired:
            if new := self._named(old.name):
                new.take_over_from(old)
            if self._matches:
                self._matches.remove(old.name)
            old.close()
            if hops := earlier.hops(old):
                after_running_calls(partial(_close, hops))
        self._share_matches()
        self._judge_again([old for old in retired if not self.successor_of(old)])

    def _judge_again(self, gone: Sequence[Source]) -> None:
        """An entry of the policy that matched only in a source that is gone may now close a table in another."""
        entries = {entry for source in gone for entry in (*source.options.deny_tables, *source.options.mask)}
        for source in self._sources:
            if not entries.isdisjoint((*source.options.deny_tables, *source.options.mask)):
                source.schema_changed()

    def _reconnected(self, source: Source) -> Source | None:
        """The source that a model opened, under these settings. None if they rule it out."""
        mode = min(source.options.mode or Mode.READONLY, self.options.mode or Mode.FULL)
        options = replace(self.options, mode=mode)
        if source.can_serve(options) and source.is_confined == (self.options.mode is not Mode.FULL):
            return source.with_options(options, "", self._for_model[0])
        try:
            return self.for_model(source.driver.target, mode)
        except DbmcpError as error:
            log.warning("The database that connect opened is closed. %s", error.message)
            return None

    def close(self) -> None:
        for source in self._sources:
            source.close()
            _close(self.hops(source))


def _close(hops: Sequence["Hop"]) -> None:
    for hop in hops:
        hop.close()


def _check_hops_have_a_source(settings: Settings) -> None:
    """A model chooses the host of `connect`, so that host must get neither the password nor the bastion's network."""
    for name in ("ssh", "password_command", "connect_args"):
        if getattr(settings.options, name) is not None and not settings.sources:
            raise InvalidArgument(
                f"{flag(name)} needs a connection string to apply to. It never serves the connect tool.",
                "Give --conn, --conn-env or --config.",
            )
    if settings.options.ssh_config and all(source.options.ssh is None for source in settings.sources):
        raise InvalidArgument("--ssh-config needs --ssh, which names the bastion.")
