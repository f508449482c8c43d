"""SQL made fit to show to others: without its values and comments."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from dbmcp.errors import DbmcpError
from dbmcp.sql.lexer import tokenize
from dbmcp.sql.markers import BEFORE_A_VALUE
from dbmcp.sql.names import RESERVED
from dbmcp.sql.rules import Lexicon, Token

_LONGEST_READ = 20_000
LONGEST_SHOWN = 200
_BEFORE_A_TABLE = frozenset({"from", "join", "update", "into", "table", "truncate", "copy", "straight_join", "call"})
_BEFORE_A_NAME = frozenset({"only", "lateral", "ignore", "low_priority"})
_AFTER_THE_TABLES = frozenset(
    "select where set values value group order having limit window returning for duplicate conflict".split()
)
_FROM_A_VALUE = frozenset({"extract", "substring", "trim", "overlay"})
_IDIOMS = frozenset({("distinct", "from"), ("key", "update"), ("for", "update"), ("do", "update")})
_NO_TABLE = frozenset({"set", "of", "table", "skip", "nowait", "if", "select", "with", "values", ";"})
_KEYWORDS = RESERVED | frozenset(
    "insert update delete replace set ignore duplicate key exists true false interval lock share mode force use skip "
    "locked nowait over partition escape regexp div begin start transaction commit rollback alter add drop".split()
)
_NO_ROUTINE = BEFORE_A_VALUE | {"values", "value", "row", "as", "exists", "from", "join", "any", "all"}


class TableName(NamedTuple):
    parts: Sequence[str]
    is_call: bool  # A function stands in a table's place.
    places: Sequence[int]  # Of its tokens and of its alias.


@dataclass
class _Bracket:
    opened_by: str  # The word before it.
    lists_tables: bool = False  # A comma at this point is followed by a table.


class QuotedSql:
    """A text that the engine may have cut anywhere, even inside a string."""

    def __init__(self, sql: str, lexicon: Lexicon, longest: int = _LONGEST_READ) -> None:
        # Whether a backslash escapes a quote is a setting of the other session, so nothing after one can be trusted.
        known = sql[:longest].partition("\\")[0]
        self.is_cut = known != sql
        self._sql = known
        self._tokens: Sequence[Token] = ()
        for closing in ("", *lexicon.string_quotes, *lexicon.name_quotes, "*/"):
            with suppress(DbmcpError):
                self._tokens = tokenize(known + closing, lexicon)
                self._sql, self.is_cut = known + closing, self.is_cut or bool(closing)
                break

    def whole(self) -> str:
        """Empty if its strings could not be told from the rest."""
        return self._joined(self._tokens)

    def short(self, longest: int = LONGEST_SHOWN) -> str:
        """A long select list goes first, as the tables and the conditions say more."""
        text = self.whole()
        keys = [token.key for token in self._tokens]
        if len(text) > longest and keys[0] == "select" and (start := _outer_from(keys)):
            text = f"{self._joined(self._tokens[:1])} ... {self._joined(self._tokens[start:])}"
        return f"{text[:longest]}..." if self.is_cut or len(text) > longest else text

    def with_only_names(self, known: Collection[str]) -> str:
        """The whole text. A quoted name that is not `known`, in lower case, may be a value in the wrong quotes."""
        tables = {part for name in self.table_names() for part in name.parts}

        def checked(token: Token) -> Token:
            is_doubtful = token.kind == "quoted" and token.name.lower() not in known and token.name not in tables
            return token._replace(kind="string") if is_doubtful else token

        text = self._joined(list(map(checked, self._tokens)))
        return f"{text}..." if self.is_cut or not text else text

    @property
    def names(self) -> set[str]:
        return {token.name for token in self._tokens if token.name}

    def passes_value_to_routine(self) -> bool:
        """Whether a value stands in the brackets of a call, or after the name of a procedure."""
        in_call = [False]
        for before, token in zip((None, *self._tokens), self._tokens, strict=False):
            if token.key in ("exec", "execute", "do") or (in_call[-1] and _is_value(token)):
                return True
            if token.key == "(":
                opens_call = before is not None and bool(before.name) and before.key not in _NO_ROUTINE
                in_call.append(in_call[-1] or opens_call)
            elif token.key == ")" and len(in_call) > 1:
                in_call.pop()
        return False

    def table_names(self) -> list[TableName]:
        return list(table_names(self._tokens))

    def column_names(self) -> set[str]:
        """In lower case, each name that is not plainly a table's, a new alias, a function's or a keyword."""
        of_tables = {place for name in self.table_names() for place in name.places}
        keys = ["", *(token.key for token in self._tokens), ""]
        names = set()
        for place, token in enumerate(self._tokens):
            before, after = keys[place], keys[place + 2]
            if not token.name or token.key in _KEYWORDS or place in of_tables:
                continue
            if before != "as" and after not in ("(", "."):
                names.add(token.name.lower())
        return names

    def _joined(self, tokens: Sequence[Token]) -> str:
        pieces: list[str] = []
        for before, token in zip((None, *tokens), tokens, strict=False):
            touches = before is not None and before.end == token.start
            if touches and pieces[-1] == "?" and token.kind == "word":  # The rest of 1_000 or 0b11.
                continue
            is_marker = touches and pieces[-1] == "$" and token.kind == "number"
            text = "?" if _is_value(token) and not is_marker else self._sql[token.start : token.end]
            pieces += [text] if touches or before is None else [" ", text]
        return "".join(pieces)


def _is_value(token: Token) -> bool:
    return token.kind in ("string", "number") or token.key in ("true", "false") or token.key[:1].isdigit()


def _outer_from(keys: Sequence[str]) -> int | None:
    depth = 0
    for place, key in enumerate(keys):
        depth += (key == "(") - (key == ")")
        if key == "from" and not depth:
            return place
    return None


def table_names(tokens: Sequence[Token]) -> Iterator[TableName]:
    """Each name that stands where a table's does."""
    brackets, before, is_due = [_Bracket("")], "", False
    for place, token in enumerate(tokens):
        bracket = brackets[-1]
        if is_due and token.key in _BEFORE_A_NAME:
            continue
        if is_due and (name := _name_at(tokens, place)):
            yield name
        if token.key == "(":
            brackets.append(_Bracket(before, lists_tables=is_due))
        elif token.key == ")" and len(brackets) > 1:
            brackets.pop()
            is_due = False
        elif token.key in _BEFORE_A_TABLE:
            is_due = bracket.opened_by not in _FROM_A_VALUE and (before, token.key) not in _IDIOMS
            bracket.lists_tables |= is_due
        else:
            bracket.lists_tables &= token.key not in _AFTER_THE_TABLES
            is_due = bracket.lists_tables and token.key == ","
        before = token.key


def _name_at(tokens: Sequence[Token], start: int) -> TableName | None:
    def key_at(place: int) -> str:
        return tokens[place].key if place < len(tokens) else ";"

    def is_name(place: int) -> bool:
        return key_at(place) not in _NO_TABLE and tokens[place].kind in ("word", "quoted")

    if not is_name(start):
        return None
    places = [start]
    while key_at(places[-1] + 1) == "." and is_name(places[-1] + 2):
        places.append(places[-1] + 2)
    parts = [tokens[place].name for place in places]
    after = places[-1] + 1
    alias = after + (key_at(after) == "as")
    is_call = key_at(after) == "(" and key_at(start - 1) != "into"
    return TableName(parts, is_call, [*places, alias] if is_name(alias) else places)
