"""The items of FROM and their joins, which bring tables and columns into scope."""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from dbmcp.catalog.model import Table
from dbmcp.settings.mask_forms import Form
from dbmcp.sql.resolver.nodes import QUERIES, WRITES, column_aliases, compared, with_key
from dbmcp.sql.resolver.outputs import Output, is_counted, renamed
from dbmcp.sql.resolver.query import Join, Query
from dbmcp.sql.resolver.scopes import Context, Relation, Scope, WithItem
from dbmcp.sql.resolver.tables import stored
from dbmcp.sql.rules import Rules

_MOST_VIEWS = 100  # For one statement, as views of views multiply.


class FromClause:
    """Reads one FROM. Each method gives the columns that a star takes from what it has read."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope  # With all that has been read so far.
        self.steps: list[Relation | Join] = []
        self._context = scope.context

    def read(self, items: Sequence[exp.Expr], holder: exp.Expr) -> list[Output]:
        """The items, with the joins and lateral views of the statement that holds them."""
        star = [column for item in items for column in self.item(item)]
        star = self._joins(holder, star, 0)
        for lateral in holder.args.get("laterals") or ():
            star += self.item(lateral)
        return star

    def item(self, node: exp.Expr) -> list[Output]:
        """One item, with any joins that sqlglot has hung on it."""
        first = len(self.scope.relations)
        relation = self._relation(node)
        relation.node, relation.scope, relation.unaliased = node, self.scope, relation.star
        _apply_alias(relation, self._context.rules)
        star = list(relation.star)
        if node.args.get("pivots"):  # PIVOT makes other columns of them.
            star = [Output(None, relation.star)]
        if not is_counted(star):
            relation.certain = False
        self.steps.append(relation)
        self.scope = self.scope.adding(relation)
        return self._joins(node, star, first)

    def _relation(self, node: exp.Expr) -> Relation:
        """An item, before its alias applies."""
        inner = node.this
        if isinstance(node, exp.Table) and isinstance(inner, exp.Identifier):
            return self._named(node)
        is_query = isinstance(inner, QUERIES + WRITES)
        if isinstance(node, exp.Subquery) and (isinstance(inner, exp.Subquery) or not is_query):
            return Relation("brackets", "", self.item(inner))
        if isinstance(node, exp.Subquery | exp.Lateral) and is_query:
            query = self._context.resolve(inner, self.scope)
            return Relation("derived", "", _handed_on(query.columns), query=query)
        has_name = isinstance(inner, exp.Anonymous) and not self._context.wary
        return Relation("function", inner.name.lower() if has_name else "", [Output(None)])

    def _named(self, node: exp.Table) -> Relation:
        name = compared(node.this, self._context.rules)
        item = self._with_item(node)
        table = None if item and item.certain else self._context.tables.find(node.parts)
        if table:
            relation = self._stored(name, table)
            if item:
                _mask_plainly([*relation.star, *relation.unstarred])
                relation.with_item, relation.star = item, [*relation.star, Output(None, item.columns)]
            return relation
        if item:
            columns = _handed_on(item.columns)
            if not item.certain:
                _mask_plainly(columns)
            return Relation("with", name, columns, certain=item.certain, with_item=item, query=item.query)
        return Relation("missing", name, [Output(None)])

    def _with_item(self, node: exp.Table) -> WithItem | None:
        rules = self._context.rules
        if not self.scope.with_items or len(node.parts) > 1:
            return None
        item = self.scope.with_items.get(with_key(node.this, rules))
        if item and rules.name_case == "exact" and item.node.alias != node.name:
            return replace(item, certain=False)
        return item

    def _stored(self, name: str, table: Table) -> Relation:
        rules, masked = self._context.rules, self._context.tables.masked(table)
        forms = self._context.tables.forms(table) if masked else {}
        star: list[Output] = []
        unstarred: list[Output] = []
        for column in table.columns:
            output = Output(stored(column.name, rules))
            output.table, output.column = table, column
            if column.name in masked:
                output.masked = f"{table.name}.{column.name}"
                output.form = forms.get(column.name, Form.PLAIN)
            (star if column.in_star else unstarred).append(output)
        query = _view(table, star, self._context) if table.type == "view" else None
        return Relation("table", name, star, unstarred, table=table, query=query)

    def _joins(self, holder: exp.Expr, left: list[Output], first: int) -> list[Output]:
        """`left` with each of the holder's joins, in turn. `first` is the place of its first relation."""
        before: list[Output] = []  # What stands before the last comma is part of a later join on few engines.
        for node in holder.args.get("joins") or ():
            middle = len(self.scope.relations)
            right = self.item(node.this)
            relations = self.scope.relations
            sides = _unbracketed(relations[first:middle]), _unbracketed(relations[middle:])
            shared = _shared_names(node, before + left if self._context.wary else left, right)
            self.steps.append(Join(node, self.scope, *sides, left + before, right, shared))
            if node.kind in ("SEMI", "ANTI"):  # These add no columns.
                continue
            if _is_comma(node):
                before, left = before + left, []
            left = _joined_star(node, left, right, shared, self._context.rules)
        return before + left


def _handed_on(columns: Sequence[Output]) -> list[Output]:
    return [column.handed_on() for column in columns]


def _mask_plainly(columns: Sequence[Output]) -> None:
    """For those in whose place the engine may read others."""
    for column in columns:
        column.form = Form.PLAIN


def _unbracketed(relations: Sequence[Relation]) -> list[Relation]:
    return [relation for relation in relations if relation.kind != "brackets"]


def _apply_alias(relation: Relation, rules: Rules) -> None:
    alias = relation.node.args.get("alias")
    if isinstance(alias, exp.TableAlias) and alias.this:
        relation.name = compared(alias.this, rules)
    if names := column_aliases(alias):
        relation.star = renamed(relation.star, [compared(name, rules) for name in names])
    for column in (*relation.unaliased, *relation.columns):
        if column.relation is None:  # In brackets, a column stays its own table's.
            column.relation = relation


def _view(view: Table, columns: Sequence[Output], context: Context) -> Query | None:
    """Resolves a view's query if it can be had, and makes the view's columns show that query's."""
    root = context.tables.definition(view) if context.views < _MOST_VIEWS else None
    if isinstance(root, exp.Create):
        root = root.expression
    if root is None:
        return None
    context.views += 1
    query = context.resolve(root, Scope(context, view=context.views))
    if is_counted(query.columns) and len(query.columns) == len(columns):
        for column, shown in zip(columns, query.columns, strict=True):
            column.shows = [shown]
    else:
        for column in columns:
            column.shows = [shown for shown in query.columns if shown.lower_name == column.lower_name]
    return query


def _is_comma(join: exp.Join) -> bool:
    return not any(value for key, value in join.args.items() if key != "this")


def _shared_names(join: exp.Join, left: Sequence[Output], right: Sequence[Output]) -> list[str]:
    """The columns of USING, or those that both sides of a NATURAL JOIN have."""
    if join.method != "NATURAL":
        return [name.name.lower() for name in join.args.get("using") or ()]
    on_the_right = {column.lower_name for column in right}
    return [column.lower_name for column in left if column.name and column.lower_name in on_the_right]


def _joined_star(
    join: exp.Join, left: list[Output], right: list[Output], shared: Sequence[str], rules: Rules
) -> list[Output]:
    """The columns of a star over a join, in the engine's order. A shared column comes once."""
    if not shared:
        return left + right
    if join.side == "RIGHT" and rules.right_join_leads:
        left, right = right, left
        shared = _shared_names(join, left, right)

    def place(column: Output) -> int:
        return shared.index(column.lower_name) if column.lower_name in shared else len(shared)

    kept = sorted(left, key=place) if rules.using_columns_first else left
    return kept + [column for column in right if column.lower_name not in shared]
