"""The stored columns that an expression of a view is made of."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

from sqlglot import exp

from dbmcp.access.lineage.origins import NONE, UNSEEN, MadeOf, Origins, Unclear
from dbmcp.catalog.model import TableKey
from dbmcp.sql.resolver import Output, Query, Relation, Scope
from dbmcp.sql.resolver.nodes import QUERIES, is_star
from dbmcp.sql.resolver.outputs import is_counted
from dbmcp.sql.resolver.query import Selected
from dbmcp.sql.resolver.select_list import is_understood
from dbmcp.sql.rules import Rules

ROW_NUMBER = "\0row"  # Stands among a table's columns for its system columns, one of which may be its key.


def calls_suspect(name: str) -> str:
    return f"it calls {name}, which may read what is masked or hidden"


def _columns_of(relations: Iterable[Relation]) -> list[Output]:
    return [each for relation in relations for each in relation.columns]


def _has_known_name(columns: Iterable[Output]) -> bool:
    return any(each.name for each in columns)


def _in_each_table(relations: Iterable[Relation], column: str) -> set[tuple[TableKey, str]]:
    return {(each.table.key, column) for each in relations if each.table}


def _every_relation(scope: Scope) -> list[Relation]:
    return [relation for each in scope.outwards() for relation in each.relations]


class Values:
    """Expressions, and what the conditions among them have shown so far."""

    def __init__(
        self,
        rules: Rules,
        follow: Callable[[Query], None],
        suspects: Collection[str],
        *,
        in_routine: bool,
        is_bare_call: Callable[[str], bool],
    ) -> None:
        """`follow` walks a subquery. `suspects` are the routines that may give a masked value, in lower case.

        `is_bare_call` tells whether a name that is no column's may be that of a routine which cannot be looked into.
        """
        self._is_bare_call = is_bare_call
        self._suspects = suspects
        self._in_routine = in_routine
        self._rules = rules
        self._follow = follow
        self._windows: dict[tuple[int, str], Origins] = {}  # By the id of their SELECT, and their name.
        self.made_of = MadeOf()
        self.tested: list[Origins] = []  # What filters, joins and sorts have read.
        self.unbound: set[str] = set()  # Names in a WITH item that may be those of the place where it is used.
        self.equal: list[Origins] = []  # Columns that a condition holds equal, so that each tells the others' value.
        self.suspect_calls: dict[str, set[int]] = defaultdict(set)  # Their nodes' ids, by the routine's name.
        self.doubts: set[str] = set()  # The reasons that `unseen` was given.

    def unseen(self, reason: str) -> Origins:
        """The origin of a value that may be a masked one."""
        self.doubts.add(reason)
        return frozenset({(UNSEEN, reason)})

    def select(self, item: Selected) -> None:
        """Finds what the columns of one item of a select list are made of."""
        value = item.node.unalias()
        if is_star(value):
            self._select_star(value.this if isinstance(value, exp.Column) else value, item)
            return
        origins = self.of([value], item.scope)
        for column in item.columns:
            self.made_of.add(column, origins)

    def _select_star(self, star: exp.Expr, item: Selected) -> None:
        """A column that is not known may be made of any modifier."""
        modifiers = list(star.iter_expressions())
        if is_understood(star, item.scope.context):
            modifiers = [each.unalias() for each in star.args.get("replace") or ()]
        modified = self.of(modifiers, item.scope)
        self.made_of.hand_on(item.columns)
        for column in item.columns:
            if column.node:
                self.made_of.add(column, self.of([column.node], item.scope))
            if column.name is None:
                self.made_of.add(column, modified)

    def define_window(self, window: exp.Expr, scope: Scope) -> None:
        self._windows[id(window.parent_select), window.name.lower()] = self.of([window], scope)

    def condition(self, expressions: Sequence[exp.Expr], scope: Scope) -> None:
        """For what picks rows, and is not shown."""
        self.tested.append(self.of(expressions, scope, is_condition=True))

    def of(self, expressions: Iterable[exp.Expr], scope: Scope, *, is_condition: bool = False) -> Origins:
        """It loops, as a long chain of ORs is too deep to recurse over."""
        found: list[Origins] = []
        pending = list(expressions)
        while pending:
            node = pending.pop()
            if isinstance(node, QUERIES):
                found.append(self._subquery(node, scope))
            elif isinstance(node, exp.Column):
                names = [part.name.lower() for part in node.parts]
                found.append(self._bare_call(node, names, scope) or self._column(names, scope))
            elif isinstance(node, exp.Table) or (isinstance(node, exp.In) and node.args.get("field")):
                raise Unclear("it names a table in an unusual place")
            else:
                if is_condition:
                    self._note_equality(node, scope)
                found.append(self._beyond_its_parts(node, scope))
                pending += node.iter_expressions()
        return NONE.union(*found)

    def _subquery(self, node: exp.Expr, scope: Scope) -> Origins:
        """Its value also tells what its conditions found. EXISTS tells only that."""
        first = len(self.tested)
        shown = self._shown(node, scope)
        tested = NONE.union(*self.tested[first:])
        return tested if isinstance(node.parent, exp.Exists) else shown | tested

    def _beyond_its_parts(self, node: exp.Expr, scope: Scope) -> Origins:
        if isinstance(node, exp.Star | exp.Columns | exp.PositionalColumn) and not isinstance(node.parent, exp.Count):
            return self.made_of.merged(_columns_of(scope.relations))
        if isinstance(node, exp.Anonymous) and (called := node.name.lower()) in self._suspects:
            self.suspect_calls[called].add(id(node))
            return self.unseen(calls_suspect(called))
        if isinstance(node, exp.Window):
            return self._windows.get((id(node.parent_select), node.alias.lower()), NONE)
        if isinstance(node, exp.Identifier | exp.Var) and not isinstance(node.parent, exp.TableAlias | exp.ColumnDef):
            return self._unmarked_column(node, scope)
        return NONE

    def _unmarked_column(self, node: exp.Expr, scope: Scope) -> Origins:
        """In a lambda or a rare form of call, sqlglot does not mark a column as one."""
        rows = scope.named(node.name) if isinstance(node.parent, exp.Dot) and node.arg_key == "this" else []
        columns = [each for each in scope.possible(None, node.name) if each.name]
        return self.made_of.merged([*columns, *_columns_of(rows)])

    def _note_equality(self, node: exp.Expr, scope: Scope) -> None:
        if isinstance(node, exp.EQ | exp.NullSafeEQ):
            sides = [node.this, node.expression]
        elif isinstance(node, exp.In) and (query := node.args.get("query")):
            sides = [node.this, query]
        else:
            return
        if all(side.find(exp.Column, exp.Anonymous) for side in sides):
            self.equal.append(NONE.union(*(self._shown(side, scope) for side in sides)))

    def _shown(self, side: exp.Expr, scope: Scope) -> Origins:
        if not isinstance(side, QUERIES):
            return self.of([side], scope)
        query = scope.subquery(side)
        self._follow(query)
        return self.made_of.merged(query.columns)

    def _bare_call(self, node: exp.Expr, names: Sequence[str], scope: Scope) -> Origins:
        """What comes of a routine that is called without brackets; nothing if the name is no such call."""
        name = names[-1]
        if name not in self._suspects and not self._is_bare_call(name):
            return NONE
        if scope.possible(None, name) or scope.named(name) or name == "*":
            return NONE
        self.suspect_calls[name].add(id(node))
        return self.unseen(calls_suspect(name))

    def _column(self, names: Sequence[str], scope: Scope) -> Origins:
        """`a.b.c` may be a column of the table `a.b`, or a field of the column `a.b` or `a`."""
        pairs = zip([None, *names], names, strict=False)
        columns = [each for pair in pairs for each in scope.possible(*pair)]
        if len(names) == 1:
            if _has_known_name(columns):
                return self.made_of.merged(columns)
            if whole_rows := scope.named(names[0]):
                return self.made_of.merged([*columns, *_columns_of(whole_rows)])
            return self._unlisted_column(names, columns, _every_relation(scope), scope)

        qualified = scope.possible(names[-2], names[-1], has_schema=len(names) > 2)
        if _has_known_name(qualified):
            return self.made_of.merged(qualified)
        relations = scope.named(names[-2])
        if _has_known_name(columns) and not relations:
            return self.made_of.merged(columns)
        return self._unlisted_column(names, columns, relations or _every_relation(scope), scope)

    def _unlisted_column(
        self, names: Sequence[str], columns: list[Output], relations: list[Relation], scope: Scope
    ) -> Origins:
        """A call on a whole row that is written `t.f`, or a column under a name that no catalog has."""
        name, rules = names[-1], self._rules
        if name in rules.system_columns | rules.key_aliases:
            return self.made_of.merged(columns) | _in_each_table(relations, ROW_NUMBER)
        self._note_late_binding(name, columns, scope)
        if not is_counted(_columns_of(relations)):
            relations = [each for each in relations if not each.table]  # It is one of a function's columns.
        unlisted = set() if name == "*" else _in_each_table(relations, name)
        if self._in_routine and len(names) == 1 and all(each.table for each in relations):
            return self.made_of.merged(columns) | unlisted  # It is a parameter.
        return self.made_of.merged([*columns, *_columns_of(relations)]) | unlisted

    def _note_late_binding(self, name: str, columns: Sequence[Output], scope: Scope) -> None:
        """Raises Unclear if the name can only be one of the place where its WITH item is used."""
        if any(each.binds_late for each in scope.outwards()):
            self.unbound.add(name)
            if not columns:
                raise Unclear(f"a WITH item takes {name} from the place where it is used")
