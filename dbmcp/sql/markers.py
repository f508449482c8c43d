"""Finds parameters that are written in a client library's way, such as `$1` or `?`, where dbmcp takes `:name`.

The same characters can be an operator, an amount or a function's own argument. So a marker is refused only where the
engine would give it a wrong value in silence. Elsewhere the engine decides, and the marker explains its error.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from dbmcp.errors import InvalidArgument
from dbmcp.sql.classify import first_match
from dbmcp.sql.rules import Rules, Token

_MARKER = re.compile(r"\$\d+\b|\?\d*|%(?:\(\w+\))?s\b|(?<!\[):\d+\b|[$@]\w+")
_NAMED = re.compile(r"@\w+|\$\D\w*")
BEFORE_A_VALUE = frozenset(
    "( [ , = < > + - * / % | select where having on by and or not in like ilike between case when then else "
    "limit offset first next skip rows top interval escape containing".split()
)
# In these, a marker stands for an argument of the thing that is defined.
_DEFINING_VERBS = frozenset({"create", "recreate", "alter", "prepare"})


def marker_hint(marker: str) -> str:
    """How to write the parameter instead."""
    return f'{marker} is not a placeholder here. Write :name in its place, and pass params as {{"name": ...}}.'


def stray_marker(sql: str, tokens: Sequence[Token], rules: Rules) -> str:
    """What looks like a client library's parameter in a statement that has failed, if anything does."""
    if tokens[0].key in _DEFINING_VERBS:
        return ""
    for marker in _markers(sql, tokens):
        # To most engines, `@name` and `$name` are variables or columns.
        if not _NAMED.fullmatch(marker) or first_match(rules.numbered_markers, [marker]):
            return marker
    return ""


def check_beside_placeholders(sql: str, tokens: Sequence[Token], rules: Rules) -> None:
    """The engine would number its own marker along with those that dbmcp writes, and give it one of their values."""
    if marker := first_match(rules.numbered_markers, list(_markers(sql, tokens, anywhere=True))):
        raise InvalidArgument(f"The SQL mixes {marker} with :name placeholders.", marker_hint(marker))


def check_unused_params(sql: str, tokens: Sequence[Token], names: Collection[str]) -> None:
    """Some engines take `@id` for a variable that is NULL, so the statement would run without its value."""
    unused = {name.lstrip(":@$") for name in names if f":{name.lstrip(':')}" not in sql}
    for marker in _markers(sql, tokens):
        if marker[0] in "@$" and marker[1:] in unused:
            raise InvalidArgument(f"params cannot fill {marker}.", marker_hint(marker))


def _markers(sql: str, tokens: Sequence[Token], *, anywhere: bool = False) -> Iterator[str]:
    """The markers outside strings, names and comments. Unless `anywhere`, only those where a value is due."""
    for before, token in pairwise(tokens):
        is_due = anywhere or before.key in BEFORE_A_VALUE
        if is_due and token.kind in ("symbol", "word") and (found := _MARKER.match(sql, token.start)):
            yield found[0]
