"""Statements on a dialect's DB-API cursor, with no help from the engine beyond what that interface promises."""

import re
import socket
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import chain
from typing import TYPE_CHECKING, Any

import sqlalchemy
from sqlalchemy import Engine, event
from sqlalchemy.exc import DBAPIError, SQLAlchemyError, StatementError

from dbmcp.plugin import (
    ConnectionLost,
    DbmcpError,
    Details,
    Query,
    ResultColumn,
    Rows,
    ServerInfo,
    SqlConnection,
    SqlError,
    Table,
    Timeout,
    as_written,
)
from dbmcp.plugin.objects import ObjectReader

from ..dbapi import batches, first_rows, scalar, shut_down
from . import catalog
from .reflection import reflect_details
from .rules import rules_for

if TYPE_CHECKING:
    from dbmcp.plugin.changes import Changes

_MARKERS = {
    "qmark": "?",
    "format": "%s",
    "numeric": ":{}",
    "numeric_dollar": "${}",
    "named": ":p{}",
    "pyformat": "%(p{})s",
}
_QUERY = re.compile(r"[\s(]*(select|with|values|table)\b", re.IGNORECASE)
_NAME = r"""['"`]?([^\s'"`]+)['"`]?"""
_MISSING = re.compile(
    rf"(table|relation|column) {_NAME} (?:does not exist|doesn't exist|not found|cannot be resolved)"
    rf"|(?:no such|unknown) (table|column):? {_NAME}",
    re.IGNORECASE,
)


class GenericConnection(SqlConnection):
    """A connection through SQLAlchemy, which runs the user's text as it is on the client library's cursor."""

    def __init__(self, engine: Engine) -> None:
        try:
            self.connection = engine.connect()
        except DBAPIError as error:
            raise error.orig or error from None
        self._dialect = engine.dialect
        self._database = engine.url.database or ""
        self.raw: Any = self.connection.connection.dbapi_connection
        self._cursor: Any = None
        self._description: Sequence[Any] = ()
        self._row_count = -1
        self._reading = self.is_cancelled = False
        event.listen(self.connection, "before_cursor_execute", self._before_execute)
        event.listen(self.connection, "after_cursor_execute", self._after_execute)
        quote = self._dialect.identifier_preparer.initial_quote
        self.rules = rules_for(self._dialect.name, quote, transactional=self._has_transactions())

    def _has_transactions(self) -> bool:
        """Every dialect has a rollback, and many do nothing in it. Only an isolation level counts as evidence."""
        with suppress(NotImplementedError, AttributeError):
            if self._dialect.detect_autocommit_setting(self.raw):
                return False
        return self.connection.default_isolation_level not in (None, "AUTOCOMMIT")

    def _before_execute(self, _: Any, cursor: Any, *rest: Any) -> None:
        self.check_cancelled()
        self._cursor = cursor

    def _after_execute(self, _: Any, cursor: Any, *rest: Any) -> None:
        self.check_cancelled()
        self._description, self._row_count = cursor.description or (), getattr(cursor, "rowcount", -1)

    def check_cancelled(self) -> None:
        """A cancelled cursor may just end, which must not pass for the whole result."""
        if self.is_cancelled:
            raise Timeout("The statement was stopped.")

    def begin(self, *, read_only: bool, timeout_ms: int) -> None:
        self._reading, self.is_cancelled = read_only, False
        if not read_only:
            self._dialect.do_ping(self.raw)
        self.connection.begin()

    def commit(self) -> None:
        self.connection.commit()

    def rollback(self) -> None:
        self.connection.rollback()

    @contextmanager
    def execute(self, query: Query, limit: int | None = None) -> Iterator[Rows]:
        sql, values = self._bound(query)
        # A server-side cursor, where the dialect has one, takes nothing but a query.
        options = {"stream_results": self._reading and bool(_QUERY.match(sql)), "no_parameters": not values}
        with closing(self.connection.exec_driver_sql(sql, values, execution_options=options)) as result:
            # For a statement with no rows, some libraries give an empty description in place of none.
            description = self._description if result.returns_rows else ()

            def fetch(count: int) -> Sequence[Any]:
                batch = result.fetchmany(count) if description else ()
                self.check_cancelled()
                return batch

            rows = batches(fetch)
            first = first_rows(rows, limit)
            columns = [
                ResultColumn(str(column[0]), _type_name(column, [row[place] for row in first]))
                for place, column in enumerate(description)
            ]
            yield Rows(columns, chain(first, rows), self._affected())

    def _affected(self) -> int | None:
        """A library that cannot count gives -1, or else always 0, which its dialect then declares."""
        lowest = 0 if self._dialect.supports_sane_rowcount else 1
        if isinstance(self._row_count, int) and self._row_count >= lowest:
            return self._row_count
        return None

    def _bound(self, query: Query) -> tuple[str, Any]:
        style = self._dialect.paramstyle
        marker = _MARKERS[style]
        sql = query.text(lambda slot: marker.format(slot + 1), double_percent="%" in marker and bool(query.values))
        values = [scalar(value) for value in (query.values if "{}" in marker else query.positional_values())]
        if not sqlalchemy.Numeric().dialect_impl(self._dialect).bind_processor(self._dialect):  # It takes decimals.
            values = [as_written(value) for value in values]
        if style in ("named", "pyformat"):
            return sql, {f"p{slot}": value for slot, value in enumerate(values, 1)} or None
        return sql, tuple(values) or None

    def changes(self) -> "Changes":
        from .writes import GenericChanges

        return GenericChanges(self)

    def explain(self, query: Query, *, analyze: bool = False) -> str:
        return "\n".join(" | ".join(map(str, row)) for row in self.fetch(query.prefixed("EXPLAIN ")))

    def info(self) -> ServerInfo:
        version = ".".join(map(str, self._dialect.server_version_info or ())) or "unknown"
        schema = catalog.stored(self._dialect, self._dialect.default_schema_name)
        # Trino's and Snowflake's URLs end in database/schema.
        database = re.sub(rf"(?i)/{re.escape(schema)}\Z", "", self._database)
        return ServerInfo(version, database, [schema])

    def tables(self) -> list[Table]:
        return catalog.tables(self.connection, self.rules)

    def details(self, table: Table) -> Details:
        inspector = sqlalchemy.inspect(self.connection)
        schema, name = (catalog.reflected(self._dialect, part) for part in table.key)
        details = reflect_details(inspector, schema or None, name, table.type)
        details.defaults, details.generated = catalog.defaults(inspector, schema or None, name)
        return details

    def object_reader(self) -> ObjectReader:
        from .objects import GenericObjects

        return GenericObjects(self.connection, self.rules)

    def translate(self, error: Exception) -> DbmcpError | None:
        cause = error.orig if isinstance(error, StatementError) and error.orig else error
        if isinstance(cause, DbmcpError):
            return cause
        if not self._is_from_library(error, cause):
            return None
        message = str(getattr(cause, "message", None) or cause).strip()
        if self._is_lost(cause):
            return ConnectionLost(message)
        return _sql_error(message)

    def _is_from_library(self, error: Exception, cause: BaseException) -> bool:
        library = self._dialect.loaded_dbapi
        # Not all the errors of a library descend from its Error.
        is_own = type(cause).__module__.partition(".")[0] == library.__name__.partition(".")[0]
        return is_own or isinstance(error, DBAPIError) or isinstance(cause, library.Error | SQLAlchemyError | OSError)

    def _is_lost(self, cause: BaseException) -> bool:
        if self.connection.invalidated or isinstance(cause.__context__ or cause, OSError):
            return True
        library = self._dialect.loaded_dbapi
        return isinstance(cause, library.Error) and self._dialect.is_disconnect(cause, self.raw, None)

    def cancel(self) -> None:
        """DB-API has no cancel, so this tries the names that libraries give theirs."""
        self.is_cancelled = True
        for owner, name in ((self._cursor, "cancel"), (self.raw, "cancel"), (self.raw, "interrupt")):
            if stop := getattr(owner, name, None):
                stop()
                return

    def abort(self) -> None:
        """Ends the library's socket where that can be found, so that the next call need not wait for this one."""
        if fileno := getattr(self.raw, "fileno", None):
            shut_down(fileno())
        for value in list(getattr(self.raw, "__dict__", {}).values()):
            if isinstance(value, socket.socket):
                shut_down(value.fileno())

    def close(self) -> None:
        self.connection.close()


def _type_name(column: Any, values: Sequence[Any]) -> str:
    """The engine's name for the type where the library passes it on, or else that of the first value's class."""
    code = column[1]
    for name in (code, getattr(column, "type_display", None), getattr(code, "name", None)):
        if isinstance(name, str) and name:
            return name.lower()
    return next((type(value).__name__.lower() for value in values if value is not None), "unknown")


def _sql_error(message: str) -> SqlError:
    found = _MISSING.search(message)
    if not found:
        return SqlError(message)
    is_column = (found[1] or found[3]).lower() == "column"
    name = found[2] or found[4]
    return SqlError(message, missing=("column" if is_column else "table", name))
