"""Describes a routine, a sequence, a type or a trigger, by its name."""

import re
from collections.abc import Sequence
from itertools import groupby

from dbmcp.access.view import CallerView
from dbmcp.catalog.catalog import Catalog, name_parts
from dbmcp.engine.objects import KINDS, ObjectReader, StoredObject, Unreadable
from dbmcp.errors import InvalidArgument, NotAvailable, nearest
from dbmcp.gate.object_reading import NAMES_HIDDEN, object_reader, table_name, terminated, visible_objects
from dbmcp.gate.request import Answer, Request
from dbmcp.results.page import fitting
from dbmcp.results.values import size

_ARGUMENTS = re.compile(r"(?s)(.+?)\s*\((.*)\)")
_PAGE_KEYS_BYTES = 120
_MOST_NAMESAKES = 20


def describe_object(request: Request, reference: str, kind: str | None, offset: int) -> Answer:
    """Raises NotAvailable, with no hint unless an object has a similar name."""
    catalog = request.catalog()
    view = request.view_of(catalog)
    with object_reader(request) as reader:
        every = visible_objects(reader, view, [kind] if kind else KINDS)
        found = _called(reference, every, catalog)
        if not found:
            similar = nearest(name_parts(reference)[-1], {each.name for each in every if each.listed})
            hint = f"Did you mean {' or '.join(map(catalog.spell, similar))}?" if similar else ""
            raise NotAvailable(f"The {kind or 'object'} {reference[:200]} does not exist or is not available.", hint)
        found.sort(key=lambda each: KINDS.index(each.type))
        overloads, *namesakes = (list(same) for _, same in groupby(found, lambda each: (each.type, each.table)))
        answer = _described(reader, view, overloads)
    if namesakes:
        others = [{"type": same[0].type} | table_name(catalog, same[0]) for same in namesakes]
        answer["others"] = fitting(others[:_MOST_NAMESAKES], request.answer_bytes // 8)
        answer["hint"] = f"{len(others)} more have this name. Pass type, or name a trigger as table.trigger."
    return _page(answer, offset, request.answer_bytes)


def _called(reference: str, every: Sequence[StoredObject], catalog: Catalog) -> list[StoredObject]:
    """The objects of one schema that a person means, with or without a routine's arguments after the name."""
    reference = reference.strip()
    if found := _named(name_parts(reference), every, catalog) or _named([reference], every, catalog):
        return found
    if not (call := _ARGUMENTS.fullmatch(reference)):
        return []
    found = _named(name_parts(call[1]), every, catalog)
    wanted = call[2].lower().split()
    return [each for each in found if (each.arguments or "").lower().split() == wanted and wanted] or found


def _candidates(parts: Sequence[str], every: Sequence[StoredObject], catalog: Catalog) -> list[StoredObject]:
    """Those that the name may mean. Its exact spelling is preferred."""
    *qualifiers, name = parts
    wanted = [part.lower() for part in qualifiers]

    def is_qualified_so(each: StoredObject) -> bool:
        schema = each.schema.lower()
        table = each.table[1].lower() if each.table else None
        return wanted in ([], [schema], [table], [schema, table], [catalog.info.database.lower(), schema])

    found = [each for each in every if each.name.lower() == name.lower() and is_qualified_so(each)]
    return [each for each in found if each.name == name] or found


def _named(parts: Sequence[str], every: Sequence[StoredObject], catalog: Catalog) -> list[StoredObject]:
    name = parts[-1]
    found = _candidates(parts, every, catalog)
    if not found:
        return []
    if found[0].schema in catalog.info.search_path:
        found = [each for each in found if each.schema == found[0].schema]
    names = dict.fromkeys(".".join(map(catalog.spell, filter(None, (each.schema, each.name)))) for each in found)
    if len(names) > 1:
        raise InvalidArgument(f"Several objects are called {name}.", f"Name one of: {', '.join(list(names)[:20])}.")
    return found


def _described(reader: ObjectReader, view: CallerView, overloads: Sequence[StoredObject]) -> Answer:
    texts, reasons = _definitions(reader, view, overloads)
    first = overloads[0]
    answer: Answer = {"schema": first.schema, "name": first.name, "type": first.type}
    answer |= table_name(view.catalog, first)
    answer["definition"] = "\n\n".join(texts) or None
    if comments := dict.fromkeys(each.comment for each in overloads if each.comment):
        answer["comment"] = " ".join(comments)
    if len(overloads) > 1:
        answer["overloads"] = [each.arguments for each in overloads]
    if unavailable := " ".join(reasons):
        answer["definitionUnavailable"] = unavailable
    return answer


def _definitions(
    reader: ObjectReader, view: CallerView, overloads: Sequence[StoredObject]
) -> tuple[list[str], list[str]]:
    """The texts that can be shown, and the reasons why the others cannot."""
    texts, reasons = [], []
    for each in overloads:
        try:
            texts.append(_definition(reader, view, each))
        except Unreadable as reason:
            reasons.append(f"{each.name}({each.arguments}): {reason}" if len(overloads) > 1 else str(reason))
    return texts, reasons


def _definition(reader: ObjectReader, view: CallerView, stored: StoredObject) -> str:
    """As the caller may see it."""
    text = reader.definition(stored)
    table = view.catalog.get(stored.table) if stored.table else None
    if view.withholds_definition(text, table):
        raise Unreadable(NAMES_HIDDEN)
    return terminated(view.without_constants(text, table))


def _page(answer: Answer, offset: int, max_bytes: int) -> Answer:
    """A definition that is too long ends at a line where it can, and `nextOffset` counts its characters."""
    for key in ("comment", "overloads", "definitionUnavailable"):
        while size(answer.get(key)) > max(max_bytes // 8, 100):
            answer |= {key: answer[key][: len(answer[key]) // 2], "truncated": True}
    if not answer["definition"]:
        return answer
    text = answer["definition"] = answer["definition"][offset:]
    if size(answer) <= max_bytes:
        return answer
    room = max_bytes - size(answer | {"definition": ""}) - _PAGE_KEYS_BYTES
    text = text[: max(room, 1)]
    while len(text) > 1 and size(text) > room:
        text = text[: len(text) * 9 // 10]
    text = text[: text.rfind("\n", len(text) // 2) + 1] or text
    more = {"truncated": True, "nextOffset": offset + len(text), "hint": "Pass nextOffset as offset for the rest."}
    return answer | {"definition": text} | more
