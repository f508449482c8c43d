"""Oracle's ways to name a database: a host with a service or a SID, a TNS alias, or a descriptor."""

import os
import re
from dataclasses import replace
from itertools import pairwise
from typing import Any

from dbmcp.plugin import InvalidArgument, Refused, Target, looks_like_path

Address = dict[str, Any]  # A `dsn`, or the `host`, `port` and `sid` of oracledb.ConnectParams.

_PORT = 1521
_NAME = r"[\w.\-$#]+"
_HOST = r"(?:[\w.\-]+|\[[0-9A-Fa-f:.]+\])"
_HOSTS = rf"{_HOST}(?::\d+)?(?:[,;]{_HOST}(?::\d+)?)*"
_EASY_CONNECT = re.compile(rf"(?i)(?:(?:tcps?:)?//)?{_HOSTS}/(?:{_NAME})?(?::[a-z]+)?(?:/{_NAME})?")
_ONE_HOST = re.compile(
    rf"(?i)(?:(?:(?P<protocol>tcps?):)?//)?(?P<host>{_HOST})(?::(?P<port>\d{{1,5}}))?"
    rf"(?:/(?P<service>{_NAME})|(?<=\d):(?P<sid>{_NAME}))"
)
_LOGIN = re.compile(r'(?s)(?:(?P<user>[^/@(?]+)(?:/(?:"(?P<quoted>[^"]*)"|(?P<password>.*)))?|/)?@(?P<address>.*)')
_SQL_PLUS = re.compile(r"(?is)(?P<login>[^/\\@]+(?P<password>/.+)?)@(?P<address>.+?)(?:\s+as\s+(?P<role>\w+))?")
_SERVICE = re.compile(r"(?i)\(\s*description|(?:(?:tcps?:)?//)?[\w.\-\[\]:,]+:\d+[/:]")
_SPELLINGS = {
    "authmode": "mode",
    "dba privilege": "mode",
    "connection timeout": "connect_timeout",
    "connect timeout": "connect_timeout",
    "thick": "thick_mode",
    "internal_logon": "mode",
    "applicationname": "program",
    "tns_admin": "config_dir",
    "my_wallet_directory": "wallet_location",
    "tcp_connect_timeout": "connect_timeout",
    "transport_connect_timeout": "connect_timeout",
    "oracle.net.ssl_server_dn_match": "ssl_server_dn_match",
}
_SAFE_IN_DESCRIPTOR = frozenset(
    "description_list description address_list address protocol host port connect_data service_name sid server "
    "instance_name failover load_balance security ssl_server_dn_match ssl_server_cert_dn connect_timeout "
    "transport_connect_timeout expire_time".split()
)
_FORMS = "Use host:port/service, host:port:SID, a TNS alias, or a (DESCRIPTION=...)."


def read_sql_plus(text: str) -> Target | None:
    """Reads `user/password@address [as role]`."""
    login = _SQL_PLUS.fullmatch(text)
    if not login or not _is_login(login):
        return None
    options = {"mode": login["role"]} if login["role"] else {}
    # JDBC's URL is the same text behind a prefix.
    return Target("jdbc", "oracle", database=f"thin:{login['login']}@{login['address']}", options=options)


def _is_login(found: re.Match[str]) -> bool:
    """backups/me@work.db has the same shape as scott/tiger@orcl."""
    text, user = found.string, found["login"].partition("/")[0]
    if ":" in user or looks_like_path(f"{user}/") or os.path.exists(text):
        return False
    if _SERVICE.match(found["address"]):
        return True
    return bool(found["password"]) and not looks_like_path(text) and not os.path.isdir(os.path.dirname(text))


def is_oracles(target: Target) -> bool:
    """Whether an ADO.NET string names Oracle by its address or by a key. A TNS alias looks like SQL Server's host."""
    if target.form != "ado":
        return False
    provider = target.option("provider") or ""
    by_key = target.option("dba privilege") or target.option("tns_admin") or target.user == "/"
    return bool(by_key or re.match("(?i)oraoledb|msdaora|oracle", provider) or _has_own_address(target))


def _has_own_address(target: Target) -> bool:
    source = target.host or target.option("datasource") or ""
    is_host_and_service = target.user and re.fullmatch(r"(//)?[\w.\-]+/[\w.\-$#:/]+", source)
    return not target.database and bool(_SERVICE.match(source) or is_host_and_service)


def normalised(target: Target) -> Target:
    """The target with its login, host, port and service taken out of a JDBC, ODP.NET or FireDAC address."""
    if target.form == "ado":
        login = replace(target, scheme="oracle", host="", user="" if target.user == "/" else target.user)
        others = {key: value for key, value in target.options.items() if key.lower() != "datasource"}
        address = target.host or target.option("datasource") or target.database
        target = _with_address(replace(login, options=others), address)
    elif target.form == "jdbc" and not target.host:
        if not (found := re.fullmatch(r"(?is)(?:thin|oci8?):(.*@.*)", target.database)):
            raise InvalidArgument("The JDBC URL is not jdbc:oracle:thin:[user/password]@address.", _FORMS)
        target = _with_address(target, found[1])
    elif target.form == "firedac" and not target.host:
        target = _with_address(target, target.database)
    elif target.form == "firedac" and not target.database and re.search(r"[/(]|:\d+:", target.host):
        target = _with_address(replace(target, host=""), target.host)
    if found := re.fullmatch(rf"({_HOST}):(\d{{1,5}})", target.host):
        target = replace(target, host=found[1].strip("[]"), port=int(found[2]))
    options = {_SPELLINGS.get(key.lower(), key): value for key, value in target.options.items()}
    fields = {key.lower(): options.pop(key) for key in list(options) if key.lower() == "service_name"}
    return replace(target, database=fields.get("service_name", target.database), options=options)


def _with_address(target: Target, text: str) -> Target:
    """Reads `[user/password@]address[?key=value&...]`."""
    if login := _LOGIN.fullmatch(text):
        password = login["quoted"] or login["password"] or target.password
        target, text = replace(target, user=login["user"] or target.user, password=password), login["address"]
    address, _, query = (text.strip(), "", "") if text.lstrip().startswith("(") else text.strip().partition("?")
    pairs = [part.partition("=") for part in query.split("&") if part]
    if not all(equals for _, equals, _ in pairs):
        raise InvalidArgument("An option after the Oracle address is not key=value.")
    options = {**target.options, **{key: value.strip('"') for key, _, value in pairs}}
    user, password = options.pop("user", target.user), options.pop("password", target.password)
    doubtful_key = next((after[0] for pair, after in pairwise(pairs) if pair[0] == "password"), "")
    target = replace(target, user=user, password=password, doubtful_key=doubtful_key or target.doubtful_key)
    if not (found := _ONE_HOST.fullmatch(address)):
        return replace(target, database=address, options=options)
    options = {key: found[key] for key in ("protocol", "sid") if found[key]} | options
    port = int(found["port"]) if found["port"] else target.port
    return replace(target, host=found["host"].strip("[]"), port=port, database=found["service"] or "", options=options)


def addresses(target: Target, sid: str | None, *, trusted: bool) -> list[Address]:
    """The readings to try in turn: a bare name after a host may be a service or a SID."""
    name = target.database
    if not target.host and not sid:
        return [{"dsn": _checked(name, trusted=trusted)}]
    if target.form == "url" and not (target.port or name or sid):
        return [{"dsn": _checked(target.host, trusted=trusted)}]  # SQLAlchemy's way to write an alias.
    host, port = target.host or "localhost", target.port or _PORT
    hosts = host if "," in host else f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    by_service = {"dsn": f"{hosts}/{name or sid or ''}"}
    if not _EASY_CONNECT.fullmatch(by_service["dsn"]) or port > 65535:
        raise InvalidArgument("The Oracle host, port or service name cannot be read.", _FORMS)
    by_sid = {"host": host, "port": port, "sid": name or sid}
    if "," in host or not re.fullmatch(_NAME, name or sid or ""):
        return [by_service]
    if not name:
        return [by_sid]
    return [by_sid, by_service] if sid else [by_service, by_sid]


def _checked(dsn: str, *, trusted: bool) -> str:
    if dsn.startswith("("):
        keys = {key.lower() for key in re.findall(r"\(\s*([^=()]*?)\s*=", dsn)}
        if not trusted and not keys <= _SAFE_IN_DESCRIPTOR:
            raise Refused(
                "The connect tool may not set all of this descriptor's keys.",
                f"It may set: {', '.join(sorted(_SAFE_IN_DESCRIPTOR))}. For others, start with --conn.",
            )
    elif not re.fullmatch(_NAME, dsn) and not _EASY_CONNECT.fullmatch(dsn):
        raise InvalidArgument("The connection string names no Oracle database that can be read.", _FORMS)
    return dsn
