"""A dry run's `alsoAffects`: the tables that a statement changes and does not name."""

from collections.abc import Mapping, Sequence

from dbmcp.access.view import CallerView
from dbmcp.catalog.model import Table, TableKey
from dbmcp.engine.changes.contract import LiveRelation
from dbmcp.features.write.counting import Meter, tallied_as
from dbmcp.features.write.side_effects import Reach, Tracer
from dbmcp.gate.request import Answer

Affected = tuple[LiveRelation, str]  # A table, and through what it is reached.


def foreseen(reach: Reach) -> list[Affected]:
    named = {step.key for step in reach.steps if not step.via}
    return [
        (step.relation, step.via)
        for step in reach.steps
        if step.via and not (step.via == "TRUNCATE CASCADE" and step.key in named)
    ]


def observed(reach: Reach, meter: Meter, tracer: Tracer) -> list[Affected]:
    """The tables that the engine saw change, and that no text foretold."""
    known = {tallied_as(step) for step in reach.steps}
    if not reach.diverts:
        known |= {member for step in reach.steps for member in step.relation.members}
    if not meter.sees_every_table:
        return []
    via = next(iter(reach.unread), "a trigger or a function")
    found = [tracer.find(key) for key in meter.changed if key not in known]
    return [(relation, via) for relation in found if relation]


def discarded(reach: Reach, tables: Sequence[TableKey], tracer: Tracer) -> list[Affected]:
    """The tables that code truncated or dropped, and that no text foretold."""
    known = {key for step in reach.steps if step.event == "TRUNCATE" for key in (step.key, *step.relation.members)}
    relations = [tracer.find(key) or LiveRelation(Table(*key), is_on_path=False) for key in tables if key not in known]
    return [(relation, "DDL in a trigger or a function") for relation in relations]


def replaced(reach: Reach, meter: Meter) -> list[tuple[LiveRelation, int]]:
    """The tables in which a conflict removed rows, each with their number."""
    relations = {step.key: step.relation for step in reach.steps}
    return [(relations[key], tally.replaced) for key, tally in meter.changed.items() if tally.replaced]


def also_affects(
    affected: Sequence[Affected], rows: Mapping[tuple[TableKey, str], int], view: CallerView
) -> list[Answer]:
    """`rows` has the counts that are known, by table and route."""
    named = {(view.name(relation), via): rows.get((relation.table.key, via)) for relation, via in affected}
    return [
        {"table": table, "via": via} | ({} if count is None else {"rows": count})
        for (table, via), count in named.items()
        if table and not view.mentions_hidden(via)
    ]


def doubt(reach: Reach, view: CallerView) -> str:
    """Why the tables that were foreseen may not be all."""
    if reach.unread:
        return f"What {view.code(reach.unread[0])} writes cannot be read."
    if any(step.relation.may_hide_triggers for step in reach.steps):
        return "The login may not see triggers, so what any of them writes is not known."
    return ""
