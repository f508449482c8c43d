"""People's names, places and words for a street, from the lists that Faker keeps for each of its locales."""

import importlib
import pkgutil
import re
from collections.abc import Collection, Iterator
from functools import cache

from dbmcp.knowledge.index.spelling import folded

_WORD = re.compile(r"[^\W\d_]+(?:['’][^\W\d_]+)?")  # noqa: RUF001
_SURNAME_ENDING = re.compile(
    r"(s+[oe]n|berg|strom|qvist|man+|ova|eva|ina|ov|ev|enko|sk[iay]|ck[ia]|wicz|czyk|ovic|escu|oglu|nen|ez|ini|elli"
    r"|etti|ault|eau|ier|ink|ова?|ева?|ина?|ски[ий]|ская|енко)$"
)
# Faker's lists lack the short forms, some languages, and the words that end a street's name.
_SHORT_STREETS = (
    "st ave av route impasse quai gate rd blvd ln dr ct pl hwy str ul al avda apt jl jalan marg nagar"
    " sok sk cad cd mah sokak caddesi sokağı bulvarı"  # noqa: RUF001
    " улица проспект аллея переулок вул вулиця corso box postfach"
)
_STREET_ENDING = re.compile(
    r"\w\w(str(asse)?|weg|gasse|platz|allee|ring|damm|straat|laan|plein|gracht|dreef|gatan?|gade|vagen|vej|vei(en)?"
    r"|stigen|singel|hof|pad|steeg|baan|kade|boulevard|katu|tie|kuja|utca)$"
)


def words_in(text: str) -> list[str]:
    return _WORD.findall(folded(text))


def _listed(provider: str, lists: str) -> Iterator[str]:
    """The entries of those of a provider's lists whose names match."""
    package = importlib.import_module(f"faker.providers.{provider}")
    for locale in pkgutil.iter_modules(package.__path__):
        if not locale.ispkg:
            continue
        members = vars(importlib.import_module(f"{package.__name__}.{locale.name}").Provider)
        for name, entries in members.items():
            if re.fullmatch(lists, name) and isinstance(entries, Collection):
                yield from (folded(entry) for entry in entries if isinstance(entry, str))


@cache
def given_names() -> frozenset[str]:
    return frozenset(_listed("person", r"(first|middle)_\w*names\w*"))


@cache
def _surnames() -> frozenset[str]:
    return frozenset(_listed("person", r"\w*last_\w*names\w*"))


@cache
def titles() -> frozenset[str]:
    """Such as Dr. and Jr."""
    return frozenset(word for entry in _listed("person", r"(pre|suf)fixes\w*") for word in words_in(entry))


@cache
def places_and_colours() -> frozenset[str]:
    places = _listed("address", "cities|city_names|countries|states|provinces|regions|counties|towns|municipalities")
    return frozenset({*places, *_listed("color", "all_colors")})


@cache
def _street_words() -> frozenset[str]:
    listed = _listed("address", r"street_(pre|suf)fixes\w*")
    return frozenset({*(entry.strip(" .") for entry in listed), *words_in(_SHORT_STREETS)})


def is_listed_surname(word: str) -> bool:
    return word in _surnames()


def is_surname(word: str) -> bool:
    return is_listed_surname(word) or (len(word) > 5 and bool(_SURNAME_ENDING.search(word)))


def is_street_word(word: str) -> bool:
    return (len(word) > 1 and word in _street_words()) or bool(_STREET_ENDING.search(word))
