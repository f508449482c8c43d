"""Statements on a DuckDB file, which in readonly and readwrite can reach nothing beyond it."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from itertools import chain
from pathlib import Path

import duckdb

from dbmcp.plugin import (
    Mode,
    Query,
    Rows,
    Timeout,
)

from ..listings import listing_of, rest_of
from . import dialect, sharing
from .large_rows import first_look_ups
from .opening import Reach, open_database
from .statements import DuckDBStatements


class DuckDBConnection(DuckDBStatements, dialect.DuckDBDialect):
    """A connection through DuckDB's own package, to a file that this process's connections share."""

    def __init__(
        self, file: Path | None, mode: Mode, settings: Mapping[str, str], reach: Reach, timeout_ms: int
    ) -> None:
        self._mode = mode
        self._shared = sharing.shared(file)
        self._reading = self._writing = False
        seconds = timeout_ms / 1000
        # Opening gets half of the time, so that some is left to answer with who holds the file.
        self.raw = self._shared.join(
            mode, reach, lambda: open_database(file, mode, settings, reach, seconds / 2), seconds
        )

    def begin(self, *, read_only: bool, timeout_ms: int) -> None:
        self._shared.wake(self.raw)
        self._reading = read_only or self._mode is Mode.READONLY
        self.raw.execute(dialect.opening_statement(self._reading))
        if not self._reading:
            # The snapshot is taken at the first statement, and so holds what the writer before has committed.
            self._writing = self._shared.writer.acquire(timeout=timeout_ms / 1000)
            if not self._writing:
                self.rollback()
                raise Timeout("The write was stopped while it waited for another.")

    def commit(self) -> None:
        self.raw.execute("COMMIT")

    def rollback(self) -> None:
        try:
            with suppress(duckdb.TransactionException):  # There is none after a commit.
                self.raw.execute("ROLLBACK")
        finally:
            self._finish()

    def _finish(self) -> None:
        if self._writing:
            self._shared.writer.release()
        self._reading = self._writing = False
        self._relation = None
        if self._mode is Mode.FULL:
            self._shared.rest(self.raw)

    @contextmanager
    def execute(self, query: Query, limit: int | None = None) -> Iterator[Rows]:
        run = super().execute
        listing = listing_of(query, limit) if self._reading else None
        look_ups = first_look_ups(self, listing) if listing else []
        if not look_ups:
            with run(query, limit) as result:
                yield result
            return
        with run(look_ups[0]) as result, closing(rest_of(run, query, limit, len(look_ups))) as rest:
            result.rows = chain(result.rows, chain.from_iterable(map(self.fetch, look_ups[1:])))
            if listing and len(look_ups) < listing.rows:
                result.rows = chain(result.rows, rest)
            yield result

    @contextmanager
    def execute_alone(self, query: Query, timeout_ms: int) -> Iterator[Rows]:
        self._shared.wake(self.raw)
        try:
            with self.execute(query) as result:
                yield result
        finally:
            self._finish()

    def reset(self, wrote: bool) -> bool:
        return False  # An idle connection would keep other programs from the file.

    def close(self) -> None:
        self._shared.leave(self.raw)
