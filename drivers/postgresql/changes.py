"""PostgreSQL's part for changes: what it tells of a write, with the recorder that builds on that."""

from dbmcp.plugin.changes import SHOWN_ROWS, Recorder

from .writes import PostgreSQLChanges


class RecordedChanges(PostgreSQLChanges):
    most_rows = SHOWN_ROWS  # Whose changed columns a dry run counts. ODBC would hold them all at once.

    def recorder(self) -> Recorder:
        from .recording import PostgreSQLRecorder

        return PostgreSQLRecorder(self, most_rows=self.most_rows)
