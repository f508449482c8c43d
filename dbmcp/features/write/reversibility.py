"""Why a write cannot be undone, or have its rows counted."""

from dbmcp.access.view import CallerView
from dbmcp.errors import Refused
from dbmcp.features.write.side_effects import Reach, Tracer
from dbmcp.gate.gate import Gate
from dbmcp.sources.catalog_cache import Fresh
from dbmcp.sql.discards import TYPE_CHANGE, uncounted_loss
from dbmcp.sql.statements import Statement


class Irreversible(Refused):
    """A statement cannot run under a bound, and has not run."""

    reason = ""


def obstacle_in_text(statement: Statement, *, counted: bool) -> str:
    verdict = statement.verdict
    if not verdict.undoable:
        return f"{verdict.reason} cannot be undone on this engine"
    if counted and (kind := uncounted_loss(statement)):
        return f"{kind} does not count its rows"
    if verdict.writes_at and statement.rules.mixed_storage and any(token.gate for token in statement.tokens):
        return "A versioned comment hides which tables it writes"
    return ""


def only_widens_types(gate: Gate) -> bool:
    """Whether the call is one change of columns' types, which keeps each value or fails."""
    statement, *others = (admitted.statement for admitted in gate.statements)
    if others or uncounted_loss(statement) != TYPE_CHANGE:
        return False
    from dbmcp.sql.widening import type_changes

    changes = type_changes(statement)
    if not changes:
        return False
    catalog = gate.request.catalog(gate.connection, Fresh.ALL)
    for change in changes:
        schema, name = change.table
        table = catalog.lookup(schema or None, name)
        columns = table.columns if table else ()
        types = [column.type for column in columns if column.name.lower() == change.column.lower()]
        if not types or not all(map(change.keeps_values_of, types)):
            return False
    return True


def _obstacle_in_tables(reach: Reach, view: CallerView) -> str:
    for step in reach.steps:
        if step.relation.obstacle and step.event != "DROP":
            return f"It writes {view.name(step.relation) or 'a table'}, which {step.relation.obstacle}"
    return ""


def obstacle_in_reach(statement: Statement, reach: Reach, tracer: Tracer, view: CallerView) -> str:
    if reason := _obstacle_in_tables(reach, view):
        return reason
    if reach.escaping:
        return f"It runs {view.code(reach.escaping[0])}, which works outside the transaction"
    if reach.unfound and statement.rules.mixed_storage:
        table = "a table that it writes" if view.is_limited else reach.unfound[0]
        return f"It is not known whether {table} has transactions"
    if reach.unread and tracer.has_irreversible_tables():
        return f"What {view.code(reach.unread[0])} writes is not known, and some tables here cannot be rolled back"
    return ""
