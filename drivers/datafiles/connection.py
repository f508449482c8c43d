"""A DuckDB database in memory that can reach just the served files, and gets a view of each when a query asks."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import duckdb
import pyarrow  # noqa: F401 - so that a missing one shows at once, with the command that installs it.
import python_calamine  # noqa: F401

from dbmcp.plugin import (
    DbmcpError,
    Details,
    Mode,
    Query,
    Refused,
    Rows,
    ScratchFolder,
    ServerInfo,
    SqlError,
    Table,
    Unavailable,
)

from ..duckdb import dialect
from ..duckdb.opening import Reach, open_database
from ..duckdb.plans import plan_text
from ..duckdb.statements import DuckDBStatements
from .background import BackgroundSurvey
from .entry import Entry
from .folder import Folder
from .sheet import Sheet, without_globs
from .tables import SCHEMA, FileTable, FileTables
from .views import create_view

# A larger file is surveyed only when it must be, as that might outlast the call.
_SURVEYED_UP_TO_BYTES = 500_000_000
_MOST_SURVEYS_STOPPED = 5
_READS_CATALOG = re.compile(
    rb'(?i)"?(show(_tables\w*)?|information_schema|pg_catalog|pg_class|duckdb_\w+|sqlite_(master|schema))\b'
    rb"|describe\s*(tables)?\W*\Z"
)
_FILE_AS_TABLE = re.compile(rb"""(?i)(from|join)\s*(['"])[^'"]*\.(csv|tsv|parquet|(nd)?jsonl?|xls[xmb]?|ods|gz)\2""")
_BY_NAME = "Query a file by the name that list_tables gives it, with no ending and no single quotes."


class FilesConnection(DuckDBStatements):
    """Each has a database of its own, as the files that DuckDB may open are fixed when it starts."""

    measures_plans = True
    rules = dialect.RULES
    limits: Mapping[str, str] = {}  # DuckDB's settings of memory and disk.

    def __init__(self, folder: Folder) -> None:
        self._mode, self._reading = Mode.READONLY, True
        self._folder = folder
        self._spill = ScratchFolder()  # DuckDB's own choice is the working folder.
        self._views: dict[str, tuple[FileTable, Sheet]] = {}  # By name in lower case.
        self._entries: list[Entry] = []
        self._is_cancelled = False
        self._has_every_view = False  # Even of tables that a policy hides, so it lasts for one call.
        self._survey: BackgroundSurvey | None = None
        self._surveys_stopped = 0  # For the sake of a query.
        self.raw = self._open()

    def _open(self) -> duckdb.DuckDBPyConnection:
        paths = [Path(file) for entry in self._entries for file in entry.files]
        reach = Reach(files=tuple({*map(str, paths), *map(without_globs, paths)}))
        settings = {
            **self.limits,
            "temp_directory": self._spill.name,
            "disabled_optimizers": "type_pushdown",  # It turns TRY_CAST on a CSV file's column into a cast that fails.
        }
        return open_database(None, Mode.READONLY, settings, reach, 0)

    def begin(self, *, read_only: bool, timeout_ms: int) -> None:
        """A transaction would change nothing: no statement but a query is run, and the files are as they are."""
        self._is_cancelled = False
        try:
            entries = self._folder.entries()
        except OSError as error:
            raise Unavailable(f"{self._folder.path} cannot be read: {error.strerror}.", "Check the path.") from None
        if entries != self._entries or self._has_every_view:
            self._entries, self._views, self._has_every_view = entries, {}, False
            self._folder.forget_all_but(entries)
            self._stop_survey()
            before, self.raw = self.raw, self._open()
            before.close()

    def commit(self) -> None:
        raise Refused("Files are read-only.")

    def rollback(self) -> None:
        self._end_result()

    def _end_result(self) -> None:
        """One that is still streaming holds its file, and DuckDB takes no Arrow table while any is open."""
        self._relation = None
        self.raw.execute("SELECT 1").fetchall()

    @property
    def _tables(self) -> FileTables:
        return FileTables(self._folder, self._entries, self.raw, self._stop_if_cancelled)

    def _stop_if_cancelled(self) -> None:
        if self._is_cancelled:
            raise duckdb.InterruptException

    @contextmanager
    def execute(self, query: Query, limit: int | None = None) -> Iterator[Rows]:
        sql = query.text(lambda slot: "?")
        if _has_token(sql, _FILE_AS_TABLE):  # DuckDB would read it with its own guesses, unlike its table.
            raise Refused("A file's path cannot stand for a table here.", _BY_NAME)
        if _has_token(sql, _READS_CATALOG):
            self._has_every_view = True
            for table in self._tables.listed():
                with suppress(SqlError):  # A file that cannot be read has no view.
                    self._show(table)
        self._make_way()
        with ExitStack() as stack:
            self._renew_views(sql.lower())
            result = self._started(stack, query, sql.lower(), takes_all=limit is None)
            result.rows = self._watched(result.rows, sql.lower())
            for _, sheet in () if self._has_every_view else self._named(sql.lower()):
                # A text column sorts and compares as text, which gives a wrong answer and no error.
                result.messages += sheet.warnings + sheet.about_columns(partial(_stands_in, sql.lower()))
            yield result

    def _started(self, stack: ExitStack, query: Query, sql: str, *, takes_all: bool) -> Rows:
        """The query is tried until it has the views that it needs, with types that fit the values that it reads."""
        while True:
            self._stop_if_cancelled()
            if takes_all:  # Rows that have been handed on cannot be taken back.
                self._prove_types(sql)
            try:
                result = stack.enter_context(super().execute(query))
                result.rows = chain(list(islice(result.rows, 1)), result.rows)
                return result
            except duckdb.Error as error:
                if not self._mend(error, sql):
                    raise

    def _mend(self, error: duckdb.Error, sql: str) -> bool:
        meaning = super().translate(error)
        if not isinstance(meaning, SqlError) or isinstance(error, duckdb.ParserException):
            return False
        self._end_result()
        if not meaning.missing:
            return self._prove_types(sql)
        kind, name = meaning.missing
        table = self._tables.find(name) if kind == "table" and name.lower() not in self._views else None
        if table:
            self._show(table)
        return table is not None

    def _watched(self, rows: Iterator[Sequence[Any]], sql: str) -> Iterator[Sequence[Any]]:
        try:
            yield from rows
        except duckdb.Error as error:
            if not self._mend(error, sql):
                raise
            message = "Rows further down a file differ from its first rows, and all have now been checked."
            raise SqlError(message, "Run the query again.", without_values=message) from None

    def _prove_types(self, sql: str) -> bool:
        """Surveys the provisional tables that the SQL may name, and says if there were any."""
        named = [table for table, sheet in self._named(sql) if sheet.is_provisional]
        for table in named:
            self._show(table, proved=True)
        return bool(named)

    def _renew_views(self, sql: str) -> None:
        """For the files that have been surveyed since their views were made."""
        for table, sheet in self._named(sql):
            if sheet.is_provisional:
                self._show(table)

    def reset(self, wrote: bool) -> bool:
        provisional = [table for table, sheet in self._views.values() if sheet.is_provisional]
        files = [table.file for table in provisional if table.entry.size <= _SURVEYED_UP_TO_BYTES]
        is_surveying = self._survey and self._survey.is_running
        if not is_surveying and any(file.may_survey_ahead for file in files):
            self._survey = BackgroundSurvey(self.raw, files)
        return super().reset(wrote)

    def _make_way(self) -> None:
        """A survey has all of DuckDB's threads. It begins anew after the call, and in the end is left to finish."""
        if self._survey and self._survey.is_running and self._surveys_stopped < _MOST_SURVEYS_STOPPED:
            self._surveys_stopped += 1
            self._survey.stop()

    def _stop_survey(self) -> None:
        if self._survey:
            self._survey.stop()

    def _named(self, sql: str) -> list[tuple[FileTable, Sheet]]:
        """The views whose names stand in the SQL, which is in lower case."""
        return [view for name, view in self._views.items() if _stands_in(sql, name)]

    def _show(self, table: FileTable, *, proved: bool = False) -> Sheet:
        if proved:
            self._stop_survey()
        sheet = table.loaded(self.raw, proved=proved)
        if self._views.get(table.name.lower(), (None, None))[1] is not sheet:
            create_view(self.raw, table.name, sheet)
            self._views[table.name.lower()] = table, sheet
        return sheet

    def explain(self, query: Query, *, analyze: bool = False) -> str:
        return plan_text(self, query, analyze=analyze)

    def info(self) -> ServerInfo:
        return ServerInfo(duckdb.__version__, os.path.basename(self._folder.path), (SCHEMA,))

    def tables(self) -> list[Table]:
        return self._tables.catalog()

    def details(self, table: Table) -> Details:
        found = self._tables.find(table.name)
        if found is None:
            raise SqlError(f"No file or sheet has the name {table.name}.", "list_tables shows their names.")
        sheet = self._show(found, proved=found.entry.size <= _SURVEYED_UP_TO_BYTES)
        listed = [column._replace(comment=None) for column in table.columns]  # --dbt adds comments.
        if [column._replace(comment=None) for column in sheet.columns()] != listed:  # The catalog is then read again.
            raise SqlError(f"The columns of {table.name} have changed.", "Call again.")
        rows = len(sheet.held) if sheet.held is not None else None
        return Details(
            row_estimate=rows, size_bytes=found.entry.size, read_as=sheet.assumptions(), warnings=sheet.doubts()
        )

    def translate(self, error: Exception) -> DbmcpError | None:
        if isinstance(error, duckdb.PermissionException):
            return Refused("Only the listed tables can be read, and no other file or host.", _BY_NAME)
        if isinstance(error, duckdb.Error) and "Original Line" in str(error):  # It would quote masked columns too.
            return SqlError("A file changed while it was being read.", "Run the query again.")
        return super().translate(error)

    def cancel(self) -> None:
        self._is_cancelled = True
        super().cancel()

    def close(self) -> None:
        self._stop_survey()
        self.raw.close()
        self._spill.cleanup()


def _stands_in(sql: str, name: str) -> bool:
    """The SQL is in lower case."""
    written = name.lower().replace('"', '""')
    return written in sql and bool(re.search(rf"(?<!\w){re.escape(written)}(?!\w)", sql))


def _has_token(sql: str, pattern: re.Pattern[bytes]) -> bool:
    """Whether the pattern matches from the start of a token, and so not within a string or a comment."""
    text = sql.encode()  # The tokenizer counts bytes.
    return bool(pattern.search(text)) and any(pattern.match(text, start) for start, _ in duckdb.tokenize(sql))
