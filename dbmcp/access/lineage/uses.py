"""Tells from its tokens which parts of a statement in a trigger or a routine read a masked value."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from dbmcp.access.lineage.assignments import Assignments
from dbmcp.access.lineage.schema import Schema
from dbmcp.access.lineage.text import Text
from dbmcp.catalog.model import Table
from dbmcp.sql.names import RESERVED
from dbmcp.sql.rules import Token

_BEFORE_A_TABLE = frozenset("from join straight_join update into using only table insert merge replace".split())
_AFTER_FROM = frozenset("select where group order having set values returning loop do then into".split())
_NO_ALIAS = RESERVED | _AFTER_FROM | set("natural full for output window fetch rows plan straight_join".split())
_AFTER_A_STAR = RESERVED - {"case", "cast"} | {"exclude", "replace", "rename", ",", ")"}
_TAKE_WHOLE_ROWS = frozenset({"natural", "pivot", "unpivot", "columns", "summarize", "#"})
_CONSTANTS = RESERVED | set("true false current_timestamp current_date current_user session_user tg_op".split())


@dataclass
class Names:
    """What the names that all statements of a body share stand for, in lower case."""

    schema: Schema
    text: Text
    masked: Callable[[Table], Collection[str]]
    rows: dict[str, Sequence[Table]] = field(default_factory=dict)  # Such as NEW, or a variable that holds a row.
    variables: set[str] = field(default_factory=set)  # Those that may hold a masked value.
    suspects: Collection[str] = ()  # The routines that may give one.


class Uses:
    """One statement."""

    def __init__(self, tokens: Sequence[Token], names: Names) -> None:
        self.tokens = tokens
        self.assignments = Assignments(tokens)
        self._names = names
        self._keys = [*(token.key for token in tokens), "", "", ""]  # Looking around needs no bounds check.
        self._words = [*(token.name.lower() for token in tokens), "", "", ""]
        self.tables_at: dict[int, Sequence[Table]] = {}  # By the place where it is named as a table.
        self._rows: dict[str, Sequence[Table]] = {}  # By the tables' names and aliases.
        self._declared = set(self.assignments.target_places)
        self._nested: list[range] = []  # The subqueries, WITH items and functions that rows are read from.
        self._unlisted: list[int] = []  # Where rows are read from a name that the catalog lacks.
        self._renames_columns = False
        self._read_from_clauses()

    def _read_from_clauses(self) -> None:
        keys, is_in_from = self._keys, [False]
        for place, token in enumerate(self.tokens):
            if token.key == "using" and "execute" in keys[:place]:  # The values for a string's markers follow.
                return
            before = self._key_before_name(place)
            may_be_table = before in _BEFORE_A_TABLE or (is_in_from[-1] and before in (",", "(", "lateral", "apply"))
            is_table = may_be_table and token.name and keys[place + 1] != "." and self._note_table(place, before)
            if may_be_table and token.name and not is_table and before in ("from", "join", ","):
                self._unlisted.append(place)
            if token.key == "(":
                if (is_in_from[-1] and self._is_item_of_from(place)) or before in ("as", "materialized"):
                    self._nested.append(range(place, self.assignments.closing(place)))
                is_in_from.append(is_in_from[-1] and not self._follows_a_name(place))
            elif token.key == ")" and len(is_in_from) > 1:
                is_in_from.pop()
            elif token.key in ("from", "update", "using") and before != "distinct":
                is_in_from[-1] = True
            elif token.key in _AFTER_FROM and not is_table:
                is_in_from[-1] = False

    def _key_before_name(self, place: int) -> str:
        """What stands before a name and its qualifiers."""
        while place > 1 and self._keys[place - 1] == ".":
            place -= 2
        return self._keys[place - 1]

    def _follows_a_name(self, place: int) -> bool:
        return bool(self._words[place - 1]) and self._keys[place - 1] not in _BEFORE_A_TABLE

    def _is_item_of_from(self, opening: int) -> bool:
        is_call = self._follows_a_name(opening) and self._keys[opening - 1] not in ("lateral", "apply")
        before = self._key_before_name(opening - 1) if is_call else self._keys[opening - 1]
        return before in ("from", "join", "using", ",", "(", "lateral", "apply")

    def _name_and_alias(self, place: int) -> list[int]:
        """The place of a table's name, and that of its alias if it has one."""
        alias_at = place + 2 if self._keys[place + 1] == "as" else place + 1
        if self._words[alias_at] and self._keys[alias_at] not in _NO_ALIAS:
            return [place, alias_at]
        return [place]

    def _note_table(self, place: int, before: str) -> bool:
        keys, words, names = self._keys, self._words, self._names
        qualifier = words[place - 2] if keys[place - 1] == "." else ""
        tables = names.rows.get(words[place]) or names.schema.possible(qualifier, words[place], names.text)
        if not tables:
            return False
        self.tables_at[place] = tables
        places = self._name_and_alias(place)
        for each in places:
            self._rows[words[each]] = [*self._rows.get(words[each], ()), *tables]
        if before != "table":  # `TABLE name` reads every column.
            self._declared.update(places)
        has_column_list = before not in ("into", "insert") and keys[places[-1] + 1] == "("
        if has_column_list:
            self._renames_columns |= bool(self._masked_of(tables))
        return True

    @property
    def _derived(self) -> list[range]:
        """What hands values on under names of its own. A temporary table does once it holds a masked one."""
        filled = [place for place in self._unlisted if self._words[place] in self._names.variables]
        return [*self._nested, *(range(place, place + 1) for place in filled)]

    @property
    def tables(self) -> list[Table]:
        """Those that it reads or writes."""
        return [table for tables in self.tables_at.values() for table in tables]

    @cached_property
    def _columns(self) -> set[str]:
        return _column_names(self.tables)

    @property
    def created(self) -> str | None:
        """The table that it makes of a query."""
        keys = self._keys
        if "create" not in keys or "table" not in keys or "select" not in keys:
            return None
        place = keys.index("table") + 1
        if keys[place] == "if":
            place += len(["if", "not", "exists"])
        while place + 2 < len(self.tokens) and keys[place + 1] == ".":
            place += 2
        return self._words[place]

    def row(self, name: str) -> Sequence[Table]:
        """The tables whose row the name stands for."""
        return self._rows.get(name) or self._names.rows.get(name, ())

    def _masked_of(self, tables: Sequence[Table]) -> set[str]:
        return {name.lower() for table in tables for name in self._names.masked(table)}

    def reads_masked(self, span: range | None = None) -> bool:
        places = range(len(self.tokens)) if span is None else span
        return any(self._is_masked(place) for place in places if place not in self._declared)

    def shows_masked(self, value: range) -> bool:
        """Whether a value is made of a masked one, which a subquery in FROM may have handed on under any name."""
        if self.reads_masked(value):
            return True
        if not any(map(self._may_be_derived, value)):
            return False
        # A write inside a WITH item does not read that item's own result.
        sources = [span for span in self._derived if not span.start < value.start < span.stop]
        return any(map(self.reads_masked, sources))

    def _may_be_derived(self, place: int) -> bool:
        keys, words = self._keys, self._words
        if keys[place] == "*":
            return self._is_star(place)
        if not words[place] or keys[place] in _CONSTANTS or keys[place + 1] in ("(", ".") or keys[place - 1] == "::":
            return False
        return not (keys[place - 1] == "." and self.row(words[place - 2]))

    def starred(self, value: range) -> Sequence[Table]:
        """The tables whose columns a value stands for, if it is `*` or `name.*`."""
        keys = self._keys[value.start : value.stop]
        if keys[-1] != "*" or self._derived:
            return ()
        if len(keys) == 3 and keys[1] == ".":
            return self.row(self._words[value.start])
        read = [tables for place, tables in self.tables_at.items() if place > value.start]
        return read[0] if len(keys) == 1 and len(read) == 1 else ()

    def is_plain_column(self, value: range) -> bool:
        """Whether a value is a table's column, or a star, under its own name."""
        keys, last = self._keys, value.stop - 1
        is_name = len(value) == 1 or (len(value) == 3 and keys[value.start + 1] == ".")
        return is_name and not self._derived and (keys[last] == "*" or self._words[last] in self._columns)

    def _is_masked(self, place: int) -> bool:
        keys, name, variables = self._keys, self._words[place], self._names.variables
        if keys[place] == "*":
            return self._is_star(place) and bool(self._masked_of(self._qualified_by(place)))
        has_no_select = keys[place] == "from" and (not place or keys[place - 1] == "(")
        if has_no_select or keys[place] in _TAKE_WHOLE_ROWS:
            return bool(self._masked_of(self.tables))
        if keys[place] == "$":  # A parameter by its number.
            return f"${self._names.text.written(self.tokens[min(place + 1, len(self.tokens) - 1)])}" in variables
        if not name or (keys[place + 1] == "%" and keys[place + 2] in ("type", "rowtype")):
            return False
        if name in self._names.suspects:
            return True
        if keys[place + 1] == "(":
            return False
        if name in variables and keys[place - 1] != ".":
            return True
        if keys[place + 1] == "." and (name not in self._columns or name in self._names.rows):
            return False
        return self._is_masked_name(place)

    def _qualified_by(self, place: int) -> Sequence[Table]:
        """The tables whose column a name may be."""
        row = self.row(self._words[place - 2]) if self._keys[place - 1] == "." else ()
        return row or self.tables

    def _is_masked_name(self, place: int) -> bool:
        name, tables = self._words[place], self._qualified_by(place)
        if self._renames_columns or name in self._masked_of(tables):
            return True
        if self._keys[place - 1] == ".":  # Some engines read `t.f` as f(t).
            row = self.row(self._words[place - 2])
            return name not in _column_names(row) and bool(self._masked_of(row))
        if row := self.row(name):  # A log's columns are often named after the rows that they take, as `old` is.
            return name not in _column_names(row) and bool(self._masked_of(row))
        if name in self._columns:
            return False
        # A table in a place that is not understood.
        return bool(self._masked_of(self._names.schema.named([name])))

    def _is_star(self, place: int) -> bool:
        """Not a product, nor the star of `count(*)` or of `EXISTS (SELECT *`."""
        keys = self._keys
        if keys[place - 2 : place] == ["count", "("] or keys[place - 3 : place] == ["exists", "(", "select"]:
            return False
        return place + 1 == len(self.tokens) or keys[place - 1] == "." or keys[place + 1] in _AFTER_A_STAR


def _column_names(tables: Sequence[Table]) -> set[str]:
    return {column.name.lower() for table in tables for column in table.columns}
