"""PostgreSQL, through psycopg."""

import math
import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dbmcp.plugin import Mode, SqlConnection, SqlDriver, Target, switch
from dbmcp.plugin.health import Checkup
from dbmcp.plugin.indexes import IndexRules

from ..tunnels import no_single_address
from . import options
from .roles import ROLE_RULES
from .rules import RULES

if TYPE_CHECKING:
    from dbmcp.plugin.loading import Loader

# Of Django, Rails, Laravel, Doctrine, Tortoise and PostGIS's JDBC driver.
_FRAMEWORK_SCHEMES = (
    "postgis postgresql_postgis pgsql psql pdo-pgsql pdo_pgsql timescale timescalegis asyncpg psycopg"
).split()


class PostgreSQL(SqlDriver):
    """The driver for `postgresql://` URLs, and for libpq's `key=value` strings."""

    id = "PG"
    variables = r"PG[A-Z_]+|KRB5\w+"
    title = "PostgreSQL"
    schemes = ("postgresql", "postgres", "pg", *_FRAMEWORK_SCHEMES)
    rules = RULES
    estimates_cost = True
    role_rules = ROLE_RULES
    safe_options = options.SAFE
    other_options = options.KNOWN - options.SAFE
    install = 'pip install "psycopg[binary]"'

    def __init__(self, target: Target, *, trusted: bool) -> None:
        super().__init__(target, trusted=trusted)
        self._options = options.with_search_path(target.known_options(options.KNOWN))
        self._told_pooled = switch("pgbouncer", self._options.pop("pgbouncer", "no"))

    @classmethod
    def claims(cls, target: Target) -> bool:
        return super().claims(target) or target.form == "keywords"

    @classmethod
    def normalise(cls, target: Target) -> Target:
        return replace(target, scheme=target.scheme or "PG", options=options.in_libpq_spelling(target))

    def loader(self, connection: Any) -> "Loader":
        from .loading import PostgreSQLLoader

        return PostgreSQLLoader(connection)

    def checkup(self, connection: SqlConnection) -> Checkup:
        from .health import PostgreSQLCheckup

        return PostgreSQLCheckup(connection)

    def index_rules(self, version: str) -> IndexRules:
        from .indexing import index_rules

        return index_rules(version)

    def connect(self, mode: Mode, timeout_ms: int) -> SqlConnection:
        from .opening import open_connection

        return open_connection(self._parameters(timeout_ms), self.target, mode, told_pooled=self._told_pooled)

    def far_end(self) -> tuple[str, int]:
        """Where an SSH tunnel must lead."""
        target = self.target
        has_service = "service" in self._options or "PGSERVICE" in os.environ
        if has_service and not (target.host and target.port):
            raise no_single_address("leaves them to a service file")
        host, port = self._address()
        if "," in target.host or not port.isdecimal():
            raise no_single_address("names several")
        return host, int(port)

    def _address(self) -> tuple[str, str]:
        """The host and port, with libpq's defaults."""
        host = self._options.get("hostaddr") or self.target.host or os.environ.get("PGHOST") or "localhost"
        port = self.target.port or os.environ.get("PGPORT") or 5432
        return host, str(port)

    def _parameters(self, timeout_ms: int) -> dict[str, str]:
        target = self.target
        hosts, ports = target.host, str(target.port or "")
        if "," in hosts and not ports:
            hosts, ports = _hosts_and_ports(hosts)
        given = {
            "host": hosts,
            "port": ports,
            "dbname": target.database,
            "user": target.user,
            "password": target.password,
        }
        parameters = {"connect_timeout": str(math.ceil(timeout_ms / 1000)), "fallback_application_name": "dbmcp"}
        parameters |= {key: value for key, value in given.items() if value} | self._options
        if not self.trusted:
            # An empty value still counts as given, which keeps libpq from PGPASSWORD; the rest are files of secrets.
            parameters |= {
                "password": target.password,
                "passfile": os.path.join(os.devnull, "none"),
                "sslcertmode": "disable",
            }
            if "PGSERVICE" in os.environ and not target.password:
                parameters["require_auth"] = "!password,!md5,!scram-sha-256"
        return parameters


def _hosts_and_ports(addresses: str) -> tuple[str, str]:
    """`a:1,b,[::1]:2` as the two lists that libpq takes: `a,b,::1` and `1,,2`."""
    hosts, ports = [], []
    for address in addresses.split(","):
        host, port = address, ""
        if ":" in address and not address.endswith("]"):
            host, _, port = address.rpartition(":")
        hosts.append(host.strip("[]"))
        ports.append(port)
    return ",".join(hosts), ",".join(ports)
