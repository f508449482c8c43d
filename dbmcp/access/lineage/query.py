"""Follows the stored columns from a view's FROM to its result. Where engines read a name differently, it takes all."""

from collections.abc import Callable, Collection, Sequence

from sqlglot import exp

from dbmcp.access.lineage.origins import MADE, Origins, Unclear
from dbmcp.access.lineage.schema import Schema
from dbmcp.access.lineage.values import Values
from dbmcp.catalog.model import Table, TableKey
from dbmcp.sql.classify import first_match
from dbmcp.sql.resolver import Join, Output, Query, Relation, Scope, Tables, WithItem, resolve
from dbmcp.sql.resolver.nodes import WRITES, children

# The parts of a query that choose or order its rows, and leave its columns as they are.
_ROW_CLAUSES = frozenset(
    "where group having qualify order limit offset distinct locks hint options connect operation_modifiers sample "
    "hints indexed version partition when".split()
)
_OWN_STEPS = frozenset(
    "with_ this expression expressions from_ joins laterals windows alias db catalog only ordinality rows_from view "
    "cross_apply outer".split()
)


class _SchemaTables(Tables):
    """The tables as SQL that is stored in one schema names them."""

    def __init__(self, schema: Schema, own_schema: str) -> None:
        self._schema = schema
        self._own_schema = own_schema

    def find(self, parts: Sequence[exp.Expr]) -> Table | None:
        return self._schema.find(self._own_schema, parts)


class QueryWalk:
    """One walk over one view."""

    def __init__(
        self,
        schema: Schema,
        own_schema: str,
        suspects: Collection[str] = (),
        *,
        in_routine: bool = False,
        is_bare_call: Callable[[str], bool] = lambda _: False,
    ) -> None:
        self._schema = schema
        self._named = _SchemaTables(schema, own_schema)
        self.tables: set[TableKey] = set()  # Those that it has met.
        self.values = Values(schema.rules, self._query, suspects, in_routine=in_routine, is_bare_call=is_bare_call)
        self.made_of = self.values.made_of
        self._recursions: set[int] = set()  # The WITH items that have named themselves, by their nodes' ids.

    def columns(self, root: exp.Expr) -> Sequence[Output]:
        """Those of a query's result. `made_of` then has their origins."""
        query = resolve(root, self._named, self._schema.rules)
        self._query(query)
        return query.columns

    def _query(self, query: Query) -> None:
        node = query.node
        for item in query.with_items:
            self._with_item(item)
        if isinstance(node, exp.Select):
            self._select(query)
        elif isinstance(node, WRITES) or node.args.get("joins"):
            raise Unclear("it holds a rare form of query")
        elif query.parts:
            for part in query.parts:
                self._query(part)
            self.made_of.hand_on(query.columns)
            self._row_clauses(node, query.scope)
        elif isinstance(node.unnest(), exp.Values):
            self.made_of.add(query.columns[0], self.values.of(query.clauses, query.scope))
        else:
            raise Unclear("it holds a rare form of query")

    def _with_item(self, item: WithItem) -> None:
        assert item.query
        known = None
        while (found := [self.made_of[column] for column in item.columns]) != known:
            known = found
            self._query(item.query)
            self.made_of.hand_on(item.columns)
            if id(item.node) not in self._recursions:  # In a recursion, each round can move a value to another column.
                return

    def _select(self, query: Query) -> None:
        for step in query.steps:
            if isinstance(step, Join):
                self._join(step)
            else:
                self._relation(step)
        before_aliases = query.selected[0].scope if query.selected else query.scope
        for window in query.node.args.get("windows") or ():
            self.values.define_window(window, before_aliases)
        for item in query.selected:
            self.values.select(item)
        self._row_clauses(query.node, query.scope)

    def _row_clauses(self, node: exp.Expr, scope: Scope) -> None:
        others = [key for key, value in node.args.items() if value and key not in _ROW_CLAUSES | _OWN_STEPS]
        if others and not isinstance(node, exp.SetOperation):
            raise Unclear("it has a clause that takes in whole rows, such as PIVOT")
        self.values.condition([each for each in node.iter_expressions() if each.arg_key in _ROW_CLAUSES], scope)

    def _relation(self, relation: Relation) -> None:
        node = relation.node
        self._follow_source(relation)
        if isinstance(node, exp.Table | exp.Subquery | exp.Lateral):
            self._row_clauses(node, relation.scope)
        self.made_of.hand_on([*relation.unaliased, *relation.star])
        for place, column in enumerate(relation.star):
            if not self.made_of[column]:
                self.made_of.add(column, frozenset({(MADE, f"{id(node)} {place}")}))

    def _follow_source(self, relation: Relation) -> None:
        """Finds the origins of what an item of FROM reads."""
        if relation.with_item:
            self._named_with_item(relation, relation.with_item)
        elif relation.table:
            self._table(relation, relation.table)
        elif relation.query:
            self._query(relation.query)
        elif relation.kind == "function":
            self.made_of.add(relation.unaliased[0], self._function(relation))
        elif relation.kind == "missing":
            self._missing_table(relation)

    def _named_with_item(self, relation: Relation, item: WithItem) -> None:
        if relation.table and not item.query:
            raise Unclear(f"{item.name.lower()} is both a table and a WITH item")
        if relation.table or not (item.query or item.is_recursion):
            raise Unclear(f"{item.name.lower()} may be a table or a WITH item")
        if item.is_recursion:
            self._recursions.add(id(item.node))
            self.made_of.hand_on(item.columns)

    def _table(self, relation: Relation, table: Table) -> None:
        self.tables.add(table.key)
        for output in (*relation.unaliased, *relation.unstarred):
            assert output.column
            self.made_of.add(output, frozenset({(table.key, output.column.name)}))
        if self._schema.rules.tables_as_values:  # A full-text table's own name stands for all its columns.
            for output in relation.unstarred:
                self.made_of.add(output, self.made_of.merged(relation.unaliased))

    def _missing_table(self, relation: Relation) -> None:
        """It may be another view."""
        assert isinstance(relation.node, exp.Table)
        written = ".".join(part.name for part in relation.node.parts)
        harmless = self._schema.rules.one_row_tables, self._schema.definitions.schema_tables
        if not any(first_match(pattern, [written]) for pattern in harmless):
            unseen = self.values.unseen(f"it reads {written}, which is not in the catalog")
            self.made_of.add(relation.unaliased[0], unseen)

    def _function(self, relation: Relation) -> Origins:
        """Each of its columns may be made of all its arguments."""
        call = relation.node.this
        if isinstance(call, exp.Literal | exp.Dot):
            raise Unclear("an item of its FROM is not a table of this database")
        origins = self.values.of(children(relation.node, but=["joins"]), relation.scope)
        if not isinstance(call, exp.Anonymous):
            return origins
        # To some engines `docs('word')` and `ONLY (t)` are tables.
        arguments = [each.this for each in call.expressions if type(each) is exp.Column]
        for name in (exp.to_identifier(call.name), *arguments):
            if table := self._named.find([name]):
                origins |= {(table.key, column.name) for column in table.columns}
        return origins

    def _join(self, join: Join) -> None:
        self.values.condition(children(join.node, but=["this"]), join.scope)
        if join.kind == "anti":  # It holds nothing equal.
            return
        both = [*join.left_columns, *join.right_columns]
        for name in _natural_names(join) if join.node.method == "NATURAL" else join.shared:
            compared = [column for column in both if column.lower_name == name or column.name is None]
            self.values.equal.append(self.made_of.merged(compared))


def _natural_names(join: Join) -> set[str]:
    """Those that both sides have. On some engines, what stands before a comma is part of the left side."""
    left = {column.lower_name for column in join.left_columns}
    right = {column.lower_name for column in join.right_columns}
    if "" in left | right:
        raise Unclear("the columns of a NATURAL JOIN are not known")
    return left & right
