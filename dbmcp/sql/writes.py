"""Reads the parts of an INSERT, UPDATE, DELETE or MERGE from its tokens."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dbmcp.sql.judged import Judged
from dbmcp.sql.split import outline

# What may stand between a verb and its table, after the engine's own modifiers.
_LEAD_IN = r"((into|from) )?(only (?!set |where ))?(\( |\{ \S+ |\. )*"
_CLAUSES = frozenset({"set", "where", "returning", "order", "limit"})
_BEFORE_A_TABLE = frozenset({",", "join", "from", "using", "("})


class Write(NamedTuple):
    """A table that a statement writes, and in which ways."""

    table: Sequence[str]  # The parts of its name.
    events: Sequence[str]  # Of INSERT, UPDATE and DELETE.
    columns: frozenset[str] | None = None  # Those that an UPDATE sets, in lower case.
    doubtful: bool = False  # It may be a column's name.
    is_joined: bool = False  # It is not the first, and most engines only read it.
    is_only_read: bool = False  # It is known to be joined to the table that is written, and no more.
    replaces: bool = False  # A conflict deletes the rows that are in the way.


def writes_of(statement: Judged) -> list[Write]:
    """Each table that the statement names as one to write, at any depth. Cascades and triggers are not followed."""
    return [write for start in statement.verdict.writes_at for write in WriteReader(statement, start).writes()]


class WriteReader:
    """Reads the one write whose verb stands at `start`."""

    def __init__(self, statement: Judged, start: int) -> None:
        self._tokens = [token for token in statement.tokens if token.key != "/*!"]
        self._is_plain = len(self._tokens) == len(statement.tokens)
        self._start = start
        self._verb = self._tokens[start].key if start < len(self._tokens) else ""
        self._level = list(self._own_level())
        self._keys = [self._tokens[place].key for place in self._level]
        self._clauses = _CLAUSES | statement.rules.write_clauses
        self._rules = statement.rules
        self._before_a_table = _BEFORE_A_TABLE | self._rules.join_words
        modifiers = f"(({self._rules.write_modifiers}) )*" if self._rules.write_modifiers else ""
        lead_in = re.match(modifiers + _LEAD_IN, outline(self._tokens[start + 1 : start + 10]))
        self._table_at = start + 1 + (lead_in[0].count(" ") if lead_in else 0)

    def _own_level(self) -> Iterator[int]:
        """The places of the write's tokens that stand in no bracket of their own."""
        depth = 0
        for place in range(self._start, len(self._tokens)):
            key = self._tokens[place].key
            if key in (")", "]"):
                depth -= 1
            if depth < 0:
                return
            if not depth:
                yield place
            if key in ("(", "["):
                depth += 1

    def _first(self, keys: frozenset[str], after: int) -> int:
        """Where the next of these keywords stands, or else where the write ends."""
        found = (place for place in self._level if place > after and self._is_keyword(place, keys))
        return next(found, self._level[-1] + 1)

    def _is_keyword(self, place: int, keys: frozenset[str]) -> bool:
        return self._tokens[place].key in keys and self._tokens[place - 1].key not in (".", "distinct")

    def _name_at(self, place: int) -> list[str]:
        parts = [self._tokens[place].name]
        while place + 2 < len(self._tokens) and self._tokens[place + 1].key == "." and self._tokens[place + 2].name:
            place += 2
            parts.append(self._tokens[place].name)
        return parts

    def _other_tables(self) -> list[int]:
        """On some engines an UPDATE or a DELETE can change each table that it joins."""
        end = self._first(frozenset({"set"}) if self._verb == "update" else self._clauses, self._table_at)
        return [place for place in range(self._table_at + 1, end) if self._may_begin_table(place)]

    def _may_begin_table(self, place: int) -> bool:
        token, before = self._tokens[place], self._tokens[place - 1]
        if before.key == ".":  # `.name` is a table of the current database.
            before = self._tokens[place - 2]
        # The server may skip a versioned comment, and then reads what follows it in its place.
        return bool(token.name) and (before.key in self._before_a_table or token.gate != before.gate)

    def _may_be_column(self, place: int) -> bool:
        """In brackets, a name may be a column's. If it is qualified, then by a name that stands alone elsewhere."""
        tokens = self._tokens
        if place in self._level or tokens[place - 1].key not in (",", "(", "from"):
            return False
        following = [token.key for token in tokens[1:]] + [""]
        return following[place] != "." or any(
            token.name == tokens[place].name and key != "." for token, key in zip(tokens, following, strict=True)
        )

    def _set_columns(self, start: int) -> frozenset[str] | None:
        """Of the assignments that follow the token at `start`."""
        names, in_target, own = set(), True, set(self._level)
        for place in range(start + 1, self._first(self._clauses | {"from"}, start)):
            token = self._tokens[place]
            if place in own and token.key in (",", "="):
                in_target = token.key == ","
            elif in_target and token.kind == "string":  # SQLite takes it for a name.
                return None
            elif in_target and token.name:
                names.add(token.name.lower())
        return frozenset(names)

    def writes(self) -> list[Write]:
        if self._table_at >= len(self._tokens):
            return []
        table = self._name_at(self._table_at)
        if self._verb not in ("update", "delete"):
            return [self._insertion(table)]
        columns = None
        if self._verb == "update":
            columns = self._set_columns(self._first(frozenset({"set"}), self._table_at))
        replaces = self._keys[1:3] == ["or", "replace"]
        events = [self._verb.upper(), "DELETE"] if replaces else [self._verb.upper()]
        others = [
            Write(self._name_at(place), events, columns, self._may_be_column(place), is_joined=True)
            for place in self._other_tables()
        ]
        if self._verb == "update" and (aliased := self._behind_alias(table)):
            others.append(Write(aliased, events, columns, is_joined=True))
        return [Write(table, events, columns, replaces=replaces), *others]

    def _behind_alias(self, table: list[str]) -> list[str]:
        """In `UPDATE o SET ... FROM orders o`, some engines write orders. Empty if it is no alias."""
        tokens = self._tokens
        start = self._first(frozenset({"from"}), self._table_at)
        end = self._first(self._clauses, start)
        for place in self._level:
            if not start < place < end or not self._may_begin_table(place):
                continue
            name = self._name_at(place)
            after = place + 2 * len(name) - 1
            following = [token for token in tokens[after : after + 2] if token.key != "as"]
            if len(table) == 1 and following and following[0].name.lower() == table[0].lower():
                return name
        return []

    def _insertion(self, table: Sequence[str]) -> Write:
        """An INSERT, a REPLACE or a MERGE."""
        events = [event for event in ("insert", "update", "delete") if event in self._keys]
        replaces = self._verb == "replace" or self._keys[1:3] == ["or", "replace"]
        if replaces:
            events += ["insert", "delete"]
        columns = self._columns_set_on_conflict() if "update" in events else None
        return Write(table, [event.upper() for event in dict.fromkeys(events)], columns, replaces=replaces)

    def _columns_set_on_conflict(self) -> frozenset[str] | None:
        names: set[str] = set()
        for number, key in enumerate(self._keys):
            if key != "update":
                continue
            has_set = self._keys[number + 1 : number + 2] == ["set"]
            if not has_set and self._keys[number - 1] != "key":
                return None
            if not (columns := self._set_columns(self._level[number + has_set])):
                return None
            names |= columns
        return frozenset(names)
