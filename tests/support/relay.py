"""A relay on loopback that stands for a network: it counts round trips, and can add delay."""

import queue
import socket
import threading
import time
from contextlib import suppress
from urllib.parse import urlsplit

_QUIET_SECONDS = 0.05


class Relay:
    """Leads to `port` on loopback. `delay` is the seconds that a round trip gains, and may be changed.

    A round trip is a turn, on one connection, from the client's bytes to the server's. So statements that are
    sent together count once, however the replies are split and however long they take.
    """

    def __init__(self, port, delay=0.0):
        self.delay = delay
        self.connections = 0
        self.turns = []  # What the client sent in each round trip.
        self._far_port = port
        self._last_bytes_at = 0.0
        self._lock = threading.Lock()
        self._sockets = [socket.create_server(("127.0.0.1", 0))]
        self.port = self._sockets[0].getsockname()[1]
        _start(self._accept)

    @classmethod
    def before(cls, url, delay=0.0):
        """A relay to the server of a URL. Its `url` leads through it."""
        parts = urlsplit(url)
        relay = cls(parts.port, delay)
        relay.url = url.replace(f"{parts.hostname}:{parts.port}", f"127.0.0.1:{relay.port}", 1)
        return relay

    @property
    def round_trips(self):
        return len(self.turns)

    def turns_of(self, action):
        """The round trips of `action`, with those of any clean-up that follows it."""
        self._wait_for_quiet()
        first = len(self.turns)
        action()
        self._wait_for_quiet()
        return self.turns[first:]

    def count(self, action):
        return len(self.turns_of(action))

    def _wait_for_quiet(self):
        pause = _QUIET_SECONDS + self.delay
        time.sleep(pause)
        while time.monotonic() - self._last_bytes_at < pause:
            time.sleep(pause)

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._sockets[0].accept()[0]
                try:
                    server = socket.create_connection(("127.0.0.1", self._far_port))
                except OSError:
                    _end(client)
                    continue
                self.connections += 1
                unanswered = bytearray()
                for near, far in ((client, server), (server, client)):
                    near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._sockets.append(near)
                    _start(self._carry, near, far, unanswered, near is client)

    def _carry(self, source, sink, unanswered, is_from_client):
        under_way = None
        with suppress(OSError):
            while data := source.recv(1 << 18):
                self._note(data, unanswered, is_from_client)
                if self.delay and not under_way:
                    under_way = queue.SimpleQueue()
                    _start(_deliver, under_way, sink)
                if under_way:
                    under_way.put((time.monotonic() + self.delay / 2, data))
                else:
                    sink.sendall(data)
        if under_way:
            under_way.put((0, b""))
        else:
            _end(sink)

    def _note(self, data, unanswered, is_from_client):
        with self._lock:
            self._last_bytes_at = time.monotonic()
            if is_from_client:
                unanswered.extend(data)
            elif unanswered:
                self.turns.append(bytes(unanswered))
                unanswered.clear()

    def close(self):
        for each in self._sockets:
            _end(each)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def _deliver(under_way, sink):
    with suppress(OSError):
        for due, data in iter(under_way.get, (0, b"")):
            time.sleep(max(due - time.monotonic(), 0))
            sink.sendall(data)
    _end(sink)


def _start(job, *arguments):
    threading.Thread(target=job, args=arguments, daemon=True).start()


def _end(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
    end.close()
