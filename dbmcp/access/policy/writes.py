"""Follows the tables and masked columns of an INSERT, UPDATE, DELETE or MERGE."""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from dbmcp.access.policy.column_usage import check_expressions
from dbmcp.access.policy.findings import Accounted, Finding, Flag, UsedInUpsert, Walked
from dbmcp.access.policy.from_clause import FromItem, walk_from, walk_item
from dbmcp.access.policy.outputs import UNKNOWN, Output, forbid
from dbmcp.access.policy.refusals import unclear
from dbmcp.access.policy.scopes import Relation, Scope
from dbmcp.access.policy.select_list import SelectList, walk_select_list
from dbmcp.access.policy.tables import find_table
from dbmcp.access.policy.tree import children
from dbmcp.errors import Refused

_COPIED = "as a value to copy"
# The parts of a write that have a step of their own. The others, such as SET and WHERE, are checked as expressions.
_OWN_STEPS = ("with_", "this", "expression", "from_", "using", "joins", "tables", "returning")


def walk_write(node: exp.Expr, scope: Scope) -> Walked:
    """Checks a write, and gives the columns that it returns."""
    scope, findings = _assignments(node, scope)
    findings += _inserted_rows(node, scope)
    scope, found = walk_from(_tables_read(node), node, scope)
    findings += found
    target = _target(node, scope)
    if _copies_whole_rows(node):
        forbid(scope.star, _COPIED)
    scope, found = _tables_written(node, target, scope)
    returned = _returning(node, scope)
    scope = replace(returned.scope, complete=not isinstance(node, exp.Merge))
    others = check_expressions(children(node, but=_OWN_STEPS), scope)
    return Walked(returned.columns, findings + found + returned.findings + others)


def _assignments(write: exp.Expr, scope: Scope) -> tuple[Scope, list[Finding]]:
    """The scope in which the columns that are set count as not read, since a masked column may be written to."""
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
    return replace(scope, assigned=scope.assigned.union(map(id, columns))), [Accounted(names)]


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


def _inserted_rows(node: exp.Expr, scope: Scope) -> list[Finding]:
    if not isinstance(node, exp.Insert) or not node.expression:
        return []
    columns, findings = scope.context.walk_query(node.expression, scope)
    forbid(columns, _COPIED)
    if conflict := node.args.get("conflict"):
        read = [column for column in conflict.find_all(exp.Column) if id(column) not in scope.assigned]
        findings.append(UsedInUpsert([column.name.lower() for column in read]))
    return findings


def _tables_read(node: exp.Expr) -> list[exp.Expr]:
    """The items of the write's FROM or USING."""
    if clause := node.args.get("from_"):
        return [clause.this]
    using = node.args.get("using") or []
    return using if isinstance(using, list) else [using]


def _target(node: exp.Expr, scope: Scope) -> exp.Table:
    target = node.this.this if isinstance(node.this, exp.Schema) else node.this
    if not isinstance(target, exp.Table):
        raise unclear("The table to be written is not named")
    if not target.db and target.name.lower() in map(str.lower, scope.with_items):
        raise unclear("A WITH item has the name of the table to be written")  # Most engines write the table.
    return target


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


def _tables_written(node: exp.Expr, target: exp.Table, scope: Scope) -> tuple[Scope, list[Finding]]:
    """The scope with the written tables in it, under each name that they can go by."""
    aliased = scope.named(target.name) if not target.db and not target.alias else []
    if aliased and not find_table(target.parts, scope.context.catalog, scope.context.rules):
        # `UPDATE t SET ... FROM track t`, unless a table called t is newer than the catalog.
        item = FromItem([], scope, [Accounted([target.this]), Flag.NEEDS_FRESH_CATALOG])
    else:
        item = walk_item(target, scope)
    written = item.star or (aliased[0].star if aliased else [])
    scope, findings = replace(item.scope, star=[*item.star, *scope.star]), item.findings
    for named in node.args.get("tables") or ():  # `DELETE t FROM track t JOIN ...`
        findings.append(Accounted(named.parts))
        if not scope.named(named.name):
            _, scope, found = walk_item(named, scope)
            findings += found
    return scope.adding(*_other_names(target, written, scope)), findings


def _other_names(target: exp.Table, written: Sequence[Output], scope: Scope) -> list[Relation]:
    rules = scope.context.rules
    relations = [Relation(name, written, certain=False) for name in ("old", "new", *sorted(rules.row_versions))]
    if target.alias:  # In RETURNING, some engines know the table by its own name alone.
        relations.append(Relation(target.name, written, certain=False))
    return relations + [Relation(name, [UNKNOWN], certain=False) for name in sorted(rules.proposed_rows)]


def _returning(node: exp.Expr, scope: Scope) -> SelectList:
    returning = node.args.get("returning")
    if not returning:
        return SelectList([], scope, [])
    returned = walk_select_list(returning.expressions, scope)
    if returning.args.get("into"):
        raise Refused("Returning rows into another table cannot be checked.", "Return them in the answer.")
    return returned
