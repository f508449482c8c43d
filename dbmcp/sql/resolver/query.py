"""What is known of one query, and of each of its joins."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from sqlglot import exp

from dbmcp.sql.resolver.nodes import WRITES, children, conjuncts, is_star, is_subquery, own_nodes
from dbmcp.sql.resolver.outputs import Output, is_counted
from dbmcp.sql.resolver.scopes import Relation, Scope, WithItem

JoinKind = Literal["inner", "left", "right", "full", "cross", "semi", "anti"]

# The parts of a statement that are resolved in steps of their own. The others, such as WHERE, are its clauses.
_SELECT_STEPS = ("with_", "expressions", "from_", "joins", "laterals")
_WRITE_STEPS = ("with_", "this", "expression", "from_", "using", "joins", "tables", "returning")
_OTHER_STEPS = ("with_", "this", "expression", "alias")
_AROUND_A_WINDOWED_CALL = (exp.Filter, exp.IgnoreNulls, exp.RespectNulls, exp.WithinGroup)


@dataclass(eq=False)
class Join:
    """A JOIN, or a comma in FROM."""

    node: exp.Join
    scope: Scope  # What its condition can see.
    left: Sequence[Relation]  # All that stand before it, within its brackets.
    right: Sequence[Relation]  # Several if they are in brackets.
    left_columns: Sequence[Output]  # What a star would take from each side.
    right_columns: Sequence[Output]
    shared: Sequence[str]  # The names that USING or NATURAL compares, in lower case.

    @property
    def condition(self) -> exp.Expr | None:
        """That of ON."""
        return self.node.args.get("on")

    @property
    def kind(self) -> JoinKind:
        """A comma and a JOIN without a condition are "cross"."""
        node = self.node
        by_word: dict[str, JoinKind] = {
            "SEMI": "semi",
            "ANTI": "anti",
            "LEFT": "left",
            "RIGHT": "right",
            "FULL": "full",
        }
        if kind := by_word.get(node.kind) or by_word.get(node.side):
            return kind
        if isinstance(node.this, exp.Lateral) and node.this.args.get("cross_apply") is False:  # OUTER APPLY
            return "left"
        return "inner" if self.condition or self.shared else "cross"

    @property
    def pairs(self) -> list[tuple[Output, Output]]:
        """The left and the right column for each shared name, where both are known."""
        left = {column.lower_name: column for column in reversed(self.left_columns)}
        right = {column.lower_name: column for column in reversed(self.right_columns)}
        return [(left[name], right[name]) for name in self.shared if name in left and name in right]

    def equalities(self) -> list[tuple[Output, Output]]:
        """The columns that it holds equal, by USING or in a part of ON that must hold."""
        return self.pairs + _equalities(conjuncts(self.condition), self.scope)


class Selected(NamedTuple):
    """One item of a select list, or of RETURNING."""

    node: exp.Expr  # With its alias.
    columns: Sequence[Output]
    scope: Scope  # It has the aliases before this item, which some engines let it use.


@dataclass(eq=False)
class Query:
    """A SELECT, a set operation, a query in brackets, VALUES or a write. `node` tells which."""

    node: exp.Expr
    scope: Scope  # What its clauses can see.
    columns: Sequence[Output]  # Those of its result.
    steps: Sequence[Relation | Join] = ()  # Its FROM in order. Each comes after all that it holds or joins.
    selected: Sequence[Selected] = ()
    parts: Sequence["Query"] = ()  # The two arms of a set operation, what is in brackets, or an INSERT's rows.
    with_items: Sequence[WithItem] = ()
    target: Relation | None = None  # What a write changes. It is among the relations.

    @property
    def relations(self) -> list[Relation]:
        """The items of its FROM, with those in brackets."""
        return [step for step in self.steps if isinstance(step, Relation) and step.kind != "brackets"]

    @property
    def joins(self) -> list[Join]:
        return [step for step in self.steps if isinstance(step, Join)]

    @property
    def clauses(self) -> list[exp.Expr]:
        """WHERE, ORDER BY, SET and every other part that is read in `scope`, be it one that is not known here."""
        if isinstance(self.node, exp.Select):
            return children(self.node, but=_SELECT_STEPS)
        if isinstance(self.node, WRITES):
            return children(self.node, but=_WRITE_STEPS)
        return children(self.node, but=_OTHER_STEPS if self.parts else ())

    @property
    def conditions(self) -> list[exp.Expr]:
        """The parts of WHERE that must all hold."""
        where = self.node.args.get("where")
        return conjuncts(where.this if where else None)

    @property
    def is_distinct(self) -> bool:
        """Whether whole rows of the result are compared, which DISTINCT ON does not do."""
        distinct = self.node.args.get("distinct")
        if isinstance(self.node, exp.SetOperation):
            return bool(distinct)
        if distinct and not distinct.args.get("on"):
            return True
        synonyms = self.scope.context.rules.distinct_synonyms
        return any(modifier.name.lower() in synonyms for modifier in self.node.args.get("operation_modifiers") or ())

    @property
    def aggregates(self) -> list[exp.AggFunc]:
        """The calls that sqlglot knows as aggregates, but for those over a window and those of its subqueries."""
        nodes = own_nodes([*(item.node for item in self.selected), *self.clauses])
        return [node for node in nodes if isinstance(node, exp.AggFunc) and not _is_windowed(node)]

    @property
    def groups(self) -> list[exp.Expr]:
        """What GROUP BY lists, with the selected expression for a position, an alias or ALL. ROLLUP is left whole."""
        group = self.node.args.get("group")
        if not group:
            return []
        if group.args.get("all"):
            values = [item.node.unalias() for item in self.selected]
            return [value for value in values if not value.find(exp.AggFunc)]
        return [self._grouped(term) for term in group.iter_expressions()]

    def _grouped(self, term: exp.Expr) -> exp.Expr:
        if isinstance(term, exp.Column) and self.scope.readings(term):  # Here a table's column beats an alias.
            return term
        output = self.term(term)
        return output.node if output and output.node else term

    def term(self, node: exp.Expr) -> Output | None:
        """The column that a term of ORDER BY stands for: the result's, by position or name, or else a relation's."""
        if isinstance(node, exp.Ordered):
            node = node.this
        if isinstance(node, exp.Literal) and node.is_int:
            first = self.columns[: int(node.name)]
            return first[-1] if 0 < int(node.name) == len(first) and is_counted(first) else None
        if isinstance(node, exp.Column) and not node.table:
            for column in self.columns:
                if column.lower_name == node.name.lower():
                    return column
        return self.scope.column(node)

    def nodes(self) -> Iterator[tuple[exp.Expr, Scope]]:
        """Each node of its own expressions, with what it can see. A subquery is one, and its parts are not."""
        for expressions, scope in self._expressions():
            for node in own_nodes(expressions):
                yield node, scope

    def _expressions(self) -> Iterator[tuple[Sequence[exp.Expr], Scope]]:
        for step in self.steps:
            if isinstance(step, Join):
                yield children(step.node, but=["this", "using"]), step.scope
            elif step.kind == "function":
                yield children(step.node, but=["alias", "joins"]), step.scope
        for item in self.selected:
            yield [item.node], item.scope
        yield self.clauses, self.scope

    def references(self) -> Iterator[tuple[exp.Column, Output | None]]:
        """Each column that it names, with the likeliest meaning. Stars and the columns of USING are not among them."""
        for node, scope in self.nodes():
            if isinstance(node, exp.Column) and not is_star(node):
                is_term = isinstance(node.parent, exp.Ordered) and node.parent.parent is self.node.args.get("order")
                yield node, self.term(node) if is_term else scope.column(node)

    def equalities(self) -> list[tuple[Output, Output]]:
        """The columns that its joins and its WHERE hold equal. One of a pair may be an outer query's."""
        joined = [pair for join in self.joins for pair in join.equalities()]
        return joined + _equalities(self.conditions, self.scope)

    def subqueries(self) -> list["Query"]:
        """Those in its expressions."""
        return [scope.subquery(node) for node, scope in self.nodes() if is_subquery(node)]

    def walk(self) -> Iterator["Query"]:
        """This query and each one in it, once: WITH items, arms, derived tables, views and subqueries."""
        pending = [self]
        while pending:
            query = pending.pop()
            yield query
            inner = [item.query for item in query.with_items]
            inner += [relation.query for relation in query.relations if relation.kind != "with"]
            inner += [*query.parts, *query.subqueries()]
            pending += [each for each in reversed(inner) if each]


def _equalities(conditions: Sequence[exp.Expr], scope: Scope) -> list[tuple[Output, Output]]:
    pairs = []
    for condition in conditions:
        if isinstance(condition, exp.EQ | exp.NullSafeEQ):
            left, right = scope.column(condition.this), scope.column(condition.expression)
            if left and right:
                pairs.append((left, right))
    return pairs


def _is_windowed(call: exp.Expr) -> bool:
    while isinstance(call.parent, _AROUND_A_WINDOWED_CALL) and call.arg_key == "this":
        call = call.parent
    return isinstance(call.parent, exp.Window) and call.arg_key == "this"
