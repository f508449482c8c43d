"""Walks a query, with its subqueries, WITH items and views, and notes what it asks of each table.

It need not be exact: whatever it notes only leads to proposals, which are judged afterwards.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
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
from dbmcp.features.advice.scopes import Relation, Scope, Term, Text
from dbmcp.sql.parsing import parse
from dbmcp.sql.refusals import slip_hint
from dbmcp.sql.statements import Statement

_MOST_NODES = 100_000
_MOST_VIEWS = 100  # For one query, as views of views multiply.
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
        walk = _Walk(self, root)
        walk.query(root, Scope(Text(parsed.text, statement.rules.dialect, shows_constants=self._shows_constants)))
        return walk.accesses


class _Walk:
    def __init__(self, reader: Reader, root: exp.Expr) -> None:
        self.accesses: list[Access] = []
        self._reader, self._catalog, self._root = reader, reader.catalog, root
        self._results: dict[int, tuple[exp.Expr, Relation]] = {}  # It holds each node, so that its id stays its own.
        self._views = 0

    def query(self, node: exp.Expr, outer: Scope) -> Relation:
        if id(node) not in self._results:
            self._results[id(node)] = node, self._query(node, Scope(outer.text, outer))
        return self._results[id(node)][1]

    def _query(self, node: exp.Expr, scope: Scope) -> Relation:
        for item in node.ctes if isinstance(node, exp.Query) else ():
            scope.with_items[item.alias.lower()] = Relation()  # A recursive item names itself.
            scope.with_items[item.alias.lower()] = self.query(item.this, scope).renamed(item.alias_column_names)
        if isinstance(node, exp.Select):
            return self._select(node, scope)
        if isinstance(node, exp.SetOperation):
            sides = zip(self.query(node.this, scope).columns, self.query(node.expression, scope).columns, strict=False)
            return Relation([(name, [*left, *right]) for (name, left), (_, right) in sides])
        return self.query(node.this, scope) if isinstance(node, exp.Subquery) else Relation()

    def _select(self, node: exp.Select, scope: Scope) -> Relation:
        outside = list(self.accesses)
        if first := node.args.get("from_"):
            self._from(first.this, scope)
        self._joins(node, scope)
        if where := node.args.get("where"):
            self._conditions(where.this, scope)
        result = Relation([column for item in node.expressions for column in _outputs(item, scope)])
        if not isinstance(node.parent, exp.Exists):
            _need_stars(node, scope)
        self._parts(node, scope, result)
        _note_orders(node, scope, result)
        for access in self.accesses[len(outside) :]:
            access.is_correlated |= any(link.partner in outside for link in access.links)
        return result

    def _parts(self, node: exp.Select, scope: Scope, result: Relation) -> None:
        """Notes the columns, subqueries and windows, wherever in the query they stand."""
        for part in node.walk(prune=lambda part: part is not node and _is_walked_apart(part)):
            if isinstance(part, exp.Column):
                _need(scope.column(part))
            elif isinstance(part, exp.Query) and part is not node and part.arg_key != "with_":
                self._subquery(part, scope)
            elif isinstance(part, exp.Window):
                _note_order([*part.args.get("partition_by", ()), *_items(part, "order")], scope, result)

    def _subquery(self, node: exp.Expr, scope: Scope) -> None:
        if not isinstance(node.parent, exp.From | exp.Join | exp.Lateral) or node.arg_key != "this":
            self.query(node, scope)

    def _conditions(self, node: exp.Expr, scope: Scope) -> None:
        Conditions(scope, lambda query: self.query(query, scope)).read(node)

    def _joins(self, node: exp.Expr, scope: Scope) -> None:
        for join in node.args.get("joins") or ():
            earlier = [relation for _, relation in scope.relations]
            self._from(join.this, scope)
            if condition := join.args.get("on"):
                self._conditions(condition, scope)
            _link_shared_columns(join, earlier, scope.relations[-1][1])

    def _from(self, node: exp.Expr, scope: Scope) -> None:
        if isinstance(node, exp.Subquery) and isinstance(node.this, exp.Table):  # Joins in brackets.
            self._from(node.this, scope)
        else:
            relation = Relation()
            if isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier):
                relation = self._named(node, scope)
            elif isinstance(node, exp.Subquery | exp.Lateral):
                relation = self.query(node.this, scope)
            scope.relations.append((node.alias_or_name.lower(), relation.renamed(node.alias_column_names)))
        self._joins(node, scope)

    def _named(self, node: exp.Table, scope: Scope) -> Relation:
        name = node.name.lower()
        if not node.db:
            for each in scope.outwards():
                if name in each.with_items:
                    return each.with_items[name]
        table = self._catalog.lookup(node.db or None, node.name)
        if not table:
            return Relation([])
        if table.type == "view":
            return self._view(table, scope.text.dialect)
        if table.type not in _INDEXED:
            return Relation([(column.name.lower(), ()) for column in table.columns])
        return self._accessed(node, table)

    def _accessed(self, node: exp.Table, table: Table) -> Relation:
        """Notes an access to a table that can be indexed."""
        is_first = isinstance(node.parent, exp.From) and node.parent.parent is self._root
        access = Access(table, node.alias_or_name, is_first=is_first)
        self.accesses.append(access)
        masked, spell = self._catalog.masked(table), self._catalog.spell
        terms = {column.name: [Term(access, Key(spell(column.name), (column.name,)))] for column in table.columns}
        # A masked column gives no term, so no constant that a view compares it with can reach an index's text.
        access.needed |= masked
        return Relation([(name.lower(), () if name in masked else terms[name]) for name in terms])

    def _view(self, view: Table, dialect: str) -> Relation:
        self._views += 1
        names = [column.name for column in view.columns]
        sql = self._reader.details(view).definition
        if sql and self._views <= _MOST_VIEWS and not self._catalog.mentions_hidden(sql):
            with suppress(SqlglotError):
                root = sqlglot.parse_one(sql, dialect)
                text = Text(sql, dialect, shows_constants=not self._catalog.masked(view))
                return self.query(root.expression if isinstance(root, exp.Create) else root, Scope(text)).renamed(names)
        return Relation([(name.lower(), ()) for name in names])


def _is_walked_apart(node: exp.Expr) -> bool:
    return isinstance(node, exp.Query | exp.With)


def _need(terms: Sequence[Term]) -> None:
    for term in terms:
        term.access.needed.update(term.key.columns)


def _need_stars(node: exp.Select, scope: Scope) -> None:
    """Every column that a * in the select list stands for."""
    for item in node.expressions:
        if item.is_star:
            for _, terms in _outputs(item, scope):
                _need(terms)


def _outputs(item: exp.Expr, scope: Scope) -> list[tuple[str, Sequence[Term]]]:
    if (not isinstance(item, exp.Star) and not isinstance(item.this, exp.Star)) or isinstance(item, exp.Func):
        return [(item.alias_or_name.lower(), scope.terms(item.unalias()))]
    table = item.text("table").lower()
    return [column for alias, relation in scope.relations if table in ("", alias) for column in relation.columns]


def _items(node: exp.Expr, clause: str) -> list[exp.Expr]:
    return list(found.expressions) if (found := node.args.get(clause)) else []


def _link_shared_columns(join: exp.Join, earlier: Sequence[Relation], joined: Relation) -> None:
    """Those that USING names, or that a natural join matches."""
    if join.method == "NATURAL":
        names = [name for name, _ in joined.columns]
    else:
        names = [name.name.lower() for name in join.args.get("using") or ()]
    for name in names:
        candidates = (relation.get(name) for relation in earlier)
        if left := next(filter(None, candidates), None):
            right = joined.get(name) or ()
            link(left, right)
            link(right, left)
            _need([*left, *right])


def _row_limit(node: exp.Select) -> int | None:
    if not (limit := node.args.get("limit")):
        return None
    count = limit.args.get("count") or limit.expression
    return int(count.name) if count and count.is_int else None


def _note_orders(node: exp.Select, scope: Scope, result: Relation) -> None:
    groups = _items(node, "group")
    rows = None if groups else _row_limit(node)
    _note_order(_items(node, "order"), scope, result, rows)
    _note_order(groups, scope, result)
    if distinct := node.args.get("distinct"):
        _note_order(_items(distinct, "on") or node.expressions, scope, result)
    for item in node.expressions:
        for extreme in item.find_all(exp.Min, exp.Max):
            if extreme.parent_select is node:
                _note_order([*groups, extreme.this], scope, result, None if groups else 1)


def _note_order(items: Sequence[exp.Expr], scope: Scope, result: Relation, limit: int | None = None) -> None:
    """An index can give the first keys of an order, as far as they are of one table."""
    found: dict[Access, list[Key]] = {}
    for place, item in enumerate(items):
        descending = bool(item.args.get("desc"))
        nulls_low = isinstance(item, exp.Ordered) and bool(item.args.get("nulls_first")) != descending
        for access, key in _sorted_by(item.this if isinstance(item, exp.Ordered) else item.unalias(), scope, result):
            if len(found.get(access, ())) == place:
                sorted_key = key._replace(is_sorted=True, descending=descending, nulls_low=nulls_low)
                found.setdefault(access, []).append(sorted_key)
    for access, keys in found.items():
        if limit is not None and access.limit is None and len(keys) == len(items):
            access.orders.insert(0, tuple(keys))
            access.limit = limit
        else:
            access.orders.append(tuple(keys))


def _sorted_by(node: exp.Expr, scope: Scope, result: Relation) -> Sequence[Term]:
    """It may be a result's column, by number or by name."""
    if node.is_int and 0 < int(node.name) <= len(result.columns):
        return result.columns[int(node.name) - 1][1]
    if isinstance(node, exp.Column) and not node.table and (terms := result.get(node.name.lower())) is not None:
        return terms
    return scope.terms(node)
