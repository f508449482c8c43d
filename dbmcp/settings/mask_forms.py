"""What a mask shows in the place of a value, and how an entry of `--mask` says so."""

import re
from collections.abc import Iterable
from enum import StrEnum


class Form(StrEnum):
    PLAIN = "plain"  # Asterisks.
    PSEUDONYM = "pseudonym"
    LAST4 = "last4"


_SUFFIXES = (Form.PSEUDONYM, Form.LAST4)


def split_entry(entry: str) -> tuple[str, Form]:
    """The `table.column` of an entry, and the form that follows its colon."""
    name, colon, suffix = entry.rpartition(":")
    suffix = suffix.strip().lower()
    if colon and suffix in _SUFFIXES:
        return name.rstrip(), Form(suffix)
    return entry, Form.PLAIN


def has_unknown_suffix(name: str) -> bool:
    """Whether what follows a colon may be a misspelt form. With a wildcard, such an entry would just mask nothing."""
    _, colon, suffix = name.rpartition(".")[2].rpartition(":")
    if not colon or name.endswith(('"', "`")):
        return False
    return bool(re.search(r"[*?\[]", name) or re.fullmatch(r"\s*(ps[eu]\w*|last[\W_]?\d*|)", suffix.lower()))


def agreed(forms: Iterable[Form]) -> Form:
    """The form that they all are. Two forms together would tell more than either, so those come to asterisks."""
    distinct = set(forms)
    return distinct.pop() if len(distinct) == 1 else Form.PLAIN
