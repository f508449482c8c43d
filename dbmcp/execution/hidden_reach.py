"""Refuses a write that gets to a hidden table through a cascade, a trigger or a routine."""

from collections.abc import Iterable

from dbmcp.abilities import SOME_TABLE
from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Table, TableKey
from dbmcp.catalog.visibility import Visibility
from dbmcp.errors import Refused
from dbmcp.execution.counting import Meter, rows_of, tallied_as
from dbmcp.execution.side_effects import Reach, Step


class HiddenTables:
    def __init__(self, visibility: Visibility, catalog: Catalog) -> None:
        self._visibility = visibility
        self._catalog = catalog

    def check_reach(self, reach: Reach) -> None:
        """It goes by the schema alone, so a refusal tells nothing of a hidden table's rows."""
        self._check(step.relation.table for step in reach.steps if step.is_write and not _is_asked_for(step, reach))

    def check_changes(self, meter: Meter, reach: Reach) -> None:
        """For what no text foretold, as with dynamic SQL."""
        foreseen = {tallied_as(step) for step in reach.steps} | {SOME_TABLE}
        foreseen |= {member for step in reach.steps for member in step.relation.members}
        self._check(Table(*key) for key, tally in meter.changed.items() if rows_of(tally) and key not in foreseen)

    def check_discarded(self, tables: Iterable[TableKey]) -> None:
        self._check(Table(*key) for key in tables)

    def _check(self, tables: Iterable[Table]) -> None:
        if any(map(self._is_hidden, tables)):
            raise Refused(
                "The write reaches a table that is not available, so it was refused.",
                "Nothing changed. It needs a server that shows that table.",
            )

    def _is_hidden(self, table: Table) -> bool:
        if known := self._in_catalog(table.key):
            return self._catalog.is_hidden(known)
        # It is newer than the catalog, or the caller's role does not see it.
        return self._visibility.hides([table, *(Table(*key) for key in table.parents)])

    def _in_catalog(self, key: TableKey) -> Table | None:
        return next((table for table in self._catalog.namesakes(key[1]) if table.key == key), None)


def unseen_code() -> Refused:
    return Refused(
        "The write runs a trigger or a routine that cannot be read, and may reach a table that is not available.",
        "Nothing changed. Let the login read the definitions of triggers and routines.",
    )


def _is_asked_for(step: Step, reach: Reach) -> bool:
    """The policy has passed the tables that the statement names. A view's rows are written where it keeps them."""
    names_view = any(each.relation.table.type == "view" and not each.via for each in reach.steps)
    return not step.via or (names_view and step.is_own)
