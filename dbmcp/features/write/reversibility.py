"""Why a write cannot be undone, or have its rows counted."""

from dbmcp.access.view import CallerView
from dbmcp.errors import Refused
from dbmcp.features.write.side_effects import Reach, Tracer
from dbmcp.sql.discards import uncounted_loss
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
