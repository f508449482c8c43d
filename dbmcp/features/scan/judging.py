"""What kind of personal data a column holds, going by its name and a sample of its values.

A column that is named for a kind needs only values that could be of it. Any other needs values that prove it.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from datetime import date
from typing import NamedTuple

from dbmcp.features.scan import numbers, people
from dbmcp.features.scan.forms import EMAIL, PASSWORD_HASH, TOKEN
from dbmcp.features.scan.free_text import found_in
from dbmcp.features.scan.labels import Label
from dbmcp.features.scan.numbers import Test

_MOST_TESTED = 60
_LONGEST_VALUE = 2000  # A longer one is searched as free text alone.
_FEW = 5  # So few values can pass a weak test by chance.
_MANY = 12
_YES_OR_NO = frozenset({"0", "1", "y", "n", "t", "f", "yes", "no", "true", "false"})
_DAY = re.compile(r"(\d{4})-\d\d-\d\d([T ]00:00:00\S*)?|\d\d?[./]\d\d?[./](\d{4})")


class Verdict(NamedTuple):
    kind: str
    evidence: str  # It holds no value.


def _has_digits(least: int) -> Test:
    return lambda text: len(numbers.digits_of(text)) >= least


_COULD_BE: dict[str, Test] = {
    "email": lambda text: "@" in text,
    "phone": numbers.could_be_phone,
    "birth_date": _has_digits(5),
    "national_id": _has_digits(4),
    "card": _has_digits(3),
    "iban": _has_digits(7),
    "ip_address": numbers.is_ip_address,
    "password": lambda text: len(text) >= 4,
    "token": lambda text: len(text) >= 12 and not text.isalpha(),
    "address": people.could_be_address,
    "name": people.could_be_name,
}


def judge(label: Label, texts: Sequence[str]) -> Verdict | None:
    """`texts` are the distinct values, without NULL."""
    if texts and all(text.lower() in _YES_OR_NO for text in texts):
        return None
    short = [text for text in texts if len(text) <= _LONGEST_VALUE]
    tested = short[:: len(short) // _MOST_TESTED + 1]
    if verdict := _by_name(label, tested, is_empty=not texts):
        return verdict
    for kind, prove in _PROOFS if tested else ():
        if count := prove(label, tested):
            return Verdict(kind, f"{count} of {len(tested)} sampled values")
    if inside := found_in(texts):
        return Verdict(inside[0], f"inside the text of {inside[1]} of {len(texts)} sampled values")
    return None


def _by_name(label: Label, texts: Sequence[str], *, is_empty: bool) -> Verdict | None:
    if is_empty:
        kinds = [*label.kinds, *(["name"] if label.may_name_a_person else [])]
        return Verdict(kinds[0], "its name alone") if kinds else None
    tests = [(kind, _COULD_BE[kind], 0.5) for kind in label.kinds]
    if label.may_name_a_person:
        tests.append(("name", people.is_name, 0.25))
    for kind, test, share in tests:
        if count := _passing(test, texts, share):
            return Verdict(kind, f"its name, and {count} of {len(texts)} sampled values")
    return None


def _passing(test: Callable[[str], object], texts: Sequence[str], share: float) -> int:
    """How many pass the test; 0 as soon as they cannot come to `share`."""
    may_fail = len(texts) * (1 - share) + 1e-9
    failed = 0
    for tried, text in enumerate(texts, 1):
        failed += not test(text)
        if failed > may_fail or failed == tried > 6 / share:
            return 0
    return len(texts) - failed


def _passing_one(tests: Iterable[Test], texts: Sequence[str], share: float) -> int:
    """A column holds one country's numbers. With any country's allowed, most numbers would pass."""
    for test in tests:
        if any(map(test, texts[:3])) and (count := _passing(test, texts, share)):
            return count
    return 0


def _by_form(test: Callable[[str], object]) -> Callable[[Label, Sequence[str]], int]:
    return lambda _, texts: _passing(test, texts, 0.5)


def _cards(label: Label, texts: Sequence[str]) -> int:
    is_weak = len(texts) < _FEW and not label.says_nothing
    return 0 if is_weak else _passing(numbers.is_card, texts, 0.6)


def _ip_addresses(label: Label, texts: Sequence[str]) -> int:
    if label.names_a_code or all(map(numbers.could_be_version, texts)):
        return 0
    return _passing(numbers.is_ip_address, texts, 0.6)


def _is_sequence(texts: Sequence[str]) -> bool:
    """Numbers that a counter gave lie close together."""
    if not all(text.isdecimal() for text in texts):
        return False
    values = list(map(int, texts))
    return max(values) - min(values) < 1000 * len(values)


def _national_ids(label: Label, texts: Sequence[str]) -> int:
    if len(texts) < _FEW or not _passing(numbers.could_be_national_id, texts, 0.8) or _is_sequence(texts):
        return 0
    if (label.names_a_code and not label.says_nothing) or _passing(numbers.is_article_number, texts, 1):
        return 0
    return _passing_one(numbers.national_id_tests(), texts, 0.6 if len(texts) >= _MANY else 1)


def _phones(label: Label, texts: Sequence[str]) -> int:
    count = _passing(numbers.is_written_as_phone, texts, 0.7)
    if not count or _passing(numbers.is_surely_phone, texts, 0.1):
        return count
    is_bare = all(text.isdecimal() and text[0] != "0" for text in texts)
    if len(texts) < _FEW or label.names_a_code or (is_bare and not label.says_nothing):
        return 0
    if _is_sequence(texts) or _passing(numbers.is_article_number, texts, 0.9):
        return 0
    return _passing_one(numbers.national_phone_tests(), texts, 0.9 if is_bare else 0.6)


def _birth_dates(label: Label, texts: Sequence[str]) -> int:
    """Days that are spread over a lifetime, under a name that tells nothing else of them."""
    if not label.says_nothing or len(texts) < 2 * _FEW or not _passing(_DAY.fullmatch, texts, 0.9):
        return 0
    days = filter(None, map(_DAY.fullmatch, texts))
    ages = sorted(date.today().year - int(day[1] or day[3]) for day in days)
    is_lifelike = ages[0] >= 0 and ages[-1] <= 120 and ages[-1] - ages[0] >= 20
    reaches_far_back = ages[-1] >= 60 or ages[0] >= 16
    return len(ages) if is_lifelike and reaches_far_back else 0


def _addresses(label: Label, texts: Sequence[str]) -> int:
    return 0 if len(texts) < 3 else _passing(people.is_address, texts, 0.5)


def _names(label: Label, texts: Sequence[str]) -> int:
    if len(texts) < _FEW or label.names_a_thing or not _passing(people.could_be_name, texts, 0.8):
        return 0
    if _passing(people.is_place_or_colour, texts, 0.4) or _passing(people.is_company, texts, 0.2):
        return 0
    if not label.says_nothing:
        return _passing(people.is_name, texts, 0.7)
    # No list has every name, but among many single words, little else shares a third with the lists.
    are_many_words = len(texts) >= 2 * _MANY and _passing(str.isalpha, texts, 0.6)
    return _passing(people.is_name, texts, 0.3 if are_many_words else 0.55)


# The surest come first.
_PROOFS: list[tuple[str, Callable[[Label, Sequence[str]], int]]] = [
    ("email", _by_form(EMAIL.fullmatch)),
    ("password", _by_form(PASSWORD_HASH.match)),
    ("token", _by_form(TOKEN.match)),
    ("iban", _by_form(numbers.is_iban)),
    ("card", _cards),
    ("ip_address", _ip_addresses),
    ("birth_date", _birth_dates),
    ("national_id", _national_ids),
    ("phone", _phones),
    ("address", _addresses),
    ("name", _names),
]
