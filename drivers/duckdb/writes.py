"""What DuckDB can tell of a write, inside the write's own transaction."""

from dbmcp.plugin import SqlConnection
from dbmcp.plugin.writes import Capture, RowWrite

from ..returning import DeletedRows


class DuckDBWrites(SqlConnection):
    def capture(self, write: RowWrite, limit: int) -> Capture | None:
        """With RETURNING, an UPDATE becomes a delete and an insert, which a foreign key may forbid.

        So its rows are read beforehand, from the snapshot that the write itself sees.
        """
        return DeletedRows(write, self.rules, limit) if DeletedRows.is_needed_for(write) else None
