"""Makes a server's next setup from each new version of its config file."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from dbmcp.cli.config import Config, parse_config
from dbmcp.cli.config_versions import ConfigVersions, Version
from dbmcp.cli.cut_short import ends_within_a_line, loosened, lost_its_end
from dbmcp.cli.merge import Given, merged, settings_from
from dbmcp.cli.startup import dispatcher_for, prepare_files, with_sample
from dbmcp.errors import DbmcpError, InvalidArgument
from dbmcp.server.resources.registry import ResourceRegistry
from dbmcp.server.setups import Setup
from dbmcp.settings.model import Settings
from dbmcp.settings.options import OPTIONS
from dbmcp.system.logs import set_level

_FIXED = ("mask_key_env", "http", "stateless", "allowed_hosts", "demo")
_IF_MEANT = "If it is whole, add a last line with three dots (...) to it."

log = logging.getLogger(__name__)


class Reloader:
    """The flags and the variables stay those of the start."""

    def __init__(self, layers: Sequence[Given], config: Config) -> None:
        self._layers = layers
        self._first = config
        self._data = config.data  # Of the version that holds.
        self._versions = ConfigVersions(config.file, config.data)

    def has_changed(self) -> bool:
        return self._versions.has_changed()

    def follow(self, earlier: Setup) -> Setup | None:
        """None if the earlier one stays. Whatever fails, the server goes on."""
        version = self._versions.take()
        if version.data == self._data:
            return None
        try:
            setup = self._setup_for(version, earlier)
        except DbmcpError as error:
            log.error("The config file was not reloaded, and the old settings stay. %s", error)
            return None
        except Exception:
            log.exception("The config file could not be reloaded, and the old settings stay.")
            return None
        self._data = version.data
        setup.dispatcher.take_over_from(earlier.dispatcher)
        set_level(setup.dispatcher.settings.options.log_level)
        log.info("The config file was reloaded.")
        return setup

    def _setup_for(self, version: Version, earlier: Setup) -> Setup:
        if version.problem:
            raise version.problem
        old = earlier.dispatcher.settings
        config = parse_config(version.data, self._first.file)
        needs_token = bool(old.http and old.http.needs_token)
        settings = settings_from(self._layers, self._with_fixed_options(config), needs_token=needs_token)
        if settings.options.demo:
            settings = with_sample(settings, old.sources[0].conn)
        self._check_is_whole(version, old, settings)
        prepare_files(settings)
        dispatcher = dispatcher_for(settings, earlier.dispatcher)
        setup = Setup(dispatcher, ResourceRegistry(dispatcher, earlier.resources))
        self._name_what_waits(config, old, settings)
        return setup

    def _with_fixed_options(self, config: Config) -> Config:
        others = {name: value for name, value in config.server.items() if name not in _FIXED}
        fixed = {name: value for name, value in self._first.server.items() if name in _FIXED}
        return replace(config, server=others | fixed)

    def _name_what_waits(self, config: Config, old: Settings, new: Settings) -> None:
        running = merged([*self._layers, self._first.server])
        wanted = merged([*self._layers, config.server])
        for name in _FIXED:
            if running.get(name) != wanted.get(name):
                log.warning("The change of %s needs a restart.", OPTIONS[name].config_key)
        if new.http and new.provider and new.provider.url != (old.provider and old.provider.url):
            log.warning("If the url of kind: oidc has a new host, clients can use that only after a restart.")

    def _check_is_whole(self, version: Version, old: Settings, new: Settings) -> None:
        file = self._first.file
        if new.is_deferred and not old.is_deferred:
            raise InvalidArgument(f"{file} names no database.", "Only a restart lets a model open one with connect.")
        if ends_within_a_line(self._data, version.data):
            raise InvalidArgument(f"{file} seems cut short, as it ends in the middle of a line.", _IF_MEANT)
        if version.was_rewritten and lost_its_end(self._data, version.data) and (what := loosened(old, new)):
            raise InvalidArgument(f"{file} seems cut short, and the lines that it lost would loosen {what}.", _IF_MEANT)
