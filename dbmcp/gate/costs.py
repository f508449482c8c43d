"""Holds a statement to --max-cost, by the planner's estimate."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from dbmcp.engine.costs import CostStep, Estimate, Fetch
from dbmcp.engine.driver import SqlConnection
from dbmcp.errors import Timeout, TooLarge
from dbmcp.gate.redaction.plan_text import PlanRedactor
from dbmcp.sources.call import Call
from dbmcp.sql.parameters import Query
from dbmcp.sql.plans import is_plain_explain
from dbmcp.sql.rules import Token
from dbmcp.sql.statements import Statement

Span = Callable[[Sequence[Token]], Query]  # Gives that part of the statement, with its parameters.

_ROW_CHANGES = frozenset({"insert", "replace", "update", "delete", "merge"})
_BEGINS_A_QUERY = frozenset({"select", "with", "table", "values", "("})
_MOST_TABLES = 4
_HINT = "Filter on an indexed column, give each join a condition, or take fewer rows. explain: true shows the plan."


class TooCostly(TooLarge):
    """It names no figure until `explain` is called."""

    def __init__(self, statement: Statement, steps: Sequence[CostStep], max_cost: int) -> None:
        super().__init__(f"The statement did not run: its estimated cost is above the limit of {max_cost}.", _HINT)
        self._statement = statement
        self._steps = steps
        self._max_cost = max_cost

    def explain(self, redactor: PlanRedactor | None) -> None:
        """Adds the estimate and the costliest step, unless they would count rows that the caller cannot see."""
        if redactor and redactor.hides_rows:
            return
        cost, costliest = round(total(self._steps)), max(self._steps, key=lambda step: step.cost)
        # A plan also has the tables behind a view, which may be hidden.
        written = {token.name.lower() for token in self._statement.tokens}
        tables = [name for name in dict.fromkeys(costliest.tables) if name and not name.startswith("<")]
        if redactor:
            tables = [name for name in tables if name.lower() in written and redactor.text(name) == name]
        step = f"{costliest.name} on {', '.join(tables[:_MOST_TABLES])}" if tables else costliest.name
        self.message = (
            f"The statement did not run: its estimated cost is {cost}, and --max-cost allows {self._max_cost}."
            f" The step that costs most is: {step}."
        )
        self.fields |= {"estimatedCost": min(cost, 2**63 - 1), "costliestStep": step}


def total(steps: Sequence[CostStep]) -> float:
    return sum(step.cost for step in steps)


@contextmanager
def planning_time(connection: SqlConnection, call: Call) -> Iterator[int]:
    """Gives the milliseconds that an estimate may take."""
    remaining_ms, longest_ms = call.remaining_ms(), connection.longest_planning_ms
    try:
        yield min(remaining_ms, longest_ms or remaining_ms)
    except Exception as raised:
        is_timeout = isinstance(connection.translate(raised) or raised, Timeout)
        if not (is_timeout and longest_ms and longest_ms < remaining_ms):
            raise
        raise TooLarge(
            f"The statement was stopped, as its estimate for --max-cost took over {longest_ms} ms.",
            f"This engine runs a subquery of one row as it plans. {_HINT} If a table was locked, try again.",
        ) from None


def estimate_of(
    connection: SqlConnection, statement: Statement, query: Query, span: Span, fetch: Fetch
) -> Estimate | None:
    """None for a statement that has no plan, or reads no table."""
    if statement.verdict.verb in ("set", "do", "call") and (subqueries := _subqueries(statement.tokens)):
        query = Query.of("SELECT 1")
        for subquery in subqueries:
            query = query.then(span(subquery).prefixed(", (SELECT count(*) FROM ")).then(Query.of("dbmcp)"))
        return connection.estimate(statement.tokens, query, fetch)
    tokens = _planned_part(statement)
    if not tokens:
        return None
    if tokens is not statement.tokens:
        query = span(tokens)
    return connection.estimate(tokens, query, fetch)


def _planned_part(statement: Statement) -> Sequence[Token]:
    tokens, verdict = statement.tokens, statement.verdict
    if verdict.explained_at:
        return () if is_plain_explain(statement) else tokens[verdict.explained_at :]
    if verdict.verb == "create":
        return _filling_query(tokens)
    keys = {token.key for token in tokens}
    if verdict.verb in ("insert", "replace") and keys.isdisjoint(("select", "table")):
        return ()
    return tokens if verdict.is_query or verdict.verb in _ROW_CHANGES | {"select", "with"} else ()


def _subqueries(tokens: Sequence[Token]) -> list[Sequence[Token]]:
    """The outermost ones, with their brackets."""
    found: list[Sequence[Token]] = []
    start = depth = 0
    for place, (token, following) in enumerate(zip(tokens, [*tokens[1:], tokens[0]], strict=True)):
        if not depth and token.key == "(" and following.key in ("select", "with"):
            start, depth = place, 1
        elif depth:
            depth += (token.key == "(") - (token.key == ")")
            if not depth:
                found.append(tokens[start : place + 1])
    return found


def _filling_query(tokens: Sequence[Token]) -> Sequence[Token]:
    """That of CREATE TABLE AS, or of a materialized view."""
    keys = [token.key for token in tokens]
    if {"table", "materialized"}.isdisjoint(keys[:5]) or keys[-2:] == ["no", "data"]:
        return ()
    end = -2 if keys[-2:] == ["with", "data"] else len(keys)
    depth = 0
    for place, key in enumerate(keys[1:], 1):
        if not depth and (key == "select" or (keys[place - 1] == "as" and key in _BEGINS_A_QUERY)):
            return tokens[place:end]
        depth += (key == "(") - (key == ")")
    return ()
