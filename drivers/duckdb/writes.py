"""What DuckDB can tell of a write, inside the write's own transaction."""

from dbmcp.plugin import Table
from dbmcp.plugin.changes import Changes


class DuckDBChanges(Changes):
    def returns_deleted_rows(self, table: Table) -> bool:
        """An UPDATE is never given one: it would become a delete and an insert, which a foreign key may forbid."""
        return table.type == "table"
