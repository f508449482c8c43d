"""Tells which stored texts are another spelling of the one that was asked for."""

import re
import unicodedata
from collections.abc import Iterable
from enum import IntEnum

_SEPARATORS = re.compile(r"[\s_.,'\u2019/-]+")
_DIGITS = re.compile(r"\d+")
_MARKS = re.compile("[\u0300-\u036f]")
# Letters that Unicode does not take apart into a plain one and its accent.
_STROKES = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe"})
_SHORTEST_PART, _SHORTEST_TYPO, _TWO_TYPOS = 3, 4, 9
LONGEST = 200


class Difference(IntEnum):
    """The least comes first."""

    FORM = 0  # Letter case, accents, spaces and punctuation.
    LONGER = 1
    TYPO = 2
    TYPOS = 3


def folded(text: str) -> str:
    """Without letter case and accents."""
    if text.isascii():
        return text.lower()
    return _MARKS.sub("", unicodedata.normalize("NFKD", text.casefold())).translate(_STROKES)


def pieces(text: str) -> list[str]:
    """What stands between its spaces and punctuation."""
    return [piece for piece in _SEPARATORS.split(text) if piece]


def other_spellings(asked: str, stored: Iterable[str], *, as_part: bool = False) -> dict[str, Difference]:
    """`as_part` is for a text that was asked for anywhere in the stored one, and not just where a word begins."""
    words = _words(asked)
    if not words:
        return {}
    bare, numbers = "".join(words), _DIGITS.findall(asked)
    beginning = _beginning(words, as_part)
    may_be_longer = as_part or len(bare) >= _SHORTEST_PART
    most_typos = _most_typos(bare)
    found = {}
    for text in stored:
        if len(text) > LONGEST:
            continue
        own_words = _words(text)
        own = "".join(own_words)
        has_same_numbers = _DIGITS.findall(text) == numbers  # Another number is another thing, and no slip.
        if own == bare and has_same_numbers:
            found[text] = Difference.FORM
        elif may_be_longer and beginning.search(" ".join(own_words)):
            found[text] = Difference.LONGER
        elif has_same_numbers and _is_within(most_typos, bare, own):
            found[text] = Difference.TYPO if _is_within(1, bare, own) else Difference.TYPOS
    return found


def _beginning(words: Iterable[str], as_part: bool) -> re.Pattern[str]:
    """Finds the words, with or without spaces between them, unless that would cut a number short."""
    word_start = "" if as_part else r"(?<!\w)"
    return re.compile(word_start + " ?".join(map(re.escape, words)) + r"(?!(?<=\d)\d)")


def _most_typos(text: str) -> int:
    if len(text) < _SHORTEST_TYPO:
        return 0
    return 1 if len(text) < _TWO_TYPOS else 2


def _words(text: str) -> list[str]:
    return pieces(folded(text).replace("&", " and "))


def _is_within(slips: int, one: str, other: str) -> bool:
    """A slip adds, drops or changes a letter, or swaps two."""
    if one == other or not slips or abs(len(one) - len(other)) > slips:
        return one == other
    same = next((at for at, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1]), None)
    if same is None:
        return True
    one, other = one[same:], other[same:]
    rests = [(one[1:], other[1:]), (one[1:], other), (one, other[1:])]
    if one[:2] == other[1::-1]:
        rests.append((one[2:], other[2:]))
    return any(_is_within(slips - 1, *rest) for rest in rests)
