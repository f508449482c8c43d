"""The plan of a write is a read, as long as nothing runs for it and the engine's read-only lock stays on."""

import re
from collections.abc import Container
from dataclasses import replace

from dbmcp.errors import Refused
from dbmcp.sql.split import outline
from dbmcp.sql.statements import Statement, read_statements

# Only these may stand before the statement. An option that is not known may run it.
_RUNS_NOTHING = re.compile(
    r"(explain|describe|desc) (([(),=]|query|plan|for|verbose|extended|partitions|costs|settings|generic_plan|buffers"
    r"|summary|memory|format|text|json|yaml|xml|tree|traditional|true|false|on|off|analy[sz]e (false|off)) )*"
)
_AFTER_TABLES = frozenset({"where", "order", "limit", "returning"})
_MODIFIERS = frozenset({"low_priority", "quick", "ignore"})


def is_plain_explain(statement: Statement) -> bool:
    """Whether the text itself asks for a plan, and for no run."""
    return bool(_RUNS_NOTHING.fullmatch(outline(statement.tokens[: statement.verdict.explained_at])))


def has_own_markers(statement: Statement) -> bool:
    """Whether it has parameters as the engine writes them, such as $1."""
    pattern, sql = re.compile(statement.rules.numbered_markers or "(?!)"), statement.sql
    return any(token.kind in ("symbol", "word") and pattern.match(sql, token.start) for token in statement.tokens)


def if_explained(statement: Statement) -> Statement:
    """For a statement that needs readwrite, where the call itself asks for no plan."""
    return _planned(statement) if is_plain_explain(statement) else statement


def for_estimate(statement: Statement) -> Statement:
    """The same, where the call asks for the estimated plan."""
    return if_explained(statement) if statement.verdict.explained_at else _planned(statement)


def for_analysis(statement: Statement) -> Statement:
    """The same, where the call asks for the actual plan."""
    raise Refused(
        f"analyze runs the statement, so it takes only a read, and {statement.verdict.reason} is none.",
        "Leave analyze out for the estimated plan.",
    )


def _planned(statement: Statement) -> Statement:
    if any(token.key == "/*!" for token in statement.tokens):
        return statement
    if statement.rules.plans_writes:
        return replace(statement, verdict=replace(statement.verdict, only_planned=True))
    if not statement.verdict.writes_at:
        return statement
    if not (sql := _Write(statement).as_query()):
        raise Refused(
            "This engine does not plan a write under its read-only lock, and no query can be planned in the place of"
            f" this {statement.verdict.reason}.",
            "In readwrite mode, run_statement takes an EXPLAIN of it.",
        )
    (query,) = read_statements(sql, statement.rules, parse=False)
    return replace(query, stands_in_for=statement.verdict.reason)


class _Write:
    """Cuts a write at its clauses."""

    def __init__(self, statement: Statement) -> None:
        self._sql, self._tokens = statement.sql, statement.tokens
        self._keys = [*(token.key for token in statement.tokens), ""]
        self._verb, *self._nested = statement.verdict.writes_at
        depth, self._level = 0, []  # The places that stand in no bracket.
        for place, key in enumerate(self._keys):
            depth += (key == "(") - (key == ")")
            if not depth:
                self._level.append(place)

    def as_query(self) -> str | None:
        """The text with a query in the write's place: of the rows that it changes, or of those that it copies."""
        verb, query = self._verb, ""
        if self._nested or verb not in self._level:
            return None
        end = self._first({"returning"}, verb)
        if self._keys[verb] in ("update", "delete"):
            rest = self._first(_AFTER_TABLES, verb)
            lists = self._updated(rest) if self._keys[verb] == "update" else self._deleted(rest)
            query = f"SELECT * FROM {', '.join(filter(None, lists))} {self._text(rest, end)}" if any(lists) else ""
        elif self._keys[verb] != "merge":
            upserts = [at for at in self._level if self._keys[at : at + 2] in (["on", "duplicate"], ["on", "conflict"])]
            query = self._text(self._first({"select", "with"}, verb), min([end, *upserts]))
        return f"{self._text(0, verb)} {query}" if query else None

    def _updated(self, end: int) -> list[str]:
        start = next((at for at in range(self._verb + 1, end) if self._keys[at] not in _MODIFIERS), end)
        return [self._text(start, self._first({"set"}, start)), self._text(self._first({"from"}, start) + 1, end)]

    def _deleted(self, end: int) -> list[str]:
        """On some engines, the list after USING names the changed table again."""
        start = self._first({"from"}, self._verb) + 1
        using = self._first({"using", "join"}, start)
        if self._keys[using] != "using":
            return [self._text(start, end)]
        listed = {self._tokens[at].name for at in range(using + 1, end) if self._keys[at + 1] != "."}
        is_repeated = self._tokens[using - 1].name in listed
        return ["" if is_repeated else self._text(start, using), self._text(using + 1, end)]

    def _first(self, keys: Container[str], after: int) -> int:
        """Where the next of these keywords stands, or else where the statement ends."""
        found = (place for place in self._level if place > after and self._keys[place] in keys)
        return next((place for place in found if self._keys[place - 1] not in (".", "distinct")), len(self._tokens))

    def _text(self, start: int, end: int) -> str:
        return self._sql[self._tokens[start].start : self._tokens[end - 1].end] if start < end else ""
