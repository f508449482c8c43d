"""PostgreSQL's part for changes through psycopg, which can also put rows back."""

from psycopg import ConnectionInfo

from dbmcp.plugin import SqlConnection
from dbmcp.plugin.changes import MAX_ROWS, RowStore

from .changes import RecordedChanges


class UndoableChanges(RecordedChanges):
    most_rows = MAX_ROWS

    def __init__(self, connection: SqlConnection, info: ConnectionInfo) -> None:
        super().__init__(connection)
        self._info = info

    def row_store(self) -> RowStore:
        from .row_store import PostgreSQLRowStore

        return PostgreSQLRowStore(self, self._info)
