"""Finds out whether a query's order is unique on the rows that it gives."""

from collections.abc import Iterator, Sequence

from dbmcp.kept.continuing import fingerprint
from dbmcp.kept.origin import Run
from dbmcp.results.rows import Row

_SAMPLE_ROWS = 500
_MOST_NAMED = 8


class Ties:
    """Watches the rows of a run that has its sort keys. Rows that are alike in every column are no tie."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._sample: list[list[int]] = []  # For each row that ties: the hashes of its key and of each of its values.

    @property
    def were_found(self) -> bool:
        return bool(self._sample)

    def watching(self, rows: Iterator[Row]) -> Iterator[Row]:
        sort_key = self._run.sort_key
        assert sort_key
        before, key_before, is_noted = None, None, False
        for row in rows:
            key = sort_key(row)
            is_tied = before is not None and key == key_before and len(self._sample) < _SAMPLE_ROWS
            if before is not None and is_tied and self._differ(row, before):
                self._note(key, [row] if is_noted else [before, row])
                is_noted = True
            elif not is_tied:
                is_noted = False
            before, key_before = row, key
            yield row

    def _differ(self, row: Row, other: Row) -> bool:
        width = len(self._run.columns)
        return fingerprint(row[:width]) != fingerprint(other[:width])

    def _note(self, key: Sequence[object], rows: Sequence[Row]) -> None:
        width = len(self._run.columns)
        self._sample += [[hash(repr(key)), *(hash(fingerprint([value])) for value in row[:width])] for row in rows]

    def breaking_columns(self) -> list[str]:
        """The first column that tells the tied rows apart, or else all that differ among them, if those are few."""
        groups = len({row[0] for row in self._sample})
        differing = []
        for place, column in enumerate(self._run.columns, 1):
            distinct = len({(row[0], row[place]) for row in self._sample})
            if distinct == len(self._sample):
                return [column.name]
            if distinct > groups:
                differing.append(column.name)
        return differing if len(differing) <= _MOST_NAMED else []
