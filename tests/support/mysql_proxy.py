"""A proxy on loopback for MySQL's protocol, without TLS."""

import socket
import threading
from contextlib import suppress
from itertools import cycle

_QUERY = b"\x03"


class Rejection(Exception):
    """The number and the message of an error that the proxy answers with."""


def _packet(sequence, payload):
    return len(payload).to_bytes(3, "little") + bytes([sequence]) + payload


class MySQLProxy:
    """Gives each new connection to the next of `ports`. `rewrite` may change a statement, or raise Rejection."""

    def __init__(self, ports, rewrite=lambda sql: sql):
        self.ports = cycle(ports)
        self.sent = []  # Each statement, with the port that it went to.
        self.renumbers = False  # Whether it greets a client with a session number of its own, as a pooler does.
        self.keeps_order = False  # Whether a rejection waits for the replies to earlier statements.
        self._rewrite = rewrite
        self._sockets = [socket.create_server(("127.0.0.1", 0))]
        self.port = self._sockets[0].getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._sockets[0].accept()[0]
                port = next(self.ports)
                server = socket.create_connection(("127.0.0.1", port))
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._sockets.append(end)
                threading.Thread(target=self._commands, args=(client, server, port), daemon=True).start()
                threading.Thread(target=self._replies, args=(server, client), daemon=True).start()

    def _commands(self, client, server, port):
        with suppress(OSError), client.makefile("rb") as stream:
            while len(head := stream.read(4)) == 4:
                payload = stream.read(int.from_bytes(head[:3], "little"))
                try:
                    is_query = head[3] == 0 and payload.startswith(_QUERY)
                    server.sendall(_packet(head[3], self._statement(payload, port) if is_query else payload))
                except Rejection as rejection:
                    number, message = rejection.args
                    if self.keeps_order:
                        signal = f"SIGNAL SQLSTATE '42000' SET MYSQL_ERRNO = {number}, MESSAGE_TEXT = '{message}'"
                        server.sendall(_packet(0, _QUERY + signal.encode()))
                    else:
                        error = b"\xff" + number.to_bytes(2, "little") + b"#42000" + message.encode()
                        client.sendall(_packet(1, error))
        _end(server)

    def _statement(self, payload, port):
        sql = self._rewrite(payload[1:].decode())
        self.sent.append((port, sql))
        return _QUERY + sql.encode()

    def _replies(self, server, client):
        with suppress(OSError):
            greeting = server.recv(65536)
            number_at = greeting.find(b"\0", 5) + 1
            if self.renumbers:
                greeting = greeting[:number_at] + b"\0\0\0\x40" + greeting[number_at + 4 :]
            client.sendall(greeting)
            while data := server.recv(65536):
                client.sendall(data)
        _end(client)
        _end(server)

    def close(self):
        for each in self._sockets:
            _end(each)


def _end(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
    end.close()
