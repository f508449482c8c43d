"""Who is at the other end of a loopback connection, and a connection as a program's input and output."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress

from dbmcp.system.children import Child

_CHUNK_BYTES = 65_536
_LAST_BYTES_SECONDS = 2
_LOOKS = 3  # A table of connections can leave one out while others come and go.

Address = tuple[str, int]


def is_from_this_process(peer: Address, listening: Address) -> bool:
    """Whether the other end of an accepted connection is among this process's own sockets."""
    if sys.platform == "win32":
        import psutil

        own = (each for _ in range(_LOOKS) for each in psutil.Process().net_connections("tcp4"))
        return any((each.laddr, each.raddr) == (peer, listening) for each in own)
    # Its own descriptors give a sure answer at one look, which psutil's table does not.
    return any(_ends(int(name)) == (peer, listening) for name in reversed(os.listdir("/dev/fd")))


def _ends(descriptor: int) -> tuple[object, object] | None:
    with suppress(OSError):
        # Not a duplicate: closing one would release the locks on a database's file.
        borrowed = socket.socket(fileno=descriptor)
        try:
            return borrowed.getsockname(), borrowed.getpeername()
        finally:
            borrowed.detach()
    return None


def relay(connection: socket.socket, child: Child) -> None:
    """Copies both ways until either side ends, and then ends the other. Windows cannot hand a program a socket."""
    receiving = threading.Thread(target=_to_connection, args=(child, connection), daemon=True)
    receiving.start()
    assert child.process.stdin
    with suppress(OSError), child.process.stdin as pipe:
        while chunk := memoryview(connection.recv(_CHUNK_BYTES)):
            while chunk:
                chunk = chunk[os.write(pipe.fileno(), chunk) :]
    with suppress(subprocess.TimeoutExpired):
        child.process.wait(_LAST_BYTES_SECONDS)
    child.end()
    receiving.join(_LAST_BYTES_SECONDS)
    connection.close()


def _to_connection(child: Child, connection: socket.socket) -> None:
    assert child.process.stdout
    with suppress(OSError), child.process.stdout as pipe:
        while chunk := pipe.read(_CHUNK_BYTES):
            connection.sendall(chunk)
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
