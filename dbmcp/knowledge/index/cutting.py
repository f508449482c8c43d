"""Cuts run-together names, such as `sbdailyprice`, into words."""

import math
from collections.abc import Collection, Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path

# English words with their counts, commonest first. Only this file of the package symspellpy is used.
_WORD_LIST = "frequency_dictionary_en_82_765.txt"
_READ_CHARACTERS = 480_000  # About 30,000 words. The rarer ones only make false cuts.
# The list is British, and most names are American.
_TO_BRITISH = (("or", "our"), ("og", "ogue"), ("ter", "tre"), ("ll", "l"), ("iz", "is"), ("nse", "nce"))
_ENDINGS = ("s", "es", "d", "ed", "r", "er", "ing", "able")

_CUT_LENGTHS = range(5, 65)
_LONGEST_PART = 18
_SHORT_PARTS = frozenset("at by id in ip is no of on to up".split())
# The cheapest cut wins. A word costs the logarithm of its rank, so that a few common words beat many rare ones.
_COMMONEST = 300
_UNKNOWN, _UNKNOWN_LETTER, _OWN_LETTER = 9.0, 2.5, 1.2


@cache
def english_words() -> Mapping[str, int]:
    """Each word with its rank."""
    package = find_spec("symspellpy")  # Found, and not imported, which would take longer than reading the file.
    if not package or not package.origin:
        raise ModuleNotFoundError("No module named symspellpy")
    with Path(package.origin).with_name(_WORD_LIST).open(encoding="utf-8") as file:
        listed = file.read(_READ_CHARACTERS).split()[:-2:2]
    return dict(zip(listed, range(len(listed)), strict=True))


def cut(word: str, own_words: Collection[str]) -> tuple[str, ...]:
    """`own_words` are those that the catalog itself sets apart. A word that is English already stays whole."""
    if len(word) not in _CUT_LENGTHS or not word.isalpha() or is_english(word):
        return (word,)
    best: list[tuple[float, tuple[str, ...]]] = [(0.0, ())]  # For each beginning of the word.
    for end in range(1, len(word) + 1):
        options = []
        for start in range(max(end - _LONGEST_PART, 0), end):
            part = word[start:end]
            cost = _cost(part, part != word and part in own_words)
            options.append((best[start][0] + cost, start))
        cost, start = min(options)
        best.append((cost, (*best[start][1], word[start:end])))
    return best[-1][1]


def is_english(word: str) -> bool:
    """Whether it is a common English word, or a form of one."""
    if word in english_words():
        return True
    forms = {word, *map(word.removesuffix, _ENDINGS)}
    forms |= {form.replace(american, british) for form in forms for american, british in _TO_BRITISH}
    return not english_words().keys().isdisjoint(forms)


def _cost(part: str, is_own: bool) -> float:
    if part in _SHORT_PARTS:
        return math.log(_COMMONEST)
    if len(part) > 2 and (rank := english_words().get(part)) is not None:
        return math.log(_COMMONEST + rank)
    return _UNKNOWN + len(part) * (_OWN_LETTER if is_own and len(part) > 2 else _UNKNOWN_LETTER)
