"""What standard SQL can tell of a write, inside the write's own transaction."""

from sqlalchemy.exc import DBAPIError, IntegrityError

from dbmcp.plugin import SqlConnection, SqlError
from dbmcp.plugin.changes import Changes


class GenericChanges(Changes):
    def __init__(self, connection: SqlConnection) -> None:
        self._connection = connection

    def check_deferred(self) -> None:
        """An engine that defers no constraint may not know the statement."""
        try:
            self._connection.fetch("SET CONSTRAINTS ALL IMMEDIATE")
        except IntegrityError:
            raise
        except DBAPIError as error:
            if not isinstance(self._connection.translate(error), SqlError):
                raise
