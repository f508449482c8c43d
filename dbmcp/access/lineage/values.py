"""The stored columns that an expression of a view is made of."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

from sqlglot import exp

from dbmcp.access.lineage.origins import NONE, UNSEEN, Field, Origins, Relation, Scope, Unclear, is_counted, merged
from dbmcp.catalog.model import TableKey
from dbmcp.sql.rules import Rules

QUERIES = (exp.Select, exp.SetOperation, exp.Subquery)
ROW_NUMBER = "\0row"  # Stands among a table's columns for its system columns, one of which may be its key.


def calls_suspect(name: str) -> str:
    return f"it calls {name}, which may read what is masked or hidden"


def _fields_of_all(relations: Iterable[Relation]) -> list[Field]:
    return [each for relation in relations for each in relation.fields]


def _has_known_name(fields: Iterable[Field]) -> bool:
    return any(each.name for each in fields)


def _in_each_table(relations: Iterable[Relation], column: str) -> set[tuple[TableKey, str]]:
    return {(each.table, column) for each in relations if each.table}


def _every_relation(scope: Scope) -> list[Relation]:
    return [relation for each in scope.outwards() for relation in each.relations]


def _has_unclear_modifier(star: exp.Expr) -> bool:
    """Any but REPLACE, and EXCEPT with bare names."""
    others = [key for key, value in star.args.items() if value and key not in ("except_", "replace")]
    return bool(others) or any(each.args.get("table") for each in star.args.get("except_") or ())


def _unmarked_column(node: exp.Expr, scope: Scope) -> Origins:
    """In a lambda or a rare form of call, sqlglot does not mark a column as one."""
    name = node.name.lower()
    rows = scope.named(name) if isinstance(node.parent, exp.Dot) and node.arg_key == "this" else []
    columns = [each for each in scope.matching("", name) if each.name]
    return merged([*columns, *_fields_of_all(rows)])


class Values:
    """Expressions, and what the conditions among them have shown so far."""

    def __init__(
        self,
        rules: Rules,
        fields_of: Callable[[exp.Expr, Scope], list[Field]],
        suspects: Collection[str],
        *,
        in_routine: bool,
        is_bare_call: Callable[[str], bool],
    ) -> None:
        """`suspects` are the routines that may give a masked value, in lower case.

        `is_bare_call` tells whether a name that is no column's may be that of a routine which cannot be looked into.
        """
        self._is_bare_call = is_bare_call
        self._suspects = suspects
        self._in_routine = in_routine
        self._rules = rules
        self._fields_of = fields_of
        self.tested: list[Origins] = []  # What filters, joins and sorts have read.
        self.unbound: set[str] = set()  # Names in a WITH item that may be those of the place where it is used.
        self.equal: list[Origins] = []  # Columns that a condition holds equal, so that each tells the others' value.
        self.suspect_calls: dict[str, set[int]] = defaultdict(set)  # Their nodes' ids, by the routine's name.
        self.doubts: set[str] = set()  # The reasons that `unseen` was given.

    def unseen(self, reason: str) -> Origins:
        """The origin of a value that may be a masked one."""
        self.doubts.add(reason)
        return frozenset({(UNSEEN, reason)})

    def selected(self, expression: exp.Expr, star: Sequence[Field], scope: Scope) -> list[Field]:
        """The columns of one item of a select list."""
        value = expression.unalias()
        if isinstance(value, exp.Star):
            return self._starred(value, star, scope)
        if isinstance(value, exp.Column) and isinstance(value.this, exp.Star):
            relations = [each for each in scope.relations if each.name == value.table.lower()]
            if len(relations) == 1:
                return self._starred(value.this, relations[0].star, scope)
        origins = self.of([value], scope)
        if self._may_spread(value):
            return [Field(None, origins)]
        if expression.alias:
            aliased = Field(expression.alias.lower(), origins)
            scope.aliases.append(aliased)
            return [aliased]
        name = value.name if isinstance(value, exp.Column) else ""
        return [Field(name.lower(), origins)]

    def _starred(self, star: exp.Expr, fields: Sequence[Field], scope: Scope) -> list[Field]:
        if _has_unclear_modifier(star):
            return [Field(None, merged(fields) | self.of(star.iter_expressions(), scope))]
        replaced = {each.alias.lower(): self.of([each.unalias()], scope) for each in star.args.get("replace") or ()}
        left_out = {each.name.lower() for each in star.args.get("except_") or ()}
        return [
            Field(
                each.name,
                replaced.get(each.name, each.origins) if each.name else each.origins.union(*replaced.values()),
            )
            for each in fields
            if each.name not in left_out
        ]

    def _may_spread(self, value: exp.Expr) -> bool:
        """Whether one item can become several columns: `(row).*`, or a struct that is unnested."""
        for node in value.walk(prune=lambda each: isinstance(each, QUERIES)):
            call = node.find_ancestor(exp.Func) if isinstance(node, exp.Star) else None
            if isinstance(node, exp.Columns) or (
                isinstance(node, exp.Star) and not (call and call.depth >= value.depth)
            ):
                return not isinstance(value, exp.Cast)
        return False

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
        fields = self._fields_of(node, scope)
        return (NONE if isinstance(node.parent, exp.Exists) else merged(fields)).union(*self.tested[first:])

    def _beyond_its_parts(self, node: exp.Expr, scope: Scope) -> Origins:
        if isinstance(node, exp.Star | exp.Columns | exp.PositionalColumn) and not isinstance(node.parent, exp.Count):
            return merged(_fields_of_all(scope.relations))
        if isinstance(node, exp.Anonymous) and (called := node.name.lower()) in self._suspects:
            self.suspect_calls[called].add(id(node))
            return self.unseen(calls_suspect(called))
        if isinstance(node, exp.Window):
            return scope.windows.get(node.alias.lower(), NONE)
        if isinstance(node, exp.Identifier | exp.Var) and not isinstance(node.parent, exp.TableAlias | exp.ColumnDef):
            return _unmarked_column(node, scope)
        return NONE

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
        return merged(self._fields_of(side, scope)) if isinstance(side, QUERIES) else self.of([side], scope)

    def _bare_call(self, node: exp.Expr, names: Sequence[str], scope: Scope) -> Origins:
        """What comes of a routine that is called without brackets; nothing if the name is no such call."""
        name = names[-1]
        if name not in self._suspects and not self._is_bare_call(name):
            return NONE
        if scope.matching("", name) or scope.named(name) or name == "*":
            return NONE
        self.suspect_calls[name].add(id(node))
        return self.unseen(calls_suspect(name))

    def _column(self, names: Sequence[str], scope: Scope) -> Origins:
        """`a.b.c` may be a column of the table `a.b`, or a field of the column `a.b` or `a`."""
        fields = [each for pair in zip(["", *names], names, strict=False) for each in scope.matching(*pair)]
        if len(names) == 1:
            if _has_known_name(fields):
                return merged(fields)
            if whole_rows := scope.named(names[0]):
                return merged([*fields, *_fields_of_all(whole_rows)])
            return self._unlisted_column(names, fields, _every_relation(scope), scope)

        qualified = scope.matching(*names[-2:], has_schema=len(names) > 2)
        if _has_known_name(qualified):
            return merged(qualified)
        relations = scope.named(names[-2])
        if _has_known_name(fields) and not relations:
            return merged(fields)
        return self._unlisted_column(names, fields, relations or _every_relation(scope), scope)

    def _unlisted_column(
        self, names: Sequence[str], fields: list[Field], relations: list[Relation], scope: Scope
    ) -> Origins:
        """A call on a whole row that is written `t.f`, or a column under a name that no catalog has."""
        name, rules = names[-1], self._rules
        if name in rules.system_columns | rules.key_aliases:
            return merged(fields) | _in_each_table(relations, ROW_NUMBER)
        self._note_late_binding(name, fields, scope)
        if not is_counted(_fields_of_all(relations)):
            relations = [each for each in relations if not each.table]  # It is one of a function's columns.
        unlisted = set() if name == "*" else _in_each_table(relations, name)
        if self._in_routine and len(names) == 1 and all(each.table for each in relations):
            return merged(fields) | unlisted  # It is a parameter.
        return merged([*fields, *_fields_of_all(relations)]) | unlisted

    def _note_late_binding(self, name: str, fields: Sequence[Field], scope: Scope) -> None:
        """Raises Unclear if the name can only be one of the place where its WITH item is used."""
        if any(each.binds_late for each in scope.outwards()):
            self.unbound.add(name)
            if not fields:
                raise Unclear(f"a WITH item takes {name} from the place where it is used")
