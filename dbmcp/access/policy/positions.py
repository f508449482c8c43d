"""`ORDER BY 2` and `GROUP BY ALL`, which use a column of the result without naming it."""

from collections.abc import Sequence

from sqlglot import exp

from dbmcp.access.policy.findings import Flag, Inspection
from dbmcp.access.policy.refusals import COMPUTED, forbid
from dbmcp.sql.classify import first_match
from dbmcp.sql.resolver.outputs import Output, is_counted
from dbmcp.sql.rules import Rules

_WRAPPERS = (exp.Ordered, exp.Tuple, exp.Paren, exp.Rollup, exp.Cube, exp.GroupingSets)


def check_positions(clause: exp.Expr | None, columns: Sequence[Output], inspection: Inspection) -> None:
    """For a result with masked `columns`. Refuses an ORDER BY, a GROUP BY or a DISTINCT ON that picks one."""
    if not clause:
        return
    if clause.args.get("all"):
        forbid(columns, COMPUTED)
    terms = list(clause.iter_expressions())
    while terms:
        term = terms.pop()
        if isinstance(term, _WRAPPERS):
            terms += term.iter_expressions()
        elif isinstance(term, exp.Collate):
            terms.append(term.this)
        else:
            _term(term, columns, inspection)


def rely_on_places(columns: Sequence[Output], inspection: Inspection) -> None:
    """For columns that are used by position. Behind a star, a position is only as true as the catalog."""
    if any(column.starred for column in columns):
        inspection.note(Flag.NEEDS_FRESH_CATALOG)


def _term(term: exp.Expr, columns: Sequence[Output], inspection: Inspection) -> None:
    if term.is_int and isinstance(term, exp.Literal) and is_counted(columns):
        position = int(term.name)
        forbid(columns[max(position - 1, 0) : position], COMPUTED)
        rely_on_places(columns, inspection)
    elif isinstance(term, exp.Column | exp.Var):
        _name(term, columns)
    elif _may_be_a_position(term, inspection.rules):
        forbid(columns, "where a constant may stand for its position")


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
