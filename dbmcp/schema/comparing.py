"""The one comparison of two sets of descriptions."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from dbmcp.catalog.description import RELATIONS, VIEWS, Description
from dbmcp.errors import DbmcpError
from dbmcp.schema.reading import Schema
from dbmcp.sql.lexer import tokenize
from dbmcp.sql.rules import Token

Pair = tuple[Description | None, Description | None]


class Difference(NamedTuple):
    """An object that only one side has, or whose definition, comment or privileges differ."""

    before: Description | None
    after: Description | None
    aspect: str = "definition"  # The field of a description that differs.

    @property
    def subject(self) -> Description:
        subject = self.before or self.after
        assert subject
        return subject

    @property
    def is_removal(self) -> bool:
        return self.after is None and self.aspect == "definition"


class Comparison(NamedTuple):
    differences: list[Difference]
    unread: int  # The objects on both sides whose definition could not be had on one of them.


def compare(before: Schema, after: Schema, *, exact: bool = False) -> Comparison:
    """Unless it is `exact`, the wording of a definition and the names that the engine made up mean nothing."""
    differences: list[Difference] = []
    unread = 0
    for old, new in _pairs(before, after, exact=exact):
        if old and new and None in (old.definition, new.definition):
            unread += 1
        elif old == new:
            continue
        elif not old or not new or _is_changed(before, old, after, new, exact=exact):
            differences.append(Difference(old, new))
        if new:  # What goes takes its comment and its privileges with it.
            aspects = [name for name in ("comment", "privileges") if (old and getattr(old, name)) != getattr(new, name)]
            differences += [Difference(old, new, aspect) for aspect in aspects]
    return Comparison(sorted(differences, key=_place), unread)


def _place(difference: Difference) -> tuple[str, str, bool, bool, str]:
    """A table is followed by its columns, and then by its other parts."""
    subject = difference.subject
    is_part = subject.type not in RELATIONS
    return subject.schema, subject.table or subject.name, is_part, subject.type != "column", subject.type


def _is_changed(before: Schema, old: Description, after: Schema, new: Description, *, exact: bool) -> bool:
    if old.type in VIEWS and old.columns and new.columns and list(old.columns) != list(new.columns):
        return True
    if old.definition == new.definition:
        return False
    return exact or _normal(before, old) != _normal(after, new)


def _pairs(before: Schema, after: Schema, *, exact: bool) -> Iterator[Pair]:
    """Each object with its counterpart: by name, or by definition where a name means nothing."""
    olds, news = _by_identity(before), _by_identity(after)
    old_rest: list[Description] = []
    new_rest: list[Description] = []
    for identity, same in olds.items():
        others = news.pop(identity, [])
        if len(same) == len(others) == 1 and _is_certain(same[0], others[0], exact=exact):
            yield same[0], others[0]
        else:
            old_rest += same
            new_rest += others
    new_rest += [each for same in news.values() for each in same]

    def by_definition(schema: Schema, each: Description) -> Hashable:
        is_nameless = not each.name or (each.has_made_up_name and not exact)
        return (_identity(schema, each._replace(name="")), _normal(schema, each)) if is_nameless else None

    def by_name(schema: Schema, each: Description) -> Hashable:
        return _identity(schema, each) if each.name or each.type == "primary key" else None

    for key_of in (by_definition, by_name):
        waiting = defaultdict(list)
        for new in new_rest:
            waiting[key_of(after, new)].append(new)
        unpaired = []
        for old in old_rest:
            if (key := key_of(before, old)) and waiting[key]:
                yield old, waiting[key].pop(0)
            else:
                unpaired.append(old)
        old_rest, new_rest = unpaired, [new for same in waiting.values() for new in same]
    yield from ((old, _implied(before, old, after)) for old in old_rest)
    yield from ((_implied(after, new, before), new) for new in new_rest)


def _implied(schema: Schema, column: Description, other: Schema) -> Description | None:
    """The column as the other side has it, if that has its view or partition and says nothing more of it."""
    if not column.is_implied:
        return None
    owner = _identity(schema, Description("table", column.schema, column.table))
    relations = (each._replace(type="table") for each in other.objects if each.name == column.table and not each.table)
    if any(_identity(other, each) == owner for each in relations):
        return column._replace(comment=None, privileges=None)
    return None


def _is_certain(old: Description, new: Description, *, exact: bool) -> bool:
    """Two made-up names can be the same by chance, as they are numbered in the order of creation."""
    if old.definition == new.definition:
        return True
    return bool(old.name) and (exact or not old.has_made_up_name)


def _by_identity(schema: Schema) -> dict[Hashable, list[Description]]:
    found = defaultdict(list)
    for each in schema.objects:
        found[_identity(schema, each)].append(each)
    return found


def _identity(schema: Schema, each: Description) -> Hashable:
    place = "" if each.schema == schema.home else each.schema
    table = "" if each.type == "sequence" else each.table
    if schema.rules.name_case == "ignored":
        return each.type, place.lower(), table.lower(), each.name.lower(), each.arguments
    return each.type, place, table, each.name, each.arguments


def _normal(schema: Schema, described: Description) -> Hashable:
    """The definition without its layout, its comments, its letter case and the quotes that it does not need."""
    text = schema.reader.normal(described).replace("\r\n", "\n").strip().removesuffix(";")
    try:
        tokens = tokenize(text, schema.rules.lexicon)
    except DbmcpError:
        return text
    return tuple(_plain(token, text, schema.rules.name_case) for token in tokens)


def _plain(token: Token, text: str, name_case: str) -> str:
    if token.kind != "quoted":
        return token.key or text[token.start : token.end]
    unquoted = {"lower": token.name.lower(), "upper": token.name.upper()}.get(name_case, token.name)
    return token.name.lower() if token.name == unquoted else f'"{token.name}"'


def removed(differences: Iterable[Difference]) -> Sequence[Description]:
    return [each.subject for each in differences if each.is_removal]
