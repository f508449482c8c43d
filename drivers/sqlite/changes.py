"""SQLite's part for changes: what it tells of a write, with the recorders that build on that."""

from collections.abc import Callable
from pathlib import Path
from sqlite3 import Connection

from dbmcp.plugin import SqlConnection
from dbmcp.plugin.changes import Recorder, RowStore

from .writes import SQLiteChanges


class RecordedChanges(SQLiteChanges):
    def __init__(
        self,
        connection: SqlConnection,
        run_own: Callable[..., None],
        raw: Connection | None = None,
        file: Path | None = None,
    ) -> None:
        """Undo needs the `raw` connection, which ODBC does not have."""
        super().__init__(connection, run_own)
        self._raw, self._file = raw, file

    def recorder(self) -> Recorder:
        from .recording import SQLiteRecorder

        return SQLiteRecorder(self)

    def row_store(self) -> RowStore | None:
        from .row_store import SQLiteRowStore

        return SQLiteRowStore(self, self._raw, self._file) if self._raw else None
