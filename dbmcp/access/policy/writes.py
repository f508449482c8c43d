"""Checks the tables and masked columns of an INSERT, UPDATE, DELETE or MERGE."""

from collections.abc import Sequence

from sqlglot import exp

from dbmcp.access.policy.chosen_values import check_chosen_values
from dbmcp.access.policy.column_usage import check_expressions
from dbmcp.access.policy.findings import Accounted, Flag, Inspection, UsedInUpsert
from dbmcp.access.policy.from_clause import check_from
from dbmcp.access.policy.refusals import forbid, unclear
from dbmcp.access.policy.select_list import check_select_list
from dbmcp.access.policy.tables import refuse_system_table
from dbmcp.errors import Refused
from dbmcp.sql.resolver import Query
from dbmcp.sql.resolver.writes import written_table

_COPIED = "as a value to copy"


def check_write(write: Query, inspection: Inspection) -> None:
    _note_assignments(write.node, inspection)
    _check_inserted_rows(write, inspection)
    _check_target(write, inspection)
    check_from(write, inspection)
    if inspection.catalog.policy.has_pseudonyms:
        check_chosen_values(write, inspection.catalog)
    if _copies_whole_rows(write.node):
        name = written_table(write.node)
        sources = [relation for relation in write.relations if relation.node is not name]
        forbid([column for relation in sources for column in relation.star], _COPIED)
    _check_returning(write, inspection)
    check_expressions(write.clauses, write.scope, inspection)


def _note_assignments(write: exp.Expr, inspection: Inspection) -> None:
    """The columns that are set count as not read, since a masked column may be written to."""
    names: list[exp.Expr | None] = []
    if isinstance(write.this, exp.Schema):  # `INSERT INTO t (a, b)`
        names += [name.find(exp.Identifier) for name in write.this.expressions]
    columns: list[exp.Column] = []
    for node in write.walk(prune=lambda each: isinstance(each, exp.Query)):
        if _is_proposed_value(node):
            names += [each for each in node.expressions if isinstance(each, exp.Identifier)]
        for target in _assigned_by(node):
            columns += _columns_of(target)
    names += [part for column in columns for part in column.parts]
    inspection.assigned.update(map(id, columns))
    inspection.note(Accounted(names))


def _columns_of(target: exp.Expr) -> list[exp.Column]:
    """What is set is one column, or several in brackets."""
    members = target.expressions if isinstance(target, exp.Tuple) else [target]
    return [each for each in members if isinstance(each, exp.Column)]


def _assigned_by(node: exp.Expr) -> Sequence[exp.Expr]:
    if _is_proposed_value(node):
        return node.expressions
    if isinstance(node, exp.Update | exp.OnConflict):
        return [pair.this for pair in node.expressions if isinstance(pair, exp.EQ)]
    if isinstance(node, exp.Insert) and isinstance(node.this, exp.Tuple):  # The INSERT of a MERGE.
        return [node.this]
    return []


def _is_proposed_value(node: exp.Expr) -> bool:
    """In an upsert, `VALUES(column)` is the value that was to be inserted, and not the stored one."""
    is_values = isinstance(node, exp.Anonymous) and node.name.upper() == "VALUES"
    return is_values and node.find_ancestor(exp.OnConflict) is not None


def _check_inserted_rows(write: Query, inspection: Inspection) -> None:
    if not write.parts:
        return
    (rows,) = write.parts
    inspection.check_query(rows, inspection)
    forbid(rows.columns, _COPIED)
    if conflict := write.node.args.get("conflict"):
        read = [column for column in conflict.find_all(exp.Column) if id(column) not in inspection.assigned]
        inspection.note(UsedInUpsert([column.name.lower() for column in read]))


def _check_target(write: Query, inspection: Inspection) -> None:
    name = written_table(write.node)
    if not name or not write.target:
        raise unclear("The table to be written is not named")
    if not name.db and name.name.lower() in map(str.lower, write.scope.with_items):
        raise unclear("A WITH item has the name of the table to be written")  # Most engines write the table.
    if not any(relation.node is name for relation in write.relations):
        # `UPDATE t SET ... FROM track t`, unless a table called t is newer than the catalog.
        refuse_system_table(name.parts, inspection.catalog, inspection.rules)
        inspection.note(Accounted([name.this]), Flag.NEEDS_FRESH_CATALOG)
    for named in write.node.args.get("tables") or ():  # `DELETE t FROM track t JOIN ...`
        inspection.note(Accounted(named.parts))


def _copies_whole_rows(node: exp.Expr) -> bool:
    """In some dialects MERGE takes a bare UPDATE or INSERT, which copies every column."""
    if not isinstance(node, exp.Merge):
        return False
    return not all(_names_its_values(when.args.get("then")) for when in node.find_all(exp.When))


def _names_its_values(action: exp.Expr | None) -> bool:
    if isinstance(action, exp.Update):
        return bool(action.expressions) and all(isinstance(pair, exp.EQ) for pair in action.expressions)
    if isinstance(action, exp.Insert):
        return isinstance(action.expression, exp.Tuple)
    return action is not None and action.name.upper() in ("DELETE", "DO NOTHING")


def _check_returning(write: Query, inspection: Inspection) -> None:
    returning = write.node.args.get("returning")
    if not returning:
        return
    scope = write.scope.copy()
    scope.complete = True  # Unlike an action of MERGE, it sees every relation.
    check_select_list(write, scope, inspection)
    if returning.args.get("into"):
        raise Refused("Returning rows into another table cannot be checked.", "Return them in the answer.")
