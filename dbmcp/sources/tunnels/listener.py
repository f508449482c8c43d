"""A loopback port that serves this process alone.

A Unix socket would keep other users out too, but libpq drops TLS on one, and several client libraries cannot dial one.
"""

import logging
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from dbmcp.system.sockets import is_from_this_process

_PAUSE_SECONDS = 0.1

log = logging.getLogger(__name__)


class Listener:
    """It keeps its port while the tunnel is down, so that nobody else can take that and be sent a password."""

    def __init__(self, serve: Callable[[socket.socket], None]) -> None:
        self._serve = serve
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.address: tuple[str, int] = self._socket.getsockname()
        self._is_closed = False
        threading.Thread(target=self._listen, name="tunnel", daemon=True).start()

    def _listen(self) -> None:
        while not self._is_closed:
            try:
                client, peer = self._socket.accept()
                with client:
                    if is_from_this_process(peer, self.address):
                        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                        self._serve(client)
            except (OSError, RuntimeError) as error:  # Out of files, processes or threads.
                if not self._is_closed:
                    log.warning("A connection could not enter the SSH tunnel: %s", error)
                    time.sleep(_PAUSE_SECONDS)

    def close(self) -> None:
        self._is_closed = True
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
