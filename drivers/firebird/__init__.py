"""Firebird, through firebird-driver."""

import math
import os
import re
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote

from dbmcp.plugin import InvalidArgument, Mode, SqlConnection, SqlDriver, Target, split_pairs, switch
from dbmcp.plugin.health import Checkup
from dbmcp.plugin.indexes import IndexRules

from ..files import no_such_file
from ..tunnels import no_single_address
from .rules import RULES

# The second set is FireDAC's. All but its first two only tune FireDAC's own components, and are ignored.
_SAFE = frozenset(
    {"charset", "role", "wirecrypt", "wirecompression", "sqldialect", "session_time_zone", "auth_plugin_list"}
    | {"protocol", "osauthent", "openmode", "extendedmetadata", "pagesize", "guidendian"}
)
_RENAMED = {
    **dict.fromkeys(("characterset", "encoding", "lc_ctype"), "charset"),
    **dict.fromkeys(("rolename", "sqlrole", "sql_role_name"), "role"),
    **dict.fromkeys(("dialect", "sql_dialect"), "sqldialect"),
    "wire_crypt": "wirecrypt",
    "sessiontimezone": "session_time_zone",
    "authplugins": "auth_plugin_list",
}
_WIRE_CRYPT = ("required", "enabled", "disabled")
_HOST = r"\[[0-9A-Fa-f:.]+\]|[\w.\-]{2,}"  # One letter is a Windows drive.
_ADDRESSES = (
    re.compile(rf"(?:inet[46]?:)?//(?P<host>{_HOST})(?::(?P<port>\d{{1,5}}))?/(?P<path>.+)"),
    re.compile(rf"(?P<host>{_HOST})(?:/(?P<port>\d{{1,5}}))?:(?!//)(?P<path>.+)"),
)
_FILE_SUFFIXES = (".fdb", ".gdb")


class Firebird(SqlDriver):
    """The driver for a Firebird server, and for a `.fdb` or `.gdb` file that the embedded engine opens."""

    id = "FB"
    variables = r"ISC_(USER|PASSWORD)|FIREBIRD(_\w+)?"
    title = "Firebird"
    schemes = ("firebird", "firebirdsql", "fb", "ib")
    rules = RULES
    safe_options = _SAFE
    other_options = frozenset({"fb_client_library"})
    install = "pip install firebird-driver, and install Firebird's client library (apt install libfbclient2)"

    def __init__(self, target: Target, *, trusted: bool) -> None:
        super().__init__(target, trusted=trusted)
        options = self._options = target.known_options(_SAFE | self.other_options)
        if not target.database:
            raise InvalidArgument(
                "The Firebird connection string names no database.",
                "Write firebird://user:password@host//path/to/file.fdb, or an alias after the host.",
            )
        if options.get("sqldialect", "3") != "3":
            raise InvalidArgument(
                "Firebird is spoken to in SQL dialect 3 only.", "Remove SQLDialect. A dialect 1 database opens too."
            )
        if options.get("wirecrypt", "enabled").lower() not in _WIRE_CRYPT:
            raise InvalidArgument(f"The option wirecrypt takes one of: {', '.join(_WIRE_CRYPT)}.")
        if options.get("protocol", "local").lower() not in ("local", "tcpip"):
            raise InvalidArgument("The option Protocol takes TCPIP or Local.")
        self._config = [f"WireCrypt = {options['wirecrypt']}"] if "wirecrypt" in options else []
        if switch("wirecompression", options.get("wirecompression", "no")):
            self._config.append("WireCompression = true")
        self._os_login = switch("OSAuthent", options.get("osauthent", "no"))

    @classmethod
    def claims(cls, target: Target) -> bool:
        return super().claims(target) or (target.form == "path" and target.database.lower().endswith(_FILE_SUFFIXES))

    @classmethod
    def normalise(cls, target: Target) -> Target:
        if target.form == "jdbc" and not target.host:
            target = _from_short_jdbc(target)
        if not target.host and target.form != "path":
            target = _with_address(target)
        if _lacks_first_slash(target):
            target = replace(target, database=f"/{target.database}")
        options = _own_options(target)
        if not target.host and (target.option("protocol") or "").lower() == "tcpip":
            target = replace(target, host="localhost")
        return replace(target, options=options)

    @property
    def file(self) -> Path | None:
        database = self.target.database
        is_path = database.lower().endswith(_FILE_SUFFIXES) or re.search(r"[/\\]", database)
        return Path(os.path.expanduser(database)).absolute() if is_path and not self.target.host else None

    def checkup(self, connection: SqlConnection) -> Checkup:
        from .health import FirebirdCheckup

        return FirebirdCheckup(connection)

    def index_rules(self, version: str) -> IndexRules:
        return IndexRules(reads_backward=False, full_scan=r"Table .* Full Scan")

    def connect(self, mode: Mode, timeout_ms: int) -> SqlConnection:
        from .connection import FirebirdConnection, attach

        target, options = self.target, self._options
        if self.file and not self.file.is_file():
            raise no_such_file(target, self.file, "For a file on a server, name the server.")
        charset = options.get("charset", "").upper()
        has_charset = charset not in ("", "NONE")
        raw = attach(
            self._address(),
            options.get("fb_client_library"),
            user=target.user,
            # With none at all, the client library would send the one in ISC_PASSWORD.
            password=target.password or (None if self.trusted else "none given"),
            trusted_auth=self._os_login or not (self.trusted or target.user),
            role=options.get("role"),
            charset="UTF8" if charset in ("", "NONE", "UTF-8", "UNICODE_FSS") else charset,
            session_time_zone=options.get("session_time_zone"),
            auth_plugin_list=options.get("auth_plugin_list"),
            config="\n".join(self._config) or None,
            timeout=math.ceil(timeout_ms / 1000),
        )
        return FirebirdConnection(raw, target.database, embedded=not target.host, has_charset=has_charset)

    def far_end(self) -> tuple[str, int]:
        """Where an SSH tunnel must lead."""
        if not self.target.host:
            raise no_single_address("names no server")
        return self.target.host, self.target.port or 3050

    def _address(self) -> str:
        target = self.target
        if target.entrance:
            return f"{target.entrance.host}/{target.entrance.port}:{target.database}"
        if not target.host:
            return str(self.file or target.database)
        host = f"[{target.host}]" if ":" in target.host else target.host
        return f"{host}{f'/{target.port}' if target.port else ''}:{target.database}"


def _from_short_jdbc(target: Target) -> Target:
    """`jdbc:firebirdsql:host/3050:path?user=...`, perhaps with the kind of driver before the address."""
    address, _, query = target.database.partition("?")
    parts = [part.partition("=") for part in re.split("[&;]", query) if part]
    if not all(equals for _, equals, _ in parts):
        raise InvalidArgument("An option of the connection URL is not key=value.", "Write & as %26 and ; as %3B.")
    pairs = {key.lower(): unquote(value) for key, _, value in parts}
    keys = list(pairs)
    return replace(
        target,
        database=re.sub(r"\A(embedded|local|native|java):", "", address),
        user=pairs.pop("user", target.user),
        password=pairs.pop("password", target.password),
        options={**target.options, **pairs},
        doubtful_key=dict(pairwise(keys)).get("password", target.doubtful_key),
    )


def _with_address(target: Target) -> Target:
    """Firebird's own way to name a database holds the server: `host/3050:path`, `inet://host:3050/path`."""
    for pattern in _ADDRESSES:
        if found := pattern.fullmatch(target.database):
            port = int(found["port"]) if found["port"] else target.port
            return replace(target, host=found["host"].strip("[]"), port=port, database=found["path"])
    return target


def _lacks_first_slash(target: Target) -> bool:
    """Many tools write host/var/db/x.fdb, and a path relative to the server's own folder is of no use."""
    if target.form not in ("url", "jdbc") or not target.host:
        return False
    return bool(re.match(r"[^/.:\\][^:\\]*/", target.database))


def _own_options(target: Target) -> dict[str, str]:
    given = {**target.options, **split_pairs(target.option("ibadvanced") or "")[0]}
    return {_RENAMED.get(key.lower(), key): value for key, value in given.items() if key.lower() != "ibadvanced"}
