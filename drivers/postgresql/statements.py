"""Runs one statement on a connection: binds its parameters, and gives its rows and its notices."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import psycopg
from psycopg import sql
from psycopg.adapt import Transformer
from psycopg.pq import DiagnosticField
from psycopg.pq.abc import PGresult

from dbmcp.plugin import InvalidArgument, Place, Query, ResultColumn, Rows

from ..dbapi import scalar
from . import copying, encodings, values
from .error_places import place_of
from .pipeline import Parameters, Pipeline
from .types import Types

_MAX_PARAMETERS = 65_535
# The SQLSTATEs with which the server turns down a parameter that it would take as a literal.
_UNBINDABLE = ("42P18", "42P08", "42P02", "42601", "08P01", "0A000")
_DRAIN_SECONDS = 0.01  # About what a cancel costs.
_NOTICE_PARTS = (DiagnosticField.MESSAGE_PRIMARY, DiagnosticField.MESSAGE_DETAIL, DiagnosticField.MESSAGE_HINT)
_CANCEL_SECONDS = 2  # A statement that goes on for so long after a cancel has not had it.
_DECLARE = "DECLARE dbmcp NO SCROLL CURSOR FOR "


@dataclass
class Cancels:
    """What all connections to one address have learnt of cancel requests, which not every proxy passes on."""

    get_lost: bool = False


@dataclass(frozen=True)
class _WithLiterals(Query):
    """A query whose values have been written into its text."""

    own_parts: Sequence[str] = ()
    literals: Sequence[str] = ()


class Statements:
    """After `start` has given rows, nothing else can be sent until `stop`."""

    def __init__(self, raw: psycopg.Connection[Any], cancels: Cancels) -> None:
        self.cancels = cancels
        # With `connection` and `adapters`, this object is a context that psycopg can load values in.
        self.connection = raw
        self.adapters = values.exact_adapters()
        self.codec = encodings.codec_of(raw)
        self.holds_any_bytes = raw.info.parameter_status("server_encoding") == "SQL_ASCII"
        if self.holds_any_bytes:
            encodings.load_text_as(self.adapters, self.codec)
        self.types = Types(self.adapters)
        self.pipeline = Pipeline(raw.pgconn, self.codec)
        self.columns_unknown = False  # The last statement has a column of a type that `types` lacks.
        # The last result's columns, as the pages of a query and queries of one kind have the same.
        self._shape: tuple[object, ...] | None = None
        self._columns: Sequence[ResultColumn] = ()
        self._loader = Transformer(self)
        self._description: PGresult | None = None
        self._running: Rows | None = None
        self._is_bounded = False
        self._loaded: list[Any] = []  # The chunk whose rows are being handed on.
        self._fault: tuple[BaseException, Place | None] | None = None  # The last error that came with a position.
        raw.pgconn.notice_handler = self._note

    def start(
        self,
        query: Query,
        before: Sequence[bytes] = (),
        after: Sequence[bytes] = (),
        *,
        fetch: int = 0,
        on_begun: Callable[[list[PGresult]], None] | None = None,
    ) -> Rows:
        """With `fetch`, the statement is a query in a transaction, and a cursor takes that many of its rows."""
        statement, parameters = self._bound(query)
        fetching = b"FETCH %d FROM dbmcp" % min(fetch, 2**31 - 1) if fetch else b""
        if fetch:
            statement = _DECLARE.encode() + statement
        self._is_bounded = bool(fetch)
        self.pipeline.start(before, statement, parameters, fetching, after)
        try:
            begun = self.pipeline.take(len(before))
            if on_begun:
                on_begun(begun)
            self._running = answer = Rows((), iter(()))
            if fetch:
                self.pipeline.take(1)
            self._read(answer, self.pipeline.chunks())
        except BaseException as error:
            self._note_place(error, query, len(_DECLARE) if fetch else 0)
            if isinstance(error, psycopg.NotSupportedError) and error.sqlstate is None:
                self.connection.close()  # The server waits for COPY data that will never come.
            if self._running:
                self._running.ended_by(error)
            self.stop()
            raise
        return answer

    def start_copy(self, query: Query) -> Rows | None:
        """Like `start`, for the query that was last `described`, in its transaction. It takes no parameters."""
        description = self._description
        assert description is not None
        if not description.nfields:
            return None
        oids = list(map(description.ftype, range(description.nfields)))
        self._describe_columns(description)
        self._running = answer = Rows(self._columns, iter(()))

        def batches() -> Iterator[Sequence[Sequence[Any]]]:
            try:
                yield from copying.batches(self.pipeline.copied(), oids, self._loader)
            except psycopg.Error as error:
                answer.ended_by(error)
                raise

        self.pipeline.start_copy(copying.copy_statement(query.parts[0]))
        answer.batches = batches()
        answer.rows = chain.from_iterable(zip(*batch, strict=True) for batch in answer.batches)
        return answer

    def copy_in(self, statement: str, blocks: Iterator[str]) -> Rows:
        """Runs a COPY FROM STDIN to its end."""
        self._running = answer = Rows((), iter(()))
        try:
            encoded = (block.encode(self.codec) for block in blocks)
            answer.affected = self.pipeline.copy_in(statement.encode(self.codec), encoded)
        finally:
            self._running = None
        return answer

    def stop_copy(self) -> None:
        """One that has not ended takes its connection with it, as the rest may be vast."""
        self._running = None
        if self.pipeline.is_copying and not self.connection.closed:
            with suppress(psycopg.Error):
                self.cancel()
            self.connection.close()

    def stop(self, *, may_close: bool = False) -> bool:
        """Ends the statement if it still runs. False if it, or a command after it, then failed.

        If no cancel reaches the server, the rest is read, or with `may_close` the connection is closed.
        """
        self._loaded.clear()  # Before the rest is drained.
        try:
            if self.connection.closed:
                return False
            if self.pipeline.streaming and not self.pipeline.ends_within(_DRAIN_SECONDS, waiting=self._is_bounded):
                self.cancels.get_lost = not self._obeys_cancel()
            if self.pipeline.streaming and may_close:
                self.connection.close()
                return False
            return self.pipeline.finish()
        finally:
            self._running = None

    def _obeys_cancel(self) -> bool:
        try:
            self.cancel()
        except psycopg.OperationalError:
            return False
        return self.pipeline.ends_within(_CANCEL_SECONDS, waiting=True)

    def _note_place(self, error: BaseException, query: Query, added_in_front: int = 0) -> None:
        if not isinstance(error, psycopg.Error) or not error.diag.statement_position:
            return
        position = int(error.diag.statement_position) - added_in_front
        if isinstance(query, _WithLiterals):
            self._fault = error, place_of(position, query.own_parts, query.literals)
        elif len(query.values) <= _MAX_PARAMETERS:
            self._fault = error, place_of(position, query.parts, list(map(_marker, query.slots)))

    def place_of(self, error: Exception) -> Place | None:
        return self._fault[1] if self._fault and self._fault[0] is error else None

    def cancel(self) -> None:
        self.connection.cancel_safe(timeout=1)

    def _read(self, answer: Rows, chunks: Iterator[PGresult]) -> None:
        first = next(chunks)
        places = range(first.nfields)
        shape = (*map(first.ftype, places), *map(first.fname, places))
        if shape != self._shape:
            self._describe_columns(first)
            self._shape = None if self.columns_unknown else shape
        answer.columns = self._columns
        answer.rows = chain.from_iterable(self._batches(answer, first, chunks))

    def _describe_columns(self, first: PGresult) -> None:
        oids = [first.ftype(index) for index in range(first.nfields)]
        self.columns_unknown = bool(self.types.unknown(oids))
        self._columns = [
            ResultColumn((first.fname(index) or b"").decode(self.codec, "replace"), self.types.name(oid))
            for index, oid in enumerate(oids)
        ]
        self._loader = Transformer(self)
        self._loader.set_pgresult(first)

    def _batches(self, answer: Rows, first: PGresult, chunks: Iterator[PGresult]) -> Iterator[list[Any]]:
        loader = self._loader
        try:
            for chunk in chain((first,), chunks):
                if (affected := chunk.command_tuples) is not None:
                    answer.affected = affected
                loader.set_pgresult(chunk, set_loaders=False)
                rows = self._loaded = loader.load_rows(0, chunk.ntuples, tuple)
                chunk.clear()
                yield rows
                rows.clear()  # Before the next chunk arrives.
        except psycopg.Error as error:
            answer.ended_by(error)
            raise

    def _note(self, notice: PGresult) -> None:
        if self._running is None:
            return
        text = b" ".join(filter(None, map(notice.error_field, _NOTICE_PARTS))).decode(self.codec, "replace")
        is_warning = notice.error_field(DiagnosticField.SEVERITY_NONLOCALIZED) == b"WARNING"
        self._running.note(f"WARNING: {text}" if is_warning else text)

    def rows_of(self, result: PGresult) -> list[Sequence[Any]]:
        """All those of a driver's own query."""
        if not self.pipeline.checked(result).ntuples:
            return []
        loader = Transformer(self)
        loader.set_pgresult(result)
        return self.readable(loader.load_rows(0, result.ntuples, tuple))

    def readable(self, rows: list[Any]) -> list[Sequence[Any]]:
        if not self.holds_any_bytes:
            return rows
        return [tuple(encodings.readable(value, self.codec) for value in row) for row in rows]

    def as_command(self, query: Query | str) -> bytes:
        if isinstance(query, Query):
            query = self.with_literals(query).parts[0]
        return query.encode(self.codec)

    def described(
        self,
        query: Query,
        before: Sequence[bytes],
        fetch: Callable[[str], list[Sequence[Any]]],
        on_begun: Callable[[list[PGresult]], None],
    ) -> Query:
        """Learns the statement's types before it runs, as no question can be asked in the middle of its rows.

        A list then goes as an array, or as JSON where the server expects something else. `{}` would pass for both.
        """
        self._shape = None
        results = self.pipeline.describe(before, *self._bound(query))
        on_begun(list(map(self.pipeline.checked, results[: len(before)])))
        try:
            *_, description = map(self.pipeline.checked, results)
        except psycopg.Error as error:
            self._note_place(error, query)
            raise
        expected = [description.param_type(index) for index in range(description.nparams)]
        self.types.learn([*expected, *map(description.ftype, range(description.nfields))], fetch)
        self._description = description  # Only now, as `fetch` may describe a query too.
        is_json = dict(enumerate(oid not in self.types.arrays for oid in expected))
        sent = [scalar(value) if is_json.get(slot) else value for slot, value in enumerate(query.values)]
        return replace(query, values=sent)

    def with_literals(self, query: Query) -> Query:
        def literal(slot: int) -> str:
            value = query.values[slot]
            quoted = sql.Literal(values.parameter_text(value) if isinstance(value, list | dict) else value)
            text = quoted.as_bytes(self.connection).decode(self.codec)
            return f" ({text})" if text.lstrip().startswith("-") else f" {text} "

        literals = list(map(literal, range(len(query.values))))
        return _WithLiterals(
            (query.text(literals.__getitem__),),
            plain_scan=query.plain_scan,
            own_parts=query.parts,
            literals=[literals[slot] for slot in query.slots],
        )

    def _bound(self, query: Query) -> tuple[bytes, Parameters]:
        if not query.values:
            return query.parts[0].encode(self.codec), ()
        if any(isinstance(value, str) and "\0" in value for value in query.values):
            raise InvalidArgument("PostgreSQL's text cannot hold a NUL character.", "Remove it from the parameter.")
        if len(query.values) > _MAX_PARAMETERS:
            return self._bound(self.with_literals(query))
        parameters = [values.parameter(value) for value in query.values]
        if self.codec != "utf-8":
            parameters = [(text and text.decode().encode(self.codec), oid) for text, oid in parameters]
        return query.text(_marker).encode(self.codec), parameters


def _marker(slot: int) -> str:
    return f" ${slot + 1} "


def needs_literals(query: Query, error: psycopg.Error) -> bool:
    """`:a IS NULL` and `concat(:a, 'x')` give the server no type for a parameter, and SET, DDL and `INTERVAL :a` take
    none. Each fails before anything runs, and works with the value quoted by libpq."""
    return bool(query.values) and error.sqlstate in _UNBINDABLE and not error.diag.context
