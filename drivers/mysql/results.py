"""The result sets of one statement through PyMySQL, read a row at a time."""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from typing import Any

from dbmcp.plugin import ResultColumn, Rows

from . import columns
from .internals import Reply
from .prepared import row_reader

# Reading this much more is quicker than stopping the statement.
_SKIPPED_ROWS = 1100
_SKIPPED_BYTES = 8_000_000


class Results:
    """Walks what a statement that has just been sent gives. `first` takes the messages of all its result sets."""

    def __init__(self, connection: Any, origin: columns.Origin, *, is_binary: bool) -> None:
        self._connection, self._origin, self._is_binary = connection, origin, is_binary
        self._reply = Reply(connection)
        self.counts = self._reply.counts
        self.insert_id = self._reply.insert_id or None
        self._has_failed = False
        self._rows: Generator[Sequence[Any], None, None] | None = None
        self.first = Rows([], iter(()))
        if self._reply.fields:
            self._fill(self.first)
        else:
            self.first.affected = self._reply.affected

    def _fill(self, result: Rows) -> Rows:
        reply = self._reply
        decoders = [columns.decoder(field, self.first, self._origin) for field in reply.fields]
        rows: Iterator[Sequence[Any]]
        if self._is_binary:
            rows = map(row_reader(reply.fields, decoders), reply.packets())
        else:
            rows = reply.text_rows(decoders)
            for field in filter(columns.loses_digits_as_text, reply.fields):
                self.first.note(f"{field.name} has six digits, as the server did not prepare the statement.")

        def counted() -> Generator[Sequence[Any], None, None]:
            count = 0
            for count, row in enumerate(rows, 1):  # noqa: B007
                yield row
            result.affected = count

        result.columns = [ResultColumn(field.name, columns.type_name(field)) for field in reply.fields]
        result.rows = self._rows = counted()
        return result

    def packets(self) -> Iterator[bytes]:
        """In place of the first result's rows."""
        return self._reply.all_packets()

    def more(self) -> Iterator[Rows]:
        """The result sets after the present one. Raises if a procedure fails after them."""
        while True:
            deque(self._reply.packets(), maxlen=0)
            if self._has_failed or not self._reply.has_next:
                return
            self._has_failed = True  # Until the next reply has come: nothing follows an error.
            self._connection.next_result(unbuffered=True)
            self._reply, self._has_failed = Reply(self._connection), False
            if self._reply.fields:
                yield self._fill(Rows([], iter(())))

    def skip_if_short(self) -> bool:
        """Reads a little further. False if the present result set has not ended by then."""
        size = 0
        for count, packet in enumerate(self._reply.packets()):
            size += len(packet)
            if count > _SKIPPED_ROWS or size > _SKIPPED_BYTES:
                return False
        return True

    def skip_all(self) -> None:
        """Reads to the statement's end."""
        deque(self.more(), maxlen=0)

    def close(self) -> None:
        """Lets go of the last row now. It may be vast, and a cycle would keep it until the collector runs."""
        if self._rows:
            self._rows.close()
        self._reply.forget_row()

    @property
    def warning_count(self) -> int:
        """Known at the statement's end."""
        return 0 if self._has_failed else self._reply.warning_count
