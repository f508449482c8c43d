"""The uses that a field with a pseudonym has beyond those of any masked field. They are taken out of a stage, and the
rest of it is judged as ever.
"""

from typing import Any

from .forms import NO_FORMS, PSEUDONYM, Forms, form_of, held_in, inside, referred_to
from .paths import NOTHING, WHOLE, Masked, under


def has_pseudonym(forms: Forms, path: Any) -> bool:
    return isinstance(path, str) and form_of(inside(forms, path)) == PSEUDONYM


def is_pseudonym(forms: Forms, expression: Any) -> bool:
    return form_of(referred_to(forms, expression)) == PSEUDONYM


def without_null_tests(where: Any, forms: Forms) -> Any:
    """A filter without its conditions that only ask whether a field with a pseudonym has a value."""
    if not forms or not isinstance(where, dict):
        return where
    rest = {}
    for key, value in where.items():
        if key in ("$and", "$or", "$nor") and isinstance(value, list):
            rest[key] = [without_null_tests(each, forms) for each in value]
        elif not (has_pseudonym(forms, key) and _is_null_test(value)):
            rest[key] = value
    return rest


def _is_null_test(condition: Any) -> bool:
    if not isinstance(condition, dict):
        return condition is None
    tests = condition.items()
    return bool(tests) and all(name == "$exists" or (name in ("$eq", "$ne") and to is None) for name, to in tests)


def split_group_key(key: Any, forms: Forms) -> tuple[Any, Masked, Forms]:
    """The key of a group without its pseudonyms, and where in its value those stand."""
    if is_pseudonym(forms, key):
        return None, WHOLE, referred_to(forms, key)
    if not isinstance(key, dict) or any(name.startswith("$") for name in key):
        return key, NOTHING, NO_FORMS
    names = [name for name, value in key.items() if is_pseudonym(forms, value)]
    rest = {name: value for name, value in key.items() if name not in names}
    masked = NOTHING.union(*(under(name, WHOLE) for name in names))
    return rest, masked, NO_FORMS.union(*(held_in(name, referred_to(forms, key[name])) for name in names))
