"""Finds where a query compares a column with a text. It reads the tokens, as importing a parser takes too long."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from dbmcp.sql.statements import Statement

_BEFORE_CONDITION = frozenset({"where", "and", "or", "on", "when", "having", "("})
_WRAPPERS = frozenset({"lower", "upper", "trim", "ltrim", "rtrim"})
_AFTER_FROM = frozenset("where group order having limit offset fetch union intersect except window qualify".split())
_AFTER_TABLE = _AFTER_FROM | frozenset("on using join inner left right full cross natural with for".split())


class Named(NamedTuple):
    """A table or a column, as the query names it."""

    sql: str
    name: str
    qualifier: str = ""  # A table's schema, or what stands before a column.
    alias: str = ""


class Comparison(NamedTuple):
    column: Named
    tables: Sequence[Named]  # Those that the column may belong to.
    wrapper: str  # A function around the column, such as `lower`; or empty.
    operator: str  # "=", "like" or "ilike".
    text: str


def comparisons(statement: Statement, params: Mapping[str, Any]) -> list[Comparison]:
    """Those made with =, IN and LIKE, to a literal or a parameter. A negated one is not among them."""
    reader = _Reader(statement, params)
    return [found for place in range(1, len(statement.tokens)) for found in reader.comparisons_at(place)]


class _Reader:
    def __init__(self, statement: Statement, params: Mapping[str, Any]) -> None:
        self._statement, self._tokens, self._params = statement, statement.tokens, params
        self._keys = [token.key for token in self._tokens] + [";"] * 4  # So that a look ahead never runs off the end.
        self._with_items = {self._tokens[at].name.lower() for at in range(len(self._tokens)) if self._is_with_item(at)}
        self._tables = list(self._all_tables())

    def _kind(self, place: int) -> str:
        return self._tokens[place].kind if place < len(self._tokens) else ""

    def _is_with_item(self, place: int) -> bool:
        follows = self._keys[place + 1 : place + 3]
        return self._keys[place - 1] in ("with", "recursive") or (follows[0] == "as" and follows[1] == "(")

    def _name(self, place: int) -> tuple[list[int], int]:
        """The places of a dotted name's parts, and the place after it."""
        parts: list[int] = []
        while self._kind(place) in ("word", "quoted"):
            parts.append(place)
            if self._keys[place + 1] != ".":
                return parts, place + 1
            place += 2
        return [], place

    def _named(self, parts: Sequence[int], first: int) -> Named:
        last = self._tokens[parts[-1]]
        qualifier = self._tokens[parts[-2]].name if len(parts) > 1 else ""
        return Named(self._statement.sql[self._tokens[first].start : last.end], last.name, qualifier)

    def _all_tables(self) -> Iterator[Named]:
        clauses = [""]  # The present one, in each open bracket.
        for place, key in enumerate(self._keys):
            if key == "(":
                clauses.append("")
            elif key == ")" and len(clauses) > 1:
                clauses.pop()
            elif key == "select" or key in _AFTER_FROM:
                clauses[-1] = key
            elif key == "from" and (clauses[-1] == "select" or not place) and self._keys[place - 1] != "distinct":
                clauses[-1] = key
                yield from self._table_at(place + 1)
            elif key == "join" or (key == "," and clauses[-1] == "from"):
                yield from self._table_at(place + 1)

    def _table_at(self, place: int) -> Iterator[Named]:
        while self._keys[place] in ("(", "only"):
            place += 1
        parts, after = self._name(place)
        if not parts or self._keys[place] in ("select", "with", "values", "lateral") or self._keys[after] == "(":
            return
        table = self._named(parts, parts[0])
        after += self._keys[after] == "as"
        has_alias = self._kind(after) in ("word", "quoted") and self._keys[after] not in _AFTER_TABLE
        if table.qualifier or table.name.lower() not in self._with_items:
            yield table._replace(alias=self._tokens[after].name if has_alias else table.name)

    def _operand(self, place: int) -> tuple[Named | None, str, int]:
        """A column, the function around it, and the place after both."""
        wrapper = self._keys[place] if self._keys[place] in _WRAPPERS and self._keys[place + 1] == "(" else ""
        parts, after = self._name(place + 2 if wrapper else place)
        if not parts or self._keys[after] == "(" or (wrapper and self._keys[after] != ")"):
            return None, "", place
        return self._named(parts, parts[-1]), wrapper, after + bool(wrapper)

    def _texts(self, place: int) -> tuple[list[str], int]:
        """What a literal or a parameter holds, and the place after it."""
        if self._keys[place] == "n" and self._kind(place + 1) == "string":
            place += 1
        if self._kind(place) not in ("string", "placeholder"):
            return [], place
        token = self._tokens[place]
        if token.kind == "placeholder":
            value = self._params.get(token.name, self._params.get(f":{token.name}"))
            return [each for each in (value if isinstance(value, list) else [value]) if type(each) is str], place + 1
        literal = self._statement.sql[token.start : token.end]
        if (quote := literal[0]) not in "'\"":
            return [], place + 1
        escapes = r"|\\(['\"\\])" if self._statement.rules.lexicon.backslash_escapes else ""
        return [re.sub(f"{quote}({quote}){escapes}", lambda found: found[0][1], literal[1:-1])], place + 1

    def _right_side(self, place: int) -> tuple[str, list[str], int]:
        """The operator, the texts, and the place after them."""
        operator = self._keys[place]
        place += 2 if (operator, self._keys[place + 1]) in (("=", "any"), ("=", "=")) else 1
        if operator not in ("=", "in", "like", "ilike"):
            return "", [], place
        if self._keys[place] != "(":
            return operator, *self._texts(place)
        texts = []
        while self._keys[place] in ("(", ","):
            some, place = self._texts(place + 1)
            texts += some
        return "=" if operator == "in" else operator, texts if self._keys[place] == ")" else [], place + 1

    def comparisons_at(self, place: int) -> list[Comparison]:
        if self._keys[place - 1] not in _BEFORE_CONDITION:
            return []
        texts, after = self._texts(place)
        if texts and self._keys[after] == "=":
            operator, (column, wrapper, after) = "=", self._operand(after + 1)
        else:
            column, wrapper, after = self._operand(place)
            operator, texts, after = self._right_side(after)
        if not column or not self._ends_condition(after):
            return []
        tables = [table for table in self._tables if table.alias.lower() == column.qualifier.lower()] or self._tables
        return [Comparison(column, tables, wrapper, operator, text) for text in texts]

    def _ends_condition(self, place: int) -> bool:
        if self._kind(place) == "word":
            return self._keys[place] not in ("collate", "escape")
        return place >= len(self._tokens) or self._keys[place] in (")", ",", ";")
