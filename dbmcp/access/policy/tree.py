"""A statement's tree, beside the tokens that it was parsed from."""

from collections.abc import Sequence

from sqlglot import exp

from dbmcp.access.policy.refusals import unclear
from dbmcp.sql.parsing import parse
from dbmcp.sql.refusals import slip_hint
from dbmcp.sql.rules import Token
from dbmcp.sql.statements import Statement


class Tree:
    """Raises unless sqlglot has read the whole statement, as one statement."""

    def __init__(self, statement: Statement) -> None:
        if any(token.key == "/*!" for token in statement.tokens):
            raise unclear("The statement has an executable comment")
        self.tokens = statement.tokens[statement.verdict.explained_at :]
        _refuse_joined_strings(self.tokens)
        parsed = statement.parsed or parse(statement)
        roots = parsed.roots
        if len(roots) != 1 or roots[0] is None or roots[0].find(exp.Command):
            raise unclear("The statement has a mistake or rare syntax", slip_hint(statement))
        self.root: exp.Expr = roots[0]
        self._place_of_offset = parsed.place_of_offset

    def place(self, name: exp.Expr) -> int | None:
        """The index of the token that a name in the tree was read from."""
        return self._place_of_offset.get(name.meta_get("start", -1))

    def key_before(self, place: int) -> str:
        """The keyword or symbol before a token, if there is one."""
        return self.tokens[place - 1].key if place else ""


def _refuse_joined_strings(tokens: Sequence[Token]) -> None:
    """Engines join two strings into one, where sqlglot would read a table and its alias."""
    for before, first, second in zip(tokens, tokens[1:], tokens[2:], strict=False):
        if first.kind == second.kind == "string" and before.key in ("from", "join", ",", "(", "."):
            raise unclear("Two strings follow each other")
