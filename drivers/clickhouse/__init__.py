"""ClickHouse, through clickhouse-connect: a server over HTTP, or a folder of the embedded engine chDB."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from dbmcp.plugin import InvalidArgument, Mode, SqlConnection, SqlDriver, Target, Unavailable, switch

from ..tunnels import no_single_address
from .rules import RULES

_SAFE = frozenset({"secure", "ssl", "protocol"})
_TEXTS = ("ca_cert", "client_cert", "client_cert_key", "server_host_name", "access_token", "proxy_path")
_NATIVE_PORTS = {9000: 8123, 9440: 8443}


class ClickHouse(SqlDriver):
    """The driver for `clickhouse://` and `clickhousedb://` URLs."""

    id = "ClickHouse"
    schemes = ("clickhouse", "clickhousedb", "ch")
    rules = RULES
    safe_options = _SAFE
    other_options = frozenset({*_TEXTS, "verify", "interface", "path"})
    install = "pip install 'dbmcp[clickhouse]'"

    def __init__(self, target: Target, *, trusted: bool) -> None:
        super().__init__(target, trusted=trusted)
        self._options = options = target.known_options(_SAFE | self.other_options)
        interface = options.get("interface", options.get("protocol", "")).lower()
        self._is_embedded = options.get("interface", "").lower() == "chdb"
        if self._is_embedded:
            self.install = "pip install 'dbmcp[clickhouse]' chdb"
        elif interface not in ("", "http", "https"):
            raise InvalidArgument("ClickHouse's interface is http, https or chdb.")
        elif "path" in options:
            raise InvalidArgument("The option path is for the embedded engine.", "Add interface=chdb.")
        asks_for_tls = any(switch(key, options.get(key, "no")) for key in ("secure", "ssl"))
        is_https = interface == "https" or target.scheme.endswith("+https") or target.port in (443, 8443)
        self._is_secure = asks_for_tls or is_https
        self._verifies = switch("verify", options.get("verify", "yes"))
        if not self._is_secure and options.keys() & {"ca_cert", "client_cert"}:
            raise InvalidArgument("A certificate is given for a connection without TLS.", "Add secure=true.")

    @classmethod
    def normalise(cls, target: Target) -> Target:
        return replace(target, host=target.host or ("" if target.option("interface") == "chdb" else "localhost"))

    def far_end(self) -> tuple[str, int]:
        if self._is_embedded:
            raise no_single_address("names the embedded engine")
        return self.target.host, self.target.port or (8443 if self._is_secure else 8123)

    def connect(self, mode: Mode, timeout_ms: int) -> SqlConnection:
        from .connection import ClickHouseConnection

        if self._is_embedded:
            from .embedded import EmbeddedClient

            return ClickHouseConnection(EmbeddedClient(self._folder(mode), self.target.database, mode, timeout_ms))
        from .server import ServerClient

        try:
            return ClickHouseConnection(ServerClient(self._arguments(timeout_ms), mode))
        except Unavailable as error:
            if http_port := _NATIVE_PORTS.get(self.target.port or 0):
                error.hint = f"That port is the native protocol's, and dbmcp speaks HTTP. Try port {http_port}."
            raise

    def _folder(self, mode: Mode) -> str:
        path = self._options.get("path", ":memory:")
        if path == ":memory:":
            return path
        folder = Path(os.path.expanduser(path)).resolve()
        if mode is not Mode.FULL and not (folder / "metadata").is_dir():
            raise Unavailable(f"There is no chDB database in {folder}.", "Check the path. Only full mode creates one.")
        return str(folder)

    def _arguments(self, timeout_ms: int) -> dict[str, Any]:
        target = self.target
        host, port = self.far_end()
        arguments: dict[str, Any] = {key: self._options[key] for key in _TEXTS if key in self._options}
        if target.entrance:
            if self._is_secure:
                arguments.setdefault("server_host_name", host)
            host, port = target.entrance.host, target.entrance.port
        if "access_token" not in arguments:
            arguments |= {"username": target.user or "default", "password": target.password}
        return arguments | {
            "interface": "https" if self._is_secure else "http",
            "host": f"[{host}]" if ":" in host else host,
            "port": port,
            "database": target.database or None,
            "verify": self._verifies,
            "connect_timeout": timeout_ms / 1000,
        }
