"""export_query: all the rows of a read, into a new file."""

import textwrap
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from typing import TypeVar

from dbmcp.checks.checking import Checking, with_checks
from dbmcp.errors import InvalidArgument
from dbmcp.gate.answers import with_messages
from dbmcp.gate.arguments import PARAMS, SQL, Argument, Texts
from dbmcp.gate.export_folder import folder_of
from dbmcp.gate.gate import open_gate
from dbmcp.gate.request import Request
from dbmcp.gate.tool import Illustrated, Tool
from dbmcp.kept.result import names_in
from dbmcp.kept.whole import all_remarks, as_table, check_one_is_given, made_whole
from dbmcp.results.export import Export
from dbmcp.results.rows import Rows, in_lists
from dbmcp.settings.model import Caller, Settings

_T = TypeVar("_T")

_ROWS_WORTH_A_REPORT = 1000
_PROGRESS_SECONDS = 0.5
_LONGEST_WARNING = 500


def export_query(request: Request) -> Illustrated:
    arguments = request.arguments
    assert request.options.export_dir
    check_one_is_given(request)
    export = Export(folder_of(request.caller, request.options.export_dir), arguments["file"])
    request.allow_transfer()
    names = names_in(arguments["result"])
    if len(names) > 1 and export.path.suffix.lower() != ".xlsx":
        raise InvalidArgument("Only a workbook holds several results.", "End file in .xlsx, or export each by itself.")
    kept_results = [made_whole(request, name) for name in names]
    wholes = [as_table(request, kept) for kept in kept_results]
    progress = _Progress(request, passes=2 if export.keeps_types else 1)
    with export.writing(progress.advance) as write_rows:  # It ends last, so that no connection waits for the disk.
        for whole in wholes:
            write_rows(progress.counting(Rows(whole.columns, whole.rows())))
        if wholes:
            result = all_remarks(request, kept_results)
        else:
            with open_gate(request, arguments["sql"], arguments["params"], reads_only=True, single=True) as gate:
                checking = Checking(gate, arguments["params"])
                with gate.read(gate.statements[0], None, for_text=export.is_csv) as result:
                    write_rows(progress.counting(result))
    answer = {"path": str(export.path), "rowCount": progress.count, "bytes": export.path.stat().st_size}
    if export.warning:
        answer["warning"] = textwrap.shorten(export.warning, _LONGEST_WARNING, placeholder=" ...")
    checks = [each for whole in wholes for each in whole.checks] if wholes else checking.of_whole_result(progress.count)
    shown = with_messages(request, with_checks(request, answer, checks), result, request.answer_bytes)
    return Illustrated(shown, export=export.path)


class _Progress:
    """Counts the rows that pass, tells the client, and holds the export to its deadline."""

    def __init__(self, request: Request, passes: int) -> None:
        """A row that is first fetched and later written counts as half of one each time."""
        self._request = request
        self._passes = passes
        self.count = self._steps = self._reported = 0
        self._report_at = 0.0

    def counting(self, result: Rows) -> Rows:
        lists = self._counted(in_lists(result.rows), len)
        batches = self._counted(result.batches, lambda batch: len(batch[0])) if result.batches else None
        return Rows(result.columns, chain.from_iterable(lists), batches=batches)

    def _counted(self, parts: Iterator[_T], rows_in: Callable[[_T], int]) -> Iterator[_T]:
        for part in parts:
            self.count += rows_in(part)
            self.advance(rows_in(part))
            yield part

    def advance(self, rows: int) -> None:
        self._request.call.note_progress()
        self._steps += rows
        done = self._steps // self._passes
        if self.count >= _ROWS_WORTH_A_REPORT and done > self._reported and time.monotonic() >= self._report_at:
            self._request.client.progress(done)
            self._reported, self._report_at = done, time.monotonic() + _PROGRESS_SECONDS


def _is_enabled(settings: Settings, caller: Caller) -> bool:
    return settings.options.export_dir is not None and caller.files


TOOL = Tool(
    "export_query",
    "Write all rows of a read-only SQL query to a new file, and not into the answer.",
    [
        replace(SQL, required=False),
        PARAMS,
        Texts("result", "string", "In place of sql. A JSON array gives a workbook a sheet for each"),
        Argument("file", "string", "A new name that ends in .csv, .jsonl, .xlsx or .parquet", required=True),
    ],
    export_query,
    changes="files",
    is_enabled=_is_enabled,
    takes_result=True,
)
