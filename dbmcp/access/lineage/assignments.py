"""Finds where a statement of a trigger or a routine puts values: in variables, and in columns.

No parser reads the engines' procedural languages, so this works on tokens. Where it cannot pair the values with their
targets, each target gets them all.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from dbmcp.sql.rules import Token

_BEFORE_A_STATEMENT = frozenset({"", "then", "else", "begin", "loop", "do", "repeat", "declare", "variable"})
_BEFORE_A_TARGET = _BEFORE_A_STATEMENT | {"set"}
# T-SQL needs no semicolon before these.
_STATEMENT_WORDS = frozenset("insert update delete merge select declare set begin while exec execute print".split())
_AFTER_A_LIST = _STATEMENT_WORDS | set(
    "from into where returning output when on union except intersect order limit loop do end matching".split()
)
_STATEMENT_HEADS = frozenset("if elsif elseif case for return perform raise with call until exit create".split())
_BEFORE_A_TABLE = frozenset(
    "into or ignore replace rollback abort fail low_priority high_priority delayed only top ( ) percent".split()
)
_SELECT_OPTIONS = frozenset({"distinct", "all", "distinctrow"})


class Target(NamedTuple):
    """A variable or a column, in lower case."""

    qualifier: str
    name: str


class Assignment(NamedTuple):
    """The values are ranges of places among the statement's tokens."""

    targets: Sequence[Target]  # Empty for all the columns of an INSERT's table.
    values: Sequence[range]
    verb_at: int | None = None  # The place of the write's verb, if the targets may be its table's columns.


class Assignments:
    """Of the tokens between two semicolons."""

    def __init__(self, tokens: Sequence[Token]) -> None:
        self._tokens = tokens
        self._count = len(tokens)
        self._keys = [*(token.key for token in tokens), "", "", ""]  # Looking around needs no bounds check.
        self.target_places: set[int] = set()  # The names that are written, and not read.
        self.found = [each for place in range(self._count) for each in self._at(place)]

    def _at(self, place: int) -> Iterator[Assignment]:
        key = self._keys[place]
        if key in ("insert", "replace"):
            yield from self._inserted(place)
        elif key == "set":
            yield from self._pairs(self.items(place + 1), self._write_before(place))
        elif key == "update" and self._keys[place - 1] == "key":  # ON DUPLICATE KEY UPDATE
            yield from self._pairs(self.items(place + 1), self._write_before(place - 1))
        elif key == "select":  # T-SQL's `SELECT @a = b`.
            yield from self._pairs(self._selected_variables(place), None)
        elif key == "into":
            yield from self._into(place)
        elif key in (":=", "=", "default", "cursor"):
            yield from self._assigned(place)
        elif key in ("for", "foreach", "open"):
            yield from self._looped(place)

    def items(self, start: int, ends: Collection[str] = _AFTER_A_LIST) -> list[range]:
        """The items of the list that begins here, up to a closing bracket or one of the words `ends`."""
        items, depth, open_cases = [], 0, 0
        place = start
        while place < self._count:
            key = self._keys[place] if self._keys[place - 1] != "." else ""
            is_own = not depth and not open_cases
            if (key in (")", "]") and not depth) or (is_own and key in ends and self._keys[place - 1] != "distinct"):
                break
            if key == "," and is_own:
                items.append(range(start, place))
                start = place + 1
            depth += (key in ("(", "[")) - (key in (")", "]"))
            open_cases += (key == "case") - (key == "end" and open_cases > 0)
            place += 1
        return [item for item in (*items, range(start, place)) if item]

    def closing(self, opening: int) -> int:
        """Where the bracket closes."""
        inside = self.items(opening + 1, ())
        return inside[-1].stop if inside else opening + 1

    def table_place(self, verb_at: int) -> int:
        """Where the last part of the written table's name stands."""
        place = verb_at + 1
        while place < self._count and (self._keys[place] in _BEFORE_A_TABLE or not self._tokens[place].name):
            place += 1
        while self._keys[place + 1] == ".":
            place += 2
        return place

    def _write_before(self, place: int) -> int | None:
        """The verb whose table a SET at this place may write. An upsert's and a MERGE's is an earlier one."""
        for at in reversed(range(place)):
            key, before = self._keys[at], self._keys[at - 1]
            is_call = key == "replace" and self._keys[at + 1] == "("
            is_clause = before in ("do", "key", "for", "then") and self._keys[at + 1] in ("set", "(", "values")
            if key in ("update", "insert", "replace", "merge") and not is_call and not is_clause:
                return at
        return None

    def _target(self, span: range) -> Target:
        """The first name, or the first two with a dot between them."""
        named = [place for place in span if self._tokens[place].name]
        names = [self._tokens[place].name.lower() for place in named]
        if len(named) > 1 and self._keys[named[0] + 1] == ".":
            return Target(names[0], names[1])
        return Target("", names[0] if names else "")

    def _written(self, spans: Sequence[range]) -> list[Target]:
        """The targets of a SET or of an INSERT, whose names are not read."""
        self.target_places.update(place for span in spans if len(span) <= 3 for place in span)
        return list(map(self._target, spans))

    def _pairs(self, items: Sequence[range], verb_at: int | None) -> Iterator[Assignment]:
        for item in items:
            sign = next((place for place in item if self._keys[place] in ("=", ":=")), None)
            if sign is None or sign == item[-1]:
                continue
            is_row = self._keys[item.start] == "("
            targets = self.items(item.start + 1) if is_row else [range(item.start, sign)]
            yield Assignment(self._written(targets), [range(sign + 1, item.stop)], verb_at)

    def _selected(self, select_at: int) -> list[range]:
        start = select_at + 1
        if self._keys[start] in _SELECT_OPTIONS:
            start += 1
        if self._keys[start] == "on":
            start = self.closing(start + 1) + 1
        return self.items(start)

    def _selected_variables(self, place: int) -> list[range]:
        return [item for item in self._selected(place) if self._tokens[item.start].name.startswith("@")]

    def _inserted(self, place: int) -> Iterator[Assignment]:
        keys = self._keys
        verb_at: int | None = place
        if keys[place + 1] in ("(", "values"):  # The INSERT of a MERGE, or else a function.
            if keys[place - 1] != "then":
                return
            verb_at, start = self._write_before(place), place + 1
        else:
            start = self.table_place(place) + 1
            if keys[start] == "as":
                start += 2
        targets = []
        if keys[start] == "(" and keys[start + 1] not in ("select", "with"):
            targets = self._written(self.items(start + 1, ()))
            start = self.closing(start) + 1
        if start < self._count and keys[start] != "set":
            for row in self._rows(start):
                yield Assignment(targets, row, verb_at)

    def _rows(self, start: int) -> Iterator[list[range]]:
        """The rows of VALUES, or the select list of each arm of a query."""
        keys = self._keys
        if keys[start] in ("values", "value"):
            for row in self.items(start + 1):
                yield self.items(row.start + 1, ()) if keys[row.start] == "(" else [row]
        elif keys[start] == "select":
            yield self._selected(start)
            for place in range(start + 1, self._count):
                if keys[place] in ("union", "except", "intersect"):
                    yield from self._rows(place + 2 if keys[place + 1] in _SELECT_OPTIONS else place + 1)
                    return
        else:
            yield [range(start, self._count)]

    def _into(self, place: int) -> Iterator[Assignment]:
        """`SELECT ... INTO`, `RETURNING ... INTO`, `FETCH ... INTO` and `EXECUTE ... INTO`."""
        keys = self._keys
        if keys[place - 1] in _BEFORE_A_TABLE - {")"} | {"insert", "merge"}:
            return
        start = place + 2 if keys[place + 1] == "strict" else place + 1
        spans = self.items(start, _AFTER_A_LIST | {"using"})
        if "output" in keys[:place]:  # T-SQL's OUTPUT fills a table.
            yield Assignment([], [range(keys.index("output"), place)], place)
        targets = list(map(self._target, spans))
        lists = [at for at in self._same_level_before(place) if keys[at] in ("select", "returning")]
        if not lists or "union" in keys or keys[place - 1] == "select":
            yield Assignment(targets, [range(self._count)])
        else:
            yield Assignment(targets, self._selected(lists[0]))

    def _same_level_before(self, place: int) -> Iterator[int]:
        depth = 0
        for at in reversed(range(place)):
            depth += (self._keys[at] == ")") - (self._keys[at] == "(")
            if not depth:
                yield at

    def _assigned(self, place: int) -> Iterator[Assignment]:
        """`a := b`, `NEW.a = b` at the beginning of a statement, and a declaration with a value or a query."""
        start = place
        while start and not (self._tokens[start - 1].kind == "word" and self._keys[start - 1] in _BEFORE_A_TARGET):
            start -= 1
        before = self._keys[start - 1] if start else ""
        if start == place or before == "set" or self._keys[start] in _STATEMENT_HEADS:
            return
        if not _AFTER_A_LIST.isdisjoint(self._keys[start:place]):  # It stands in a query, after a CASE.
            return
        value = self.items(place + 1, ("end", "else", "when"))
        if value:
            yield Assignment([self._target(range(start, place))], [range(place + 1, value[-1].stop)])

    def _looped(self, place: int) -> Iterator[Assignment]:
        """`FOR a, b IN query`, `FOREACH a IN ARRAY b` and `OPEN a FOR query`."""
        if self._keys[place + 1] in ("select", "update", "share", "each"):
            return
        spans = self.items(place + 1, ("in", "for", "as"))
        if not spans or spans[-1].stop == self._count:
            return
        start = spans[-1].stop + 1
        while self._keys[start] == "(":
            start += 1
        targets = list(map(self._target, spans))
        if self._keys[start] == "select" and "union" not in self._keys:
            yield Assignment(targets, self._selected(start))
        elif query := self.items(start, ("loop", "do")):
            yield Assignment(targets, [range(start, query[-1].stop)])


def statements(tokens: Sequence[Token]) -> Iterator[Sequence[Token]]:
    """The runs of tokens between semicolons."""
    start = 0
    for place, token in enumerate(tokens):
        if token.key == ";":
            yield tokens[start:place]
            start = place + 1
    yield tokens[start:]
