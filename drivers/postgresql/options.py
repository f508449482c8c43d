"""The options of a PostgreSQL connection string, in the spellings of libpq, other clients and web frameworks."""

import json
import logging
import re
from collections.abc import Mapping

from dbmcp.plugin import InvalidArgument, Target, split_pairs, switch

SAFE = frozenset(
    {"sslmode", "sslsni", "sslnegotiation", "ssl_min_protocol_version", "ssl_max_protocol_version", "channel_binding"}
    | {"gssencmode", "require_auth", "connect_timeout", "application_name", "target_session_attrs", "client_encoding"}
    | {"keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout"}
    | {"load_balance_hosts", "hostaddr", "pgbouncer", "search_path"}
)
KNOWN = SAFE | frozenset(
    {"sslcert", "sslkey", "sslpassword", "sslrootcert", "sslcrl", "sslcrldir", "sslcertmode", "sslcompression"}
    | {"passfile", "options", "service", "requirepeer", "krbsrvname", "gsslib", "gssdelegation"}
)
# JDBC's, Npgsql's, Rails' and FireDAC's spellings.
_RENAMED = {
    "applicationname": "application_name",
    "application name": "application_name",
    "connecttimeout": "connect_timeout",
    "logintimeout": "connect_timeout",
    "ssl mode": "sslmode",
    "characterset": "client_encoding",
    "encoding": "client_encoding",
    "currentschema": "search_path",
    "schema": "search_path",
    "schema_search_path": "search_path",
}
# The server's settings that other clients take as keys of their own.
_SETTINGS = ("timezone", "statement_timeout", "lock_timeout", "idle_in_transaction_session_timeout")
# How PostgreSQL's own clients and hosts tune pools and statement caches. `Target` knows the keys of all engines.
_FRAMEWORK_KEY = re.compile(
    r"pool_\w+|(min|max)_(size|connections)|(idle_|query_)?timeout|idle_interval|queue_(target|interval)|min_messages"
    r"|max_(idle_)?connection_lifetime|prepare(d_statements|_threshold)?|(\w+_)?statement_(cache_\w+|limit)"
    r"|description_cache_capacity|default_query_exec_mode|prefer_simple_protocol|binary_parameters|advisory_locks"
    r"|uselibpqcompat|workaround|serverversion|charset"
)
_SSL_ACCEPT = {"strict": "verify-full", "accept_invalid_certs": "require"}
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")  # From the weakest.

log = logging.getLogger(__name__)


def in_libpq_spelling(target: Target) -> dict[str, str]:
    given = {**target.options, **split_pairs(target.option("pgadvanced") or "")[0]}
    options: dict[str, str] = {}
    settings = []
    for key, value in given.items():
        name = key.lower()
        if name in _SETTINGS:
            settings.append(_setting(name, value))
        elif _FRAMEWORK_KEY.fullmatch(name) and key != target.doubtful_key:
            log.warning("Ignoring %s, which only an application's framework knows.", key)
        elif name not in ("pgadvanced", "osauthent", "ssl", "sslaccept"):
            options.setdefault(*_libpq_option(key, value))
    if settings:
        options["options"] = " ".join([options.get("options", ""), *settings]).strip()
    if mode := _ssl_mode(options.get("sslmode", ""), {key.lower(): value for key, value in given.items()}):
        options["sslmode"] = mode
    return options


def _libpq_option(key: str, value: str) -> tuple[str, str]:
    name = key.lower()
    spelling = name if name in KNOWN else _RENAMED.get(name, key)
    if name.endswith("mode"):
        value = value.lower()
    return spelling, value


def with_search_path(options: Mapping[str, str]) -> dict[str, str]:
    """Moves it into `options` only now, as the connect tool may name a schema but no other setting."""
    given = dict(options)
    if (path := given.pop("search_path", None)) is not None:
        given["options"] = f"{given.get('options', '')} {_setting('search_path', path)}".lstrip()
    return given


def _setting(name: str, value: str) -> str:
    escaped = re.sub(r"[\s\\]", r"\\\g<0>", value)
    return f"-c {name}={escaped}"


def _ssl_mode(stated: str, given: Mapping[str, str]) -> str:
    """One sslmode for all the TLS switches. A demand that the certificate be checked is never dropped."""
    mode = "require" if stated == "no-verify" else stated
    demanded = []
    if (ssl := given.get("ssl")) is not None:
        if ssl.lstrip().startswith("{"):
            demanded.append(_node_ssl_mode(ssl))
        else:
            meant = _jdbc_ssl_mode(ssl)
            mode = mode or meant
    if (accept := given.get("sslaccept")) is not None:
        if accept.lower() not in _SSL_ACCEPT:
            raise InvalidArgument("The TLS setting sslaccept takes strict or accept_invalid_certs.")
        demanded.append(_SSL_ACCEPT[accept.lower()])
    if mode and mode not in _SSL_MODES:
        return mode  # libpq names the fault.
    return max(filter(None, [mode, *demanded]), key=_SSL_MODES.index, default="")


def _jdbc_ssl_mode(value: str) -> str:
    """JDBC's yes means that the certificate is checked."""
    if value.lower() in _SSL_MODES:
        return value.lower()
    return "verify-full" if switch("ssl", value or "true") else "disable"


def _node_ssl_mode(value: str) -> str:
    """Node.js takes an object, and checks the certificate unless that says otherwise."""
    try:
        others = json.loads(value)
    except ValueError:
        raise InvalidArgument("The TLS setting ssl is not valid JSON.", "Use sslmode instead.") from None
    checks = others.pop("rejectUnauthorized", True)
    if others:
        raise InvalidArgument(
            "Of the TLS setting ssl, only rejectUnauthorized can be passed on.", "Use sslrootcert, sslcert and sslkey."
        )
    return "require" if checks is False else "verify-full"


def startup_settings(options: str) -> dict[str, str]:
    """The settings in libpq's `options`, which is a command line with backslashes for quoting."""
    words = [re.sub(r"\\(.)", r"\1", word) for word in re.findall(r"(?:\\.|[^\s\\])+", options)]
    pairs = [word.removeprefix("-c").removeprefix("--").partition("=") for word in words if "=" in word]
    return {name.replace("-", "_").lower(): value for name, _, value in pairs}
