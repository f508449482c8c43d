"""Finds the tests that decide which rows a query keeps or counts, and counts the rows that one of them misses."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlglot import exp

from dbmcp.checks.probes import Probe, outer_columns
from dbmcp.sql.resolver import Query, Scope
from dbmcp.sql.resolver.nodes import own_nodes

_CONNECTIVES = (exp.And, exp.Or, exp.Paren)
_MIRRORED: dict[type[exp.Expr], str] = {exp.EQ: "=", exp.LTE: ">=", exp.GTE: "<="}
_OPERATORS: dict[type[exp.Expr], str] = {exp.EQ: "=", exp.LTE: "<=", exp.GTE: ">="}


class Test(NamedTuple):
    """A comparison that only AND and OR join to a condition, so that rows are lost where it fails."""

    node: exp.Expr
    scope: Scope
    condition: exp.Expr  # The whole of a WHERE, an ON, a FILTER or a WHEN.
    drops_rows: bool  # False for a WHEN that only picks what a row shows, or is not asked about every row.

    @property
    def bare(self) -> exp.Expr:
        """Without its NOT."""
        node: exp.Expr = self.node.this.unnest() if isinstance(self.node, exp.Not) else self.node
        return node

    @property
    def is_negated(self) -> bool:
        signs = [isinstance(self.node, exp.Not), isinstance(self.bare, exp.NEQ), bool(self.bare.args.get("negate"))]
        return sum(signs) % 2 == 1


class Bound(NamedTuple):
    """A test, or an end of one, as `subject operator value`. The operator is =, <= or >=."""

    subject: exp.Expr
    operator: str
    value: exp.Expr


def tests_of(query: Query) -> Iterator[Test]:
    for node, scope in query.nodes():
        if not isinstance(node, exp.Predicate | exp.Not) or outer_columns(node, query):
            continue
        condition: exp.Expr = node
        while isinstance(condition.parent, _CONNECTIVES):
            condition = condition.parent
        holder = condition.parent
        is_in_aggregate = isinstance(condition.find_ancestor(exp.AggFunc, type(query.node)), exp.AggFunc)
        if isinstance(holder, exp.Where | exp.Join | exp.AggFunc):
            yield Test(node, scope, condition, drops_rows=True)
        elif isinstance(holder, exp.If) and condition.arg_key == "this" and not _is_computed_late(condition):
            yield Test(node, scope, condition, drops_rows=is_in_aggregate and not holder.index)


def _is_computed_late(condition: exp.Expr) -> bool:
    return any(isinstance(node, exp.AggFunc | exp.Window) for node in own_nodes([condition]))


def bounds_of(test: Test) -> list[Bound]:
    """Each way to read it, so a caller picks those whose subject is a column."""
    node = test.node
    if isinstance(node, exp.Between):
        return [Bound(node.this, ">=", node.args["low"]), Bound(node.this, "<=", node.args["high"])]
    if isinstance(node, exp.In):
        return [Bound(node.this, "=", item) for item in node.expressions]
    if type(node) not in _OPERATORS:
        return []
    return [
        Bound(node.this, _OPERATORS[type(node)], node.expression),
        Bound(node.expression, _MIRRORED[type(node)], node.this),
    ]


def missed_rows(probe: Probe, test: Test, missed: str) -> str:
    """The probe that counts the rows which fail the condition, and would pass if `missed` stood for the test."""
    condition, holder = test.condition, test.condition.parent
    fails = f"CASE WHEN {probe.sql(condition)} THEN 1 ELSE 0 END = 0"
    probe.swap(test.node, f"({missed})")
    would_pass = probe.sql(condition)
    probe.unswap(test.node)
    if isinstance(holder, exp.Join):
        probe.swap(condition, f"({would_pass}) AND {fails}")
        probe.make_inner(holder)
        return probe.count()
    if isinstance(holder, exp.Where) and not isinstance(holder.parent, exp.Filter):
        return _missed_in_where(probe, test, missed)
    return probe.count(would_pass, fails)


def _missed_in_where(probe: Probe, test: Test, missed: str) -> str:
    """Only the test's own part of WHERE can fail, as the others must hold either way."""
    part = test.node
    node = test.node
    while node is not test.condition and node.parent:
        node = node.parent
        if isinstance(node, exp.Or):
            part = node
    fails = f"CASE WHEN {probe.sql(part)} THEN 1 ELSE 0 END = 0"
    probe.swap(test.node, f"({missed})")
    return probe.count(fails)
