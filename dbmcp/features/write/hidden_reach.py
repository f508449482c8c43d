"""Refuses a write that could update or delete the rows of a hidden table, through a cascade, a trigger or a routine.

Code may add rows to one, as to an audit trail. Those are left out of every count.
"""

from collections.abc import Iterable

from dbmcp.access.view import CallerView
from dbmcp.catalog.model import Table, TableKey
from dbmcp.engine.changes.contract import SOME_TABLE
from dbmcp.errors import Refused
from dbmcp.features.write.change_count import ChangeCount
from dbmcp.features.write.counting import Meter, tallied_as
from dbmcp.features.write.side_effects import Reach, Step


def _tables_asked_for(reach: Reach) -> list[TableKey]:
    """Under each key by which their rows may be tallied."""
    asked_for = [step for step in reach.steps if _is_asked_for(step, reach)]
    return [key for step in asked_for for key in (tallied_as(step), *step.relation.members)]


class HiddenTables:
    def __init__(self, view: CallerView) -> None:
        self._view = view

    def check_reach(self, reach: Reach) -> None:
        """It goes by the schema alone, so a refusal tells nothing of a hidden table's rows."""
        self._check(step.relation.table for step in _indirect(reach) if step.event != "INSERT")

    def check_count(self, count: ChangeCount, reach: Reach) -> None:
        """After the statement, for what no text foretold, as with dynamic SQL."""
        self._check(Table(*key) for key in count.discarded)
        if count.meter:
            self.check_meter(count.meter, reach)
        if not count.by_code:
            return
        if reach.has_unseen_code and not count.code_only_inserts:
            raise unseen_code()
        if reach.has_unseen_code or any(self._view.hides(step.relation.table) for step in _indirect(reach)):
            count.leave_out_inserts()  # The engine does not say where they went.

    def check_meter(self, meter: Meter, reach: Reach) -> None:
        passed = {SOME_TABLE, *_tables_asked_for(reach)}
        for key, tally in list(meter.changed.items()):
            if key in passed or not self._view.hides(Table(*key)):
                continue
            if tally.updated or tally.deleted or tally.replaced:
                raise _not_available()
            del meter.changed[key]

    def _check(self, tables: Iterable[Table]) -> None:
        if any(map(self._view.hides, tables)):
            raise _not_available()


def unseen_code() -> Refused:
    return Refused(
        "The write runs a trigger or a routine that cannot be read, and may reach a table that is not available.",
        "Nothing changed. Let the login read the definitions of triggers and routines, "
        "which on MySQL takes the TRIGGER privilege.",
    )


def _not_available() -> Refused:
    return Refused(
        "The write reaches a table that is not available, so it was refused.",
        "Nothing changed. It needs a server that shows that table.",
    )


def _indirect(reach: Reach) -> list[Step]:
    return [step for step in reach.steps if step.is_write and not _is_asked_for(step, reach)]


def _is_asked_for(step: Step, reach: Reach) -> bool:
    """The policy has passed the tables that the statement names. A view's rows are written where it keeps them."""
    names_view = any(each.relation.table.type == "view" and not each.via for each in reach.steps)
    return not step.via or (names_view and step.is_own)
