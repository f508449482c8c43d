"""MySQL's part for changes on PyMySQL: what it tells of a write, with the recorder that builds on that."""

from dbmcp.plugin.changes import RowStore

from .recordable import RecordableConnection
from .writes import MySQLChanges


class RecordedChanges(MySQLChanges):
    connection: RecordableConnection

    def row_store(self) -> RowStore:
        from .recording import MySQLRecorder

        return MySQLRecorder(self, self.connection, self.connection.host)
