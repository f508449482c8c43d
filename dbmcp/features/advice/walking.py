"""Walks a query, with its subqueries, WITH items and views, and notes what it asks of each table.

It need not be exact: whatever it notes only leads to proposals, which are judged afterwards.
"""

from collections.abc import Callable, Sequence
from functools import cache

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Details, Table
from dbmcp.engine.indexing import Key
from dbmcp.errors import SqlError
from dbmcp.features.advice.accesses import Access
from dbmcp.features.advice.conditions import Conditions, link
from dbmcp.features.advice.terms import ParsedText, Term, Terms
from dbmcp.sql.parsing import parse
from dbmcp.sql.refusals import slip_hint
from dbmcp.sql.resolver import Join, Query, Relation, Scope, Tables, resolve
from dbmcp.sql.resolver.nodes import is_star, is_subquery
from dbmcp.sql.statements import Statement

_MOST_NODES = 100_000
_INDEXED = ("table", "materialized view")


class Reader:
    """Reads the queries of one call."""

    def __init__(self, catalog: Catalog, details: Callable[[Table], Details], *, shows_constants: bool) -> None:
        self.catalog = catalog
        self.details = cache(details)
        self._shows_constants = shows_constants

    def accesses(self, statement: Statement) -> list[Access]:
        parsed = parse(statement, max_nodes=_MOST_NODES)
        if len(parsed.roots) != 1 or not isinstance(root := parsed.roots[0], exp.Query | exp.Values):
            raise SqlError("The statement has a mistake or rare syntax, or is too long.", slip_hint(statement))
        dialect = statement.rules.dialect
        texts = _Texts(self, dialect)
        texts.add(root, ParsedText(parsed.text, dialect, shows_constants=self._shows_constants))
        walk = _Walk(self.catalog, root, Terms(texts.text_of))
        walk.visit(resolve(root, texts, statement.rules))
        return walk.accesses


class _Texts(Tables):
    """The tables of one statement, with the texts of that statement and of its views."""

    def __init__(self, reader: Reader, dialect: str) -> None:
        self._reader, self._catalog, self._dialect = reader, reader.catalog, dialect
        self._texts: dict[int, tuple[exp.Expr, ParsedText]] = {}  # It holds each root, so that its id stays its own.

    def add(self, root: exp.Expr, text: ParsedText) -> None:
        self._texts[id(root)] = root, text

    def text_of(self, node: exp.Expr) -> ParsedText:
        return self._texts[id(node.root())][1]

    def find(self, parts: Sequence[exp.Expr]) -> Table | None:
        """A recorded statement may have run with another search path."""
        name = parts[-1]
        schema = name.parent.text("db") if name.parent else ""  # In `shop..sale`, the part before is a database.
        return self._catalog.lookup(schema or None, name.name)

    def definition(self, view: Table) -> exp.Expr | None:
        sql = self._reader.details(view).definition
        if not sql or self._catalog.mentions_hidden(sql):
            return None
        try:
            root = sqlglot.parse_one(sql, self._dialect)
        except SqlglotError:
            return None
        self.add(root, ParsedText(sql, self._dialect, shows_constants=not self._catalog.masked(view)))
        return root


class _Walk:
    def __init__(self, catalog: Catalog, root: exp.Expr, terms: Terms) -> None:
        self.accesses: list[Access] = []
        self._catalog, self._root, self._terms = catalog, root, terms
        self._visited: set[Query] = set()

    def visit(self, query: Query) -> None:
        if query in self._visited:
            return
        self._visited.add(query)
        for inner in (*(item.query for item in query.with_items), *query.parts):
            if inner:
                self.visit(inner)
        if isinstance(query.node, exp.Select):
            self._select(query)

    def _select(self, query: Query) -> None:
        outside = list(self.accesses)
        for step in query.steps:
            if isinstance(step, Join):
                self._join(step)
            else:
                self._relation(step)
        if where := query.node.args.get("where"):
            self._conditions(where.this, query.scope)
        if not isinstance(query.node.parent, exp.Exists):
            self._need_stars(query)
        self._parts(query)
        _note_orders(query, self._terms)
        for access in self.accesses[len(outside) :]:
            access.is_correlated |= any(link.partner in outside for link in access.links)

    def _need_stars(self, query: Query) -> None:
        for item in query.selected:
            if is_star(item.node):
                _need([term for column in item.columns for term in self._terms.of_output(column)])

    def _parts(self, query: Query) -> None:
        """Notes the columns, subqueries and windows, wherever in the query they stand."""
        for node, scope in query.nodes():
            if isinstance(node, exp.Column):
                _need(self._terms.of_column(node, scope))
            elif is_subquery(node):
                self.visit(scope.subquery(node))
            elif isinstance(node, exp.Window):
                _note_order([*node.args.get("partition_by", ()), *_items(node, "order")], query, self._terms)

    def _conditions(self, node: exp.Expr, scope: Scope) -> None:
        Conditions(self._terms, scope, self.visit).read(node)

    def _join(self, join: Join) -> None:
        if join.condition:
            self._conditions(join.condition, join.scope)
        for pair in join.pairs:
            left, right = map(self._terms.of_output, pair)
            link(left, right)
            link(right, left)
            _need([*left, *right])

    def _relation(self, relation: Relation) -> None:
        if relation.query:
            self.visit(relation.query)
        elif relation.table and relation.table.type in _INDEXED:
            self._access(relation, relation.table)

    def _access(self, relation: Relation, table: Table) -> None:
        node = relation.node
        is_first = isinstance(node.parent, exp.From) and node.parent.parent is self._root
        access = Access(table, node.alias_or_name, is_first=is_first)
        self.accesses.append(access)
        masked = self._catalog.masked(table)
        access.needed |= masked
        for output in (*relation.unaliased, *relation.unstarred):
            # A masked column gives no term, so no constant that a view compares it with can reach an index's text.
            if output.column and (name := output.column.name) not in masked:
                self._terms.store(output, Term(access, Key(self._catalog.spell(name), (name,))))


def _need(terms: Sequence[Term]) -> None:
    for term in terms:
        term.access.needed.update(term.key.columns)


def _items(node: exp.Expr, clause: str) -> list[exp.Expr]:
    return list(found.expressions) if (found := node.args.get(clause)) else []


def _row_limit(node: exp.Expr) -> int | None:
    if not (limit := node.args.get("limit")):
        return None
    count = limit.args.get("count") or limit.expression
    return int(count.name) if count and count.is_int else None


def _note_orders(query: Query, terms: Terms) -> None:
    node = query.node
    groups = _items(node, "group")
    rows = None if groups else _row_limit(node)
    _note_order(_items(node, "order"), query, terms, rows)
    _note_order(groups, query, terms)
    if distinct := node.args.get("distinct"):
        _note_order(_items(distinct, "on") or node.expressions, query, terms)
    for item in node.expressions:
        for extreme in item.find_all(exp.Min, exp.Max):
            if extreme.parent_select is node:
                _note_order([*groups, extreme.this], query, terms, None if groups else 1)


def _note_order(items: Sequence[exp.Expr], query: Query, terms: Terms, limit: int | None = None) -> None:
    """An index can give the first keys of an order, as far as they are of one table."""
    found: dict[Access, list[Key]] = {}
    for place, item in enumerate(items):
        descending = bool(item.args.get("desc"))
        nulls_low = isinstance(item, exp.Ordered) and bool(item.args.get("nulls_first")) != descending
        for access, key in _sorted_by(item.this if isinstance(item, exp.Ordered) else item.unalias(), query, terms):
            if len(found.get(access, ())) == place:
                sorted_key = key._replace(is_sorted=True, descending=descending, nulls_low=nulls_low)
                found.setdefault(access, []).append(sorted_key)
    for access, keys in found.items():
        if limit is not None and access.limit is None and len(keys) == len(items):
            access.orders.insert(0, tuple(keys))
            access.limit = limit
        else:
            access.orders.append(tuple(keys))


def _sorted_by(node: exp.Expr, query: Query, terms: Terms) -> Sequence[Term]:
    """It may be a result's column, by number or by name."""
    output = query.term(node)
    return terms.of_output(output) if output else terms.of(node, query.scope)
