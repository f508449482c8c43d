"""The result sets of one statement, read as their rows are asked for."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from io import BytesIO
from itertools import chain
from typing import Any

from dbmcp.plugin import Rows, text_or_bytes

from . import columns, prepared
from .values import Decoder
from .wire import LENGTH_SIZES, Reply, Wire

# Reading this much more is quicker than stopping the statement.
_SKIPPED_ROWS = 1100
_SKIPPED_BYTES = 8_000_000
_NULL = 0xFB  # In a value's place. A lower byte is its length.


class Results:
    """Walks what a statement that has just been sent gives. `first` takes the messages of all its result sets."""

    def __init__(self, wire: Wire, reply: Reply, origin: columns.Origin, *, is_binary: bool = False) -> None:
        self._wire, self._reply, self._origin, self._is_binary = wire, reply, origin, is_binary
        self.fields = reply.fields
        self.counts = reply.counts
        self.insert_id = reply.insert_id or None
        self._has_failed = False
        self._batches: Generator[list[bytes], None, None] | None = None
        self.first = Rows([], iter(()))
        if reply.fields:
            self._fill(self.first)
        else:
            self.first.affected = reply.affected

    def _fill(self, result: Rows) -> Rows:
        reply = self._reply
        decoders = [columns.decoder(field, self.first, self._origin) or bytes for field in reply.fields]
        if self._is_binary:
            read_rows = partial(_binary_rows, prepared.row_reader(reply.fields, decoders))
        else:
            read_rows = partial(_text_rows, decoders)
            for field in filter(columns.loses_digits_as_text, reply.fields):
                self.first.note(f"{field.name} has six digits, as the server did not prepare the statement.")

        def counted() -> Generator[list[bytes], None, None]:
            yield from reply.batches()
            result.affected = reply.row_count

        self._batches = counted()
        result.columns = list(map(columns.result_column, reply.fields))
        result.rows = chain.from_iterable(map(read_rows, filter(None, self._batches)))
        result.batches = (list(zip(*read_rows(some), strict=True)) for some in self._batches if some)
        return result

    def packets(self) -> Iterator[list[bytes]]:
        """In place of the first result's rows, as many at a time as have arrived."""
        return self._reply.batches()

    def more(self) -> Iterator[Rows]:
        """The result sets after the present one. Raises if a procedure fails after them."""
        while True:
            self._reply.skip_rows()
            if self._has_failed or not self._reply.has_next:
                return
            self._has_failed = True  # Until the next reply has come: nothing follows an error.
            self._reply, self._has_failed = Reply(self._wire, self._wire.packet()), False
            if self._reply.fields:
                yield self._fill(Rows([], iter(())))

    def skip_if_short(self, seconds: float) -> bool:
        """Reads a little further, and for `seconds` if that is more. False if the result set has not ended by then."""
        count = size = 0
        give_up_at = time.monotonic() + seconds
        for packets in self._reply.batches():
            count += len(packets)
            size += sum(map(len, packets))
            if (count <= _SKIPPED_ROWS and size <= _SKIPPED_BYTES) or not packets:
                continue
            remaining = give_up_at - time.monotonic()
            if size > _SKIPPED_BYTES or remaining < 0 or not self._wire.has_packet_within(remaining):
                return False
        return True

    def skip_all(self) -> None:
        """Reads to the statement's end."""
        deque(self.more(), maxlen=0)

    def close(self) -> None:
        """Lets go of the last row now. It may be vast, and a cycle would keep it until the collector runs."""
        if self._batches:
            self._batches.close()
        self.first.rows, self.first.batches = iter(()), None

    @property
    def warning_count(self) -> int:
        """Known at the statement's end."""
        return 0 if self._has_failed else self._reply.warning_count


def whole_rows(wire: Wire, reply: Reply, origin: Callable[[], columns.Origin]) -> list[Sequence[Any]]:
    """Those of the first result of a driver's own query."""
    packets = list(reply.packets())
    fields = reply.fields
    while reply.has_next:
        reply = Reply(wire, wire.packet())
        reply.skip_rows()
    if not packets:
        return []
    source, remarks = origin(), Rows([], iter(()))
    return _text_rows([columns.decoder(field, remarks, source) or bytes for field in fields], packets)


def _text_rows(decoders: Sequence[Decoder], packets: list[bytes]) -> list[Sequence[Any]]:
    """Text is nearly always valid, and to take that for granted spares a call for each value."""
    try:
        values = _values([bytes.decode if decode is text_or_bytes else decode for decode in decoders], packets)
    except UnicodeDecodeError:
        values = _values(list(decoders), packets)
    return list(zip(*[iter(values)] * len(decoders), strict=True))


def _values(decoders: list[Decoder], packets: list[bytes]) -> list[Any]:
    """Those of all the rows, in one list. Each has its length in front of it."""
    read = BytesIO(b"".join(packets)).read

    def null_or_long(decode: Decoder, mark: int) -> Any:
        if mark == _NULL:
            return None
        length = int.from_bytes(read(LENGTH_SIZES[mark]), "little")
        return decode(read(length))

    return [
        decode(read(mark)) if (mark := read(1)[0]) < _NULL else null_or_long(decode, mark)
        for decode in decoders * len(packets)
    ]


def _binary_rows(read_row: Callable[[bytes], Sequence[Any]], packets: list[bytes]) -> list[Sequence[Any]]:
    return list(map(read_row, packets))
