"""Whether a text is a person's name or a street address. One text proves little, so a column's are counted."""

import re

from dbmcp.features.scan import lexicon
from dbmcp.knowledge.index.spelling import folded

_LETTERS = re.compile(r"(?:[^\W\d_]|[ .,'’\-\u0300-\u036f\u0900-\u0e7f]){1,60}")  # noqa: RUF001
_PARTICLES = frozenset("van von der den de del della di da do dos das du la le ter ten al el bin ben y".split())
_COMPANY = re.compile(
    r"(?i)\b(inc|llc|ltda?|plc|gmbh|ag|kg|s\.?a|s\.l|s\.c|s\.?r\.?l|b\.?v|n\.?v|ab|oy|corp|co|company|gro[ue]p|and|sons"
    r"|the|of)\b|&"
)
_PLACE = re.compile(
    r"^(North|East|South|West|New|Lake|Port|Fort|Mount|Saint|Sainte|San|Santa|Bad)[ -]"
    r"|(?i:ville|town|burgh?|borough|mouth|port|side|field|haven|chester|-sur-.*|-les-.*)$"
)
_EAST_ASIAN = re.compile(r"[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af ]{1,7}")
_EAST_ASIAN_PLACE = re.compile(r"[市区县省町村県시군구도]$")
_EAST_ASIAN_STREET = re.compile(r"[路街巷]\w?[号號座]|[路街巷同条道]\s*\d|[市区町] ?\d+-\d|丁目|番地|[로길]\s?\d")
_HOUSE_NUMBER = re.compile(r"(?<![\w.])\d{1,5}[a-zA-Z]?(?![\w%]|\.\d)")
_LONGEST_ADDRESS = 160
_MOST_ADDRESS_WORDS = 14


def could_be_name(text: str) -> bool:
    return bool(_LETTERS.fullmatch(text))


def is_name(text: str) -> bool:
    if not could_be_name(text) or is_company(text):
        return False
    if _EAST_ASIAN.fullmatch(text):
        return _is_east_asian_name(text)
    if text[0].islower() and " " not in text:  # As statuses and tags are.
        return False
    words = _name_words(text)
    if len(words) == 1:
        return words[0] in lexicon.given_names() or lexicon.is_surname(words[0])
    return 1 < len(words) <= 4 and _is_full_name(words, surname_leads="," in text)


def _name_words(text: str) -> list[str]:
    """Without initials, particles and titles."""
    words = [word for word in lexicon.words_in(text) if len(word) > 1 and word not in _PARTICLES]
    if len(words) <= 2:
        return words
    return [word for word in words if word not in lexicon.titles()]


def _is_full_name(words: list[str], *, surname_leads: bool) -> bool:
    first, second, last = words[0], words[1], words[-1]
    if lexicon.is_street_word(last) and not lexicon.is_surname(last):
        return False
    if first in lexicon.given_names() or (len(words) == 2 and lexicon.is_surname(last)):
        return True
    return second in lexicon.given_names() and (surname_leads or lexicon.is_surname(first))


def _is_east_asian_name(text: str) -> bool:
    if _EAST_ASIAN_PLACE.search(text):
        return False
    if folded(text) in lexicon.given_names():
        return True
    if " " in text:
        return any(lexicon.is_listed_surname(folded(part)) for part in text.split())
    return len(text) <= 4 and any(lexicon.is_listed_surname(folded(text[:length])) for length in (1, 2))


def is_company(text: str) -> bool:
    return bool(_COMPANY.search(text))


def is_place_or_colour(text: str) -> bool:
    return folded(text) in lexicon.places_and_colours() or bool(_PLACE.search(text))


def could_be_address(text: str) -> bool:
    """An e-mail address, a URL or a wallet's address is one word."""
    is_one_word = text.isascii() and " " not in text and not text.isalpha()
    return not is_one_word and any(map(str.isalpha, text))


def is_address(text: str) -> bool:
    if len(text) > _LONGEST_ADDRESS:
        return False
    if _EAST_ASIAN_STREET.search(text):
        return True
    if " " not in text or not _HOUSE_NUMBER.search(text):
        return False
    words = lexicon.words_in(text)
    return len(words) <= _MOST_ADDRESS_WORDS and any(map(lexicon.is_street_word, words))
