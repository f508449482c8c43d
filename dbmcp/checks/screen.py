"""The kinds of mistake that a statement's tokens leave open. This parses nothing, as every read passes here."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from dbmcp.catalog.catalog import Catalog
from dbmcp.checks.keys import deletion_mark
from dbmcp.sql.rules import Rules, Token
from dbmcp.sql.statements import Statement

DAY = re.compile(r"\d{4}-\d\d-\d\d")

_MOST_TOKENS = 5000
_VERBS = frozenset({"select", "with", "from", "(", "update", "delete", "insert"})
# Without one of these, a statement that gave rows has at most a comma in FROM, a fraction or a parameter to suspect.
_TELLING = frozenset("sum avg count count_big join not null < > ! / between order in or when if union (".split())
_COMMA_OR_FRACTION = re.compile(r"(?is)\.\d|from\b.*,")


def _signs(*patterns: str) -> list[re.Pattern[str]]:
    """All must be in the outline: the statement's keys, with TEXT, DAY, FRACTION or VALUE for each value."""
    return [re.compile(pattern) for pattern in patterns]


_ADDS_UP = r" (sum|avg|count|count_big) \("
_JOINS = r" join | apply | from .* , "
_A_DAY = r"DAY|current_date|date \( TEXT"
_SIGNS = {
    "join_key": _signs(_JOINS, r" = | using | natural "),
    "fan_out": _signs(_ADDS_UP),
    "null_logic": _signs(r" < > | ! = | not (?!null|exists|distinct)|[=(,] null | null = "),
    "integer_division": _signs(r" / | avg \("),
    "date_range": _signs(_A_DAY, r" between | [<>] = "),
    "float_equality": _signs("FRACTION", r"(=|< >| in \(|,| between| and) (- )?FRACTION|FRACTION [<> ]{0,2}="),
    "outer_join": _signs(r" (left|right|full) (outer )?join ", " where "),
    "soft_delete": _signs(_ADDS_UP),
    "spelling": _signs("TEXT", r"TEXT , | (or|not|when|filter|if|left|right|full|union|< >|! =|\( select) "),
    "tied_limit": _signs(" order by ", r" (limit|fetch|rows|top|first) "),
}
# A comparison that nothing meets leaves no rows, so these cost nothing while there are some.
_SIGNS_IF_EMPTY = _SIGNS | {"spelling": _signs("TEXT"), "date_range": _signs(_A_DAY)}


def open_kinds(statement: Statement, params: Mapping[str, Any], *, is_empty: bool = False) -> set[str]:
    """`is_empty` says that the statement has run, and found nothing."""
    if not (is_empty or params or _may_tell(statement)):
        return set()
    if statement.tokens[0].key not in _VERBS or len(statement.tokens) > _MOST_TOKENS:
        return set()
    outline = _outline(statement, params)
    signs = _SIGNS_IF_EMPTY if is_empty else _SIGNS
    kinds = {kind for kind, needed in signs.items() if all(sign.search(outline) for sign in needed)}
    return kinds if _may_cut(outline, statement.rules) else kinds - {"integer_division"}


def _may_tell(statement: Statement) -> bool:
    has_telling_word = not _TELLING.isdisjoint(statement.keys)
    return has_telling_word or bool(_COMMA_OR_FRACTION.search(statement.sql))


def _may_cut(outline: str, rules: Rules) -> bool:
    return rules.integer_division and (" / " in outline or rules.integer_average)


def adds_up(statement: Statement) -> bool:
    """Whether it makes a row even of no rows."""
    return not statement.keys.isdisjoint(("count", "count_big", "sum", "avg", "min", "max", "exists"))


def narrowed(kinds: set[str], statement: Statement, catalog: Catalog) -> set[str]:
    """Without those that the tables' names rule out, so that a count of one table is never parsed."""
    named = [table for token in statement.tokens if token.name for table in catalog.namesakes(token.name)]
    if not named or any(table.is_view for table in named):
        return kinds
    left = set(kinds)
    if not any(map(deletion_mark, named)):
        left.discard("soft_delete")
    if not re.search(_JOINS, _outline(statement, {})):
        left.discard("fan_out")
    return left


def value_of(name: str, params: Mapping[str, Any]) -> Any:
    return params.get(name, params.get(f":{name}"))


def _outline(statement: Statement, params: Mapping[str, Any]) -> str:
    words = [token.key or _word_for(token, statement.sql, params) for token in statement.tokens]
    return f" {' '.join(words)} "


def _word_for(token: Token, sql: str, params: Mapping[str, Any]) -> str:
    text = sql[token.start : token.end]
    if token.kind == "string":
        return _word_for_value(text[1:-1])
    if token.kind == "placeholder":
        return _word_for_value(value_of(token.name, params))
    if token.kind == "number" and "." in text:
        return "FRACTION"
    return "VALUE"


def _word_for_value(value: Any) -> str:
    if value is None:
        return "null"
    if isinstance(value, list):
        return " , ".join(map(_word_for_value, value[:_MOST_TOKENS]))
    if isinstance(value, float | Decimal):
        return "FRACTION"
    if not isinstance(value, str):
        return "VALUE"
    return "DAY" if DAY.fullmatch(value) else "TEXT"
