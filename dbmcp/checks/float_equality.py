"""float_equality: a float that prints as 0.15 is a little more or less than 0.15."""

import re
from collections.abc import Iterator
from decimal import Decimal

from sqlglot import exp

from dbmcp.checks.conditions import Bound, Test, bounds_of, missed_rows, tests_of
from dbmcp.checks.context import Context, Suspicion, counted
from dbmcp.checks.grain import stored_column
from dbmcp.checks.probes import Probe
from dbmcp.sql.resolver import Query

_FLOAT = re.compile(r"real|float|double")
_WIDE = re.compile(r"double|float8|float64")
_NARROW_DIGITS, _WIDE_DIGITS = 7, 13  # Values that agree in so many print alike.


def suspicions(context: Context, query: Query) -> Iterator[Suspicion]:
    for test in tests_of(query):
        unequal = [Bound(test.node.this, "<>", test.node.expression)] if isinstance(test.node, exp.NEQ) else []
        for bound in unequal or bounds_of(test):
            stored = stored_column(test.scope.column(bound.subject))
            if not stored or not _FLOAT.search(stored.type):
                continue
            is_wide = context.rules.loose_types or _WIDE.search(stored.type)
            for value in context.constants(bound.value):
                if isinstance(value, float | Decimal) and not _is_exact(number := Decimal(str(value))):
                    yield _suspicion(context, query, test, bound, number, _WIDE_DIGITS if is_wide else _NARROW_DIGITS)


def _is_exact(number: Decimal) -> bool:
    """As 0.25 is."""
    return Decimal(float(number)) == number


def _suspicion(context: Context, query: Query, test: Test, bound: Bound, number: Decimal, digits: int) -> Suspicion:
    probe = Probe(context, query)
    name = probe.quote(bound.subject)
    near = f"abs({probe.sql(bound.subject)} - ({number:f})) <= {abs(number).scaleb(-digits):e}"
    margin = Decimal(1).scaleb(number.adjusted() + 2 - _NARROW_DIGITS)
    better = {
        "=": f"abs({name} - {number:f}) < {margin:f}",
        "<>": f"abs({name} - {number:f}) > {margin:f}",
        "<=": f"{name} < {number + margin:f}",
        ">=": f"{name} > {number - margin:f}",
    }[bound.operator]
    if bound.operator == "<>":
        verb, sql = "keeps", probe.count(near, probe.sql(test.node))
    else:
        verb, sql = "misses", missed_rows(probe, test, near)
    trouble = f"{name} is a float, so {bound.operator} {number:f} {verb}"
    return counted(sql, lambda rows: f"{trouble} {rows} where it is {number:f} but for rounding. Write {better}.")
