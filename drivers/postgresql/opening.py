"""Opens a connection, and finds out what is at its other end."""

import os
import re
from functools import cache
from typing import Any

import psycopg

from dbmcp.plugin import Mode, Target, TooManyConnections

from .cleartext import connect_privately, unopened_options
from .connection import PostgreSQLConnection
from .options import startup_settings
from .statements import Cancels, Statements

# libpq gives no SQLSTATE for a failed connection. These are PostgreSQL's words, PgBouncer's and Supavisor's.
_AT_THE_LIMIT = re.compile(
    r"too many (connections|clients)|remaining connection slots|no more connections allowed|max client", re.IGNORECASE
)
_OPTIONS_REJECTED = "unsupported startup parameter"


def open_connection(
    parameters: dict[str, str], target: Target, mode: Mode, *, told_pooled: bool
) -> PostgreSQLConnection:
    cancels = _cancels_to(target.host, target.port)
    if target.entrance:
        parameters = _dialling(target.entrance.host, target.entrance.port, parameters)
    options = parameters.get("options", os.environ.get("PGOPTIONS", ""))
    try:
        raw = _connect_in_best_encoding(parameters)
    except psycopg.OperationalError as error:
        if not options or _OPTIONS_REJECTED not in str(error):
            raise
        parameters = parameters | {"options": ""}
        raw = _connect_in_best_encoding(parameters)
    try:
        options = options or raw.info.options  # A service file may have given them.
        statements = Statements(raw, cancels)
        if not told_pooled and (direct := PostgreSQLConnection(statements, mode)).prepare():
            return direct
        from .pooled import PooledConnection
        from .sharing import Sharing

        probing = parameters | {"client_encoding": "UTF8", "connect_timeout": "2"}

        def another_client() -> psycopg.Connection[Any]:
            return target.log_in(lambda password: _connect(probing | ({"password": password} if password else {})))

        sharing = Sharing(raw, another_client, told_shared=told_pooled)
        pooled = PooledConnection(statements, mode, startup_settings(options), sharing)
        pooled.prepare()
        return pooled
    except BaseException:
        raw.close()
        raise


@cache
def _cancels_to(host: str, port: int | None) -> Cancels:
    return Cancels()


def _dialling(address: str, port: int, parameters: dict[str, str]) -> dict[str, str]:
    """libpq dials `hostaddr`, and keeps `host` for TLS. A password file's line has the database's port, not this."""
    named = {"host": parameters.get("hostaddr") or os.environ.get("PGHOST") or "localhost"} | parameters
    if "password" not in named:
        named["password"] = unopened_options(named).get("password", "")
    return named | {"hostaddr": address, "port": str(port)}


def _connect_in_best_encoding(parameters: dict[str, str]) -> psycopg.Connection[Any]:
    """UTF-8 holds all that a server can convert. SQL_ASCII converts nothing, so there the user's key holds."""
    raw = _connect(parameters | {"client_encoding": "UTF8"})
    if raw.info.parameter_status("server_encoding") != "SQL_ASCII":
        return raw
    raw.close()
    wanted = parameters.get("client_encoding", "auto")
    is_default = wanted.lower().replace("-", "") in ("auto", "utf8", "unicode")
    return _connect(parameters | {"client_encoding": "SQL_ASCII" if is_default else wanted})


def _connect(parameters: dict[str, str]) -> psycopg.Connection[Any]:
    return connect_privately(parameters, _log_in)


def _log_in(parameters: dict[str, str]) -> psycopg.Connection[Any]:
    try:
        conninfo = psycopg.conninfo.make_conninfo("", **parameters)
        return psycopg.connect(conninfo, autocommit=True, prepare_threshold=None)
    except psycopg.OperationalError as error:
        if _AT_THE_LIMIT.search(str(error)):
            raise TooManyConnections(f"Cannot connect: {' '.join(str(error).split())}") from None
        raise
