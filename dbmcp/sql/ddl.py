"""What a DDL statement says that it does. sqlglot leaves too many forms of ALTER unparsed to serve here."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from dbmcp.catalog.description import Description
from dbmcp.catalog.model import TableKey
from dbmcp.sql.clauses import Clause
from dbmcp.sql.lexer import tokenize
from dbmcp.sql.rules import Rules, Token
from dbmcp.sql.table_items import column, names_in, table_item

_KINDS = (
    "materialized view",
    "foreign table",
    *"table view index trigger function procedure aggregate package event sequence type domain".split(),
    *"schema policy rule statistics extension".split(),
)
_OF_TABLES = ("index", "trigger", "policy")
_NO_MODIFIERS = ("(", "user", "role", "database", "tablespace", "subscription", "system", "server")
_MOST_MODIFIERS = 20
_NAMED_PARTS = {
    "constraint": "constraint",
    "foreign key": "foreign key",
    "check": "check",
    "index": "index",
    "key": "index",
}

# `replace` states a whole new definition. `keep` changes no definition. `unread` changes some that it does not tell.
Verb = Literal["add", "drop", "rename", "replace", "alter", "keep", "unread"]


class Action(NamedTuple):
    """One change to one object."""

    verb: Verb
    subject: Description  # As far as the text tells. Its schema is empty if none is written.
    text: str = ""  # The statement, or its clause of an ALTER TABLE.
    words: str = ""  # The same in lower case, with ' for a string and " for a quoted name.
    new_name: str = ""
    statement: str = ""  # The whole of which it is a part.

    def says(self, phrase: str) -> bool:
        return f" {phrase} " in f" {self.words} "


def read_ddl(sql: str, tokens: Sequence[Token], rules: Rules) -> list[Action]:
    """Empty if the statement is about no object of a schema."""
    clause = Clause(sql, tokens, rules)
    statement, words = clause.text, clause.words
    read = _READERS.get(clause.key())
    if not read:
        return []
    clause.skip()
    actions = read(clause, statement, rules)
    return [
        action._replace(text=action.text or statement, words=action.words or words, statement=statement)
        for action in actions
    ]


def read_create(sql: str, rules: Rules) -> list[Description]:
    """The object that a stored CREATE statement makes, and then the parts of a table."""
    return [action.subject for action in read_ddl(sql, tokenize(sql, rules.lexicon), rules)]


def _kind(clause: Clause) -> tuple[str, list[str]]:
    """The type of object, and the words before it."""
    modifiers: list[str] = []
    while clause and len(modifiers) < _MOST_MODIFIERS and clause.key() not in _NO_MODIFIERS:
        if kind := clause.take(*_KINDS):
            clause.take("concurrently")
            clause.take("if not exists", "if exists")
            return kind.replace("domain", "type"), modifiers
        modifiers.append(clause.key())
        clause.skip()
    return "", modifiers


def _named(kind: str, clause: Clause) -> Description:
    schema, name = ("", "") if clause.key() == "on" else clause.qualified_name()
    if kind == "schema":
        schema = name
    table = ""
    rest = clause.copy()
    if kind in _OF_TABLES:
        rest.until(("on",))
    if kind in _OF_TABLES and rest.take("on only", "on"):
        table_schema, table = rest.qualified_name()
        schema = table_schema or schema
    return Description(kind, schema, name, "", table, has_made_up_name=not name)


def _create(clause: Clause, statement: str, rules: Rules) -> Iterator[Action]:
    kind, modifiers = _kind(clause)
    if not kind:
        yield from _about_objects(clause, statement, rules)
        return
    subject = _named(kind, clause)
    verb: Verb = "replace" if "replace" in modifiers or "alter" in modifiers else "add"
    if kind == "index":
        yield Action(verb, _index(subject, clause, modifiers))
    elif kind == "table" and clause.key() == "(":
        items = clause.bracket().items()
        yield Action(verb, subject._replace(definition=clause.text))
        for item in items:
            parts = table_item(item, (subject.schema, subject.name), has_indexes=rules.indexes_in_tables)
            yield from (Action("add", part, words="create table") for part in parts)
    else:
        yield Action(verb, subject._replace(definition=clause.text))


def _index(subject: Description, clause: Clause, modifiers: Sequence[str]) -> Description:
    clause.until(("on",))
    clause.take("on only", "on")
    clause.qualified_name()
    kinds = [word.upper() for word in modifiers if word not in ("or", "replace")]
    definition = " ".join([*kinds, clause.text])
    clause.until(("(",))
    keys = clause.bracket()
    is_key = "unique" in modifiers and "(" not in keys.words and "where" not in clause.words.split()
    return subject._replace(definition=definition, columns=names_in(keys) if is_key else ())


def _drop(clause: Clause, statement: str, rules: Rules) -> Iterator[Action]:
    kind, _ = _kind(clause)
    if not kind:
        yield from _about_objects(clause, statement, rules)
        return
    for item in clause.items():
        yield Action("drop", _named(kind, item))


def _rename(clause: Clause, statement: str, rules: Rules) -> Iterator[Action]:
    for item in clause.items() if clause.take("table", "tables") else ():
        subject = _named("table", item)
        item.take("to")
        yield Action("rename", subject, new_name=item.qualified_name()[1])


def _maintain(clause: Clause, statement: str, rules: Rules) -> Iterator[Action]:
    clause.bracket()
    kind = clause.take("materialized view", "table", "index")
    if not kind and not statement.lower().startswith("truncate"):
        return
    clause.take("concurrently")
    for item in clause.items():
        item.take("only")
        yield Action("keep", _named(kind or "table", item))


def _rewrite(clause: Clause, statement: str, rules: Rules) -> Iterator[Action]:
    """VACUUM FULL and CLUSTER, of the tables that they name."""
    options = [item.words for item in clause.bracket().items()]
    while option := clause.take("full", "freeze", "verbose", "analyze", "analyse"):
        options.append(option)
    is_full = not {"full", "full true", "full on"}.isdisjoint(options)
    if is_full or statement.lower().startswith("cluster"):
        yield from (Action("keep", _named("table", item)) for item in clause.items())


def _about_objects(clause: Clause, statement: str, rules: Rules) -> Iterator[Action]:
    """Only a trial tells what these do."""
    if rules.transactional_ddl:
        yield Action("unread", Description("", "", ""))


def _alter(clause: Clause, statement: str, rules: Rules) -> Iterator[Action]:
    kind, _ = _kind(clause)
    if not kind:
        yield from _about_objects(clause, statement, rules)
        return
    clause.take("only")
    subject = _named(kind, clause)
    if not kind.endswith("table"):
        clause.bracket()
        yield _alter_whole(subject, clause)
        return
    for item in clause.items():
        text, words = item.text, item.words
        for action in _alter_table(subject, item, rules):
            yield action._replace(text=text, words=words)


def _alter_whole(subject: Description, clause: Clause) -> Action:
    if clause.take("rename to", "rename as", "rename"):
        return Action("rename", subject, new_name=clause.qualified_name()[1])
    return Action("alter", subject._replace(definition=clause.text))


def _alter_table(table: Description, item: Clause, rules: Rules) -> list[Action]:
    key = table.schema, table.name
    if item.key() in ("algorithm", "lock", "force"):
        return [Action("keep", table)]
    if item.key(1) == "partition" and item.key() in ("add", "drop"):
        return [_alter_whole(table, item)]
    if item.take("add"):
        return _added(item, key, rules)
    if item.take("drop"):
        return [Action("drop", _part(item, key))]
    if item.key(1) not in ("to", "as") and item.key(2) and item.take("rename"):
        part = _part(item, key)
        item.take("to")
        return [Action("rename", part, new_name=item.name())]
    if verb := item.take("modify", "change"):
        return _redefined(item, key, is_renamed=verb == "change")
    if item.take("alter", "validate"):
        return [Action("alter", _part(item, key)._replace(definition=item.text))]
    return [_alter_whole(table, item)]


def _added(item: Clause, table: TableKey, rules: Rules) -> list[Action]:
    is_column = item.take("column")
    item.take("if not exists")
    items = item.bracket().items() if item.key() == "(" else [item]
    has_indexes = rules.indexes_in_tables and not is_column
    return [Action("add", part) for each in items for part in table_item(each, table, has_indexes=has_indexes)]


def _redefined(item: Clause, table: TableKey, *, is_renamed: bool) -> list[Action]:
    item.take("column")
    item.take("if exists")
    old_name = item.name() if is_renamed else ""
    if item.key() == "(":
        return [Action("unread", Description("table", *table))]
    own, *constraints = column(item, table)
    redefined = Action("replace", own._replace(name=old_name or own.name), new_name=own.name)
    return [redefined, *(Action("add", each) for each in constraints)]


def _part(item: Clause, table: TableKey) -> Description:
    """The column, the constraint or the index that a clause names."""
    if item.take("primary key"):
        return Description("primary key", table[0], "", "", table[1])
    is_named = item.key(1) not in ("to", "type", "set", "drop", "cascade") and len(item.words.split()) > 1
    kind = _NAMED_PARTS.get(item.take(*_NAMED_PARTS) if is_named else "", "column")
    item.take("column")
    item.take("if exists")
    return Description(kind, table[0], item.name(), "", table[1])


_READERS = {
    "create": _create,
    "recreate": _create,
    "alter": _alter,
    "drop": _drop,
    "rename": _rename,
    "truncate": _maintain,
    "reindex": _maintain,
    "refresh": _maintain,
    "vacuum": _rewrite,
    "cluster": _rewrite,
    "comment": _about_objects,
    "grant": _about_objects,
    "revoke": _about_objects,
}
