"""Logs in to MySQL or MariaDB, through PyMySQL."""

import socket
from typing import Any

import pymysql
from pymysql.constants import CLIENT

from dbmcp.plugin import Target, TooManyConnections

from . import dialect, internals


class _Client(pymysql.connections.Connection):
    def set_character_set(self, charset: str, collation: str | None = None) -> None:
        """That is a round trip, so it goes with the session's first statements, unless the user's come before them."""
        if self.init_command:
            super().set_character_set(charset, collation)


def log_in(arguments: dict[str, Any], target: Target, seconds: float, password: str) -> Any:
    prefers_tls = arguments.get("ssl_disabled") is False
    if prefers_tls:
        arguments = arguments | {"ssl_disabled": True}
    connection = _Client(
        **arguments,
        password=password.encode(),  # As text, PyMySQL would send it in Latin-1.
        charset="utf8mb4",
        autocommit=None,
        client_flag=CLIENT.FOUND_ROWS | CLIENT.PS_MULTI_RESULTS,
        program_name="dbmcp",
        connect_timeout=seconds,
        read_timeout=seconds,
        defer_connect=True,
    )
    if prefers_tls:
        internals.prefer_tls(connection)
    if target.passwords or (prefers_tls and not target.entrance):
        internals.keep_password_from_the_wire(connection, "" if target.passwords else "ssl-mode=disabled")
    try:
        connection.connect(_dial(target, seconds))
    except pymysql.MySQLError as error:
        if error.args and dialect.is_at_connection_limit(error.args[0], str(error.args[-1])):
            raise TooManyConnections(f"Cannot connect: {error.args[-1]}") from None
        raise
    return connection


def _dial(target: Target, seconds: float) -> socket.socket | None:
    """A socket into the tunnel, if there is one. PyMySQL then keeps its host for TLS alone."""
    if not target.entrance:
        return None
    dialled = socket.create_connection((target.entrance.host, target.entrance.port), seconds)
    dialled.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return dialled
