"""MySQL and MariaDB, through PyMySQL."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dbmcp.plugin import Mode, SqlConnection, SqlDriver, Target
from dbmcp.plugin.health import Checkup
from dbmcp.plugin.indexes import IndexRules
from dbmcp.plugin.roles import RoleRules

from ..tunnels import no_single_address
from . import options
from .rules import RULES

if TYPE_CHECKING:
    from dbmcp.plugin.loading import Loader

# Of Rails, Django, Doctrine and Tortoise.
_FRAMEWORK_SCHEMES = "mysql2 trilogy mysql2rgeo mysqlgis mysql-connector mysqli pdo-mysql pdo_mysql asyncmy".split()


class MySQL(SqlDriver):
    """The driver for `mysql://` and `mariadb://` URLs, and for frameworks' names for them."""

    id = "MySQL"
    title = "MySQL or MariaDB"
    schemes = ("mysql", "mariadb", *_FRAMEWORK_SCHEMES)
    rules = RULES
    estimates_cost = True
    # MariaDB's 128 characters. A connection checks which role it got.
    role_rules = RoleRules(longest_role=384, conceals_tables=True)
    safe_options = options.SAFE
    other_options = options.OTHERS
    install = 'pip install "pymysql[rsa]"'

    def __init__(self, target: Target, *, trusted: bool) -> None:
        super().__init__(target, trusted=trusted)
        self._options = options.read(target)
        options.tls_mode(self._options)  # A wrong value stops the start.

    @classmethod
    def normalise(cls, target: Target) -> Target:
        return replace(target, options=options.in_own_spelling(target))

    def loader(self, connection: Any) -> "Loader":
        from .loading import MySQLLoader

        return MySQLLoader(connection)

    def checkup(self, connection: SqlConnection) -> Checkup:
        from .health import MySQLCheckup

        return MySQLCheckup(connection)

    def index_rules(self, version: str) -> IndexRules:
        from .indexing import index_rules

        return index_rules(version)

    def connect(self, mode: Mode, timeout_ms: int) -> SqlConnection:
        from .acting import ActingConnection

        target = self.target
        arguments: dict[str, Any] = {
            "host": target.host or "localhost",
            "port": target.port or 3306,
            "user": target.user or None,
            "database": target.database or None,
            "unix_socket": self._options.get("unix_socket"),
            "init_command": self._options.get("init_command"),
            **options.tls_arguments(self._options),
        }
        return ActingConnection(arguments, target, mode, timeout_ms)

    def far_end(self) -> tuple[str, int]:
        """Where an SSH tunnel must lead."""
        if "unix_socket" in self._options:
            raise no_single_address("names a socket")
        return self.target.host or "localhost", self.target.port or 3306
