"""integer_division: some engines cut the quotient of two whole numbers, and a few their average."""

import re
from collections.abc import Iterator

from sqlglot import exp

from dbmcp.checks.context import Context, Suspicion, figure
from dbmcp.checks.effort import check_effort
from dbmcp.checks.grain import stored_column
from dbmcp.checks.looking import Look
from dbmcp.checks.probes import Probe
from dbmcp.sql.resolver import Output, Query, Scope
from dbmcp.sql.resolver.nodes import conjuncts, own_nodes

_WHOLE = re.compile(r"int(?!erval)|serial|^$")
_FLOAT = re.compile(r"real|floa|doub")
_CENTS = re.compile(r"(?i)cents|pence")
_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod)
_HANDS_ON = (exp.Paren, exp.Neg, exp.Abs, exp.Sum, exp.Avg, exp.Min, exp.Max, exp.Filter, exp.Window, exp.Nullif)
_CUTS = (exp.Floor, exp.Ceil, exp.Trunc)


def suspicions(context: Context, query: Query) -> Iterator[Suspicion]:
    for node, scope in query.nodes():
        if isinstance(node, exp.Div):
            is_suspect = _may_be_whole(context, node, scope) and not _is_meant(context, query, node)
        else:
            is_average = isinstance(node, exp.Avg) and context.rules.integer_average
            is_suspect = is_average and _may_be_whole(context, node, scope)
        if is_suspect and not node.find_ancestor(exp.Limit, exp.Offset, exp.Join):
            yield _suspicion(context, query, node)


def _may_be_whole(context: Context, node: exp.Expr, scope: Scope) -> bool:
    """Where the text does not tell, the data will."""
    check_effort()
    if values := context.constants(node):
        return type(values[0]) is int
    if isinstance(node, _ARITHMETIC):
        return _may_be_whole(context, node.this, scope) and _may_be_whole(context, node.expression, scope)
    if isinstance(node, exp.Avg) and not context.rules.integer_average:
        return False
    if isinstance(node, (*_HANDS_ON, exp.Coalesce)):
        return _may_be_whole(context, node.this, scope)
    if isinstance(node, exp.Cast):
        return _may_hold_whole(context, node.to.sql().lower())
    if isinstance(node, exp.Column):
        return _is_whole_column(context, scope.column(node))
    if isinstance(node, exp.Case):
        return all(_may_be_whole(context, branch.args["true"], scope) for branch in node.args["ifs"])
    return True


def _is_whole_column(context: Context, column: Output | None) -> bool:
    if stored := stored_column(column):
        return _may_hold_whole(context, stored.type)
    while column and len(column.shows) == 1 and not (column.relation and not column.relation.query):
        column = column.shows[0]
    if column and column.node and column.scope:
        return _may_be_whole(context, column.node, column.scope)
    return True


def _may_hold_whole(context: Context, type_name: str) -> bool:
    if context.rules.loose_types:
        return not _FLOAT.search(type_name)
    return bool(_WHOLE.search(type_name))


def _is_meant(context: Context, query: Query, division: exp.Div) -> bool:
    """A bucket such as `year / 10`, a change of unit, or a cut that is spelt out."""
    dividend, divisor = division.this.unnest(), division.expression
    if _is_cut_anyway(query, division) or _rounds_up(context, dividend, divisor):
        return True
    numerator, denominator = context.constant(dividend), context.constant(divisor)
    if denominator is None:
        return False
    if numerator is not None:
        return bool(not denominator or numerator % denominator == 0)
    is_grouped = any(division in group.walk() for group in query.groups)
    return is_grouped or not _is_amount(division)


def _is_cut_anyway(query: Query, division: exp.Div) -> bool:
    """By a function or a cast, by multiplying it back, or with its remainder beside it."""
    around, divisor = division.parent, division.expression
    while isinstance(around, exp.Paren):
        around = around.parent
    if isinstance(around, exp.Cast):
        return around.to.is_type(*exp.DataType.INTEGER_TYPES)
    if isinstance(around, exp.Mul) and divisor in (around.this, around.expression):
        return True
    return isinstance(around, _CUTS) or any(each.expression == divisor for each in query.node.find_all(exp.Mod))


def _is_amount(division: exp.Div) -> bool:
    """As in `sum(cents) / 100`, `sum(ms / 1000)` and `price * percent / 100`."""
    dividend = division.this.unnest()
    is_added_up = dividend.find(exp.Sum, exp.Count) or division.find_ancestor(exp.Sum, exp.Avg)
    return bool(is_added_up or _CENTS.search(dividend.sql()) or isinstance(dividend, exp.Mul))


def _rounds_up(context: Context, dividend: exp.Expr, divisor: exp.Expr) -> bool:
    """As `(n + size - 1) / size` and `(n + 9) / 10` do."""
    if not isinstance(dividend, exp.Sub | exp.Add):
        return False
    added, size = context.constant(dividend.expression), context.constant(divisor)
    if isinstance(dividend, exp.Sub):
        return added == 1 and divisor in dividend.walk()
    return type(size) is int and added == size - 1


def _suspicion(context: Context, query: Query, node: exp.Expr) -> Suspicion:
    probe = Probe(context, query)
    as_fraction = context.rules.as_fraction.format
    if isinstance(node, exp.Div):
        dividend, divisor = f"({probe.sql(node.this)})", f"NULLIF({probe.sql(node.expression)}, 0)"
        cut, exact = f"{dividend} / {divisor}", f"{as_fraction(dividend)} / {divisor}"
        better = f"{as_fraction(probe.quote(node.this))} / {probe.quote(node.expression)}"
    else:
        better = f"avg({as_fraction(probe.quote(node.this))})"
        call = node
        while isinstance(call.parent, exp.Filter | exp.Window) and call.arg_key == "this":
            call = call.parent
        cut = probe.sql(call)
        probe.swap(node.this, as_fraction(f"({probe.sql(node.this)})"))
        exact = probe.sql(call)
        probe.unswap(node.this)
    written = probe.quote(node)
    values = _values(probe, query, node, f"{cut} AS dbmcp_cut, {exact} AS dbmcp_exact")
    differing = f"SELECT dbmcp_cut, dbmcp_exact FROM ({values}) dbmcp_all WHERE abs(dbmcp_exact - dbmcp_cut) > 1e-9"
    sql = probe.whole(context.rules.sample.format(columns="*", table=f"({differing}) dbmcp_found", rows=1))

    def confirm(look: Look) -> str:
        whole, fraction = look.figures(sql) or (None, None)
        if whole is None or fraction is None or whole != int(whole):
            return ""
        return f"{written} is cut to a whole number: it gives {figure(whole)} for {figure(fraction)}. Write {better}."

    return Suspicion(confirm)


def _values(probe: Probe, query: Query, node: exp.Expr, columns: str) -> str:
    """For each row or each group that the node is computed for, be it one that its own condition then drops."""

    def holds_node(part: exp.Expr) -> bool:
        return any(each is node for each in part.walk())

    in_where = list(filter(holds_node, query.conditions))
    rows = probe.select(columns, without=in_where)
    around = node.find_ancestor(exp.AggFunc, type(query.node))
    is_in_aggregate = any(around is each for each in query.aggregates)
    if in_where or is_in_aggregate or not query.groups or not _needs_groups(node):
        return rows
    having = query.node.args.get("having")
    kept = [f"({probe.sql(part)})" for part in conjuncts(having.this if having else None) if not holds_node(part)]
    rows += f" GROUP BY {', '.join(map(probe.sql, query.groups))}"
    return f"{rows} HAVING {' AND '.join(kept)}" if kept else rows


def _needs_groups(node: exp.Expr) -> bool:
    return any(isinstance(each, exp.AggFunc | exp.Window) for each in own_nodes([node]))
