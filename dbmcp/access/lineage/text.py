"""A stored definition: the words in it, and sqlglot's tree of its query."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import islice, pairwise, takewhile
from typing import NamedTuple

from sqlglot import exp

from dbmcp.access.lineage.origins import Unclear
from dbmcp.engine.definitions import CallForm
from dbmcp.errors import DbmcpError
from dbmcp.sql.classify import classify
from dbmcp.sql.lexer import tokenize
from dbmcp.sql.names import RESERVED
from dbmcp.sql.parsing import parse
from dbmcp.sql.rules import Rules, Token
from dbmcp.sql.statements import Statement

# sqlglot cannot be stopped at a deadline.
_MOST_TOKENS = 50_000
_AFTER_THE_QUERY = re.compile(r"with (cascaded |local )?check option|with read only")
_WORD = re.compile(r"\w+")
_TABLE_IN_A_STRING = r"\s+(?:[\w`\[\]]+\.)*[`\[]?(\w+)"
_WRITTEN_IN_A_STRING = re.compile(rf"\b(?:into|update){_TABLE_IN_A_STRING}")
_READ_IN_A_STRING = re.compile(rf"\b(?:from|join|using){_TABLE_IN_A_STRING}")
_RUNS_A_STRING = frozenset({"execute", "exec", "prepare"})


def _without_heading(tokens: list[Token]) -> list[Token]:
    first = tokens[0].key if tokens else ""
    if first in ("create", "alter"):
        as_at = next((place for place, token in enumerate(tokens) if token.key == "as"), 0)
        return tokens[as_at + 1 :]
    if first == "return":  # A function's body.
        return tokens[1:]
    return tokens


def _can_be_parsed(tokens: Sequence[Token]) -> bool:
    return 0 < len(tokens) <= _MOST_TOKENS and not any(token.key == "/*!" for token in tokens)


def first_word(name: str) -> str:
    """In lower case. Empty if the name has no letter or digit."""
    found = _WORD.search(name.lower())
    return found[0] if found else ""


class CallSite(NamedTuple):
    """How a call is written."""

    qualifier: str  # In lower case. It may be empty.
    argument_count: int | None  # None for `f(*)`, and where the bracket is never closed.


def _argument_count(tokens: Sequence[Token], opening: int) -> int | None:
    depth, commas = 0, 0
    for place, token in enumerate(islice(tokens, opening, None)):
        if token.key in ("(", "["):
            depth += 1
        elif token.key in (")", "]"):
            depth -= 1
        elif token.key == "," and depth == 1:
            commas += 1
        if not depth:
            if tokens[opening + 1].key == "*":
                return None
            return commas + 1 if place > 1 else 0
    return None


class Text:
    """SQL that the database keeps, or a caller's statement."""

    def __init__(
        self, sql: str | None, rules: Rules, *, schemas: Sequence[str] = (), tokens: Sequence[Token] | None = None
    ) -> None:
        """A bare name in it may be that of a table in one of `schemas`, beside those on the search path."""
        self._sql = sql or ""
        self._rules = rules
        self.schemas = schemas
        if tokens is not None:
            self.tokens = tokens

    @classmethod
    def of(cls, statement: Statement) -> "Text":
        return cls(statement.sql, statement.rules, tokens=statement.tokens)

    def written(self, token: Token) -> str:
        return self._sql[token.start : token.end]

    @cached_property
    def words(self) -> frozenset[str]:
        """In lower case, with those of its strings and comments. They cost far less than its tokens."""
        return frozenset(_WORD.findall(self._sql.lower()))

    @cached_property
    def tokens(self) -> Sequence[Token]:
        """Empty if the text is withheld, or cannot be cut into tokens."""
        try:
            return tokenize(self._sql, self._rules.lexicon)
        except DbmcpError:
            return []

    @cached_property
    def names(self) -> frozenset[str]:
        """In lower case. Some engines take a string for a table's name where one must stand."""
        strings = [
            self._sql[token.start + 1 : token.end - 1]
            for before, token in pairwise(self.tokens)
            if token.kind == "string" and before.key in ("from", "join")
        ]
        return frozenset(name.lower() for name in [*(token.name for token in self.tokens), *strings] if name)

    def _names_after(self, *keys: str) -> frozenset[str]:
        pairs = pairwise(self.tokens)
        return frozenset(token.name.lower() for before, token in pairs if before.key in keys and token.name)

    @cached_property
    def _call_places(self) -> list[int]:
        """Those of the names before a bracket, but for the table of an INSERT."""
        tokens = self.tokens
        places = [place for place, after in enumerate(tokens[1:]) if after.key == "(" and tokens[place].name]
        return [place for place in places if tokens[place - 1].key != "into"]

    @cached_property
    def calls(self) -> Counter[str]:
        """The names before a bracket, in lower case, with how often each stands so."""
        return Counter(self.tokens[place].name.lower() for place in self._call_places)

    def call_sites(self, name: str) -> set[CallSite]:
        """Each use of a lower-case name. There are none if it also stands without a bracket, as that may be a call."""
        tokens, sites = self.tokens, set()
        for place, token in enumerate(tokens):
            if token.name.lower() != name:
                continue
            if place + 1 == len(tokens) or tokens[place + 1].key != "(":
                return set()
            is_qualified = place > 1 and tokens[place - 1].key == "."
            qualifier = tokens[place - 2].name.lower() if is_qualified else ""
            sites.add(CallSite(qualifier, _argument_count(tokens, place + 1)))
        return sites

    @cached_property
    def sources(self) -> frozenset[str]:
        """The names that may be those of procedures, which need no brackets."""
        return self._names_after("from", "join", "procedure", "call", "exec")

    @cached_property
    def tables_after_from(self) -> set[tuple[str, str]]:
        """The qualifier, which may be empty, and the name after each FROM and JOIN, in lower case."""
        parts = [*(token.name.lower() or token.key for token in self.tokens), "", "", ""]
        found = set()
        for place, token in enumerate(self.tokens):
            if token.key in ("from", "join"):
                first, after, second = parts[place + 1 : place + 4]
                found.add((first, second) if after == "." else ("", first))
        return found

    @cached_property
    def after_dots(self) -> frozenset[str]:
        return self._names_after(".")

    @cached_property
    def cast_types(self) -> frozenset[str]:
        return self._names_after("::", "as", ".")

    @cached_property
    def symbols(self) -> str:
        """Its symbols, with a space between those that do not touch, so that an operator can be looked for."""
        pieces = []
        for before, token in pairwise([*self.tokens[:1], *self.tokens]):
            if token.kind == "symbol":
                touches = before.kind == "symbol" and before.end == token.start
                pieces.append(token.key if touches else f" {token.key}")
        return "".join(pieces)

    def times_called(self, name: str) -> int:
        """With brackets, or else without."""
        return self.calls[name] or max(sum(token.name.lower() == name for token in self.tokens), 1)

    def calls_written(self, form: CallForm) -> set[str]:
        """The names before a bracket that are written so, but for those that only give names to columns."""
        found = set()
        for place in self._call_places:
            token, before = self.tokens[place], self.tokens[place - 1]
            is_so = {"quoted": token.kind == "quoted", "qualified": before.key == ".", "any": True}[form]
            if is_so and token.key not in RESERVED and not self._names_columns(place):
                found.add(token.name.lower())
        return found

    def _names_columns(self, place: int) -> bool:
        """Whether the name at this place is an alias, a WITH item or the thing that is being defined."""
        tokens = self.tokens
        start = place - 2 if tokens[place - 1].key == "." else place
        if tokens[start - 1].key in ("with", "recursive", "view", "function", "procedure", "proc", "into"):
            return True
        if tokens[start - 1].key == ")":
            return True
        closing = next((at for at in range(place, len(tokens)) if tokens[at].key == ")"), place)
        return [each.key for each in tokens[closing + 1 : closing + 3]] == ["as", "("]

    @property
    def row_aliases(self) -> list[str]:
        """What a trigger's `REFERENCING NEW TABLE AS name` calls the written rows, in lower case."""
        keys = [token.key for token in self.tokens]
        if "referencing" not in keys:
            return []
        clause = takewhile(
            lambda token: token.key not in ("for", "begin"), self.tokens[keys.index("referencing") + 1 :]
        )
        return [token.name.lower() for token in clause if token.key not in ("table", "row", "as")]

    @cached_property
    def runs_a_string(self) -> bool:
        """`EXECUTE PROCEDURE` and `EXECUTE AS` run none."""
        pairs = pairwise(self.tokens)
        return any(token.key in _RUNS_A_STRING and after.key not in ("procedure", "as") for token, after in pairs)

    @cached_property
    def strings(self) -> frozenset[str]:
        """In lower case, and without quotes."""
        written = [self.written(token) for token in self.tokens if token.kind == "string"]
        return frozenset(string.lower().strip("'").replace('"', "") for string in written)

    @property
    def tables_written_in_strings(self) -> set[str]:
        """The lower-case names that follow INTO or UPDATE inside its strings."""
        return {name for string in self.strings for name in _WRITTEN_IN_A_STRING.findall(string)}

    @property
    def tables_read_in_strings(self) -> set[str]:
        return {name for string in self.strings for name in _READ_IN_A_STRING.findall(string)}

    def spells(self, name: str) -> bool:
        """Whether the name stands anywhere, be it inside a string."""
        return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", self._sql, re.IGNORECASE))

    @cached_property
    def query_tokens(self) -> Sequence[Token]:
        """Without `CREATE VIEW ... AS` before the query, and the view's options after it."""
        tokens = _without_heading(list(self.tokens))
        while tokens and tokens[-1].key == ";":
            tokens.pop()
        for length in (3, 4):
            if _AFTER_THE_QUERY.fullmatch(" ".join(token.key for token in tokens[-length:])):
                return tokens[:-length]
        return tokens

    def tree(self) -> tuple[exp.Expr, list[tuple[Token, str]]]:
        """The query, and each token that is no name in it, with the key after it. Raises unless all of it is read."""
        tokens = self.query_tokens
        if not _can_be_parsed(tokens):
            raise Unclear("its definition cannot be parsed")
        try:
            parsed = parse(Statement(self._sql, tokens, self._rules, classify(tokens, self._rules)))
        except DbmcpError:
            raise Unclear("its definition cannot be parsed") from None
        root = parsed.roots[0] if len(parsed.roots) == 1 else None
        if not isinstance(root, exp.Query | exp.Values) or root.find(exp.Command):
            raise Unclear("its definition cannot be parsed")
        named = {parsed.place_of_offset.get(name.meta_get("start", -1)) for name in root.find_all(exp.Identifier)}
        keys_after = [*(token.key for token in parsed.tokens[1:]), ""]
        return root, [
            pair for place, pair in enumerate(zip(parsed.tokens, keys_after, strict=True)) if place not in named
        ]
