"""The descriptions that DDL would leave, as far as its text tells."""

import re
from collections.abc import Sequence

from dbmcp.catalog.description import CONSTRAINTS, RELATIONS, ROUTINES, VIEWS, Description
from dbmcp.catalog.model import TableKey
from dbmcp.schema.reading import Schema
from dbmcp.schema.uses import Uses
from dbmcp.sql.ddl import Action

# What each word of a statement may stand for.
_MEANINGS = {
    "table": RELATIONS,
    "constraint": CONSTRAINTS | {"index"},
    "index": {"index", "unique constraint", "primary key"},
}
_INDEXES = ("index", "unique constraint", "primary key")
_NEW_TYPE = re.compile(r"(?is)(?:SET\s+DATA\s+)?TYPE\s+(.*?)(?:\s+USING\s.*)?")
_DEFAULT = re.compile(r"(?is)(?<! BY) DEFAULT .*")


class Unforeseeable(Exception):
    """Its text is a sentence that says why."""


def is_meant(subject: Description, each: Description) -> bool:
    """Whether a statement that says `subject` means that object. Its schema may be left out."""
    if each.type not in _MEANINGS.get(subject.type, (subject.type,)):
        return False
    given = zip((subject.schema, subject.table, subject.name), (each.schema, each.table, each.name), strict=True)
    return all(not said or said.lower() == name.lower() for said, name in given)


def resolved(actions: Sequence[Action], objects: Sequence[Description], path: Sequence[str]) -> list[Action]:
    """With the schemas, the tables and the letter case that the catalog has."""
    places = {schema: place for place, schema in enumerate(path)}
    first_schema = next((schema for schema in path if not re.match(r"pg_|temp\Z", schema)), "")
    names = {name.lower() for each in actions for name in names_in([each])}
    candidates = [each for each in objects if each.name.lower() in names]

    def find(subject: Description) -> Description | None:
        found = [each for each in candidates if is_meant(subject, each) and (subject.schema or each.schema in places)]
        return min(found, key=lambda each: (places.get(each.schema, 0), each.name != subject.name), default=None)

    def table(key: TableKey) -> TableKey:
        found = find(Description("table", *key))
        return (found.schema, found.name) if found else (key[0] or first_schema, key[1])

    def resolve(action: Action) -> Action:
        subject = action.subject
        if subject.refers_to:
            subject = subject._replace(refers_to=subject.refers_to._replace(target=table(subject.refers_to.target)))
        if subject.table:
            schema, name = table((subject.schema, subject.table))
            subject = subject._replace(schema=schema, table=name)
        if action.verb != "add" and subject.name and (found := find(subject)):
            subject = subject._replace(schema=found.schema, table=found.table, name=found.name)
        return action._replace(subject=subject._replace(schema=subject.schema or first_schema))

    return list(map(resolve, actions))


def names_in(actions: Sequence[Action]) -> set[str]:
    """In lower case."""
    names = set()
    for action in actions:
        subject = action.subject
        names |= {
            subject.name,
            subject.table,
            action.new_name,
            subject.refers_to.target[1] if subject.refers_to else "",
        }
    return {name.lower() for name in names if name}


class Forecast:
    """Applies resolved actions to a schema, one after the other."""

    def __init__(self, schema: Schema) -> None:
        self.objects = list(schema.objects)
        self._shrinks_indexes = schema.reader.shrinks_indexes

    def apply(self, action: Action) -> None:
        subject = action.subject
        if action.verb == "unread":
            raise Unforeseeable("Its text does not tell what it changes.")
        may_skip = re.search(r"(?i)\bif\s+(not\s+)?exists\b", action.statement)
        if subject.table and not self._matches(Description("table", subject.schema, subject.table)):
            if may_skip and not action.says("if not exists"):
                return
            raise _would_fail(f"no table {subject.table}")
        found = self._matches(subject) if subject.name or subject.type == "primary key" else []
        if action.verb == "add" or (action.verb == "replace" and subject.type != "column" and not found):
            self._add(subject, found, may_skip=bool(may_skip))
        elif len(found) > 1:
            raise Unforeseeable(f"Several objects are called {subject.name}.")
        elif found:
            self._change(action, found[0])
        elif not may_skip:
            raise _would_fail(f"no {subject.type} {subject.name}")

    def _matches(self, subject: Description) -> list[Description]:
        return [each for each in self.objects if is_meant(subject, each)]

    def _add(self, subject: Description, found: Sequence[Description], *, may_skip: bool) -> None:
        if not found or subject.type in ROUTINES:
            self.objects.append(subject)
        elif not may_skip:
            raise _would_fail(f"a {subject.type} {subject.name} already")

    def _change(self, action: Action, old: Description) -> None:
        new = action.subject
        if action.verb == "drop":
            if old.type == "table" and not action.says("cascade"):
                self._check_nothing_refers_to(old, action.statement)
            self._drop(old, cascades=action.says("cascade"))
        elif action.verb == "rename":
            self._rename(old, action.new_name)
        elif action.verb == "replace":
            self._put(old, old._replace(name=action.new_name or old.name, definition=new.definition))
        elif action.verb == "alter":
            self._put(old, old._replace(definition=_altered(old, action)))

    def _check_nothing_refers_to(self, table: Description, statement: str) -> None:
        """But for the tables that the same statement drops."""
        for each in self.objects:
            refers = each.refers_to and each.refers_to.target == table.table_key
            if refers and not re.search(rf"(?i)(?<!\w){re.escape(each.table)}(?!\w)", statement):
                raise _would_fail(f"a foreign key from {each.table} to {table.name}")

    def _put(self, old: Description, new: Description) -> None:
        self.objects[self.objects.index(old)] = new

    def _rename(self, old: Description, name: str) -> None:
        self._put(old, old._replace(name=name))
        if old.type in RELATIONS:
            key = old.table_key
            self.objects = [each._replace(table=name) if each.table_key == key else each for each in self.objects]

    def _drop(self, old: Description, *, cascades: bool) -> None:
        if old not in self.objects:
            return
        self.objects.remove(old)
        if old.type != "column" and old.type not in RELATIONS:
            if cascades:
                raise Unforeseeable("Its text does not tell what goes with it.")
            return
        assert old.table_key
        for user, columns, _ in Uses(self.objects).of_table(old.table_key, [old.name] if old.table else []):
            if old.table and not columns:
                continue
            if user.table_key == old.table_key:
                self._drop_part(user, old)
            elif cascades and (user.type in VIEWS or user.refers_to):
                self._drop(user, cascades=True)
        if not old.table:
            self.objects = [each for each in self.objects if each.table_key != old.table_key]

    def _drop_part(self, part: Description, gone: Description) -> None:
        if part.type not in CONSTRAINTS and part.type != "index":
            return
        column = rf'["`]?{re.escape(gone.name)}["`]?(\(\d+\))?( DESC)?'
        rest = re.sub(rf"(?<=\(){column}, |, {column}(?=[,)])", "", part.definition or "")
        if self._shrinks_indexes and part.type in _INDEXES and rest != part.definition:
            self._put(part, part._replace(definition=rest))
        else:
            self.objects.remove(part)


def _would_fail(what: str) -> Unforeseeable:
    return Unforeseeable(f"It would most likely fail, as the catalog has {what}.")


def _altered(old: Description, action: Action) -> str:
    """Where the clause cannot be worked into the definition, it follows it."""
    text, clause = old.definition or "", action.subject.definition or ""
    if action.says("validate"):
        return text.removesuffix(" NOT VALID")
    if old.type != "column":
        return f"{text} {clause}".strip()
    rest = text[len(old.data_type) :]
    if new_type := _NEW_TYPE.fullmatch(clause):
        return new_type[1] + rest
    if action.says("not null"):
        required = "" if action.says("drop") else " NOT NULL"
        return old.data_type + required + rest.removeprefix(" NOT NULL")
    if action.says("drop default"):
        return _DEFAULT.sub("", text)
    if action.says("set default"):
        return f"{_DEFAULT.sub('', text)} {clause[len('set') :].strip()}"
    return f"{text} {clause}"
