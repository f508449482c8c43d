"""A statement as the lexer has judged it, which is all that the guard's later steps read."""

from collections.abc import Sequence
from dataclasses import dataclass

from dbmcp.sql.classify import Verdict
from dbmcp.sql.rules import Rules, Token


@dataclass(frozen=True)
class Judged:
    sql: str  # The whole text, which the tokens' positions refer to.
    tokens: Sequence[Token]
    rules: Rules
    verdict: Verdict
