"""Runs statements through DuckDB's own package, and reads its errors."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from itertools import pairwise
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection, DuckDBPyRelation, StatementType

from dbmcp.plugin import (
    ConnectionLost,
    DbmcpError,
    Mode,
    Query,
    Refused,
    ResultColumn,
    Rows,
    SqlConnection,
    SqlError,
    Timeout,
    as_written,
)

from ..dbapi import batches, conflict, exact, scalar, stopped_by_lock
from . import catalog, dialect
from .values import converted, plan_for, projection

_READS = (StatementType.SELECT, StatementType.EXPLAIN)
_MAY_RETURN_ROWS = (*_READS, StatementType.CALL, StatementType.EXECUTE, StatementType.PRAGMA)
# The kinds of which only some statements are reads. A PIVOT is a MULTI: a temporary type for its values, and the query.
_READ_STARTS = {
    StatementType.MULTI: re.compile(r"(?i)\(|pivot|select|from|with|explain|desc|summarize"),
    StatementType.PRAGMA: re.compile(rf'(?i)pragma\s+"?({dialect.RULES.report_pragmas})\b'),
}
_MAX_DIGITS = 38
_FILE_WRITES = (StatementType.COPY, StatementType.COPY_DATABASE, StatementType.EXPORT, StatementType.ATTACH)
_FILE_VERB = re.compile(rb"(?i)(copy|export|attach)\b")


class DuckDBStatements(SqlConnection):
    """A subclass opens `raw`, and says when only queries may run."""

    read_only_enforced_by = ("guard", "engine")
    raw: DuckDBPyConnection
    _mode: Mode
    _reading: bool
    _relation: DuckDBPyRelation | None = None

    @contextmanager
    def execute(self, query: Query, limit: int | None = None) -> Iterator[Rows]:
        """A query is streamed, and the statement after it, the rollback at the latest, ends it."""
        sql = query.text(lambda slot: f"${slot + 1}")
        values = [_parameter(value) for value in query.values]
        if self._returns_rows(sql):
            yield self._rows_of(sql, values, is_write=False)
        elif _has_returning(sql):
            yield self._rows_of(sql, values, is_write=True)
        else:
            row = self.raw.execute(sql, values).fetchone()
            yield Rows((), iter(()), row[0] if row and type(row[0]) is int else None)

    def _returns_rows(self, sql: str) -> bool:
        kinds = [each.type for each in self.raw.extract_statements(sql)]
        if self._mode is not Mode.FULL and self._writes_files(sql, kinds):
            raise stopped_by_lock("only full mode writes to other files.")
        if _is_plain_read(sql, kinds):
            return True
        if self._reading and (len(kinds) != 1 or kinds[0] not in _READS):
            raise stopped_by_lock("only a query runs in a read-only transaction.")
        return bool(kinds) and kinds[-1] in _MAY_RETURN_ROWS

    def _writes_files(self, sql: str, kinds: Sequence[StatementType]) -> bool:
        """DuckDB may write wherever it may read, even in a read-only transaction, and EXPLAIN ANALYZE runs anything."""
        if StatementType.EXPLAIN not in kinds:
            return any(kind in _FILE_WRITES for kind in kinds)
        text = sql.encode()  # The tokenizer counts bytes.
        return any(
            _FILE_VERB.match(text, start) and self._is_file_write(text[start:]) for start, _ in duckdb.tokenize(sql)
        )

    def _is_file_write(self, text: bytes) -> bool:
        """False where it begins with a column's name."""
        try:
            return self.raw.extract_statements(text.decode())[0].type in _FILE_WRITES
        except duckdb.ParserException:
            return False

    def _rows_of(self, sql: str, values: Sequence[Any], *, is_write: bool) -> Rows:
        """A relation only binds a query, and runs anything else. It does not stream, so its rows come by its SQL."""
        relation = self.raw.sql(sql, params=values or None)
        if relation is None:
            return Rows((), iter(()))
        kinds, text = relation.types, relation.sql_query()
        columns = [
            ResultColumn(name, catalog.type_name(str(kind))) for name, kind in zip(relation.columns, kinds, strict=True)
        ]
        plans = [plan_for(kind) for kind in kinds]
        affected = len(relation) if is_write else None
        casts = projection(plans)
        is_still_to_bind = values and self.raw.extract_statements(text)[0].named_parameters
        self.raw.execute(f"SELECT {casts} FROM (\n{text}\n)" if casts else text, values if is_still_to_bind else ())
        self._relation = relation  # The rows of a statement that has run last as long as this does.
        return Rows(columns, converted(batches(self.raw.fetchmany), plans), affected)

    def translate(self, error: Exception) -> DbmcpError | None:
        if not isinstance(error, duckdb.Error):
            return None
        message = dialect.without_suggestions(str(error).rpartition("pending query result\nError: ")[2])
        if isinstance(error, duckdb.InterruptException) or message.startswith("INTERRUPT"):
            return Timeout("The statement was stopped.")
        if isinstance(error, duckdb.FatalException | duckdb.ConnectionException):
            return ConnectionLost(message)
        if isinstance(error, duckdb.PermissionException) and self._mode is not Mode.FULL:
            return Refused(
                f"Files, other hosts and extensions need full mode, and the mode is {self._mode}.",
                "--data-dirs opens folders to reads, and --mode full opens all. A table's name takes no single quotes.",
            )
        if dialect.is_shut_out(message) and self._mode is Mode.FULL:
            return Refused(
                f"This connection is kept from other files, and from the settings that name one. {message}",
                "To allow that, the person starts dbmcp with --mode full.",
            )
        if dialect.is_stopped_by_lock(message):
            return stopped_by_lock(message)
        if dialect.is_pivot_with_parameters(message):
            return SqlError(
                "A PIVOT that finds its columns in the data takes no parameters.",
                "List the values, as in PIVOT sales ON year IN (2023, 2024) USING sum(total).",
            )
        if dialect.is_conflict(message):
            return conflict(message)
        if isinstance(error, duckdb.CatalogException | duckdb.BinderException | duckdb.ParserException):
            return dialect.error_before_rows(message)
        return dialect.error_in_rows(message)

    def cancel(self) -> None:
        self.raw.interrupt()


def _without_comments_before(sql: str) -> str:
    start = next((start for start, _ in duckdb.tokenize(sql)), 0)
    return sql.encode()[start:].decode()  # The tokenizer counts bytes.


def _is_plain_read(sql: str, kinds: Sequence[StatementType]) -> bool:
    """Whether it is one statement, and starts as the reads of its kind do."""
    if len(kinds) != 1:
        return False
    start = _READ_STARTS.get(kinds[0])
    return bool(start and start.match(_without_comments_before(sql)))


def _has_returning(sql: str) -> bool:
    if "returning" not in sql.lower():
        return False
    text = sql.encode().lower()  # The tokenizer counts bytes.
    starts = [start for start, _ in duckdb.tokenize(sql)]
    return any(
        re.match(rb"returning(?![\w$\x80-\xff])", text[start : start + 10])
        and text[before:start].strip() not in (b"as", b".")
        for before, start in pairwise(starts)
    )


def _parameter(value: Any) -> Any:
    value = as_written(value)
    if isinstance(value, int) and not -(2**127) <= value < 2**127:
        return str(value)  # The library would round it to a double.
    if isinstance(value, list):
        return [item if isinstance(item, dict) else _parameter(item) for item in value]
    # A number whose digits a double would lose comes as a subclass of float, which `exact` reads.
    is_exact = isinstance(value, Decimal | float) and type(value) is not float
    return _decimal(exact(value)) if is_exact else scalar(value)


def _decimal(value: Decimal) -> Decimal | float | str:
    """Past DECIMAL's 38 digits, a number goes as a double if that keeps it, and otherwise as its text."""
    plain = format(value, "f")
    if len(plain.lstrip("-0").replace(".", "")) <= _MAX_DIGITS:
        return Decimal(plain)
    return float(value) if Decimal(repr(float(value))) == value else plain
