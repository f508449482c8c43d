"""Reads a run of tokens from left to right."""

from collections.abc import Collection, Iterator, Sequence

from dbmcp.catalog.model import TableKey
from dbmcp.sql.names import fold, spelling
from dbmcp.sql.rules import Rules, Token
from dbmcp.sql.split import outline


class Clause:
    """The tokens that have not been taken yet. It never raises: what is not there is empty."""

    __slots__ = ("_at", "_rules", "_sql", "_tokens")

    def __init__(self, sql: str, tokens: Sequence[Token], rules: Rules) -> None:
        self._sql = sql
        self._tokens = tokens
        self._rules = rules
        self._at = 0

    def __bool__(self) -> bool:
        return self._at < len(self._tokens)

    @property
    def text(self) -> str:
        """As it was written."""
        return self._sql[self._tokens[self._at].start : self._tokens[-1].end] if self else ""

    @property
    def words(self) -> str:
        return outline(self._tokens[self._at :]).strip()

    def key(self, ahead: int = 0) -> str:
        at = self._at + ahead
        return self._tokens[at].key if at < len(self._tokens) else ""

    def take(self, *phrases: str) -> str:
        """The first of the phrases that comes next."""
        next_key = self.key()
        for phrase in phrases:
            if not next_key or not phrase.startswith(next_key):
                continue
            keys = phrase.split()
            if all(self.key(ahead) == key for ahead, key in enumerate(keys)):
                self._at += len(keys)
                return phrase
        return ""

    def skip(self) -> None:
        self._at += 1

    def name(self) -> str:
        """As the engine would store it. Some take a string for a name."""
        if not self or self._tokens[self._at].kind == "symbol":
            return ""
        token = self._tokens[self._at]
        self._at += 1
        if token.kind == "word" and self._rules.name_case in ("lower", "upper"):
            return fold(token.name, quoted=False, rules=self._rules)
        return token.name or self._sql[token.start : token.end].strip("'")

    def spell(self, name: str) -> str:
        return spelling(self._rules)(name)

    def qualified_name(self) -> TableKey:
        schema, name = "", self.name()
        while self.take("."):
            schema, name = name, self.name()
        return schema, name

    def _outside_brackets(self) -> Iterator[tuple[int, str]]:
        """The place and the key of each token that no bracket encloses."""
        depth = 0
        for at in range(self._at, len(self._tokens)):
            key = self._tokens[at].key
            if depth <= 0:
                yield at, key
            if key in ("(", "["):
                depth += 1
            elif key in (")", "]"):
                depth -= 1

    def _up_to(self, end: int) -> "Clause":
        taken = Clause(self._sql, self._tokens[self._at : end], self._rules)
        self._at = end
        return taken

    def until(self, keys: Collection[str], *, skipping: int = 0) -> "Clause":
        """Takes all before the next of these keys, of which the first `skipping` tokens are none."""
        for at, key in self._outside_brackets():
            if key in keys and at >= self._at + skipping:
                return self._up_to(at)
        return self._up_to(len(self._tokens))

    def bracket(self) -> "Clause":
        """Takes the bracket that comes next, and gives what is inside."""
        if not self.take("("):
            return self._up_to(self._at)
        inside = self.until((")",))
        self.take(")")
        return inside

    def items(self) -> list["Clause"]:
        """Takes all, and gives what stands between its commas."""
        items = []
        while self:
            items.append(self.until((",",)))
            self.take(",")
        return items

    def copy(self) -> "Clause":
        return Clause(self._sql, self._tokens[self._at :], self._rules)
