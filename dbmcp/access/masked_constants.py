"""Takes out of stored SQL the constants that stand beside a masked column, as they may be its values."""

import re
from collections.abc import Iterator, Sequence

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Table
from dbmcp.errors import DbmcpError
from dbmcp.sql.lexer import tokenize
from dbmcp.sql.rules import Lexicon, Token
from dbmcp.system.secrets import HIDDEN

_DOLLAR_QUOTE = re.compile(r"\$(?:[A-Za-z_]\w*)?\$")
_BETWEEN_TERMS = frozenset("; and or select from where join on group having order limit then else begin".split())


def without_constants(text: str, lexicon: Lexicon, catalog: Catalog, own: Table | None) -> str:
    """`own` is the table that the text belongs to, if it has one."""
    masked = _masked_names(text, catalog, own)
    if not any(name in text.lower() for name in masked):
        return text
    code = _DOLLAR_QUOTE.sub(lambda found: " " * len(found[0]), text)  # A routine's body is one such string.
    try:
        tokens = tokenize(code, lexicon)
    except DbmcpError:
        return HIDDEN
    for token in reversed(_constants_near(tokens, masked)):
        text = f"{text[: token.start]}{HIDDEN}{text[token.end :]}"
    return text


def _masked_names(text: str, catalog: Catalog, own: Table | None) -> set[str]:
    """The masked columns of its own table and of each that it may name, in lower case."""
    words = set(re.findall(r"\w+", text.lower()))
    tables = [*filter(None, [own]), *(table for word in words for table in catalog.namesakes(word))]
    return {name.lower() for table in tables for name in catalog.masked(table)}


def _constants_near(tokens: Sequence[Token], masked: set[str]) -> list[Token]:
    near = [term for term in _terms(tokens) if any(token.name.lower() in masked for token in term)]
    return [token for term in near for token in term if token.kind in ("string", "number")]


def _terms(tokens: Sequence[Token]) -> Iterator[list[Token]]:
    """The conditions, and the items of lists that stand in no bracket."""
    term: list[Token] = []
    depth, awaits_and = 0, False
    for token in tokens:
        depth += (token.key == "(") - (token.key == ")")
        if token.key == "and" and awaits_and:
            awaits_and = False
        elif token.key in _BETWEEN_TERMS or (token.key == "," and depth <= 0):
            yield term
            term, depth = [], 0
        else:
            awaits_and |= token.key == "between"
            term.append(token)
    yield term
