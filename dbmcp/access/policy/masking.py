"""Puts stand-ins in the place of masked values, on their way from the driver to any answer or file."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dbmcp.catalog.catalog import Catalog
from dbmcp.errors import OtherColumns
from dbmcp.results.masking import MaskedPlaces, Masker
from dbmcp.results.rows import ResultColumn, Row, Rows
from dbmcp.settings.mask_forms import Form
from dbmcp.sql.resolver.outputs import Output, first_masked, is_counted
from dbmcp.system.secrets import HIDDEN


@dataclass(frozen=True)
class Masks:
    """Which columns of one statement's result are masked, as the policy foresaw them."""

    catalog: Catalog
    outputs: Sequence[Output]
    is_plan: bool = False
    needs_fresh_catalog: bool = False  # Nothing in the result would show that a table has changed.
    compares_masked: bool = False  # The engine works with masked values that the result may not show.
    masker: Masker | None = None  # The source's. The gate sets it.

    @property
    def reads_masked(self) -> bool:
        """Whether the result has a masked column."""
        return bool(first_masked(self.outputs))

    @property
    def touches_masked(self) -> bool:
        """Whether the engine's error may quote a masked value."""
        return self.reads_masked or self.compares_masked

    @property
    def has_forms(self) -> bool:
        """Whether a masked column shows more than asterisks, and so needs its values as every other read has them."""
        return any(output.form is not Form.PLAIN for output in self.outputs)

    def apply(self, result: Rows) -> None:
        """Masks the rows. Raises if the engine's columns are not the ones that were foreseen."""
        if self.is_plan:
            result.rows, result.batches = ([self._plan_text(value) for value in row] for row in result.rows), None
        elif places := self.places(result.columns):
            masker = self.masker
            assert masker
            stand_ins = {place: masker.for_column(form, result.columns[place].type) for place, form in places.items()}
            result.rows, result.batches = _replaced(result.rows, stand_ins), None
            result.columns = [_as_shown(column, places.get(place)) for place, column in enumerate(result.columns)]

    def _plan_text(self, value: Any) -> Any:
        """A plan names the tables behind a view."""
        return HIDDEN if isinstance(value, str) and self.catalog.mentions_hidden(value) else value

    def places(self, columns: Sequence[ResultColumn]) -> MaskedPlaces:
        """The positions to mask in a result with these columns."""
        if self.is_plan:
            return {}
        names = [column.name for column in columns]
        if not self.reads_masked:
            self._check_no_new_masked_column(names)
            return {}
        outputs = list(self.outputs)
        unknown = [output for output in outputs if output.name is None]
        if len(unknown) == 1:
            place = outputs.index(unknown[0])
            outputs[place : place + 1] = [Output("", unknown)] * (len(names) - len(outputs) + 1)
        if not is_counted(outputs) or len(outputs) != len(names):
            raise _other_columns()
        for output, name in zip(outputs, names, strict=True):
            if output.starred and not name.lower().startswith(output.lower_name):
                raise _other_columns()
        return {place: output.form for place, output in enumerate(outputs) if output.masked}

    def _check_no_new_masked_column(self, names: Sequence[str]) -> None:
        """A star may bring a column that the catalog does not have yet."""
        known = {output.lower_name for output in self.outputs}
        starred = any(output.starred for output in self.outputs) and not self.needs_fresh_catalog
        if starred and any(name.lower() not in known and self.catalog.could_be_masked(name) for name in names):
            raise _other_columns()


def _replaced(rows: Iterator[Row], stand_ins: Mapping[int, Callable[[Any], Any]]) -> Iterator[Row]:
    for row in rows:
        shown = list(row)
        for place, stand_in in stand_ins.items():
            shown[place] = stand_in(shown[place])
        yield shown


def _as_shown(column: ResultColumn, form: Form | None) -> ResultColumn:
    return column if form in (None, Form.PLAIN) else ResultColumn(column.name, "text")


def _other_columns() -> OtherColumns:
    return OtherColumns(
        "The masked columns of this result cannot be told from the others.", "Name the columns instead of *."
    )
