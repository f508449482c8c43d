"""Commands and replies, once PyMySQL has logged in. PyMySQL itself waits for each reply before it sends again."""

import re
import selectors
import struct
from collections import deque
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple, NoReturn

import pymysql
from pymysql.constants import COMMAND, CR

from . import internals

_LONGEST_FRAME = 0xFFFFFF  # One of this length is continued by the next.
_RECEIVED_BYTES = 65_536
_OK, _LOCAL_FILE, _END, _ERROR = 0x00, 0xFB, 0xFE, 0xFF  # A packet's first byte.
_LONGEST_END = 8
LENGTH_SIZES = {0xFC: 2, 0xFD: 3, 0xFE: 8}  # By a length's first byte. A lower one is the length itself.
_MORE_RESULTS = 8
_TWO_NUMBERS = struct.Struct("<HH")
_END_OF_FIELD = struct.Struct("<xHIBHB")
# A whole frame that answers a short command with OK: no rows, id, warnings or message. It has the server's status.
_PLAIN_OK = re.compile(rb"\x07\0\0\x01\0\0\0(..)\0\0", re.DOTALL)
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class Field(NamedTuple):
    """A result's column as the server describes it."""

    name: str
    type_code: int
    charset: int
    flags: int
    length: int
    scale: int
    database: bytes  # Empty unless the values are a table's or a view's.
    origin: str  # The name of the column that they come from, which may be a temporary table's.


def command(code: int, payload: bytes = b"") -> bytes:
    """As it is sent."""
    if len(payload) + 1 < _LONGEST_FRAME:
        return (len(payload) + 1 | code << 32).to_bytes(5, "little") + payload
    whole = bytes([code]) + payload
    pieces = [whole[start : start + _LONGEST_FRAME] for start in range(0, len(whole) + 1, _LONGEST_FRAME)]
    return b"".join(struct.pack("<I", len(piece) | place % 256 << 24) + piece for place, piece in enumerate(pieces))


def query(sql: str) -> bytes:
    """The login never asks for several statements in one text, so the server itself refuses them."""
    return command(COMMAND.COM_QUERY, sql.encode())


def length_at(packet: bytes, place: int) -> tuple[int, int]:
    """A number in the protocol's own encoding, and the place after it."""
    size = LENGTH_SIZES.get(packet[place])
    if not size:
        return packet[place], place + 1
    return int.from_bytes(packet[place + 1 : place + 1 + size], "little"), place + 1 + size


class Wire:
    """One connection's packets. It raises PyMySQL's errors."""

    def __init__(self, raw: Any) -> None:
        self.raw = raw
        self.socket = internals.socket_of(raw)
        self._data, self._place = b"", 0
        self._most_frames = 1  # Of any command that was last sent.
        self._sequence = 0  # The last frame's number.
        self._selector = _Selector()
        self._selector.register(self.socket, selectors.EVENT_READ)

    def send(self, commands: Sequence[bytes]) -> None:
        if not self.raw.open:
            raise pymysql.InterfaceError(0, "")
        data = b"".join(commands)
        self._most_frames = 1 + len(data) // _LONGEST_FRAME
        try:
            self.socket.sendall(data)
        except OSError as error:
            self.lose(f"MySQL server has gone away ({error!r})")

    def check_open(self) -> None:
        """Without a round trip. Between replies, a server sends nothing but its farewell."""
        if not self.raw.open or self._is_readable(0):
            self.lose("The server has closed the connection.")

    def has_packet_within(self, seconds: float) -> bool:
        head = self._data[self._place : self._place + 3]
        is_whole = self._place + 4 + int.from_bytes(head, "little") <= len(self._data)
        return is_whole or self._is_readable(seconds)

    def _is_readable(self, seconds: float) -> bool:
        return bool(self._selector.select(seconds))

    def lose(self, message: str) -> NoReturn:
        self.drop()
        raise pymysql.OperationalError(CR.CR_SERVER_LOST, message)

    def drop(self) -> None:
        self._data, self._place = b"", 0
        internals.abandon(self.raw)

    def take_plain_ok(self) -> bool:
        """Takes the next command's reply, if it says no more than that all went well."""
        if self._place == len(self._data):
            self._receive(1)
        found = _PLAIN_OK.match(self._data, self._place)
        if not found or (status := int.from_bytes(found[1], "little")) & _MORE_RESULTS:
            return False
        self._place, self.raw.server_status = found.end(), status
        return True

    def first_packet(self) -> bytes:
        """Of the next command's reply. A proxy that answers out of turn must not have one taken for another."""
        packet = self.packet()
        if not 0 < self._sequence <= self._most_frames:
            self.lose("The replies came out of order.")
        return packet

    def packet(self) -> bytes:
        """Raises if it is an error."""
        packet = self._frame()
        if len(packet) == _LONGEST_FRAME:
            frames = [packet]
            while len(frames[-1]) == _LONGEST_FRAME:
                frames.append(self._frame())
            return b"".join(frames)
        if packet and packet[0] == _ERROR:
            pymysql.err.raise_mysql_exception(packet)
        return packet

    def arrived_packets(self) -> list[bytes]:
        """The rows or fields that have arrived whole, up to their end or an error."""
        data, start, packets = self._data, self._place, []
        size = len(data)
        while start + 4 < size:
            end = start + 4 + (data[start] | data[start + 1] << 8 | data[start + 2] << 16)
            if end > size or data[start + 4] >= _END:
                break
            packets.append(data[start + 4 : end])
            start = end
        self._place = start
        return packets

    def _frame(self) -> bytes:
        if self._place + 4 > len(self._data):
            self._receive(4)
        data, start = self._data, self._place
        length = data[start] | data[start + 1] << 8 | data[start + 2] << 16
        self._sequence = data[start + 3]
        self._place = start = start + 4
        if start + length <= len(data):
            self._place += length
            return data[start : start + length]
        self._receive(length)
        frame, self._data = self._data[:length], self._data[length:]
        return frame

    def _receive(self, count: int) -> None:
        """Until so many bytes are unread."""
        pieces = [self._data[self._place :]]
        missing = count - len(pieces[0])
        while missing > 0:
            try:
                pieces.append(self.socket.recv(_RECEIVED_BYTES))
            except OSError as error:
                self.lose(f"Lost connection to MySQL server during query ({error})")
            if not pieces[-1]:
                self.lose("Lost connection to MySQL server during query")
            missing -= len(pieces[-1])
        self._data, self._place = b"".join(pieces), 0

    def fields(self, count: int) -> list[Field]:
        """The next so many, and the packet that ends them."""
        packets = self.arrived_packets()
        while len(packets) < count:
            packets.append(self.packet())
        self.packet()
        return list(map(_field, packets))


class Reply:
    """A result set or a row count, from its first packet on. What tells of its end is known once the rows are read."""

    affected = insert_id = warning_count = 0
    has_next = has_unread_rows = False
    fields: Sequence[Field] = ()
    row_count = 0  # Of those that have been taken from the wire.
    _message = b""

    def __init__(self, wire: Wire, packet: bytes) -> None:
        self._wire = wire
        if packet[0] == _LOCAL_FILE:
            wire.lose("The server asked for a local file.")
        if packet[0] != _OK:
            self.fields = wire.fields(length_at(packet, 0)[0])
            self.has_unread_rows = True
            return
        self.affected, place = length_at(packet, 1)
        self.insert_id, place = length_at(packet, place)
        status, self.warning_count = _TWO_NUMBERS.unpack_from(packet, place)
        self._message = packet[place + _TWO_NUMBERS.size :]
        self.has_next = bool(status & _MORE_RESULTS)
        wire.raw.server_status = status  # PyMySQL quotes values by it.

    def batches(self) -> Iterator[list[bytes]]:
        """The remaining rows, each as the server sent it."""
        while self.has_unread_rows:
            packets = self._wire.arrived_packets() or self._awaited_row()
            self.row_count += len(packets)
            yield packets
            packets.clear()  # A row may be vast.

    def _awaited_row(self) -> list[bytes]:
        self.has_unread_rows = False  # Nothing follows an error.
        packet = self._wire.packet()
        if packet[0] != _END or len(packet) > _LONGEST_END:
            self.has_unread_rows = True
            return [packet]
        self.warning_count, status = _TWO_NUMBERS.unpack_from(packet, 1)
        self.has_next = bool(status & _MORE_RESULTS)
        return []

    def packets(self) -> Iterator[bytes]:
        return chain.from_iterable(self.batches())

    def skip_rows(self) -> None:
        deque(self.batches(), maxlen=0)

    @property
    def counts(self) -> list[int]:
        """The numbers in the text that follows a write's count. Its words depend on the server's language."""
        message = self._message
        text = message[1:] if message and message[0] == len(message) - 1 else message  # Its length may come first.
        return [int(number) for number in re.findall(rb"\d+", text)] if text else []


@lru_cache(maxsize=1024)
def _field(packet: bytes) -> Field:
    texts, place = [], 0
    for _ in range(6):
        length, place = length_at(packet, place)
        texts.append(packet[place : place + length])
        place += length
    _, database, _, _, name, origin = texts
    charset, length, kind, flags, scale = _END_OF_FIELD.unpack_from(packet, place)
    return Field(
        name.decode(errors="replace"), kind, charset, flags, length, scale, database, origin.decode(errors="replace")
    )
