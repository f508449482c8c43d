"""MySQL's part for changes on PyMySQL: what it tells of a write, with the recorder that builds on that."""

from collections.abc import Sequence
from typing import Any

from dbmcp.plugin.changes import RowStore

from .recordable import RecordableConnection
from .writes import MySQLChanges


class RecordedChanges(MySQLChanges):
    connection: RecordableConnection

    def __init__(self, connection: RecordableConnection) -> None:
        super().__init__(connection, is_mariadb=connection.is_mariadb)

    def _roll_back_with_warnings(self) -> list[Sequence[Any]]:
        return self.connection.roll_back_with_warnings()

    def row_store(self) -> RowStore:
        from .recording import MySQLRecorder

        return MySQLRecorder(self, self.connection, self.connection.host)
