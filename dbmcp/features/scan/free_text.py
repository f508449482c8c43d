"""Finds personal data inside longer texts. Only what has a form of its own can be found there, so no names."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from dbmcp.features.scan import numbers
from dbmcp.features.scan.forms import EMAIL, PASSWORD_HASH, TOKEN
from dbmcp.features.scan.numbers import Test

_SEARCHED = 4000  # Of each text's characters.
_MOST_CHECKED = 50


class _Search(NamedTuple):
    kind: str
    clue: re.Pattern[str]  # Quick to look for, and in every match of `form`.
    form: re.Pattern[str]
    is_valid: Test = bool


def _search(kind: str, clue: str, form: str | re.Pattern[str], is_valid: Test = bool) -> _Search:
    return _Search(kind, re.compile(clue), re.compile(form), is_valid)


def _is_iban(text: str) -> bool:
    """The form may have taken a word in capitals that follows it."""
    return numbers.is_iban(text) or numbers.is_iban(text.rpartition(" ")[0])


def _is_ip_address(text: str) -> bool:
    return numbers.is_ip_address(text) and not numbers.could_be_version(text)


_SEARCHES = (
    _search("token", r"\S{20}|-----", TOKEN),
    _search("email", "@", EMAIL),
    _search("password", r"[${*]", PASSWORD_HASH),
    _search("iban", r"[A-Z]{2}\d\d", r"\b[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){2,7}(?: ?[A-Z\d]{1,3})?\b", _is_iban),
    _search("card", r"\d{4}", r"(?<=[ :])(?:\d{13,19}|\d{4}(?:[ -]\d{4,6}){2,3})(?![\w-])", numbers.is_card),
    _search("national_id", r"-\d\d", r"(?<=[ :])(?:\d{3}-\d\d-\d{4}|[\d.]{11}-\d\d)(?![\w-])", numbers.is_national_id),
    _search("phone", r"[+(]\d", r"(?<![\w+])(?:\+\d|\(\d{2,5}\))[\d ().-]{5,18}\d", numbers.is_surely_phone),
    _search(
        "phone",
        r"\d{3}",
        r"(?i)\b(?:call|tel|telefon|(?:tele)?phone|mobile|cell|fax)\b[^\d\n]{1,12}(\d[\d ().-]{5,18}\d)",
        numbers.is_written_as_phone,
    ),
    _search("ip_address", r"\.\d+\.\d", r"(?<![\w./-])(?<!version )\d{1,3}(?:\.\d{1,3}){3}(?!\.?\w)", _is_ip_address),
)


def found_in(texts: Sequence[str]) -> tuple[str, int] | None:
    """The kind, and how many of the texts hold it."""
    texts = [text[:_SEARCHED] for text in texts]
    together = "\n".join(texts)
    for search in _SEARCHES:
        if not search.clue.search(together):
            continue
        matches = search.form.findall(together)[:_MOST_CHECKED]
        valid = list(filter(search.is_valid, matches))
        # One in ten of any long numbers has the right check digit by chance.
        if valid and len(valid) >= len(matches) / 3:
            return search.kind, sum(any(map(search.is_valid, search.form.findall(text))) for text in texts)
    return None
