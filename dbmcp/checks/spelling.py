"""spelling: a text is not in its column, and another spelling of it is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import orjson
from sqlglot import exp

from dbmcp.checks.context import Context, Suspicion, rows
from dbmcp.checks.looking import Look
from dbmcp.checks.near_texts import MOST_COMPARISONS, TextSearch, is_spelt, nearest, nearest_hint, quoted
from dbmcp.checks.probes import Probe
from dbmcp.knowledge.index.spelling import Difference, other_spellings
from dbmcp.sql.resolver import Output, Query, Scope
from dbmcp.sql.resolver.nodes import conjuncts

_OPERATORS: dict[type, str] = {exp.EQ: "=", exp.NEQ: "=", exp.In: "=", exp.Like: "LIKE", exp.ILike: "ILIKE"}
_WRAPPERS = (exp.Lower, exp.Upper, exp.Trim)


@dataclass(frozen=True)
class _Comparison:
    table: str
    operand: str
    name: str  # The operand, for a message.
    operator: str
    text: str
    others: Sequence[str]  # All texts of its list.
    explains_emptiness: bool

    def confirm(self, look: Look) -> str:
        if not self.explains_emptiness and orjson.dumps(self.text) in look.shown:
            return ""
        search = TextSearch(look.glances, self.table, self.operand)
        is_stored = search.is_stored(self.operator, self.text)
        if is_stored or (is_stored is None and not self.explains_emptiness):
            return ""
        words = self.text if self.operator == "=" else self.text.replace("%", " ").strip()
        stored = nearest(self.text, words, search.candidates(words))
        if stored and self.explains_emptiness:
            look.hints.append(nearest_hint(self.name, self.text, stored, is_absent=is_stored is False))
        if not stored or is_stored is None or stored[0] in self.others:
            return ""
        return self._message(search, words, stored[0])

    def _message(self, search: TextSearch, words: str, stored: str) -> str:
        difference = other_spellings(words, [stored], as_part=self.text.startswith("%"))[stored]
        if difference is Difference.TYPOS and not self.explains_emptiness:  # Australia is no slip for Austria.
            return ""
        count = search.count(stored)
        holds = f"{quoted(stored)} in {rows(count)}" if count else quoted(stored)
        advice = "Write that spelling." if difference is Difference.FORM else "If that is meant, write it so."
        return f"Nothing in {self.name} matches {quoted(self.text)}, but it holds {holds}. {advice}"


def suspicions(context: Context, query: Query) -> Iterator[Suspicion]:
    found = [each for node, scope in query.nodes() for each in _comparisons(context, query, node, scope)]
    for comparison in found[:MOST_COMPARISONS]:
        yield Suspicion(comparison.confirm)


def _comparisons(context: Context, query: Query, node: exp.Expr, scope: Scope) -> Iterator[_Comparison]:
    subject, values = _sides(context, node)
    texts = [value for value in values if type(value) is str and is_spelt(value)]
    if not subject or not texts:
        return
    named = _unwrapped(subject)
    column = _stored(scope.column(named))
    if not column or not column.table or not column.column or column.masked:
        return
    is_negated = _is_negated(node)
    if not (context.is_empty or is_negated or len(values) > 1) and _must_hold(context, query, node):
        return  # The answer has rows, so the text is there.
    catalog, probe = context.catalog, Probe(context, query)
    probe.swap(named, f"dbmcp_table.{catalog.quote(column.column.name)}")
    operand = probe.sql(subject)
    probe.swap(named, f"{catalog.sql_name(column.table)}.{catalog.spell(column.column.name)}")
    table, name, operator = catalog.quoted(column.table), probe.quote(subject), _OPERATORS.get(type(node), "=")
    for text in texts:
        yield _Comparison(table, operand, name, operator, text, texts, context.is_empty and not is_negated)


def _sides(context: Context, node: exp.Expr) -> tuple[exp.Expr | None, list[object]]:
    """What is compared, and the constants that it is compared with."""
    if isinstance(node, exp.Case):
        subject, others = node.this, [branch.this for branch in node.args["ifs"]]
    elif type(node) not in _OPERATORS or isinstance(node.parent, exp.Escape) or _is_assignment(node):
        return None, []
    elif isinstance(node, exp.In):
        subject, others = node.this, node.expressions
    elif context.constants(node.this) and isinstance(node, exp.EQ | exp.NEQ):
        subject, others = node.expression, [node.this]
    else:
        subject, others = node.this, [node.expression]
    return subject, [value for other in others for value in context.constants(other)]


def _unwrapped(subject: exp.Expr) -> exp.Expr:
    while isinstance(subject, _WRAPPERS):
        subject = subject.this
    return subject


def _is_negated(node: exp.Expr) -> bool:
    return isinstance(node, exp.NEQ) or bool(node.args.get("negate")) or isinstance(node.parent, exp.Not)


def _is_assignment(node: exp.Expr) -> bool:
    return isinstance(node.parent, exp.Update | exp.OnConflict)


def _stored(column: Output | None) -> Output | None:
    """The first table's or view's column on its way."""
    while column and not column.table:
        column = column.shows[0] if len(column.shows) == 1 else None
    return column


def _must_hold(context: Context, query: Query, node: exp.Expr) -> bool:
    """Whether the statement has no rows unless the comparison is true of some."""
    joined_on = [part for join in query.joins if join.kind == "inner" for part in conjuncts(join.condition)]
    return any(part is node for part in (*query.conditions, *joined_on)) and query in _feeding(context.root)


def _feeding(root: Query) -> list[Query]:
    """The queries without whose rows it has none."""
    found = [root]
    for query in found:  # The list grows meanwhile.
        optional = [relation for join in query.joins if join.kind == "left" for relation in join.right]
        for relation in query.relations:
            if relation.query and relation.query not in found and relation not in optional:
                found.append(relation.query)
    return found
