"""All that one statement gives through ODBC: result sets, row counts and messages, in the order in which they come."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyodbc

from dbmcp.plugin import ResultColumn, Rows

from . import odbc_handles

# SQLSTATEs with which a driver speaks of its own buffers and settings.
_DRIVERS_OWN = ("01004", "01S02")
_NO_SUCH_CALL = "IM001"
# The layers that passed a message on. What follows SQL Server's name is the message, even if it begins with a bracket.
_LAYERS = re.compile(r"\A(?:(?:\[[^\]]*\])*?\[SQL Server\]|(?:\[[^\]]*\] ?)*)")


class Results:
    """Walks a cursor that has just been executed. `first` holds the first result set, and leads to the others."""

    def __init__(
        self,
        cursor: pyodbc.Cursor,
        columns: Callable[[pyodbc.Cursor], list[ResultColumn]],
        values: Callable[[pyodbc.Cursor, Sequence[ResultColumn]], Iterator[Sequence[Any]]],
        *,
        skips_rows: bool,
    ) -> None:
        """Without `skips_rows`, the walk ends at a result set that is left unread, as skipping it may fetch it all."""
        self._cursor, self._columns, self._values = cursor, columns, values
        self._is_unread = False  # Whether the cursor stands on a result set that has been handed out.
        self._count: int | None = None
        self.first = Rows([], iter(()))
        if cursor.rowcount == 0 and not cursor.messages:  # pyodbc reads none after a write that met no rows.
            cursor.messages.extend(odbc_handles.messages(cursor))
        self._take_messages()
        self._has_rows = self._pass_counts()
        if self._has_rows:
            self.first.columns, self.first.rows = self._result_set()
            self.first.more = self._more(skips_rows)
        else:
            self.first.affected = self._count

    def _take_messages(self) -> None:
        for state, text in self._cursor.messages:
            if not state.lstrip("[").startswith(_DRIVERS_OWN):
                decoded = text if isinstance(text, str) else text.decode("utf-16-le", "replace")
                if message := _LAYERS.sub("", decoded).rstrip():
                    self.first.note(message)
        self._cursor.messages.clear()

    def _pass_counts(self) -> bool:
        """Moves to a result set; False if there is none. A trigger's or a procedure's counts can come before it."""
        while not self._cursor.description:
            if self._cursor.rowcount >= 0:
                self._count = self._cursor.rowcount
            if not self._step():
                return False
        return True

    def _step(self) -> bool:
        self._take_messages()
        try:
            found: bool = self._cursor.nextset()
        except pyodbc.Error as error:
            if error.args[0] == _NO_SUCH_CALL:
                return False
            self.first.ended_by(error)
            raise
        self._take_messages()
        return found

    def _leave_result_set(self, fetched: int) -> None:
        """Raises if the statement fails after these rows."""
        self._is_unread, self._count = False, None
        self._has_rows = self._step() and self._pass_counts()
        if self._count is not None:  # The rows were a trigger's, and the write's own count comes last.
            self.first.affected = self._count
        elif self.first.affected is None:
            self.first.affected = fetched

    def _result_set(self) -> tuple[list[ResultColumn], Iterator[Sequence[Any]]]:
        columns = self._columns(self._cursor)
        self._is_unread = True

        def rows() -> Iterator[Sequence[Any]]:
            fetched, messages = 0, self._cursor.messages
            for fetched, row in enumerate(self._values(self._cursor, columns), 1):  # noqa: B007
                if messages:
                    self._take_messages()
                yield row
            self._leave_result_set(fetched)

        return columns, rows()

    def _more(self, skips_rows: bool) -> Iterator[Rows]:
        while True:
            if self._is_unread and skips_rows:
                self._leave_result_set(0)
            if self._is_unread or not self._has_rows:
                return
            yield Rows(*self._result_set())
