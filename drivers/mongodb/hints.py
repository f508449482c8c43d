"""Why a filter or a pipeline may have matched nothing."""

import re
from collections.abc import Iterator
from typing import Any

_OBJECT_ID = re.compile(r"[0-9a-fA-F]{24}")
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d(T\d\d:\d\d.*)?")
_SHELL_CALL = re.compile(r"""(?:new )?(?:ISODate|Date|ObjectId)\(['"]?(?P<value>[^'"]*)['"]?\)""")
_NOT_COMPARED = frozenset({"$oid", "$date", "$regex", "$regularExpression", "$binary", "$toObjectId", "$toDate"})


def hint_for_no_match(request: Any) -> str | None:
    """MongoDB compares a string with an ObjectId or a date without complaint, and never finds them equal."""
    for text in _plain_strings(request):
        if call := _SHELL_CALL.fullmatch(text):
            text = call["value"]
        if _OBJECT_ID.fullmatch(text):
            return f'A plain string never matches an ObjectId. If the field holds one, write {{"$oid":"{text}"}}.'
        if _MOMENT.fullmatch(text):
            return f'A plain string never matches a date. If the field holds one, write {{"$date":"{text[:40]}"}}.'
    return None


def compared_texts(where: Any) -> Iterator[tuple[str, str]]:
    """The paths and texts of a filter's equalities."""
    for key, value in where.items() if isinstance(where, dict) else ():
        if key in ("$and", "$or"):
            for condition in value:
                yield from compared_texts(condition)
        elif not key.startswith("$"):
            wanted = value.get("$in", [value.get("$eq")]) if isinstance(value, dict) else [value]
            yield from ((key, text) for text in wanted if isinstance(text, str))


def _plain_strings(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key not in _NOT_COMPARED]
    if isinstance(value, list):
        for item in value:
            yield from _plain_strings(item)
    elif isinstance(value, str):
        yield value
