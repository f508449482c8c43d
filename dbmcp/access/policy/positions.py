"""`ORDER BY 2` and `GROUP BY ALL`, which use a column of the result without naming it."""

from collections.abc import Sequence

from sqlglot import exp

from dbmcp.access.policy.findings import Finding, relied_on_places
from dbmcp.access.policy.outputs import UNKNOWN, Output, first_masked, forbid
from dbmcp.access.policy.refusals import COMPUTED
from dbmcp.sql.classify import first_match
from dbmcp.sql.rules import Rules

_WRAPPERS = (exp.Ordered, exp.Tuple, exp.Paren, exp.Rollup, exp.Cube, exp.GroupingSets)


def check_positions(clause: exp.Expr | None, columns: Sequence[Output], rules: Rules) -> list[Finding]:
    """Refuses an ORDER BY, a GROUP BY or a DISTINCT ON that picks a masked one of the result's `columns`."""
    if not clause or not first_masked(columns):
        return []
    if clause.args.get("all"):
        forbid(columns, COMPUTED)
    findings: list[Finding] = []
    terms = list(clause.iter_expressions())
    while terms:
        term = terms.pop()
        if isinstance(term, _WRAPPERS):
            terms += term.iter_expressions()
        elif isinstance(term, exp.Collate):
            terms.append(term.this)
        else:
            findings += _term(term, columns, rules)
    return findings


def _term(term: exp.Expr, columns: Sequence[Output], rules: Rules) -> list[Finding]:
    if term.is_int and isinstance(term, exp.Literal) and UNKNOWN not in columns:
        position = int(term.name)
        forbid(columns[max(position - 1, 0) : position], COMPUTED)
        return relied_on_places(columns)
    if isinstance(term, exp.Column | exp.Var):
        _name(term, columns)
    elif _may_be_a_position(term, rules):
        forbid(columns, "where a constant may stand for its position")
    return []


def _name(term: exp.Expr, columns: Sequence[Output]) -> None:
    """A bare name is first looked for in the select list, where a star may have put it."""
    name = term.name.lower()
    if name == "all":
        forbid(columns, COMPUTED)
    if not term.args.get("table"):
        forbid([column for column in columns if column.lower_name == name], COMPUTED)


def _may_be_a_position(term: exp.Expr, rules: Rules) -> bool:
    """Whether the term is a constant that an engine may reduce to a number. Few calls are reduced."""
    if isinstance(term, exp.Func | exp.Subquery) and not first_match(rules.transparent_functions, [term.name]):
        return False
    return not term.find(exp.Column) and bool(term.find(exp.Literal, exp.HexString, exp.Placeholder, exp.Parameter))
