"""Reads the conditions of WHERE and ON into the filters and links of their tables."""

from collections.abc import Callable, Sequence

from sqlglot import exp

from dbmcp.features.advice.accesses import Branch, Filter, Link
from dbmcp.features.advice.terms import Term, Terms
from dbmcp.sql.resolver import Query, Scope

_RANGES = {exp.GT: (">", "<"), exp.GTE: (">=", "<="), exp.LT: ("<", ">"), exp.LTE: ("<=", ">=")}
_CONSTANT_PARTS = (exp.Literal, exp.Boolean, exp.Neg, exp.Paren, exp.Cast, exp.DataType, exp.DataTypeParam)
_MOST_LISTED = 5


class Conditions:
    """Those of one query."""

    def __init__(
        self, terms: Terms, scope: Scope, visit: Callable[[Query], None], branch: Branch | None = None
    ) -> None:
        """`visit` notes the accesses of a subquery."""
        self._terms, self._scope, self._visit, self._branch = terms, scope, visit, branch

    def _terms_of(self, node: exp.Expr) -> Sequence[Term]:
        return self._terms.of(node, self._scope)

    def read(self, node: exp.Expr) -> None:
        if isinstance(node, exp.Paren):
            self.read(node.this)
        elif isinstance(node, exp.And):
            for part in node.flatten():
                self.read(part)
        elif isinstance(node, exp.Or):
            sides = list(node.flatten())
            for number, side in enumerate(sides):
                Conditions(self._terms, self._scope, self._visit, Branch(id(node), number, len(sides))).read(side)
        elif isinstance(node, exp.Not):
            self._negated(node.this.unnest())
        elif isinstance(node, exp.EQ | exp.NullSafeEQ):
            self._equal(node.this, node.expression)
            self._equal(node.expression, node.this)
        elif isinstance(node, exp.In):
            self._among(node)
        else:
            self._other(node)

    def _other(self, node: exp.Expr) -> None:
        if signs := _RANGES.get(type(node)):  # type: ignore[arg-type]
            self._range(node.this, f"{signs[0]} {{}}", [node.expression])
            self._range(node.expression, f"{signs[1]} {{}}", [node.this])
        elif isinstance(node, exp.Between):
            self._range(node.this, "BETWEEN {} AND {}", [node.args["low"], node.args["high"]])
        elif isinstance(node, exp.Is):
            self._is(node, is_negated=bool(node.args.get("negate")))
        elif isinstance(node, exp.Like) and not node.args.get("negate"):
            self._like(node)
        elif isinstance(node, exp.NEQ):
            for term in self._terms_of(node.this):
                self._add(term, Filter(term.key, "other", self._sql(term, "<> {}", [node.expression]), True))
        elif isinstance(node, exp.Column):
            for term in self._terms_of(node):
                self._add(term, Filter(term.key, "equal", term.key.sql, True))

    def _negated(self, node: exp.Expr) -> None:
        if isinstance(node, exp.Is):
            self._is(node, is_negated=not node.args.get("negate"))
        elif isinstance(node, exp.Column):
            for term in self._terms_of(node):
                self._add(term, Filter(term.key, "equal", f"NOT {term.key.sql}", True))

    def _is(self, node: exp.Is, *, is_negated: bool) -> None:
        if isinstance(node.expression, exp.Null | exp.Boolean):
            test = f"IS {'NOT ' * is_negated}{node.expression.sql()}"
            for term in self._terms_of(node.this):
                self._add(term, Filter(term.key, "other" if is_negated else "equal", f"{term.key.sql} {test}", True))

    def _equal(self, side: exp.Expr, other: exp.Expr) -> None:
        if isinstance(side, exp.Tuple) and isinstance(other, exp.Tuple):
            for pair in zip(side.expressions, other.expressions, strict=False):
                self._equal(*pair)
            return
        for term in self._terms_of(side):
            self._term_equal(term, side, other)

    def _term_equal(self, term: Term, side: exp.Expr, other: exp.Expr) -> None:
        if isinstance(other, exp.Any) and isinstance(other.this, exp.Query):
            self._link_to_result([side], other.this)
        elif columns := _columns(other):
            link([term], [each for column in columns for each in self._terms_of(column)])
        elif isinstance(other, exp.Any):
            self._add(term, Filter(term.key, "among"))
        else:
            self._add(term, Filter(term.key, "equal", self._sql(term, "= {}", [other]), True))

    def _among(self, node: exp.In) -> None:
        sides = node.this.expressions if isinstance(node.this, exp.Tuple) else [node.this]
        if query := node.args.get("query"):
            self._link_to_result(sides, query)
            return
        listed = node.expressions
        for term in [term for side in sides for term in self._terms_of(side)]:
            sql = self._sql(term, f"IN ({', '.join(['{}'] * len(listed))})", listed)
            self._add(
                term, Filter(term.key, "among" if len(listed) != 1 else "equal", sql, len(listed) <= _MOST_LISTED)
            )

    def _link_to_result(self, sides: Sequence[exp.Expr], node: exp.Expr) -> None:
        query = self._scope.subquery(node)
        self._visit(query)
        for side, column in zip(sides, query.columns, strict=False):
            outer, inner = self._terms_of(side), self._terms.of_output(column)
            link(outer, inner)
            link(inner, outer)

    def _range(self, side: exp.Expr, form: str, bounds: Sequence[exp.Expr]) -> None:
        if isinstance(side, exp.Tuple):  # As in paging by key.
            side, bounds = side.expressions[0], []
        others = [each.access for bound in bounds for column in _columns(bound) for each in self._terms_of(column)]
        for term in self._terms_of(side):
            if term.access not in others:
                self._add(term, Filter(term.key, "range", self._sql(term, form, bounds)))

    def _like(self, node: exp.Like) -> None:
        pattern = node.expression.this if isinstance(node.expression, exp.Cast) else node.expression
        if pattern.is_string and pattern.name[:1] not in ("", "%", "_"):
            for term in self._terms_of(node.this):
                key = term.key._replace(for_patterns=True)
                self._add(term, Filter(key, "range", self._sql(term, "LIKE {}", [pattern])))

    def _sql(self, term: Term, form: str, values: Sequence[exp.Expr]) -> str:
        """Empty unless the values are plain constants that may be shown. The parser is given '' for an odd string."""
        if not values:
            return ""
        text = self._terms.text_of(values[0])
        for value in values:
            for part in value.walk():
                if not isinstance(part, _CONSTANT_PARTS):
                    return ""
                if isinstance(part, exp.Literal) and not (text.shows_constants and part.name):
                    return ""
        key = f"({term.key.sql})" if term.key.is_expression else term.key.sql
        return f"{key} {form.format(*(_plain(value).sql(text.dialect) for value in values))}"

    def _add(self, term: Term, found: Filter) -> None:
        may_be_partial = found.may_be_partial and bool(found.sql) and not self._branch
        term.access.filters.append(found._replace(may_be_partial=may_be_partial, branch=self._branch))


def link(terms: Sequence[Term], others: Sequence[Term]) -> None:
    """Notes that each of the terms is looked up by the others' values."""
    partners = list(dict.fromkeys(other.access for other in others))
    for term in terms:
        if term.access not in partners:
            term.access.links += [Link(term.key, partner) for partner in partners] or [Link(term.key, None)]


def _columns(node: exp.Expr) -> list[exp.Column]:
    """Those outside its subqueries."""
    return [part for part in node.walk(prune=lambda part: isinstance(part, exp.Query)) if isinstance(part, exp.Column)]


def _plain(value: exp.Expr) -> exp.Expr:
    """A view's text casts each string to the type that it would have anyway."""
    is_needless = isinstance(value, exp.Cast) and value.this.is_string and value.to.is_type(*exp.DataType.TEXT_TYPES)
    return value.this if is_needless else value
