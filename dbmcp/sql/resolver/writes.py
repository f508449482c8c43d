"""The tables of an INSERT, UPDATE, DELETE or MERGE."""

from collections.abc import Sequence

from sqlglot import exp

from dbmcp.sql.resolver.from_clause import FromClause
from dbmcp.sql.resolver.outputs import Output
from dbmcp.sql.resolver.query import Query
from dbmcp.sql.resolver.scopes import Relation, Scope
from dbmcp.sql.resolver.select_list import select_list
from dbmcp.sql.rules import Rules


def resolve_write(node: exp.Expr, scope: Scope) -> Query:
    """Its columns are those that it returns."""
    query = Query(node, scope, [])
    if isinstance(node, exp.Insert) and node.expression:
        query.parts = [scope.context.resolve(node.expression, scope)]
    clause = FromClause(scope)
    star = clause.read(_tables_read(node), node)
    other_names = []
    if target := written_table(node):
        query.target, written = _target(target, clause)
        star = [*written, *star]
        for named in node.args.get("tables") or ():  # `DELETE t FROM track t JOIN ...`
            if not clause.scope.named(named.name):
                clause.item(named)
        other_names = _other_names(target, written or query.target.star, scope.context.rules)
    scope = clause.scope.adding(*other_names)
    scope.star = star
    returning = node.args.get("returning")
    query.selected, scope = select_list(returning.expressions if returning else [], scope)
    query.columns = [column for item in query.selected for column in item.columns]
    query.steps, query.scope = clause.steps, scope.copy()
    query.scope.complete = not isinstance(node, exp.Merge)  # Each of its actions sees only some of the relations.
    return query


def written_table(write: exp.Expr) -> exp.Table | None:
    """The name after the verb; None if something else stands there."""
    target = write.this.this if isinstance(write.this, exp.Schema) else write.this
    return target if isinstance(target, exp.Table) else None


def _tables_read(node: exp.Expr) -> list[exp.Expr]:
    """The items of the write's FROM or USING."""
    if clause := node.args.get("from_"):
        return [clause.this]
    using = node.args.get("using") or []
    return using if isinstance(using, list) else [using]


def _target(target: exp.Table, clause: FromClause) -> tuple[Relation, list[Output]]:
    """What is written, and the columns that it adds to a star."""
    scope = clause.scope
    aliased = scope.named(target.name) if not target.db and not target.alias else []
    if aliased and not scope.context.tables.find(target.parts):  # `UPDATE t SET ... FROM track t`
        return aliased[0], []
    star = clause.item(target)
    return clause.scope.relations[len(scope.relations)], star


def _other_names(target: exp.Table, written: Sequence[Output], rules: Rules) -> list[Relation]:
    names = ["old", "new", *sorted(rules.row_versions)]
    if target.alias:  # In RETURNING, some engines know the table by its own name alone.
        names.append(target.name)
    relations = [Relation("row", name, written, certain=False) for name in names]
    proposed = sorted(rules.proposed_rows)
    return relations + [Relation("row", name, [Output(None)], certain=False) for name in proposed]
