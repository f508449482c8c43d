"""Differences as an answer has them."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from dbmcp.catalog.description import RELATIONS, VIEWS, Description
from dbmcp.catalog.model import TableKey
from dbmcp.gate.request import Answer
from dbmcp.schema.comparing import Difference
from dbmcp.schema.reading import Schema
from dbmcp.sql.names import spelling

_LONGEST = 600  # Characters of one definition. describe_table has the whole.
_CONTEXT_WORDS = 8
_GAP = "…"
_TYPES = {"comment": "comment", "privileges": "privilege"}
_WITHOUT_SCHEMA = ("schema", "extension")


class Entry(NamedTuple):
    change: str
    type: str
    name: str
    before: str | None
    after: str | None


def as_answer(entry: Sequence[str | None]) -> Answer:
    return {key: value for key, value in zip(Entry._fields, entry, strict=True) if value}


class Names:
    """Names objects as SQL would, with the table of a part and the arguments of an overloaded routine."""

    def __init__(self, schema: Schema, *others: Schema) -> None:
        self._spell = spelling(schema.rules)
        self._home = schema.home
        every = (each for side in (schema, *others) for each in side.objects if each.arguments is not None)
        self._overloads = Counter(name for name, _ in {((each.schema, each.name), each.arguments) for each in every})

    def table(self, key: TableKey) -> str:
        return self._joined(*key)

    def of(self, each: Description) -> str:
        if each.type in _WITHOUT_SCHEMA:
            return self._spell(each.name)
        name = self._joined(each.schema, "" if each.type == "sequence" else each.table, each.name)
        return f"{name}({each.arguments})" if self._overloads[each.schema, each.name] > 1 else name

    def _joined(self, schema: str, *parts: str) -> str:
        return ".".join(self._spell(part) for part in ("" if schema == self._home else schema, *parts) if part)


def entries(differences: Sequence[Difference], before: Schema, after: Schema) -> list[Entry]:
    """A table that comes or goes is one entry with its columns."""
    old_names, new_names = Names(before, after), Names(after, before)
    whole = {_side(each) for each in differences if _is_one_sided(each) and each.subject.type in RELATIONS}
    columns = defaultdict(list)
    shown = []
    for each in differences:
        if each.subject.type == "column" and _is_one_sided(each) and _side(each) in whole:
            columns[_side(each)].append(f"{each.subject.name} {each.subject.definition or ''}".strip())
        else:
            shown.append(each)
    found = []
    for each in shown:
        name = (old_names if each.before else new_names).of(each.subject)
        own = columns.get(_side(each), []) if each.subject.type in RELATIONS else []
        found.append(_entry(each, name, own))
    return found


def _is_one_sided(difference: Difference) -> bool:
    return difference.aspect == "definition" and not (difference.before and difference.after)


def _side(difference: Difference) -> tuple[bool, TableKey | None]:
    return difference.before is None, difference.subject.table_key


def _entry(difference: Difference, name: str, columns: Sequence[str]) -> Entry:
    old, new, aspect = difference
    before, after = (each and getattr(each, aspect) for each in (old, new))
    if aspect != "definition":
        return Entry(_change(before, after), _TYPES[aspect], name, *_shortened(before, after))
    if columns:
        text = f"({', '.join(columns)}) {before or after or ''}".strip()
        before, after = (old and text), (new and text)
    if old and new and old.type in VIEWS and before == after:
        before, after = (f"({', '.join(each.columns)})" for each in (old, new))
    return Entry(_change(old, new), difference.subject.type, name, *_shortened(before, after))


def _change(before: object, after: object) -> str:
    if before and after:
        return "changed"
    return "removed" if before else "added"


def _shortened(before: str | None, after: str | None) -> tuple[str | None, str | None]:
    """Of two long texts, the places where they differ."""
    before, after = (before or "").strip(), (after or "").strip()
    if before and after and max(len(before), len(after)) > _LONGEST:
        before, after = _differing(re.findall(r"\S+\s*", before), re.findall(r"\S+\s*", after))
    return _cut(before), _cut(after)


def _differing(old: list[str], new: list[str]) -> tuple[str, str]:
    old_parts, new_parts = [_GAP], [_GAP]
    for group in SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT_WORDS):
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
        old_parts += [*old[old_start:old_end], _GAP]
        new_parts += [*new[new_start:new_end], _GAP]
    return "".join(old_parts), "".join(new_parts)


def _cut(text: str) -> str | None:
    return (text if len(text) <= _LONGEST else text[:_LONGEST] + _GAP) or None
