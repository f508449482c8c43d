"""What stands in the place of a masked value: asterisks, its last characters or a pseudonym."""

import hashlib
import os
import re
from collections.abc import Callable, Collection, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache, partial
from types import MappingProxyType
from typing import Any

from dbmcp.results.extended_json import sql_value
from dbmcp.results.typed import as_text, declared_kind, storable, typed
from dbmcp.settings.mask_forms import Form
from dbmcp.system.secrets import HIDDEN

MaskedPlaces = Mapping[int, Form]  # The masked columns of a result, by their positions.
NO_MASKS: MaskedPlaces = MappingProxyType({})

_PSEUDONYM_BYTES = 10  # Among a billion values, two share a pseudonym with a chance below one in a million.
_SHORTEST_WITH_LAST4 = 8
_PADDED_TYPE = re.compile(r"(n?char|character|bpchar)\b(?! varying)")
_LOOKS = {
    Form.PLAIN: re.compile(re.escape(HIDDEN)),
    Form.PSEUDONYM: re.compile(f"p_[0-9a-f]{{{2 * _PSEUDONYM_BYTES}}}"),
    Form.LAST4: re.compile(f"{re.escape(HIDDEN)}.{{4}}", re.DOTALL),
}


class Masker:
    """Makes the stand-ins, under one key."""

    def __init__(self, key: bytes) -> None:
        self.key = key

    def apart(self, purpose: str) -> "Masker":
        """One whose pseudonyms tell nothing of this one's."""
        return Masker(hashlib.blake2b(purpose.encode(errors="replace"), key=self.key, person=b"apart").digest())

    def for_column(self, form: Form, type_name: str) -> Callable[[Any], str | None]:
        """What gives the stand-in for each value of a column of that type."""
        if form is Form.PLAIN:
            return lambda _: HIDDEN
        text_of = partial(_text, kind=declared_kind(type_name), is_padded=bool(_PADDED_TYPE.match(type_name)))
        if form is Form.LAST4:
            return lambda value: HIDDEN if value is None else _last4(text_of(value))
        return lambda value: None if value is None else self._pseudonym(text_of(value))

    def for_field(self, form: str, value: Any) -> str | None:
        """The stand-in for a value in a document."""
        return self.for_column(Form(form), "")(sql_value(value))

    def _pseudonym(self, text: str | bytes) -> str:
        data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
        return "p_" + hashlib.blake2b(data, key=self.key, digest_size=_PSEUDONYM_BYTES).hexdigest()


class AlreadyMasked(Masker):
    """For rows that hold their stand-ins."""

    def __init__(self) -> None:
        super().__init__(b"")

    def for_column(self, form: Form, type_name: str) -> Callable[[Any], str | None]:
        return super().for_column(form, type_name) if form is Form.PLAIN else lambda value: value


def masker_for(key_variable: str | None) -> Masker:
    """With the key in that environment variable, or else with one that lasts as long as the process."""
    if key_variable is None:
        return Masker(_random_key())
    return Masker(hashlib.blake2b(os.fsencode(os.environ[key_variable.strip()].strip())).digest())


@cache
def _random_key() -> bytes:
    return os.urandom(32)


def form_by_look(value: Any, in_use: Collection[Form]) -> Form | None:
    """The form that a value has, if it looks like asterisks or like a stand-in of a form that is `in_use`."""
    if not isinstance(value, str):
        return None
    return next((form for form in (Form.PLAIN, *in_use) if _LOOKS[form].fullmatch(value)), None)


def shows_no_more(kept: MaskedPlaces, now: MaskedPlaces) -> bool:
    """Whether rows that were masked in one way show nothing that the other way would withhold."""
    return all(kept.get(place) in (form, Form.PLAIN) for place, form in now.items())


def _last4(text: str | bytes) -> str:
    if isinstance(text, bytes) or len(text) < _SHORTEST_WITH_LAST4:
        return HIDDEN
    return HIDDEN + text[-4:]


def _text(value: Any, kind: type, is_padded: bool) -> str | bytes:
    """The same for a value whichever engine and type hold it: 7, 7.0 and '7' are one, and '007' is another."""
    if type(value) is not str or kind is not str:
        (value,) = typed(storable([value]), kind)
    if isinstance(value, str):
        return value.rstrip(" ") if is_padded else value
    if isinstance(value, bytes):
        return value
    if isinstance(value, int | float | Decimal):
        return _number_text(value)
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    return as_text(value)


def _number_text(number: float | Decimal) -> str:
    exact = Decimal(repr(number)) if isinstance(number, float) else Decimal(number)
    if not exact:
        return "0"
    digits = format(exact, "f")
    return digits.rstrip("0").rstrip(".") if "." in digits else digits
