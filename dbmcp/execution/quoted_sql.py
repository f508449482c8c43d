"""SQL made fit to show to others: without its values and comments."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from dbmcp.errors import DbmcpError
from dbmcp.guard.lexer import tokenize
from dbmcp.guard.markers import BEFORE_A_VALUE
from dbmcp.guard.rules import Lexicon, Token

_LONGEST_READ = 20_000
_LONGEST_SHOWN = 200
_BEFORE_A_TABLE = frozenset({"from", "join", "update", "into", "table", "truncate", "copy"})
_FROM_A_VALUE = frozenset({"extract", "substring", "trim", "overlay"})
_IDIOMS = frozenset({("distinct", "from"), ("key", "update")})
_NO_TABLE = frozenset({"set", "of", "only", "lateral", "table", "skip", "nowait", "if"})
_NO_ROUTINE = BEFORE_A_VALUE | {"values", "value", "row", "as", "exists", "from", "join", "any", "all"}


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

    def short(self, longest: int = _LONGEST_SHOWN) -> str:
        """A long select list goes first, as the tables and the conditions say more."""
        text = self.whole()
        keys = [token.key for token in self._tokens]
        if len(text) > longest and keys[0] == "select" and (start := _outer_from(keys)):
            text = f"{self._joined(self._tokens[:1])} ... {self._joined(self._tokens[start:])}"
        return f"{text[:longest]}..." if self.is_cut or len(text) > longest else text

    def with_only_names(self, known: Collection[str]) -> str:
        """The whole text. A quoted name that is not `known`, in lower case, may be a value in the wrong quotes."""
        tables = {name for parts in self.table_names() for name in parts}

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

    def table_names(self) -> Iterator[list[str]]:
        """The parts of each name that stands where a table's does."""
        calls, before = [""], ""  # The word before each open bracket, and before this token.
        for place, token in enumerate(self._tokens):
            if token.key == "(":
                calls.append(before)
            elif token.key == ")" and len(calls) > 1:
                calls.pop()
            elif token.key in _BEFORE_A_TABLE and calls[-1] not in _FROM_A_VALUE and (before, token.key) not in _IDIOMS:
                yield from filter(None, [_name_at(self._tokens, place + 1)])
            before = token.key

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


def _name_at(tokens: Sequence[Token], place: int) -> list[str]:
    parts = []
    while place < len(tokens) and tokens[place].kind in ("word", "quoted") and tokens[place].key not in _NO_TABLE:
        parts.append(tokens[place].name)
        if place + 1 == len(tokens) or tokens[place + 1].key != ".":
            break
        place += 2
    return parts
