"""The only module that uses PyMySQL's private names, for what it has no public way to do.

Any release of PyMySQL may change them. tests/drivers/test_internals.py tries each function here on a real server.
"""

import re
import socket
import ssl
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ..tunnels import THIS_MACHINE, password_not_sent

_COM_RESET_CONNECTION = 0x1F
_FIRST_BYTE_OF_END = 0xFE  # That of an error is 0xFF.

Decoder = Callable[[bytes], Any]


class Field(NamedTuple):
    """A result's column as the server describes it. `cursor.description` has only a part of this."""

    name: str
    type_code: int
    charset: int
    flags: int
    length: int
    scale: int
    database: bytes  # Empty unless the values are a table's or a view's.
    origin: str  # The name of the column that they come from, which may be a temporary table's.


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
    """The connection's socket, which another thread may shut down to wake a reader."""
    own: socket.socket = connection._sock
    return own


def clear_read_timeout(connection: Any) -> None:
    """Lifts the limit that bounded the login, as a statement may rightly be silent for longer."""
    connection._read_timeout = None


def send(connection: Any, command: int, payload: bytes) -> None:
    """Sends a command of the protocol for which PyMySQL has no method."""
    connection._execute_command(command, payload)


def receive(connection: Any) -> bytes:
    """The next packet. Raises if it is an error."""
    data: bytes = connection._read_packet().get_all_data()
    return data


def reset_session(connection: Any) -> None:
    """Has the server drop the session's variables, named locks and temporary tables, with no new login."""
    send(connection, _COM_RESET_CONNECTION, b"")
    connection._read_ok_packet()


def abandon(connection: Any) -> None:
    """Drops the connection, and keeps PyMySQL from reading the remaining rows when their result is collected."""
    if connection._result:
        connection._result.unbuffered_active = False
    connection._force_close()


class Reply:
    """The result set or row count that the connection has begun to read, unbuffered."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._result = connection._result
        self.fields = [
            Field(
                each.name, each.type_code, each.charsetnr, each.flags, each.length, each.scale, each.db, each.org_name
            )
            for each in (self._result.fields if self._result.description else ())
        ]

    def text_rows(self, decoders: Sequence[Decoder | None]) -> Iterator[Sequence[Any]]:
        """Hands each column's bytes to its own decoder, or leaves them as bytes. PyMySQL has decoders only by type."""
        self._result.converters = [(None, decoder) for decoder in decoders]
        return iter(self._result._read_rowdata_packet_unbuffered, None)

    def packets(self) -> Iterator[bytes]:
        """The remaining rows, each as the server sent it."""
        while self.has_unread_rows:
            packet = self._connection._read_packet()
            if self._result._check_packet_is_eof(packet):
                self._result.unbuffered_active = False
            else:
                yield packet.get_all_data()

    def all_packets(self) -> Iterator[bytes]:
        """Like `packets`, for a reader that takes them all. PyMySQL spends longer on a short row than the server."""
        for packet in self.packets():
            yield packet
            yield from self._buffered_rows()

    def _buffered_rows(self) -> list[bytes]:
        """Those that have arrived whole. The result's end, an error and a lost connection are left to PyMySQL."""
        connection, rows, start = self._connection, list[bytes](), 0
        try:
            data = connection._rfile.peek()
        except OSError:
            return rows
        size = len(data)
        while start + 4 < size:
            end = start + 4 + (data[start] | data[start + 1] << 8 | data[start + 2] << 16)
            if end > size or data[start + 4] >= _FIRST_BYTE_OF_END:
                break
            rows.append(data[start + 4 : end])
            start = end
        connection._rfile.read(start)
        connection._next_seq_id = (connection._next_seq_id + len(rows)) % 256
        return rows

    def forget_row(self) -> None:
        """PyMySQL keeps the last one."""
        self._result.rows = None

    @property
    def has_unread_rows(self) -> bool:
        """Whether the server may still be sending them."""
        return bool(self._result.unbuffered_active)

    @property
    def affected(self) -> int:
        """For a reply that has no fields."""
        return int(self._result.affected_rows)

    @property
    def insert_id(self) -> int:
        """The AUTO_INCREMENT value of an inserted row, or 0."""
        return int(self._result.insert_id or 0)

    @property
    def counts(self) -> list[int]:
        """The numbers in the text that follows a write's count. Its words depend on the server's language."""
        message = self._result.message or b""
        text = message[1:] if message and message[0] == len(message) - 1 else message  # Its length may come first.
        return [int(number) for number in re.findall(rb"\d+", text)]

    @property
    def warning_count(self) -> int:
        """Known once the rows are read."""
        return int(self._result.warning_count)

    @property
    def has_next(self) -> bool:
        """Known once the rows are read."""
        return bool(self._result.has_next)
