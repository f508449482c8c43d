"""The only module that uses PyMySQL's private names, for what it has no public way to do.

Any release of PyMySQL may change them. tests/drivers/test_internals.py tries each function here on a real server.
"""

import socket
import ssl
from typing import Any

from ..tunnels import THIS_MACHINE, password_not_sent


def prefer_tls(connection: Any) -> None:
    """Before `connect`. PyMySQL's own way reads all the system's certificates at each login, and then checks none."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    connection.ssl, connection.ctx = True, context


def keep_password_from_the_wire(connection: Any, way_around: str = "") -> None:
    """Before `connect`. A cloud's server asks for its token in clear text, which PyMySQL would send without TLS too."""
    answer = connection._process_auth

    def answer_in_private(plugin: bytes, *others: Any) -> Any:
        is_private = connection._secure or connection.host in THIS_MACHINE
        if plugin in (b"mysql_clear_password", b"dialog") and not is_private:
            raise password_not_sent("ssl-mode=verify_identity", way_around)
        return answer(plugin, *others)

    connection._process_auth = answer_in_private


def socket_of(connection: Any) -> socket.socket:
    """The connection's socket, on which the driver speaks for itself once PyMySQL has logged in."""
    own: socket.socket = connection._sock
    return own


def abandon(connection: Any) -> None:
    """Drops the connection, with no word to the server."""
    connection._force_close()
