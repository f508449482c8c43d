"""Follows the stored columns from a view's FROM to its result. Where engines read a name differently, it takes all."""

from collections.abc import Callable, Collection, Sequence

from sqlglot import exp

from dbmcp.access.lineage.origins import MADE, Field, Relation, Scope, Unclear, is_counted, merged
from dbmcp.access.lineage.values import QUERIES, Values
from dbmcp.catalog.model import TableKey
from dbmcp.sql.rules import Rules

# The parts of a query that choose or order its rows, and leave its columns as they are.
_ROW_CLAUSES = frozenset(
    "where group having qualify order limit offset distinct locks hint options connect operation_modifiers sample "
    "hints indexed version partition when".split()
)
_OWN_STEPS = frozenset(
    "with_ this expression expressions from_ joins laterals windows alias db catalog only ordinality rows_from view "
    "cross_apply outer".split()
)


class QueryWalk:
    """One walk over one view."""

    def __init__(
        self,
        rules: Rules,
        find: Callable[[Sequence[exp.Expr]], Relation | None],
        suspects: Collection[str] = (),
        *,
        in_routine: bool = False,
        is_bare_call: Callable[[str], bool] = lambda _: False,
    ) -> None:
        """`find` gives the table that the parts of a name stand for."""
        self._rules = rules
        self._find = find
        self.tables: set[TableKey] = set()  # Those that it has met.
        self.values = Values(rules, self.fields, suspects, in_routine=in_routine, is_bare_call=is_bare_call)

    def fields(self, node: exp.Expr, outer: Scope) -> list[Field]:
        """The columns of a query's result."""
        scope = self._with_list(node, outer).inner()
        if isinstance(node, exp.Select):
            return self._select(node, scope)
        if isinstance(node, exp.SetOperation):
            result = _paired(node, self.fields(node.this, scope), self.fields(node.expression, scope))
        elif isinstance(node, exp.Subquery) and not node.args.get("joins"):
            result = self.fields(node.this, scope)
        elif isinstance(node, exp.Values):
            return [Field(None, self.values.of(node.expressions, scope))]
        else:
            raise Unclear("it holds a rare form of query")
        scope.relations.append(Relation("", result))
        self._row_clauses(node, scope)
        return result

    def _with_list(self, node: exp.Expr, outer: Scope) -> Scope:
        if not (clause := node.args.get("with_")):
            return outer
        items = dict(outer.with_items) | dict.fromkeys(item.alias.lower() for item in clause.expressions)
        for item in clause.expressions:
            name = item.alias.lower()
            visible = {key: fields for key, fields in items.items() if key != name}
            if name in outer.with_items:
                visible[name] = None
            late = self._rules.with_binds_late
            scope = Scope(None if late else outer, visible, binds_late=late)
            items[name] = self._with_item(item, scope, bool(clause.args.get("recursive")))
        return Scope(outer, items)

    def _with_item(self, item: exp.Expr, scope: Scope, says_recursive: bool) -> list[Field]:
        name, body = item.alias.lower(), item.this.unnest()
        own = [each for each in body.find_all(exp.Table) if each.name.lower() == name and not each.db]
        if not own or not isinstance(body, exp.SetOperation):
            return _renamed(self.fields(item.this, scope), item)
        if not says_recursive and self._find(own[0].parts):
            raise Unclear(f"{name} is both a table and a WITH item")
        first = body
        while isinstance(first, exp.SetOperation):
            first = first.this
        known, found = None, _renamed(self.fields(first, scope), item)
        while found != known:  # Each round can move a value on to another column.
            known, scope.with_items = found, {**scope.with_items, name: found}
            found = _paired(body, known, _renamed(self.fields(item.this, scope), item))
        return found

    def _select(self, node: exp.Select, scope: Scope) -> list[Field]:
        clause = node.args.get("from_")
        star = self._joins(node, self._item(clause.this, scope) if clause else [], scope)
        for lateral in node.args.get("laterals") or ():
            star += self._item(lateral, scope)
        scope.is_complete = True
        for window in node.args.get("windows") or ():
            scope.windows[window.name.lower()] = self.values.of([window], scope)
        result: list[Field] = []
        for expression in node.expressions:
            result += self.values.selected(expression, star, scope)
        self._row_clauses(node, scope)
        return result

    def _row_clauses(self, node: exp.Expr, scope: Scope) -> None:
        others = [key for key, value in node.args.items() if value and key not in _ROW_CLAUSES | _OWN_STEPS]
        if others and not isinstance(node, exp.SetOperation):
            raise Unclear("it has a clause that takes in whole rows, such as PIVOT")
        self.values.condition([each for each in node.iter_expressions() if each.arg_key in _ROW_CLAUSES], scope)

    def _item(self, node: exp.Expr, scope: Scope) -> list[Field]:
        """Brings an item of FROM into scope, and gives the columns that a star takes from it."""
        relation = self._relation(node, scope)
        if isinstance(node, exp.Table | exp.Subquery | exp.Lateral):
            self._row_clauses(node, scope)
        star = [
            Field(each.name, each.origins or frozenset({(MADE, f"{id(node)} {place}")}))
            for place, each in enumerate(_renamed(relation.star, node))
        ]
        scope.relations.append(relation._replace(name=node.alias.lower() or relation.name, star=star))
        return self._joins(node, star, scope)

    def _relation(self, node: exp.Expr, scope: Scope) -> Relation:
        """An item of FROM, before its alias applies."""
        inner = node.this
        if isinstance(node, exp.Table) and isinstance(inner, exp.Identifier):
            return self._table(node, scope)
        if isinstance(node, exp.Subquery) and (isinstance(inner, exp.Subquery) or not isinstance(inner, QUERIES)):
            return Relation("", self._item(inner, scope))  # A join or a derived table, in brackets.
        if isinstance(node, exp.Subquery | exp.Lateral) and isinstance(inner, QUERIES):
            return Relation("", self.fields(inner, scope))
        return self._function(node, scope)

    def _table(self, node: exp.Table, scope: Scope) -> Relation:
        name = node.name.lower()
        if len(node.parts) > 1 or name not in scope.with_items:
            if relation := self._find(node.parts):
                self.tables.update(filter(None, [relation.table]))
                return relation
            reason = f"it reads {'.'.join(part.name for part in node.parts)}, which is not in the catalog"
            return Relation(name, [Field(None, self.values.unseen(reason))])  # It may be another view.
        return self._named_with_item(node, scope)

    def _named_with_item(self, node: exp.Table, scope: Scope) -> Relation:
        name = node.name.lower()
        fields, table = scope.with_items[name], self._find(node.parts)
        # Where letter case counts in a name, it may still be the table's.
        spellings = {each.alias for each in node.root().find_all(exp.CTE) if each.alias.lower() == name}
        if fields is None or (table and self._rules.name_case != "ignored" and spellings != {node.name}):
            raise Unclear(f"{name} may be a table or a WITH item")
        return Relation(name, fields)

    def _function(self, node: exp.Expr, scope: Scope) -> Relation:
        """Each of its columns may be made of all its arguments."""
        call = node.this
        if isinstance(call, exp.Literal | exp.Dot):
            raise Unclear("an item of its FROM is not a table of this database")
        origins = self.values.of([each for each in node.iter_expressions() if each.arg_key != "joins"], scope)
        if isinstance(call, exp.Anonymous):  # To some engines `docs('word')` and `ONLY (t)` are tables.
            names = [
                exp.to_identifier(call.name),
                *(each.this for each in call.expressions if type(each) is exp.Column),
            ]
            origins = origins.union(*(merged(found.fields) for name in names if (found := self._find([name]))))
        name = call.name.lower() if isinstance(call, exp.Anonymous) else ""
        return Relation(name, [Field(None, origins)])

    def _joins(self, holder: exp.Expr, left: list[Field], scope: Scope) -> list[Field]:
        before: list[Field] = []  # What stands before the last comma is no part of a later join.
        for join in holder.args.get("joins") or ():
            right = self._item(join.this, scope)
            self.values.condition([each for each in join.iter_expressions() if each.arg_key != "this"], scope)
            if join.kind in ("SEMI", "ANTI"):
                continue
            if not any(value for key, value in join.args.items() if key != "this"):
                before, left = before + left, []
            left = self._joined(join, left, right)
        return before + left

    def _joined(self, join: exp.Join, left: list[Field], right: list[Field]) -> list[Field]:
        """The columns of a star over a join, in the engine's order. A shared column comes once."""
        if self._right_side_leads(join):
            left, right = right, left
        shared = _shared_names(join, left, right)
        for name in shared:
            self.values.equal.append(merged(each for each in left + right if each.name in (name, None)))
        if self._rules.using_columns_first:
            left = sorted(left, key=lambda each: shared.index(each.name) if each.name in shared else len(shared))
        return left + [each for each in right if each.name not in shared]

    def _right_side_leads(self, join: exp.Join) -> bool:
        return join.side == "RIGHT" and self._rules.right_join_leads and bool(join.method or join.args.get("using"))


def _shared_names(join: exp.Join, left: list[Field], right: list[Field]) -> list[str]:
    """The columns of USING, or those that both sides of a NATURAL JOIN have."""
    if join.method != "NATURAL":
        return [name.name.lower() for name in join.args.get("using") or ()]
    if not all(each.name for each in left + right):
        raise Unclear("the columns of a NATURAL JOIN are not known")
    on_the_right = {each.name for each in right}
    return [each.name for each in left if each.name and each.name in on_the_right]


def _paired(node: exp.SetOperation, left: Sequence[Field], right: Sequence[Field]) -> list[Field]:
    if node.args.get("by_name") or not is_counted([*left, *right]) or len(left) != len(right):
        if is_counted(left) and not node.args.get("by_name"):
            return [Field(each.name, each.origins | merged(right)) for each in left]
        return [Field(None, merged([*left, *right]))]
    return [Field(first.name, first.origins | second.origins) for first, second in zip(left, right, strict=True)]


def _renamed(fields: Sequence[Field], holder: exp.Expr) -> list[Field]:
    """The columns under an alias that may give the first of them new names: `t (a, b)`."""
    names = [name.lower() for name in holder.alias_column_names]
    if not names:
        return list(fields)
    if not is_counted(fields):
        whole = merged(fields)
        return [*(Field(name, whole) for name in names), Field(None, whole)]
    return [Field(name, old.origins) for name, old in zip(names, fields, strict=False)] + list(fields[len(names) :])
