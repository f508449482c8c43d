"""A whole result, sorted and filtered for the page of show_result, in pieces that each fit an answer.

Nothing is held between two pieces. Each says in `next` where the following one begins. So a search
through more rows than one call has time for goes on in the next.
"""

import heapq
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from decimal import Decimal
from itertools import chain, islice
from typing import Any, NamedTuple

import orjson

from dbmcp.errors import InvalidArgument, TooLarge
from dbmcp.features.charts.sort_keys import sort_key_for
from dbmcp.results.csv_file import CsvLines
from dbmcp.results.page import read_page
from dbmcp.results.rows import ResultColumn, Row, Rows
from dbmcp.results.typed import as_text, declared_kind
from dbmcp.results.values import size, unique_names

Numbered = tuple[int, Row]  # A row with its place in the result.

_CELL_CHARACTERS = 2000
_COUNTS_BYTES = 120  # For what a piece holds beside its rows.
_INDEX_BYTES = 20
_ROWS_PER_CHECK = 1000
_NUMBERS = (int, float, Decimal)


class Position(NamedTuple):
    """Where the piece before has ended. Rows are known by their places in the result."""

    after: int | None = None  # The last row that the page has.
    start: int | None = None  # The row to read on from.
    best: Sequence[int] = ()  # The rows that come first among those that have been read.
    matched: int = 0  # How many of those match the filter.
    skipped: int = 0  # The characters of the row at `start` that a download has.


class View:
    def __init__(
        self,
        columns: Sequence[ResultColumn],
        rows: Callable[[int], Iterator[Row]],
        row_count: int,
        masked: Collection[int],
        *,
        filter: str,
        sort: int | None,
        descending: bool,
        should_pause: Callable[[], bool],
    ) -> None:
        """`rows` gives the result's rows from an offset on. `sort` is the place of a column."""
        if sort is not None and (sort >= len(columns) or sort in masked):
            raise InvalidArgument("The rows cannot be sorted by this column.", "Choose one that is not masked.")
        self._columns, self._rows, self._row_count, self._masked = columns, rows, row_count, masked
        self._words = filter.casefold().split()
        self._sort, self._descending = sort, descending
        self._key_of = sort_key_for("" if sort is None else columns[sort].type)
        self._should_pause = should_pause
        self._matched = 0
        self._paused_at: int | None = None

    def _matching(self, offset: int) -> Iterator[Numbered]:
        searched = [place for place in range(len(self._columns)) if place not in self._masked]
        for index, row in enumerate(self._rows(offset), offset):
            if not index % _ROWS_PER_CHECK and index > offset and self._should_pause():
                self._paused_at = index
                return
            if self._words:
                text = "\n".join([_searched_text(row[place]) for place in searched]).casefold()
                if not all(word in text for word in self._words):
                    continue
            self._matched += 1
            yield index, row

    def window(self, position: Position, max_rows: int, max_bytes: int) -> dict[str, Any]:
        """The next rows, as texts. The first window also tells how many rows match."""
        max_rows = max(min(max_rows, (max_bytes - _COUNTS_BYTES) // _INDEX_BYTES), 1)
        after = position.after
        found = [(index, _Shown(row)) for index, row in self._first(position, max_rows + 1)]
        matched = position.matched + self._matched
        if self._paused_at is not None:
            best = [index for index, _ in found]
            return {"next": {"after": after, "start": self._paused_at, "best": best, "matched": matched}}
        marks = self._marks(found)
        texts = Rows(self._columns, (row.texts for _, row in found))
        page = read_page(texts, max_rows=max_rows, max_bytes=max_bytes - size(marks) - _COUNTS_BYTES, compact=True)
        given = found[: page["rowCount"]]
        answer: dict[str, Any] = marks | {
            "next": {"after": given[-1][0]} if page["truncated"] else None,
            "hasCutValues": "cut" in page or any(row.is_cut for _, row in given),
        }
        if after is None:
            answer["matching"] = matched if self._words else self._row_count
        return answer | {"rowCount": len(given), "columns": page["columns"], "rows": page["rows"]}

    def _marks(self, found: Sequence[tuple[int, "_Shown"]]) -> dict[str, Any]:
        numeric = [place for place in range(len(self._columns)) if self._is_numeric(place, found)]
        return {"numeric": numeric, "masked": sorted(self._masked)}

    def _is_numeric(self, place: int, found: Sequence[tuple[int, "_Shown"]]) -> bool:
        is_declared_so = declared_kind(self._columns[place].type) in _NUMBERS
        return is_declared_so or any(place in row.numbers for _, row in found)

    def _first(self, position: Position, count: int) -> list[Numbered]:
        """Holds no more rows than it gives."""
        start = position.start or 0
        if self._sort is None and position.after is not None:
            start = max(start, position.after + 1)
        best = ((index, self._row_at(index)) for index in position.best[:count])
        rows = chain(best, self._matching(start))
        if self._sort is not None:
            return self._sorted(rows, position.after, count)
        found = list(islice(rows, count))
        if self._words and position.after is None:
            deque(rows, maxlen=0)  # For the count.
        return found

    def _sorted(self, unsorted: Iterator[Numbered], after: int | None, count: int) -> list[Numbered]:
        """NULL comes last in both directions, and ties keep their order."""
        place, key_of = self._sort, self._key_of
        assert place is not None
        direction = -1 if self._descending else 1

        def order(numbered: Numbered) -> tuple[Any, ...]:
            index, row = numbered
            if row[place] is None:
                return direction, index * direction
            return 0, *key_of(row[place]), index * direction

        rows = ((order(numbered), numbered) for numbered in unsorted)
        if after is not None:
            last = order((after, self._row_at(after)))
            is_later = last.__gt__ if self._descending else last.__lt__
            rows = (each for each in rows if is_later(each[0]))
        first = heapq.nlargest if self._descending else heapq.nsmallest
        return [numbered for _, numbered in first(count, rows)]

    def _row_at(self, index: int) -> Row:
        if not 0 <= index < self._row_count:
            raise InvalidArgument(f"The result has no row {index}.", "Start again from its first row.")
        return next(self._rows(index))

    def download(self, position: Position, max_bytes: int) -> dict[str, Any]:
        """A piece of a text of JSON lines, which may end within a line, so that no value is cut.

        Each line has a line of CSV, the number of its cells that were escaped, and its sort key. The
        page does the sorting, as it ends up with all the rows anyway. The header comes first.
        """
        remaining_bytes = max_bytes - _COUNTS_BYTES
        pieces: list[str] = []
        skipped = position.skipped
        following = None
        for index, line in self._lines(position.start):
            piece = _beginning(line[skipped:], remaining_bytes)
            pieces.append(piece)
            if skipped + len(piece) < len(line):
                following = {"start": index, "skipped": skipped + len(piece)}
                break
            remaining_bytes -= size(piece)
            skipped = 0
        if following and not any(pieces):
            raise TooLarge("An answer has no room for any of the download.", "Raise --max-bytes.")
        if self._paused_at is not None:
            following = {"start": self._paused_at}
        return {"next": following, "text": "".join(pieces)}

    def _lines(self, start: int | None) -> Iterator[tuple[int | None, str]]:
        if start is None:
            yield None, _json_line(unique_names([column.name for column in self._columns]), [])
        for index, row in self._matching(start or 0):
            key = []
            if self._sort is not None and row[self._sort] is not None:
                rank, value = self._key_of(row[self._sort])
                key = [rank, value] if isinstance(value, str) else [rank, [format(Decimal(str(value)), "f")]]
            yield index, _json_line(row, key)


class _Shown:
    """A row as the page shows it."""

    def __init__(self, row: Row) -> None:
        self.numbers = {place for place, value in enumerate(row) if type(value) in _NUMBERS}
        self.texts: list[str | None] = []
        self.is_cut = False
        for value in row:
            text = None if value is None else as_text(value)
            if text and len(text) > _CELL_CHARACTERS:
                text = f"{text[:_CELL_CHARACTERS]}…"
                self.is_cut = True
            self.texts.append(text)


def _searched_text(value: Any) -> str:
    if type(value) is str:
        return value
    if type(value) is int:
        return str(value)
    return "null" if value is None else as_text(value)


def _json_line(row: Row, key: Sequence[Any]) -> str:
    csv = CsvLines()
    line = csv.line(row)
    return orjson.dumps([line, csv.escaped, *key], option=orjson.OPT_APPEND_NEWLINE).decode()


def _beginning(text: str, max_bytes: int) -> str:
    """As much as takes `max_bytes` in JSON."""
    text = text[: max(max_bytes, 0)]
    while text and (needed := size(text)) > max_bytes:
        text = text[: len(text) * max_bytes // needed]
    return text
