"""Turns what ADO.NET, JDBC, FireDAC and URLs say of SQL Server into the keywords of Microsoft's ODBC driver."""

import ipaddress
import logging
import re
import socket
from contextlib import suppress
from dataclasses import replace

from dbmcp.plugin import InvalidArgument, Refused, Target, split_pairs, switch

MICROSOFT_DRIVER = re.compile(r"(?i)ODBC Driver ([\d.]+) for SQL Server|SQL Server(?: Native Client ([\d.]+))?")
INSTALL = (
    "Install Microsoft ODBC Driver 18 for SQL Server: the package msodbcsql18, from packages.microsoft.com or Homebrew,"
    " or on Windows: winget install Microsoft.msodbcsql.18"
)

_SAFE_KEYWORDS = (
    "Driver Encrypt TrustServerCertificate HostnameInCertificate Trusted_Connection Authentication ApplicationIntent "
    "MultiSubnetFailover Failover_Partner MARS_Connection APP WSID Language ConnectRetryCount ConnectRetryInterval "
    "TransparentNetworkIPResolution IpAddressPreference KeepAlive KeepAliveInterval LongAsMax"
).split()
_OTHER_KEYWORDS = (
    "DSN ServerCertificate ClientCertificate ClientKey AttachDBFileName ServerSPN FailoverPartnerSPN Network "
    "ColumnEncryption KeyStoreAuthentication KeyStorePrincipalId KeyStoreSecret AutoTranslate UseFMTONLY TDS_Version"
).split()
_KEYWORDS = {keyword.lower(): keyword for keyword in (*_SAFE_KEYWORDS, *_OTHER_KEYWORDS)}
# These set up a program's own pool, buffers, types and time limits, and say nothing of the server.
_CLIENT_ONLY = frozenset(
    "persistsecurityinfo pooling minpoolsize maxpoolsize packetsize enlist provider commandtimeout querytimeout "
    "connectionlifetime loadbalancetimeout connectionreset poolblockingperiod asynchronousprocessing async "
    "typesystemversion transactionbinding datatypecompatibility oledbservices useprocedureforprepare "
    "tagwithcolumncollationwhenpossible dialtimeout log".split()
)
SAFE_OPTIONS = frozenset({*map(str.lower, _SAFE_KEYWORDS), "logintimeout", *_CLIENT_ONLY})
OTHER_OPTIONS = frozenset(map(str.lower, _OTHER_KEYWORDS))

_SPELLINGS = {
    **{key.replace("_", ""): key for key in (*_KEYWORDS, *SAFE_OPTIONS)},
    **dict.fromkeys(("osauthent", "integratedsecurity"), "trusted_connection"),
    **dict.fromkeys(("mars", "multipleactiveresultsets"), "mars_connection"),
    **dict.fromkeys(("applicationname", "appname"), "app"),
    **dict.fromkeys(("workstation", "workstationid"), "wsid"),
    **dict.fromkeys(("connecttimeout", "connectiontimeout", "timeout"), "logintimeout"),
    **dict.fromkeys(("instance", "instancename"), "instance"),
    "currentlanguage": "language",
    "odbcdriver": "driver",
    "useencryptionfordata": "encrypt",
    "columnencryptionsetting": "columnencryption",
    "fedauth": "authentication",
}
_NESTED = ("odbc_connect", "odbcadvanced")
_FIELDS = {
    "server": "host",
    "address": "host",
    "addr": "host",
    "database": "database",
    "uid": "user",
    "pwd": "password",
}
_SWITCHES = ("trustservercertificate", "multisubnetfailover", "mars_connection", "trusted_connection")
_ENCRYPT = {"mandatory": "yes", "optional": "no", "disable": "no"}
# The other kinds take a token from this host's surroundings, or open a window.
_SAFE_AUTHENTICATION = r"(?i)SqlPassword|ActiveDirectory(Password|ServicePrincipal|Integrated)"
_AUTHENTICATIONS = {
    name.lower(): name
    for name in "SqlPassword ActiveDirectoryPassword ActiveDirectoryServicePrincipal ActiveDirectoryIntegrated "
    "ActiveDirectoryInteractive ActiveDirectoryMsi".split()
} | {"activedirectorymanagedidentity": "ActiveDirectoryMsi"}
_OWN_PROVIDERS = r"(?i)(sqloledb|msoledbsql|sqlncli)[\d.]*|(system|microsoft)\.data\.sqlclient"
_SERVER = re.compile(r"(?is)(?:tcp:\s*)?\[?(?P<host>.*?)\]?\s*(?:,|(?<=\]):)\s*(?P<port>\d{1,5})")
_PLAIN_SERVER = re.compile(r"(?i)(tcp:)?([\w.\-]+|[0-9a-f:.]+|\(local(db)?\))(\\[\w$#\-]+)?")
_THIS_HOST = ("", ".", "localhost", "(local)", "(localdb)")

log = logging.getLogger(__name__)


def normalised(target: Target) -> Target:
    """The target with one spelling for each key. Nested ODBC strings are opened, so that their keys are judged too."""
    pairs = [(key, value) for key, value in target.options.items() if key.lower() not in _NESTED]
    for text in filter(None, map(target.option, _NESTED)):
        inner, doubtful_key = split_pairs(text)
        fields = {_FIELDS[key.lower()]: inner.pop(key) for key in list(inner) if key.lower() in _FIELDS}
        target = replace(target, **fields, doubtful_key=doubtful_key or target.doubtful_key)  # type: ignore[arg-type]
        pairs += inner.items()
    options: dict[str, str] = {}
    for key, value in pairs:
        name = _SPELLINGS.get(re.sub("[ _+]|%20", "", key.lower()), key)
        if options.setdefault(name, value).lower() != value.lower():
            raise InvalidArgument(f"The connection string gives {name} two values.")
    host, port = target.host.strip(), target.port
    if found := _SERVER.fullmatch(host) or re.fullmatch(r"(?:tcp:)?(?P<host>[^:]+):(?P<port>\d{1,5})", host):
        host, port = found["host"], int(found["port"])
    if instance := options.pop("instance", "") or _instance_in_path(target):
        host = f"{host or 'localhost'}\\{instance}"
    if target.scheme == "mssql+pyodbc" and target.host and not (target.database or port or "driver" in options):
        host, options = "", {"dsn": host, **options}  # SQLAlchemy's way to write a data source's name.
    return replace(target, scheme=target.scheme or "mssql", host=host, port=port, options=options)


def _instance_in_path(target: Target) -> str:
    """In Go's `sqlserver://host/instance?database=name`, the path is not the database."""
    names = target.option_values("database")
    return names[0] if len(set(names)) > 1 else ""


def odbc_keywords(target: Target, *, trusted: bool) -> dict[str, str]:
    """The keywords to connect with, which lack `Driver` if the connection string names none."""
    options = target.known_options(SAFE_OPTIONS | OTHER_OPTIONS)
    _pass_over_client_options(options)
    options = {key: _spelled(key, value) for key, value in options.items() if key in _KEYWORDS}
    if options.get("authentication") == "":
        del options["authentication"]
    if not trusted:
        _refuse_unsafe(target, options)
        checks_certificate = options.get("encrypt") == "strict" or "hostnameincertificate" in options
        if _is_this_host(target.host) and not checks_certificate and "failover_partner" not in options:
            options.setdefault("trustservercertificate", "yes")
    keywords = {_KEYWORDS[key]: value for key, value in options.items()}
    if target.host or "dsn" not in options:
        host = target.host or "localhost"
        keywords["Server"] = f"tcp:{host.removeprefix('tcp:')},{target.port}" if target.port else host
    if target.database:
        keywords["Database"] = target.database
    return keywords | _login(target, options) | {"APP": options.get("app", "dbmcp")}


def login_seconds(target: Target) -> int:
    """The connection string's own limit on logging in; 0 if it sets none."""
    text = target.option("logintimeout") or "0"
    if not re.fullmatch("[0-9]{1,9}", text):
        raise InvalidArgument("The connection's time-out takes a whole number of seconds.")
    return int(text)


def _pass_over_client_options(options: dict[str, str]) -> None:
    if not re.fullmatch(_OWN_PROVIDERS, options.get("provider", "sqloledb")):
        raise InvalidArgument(
            "The connection string's Provider is not one of SQL Server's, and dbmcp has no OLE DB.",
            "Use the engine's URL, or its ODBC driver: Driver={name};...",
        )
    for key in sorted(_CLIENT_ONLY.intersection(options)):
        log.warning("Ignoring %s, which only an application's own client library knows.", key)


def _authentication(value: str) -> str:
    name = re.sub(r"[\s_]", "", value).lower()
    if name in ("", "notspecified"):
        return ""
    if name not in _AUTHENTICATIONS:
        raise InvalidArgument(
            f"Microsoft's ODBC driver does not have the Authentication {value[:40]}.",
            "In Azure, use ActiveDirectoryMsi; elsewhere, ActiveDirectoryServicePrincipal or ActiveDirectoryPassword"
            " with a user and a password, or ActiveDirectoryIntegrated.",
        )
    return _AUTHENTICATIONS[name]


def _spelled(key: str, value: str) -> str:
    lower = value.lower()
    if key == "encrypt" and lower == "strict":
        return lower
    if key == "encrypt" or key in _SWITCHES:
        word = _ENCRYPT.get(lower, lower) if key == "encrypt" else "yes" if lower == "sspi" else lower
        return "yes" if switch(_KEYWORDS[key], word) else "no"
    if key == "authentication":
        return _authentication(value)
    return value.strip("{}") if key == "driver" else value


def _login(target: Target, options: dict[str, str]) -> dict[str, str]:
    if options.get("trusted_connection") == "yes":
        return {}
    if target.user:
        return {"UID": target.user} | ({"PWD": target.password} if target.password else {})
    if "authentication" in options or "dsn" in options:
        return {}
    if target.password or "trusted_connection" in options:
        raise InvalidArgument("The connection string names no user.", "Add one, or set Trusted_Connection=yes.")
    return {"Trusted_Connection": "yes"}


def _refuse_unsafe(target: Target, options: dict[str, str]) -> None:
    hint = "For others, start with --conn."
    if "driver" in options and not MICROSOFT_DRIVER.fullmatch(options["driver"]):
        raise Refused("The connect tool takes only the name of one of Microsoft's ODBC drivers for SQL Server.", hint)
    if target.host and not _PLAIN_SERVER.fullmatch(target.host):
        raise Refused("The connect tool takes a server only as host, host\\instance or host,port.", hint)
    if not re.fullmatch(_SAFE_AUTHENTICATION, options.get("authentication", "SqlPassword")):
        raise Refused("The connect tool takes only an Authentication by password, or ActiveDirectoryIntegrated.", hint)


def _is_this_host(server: str) -> bool:
    host = server.lower().removeprefix("tcp:").partition("\\")[0]
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host in (*_THIS_HOST, socket.gethostname().lower())
