"""Makes a second run of a query continue the rows that the first one gave.

The engine may order rows that tie in another way each time. So the rows that were given come first, and are taken away
from the second run wherever among their ties they stand. If they are not there, the data has changed.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice

from dbmcp.errors import NotAvailable
from dbmcp.kept.origin import Run, UnknownOrder
from dbmcp.results.rows import Row
from dbmcp.results.typed import storable

_TRUSTED_BITS = 32  # Of a float's 53.


class Changed(NotAvailable):
    """The rows that were given are not the first rows of the result as it is now."""

    default_hint = "Start again: run the query with no offset. Its whole result is then kept at once."

    def __init__(self, hint: str = "") -> None:
        super().__init__("The query's rows have changed since its first page, so the rest would not continue it.", hint)


def fingerprint(row: Row) -> str:
    """Equal just for equal rows. Unlike a row it can be counted, and a NaN equals itself in it."""
    return repr(tuple(storable(row)))


def _without_last_bits(value: object) -> object:
    if not isinstance(value, float) or not math.isfinite(value):
        return value
    fraction, exponent = math.frexp(value)
    return round(math.ldexp(fraction, _TRUSTED_BITS)) * 2.0 ** (exponent - _TRUSTED_BITS)


class Digest:
    """Tells whether two runs began with the same rows, without keeping them."""

    def __init__(self, rows: Iterable[Row] = ()) -> None:
        self._hash = hashlib.blake2b(digest_size=16)
        self.add(rows)

    def add(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self._hash.update(fingerprint(row).encode())

    @property
    def value(self) -> bytes:
        return self._hash.digest()


def own_rows(run: Run, rows: Iterator[Row]) -> Iterator[Row]:
    """Without the sort keys that were selected after the query's own values."""
    width = len(run.columns)
    return rows if width == len(run.result.columns) else (row[:width] for row in rows)


class Continuation:
    """The rows of a run, beginning with those that were given. Reading them raises Changed or UnknownOrder."""

    def __init__(self, given: Iterator[Row], run: Run, *, is_exact: bool) -> None:
        """Unless it `is_exact`, floats that differ only in their last digits are the same."""
        self._is_exact = is_exact
        self._given = given
        self._run = run
        self._width = len(run.columns)
        self.is_settled = False  # Whether every row that was given has been found.

    def rows(self) -> Iterator[Row]:
        return chain.from_iterable(self._parts())

    def _compared(self, row: Row) -> Row:
        return row if self._is_exact else [_without_last_bits(value) for value in row]

    def _fingerprint(self, row: Row) -> str:
        return fingerprint(self._compared(row[: self._width]))

    def _sort_key(self, row: Row) -> object:
        assert self._run.sort_key
        return self._run.sort_key(self._compared(row))

    def _parts(self) -> Iterator[Iterable[Row]]:
        rows = self._run.result.rows
        for earlier in self._given:
            row = next(rows, None)
            if row is None:
                raise Changed
            if self._fingerprint(row) != self._fingerprint(earlier):
                rows = chain([row], rows)
                yield self._reordered([earlier, *self._given], rows)
                break
            yield [earlier]
        self.is_settled = True
        yield own_rows(self._run, rows)

    def _reordered(self, given: list[Row], rows: Iterator[Row]) -> Iterator[Row]:
        """The rest of the given rows, and then the others that come before the last of them is found."""
        if not self._run.sort_key:
            raise UnknownOrder
        first = list(islice(rows, len(given)))
        if len(first) < len(given):
            raise Changed
        last_key = self._sort_key(first[-1])
        start = 0
        for _, group in groupby(first, self._sort_key):
            tied = list(group)
            owed = Counter(map(self._fingerprint, given[start : start + len(tied)]))
            others = [row[: self._width] for row in tied if not self._pays(owed, row)]
            start += len(tied)
            if owed and start < len(given):  # Only the last ties can go on beyond the given rows.
                raise Changed
        yield from given
        yield from others
        while owed:
            row = next(rows, None)
            if row is None or self._sort_key(row) != last_key:
                raise Changed
            if not self._pays(owed, row):
                yield row[: self._width]

    def _pays(self, owed: Counter[str], row: Row) -> bool:
        """Whether the row is one that was given. It is then owed once less."""
        found = self._fingerprint(row)
        if found not in owed:
            return False
        owed[found] -= 1
        if not owed[found]:
            del owed[found]
        return True
