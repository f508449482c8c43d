"""The whole result that a chart is drawn from."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import islice

from dbmcp.features.charts.fields import Field, fields_of, label_field
from dbmcp.results.masking import NO_MASKS, MaskedPlaces
from dbmcp.results.rows import ResultColumn, Row
from dbmcp.results.values import unique_names
from dbmcp.settings.mask_forms import Form

MAX_POINTS = 100_000  # The most that a chart holds in memory. Rows that are only counted are not held.


class Table:
    def __init__(
        self,
        columns: Sequence[ResultColumn],
        rows: Callable[[], Iterator[Row]],
        row_count: int,
        masked: MaskedPlaces = NO_MASKS,
    ) -> None:
        """`rows` starts at the first row each time it is called."""
        names = unique_names([column.name for column in columns])
        self._columns = [ResultColumn(name, column.type) for name, column in zip(names, columns, strict=True)]
        self._masked = masked
        self._distinct: dict[tuple[Field, ...], int] = {}
        self.rows = rows
        self.row_count = row_count

    @cached_property
    def fields(self) -> list[Field]:
        fields = fields_of(self._columns, self.rows())
        for place in self._masked:  # What a mask leaves may look like a number, and is none.
            fields[place] = label_field(fields[place].name, place, is_masked=True)
        return fields

    def has_pseudonym(self, field: Field) -> bool:
        return any(self.fields[place] is field for place, form in self._masked.items() if form is Form.PSEUDONYM)

    def distinct(self, *fields: Field) -> int:
        """How many different values these fields have together, in as many rows as a chart holds."""
        if fields not in self._distinct:
            self._distinct[fields] = len(set(self._hashes(fields)))
        return self._distinct[fields]

    def is_unique(self, *fields: Field) -> bool:
        if fields in self._distinct:
            return self._distinct[fields] == min(self.row_count, MAX_POINTS)
        seen: set[int] = set()
        for each in self._hashes(fields):
            if each in seen:
                return False
            seen.add(each)
        self._distinct[fields] = len(seen)
        return True

    def _hashes(self, fields: Sequence[Field]) -> Iterator[int]:
        """They take less memory than labels. If two were ever equal by chance, no row would be added up for it."""
        for row in islice(self.rows(), MAX_POINTS):
            yield hash(tuple(field.label(row) for field in fields))
