"""date_range: a day, as the bound of a column that has times, stands for its first moment."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, timedelta

from sqlglot import exp

from dbmcp.checks.conditions import Bound, Test, bounds_of, missed_rows, tests_of
from dbmcp.checks.context import Context, Suspicion, counted
from dbmcp.checks.grain import stored_column
from dbmcp.checks.probes import Probe
from dbmcp.checks.screen import DAY
from dbmcp.sql.resolver import Query

_MAY_HOLD_TIMES = re.compile(r"timestamp|datetime|char|text|string|^$")
_AROUND_A_DAY = (exp.Cast, exp.Paren, exp.Date, exp.TsOrDsToDate, exp.StrToDate, exp.DateStrToDate)


def suspicions(context: Context, query: Query) -> Iterator[Suspicion]:
    for test in tests_of(query):
        for bound in bounds_of(test):
            is_upper = bound.operator == "<=" or (bound.operator == "=" and context.is_empty)
            if is_upper and _may_hold_times(context, test, bound.subject):
                yield from _suspicions(context, query, test, bound)


def _may_hold_times(context: Context, test: Test, subject: exp.Expr) -> bool:
    column = test.scope.column(subject)
    if not column:
        return False
    stored = stored_column(column)
    if not stored or _MAY_HOLD_TIMES.search(stored.type):
        return True
    return stored.type == "date" and context.rules.dates_have_times


def _suspicions(context: Context, query: Query, test: Test, bound: Bound) -> Iterator[Suspicion]:
    probe = Probe(context, query)
    subject, value = probe.sql(bound.subject), probe.sql(bound.value)
    name, written = probe.quote(bound.subject), probe.quote(bound.value)
    inner = bound.value
    while isinstance(inner, _AROUND_A_DAY):
        inner = inner.this
    if day := _day(context.constant(inner)):
        next_day = f"'{day + timedelta(days=1)}'"
        probe.swap(inner, next_day)
        same_day = f"{subject} < {probe.sql(bound.value)}"
        probe.unswap(inner)
        written = f"'{day}'"
    elif _counts_from_today(bound.value):
        next_day = "the next day"
        same_day = f"{probe.sql(exp.cast(exp.Var(this=subject), 'date'))} = {value}"
    else:
        return
    better = f"{name} < {next_day}" if bound.operator == "<=" else f"{name} >= {written} AND {name} < {next_day}"
    yield counted(
        missed_rows(probe, test, f"{subject} > {value} AND {same_day}"),
        lambda rows: f"{written} is that day's first moment, so {name} misses {rows} later that day. Write {better}.",
    )


def _counts_from_today(value: exp.Expr) -> bool:
    """As `current_date - 1` and `date('now')` do."""
    return bool(value.find(exp.CurrentDate)) or (isinstance(value, exp.Date) and value.this.name == "now")


def _day(value: object) -> date | None:
    if isinstance(value, str) and DAY.fullmatch(value) and value != str(date.max):
        with suppress(ValueError):
            return date.fromisoformat(value)
    return None
