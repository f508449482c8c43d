"""Which objects use a table, a column or a routine.

Few engines record what a routine's body reads, and no parser reads every procedural language. So it goes by names.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from dbmcp.catalog.description import CONSTRAINTS, RELATIONS, ROUTINES, VIEWS, Description
from dbmcp.catalog.model import TableKey
from dbmcp.sql.names import RESERVED

CODE = ROUTINES | VIEWS | {"trigger", "rule"}

_PARTS = CONSTRAINTS | {"index", "policy", "statistics", "column"}
_TOKEN = re.compile(
    r"""--[^\n]*|/\*.*?\*/|\$\w*\$|'(?P<string>(?:[^']|'')*)'|"(?P<quoted>(?:[^"]|"")*)"|`(?P<ticked>[^`]*)`"""
    r"""|\[(?P<bracketed>[^\W\d][\w ]*)\]|(?P<word>[^\W\d][\w$]*)|\d[\w.]*|(?P<symbol>::|[.,;()*@:])""",
    re.DOTALL,
)
_HOLDS_SQL = re.compile(r"(?is)\b(select\b.+\bfrom|insert\s+into|update\b.+\bset|delete\s+from|truncate)\b")
_BEFORE_TABLES = frozenset("from join update into table truncate only using , ( setof on references merge".split())
_NO_NAME = "?"


class Use(NamedTuple):
    user: Description
    columns: list[str]  # Those of the table that it names, in the table's order.
    has_star: bool = False  # It reads whichever columns there are.


class _Word(NamedTuple):
    key: str  # A symbol, or a name in lower case.
    is_name: bool = False  # False for a symbol, and for a reserved word without quotes.


def _words(text: str) -> Iterator[_Word]:
    """With those of the strings that hold SQL."""
    for found in _TOKEN.finditer(text):
        if not (kind := found.lastgroup):
            continue
        key = found[kind].lower()
        if kind == "string" and _HOLDS_SQL.search(key):
            yield from _words(key.replace("''", "'"))
        elif kind == "string":
            yield _Word(_NO_NAME)
        elif kind == "symbol" or (kind == "word" and key in RESERVED):
            yield _Word(key)
        else:
            yield _Word(key.replace('""', '"'), True)


class _Text:
    """A definition, as it bears on one table."""

    def __init__(self, text: str, table: TableKey, schemas: Collection[str], tables: Collection[str]) -> None:
        self._words = [_Word(""), _Word(""), *_words(text), _Word(""), _Word(""), _Word("")]
        self._schema, self._table = (name.lower() for name in table)
        self._schemas = schemas
        self._own = {self._table}  # What qualifies its columns.
        self._foreign = {"new", "old"}  # What qualifies those of other tables.
        self._statements: set[int] = set()  # Those that name it.
        for statement, at in self._places():
            self._note_table(statement, at, tables)

    @property
    def names_table(self) -> bool:
        return bool(self._statements)

    def _places(self) -> Iterator[tuple[int, int]]:
        statement = 0
        for at in range(2, len(self._words) - 3):
            statement += self._words[at].key == ";"
            yield statement, at

    def _qualifier(self, at: int) -> str:
        return self._words[at - 2].key if self._words[at - 1].key == "." else ""

    def _note_table(self, statement: int, at: int, tables: Collection[str]) -> None:
        word, qualifier = self._words[at], self._qualifier(at)
        if qualifier and qualifier not in self._schemas:
            return
        following = self._words[at + 1]
        is_typed_as = following.key == "rowtype" or self._words[at + 3].key == "type"
        follows_keyword = self._words[at - (3 if qualifier else 1)].key in _BEFORE_TABLES
        if not word.is_name or not (follows_keyword or is_typed_as or qualifier):
            return
        alias = self._words[at + 2] if following.key == "as" else following
        names = {word.key, alias.key} if alias.is_name else {word.key}
        if word.key == self._table and qualifier in ("", self._schema):
            self._own |= names
            self._statements.add(statement)
        elif word.key in tables:
            self._foreign |= names

    def columns(self, *, is_own: bool, is_code: bool) -> set[str]:
        """The names that may be its columns, and `*`. `is_own` says that the definition belongs to the table."""
        own = self._own | {"new", "old"} if is_own else self._own
        found = set()
        for statement, at in self._places():
            if not self._may_be_column(at):
                continue
            if qualifier := self._qualifier(at):
                # Any other qualifier may be a variable that holds one of its rows.
                is_its = qualifier in own or (self.names_table and qualifier not in self._foreign)
            else:
                is_its = statement in self._statements or (is_own and not is_code)
            if is_its:
                found.add(self._words[at].key)
        return found

    def _may_be_column(self, at: int) -> bool:
        before, word, after = self._words[at - 1 : at + 2]
        if word.key == "*":
            return before.key in ("select", "distinct", "returning", ",", ".")
        if before.key == ".":
            return after.key != "."
        return word.is_name and after.key not in ("(", ".") and before.key not in ("::", "as", "@", ":")


class Uses:
    """Finds the users of objects among a database's descriptions."""

    def __init__(self, objects: Sequence[Description]) -> None:
        self._objects = [each for each in objects if each.type in CODE or each.type in _PARTS]
        self._schemas = {each.schema.lower() for each in objects}
        self._tables = {each.name.lower() for each in objects if each.type in RELATIONS}
        self._functions = {(each.schema, each.name): each for each in objects if each.arguments == ""}

    def doubt(self, blind_spot: str) -> str:
        """Why the users that are found may not be all."""
        if any(each.definition is None for each in self._objects):
            return f"This login may not read every definition. {blind_spot}".strip()
        return blind_spot

    def of_table(self, table: TableKey, columns: Sequence[str], *, with_own: bool = True) -> list[Use]:
        """Without `with_own`, only what names the table: not its parts, nor its triggers' functions as such."""
        found: dict[int, Use] = {}
        for user, names in self._users(table, with_own=with_own):
            earlier = found[id(user)].columns if id(user) in found else []
            used = [name for name in columns if name.lower() in names or name in earlier]
            if user.type != "column" or used:
                found[id(user)] = Use(user, used, "*" in names)
        return list(found.values())

    def _users(self, table: TableKey, *, with_own: bool) -> Iterator[tuple[Description, set[str]]]:
        for each in self._objects:
            is_own = each.table_key == table
            if each.refers_to:
                yield from _key_uses(each, table)
            elif is_own and (each.type in VIEWS or not with_own):
                continue
            elif is_own and (function := self._functions.get(each.calls or ("", ""))):
                names = self._names(function, table, is_own=True) or set()
                yield each, names | (self._names(each, table, is_own=True) or set())
                yield function, names
            elif (found := self._names(each, table, is_own=is_own)) is not None:
                yield each, found

    def _names(self, each: Description, table: TableKey, *, is_own: bool) -> set[str] | None:
        """None if it does not use the table."""
        text = each.definition or ""
        if each.type == "column":  # Only a generated one uses others.
            text = "".join(re.findall(r"(?is)\b(?:as|computed by) (\(.*)", text)) if is_own else ""
        elif is_own and each.type in _PARTS and each.type != "check" and each.columns:
            return {name.lower() for name in each.columns} | {word.key for word in _words(text.partition(")")[2])}
        may_name_tables = each.type in CODE or each.type == "policy"
        if not is_own and not (may_name_tables and table[1].lower() in text.lower().replace('""', '"')):
            return None
        if each.type in _PARTS:
            text = text[max(text.find("("), 0) :]
        read = _Text(text, table, self._schemas, self._tables)
        if not is_own and not read.names_table:
            return None
        return read.columns(is_own=is_own, is_code=each.type in CODE)

    def of_name(self, used: Description) -> list[Description]:
        """The code that names a routine, a type or a sequence, which a string may do too."""
        named = re.compile(rf"(?i)(?<![\w$]){re.escape(used.name)}(?![\w$])")
        code = (each for each in self._objects if each.type in CODE and each[:3] != used[:3])
        return [each for each in code if named.search(_without_comments(each.definition or ""))]

    def triggers_calling(self, functions: Collection[Description]) -> list[Description]:
        keys = {(each.schema, each.name) for each in functions if each.type == "function"}
        return [each for each in self._objects if each.calls in keys]


def _without_comments(text: str) -> str:
    return _TOKEN.sub(lambda found: found[0] if found.lastgroup else " ", text)


def _key_uses(each: Description, table: TableKey) -> Iterator[tuple[Description, set[str]]]:
    assert each.refers_to
    if each.table_key == table:
        yield each, {name.lower() for name in each.refers_to.columns}
    if [name.lower() for name in each.refers_to.target] == [name.lower() for name in table]:
        yield each, {name.lower() for name in each.refers_to.references}
