"""Puts `***` in the place of masked values, on their way from the driver to any answer or file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from dbmcp.catalog.catalog import Catalog
from dbmcp.errors import OtherColumns
from dbmcp.results.rows import Rows
from dbmcp.sql.resolver.outputs import Output, first_masked, is_counted
from dbmcp.system.secrets import HIDDEN


@dataclass(frozen=True)
class Masks:
    """Which columns of one statement's result are masked, as the policy foresaw them."""

    catalog: Catalog
    outputs: Sequence[Output]
    is_plan: bool = False
    needs_fresh_catalog: bool = False  # Nothing in the result would show that a table has changed.

    @property
    def reads_masked(self) -> bool:
        """Whether the result has a masked column."""
        return bool(first_masked(self.outputs))

    def masked(self, result: Rows) -> Iterator[Sequence[Any]]:
        """The rows with their masks. Raises if the engine's columns are not the ones that were foreseen."""
        if self.is_plan:
            return ([self._plan_text(value) for value in row] for row in result.rows)
        places = self._places([column.name for column in result.columns])
        if not places:
            return result.rows
        return ([HIDDEN if place in places else value for place, value in enumerate(row)] for row in result.rows)

    def _plan_text(self, value: Any) -> Any:
        """A plan names the tables behind a view."""
        return HIDDEN if isinstance(value, str) and self.catalog.mentions_hidden(value) else value

    def _places(self, names: Sequence[str]) -> set[int]:
        """The positions to mask in a result with these column names."""
        if not self.reads_masked:
            self._check_no_new_masked_column(names)
            return set()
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
        return {place for place, output in enumerate(outputs) if output.masked}

    def _check_no_new_masked_column(self, names: Sequence[str]) -> None:
        """A star may bring a column that the catalog does not have yet."""
        known = {output.lower_name for output in self.outputs}
        starred = any(output.starred for output in self.outputs) and not self.needs_fresh_catalog
        if starred and any(name.lower() not in known and self.catalog.could_be_masked(name) for name in names):
            raise _other_columns()


def _other_columns() -> OtherColumns:
    return OtherColumns(
        "The masked columns of this result cannot be told from the others.", "Name the columns instead of *."
    )
