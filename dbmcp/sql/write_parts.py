"""Cuts a write into the spans of tokens from which queries of its rows can be made."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import NamedTuple

from dbmcp.sql.names import RESERVED
from dbmcp.sql.rules import Token
from dbmcp.sql.statements import Statement
from dbmcp.sql.writes import WriteReader

Span = Sequence[Token]

_AFTER_ASSIGNMENTS = frozenset({"from", "where", "order", "limit", "returning", "on"})
_NO_ALIAS = RESERVED | {"set", "partition", "use", "force", "ignore", "straight_join", "returning", "using", "natural"}


class Assignment(NamedTuple):
    names: Sequence[str]  # Each name on its left, in lower case.
    value: Span


class TableReference(NamedTuple):
    name: Sequence[str]
    handle: Span  # What qualifies its columns: its alias, or else its name.


class WriteParts(WriteReader):
    """The statement's first write. A span is empty where the statement lacks that part."""

    def __init__(self, statement: Statement) -> None:
        verdict = statement.verdict
        super().__init__(statement, verdict.writes_at[0])
        self.verb = self._verb
        # It is the whole statement but for a WITH list, and no comment hides any of it.
        self.is_plain = self._is_plain and len(verdict.writes_at) == 1 and self._level[-1] == len(self._tokens) - 1
        self._end = self._find("returning", *self._rules.returning_synonyms)
        self.with_list: Span = self._tokens[: self._start]
        self.body: Span = self._tokens[self._start : self._end]
        self.returning: Span = self._tokens[self._end + 1 :]

    def _find(self, *keys: str, after: int | None = None) -> int:
        return self._first(frozenset(keys), self._table_at if after is None else after)

    def has_words(self, *keys: str) -> bool:
        """Whether they stand in a row, outside any bracket."""
        return any(tuple(self._keys[place : place + len(keys)]) == keys for place in range(len(self._keys)))

    @cached_property
    def selection(self) -> Span:
        """An UPDATE's or a DELETE's WHERE, ORDER BY and LIMIT."""
        return self._tokens[self._selection_at : self._end]

    @cached_property
    def _selection_at(self) -> int:
        openers = self._clauses - {"set", "returning"} - self._rules.output_clauses
        return min(self._find(*openers), self._end)

    @property
    def condition(self) -> Span:
        """The `selection` without its ORDER BY and LIMIT."""
        end = self._find("order", "limit", after=self._selection_at - 1)
        return self._tokens[self._selection_at : min(end, self._end)]

    @property
    def table(self) -> Span:
        """The table of an UPDATE or a DELETE, with its alias."""
        has_only = self._tokens[self._table_at - 1].key == "only"
        return self._tokens[self._table_at - has_only : self._find(*self._clauses)]

    @property
    def is_of_one_table(self) -> bool:
        """Whether it is an UPDATE or a DELETE whose rows a SELECT of its `table` and its `selection` can find."""
        if self.verb not in ("update", "delete") or not self._is_plain or len(self.writes()) != 1:
            return False
        if self._rules.write_limits.intersection(self._keys[:2]):
            return False
        last = self._level[-1]
        if self.verb == "update" and self._find("from") <= last:
            return False
        return self._find("limit", after=self._end) > last  # Some engines put LIMIT after RETURNING.

    def names_a_column(self, columns: Collection[str]) -> bool:
        """Whether its `condition` certainly reads one of these, which are in lower case."""
        for token in self.condition:
            if token.key == "select":
                break
            if token.kind in ("word", "quoted") and token.name.lower() in columns:
                return True
        return False

    @property
    def before_selection(self) -> Span:
        return self.body[: len(self.body) - len(self.selection)]

    @property
    def has_from(self) -> bool:
        return self._find("from") < self._end

    @property
    def from_list(self) -> Span:
        """The other tables of an UPDATE that has a FROM."""
        return self._tokens[self._find("from") + 1 : self._end - len(self.selection)]

    @property
    def ordering(self) -> Span:
        """The ORDER BY of the `selection`."""
        return self._tokens[self._find("order") : self._find("limit", "returning")]

    @cached_property
    def assignments(self) -> list[Assignment]:
        """Those of an UPDATE, or of the update that an INSERT makes on a conflict."""
        tokens = self._tokens
        if self.verb == "update":
            starts = [self._find("set")]
        else:
            updates = [place for place in self._level[1:] if self._is_keyword(place, frozenset({"update"}))]
            starts = [place + ([token.key for token in tokens[place + 1 : place + 2]] == ["set"]) for place in updates]
        return [each for start in starts for each in self._assignments_after(start)]

    def _assignments_after(self, start: int) -> list[Assignment]:
        found = []
        for span in split_list(self._tokens[start + 1 : self._first(_AFTER_ASSIGNMENTS, start)]):
            left = split_list(span, ("=", ":="))[0]
            found.append(Assignment([token.name.lower() for token in left if token.name], span[len(left) + 1 :]))
        return found

    @property
    def conflict_columns(self) -> set[str]:
        """The names in the brackets of ON CONFLICT, in lower case."""
        place = self._find("conflict") + 1
        if place >= self._end or self._tokens[place].key != "(":
            return set()
        return {token.name.lower() for token in self._tokens[place : self._after_brackets(place)] if token.name}

    @cached_property
    def target(self) -> TableReference:
        return self._reference(self._table_at)

    def _reference(self, place: int) -> TableReference:
        name = self._name_at(place)
        end = place + 2 * len(name) - 1
        following = [token for token in self._tokens[end : end + 3] if token.key not in ("as", "*")][:1]
        is_alias = following and following[0].kind in ("word", "quoted") and following[0].key not in _NO_ALIAS
        return TableReference(name, following if is_alias else self._tokens[place:end])

    @cached_property
    def _sources_at(self) -> tuple[int, int]:
        """Where the list of tables is, on an engine whose UPDATE and DELETE can change each table in it."""
        if self.verb == "update":
            return self._level[1 + self._keys_before_table], self._find("set")
        end = self._find("where", "order", "limit", "returning")
        using = self._find("using")
        is_list = using + 1 < end and self._tokens[using + 1].key != "("
        return (using if is_list else self._find("from", after=self._start)) + 1, end

    @property
    def _keys_before_table(self) -> int:
        return sum(self._start < place < self._table_at and self._tokens[place].kind == "word" for place in self._level)

    @property
    def is_joined(self) -> bool:
        return any(token.key in (",", "join", "straight_join") for token in self.sources)

    @property
    def sources(self) -> Span:
        return self._tokens[slice(*self._sources_at)]

    def changed_sources(self, columns_of: Callable[[Sequence[str]], Collection[str]]) -> list[TableReference]:
        """Those of the `sources` that it writes. `columns_of` gives a table's columns in lower case."""
        listed = self._listed_sources()
        if len(listed) == 1:
            return listed
        if self.verb == "delete":
            handles = self._deleted_handles()
            return [each for each in listed if each.handle[-1].name.lower() in handles]
        return [each for each in listed if self.assignments_to(each, columns_of(each.name))]

    def _listed_sources(self) -> list[TableReference]:
        start, end = self._sources_at
        others = [place for place in self._other_tables() if not self._may_be_column(place)]
        return [self._reference(place) for place in (self._table_at, *others) if start <= place < end]

    def _deleted_handles(self) -> set[str]:
        """The names or aliases that a DELETE lists before its sources, in lower case."""
        start, _ = self._sources_at
        items = split_list(self._tokens[self._table_at : start - 1])
        names = [[token.name.lower() for token in item if token.name] for item in items]
        return {parts[-1] for parts in names if parts}

    def assignments_to(self, table: TableReference, columns: Collection[str]) -> dict[str, Span]:
        """By column, where a column may be qualified with its table."""
        handle = table.handle[-1].name.lower()
        return {
            names[-1]: value
            for names, value in self.assignments
            if names and names[-1] in columns and names[-2:-1] in ([], [handle])
        }

    def proposed(self) -> "Proposed":
        """What an INSERT or a REPLACE offers to its table."""
        tokens, place = self._tokens, self._table_at + 2 * len(self.target.name) - 1
        end = self._end_of_proposed()
        columns = None
        if tokens[place].key == "partition":
            place = self._after_brackets(place + 1)
        if tokens[place].key == "(" and tokens[place + 1].key not in ("select", "with", "("):
            start = place + 1
            place = self._after_brackets(place)
            listed = tokens[start : place - 1]
            columns = [item[-1].name.lower() for item in split_list(listed)]
        if tokens[place].key == "set":
            assigned = self._assignments_after(place)
            return Proposed([each.names[-1] for each in assigned], [[each.value for each in assigned]], ())
        if tokens[place].key not in ("values", "value"):
            return Proposed(columns, [], tokens[place:end])
        last = min(end, self._find("as", after=place))
        return Proposed(columns, self._rows_between(place, last), ())

    def _end_of_proposed(self) -> int:
        for place in self._level:
            if [token.key for token in self._tokens[place : place + 2]] == ["on", "duplicate"]:
                return place
        return self._end

    def _rows_between(self, start: int, end: int) -> list[list[Sequence[Token]]]:
        """The items of each bracketed row of a VALUES list."""
        tokens = self._tokens
        opening = [place for place in self._level if start < place < end and tokens[place].key == "("]
        closing = [place for place in self._level if start < place < end and tokens[place].key == ")"]
        return [split_list(tokens[left + 1 : right]) for left, right in zip(opening, closing, strict=True)]

    def _after_brackets(self, opening: int) -> int:
        return next(place for place in self._level if place > opening) + 1


def one_table_write(statement: Statement) -> WriteParts | None:
    verdict = statement.verdict
    if verdict.verb not in ("update", "delete") or not verdict.counted:
        return None
    parts = WriteParts(statement)
    return parts if parts.is_of_one_table else None


class Proposed(NamedTuple):
    columns: Sequence[str] | None  # In lower case; None if it lists none.
    rows: Sequence[Sequence[Span]]
    query: Span  # In place of the rows.


def split_list(tokens: Span, separators: Collection[str] = (",",)) -> list[Span]:
    items, start, depth = [], 0, 0
    for place, token in enumerate(tokens):
        depth += (token.key in ("(", "[")) - (token.key in (")", "]"))
        if not depth and token.key in separators:
            items.append(tokens[start:place])
            start = place + 1
    return [*items, tokens[start:]] if tokens else []
