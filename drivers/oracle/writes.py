"""What Oracle can tell of a write, inside the write's own transaction."""

from dbmcp.plugin import SqlConnection
from dbmcp.plugin.changes import Changes


class OracleChanges(Changes):
    def __init__(self, connection: SqlConnection) -> None:
        self._connection = connection

    def check_deferred(self) -> None:
        self._connection.fetch("SET CONSTRAINTS ALL IMMEDIATE")
