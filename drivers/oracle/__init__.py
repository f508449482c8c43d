"""Oracle Database, through python-oracledb. Not run on a real server."""

import logging
from dataclasses import replace
from typing import Any

from dbmcp.plugin import InvalidArgument, Mode, SqlConnection, SqlDriver, Target, switch
from dbmcp.plugin.health import Checkup
from dbmcp.plugin.indexes import IndexRules

from ..tunnels import no_single_address
from .addresses import addresses, is_oracles, normalised, read_sql_plus
from .rules import RULES

_ROLES = {"normal": 0, "default": 0, "sysdba": 2, "sysoper": 4}  # The values of oracledb.AuthMode.
_TLS = frozenset({"ssl_server_dn_match", "ssl_server_cert_dn", "wallet_location", "wallet_password"})
_NUMBERS = frozenset({"expire_time", "retry_count", "retry_delay", "sdu", "https_proxy_port"})
_SWITCHES = frozenset({"ssl_server_dn_match", "disable_oob", "use_sni"})
_TEXTS = (_TLS - _SWITCHES) | {"protocol", "program", "edition", "config_dir", "https_proxy"}
_THICK = frozenset({"thick_mode", "lib_dir"})
# These set up cx_Oracle's or ODP.NET's own pool, caches and text, which is always Unicode here.
_CLIENT_ONLY = frozenset(
    "encoding,nencoding,threaded,events,provider,unicode,pooling,min pool size,max pool size,incr pool size,"
    "decr pool size,connection lifetime,persist security info,enlist,validate connection,statement cache size,"
    "statement cache purge,self tuning,metadata pooling,ha events,load balancing,promotable transaction".split(",")
)
_SAFE = _CLIENT_ONLY.union(
    "sid protocol ssl_server_dn_match ssl_server_cert_dn use_sni osauthent mode program edition characterset "
    "disable_oob expire_time connect_timeout".split()
)

log = logging.getLogger(__name__)


class Oracle(SqlDriver):
    """The driver for `oracle://` URLs, and for SQL*Plus's, JDBC's, ODP.NET's and FireDAC's ways to name Oracle."""

    id = "Ora"
    variables = "TNS_ADMIN|ORACLE_HOME"
    title = "Oracle"
    schemes = ("oracle", "ora", "oraclegis", "oracle-enhanced", "oci8", "pdo-oci", "pdo_oci")
    rules = RULES
    safe_options = _SAFE
    other_options = (_TLS | _NUMBERS | _TEXTS | _THICK) - _SAFE
    install = "pip install oracledb"

    def __init__(self, target: Target, *, trusted: bool) -> None:
        super().__init__(target, trusted=trusted)
        options = target.known_options(_SAFE | self.other_options)
        for key in sorted(_CLIENT_ONLY.intersection(options)):
            log.warning("Ignoring %s, which only an application's own client library knows.", key)
        dialled = replace(target, host=target.entrance.host, port=target.entrance.port) if target.entrance else target
        self.addresses = addresses(dialled, options.get("sid"), trusted=trusted)
        self.parameters = _parameters(options) | _login(target, options)
        self._connect_seconds = _number("connect_timeout", options.get("connect_timeout", "0"))
        self._lib_dir = options.get("lib_dir")
        self._is_thick = switch("thick_mode", options.get("thick_mode", "yes" if self._lib_dir else "no"))
        self.is_sys = bool(self.parameters["mode"]) or target.user.lower() == "sys"

    @classmethod
    def read_spelling(cls, text: str) -> Target | None:
        return read_sql_plus(text)

    @classmethod
    def claims(cls, target: Target) -> bool:
        return super().claims(target) or is_oracles(target)

    @classmethod
    def normalise(cls, target: Target) -> Target:
        return normalised(target)

    def checkup(self, connection: SqlConnection) -> Checkup:
        from .health import OracleCheckup

        return OracleCheckup(connection)

    def index_rules(self, version: str) -> IndexRules:
        return IndexRules(expressions=True, full_scan=r"(TABLE ACCESS (STORAGE )?FULL|INDEX .*FULL SCAN).*")

    def connect(self, mode: Mode, timeout_ms: int) -> SqlConnection:
        from .connection import OracleConnection
        from .opening import load_client_libraries, open_connection

        if self._is_thick or self.parameters.get("externalauth"):
            load_client_libraries(self._lib_dir, self.parameters.get("config_dir"))
        seconds = self._connect_seconds or timeout_ms / 1000
        raw = open_connection(self.addresses, self.parameters | {"tcp_connect_timeout": seconds})
        return OracleConnection(raw, is_sys=self.is_sys)

    def far_end(self) -> tuple[str, int]:
        """Where an SSH tunnel must lead."""
        target, parameters = self.target, self.parameters
        is_alias = self.addresses == [{"dsn": target.host or target.database}]
        if is_alias or "https_proxy" in parameters:
            raise no_single_address("names a TNS alias, a descriptor or a proxy")
        checks_host = parameters.get("ssl_server_dn_match", True) and "ssl_server_cert_dn" not in parameters
        if parameters.get("protocol") == "tcps" and checks_host:
            raise InvalidArgument(
                "Through --ssh, Oracle's client would look for the tunnel's address in the server's certificate.",
                "Give the certificate's own name as ssl_server_cert_dn.",
            )
        return target.host or "localhost", target.port or 1521


def _parameters(options: dict[str, str]) -> dict[str, Any]:
    """As `oracledb.ConnectParams` takes them."""
    parameters: dict[str, Any] = {"program": "dbmcp"}
    parameters |= {key: options[key] for key in _TEXTS & options.keys()}
    parameters |= {key: _number(key, options[key]) for key in _NUMBERS & options.keys()}
    parameters |= {key: switch(key, options[key]) for key in _SWITCHES & options.keys()}
    wants_tls = not _TLS.isdisjoint(options)
    if wants_tls or "protocol" in options:
        parameters["protocol"] = options.get("protocol", "tcps").lower()
        if parameters["protocol"] not in (("tcps",) if wants_tls else ("tcp", "tcps")):
            raise InvalidArgument("The option protocol takes tcp or tcps, and tcps alone beside a TLS setting.")
    if set("()") & set(options.get("ssl_server_cert_dn", "")):  # It is written into the descriptor.
        raise InvalidArgument("The option ssl_server_cert_dn cannot hold a bracket.")
    return parameters


def _login(target: Target, options: dict[str, str]) -> dict[str, Any]:
    role = options.get("mode", "normal").lower()
    if role not in _ROLES:
        raise InvalidArgument("The option mode (FireDAC's AuthMode) takes Normal, SysDBA or SysOper.")
    by_system = not (target.user or target.password)
    if switch("OSAuthent", options.get("osauthent", "yes" if by_system else "no")):
        return {"mode": _ROLES[role], "externalauth": True}
    if not target.user:
        raise InvalidArgument("The connection string names no user.", "Add one, or set OSAuthent=Yes.")
    return {"mode": _ROLES[role], "user": target.user, "password": target.password}


def _number(key: str, text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise InvalidArgument(f"The connection option {key} takes a whole number.")
    return int(text)
