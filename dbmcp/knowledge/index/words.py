"""Cuts names and texts into the terms that a search compares."""

import re
import threading
import unicodedata
from collections.abc import Iterable
from functools import cache, lru_cache, partial
from itertools import chain, pairwise, starmap

import Stemmer

from dbmcp.knowledge.index.cutting import cut

_WORD = re.compile(
    r"[A-Z]+(?![a-z])"
    r"|[A-Z]?[a-z]+|\d+|[\u3040-\u30ff\u3400-\u9fff]|[^\W\d_A-Za-z\u3040-\u30ff\u3400-\u9fff]+"
)
_PLURAL_OF_CAPITALS = re.compile(r"(?<=[A-Z]{2})s(?![a-z])")
_ACCENTS = re.compile("[\u0300-\u036f]")

_stemmer = Stemmer.Stemmer("english", 0)  # With no cache of its own.
_stemming = threading.Lock()  # A stemmer serves one thread at a time.


@lru_cache(maxsize=50_000)
def words(text: str) -> tuple[str, ...]:
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFD", text)))
    if text.islower():
        return tuple(_WORD.findall(text))
    # The stemmer would keep the plural of an abbreviation such as SKUs.
    return tuple(map(str.lower, _WORD.findall(_PLURAL_OF_CAPITALS.sub("", text))))


@lru_cache(maxsize=50_000)
def stem(word: str) -> str:
    with _stemming:
        return str(_stemmer.stemWord(word))


@lru_cache(maxsize=50_000)
def terms(name: str) -> tuple[str, ...]:
    return tuple(map(stem, words(name)))


def phrase(first: str, second: str) -> str:
    """The term for two words in a row."""
    return f"{stem(first)} {stem(second)}"


class Vocabulary:
    """Reads the names of one catalog, whose own words help to tell where to cut a name such as `invoiceline`."""

    def __init__(self, names: Iterable[str]) -> None:
        self._cut = cache(partial(cut, own_words={word for name in names for word in words(name)}))
        self._parts: dict[str, tuple[str, ...]] = {}
        self._terms: dict[str, tuple[str, ...]] = {}

    def parts(self, name: str) -> tuple[str, ...]:
        """The name's words, with those that are run together cut apart."""
        if name not in self._parts:
            self._parts[name] = tuple(chain.from_iterable(map(self._cut, words(name))))
        return self._parts[name]

    def terms(self, name: str) -> tuple[str, ...]:
        """The stems of the name's words and of their parts, and of each two neighbours as a phrase."""
        if name not in self._terms:
            parts = self.parts(name)
            self._terms[name] = tuple({*map(stem, parts + words(name)), *starmap(phrase, pairwise(parts))})
        return self._terms[name]
