"""Which masked fields show a pseudonym or their last characters.

`Masked` holds each field that may have a masked value. This holds only those that can have nothing else, since a caller
must never get the pseudonym of a value that they chose. Where that is not sure, the field reads ***.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from .paths import HIDDEN, Masked, Part, of_key

PLAIN, PSEUDONYM = "plain", "pseudonym"

StandIn = Callable[[str, Any], Any]  # From a form and a value.


class Field(NamedTuple):
    path: tuple[Part, ...]
    form: str


Forms = frozenset[Field]
NO_FORMS: Forms = frozenset()


def undisputed(forms: Forms, others: Sequence[Field]) -> Forms:
    """Without the fields that may be, hold or lie in one of the others that has another form."""
    return frozenset(
        field
        for field in forms
        if not any(other.form != field.form and all(map(_may_meet, field.path, other.path)) for other in others)
    )


def _may_meet(first: Part, second: Part) -> bool:
    if fnmatchcase(first.glob, second.glob) or fnmatchcase(second.glob, first.glob):
        return True
    return all(re.search(r"[*?\[]", part.glob) for part in (first, second))


def inside(forms: Forms, path: str) -> Forms:
    """Those in the field at `path`."""
    for name in path.split("."):
        forms = frozenset(Field(path[1:], form) for path, form in forms if path and path[0].matches(name))
    return forms


def referred_to(forms: Forms, expression: Any) -> Forms:
    """Those in the value of an expression, if it is no more than a field's path."""
    is_path = isinstance(expression, str) and expression.startswith("$") and not expression.startswith("$$")
    return inside(forms, expression[1:]) if is_path else NO_FORMS


def form_of(forms: Forms) -> str:
    """That of the value itself."""
    own = {form for path, form in forms if not path}
    return own.pop() if len(own) == 1 else PLAIN


def held_in(name: str, forms: Forms) -> Forms:
    """Those of a document that has the value as its field `name`. A dotted name may be merged into what was there."""
    if "." in name or not name:
        return NO_FORMS
    return frozenset(Field((Part(name.lower(), spelling=name), *path), form) for path, form in forms)


def without(forms: Forms, paths: Iterable[str]) -> Forms:
    """What stays once these fields, or parts of them, are set anew."""
    names = frozenset(path.partition(".")[0] for path in paths)
    kept = (field for field in forms if field.path)
    return frozenset(
        Field((path[0]._replace(replaced=path[0].replaced | names), *path[1:]), form) for path, form in kept
    )


def hide(value: Any, masked: Masked, forms: Forms, stand_in: StandIn) -> Any:
    """The value with a stand-in for each masked field."""
    if not masked:
        return value
    form = form_of(forms) if () in masked else None
    if isinstance(value, list) and form in (None, PSEUDONYM):
        return [hide(item, masked, forms, stand_in) for item in value]
    if form:
        return HIDDEN if form == PLAIN else stand_in(form, value)
    if not isinstance(value, dict):
        return value
    shown = {}
    for key, item in value.items():
        own_forms = inside(forms, key) if forms and "." not in key else NO_FORMS
        shown[key] = hide(item, of_key(masked, key, positions=False), own_forms, stand_in)
    return shown
