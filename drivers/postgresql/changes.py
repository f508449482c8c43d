"""PostgreSQL's part for changes: what it tells of a write, with the recorders that build on that."""

from typing import TYPE_CHECKING

from dbmcp.plugin import SqlConnection
from dbmcp.plugin.changes import MAX_ROWS, SHOWN_ROWS, Recorder, RowStore

from .writes import PostgreSQLChanges

if TYPE_CHECKING:
    from psycopg import ConnectionInfo


class RecordedChanges(PostgreSQLChanges):
    def __init__(self, connection: SqlConnection, info: "ConnectionInfo | None" = None) -> None:
        """`info` is psycopg's, which undo needs."""
        super().__init__(connection)
        self._info = info

    def recorder(self) -> Recorder:
        from .recording import PostgreSQLRecorder

        most_rows = MAX_ROWS if self._info else SHOWN_ROWS  # ODBC would hold them all at once.
        return PostgreSQLRecorder(self, most_rows=most_rows)

    def row_store(self) -> RowStore | None:
        if not self._info:
            return None
        from .row_store import PostgreSQLRowStore

        return PostgreSQLRowStore(self, self._info)
