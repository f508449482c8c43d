"""Which tunnel and which password command stand between dbmcp and a source."""

import logging
from typing import Protocol

from dbmcp.connstring.target import Target
from dbmcp.engine.driver import Driver
from dbmcp.errors import InvalidArgument
from dbmcp.settings.model import DEFAULT_SOURCE, Settings, SourceSettings
from dbmcp.settings.options import Options
from dbmcp.sources.call import Call
from dbmcp.sources.connector import RecoveringResolver
from dbmcp.sources.tunnels.bastion import Bastion
from dbmcp.sources.tunnels.password_command import PasswordCommand
from dbmcp.sources.tunnels.tunnel import Tunnel

log = logging.getLogger(__name__)


class Hop(RecoveringResolver, Protocol):
    """One step on the way to a database."""

    def check(self, target: Target, call: Call) -> str:
        """Takes the step by itself, and gives the line that `dbmcp check` prints for it."""
        ...

    def close(self) -> None: ...


def hops_for(source: SourceSettings, driver: Driver, settings: Settings) -> list[Hop]:
    """Among several sources, what the server sets is a default, which holds only where it can be meant."""
    server = settings.options
    is_one_of_many = len(settings.sources) > 1 and source.name != DEFAULT_SOURCE
    return [*_tunnel(source, driver, server, is_one_of_many), *_password_hop(source, driver, server, is_one_of_many)]


def _tunnel(source: SourceSettings, driver: Driver, server: Options, is_one_of_many: bool) -> list[Hop]:
    options = source.options
    if options.ssh is None:
        if options.ssh_config not in (None, server.ssh_config):
            raise InvalidArgument("sshConfig needs ssh, which names the bastion.")
        return []
    is_default = is_one_of_many and options.ssh == server.ssh
    if is_default and driver.file:
        return []
    _refuse_file("--ssh", driver)
    return [Tunnel(Bastion.read(options.ssh, options.ssh_config), driver)]


def _password_hop(source: SourceSettings, driver: Driver, server: Options, is_one_of_many: bool) -> list[Hop]:
    command = source.options.password_command
    if command is None:
        return []
    is_default = is_one_of_many and command == server.password_command
    if is_default and (driver.file or driver.target.password):
        return []
    _refuse_file("--password-command", driver)
    if driver.target.password:
        log.warning("%s: the connection string's password gives way to the password command's.", source.origin)
    return [PasswordCommand(command, source.folder)]


def _refuse_file(flag: str, driver: Driver) -> None:
    if driver.file:
        raise InvalidArgument(f"{flag} is for a database server, and this is a file.", "Leave it out.")
