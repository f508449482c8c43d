"""Sends several statements in one round trip, and streams the rows of one of them.

This works on libpq's level, as psycopg's cursors either pipeline or stream, and do not do both. Every statement goes
by the extended protocol, in which the server itself refuses stacked statements.
"""

import selectors
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

import psycopg
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGconn, PGresult

# libpq holds a whole chunk, and its size must be chosen before a row is seen. Few rows keep large ones in bounds.
CHUNK_ROWS = 4
# The lines of a COPY are handed on once they are so long, or the next ones take so long.
_BLOCK_BYTES = 100_000
_BLOCK_SECONDS = 0.001

Parameters = Sequence[tuple[bytes | None, int]]

_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
# Plain numbers, as these are compared for every result.
_CHUNK, _ERROR, _SYNC = int(ExecStatus.TUPLES_CHUNK), int(ExecStatus.FATAL_ERROR), int(ExecStatus.PIPELINE_SYNC)
_FAILURES = frozenset(map(int, (_ERROR, ExecStatus.COPY_IN, ExecStatus.COPY_OUT, ExecStatus.COPY_BOTH)))
_CONNECTED = int(psycopg.pq.ConnStatus.OK)


class Pipeline:
    """One connection's round trips. It waits on the socket, as libpq's own waiting would hold up every other thread."""

    def __init__(self, pgconn: PGconn, codec: str) -> None:
        self._pgconn = pgconn
        self._codec = codec
        self._selector = _Selector()
        self._selector.register(pgconn.socket, selectors.EVENT_READ)
        self.streaming = False
        self.is_copying = False
        self._has_dropped_error = False
        self.last_results: list[PGresult] = []  # They end with those of the commands after the last statement.

    def run(self, commands: Sequence[bytes], *, needed: int | None = None) -> list[PGresult]:
        """A result for each command, which may be an error. Those after an error are skipped.

        Once the `needed` first results have come, the loss of the connection only makes the list shorter.
        """
        self._queue(commands)
        self._send()
        results: list[PGresult] = []
        try:
            results.extend(self._rest())
        except psycopg.OperationalError:
            if needed is None or len(results) < needed:
                raise
        return results

    def check_open(self) -> None:
        """Raises if the server has closed the connection. It costs no round trip."""
        while self._pgconn.status == _CONNECTED and self._selector.select(0):
            self._pgconn.consume_input()

    def describe(self, before: Sequence[bytes], statement: bytes, parameters: Parameters) -> list[PGresult]:
        """The last result has the types that the server infers for a statement, without running it."""
        self._queue(before)
        self._pgconn.send_prepare(b"", statement, [oid for _, oid in parameters])
        self._pgconn.send_describe_prepared(b"")
        self._send()
        return list(self._rest())

    def start(
        self, before: Sequence[bytes], statement: bytes, parameters: Parameters, fetch: bytes, after: Sequence[bytes]
    ) -> None:
        """Sends all at once. `fetch`, if the statement declares a cursor, is the command that gives the rows.

        A short reply comes in one piece too. A second piece would cost another wake-up, and 40 ms through sshd.
        """
        pgconn = self._pgconn
        self._queue(before)
        pgconn.send_query_params(statement, [text for text, _ in parameters], [oid for _, oid in parameters])
        if fetch:
            pgconn.send_query_params(fetch, None)
        for command in after:
            pgconn.send_query_params(command, None)
        self._send()

    def take(self, count: int) -> list[PGresult]:
        """The results of the next commands. Raises the first error among them."""
        results = []
        for _ in range(count):
            result = self._next()
            if result is None:
                raise psycopg.OperationalError("the connection is closed")
            results.append(self.checked(result) if result.status in _FAILURES else result)
            self._pgconn.get_result()  # The end of that command's results, which needs no waiting.
        return results

    def chunks(self) -> Iterator[PGresult]:
        """The next statement's rows."""
        self._pgconn.set_chunked_rows_mode(CHUNK_ROWS)
        self.streaming = True
        while (result := self._next()) is not None:
            self.streaming = result.status == _CHUNK
            yield self.checked(result)

    def start_copy(self, statement: bytes) -> None:
        """Sends a COPY TO STDOUT by itself, as libpq has none in a pipeline."""
        self._pgconn.send_query_params(statement, None)
        self._flush()
        result = self._next()
        if result is None or result.status != ExecStatus.COPY_OUT:
            self._end_copy(result)
        self.is_copying = True

    def copied(self) -> Iterator[bytearray]:
        """Its whole lines, some at a time."""
        next_line, block = self._pgconn.get_copy_data, bytearray()
        while True:
            length, line = next_line(1)
            if length > 0:
                block += line
            elif length < 0:
                break
            else:
                if block and (len(block) > _BLOCK_BYTES or not self._selector.select(_BLOCK_SECONDS)):
                    yield block
                    block = bytearray()
                self._selector.select()
                self._pgconn.consume_input()
        self.is_copying = False
        self._end_copy(self._next())
        if block:
            yield block

    def copy_in(self, statement: bytes, blocks: Iterator[bytes]) -> int:
        """Runs a COPY FROM STDIN, and gives its count. The server works on one block while the next is made."""
        pgconn = self._pgconn
        pgconn.send_query_params(statement, None)
        self._flush()
        result = self._next()
        if result is None or result.status != ExecStatus.COPY_IN:
            self._end_copy(result)
        try:
            for block in blocks:
                while not pgconn.put_copy_data(block):
                    self._flush()
                self._flush()
        except BaseException:
            with suppress(psycopg.Error):
                self._end_copy_in(b"stopped")
            raise
        return self._end_copy_in(None).command_tuples or 0

    def _end_copy_in(self, failure: bytes | None) -> PGresult:
        while not self._pgconn.put_copy_end(failure):
            self._flush()
        self._flush()
        return self._end_copy(self._next())

    def _end_copy(self, result: PGresult | None) -> PGresult:
        if result is None:
            raise psycopg.OperationalError("the connection is closed")
        self._next()  # The end of its results.
        return self.checked(result)

    def ends_within(self, seconds: float, *, waiting: bool) -> bool:
        """Drops rows for a moment, in case the end is near. Unless `waiting`, only those that have arrived."""
        pgconn, give_up_at = self._pgconn, time.monotonic() + seconds
        while self.streaming and (remaining := give_up_at - time.monotonic()) > 0:
            if not pgconn.is_busy():
                status = _status_of(pgconn.get_result())
                self.streaming, self._has_dropped_error = status == _CHUNK, status == _ERROR
            elif self._selector.select(remaining if waiting else 0):
                pgconn.consume_input()
            else:
                break
        return not self.streaming

    def finish(self) -> bool:
        """Drops whatever rows are still to come. False if there was an error in them, or after them."""
        has_failed, self._has_dropped_error, self.streaming = self._has_dropped_error, False, False
        self.last_results = []
        for result in self._rest():
            if (status := result.status) == _CHUNK:
                result.clear()
            else:
                self.last_results.append(result)
                has_failed |= status == _ERROR
        return not has_failed

    def checked(self, result: PGresult) -> PGresult:
        if result.status not in _FAILURES:
            return result
        if result.status == _ERROR:
            raise psycopg.errors.error_from_result(result, self._codec)
        raise psycopg.NotSupportedError("COPY with STDIN or STDOUT")

    def _queue(self, commands: Sequence[bytes]) -> None:
        self._pgconn.enter_pipeline_mode()
        for command in commands:
            self._pgconn.send_query_params(command, None)

    def _send(self) -> None:
        self._pgconn.pipeline_sync()
        self._flush()

    def _flush(self) -> None:
        while self._pgconn.flush():
            with _Selector() as either:
                either.register(self._pgconn.socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
                either.select()
            self._pgconn.consume_input()

    def _rest(self) -> Iterator[PGresult]:
        while (result := self._next()) is None or result.status != _SYNC:
            if self._pgconn.status != _CONNECTED:
                raise psycopg.OperationalError("the connection is closed")
            if result is not None:
                yield result
        self._pgconn.exit_pipeline_mode()

    def _next(self) -> PGresult | None:
        pgconn = self._pgconn
        while pgconn.is_busy():
            self._selector.select()
            pgconn.consume_input()
        return pgconn.get_result()


def _status_of(dropped: PGresult | None) -> int | None:
    """Frees a result at once, or it would be held while the next one arrives."""
    if dropped is None:
        return None
    status = dropped.status
    dropped.clear()
    return status
