"""What dbmcp needs of ssh, for Wine, where there is no OpenSSH. It connects by itself, and logs in nowhere."""

import os
import socket
import sys
import threading
from pathlib import Path


def carry(far_end):
    host, port = far_end.split(":")
    connection = socket.create_connection((host, int(port)))

    def send():
        while chunk := os.read(0, 65_536):
            connection.sendall(chunk)
        connection.shutdown(socket.SHUT_WR)

    threading.Thread(target=send, daemon=True).start()
    while chunk := connection.recv(65_536):
        sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()
    os._exit(0)


def main(arguments):
    if "-G" in arguments:
        return
    assert "-M" not in arguments
    assert "StrictHostKeyChecking yes" in Path(arguments[arguments.index("-F") + 1]).read_text()
    if "-W" in arguments:
        carry(arguments[arguments.index("-W") + 1])
    print("Authenticated to gate.", file=sys.stderr, flush=True)
    threading.Event().wait()


main(sys.argv[1:])
