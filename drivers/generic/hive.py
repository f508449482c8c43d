"""Spark's Thrift server and Hive, through PyHive."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

from sqlalchemy import Engine, event
from TCLIService.ttypes import TCancelOperationReq, TOperationState
from thrift.transport.TTransport import TTransportException

from dbmcp.plugin import Column, ConnectionLost, DbmcpError, Query, ResultColumn, Rows, ServerInfo, SqlError, Table

from .connection import GenericConnection
from .internals import operation_of

_OWNER = "dbmcp_connection"
_UNDER_WAY = (TOperationState.INITIALIZED_STATE, TOperationState.PENDING_STATE, TOperationState.RUNNING_STATE)
_JAVA_CLASSES = re.compile(r"(?:\w+\.)+\w+(?:Exception|Error): |Error running query: (?:\[[\w.]+\] )?")
_MISSING = re.compile(r"\[(?P<kind>TABLE_OR_VIEW_NOT_FOUND|UNRESOLVED_COLUMN)[\w.]*\] [^`]*(?P<name>(?:`[^`]*`\.?)+)")
_SUGGESTIONS = re.compile(r" Did you mean .*", re.DOTALL)


class HiveConnection(GenericConnection):
    """PyHive can cancel only a statement that it sent without waiting, and misreads Spark's lists of tables."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._operation: Any = None
        self.connection.info[_OWNER] = self
        if not event.contains(engine, "do_execute", _execute):
            event.listen(engine, "do_execute", _execute)
            event.listen(engine, "do_execute_no_params", _execute_without_parameters)

    def send(self, cursor: Any, sql: str, parameters: Any) -> None:
        """Runs a statement to its end, or until it is cancelled."""
        cursor.execute(sql, parameters, async_=True)
        self._operation = operation_of(cursor)
        try:
            # The server holds each answer back for some seconds, or until the statement ends.
            while (status := cursor.poll(get_progress_update=False)).operationState in _UNDER_WAY:
                if self.is_cancelled:
                    cursor.cancel()
        finally:
            self._operation = None
        self.check_cancelled()
        if status.operationState != TOperationState.FINISHED_STATE:
            raise _statement_error(status.errorMessage or "The server ended the statement.")

    def cancel(self) -> None:
        """Thrift's client serves one thread, so the request goes over a connection of its own."""
        self.is_cancelled = True
        operation, self._operation = self._operation, None
        if operation:
            with self.connection.engine.connect() as other:
                raw: Any = other.connection.dbapi_connection
                raw.client.CancelOperation(TCancelOperationReq(operation))

    @contextmanager
    def execute(self, query: Query, limit: int | None = None) -> Iterator[Rows]:
        with super().execute(query, limit) as result:
            result.columns = [ResultColumn(name, kind.removesuffix("_type")) for name, kind in result.columns]
            yield result

    def _bound(self, query: Query) -> tuple[str, Any]:
        sql, values = super()._bound(query)
        return sql, values and {name: _parameter(value) for name, value in values.items()}

    def info(self) -> ServerInfo:
        schema = self.fetch("SELECT current_database()")[0][0]
        return ServerInfo(super().info().version, schema, [schema])

    def tables(self) -> list[Table]:
        found = []
        for schema, *_ in self.fetch("SHOW SCHEMAS"):
            views = self._names("VIEWS", schema)
            for name in self._names("TABLES", schema):
                table = Table(schema, name, "view" if name in views else "table")
                table.columns = self._columns(table)
                found.append(table)
        return found

    def _names(self, kind: str, schema: str) -> list[str]:
        """Hive gives the name alone. Spark gives the schema, the name, and whether it is temporary."""
        rows = self.fetch(f"SHOW {kind} IN {self.rules.quote(schema)}")
        return [row[0] if len(row) == 1 else row[1] for row in rows if len(row) == 1 or not row[2]]

    def _columns(self, table: Table) -> list[Column]:
        try:
            rows = self.fetch(f"DESCRIBE {'.'.join(map(self.rules.quote, table.key))}")
        except SqlError:  # It has been dropped, or the login may not read it.
            return []
        columns = []
        for name, kind, comment in rows:
            if not name.strip() or name.startswith("# "):  # The partition columns are listed again from here.
                break
            columns.append(Column(name.strip(), kind.strip(), True, comment=(comment or "").strip() or None))
        return columns

    def translate(self, error: Exception) -> DbmcpError | None:
        cause = getattr(error, "orig", error)
        if isinstance(cause, TTransportException):
            return ConnectionLost(str(cause))
        response = cause.args[0] if cause.args else None
        if message := getattr(getattr(response, "status", None), "errorMessage", None):
            return _statement_error(message)
        return super().translate(error)


def _execute(cursor: Any, sql: str, parameters: Any, context: Any) -> bool:
    """Takes the place of the dialect's own way to execute, which it says with True."""
    context.root_connection.info[_OWNER].send(cursor, sql, parameters or None)
    return True


def _execute_without_parameters(cursor: Any, sql: str, context: Any) -> bool:
    return _execute(cursor, sql, None, context)


class _Literal(float):
    """A number that PyHive writes into the statement as the given text. It takes no Decimal."""

    text: str

    def __str__(self) -> str:
        return self.text


def _parameter(value: Any) -> Any:
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return value
    literal = _Literal()
    literal.text = f"({value})"  # After a minus sign, a bare negative number would begin a comment.
    return literal


def _statement_error(text: str) -> SqlError:
    """Without the stack trace, and without the names that Spark suggests, as it knows nothing of hidden ones."""
    message = _JAVA_CLASSES.sub("", text.partition("\n\tat ")[0])
    error = SqlError(_SUGGESTIONS.sub("", message).partition(";\n")[0].strip())
    if found := _MISSING.search(text):
        name = found["name"].replace("`", "").rstrip(".")
        error.missing = ("column" if found["kind"] == "UNRESOLVED_COLUMN" else "table", name)
    return error
