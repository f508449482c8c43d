"""Surveys large files between calls. That takes as long as a few queries, and makes each later one a third faster."""

import threading
from collections.abc import Sequence
from contextlib import closing, suppress

import duckdb

from .datafile import DataFile

_INTERRUPT_EVERY_SECONDS = 0.01  # One that comes between two queries is lost.


class BackgroundSurvey:
    """Runs on a thread and a cursor of its own, so that no query waits for it."""

    def __init__(self, database: duckdb.DuckDBPyConnection, files: Sequence[DataFile]) -> None:
        self._cursor = database.cursor()
        self._thread = threading.Thread(target=self._survey, args=(files,), name="survey", daemon=True)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def _survey(self, files: Sequence[DataFile]) -> None:
        with closing(self._cursor), suppress(duckdb.InterruptException):
            for file in files:
                file.survey_ahead(self._cursor)

    def stop(self) -> None:
        while self.is_running:
            with suppress(duckdb.ConnectionException):  # It has just ended.
                self._cursor.interrupt()
            self._thread.join(_INTERRUPT_EVERY_SECONDS)
