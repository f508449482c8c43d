"""One version of one file, and as much as has been read of it."""

import logging
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection

from dbmcp.plugin import DbmcpError

from . import delimited, parquet, records, workbook
from .choices import Choices
from .entry import Entry
from .formats import DELIMITED, PACKED, RECORDS, WORKBOOKS
from .sheet import Field, Sheet, Unreadable
from .spellings import rules_out_twins
from .survey import IrregularRow, surveyed

_READERS = dict.fromkeys(DELIMITED, delimited) | dict.fromkeys(RECORDS, records) | dict.fromkeys(WORKBOOKS, workbook)
_STOPS = (DbmcpError, duckdb.InterruptException, duckdb.OutOfMemoryException, ImportError, MemoryError)

log = logging.getLogger(__name__)


class DataFile:
    """Connections share it. What a call has read stays, so one that timed out is not begun again by the next."""

    def __init__(self, entry: Entry, choices: Choices, *, lists_every_column: bool) -> None:
        self._lists_every_column = lists_every_column
        self._entry, self._choices = entry, choices
        self._path = Path(entry.path)
        self._reader = _READERS.get(entry.suffix.removesuffix(PACKED))
        self._lock = threading.Lock()
        self._sheets: list[Sheet] = []
        self.may_survey_ahead = True  # It is not under way, and has not been tried to its end.
        self.revisions = 0  # How often later rows have changed what a listing said.

    def outline(self, database: DuckDBPyConnection) -> list[Sheet]:
        """Its sheets with all their columns, whose types may be those of the first rows."""
        if not self._sheets:
            with self._lock:
                self._sheets = self._sheets or self._attempt(lambda: self._glance(database))
        return self._sheets

    def loaded(self, database: DuckDBPyConnection, *, proved: bool = False) -> list[Sheet]:
        """Its sheets, ready for queries. With `proved`, none is provisional."""
        with self._lock:
            if not self._sheets or not all(sheet.is_loaded for sheet in self._sheets):
                self._keep(self._attempt(lambda: self._load(database)))
            for place, sheet in enumerate(self._sheets):
                if sheet.is_provisional and (proved or not _can_wait(sheet)):
                    done = self._attempt(partial(self._proved, database, sheet))
                    self._keep([*self._sheets[:place], replace(done[0], name=sheet.name), *self._sheets[place + 1 :]])
            return self._sheets

    def survey_ahead(self, database: DuckDBPyConnection) -> None:
        """Queries go on meanwhile. If it fails, the first that needs the survey makes it again, and learns why."""
        if not self.may_survey_ahead:
            return
        self.may_survey_ahead, sheets = False, self._sheets
        try:
            proved = [surveyed(database, sheet) if sheet.is_provisional else sheet for sheet in sheets]
        except duckdb.InterruptException:
            self.may_survey_ahead = True
            raise
        except Exception:
            log.debug("%s cannot be surveyed ahead.", self._path.name, exc_info=True)
            return
        with self._lock:
            if self._sheets is sheets:
                self._keep(proved)

    def _keep(self, sheets: list[Sheet]) -> None:
        before, after = ([(sheet.name, sheet.columns()) for sheet in each] for each in (self._sheets, sheets))
        self._sheets = sheets
        self.revisions += bool(before) and before != after

    def _glance(self, database: DuckDBPyConnection) -> list[Sheet]:
        if self._reader is records and self._lists_every_column:  # Any record may add one.
            return self._load(database)
        return self._reader.glance(self._path, self._choices) if self._reader else self._load(database)

    def _load(self, database: DuckDBPyConnection) -> list[Sheet]:
        if not self._reader:
            return parquet.load(database, self._entry)
        sheets: list[Sheet] = self._reader.load(self._path, self._choices)
        return [replace(sheet, is_provisional=not sheet.problem) for sheet in sheets]

    def _proved(self, database: DuckDBPyConnection, sheet: Sheet) -> list[Sheet]:
        try:
            return [surveyed(database, sheet)]
        except (duckdb.InvalidInputException, IrregularRow):
            if sheet.held is not None:
                raise
            # DuckDB's strict reader stops even at mixed line ends. Python's reads on, or names the row at fault.
            return [surveyed(database, delimited.hold(self._path, self._choices))]

    def _attempt(self, read: Callable[[], list[Sheet]]) -> list[Sheet]:
        """A file that cannot be read is a table that says why."""
        try:
            sheets = read()
        except Unreadable as error:
            problem = error
        except _STOPS:
            raise
        except OSError as error:
            problem = Unreadable(f"{self._path.name} cannot be read: {error.strerror}.", "Check its permissions.")
        except Exception as error:
            log.debug("%s cannot be read.", self._path.name, exc_info=True)
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else type(error).__name__
            problem = Unreadable(f"{self._path.name} cannot be read: {cause}.")
        else:
            form = {"format": self._entry.suffix[1:]}
            return [replace(sheet, read_as=form | sheet.read_as) for sheet in sheets]
        return [Sheet(problem=problem)]


def _can_wait(sheet: Sheet) -> bool:
    """Whether the first rows of a large file gave every column a reading, so that its survey may never be needed."""
    return sheet.held is None and all(map(_is_settled, sheet.fields))


def _is_settled(field: Field) -> bool:
    has_one_reading = bool(field.cells.present) and len(field.cells.candidates) < 2
    return has_one_reading and rules_out_twins("", field) is not None
