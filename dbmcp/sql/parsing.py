"""Parses a statement with sqlglot, from a text that is rebuilt out of the lexer's tokens.

So the tree cannot miss what the engine reads as code and sqlglot as a comment or a string. The guard and the policy
share it. sqlglot is slow to import, so this module is imported only when there is something to parse.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from dbmcp.sql.judged import Judged
from dbmcp.sql.rules import Rules, Token
from dbmcp.sql.split import outline

_PLAIN_STRING = re.compile(r"'[^'\\]*'")
# The outline of what stands before a TABLE that is part of DDL, and so begins no query.
_DDL_BEFORE_TABLE = re.compile(r"(\A|\( )(create( \w+){0,4}|alter|drop( temporary)?|truncate|comment on) \Z")
_DDL_TOKENS = 6
_LONG_LIST_TOKENS = 200
_LITERAL_TYPES = frozenset({"date", "interval", "time", "timestamp", "timestamptz"})
_ZONE_WORDS = (["with", "time", "zone"], ["without", "time", "zone"])


class Parsed(NamedTuple):
    """sqlglot's reading of one statement, without any EXPLAIN before it."""

    roots: Sequence[exp.Expr | None]  # One for each statement that sqlglot saw. Empty if the text did not parse.
    text: str  # What sqlglot was given.
    tokens: Sequence[Token]  # Those that the text was made from.
    place_of_offset: Mapping[int, int]  # For an offset in the text, the index of the token that begins there.


def parse(statement: Judged, *, max_nodes: int = -1) -> Parsed:
    """With `max_nodes`, sqlglot gives up once it has built that many nodes, those of false starts included."""
    tokens = [token for token in statement.tokens if token.key != "/*!"][statement.verdict.explained_at :]
    text, place_of_offset = _rebuilt(statement, tokens)
    return Parsed(_roots(text, statement.rules, max_nodes), text, tokens, place_of_offset)


def _roots(text: str, rules: Rules, max_nodes: int) -> list[exp.Expr | None]:
    dialect = sqlglot.Dialect.get_or_raise(rules.dialect)
    parser = dialect.parser(max_nodes=max_nodes)
    try:
        seen = dialect.tokenize(text)
        if any(token.comments for token in seen):  # The text has no comments, so sqlglot has taken code for one.
            return []
        roots = parser.parse(seen, text)
        # sqlglot can swallow the error for too many nodes, and read on in another way. One more node raises it again.
        parser.validate_expression(exp.Null())
    except (SqlglotError, RecursionError, TypeError):  # The last is for an operator with nothing after it.
        return []
    return roots


def _rebuilt(statement: Judged, tokens: Sequence[Token]) -> tuple[str, dict[int, int]]:
    skipped = _unparsed(tokens, statement.rules) | _long_lists(tokens)
    place_of_offset = {}
    pieces, length, previous_end = [], 0, 0
    for place, token in enumerate(tokens):
        if place not in skipped:
            gap = "" if token.start == previous_end else " "
            place_of_offset[length + len(gap)] = place
            pieces.append(gap + _respelled(statement, tokens, place))
            length += len(pieces[-1])
            previous_end = token.end
    return "".join(pieces), place_of_offset


def _unparsed(tokens: Sequence[Token], rules: Rules) -> set[int]:
    """The places of the phrases that sqlglot does not know."""
    if not rules.unparsed_phrases:
        return set()
    text = " " + outline(tokens)
    return {
        text.count(" ", 0, found.start()) + step
        for found in re.finditer(f" (?:{rules.unparsed_phrases})(?= )", text)
        for step in range(found[0].count(" "))
    }


def _long_lists(tokens: Sequence[Token]) -> set[int]:
    """The places of the numbers and strings that begin a long `IN` list, but for the first. They name nothing."""
    places: set[int] = set()
    for start, token in enumerate(tokens[:-_LONG_LIST_TOKENS]):
        if token.key == "in" and tokens[start + 1].key == "(":
            end = start + 2
            while end + 1 < len(tokens) and tokens[end].kind in ("number", "string") and tokens[end + 1].key == ",":
                end += 2
            if end - start > _LONG_LIST_TOKENS:
                places.update(range(start + 4, end))
    return places


def _respelled(statement: Judged, tokens: Sequence[Token], place: int) -> str:
    """A token in a form that sqlglot reads as the engine reads the original."""
    token, rules = tokens[place], statement.rules
    text = statement.sql[token.start : token.end]
    if token.kind == "quoted":
        return rules.quote(token.name)
    if token.kind == "string":
        # Some engines take a string for a name where one must stand, so its text has to stay.
        return text if _PLAIN_STRING.fullmatch(text) or not rules.lexicon.differs_in_strings else "''"
    if token.kind == "number" and tokens[place - 1].key == "$" and tokens[place - 1].end == token.start:
        # Without the space, sqlglot takes `$1,$` for a dollar quote.
        return f"{text}'" if _is_typed_marker(tokens, place - 1) else f"{text} "
    if _is_typed_marker(tokens, place):
        return "'"
    if token.kind == "placeholder":
        return f" :p{place} "  # Its own name may be a keyword.
    if token.key == "replace" and place + statement.verdict.explained_at in statement.verdict.writes_at:
        return "INSERT"
    if token.key == "table" and _begins_query(tokens, place):
        return "SELECT * FROM"
    return text


def _is_typed_marker(tokens: Sequence[Token], place: int) -> bool:
    """Whether a marker begins here in the place of a typed literal's string, as in `interval $1`."""
    if tokens[place].key != "$" or not 0 < place < len(tokens) - 1:
        return False
    number = tokens[place + 1]
    before = [token.key for token in tokens[max(place - 3, 0) : place]]
    is_typed = before[-1] in _LITERAL_TYPES or before in _ZONE_WORDS
    return is_typed and number.kind == "number" and number.start == tokens[place].end


def _begins_query(tokens: Sequence[Token], place: int) -> bool:
    """Whether the TABLE at this place is that of the query `TABLE name`."""
    before = tokens[max(place - _DDL_TOKENS, 0) : place]
    if (before and before[-1].key in (".", "as")) or not any(token.name for token in tokens[place + 1 : place + 2]):
        return False
    return not _DDL_BEFORE_TABLE.search(("... " if place > _DDL_TOKENS else "") + outline(before))
